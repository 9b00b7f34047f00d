//! Cuts a command's output into lines, and finds `ready` and the metrics in them.

use std::borrow::Cow;
use std::error::Error;

use regex::Regex;

use super::pattern::Pattern;
use super::{Launch, Report};
use crate::model::{Num, Secrets};

/// A longer line is searched a piece at a time, so that memory stays bounded.
const PIECE: usize = 256 << 10;

/// The longest match that is sure to be found across two pieces.
const REACH: usize = 4 << 10;

const ESCAPE: u8 = 0x1b;

pub struct Scanner<'a> {
    /// Dropped once it has matched.
    ready: Option<Regex>,
    metrics: Vec<Series>,
    secrets: &'a Secrets,
    /// The line that has not ended yet.
    unfinished: Vec<u8>,
    /// Whether earlier pieces of that line have been searched and dropped.
    cut: bool,
    news: Vec<Report>,
}

struct Series {
    pattern: Pattern,
    values: Vec<Num>,
    /// An earlier piece of the unfinished line gave this metric its value.
    read: bool,
    complained: bool,
}

impl<'a> Scanner<'a> {
    pub fn new(launch: &'a Launch) -> Result<Self, Box<dyn Error>> {
        let series = |pattern: &String| {
            Pattern::new(pattern).map(|pattern| Series { pattern, values: Vec::new(), read: false, complained: false })
        };
        Ok(Self {
            ready: launch.ready.as_deref().map(Regex::new).transpose()?,
            metrics: launch.metrics.iter().map(series).collect::<Result<_, _>>()?,
            secrets: &launch.secrets,
            unfinished: Vec::new(),
            cut: false,
            news: Vec::new(),
        })
    }

    pub fn push(&mut self, bytes: &[u8]) {
        if self.ready.is_none() && self.metrics.is_empty() {
            return;
        }
        let (finished, rest) = bytes.split_at(memchr::memrchr2(b'\n', b'\r', bytes).map_or(0, |end| end + 1));
        if !finished.is_empty() {
            self.unfinished.extend_from_slice(finished);
            self.finish_lines();
        }
        self.unfinished.extend_from_slice(rest);
        if self.ready.is_some() || self.unfinished.len() > PIECE {
            self.search_unfinished();
        }
    }

    /// The output is over, so its last line is finished too.
    pub fn finish(&mut self) {
        self.push(b"\n");
    }

    /// How many values are waiting to be taken.
    pub fn waiting(&self) -> usize {
        self.metrics.iter().map(|series| series.values.len()).sum()
    }

    /// Whether something is waiting that should not wait for a batch to fill.
    pub fn has_news(&self) -> bool {
        !self.news.is_empty()
    }

    /// Values come first, so that a step that starts on `Ready` can count on them.
    pub fn take(&mut self) -> impl Iterator<Item = Report> {
        let waiting = self.metrics.iter_mut().enumerate().filter(|(_, series)| !series.values.is_empty());
        let batches = waiting.map(|(metric, series)| Report::Values { metric, values: series.values.split_off(0) });
        batches.chain(self.news.drain(..))
    }

    fn finish_lines(&mut self) {
        let mut lines = std::mem::take(&mut self.unfinished);
        let text = String::from_utf8_lossy(&lines);
        let coloured = memchr::memchr(ESCAPE, &lines).is_some();
        let mut start = 0;
        for end in memchr::memchr2_iter(b'\n', b'\r', text.as_bytes()) {
            let line = &text[start..end];
            let line = if coloured { console::strip_ansi_codes(line) } else { Cow::Borrowed(line) };
            self.search_ready(&line);
            self.search_metrics(&line, None);
            self.cut = false;
            start = end + 1;
        }
        lines.clear();
        self.unfinished = lines;
    }

    fn search_unfinished(&mut self) {
        let line = plain(&self.unfinished);
        self.search_ready(&line);
        if self.unfinished.len() > PIECE {
            // A match near the end may be cut short. It is found again in the next piece.
            self.search_metrics(&line, Some(line.len().saturating_sub(REACH)));
            self.unfinished.drain(..self.unfinished.len() - 2 * REACH);
            self.cut = true;
        }
    }

    /// Where to search from. A later piece skips a character, so that `^` cannot match there.
    fn start_of(&self, line: &str) -> usize {
        if self.cut { line.ceil_char_boundary(1) } else { 0 }
    }

    fn search_ready(&mut self, line: &str) {
        let start = self.start_of(line);
        if !line.is_empty() && self.ready.take_if(|ready| ready.is_match_at(line, start)).is_some() {
            self.news.push(Report::Ready);
        }
    }

    /// In a piece of a line that goes on, only a match that ends by `limit` counts.
    fn search_metrics(&mut self, line: &str, limit: Option<usize>) {
        let start = self.start_of(line);
        for (metric, series) in self.metrics.iter_mut().enumerate() {
            let found = if series.read || line.is_empty() { None } else { series.pattern.find(line, start) };
            let found = found.filter(|&(_, end)| limit.is_none_or(|limit| end <= limit));
            series.read = limit.is_some() && (series.read || found.is_some());
            let Some((text, _)) = found else { continue };
            match text.trim().parse() {
                Ok(value) => series.values.push(Num(value)),
                Err(_) if series.complained => {}
                Err(_) => {
                    series.complained = true;
                    let text = self.secrets.mask(text).chars().take(80).collect();
                    self.news.push(Report::NotANumber { metric, text });
                }
            }
        }
    }
}

/// Output as text, without colour codes.
pub fn plain(bytes: &[u8]) -> String {
    console::strip_ansi_codes(&String::from_utf8_lossy(bytes)).into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn launch(ready: Option<&str>, metric: &str) -> Launch {
        Launch { ready: ready.map(String::from), metrics: vec![metric.into()], ..Launch::default() }
    }

    fn reports(pattern: &str, output: &[u8], read_size: usize) -> Vec<Report> {
        let launch = launch(None, pattern);
        let mut scanner = Scanner::new(&launch).unwrap();
        for read in output.chunks(read_size) {
            scanner.push(read);
            assert!(scanner.unfinished.len() <= PIECE);
        }
        scanner.finish();
        scanner.take().collect()
    }

    fn values(values: &[f64]) -> Report {
        Report::Values { metric: 0, values: values.iter().copied().map(Num).collect() }
    }

    #[test]
    fn values_are_the_same_for_every_size_of_read() {
        let output =
            b"loss=1.5 loss=9\r\n\x1b[1;31mloss\x1b[0m=\x1b[32m2e3\x1b(B\x1b[m\r\xff\0 loss=-inf\nnothing\nloss=4";
        for read_size in 1..=output.len() {
            assert_eq!(reports(r"loss=(\S+)", output, read_size), [values(&[1.5, 2e3, f64::NEG_INFINITY, 4.0])]);
        }
    }

    #[test]
    fn the_value_is_the_first_group_that_took_part_or_the_whole_match() {
        assert_eq!(reports(r"a=(\d)|b=(\d)", b"a=1\nb=2\n", 64), [values(&[1.0, 2.0])]);
        assert_eq!(reports(r"^\d*$", b"12\r\nx3\r\n\n45", 64), [values(&[12.0, 45.0])]);
    }

    #[test]
    fn text_that_is_no_number_is_reported_once() {
        let complaint = Report::NotANumber { metric: 0, text: "0,5".into() };
        assert_eq!(reports(r"loss=(\S+)", b"loss=0,5\nloss=1\nloss=oops\n", 64), [values(&[1.0]), complaint]);
    }

    #[test]
    fn ready_matches_an_unfinished_line_and_a_metric_waits_for_its_end() {
        let launch = launch(Some("step 1 "), r"loss=(\S+)");
        let mut scanner = Scanner::new(&launch).unwrap();
        scanner.push(b"\rstep 1 loss=2.0");
        assert_eq!(scanner.take().collect::<Vec<_>>(), [Report::Ready]);
        scanner.push(b"5\rstep 1 again");
        assert_eq!(scanner.take().collect::<Vec<_>>(), [values(&[2.05])]);
    }

    #[test]
    fn a_huge_line_gives_one_whole_value_wherever_it_is_cut() {
        let read_size = 64 << 10;
        let first_cut = PIECE + read_size;
        for edge in [first_cut, first_cut - REACH, first_cut - 2 * REACH] {
            for before in edge - 12..edge + 2 {
                let output = format!("{}loss=12345 {} loss=6\nloss=7", "x".repeat(before), "y".repeat(2 * PIECE));
                assert_eq!(reports(r"loss=(\d+)", output.as_bytes(), read_size), [values(&[12345.0, 7.0])]);
            }
        }
    }

    #[test]
    fn a_piece_of_a_huge_line_has_no_start_or_end_of_its_own() {
        let output = format!("x{}x", "1".repeat(3 * PIECE));
        assert_eq!(reports(r"^\d|\d$", output.as_bytes(), 64 << 10), []);
    }
}
