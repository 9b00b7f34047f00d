//! `health`: what the driver knows against a GPU.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Builtin, Channel, Invalid, Job, Spec};
use crate::model::{Cause, Device, Fault, Metric};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Params {}

impl Default for Params {
    fn default() -> Self {
        Self {}
    }
}

pub const SPEC: Spec = Spec {
    summary: "What the driver knows against each GPU: remapped rows, ECC, the power limit, NVLinks and other users.",
    metrics: &[
        Metric::scalar("remapped_rows", "", "Memory rows that have been remapped in the life of the GPU")
            .blames(Cause::Gpu),
        Metric::scalar("remap_pending", "", "1 if a remapping waits for a reset").lower().blames(Cause::GpuRecoverable),
        Metric::scalar("remap_failed", "", "1 if a remapping has failed").lower().blames(Cause::Gpu),
        Metric::scalar("retired_pages", "", "Memory pages that have been retired in the life of the GPU")
            .blames(Cause::Gpu),
        Metric::scalar("retirement_pending", "", "1 if a retirement waits for a reset")
            .lower()
            .blames(Cause::GpuRecoverable),
        Metric::scalar("ecc_enabled", "", "1 if ECC is on").higher().blames(Cause::Setup),
        Metric::scalar("ecc_uncorrected_total", "", "Uncorrectable ECC errors in the life of the GPU")
            .blames(Cause::Gpu),
        Metric::scalar("power_limit_pct", "%", "The enforced power limit, of the default")
            .higher()
            .blames(Cause::PowerSupply),
        Metric::scalar("nvlinks_up", "", "Active NVLinks").higher().blames(Cause::Interconnect),
        Metric::scalar("nvlink_errors", "", "Errors on all NVLinks since their counters were reset")
            .blames(Cause::Interconnect),
        Metric::scalar("unbound_gpus", "", "GPUs on the PCI bus with no driver").lower().blames(Cause::Driver),
        Metric::scalar("other_processes", "", "Other processes on the GPU").blames(Cause::Busy),
    ],
    loads: false,
    on_cpu: false,
};

impl Params {
    pub(super) fn validate(&self) -> Result<(), Invalid> {
        Ok(())
    }

    pub(super) fn builtins(&self, _device: Option<&Device>) -> Vec<Builtin> {
        Vec::new()
    }
}

pub(super) fn run(_job: &Job, _channel: &dyn Channel) -> Result<(), Fault> {
    todo!()
}
