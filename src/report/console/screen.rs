//! The last screen. The verdict stands near its end, where it stays in view however much went wrong.

use std::path::Path;

use console::style;
use indexmap::IndexMap;

use super::sheet::{Sheet, colour, label, pad};
use crate::model::{Detail, DeviceId, RUN_STEP, Status, Verdict};
use crate::report::findings::{self, Finding, Outcome};
use crate::report::{Summary, folder, text};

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
    for section in [findings::skipped(summary), findings::warnings(summary), findings::problems(summary)] {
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

pub fn reports(sheet: &mut Sheet, dir: &str) {
    sheet.whole_line(title("Reports:"), text::line(dir));
    let page = Path::new(dir).join(folder::PAGE);
    if page.is_file() {
        sheet.whole_line(title("Open:"), text::line(&page.to_string_lossy()));
    }
}

/// The parts at fault, with devices that share them on one line, and the host's last.
fn suspects(sheet: &mut Sheet, summary: &Summary) {
    let mut standings = findings::standings(summary);
    let host = standings.remove(&DeviceId::Host).map(|standing| standing.parts());
    let mut devices: IndexMap<String, Vec<String>> = IndexMap::new();
    standings
        .iter()
        .for_each(|(device, standing)| devices.entry(standing.parts()).or_default().push(device.to_string()));
    devices.shift_remove("");
    let lines = devices.iter().map(|(parts, devices)| format!("{}: {parts}", style(devices.join(" ")).bold()));
    for (number, line) in lines.chain(host.filter(|parts| !parts.is_empty())).enumerate() {
        sheet.line(title(if number == 0 { "Suspect:" } else { "" }), line);
    }
}

fn title(words: &str) -> String {
    style(pad(words, 12)).dim().to_string()
}

fn finding(sheet: &mut Sheet, found: &Finding) {
    sheet.gap();
    if found.status == Status::Skip {
        return skipped(sheet, found);
    }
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
    more_checks(sheet, found);
    message(sheet, found);
    if let Some(cause) = found.cause {
        sheet.line(format!("{INDENT}{} ", style("Likely cause:").cyan()), cause.part());
        sheet.line(format!("{INDENT}{}    ", style("Next step:").cyan()), cause.next_step());
    }
}

/// A line for each place that has values, and one line for all that have none.
fn measurements(sheet: &mut Sheet, places: &[(&str, &Verdict)]) {
    let (measured, bare): (Vec<_>, Vec<_>) = places.iter().partition(|(_, verdict)| verdict.measured.is_some());
    for (step, verdict) in measured.iter().take(MOST_PLACES) {
        sheet.line(INDENT, format!("{}: {}", findings::place(step, verdict.device), findings::values(verdict)));
    }
    if measured.len() > MOST_PLACES {
        sheet.line(INDENT, format!("and {} more", measured.len() - MOST_PLACES));
    }
    let bare = findings::places(bare.iter().map(|&(step, verdict)| (step, verdict.device)), MOST_STEPS);
    if !bare.is_empty() && bare != RUN_STEP {
        sheet.line(INDENT, format!("in {bare}"));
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

/// A line for each check, and one for the reason that they share.
fn skipped(sheet: &mut Sheet, found: &Finding) {
    for (check, places) in found.checks.iter().take(MOST_CHECKS) {
        let places = findings::places(places.iter().map(|(step, verdict)| (*step, verdict.device)), MOST_STEPS);
        sheet.line(label(Status::Skip), format!("{} {}", text::line(check), style(format!("in {places}")).dim()));
    }
    more_checks(sheet, found);
    message(sheet, found);
}

fn more_checks(sheet: &mut Sheet, found: &Finding) {
    if found.checks.len() > MOST_CHECKS {
        sheet.line(INDENT, format!("and {} more, for the same reason", found.checks.len() - MOST_CHECKS));
    }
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
