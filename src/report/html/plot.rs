//! Draws inline SVG: a canvas in the page's style, and line plots with limits, marks and values on hover.

use std::collections::HashSet;
use std::io;
use std::ops::Range;

use plotters::coord::types::RangedCoordf64;
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};
use serde_json::{Value, json};

use super::page::{Html, words};
use crate::model::{DeviceId, Num, Status};
use crate::report::text;

/// Every figure has the same width and margins, so that axes line up down the page.
pub const WIDTH: u32 = 1072;
const LEFT: u32 = 64;
const RIGHT: u32 = 20;
const HEIGHT: u32 = 164;
const PIXELS: f64 = (WIDTH - LEFT - RIGHT) as f64;
/// A narrower gap in a line cannot be seen, and would only make the page larger.
const NARROWEST_GAP: f64 = 4.0 / PIXELS;
/// plotters cannot lay out an axis whose length overflows.
const LARGEST: f64 = 1e100;

pub const FAINT: RGBColor = RGBColor(0x66, 0x70, 0x85);
const RULE: RGBColor = RGBColor(0xe3, 0xe7, 0xed);
/// No red, which is kept for what failed.
const PALETTE: [RGBColor; 8] = [
    RGBColor(0x25, 0x63, 0xc9),
    RGBColor(0xe8, 0x86, 0x0c),
    RGBColor(0x12, 0x9a, 0x74),
    RGBColor(0x8b, 0x5c, 0xd6),
    RGBColor(0x1f, 0xb0, 0xd6),
    RGBColor(0x8c, 0x5a, 0x33),
    RGBColor(0xe0, 0x6f, 0xb4),
    RGBColor(0x8a, 0x9a, 0x1b),
];

pub type Chart<'a, 'b> = ChartContext<'a, SVGBackend<'b>, Cartesian2d<RangedCoordf64, RangedCoordf64>>;
pub type Drawn = Result<(), DrawingAreaErrorKind<io::Error>>;

pub fn colour(number: usize) -> RGBColor {
    PALETTE[number % PALETTE.len()]
}

pub fn device_colour(device: DeviceId) -> RGBColor {
    colour(device.index().unwrap_or(0) as usize)
}

/// The same tones as the style sheet's.
pub fn status_colour(status: Status) -> RGBColor {
    match status {
        Status::Fail => RGBColor(0xc0, 0x1f, 0x28),
        Status::Error => RGBColor(0x8a, 0x2f, 0xb0),
        Status::Warn => RGBColor(0x92, 0x5f, 0x00),
        Status::Pass | Status::Skip => FAINT,
    }
}

pub fn hex(RGBColor(red, green, blue): RGBColor) -> String {
    format!("#{red:02x}{green:02x}{blue:02x}")
}

pub fn font(colour: RGBColor, across: HPos, down: VPos) -> TextStyle<'static> {
    ("sans-serif", 14).into_font().color(&colour).pos(Pos::new(across, down))
}

/// Where a share of the x axis lies, as a share of the figure's width.
pub fn across(share: f64) -> f64 {
    (f64::from(LEFT) + share * PIXELS) / f64::from(WIDTH)
}

/// A chart with its axes drawn. Tick labels on x end with `x_unit`; y has about `y_ticks` of them.
pub fn canvas(
    height: u32,
    (x, x_unit): (Range<f64>, &str),
    (y, y_ticks): (Range<f64>, usize),
    draw: impl FnOnce(&mut Chart) -> Drawn,
) -> io::Result<Html> {
    let mut svg = String::new();
    let drawn = (|| {
        let area = SVGBackend::with_string(&mut svg, (WIDTH, height)).into_drawing_area();
        let mut builder = ChartBuilder::on(&area);
        builder.margin_top(10).margin_right(RIGHT).x_label_area_size(22).y_label_area_size(LEFT);
        let mut chart = builder.build_cartesian_2d(x, y)?;
        chart
            .configure_mesh()
            .max_light_lines(0)
            .bold_line_style(RULE.mix(0.7))
            .axis_style(RULE)
            .set_all_tick_mark_size(4)
            .label_style(("sans-serif", 14).into_font().color(&FAINT))
            .x_labels(12)
            .y_labels(y_ticks)
            .x_label_formatter(&|x| format!("{}{x_unit}", tick(*x)))
            .y_label_formatter(&|y| tick(*y))
            .draw()?;
        draw(&mut chart)?;
        area.present()
    })();
    drawn.map_err(io::Error::other)?;
    Ok(Html::trusted(svg))
}

fn tick(value: f64) -> String {
    if value == 0.0 || (1e-4..1e7).contains(&value.abs()) { Num(value).to_string() } else { format!("{value:.2e}") }
}

/// A figure's title, with a key to its colours.
pub fn caption<'a>(title: &str, unit: &str, keys: impl IntoIterator<Item = (&'a str, RGBColor)>) -> Html {
    let title = Html::from_iter([words(title), Html::trusted(" "), words(unit).within("span.faint")]).within("strong");
    let keys = keys.into_iter().map(|(label, colour)| {
        Html::trusted(format!(
            "<span><span class=\"key\" style=\"background:{}\"></span>{}</span>",
            hex(colour),
            words(label)
        ))
    });
    std::iter::once(title).chain(keys).collect::<Html>().within("figcaption")
}

/// The least and the greatest value over a stretch of the x axis, each as `(x, value)`.
#[derive(Clone, Copy)]
pub struct Stretch {
    pub low: (f64, f64),
    pub high: (f64, f64),
    pub after_gap: bool,
}

pub struct Line {
    pub label: String,
    pub colour: RGBColor,
    pub stretches: Vec<Stretch>,
}

/// A dashed level over a part of the x axis.
pub struct Limit {
    pub over: (f64, f64),
    pub value: f64,
    pub label: String,
    pub status: Status,
}

/// Something that happened at one point of the x axis.
pub struct Mark {
    pub at: f64,
    pub label: String,
    pub status: Status,
}

pub enum Axis {
    /// Seconds since a moment, which is given in milliseconds of Unix time. The y axis starts at zero.
    Time { started_ms: u64 },
    /// The number of each value.
    Count,
}

pub struct Plot<'a> {
    pub title: &'a str,
    pub unit: &'a str,
    pub axis: Axis,
    /// The end of the x axis.
    pub length: f64,
    pub lines: Vec<Line>,
    pub limits: Vec<Limit>,
    /// Parts of the x axis to shade.
    pub bands: &'a [((f64, f64), Status)],
    pub marks: &'a [Mark],
}

impl Plot<'_> {
    pub fn render(&self) -> io::Result<Html> {
        let (per_unit, unit) = match self.axis {
            Axis::Count => (1.0, ""),
            Axis::Time { .. } if self.length < 300.0 => (1.0, " s"),
            Axis::Time { .. } if self.length < 5.0 * 3600.0 => (60.0, " min"),
            Axis::Time { .. } if self.length < 5.0 * 86_400.0 => (3600.0, " h"),
            Axis::Time { .. } => (86_400.0, " d"),
        };
        let (x, y) = (0.0..self.length / per_unit, self.y_range());
        let svg = canvas(HEIGHT, (x, unit), (y.clone(), 5), |chart| {
            let place = |(x, value): (f64, f64)| (x / per_unit, value.clamp(y.start, y.end));
            for &((from, to), status) in self.bands {
                let shade = if status > Status::Pass { status_colour(status).mix(0.05) } else { FAINT.mix(0.05) };
                chart
                    .plotting_area()
                    .draw(&Rectangle::new([place((from, y.end)), place((to, y.start))], shade.filled()))?;
            }
            self.lines.iter().try_for_each(|line| self.draw_line(chart, line, &place))?;
            self.draw_limits(chart, &y, &place)?;
            self.draw_marks(chart, &y, &place)
        })?;
        let caption = caption(self.title, self.unit, self.lines.iter().map(|line| (line.label.as_str(), line.colour)));
        let hover = text::html(&self.hover().to_string());
        Ok(Html::trusted(format!("<figure data-plot=\"{hover}\">{caption}{svg}</figure>\n")))
    }

    /// It holds every value, and each limit that was missed or is near enough not to flatten the lines.
    fn y_range(&self) -> Range<f64> {
        let bounds = |values: &mut dyn Iterator<Item = f64>| {
            let values = values.map(|value| value.clamp(-LARGEST, LARGEST));
            values.fold((LARGEST, -LARGEST), |(low, high), value| (low.min(value), high.max(value)))
        };
        let values =
            self.lines.iter().flat_map(|line| &line.stretches).flat_map(|stretch| [stretch.low.1, stretch.high.1]);
        let zero = matches!(self.axis, Axis::Time { .. }).then_some(0.0);
        let (low, high) = bounds(&mut values.chain(zero));
        let near = (low - (high - low))..=(high + (high - low));
        let limits = self.limits.iter().filter(|limit| limit.status > Status::Pass || near.contains(&limit.value));
        let (low, high) = bounds(&mut limits.map(|limit| limit.value).chain([low, high]));
        let size = low.abs().max(high.abs());
        let room = if size < 1e-12 { 1.0 } else { (high - low).max(size / 50.0) * 0.12 };
        (if low == 0.0 { low } else { low - room })..high + room
    }

    fn draw_line(&self, chart: &Chart, line: &Line, place: &dyn Fn((f64, f64)) -> (f64, f64)) -> Drawn {
        let joined = |before: &Stretch, after: &Stretch| {
            let gap = after.low.0.min(after.high.0) - before.low.0.max(before.high.0);
            !after.after_gap || gap < self.length * NARROWEST_GAP
        };
        for piece in line.stretches.chunk_by(joined) {
            let in_order =
                |&Stretch { low, high, .. }: &Stretch| if low.0 <= high.0 { [low, high] } else { [high, low] };
            let mut points: Vec<_> = piece.iter().flat_map(in_order).map(place).collect();
            points.dedup_by_key(|point| chart.backend_coord(point));
            match points[..] {
                [only] => chart.plotting_area().draw(&Circle::new(only, 2, line.colour.filled()))?,
                _ => chart.plotting_area().draw(&PathElement::new(points, line.colour.stroke_width(2)))?,
            }
        }
        Ok(())
    }

    fn draw_limits(&self, chart: &Chart, y: &Range<f64>, place: &dyn Fn((f64, f64)) -> (f64, f64)) -> Drawn {
        let (mut drawn, mut named) = (HashSet::new(), HashSet::new());
        let mut labels = Labels::default();
        for limit in self.limits.iter().filter(|limit| y.contains(&limit.value)) {
            let ends = [limit.over.0, limit.over.1].map(|x| place((x, limit.value)));
            let [left, right] = ends.map(|end| chart.backend_coord(&end));
            if !drawn.insert((left, right)) {
                continue;
            }
            let colour = status_colour(limit.status);
            // The style sheet dashes the lines that have this opacity, which plotters would do with a line for each dash.
            chart.plotting_area().draw(&PathElement::new(ends, colour.mix(0.875)))?;
            let left = right.0 - Labels::width(&limit.label);
            if !named.contains(&limit.label) && labels.fits(left, right.1, &limit.label) {
                named.insert(&limit.label);
                chart.plotting_area().draw(&Text::new(
                    limit.label.as_str(),
                    ends[1],
                    font(colour, HPos::Right, VPos::Bottom),
                ))?;
            }
        }
        Ok(())
    }

    fn draw_marks(&self, chart: &Chart, y: &Range<f64>, place: &dyn Fn((f64, f64)) -> (f64, f64)) -> Drawn {
        let mut labels = Labels::default();
        for mark in self.marks {
            let (top, colour) = (place((mark.at, y.end)), status_colour(mark.status));
            let bottom = place((mark.at, y.start));
            chart.plotting_area().draw(&PathElement::new([top, bottom], colour.mix(0.6)))?;
            let (x, _) = chart.backend_coord(&top);
            let (left, side, shift) = match mark.at > self.length * 0.8 {
                true => (x - Labels::width(&mark.label), HPos::Right, -4),
                false => (x, HPos::Left, 4),
            };
            if mark.status > Status::Pass && labels.fits(left, 0, &mark.label) {
                let label = Text::new(mark.label.clone(), (shift, -2), font(colour, side, VPos::Bottom));
                chart.plotting_area().draw(&(EmptyElement::at(bottom) + label))?;
            }
        }
        Ok(())
    }

    /// What `hover.js` reads.
    fn hover(&self) -> Value {
        // Whole numbers are written without `.0`, and others with the digits that people are shown.
        let short = |value: f64| serde_json::from_str(&Num(value).to_string()).unwrap_or(Value::Null);
        let lines = self.lines.iter().filter(|line| !line.stretches.is_empty()).map(|line| {
            let points = line.stretches.iter().map(|&Stretch { low, high, .. }| {
                let range = (high.1 != low.1).then_some(high.1);
                [(low.0 + high.0) / 2.0, low.1].into_iter().chain(range).map(short).collect::<Value>()
            });
            let steps = line.stretches.windows(2).filter(|pair| !pair[1].after_gap).map(|pair| pair[1].low.0 - pair[0].low.0);
            let reach = short(steps.fold(0.0, f64::max) / 2.0);
            json!({"label": line.label, "colour": hex(line.colour), "reach": reach, "points": points.collect::<Value>()})
        });
        json!({
            "started": match self.axis { Axis::Time { started_ms } => Some(started_ms), Axis::Count => None },
            "from": 0, "to": self.length, "left": across(0.0), "right": across(1.0), "unit": self.unit,
            "lines": lines.collect::<Value>(),
            "marks": self.marks.iter().map(|mark| json!([short(mark.at), mark.label])).collect::<Value>(),
        })
    }
}

/// The places that labels have taken, so that none is written over another.
#[derive(Default)]
struct Labels(Vec<(Range<i32>, i32)>);

impl Labels {
    fn width(label: &str) -> i32 {
        6 * label.chars().count() as i32 + 8
    }

    fn fits(&mut self, left: i32, y: i32, label: &str) -> bool {
        let span = left..left + Self::width(label);
        let clashes =
            |(taken, at): &(Range<i32>, i32)| taken.start < span.end && span.start < taken.end && (at - y).abs() < 12;
        let fits = left >= LEFT as i32 && !self.0.iter().any(clashes);
        self.0.extend(fits.then_some((span, y)));
        fits
    }
}
