//! `matmul`: matrix products at full load, each one verified.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Builtin, Channel, Invalid, Job, Spec};
use crate::model::{Amount, Cause, Device, Dtype, Fault, Length, Metric, Shape, Span};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Params {
    /// The number format. The default is the first of bf16, fp16 and fp32 that the device has.
    pub dtype: Option<Dtype>,
    /// `8192` or `MxNxK`. The default fits the device.
    pub size: Option<Shape>,
    /// How long to measure.
    pub duration: Length,
    /// Seeds the operands.
    pub seed: u64,
    /// How much memory the products cycle through, such as `90%` of what is free.
    pub memory: Option<Amount>,
    /// A period that is half load and half idle, with all devices in step.
    pub pulse: Option<Span>,
}

impl Default for Params {
    fn default() -> Self {
        Self { dtype: None, size: None, duration: Length::from_secs(10), seed: 1, memory: None, pulse: None }
    }
}

pub const SPEC: Spec = Spec {
    summary: "Matrix products at full load, each one verified bit for bit.",
    metrics: &[
        Metric::series("tflops", "TFLOPS", "Throughput under load, timed on the device with the checking counted in")
            .higher()
            .blames(Cause::Slow),
        Metric::total("products", "", "Products that were computed and verified"),
        Metric::scalar("products_per_s", "1/s", "Verified products a second").higher().blames(Cause::Slow),
        Metric::total("mismatches", "", "Wrong results").lower().blames(Cause::Gpu),
        Metric::scalar("droop_pct", "%", "How far throughput fell from early in the step to its end")
            .lower()
            .blames(Cause::Cooling),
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
