//! Joins a scenario, the executor and the reports into one run.

use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use super::arguments::{RunOptions, command_line};
use super::{complain, presentation};
use crate::device::discovery;
use crate::executor::{self, Options, Signals, Sink, refusal};
use crate::model::{
    Backend, Cause, DeviceId, Ending, Event, Exit, FORMAT, Header, Planting, RUN_STEP, Record, Secrets, Status,
    StepResult, Verdict,
};
use crate::report::{self, Presentation, Recorder};
use crate::scenario::{Mistake, Overrides, Scenario};
use crate::verdict::Baseline;
use crate::worker::monotonic;

pub struct Request {
    pub presentation: Presentation,
    pub planting: Option<Planting>,
    options: RunOptions,
    pub header: Header,
    started: Duration,
    dir: PathBuf,
}

impl Request {
    pub fn new(scenario: &str, options: RunOptions) -> Self {
        let (started, header) = (monotonic(), header(scenario));
        let dir = options.folder(&header.run_id);
        Self { presentation: presentation(), planting: None, options, header, started, dir }
    }

    /// `load` is given the run's folder, as an absolute path.
    pub fn run(self, load: impl FnOnce(&Overrides, &Path) -> Result<Scenario, Mistake>) -> Exit {
        let mut secrets = self.options.shaping.secrets();
        let dir = std::path::absolute(&self.dir).unwrap_or_else(|_| self.dir.clone());
        let scenario = match load(&self.options.shaping.overrides(), &dir) {
            Ok(scenario) => scenario,
            Err(mistake) => {
                secrets.extend(&mistake.secrets);
                return self.refuse_with(refusal(mistake.to_string(), mistake.place.map(|place| *place)), secrets);
            }
        };
        let baseline = match self.options.shaping.baseline.as_deref().map(report::load).transpose() {
            Ok(summary) => summary.map(|summary| Baseline::new(summary.machine, summary.results)).unwrap_or_default(),
            Err(why) => return self.refuse(format!("error: --baseline: {why}")),
        };
        let signals = match Signals::catch() {
            Ok(signals) => signals,
            Err(why) => return complain(&format!("error: cannot catch interrupts: {why}"), Exit::Error),
        };
        secrets.extend(&scenario.secrets());
        let mut recorder = match Recorder::start(&self.dir, self.header.clone(), secrets, self.presentation) {
            Ok(recorder) => recorder,
            Err(why) => return complain(&format!("error: {why}"), Exit::Error),
        };
        if let Err(why) = scenario.unpack(&dir) {
            let message = format!("the scenario's workloads could not be written to {}: {why}", dir.display());
            let verdict = Verdict::new(DeviceId::Host, "the workloads were unpacked", Status::Error, message);
            return end_with(recorder, verdict.blame(Cause::Setup), Exit::Error);
        }
        let backend = self.options.backend.unwrap_or(scenario.backend());
        let no_device = backend == Backend::Cuda
            && !scenario.needs_devices()
            && self.options.devices.is_empty()
            && discovery::no_nvidia();
        let options = Options {
            run_id: self.header.run_id,
            host: self.header.host,
            dir,
            backend: (!no_device).then_some(backend),
            devices: self.options.devices.iter().map(|selector| selector.trim().into()).collect(),
            deadline: self.options.deadline.map(|deadline| deadline.0),
            fail_fast: self.options.fail_fast,
            baseline,
            planting: self.planting,
        };
        executor::execute(Some(scenario), options, self.started, signals, &mut recorder);
        recorder.finish()
    }

    pub fn refuse(self, message: String) -> Exit {
        let secrets = self.options.shaping.secrets();
        self.refuse_with(refusal(message, None), secrets)
    }

    /// Only a folder that was asked for gets a report of a run that never began.
    fn refuse_with(mut self, verdict: Verdict, secrets: Secrets) -> Exit {
        // A scenario that was not read to its end has not said which of its vars are secret.
        self.header.args.clear();
        let message = secrets.mask(&verdict.message).into_owned();
        match self.options.out.map(|out| Recorder::start(&out, self.header, secrets, self.presentation)) {
            Some(Ok(recorder)) => end_with(recorder, verdict, Exit::Usage),
            Some(Err(why)) => complain(&format!("{message}\nerror: {why}"), Exit::Usage),
            None => complain(&message, Exit::Usage),
        }
    }
}

/// The first line of a journal that starts now.
pub fn header(scenario: &str) -> Header {
    let started = humantime::format_rfc3339_millis(SystemTime::now()).to_string();
    let stamp: String = started[..19].replace(['-', ':'], "").replace('T', "-");
    // Runs on different nodes may start in one second, in one shared folder.
    let salt = std::hash::BuildHasher::hash_one(&std::hash::RandomState::new(), std::process::id()) & 0xff_ffff;
    Header {
        format: FORMAT,
        version: env!("CARGO_PKG_VERSION").into(),
        run_id: format!("{stamp}-{salt:06x}"),
        started,
        host: rustix::system::uname().nodename().to_string_lossy().into(),
        scenario: scenario.into(),
        args: command_line(),
    }
}

fn end_with(mut recorder: Recorder, verdict: Verdict, exit: Exit) -> Exit {
    let result = StepResult { step: RUN_STEP.into(), checks: vec![verdict], metrics: Vec::new() };
    for event in [Event::StepFinished(result), Event::End(Ending { exit, untested: Vec::new() })] {
        // `finish` reports a journal that could not be written.
        let _ = recorder.record(Record { t: 0.0, event });
    }
    recorder.finish()
}

impl Sink for Recorder {
    fn mask(&mut self, secrets: &Secrets) {
        Recorder::mask(self, secrets);
    }

    fn record(&mut self, record: Record) -> io::Result<()> {
        Recorder::record(self, record)
    }

    fn flush(&mut self) -> io::Result<()> {
        Recorder::flush(self)
    }
}
