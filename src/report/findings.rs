//! A run's outcome in words, and its checks grouped for a reader. The console, the page and the CI summary share them.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use indexmap::IndexMap;

use super::{Summary, text};
use crate::model::{Backend, Cause, DeviceId, Exit, Num, Operand, Status, Verdict};

/// Checks that came to the same thing for the same reason.
pub struct Finding<'a> {
    pub status: Status,
    pub cause: Option<Cause>,
    pub message: &'a str,
    /// Each check, with the steps and devices on which it came to this.
    pub checks: IndexMap<&'a str, Vec<(&'a str, &'a Verdict)>>,
}

/// Failures, then errors.
pub fn problems(summary: &Summary) -> Vec<Finding<'_>> {
    let mut findings = group(summary, |verdict| verdict.status.is_bad());
    findings.sort_by_key(|finding| Reverse(finding.status));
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

/// `measured 201.3, limit 346.15`, or nothing for a check that has no values.
pub fn values(verdict: &Verdict) -> String {
    let (measured, limit) = operands(verdict);
    let parts = [measured.map(|value| format!("measured {value}")), limit.map(|value| format!("limit {value}"))];
    parts.into_iter().flatten().collect::<Vec<_>>().join(", ")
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

/// `burn on gpu1`, or `train` for what belongs to no device.
pub fn place(step: &str, device: DeviceId) -> String {
    if device == DeviceId::Host { text::line(step).into() } else { format!("{} on {device}", text::line(step)) }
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
        Self { word, status, counts: counts(summary), caveats: caveat.into_iter().chain(on_cpu).collect() }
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
        let devices: BTreeSet<_> = matching().map(|(_, verdict)| verdict.device).collect();
        if status.is_bad() && !devices.contains(&DeviceId::Host) {
            let devices: Vec<_> = devices.iter().map(DeviceId::to_string).collect();
            parts.push(format!("{subject} {phrase} on {}", devices.join(" ")));
        } else {
            parts.push(format!("{subject} {phrase}"));
        }
    }
    if parts.is_empty() { "no check was made".into() } else { parts.join(", ") }
}

/// What the run says nothing about, as a sentence's end.
pub fn untested(summary: &Summary) -> Option<String> {
    let phrases = &summary.ending.as_ref()?.untested;
    (!phrases.is_empty()).then(|| format!("{}.", text::line(&phrases.join("; "))))
}
