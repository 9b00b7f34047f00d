//! The few figures that sum up one step on one device.

use std::collections::BTreeMap;

use super::{planted, text};
use crate::model::{DeviceId, Measurement, Num, Status, StepResult, Verdict, telemetry};

/// The built-in check whose message says how much was verified.
const VERIFIED: &str = "work was done and verified";
const MOST_COMMAND_METRICS: usize = 3;

const POWER: (&str, &str) = ("power_w.mean", "{} W");
const HEAT: (&str, &str) = ("temperature_c.max", "{} °C");
const BUSY: (&str, &str) = ("utilization_pct.mean", "{}% busy");

/// For each kind of step, its headline metrics and how to show their values.
const HEADLINES: [(&str, &[(&str, &str)]); 8] = [
    ("matmul", &[("tflops.mean", "{} TFLOPS"), POWER, HEAT]),
    ("pipeline", &[("streamed_ms", "{} ms"), ("speedup", "{}x serial"), ("link_efficiency_pct", "{}% of the link")]),
    ("cores", &[("sms_tested", "{} SMs"), ("slowest_sm_pct", "slowest at {}%")]),
    ("memory", &[("tested_pct", "{}% tested"), ("read_gbps", "read {} GB/s"), ("write_gbps", "write {} GB/s")]),
    (
        "bandwidth",
        &[
            ("h2d_gbps", "up {} GB/s"),
            ("d2h_gbps", "down {} GB/s"),
            ("d2d_gbps", "on device {} GB/s"),
            ("peer_gbps", "peer {} GB/s"),
        ],
    ),
    (
        "health",
        &[
            ("remapped_rows", "{} remapped rows"),
            ("retired_pages", "{} retired pages"),
            ("nvlinks_up", "{} NVLinks"),
            ("power_limit_pct", "power limit {}%"),
        ],
    ),
    ("monitor", &[BUSY, ("memory_used_mib.max", "{} MiB"), ("process_memory_mib.max", "process {} MiB"), POWER, HEAT]),
    ("command", &[("exit_code", "exit {}"), BUSY, POWER, HEAT]),
];

/// Whether a row of any kind of step may show this metric.
pub(super) fn is_headline(metric: &str) -> bool {
    HEADLINES.iter().flat_map(|(_, headlines)| *headlines).any(|(name, _)| *name == metric)
        || command_series(metric).is_some()
}

/// The series' name, if this is the last value of one that is not telemetry.
fn command_series(metric: &str) -> Option<&str> {
    metric.strip_suffix(".last").filter(|name| telemetry::metric(name).is_none())
}

/// One step on one device.
pub struct Row {
    pub device: DeviceId,
    pub status: Status,
    /// `687 TFLOPS, 698 W, 64 °C`.
    pub figures: String,
    /// What was verified, which check did not pass, or why the step was skipped.
    pub remark: String,
}

/// A row for each device that has a verdict. A step with none has one for `host`.
pub fn rows(kind: &str, result: &StepResult) -> Vec<Row> {
    let mut devices: BTreeMap<DeviceId, (Vec<&Verdict>, Vec<&Measurement>)> = BTreeMap::new();
    result.checks.iter().for_each(|verdict| devices.entry(verdict.device).or_default().0.push(verdict));
    result.metrics.iter().for_each(|metric| devices.entry(metric.device).or_default().1.push(metric));
    let row = |(device, (checks, metrics)): (DeviceId, (Vec<&Verdict>, Vec<&Measurement>))| {
        let status = checks.iter().map(|verdict| verdict.status).max()?;
        // A self-test's work is too small, and too often stopped, for its speed to mean anything.
        if let Some(tally) = planted::total(checks.iter().copied()) {
            let remark = if status == Status::Pass { String::new() } else { remark(status, &checks) };
            return Some(Row { device, status, figures: tally.to_string(), remark });
        }
        let figures = figures(kind, &metrics);
        // A step that left figures did run, whichever of its checks were skipped.
        let remark =
            if status == Status::Skip && !figures.is_empty() { String::new() } else { remark(status, &checks) };
        Some(Row { device, status, figures, remark })
    };
    let mut rows: Vec<_> = devices.into_iter().filter_map(row).collect();
    if kind == "command" {
        join_command(&mut rows);
    }
    if rows.is_empty() {
        rows.push(Row { device: DeviceId::Host, status: Status::Skip, figures: String::new(), remark: String::new() });
    }
    rows
}

/// A command that ran once has the host's row, and one for each device that it could use. Those that only
/// stood by are dropped, and a lone one that passed shares the command's row.
fn join_command(rows: &mut Vec<Row>) {
    let Some(host) = rows.iter().position(|row| row.device == DeviceId::Host) else { return };
    let mut command = rows.remove(host);
    rows.retain(|row| row.status != Status::Skip);
    if let [device @ Row { status: Status::Pass, .. }] = &rows[..]
        && command.status == Status::Pass
    {
        let figures = [&command.figures, &device.figures].into_iter().filter(|figures| !figures.is_empty());
        (command.device, command.figures) = (device.device, Vec::from_iter(figures.cloned()).join("; "));
        rows.clear();
    }
    // A detached command has no exit code, so its own row may have nothing to add.
    if rows.is_empty() || command.status != Status::Pass || !command.figures.is_empty() {
        rows.insert(0, command);
    }
}

fn figures(kind: &str, metrics: &[&Measurement]) -> String {
    let headlines = HEADLINES.iter().filter(|(of, _)| *of == kind).flat_map(|(_, headlines)| *headlines);
    let mut parts: Vec<String> = headlines
        .filter_map(|(name, form)| {
            let measurement = metrics.iter().find(|measurement| measurement.metric == *name)?;
            Some(form.replace("{}", &round(measurement.value.0)))
        })
        .collect();
    if kind == "command" {
        let own = metrics.iter().filter_map(|measurement| {
            Some(format!("{} {}", text::line(command_series(&measurement.metric)?), measurement.value))
        });
        parts.extend(own.take(MOST_COMMAND_METRICS));
    }
    parts.join(", ")
}

fn remark(status: Status, checks: &[&Verdict]) -> String {
    let worst: Vec<_> = checks.iter().filter(|verdict| verdict.status == status).collect();
    let message = |verdict: &&&Verdict| text::first_line(&verdict.message).into_owned();
    match (status, &worst[..]) {
        (Status::Pass, _) => worst.iter().find(|verdict| verdict.check == VERIFIED).map(message).unwrap_or_default(),
        (Status::Skip, _) | (_, []) => worst.first().map(message).unwrap_or_default(),
        (Status::Error, [first, ..]) if !first.message.is_empty() => text::shorten(&message(first), 100).into(),
        (_, [only]) => format!("not met: {}", text::line(&only.check)),
        (_, [first, rest @ ..]) => format!("not met: {}, and {} more", text::line(&first.check), rest.len()),
    }
}

/// About three significant digits, and every digit before the point.
pub fn round(value: f64) -> String {
    if !value.is_normal() || value.abs() < 1e-4 {
        return Num(value).to_string();
    }
    let scale = 10_f64.powi((2 - value.abs().log10().floor() as i32).max(0));
    Num((value * scale).round() / scale).to_string()
}
