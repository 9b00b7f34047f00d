//! Masks secrets in a stream of bytes, wherever the reads happen to cut it.

use memchr::memmem::Finder;

use crate::model::{MASK, Secrets};

pub struct Masker<'a> {
    secrets: Vec<Finder<'a>>,
    /// The end of the stream so far, where it could be the start of a secret.
    held: Vec<u8>,
    /// How many of those bytes are also the end of a secret that has been masked.
    covered: usize,
    masked: Vec<u8>,
}

impl<'a> Masker<'a> {
    pub fn new(secrets: &'a Secrets) -> Self {
        let secrets = secrets.values().iter().map(Finder::new).collect();
        Self { secrets, held: Vec::new(), covered: 0, masked: Vec::new() }
    }

    /// Takes the next bytes, and returns those that are now safe to write.
    pub fn push<'b>(&'b mut self, bytes: &'b [u8]) -> &'b [u8] {
        if self.secrets.is_empty() {
            return bytes;
        }
        self.held.extend_from_slice(bytes);
        let undecided = self.secrets.iter().filter_map(|secret| unfinished_start(&self.held, secret.needle())).min();
        self.release(undecided.unwrap_or(self.held.len()))
    }

    pub fn finish(&mut self) -> &[u8] {
        self.release(self.held.len())
    }

    /// Secrets that overlap become one mask.
    fn release(&mut self, count: usize) -> &[u8] {
        let mut found = Vec::new();
        for secret in &self.secrets {
            let after = |from: usize| secret.find(&self.held[from..]).map(|offset| from + offset);
            let starts = std::iter::successors(after(0), |start| after(start + 1)).take_while(|&start| start < count);
            found.extend(starts.map(|start| (start, start + secret.needle().len())));
        }
        found.sort_unstable();
        self.masked.clear();
        let mut done = self.covered;
        for (start, end) in found {
            if start >= done {
                self.masked.extend_from_slice(&self.held[done..start]);
                self.masked.extend_from_slice(MASK.as_bytes());
            }
            done = done.max(end);
        }
        self.masked.extend_from_slice(&self.held[done.min(count)..count]);
        self.covered = done.saturating_sub(count);
        self.held.drain(..count);
        &self.masked
    }
}

/// The first place from which the rest of `bytes` is a beginning of `secret`, but not all of it.
fn unfinished_start(bytes: &[u8], secret: &[u8]) -> Option<usize> {
    ((bytes.len() + 1).saturating_sub(secret.len())..bytes.len()).find(|&start| secret.starts_with(&bytes[start..]))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn masked(values: &[&str], text: &str, read_size: usize) -> String {
        let mut secrets = Secrets::default();
        values.iter().for_each(|value| secrets.consider("TOKEN", value));
        let mut masker = Masker::new(&secrets);
        let mut all = Vec::new();
        for read in text.as_bytes().chunks(read_size) {
            all.extend(masker.push(read));
        }
        all.extend(masker.finish());
        String::from_utf8(all).unwrap()
    }

    #[test]
    fn the_result_is_the_same_for_every_size_of_read() {
        let secrets = ["abcdefgh", "abcdefgh-longer", "efgh1234", "zzzzzzzz", "first line\nsecond line"];
        for (text, wanted) in [
            ("a abcdefgh b abcdefgh-longer c", "a *** b *** c"),
            ("abcdefgh-long abcdefg", "***-long abcdefg"),
            ("abcdefghabcdefgh", "******"),
            ("<abcdefgh1234> <abcdefgh123>", "<***> <***123>"),
            ("zzzzzzzzzzz zzzzzzz", "*** zzzzzzz"),
            ("first line\nsecond line, first line\nthird", "***, ***\nthird"),
        ] {
            for read_size in 1..=text.len() {
                assert_eq!(masked(&secrets, text, read_size), wanted, "in reads of {read_size}");
            }
        }
    }

    #[test]
    fn only_a_possible_start_of_a_secret_is_held_back() {
        let mut secrets = Secrets::default();
        secrets.consider("TOKEN", "abcdefgh");
        assert_eq!(Masker::new(&secrets).push(b"progress: abc"), b"progress: ");
    }
}
