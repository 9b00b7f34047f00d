//! The table that GitHub Actions shows on a job's page.

use std::fs::File;
use std::io::{self, Write};
use std::path::Path;

use super::findings::{self, Outcome};
use super::{Summary, figures, text};
use crate::model::Status;

/// GitHub drops a summary of more than 1 MiB.
const MOST_ROWS: usize = 100;
const LONGEST_CELL: usize = 300;

pub fn append(path: &Path, summary: &Summary) -> io::Result<()> {
    File::options().create(true).append(true).open(path)?.write_all(render(summary).as_bytes())
}

fn render(summary: &Summary) -> String {
    let outcome = Outcome::of(summary);
    let (title, host) = (cell(summary.title()), cell(&summary.header.host));
    let mut blocks = vec![
        format!("### {} {}: {title} on {host}", sign(outcome.status), outcome.word),
        format!("{}, in {}. {}", outcome.counts, text::duration(summary.elapsed), outcome.caveats.join(" ")),
    ];
    let found = findings::problems(summary).into_iter().chain(findings::warnings(summary));
    let checks = found.flat_map(|finding| finding.checks.into_values().flatten()).map(|(step, verdict)| {
        let (measured, limit) = findings::operands(verdict);
        let advice = verdict.cause.map(|cause| format!("{}: {}", cause.part(), cause.next_step()));
        let [measured, limit, advice] = [measured, limit, advice].map(Option::unwrap_or_default);
        let place = findings::place(step, verdict.device);
        row(verdict.status, &[&place, &verdict.check, &measured, &limit, &verdict.message, &advice])
    });
    blocks.extend(table(&["Where", "Check", "Measured", "Limit", "Message", "Likely cause"], checks.collect()));
    let steps = summary.results_with_kinds().filter(|(_, kind)| !kind.is_empty()).flat_map(|(result, kind)| {
        figures::rows(kind, result)
            .into_iter()
            .map(|line| row(line.status, &[&result.step, &line.device.to_string(), &line.figures, &line.remark]))
    });
    blocks.extend(table(&["Step", "Device", "Figures", "Remark"], steps.collect()));
    blocks.extend(findings::untested(summary).map(|untested| format!("Not tested: {}", text::markdown(&untested))));
    format!("\n{}\n", blocks.join("\n\n"))
}

fn table(columns: &[&str], rows: Vec<String>) -> Option<String> {
    let shown = &rows[..rows.len().min(MOST_ROWS)];
    let rule = "---|".repeat(columns.len() + 1);
    let mut table = format!("| Status | {} |\n|{rule}\n{}", columns.join(" | "), shown.join("\n"));
    if rows.len() > shown.len() {
        table += &format!("\n\n{} more are in checks.csv.", rows.len() - shown.len());
    }
    (!rows.is_empty()).then_some(table)
}

fn row(status: Status, cells: &[&str]) -> String {
    let cells: Vec<_> = cells.iter().copied().map(cell).collect();
    format!("| {} {status} | {} |", sign(status), cells.join(" | "))
}

fn cell(content: &str) -> String {
    text::markdown(&text::shorten(content, LONGEST_CELL))
}

fn sign(status: Status) -> &'static str {
    match status {
        Status::Pass => "✅",
        Status::Fail => "❌",
        Status::Error => "❗",
        Status::Warn => "⚠️",
        Status::Skip => "➖",
    }
}
