//! The CSV files.

use std::borrow::Cow;
use std::io::{self, Write};

use super::files::Measurements;
use super::summary::Clock;
use super::{Summary, text};
use crate::model::{Event, Measurement, Operand, Record, telemetry};

pub const CHECK_COLUMNS: [&str; 7] = ["step", "device", "check", "status", "measured", "limit", "message"];
pub const METRIC_COLUMNS: [&str; 5] = ["step", "device", "metric", "value", "unit"];

/// Cells that are ready to write: text is guarded, and numbers have every digit.
pub type Row<'a> = Vec<Cow<'a, str>>;

pub fn write<'a>(out: &mut dyn Write, columns: &[&str], rows: impl IntoIterator<Item = Row<'a>>) -> io::Result<()> {
    let mut writer = csv::Writer::from_writer(out);
    writer.write_record(columns)?;
    for row in rows {
        writer.write_record(row.iter().map(|cell| cell.as_bytes()))?;
    }
    writer.flush()
}

pub fn check_rows(summary: &Summary) -> impl Iterator<Item = Row<'_>> {
    summary.checks().map(|(step, verdict)| {
        vec![
            text::cell(step),
            verdict.device.to_string().into(),
            text::cell(&verdict.check),
            verdict.status.to_string().into(),
            operand(verdict.measured.as_ref()),
            operand(verdict.limit.as_ref()),
            text::cell(&verdict.message),
        ]
    })
}

fn metric_row<'a>(step: &'a str, measurement: &'a Measurement) -> Row<'a> {
    vec![
        text::cell(step),
        measurement.device.to_string().into(),
        text::cell(&measurement.metric),
        number(measurement.value.0).into(),
        text::cell(&measurement.unit),
    ]
}

pub(super) fn write_metrics(out: &mut dyn Write, measurements: &Measurements) -> io::Result<()> {
    let mut writer = csv::Writer::from_writer(out);
    writer.write_record(METRIC_COLUMNS)?;
    measurements.try_for_each(|step, each| {
        Ok(writer.write_record(metric_row(step, each).iter().map(|cell| cell.as_bytes()))?)
    })?;
    writer.flush()
}

fn operand(operand: Option<&Operand>) -> Cow<'_, str> {
    match operand {
        Some(Operand::Number(value)) => number(value.0).into(),
        Some(Operand::Text(value)) => text::cell(value),
        None => "".into(),
    }
}

/// The shortest text that reads back as the same number.
pub fn number(value: f64) -> String {
    if value == 0.0 || (1e-6..1e16).contains(&value.abs()) { value.to_string() } else { format!("{value:e}") }
}

pub fn telemetry_columns() -> Vec<&'static str> {
    ["time", "elapsed_s", "step", "device"]
        .into_iter()
        .chain(telemetry::SERIES.iter().map(|metric| metric.name))
        .collect()
}

/// `telemetry.csv`, a row for each sample as it comes.
pub(super) struct Telemetry<W: Write> {
    writer: csv::Writer<W>,
    clock: Option<Clock>,
    failure: Option<io::Error>,
}

impl<W: Write> Telemetry<W> {
    pub fn new(out: W) -> Self {
        let mut writer = csv::Writer::from_writer(out);
        let failure = writer.write_record(telemetry_columns()).err();
        Self { writer, clock: None, failure: failure.map(Into::into) }
    }

    pub fn observe(&mut self, Record { t, event }: &Record) {
        match (event, self.clock) {
            (Event::Begin(header), _) => self.clock = Some(Clock::of(header)),
            (Event::Sample { step, device, values }, Some(clock)) if self.failure.is_none() => {
                let time = humantime::format_rfc3339_millis(clock.at(*t)).to_string();
                let labels = [time, format!("{t:.3}"), text::cell(step).into(), device.to_string()];
                let readings = (0..telemetry::SERIES.len()).map(|column| {
                    let value = values.get(column).copied().flatten();
                    value.filter(|value| value.is_finite()).map(number).unwrap_or_default()
                });
                self.failure = self.writer.write_record(labels.into_iter().chain(readings)).err().map(Into::into);
            }
            _ => {}
        }
    }

    pub fn flush(&mut self) {
        if self.failure.is_none() {
            self.failure = self.writer.flush().err();
        }
    }

    /// The first failure since the file was opened, if there was one.
    pub fn finish(&mut self) -> io::Result<()> {
        self.flush();
        self.failure.take().map_or(Ok(()), Err)
    }
}
