//! What is running now: a live line for each device on a terminal, or a sign of life in a log.

use std::collections::{BTreeMap, HashMap};
use std::time::Instant;

use console::{style, truncate_str};
use indexmap::IndexMap;

use super::fold;
use super::lines::{name_width, reading};
use super::sheet::pad;
use crate::model::{DeviceId, Event, Record};
use crate::report::{figures, findings, text};

const SPINNER: [char; 10] = ['⠋', '⠙', '⠹', '⠸', '⠼', '⠴', '⠦', '⠧', '⠇', '⠏'];

#[derive(Default)]
pub struct Board {
    /// Each planned step's number, counted from 1, and its devices.
    planned: HashMap<String, (usize, Vec<DeviceId>)>,
    name_width: usize,
    running: IndexMap<String, Running>,
    /// What is being done before step 1, and since when.
    preparing: Option<(&'static str, Instant)>,
}

struct Running {
    number: usize,
    started: Instant,
    devices: BTreeMap<DeviceId, Progress>,
}

#[derive(Default)]
struct Progress {
    /// When measuring began, and how many seconds it is to last.
    window: Option<(Instant, f64)>,
    /// The newest value of one of the step's own series.
    latest: Option<(String, f64)>,
    sample: Vec<Option<f64>>,
}

impl Board {
    pub fn observe(&mut self, record: &Record) {
        match &record.event {
            Event::Begin(_) => self.preparing = Some(("looking for devices", Instant::now())),
            Event::Plan(plan) => {
                self.preparing = Some(("trying the scenario's requirements", Instant::now()));
                let numbered = plan.steps.iter().zip(1..);
                self.planned =
                    numbered.map(|(step, number)| (step.name.clone(), (number, step.devices.clone()))).collect();
                self.name_width = name_width(plan);
            }
            Event::StepStarted { step } => {
                self.preparing = None;
                let (number, devices) = self.planned.get(step).cloned().unwrap_or_default();
                let devices = devices.into_iter().map(|device| (device, Progress::default())).collect();
                self.running.insert(step.clone(), Running { number, started: Instant::now(), devices });
            }
            Event::Measuring { step, device, seconds } => {
                self.update(step, *device, |progress| {
                    progress.window = seconds.map(|seconds| (Instant::now(), seconds))
                });
            }
            Event::Sample { step, device, values } => {
                self.update(step, *device, |progress| progress.sample.clone_from(values))
            }
            Event::Values { step, device, metric, values } => self.update(step, *device, |progress| {
                // Keeping to the first series stops the line from flickering between several.
                if let Some(value) =
                    values.last().filter(|_| progress.latest.as_ref().is_none_or(|(name, _)| name == metric))
                {
                    progress.latest = Some((metric.clone(), value.0));
                }
            }),
            Event::StepFinished(result) => drop(self.running.shift_remove(&result.step)),
            Event::End(_) => *self = Self::default(),
            _ => {}
        }
    }

    fn update(&mut self, step: &str, device: DeviceId, change: impl FnOnce(&mut Progress)) {
        if let Some(running) = self.running.get_mut(step) {
            change(running.devices.entry(device).or_default());
        }
    }

    /// Each running step on each of its devices. Only a step that has none shows as `host`.
    fn entries(&self) -> impl Iterator<Item = (&str, &Running, DeviceId, &Progress)> {
        static NOTHING: Progress = Progress { window: None, latest: None, sample: Vec::new() };
        self.running.iter().flat_map(|(step, running)| {
            let devices = running.devices.iter().filter(|(device, _)| **device != DeviceId::Host);
            let host = (&DeviceId::Host, running.devices.get(&DeviceId::Host).unwrap_or(&NOTHING));
            let alone = devices.clone().next().is_none().then_some(host);
            devices.chain(alone).map(move |(device, progress)| (step.as_str(), running, *device, progress))
        })
    }

    /// Lines that fit a terminal of this size, so that none wraps or scrolls out of reach of the next redraw.
    pub fn live(&self, width: usize, height: usize) -> Vec<String> {
        let mut lines: Vec<_> = self
            .entries()
            .map(|(step, running, device, progress)| {
                let elapsed = running.started.elapsed();
                let spinner = style(SPINNER[(elapsed.as_millis() / 100) as usize % SPINNER.len()]).cyan();
                let number = style(pad(&format!("{}/{}", running.number, self.planned.len()), 4)).dim();
                let name_width = self.name_width.min(width / 4);
                let name = pad(&text::shorten(&text::line(step), name_width.max(4)), name_width);
                let device = if device == DeviceId::Host { String::new() } else { device.to_string() };
                let cells = width.saturating_sub(name_width + 56).min(24);
                let time = match progress.left() {
                    Some((done, left)) => format!("{}{:>7} left", bar(done, cells), whole_seconds(left)),
                    None => format!("{:>7}", whole_seconds(elapsed.as_secs_f64())),
                };
                let line = format!("{spinner} {number} {name}  {device:4} {time}  {}", running.figures(progress));
                truncate_str(line.trim_end(), width.saturating_sub(1), "…").into_owned()
            })
            .collect();
        lines.extend(self.preparation().map(|line| truncate_str(&line, width.saturating_sub(1), "…").into_owned()));
        let room = height.saturating_sub(2).max(1);
        if lines.len() > room {
            let hidden = lines.drain(room - 1..).count();
            lines.push(truncate_str(&format!("  and {hidden} more"), width.saturating_sub(1), "").into_owned());
        }
        lines
    }

    pub fn signs_of_life(&self) -> String {
        let entries = self.entries().map(|(step, running, device, progress)| {
            let time = match progress.left() {
                Some((done, left)) => format!("{:.0}%, {} left", done * 100.0, whole_seconds(left)),
                None => format!("running for {}", whole_seconds(running.started.elapsed().as_secs_f64())),
            };
            (step, device, format!("{time}; {}", running.figures(progress)))
        });
        let lines = fold::groups(entries, |(step, _, said)| (*step, fold::shape(said))).into_iter().map(|group| {
            let name = pad(&text::line(group[0].0), self.name_width);
            let devices = findings::devices(group.iter().map(|(_, device, _)| *device));
            let said = fold::ranges(group.iter().map(|(.., said)| said));
            format!("...    {name}  {devices:4}  {}", said.trim_end_matches([' ', ';']))
        });
        lines.chain(self.preparation()).map(|line| line + "\n").collect()
    }

    /// Nothing in its first second, which is all that it usually takes.
    fn preparation(&self) -> Option<String> {
        let (activity, since) = self.preparing?;
        let seconds = since.elapsed().as_secs_f64();
        (seconds >= 1.0).then(|| format!("...    {activity}, for {}", whole_seconds(seconds)))
    }
}

impl Progress {
    /// The share that is done, and the seconds that are left.
    fn left(&self) -> Option<(f64, f64)> {
        let (began, seconds) = self.window.filter(|(_, seconds)| *seconds > 0.0)?;
        let elapsed = began.elapsed().as_secs_f64().min(seconds);
        Some((elapsed / seconds, seconds - elapsed))
    }
}

impl Running {
    /// A device's readings, after its own rate or else the newest figure of the command that uses it.
    fn figures(&self, progress: &Progress) -> String {
        let shown = |series, unit| reading(&progress.sample, series).map(|value| format!("{value:.0}{unit}"));
        let latest = progress.latest.as_ref().or_else(|| self.devices.get(&DeviceId::Host)?.latest.as_ref());
        let rate = latest.map(|(name, value)| match name.as_str() {
            "tflops" => format!("{} TFLOPS", figures::round(*value)),
            name => format!("{} {}", text::line(name), figures::round(*value)),
        });
        let is_burn = latest.is_some_and(|(name, _)| name == "tflops");
        let parts = [
            rate,
            shown("utilization_pct", "% busy").filter(|_| !is_burn),
            shown("power_w", " W"),
            shown("temperature_c", " °C"),
        ];
        parts.into_iter().flatten().collect::<Vec<_>>().join(", ")
    }
}

fn whole_seconds(seconds: f64) -> String {
    if seconds < 10.0 { format!("{seconds:.0} s") } else { text::duration(seconds) }
}

/// Nothing, where there is too little room for a bar to say anything.
fn bar(done: f64, cells: usize) -> String {
    if cells < 5 {
        return String::new();
    }
    let full = (done * cells as f64).round() as usize;
    format!(" {}{}", style("━".repeat(full)).cyan(), style("─".repeat(cells - full)).dim())
}
