//! A fleet's last screen, and its table on a GitHub job's page.

use std::fs::File;
use std::io::{self, Write};
use std::path::Path;

use console::style;

use super::{FAILED, Merged, Node};
use crate::model::Status;
use crate::report::console::sheet::{Sheet, colour, label, pad};
use crate::report::{FolderError, Presentation, folder, text};

const MOST_NODES: usize = 30;

pub fn show(merged: &Merged, presentation: &Presentation, unwritten: Option<&FolderError>) {
    let notable: Vec<_> = merged.worst_first().into_iter().filter(|node| node.status() > Status::Pass).collect();
    let shown = &notable[..notable.len().min(MOST_NODES)];
    let mut sheet = Sheet::default();
    sheet.gap();
    let width = shown.iter().map(|node| node.name.len() + 2).max().unwrap_or_default();
    for node in shown {
        sheet.line(format!("{}{}", label(node.status()), style(pad(&node.name, width)).bold()), node.headline());
        if let Some(cause) = node.worst().and_then(|(_, verdict)| verdict.cause) {
            sheet.line(
                pad("", width + 7),
                format!("{} {}. {}", style("Likely cause:").cyan(), cause.part(), cause.next_step()),
            );
        }
    }
    if notable.len() > shown.len() {
        sheet.line(pad("", 7), format!("and {} more", notable.len() - shown.len()));
    }
    if !shown.is_empty() {
        sheet.gap();
    }
    let (mut word, mut status) = merged.word();
    if let Some(why) = unwritten {
        sheet.line(label(Status::Error), text::line(&why.to_string()));
        if status == Status::Pass {
            (word, status) = ("ERROR", Status::Error);
        }
    }
    sheet.line(format!("{} ", colour(status).bold().apply_to(format!("{word}:"))), style(merged.counts()).bold());
    merged.caveats().iter().for_each(|caveat| sheet.line("", colour(Status::Warn).apply_to(caveat)));
    sheet.gap();
    let mut fact = |title, fact: &str| sheet.whole_line(style(pad(title, 12)).dim(), text::line(fact));
    fact("Reports:", &merged.dir.join(folder::PAGE).to_string_lossy());
    if notable.iter().any(|node| node.status().is_bad()) {
        fact("Bad nodes:", &merged.dir.join(FAILED).to_string_lossy());
    }
    if let lacking @ 1.. = merged.lacking_results().count() {
        let (nodes, dir) = (text::count(lacking, "node"), text::shell_word(&merged.dir.to_string_lossy()));
        fact("Resume:", &format!("add `--resume --out {dir}` to run only the {nodes} with no result"));
    }
    let _ = io::stdout().write_all(sheet.render(crate::report::console::width()).as_bytes());
    if let Some(path) = &presentation.step_summary
        && let Err(error) = append(path, merged, shown)
    {
        let _ = writeln!(io::stderr(), "runplan: cannot add to GITHUB_STEP_SUMMARY, {}: {error}", path.display());
    }
}

fn append(path: &Path, merged: &Merged, shown: &[&Node]) -> io::Result<()> {
    let mut page = format!("### {}: {}\n\n{}.\n\n", merged.word().0, text::markdown(&merged.title()), merged.counts());
    if !shown.is_empty() {
        page += "| Status | Node | Why |\n|---|---|---|\n";
    }
    for node in shown {
        page +=
            &format!("| {} | {} | {} |\n", node.status(), text::markdown(&node.name), text::markdown(&node.headline()));
    }
    writeln!(File::options().create(true).append(true).open(path)?, "{page}")
}
