//! Follows one worker: its progress, its place at the barrier and its evidence.

use std::time::Duration;

use super::Death;
use super::floor::Stage;
use super::ledger::Ledger;
use super::outbox::{Action, Child, Outbox};
use crate::model::{Detail, DeviceId, Fault};
use crate::steps::{Job, Output, Work};
use crate::verdict::Outcome;
use crate::worker::{Down, Task, Up};

/// For a new process to make its first promise, on a loaded host.
const START: Duration = Duration::from_secs(20);

pub struct Worker {
    pub child: Child,
    device: DeviceId,
    /// When its next progress is due. At the barrier there is none: the others' limits bound the wait.
    due: Option<Duration>,
    within: Duration,
    doing: String,
    released: bool,
    measuring: bool,
}

impl Worker {
    pub fn start(device: DeviceId, work: &Work, ledger: &mut Ledger, stage: &mut Stage) -> Result<Self, Fault> {
        let spec = work.kind().spec();
        if !device.is_gpu() && !spec.on_cpu {
            return Err(Fault::untestable(format!(
                "`{}` needs a GPU, and this run is on the cpu back end",
                work.kind()
            )));
        }
        if let Some(fault) = stage.hung.get(&device).filter(|_| spec.loads) {
            return Err(fault.clone());
        }
        let usable = |id: &DeviceId| *id == device || (stage.unusable(*id).is_none() && !stage.hung.contains_key(id));
        let identity = |id| stage.machine.device(id).expect("a plan names only the run's devices").clone();
        let job = Job {
            work: work.clone(),
            device: identity(device),
            devices: ledger.devices().into_iter().filter(usable).map(identity).collect(),
            warmup: ledger.step.warmup,
            planting: ledger.step.planting,
        };
        ledger.open(device, None, false, stage);
        let child = stage.out.spawn(Task::Work(Box::new(job)));
        Ok(Self {
            child,
            device,
            due: Some(stage.out.now + START),
            within: START,
            doing: "starting".into(),
            released: false,
            measuring: false,
        })
    }

    pub fn at_barrier(&self) -> bool {
        self.due.is_none()
    }

    /// Whether its set-up is behind it.
    pub fn has_started(&self) -> bool {
        self.released || self.measuring
    }

    pub fn activity(&self) -> (DeviceId, &str) {
        (self.device, &self.doing)
    }

    pub fn release(&mut self, sick: &[DeviceId], out: &mut Outbox) {
        self.released = true;
        self.due = Some(out.now.saturating_add(self.within));
        out.send(self.child, Down::Go { moment: out.now, sick: sick.to_vec() });
    }

    pub fn message(&mut self, message: Up, ledger: &mut Ledger, stage: &mut Stage) -> Option<Outcome> {
        match message {
            Up::Progress { within, doing } => {
                (self.due, self.within, self.doing) = (Some(stage.out.now.saturating_add(within)), within, doing);
            }
            Up::Waiting => self.due = None,
            Up::Output(output) => self.output(output, ledger, stage),
            Up::Done => return Some(Outcome::Finished),
            Up::Failed(fault) => return Some(Outcome::Broken(fault)),
            _ => {}
        }
        None
    }

    fn output(&mut self, output: Output, ledger: &mut Ledger, stage: &mut Stage) {
        let device = self.device;
        match output {
            Output::Measuring { length } => {
                self.measuring = true;
                ledger.measure(device, stage);
                ledger.announce(device, length, stage);
            }
            Output::Values { metric, values } => ledger.values(device, metric, values, self.measuring, stage),
            Output::Scalar { metric, reading } => ledger.on(device).figures.set(&metric, reading),
            Output::Verified { count, what } => ledger.on(device).verified = Some((count, what)),
            Output::Finding { metric, text, cause } => ledger.on(device).finding(&metric, text, cause),
            Output::Fingerprint { key, digest } => ledger.agreement.add(device, key, digest),
            Output::Touching(other) => ledger.on(device).touching = Some(other),
            Output::Detail(detail) => {
                if let Detail::PeerCopy { to, mismatches: 1.., .. } = detail {
                    ledger.on(device).wrong_copies_to.push(to);
                }
                ledger.detail(device, detail, stage);
            }
            Output::Note(text) => ledger.note(format!("{device}: {text}"), stage),
            Output::Planted(planted) => ledger.on(device).planted.push(planted),
        }
    }

    pub fn exited(&self, death: &Death) -> Outcome {
        Outcome::Broken(death.fault(&format!("the worker on {}", self.device), &self.doing))
    }

    pub fn poll(&self, ledger: &mut Ledger, stage: &mut Stage) -> Option<Outcome> {
        if !stage.out.overdue(self.due) {
            return None;
        }
        stage.out.push(Action::Kill(self.child));
        let (device, doing) = (self.device, &self.doing);
        // Another load would only wait out the same limit. A copy to a peer may be the peer's fault.
        if ledger.on(device).touching.is_none() {
            stage.hung.insert(
                device,
                Fault::unresponsive(format!("{device} hung earlier, in step `{}`, while {doing}", ledger.step.name)),
            );
        }
        let allowed = self.within.as_secs_f64();
        Some(Outcome::Broken(Fault::unresponsive(format!(
            "{device} hung while {doing}, which should take {allowed:.1} s at most"
        ))))
    }
}
