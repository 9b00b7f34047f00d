//! A run's outcome in words, and its checks grouped for a reader. The console, the page and the CI summary share them.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashSet};

use indexmap::IndexMap;

use super::{Summary, planted, skips, text};
use crate::model::{Backend, Cause, DeviceId, Exit, Num, Operand, RUN_STEP, Status, Verdict};

const LONGEST_LINE: usize = 600;
const MOST_SPELLED_OUT: usize = 3;

/// Checks that came to the same thing for the same reason.
pub struct Finding<'a> {
    pub status: Status,
    pub cause: Option<Cause>,
    pub message: &'a str,
    /// Each check, with the steps and devices on which it came to this.
    pub checks: IndexMap<&'a str, Vec<(&'a str, &'a Verdict)>>,
}

/// Failures, then errors, each with the gravest causes first. An error that only repeats a failure, as each
/// check of a lost GPU does, is left out.
pub fn problems(summary: &Summary) -> Vec<Finding<'_>> {
    let failed = summary.checks().filter(|(_, verdict)| verdict.status == Status::Fail && !verdict.message.is_empty());
    let said: HashSet<_> = failed.map(|(_, verdict)| (verdict.device, &verdict.message)).collect();
    let mut findings = group(summary, |verdict| match verdict.status {
        Status::Error => !said.contains(&(verdict.device, &verdict.message)),
        status => status == Status::Fail,
    });
    findings.sort_by_key(|finding| (Reverse(finding.status), finding.cause.is_none(), finding.cause));
    findings
}

pub fn warnings(summary: &Summary) -> Vec<Finding<'_>> {
    group(summary, |verdict| verdict.status == Status::Warn)
}

/// The checks that the scenario asks for, and that were not made.
pub fn skipped(summary: &Summary) -> Vec<Finding<'_>> {
    group(summary, |verdict| verdict.status == Status::Skip && verdict.source.is_some())
}

fn group(summary: &Summary, wanted: impl Fn(&Verdict) -> bool) -> Vec<Finding<'_>> {
    let mut findings = IndexMap::new();
    for (step, verdict) in summary.checks().filter(|(_, verdict)| wanted(verdict)) {
        let Verdict { status, cause, ref message, ref check, .. } = *verdict;
        let key = (status, cause.map(Cause::part), if message.is_empty() { check } else { message });
        let finding = findings.entry(key).or_insert(Finding { status, cause, message, checks: IndexMap::new() });
        finding.checks.entry(check).or_default().push((step, verdict));
    }
    findings.into_values().collect()
}

impl Finding<'_> {
    /// The message's first line, and up to `most` of its last lines: the end of a log says the most.
    pub fn excerpt(&self, most: usize) -> (String, Vec<String>) {
        let message = text::plain(self.message.trim());
        let mut lines = message.lines().map(|line| text::shorten(&text::line(line), LONGEST_LINE).into_owned());
        let first = lines.next().unwrap_or_default();
        let mut rest: Vec<_> = lines.collect();
        if rest.len() > most {
            rest.splice(..rest.len() - most, ["…".into()]);
        }
        (first, rest)
    }
}

/// The worst that a run found on one device.
#[derive(Default)]
pub struct Standing {
    pub status: Option<Status>,
    /// The likely causes of its failures.
    causes: BTreeSet<Cause>,
}

impl Standing {
    /// The parts at fault, the gravest first.
    pub fn parts(&self) -> String {
        self.causes.iter().map(|cause| cause.part()).collect::<Vec<_>>().join("; ")
    }
}

/// Each device that has a verdict from a step, or a bad one from the run. A requirement that it met is no test of it.
pub fn standings(summary: &Summary) -> BTreeMap<DeviceId, Standing> {
    let mut standings = BTreeMap::<_, Standing>::new();
    for (_, verdict) in summary.checks().filter(|(step, verdict)| *step != RUN_STEP || verdict.status.is_bad()) {
        let standing = standings.entry(verdict.device).or_default();
        standing.status = standing.status.max(Some(verdict.status));
        standing.causes.extend(verdict.cause.filter(|_| verdict.status == Status::Fail));
    }
    standings
}

/// `measured 201.3, limit 346.15`, or nothing for a check that has no values.
pub fn values(verdict: &Verdict) -> String {
    let (measured, limit) = operands(verdict);
    let (is, should_be) = match verdict.measured {
        Some(Operand::Text(_)) => ("found", if verdict.check.contains("!=") { "wanted other than" } else { "wanted" }),
        _ => ("measured", "limit"),
    };
    let parts = [measured.map(|value| format!("{is} {value}")), limit.map(|value| format!("{should_be} {value}"))];
    parts.into_iter().flatten().collect::<Vec<_>>().join(", ")
}

/// The values and the message's first line, on one line.
pub fn brief(verdict: &Verdict) -> String {
    let parts = [values(verdict), text::first_line(&verdict.message).into()];
    parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join("; ")
}

/// The measured value and the limit, on one line each, with every digit where five would make them look equal.
pub fn operands(verdict: &Verdict) -> (Option<String>, Option<String>) {
    if let (Some(Operand::Number(Num(measured))), Some(Operand::Number(Num(limit)))) =
        (&verdict.measured, &verdict.limit)
        && measured != limit
        && Num(*measured).to_string() == Num(*limit).to_string()
    {
        return (Some(measured.to_string()), Some(limit.to_string()));
    }
    let show = |operand: &Operand| text::shorten(&text::line(&operand.to_string()), 200).into_owned();
    (verdict.measured.as_ref().map(show), verdict.limit.as_ref().map(show))
}

/// `gpu0 gpu1`, or `gpu0-2,4-7` for more than a few. The host has no name here.
pub fn devices(devices: impl IntoIterator<Item = DeviceId>) -> String {
    let devices: BTreeSet<_> = devices.into_iter().filter(|device| *device != DeviceId::Host).collect();
    if devices.len() <= MOST_SPELLED_OUT || !devices.iter().all(|device| device.is_gpu()) {
        return Vec::from_iter(devices.iter().map(DeviceId::to_string)).join(" ");
    }
    let indices: Vec<_> = devices.iter().filter_map(|device| device.index()).collect();
    let runs = indices.chunk_by(|a, b| a + 1 == *b).map(|run| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    });
    format!("gpu{}", Vec::from_iter(runs).join(","))
}

/// `burn on gpu1`; `train` for what belongs to no device; `gpu1` for what belongs to no step.
pub fn place(step: &str, device: DeviceId) -> String {
    places([(step, device)], 1)
}

/// `burn on gpu0 gpu1, train`, with a count in place of the steps past `most`.
pub fn places<'a>(places: impl IntoIterator<Item = (&'a str, DeviceId)>, most: usize) -> String {
    let mut steps: IndexMap<&str, Vec<DeviceId>> = IndexMap::new();
    places.into_iter().for_each(|(step, device)| steps.entry(step).or_default().push(device));
    let shown = steps.iter().take(most).map(|(&step, on)| match devices(on.iter().copied()) {
        on if on.is_empty() => text::line(step).into(),
        on if step == RUN_STEP => on,
        on => format!("{} on {on}", text::line(step)),
    });
    let rest = (steps.len() > most).then(|| format!("and {} more", steps.len() - most));
    shown.chain(rest).collect::<Vec<_>>().join(", ")
}

/// The verdict of a whole run.
pub struct Outcome {
    /// `PASS`, `FAIL`, `ERROR` or `INTERRUPTED`.
    pub word: &'static str,
    /// For the colour.
    pub status: Status,
    /// `2 checks failed on gpu1, 41 passed, 3 skipped`.
    pub counts: String,
    /// What the word alone would let a reader get wrong.
    pub caveats: Vec<&'static str>,
}

impl Outcome {
    pub fn of(summary: &Summary) -> Self {
        let (word, status, caveat) = match summary.exit() {
            Exit::Pass => ("PASS", Status::Pass, None),
            Exit::Fail => ("FAIL", Status::Fail, None),
            Exit::Usage => ("ERROR", Status::Error, Some("The scenario or the arguments are wrong, and nothing ran.")),
            Exit::Error => ("ERROR", Status::Error, Some("No check failed, but the test is incomplete.")),
            Exit::Signal(_) => ("INTERRUPTED", Status::Error, Some("A signal ended the run before it was complete.")),
        };
        let on_cpu =
            (summary.machine.backend == Some(Backend::Cpu)).then_some("This run tested the CPU. No GPU was tested.");
        let unrated = (on_cpu.is_none() && skips::any_unknown_peak(summary))
            .then_some("Speed limits were skipped, because a rated peak is not known. A slow GPU could pass.");
        Self {
            word,
            status,
            counts: counts(summary),
            caveats: [caveat, on_cpu, unrated].into_iter().flatten().collect(),
        }
    }
}

fn counts(summary: &Summary) -> String {
    let phrases = [
        (Status::Fail, "failed"),
        (Status::Error, "could not be made"),
        (Status::Pass, "passed"),
        (Status::Warn, "warned"),
        (Status::Skip, "skipped"),
    ];
    let mut parts = Vec::new();
    for (status, phrase) in phrases {
        let matching = || summary.checks().filter(|(_, verdict)| verdict.status == status);
        let number = matching().count();
        if number == 0 {
            continue;
        }
        let subject = if parts.is_empty() { text::count(number, "check") } else { number.to_string() };
        if status.is_bad() && matching().all(|(_, verdict)| verdict.device != DeviceId::Host) {
            parts.push(format!("{subject} {phrase} on {}", devices(matching().map(|(_, verdict)| verdict.device))));
        } else {
            parts.push(format!("{subject} {phrase}"));
        }
    }
    parts.extend(planted::total(summary.checks().map(|(_, verdict)| verdict)).map(|tally| tally.to_string()));
    if parts.is_empty() { "no check was made".into() } else { parts.join(", ") }
}

/// What the run says nothing about, as a sentence's end.
pub fn untested(summary: &Summary) -> Option<String> {
    let phrases = &summary.ending.as_ref()?.untested;
    (!phrases.is_empty()).then(|| format!("{}.", text::line(&phrases.join("; "))))
}
