//! `matmul`: matrix products at full load, each one verified.

mod burn;
mod ledger;
mod planting;
mod throughput;
mod tuning;
mod verifier;

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use self::burn::Burn;
use self::ledger::Ledger;
use self::verifier::Verifier;
use super::{Builtin, Channel, Invalid, Job, Spec};
use crate::device::matmul::{self, LONGEST_RUN, Request};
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

const SHORTEST_PULSE: Duration = Duration::from_millis(10);
const LONGEST_PULSE: Duration = Duration::from_secs(3600);

impl Params {
    pub(super) fn validate(&self) -> Result<(), Invalid> {
        // With fewer rows, a run could find every rotation stale.
        let least = LONGEST_RUN + 1;
        let roomy = self.size.is_none_or(|shape| shape.m.min(shape.n).min(shape.k) >= least);
        Invalid::unless(roomy, "size", format!("each side must be {least} or more"))?;
        let lasts = self.duration.finite().is_none_or(|length| !length.is_zero());
        Invalid::unless(lasts, "duration", "it must be longer than zero, such as `10s`")?;
        let pulses = self.pulse.is_none_or(|period| (SHORTEST_PULSE..=LONGEST_PULSE).contains(&period.0));
        Invalid::unless(pulses, "pulse", "write a period from `10ms` to `1h`")
    }

    pub(super) fn builtins(&self, _device: Option<&Device>) -> Vec<Builtin> {
        vec![Builtin::no_mismatch()]
    }
}

pub(super) fn run(params: &Params, job: &Job, channel: &dyn Channel) -> Result<(), Fault> {
    let request = Request { dtype: job.work.dtype(&job.device), shape: params.size, memory: params.memory };
    let (problem, engine) = matmul::open(&job.device, &request, channel)?;
    let mut verifier = Verifier::new(problem, engine, params.seed);
    let tuned = tuning::tune(&mut verifier, &job.device, channel)?;
    let mut ledger = Ledger::new(job, channel, &verifier, &tuned.algorithms, params.seed);
    tuned.outcomes.iter().for_each(|outcome| ledger.enter(outcome));
    match job.planting {
        Some(planting) => planting::run(planting, params.seed, &tuned, verifier, ledger, channel),
        None => Burn::start(params, &tuned, verifier, ledger, channel).run(job.warmup, params.duration.finite()),
    }
}

/// How long to wait for work that should take `expected`. A GPU that is throttled or shared is slow, not hung.
fn patience(expected: Duration) -> Duration {
    Duration::from_secs(2) + 12 * expected
}
