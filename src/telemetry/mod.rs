//! Readings from NVML and the host.

mod gpu;
mod host;
mod lineage;
mod sampler;
mod source;
mod tenants;
mod window;

use std::sync::mpsc::Receiver;
use std::time::Duration;

use serde::{Deserialize, Serialize};

pub use source::{combine, count, possible};
pub use tenants::other_processes;

use crate::model::{Device, Fault, Reading};

/// Names one step's stretch of sampling on one device. Several can be open at once.
pub type WindowId = usize;

/// Whose memory `process_memory_mib` counts. Descendants are included.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Watched {
    Pid(u32),
    /// Processes with this in their command line, other than runplan's own and its ancestors.
    Matching(String),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Request {
    /// Samples now and then every `interval`. Error counters count from the close of the last
    /// window if none is open (or from the sampler's start), so that nothing falls between steps.
    /// `workers` is how many of the step's own processes may come to hold a context on the device.
    Open { window: WindowId, interval: Duration, watched: Option<Watched>, measuring: bool, workers: usize },
    /// Set-up and warm-up are over: samples now, and starts energy and the shares of time.
    Measure { window: WindowId },
    /// Samples a last time and answers with `Closed`.
    Close { window: WindowId },
    /// With no window open: sends the Xids that are waiting, and answers with `Audited`.
    Audit,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Report {
    /// One reading for each of `model::telemetry::SERIES`.
    Sample {
        window: WindowId,
        measured: bool,
        readings: Vec<Reading>,
    },
    /// Sent within a sample of its being raised, and before the `Closed` of any window that was open.
    Xid(u64),
    Closed {
        window: WindowId,
        totals: Totals,
    },
    Audited {
        /// Uncorrectable ECC errors since the last window closed.
        ecc_uncorrected: Reading,
        /// Why there may be more Xids than were sent.
        xid_gap: Option<Reading>,
    },
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Totals {
    /// One reading for each of `model::telemetry::SCALARS`.
    pub scalars: Vec<Reading>,
    /// The time that the shares are of.
    pub measured_s: f64,
    /// The part of `thermal_throttle_pct` in which the hardware's own thermal slowdown was set.
    pub hw_thermal_pct: f64,
    /// Processes that used the GPU in this window, other than the step's own worker: `python (PID 12)`.
    pub other_processes: Vec<String>,
}

/// Samples `device` until `requests` closes, or the device is lost.
pub fn serve(device: &Device, requests: &Receiver<Request>, report: &dyn Fn(Report)) -> Result<(), Fault> {
    if device.id.is_gpu() {
        sampler::run(&mut gpu::GpuSource::open(device)?, requests, report)
    } else {
        sampler::run(&mut host::HostSource::open(), requests, report)
    }
}
