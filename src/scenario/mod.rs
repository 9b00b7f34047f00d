//! Turns YAML into a validated plan.

mod plan;

use std::io;
use std::path::Path;

pub use plan::{Control, DeviceCount, Gate, Node, Plan, RequiredCommand, Requirements, Step};

use crate::model::{Backend, Machine, Secrets, SourceLine, SourceText};

/// What the command line adds to a scenario.
#[derive(Clone, Debug, Default)]
pub struct Overrides {
    /// Each `NAME=VALUE` of `--set`.
    pub set: Vec<String>,
    pub only: Vec<String>,
    pub has_baseline: bool,
    /// The inherited environment.
    pub env: Vec<(String, String)>,
}

/// The run that a plan is made for.
#[derive(Clone, Copy, Debug)]
pub struct Setting<'a> {
    pub run_id: &'a str,
    /// Absolute.
    pub dir: &'a Path,
    pub host: &'a str,
    pub machine: &'a Machine,
}

/// A mistake in a scenario. It displays as `FILE:LINE:COLUMN`, the source line and the fix.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{rendered}")]
pub struct Mistake {
    /// What is wrong and what to write, without the place.
    pub message: String,
    pub place: Option<Box<SourceLine>>,
    rendered: String,
}

/// A scenario whose files have been read, and checked as far as they can be without hardware.
#[derive(Clone, Debug)]
pub struct Scenario {}

impl Scenario {
    /// Reads a file, or else the built-in scenario of that name.
    pub fn load(_path_or_name: &str, _overrides: &Overrides) -> Result<Self, Mistake> {
        todo!()
    }

    /// Takes a scenario that the command line made. Nothing in it is a template.
    pub fn literal(_label: &str, _document: &serde_json::Value, _overrides: &Overrides) -> Result<Self, Mistake> {
        todo!()
    }

    pub fn backend(&self) -> Backend {
        todo!()
    }

    /// False for a scenario of commands alone that neither names nor checks a device.
    pub fn needs_devices(&self) -> bool {
        todo!()
    }

    /// The secrets that are known before there is a plan.
    pub fn secrets(&self) -> Secrets {
        todo!()
    }

    /// The scenario's text, then that of each file that it includes.
    pub fn sources(&self) -> Vec<SourceText> {
        todo!()
    }

    /// Writes a built-in scenario's workloads to `scenario/` in the run's folder.
    pub fn unpack(&self, _run_dir: &Path) -> io::Result<()> {
        todo!()
    }

    /// The plan as `runplan check` prints it.
    pub fn outline(&self) -> String {
        todo!()
    }

    pub fn requirements(&self, _setting: Setting) -> Result<Requirements, Mistake> {
        todo!()
    }

    pub fn plan(&self, _setting: Setting) -> Result<Plan, Mistake> {
        todo!()
    }
}

/// A scenario that is built into the binary.
pub struct Builtin {
    pub name: &'static str,
    pub text: &'static str,
}

impl Builtin {
    /// The first sentence of its `description`.
    pub fn summary(&self) -> String {
        todo!()
    }
}

pub fn builtins() -> &'static [Builtin] {
    todo!()
}

/// The JSON Schema of a scenario file.
pub fn schema() -> serde_json::Value {
    todo!()
}
