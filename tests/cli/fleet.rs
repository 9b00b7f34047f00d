//! A fleet's merged reports and its refusals, which need no scheduler.

use std::collections::HashSet;
use std::sync::LazyLock;

use serde_json::{Map, Value, json};

use crate::support::{Finished, Runplan, Standin};

const BURN: &str = "steps:\n  - name: burn\n    matmul: { size: 64, duration: 200ms }\n";

/// The records of a real run on two stand-in GPUs.
static RECORDS: LazyLock<Vec<Value>> = LazyLock::new(|| {
    let run = Standin::gpus(2).runplan().scenario(BURN, &[]).exits(0);
    run.read("journal.jsonl").lines().map(|line| serde_json::from_str(line).unwrap()).collect()
});

/// A journal to alter. Every rate in it starts at 100, and every other figure that is judged at 0.
#[derive(Clone)]
pub struct Journal(Vec<Value>);

impl Journal {
    pub fn healthy() -> Self {
        let mut journal = Self(RECORDS.clone());
        for measurement in journal.event("step_finished")["metrics"].as_array_mut().unwrap() {
            measurement["value"] = json!(if measurement["better"] == "lower" { 0.0 } else { 100.0 });
        }
        journal
    }

    /// The last event of this kind.
    fn event(&mut self, kind: &str) -> &mut Value {
        let is_of_a_step = |event: &&mut Value| event["step"] != "runplan";
        self.0.iter_mut().filter_map(|record| record["event"].get_mut(kind)).rfind(is_of_a_step).unwrap()
    }

    pub fn figure(mut self, device: &str, metric: &str, value: f64) -> Self {
        let mut metrics = self.event("step_finished")["metrics"].as_array_mut().unwrap().iter_mut();
        metrics.find(|each| each["device"] == device && each["metric"] == metric).unwrap()["value"] = json!(value);
        self
    }

    /// Sets a field of the machine, by its JSON pointer.
    pub fn machine(mut self, pointer: &str, value: impl Into<Value>) -> Self {
        *self.event("machine").pointer_mut(pointer).unwrap() = value.into();
        self
    }

    pub fn failing(mut self, checks: usize, message: &str) -> Self {
        let check = |number| json!({"device": "gpu1", "check": format!("x{number} == 0"), "status": "fail", "message": message, "cause": "gpu"});
        self.event("step_finished")["checks"].as_array_mut().unwrap().extend((0..checks).map(check));
        self.event("end")["exit"] = "fail".into();
        self
    }

    fn without(mut self, kind: &str) -> Self {
        self.0.retain(|record| record["event"].get(kind).is_none());
        self
    }

    pub fn text(mut self, node: &str, attempt: &str) -> String {
        self.event("begin")["args"] = json!([format!("--node={node}"), format!("--attempt={attempt}")]);
        self.0.iter().map(|record| format!("{record}\n")).collect()
    }
}

/// Writes the folder of a fleet whose nodes are n1 and so on.
pub fn write_fleet(runplan: &Runplan, dir: &str, journals: impl IntoIterator<Item = Journal>) {
    let mut nodes = Map::new();
    for (number, journal) in (1..).zip(journals) {
        let node = format!("n{number}");
        runplan.write(&format!("{dir}/nodes/{node}/journal.jsonl"), journal.text(&node, "a1"));
        nodes.insert(node, json!({"attempt": "a1", "fate": "its job ended"}));
    }
    let run = json!({"format": 1, "version": "0.1.0", "run_id": "a1", "started": "2027-01-01T00:00:00.000Z", "host": "login", "scenario": "burn.yaml", "args": []});
    let recipe = json!({"sources": 0, "options": [], "plan": 0});
    let manifest = json!({"run": run, "recipe": recipe, "fail_outliers": false, "nodes": nodes});
    runplan.write(&format!("{dir}/fleet.json"), manifest.to_string());
}

fn report(journals: impl IntoIterator<Item = Journal>) -> Finished {
    let runplan = Runplan::new();
    write_fleet(&runplan, "out", journals);
    runplan.run(&["report", "out"])
}

fn case_names(run: &Finished) -> Vec<String> {
    let text = run.read("junit.xml");
    let document = roxmltree::Document::parse(&text).unwrap();
    let cases = document.descendants().filter(|node| node.has_tag_name("testcase"));
    let names: Vec<_> = cases.map(|case| case.attribute("name").unwrap().to_owned()).collect();
    assert_eq!(names.iter().collect::<HashSet<_>>().len(), names.len(), "CI drops a case whose name it has seen");
    names
}

#[test]
fn a_healthy_fleet_passes_with_every_row_under_its_node() {
    let run = report(vec![Journal::healthy(); 3]).exits(0).says("3 nodes passed");
    assert!(run.junit_is_green() && run.read("failed-nodes.txt").is_empty());
    assert!(case_names(&run).contains(&"n2/burn [gpu1] mismatches == 0".into()));
    for table in ["metrics.csv", "telemetry.csv", "checks.csv"] {
        let mut rows = run.csv(table);
        rows.retain_mut(|row| row.remove("node").unwrap() == "n2" && row["step"] != "fleet");
        assert!(!rows.is_empty() && rows == run.csv(&format!("nodes/n2/{table}")), "{table}");
    }
}

#[test]
fn only_a_whole_journal_of_this_attempt_and_node_can_pass() {
    let runplan = Runplan::new();
    let cut = [Journal::healthy().without("end"), Journal::healthy().without("step_finished")];
    write_fleet(&runplan, "out", cut.into_iter().chain(vec![Journal::healthy(); 7]));
    let journal = |node: &str| format!("out/nodes/{node}/journal.jsonl");
    runplan
        .write(&journal("n3"), Journal::healthy().text("n3", "a0"))
        .write(&journal("n4"), runplan.read(&journal("n9")));
    let whole = runplan.read(&journal("n5"));
    runplan.write(&journal("n5"), &whole[..whole.len() - 9]).write(&journal("n6"), "");
    runplan.write(&journal("n7"), runplan.read(&journal("n7")).replacen("\"machine\"", "\"mach", 1));
    std::fs::remove_dir_all(runplan.path("out/nodes/n8")).unwrap();
    let run = runplan.run(&["report", "out"]).exits(3).node("n1", "error", "its job ended; the journal has no end");
    let run = run.node("n2", "error", "lacks a step's result").node("n3", "error", "another run");
    let run = run.node("n4", "error", "another run").node("n5", "error", "no end").node("n6", "error", "");
    let run = run.node("n7", "error", "damaged").node("n8", "error", "no result").node("n9", "pass", "");
    assert!(run.says("the 8 nodes with no result").csv("metrics.csv").iter().all(|row| row["node"] != "n3"));
}

#[test]
fn the_worst_node_comes_first_and_a_fault_outlives_its_node() {
    let died = Journal::healthy().failing(1, "<b>wrong</b>\n=1+1 ]]> \x1b").without("end");
    let run = report([Journal::healthy(), Journal::healthy().without("end"), died]);
    let run = run.exits(1).node("n3", "fail", "burn on gpu1").says("the 1 node with no result");
    let page = run.read("report.html");
    let place = |node: &str| page.find(&format!("href=\"nodes/{node}/report.html\"")).unwrap();
    assert!(place("n3") < place("n2") && place("n2") < place("n1"));
    assert!(page.contains("&lt;b&gt;wrong") && !page.contains("<b>wrong"));
    assert!(case_names(&run)[0].starts_with("n3/"));
    assert!(run.csv("checks.csv").iter().any(|row| row["node"] == "n3" && row["message"].contains("\n=1+1")));
}

#[test]
fn outliers_and_odd_settings_warn_unless_they_are_told_to_fail() {
    let healthy = Journal::healthy;
    let other_model = healthy().machine("/devices/0/name", "A40").machine("/devices/0/power_limit_w", 300);
    let run = report([
        healthy().figure("gpu1", "tflops.mean", 80.0),
        healthy().machine("/driver", "570.1"),
        healthy().machine("/devices/1/power_limit_w", 500),
        healthy().figure("gpu0", "tflops.min", 10.0).figure("gpu1", "tflops.mean", 130.0),
        other_model.figure("gpu0", "tflops.mean", 15.0),
    ]);
    let run = run.exits(0).node("n1", "warn", "gpu1: burn tflops.mean is 80 TFLOPS, 20% below the median of 100");
    let run = run.node("n2", "warn", "driver is 570.1, where most have 580").node("n3", "warn", "500 W on gpu1");
    let run = run.node("n4", "pass", "").node("n5", "pass", "");
    let rows: Vec<_> = run.csv("outliers.csv").iter().map(|row| [&*row["node"], &row["metric"]].join(" ")).collect();
    assert_eq!(rows, ["n1 tflops.mean", "n2 driver", "n3 power limit"]);
    assert!(run.junit_is_green() && run.read("report.html").contains("20% below"));

    run.runplan
        .write("out/fleet.json", run.read("fleet.json").replace("\"fail_outliers\":false", "\"fail_outliers\":true"));
    assert_eq!(run.runplan.run(&["report", "out"]).exits(1).read("failed-nodes.txt"), "n1\nn2\nn3\n");
}

#[test]
fn a_flood_of_failures_gives_files_that_still_open() {
    let run = report(vec![Journal::healthy().failing(400, &"wrong ".repeat(1000)); 8]).exits(1);
    assert!(run.read("junit.xml").len() < 8_000_000 && run.read("report.html").len() < 2_000_000);
    let names = case_names(&run);
    assert!((1..=8).all(|node| names.contains(&format!("n{node}/burn [gpu1] x0 == 0"))));
    assert_eq!(run.read("checks.csv").matches(",fail,").count(), 3200);
}

#[test]
fn a_report_that_cannot_be_written_is_never_a_pass() {
    let runplan = Runplan::new();
    write_fleet(&runplan, "out", [Journal::healthy()]);
    let run = runplan.write("out/metrics.csv/in-the-way", "").run(&["report", "out"]).says("metrics.csv");
    assert!(run.code != 0 && run.read("junit.xml").is_empty());
}

#[test]
fn a_bad_scenario_is_refused_before_any_scheduler_is_asked() {
    let runplan = report([Journal::healthy()]).exits(0).runplan.env("PATH", "");
    let run = runplan.run(&["fleet", "quick", "--slurm=n1", "--set=gpu_token=hunter2hunter2", "--out=out"]);
    let run = run.exits(2).says("no var `gpu_token`").never_shows("hunter2");
    assert!(!run.junit_is_green() && !run.read("earlier/a1/nodes/n1/journal.jsonl").is_empty());
    assert_eq!(glob::glob(&runplan.path("out/**/*.xml").to_string_lossy()).unwrap().count(), 1);
}

#[test]
fn mistakes_in_the_arguments_and_a_missing_scheduler_are_named() {
    let runplan = Runplan::new().env("PATH", "");
    let fleet = |arguments: &[&str]| runplan.run(&[&["fleet", "quick"], arguments].concat());
    fleet(&[]).exits(2).says("--slurm");
    fleet(&["--kubernetes=a=b"]).exits(2).says("--image");
    fleet(&["--slurm=n1", "--namespace=x"]).exits(2).says("cannot be used with");
    fleet(&["--slurm=n1", "--resume"]).exits(2).says("--out");
    fleet(&["--slurm=n1", "--sbatch=--qos high"]).exits(2).says("--sbatch=--qos=high");
    fleet(&["--slurm=n1"]).exits(3).says("cannot run sinfo");
    fleet(&["--kubernetes=a=b", "--image=x"]).exits(3).says("cannot run kubectl");
}

#[test]
fn a_name_or_a_folder_that_is_not_the_fleets_is_left_alone() {
    let runplan = Runplan::new();
    let runplan = runplan.clone().env("PATH", runplan.path("bin"));
    runplan.script("bin/sinfo", "echo '..|all*|idle|(null)|none'; echo 'n1|all*|idle|(null)|none'");
    runplan.script("bin/scontrol", "echo \"$4\"");
    runplan.run(&["fleet", "quick", "--slurm=.."]).exits(2).says("cannot have a folder");
    runplan.write("out/nodes/mine", "kept");
    runplan.run(&["fleet", "quick", "--slurm=n1", "--out=out"]).exits(3).says("out/nodes is in the way");
    assert!(runplan.read("out/junit.xml").contains("<error"));
    runplan.run(&["fleet", "quick", "--slurm=n1", "--out=out", "--resume"]).exits(2).says("out/fleet.json");
    assert_eq!(runplan.read("out/nodes/mine"), "kept");
}

#[test]
fn an_interrupt_ends_a_call_that_the_scheduler_never_answers() {
    let runplan = Runplan::new();
    let runplan = runplan.clone().env("PATH", runplan.path("bin"));
    runplan.script("bin/sinfo", "echo asked >asked; /bin/sleep 600");
    let run = runplan.start(&["fleet", "quick", "--slurm=n1", "--out=out"]);
    run.wait_for("asked", "asked");
    run.signal(rustix::process::Signal::INT);
    assert!(!run.wait().exits(130).says("sinfo gave no answer").leaves_no_process().junit_is_green());
}

/// No container engine builds it in the tests, so this holds it to the files and the compiler that the crate needs.
#[test]
fn the_containerfile_copies_all_that_the_crate_is_built_from() {
    let (recipe, manifest) = (include_str!("../../Containerfile"), include_str!("../../Cargo.toml"));
    let copied: Vec<_> =
        recipe.lines().filter_map(|line| line.strip_prefix("COPY ")).flat_map(str::split_whitespace).collect();
    let included = manifest.lines().find(|line| line.starts_with("include = ")).unwrap();
    for path in included.split('"').filter_map(|part| part.strip_prefix('/')) {
        assert!(copied.contains(&path) || path.starts_with("LICENSE") || path.ends_with(".md"), "{path} is not copied");
    }
    assert!(recipe.contains(&format!("rust:{}-", env!("CARGO_PKG_RUST_VERSION"))));
}

/// A Slurm whose one node is drained, so that a fleet ends with nothing submitted.
fn drained_slurm() -> Runplan {
    let runplan = Runplan::new();
    runplan.script("bin/sinfo", "echo 'n1|all*|drained|(null)|bad fan'");
    runplan.script("bin/scontrol", "echo n1");
    runplan.script("bin/scancel", "");
    runplan.script("bin/squeue", "");
    runplan.clone().env("PATH", runplan.path("bin"))
}

#[test]
fn a_refused_command_turns_junit_red_and_leaves_the_results_for_resume() {
    let runplan = drained_slurm();
    let fleet = |more: &[&str]| runplan.run(&[&["fleet", "quick", "--slurm=n1", "--out=out"], more].concat());
    assert!(fleet(&["--no-such"]).exits(2).read("junit.xml").contains("--no-such"));
    let manifest: Value = serde_json::from_str(&fleet(&[]).exits(3).read("fleet.json")).unwrap();
    let attempt = manifest["nodes"]["n1"]["attempt"].as_str().unwrap();
    runplan.write("out/nodes/n1/journal.jsonl", Journal::healthy().text("n1", attempt));
    for mistake in [&["--resum", "--set=api_key=hunter2hunter2"], &["--resume", "--set=gpus=3"]] {
        assert!(fleet(&[&mistake[..], &["--dry-run"]].concat()).exits(2).read("junit.xml").contains("n1/"));
        assert!(!fleet(mistake).exits(2).never_shows("hunter2").junit_is_green());
        assert!(fleet(&["--resume"]).exits(0).node("n1", "pass", "").junit_is_green());
    }
}

#[test]
fn resume_keeps_failing_outliers() {
    let runplan = drained_slurm();
    let fleet = |option| runplan.run(&["fleet", "quick", "--slurm=n1", "--out=out", option]).exits(3);
    fleet("--fail-outliers");
    assert!(fleet("--resume").read("fleet.json").contains("\"fail_outliers\": true"));
}
