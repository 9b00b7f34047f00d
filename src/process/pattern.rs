//! A metric's regular expression, which may have to read millions of lines a second.

use std::error::Error;

use regex_automata::meta::{Cache, Regex};
use regex_automata::util::captures::Captures;
use regex_automata::util::prefilter::Prefilter;
use regex_automata::util::syntax;
use regex_automata::{Anchored, Input, MatchKind};

pub struct Pattern {
    regex: Regex,
    /// Finds the text that every match starts with, such as `loss=`.
    prefix: Option<Prefilter>,
    cache: Cache,
    groups: Captures,
}

impl Pattern {
    pub fn new(pattern: &str) -> Result<Self, Box<dyn Error>> {
        let parsed = syntax::parse(pattern)?;
        let regex = Regex::builder().build_from_hir(&parsed)?;
        let prefix = Prefilter::from_hir_prefix(MatchKind::LeftmostFirst, &parsed).filter(Prefilter::is_fast);
        Ok(Self { prefix, cache: regex.create_cache(), groups: regex.create_captures(), regex })
    }

    /// The first group that took part in the first match, or else all of it; and where the match ends.
    pub fn find<'l>(&mut self, line: &'l str, start: usize) -> Option<(&'l str, usize)> {
        let input = Input::new(line).range(start..);
        // A search that knows where the match starts reads it once. Any other reads it three times.
        let found_at_prefix = match &self.prefix {
            Some(prefix) => {
                let first = prefix.find(line.as_bytes(), input.get_span())?;
                self.search(&input.clone().range(first.start..).anchored(Anchored::Yes))
            }
            None => false,
        };
        if !found_at_prefix {
            self.search(&input);
        }
        let whole = self.groups.get_match()?.span();
        let group = (1..self.groups.group_len()).find_map(|group| self.groups.get_group(group));
        Some((&line[group.unwrap_or(whole)], whole.end))
    }

    fn search(&mut self, input: &Input) -> bool {
        self.regex.search_captures_with(&mut self.cache, input, &mut self.groups);
        self.groups.is_match()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_finds_what_a_plain_search_finds() {
        let patterns =
            [r"a=(\d+)", r"\ba=(\S+)", r"^a=(.)", r"a=(\d)$", r"(?i)A=(\d)|b=(é)", r"(\d+) ?a", r"(?:ba)?=(\d*)"];
        let words = ["a=", "b", "1", " ", "é", "="];
        for text in patterns {
            let (mut pattern, plain) = (Pattern::new(text).unwrap(), regex::Regex::new(text).unwrap());
            for number in 0..6usize.pow(5) {
                let line: String = (0..5).map(|place| words[number / 6usize.pow(place) % 6]).collect();
                let wanted = plain.captures(&line).map(|groups| {
                    (groups.iter().skip(1).flatten().next().unwrap().as_str(), groups.get(0).unwrap().end())
                });
                assert_eq!(pattern.find(&line, 0), wanted, "`{text}` in `{line}`");
            }
        }
    }
}
