//! The page's shell, and the pieces of markup that its sections share.

use std::fmt;
use std::io::{self, Write};

use crate::model::Status;
use crate::report::text;

/// In characters. Nothing that a scenario or a command says can make a page too large to open.
const LONGEST_TEXT: usize = 300;
const LONGEST_BLOCK: usize = 20_000;

/// Markup. Text becomes markup only through this module's functions, which escape it.
#[derive(Clone, Default)]
pub struct Html(String);

impl Html {
    /// For markup that the program wrote, with any outside text in it already escaped.
    pub fn trusted(markup: impl Into<String>) -> Self {
        Self(markup.into())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn push(&mut self, more: Self) {
        self.0.push_str(&more.0);
    }

    /// Inside an element: `"p"`, or `"p.faint"` for one with a class. Nothing stays nothing.
    pub fn within(self, element: &'static str) -> Self {
        if self.is_empty() { self } else { self.always_within(element) }
    }

    fn always_within(self, element: &'static str) -> Self {
        Self(match element.split_once('.') {
            Some((tag, class)) => format!("<{tag} class=\"{class}\">{self}</{tag}>"),
            None => format!("<{element}>{self}</{element}>"),
        })
    }

    /// Folded away under `title`, until the reader opens it.
    pub fn folded(self, title: &str) -> Self {
        if self.is_empty() { self } else { Self::from_iter([words(title).within("summary"), self]).within("details") }
    }
}

impl fmt::Display for Html {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl FromIterator<Html> for Html {
    fn from_iter<I: IntoIterator<Item = Html>>(parts: I) -> Self {
        Self(parts.into_iter().map(|part| part.0).collect())
    }
}

/// A name or a phrase.
pub fn words(content: impl ToString) -> Html {
    Html(text::html(&text::shorten(&content.to_string(), LONGEST_TEXT)))
}

/// A message, a log's end or a file, with its line ends.
pub fn prose(content: &str) -> Html {
    Html(text::html(&text::shorten(content.trim_end(), LONGEST_BLOCK)))
}

pub fn code(content: impl ToString) -> Html {
    words(content).within("code")
}

pub fn badge(status: Status) -> Html {
    Html(format!("<span class=\"badge {status}\">{status}</span>"))
}

/// Nothing, if there are no rows. A column that is empty in every row is left out.
pub fn table(columns: &[&str], rows: impl IntoIterator<Item = Vec<Html>>) -> Html {
    let rows: Vec<_> = rows.into_iter().collect();
    let used: Vec<bool> = (0..columns.len())
        .map(|column| rows.iter().any(|row| row.get(column).is_some_and(|cell| !cell.is_empty())))
        .collect();
    let row = |cells: Vec<Html>, element| {
        let cells = cells.into_iter().zip(&used).filter(|(_, used)| **used);
        cells.map(|(cell, _)| cell.always_within(element)).collect::<Html>().within("tr")
    };
    let head = row(columns.iter().map(words).collect(), "th").within("thead");
    let body = rows.into_iter().map(|cells| row(cells, "td")).collect::<Html>().within("tbody");
    Html::from_iter([head, body]).within("table").within("div.scroll")
}

/// Names and values. A name with no value is left out.
pub fn facts<'a>(facts: impl IntoIterator<Item = (&'a str, Html)>) -> Html {
    let known = facts.into_iter().filter(|(_, value)| !value.is_empty());
    known.flat_map(|(name, value)| [words(name).within("dt"), value.within("dd")]).collect::<Html>().within("dl")
}

/// Says where the rest is, if a list was cut short.
pub fn left_out(shown: usize, total: usize, file: &str) -> Html {
    if total > shown {
        words(format!("{shown} of {total} are shown. {file} has them all.")).within("p.faint")
    } else {
        Html::default()
    }
}

pub struct Page {
    title: Html,
    body: Html,
}

impl Page {
    pub fn new(title: &str) -> Self {
        Self { title: words(title), body: Html::default() }
    }

    /// The verdict, at the top.
    pub fn banner(&mut self, status: Status, word: &str, title: &str, lines: Html) {
        let (word, title) = (words(word).within("div.word"), words(title).within("h1"));
        self.body.push(Html(format!("<header class=\"{status}\">{word}<div>{title}{lines}</div></header>\n")));
    }

    /// A section with no content is left out.
    pub fn section(&mut self, title: &str, content: Html) {
        if !content.is_empty() {
            self.body.push(Html(format!("<section>{}{content}</section>\n", words(title).within("h2"))));
        }
    }

    pub fn write(&self, out: &mut dyn Write) -> io::Result<()> {
        write!(
            out,
            "<!DOCTYPE html>\n<html lang=\"en\">\n<head>\n<meta charset=\"utf-8\"/>\n\
             <meta http-equiv=\"Content-Security-Policy\" \
             content=\"default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'\"/>\n\
             <meta name=\"viewport\" content=\"width=device-width, initial-scale=1\"/>\n\
             <title>{}</title>\n<style>\n{}</style>\n</head>\n<body>\n<main>\n{}</main>\n\
             <script>\n{}</script>\n</body>\n</html>\n",
            self.title,
            include_str!("page.css"),
            self.body,
            include_str!("hover.js"),
        )
    }
}
