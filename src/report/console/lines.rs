//! The lines that stay on the console as a run goes: its heading, finished steps, notes and readings.

use std::collections::{HashMap, HashSet};
use std::time::SystemTime;

use console::{measure_text_width, style};
use indexmap::IndexMap;

use super::fold;
use super::sheet::{Sheet, colour, label, pad};
use crate::model::{Backend, DeviceId, Header, Machine, PlanRecord, RUN_STEP, Status, StepResult, telemetry};
use crate::report::figures::{self, Row};
use crate::report::{findings, text};

/// Longer names push their own line out, and not every other.
const WIDEST_NAME: usize = 28;
const READINGS_PER_HEADER: usize = 40;
const READINGS: [(&str, &str); 7] = [
    ("utilization_pct", "busy %"),
    ("memory_used_mib", "used MiB"),
    ("process_memory_mib", "process MiB"),
    ("power_w", "power W"),
    ("temperature_c", "temp °C"),
    ("sm_clock_mhz", "SM MHz"),
    ("memory_clock_mhz", "mem MHz"),
];

#[derive(Default)]
pub struct Lines {
    kinds: HashMap<String, String>,
    name_width: usize,
    models: HashMap<DeviceId, String>,
    xids: HashSet<(DeviceId, u64)>,
    readings: usize,
    last_rows: HashMap<DeviceId, String>,
}

/// The width of the column of step names.
pub fn name_width(plan: &PlanRecord) -> usize {
    plan.steps.iter().map(|step| measure_text_width(&step.name)).max().unwrap_or(0).min(WIDEST_NAME)
}

/// One series of a telemetry sample.
pub fn reading(values: &[Option<f64>], series: &str) -> Option<f64> {
    *values.get(telemetry::SERIES.iter().position(|metric| metric.name == series)?)?
}

impl Lines {
    pub fn heading(&mut self, sheet: &mut Sheet, header: &Header, plan: &PlanRecord, machine: &Machine) {
        self.kinds = plan.steps.iter().map(|step| (step.name.clone(), step.kind.clone())).collect();
        self.name_width = name_width(plan);
        let title = text::line(if plan.name.is_empty() { &header.scenario } else { &plan.name });
        let versions =
            [("runplan", Some(&header.version)), ("driver", machine.driver.as_ref()), ("CUDA", machine.cuda.as_ref())];
        let versions: Vec<_> =
            versions.iter().filter_map(|(name, version)| Some(format!("{name} {}", (*version)?))).collect();
        let versions = format!("({})", text::line(&versions.join(", ")));
        sheet.line("", format!("{} on {} {}", style(title).bold(), text::line(&header.host), style(versions).dim()));
        let mut models: IndexMap<String, Vec<DeviceId>> = IndexMap::new();
        for device in &machine.devices {
            let memory = device.memory_mib.map(|mib| format!(", {} GiB", figures::round(mib as f64 / 1024.0)));
            let power = device.power_limit_w.map(|watts| format!(", {watts:.0} W"));
            let model =
                format!("{}{}{}", text::line(&device.name), memory.unwrap_or_default(), power.unwrap_or_default());
            self.models.insert(device.id, device.name.clone());
            models.entry(model).or_default().push(device.id);
        }
        for (model, devices) in models {
            sheet.line("", format!("{}: {model}", findings::devices(devices)));
        }
        if machine.backend == Some(Backend::Cpu) {
            sheet.line("", colour(Status::Warn).apply_to("Testing the CPU, and no GPU."));
        }
        sheet.gap();
    }

    pub fn step(&self, sheet: &mut Sheet, result: &StepResult, seconds: Option<f64>) {
        let kind = self.kinds.get(&result.step).map_or("", String::as_str);
        let mut rows = figures::rows(kind, result);
        if rows.len() > 1
            && rows
                .iter()
                .all(|row| row.status == Status::Skip && row.figures.is_empty() && row.remark == rows[0].remark)
        {
            rows.truncate(1);
            rows[0].device = DeviceId::Host;
        }
        let name = pad(&text::line(&result.step), self.name_width);
        let time = style(format!("{:>7}", seconds.map(text::duration).unwrap_or_default())).dim();
        // The numbers in any other remark are part of a check or a message, and have no range.
        let remark = |row: &Row| if row.status == Status::Pass { fold::shape(&row.remark) } else { row.remark.clone() };
        let alike = |row: &Row| (row.status, self.models.get(&row.device), fold::shape(&row.figures), remark(row));
        let groups = fold::groups(rows, alike);
        let devices = |rows: &[Row]| findings::devices(rows.iter().map(|row| row.device));
        // Room for `gpu0-2,4-7` keeps the columns of all steps in line when one GPU stands out.
        let usual = if self.models.len() < fold::LEAST_FOLDED { "gpu0" } else { "gpu0-2,4-7" };
        let width = groups.iter().map(|rows| devices(rows).len()).fold(usual.len(), usize::max);
        for rows in groups {
            let status = rows[0].status;
            let figures = fold::ranges(rows.iter().map(|row| &row.figures));
            let remark = fold::ranges(rows.iter().map(|row| &row.remark));
            let tone = colour(if status > Status::Pass { status } else { Status::Skip });
            let said = match (figures.is_empty(), remark.is_empty()) {
                (_, true) => figures,
                (true, false) => tone.apply_to(remark).to_string(),
                (false, false) => format!("{figures}; {}", tone.apply_to(remark)),
            };
            sheet.line(format!("{}{name}  {:width$} {time}  ", label(status), devices(&rows)), said);
        }
    }

    pub fn note(&self, sheet: &mut Sheet, step: &str, note: &str) {
        let subject = if step == RUN_STEP { String::new() } else { format!("{}: ", text::line(step)) };
        sheet.line(format!("{}   ", style("note").cyan()), format!("{subject}{}", text::line(note)));
    }

    /// Once for each device and code, since a broken GPU repeats itself.
    pub fn xid(&mut self, sheet: &mut Sheet, device: DeviceId, code: u64) {
        if self.xids.insert((device, code)) {
            self.note(sheet, RUN_STEP, &format!("{device} raised Xid {code}"));
        }
    }

    pub fn reading(&mut self, sheet: &mut Sheet, time: SystemTime, device: DeviceId, values: &[Option<f64>]) {
        let cells = READINGS.map(|(series, title)| {
            let cell = reading(values, series).map_or("-".into(), |value| format!("{value:.0}"));
            format!("{cell:>width$}", width = title.chars().count())
        });
        let time = humantime::format_rfc3339_millis(time).to_string();
        let row = format!("{}  {device:4}  {}", &time["2000-01-01T".len()..][.."00:00:00.0".len()], cells.join("  "));
        // A step is sampled as it starts and again as it starts to measure, often in the same instant.
        if self.last_rows.insert(device, row.clone()).as_ref() == Some(&row) {
            return;
        }
        if self.readings.is_multiple_of(READINGS_PER_HEADER) {
            let titles = READINGS.map(|(_, title)| title).join("  ");
            sheet.whole_line("", style(format!("time (UTC)  GPU   {titles}")).bold());
        }
        self.readings += 1;
        sheet.whole_line("", row);
    }
}
