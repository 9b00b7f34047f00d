//! Keeps the shape of every series in bounded memory. It keeps each stretch's least and greatest value, so no spike is lost.

use std::collections::{BTreeMap, HashSet};

use indexmap::IndexMap;

use super::plot::Stretch;
use crate::model::{DeviceId, Event, Record, telemetry};

const MOST_STRETCHES: usize = 500;
const MOST_COMMAND_SERIES: usize = 16;
/// A longer pause between two steps' samples is drawn as a gap.
const LONGEST_HANDOVER_S: f64 = 2.0;

#[derive(Clone, Default)]
pub struct Trace {
    pub stretches: Vec<Stretch>,
    /// How often the stretches' width has doubled.
    doublings: i32,
    /// The next value does not continue the line.
    broken: bool,
    pub count: u64,
    pub not_finite: u64,
}

impl Trace {
    fn push(&mut self, x: f64, value: f64) {
        self.count += 1;
        if !value.is_finite() {
            self.not_finite += 1;
            self.broken = true;
            return;
        }
        let after_gap = std::mem::take(&mut self.broken);
        self.add(Stretch { low: (x, value), high: (x, value), after_gap });
        self.coarsen(MOST_STRETCHES);
    }

    fn add(&mut self, stretch: Stretch) {
        let width = 1e-3 * 2_f64.powi(self.doublings);
        match self.stretches.last_mut() {
            Some(last) if (stretch.low.0 / width) as u64 <= (last.low.0 / width) as u64 => {
                last.low = if stretch.low.1 < last.low.1 { stretch.low } else { last.low };
                last.high = if stretch.high.1 >= last.high.1 { stretch.high } else { last.high };
                last.after_gap |= stretch.after_gap;
            }
            _ => self.stretches.push(stretch),
        }
    }

    pub fn coarsen(&mut self, most: usize) {
        while self.stretches.len() > most.max(1) {
            self.doublings += 1;
            std::mem::take(&mut self.stretches).into_iter().for_each(|stretch| self.add(stretch));
        }
    }
}

pub type ByDevice = BTreeMap<DeviceId, Trace>;

#[derive(Default)]
pub struct Traces {
    /// Telemetry and the built-in steps' series, by name, against the run's time.
    pub timed: IndexMap<String, ByDevice>,
    /// Each command's series, by step and name, against the value's number: values come in batches, with no times.
    pub counted: IndexMap<(String, String), ByDevice>,
    commands: HashSet<String>,
    /// Each device's last sample: its step and its time.
    sampled: BTreeMap<DeviceId, (String, f64)>,
    /// The step of each device's last values.
    loaded: BTreeMap<DeviceId, String>,
}

impl Traces {
    pub fn observe(&mut self, Record { t, event }: &Record) {
        match event {
            Event::Plan(plan) => {
                let commands = plan.steps.iter().filter(|step| step.kind == "command");
                self.commands = commands.map(|step| step.name.clone()).collect();
            }
            Event::Sample { step, device, values } => self.sample(*t, step, *device, values),
            Event::Values { step, device, metric, values } if self.commands.contains(step) => {
                let key = (step.clone(), metric.clone());
                if self.counted.len() < MOST_COMMAND_SERIES || self.counted.contains_key(&key) {
                    let trace = self.counted.entry(key).or_default().entry(*device).or_default();
                    values.iter().for_each(|value| trace.push((trace.count + 1) as f64, value.0));
                }
            }
            Event::Values { step, device, metric, values } => {
                let trace = self.timed.entry(metric.clone()).or_default().entry(*device).or_default();
                trace.broken |= self.loaded.insert(*device, step.clone()).as_ref() != Some(step);
                values.iter().for_each(|value| trace.push(*t, value.0));
            }
            _ => {}
        }
    }

    fn sample(&mut self, t: f64, step: &str, device: DeviceId, values: &[Option<f64>]) {
        let (last_step, last_t) = self.sampled.entry(device).or_default();
        let paused = last_step != step && t - *last_t > LONGEST_HANDOVER_S;
        step.clone_into(last_step);
        *last_t = t;
        for (metric, value) in telemetry::SERIES.iter().zip(values) {
            let column = self.timed.get_index_of(metric.name);
            let column = column.unwrap_or_else(|| self.timed.insert_full(metric.name.into(), ByDevice::new()).0);
            let trace = self.timed[column].entry(device).or_default();
            trace.broken |= paused;
            trace.push(t, value.unwrap_or(f64::NAN));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_series_keeps_its_spikes_and_their_times() {
        let mut trace = Trace::default();
        for tick in 0..200_000 {
            let value = match tick {
                70_001 => 99.0,
                70_002 => 3.0,
                _ => 60.0 + f64::from(tick % 5),
            };
            trace.push(f64::from(tick) / 2.0, value);
        }
        assert!((MOST_STRETCHES / 2..=MOST_STRETCHES).contains(&trace.stretches.len()));
        assert!(trace.stretches.iter().any(|stretch| stretch.high == (35_000.5, 99.0)));
        assert!(trace.stretches.iter().any(|stretch| stretch.low == (35_001.0, 3.0)));
    }
}
