//! The lines of the journal. Stored journals must open in every later release: add fields with
//! defaults, and change nothing else without a new `FORMAT` and a migration.

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use super::{DeviceId, Exit, Machine, Measurement, Num, Status, Verdict};

pub const FORMAT: u32 = 1;

/// The step name under which the run's own verdicts stand: a bad scenario, discovery,
/// `requires`, an interrupt, the deadline. It may finish several times; no scenario may use it.
pub const RUN_STEP: &str = "runplan";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Record {
    /// Seconds since `Header::started`.
    pub t: f64,
    pub event: Event,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Event {
    /// Always the first line.
    Begin(Header),
    Machine(Machine),
    Plan(PlanRecord),
    StepStarted {
        step: String,
    },
    /// Set-up and warm-up are over on this device, and statistics count from now.
    Measuring {
        step: String,
        device: DeviceId,
        /// How long it will measure, where that is known.
        seconds: Option<f64>,
    },
    /// One value, or none, for each of `telemetry::SERIES`.
    Sample {
        step: String,
        device: DeviceId,
        values: Vec<Option<f64>>,
    },
    /// New values of one of the step's own series, oldest first.
    Values {
        step: String,
        device: DeviceId,
        metric: String,
        values: Vec<Num>,
    },
    Xid {
        device: DeviceId,
        code: u64,
    },
    Detail {
        step: String,
        device: DeviceId,
        detail: Detail,
    },
    /// Something that the reader should know, and that is no verdict.
    Note {
        step: String,
        text: String,
    },
    /// Every planned step gets one, a skipped step too, unless the run is killed.
    StepFinished(StepResult),
    /// Always the last line of a run that was not killed.
    End(Ending),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Header {
    pub format: u32,
    /// runplan's version.
    pub version: String,
    pub run_id: String,
    /// RFC 3339, in UTC, to the millisecond.
    pub started: String,
    pub host: String,
    /// The path or built-in name, as given.
    pub scenario: String,
    /// The command line, without the program's name.
    pub args: Vec<String>,
}

/// The resolved plan, with what is needed to repeat it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct PlanRecord {
    pub name: String,
    pub description: String,
    pub vars: IndexMap<String, serde_json::Value>,
    /// The scenario's text, then that of each file that it includes.
    pub sources: Vec<SourceText>,
    pub steps: Vec<PlannedStep>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SourceText {
    pub file: String,
    pub text: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct PlannedStep {
    pub name: String,
    pub kind: String,
    pub devices: Vec<DeviceId>,
    /// The kind's parameters with defaults filled in, for each device that runs it, or for `host`.
    pub params: IndexMap<DeviceId, serde_json::Value>,
    pub expect: Vec<String>,
    pub warn: Vec<String>,
}

/// Evidence that is not a metric.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Detail {
    /// What the step chose as it ran, by name: `seed`, `size`, `dtype`, `algorithm`, `cublaslt`.
    Settings(IndexMap<String, String>),
    /// One trial of one `pipeline` mode: `serial_pageable`, `serial` or `streamed`.
    Timeline { mode: String, bars: Vec<TimelineBar> },
    /// A copy from this device to another. It has no rate if it could not be made.
    PeerCopy { to: DeviceId, gbps: Option<Num>, direct: bool, mismatches: u64 },
    /// Where a command's output goes, relative to the run's folder.
    Log { path: String },
    /// A command that is left running.
    Detached { pid: u32, pid_file: String, log: String },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct TimelineBar {
    pub stream: u32,
    pub activity: Activity,
    pub start_ms: f64,
    pub end_ms: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Activity {
    Upload,
    Kernel,
    Download,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct StepResult {
    pub step: String,
    pub checks: Vec<Verdict>,
    pub metrics: Vec<Measurement>,
}

impl StepResult {
    pub fn status(&self) -> Status {
        self.checks.iter().map(|check| check.status).max().unwrap_or(Status::Skip)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Ending {
    pub exit: Exit,
    /// What this run says nothing about, a phrase each.
    #[serde(default)]
    pub untested: Vec<String>,
}
