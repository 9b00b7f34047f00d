//! The page's account of the checks: the verdict, what went wrong, each step, and every figure.

use std::cmp::Reverse;

use indexmap::IndexMap;

use super::page::{Html, Page, badge, code, facts, left_out, prose, table, words};
use crate::model::{DeviceId, Exit, Machine, Status, Verdict};
use crate::report::findings::{self, Finding, Outcome, Standing};
use crate::report::{Summary, figures, folder, text};

/// These bound the page's size. The CSV files have the rest.
const MOST_FINDINGS: usize = 30;
const MOST_CHECKS: usize = 8;
const MOST_PLACES: usize = 16;
const MOST_STEP_ROWS: usize = 400;
const MOST_CHECK_ROWS: usize = 800;
const MOST_METRIC_ROWS: usize = 1000;
const MOST_NOTES: usize = 50;
const MOST_MESSAGE_LINES: usize = 20;

pub fn banner(page: &mut Page, summary: &Summary, outcome: &Outcome) {
    let mut models: IndexMap<&str, usize> = IndexMap::new();
    summary.machine.devices.iter().for_each(|device| *models.entry(&device.name).or_default() += 1);
    let started = humantime::format_rfc3339_seconds(summary.clock().at(0.0)).to_string();
    let context = (models.iter().map(|(name, number)| format!("{number} × {name}")))
        .chain([started.replace('T', " ").replace('Z', " UTC"), text::duration(summary.elapsed)]);
    let mut lines = words(&outcome.counts).within("strong").within("p");
    lines.push(words(outcome.caveats.join(" ")).within("p"));
    lines.push(words(context.collect::<Vec<_>>().join(" · ")).within("p.faint"));
    page.banner(outcome.status, outcome.word, &format!("{} on {}", summary.title(), summary.header.host), lines);
}

/// The answer for each device, before the detail.
pub fn devices(page: &mut Page, summary: &Summary) {
    let standings = findings::standings(summary);
    let rows = summary.machine.devices.iter().map(|device| {
        let standing = standings.get(&device.id);
        vec![
            badge(standing.and_then(|standing| standing.status).unwrap_or(Status::Skip)),
            words(device.id),
            words(&device.name),
            code(device.serial.as_ref().unwrap_or(&device.uuid)),
            words(standing.map(Standing::parts).unwrap_or_default()).within("strong"),
        ]
    });
    // A device's passes say little of it if the run was cut short, or a failure halted its steps.
    let halted = summary.checks().any(|(step, verdict)| {
        verdict.status == Status::Skip && verdict.source.is_none() && summary.span(step).is_none()
    });
    if summary.exit() == Exit::Pass || (summary.exit() == Exit::Fail && summary.ending.is_some() && !halted) {
        page.section("Devices", table(&["Status", "Device", "Model", "Serial number or UUID", "Likely cause"], rows));
    }
}

pub fn findings(page: &mut Page, summary: &Summary) {
    for (title, found) in [("What went wrong", findings::problems(summary)), ("Warnings", findings::warnings(summary))]
    {
        page.section(title, list(&found, &summary.machine));
    }
}

fn list(found: &[Finding], machine: &Machine) -> Html {
    let shown = found.iter().take(MOST_FINDINGS).map(|found| finding(found, machine));
    shown.chain([left_out(MOST_FINDINGS, found.len(), folder::CHECKS)]).collect()
}

/// A card that names the check, the part and what to do. It gives serial numbers, which a vendor asks for.
pub fn finding(found: &Finding, machine: &Machine) -> Html {
    let mut card = Html::default();
    for (check, places) in found.checks.iter().take(MOST_CHECKS) {
        card.push(Html::from_iter([badge(found.status), code(check)]).within("h3"));
        let rows = places.iter().take(MOST_PLACES).map(|(step, verdict)| {
            let (measured, limit) = operands(verdict);
            let device = machine.device(verdict.device).filter(|_| found.status > Status::Skip);
            let serial = device.map(|device| code(device.serial.as_ref().unwrap_or(&device.uuid)));
            vec![words(step), device_name(verdict.device), measured.within("strong"), limit, serial.unwrap_or_default()]
        });
        card.push(table(&["Step", "Device", "Measured", "Limit", "Serial number or UUID"], rows));
        card.push(left_out(MOST_PLACES, places.len(), folder::CHECKS));
    }
    card.push(left_out(MOST_CHECKS, found.checks.len(), folder::CHECKS));
    let (first, rest) = found.excerpt(MOST_MESSAGE_LINES);
    card.push(Html::from_iter([prose(&first).within("p"), prose(&rest.join("\n")).within("pre")]));
    let sources = found.checks.values().take(MOST_CHECKS).filter_map(|places| places[0].1.source.as_ref());
    card.push(facts([
        ("Likely cause", words(found.cause.map_or("", |cause| cause.part())).within("strong")),
        ("Next step", words(found.cause.map_or("", |cause| cause.next_step()))),
        ("Written at", sources.map(|source| code(format!("{source}  {}", source.text.trim())).within("div")).collect()),
    ]));
    Html::trusted(format!("<div class=\"finding {}\">{card}</div>\n", found.status))
}

fn operands(verdict: &Verdict) -> (Html, Html) {
    let (measured, limit) = findings::operands(verdict);
    (words(measured.unwrap_or_default()), words(limit.unwrap_or_default()))
}

fn device_name(device: DeviceId) -> Html {
    if device == DeviceId::Host { Html::default() } else { words(device) }
}

/// The first `most` items, in their order, after those that did not pass have had their pick.
fn worst<T>(items: impl Iterator<Item = T>, most: usize, status: impl Fn(&T) -> Status) -> (Vec<T>, usize) {
    let mut total = 0;
    let mut kept: Vec<(usize, T)> = Vec::new();
    let prune = |kept: &mut Vec<(usize, T)>| {
        kept.sort_by_key(|(number, item)| (Reverse(status(item).max(Status::Pass)), *number));
        kept.truncate(most);
    };
    for item in items {
        kept.push((total, item));
        total += 1;
        if kept.len() > 2 * most {
            prune(&mut kept);
        }
    }
    prune(&mut kept);
    kept.sort_by_key(|(number, _)| *number);
    (kept.into_iter().map(|(_, item)| item).collect(), total)
}

pub fn steps(page: &mut Page, summary: &Summary) {
    let planned = summary.results_with_kinds().filter(|(_, kind)| !kind.is_empty());
    let rows =
        planned.flat_map(|(result, kind)| figures::rows(kind, result).into_iter().map(|row| (&result.step, row)));
    let (rows, total) = worst(rows, MOST_STEP_ROWS, |(_, row)| row.status);
    let rows = rows.into_iter().map(|(step, row)| {
        let time = summary.span(step).map(|(started, finished)| text::duration(finished - started));
        let time = words(time.unwrap_or_default()).within("span.nowrap");
        vec![
            badge(row.status),
            words(step),
            device_name(row.device),
            time,
            words(row.figures),
            words(row.remark).within("div.faint"),
        ]
    });
    let mut content = words(&summary.plan.description).within("p");
    content.push(table(&["Status", "Step", "Device", "Time", "Figures", "Remark"], rows));
    content.push(left_out(MOST_STEP_ROWS, total, folder::CHECKS));
    let notes =
        summary.notes.iter().take(MOST_NOTES).map(|note| words(format!("{}: {}", note.step, note.text)).within("div"));
    content.push(facts([
        ("Notes", notes.chain([left_out(MOST_NOTES, summary.notes.len(), folder::RESULT)]).collect()),
        ("Not tested", prose(&findings::untested(summary).unwrap_or_default())),
    ]));
    content.push(list(&findings::skipped(summary), &summary.machine).folded("Checks that were skipped, and why"));
    page.section("Steps", content);
}

pub fn everything(page: &mut Page, summary: &Summary) {
    let (checks, total) = worst(summary.checks(), MOST_CHECK_ROWS, |(_, verdict)| verdict.status);
    let rows = checks.into_iter().map(|(step, verdict)| {
        let (measured, limit) = operands(verdict);
        let message = words(text::first_line(&verdict.message)).within("span.faint");
        vec![
            badge(verdict.status),
            words(step),
            device_name(verdict.device),
            code(&verdict.check),
            measured,
            limit,
            message,
        ]
    });
    let checks = table(&["Status", "Step", "Device", "Check", "Measured", "Limit", "Message"], rows);
    let checks = Html::from_iter([checks, left_out(MOST_CHECK_ROWS, total, folder::CHECKS)]);
    page.section(
        "Every check and figure",
        Html::from_iter([checks.folded("Checks"), metrics(summary).folded("Figures")]),
    );
}

/// A row for each step, device and metric. A scalar's value stands under the mean.
fn metrics(summary: &Summary) -> Html {
    const STATISTICS: [&str; 5] = ["mean", "min", "p05", "p95", "max"];
    let mut rows: IndexMap<(&str, DeviceId, &str), Vec<Html>> = IndexMap::new();
    let mut whole = true;
    for (step, measurement) in
        summary.results.iter().flat_map(|result| result.metrics.iter().map(|each| (&result.step, each)))
    {
        let (name, statistic) = measurement.metric.rsplit_once('.').unwrap_or((&measurement.metric, STATISTICS[0]));
        let Some(column) = STATISTICS.iter().position(|known| *known == statistic) else { continue };
        let key = (step.as_str(), measurement.device, name);
        if rows.len() == MOST_METRIC_ROWS && !rows.contains_key(&key) {
            whole = false;
            break;
        }
        let row = rows.entry(key).or_insert_with(|| {
            let labels = [words(step), device_name(measurement.device), code(name), words(&measurement.unit)];
            labels.into_iter().chain(STATISTICS.map(|_| Html::default())).collect()
        });
        row[4 + column] = words(measurement.value);
    }
    let rest =
        if whole { Html::default() } else { words(format!("{} has the rest.", folder::METRICS)).within("p.faint") };
    let columns = ["Step", "Device", "Metric", "Unit", "Value or mean", "Min", "p05", "p95", "Max"];
    Html::from_iter([table(&columns, rows.into_values()), rest])
}
