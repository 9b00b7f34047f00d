//! The executor's core: the phases of a run, and its exit.

mod cutting_short;
mod planning;

use std::collections::HashMap;
use std::path::PathBuf;
use std::time::Duration;

use super::Death;
use super::cursor::Cursor;
use super::floor::Floor;
use super::lane::State;
use super::outbox::{Action, Child, Input};
use super::preflight::Discovery;
use super::requires::Probes;
use crate::model::{Backend, Cause, DeviceId, Ending, Event, Exit, Machine, Planting, SourceLine, Status, Verdict};
use crate::scenario::Scenario;
use crate::verdict::{Baseline, Outcome};
use crate::worker::Up;

#[derive(Clone, Debug, Default)]
pub struct Options {
    pub run_id: String,
    pub host: String,
    /// The run's folder, absolute.
    pub dir: PathBuf,
    /// Absent where there is no device to look for.
    pub backend: Option<Backend>,
    /// `--devices`; empty for all.
    pub devices: Vec<String>,
    pub deadline: Option<Duration>,
    pub fail_fast: bool,
    pub baseline: Baseline,
    /// For `runplan selftest`.
    pub planting: Option<Planting>,
}

enum Phase {
    Start,
    Discovering(Discovery),
    Probing(Probes),
    Steps,
    Finally,
    /// What is still in the background is being stopped or let go.
    WindingUp,
    /// Each GPU is asked once more, for what came after its last step.
    Auditing,
    Ended(Exit),
}

pub struct Run {
    scenario: Option<Scenario>,
    options: Options,
    started: Duration,
    phase: Phase,
    floor: Floor,
    steps: Cursor,
    finally: Cursor,
    /// The signal that ends the run.
    signal: Option<i32>,
    /// The running steps have been told to stop, and `finally` waits for them.
    cut: bool,
    late: bool,
    journal_failed: bool,
    panics: HashMap<Child, String>,
}

/// The verdict on a scenario or arguments that cannot be run.
pub fn refusal(message: String, place: Option<SourceLine>) -> Verdict {
    Verdict {
        source: place,
        ..Verdict::new(DeviceId::Host, "the scenario and arguments are valid", Status::Error, message)
    }
}

impl Run {
    /// With no scenario, it only finds the devices.
    pub fn new(scenario: Option<Scenario>, mut options: Options, started: Duration) -> Self {
        let mut floor = Floor::default();
        floor.fail_fast = options.fail_fast;
        floor.stage.dir.clone_from(&options.dir);
        floor.stage.baseline = std::mem::take(&mut options.baseline);
        Self {
            scenario,
            options,
            started,
            phase: Phase::Start,
            floor,
            steps: Cursor::Done,
            finally: Cursor::Done,
            signal: None,
            cut: false,
            late: false,
            journal_failed: false,
            panics: HashMap::new(),
        }
    }

    pub fn exit(&self) -> Option<Exit> {
        if let Phase::Ended(exit) = self.phase { Some(exit) } else { None }
    }

    /// When something is next due, if no input comes before.
    pub fn wake(&self) -> Option<Duration> {
        self.floor.stage.out.wake()
    }

    pub fn handle(&mut self, now: Duration, input: Input) -> Vec<Action> {
        self.floor.stage.out.begin(now);
        if self.exit().is_none() {
            self.input(input);
            self.keep_deadline();
        }
        for (device, news) in self.floor.stage.samplers.hung(&mut self.floor.stage.out) {
            self.floor.news(device, news);
        }
        while self.exit().is_none() && (self.advance() | self.floor.poll()) {}
        self.floor.stage.out.take()
    }

    fn input(&mut self, mut input: Input) {
        if let Input::Exited(child, death) = &mut input
            && let Some(words) = self.panics.remove(child)
            && matches!(death, Death::Code(_))
        {
            *death = Death::Panic(words);
        }
        let stage = &mut self.floor.stage;
        match &mut self.phase {
            Phase::Discovering(discovery) => discovery.input(&input, stage),
            Phase::Probing(probes) => probes.input(&input, stage),
            _ => {}
        }
        match input {
            Input::Tick => {}
            Input::Signal(signal) => self.interrupt(signal),
            Input::JournalFailed(why) if !std::mem::replace(&mut self.journal_failed, true) => {
                self.cut_short("the journal was written", &format!("the journal could not be written: {why}"));
            }
            Input::JournalFailed(_) => {}
            Input::Message(child, Up::Panicked(words)) => drop(self.panics.insert(child, words)),
            Input::Message(child, message) => match stage.samplers.device_of(child) {
                Some(device) => stage
                    .samplers
                    .message(device, message, &mut stage.out)
                    .into_iter()
                    .for_each(|news| self.floor.news(device, news)),
                None => self.floor.with_lane(child, |lane, ledger, stage| lane.message(message, ledger, stage)),
            },
            Input::Exited(child, death) => match stage.samplers.device_of(child) {
                Some(device) => stage
                    .samplers
                    .exited(device, &death, &mut stage.out)
                    .into_iter()
                    .for_each(|news| self.floor.news(device, news)),
                None => self.floor.with_lane(child, |lane, ledger, stage| lane.exited(&death, ledger, stage)),
            },
        }
    }

    /// Returns whether the phase changed.
    fn advance(&mut self) -> bool {
        match &mut self.phase {
            Phase::Start => match self.options.backend {
                Some(backend) => self.phase = Phase::Discovering(Discovery::start(backend, &mut self.floor.stage.out)),
                None => self.discovered(Ok(Machine::default())),
            },
            Phase::Discovering(discovery) => match discovery.poll(&mut self.floor.stage) {
                Some(found) => self.discovered(found),
                None => return false,
            },
            Phase::Probing(probes) => {
                let Some(verdicts) = probes.poll(&mut self.floor.stage) else { return false };
                self.phase = Phase::Steps;
                self.require(verdicts);
            }
            Phase::Steps => {
                let done = self.steps.advance(&mut self.floor);
                if !done || (self.cut && !self.floor.active.values().all(|active| active.is_detached())) {
                    return false;
                }
                (self.floor.halt, self.floor.finalising, self.phase) = (None, true, Phase::Finally);
            }
            Phase::Finally if self.finally.advance(&mut self.floor) => {
                self.floor.stop(|active| (!active.is_detached()).then_some(Outcome::Finished));
                self.phase = Phase::WindingUp;
            }
            Phase::WindingUp if self.floor.active.is_empty() => {
                self.floor.stage.audit();
                self.phase = Phase::Auditing;
            }
            Phase::Auditing if !self.floor.stage.samplers.any_auditing() => self.end(None),
            Phase::WindingUp if self.floor.active.values().all(|active| active.is_detached()) => {
                for lane in self
                    .floor
                    .active
                    .values_mut()
                    .flat_map(|active| &mut active.lanes)
                    .filter(|lane| !lane.is_stopping())
                {
                    if let State::Commanding(command) = &mut lane.state {
                        command.release(&mut self.floor.stage.out);
                    }
                }
                return false;
            }
            _ => return false,
        }
        true
    }

    fn end(&mut self, exit: Option<Exit>) {
        let verdicts = self.floor.stage.last_verdicts();
        self.floor.judge_run(verdicts);
        if !self.floor.any_pass && self.floor.worst < Some(Status::Error) {
            let verdict = Verdict::new(
                DeviceId::Host,
                "at least one check passed",
                Status::Error,
                "every step was skipped, so nothing was tested",
            );
            self.floor.judge_run(vec![verdict.blame(Cause::Setup)]);
        }
        let exit = exit.or(self.signal.map(|signal| Exit::Signal(signal as u8))).unwrap_or(match self.floor.worst {
            Some(Status::Fail) => Exit::Fail,
            Some(Status::Error) => Exit::Error,
            _ => Exit::Pass,
        });
        let untested = self.floor.coverage.untested(&self.floor.stage.machine);
        self.floor.stage.out.record(Event::End(Ending { exit, untested }));
        self.phase = Phase::Ended(exit);
    }
}
