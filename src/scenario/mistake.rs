//! Places in a scenario's files, and the mistakes that point at them.

use std::ops::Range;
use std::sync::Arc;

use annotate_snippets::{AnnotationKind, Level, Renderer, Snippet};

use crate::model::{Secrets, SourceLine, SourceText};

/// How much of a long line is kept on each side of a place.
const CONTEXT_BYTES: usize = 160;

/// A mistake in a scenario. It displays as `FILE:LINE:COLUMN`, the source line and the fix.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{rendered}")]
pub struct Mistake {
    /// What is wrong and what to write, without the place.
    pub message: String,
    pub place: Option<Box<SourceLine>>,
    /// Those that had been met by then. They are not yet masked in the other fields.
    pub secrets: Secrets,
    rendered: String,
}

impl Mistake {
    /// A mistake that has no line: a missing file, or an argument.
    pub(super) fn new(message: impl Into<String>) -> Self {
        let message = message.into();
        Self { rendered: format!("error: {}", printable(&message)), message, place: None, secrets: Secrets::default() }
    }

    pub(super) fn knowing(mut self, secrets: &Secrets) -> Self {
        self.secrets.extend(secrets);
        self
    }
}

/// A stretch of a file.
#[derive(Clone, Debug)]
pub(super) struct Place {
    pub file: Arc<SourceText>,
    pub bytes: Range<usize>,
    /// From 1. It is 0 in a scenario that the command line made, which has no lines.
    pub line: usize,
    pub column: usize,
}

impl Place {
    pub fn source_line(&self) -> SourceLine {
        let text = self.file.text[self.line_bytes()].to_owned();
        SourceLine { file: self.file.file.clone(), line: self.line.max(1), column: self.column.max(1), text }
    }

    pub fn mistake(&self, message: impl Into<String>) -> Mistake {
        if self.line == 0 {
            return Mistake::new(message);
        }
        let place = self.source_line();
        let note = look_alike(&place.text).map(|what| format!(" (this line has {what})"));
        let message = message.into() + &note.unwrap_or_default();
        let line = self.line_bytes();
        // Spaces stand for the start of a long line, so that the column stays right.
        let cut = place.column.saturating_sub(1 + self.file.text[line.start..self.start()].chars().count());
        let within =
            |byte: usize| cut + self.file.text.floor_char_boundary(byte.clamp(self.start(), line.end)) - line.start;
        let marked = AnnotationKind::Primary.span(within(self.bytes.start)..within(self.bytes.end));
        let snippet =
            Snippet::source(" ".repeat(cut) + &place.text).path(printable(&place.file)).line_start(place.line);
        let report = Level::ERROR.primary_title(printable(&message)).element(snippet.annotation(marked));
        let rendered = Renderer::plain().render(&[report]);
        Mistake { message, secrets: written_secrets(&place.text), place: Some(Box::new(place)), rendered }
    }

    fn start(&self) -> usize {
        self.file.text.floor_char_boundary(self.bytes.start)
    }

    fn line_bytes(&self) -> Range<usize> {
        let text = &self.file.text;
        let here = self.start();
        let from = text.floor_char_boundary(here.saturating_sub(CONTEXT_BYTES));
        let to = text.floor_char_boundary(here + CONTEXT_BYTES);
        let start = text[from..here].rfind(['\n', '\r']).map_or(from, |end| from + end + 1);
        start..text[here..to].find(['\n', '\r']).map_or(to, |end| here + end)
    }
}

/// The secrets among the `NAME: value` pairs of a line, which a mistake shows though it may not even be YAML.
fn written_secrets(line: &str) -> Secrets {
    let mut secrets = Secrets::default();
    for (colon, _) in line.match_indices(':') {
        let name = line[..colon].trim_end().rsplit([' ', '{', ',']).next().unwrap_or_default();
        let rest = line[colon + 1..].trim_start();
        let value = match rest.chars().next() {
            Some(quote @ ('"' | '\'')) => rest[1..].split(quote).next(),
            _ => rest.split([' ', ',', '}']).next(),
        };
        value.into_iter().filter(|value| !value.contains("${{")).for_each(|value| secrets.consider(name, value));
    }
    secrets
}

/// Names the first character that looks like syntax and is not, as in text from a web page.
pub(super) fn look_alike(line: &str) -> Option<&'static str> {
    line.chars().find_map(|c| match c {
        _ if c.is_whitespace() && !c.is_ascii() => Some("a no-break or wide space: type a plain one"),
        '\u{200b}'..='\u{200f}' | '\u{2060}' | '\u{feff}' => Some("an invisible character: type the line again"),
        '\u{ff01}'..='\u{ff5e}' => Some("full-width letters or signs: type plain ones"),
        '‘' | '’' | '“' | '”' => Some("curly quotes: type straight ones"),
        '–' | '—' | '−' => Some("a long dash: type `-`"),
        _ => None,
    })
}

/// The text on one line, with nothing in it that a terminal would obey.
pub(super) fn printable(text: &str) -> String {
    text.chars().fold(String::new(), |mut shown, c| {
        if c.is_control() {
            shown.extend(c.escape_debug())
        } else {
            shown.push(c)
        }
        shown
    })
}
