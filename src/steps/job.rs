//! One step on one device, as its worker sees it.

use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};

use super::{Work, bandwidth, cores, health, matmul, memory, pipeline};
use crate::device::Pace;
use crate::model::{Cause, Detail, Device, DeviceId, Fault, Num, Planted, Planting, Reading};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Job {
    pub work: Work,
    pub device: Device,
    /// Every device that this step runs on, `device` too, in the same order for each job.
    pub devices: Vec<Device>,
    /// Load before the measured time. It is verified like the rest.
    pub warmup: Duration,
    pub planting: Option<Planting>,
}

impl Job {
    /// The worker's `CUDA_VISIBLE_DEVICES`: its own GPU, then any that it copies to. CUDA starts every GPU that it
    /// can see, so with more of them one that is sick would hang or crash the workers of the rest.
    pub fn visible_gpus(&self) -> String {
        let copies = if let Work::Bandwidth(params) = &self.work { Some(params.targets(self)) } else { None };
        let peers = copies.into_iter().flatten().filter(|peer| peer.fault.is_none());
        Vec::from_iter([&self.device].into_iter().chain(peers).map(|device| device.uuid.as_str())).join(",")
    }

    /// This device's place among `devices`.
    pub fn turn(&self) -> usize {
        self.devices.iter().position(|device| device.id == self.device.id).unwrap_or(0)
    }

    /// Does the work. A worker exits straight afterwards, and that is what frees the device: a step
    /// frees nothing as it returns, because a sick GPU can block in clean-up and lose the result.
    pub fn run(&self, channel: &dyn Channel) -> Result<(), Fault> {
        match &self.work {
            Work::Matmul(params) => matmul::run(params, self, channel),
            Work::Pipeline(params) => pipeline::run(params, self, channel),
            Work::Cores(params) => cores::run(params, self, channel),
            Work::Memory(params) => memory::run(params, self, channel),
            Work::Bandwidth(params) => bandwidth::run(params, self, channel),
            Work::Health(_) => health::run(self, channel),
            Work::Monitor(_) | Work::Command(_) => unreachable!("samplers and keepers do this work"),
        }
    }
}

/// A worker's line to the executor.
pub trait Channel: Pace {
    /// Waits until each of the step's other running workers has called this as often, or has ended.
    /// Returns the moment of release, which is the same for all of them. Load starts with one of
    /// these, after set-up.
    fn barrier(&self) -> Instant;

    /// Whether another of the step's devices had stopped responding by the last barrier.
    fn is_sick(&self, device: DeviceId) -> bool;

    fn emit(&self, output: Output);

    fn scalar(&self, metric: &str, value: f64) {
        self.emit(Output::Scalar { metric: metric.into(), reading: value.into() });
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Output {
    /// Set-up and warm-up are over. Series and telemetry count from here, for about this long.
    Measuring {
        length: Option<Duration>,
    },
    Values {
        metric: String,
        values: Vec<Num>,
    },
    /// Replaces an earlier reading. A count of faults is sent as soon as it is above zero, so that
    /// it survives a later hang.
    Scalar {
        metric: String,
        reading: Reading,
    },
    /// How many results have been checked so far, and what they are called: `products`.
    Verified {
        count: u64,
        what: String,
    },
    /// Explains a bad value of `metric`. It is shown with each check on it that does not hold.
    Finding {
        metric: String,
        text: String,
        cause: Option<Cause>,
    },
    /// Devices that send the same key must send the same digest.
    Fingerprint {
        key: String,
        digest: u64,
    },
    /// This device's own results are all sent, and the work now depends on another device too.
    Touching(DeviceId),
    Detail(Detail),
    Note(String),
    Planted(Planted),
}
