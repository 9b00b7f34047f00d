//! What one node's folder comes to. Only a whole journal of the right attempt can pass.

use std::cmp::Reverse;
use std::path::Path;

use super::manifest::{Entry, marks};
use super::{FLEET_STEP, node_dir};
use crate::model::{Cause, DeviceId, Exit, Status, StepResult, Verdict};
use crate::report::findings::{self, Outcome};
use crate::report::{Summary, folder, population, recorder, text};

const REPORTED: &str = "the node sent a whole result";
/// About what a case takes in `junit.xml`, besides its names and its message.
const CASE_BYTES: usize = 350;
const LONGEST_MESSAGE: usize = 1000;

pub struct Node {
    pub name: String,
    /// Empty unless the journal is this attempt's. The fleet's own verdicts stand under `FLEET_STEP`.
    pub summary: Summary,
    /// Whether the node's folder holds reports of this attempt.
    pub has_reports: bool,
    /// Whether `--resume` leaves it alone.
    pub has_result: bool,
    /// How the node's own checks came out: `2 checks failed on gpu1, 41 passed`.
    pub counts: String,
}

impl Node {
    pub fn read(dir: &Path, name: &str, entry: &Entry) -> Self {
        let dir = node_dir(dir, name);
        let (mut summary, outcome) = population::read(&dir);
        let is_ours = marks(name, &entry.attempt).iter().all(|mark| summary.header.args.contains(mark));
        let gap = match (&outcome, &summary.ending) {
            _ if !dir.join(folder::JOURNAL).exists() => Some("there is no result".into()),
            (Err(why), _) => Some(why.to_string()),
            _ if !is_ours => Some("there is no result: the journal is from another run".into()),
            (_, None) => Some("the journal has no end".into()),
            (_, Some(ending)) => match ending.exit {
                Exit::Signal(number) => Some(format!("signal {number} ended the run")),
                Exit::Usage => Some("the node refused the scenario or the arguments".into()),
                Exit::Pass if !is_whole(&summary) => Some("the journal lacks a step's result".into()),
                Exit::Fail if entry.was_cut_off => Some("the run was cut off".into()),
                _ => None,
            },
        };
        let has_reports = is_ours && outcome.is_ok();
        if !is_ours {
            summary = Summary::default();
            summary.closed = true;
        }
        if gap.is_some() {
            // Whatever ended the run may have ended its commands too, which is no fault of the node's.
            let checks = summary.results.iter_mut().flat_map(|result| &mut result.checks);
            let of_commands = checks.filter(|verdict| verdict.cause == Some(Cause::Application));
            of_commands.for_each(|verdict| verdict.status = verdict.status.min(Status::Error));
        }
        // Any other failure stands, even if the node then died. It is never retried into a pass.
        let has_result = gap.is_none() || summary.status() == Status::Fail;
        let counts = if is_ours { Outcome::of(&summary).counts } else { String::new() };
        let (status, message) = match gap {
            Some(gap) if entry.fate.is_empty() => (Status::Error, gap),
            Some(gap) => (Status::Error, format!("{}; {gap}\n{}", entry.fate, entry.output).trim_end().into()),
            None => (Status::Pass, counts.clone()),
        };
        let checks = vec![Verdict::new(DeviceId::Host, REPORTED, status, message)];
        summary.results.insert(0, StepResult { step: FLEET_STEP.into(), checks, metrics: Vec::new() });
        Self { name: name.into(), summary, has_reports, has_result, counts }
    }

    /// Makes the node's own reports, if it was killed before it could.
    pub(super) fn with_reports(mut self, dir: &Path) -> Self {
        let dir = node_dir(dir, &self.name);
        if self.has_reports
            && ![folder::CHECKS, folder::METRICS, folder::TELEMETRY].iter().all(|table| dir.join(table).is_file())
            && let Err(why) = recorder::rewrite(&dir)
        {
            self.has_reports = false;
            self.add_check(Verdict::new(DeviceId::Host, "its reports were written", Status::Error, why.to_string()));
        }
        self
    }

    pub fn status(&self) -> Status {
        self.summary.status()
    }

    /// The verdicts that the fleet adds to the node's own.
    pub(super) fn own_checks(&self) -> &[Verdict] {
        &self.summary.results[0].checks
    }

    pub(super) fn add_check(&mut self, verdict: Verdict) {
        self.summary.results[0].checks.push(verdict);
    }

    /// The check that most needs attention, with its step.
    pub fn worst(&self) -> Option<(&str, &Verdict)> {
        let notable = self.summary.checks().filter(|(_, verdict)| verdict.status > Status::Pass);
        // The fleet's own come first, so of two errors it is the one that says what became of the job.
        notable.min_by_key(|(step, verdict)| (Reverse(verdict.status), *step != FLEET_STEP, rank(verdict.cause)))
    }

    /// One line on the worst check, or else the counts.
    pub fn headline(&self) -> String {
        let Some((step, verdict)) = self.worst() else { return self.counts.clone() };
        let message = text::first_line(&verdict.message).into_owned();
        let parts = match (step, verdict.device) {
            (FLEET_STEP, DeviceId::Host) => vec![message],
            (FLEET_STEP, device) => vec![device.to_string(), message],
            (_, device) => {
                vec![
                    findings::place(step, device),
                    text::line(&verdict.check).into(),
                    findings::values(verdict),
                    message,
                ]
            }
        };
        let parts: Vec<_> = parts.into_iter().filter(|part| !part.is_empty()).collect();
        text::shorten(&parts.join(": "), 400).into()
    }

    /// Keeps about `bytes` of checks: all if they fit, and otherwise the worst of those that did not pass.
    pub(super) fn trim(&mut self, bytes: usize) {
        let name = self.name.len();
        let size = |step: &str, verdict: &Verdict| {
            // A bad check's message is written twice, and with advice.
            let account = if verdict.status > Status::Pass { CASE_BYTES + verdict.message.len().min(500) } else { 0 };
            CASE_BYTES + 2 * (name + step.len()) + verdict.check.len() + verdict.message.len() + account
        };
        self.summary.details = Vec::new();
        self.summary.plan.sources = Vec::new();
        self.summary.plan.steps = Vec::new();
        if self.summary.checks().map(|(step, verdict)| size(step, verdict)).sum::<usize>() <= bytes {
            return;
        }
        let mut notable = Vec::new();
        for StepResult { step, checks, .. } in self.summary.results.split_off(1) {
            let checks = checks.into_iter().filter(|verdict| verdict.status > Status::Pass);
            notable.extend(checks.map(|verdict| (step.clone(), verdict)));
        }
        notable.sort_by_key(|(_, verdict)| (Reverse(verdict.status), rank(verdict.cause)));
        let mut used = 0;
        for (step, mut verdict) in notable {
            verdict.message = text::shorten(&verdict.message, LONGEST_MESSAGE).into();
            let is_first = used == 0;
            used += size(&step, &verdict);
            if used > bytes && !is_first {
                break;
            }
            self.summary.results.push(StepResult { step, checks: vec![verdict], metrics: Vec::new() });
        }
        let results = &self.summary.results;
        self.summary.timings.retain(|step, _| results.iter().any(|result| result.step == *step));
        self.summary.timings.shrink_to_fit();
    }
}

/// The gravest cause first, and none last.
pub(super) fn rank(cause: Option<Cause>) -> (bool, Option<Cause>) {
    (cause.is_none(), cause)
}

fn is_whole(summary: &Summary) -> bool {
    let has_finished = |step: &String| summary.timings.get(step).is_some_and(|timing| timing.finished.is_some());
    !summary.plan.steps.is_empty() && summary.plan.steps.iter().all(|step| has_finished(&step.name))
}
