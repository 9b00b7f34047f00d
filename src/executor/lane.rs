//! The life of one step's work on one device, or on the host: queued, running, stopping, over.

use std::time::Duration;

use super::Death;
use super::command::Command;
use super::floor::Stage;
use super::ledger::Ledger;
use super::outbox::{Action, Child};
use super::worker::Worker;
use crate::model::{DeviceId, Span};
use crate::process::Order;
use crate::steps::Work;
use crate::telemetry::Watched;
use crate::verdict::Outcome;
use crate::worker::{Down, Up};

/// For a worker that is cut short to hand over what it has.
const WIND_UP: Duration = Duration::from_secs(2);
/// For a worker to let go of its device before the next step starts.
const LEAVE: Duration = Duration::from_secs(8);

pub enum State {
    Queued,
    Working(Worker),
    Commanding(Box<Command>),
    Watching {
        measuring: bool,
    },
    /// The result is in, and the worker has until then to exit.
    Leaving(Child, Duration),
    Over,
}

pub struct Lane {
    pub device: DeviceId,
    pub state: State,
    started: Duration,
    /// When it was told to stop, and what that makes of it.
    stopping: Option<(Duration, Outcome)>,
}

impl Lane {
    pub fn new(device: DeviceId) -> Self {
        Self { device, state: State::Queued, started: Duration::ZERO, stopping: None }
    }

    pub fn start(&mut self, watched: Option<Watched>, ledger: &mut Ledger, stage: &mut Stage) {
        self.started = stage.out.now;
        let step = ledger.step.clone();
        let state = match (&step.work[&self.device], stage.unusable(self.device)) {
            (_, Some(fault)) => Err(fault.clone()),
            (Work::Command(params), _) => {
                Ok(State::Commanding(Box::new(Command::start(self.device, params, ledger, stage))))
            }
            (Work::Monitor(_), _) => {
                ledger.open(self.device, watched, step.warmup.is_zero(), stage);
                ledger.on(self.device).sampler_fault.clone().map_or(Ok(State::Watching { measuring: false }), Err)
            }
            (work, _) => Worker::start(self.device, work, ledger, stage).map(State::Working),
        };
        match state {
            Ok(state) => self.state = state,
            Err(fault) => self.end(Outcome::Broken(fault), ledger, stage),
        }
    }

    pub fn child(&self) -> Option<Child> {
        match &self.state {
            State::Working(worker) => Some(worker.child),
            State::Commanding(command) => Some(command.child),
            State::Leaving(child, _) => Some(*child),
            _ => None,
        }
    }

    pub fn has_ended(&self) -> bool {
        matches!(self.state, State::Leaving(..) | State::Over)
    }

    pub fn is_stopping(&self) -> bool {
        self.stopping.is_some()
    }

    pub fn message(&mut self, message: Up, ledger: &mut Ledger, stage: &mut Stage) {
        let outcome = match &mut self.state {
            State::Working(worker) => worker.message(message, ledger, stage),
            State::Commanding(command) => command.message(message, ledger, stage),
            _ => None,
        };
        outcome.into_iter().for_each(|outcome| self.end(outcome, ledger, stage));
    }

    pub fn exited(&mut self, death: &Death, ledger: &mut Ledger, stage: &mut Stage) {
        match &self.state {
            State::Working(worker) => self.end(worker.exited(death), ledger, stage),
            State::Commanding(command) => self.end(command.exited(death, ledger, stage), ledger, stage),
            _ => {}
        }
        self.state = State::Over;
    }

    /// Asks the work to stop. If it then finishes, it comes out as `outcome`.
    pub fn stop(&mut self, outcome: Outcome, ledger: &mut Ledger, stage: &mut Stage) {
        if self.has_ended() {
            return;
        }
        if let Some((since, earlier)) = &mut self.stopping {
            // A command gets one signal only. A worker's normal end can still be cut short.
            if matches!((&self.state, &*earlier), (State::Working(_), Outcome::Finished)) {
                (*since, *earlier) = (stage.out.now, outcome);
            }
            return;
        }
        match &mut self.state {
            State::Working(worker) => stage.out.send(worker.child, Down::Stop),
            State::Commanding(command) => command.order(Order::Stop, &mut stage.out),
            State::Queued if outcome == Outcome::Finished => {
                return self.end(Outcome::Cut("it was stopped before its turn came".into()), ledger, stage);
            }
            _ => return self.end(outcome, ledger, stage),
        }
        self.stopping = Some((stage.out.now, outcome));
    }

    /// Ends the work at once, without waiting for it.
    pub fn kill(&mut self, outcome: Outcome, ledger: &mut Ledger, stage: &mut Stage) {
        match &mut self.state {
            State::Working(worker) => stage.out.push(Action::Kill(worker.child)),
            State::Commanding(command) if !command.is_detached() => command.order(Order::Kill, &mut stage.out),
            _ => {}
        }
        if !self.has_ended() {
            self.end(outcome, ledger, stage);
        }
    }

    /// Acts on whatever limit has come.
    pub fn poll(&mut self, ledger: &mut Ledger, stage: &mut Stage) {
        let step = ledger.step.clone();
        let outcome = match &mut self.state {
            State::Queued | State::Over => return,
            State::Leaving(child, until) => {
                if stage.out.reached(*until) {
                    stage.out.push(Action::Kill(*child));
                    ledger.note(format!("the worker on {} was slow to exit, and was killed", self.device), stage);
                    self.state = State::Over;
                }
                return;
            }
            State::Commanding(command) => command.poll(ledger, stage),
            State::Working(worker) => worker.poll(ledger, stage),
            State::Watching { measuring } => {
                let length = step.work[&self.device].length().and_then(|length| length.finite());
                if !*measuring && stage.out.reached(self.started + step.warmup) {
                    *measuring = true;
                    if !step.warmup.is_zero() {
                        ledger.measure(self.device, stage);
                    }
                    ledger.announce(self.device, length, stage);
                }
                stage.out.reached(length.map(|length| self.started + step.warmup + length)).then_some(Outcome::Finished)
            }
        };
        if let Some(outcome) = outcome {
            return self.end(outcome, ledger, stage);
        }
        if matches!(self.state, State::Commanding(_)) {
            return;
        }
        if let Some(limit) = step.timeout.filter(|&limit| stage.out.reached(self.started + limit)) {
            self.stop(Outcome::Late(format!("it timed out after {}", Span(limit))), ledger, stage);
        }
        match self.stopping.clone() {
            Some((since, outcome)) if outcome != Outcome::Finished && stage.out.reached(since + WIND_UP) => {
                self.kill(outcome, ledger, stage);
            }
            _ => {}
        }
    }

    fn end(&mut self, outcome: Outcome, ledger: &mut Ledger, stage: &mut Stage) {
        ledger.on(self.device).outcome = Some(match (outcome, self.stopping.take()) {
            (Outcome::Finished, Some((_, stopped))) => stopped,
            (outcome, _) => outcome,
        });
        ledger.close(self.device, stage);
        self.state = match &self.state {
            State::Working(worker) => State::Leaving(worker.child, stage.out.now + LEAVE),
            _ => State::Over,
        };
    }
}
