//! `cores`: the same work on every SM, compared, so that a fault names its SM and unit.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Builtin, Channel, Invalid, Job, Spec};
use crate::model::{Cause, Device, Fault, Length, Metric};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Unit {
    Fp32,
    Fp64,
    Int32,
    Tensor,
    Sfu,
    Shared,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Params {
    /// How long to test.
    pub duration: Length,
    /// The kinds of unit to test.
    pub units: Vec<Unit>,
}

impl Default for Params {
    fn default() -> Self {
        Self {
            duration: Length::from_secs(5),
            units: vec![Unit::Fp32, Unit::Fp64, Unit::Int32, Unit::Tensor, Unit::Sfu, Unit::Shared],
        }
    }
}

pub const SPEC: Spec = Spec {
    summary: "The same work on every SM, for each kind of unit, so that a wrong result names its SM.",
    metrics: &[
        Metric::total("mismatches", "", "Results that differ from the agreed one").lower().blames(Cause::Gpu),
        Metric::scalar("faulty_sms", "", "SMs that gave a wrong result").lower().blames(Cause::Gpu),
        Metric::scalar("sms_tested", "", "SMs that ran every unit").blames(Cause::Gpu),
        Metric::scalar("slowest_sm_pct", "%", "The speed of the slowest SM, of the median").higher().blames(Cause::Gpu),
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

/// Tests the job's GPU for a moment after another step's mismatch, and says what it found.
pub(super) fn locate(_job: &Job, _channel: &dyn Channel) -> String {
    todo!()
}
