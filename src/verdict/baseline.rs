//! An earlier run's figures, for `baseline.METRIC`.

use std::collections::HashMap;

use crate::expr::{Reference, Unresolved};
use crate::model::{Device, DeviceId, Machine, Measurement, Status, StepResult, median};

#[derive(Clone, Debug, Default)]
pub struct Baseline {
    machine: Machine,
    steps: HashMap<String, Vec<Measurement>>,
}

impl Baseline {
    pub fn new(machine: Machine, results: Vec<StepResult>) -> Self {
        Self { machine, steps: results.into_iter().map(|result| (result.step.clone(), sound(result))).collect() }
    }

    /// The same step's figure on the same UUID, else the median of that model, else the host's.
    pub fn resolve(&self, step: &str, device: Option<&Device>, reference: &Reference) -> Result<f64, Unresolved> {
        let metric = match reference.statistic {
            Some(statistic) => format!("{}.{statistic}", reference.metric),
            None => reference.metric.clone(),
        };
        let rows =
            self.steps.get(step).ok_or_else(|| Unresolved::Missing(format!("the baseline has no step `{step}`")))?;
        let among = |wanted: &dyn Fn(DeviceId) -> bool| {
            let rows = rows.iter().filter(|row| row.metric == metric && row.value.0.is_finite() && wanted(row.device));
            median(rows.map(|row| row.value.0))
        };
        let alike = |same: fn(&Device, &Device) -> bool| {
            among(&|id| self.machine.device(id).zip(device).is_some_and(|(then, now)| same(then, now)))
        };
        alike(|then, now| then.uuid == now.uuid)
            .or_else(|| alike(|then, now| then.name == now.name))
            .or_else(|| among(&|id| id == DeviceId::Host))
            .ok_or_else(|| {
                let model = device.map_or(String::new(), |device| format!(" on any {}", device.name));
                Unresolved::Missing(format!("the baseline has no `{metric}` from a sound run of step `{step}`{model}"))
            })
    }
}

/// Figures from a device that failed, or whose work broke off, would set the bar as low as the fault.
fn sound(mut result: StepResult) -> Vec<Measurement> {
    for check in &result.checks {
        // A written check that could not be judged, such as one on the baseline before, says nothing against them.
        if check.status == Status::Fail || (check.status == Status::Error && check.source.is_none()) {
            result.metrics.retain(|row| check.device != DeviceId::Host && row.device != check.device);
        }
    }
    result.metrics
}
