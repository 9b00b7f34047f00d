//! The last screen. The verdict stands near its end, where it stays in view however much went wrong.

use std::path::Path;

use console::style;
use indexmap::IndexMap;

use super::sheet::{Sheet, colour, label, pad};
use crate::model::{Detail, DeviceId, RUN_STEP, Status, Verdict};
use crate::report::findings::{self, Finding, Outcome};
use crate::report::{Summary, folder, planted, skips, text};

const MOST_FINDINGS: usize = 12;
const MOST_CHECKS: usize = 6;
const MOST_PLACES: usize = 8;
const MOST_STEPS: usize = 3;
const MOST_MESSAGE_LINES: usize = 10;
const INDENT: &str = "       ";

/// What is wrong with the scenario or the arguments, as it was rendered.
pub fn mistakes(summary: &Summary) -> String {
    let bad = summary.checks().filter(|(_, verdict)| verdict.status.is_bad());
    bad.map(|(_, verdict)| format!("{}\n", text::plain(verdict.message.trim_end()))).collect()
}

pub fn verdict(summary: &Summary) -> Sheet {
    let mut sheet = Sheet::default();
    catches(&mut sheet, summary);
    skipped(&mut sheet, summary);
    for section in [findings::warnings(summary), findings::problems(summary)] {
        section.iter().take(MOST_FINDINGS).for_each(|found| finding(&mut sheet, found));
        if section.len() > MOST_FINDINGS {
            sheet.gap();
            sheet.line(INDENT, format!("{} more like these are in {}.", section.len() - MOST_FINDINGS, folder::CHECKS));
        }
    }
    let outcome = Outcome::of(summary);
    let banner = if console::colors_enabled() { format!(" {} ", outcome.word) } else { format!("{}:", outcome.word) };
    sheet.gap();
    sheet.line(
        format!("{} ", colour(outcome.status).bold().reverse().apply_to(banner)),
        style(format!("{}, in {}", outcome.counts, text::duration(summary.elapsed))).bold(),
    );
    outcome.caveats.iter().for_each(|caveat| sheet.line("", colour(Status::Warn).apply_to(caveat)));
    sheet.gap();
    suspects(&mut sheet, summary);
    if let Some(untested) = findings::untested(summary) {
        sheet.line(title("Not tested:"), untested);
    }
    sheet
}

/// The page's path shows the folder too.
pub fn reports(sheet: &mut Sheet, dir: &str) {
    let page = Path::new(dir).join(folder::PAGE);
    let path = if page.is_file() { page.to_string_lossy() } else { dir.into() };
    sheet.whole_line(title("Reports:"), text::line(&path));
}

/// What a self-test planted, by kind.
fn catches(sheet: &mut Sheet, summary: &Summary) {
    let kinds = planted::by_kind(summary.checks().map(|(_, verdict)| verdict));
    let width = kinds.values().map(|tally| tally.planted.to_string().len()).max().unwrap_or_default();
    if !kinds.is_empty() {
        sheet.gap();
    }
    for (kind, planted::Tally { caught, planted }) in kinds {
        let status = if caught == planted { Status::Pass } else { Status::Fail };
        sheet.line(format!("{}caught {caught:width$} of {planted:width$}: ", label(status)), text::line(kind));
    }
}

fn skipped(sheet: &mut Sheet, summary: &Summary) {
    let lines = skips::lines(summary);
    if !lines.is_empty() {
        sheet.gap();
    }
    lines.iter().take(MOST_CHECKS).for_each(|line| sheet.line(label(Status::Skip), line));
    if lines.len() > MOST_CHECKS {
        sheet.line(INDENT, format!("and more, which are in {}", folder::CHECKS));
    }
}

/// The parts at fault, with devices that share them on one line, and the host's last.
fn suspects(sheet: &mut Sheet, summary: &Summary) {
    let mut standings = findings::standings(summary);
    let host = standings.remove(&DeviceId::Host).map(|standing| standing.parts());
    let mut devices: IndexMap<String, Vec<DeviceId>> = IndexMap::new();
    standings.iter().for_each(|(device, standing)| devices.entry(standing.parts()).or_default().push(*device));
    devices.shift_remove("");
    let lines =
        devices.into_iter().map(|(parts, devices)| format!("{}: {parts}", style(findings::devices(devices)).bold()));
    for (number, line) in lines.chain(host.filter(|parts| !parts.is_empty())).enumerate() {
        sheet.line(title(if number == 0 { "Suspect:" } else { "" }), line);
    }
}

fn title(words: &str) -> String {
    style(pad(words, 12)).dim().to_string()
}

fn finding(sheet: &mut Sheet, found: &Finding) {
    sheet.gap();
    for (check, places) in found.checks.iter().take(MOST_CHECKS) {
        sheet.line(label(found.status), style(text::line(check)).bold());
        measurements(sheet, places);
        if let Some(source) = places[0].1.source.as_ref() {
            let written = if found.status.is_bad() { text::line(source.text.trim()) } else { "".into() };
            sheet.line(
                INDENT,
                style(format!("{}  {}", text::line(&source.to_string()), text::shorten(&written, 200)).trim_end())
                    .dim(),
            );
        }
    }
    if found.checks.len() > MOST_CHECKS {
        sheet.line(INDENT, format!("and {} more, for the same reason", found.checks.len() - MOST_CHECKS));
    }
    message(sheet, found);
    if let Some(cause) = found.cause {
        sheet.line(format!("{INDENT}{} ", style("Likely cause:").cyan()), cause.part());
        sheet.line(format!("{INDENT}{}    ", style("Next step:").cyan()), cause.next_step());
    }
}

/// A line for each set of values, with the places that have them, and one for all that have none.
fn measurements(sheet: &mut Sheet, places: &[(&str, &Verdict)]) {
    let mut alike: IndexMap<String, Vec<(&str, DeviceId)>> = IndexMap::new();
    for (step, verdict) in places {
        alike.entry(findings::values(verdict)).or_default().push((step, verdict.device));
    }
    for (values, places) in alike.iter().take(MOST_PLACES) {
        match (findings::places(places.iter().copied(), MOST_STEPS).as_str(), values.as_str()) {
            (RUN_STEP, "") => {}
            (RUN_STEP, values) => sheet.line(INDENT, values),
            (places, "") => sheet.line(INDENT, format!("in {places}")),
            (places, values) => sheet.line(INDENT, format!("{places}: {values}")),
        }
    }
    if alike.len() > MOST_PLACES {
        sheet.line(INDENT, format!("and {} more", alike.len() - MOST_PLACES));
    }
}

/// After its first line, a message is mostly a command's output. The bar marks it as quoted, and
/// keeps a CI runner from taking a line of it for an order, such as `::error::`.
fn message(sheet: &mut Sheet, found: &Finding) {
    let (first, rest) = found.excerpt(MOST_MESSAGE_LINES);
    if !first.is_empty() {
        sheet.line(INDENT, first);
    }
    rest.into_iter().for_each(|line| sheet.line(format!("{INDENT}{} ", style("|").dim()), line));
}

/// Only for a run that has just ended: later, the PID may be another process's.
pub fn detached(sheet: &mut Sheet, summary: &Summary, dir: &str) {
    for evidence in &summary.details {
        if let Detail::Detached { pid, pid_file, log } = &evidence.detail {
            let (step, log) = (text::line(&evidence.step), Path::new(dir).join(log));
            sheet.whole_line(title("Running:"), format!("{step}, PID {pid}, in {}", text::line(pid_file)));
            sheet.whole_line(title("Follow it:"), format!("tail -f {}", text::shell_word(&log.to_string_lossy())));
            sheet.whole_line(title("Stop it:"), format!("kill {pid}"));
        }
    }
}
