//! A fleet's folder, and the reports that merge its nodes' runs into one result.

mod files;
mod folder;
mod manifest;
mod node;
mod page;
mod screen;

use std::cmp::Reverse;
use std::path::{Path, PathBuf};

use rayon::prelude::*;

pub use self::folder::{claim, move_aside, reopen, store_journal};
pub use manifest::{Entry, Manifest, Recipe, Stop, is_safe_name, marks};
pub use node::Node;

use super::outliers::{self, Difference, Outliers};
use super::population::Population;
use super::{FolderError, Presentation, text};
use crate::model::{Cause, DeviceId, Exit, Status, Verdict, telemetry};

pub const MANIFEST: &str = "fleet.json";
pub const FAILED: &str = "failed-nodes.txt";
pub const OUTLIERS: &str = "outliers.csv";
const NODES: &str = "nodes";
/// The step under which the fleet's own verdicts on a node stand.
const FLEET_STEP: &str = "fleet";

/// The checks of all nodes that are kept for `junit.xml` and the page. CI servers refuse or choke on more.
const CHECK_BYTES: usize = 7 << 20;
/// Nodes that are read side by side, each with all of its checks and figures in memory.
const BATCH: usize = 16;
const MOST_FIGURES_SHOWN: usize = 5;

pub fn is_fleet(dir: &Path) -> bool {
    dir.join(MANIFEST).is_file()
}

pub fn node_dir(dir: &Path, node: &str) -> PathBuf {
    dir.join(NODES).join(node)
}

/// Gives `visit` each node in order, as `read` gives it.
pub(super) fn read_nodes(manifest: &Manifest, read: impl Fn(&str, &Entry) -> Node + Sync, mut visit: impl FnMut(Node)) {
    for batch in manifest.nodes.iter().collect::<Vec<_>>().chunks(BATCH) {
        let nodes: Vec<_> = batch.par_iter().map(|(name, entry)| read(name, entry)).collect();
        nodes.into_iter().for_each(&mut visit);
    }
}

/// All nodes, set beside each other.
pub struct Merged<'a> {
    dir: &'a Path,
    manifest: &'a Manifest,
    /// In the order of the population's members.
    nodes: Vec<Node>,
    population: Population,
    outliers: Outliers,
    differences: Vec<Difference>,
}

impl<'a> Merged<'a> {
    pub fn read(dir: &'a Path, manifest: &'a Manifest) -> Self {
        let (mut nodes, mut population) = (Vec::new(), Population::default());
        let read = |name: &str, entry: &Entry| Node::read(dir, name, entry).with_reports(dir);
        read_nodes(manifest, read, |mut node| {
            population.add(&node.name, &mut node.summary);
            node.trim(CHECK_BYTES / manifest.nodes.len());
            nodes.push(node);
        });
        let (outliers, differences) = (outliers::find(&population), outliers::differences(&population.members));
        let status = if manifest.fail_outliers { Status::Fail } else { Status::Warn };
        for (&(member, device), figures) in &outliers {
            let lines: Vec<_> =
                figures.iter().take(MOST_FIGURES_SHOWN).map(|each| each.describe(&population)).collect();
            let verdict = Verdict::new(device, "no figure is an outlier", status, lines.join("\n"));
            nodes[member as usize].add_check(verdict.blame(cause(&population.groups[figures[0].group].metric)));
        }
        for difference in &differences {
            let check = format!("{} is as on the other nodes", difference.setting);
            let verdict = Verdict::new(DeviceId::Host, check, status, difference.describe());
            nodes[difference.member as usize].add_check(verdict);
        }
        Self { dir, manifest, nodes, population, outliers, differences }
    }

    /// The nodes that `--resume` runs.
    fn lacking_results(&self) -> impl Iterator<Item = &str> {
        self.nodes.iter().filter(|node| !node.has_result).map(|node| node.name.as_str())
    }

    pub fn exit(&self) -> Exit {
        match (&self.manifest.stopped, self.nodes.iter().map(Node::status).max()) {
            (Some(stop), _) => stop.exit,
            (_, Some(Status::Fail)) => Exit::Fail,
            (_, Some(Status::Pass | Status::Warn)) => Exit::Pass,
            _ => Exit::Error,
        }
    }

    pub fn write(&self) -> Result<(), FolderError> {
        files::write(self)
    }

    /// Prints the last screen.
    pub fn show(&self, presentation: &Presentation, unwritten: Option<&FolderError>) {
        screen::show(self, presentation, unwritten);
    }

    fn worst_first(&self) -> Vec<&Node> {
        let mut nodes: Vec<_> = self.nodes.iter().collect();
        nodes.sort_by_cached_key(|node| {
            let worst = node.worst().map(|(step, verdict)| (step != FLEET_STEP, node::rank(verdict.cause)));
            // Among warnings an outlier is news; among failures the gravest cause is.
            (Reverse(node.status()), worst.map(|(is_own, rank)| (is_own && !node.status().is_bad(), rank)))
        });
        nodes
    }

    /// The verdict's word, and the status that gives its colour.
    fn word(&self) -> (&'static str, Status) {
        match self.exit() {
            Exit::Pass => ("PASS", Status::Pass),
            Exit::Fail => ("FAIL", Status::Fail),
            Exit::Usage | Exit::Error => ("ERROR", Status::Error),
            Exit::Signal(_) => ("INTERRUPTED", Status::Error),
        }
    }

    /// `2 nodes failed, 1 could not be tested, 61 passed`.
    fn counts(&self) -> String {
        let phrases = [
            (Status::Fail, "failed"),
            (Status::Error, "could not be tested"),
            (Status::Warn, "passed with warnings"),
            (Status::Pass, "passed"),
        ];
        let mut parts = Vec::new();
        for (status, phrase) in phrases {
            match self.nodes.iter().filter(|node| node.status() == status).count() {
                0 => {}
                number if parts.is_empty() => parts.push(format!("{} {phrase}", text::count(number, "node"))),
                number => parts.push(format!("{number} {phrase}")),
            }
        }
        if parts.is_empty() { "no node was tested".into() } else { parts.join(", ") }
    }

    /// What the verdict's word alone would let a reader get wrong.
    fn caveats(&self) -> Vec<String> {
        let stopped = self.manifest.stopped.as_ref().map(|stop| text::first_line(&stop.message).into_owned());
        let is_on_cpu = |node: &&Node| node.summary.machine.devices.iter().any(|device| !device.id.is_gpu());
        let on_cpu = self.nodes.iter().filter(is_on_cpu).count();
        let on_cpu = (on_cpu > 0).then(|| format!("{} tested the CPU, and no GPU.", text::count(on_cpu, "node")));
        let unlike = (!self.manifest.fail_outliers && !self.outliers.is_empty()).then(|| {
            format!("{} stood out from the rest, which only warns.", text::count(self.outliers.len(), "device"))
        });
        stopped.into_iter().chain(on_cpu).chain(unlike).collect()
    }

    fn title(&self) -> String {
        let named = self.nodes.iter().map(|node| &node.summary.plan.name).find(|name| !name.is_empty());
        format!("{} on {}", named.unwrap_or(&self.manifest.run.scenario), text::count(self.nodes.len(), "node"))
    }
}

/// The likely cause of an outlier in this metric.
fn cause(metric: &str) -> Option<Cause> {
    match metric.trim_end_matches(".mean") {
        "h2d_gbps" | "d2h_gbps" | "duplex_gbps" => Some(Cause::Slot),
        "peer_gbps" | "nvlinks_up" => Some(Cause::Interconnect),
        "tflops" | "read_gbps" | "write_gbps" | "d2d_gbps" => Some(Cause::Slow),
        name => telemetry::metric(name)?.cause,
    }
}

/// `runplan report` on a fleet's folder.
pub fn rebuild(dir: &Path, presentation: &Presentation) -> Result<Exit, FolderError> {
    let (_lock, manifest) = reopen(dir)?;
    let merged = Merged::read(dir, &manifest);
    merged.write()?;
    merged.show(presentation, None);
    Ok(merged.exit())
}
