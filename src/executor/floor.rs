//! Every step that is running, and what they share.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::PathBuf;
use std::sync::Arc;

use super::active::Active;
use super::lane::State;
use super::outbox::{Child, Outbox};
use super::samplers::{News, Samplers};
use crate::expr::Scope;
use crate::model::{Cause, DeviceId, Event, Fault, Machine, RUN_STEP, Secrets, Status, StepResult, Verdict};
use crate::process::Launch;
use crate::scenario::{Gate, Step};
use crate::steps::{Kind, Work};
use crate::telemetry::{Report, Request, Watched, WindowId};
use crate::verdict::{Baseline, Coverage, Evidence, History, Judge, Outcome, WholeRun};

/// What any step may use.
#[derive(Default)]
pub struct Stage {
    pub out: Outbox,
    pub samplers: Samplers,
    pub machine: Machine,
    pub history: History,
    pub baseline: Baseline,
    pub dir: PathBuf,
    pub env: Vec<(String, String)>,
    pub secrets: Secrets,
    /// GPUs that hung under load, and take no more of it.
    pub hung: BTreeMap<DeviceId, Fault>,
    /// Evidence from between steps, which the next step on that GPU answers for, or else the run.
    pub unclaimed: BTreeMap<DeviceId, Evidence>,
    pub whole_run: WholeRun,
}

impl Stage {
    /// Why nothing can run on a device: it is lost, or never said what it is.
    pub fn unusable(&self, device: DeviceId) -> Option<&Fault> {
        let unknown = device.is_gpu() && self.machine.device(device).is_some_and(|device| device.uuid.is_empty());
        self.samplers.fault(device).filter(|fault| unknown || fault.is_unresponsive())
    }

    fn between_steps(&mut self, device: DeviceId) -> &mut Evidence {
        self.unclaimed.entry(device).or_insert_with(|| Evidence::new(Kind::Monitor))
    }

    /// Asks each GPU that a step has run on what has happened to it since.
    pub fn audit(&mut self) {
        for device in self.whole_run.gpus() {
            if self.samplers.fault(device).is_none() {
                self.samplers.request(device, Request::Audit, &mut self.out);
            }
        }
    }

    /// What no step has answered for.
    pub fn last_verdicts(&mut self) -> Vec<Verdict> {
        let mut verdicts = Vec::new();
        for device in self.machine.devices.clone() {
            self.between_steps(device.id).sampler_fault = self.samplers.fault(device.id).cloned();
            verdicts.extend(self.whole_run.verdicts(&device, &self.unclaimed[&device.id]));
        }
        verdicts
    }

    pub fn judge<'a>(
        &'a self,
        step: &'a str,
        scopes: &'a BTreeMap<DeviceId, Scope>,
        evidence: &'a BTreeMap<DeviceId, Evidence>,
    ) -> Judge<'a> {
        Judge { step, machine: &self.machine, history: &self.history, baseline: &self.baseline, scopes, evidence }
    }

    /// A command that sees `devices`, with its output in `log` under the run's folder.
    pub fn launch(&self, argv: Vec<String>, log: &str, devices: &[DeviceId]) -> Launch {
        let gpus: Vec<_> = devices.iter().filter(|id| id.is_gpu()).filter_map(|&id| self.machine.device(id)).collect();
        let uuids: Vec<_> = gpus.iter().map(|gpu| gpu.uuid.as_str()).filter(|uuid| !uuid.is_empty()).collect();
        let visible = (!gpus.is_empty()).then(|| ("CUDA_VISIBLE_DEVICES".into(), uuids.join(",")));
        let env = visible.into_iter().chain(self.env.clone()).collect();
        Launch { argv, env, log: self.dir.join(log), secrets: self.secrets.clone(), ..Launch::default() }
    }

    /// The devices on which the gate is open, and a verdict for each of the others.
    fn admit(&self, step: &str, gate: &Gate) -> (Vec<DeviceId>, Vec<Verdict>) {
        let nothing_yet = BTreeMap::new();
        let judge = self.judge(step, &gate.scopes, &nothing_yet);
        let (mut admitted, mut refused) = (Vec::new(), Vec::new());
        for &device in gate.scopes.keys().filter(|&&id| id != DeviceId::Host || gate.scopes.len() == 1) {
            let refusal = gate.when.iter().find_map(|guard| {
                let text = guard.condition.text();
                let (status, message) = match judge.holds(&guard.condition, device) {
                    Ok(true) => return None,
                    Ok(false) => (Status::Skip, format!("`{text}` is false")),
                    Err(why) => (Status::Error, format!("`{text}` cannot be resolved: {why}")),
                };
                let verdict = Verdict::new(device, format!("when {text}"), status, message).blame(Cause::Setup);
                Some(Verdict { source: Some(guard.source.clone()), ..verdict })
            });
            match refusal {
                Some(verdict) => refused.push(verdict),
                None => admitted.push(device),
            }
        }
        (admitted, refused)
    }
}

#[derive(Default)]
pub struct Floor {
    pub stage: Stage,
    pub active: BTreeMap<WindowId, Active>,
    /// Why steps that have not started are skipped.
    pub halt: Option<String>,
    pub fail_fast: bool,
    /// The `finally` steps are running, and nothing that fails skips one.
    pub finalising: bool,
    /// The name of every step in the plan.
    pub names: HashSet<String>,
    /// The weightiest status of any check, and whether a step's check has passed.
    pub worst: Option<Status>,
    pub any_pass: bool,
    pub coverage: Coverage,
    serial: WindowId,
}

impl Floor {
    /// Starts a step, or records why it does not run.
    pub fn start(&mut self, step: Arc<Step>) -> Option<WindowId> {
        let (devices, checks) = match &self.halt {
            Some(why) => (Vec::new(), vec![Verdict::new(DeviceId::Host, "the step ran", Status::Skip, why)]),
            None => self.stage.admit(&step.name, &step.gate),
        };
        if devices.is_empty() {
            self.finish(StepResult { step: step.name.clone(), checks, metrics: Vec::new() }, step.required);
            return None;
        }
        self.serial += 1;
        step.work.values().for_each(|work| self.coverage.add(work, devices.len()));
        self.stage.out.record(Event::StepStarted { step: step.name.clone() });
        self.active.insert(self.serial, Active::new(step, self.serial, devices, checks));
        Some(self.serial)
    }

    /// Whether a `sleep`, `wait` or `stop` is carried out.
    pub fn admits(&mut self, gate: &Gate) -> bool {
        if self.halt.is_some() {
            return false;
        }
        let (devices, mut refused) = self.stage.admit(RUN_STEP, gate);
        refused.retain(|verdict| verdict.status.is_bad());
        self.judge_run(refused);
        !devices.is_empty() || gate.when.is_empty()
    }

    /// Records verdicts on the run itself. They can fail it, but a run does not pass on them alone.
    pub fn judge_run(&mut self, checks: Vec<Verdict>) {
        if !checks.is_empty() {
            self.finish(StepResult { step: RUN_STEP.into(), checks, metrics: Vec::new() }, false);
        }
    }

    fn finish(&mut self, result: StepResult, required: bool) {
        let status = result.status();
        self.worst = self.worst.max(Some(status));
        self.any_pass |= result.step != RUN_STEP && result.checks.iter().any(|check| check.status == Status::Pass);
        if status.is_bad() && (required || self.fail_fast) && !self.finalising {
            self.halt.get_or_insert_with(|| format!("skipped, because `{}` did not pass", result.step));
        }
        self.stage.out.record(Event::StepFinished(result));
    }

    pub fn any_running(&self, names: &[String]) -> bool {
        self.active.values().any(|active| names.iter().any(|name| name == active.name()))
    }

    /// Stops each step for which `outcome` has one.
    pub fn stop(&mut self, outcome: impl Fn(&Active) -> Option<Outcome>) {
        for active in self.active.values_mut() {
            outcome(active).into_iter().for_each(|outcome| active.stop(&outcome, &mut self.stage));
        }
    }

    /// Hands a message or an exit to the lane that the child belongs to.
    pub fn with_lane(
        &mut self,
        child: Child,
        act: impl FnOnce(&mut super::lane::Lane, &mut super::ledger::Ledger, &mut Stage),
    ) {
        if let Some((lane, ledger)) = self.active.values_mut().find_map(|active| active.lane_of(child)) {
            act(lane, ledger, &mut self.stage);
        }
    }

    pub fn news(&mut self, device: DeviceId, news: News) {
        let stage = &mut self.stage;
        match news {
            News::Gone(fault) => self.active.values_mut().for_each(|active| active.sampler_gone(device, &fault, stage)),
            News::Report(Report::Xid(code)) => {
                stage.out.record(Event::Xid { device, code });
                let mut sampling =
                    self.active.values_mut().filter(|active| active.ledger.is_sampling(device)).peekable();
                if sampling.peek().is_none() {
                    stage.between_steps(device).xid(code);
                }
                sampling.for_each(|active| active.ledger.report(device, Report::Xid(code), stage));
            }
            News::Report(Report::Audited { ecc_uncorrected, xid_gap }) => {
                let figures = &mut stage.between_steps(device).figures;
                figures.set("ecc_uncorrected", ecc_uncorrected);
                xid_gap.into_iter().for_each(|gap| figures.set("xid_errors", gap));
            }
            News::Report(report @ (Report::Sample { window, .. } | Report::Closed { window, .. })) => {
                if let Some(active) = self.active.get_mut(&window).filter(|active| active.ledger.is_sampling(device)) {
                    active.ledger.report(device, report, stage);
                    active.try_until(stage);
                }
            }
        }
    }

    /// Moves every step along. Returns whether one of them finished, which may let another start.
    pub fn poll(&mut self) -> bool {
        let mut keepers: HashMap<String, Vec<_>> = HashMap::new();
        for active in self.active.values().filter(|active| active.ledger.step.kind == Kind::Command) {
            let lanes = active.lanes.iter().filter(|lane| !lane.has_ended()).map(|lane| match &lane.state {
                State::Commanding(command) => (lane.device, command.keeper_pid),
                _ => (lane.device, None),
            });
            keepers.insert(active.name().into(), lanes.collect());
        }
        let watched = |step: &Step, device| {
            let Work::Monitor(params) = &step.work[&device] else { return Some(None) };
            let Some(process) = &params.process else { return Some(None) };
            if !self.names.contains(process) {
                return Some(Some(process.parse().map_or_else(|_| Watched::Matching(process.clone()), Watched::Pid)));
            }
            match keepers.get(process).into_iter().flatten().find(|(lane, _)| [device, DeviceId::Host].contains(lane)) {
                Some((_, pid)) => pid.map(|pid| Some(Watched::Pid(pid))),
                None => Some(None),
            }
        };
        let results: Vec<_> = (self.active.values_mut())
            .filter_map(|active| Some((active.poll(&watched, &mut self.stage)?, active.ledger.step.required)))
            .collect();
        let (before, judged) = (self.active.len(), !results.is_empty());
        results.into_iter().for_each(|(result, required)| self.finish(result, required));
        self.active.retain(|_, active| !active.is_over());
        judged || self.active.len() < before
    }
}
