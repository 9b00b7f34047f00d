//! The exit codes.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Exit {
    /// At least one check passed, and none failed or errored.
    Pass,
    /// A check failed, a requirement was not met, a GPU hung or was lost, or a command failed.
    Fail,
    /// The scenario or the arguments are wrong, and nothing ran.
    Usage,
    /// No check failed, but something could not be tested or a report could not be written.
    Error,
    /// The run was ended by this signal.
    Signal(u8),
}

impl Exit {
    pub fn code(self) -> u8 {
        match self {
            Self::Pass => 0,
            Self::Fail => 1,
            Self::Usage => 2,
            Self::Error => 3,
            Self::Signal(number) => number.saturating_add(128),
        }
    }
}
