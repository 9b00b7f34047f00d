//! `memory`: patterns over nearly all of the free memory.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Builtin, Channel, Invalid, Job, Spec};
use crate::model::{Amount, Cause, Device, Fault, Length, Metric};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Params {
    /// How much to test. The default is 95% of what is free, and less where memory is shared with the host.
    pub size: Option<Amount>,
    /// How many times to run every pattern. The default is 1, unless `duration` is set.
    pub passes: Option<u32>,
    /// Runs whole passes for this long.
    pub duration: Option<Length>,
}

impl Default for Params {
    fn default() -> Self {
        Self { size: None, passes: None, duration: None }
    }
}

pub const SPEC: Spec = Spec {
    summary: "Own-address, moving-inversion and random patterns over nearly all of the free memory.",
    metrics: &[
        Metric::total("mismatches", "", "Wrong words").lower().blames(Cause::Gpu),
        Metric::scalar("tested_pct", "%", "Memory tested, of the total").blames(Cause::Busy),
        Metric::scalar("read_gbps", "GB/s", "Rate of reading and checking").higher().blames(Cause::Slow),
        Metric::scalar("write_gbps", "GB/s", "Rate of writing").higher().blames(Cause::Slow),
    ],
    loads: true,
    on_cpu: true,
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
