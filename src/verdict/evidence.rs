//! Everything that one step gathers about one device, before it is judged.

use super::figures::Figures;
use crate::model::{Cause, DeviceId, Fault, Planted, Reading, Verdict, telemetry};
use crate::steps::Kind;
use crate::telemetry::Totals;

/// How the work on a device ended.
#[derive(Clone, Debug, PartialEq)]
pub enum Outcome {
    Finished,
    Broken(Fault),
    /// It was stopped early, for this reason, through no fault of its own.
    Cut(String),
    /// It ran past a limit on its time, as this says.
    Late(String),
}

impl Outcome {
    /// Why the work did not finish.
    pub fn problem(&self) -> Option<&str> {
        match self {
            Self::Finished => None,
            Self::Broken(fault) => Some(&fault.message),
            Self::Cut(why) | Self::Late(why) => Some(why),
        }
    }
}

pub struct Finding {
    pub metric: String,
    pub text: String,
    pub cause: Option<Cause>,
}

pub struct Evidence {
    pub figures: Figures,
    /// Absent while the work runs, and on a device that a command only used.
    pub outcome: Option<Outcome>,
    /// Why the device's telemetry ended early, or never began.
    pub sampler_fault: Option<Fault>,
    /// The other device that the work depended on last. Its own results were whole by then.
    pub touching: Option<DeviceId>,
    /// The devices to which its copies had wrong words.
    pub wrong_copies_to: Vec<DeviceId>,
    /// How many results were checked, and what they are called.
    pub verified: Option<(u64, String)>,
    pub totals: Option<Totals>,
    /// Each code once.
    pub xids: Vec<u64>,
    pub planted: Vec<Planted>,
    /// Verdicts that were settled as the step ran, such as `ready` and `until`.
    pub settled: Vec<Verdict>,
    pub(super) findings: Vec<Finding>,
}

impl Evidence {
    pub fn new(kind: Kind) -> Self {
        Self {
            figures: Figures::new(kind),
            outcome: None,
            sampler_fault: None,
            touching: None,
            wrong_copies_to: Vec::new(),
            verified: None,
            totals: None,
            xids: Vec::new(),
            planted: Vec::new(),
            settled: Vec::new(),
            findings: Vec::new(),
        }
    }

    pub fn sample(&mut self, readings: Vec<Reading>) {
        for (metric, reading) in telemetry::SERIES.iter().zip(readings) {
            self.figures.add(metric.name, reading);
        }
    }

    pub fn close(&mut self, totals: Totals) {
        for (metric, reading) in telemetry::SCALARS.iter().zip(&totals.scalars) {
            self.figures.set(metric.name, reading.clone());
        }
        self.totals = Some(totals);
    }

    pub fn xid(&mut self, code: u64) {
        if !self.xids.contains(&code) {
            self.xids.push(code);
        }
    }

    /// Keeps the first few findings on each metric, which is all that a reader can use.
    pub fn finding(&mut self, metric: &str, text: String, cause: Option<Cause>) {
        if self.findings.iter().filter(|finding| finding.metric == metric).count() < 16 {
            self.findings.push(Finding { metric: metric.into(), text, cause });
        }
    }

    /// The fault that shows this device to be lost, hung or crashing.
    pub fn unresponsive(&self) -> Option<&Fault> {
        let work = match &self.outcome {
            Some(Outcome::Broken(fault)) => Some(fault),
            _ => None,
        };
        work.into_iter().chain(&self.sampler_fault).find(|fault| fault.is_unresponsive())
    }

    /// Why this device's own figures are not whole.
    pub fn unfinished(&self) -> Option<&str> {
        match &self.outcome {
            Some(Outcome::Broken(_)) if self.touching.is_some() => None,
            outcome => outcome.as_ref()?.problem(),
        }
    }
}
