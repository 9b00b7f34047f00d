//! `command`: a program or a script, with metrics read from its output.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Builtin, Invalid, Spec};
use crate::model::{Cause, Device, Metric, Severity, Span};
use indexmap::IndexMap;
use std::path::PathBuf;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Params {
    /// A program and its arguments: a list, or a string that is split into words before templates are filled. It has no shell.
    pub run: Option<Vec<String>>,
    /// A script for `bash -euo pipefail`. It is never templated: pass values through `env`.
    pub shell: Option<String>,
    /// Variables laid over the environment.
    pub env: IndexMap<String, String>,
    /// The folder to run in. The default is where runplan was started.
    pub cwd: Option<PathBuf>,
    /// Carries on to the next step while the command runs.
    pub background: bool,
    /// A PID file. The command is left running after runplan exits.
    pub detach: Option<PathBuf>,
    /// A regular expression. The next step starts once a line of output matches it.
    pub ready: Option<String>,
    /// For each series, a regular expression whose first group is a number.
    pub metrics: IndexMap<String, String>,
    /// How long the command has between TERM and KILL.
    pub grace: Span,
}

impl Default for Params {
    fn default() -> Self {
        Self {
            run: None,
            shell: None,
            env: IndexMap::new(),
            cwd: None,
            background: false,
            detach: None,
            ready: None,
            metrics: IndexMap::new(),
            grace: Span::from_secs(10),
        }
    }
}

pub const SPEC: Spec = Spec {
    summary: "A program or a script, with its log and metrics read from its output.",
    metrics: &[
        Metric::scalar(
            "exit_code",
            "",
            "The exit code, or 128 + n after signal n; 0 if runplan stopped a background command",
        )
        .blames(Cause::Application),
        Metric::scalar("duration_s", "s", "How long the command ran").lower().blames(Cause::Application),
    ],
    loads: false,
    on_cpu: true,
};

impl Params {
    pub(super) fn validate(&self) -> Result<(), Invalid> {
        Ok(())
    }

    pub(super) fn builtins(&self, _device: Option<&Device>) -> Vec<Builtin> {
        if self.detach.is_some() { Vec::new() } else { vec![Builtin::new("exit_code == 0", Severity::Fail)] }
    }
}

impl Params {
    pub fn argv(&self) -> Vec<String> {
        match (&self.run, &self.shell) {
            (_, Some(script)) => ["bash", "-euo", "pipefail", "-c", script].map(String::from).to_vec(),
            (run, None) => run.clone().unwrap_or_default(),
        }
    }

    /// Whether the run carries on while the command runs.
    pub fn is_background(&self) -> bool {
        self.background || self.detach.is_some()
    }
}
