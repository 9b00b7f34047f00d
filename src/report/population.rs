//! The figures of many runs, gathered like with like.

use std::collections::HashMap;
use std::path::Path;

use super::{FolderError, Summary, journal};
use crate::model::{Better, DeviceId, Event, Machine, Measurement, Record, StepResult};

/// One run: a node of a fleet, or a folder that is being compared.
pub struct Member {
    pub name: String,
    pub machine: Machine,
}

#[derive(Clone, Copy)]
pub struct Sample {
    /// An index into `Population::members`.
    pub member: u32,
    pub device: DeviceId,
    pub value: f64,
}

/// One metric of one step, on devices of one model that did the same work.
pub struct Group {
    pub step: String,
    pub kind: String,
    pub model: String,
    pub metric: String,
    pub unit: String,
    pub better: Better,
    /// Never empty, and all finite.
    pub samples: Vec<Sample>,
}

impl Group {
    pub fn sorted_values(&self) -> Vec<f64> {
        let mut values: Vec<_> = self.samples.iter().map(|sample| sample.value).collect();
        values.sort_unstable_by(f64::total_cmp);
        values
    }
}

#[derive(Default)]
pub struct Population {
    pub members: Vec<Member>,
    /// In the order of their first appearance.
    pub groups: Vec<Group>,
    /// For a step, a model and the step's parameters, the number of each metric's group.
    numbers: HashMap<[String; 3], HashMap<String, usize>>,
}

impl Population {
    /// Takes the figures out of `summary`.
    pub fn add(&mut self, name: &str, summary: &mut Summary) {
        let member = self.members.len() as u32;
        let Summary { results, plan, machine, .. } = summary;
        let planned: HashMap<_, _> = plan.steps.iter().map(|step| (&step.name, step)).collect();
        for StepResult { step, metrics, .. } in results {
            let Some(planned) = planned.get(step) else { continue };
            for measurements in std::mem::take(metrics).chunk_by(|one, next| one.device == next.device) {
                let device = measurements[0].device;
                // What a command measures for the whole host depends on the devices that it had.
                let model = machine.device(device).or(machine.devices.first()).map_or("", |device| &device.name);
                // A command's line may hold the run's id or folder, and still be the same work.
                let params = planned.params.get(&device).filter(|_| planned.kind != "command");
                let key = [step.clone(), model.into(), params.map(ToString::to_string).unwrap_or_default()];
                let numbers = self.numbers.entry(key).or_default();
                for Measurement { metric, value, unit, better, .. } in measurements {
                    if !value.0.is_finite() {
                        continue;
                    }
                    let number = numbers.get(metric).copied().unwrap_or_else(|| {
                        numbers.insert(metric.clone(), self.groups.len());
                        self.groups.push(Group {
                            step: step.clone(),
                            kind: planned.kind.clone(),
                            model: model.into(),
                            metric: metric.clone(),
                            unit: unit.clone(),
                            better: *better,
                            samples: Vec::new(),
                        });
                        self.groups.len() - 1
                    });
                    self.groups[number].samples.push(Sample { member, device, value: value.0 });
                }
            }
        }
        self.members.push(Member { name: name.into(), machine: machine.clone() });
    }

    /// `n7 gpu3`, or `n7` for what belongs to no device.
    pub fn place(&self, member: u32, device: DeviceId) -> String {
        let name = &self.members[member as usize].name;
        if device == DeviceId::Host { name.clone() } else { format!("{name} {device}") }
    }
}

/// Reads a run with only the figures that are steady enough to compare: scalars and the means of
/// series. With an error, the summary holds what came before it.
pub fn read(dir: &Path) -> (Summary, Result<(), FolderError>) {
    let is_steady = |metric: &str| metric.ends_with(".mean") || !metric.contains('.');
    let mut summary = Summary::default();
    let outcome = journal::read(dir, journal::Depth::WithoutSamples, |mut record: Record| {
        if let Event::StepFinished(result) = &mut record.event {
            result.metrics.retain(|measurement| is_steady(&measurement.metric));
            result.metrics.shrink_to_fit();
        }
        summary.apply(record);
    });
    summary.close();
    (summary, outcome)
}
