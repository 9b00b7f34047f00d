//! What is better seen than read: a pipeline's copies and kernels in time, and the copies between GPUs.

use std::collections::{BTreeMap, BTreeSet};
use std::io;

use indexmap::IndexMap;
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, VPos};

use super::page::{Html, Page, left_out, table, words};
use super::plot;
use crate::model::{Activity, Detail, DeviceId, Num, Status, TimelineBar};
use crate::report::{Summary, figures, findings, folder, text};

const MOST_PIPELINES: usize = 8;
const MOST_BARS: usize = 192;
const MOST_STREAMS: u32 = 16;
const MOST_MATRICES: usize = 4;
const ROW_PIXELS: f64 = 16.0;
const ACTIVITIES: [(Activity, &str); 3] =
    [(Activity::Upload, "copy to the device"), (Activity::Kernel, "kernel"), (Activity::Download, "copy to the host")];

type Modes<'a> = IndexMap<&'a str, &'a [TimelineBar]>;

pub fn pipelines(page: &mut Page, summary: &Summary) -> io::Result<()> {
    let mut pipelines: IndexMap<(&str, DeviceId), Modes> = IndexMap::new();
    for evidence in &summary.details {
        if let Detail::Timeline { mode, bars } = &evidence.detail {
            pipelines.entry((&evidence.step, evidence.device)).or_default().insert(mode, bars);
        }
    }
    let troubled: BTreeSet<_> = summary
        .checks()
        .filter(|(_, verdict)| verdict.status > Status::Pass)
        .map(|(step, verdict)| (step, verdict.device))
        .collect();
    pipelines.sort_by_key(|place, _| (!troubled.contains(place), summary.timings.get_index_of(place.0), place.1));
    let mut content = Html::default();
    for (number, ((step, device), modes)) in pipelines.iter().take(MOST_PIPELINES).enumerate() {
        let title = findings::place(step, *device);
        let figure = timeline(&title, modes)?;
        content.push(if number == 0 { figure } else { figure.folded(&title) });
    }
    content.push(left_out(MOST_PIPELINES, pipelines.len(), folder::RESULT));
    page.section("Copies and kernels, stream by stream", content);
    Ok(())
}

/// One trial of each mode on one axis: a title, then a row for each stream.
fn timeline(title: &str, modes: &Modes) -> io::Result<Html> {
    const TITLE_ROWS: f64 = 1.6;
    let end = |bars: &[TimelineBar]| bars.iter().map(|bar| bar.end_ms).fold(0.0, f64::max);
    let streams = |bars: &[TimelineBar]| {
        f64::from(bars.iter().map(|bar| bar.stream).max().unwrap_or(0).min(MOST_STREAMS - 1) + 1)
    };
    let length = modes.values().map(|bars| end(bars)).fold(0.0, f64::max).clamp(1e-3, 1e12) * 1.01;
    let rows = modes.values().map(|bars| streams(bars) + TITLE_ROWS).sum::<f64>() + 0.4;
    let svg = plot::canvas((rows * ROW_PIXELS) as u32 + 32, (0.0..length, " ms"), (0.0..rows, 0), |chart| {
        let area = chart.plotting_area();
        let mut top = rows;
        for (mode, bars) in modes {
            top -= TITLE_ROWS;
            let drawn: Vec<_> = bars.iter().filter(|bar| bar.stream < MOST_STREAMS).take(MOST_BARS).collect();
            let part = if drawn.len() < bars.len() {
                format!(" ({} of {} bars drawn)", drawn.len(), bars.len())
            } else {
                String::new()
            };
            let label = format!("{}: {} ms{part}", mode_name(mode), figures::round(end(bars)));
            let font = plot::font(RGBColor(0x1b, 0x23, 0x30), HPos::Left, VPos::Bottom);
            area.draw(&(EmptyElement::at((0.0, top)) + Text::new(label, (4, -1), font)))?;
            for stream in 0..streams(bars) as u32 {
                let label =
                    Text::new(format!("stream {stream}"), (-4, 0), plot::font(plot::FAINT, HPos::Right, VPos::Center));
                area.draw(&(EmptyElement::at((0.0, top - f64::from(stream) - 0.5)) + label))?;
            }
            for bar in drawn {
                let row = top - f64::from(bar.stream);
                // A pixel's gap parts one chunk from the next, and a pixel's width keeps a quick kernel in sight.
                let pixel = length / 900.0;
                let end_ms = (bar.end_ms - pixel).max(bar.start_ms + pixel);
                area.draw(&Rectangle::new(
                    [(bar.start_ms, row - 0.1), (end_ms, row - 0.9)],
                    activity_colour(bar.activity).filled(),
                ))?;
            }
            top -= streams(bars);
        }
        Ok(())
    })?;
    let keys = ACTIVITIES.map(|(activity, label)| (label, activity_colour(activity)));
    Ok(Html::from_iter([plot::caption(title, "one trial of each", keys), svg]).within("figure"))
}

fn activity_colour(activity: Activity) -> RGBColor {
    plot::colour(activity as usize)
}

fn mode_name(mode: &str) -> String {
    match mode {
        "serial_pageable" => "Serial, from pageable memory".into(),
        "serial" => "Serial, from pinned memory".into(),
        "streamed" => "Streamed, from pinned memory".into(),
        other => text::line(other).into(),
    }
}

struct PeerCopy {
    gbps: Option<f64>,
    direct: bool,
    mismatches: u64,
}

pub fn peer_copies(page: &mut Page, summary: &Summary) {
    let mut steps: IndexMap<&str, BTreeMap<(DeviceId, DeviceId), PeerCopy>> = IndexMap::new();
    for evidence in &summary.details {
        if let Detail::PeerCopy { to, gbps, direct, mismatches } = evidence.detail {
            let copy = PeerCopy { gbps: gbps.map(|Num(gbps)| gbps), direct, mismatches };
            steps.entry(&evidence.step).or_default().insert((evidence.device, to), copy);
        }
    }
    steps.sort_by_key(|_, copies| copies.values().all(|copy| copy.mismatches == 0 && copy.gbps.is_some()));
    let mut content: Html = steps.iter().take(MOST_MATRICES).map(|(step, copies)| matrix(step, copies)).collect();
    content.push(left_out(MOST_MATRICES, steps.len(), folder::RESULT));
    page.section("GPU to GPU", content);
}

fn matrix(step: &str, copies: &BTreeMap<(DeviceId, DeviceId), PeerCopy>) -> Html {
    let devices: BTreeSet<DeviceId> = copies.keys().flat_map(|&(from, to)| [from, to]).collect();
    let fastest = copies.values().filter_map(|copy| copy.gbps).fold(f64::MIN_POSITIVE, f64::max);
    let cell = |copy: &PeerCopy| match (copy.gbps, copy.mismatches) {
        (_, wrong @ 1..) => words(format!("{wrong} wrong")).within("span.rate fail"),
        (None, _) => words("no copy").within("span.rate fail"),
        (Some(gbps), _) => Html::trusted(format!(
            "<span class=\"rate\" style=\"background:rgba(37,99,201,{:.2})\">{}{}</span>",
            0.03 + 0.37 * (gbps / fastest).powi(2),
            figures::round(gbps),
            if copy.direct { "" } else { "*" },
        )),
    };
    let names: Vec<_> = std::iter::once("from ↓  to →".into()).chain(devices.iter().map(DeviceId::to_string)).collect();
    let rows = devices.iter().map(|&from| {
        let cells = devices.iter().map(|&to| copies.get(&(from, to)).map_or(words("·").within("span.faint"), cell));
        std::iter::once(words(from).within("span.faint")).chain(cells).collect()
    });
    let staged = if copies.values().all(|copy| copy.direct) { "" } else { " A copy marked * went through the host." };
    Html::from_iter([
        words(step).within("h3"),
        table(&names.iter().map(String::as_str).collect::<Vec<_>>(), rows).within("div.matrix"),
        words(format!("In GB/s; darker is faster.{staged}")).within("p.faint"),
    ])
}
