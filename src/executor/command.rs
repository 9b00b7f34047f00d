//! Follows one command, through its keeper.

use std::time::Duration;

use super::Death;
use super::death::signal_name;
use super::floor::Stage;
use super::ledger::Ledger;
use super::outbox::{Action, Child, Outbox};
use crate::model::{Cause, Detail, DeviceId, Fault, Reading, Span, Status, Verdict};
use crate::process::{Ended, Launch, Order, Report};
use crate::steps::command::Params;
use crate::telemetry::Watched;
use crate::verdict::Outcome;
use crate::worker::{Down, Task, Up};

/// For a keeper to start its command, which may come from a slow file system.
const START: Duration = Duration::from_secs(60);
/// The limit on `ready` in a step with no `timeout`.
const READY: Duration = Duration::from_secs(600);

pub struct Command {
    pub child: Child,
    pub keeper_pid: Option<u32>,
    lane: DeviceId,
    params: Params,
    /// Relative to the run's folder.
    log: String,
    started: Duration,
    pid: Option<u32>,
    /// When the keeper should next have answered.
    due: Option<Duration>,
    ready: bool,
    measuring: bool,
    releasing: bool,
    /// Why it is being stopped, where that is the command's own doing.
    trouble: Option<Outcome>,
}

impl Command {
    pub fn start(lane: DeviceId, params: &Params, ledger: &mut Ledger, stage: &mut Stage) -> Self {
        let log = log_path(&ledger.step.name, ledger.window, lane);
        let devices = if lane == DeviceId::Host { ledger.devices() } else { vec![lane] };
        let mut launch = stage.launch(params.argv(), &log, &devices);
        launch.env.extend(params.env.clone());
        let launch = Launch {
            cwd: params.cwd.clone(),
            ready: params.ready.clone(),
            metrics: params.metrics.values().cloned().collect(),
            grace: params.grace.0,
            detach: params.detach.clone(),
            ..launch
        };
        Self {
            child: stage.out.spawn(Task::Keep(Box::new(launch))),
            keeper_pid: None,
            lane,
            params: params.clone(),
            log,
            started: stage.out.now,
            pid: None,
            due: Some(stage.out.now + START),
            ready: params.ready.is_none(),
            measuring: false,
            releasing: false,
            trouble: None,
        }
    }

    /// Whether the run carries on beside it now.
    pub fn in_background(&self) -> bool {
        self.params.is_background() && self.pid.is_some() && self.ready
    }

    pub fn is_detached(&self) -> bool {
        self.params.detach.is_some() && self.in_background()
    }

    pub fn order(&mut self, order: Order, out: &mut Outbox) {
        self.releasing |= order == Order::Release;
        self.due = Some(out.now + if order == Order::Stop { self.params.grace.0 } else { Duration::ZERO });
        out.send(self.child, Down::Keeper(order));
    }

    pub fn release(&mut self, out: &mut Outbox) {
        if !self.releasing {
            self.order(Order::Release, out);
        }
    }

    pub fn message(&mut self, message: Up, ledger: &mut Ledger, stage: &mut Stage) -> Option<Outcome> {
        let report = match message {
            Up::Command(report) => report,
            Up::Keeping { pid } => {
                self.keeper_pid = Some(pid);
                self.measuring = ledger.step.warmup.is_zero();
                ledger.open(self.lane, Some(Watched::Pid(pid)), self.measuring, stage);
                return None;
            }
            _ => return None,
        };
        let name = |index| self.params.metrics.get_index(index).map(|(name, _)| name.clone()).unwrap_or_default();
        match report {
            Report::Started { pid } => {
                self.due = self.due.filter(|&due| due != self.started + START);
                self.pid = Some(pid);
                if self.params.detach.is_some() {
                    stage.out.push(Action::Spare(pid));
                }
                ledger.detail(self.lane, Detail::Log { path: self.log.clone() }, stage);
                if self.measuring {
                    ledger.announce(self.lane, None, stage);
                }
            }
            Report::Ready => self.ready = true,
            Report::Values { metric, values } => ledger.values(self.lane, name(metric), values, self.measuring, stage),
            Report::NotANumber { metric, text } => {
                let failed = Reading::Failed(format!("its pattern matched `{text}`, which is not a number"));
                ledger.on(self.lane).figures.add(&name(metric), failed);
            }
            Report::LogFailed(why) => {
                self.trouble =
                    Some(Outcome::Broken(Fault::untestable(format!("{} could not be written: {why}", self.log))));
            }
            Report::NotStarted(why) => return Some(Outcome::Broken(Fault::untestable(why))),
            Report::Ended(ended) => return Some(self.ended(&ended, ledger, stage)),
            Report::Released { duration_s } => {
                self.account(duration_s, ledger);
                ledger.on(self.lane).settled.push(self.verdict("alive when the run ends", true, String::new()));
                self.leave_running(ledger, stage);
                return Some(Outcome::Finished);
            }
        }
        None
    }

    fn ended(&mut self, ended: &Ended, ledger: &mut Ledger, stage: &mut Stage) -> Outcome {
        if !ended.leftovers.is_empty() {
            ledger.note(format!("stopped what the command left running: {}", ended.leftovers.join(", ")), stage);
        }
        self.account(ended.duration_s, ledger);
        let how = match ended.signal {
            Some(signal) => format!("it died of {}", signal_name(signal)),
            None => format!("it exited with code {}", ended.exit_code),
        };
        let tail = match ended.tail.trim_end() {
            "" => format!("{} is empty", self.log),
            tail => format!("the end of {}:\n{tail}", self.log),
        };
        let evidence = ledger.on(self.lane);
        if let Some(signal) = ended.keeper_signal {
            return Outcome::Cut(format!("the command's keeper was sent {}, and stopped it", signal_name(signal)));
        }
        if ended.stopped {
            evidence.figures.set(
                "exit_code",
                if self.in_background() { 0.0.into() } else { Reading::Absent("runplan stopped the command".into()) },
            );
        } else if self.trouble.is_none() {
            evidence.figures.set("exit_code", f64::from(ended.exit_code).into());
            evidence.finding("exit_code", format!("{how}; {tail}"), None);
            if !self.ready {
                evidence.settled.push(self.verdict("ready", false, format!("{how} before it was ready; {tail}")));
            } else if self.params.detach.is_some() {
                evidence.settled.push(self.verdict("alive when the run ends", false, format!("{how}; {tail}")));
            }
        }
        if !ended.survivors.is_empty() {
            let stuck =
                format!("even KILL did not end {}: it is stuck, or is another user's", ended.survivors.join(", "));
            match &mut self.trouble {
                Some(Outcome::Late(why)) => *why = format!("{why}; {stuck}"),
                trouble => *trouble = Some(Outcome::Broken(Fault::untestable(stuck))),
            }
        }
        match self.trouble.take() {
            Some(Outcome::Late(why)) => Outcome::Late(format!("{why}; {tail}")),
            trouble => trouble.unwrap_or(Outcome::Finished),
        }
    }

    /// Records what holds however the command ended.
    fn account(&self, duration_s: f64, ledger: &mut Ledger) {
        let warmup = Span(ledger.step.warmup);
        let evidence = ledger.on(self.lane);
        evidence.figures.set("duration_s", duration_s.into());
        for (name, pattern) in &self.params.metrics {
            let when = if warmup.0.is_zero() { String::new() } else { format!(" after the warm-up of {warmup}") };
            if !evidence.figures.has(name) {
                evidence
                    .figures
                    .add(name, Reading::Absent(format!("no line of {} matched `{pattern}`{when}", self.log)));
            }
        }
        if self.ready && self.params.ready.is_some() {
            evidence.settled.push(self.verdict("ready", true, String::new()));
        }
    }

    fn verdict(&self, check: &str, holds: bool, message: String) -> Verdict {
        Verdict::new(self.lane, check, if holds { Status::Pass } else { Status::Fail }, message)
            .blame(Cause::Application)
    }

    /// Records how to find a detached command.
    fn leave_running(&self, ledger: &Ledger, stage: &mut Stage) {
        let detail = Detail::Detached {
            pid: self.pid.unwrap_or_default(),
            pid_file: self.params.detach.clone().unwrap_or_default().display().to_string(),
            log: self.log.clone(),
        };
        ledger.detail(self.lane, detail, stage);
    }

    pub fn exited(&self, death: &Death, ledger: &Ledger, stage: &mut Stage) -> Outcome {
        stage.out.push(Action::KillOrphans);
        let mut message = death.fault("the command's keeper", "running it").message;
        if let Some(pid) = self.pid.filter(|_| self.params.detach.is_some()) {
            self.leave_running(ledger, stage);
            message = format!("{message}. The command is detached, and was left running as PID {pid}");
        }
        Outcome::Broken(Fault::untestable(message))
    }

    pub fn poll(&mut self, ledger: &mut Ledger, stage: &mut Stage) -> Option<Outcome> {
        if !self.measuring && self.pid.is_some() && stage.out.reached(self.started + ledger.step.warmup) {
            self.measuring = true;
            ledger.measure(self.lane, stage);
            ledger.announce(self.lane, None, stage);
        }
        let limit = ledger.step.timeout.or((!self.ready).then_some(READY));
        let ordered = self.pid.is_some() && self.due.is_some();
        if let Some(limit) =
            limit.filter(|&limit| !ordered && self.trouble.is_none() && stage.out.reached(self.started + limit))
        {
            self.trouble = Some(Outcome::Late(match self.params.ready.as_ref().filter(|_| !self.ready) {
                Some(pattern) => format!("it timed out: no line matched `{pattern}` within {}", Span(limit)),
                None => format!("it timed out after {}", Span(limit)),
            }));
            self.order(Order::Stop, &mut stage.out);
        }
        if !stage.out.overdue(self.due) {
            return None;
        }
        stage.out.push(Action::Kill(self.child));
        stage.out.push(Action::KillOrphans);
        let stuck =
            if self.pid.is_some() { "the command would not end, even on KILL" } else { "the command never started" };
        Some(self.trouble.take().unwrap_or(Outcome::Broken(Fault::untestable(stuck))))
    }
}

/// `logs/STEP.log`, or `logs/STEP.gpu0.log`. A name that is no file name gets the step's number.
fn log_path(step: &str, serial: usize, lane: DeviceId) -> String {
    let mut name = step.replace(|c: char| c == '/' || c.is_control(), "_");
    name.truncate(name.floor_char_boundary(200));
    if name != step {
        name = format!("{name}~{serial}");
    }
    if lane == DeviceId::Host { format!("logs/{name}.log") } else { format!("logs/{name}.{lane}.log") }
}
