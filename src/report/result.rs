//! `result.json`: the whole outcome, for programs.

use std::io::{self, Write};

use serde::ser::{Error, SerializeSeq};
use serde::{Serialize, Serializer};

use super::files::Measurements;
use super::{Evidence, Note, Summary, Xid};
use crate::model::{
    Cause, DeviceId, Exit, Header, Machine, Measurement, Num, Operand, PlanRecord, SourceLine, Status, Verdict,
};

#[derive(Serialize)]
struct Document<'a> {
    verdict: &'static str,
    exit_code: u8,
    finished: bool,
    duration_s: f64,
    run: &'a Header,
    machine: &'a Machine,
    untested: &'a [String],
    steps: Vec<Step<'a>>,
    checks: Vec<Check<'a>>,
    metrics: &'a Measurements<'a>,
    details: &'a [Evidence],
    notes: &'a [Note],
    xids: &'a [Xid],
    plan: &'a PlanRecord,
}

#[derive(Serialize)]
struct Step<'a> {
    name: &'a str,
    status: Status,
    started_s: Option<f64>,
    duration_s: Option<f64>,
}

#[derive(Serialize)]
struct Check<'a> {
    step: &'a str,
    device: DeviceId,
    check: &'a str,
    status: Status,
    measured: Option<Bare<'a>>,
    limit: Option<Bare<'a>>,
    message: &'a str,
    source: Option<&'a SourceLine>,
    cause: Option<Cause>,
    next_step: Option<&'static str>,
}

/// An operand as a JSON number or string, without the journal's tag.
#[derive(Serialize)]
#[serde(untagged)]
enum Bare<'a> {
    Number(Num),
    Text(&'a str),
}

#[derive(Serialize)]
struct Metric<'a> {
    step: &'a str,
    #[serde(flatten)]
    measurement: &'a Measurement,
}

impl Serialize for Measurements<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut list = serializer.serialize_seq(None)?;
        let add = |step: &str, measurement: &Measurement| {
            list.serialize_element(&Metric { step, measurement }).map_err(|error| io::Error::other(error.to_string()))
        };
        self.try_for_each(add).map_err(S::Error::custom)?;
        list.end()
    }
}

pub fn write(out: &mut dyn Write, summary: &Summary, metrics: &Measurements) -> io::Result<()> {
    let exit = summary.exit();
    let steps = summary.results.iter().map(|result| {
        let span = summary.span(&result.step);
        let duration_s = span.map(|(started, finished)| ((finished - started) * 1e6).round() / 1e6);
        Step { name: &result.step, status: result.status(), started_s: span.map(|span| span.0), duration_s }
    });
    let document = Document {
        verdict: match exit {
            Exit::Pass => "pass",
            Exit::Fail => "fail",
            Exit::Usage | Exit::Error => "error",
            Exit::Signal(_) => "interrupted",
        },
        exit_code: exit.code(),
        finished: summary.ending.is_some(),
        duration_s: summary.elapsed,
        run: &summary.header,
        machine: &summary.machine,
        untested: summary.ending.as_ref().map_or(&[], |ending| &ending.untested),
        steps: steps.collect(),
        checks: summary.checks().map(|(step, verdict)| check(step, verdict)).collect(),
        metrics,
        details: &summary.details,
        notes: &summary.notes,
        xids: &summary.xids,
        plan: &summary.plan,
    };
    serde_json::to_writer_pretty(&mut *out, &document)?;
    out.write_all(b"\n")
}

fn check<'a>(step: &'a str, verdict: &'a Verdict) -> Check<'a> {
    let bare = |operand: &'a Operand| match operand {
        Operand::Number(number) => Bare::Number(*number),
        Operand::Text(text) => Bare::Text(text),
    };
    Check {
        step,
        device: verdict.device,
        check: &verdict.check,
        status: verdict.status,
        measured: verdict.measured.as_ref().map(bare),
        limit: verdict.limit.as_ref().map(bare),
        message: &verdict.message,
        source: verdict.source.as_ref(),
        cause: verdict.cause,
        next_step: verdict.cause.map(Cause::next_step),
    }
}
