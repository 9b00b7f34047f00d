//! What a journal says, without its samples.

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, SystemTime};

use indexmap::IndexMap;
use serde::Serialize;

use crate::model::{
    Detail, DeviceId, Ending, Event, Exit, Header, Machine, PlanRecord, RUN_STEP, Record, Status, StepResult, Verdict,
};

/// A GPU that has broken can raise Xids without end. The journal has them all.
const MOST_XIDS: usize = 1000;

#[derive(Clone, Debug, Default)]
pub struct Summary {
    pub header: Header,
    pub machine: Machine,
    /// Empty if the run ended before it had one.
    pub plan: PlanRecord,
    /// In the order of finishing. The run's own verdicts are one result, under `RUN_STEP`.
    pub results: Vec<StepResult>,
    /// Each step that started or finished.
    pub timings: IndexMap<String, Timing>,
    pub details: Vec<Evidence>,
    pub notes: Vec<Note>,
    pub xids: Vec<Xid>,
    /// Absent if the run was killed, or is still going.
    pub ending: Option<Ending>,
    /// The time of the last record.
    pub elapsed: f64,
    /// Whether `close` has been called.
    pub closed: bool,
}

/// In seconds since the run started.
#[derive(Clone, Debug, Default)]
pub struct Timing {
    /// Absent for a step that was skipped.
    pub started: Option<f64>,
    pub finished: Option<f64>,
    /// When warm-up ended on each device.
    pub measuring: BTreeMap<DeviceId, f64>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Evidence {
    pub step: String,
    pub device: DeviceId,
    #[serde(flatten)]
    pub detail: Detail,
}

#[derive(Clone, Debug, Serialize)]
pub struct Note {
    pub elapsed_s: f64,
    pub step: String,
    pub text: String,
}

#[derive(Clone, Debug, Serialize)]
pub struct Xid {
    pub elapsed_s: f64,
    pub device: DeviceId,
    pub code: u64,
}

impl Summary {
    pub fn apply(&mut self, Record { t, event }: Record) {
        self.elapsed = self.elapsed.max(t);
        match event {
            Event::Begin(header) => self.header = header,
            Event::Machine(machine) => self.machine = machine,
            Event::Plan(plan) => self.plan = plan,
            Event::StepStarted { step } => self.timings.entry(step).or_default().started = Some(t),
            Event::Measuring { step, device, .. } => {
                self.timings.entry(step).or_default().measuring.insert(device, t);
            }
            Event::Sample { .. } | Event::Values { .. } => {}
            Event::Xid { device, code } => {
                self.xids.extend((self.xids.len() < MOST_XIDS).then_some(Xid { elapsed_s: t, device, code }));
            }
            Event::Detail { step, device, detail } => self.details.push(Evidence { step, device, detail }),
            Event::Note { step, text } => self.notes.push(Note { elapsed_s: t, step, text }),
            Event::StepFinished(result) => {
                self.timings.entry(result.step.clone()).or_default().finished = Some(t);
                self.add(result);
            }
            Event::End(ending) => self.ending = Some(ending),
        }
    }

    fn add(&mut self, result: StepResult) {
        if result.step == RUN_STEP
            && let Some(own) = self.results.iter_mut().find(|known| known.step == RUN_STEP)
        {
            own.checks.extend(result.checks);
            own.metrics.extend(result.metrics);
        } else {
            self.results.push(result);
        }
    }

    /// Takes the journal as complete: whatever is `outstanding` joins the results.
    pub fn close(&mut self) {
        self.outstanding().into_iter().for_each(|result| self.add(result));
        self.closed = true;
    }

    /// The errors that keep a run from reading as green before its end, or after a non-zero exit.
    pub(super) fn outstanding(&self) -> Vec<StepResult> {
        let error = |step: &str, check: &str, message: &str| StepResult {
            step: step.into(),
            checks: vec![Verdict::new(DeviceId::Host, check, Status::Error, message)],
            metrics: Vec::new(),
        };
        match &self.ending {
            _ if self.closed => Vec::new(),
            Some(ending) if ending.exit == Exit::Pass || self.status().is_bad() => Vec::new(),
            Some(ending) => {
                vec![error(RUN_STEP, "the run passed", &format!("runplan exited with code {}", ending.exit.code()))]
            }
            None => {
                let unfinished = self.plan.steps.iter().filter_map(|step| {
                    let message = match self.timings.get(&step.name) {
                        Some(Timing { finished: Some(_), .. }) => return None,
                        Some(_) => "the step started, and has not finished",
                        None => "the run has not reached this step",
                    };
                    Some(error(&step.name, "the step finished", message))
                });
                let message = "the run has no end: it is still going, runplan was killed, or the machine went down";
                unfinished.chain([error(RUN_STEP, "the run finished", message)]).collect()
            }
        }
    }

    /// Every verdict, with its step's name.
    pub fn checks(&self) -> impl Iterator<Item = (&str, &Verdict)> {
        self.results.iter().flat_map(|result| result.checks.iter().map(|verdict| (result.step.as_str(), verdict)))
    }

    /// The worst status of any check.
    pub fn status(&self) -> Status {
        self.results.iter().map(StepResult::status).max().unwrap_or(Status::Skip)
    }

    /// How the run exited. One that never ended is not a pass.
    pub fn exit(&self) -> Exit {
        match (self.ending.as_ref().map(|ending| ending.exit), self.status()) {
            (Some(Exit::Pass) | None, Status::Fail) => Exit::Fail,
            (Some(Exit::Pass), Status::Error) | (None, _) => Exit::Error,
            (Some(exit), _) => exit,
        }
    }

    /// The scenario's name, or else what was asked for.
    pub fn title(&self) -> &str {
        if self.plan.name.is_empty() { &self.header.scenario } else { &self.plan.name }
    }

    /// Each result with the kind of its step, which is empty for the run's own.
    pub fn results_with_kinds(&self) -> impl Iterator<Item = (&StepResult, &str)> {
        let kinds: HashMap<_, _> = self.plan.steps.iter().map(|step| (&step.name, step.kind.as_str())).collect();
        self.results.iter().map(move |result| (result, kinds.get(&result.step).copied().unwrap_or_default()))
    }

    /// When a step started and stopped. One that never finished lasts to the journal's end.
    pub fn span(&self, step: &str) -> Option<(f64, f64)> {
        let timing = self.timings.get(step)?;
        let started = timing.started?;
        Some((started, timing.finished.unwrap_or(self.elapsed).max(started)))
    }

    pub fn clock(&self) -> Clock {
        Clock::of(&self.header)
    }
}

/// Turns a run's seconds into the time of day.
#[derive(Clone, Copy)]
pub struct Clock(SystemTime);

impl Clock {
    pub fn of(header: &Header) -> Self {
        Self(humantime::parse_rfc3339(&header.started).unwrap_or(SystemTime::UNIX_EPOCH))
    }

    pub fn at(self, seconds: f64) -> SystemTime {
        // RFC 3339 ends with the year 9999, and its writers panic past that.
        let last = SystemTime::UNIX_EPOCH + Duration::from_secs(253_402_300_799);
        let since = Duration::from_millis((seconds * 1e3).round() as u64);
        self.0.checked_add(since).map_or(last, |time| time.min(last))
    }
}
