//! Writes a fleet's files for programs: JUnit, the CSVs, the list of nodes and `result.json`.

use std::borrow::Cow;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Write};

use rayon::prelude::*;
use serde_json::json;

use super::{FAILED, FLEET_STEP, Merged, Node, OUTLIERS, node_dir, page};
use crate::model::{DeviceId, RUN_STEP, Status, StepResult, Verdict};
use crate::report::folder::{self, CHECKS, JUNIT, METRICS, PAGE, RESULT, TELEMETRY};
use crate::report::{FolderError, Summary, junit, tables, text};

type Writer = fn(&Merged, &mut dyn Write) -> io::Result<()>;

/// One file that fails does not stop the others, but `junit.xml` can turn green only once they are all in place.
pub fn write(merged: &Merged) -> Result<(), FolderError> {
    let write = |&(name, writer): &(&str, Writer)| {
        let path = merged.dir.join(name);
        folder::replace(&path, |out| writer(merged, out)).map_err(|error| folder::unwritable(&path, error))
    };
    let files: [(&str, Writer); 7] = [
        (METRICS, |merged, out| table(merged, out, METRICS, &tables::METRIC_COLUMNS)),
        (FAILED, failed),
        (OUTLIERS, outliers),
        (RESULT, result),
        (PAGE, page::write),
        (CHECKS, |merged, out| table(merged, out, CHECKS, &tables::CHECK_COLUMNS)),
        (TELEMETRY, |merged, out| table(merged, out, TELEMETRY, &tables::telemetry_columns())),
    ];
    files.par_iter().map(write).collect::<Vec<_>>().into_iter().collect::<Result<(), _>>()?;
    write(&(JUNIT, suites))
}

fn failed(merged: &Merged, out: &mut dyn Write) -> io::Result<()> {
    merged.nodes.iter().filter(|node| node.status().is_bad()).try_for_each(|node| writeln!(out, "{}", node.name))
}

/// A run that holds nothing but these verdicts.
fn only(step: &str, checks: Vec<Verdict>) -> Summary {
    let mut summary = Summary::default();
    summary.results.push(StepResult { step: step.into(), checks, metrics: Vec::new() });
    summary.closed = true;
    summary
}

fn suites(merged: &Merged, out: &mut dyn Write) -> io::Result<()> {
    let stop = merged.manifest.stopped.iter().flat_map(|stop| {
        let mut summary =
            only(RUN_STEP, vec![Verdict::new(DeviceId::Host, "the fleet ran", Status::Error, &stop.message)]);
        summary.header = merged.manifest.run.clone();
        junit::suites(&summary, "")
    });
    let of_node = |node: &Node| {
        let mut suites = junit::suites(&node.summary, &format!("{}/", node.name));
        suites.iter_mut().for_each(|suite| suite.hostname.clone_from(&node.name));
        suites
    };
    junit::write(out, stop.chain(merged.worst_first().into_iter().flat_map(of_node)))
}

/// The rows of each node's own file, with the node's name in front. Copying them is several times
/// as quick as making them from the journals again.
fn table(merged: &Merged, out: &mut dyn Write, file: &str, columns: &[&str]) -> io::Result<()> {
    writeln!(out, "node,{}", columns.join(","))?;
    for node in &merged.nodes {
        if file == CHECKS {
            let mut own = Vec::new();
            tables::write(&mut own, columns, tables::check_rows(&only(FLEET_STEP, node.own_checks().into())))?;
            copy_rows(&node.name, &own[..], out)?;
        }
        if node.has_reports {
            let path = node_dir(merged.dir, &node.name).join(file);
            let rows = File::open(&path).map_err(|error| io::Error::other(format!("{}: {error}", path.display())))?;
            copy_rows(&node.name, BufReader::with_capacity(64 << 10, rows), out)?;
        }
    }
    Ok(())
}

/// Leaves out the heading, and a last row that was torn when the node died.
fn copy_rows(node: &str, mut table: impl BufRead, out: &mut dyn Write) -> io::Result<()> {
    table.skip_until(b'\n')?;
    let mut row = format!("{node},").into_bytes();
    let (lead, mut in_quotes) = (row.len(), false);
    loop {
        let from = row.len();
        if table.read_until(b'\n', &mut row)? == 0 {
            return Ok(());
        }
        in_quotes ^= memchr::memchr_iter(b'"', &row[from..]).count() % 2 == 1;
        if !in_quotes && row.ends_with(b"\n") {
            out.write_all(&row)?;
            row.truncate(lead);
        }
    }
}

fn outliers(merged: &Merged, out: &mut dyn Write) -> io::Result<()> {
    let name = |member: u32| Cow::from(&merged.nodes[member as usize].name);
    let figures = merged.outliers.values().flatten().map(|outlier| {
        let (group, sample) = (&merged.population.groups[outlier.group], outlier.sample);
        let labels =
            [name(sample.member), text::cell(&group.step), sample.device.to_string().into(), text::cell(&group.metric)];
        let numbers = [sample.value, outlier.median, outlier.limit].map(|value| tables::number(value).into());
        labels.into_iter().chain(numbers).chain([text::cell(&group.unit)]).collect()
    });
    let settings = merged.differences.iter().flat_map(|difference| {
        let devices = if difference.devices.is_empty() { &[DeviceId::Host][..] } else { &difference.devices };
        devices.iter().map(move |device| {
            let labels = [name(difference.member), "".into(), device.to_string().into(), difference.setting.into()];
            let values = [&difference.value, &difference.usual, "", ""].map(|value: &str| text::cell(value));
            labels.into_iter().chain(values).collect()
        })
    });
    let columns = ["node", "step", "device", "metric", "value", "usual", "limit", "unit"];
    tables::write(out, &columns, figures.chain(settings))
}

fn result(merged: &Merged, out: &mut dyn Write) -> io::Result<()> {
    let nodes = merged.nodes.iter().map(|node| {
        json!({
            "name": node.name,
            "status": node.status(),
            "has_result": node.has_result,
            "cause": node.worst().and_then(|(_, verdict)| verdict.cause),
            "message": node.headline(),
        })
    });
    let document = json!({
        "verdict": merged.word().0.to_lowercase(),
        "exit_code": merged.exit().code(),
        "run": merged.manifest.run,
        "nodes": nodes.collect::<Vec<_>>(),
    });
    writeln!(out, "{document:#}")
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_row_may_span_lines_and_a_torn_one_is_left_out() {
        let mut out = Vec::new();
        super::copy_rows("n1", &b"a,b\n1,\"x\n\"\"y\"\"\n\"\n2,z\n3,\"torn\n"[..], &mut out).unwrap();
        assert_eq!(String::from_utf8(out).unwrap(), "n1,1,\"x\n\"\"y\"\"\n\"\nn1,2,z\n");
    }
}
