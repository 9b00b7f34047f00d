//! What the steps that repeat a verified trial have in common: how they start, count and sum up.

use std::ops::RangeInclusive;
use std::time::{Duration, Instant};

use super::{Channel, Invalid, Job, Output};
use crate::model::{Cause, Fault};

/// Waits for the other devices, then runs `trial` once, and on until the job's warm-up or `at_least` is over.
pub(super) fn warm_up(
    job: &Job,
    channel: &dyn Channel,
    at_least: Duration,
    mut trial: impl FnMut() -> Result<(), Fault>,
) -> Result<(), Fault> {
    let end = channel.barrier() + job.warmup.max(at_least);
    loop {
        trial()?;
        if Instant::now() >= end || channel.stopping() {
            return Ok(());
        }
    }
}

/// The middle value, or the upper of the two.
pub(super) fn median<T: Copy + PartialOrd>(values: impl IntoIterator<Item = T>) -> Option<T> {
    let mut values: Vec<T> = values.into_iter().collect();
    values.sort_by(|a, b| a.partial_cmp(b).unwrap_or(std::cmp::Ordering::Equal));
    values.get(values.len() / 2).copied()
}

pub(super) fn gbps(bytes: u64, time: Duration) -> f64 {
    bytes as f64 / time.as_secs_f64() / 1e9
}

/// Counts results as they are checked. Wrong ones are sent at once, so that a later hang cannot lose them.
pub(super) struct Ledger<'a> {
    channel: &'a dyn Channel,
    what: &'static str,
    verified: u64,
    mismatches: u64,
    /// What has been explained already.
    subjects: Vec<String>,
    sent: Instant,
}

impl<'a> Ledger<'a> {
    pub fn new(channel: &'a dyn Channel, what: &'static str) -> Self {
        Self { channel, what, verified: 0, mismatches: 0, subjects: Vec::new(), sent: Instant::now() }
    }

    pub fn count(&mut self, checked: u64, wrong: u64) {
        let first = self.verified == 0 || (wrong > 0 && self.mismatches == 0);
        self.verified = self.verified.saturating_add(checked);
        self.mismatches += wrong;
        if first || self.sent.elapsed() >= Duration::from_secs(1) {
            self.send();
        }
    }

    /// Sends a finding, unless there has been one on this subject: a bad part gives the same one without end.
    pub fn explain(&mut self, subject: &str, text: &str, cause: Cause) {
        if !self.subjects.iter().any(|known| known == subject) {
            self.subjects.push(subject.into());
            self.channel.emit(Output::Finding { metric: "mismatches".into(), text: text.into(), cause: Some(cause) });
        }
    }

    pub fn send(&mut self) {
        self.sent = Instant::now();
        if self.verified > 0 {
            self.channel.scalar("mismatches", self.mismatches as f64);
            self.channel.emit(Output::Verified { count: self.verified, what: self.what.into() });
        }
    }
}

/// However a step ends, its counts go out.
impl Drop for Ledger<'_> {
    fn drop(&mut self) {
        self.send();
    }
}

impl Job {
    /// The part to blame for a wrong value in this job's device.
    pub(super) fn suspect(&self) -> Cause {
        if self.device.id.is_gpu() { Cause::Gpu } else { Cause::Host }
    }
}

impl Invalid {
    /// Refuses a count that is outside `range`.
    pub(super) fn outside(range: RangeInclusive<u32>, key: &'static str, count: u32) -> Result<(), Self> {
        let message = format!("`{count}` is out of range: write a number from {} to {}", range.start(), range.end());
        Self::unless(range.contains(&count), key, message)
    }
}
