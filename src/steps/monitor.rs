//! `monitor`: a window of telemetry with no load of its own.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Builtin, Invalid, Spec};
use crate::model::{Device, Length};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Params {
    /// How long to watch.
    pub duration: Length,
    /// Whose memory to follow: a step's name, a PID or part of a command line. Descendants count too.
    pub process: Option<String>,
    /// A check that ends the step once it holds on every device. Running out of `duration` then fails.
    pub until: Option<String>,
}

impl Default for Params {
    fn default() -> Self {
        Self { duration: Length::from_secs(10), process: None, until: None }
    }
}

pub const SPEC: Spec = Spec {
    summary: "A window of telemetry, with the memory of a named process.",
    metrics: &[],
    loads: false,
    on_cpu: true,
};

impl Params {
    pub(super) fn validate(&self) -> Result<(), Invalid> {
        Invalid::unless(
            self.process.as_ref().is_none_or(|name| !name.trim().is_empty()),
            "process",
            "`process` is empty: name a step, a PID or part of a command line",
        )
    }

    pub(super) fn builtins(&self, _device: Option<&Device>) -> Vec<Builtin> {
        Vec::new()
    }
}
