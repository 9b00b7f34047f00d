//! Lines of console text, which wrap under themselves on a terminal and stay whole in a log.

use console::{Style, measure_text_width};

use crate::model::Status;

/// With less room than this beside its lead, a text starts on the next line.
const LEAST_ROOM: usize = 28;
const HANGING_INDENT: usize = 7;

#[derive(Default)]
pub struct Sheet(Vec<Line>);

struct Line {
    lead: String,
    text: String,
    wraps: bool,
}

impl Sheet {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// `text` wraps into a column that starts where `lead` ends.
    pub fn line(&mut self, lead: impl ToString, text: impl ToString) {
        self.0.push(Line { lead: lead.to_string(), text: text.to_string(), wraps: true });
    }

    /// For a table's row, or what the reader may copy, such as a path or a command.
    pub fn whole_line(&mut self, lead: impl ToString, text: impl ToString) {
        self.0.push(Line { lead: lead.to_string(), text: text.to_string(), wraps: false });
    }

    pub fn gap(&mut self) {
        self.whole_line("", "");
    }

    pub fn render(&self, width: Option<usize>) -> String {
        let mut out = String::new();
        for Line { lead, text, wraps } in &self.0 {
            match width {
                Some(width) if *wraps => out.push_str(wrap(lead, text, width).trim_end()),
                _ => out.push_str(format!("{lead}{text}").trim_end()),
            }
            out.push('\n');
        }
        out
    }
}

fn wrap(lead: &str, text: &str, width: usize) -> String {
    let mut out = lead.to_owned();
    let mut column = measure_text_width(lead);
    let cramped = column + LEAST_ROOM > width && column + measure_text_width(text) > width;
    let indent = if cramped { column.min(HANGING_INDENT) } else { column };
    if column > indent {
        column = width;
    }
    // A clause that fits on a line of its own is kept whole.
    let clauses = text.split_inclusive("; ");
    let fits = |clause: &str| indent + measure_text_width(clause.trim_end()) <= width;
    for word in clauses.flat_map(|clause| clause.split_inclusive(move |c| c == ' ' && !fits(clause))) {
        if column > indent && column + measure_text_width(word.trim_end()) > width {
            out.truncate(out.trim_end().len());
            out += &format!("\n{:indent$}", "");
            column = indent;
        }
        out.push_str(word);
        column += measure_text_width(word);
    }
    out
}

/// Colour appears only on a terminal, and not under `NO_COLOR`.
pub fn colour(status: Status) -> Style {
    match status {
        Status::Pass => Style::new().green(),
        Status::Fail => Style::new().red().bold(),
        Status::Error => Style::new().magenta().bold(),
        Status::Warn => Style::new().yellow(),
        Status::Skip => Style::new().dim(),
    }
}

/// A status in a column of its own. Those that keep a run from passing are in capitals, to stand out without colour.
pub fn label(status: Status) -> String {
    let word = if status.is_bad() { status.to_string().to_uppercase() } else { status.to_string() };
    format!("{}  ", colour(status).apply_to(format!("{word:5}")))
}

pub fn pad(text: &str, width: usize) -> String {
    console::pad_str(text, width, console::Alignment::Left, None).into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_wraps_beside_its_lead_or_under_it() {
        let text = "one two three four five six seven eight nine";
        assert_eq!(wrap("Next: ", text, 36), "Next: one two three four five six\n      seven eight nine");
        assert_eq!(
            wrap("a rather long lead  ", text, 36),
            "a rather long lead\n       one two three four five six\n       seven eight nine"
        );
    }
}
