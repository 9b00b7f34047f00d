//! Counts the faults that `runplan selftest` planted, and those that were caught.

use std::fmt;

use indexmap::IndexMap;

use crate::model::{Operand, Verdict};

#[derive(Clone, Copy, Default)]
pub struct Tally {
    pub caught: f64,
    pub planted: f64,
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "caught {} of {} planted faults", self.caught, self.planted)
    }
}

/// A tally for each kind of fault, such as `one bit`. Any other run has none.
pub fn by_kind<'a>(verdicts: impl IntoIterator<Item = &'a Verdict>) -> IndexMap<&'a str, Tally> {
    let mut tallies: IndexMap<_, Tally> = IndexMap::new();
    for verdict in verdicts.into_iter().filter(|verdict| verdict.source.is_none()) {
        if let (Some(kind), Some(Operand::Number(caught)), Some(Operand::Number(planted))) =
            (verdict.check.strip_prefix("catches "), &verdict.measured, &verdict.limit)
        {
            let tally = tallies.entry(kind).or_default();
            tally.caught += caught.0;
            tally.planted += planted.0;
        }
    }
    tallies
}

pub fn total<'a>(verdicts: impl IntoIterator<Item = &'a Verdict>) -> Option<Tally> {
    let add = |a: Tally, b: Tally| Tally { caught: a.caught + b.caught, planted: a.planted + b.planted };
    by_kind(verdicts).into_values().reduce(add)
}
