//! What a run shows as it goes, and at its end.

mod board;
mod fold;
mod lines;
mod output;
mod screen;
pub(super) mod sheet;

use std::io::{self, Write};
use std::path::Path;

use lines::Lines;
pub(super) use output::width;
use output::{Output, Stream};
use sheet::Sheet;

use super::{Presentation, Summary, folder, text};
use crate::model::{Event, Exit, RUN_STEP, Record};

pub struct Console {
    output: Output,
    lines: Lines,
    /// The file that the readings go to, if they are shown too.
    readings: Option<String>,
}

impl Console {
    pub fn start(presentation: &Presentation, dir: &str) -> io::Result<Self> {
        let readings = presentation.readings.then(|| Path::new(dir).join(folder::TELEMETRY).display().to_string());
        Ok(Self { output: Output::start(!presentation.readings)?, lines: Lines::default(), readings })
    }

    /// `summary` is what came before `record`.
    pub fn observe(&mut self, record: &Record, summary: &Summary) {
        let mut sheet = Sheet::default();
        match &record.event {
            Event::Plan(plan) => {
                self.lines.heading(&mut sheet, &summary.header, plan, &summary.machine);
                self.readings.iter().for_each(|file| sheet.whole_line("Logging to ", text::line(file)));
            }
            // The run's own verdicts wait for the last screen, unless they are why steps are being stopped.
            Event::StepFinished(result) if result.step == RUN_STEP => {
                let running = summary.timings.values().any(|timing| timing.finished.is_none());
                for verdict in result.checks.iter().filter(|verdict| running && verdict.status.is_bad()) {
                    self.lines.note(&mut sheet, RUN_STEP, &text::first_line(&verdict.message));
                }
            }
            Event::StepFinished(result) => {
                let started = summary.timings.get(&result.step).and_then(|timing| timing.started);
                self.lines.step(&mut sheet, result, started.map(|started| record.t - started));
            }
            Event::Sample { device, values, .. } if self.readings.is_some() => {
                self.lines.reading(&mut sheet, summary.clock().at(record.t), *device, values);
            }
            Event::Xid { device, code } => self.lines.xid(&mut sheet, *device, *code),
            Event::Note { step, text } => self.lines.note(&mut sheet, step, text),
            _ => {}
        }
        self.output.show(record, sheet);
    }

    pub fn complain(&self, message: String) {
        self.output.say(Stream::Error, format!("runplan: {}\n", text::line(&message)));
    }

    pub fn finish(self, summary: &Summary, dir: &str) {
        if summary.exit() == Exit::Usage {
            self.output.say(Stream::Error, screen::mistakes(summary));
        } else {
            let mut last = screen::verdict(summary);
            screen::detached(&mut last, summary, dir);
            screen::reports(&mut last, dir);
            self.output.say(Stream::Out, last.render(output::width()));
        }
        self.output.close();
    }
}

/// Shows a stored run. No load is running, so this may wait for its reader.
pub fn replay(summary: &Summary, dir: &str) {
    if summary.exit() == Exit::Usage {
        let _ = io::stderr().write_all(screen::mistakes(summary).as_bytes());
        return;
    }
    let mut sheet = Sheet::default();
    let mut lines = Lines::default();
    lines.heading(&mut sheet, &summary.header, &summary.plan, &summary.machine);
    for result in summary.results.iter().filter(|result| result.step != RUN_STEP) {
        lines.step(&mut sheet, result, summary.span(&result.step).map(|(started, finished)| finished - started));
    }
    let mut last = screen::verdict(summary);
    screen::reports(&mut last, dir);
    let width = output::width();
    let _ = io::stdout().write_all((sheet.render(width) + &last.render(width)).as_bytes());
}
