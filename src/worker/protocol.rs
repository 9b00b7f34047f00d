//! The JSON lines between the executor and its children.

use std::io::{self, BufRead, Write};
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::device::discovery::Survey;
use crate::model::{Backend, Device, DeviceId, Fault};
use crate::steps::{Job, Output};
use crate::{process, telemetry};

/// The first line that a child reads.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Task {
    Survey(Backend),
    /// Identify this device, then sample it on request.
    Sample(DeviceId),
    Work(Box<Job>),
    Keep(Box<process::Launch>),
}

impl Task {
    /// What `ps` shows of the child.
    pub fn label(&self) -> String {
        match self {
            Self::Survey(_) => "survey".into(),
            Self::Sample(device) => format!("sampler:{device}"),
            Self::Work(job) => format!("{}:{}", job.work.kind(), job.device.id),
            Self::Keep(_) => "keeper".into(),
        }
    }
}

/// From the executor.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Down {
    /// The barrier opened at this reading of the monotonic clock, with these devices known to be sick.
    Go {
        moment: Duration,
        sick: Vec<DeviceId>,
    },
    Stop,
    Sampler(telemetry::Request),
    Keeper(process::Order),
}

impl Down {
    pub(super) fn into_request(self) -> Option<telemetry::Request> {
        if let Self::Sampler(request) = self { Some(request) } else { None }
    }

    pub(super) fn into_order(self) -> Option<process::Order> {
        if let Self::Keeper(order) = self { Some(order) } else { None }
    }
}

/// From a child.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Up {
    Surveyed(Survey),
    Identified(Box<Device>),
    Telemetry(telemetry::Report),
    Progress {
        within: Duration,
        doing: String,
    },
    /// The worker is at the barrier.
    Waiting,
    Output(Output),
    /// The keeper's own PID, of which every process of the command descends.
    Keeping {
        pid: u32,
    },
    Command(process::Report),
    /// What the child will have died of, unless it catches the panic.
    Panicked(String),
    Done,
    Failed(Fault),
}

pub fn write_line(mut to: impl Write, message: &impl Serialize) -> io::Result<()> {
    let mut line = serde_json::to_vec(message)?;
    line.push(b'\n');
    to.write_all(&line)
}

/// The next message, or nothing once the other side is gone or stops making sense.
pub fn read_line<T: DeserializeOwned>(from: &mut impl BufRead) -> Option<T> {
    let mut line = String::new();
    from.read_line(&mut line).ok()?;
    serde_json::from_str(&line).ok()
}
