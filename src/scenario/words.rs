//! Splits a `run` string into words as a shell would, with each template kept whole in its word.

use crate::expr::{Piece, Template, is_name};

#[derive(Default)]
struct Splitter {
    words: Vec<Template>,
    /// The word that is being read. Quotes start one, so it can be empty.
    word: Option<Template>,
    quote: Option<char>,
}

pub(super) fn split(line: &Template) -> Result<Vec<Template>, String> {
    let mut splitter = Splitter::default();
    for (place, piece) in line.0.iter().enumerate() {
        match piece {
            Piece::Text(text) => splitter.read(text, place + 1 == line.0.len())?,
            hole => splitter.word.get_or_insert_default().0.push(hole.clone()),
        }
    }
    if let Some(quote) = splitter.quote {
        return Err(format!("a {quote} in `run` is never closed"));
    }
    splitter.words.extend(splitter.word);
    if let Some(Piece::Text(program)) = splitter.words.first().and_then(|word| word.0.first())
        && let Some((name, _)) = program.split_once('=').filter(|(name, _)| is_name(name))
    {
        return Err(format!("`run` has no shell to set `{name}`: put it in `env`"));
    }
    Ok(splitter.words)
}

impl Splitter {
    fn read(&mut self, text: &str, is_last: bool) -> Result<(), String> {
        let mut chars = text.chars();
        while let Some(c) = chars.next() {
            let rest = chars.as_str();
            match (self.quote, c) {
                (Some(quote), _) if c == quote => self.quote = None,
                (Some('"'), '\\') if !rest.starts_with(['"', '\\', '$', '`', '\n']) => self.push(c),
                // YAML folds a backslash and its line end into a backslash and a space.
                (None, '\\') if self.word.is_none() && rest.starts_with(' ') => {}
                (None | Some('"'), '\\') => match chars.next() {
                    Some('\n') => {}
                    escaped => self.push(escaped.unwrap_or(c)),
                },
                (Some(_), _) => self.push(c),
                (None, '\'' | '"') => {
                    self.quote = Some(c);
                    self.word.get_or_insert_default();
                }
                (None, '|' | '&' | ';' | '<' | '>') => {
                    let operator = if rest.starts_with(c) { format!("{c}{c}") } else { c.to_string() };
                    return Err(format!("`run` has no shell for `{operator}`: use `shell`, or quote it to pass it on"));
                }
                (None, '\n') if self.starts_another_command(rest, is_last) => {
                    return Err("`run` is one command: use `shell` for several, or end the line with `\\`".into());
                }
                (None, ' ' | '\t' | '\n' | '\r') => self.words.extend(self.word.take()),
                (None, _) if c.is_whitespace() || self.word.is_none() && "“‘–—".contains(c) => {
                    return Err("`run` would pass this on as part of a word: quote it if that is meant".into());
                }
                (None, _) => self.push(c),
            }
        }
        Ok(())
    }

    /// A line that is indented or starts with an option carries on the command above it.
    fn starts_another_command(&self, line: &str, is_last: bool) -> bool {
        let has_begun = self.word.is_some() || !self.words.is_empty();
        has_begun && !line.starts_with([' ', '\t', '\n', '-']) && !(line.is_empty() && is_last)
    }

    fn push(&mut self, c: char) {
        let pieces = &mut self.word.get_or_insert_default().0;
        match pieces.last_mut() {
            Some(Piece::Text(text)) => text.push(c),
            _ => pieces.push(Piece::Text(c.into())),
        }
    }
}
