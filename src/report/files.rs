//! The files that are made from a whole run, and what is kept in memory to make them.

use std::io::{self, Write};
use std::path::Path;

use super::folder::{self, CHECKS, JUNIT, METRICS, PAGE, RESULT};
use super::html::{self, Traces};
use super::{Summary, figures, journal, junit, result, tables};
use crate::model::{Event, Measurement, Record, StepResult};

/// A step leaves over a hundred measurements on each GPU. Past this many in all, only the headline
/// figures stay in memory, and the files that list every one read them back from the journal.
const MOST_MEASUREMENTS: usize = 50_000;

#[derive(Default)]
pub struct Files {
    pub summary: Summary,
    traces: Traces,
    measurements: usize,
}

impl Files {
    pub fn apply(&mut self, mut record: Record) {
        if let Event::StepFinished(result) = &mut record.event {
            self.measurements += result.metrics.len();
            if self.measurements > MOST_MEASUREMENTS {
                result.metrics.retain(|measurement| figures::is_headline(&measurement.metric));
            }
            result.metrics.shrink_to_fit();
            result.checks.shrink_to_fit();
        }
        self.traces.observe(&record);
        self.summary.apply(record);
    }

    pub fn write_junit(&self, dir: &Path) -> io::Result<()> {
        folder::replace(&dir.join(JUNIT), |out| junit::write(out, junit::suites(&self.summary, "")))
    }

    /// Returns the files that could not be written. One that fails does not stop the others.
    pub fn write_all_but_junit(&self, dir: &Path) -> Vec<(&'static str, io::Error)> {
        let summary = &self.summary;
        let measurements = Measurements { summary, journal: (self.measurements > MOST_MEASUREMENTS).then_some(dir) };
        let file = |name, write: &dyn Fn(&mut dyn Write) -> io::Result<()>| {
            folder::replace(&dir.join(name), write).err().map(|error| (name, error))
        };
        let failures = [
            file(CHECKS, &|out| tables::write(out, &tables::CHECK_COLUMNS, tables::check_rows(summary))),
            file(METRICS, &|out| tables::write_metrics(out, &measurements)),
            file(RESULT, &|out| result::write(out, summary, &measurements)),
            file(PAGE, &|out| html::write(out, summary, &self.traces)),
        ];
        failures.into_iter().flatten().collect()
    }
}

/// Every measurement of a run.
pub struct Measurements<'a> {
    summary: &'a Summary,
    /// The run's folder, if the summary does not hold them all.
    journal: Option<&'a Path>,
}

impl Measurements<'_> {
    /// `visit` is given each with its step's name.
    pub fn try_for_each(&self, mut visit: impl FnMut(&str, &Measurement) -> io::Result<()>) -> io::Result<()> {
        let mut visit_step = |result: &StepResult| result.metrics.iter().try_for_each(|each| visit(&result.step, each));
        let Some(dir) = self.journal else { return self.summary.results.iter().try_for_each(visit_step) };
        let mut outcome = Ok(());
        let replay = |record: Record| {
            if let (Event::StepFinished(result), Ok(())) = (&record.event, &outcome) {
                outcome = visit_step(result);
            }
        };
        journal::read(dir, journal::Depth::WithoutSamples, replay).map_err(io::Error::other)?;
        outcome
    }
}
