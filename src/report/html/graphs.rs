//! The page's line plots: the devices over the run's time, and the series that commands printed.

use std::cmp::Reverse;
use std::collections::HashSet;
use std::io;
use std::time::SystemTime;

use super::page::{Html, Page, words};
use super::plot::{self, Axis, Limit, Line, Mark, Plot};
use super::traces::{ByDevice, Traces};
use crate::model::{Cause, Num, Operand, Status, Verdict, telemetry};
use crate::report::{Summary, text};

/// The series that are always drawn. Any other is drawn when a check on it did not pass.
const PANELS: [(&str, &str); 8] = [
    ("tflops", "Throughput"),
    ("power_w", "Power"),
    ("temperature_c", "Temperature"),
    ("memory_temperature_c", "Memory temperature"),
    ("sm_clock_mhz", "SM clock"),
    ("utilization_pct", "Utilisation"),
    ("memory_used_mib", "Memory in use"),
    ("process_memory_mib", "Memory of the process"),
];

/// These bound the page's size. Each keeps the worst.
const MOST_STRETCHES_IN_TIME: usize = 28_000;
const MOST_STRETCHES_OF_COMMANDS: usize = 8_000;
const MOST_STEPS: usize = 200;
const MOST_BANDS: usize = 40;
const MOST_LIMITS: usize = 60;
const MOST_MARKS: usize = 24;

pub fn over_time(page: &mut Page, summary: &Summary, traces: &Traces) -> io::Result<()> {
    let missed = summary.checks().filter(|(_, verdict)| verdict.status > Status::Pass);
    let missed: HashSet<_> = missed.filter_map(|(_, verdict)| Some(limit(verdict)?.0)).collect();
    let usual = |name: &&str| PANELS.iter().any(|(series, _)| series == name);
    let others = traces.timed.keys().map(String::as_str).filter(|name| missed.contains(name) && !usual(name));
    let panels: Vec<_> = (PANELS.into_iter().chain(others.map(|name| (name, name))))
        .filter_map(|(series, title)| Some((series, title, traces.timed.get(series)?)))
        .filter(|(_, _, devices)| has_values(devices))
        .collect();
    if panels.is_empty() {
        return Ok(());
    }
    let length = summary.elapsed.clamp(0.01, 1e10);
    let most = MOST_STRETCHES_IN_TIME / panels.iter().map(|(_, _, devices)| devices.len()).sum::<usize>();
    let started = summary.clock().at(0.0).duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
    let (steps, marks) = (steps(summary), marks(summary));
    let bands = bands(&steps);
    let mut content = strip(&steps, length);
    for (series, title, devices) in panels {
        let plot = Plot {
            title,
            unit: telemetry::metric(series).map_or("TFLOPS", |metric| metric.unit),
            axis: Axis::Time { started_ms: started.as_millis() as u64 },
            length,
            lines: lines(devices, most),
            limits: limits_in_time(summary, series, length),
            bands: &bands,
            marks: &marks,
        };
        content.push(plot.render()?);
    }
    page.section("Over time", content);
    Ok(())
}

pub fn of_commands(page: &mut Page, summary: &Summary, traces: &Traces) -> io::Result<()> {
    let most = MOST_STRETCHES_OF_COMMANDS / traces.counted.values().map(ByDevice::len).sum::<usize>().max(1);
    let mut content = Html::default();
    for ((step, series), devices) in &traces.counted {
        let length = devices.values().map(|trace| trace.count).max().unwrap_or(0) as f64 + 1.0;
        let title = format!("{series} in {step}");
        if has_values(devices) {
            let checks = summary.checks().filter(|(name, _)| name == step);
            let limits = limits(checks.map(|(_, verdict)| ((0.0, length), verdict)), series);
            let lines = lines(devices, most);
            let plot =
                Plot { title: &title, unit: "", axis: Axis::Count, length, lines, limits, bands: &[], marks: &[] };
            content.push(plot.render()?);
        }
        if let not_finite @ 1.. = devices.values().map(|trace| trace.not_finite as usize).sum() {
            let count = text::count(not_finite, "value");
            content.push(words(format!("Not drawn, being NaN or infinite: {count} of {title}.")).within("p"));
        }
    }
    if !content.is_empty() {
        content.push(words("Each series is drawn in the order that its command printed it.").within("p.faint"));
    }
    page.section("Command metrics", content);
    Ok(())
}

fn has_values(devices: &ByDevice) -> bool {
    devices.values().any(|trace| !trace.stretches.is_empty())
}

fn lines(devices: &ByDevice, most: usize) -> Vec<Line> {
    let drawn = devices.iter().filter(|(_, trace)| !trace.stretches.is_empty());
    drawn
        .map(|(device, trace)| {
            let mut trace = trace.clone();
            trace.coarsen(most);
            Line { label: device.to_string(), colour: plot::device_colour(*device), stretches: trace.stretches }
        })
        .collect()
}

/// The series and statistic that a check bounds, and the bound, where that is a level of the series.
fn limit(verdict: &Verdict) -> Option<(&str, &str, f64)> {
    let (series, statistic) = verdict.metric.as_deref()?.rsplit_once('.')?;
    let Some(Operand::Number(Num(value))) = verdict.limit else { return None };
    (value.is_finite() && !["count", "stddev"].contains(&statistic)).then_some((series, statistic, value))
}

fn limits<'a>(checks: impl Iterator<Item = ((f64, f64), &'a Verdict)>, wanted: &str) -> Vec<Limit> {
    let mut limits: Vec<_> = checks
        .filter_map(|(over, verdict)| {
            let (_, statistic, value) = limit(verdict).filter(|(series, ..)| *series == wanted)?;
            let label = format!("limit on {}: {}", text::line(statistic), Num(value));
            Some(Limit { over, value, label, status: verdict.status })
        })
        .collect();
    limits.sort_by_key(|limit| Reverse(limit.status));
    let mut seen = HashSet::new();
    limits.retain(|limit| seen.insert((limit.over.0.to_bits(), limit.value.to_bits())));
    limits.truncate(MOST_LIMITS);
    limits
}

fn limits_in_time(summary: &Summary, series: &str, length: f64) -> Vec<Limit> {
    let checks = summary.checks().filter(|(_, verdict)| verdict.metric.is_some());
    let mut limits = limits(checks.filter_map(|(step, verdict)| Some((summary.span(step)?, verdict))), series);
    if series == "power_w" {
        limits.extend(summary.machine.devices.iter().filter_map(|device| device.power_limit_w).map(|value| Limit {
            over: (0.0, length),
            value,
            label: format!("power limit: {}", Num(value)),
            status: Status::Pass,
        }));
    }
    limits
}

struct Step<'a> {
    name: &'a str,
    span: (f64, f64),
    status: Status,
}

/// The worst and longest steps, in the order that they started.
fn steps(summary: &Summary) -> Vec<Step<'_>> {
    let mut steps: Vec<_> = (summary.results.iter())
        .filter_map(|result| {
            Some(Step { name: &result.step, span: summary.span(&result.step)?, status: result.status() })
        })
        .collect();
    let length = |step: &Step| step.span.1 - step.span.0;
    steps.sort_by(|a, b| {
        b.status.max(Status::Pass).cmp(&a.status.max(Status::Pass)).then(length(b).total_cmp(&length(a)))
    });
    steps.truncate(MOST_STEPS);
    steps.sort_by(|a, b| a.span.0.total_cmp(&b.span.0));
    steps
}

/// Each step that did not pass and, where there are few, every second one of the rest.
fn bands(steps: &[Step]) -> Vec<((f64, f64), Status)> {
    let striped = |number: usize| number % 2 == 1 && steps.len() <= MOST_BANDS;
    let shaded = steps.iter().enumerate().filter(|(number, step)| step.status > Status::Pass || striped(*number));
    shaded.take(MOST_BANDS).map(|(_, step)| (step.span, step.status)).collect()
}

/// The steps' names over the time axis. Steps that overlap stand in lanes.
fn strip(steps: &[Step], length: f64) -> Html {
    const LANE: usize = 25;
    const MOST_LANES: usize = 4;
    let mut busy_until: Vec<f64> = Vec::new();
    let mut spans = String::new();
    for Step { name, span, status } in steps {
        let lane = busy_until.iter().position(|end| *end <= span.0).unwrap_or(busy_until.len().min(MOST_LANES - 1));
        busy_until.resize(busy_until.len().max(lane + 1), 0.0);
        busy_until[lane] = span.1;
        let (from, to) = (plot::across(span.0 / length), plot::across(span.1 / length));
        let (left, width, top) = (from * 100.0, (to - from) * 100.0, lane * LANE + 3);
        // Cut short, the steps of a matrix all read the same, so a short one shows its last value alone.
        let value = name.strip_suffix(']').and_then(|name| name.rsplit('=').next()).filter(|_| width < 15.0);
        let (label, name) = (words(value.unwrap_or(name)), words(name));
        let narrow = if width < 3.0 { " narrow" } else { "" };
        spans += &format!(
            "<span class=\"{status}{narrow}\" title=\"{name}\" data-from=\"{from:.4}\" data-to=\"{to:.4}\" \
             style=\"left:{left:.2}%;width:{width:.2}%;top:{top}px\">{label}</span>"
        );
    }
    Html::trusted(format!("<div class=\"strip\" style=\"height:{}px\">{spans}</div>", busy_until.len() * LANE + 6))
}

fn marks(summary: &Summary) -> Vec<Mark> {
    let xids = summary.xids.iter().map(|xid| Mark {
        at: xid.elapsed_s,
        label: format!("{} Xid {}", xid.device, xid.code),
        status: if Cause::of_xid(xid.code) == Cause::Application { Status::Warn } else { Status::Fail },
    });
    let notes = summary.notes.iter().map(|note| Mark {
        at: note.elapsed_s,
        label: text::shorten(&text::line(&note.text), 100).into(),
        status: Status::Skip,
    });
    let mut seen = HashSet::new();
    let pixel = |mark: &Mark| (mark.at / summary.elapsed * f64::from(plot::WIDTH)) as u64;
    xids.chain(notes).filter(|mark| seen.insert((pixel(mark), mark.label.clone()))).take(MOST_MARKS).collect()
}
