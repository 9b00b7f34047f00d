//! `bandwidth`: verified copies over the host link, on the device and between GPUs.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Builtin, Channel, Invalid, Job, Spec};
use crate::model::{Bytes, Cause, Device, Fault, Metric};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Params {
    /// The size of each copy.
    pub size: Bytes,
    /// Timed copies in each direction. The median counts.
    pub trials: u32,
}

impl Default for Params {
    fn default() -> Self {
        Self { size: Bytes::from_mib(256), trials: 7 }
    }
}

pub const SPEC: Spec = Spec {
    summary: "Verified copies up, down, both ways, on the device and between every ordered pair of GPUs.",
    metrics: &[
        Metric::scalar("h2d_gbps", "GB/s", "Host to device").higher().blames(Cause::Slot),
        Metric::scalar("d2h_gbps", "GB/s", "Device to host").higher().blames(Cause::Slot),
        Metric::scalar("duplex_gbps", "GB/s", "Both ways at once, summed").higher().blames(Cause::Slot),
        Metric::scalar("d2d_gbps", "GB/s", "Within the device, each byte counted once").higher().blames(Cause::Slow),
        Metric::scalar("peer_gbps", "GB/s", "The slowest copy from this GPU to another")
            .higher()
            .blames(Cause::Interconnect),
        Metric::total("mismatches", "", "Wrong words").lower().blames(Cause::Gpu),
    ],
    loads: true,
    on_cpu: false,
};

impl Params {
    pub(super) fn validate(&self) -> Result<(), Invalid> {
        Ok(())
    }

    pub(super) fn builtins(&self, _device: Option<&Device>) -> Vec<Builtin> {
        vec![Builtin::no_mismatch()]
    }
}

pub(super) fn run(_params: &Params, _job: &Job, _channel: &dyn Channel) -> Result<(), Fault> {
    todo!()
}
