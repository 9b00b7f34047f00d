//! A fleet's `report.html`: the worst nodes first, then the outliers, then the distribution of each metric.

use std::collections::HashMap;
use std::io::{self, Write};

use indexmap::IndexMap;

use super::{FLEET_STEP, Merged, NODES, Node, OUTLIERS};
use crate::model::{Better, Status, quantile, telemetry};
use crate::report::html::page::{Html, Page, badge, code, facts, left_out, prose, table, words};
use crate::report::html::{self, plot};
use crate::report::population::Group;
use crate::report::{figures, findings, folder, outliers, text};

/// These bound the page's size. The CSV files and the nodes' own pages have the rest.
const MOST_NODES: usize = 2000;
const MOST_DETAILED: usize = 40;
const MOST_FINDINGS: usize = 3;
const MOST_OUTLIERS: usize = 200;
const MOST_GROUPS: usize = 1500;
const BINS: usize = 48;

pub fn write(merged: &Merged, out: &mut dyn Write) -> io::Result<()> {
    let (word, status) = merged.word();
    let mut page = Page::new(&format!("{word}: {}", merged.title()));
    page.banner(status, word, &merged.title(), banner(merged));
    let nodes = merged.worst_first();
    let (bad, good) = nodes.split_at(nodes.partition_point(|node| node.status().is_bad()));
    let details = bad.iter().take(MOST_DETAILED).map(|node| details(node));
    page.section("Nodes that did not pass", [node_table(bad)].into_iter().chain(details).collect());
    page.section("Outliers", outlier_table(merged));
    page.section("Set up unlike the rest", difference_table(merged));
    page.section("Distributions", distributions(merged));
    let (warned, clean) = good.split_at(good.partition_point(|node| node.status() == Status::Warn));
    let passed = [(warned, "with warnings"), (clean, "with no warning")]
        .map(|(nodes, how)| node_table(nodes).folded(&format!("{} {how}", text::count(nodes.len(), "node"))));
    page.section("Nodes that passed", Html::from_iter(passed));
    let run = &merged.manifest.run;
    let command: Vec<_> = run.args.iter().map(|word| text::shell_word(word)).collect();
    let command = prose(&format!("runplan {}", command.join(" "))).within("code");
    page.section(
        "To repeat this run",
        facts([("Command", command), ("Run", code(&run.run_id)), ("runplan", words(&run.version))]),
    );
    page.write(out)
}

fn banner(merged: &Merged) -> Html {
    let mut models: IndexMap<&str, usize> = IndexMap::new();
    for device in merged.nodes.iter().flat_map(|node| &node.summary.machine.devices) {
        *models.entry(&device.name).or_default() += 1;
    }
    let started = merged.manifest.run.started.split('.').next().unwrap_or_default().replace('T', " ");
    let context: Vec<_> =
        models.iter().map(|(name, number)| format!("{number} × {name}")).chain([format!("{started} UTC")]).collect();
    Html::from_iter([
        words(merged.counts()).within("strong").within("p"),
        words(merged.caveats().join(" ")).within("p"),
        words(context.join(" · ")).within("p.faint"),
    ])
}

/// The node's name, as a link to its own page if it has one.
fn link(node: &Node) -> Html {
    let name = text::html(&node.name);
    let link = if node.has_reports { format!("<a href=\"{NODES}/{name}/{}\">{name}</a>", folder::PAGE) } else { name };
    Html::trusted(link).within("span.nowrap")
}

fn node_table(nodes: &[&Node]) -> Html {
    let rows = nodes.iter().take(MOST_NODES).map(|node| {
        let cause = node.worst().and_then(|(_, verdict)| verdict.cause).map_or("", |cause| cause.part());
        vec![badge(node.status()), link(node), words(node.headline()), words(cause)]
    });
    Html::from_iter([
        table(&["Status", "Node", "Why", "Likely cause"], rows),
        left_out(MOST_NODES, nodes.len(), folder::RESULT),
    ])
}

fn details(node: &Node) -> Html {
    // A node that sent nothing has no more to say than its row, unless its job left some output.
    if node.summary.checks().all(|(step, verdict)| step == FLEET_STEP && !verdict.message.contains('\n')) {
        return Html::default();
    }
    let problems = findings::problems(&node.summary);
    let cards = problems.iter().take(MOST_FINDINGS).map(|found| html::finding(found, &node.summary.machine));
    let cards: Html = cards.chain([left_out(MOST_FINDINGS, problems.len(), folder::CHECKS)]).collect();
    cards.folded(&format!("{} in detail", node.name))
}

fn outlier_table(merged: &Merged) -> Html {
    let rows = merged.outliers.iter().take(MOST_OUTLIERS).map(|(&(member, id), figures)| {
        let node = &merged.nodes[member as usize];
        let serial = node.summary.machine.device(id).map(|device| code(device.serial.as_ref().unwrap_or(&device.uuid)));
        let more = (figures.len() > 1).then(|| words(figures.len() - 1));
        let farthest = words(figures[0].describe(&merged.population));
        vec![link(node), words(id), farthest, more.unwrap_or_default(), serial.unwrap_or_default()]
    });
    let rows = table(&["Node", "Device", "Farthest figure", "Others", "Serial number or UUID"], rows);
    Html::from_iter([rows, left_out(MOST_OUTLIERS, merged.outliers.len(), OUTLIERS)])
}

fn difference_table(merged: &Merged) -> Html {
    let shown = merged.differences.iter().take(MOST_OUTLIERS);
    let rows = shown.map(|each| vec![link(&merged.nodes[each.member as usize]), words(each.describe())]);
    Html::from_iter([table(&["Node", "Setting"], rows), left_out(MOST_OUTLIERS, merged.differences.len(), OUTLIERS)])
}

/// Rates, times and a command's own metrics are in view. The rest are folded away, by step.
fn distributions(merged: &Merged) -> Html {
    let limits: HashMap<_, _> = merged.outliers.values().flatten().map(|each| (each.group, each.limit)).collect();
    let groups = &merged.population.groups;
    let mut models: IndexMap<&str, (Vec<_>, IndexMap<&str, Vec<_>>)> = IndexMap::new();
    for (number, group) in groups.iter().enumerate().take(MOST_GROUPS) {
        let is_telemetry = telemetry::metric(group.metric.trim_end_matches(".mean")).is_some();
        let is_rate = outliers::is_judged(group) && !["", "%"].contains(&group.unit.as_str());
        let is_main = !is_telemetry && (is_rate || group.kind == "command" && group.metric.ends_with(".mean"));
        let (main, rest) = models.entry(&group.model).or_default();
        let rows = if is_main || limits.contains_key(&number) { main } else { rest.entry(&group.step).or_default() };
        rows.push(distribution(merged, group, limits.get(&number).copied()));
    }
    let columns = ["Step", "Metric", "Count", "Median", "Min", "", "Max", "Worst"];
    let mut content = Html::default();
    for (model, (main, rest)) in models {
        content.push(Html::from_iter([words(model).within("h3"), table(&columns, main)]));
        let rest = rest.into_iter().map(|(step, rows)| table(&columns, rows).folded(step));
        content.push(rest.collect::<Html>().folded("Every other metric, by step"));
    }
    content.push(left_out(MOST_GROUPS, groups.len(), folder::METRICS));
    content
}

fn distribution(merged: &Merged, group: &Group, limit: Option<f64>) -> Vec<Html> {
    let values = group.sorted_values();
    let [least, median, most] = [0.0, 0.5, 1.0].map(|share| quantile(&values, share));
    let worst = match group.better {
        Better::Higher if least < most => group.samples.iter().find(|sample| sample.value == least),
        Better::Lower if least < most => group.samples.iter().find(|sample| sample.value == most),
        _ => None,
    };
    let is_outlying = |value: f64| limit.is_some_and(|limit| (value - limit) * (limit - median) > 0.0);
    vec![
        words(&group.step),
        code(&group.metric),
        words(values.len()),
        words(format!("{} {}", figures::round(median), group.unit)).within("span.nowrap"),
        words(figures::round(least)),
        histogram(&values, is_outlying),
        words(figures::round(most)),
        worst.map(|sample| words(merged.population.place(sample.member, sample.device))).unwrap_or_default(),
    ]
}

/// From the least value to the greatest. Heights go by the square root, so that one device among thousands shows.
fn histogram(sorted: &[f64], is_outlying: impl Fn(f64) -> bool) -> Html {
    const BAR: usize = 5;
    const HEIGHT: f64 = 28.0;
    let (least, range) = (sorted[0], sorted[sorted.len() - 1] - sorted[0]);
    if !range.is_normal() {
        return words("all the same").within("span.faint");
    }
    let bin = |value: f64| (((value - least) / range * BINS as f64) as usize).min(BINS - 1);
    let bars: Vec<_> = sorted.chunk_by(|&one, &next| bin(one) == bin(next)).collect();
    let tallest = bars.iter().map(|bar| bar.len()).max().unwrap_or(1);
    let mut paths = [String::new(), String::new()];
    for bar in bars {
        let height = (HEIGHT * (bar.len() as f64 / tallest as f64).sqrt()).max(4.0);
        let is_marked = is_outlying(bar[0]) || is_outlying(bar[bar.len() - 1]);
        paths[usize::from(is_marked)] += &format!("M{} {HEIGHT}v-{height:.0}", bin(bar[0]) * BAR + BAR / 2);
    }
    let colours = [plot::colour(0), plot::status_colour(Status::Fail)].map(plot::hex);
    let paths = paths.iter().zip(colours).map(|(path, colour)| format!("<path d=\"{path}\" stroke=\"{colour}\"/>"));
    Html::trusted(format!(
        "<svg width=\"{}\" height=\"{HEIGHT}\" stroke-width=\"{}\" role=\"img\" aria-label=\"histogram\">{}</svg>",
        BINS * BAR,
        BAR - 1,
        paths.collect::<String>(),
    ))
}
