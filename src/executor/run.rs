//! The executor's core: the phases of a run, its interrupts, its deadline and its exit.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use super::Death;
use super::cursor::Cursor;
use super::death::signal_name;
use super::floor::Floor;
use super::lane::State;
use super::outbox::{Action, Child, Input};
use super::preflight::{Discovery, select};
use super::requires::{Probes, judge_devices};
use crate::model::{
    Backend, Cause, DeviceId, Ending, Event, Exit, Fault, Machine, Planting, SourceLine, Span, Status, Verdict,
};
use crate::scenario::{Mistake, Node, Scenario, Setting};
use crate::verdict::{Baseline, Outcome, RESPONDING, untested};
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

    fn interrupt(&mut self, signal: i32) {
        let why = format!("the run was interrupted by {}", signal_name(signal));
        let mut forever = self.floor.active.values().filter(|active| active.runs_forever()).peekable();
        let any_forever = forever.peek().is_some();
        let told_already = forever.any(|active| active.lanes.iter().any(|lane| lane.is_stopping()));
        if any_forever && !told_already {
            return self.floor.stop(|active| active.runs_forever().then_some(Outcome::Finished));
        }
        let again = self.signal.is_some();
        if !again {
            self.signal = Some(signal);
            self.cut_short("the run was not interrupted", &why);
        }
        if again || told_already {
            self.abandon(&why);
        }
    }

    /// The steps stop early enough for teardown to fit; what is left of that is abandoned at the end.
    fn keep_deadline(&mut self) {
        let Some(length) = self.options.deadline else { return };
        let teardown = (length / 10).clamp(Duration::from_secs(1), Duration::from_secs(30)).min(length / 2);
        let reports = (teardown / 2).min(Duration::from_secs(1));
        let out = &mut self.floor.stage.out;
        let (soft, hard) =
            (out.reached(self.started + length - teardown), out.reached(self.started + length - reports));
        let tearing_down = matches!(self.phase, Phase::Finally | Phase::WindingUp | Phase::Auditing);
        if !soft || (tearing_down && !hard) || self.exit().is_some() {
            return;
        }
        let why = format!("the deadline of {} came", Span(length));
        if !std::mem::replace(&mut self.late, true) {
            self.cut_short("the run met its deadline", &why);
        }
        if hard {
            self.abandon(&why);
        }
    }

    /// Stops the steps and goes on to `finally`. It fails the run's own `check`.
    fn cut_short(&mut self, check: &str, why: &str) {
        self.floor.judge_run(vec![Verdict::new(DeviceId::Host, check, Status::Error, why)]);
        match self.phase {
            Phase::Start | Phase::Discovering(_) | Phase::Probing(_) => self.abandon(why),
            Phase::Steps => {
                self.cut = true;
                self.floor.halt = Some(format!("skipped, because {why}"));
                self.floor.stop(|active| match (active.is_detached(), active.in_background()) {
                    (true, _) => None,
                    (_, true) => Some(Outcome::Finished),
                    _ => Some(Outcome::Cut(why.into())),
                });
            }
            _ => {}
        }
    }

    /// Ends everything at once. Steps that never started are skipped, `finally` too.
    fn abandon(&mut self, why: &str) {
        if self.exit().is_some() {
            return;
        }
        self.floor.halt = Some(format!("skipped, because {why}"));
        self.floor.active.values_mut().for_each(|active| active.abandon(why, &mut self.floor.stage));
        self.floor.poll();
        self.steps.advance(&mut self.floor);
        self.finally.advance(&mut self.floor);
        self.end(None);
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

    /// Records the verdicts on requirements, and ends the run unless all were met.
    fn require(&mut self, verdicts: Vec<Verdict>) -> bool {
        let met = !verdicts.iter().any(|verdict| verdict.status.is_bad());
        self.floor.judge_run(verdicts);
        if !met {
            self.abandon("a requirement was not met");
        }
        met
    }

    fn discovered(&mut self, found: Result<Machine, Fault>) {
        let needs_devices =
            self.scenario.as_ref().is_none_or(Scenario::needs_devices) || !self.options.devices.is_empty();
        let mut machine = match found {
            Ok(machine) => machine,
            Err(fault) if needs_devices => {
                self.floor.judge_run(vec![fault_verdict(DeviceId::Host, &fault)]);
                return self.end(None);
            }
            Err(fault) => {
                let message = format!("the commands run with no telemetry: {fault}");
                self.floor.judge_run(vec![
                    Verdict::new(DeviceId::Host, "devices were found", Status::Warn, message).blame(fault.cause),
                ]);
                Machine::default()
            }
        };
        if let Err(message) = select(&mut machine.devices, &self.options.devices) {
            return self.refuse(refusal(message, None));
        }
        let stage = &mut self.floor.stage;
        stage.samplers.keep_only(&machine.devices, &mut stage.out);
        stage.out.record(Event::Machine(machine.clone()));
        let silent = machine
            .devices
            .iter()
            .filter_map(|device| Some(fault_verdict(device.id, stage.samplers.fault(device.id)?)))
            .collect();
        stage.machine = machine;
        // One silent GPU is no reason to skip the others' tests, even under `--fail-fast`.
        self.floor.judge_run(silent);
        self.floor.halt = None;
        if let Err(mistake) = self.plan() {
            self.refuse(refusal(mistake.to_string(), mistake.place.map(|place| *place)));
        }
    }

    fn plan(&mut self) -> Result<(), Mistake> {
        let Some(scenario) = self.scenario.take() else {
            self.floor.any_pass = true;
            self.end(None);
            return Ok(());
        };
        let machine = self.floor.stage.machine.clone();
        let setting = Setting {
            run_id: &self.options.run_id,
            dir: &self.options.dir,
            host: &self.options.host,
            machine: &machine,
        };
        let requirements = scenario.requirements(setting)?;
        let verdicts = judge_devices(&requirements, &machine);
        // A plan for the wrong machine may well be invalid, but the machine is then the finding.
        let mut plan = match scenario.plan(setting) {
            Err(_) if verdicts.iter().any(|verdict| verdict.status.is_bad()) => Default::default(),
            plan => plan?,
        };
        if let Some(planting) = self.options.planting {
            plant(&mut plan.steps, planting);
        }
        self.floor.names = plan.record.steps.iter().map(|step| step.name.clone()).collect();
        let stage = &mut self.floor.stage;
        stage.out.push(Action::Mask(plan.secrets.clone()));
        stage.out.record(Event::Plan(plan.record));
        (stage.env, stage.secrets) = (plan.env, plan.secrets);
        (self.steps, self.finally) = (Cursor::over(plan.steps), Cursor::over(plan.finally));
        if self.require(verdicts) {
            self.phase = Phase::Probing(Probes::start(requirements.commands, &mut self.floor.stage));
        }
        Ok(())
    }

    fn refuse(&mut self, verdict: Verdict) {
        self.floor.judge_run(vec![verdict]);
        self.end(Some(Exit::Usage));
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
        let untested = untested(&self.floor.stage.machine, &self.floor.ran);
        self.floor.stage.out.record(Event::End(Ending { exit, untested }));
        self.phase = Phase::Ended(exit);
    }
}

fn fault_verdict(device: DeviceId, fault: &Fault) -> Verdict {
    let (check, status) =
        if fault.is_unresponsive() { (RESPONDING, Status::Fail) } else { ("devices were found", Status::Error) };
    Verdict::new(device, check, status, &fault.message).blame(fault.cause)
}

fn plant(nodes: &mut [Node], planting: Planting) {
    for node in nodes {
        match node {
            Node::Step(step) => Arc::make_mut(step).planting = Some(planting),
            Node::Sequence(nodes) | Node::Parallel(nodes) => plant(nodes, planting),
            Node::Control(..) => {}
        }
    }
}
