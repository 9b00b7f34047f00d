//! `runplan compare`: runs side by side, with what changed in the machine, the checks and the figures.

use std::collections::{BTreeMap, HashSet};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use console::{measure_text_width, style};
use indexmap::IndexMap;

use super::console::sheet::{colour, pad};
use super::findings::{self, Outcome};
use super::fleet::{self, Manifest, Node};
use super::population::{self, Group, Population};
use super::{FolderError, Summary, figures, outliers, text};
use crate::model::{Better, DeviceId, Exit, Status, median, quantile, telemetry};

/// With more columns than this, each figure's spread is shown instead.
const MOST_COLUMNS: usize = 6;
const MOST_ROWS: usize = 200;
/// One device gets a row of its own if its figure moved by this share.
const NOTABLE: f64 = 0.05;
const LONGEST_CELL: usize = 60;
const ABSENT: &str = "-";

type Rows = Vec<Vec<String>>;

/// A run, or all the nodes of a fleet.
#[derive(Default)]
struct Column {
    name: String,
    verdict: String,
    /// Versions, settings and vars, by name.
    facts: IndexMap<String, String>,
    /// The checks that did not pass, by name.
    checks: IndexMap<String, Status>,
}

#[derive(Default)]
struct Comparison {
    columns: Vec<Column>,
    population: Population,
    /// For each member of the population, its column and what goes before its rows' names there.
    seats: Vec<(usize, String)>,
}

pub fn compare(dirs: &[PathBuf]) -> Result<Exit, FolderError> {
    let mut comparison = Comparison::default();
    for dir in dirs {
        comparison.read(dir, dirs.len() == 1)?;
    }
    match io::stdout().write_all(comparison.render().as_bytes()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(FolderError(format!("cannot print: {error}"))),
        _ => Ok(Exit::Pass),
    }
}

impl Comparison {
    /// A fleet that stands alone has a column for each node. Beside others, it has one.
    fn read(&mut self, dir: &Path, is_alone: bool) -> Result<(), FolderError> {
        let name = dir.components().collect::<PathBuf>().to_string_lossy().into_owned();
        if !fleet::is_fleet(dir) {
            let (mut summary, outcome) = population::read(dir);
            outcome?;
            let Outcome { word, status, counts, .. } = Outcome::of(&summary);
            let (title, header) = (summary.title(), &summary.header);
            let when = header.started.get(..16).unwrap_or_default().replace('T', " ");
            let context = text::line(&format!("{title} on {}, {when} UTC: {counts}", header.host)).into_owned();
            self.open(&name, format!("{}  {context}", colour(status).apply_to(word)));
            self.add(&name, "", &mut summary);
            return Ok(());
        }
        let manifest = Manifest::read(dir)?;
        if manifest.nodes.is_empty() {
            return Err(FolderError(format!("{} holds a fleet in which no node was run", dir.display())));
        }
        if !is_alone {
            self.open(&name, String::new());
        }
        let mut passed = 0;
        fleet::read_nodes(
            &manifest,
            |name, entry| Node::read(dir, name, entry),
            |mut node| {
                passed += usize::from(!node.status().is_bad());
                if is_alone {
                    self.open(
                        &node.name,
                        format!("{}  {}", colour(node.status()).apply_to(node.status()), node.headline()),
                    );
                    self.add(&node.name, "", &mut node.summary);
                } else {
                    self.add(&format!("{name}/{}", node.name), &format!("{} ", node.name), &mut node.summary);
                }
            },
        );
        if let Some(column) = self.columns.last_mut().filter(|_| !is_alone) {
            column.verdict = format!("{passed} of {} passed", text::count(manifest.nodes.len(), "node"));
        }
        Ok(())
    }

    fn open(&mut self, name: &str, verdict: String) {
        self.columns.push(Column { name: cell(name), verdict, ..Column::default() });
    }

    /// Adds a run to the last column.
    fn add(&mut self, name: &str, prefix: &str, summary: &mut Summary) {
        self.seats.push((self.columns.len() - 1, prefix.into()));
        self.population.add(name, summary);
        let column = self.columns.last_mut().expect("a column was opened");
        column.facts.extend(facts(summary).into_iter().map(|(name, value)| (format!("{prefix}{name}"), value)));
        for (step, verdict) in summary.checks().filter(|(_, verdict)| verdict.status > Status::Pass) {
            let place = findings::place(step, verdict.device);
            column.checks.insert(format!("{prefix}{place}: {}", verdict.check), verdict.status);
        }
    }

    fn render(&self) -> String {
        let mut out = String::new();
        let runs = self.columns.iter().map(|column| vec![column.name.clone(), column.verdict.clone()]);
        section(&mut out, &["Run", "Verdict"], runs.collect(), "");
        let beside = |titles: &[&'static str]| -> Vec<&str> {
            titles.iter().copied().chain(self.columns.iter().map(|column| column.name.as_str())).collect()
        };
        if (2..=MOST_COLUMNS).contains(&self.columns.len()) {
            let facts = changes(self.columns.iter().map(|column| &column.facts), |value| cell(value));
            section(
                &mut out,
                &beside(&["Machine and scenario"]),
                facts,
                "Nothing changed in the machine or the scenario.",
            );
            let checks = changes(self.columns.iter().map(|column| &column.checks), |status| {
                colour(*status).apply_to(status).to_string()
            });
            section(&mut out, &beside(&["Checks that did not pass"]), checks, "");
            section(
                &mut out,
                &beside(&["Step", "Figure", "Device"]),
                self.side_by_side(),
                "There is no figure to compare.",
            );
        } else {
            let titles = ["Step", "Figure", "Model", "Count", "Min", "Median", "Max"];
            section(&mut out, &titles, self.shown_groups().map(spread).collect(), "There is no figure to compare.");
            let differences = outliers::differences(&self.population.members).into_iter().map(|difference| {
                vec![cell(&self.population.members[difference.member as usize].name), difference.describe()]
            });
            section(&mut out, &["Set up unlike the rest", ""], differences.collect(), "");
        }
        let found = outliers::find(&self.population).into_iter().map(|((member, device), figures)| {
            let more = if figures.len() > 1 { format!(", and {} more", figures.len() - 1) } else { String::new() };
            vec![cell(&self.population.place(member, device)), figures[0].describe(&self.population) + &more]
        });
        let none = match self.population.groups.iter().any(|group| group.samples.len() >= outliers::FEWEST) {
            true => "No outliers.".into(),
            false => format!("Outliers need {} devices of one model that did the same work.", outliers::FEWEST),
        };
        section(&mut out, &["Outliers", ""], found.collect(), &none);
        out
    }

    /// What is judged for outliers, a burn's power, and a command's own metrics.
    fn shown_groups(&self) -> impl Iterator<Item = &Group> {
        // Runs with other parameters are in groups of their own, and a zero there is news beside a figure here.
        let not_zero =
            self.population.groups.iter().filter(|group| group.samples.iter().any(|sample| sample.value != 0.0));
        let not_zero: HashSet<_> = not_zero.map(|group| (&group.step, &group.metric)).collect();
        self.population.groups.iter().filter(move |group| {
            let name = group.metric.trim_end_matches(".mean");
            let is_own_series = name != group.metric && telemetry::metric(name).is_none();
            let is_shown = outliers::is_judged(group) || is_own_series || (group.kind == "matmul" && name == "power_w");
            is_shown && not_zero.contains(&(&group.step, &group.metric))
        })
    }

    /// For each figure, the median over the devices, and then each device that moved.
    fn side_by_side(&self) -> Rows {
        type Devices<'a> = BTreeMap<(&'a str, DeviceId), Vec<Option<f64>>>;
        let mut figures: IndexMap<(&str, &str), (&Group, Devices)> = IndexMap::new();
        for group in self.shown_groups() {
            let (_, devices) = figures.entry((&group.step, &group.metric)).or_insert((group, Devices::new()));
            for sample in &group.samples {
                let (column, prefix) = &self.seats[sample.member as usize];
                let values = devices.entry((prefix, sample.device)).or_insert_with(|| vec![None; self.columns.len()]);
                values[*column] = Some(sample.value);
            }
        }
        let mut rows = Vec::new();
        for ((step, metric), (group, devices)) in figures {
            let medians: Vec<_> = (0..self.columns.len())
                .map(|column| median(devices.values().filter_map(|values| values[column])))
                .collect();
            let place = |(prefix, device): &(&str, DeviceId)| format!("{prefix}{device}");
            let only = devices.keys().next().filter(|_| devices.len() == 1);
            let labels = [cell(step), cell(metric), only.map_or("median".into(), place)];
            rows.push(labels.into_iter().chain(values(group, &medians)).collect());
            // Whatever moved with the median is not news.
            let has_moved = |own: &Vec<Option<f64>>| {
                let ratio = |values: &[Option<f64>], column: usize| Some(values[column]? / values[0]?);
                let apart = |column| Some((ratio(own, column)? / ratio(&medians, column)? - 1.0).abs() >= NOTABLE);
                (1..own.len()).any(|column| apart(column) == Some(true))
            };
            for (device, own) in devices.iter().filter(|(_, own)| has_moved(own)).take(8) {
                rows.push(
                    [String::new(), String::new(), place(device)].into_iter().chain(values(group, own)).collect(),
                );
            }
        }
        rows
    }
}

fn facts(summary: &Summary) -> Vec<(String, String)> {
    let Summary { header, machine, plan, .. } = summary;
    let mut sources = flate2::Crc::new();
    plan.sources.iter().for_each(|source| sources.update(source.text.as_bytes()));
    let whole = [
        ("scenario", (!plan.name.is_empty()).then(|| format!("{} ({:08x})", plan.name, sources.sum()))),
        ("runplan", Some(header.version.clone())),
        ("kernel", Some(machine.kernel.clone())),
        ("driver", machine.driver.clone()),
        ("CUDA", machine.cuda.clone()),
    ];
    let mut facts: Vec<_> = whole.into_iter().map(|(name, value)| (name.to_owned(), value)).collect();
    facts.extend(plan.vars.iter().map(|(name, value)| (format!("var {name}"), Some(value.to_string()))));
    for device in &machine.devices {
        let identity = [("model", Some(device.name.clone())), ("UUID", Some(device.uuid.clone()))];
        let settings = identity.into_iter().chain(outliers::device_settings(device));
        facts.extend(settings.map(|(name, value)| (format!("{} {name}", device.id), value)));
    }
    facts.into_iter().filter_map(|(name, value)| Some((name, value.filter(|value| !value.is_empty())?))).collect()
}

/// A row for each name whose value is not the same in every column.
fn changes<'a, T: PartialEq + 'a>(
    columns: impl Iterator<Item = &'a IndexMap<String, T>> + Clone,
    show: impl Fn(&T) -> String,
) -> Rows {
    let names: indexmap::IndexSet<_> = columns.clone().flat_map(IndexMap::keys).collect();
    let row = |name: &String| {
        let values: Vec<_> = columns.clone().map(|column| column.get(name)).collect();
        let shown = values.iter().map(|value| value.map_or(ABSENT.into(), &show));
        values.iter().any(|value| *value != values[0]).then(|| [cell(name)].into_iter().chain(shown).collect())
    };
    names.into_iter().filter_map(row).collect()
}

/// Each value, with its change from the first.
fn values(group: &Group, values: &[Option<f64>]) -> Vec<String> {
    let show = |(column, value): (usize, &Option<f64>)| {
        let Some(value) = *value else { return ABSENT.to_owned() };
        let shown = cell(format!("{} {}", figures::round(value), group.unit).trim_end());
        // A percentage changes by points: a droop that goes from 0.01% to 2% has not grown 200 times worse.
        let in_points = group.unit == "%";
        let Some(first) = values[0].filter(|first| column > 0 && (in_points || *first != 0.0)) else { return shown };
        let (whole, unit) = if in_points { (100.0, " points") } else { (first.abs(), "%") };
        let change = (value - first) / whole;
        let is_worse = match group.better {
            Better::Higher => change <= -NOTABLE,
            Better::Lower => change >= NOTABLE,
            Better::Neither => false,
        };
        let shown = format!("{shown} ({:+.1}{unit}{})", 100.0 * change, if is_worse { ", worse" } else { "" });
        if is_worse { colour(Status::Warn).apply_to(shown).to_string() } else { shown }
    };
    values.iter().enumerate().map(show).collect()
}

fn spread(group: &Group) -> Vec<String> {
    let values = group.sorted_values();
    let [least, median, most] = [0.0, 0.5, 1.0].map(|share| figures::round(quantile(&values, share)));
    let median = cell(&format!("{median} {}", group.unit));
    vec![cell(&group.step), cell(&group.metric), cell(&group.model), values.len().to_string(), least, median, most]
}

fn cell(content: &str) -> String {
    text::shorten(&text::line(content), LONGEST_CELL).into()
}

/// A table and a gap. With no rows there is `otherwise`, if it says anything.
fn section(out: &mut String, titles: &[&str], mut rows: Rows, otherwise: &str) {
    if rows.is_empty() {
        out.extend((!otherwise.is_empty()).then(|| format!("{otherwise}\n\n")));
        return;
    }
    let left_out = rows.len().saturating_sub(MOST_ROWS);
    rows.truncate(MOST_ROWS);
    rows.insert(0, titles.iter().map(|title| style(title).bold().to_string()).collect());
    let width = |column: usize| rows.iter().map(|row| measure_text_width(&row[column])).max().unwrap_or_default();
    let widths: Vec<_> = (0..titles.len()).map(width).collect();
    for row in &rows {
        let line: String = row.iter().zip(&widths).map(|(cell, width)| pad(cell, width + 2)).collect();
        out.extend([line.trim_end(), "\n"]);
    }
    out.extend((left_out > 0).then(|| format!("and {left_out} more\n")));
    out.push('\n');
}
