//! A scenario with every template filled and every loop expanded, ready to run.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use crate::expr::Scope;
use crate::model::{DeviceId, PlanRecord, Planting, Secrets, SourceLine};
use crate::steps::{Kind, Work};
use crate::verdict::{Expectation, Guard};

#[derive(Clone, Debug, Default)]
pub struct Plan {
    pub steps: Vec<Node>,
    pub finally: Vec<Node>,
    /// The scenario's own `env`, which lies under each command's.
    pub env: Vec<(String, String)>,
    /// From the inherited environment, each `env` and the vars.
    pub secrets: Secrets,
    /// What the journal keeps of all this.
    pub record: PlanRecord,
}

/// `include`, `matrix` and `repeat` are expanded away, and what a group sets (`when`, `devices`,
/// `required` and so on) is handed down to its steps.
#[derive(Clone, Debug)]
pub enum Node {
    Step(Arc<Step>),
    Sequence(Vec<Node>),
    Parallel(Vec<Node>),
    /// It is carried out unless the gate is shut on every device.
    Control(Control, Gate),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Control {
    Sleep(Duration),
    /// The full names of the background steps that are meant.
    Wait(Vec<String>),
    Stop(Vec<String>),
}

/// Where something runs, and on what conditions.
#[derive(Clone, Debug, Default)]
pub struct Gate {
    /// One scope for each of its devices, and one for `host`, which has no `device`.
    pub scopes: BTreeMap<DeviceId, Scope>,
    /// All must hold.
    pub when: Vec<Guard>,
}

#[derive(Clone, Debug)]
pub struct Step {
    /// Unique, such as `burn[dtype=bf16]#2`.
    pub name: String,
    /// The name that its repeats share, such as `burn[dtype=bf16]`.
    pub pool: String,
    pub kind: Kind,
    pub gate: Gate,
    /// What each device runs. A command that runs once has one entry, for `host`. A `monitor`'s
    /// `process` that names a step holds that step's full name.
    pub work: BTreeMap<DeviceId, Work>,
    pub in_turn: bool,
    /// `expect`, then `warn`.
    pub checks: Vec<Expectation>,
    /// A `monitor`'s `until`.
    pub until: Option<Expectation>,
    pub interval: Duration,
    pub warmup: Duration,
    pub timeout: Option<Duration>,
    pub required: bool,
    pub source: SourceLine,
    /// Only `runplan selftest` sets this.
    pub planting: Option<Planting>,
}

/// What must be true of the machine before step 1.
#[derive(Clone, Debug, Default)]
pub struct Requirements {
    pub model: Option<(String, SourceLine)>,
    pub devices: Option<(DeviceCount, SourceLine)>,
    /// Only those whose `when` holds.
    pub commands: Vec<RequiredCommand>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DeviceCount {
    AtLeast(usize),
    Exactly(usize),
}

#[derive(Clone, Debug)]
pub struct RequiredCommand {
    pub run: Vec<String>,
    pub hint: Option<String>,
    pub source: SourceLine,
}
