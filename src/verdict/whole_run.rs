//! What no single step answers for on a GPU: slowdowns that add up over short steps, and whatever
//! comes after its last one.

use std::collections::{BTreeMap, HashMap};
use std::time::Duration;

use super::Evidence;
use super::gpu::{self, Slowdown};
use crate::model::{Device, DeviceId, Status, Verdict};

/// Seconds that steps measured, and in how many of them the clocks were held down.
#[derive(Clone, Copy, Default)]
struct Held {
    measured_s: f64,
    slowed_s: f64,
    hw_thermal_s: f64,
}

#[derive(Default)]
struct Tally {
    /// For each of `Slowdown::ALL`.
    held: [Held; 2],
    last_step_ended: Duration,
    /// The weightiest status that a step has given each built-in check.
    said: HashMap<String, Status>,
}

#[derive(Default)]
pub struct WholeRun(BTreeMap<DeviceId, Tally>);

impl WholeRun {
    /// Takes in a step that has just been judged.
    pub fn add(&mut self, now: Duration, evidence: &BTreeMap<DeviceId, Evidence>, checks: &[Verdict]) {
        for (&device, evidence) in evidence.iter().filter(|(device, _)| device.is_gpu()) {
            let tally = self.0.entry(device).or_default();
            let built_in = || checks.iter().filter(|check| check.device == device && check.source.is_none());
            for check in built_in() {
                let said = tally.said.entry(check.check.clone()).or_insert(check.status);
                *said = check.status.max(*said);
            }
            let Some(totals) = &evidence.totals else { continue };
            // Steps that ran side by side saw the same seconds.
            let seconds = totals.measured_s.min(now.saturating_sub(tally.last_step_ended).as_secs_f64());
            tally.last_step_ended = now;
            for (slowdown, held) in Slowdown::ALL.into_iter().zip(&mut tally.held) {
                let stood = built_in().any(|check| check.check == slowdown.name());
                if let (true, Ok(pct)) = (stood, gpu::figure(evidence, slowdown.metric())) {
                    held.measured_s += seconds;
                    held.slowed_s += seconds * pct / 100.0;
                    held.hw_thermal_s += seconds * totals.hw_thermal_pct / 100.0;
                }
            }
        }
    }

    /// The GPUs that a step has run on.
    pub fn gpus(&self) -> impl Iterator<Item = DeviceId> {
        self.0.keys().copied()
    }

    /// What is wrong with a GPU that its steps have not said. `since` is the evidence from after the last of them.
    pub fn verdicts(&self, device: &Device, since: &Evidence) -> Vec<Verdict> {
        let Some(tally) = self.0.get(&device.id) else { return Vec::new() };
        let prefixed =
            |prefix: &str, verdict: Verdict| Verdict { message: format!("{prefix}: {}", verdict.message), ..verdict };
        let slowdowns = Slowdown::ALL.into_iter().zip(tally.held).map(|(slowdown, held)| {
            let share = |seconds: f64| 100.0 * seconds / held.measured_s.max(f64::MIN_POSITIVE);
            let verdict = slowdown.verdict(device, Ok(share(held.slowed_s)), held.measured_s, share(held.hw_thermal_s));
            prefixed("over all its steps", verdict)
        });
        // A run that is abandoned asks no last question, and an answer that it lacks is no failed query.
        let counted = |verdict: &Verdict| {
            verdict.status != Status::Error || verdict.metric.as_ref().is_some_and(|metric| since.figures.has(metric))
        };
        let errors = gpu::errors(device.id, since).into_iter().filter(counted);
        let silent = since.sampler_fault.iter().map(|fault| gpu::silent(device.id, fault));
        let later = silent.chain(errors).map(|verdict| prefixed("after its last step", verdict));
        let is_news = |verdict: &Verdict| tally.said.get(&verdict.check) < Some(&verdict.status);
        // An error that was counted is a new one, whatever a step has said of others.
        let later = later.filter(|verdict| verdict.measured.is_some() || is_news(verdict));
        later.chain(slowdowns.filter(is_news)).filter(|verdict| verdict.status > Status::Pass).collect()
    }
}
