//! Templates and check expressions.

use crate::model::{Operand, Statistic};

/// The names that an expression can use, other than measured values. Cheap to clone.
#[derive(Clone, Debug, Default)]
pub struct Scope {}

/// Whose measurement a reference means.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Origin {
    Own,
    Peers,
    Baseline,
    /// An earlier step, by its own name or by the name that its repeats share.
    Step(String),
}

/// A measured value that an expression uses, such as `peers.tflops.mean`. It displays as written.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Reference {
    pub origin: Origin,
    pub metric: String,
    pub statistic: Option<Statistic>,
}

impl std::fmt::Display for Reference {
    fn fmt(&self, _f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        todo!()
    }
}

/// Why an expression has no value. Each holds the sentence that the verdict shows.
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

/// Looks up measured values for an expression.
pub type Measured<'a> = &'a dyn Fn(&Reference) -> Result<f64, Unresolved>;

#[derive(Clone, Debug, PartialEq)]
pub struct Comparison {
    pub left: Operand,
    pub right: Operand,
    pub holds: bool,
}

/// `LEFT OP RIGHT`, compiled. Cheap to clone.
#[derive(Clone, Debug)]
pub struct Check {}

impl Check {
    /// Any name that is neither in the scope nor `peers`, `steps` or `baseline` is the step's own metric.
    pub fn parse(_text: &str) -> Result<Self, String> {
        todo!()
    }

    pub fn text(&self) -> &str {
        todo!()
    }

    /// The measured values that it uses in this scope, from left to right.
    pub fn references(&self, _scope: &Scope) -> Vec<Reference> {
        todo!()
    }

    /// The reference on the left, if that is all there is on the left.
    pub fn subject(&self, _scope: &Scope) -> Option<Reference> {
        todo!()
    }

    pub fn evaluate(&self, _scope: &Scope, _measured: Measured) -> Result<Comparison, Unresolved> {
        todo!()
    }
}

/// A boolean expression, compiled. Cheap to clone.
#[derive(Clone, Debug)]
pub struct Condition {}

impl Condition {
    pub fn text(&self) -> &str {
        todo!()
    }

    pub fn evaluate(&self, _scope: &Scope, _measured: Measured) -> Result<bool, Unresolved> {
        todo!()
    }
}
