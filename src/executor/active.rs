//! One running step: its lanes, their barrier, and its verdict.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::barrier::Barrier;
use super::floor::Stage;
use super::lane::{Lane, State};
use super::ledger::Ledger;
use super::outbox::Child;
use crate::model::{Cause, DeviceId, Fault, Length, Status, StepResult, Verdict};
use crate::scenario::Step;
use crate::steps::Kind;
use crate::telemetry::Watched;
use crate::verdict::Outcome;

pub struct Active {
    pub ledger: Ledger,
    pub lanes: Vec<Lane>,
    /// The verdicts on devices where the step's `when` kept it from running.
    left_out: Vec<Verdict>,
    barrier: Barrier,
    judged: bool,
    /// A monitor's `until` has been settled on these devices.
    until_settled: Vec<DeviceId>,
}

impl Active {
    pub fn new(step: Arc<Step>, serial: usize, devices: Vec<DeviceId>, left_out: Vec<Verdict>) -> Self {
        let runs = |id: &DeviceId| *id == DeviceId::Host || devices.contains(id);
        let lanes: Vec<_> = step.work.keys().copied().filter(runs).map(Lane::new).collect();
        let ledger = Ledger::new(step, serial, lanes.iter().map(|lane| lane.device).chain(devices));
        Self { ledger, lanes, left_out, barrier: Barrier::default(), judged: false, until_settled: Vec::new() }
    }

    pub fn name(&self) -> &str {
        &self.ledger.step.name
    }

    pub fn lane_of(&mut self, child: Child) -> Option<(&mut Lane, &mut Ledger)> {
        Some((self.lanes.iter_mut().find(|lane| lane.child() == Some(child))?, &mut self.ledger))
    }

    fn all_commands(&self, test: fn(&super::command::Command) -> bool) -> bool {
        let mut running = self.lanes.iter().filter(|lane| !lane.has_ended()).peekable();
        running.peek().is_some()
            && running.all(|lane| matches!(&lane.state, State::Commanding(command) if test(command)))
    }

    pub fn in_background(&self) -> bool {
        self.all_commands(|command| command.in_background())
    }

    pub fn is_detached(&self) -> bool {
        self.all_commands(|command| command.is_detached())
    }

    pub fn runs_forever(&self) -> bool {
        let forever = |lane: &Lane| self.ledger.step.work[&lane.device].length() == Some(Length::Forever);
        self.lanes.iter().any(|lane| !lane.has_ended() && forever(lane))
    }

    pub fn is_over(&self) -> bool {
        self.judged && self.lanes.iter().all(|lane| matches!(lane.state, State::Over))
    }

    pub fn stop(&mut self, outcome: &Outcome, stage: &mut Stage) {
        self.lanes.iter_mut().for_each(|lane| lane.stop(outcome.clone(), &mut self.ledger, stage));
    }

    /// Ends the step at once, with whatever evidence there is.
    pub fn abandon(&mut self, why: &str, stage: &mut Stage) {
        for lane in &mut self.lanes {
            lane.kill(Outcome::Cut(why.into()), &mut self.ledger, stage);
            lane.state = State::Over;
        }
        for device in self.ledger.devices() {
            if self.ledger.is_sampling(device) {
                self.ledger.on(device).sampler_fault = Some(Fault::untestable(why));
                self.ledger.forget(device);
            }
        }
    }

    /// The device's sampler is gone. Load goes on only if that says nothing against the device.
    pub fn sampler_gone(&mut self, device: DeviceId, fault: &Fault, stage: &mut Stage) {
        if !self.ledger.is_sampling(device) {
            return;
        }
        self.ledger.on(device).sampler_fault = Some(fault.clone());
        self.ledger.forget(device);
        for lane in self.lanes.iter_mut().filter(|lane| lane.device == device) {
            if matches!((&lane.state, fault.is_unresponsive()), (State::Watching { .. }, _) | (State::Working(_), true))
            {
                lane.kill(Outcome::Broken(fault.clone()), &mut self.ledger, stage);
            }
        }
    }

    /// Moves every lane along. `watched` gives a monitor's process, or nothing while that is still
    /// starting. Returns the step's result, once.
    pub fn poll(
        &mut self,
        watched: &dyn Fn(&Step, DeviceId) -> Option<Option<Watched>>,
        stage: &mut Stage,
    ) -> Option<StepResult> {
        let in_turn = self.takes_turns(stage);
        for lane in &mut self.lanes {
            if matches!(lane.state, State::Queued)
                && let Some(watched) = watched(&self.ledger.step, lane.device)
            {
                lane.start(watched, &mut self.ledger, stage);
            }
            lane.poll(&mut self.ledger, stage);
            let steps_aside = match &lane.state {
                State::Commanding(command) => command.in_background(),
                state => matches!(state, State::Over),
            };
            if in_turn && !steps_aside {
                break;
            }
        }
        self.open_barrier(stage);
        let done = !self.judged && self.lanes.iter().all(Lane::has_ended) && self.ledger.all_closed();
        done.then(|| self.judge(stage))
    }

    /// Workers that open each other's GPUs must, where a GPU takes only one process at a time.
    fn takes_turns(&self, stage: &Stage) -> bool {
        let is_exclusive =
            |lane: &Lane| stage.machine.device(lane.device).is_some_and(|gpu| gpu.exclusive == Some(true));
        self.ledger.step.in_turn || (self.ledger.step.kind == Kind::Bandwidth && self.lanes.iter().any(is_exclusive))
    }

    fn open_barrier(&mut self, stage: &mut Stage) {
        let sick = self.sick();
        let workers = self.lanes.iter_mut().filter_map(|lane| match &mut lane.state {
            State::Working(worker) => Some(worker),
            _ => None,
        });
        self.barrier.poll(workers.collect(), &sick, &self.ledger, stage);
    }

    /// After a sample: ends a monitor whose `until` now holds on every device that it is watching.
    pub fn try_until(&mut self, stage: &mut Stage) {
        let watching = self.lanes.iter().filter(|lane| matches!(lane.state, State::Watching { .. }));
        let verdicts = self.until(watching.map(|lane| lane.device), stage);
        if verdicts.iter().any(|verdict| verdict.status.is_bad()) {
            return;
        }
        for verdict in verdicts {
            let device = verdict.device;
            self.until_settled.push(device);
            self.ledger.on(device).settled.push(verdict);
            let lanes = self.lanes.iter_mut().filter(|lane| lane.device == device);
            lanes.for_each(|lane| lane.stop(Outcome::Finished, &mut self.ledger, stage));
        }
    }

    fn until(&self, devices: impl Iterator<Item = DeviceId>, stage: &Stage) -> Vec<Verdict> {
        let Some(until) = &self.ledger.step.until else { return Vec::new() };
        let verdict = |device| {
            let verdict = self.ledger.judge(stage).expectation(self.ledger.step.kind, until, device);
            Verdict { check: format!("until {}", verdict.check), ..verdict }
        };
        devices.map(verdict).collect()
    }

    fn judge(&mut self, stage: &mut Stage) -> StepResult {
        self.judged = true;
        self.settle_pairs();
        let ran_out = self.ledger.devices().into_iter().filter(|device| !self.until_settled.contains(device));
        for verdict in self.until(ran_out, stage).into_iter().chain(self.ledger.agreement.verdicts()) {
            self.ledger.on(verdict.device).settled.push(verdict);
        }
        let step = &self.ledger.step;
        let mut result = self.ledger.judge(stage).result(step.kind, &step.work, &step.checks, step.planting.is_some());
        result.checks.append(&mut self.left_out);
        result.checks.sort_by_key(|verdict| verdict.device);
        debug_assert!(result.status() > Status::Skip);
        stage.whole_run.add(stage.out.now, &self.ledger.evidence, &result.checks);
        stage.history.keep(&step.name, &step.pool, std::mem::take(&mut self.ledger.evidence));
        result
    }

    /// The GPUs that are known to be sick: by themselves, or in work with more than one other.
    fn sick(&self) -> Vec<DeviceId> {
        let broken = || self.ledger.evidence.iter().filter(|(_, evidence)| evidence.unresponsive().is_some());
        let alone = broken().filter(|(_, evidence)| evidence.touching.is_none() || evidence.sampler_fault.is_some());
        let mut sick = Vec::from_iter(alone.map(|(&id, _)| id));
        let mut partners = BTreeMap::<_, BTreeSet<_>>::new();
        for (one, other) in broken().filter_map(|(&id, evidence)| Some((id, evidence.touching?))) {
            if !sick.contains(&one) && !sick.contains(&other) {
                partners.entry(one).or_default().insert(other);
                partners.entry(other).or_default().insert(one);
            }
        }
        // Only one that has stopped responding itself: it then has a failure of its own to answer for the others'.
        sick.extend(broken().map(|(&id, _)| id).filter(|id| partners.get(id).is_some_and(|others| others.len() > 1)));
        sick
    }

    /// A fault in work between two GPUs is the other one's, if that is known to be sick.
    fn settle_pairs(&mut self) {
        let sick = self.sick();
        for (device, evidence) in self.ledger.evidence.iter_mut().filter(|(device, _)| !sick.contains(device)) {
            if let (Some(other), Some(Outcome::Broken(fault))) = (evidence.touching, &mut evidence.outcome) {
                if sick.contains(&other) {
                    *fault = Fault::untestable(format!("{device} could not copy to {other}, which stopped responding"))
                        .blame(Cause::Gpu);
                } else if fault.is_unresponsive() {
                    fault.message = format!("between {device} and {other}: {}", fault.message);
                    fault.cause = Cause::Interconnect;
                }
            }
        }
    }
}
