//! Why a piece of work could not be finished.

use serde::{Deserialize, Serialize};

use super::Cause;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FaultKind {
    /// The GPU was lost, hung, broke its context or crashed its caller: a `fail` on `responding`.
    Unresponsive,
    /// The work could not be done here, which says nothing against the GPU: an `error`.
    Untestable,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct Fault {
    pub kind: FaultKind,
    /// What happened, in which call, and what to do about it.
    pub message: String,
    pub cause: Cause,
}

impl Fault {
    pub fn unresponsive(message: impl Into<String>) -> Self {
        Self { kind: FaultKind::Unresponsive, message: message.into(), cause: Cause::Gpu }
    }

    pub fn untestable(message: impl Into<String>) -> Self {
        Self { kind: FaultKind::Untestable, message: message.into(), cause: Cause::Setup }
    }

    pub fn blame(self, cause: Cause) -> Self {
        Self { cause, ..self }
    }

    pub fn is_unresponsive(&self) -> bool {
        self.kind == FaultKind::Unresponsive
    }
}
