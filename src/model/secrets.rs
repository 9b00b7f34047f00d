//! Values that must not appear in anything that runplan writes.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};

pub const MASK: &str = "***";

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Secrets(Vec<String>);

impl Secrets {
    /// Keeps `value` if `name` has TOKEN, SECRET, PASSWORD or KEY as a whole part, and the value
    /// has 8 characters or more.
    pub fn consider(&mut self, name: &str, value: &str) {
        let marks =
            |part: &str| ["TOKEN", "SECRET", "PASSWORD", "KEY"].iter().any(|word| part.eq_ignore_ascii_case(word));
        if !name.split(|c: char| !c.is_ascii_alphanumeric()).any(marks) {
            return;
        }
        // A value of several lines is often printed, or cut, a line at a time.
        for part in [value].into_iter().chain(value.lines().map(str::trim)) {
            if part.chars().count() >= 8 {
                self.add(part);
            }
        }
    }

    pub fn extend(&mut self, other: &Self) {
        other.0.iter().for_each(|value| self.add(value));
    }

    fn add(&mut self, value: &str) {
        if !self.0.iter().any(|known| known == value) {
            let place = self.0.partition_point(|known| known.len() >= value.len());
            self.0.insert(place, value.to_owned());
        }
    }

    /// Longest first, so that a secret that holds another is masked whole.
    pub fn values(&self) -> &[String] {
        &self.0
    }

    pub fn mask<'a>(&self, text: &'a str) -> Cow<'a, str> {
        self.0.iter().fold(Cow::Borrowed(text), |text, secret| {
            if text.contains(secret) { Cow::Owned(text.replace(secret, MASK)) } else { text }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_long_values_of_marked_names_are_masked() {
        let mut secrets = Secrets::default();
        secrets.consider("HF_TOKEN", "abcdefgh");
        secrets.consider("api-key", "abcdefgh-longer");
        secrets.consider("KEYBOARD", "us-international");
        secrets.consider("PASSWORD", "short");
        assert_eq!(secrets.mask("abcdefgh-longer abcdefgh us-international short"), "*** *** us-international short");
    }
}
