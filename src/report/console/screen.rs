//! The last screen. The verdict stands near its end, where it stays in view however much went wrong.

use std::path::Path;

use console::style;

use super::sheet::{Sheet, colour, label, pad};
use crate::model::{Detail, Status, Verdict};
use crate::report::findings::{self, Finding, Outcome};
use crate::report::{Summary, folder, text};

const MOST_FINDINGS: usize = 12;
const MOST_CHECKS: usize = 6;
const MOST_PLACES: usize = 8;
const MOST_MESSAGE_LINES: usize = 14;
const LONGEST_LINE: usize = 1000;
const INDENT: &str = "       ";

/// What is wrong with the scenario or the arguments, as it was rendered.
pub fn mistakes(summary: &Summary) -> String {
    let bad = summary.checks().filter(|(_, verdict)| verdict.status.is_bad());
    bad.map(|(_, verdict)| format!("{}\n", text::plain(verdict.message.trim_end()))).collect()
}

pub fn last(summary: &Summary, dir: &str) -> Sheet {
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
    if let Some(untested) = findings::untested(summary) {
        sheet.line(title("Not tested:"), untested);
    }
    detached(&mut sheet, summary, dir);
    sheet.whole_line(title("Reports:"), text::line(dir));
    let page = Path::new(dir).join(folder::PAGE);
    if page.is_file() {
        sheet.whole_line(title("Open:"), text::line(&page.to_string_lossy()));
    }
    sheet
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
    message(sheet, found.message);
    if let Some(cause) = found.cause {
        sheet.line(format!("{INDENT}{} ", style("Likely cause:").cyan()), cause.part());
        sheet.line(format!("{INDENT}{}    ", style("Next step:").cyan()), cause.next_step());
    }
}

/// A line for each place that has values, and one line for all that have none.
fn measurements(sheet: &mut Sheet, places: &[(&str, &Verdict)]) {
    let mut bare = Vec::new();
    for (step, verdict) in places.iter().take(MOST_PLACES) {
        let place = findings::place(step, verdict.device);
        match findings::values(verdict) {
            values if values.is_empty() => bare.push(place),
            values => sheet.line(INDENT, format!("{place}: {values}")),
        }
    }
    if places.len() > MOST_PLACES {
        bare.push(format!("and {} more", places.len() - MOST_PLACES));
    }
    if !bare.is_empty() && bare != [crate::model::RUN_STEP] {
        sheet.line(INDENT, bare.join(", "));
    }
}

/// After its first line, a message is mostly a command's output. The bar marks it as quoted, and
/// keeps a CI runner from taking a line of it for an order, such as `::error::`.
fn message(sheet: &mut Sheet, message: &str) {
    let message = text::plain(message.trim_end());
    let mut lines = message.lines().map(|line| text::shorten(&text::line(line), LONGEST_LINE).into_owned());
    lines.next().into_iter().for_each(|first| sheet.line(INDENT, first));
    let rest: Vec<_> = lines.collect();
    let left_out = rest.len().saturating_sub(MOST_MESSAGE_LINES);
    for line in (left_out > 0).then_some("…").into_iter().chain(rest[left_out..].iter().map(String::as_str)) {
        sheet.line(format!("{INDENT}{} ", style("|").dim()), line);
    }
}

fn detached(sheet: &mut Sheet, summary: &Summary, dir: &str) {
    for evidence in &summary.details {
        if let Detail::Detached { pid, pid_file, log } = &evidence.detail {
            let (step, log) = (text::line(&evidence.step), Path::new(dir).join(log));
            sheet.whole_line(title("Running:"), format!("{step}, PID {pid}, in {}", text::line(pid_file)));
            sheet.whole_line(title("Follow it:"), format!("tail -f {}", text::shell_word(&log.to_string_lossy())));
            sheet.whole_line(title("Stop it:"), format!("kill {pid}"));
        }
    }
}
