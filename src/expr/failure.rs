//! Why an expression has no value, and the limit on the work that expressions may do.

use std::cell::Cell;

/// Why a check or condition has no value during a run. Each holds the sentence that the verdict shows.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Unresolved {
    /// A measured value is NaN or infinite, so the check fails.
    #[error("{0}")]
    NotFinite(String),
    /// The device does not have this metric or peak.
    #[error("{0}")]
    Unsupported(String),
    /// There is nothing to compare with, such as no peers, so the check is skipped.
    #[error("{0}")]
    NothingToCompare(String),
    /// An empty series, a failed query, or an expression that cannot be worked out.
    #[error("{0}")]
    Missing(String),
}

/// Why an expression has no value, in the detail that tells a scenario's mistake from a machine's gap.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Failure {
    /// A name that is wrong on any machine.
    #[error("{0}")]
    Undefined(String),
    /// An environment variable, key or list item that is not there.
    #[error("{0}")]
    Unset(String),
    /// Values of the wrong type.
    #[error("{0}")]
    Invalid(String),
    #[error("{0}")]
    Limit(String),
    #[error("this is not known until the run starts")]
    NotYet,
    #[error(transparent)]
    Unresolved(#[from] Unresolved),
}

impl From<Failure> for Unresolved {
    fn from(failure: Failure) -> Self {
        match failure {
            Failure::Unresolved(unresolved) => unresolved,
            other => Self::Missing(other.to_string()),
        }
    }
}

/// The operations that are left to all the expressions of one plan, or to one check during a run.
#[derive(Debug)]
pub struct Budget(Cell<usize>);

impl Budget {
    pub const OPERATIONS: usize = 5_000_000;

    pub(super) fn spend(&self, operations: usize) -> Result<(), Failure> {
        self.0.set(self.0.get().saturating_sub(operations));
        if self.0.get() > 0 {
            return Ok(());
        }
        let limit = Self::OPERATIONS;
        Err(Failure::Limit(format!("the scenario's expressions take more than the limit of {limit} operations")))
    }

    /// Pays for reading or copying this much data.
    pub(super) fn spend_bytes(&self, bytes: usize) -> Result<(), Failure> {
        self.spend(1 + bytes / 32)
    }
}

impl Default for Budget {
    fn default() -> Self {
        Self(Cell::new(Self::OPERATIONS))
    }
}
