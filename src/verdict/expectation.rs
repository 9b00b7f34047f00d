//! The checks and conditions that a scenario writes.

use crate::expr::{Check, Condition};
use crate::model::{Severity, SourceLine};

/// An entry of `expect` or `warn`.
#[derive(Clone, Debug)]
pub struct Expectation {
    pub check: Check,
    pub when: Option<Condition>,
    pub severity: Severity,
    /// It is judged once, as `host`: its step is a command that runs once, and neither the check nor
    /// its condition uses `device`, `peers` or a metric that belongs to a device.
    pub on_host: bool,
    pub source: SourceLine,
}

/// A step's `when`.
#[derive(Clone, Debug)]
pub struct Guard {
    pub condition: Condition,
    pub source: SourceLine,
}
