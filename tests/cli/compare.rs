//! `runplan compare`, on runs and on fleets.

use crate::fleet::{Journal, write_fleet};
use crate::support::{Finished, Runplan, Standin};

fn compare(before: Journal, after: Journal) -> Finished {
    let runplan = Runplan::new();
    runplan.write("before/journal.jsonl", before.text("n1", "a1")).write("after/journal.jsonl", after.text("n1", "a1"));
    runplan.run(&["compare", "before", "after"]).exits(0)
}

/// The output, with one space between cells.
fn table(run: &Finished) -> String {
    run.stdout.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ") + "\n").collect()
}

#[track_caller]
fn has_rows(run: &Finished, rows: &[&str]) {
    rows.iter().for_each(|row| assert!(table(run).contains(row), "no `{row}` in:\n{}", run.stdout));
}

#[test]
fn two_runs_show_what_changed_in_the_machine_the_checks_and_the_figures() {
    let after = Journal::healthy().machine("/driver", "590.1\x1b[2J").machine("/devices/1/vbios", "97.00");
    let after = after.machine("/devices/0/power_limit_w", 500).figure("gpu0", "tflops.mean", 80.0).failing(1, "");
    let run = compare(Journal::healthy(), after);
    has_rows(
        &run,
        &[
            "before PASS",
            "after FAIL",
            "driver 580.65.06 590.1\n",
            "gpu1 VBIOS 96.00.74.00.01 97.00\n",
            "gpu0 power limit 700 W 500 W\n",
            "burn on gpu1: x0 == 0 - fail\n",
            "burn tflops.mean median 100 TFLOPS 90 TFLOPS (-10.0%, worse)\ngpu0 100 TFLOPS 80 TFLOPS (-20.0%, worse)\n",
            "after gpu0 burn tflops.mean is 80 TFLOPS, 20% below",
        ],
    );
    assert!(!run.stdout.contains("gpu0 VBIOS") && !run.stdout.contains('\x1b'));
}

#[test]
fn equal_runs_say_that_nothing_changed() {
    has_rows(
        &compare(Journal::healthy(), Journal::healthy()),
        &["Nothing changed in the machine", "(+0.0%)", "No outliers."],
    );
}

#[test]
fn real_runs_show_their_vars_and_a_commands_own_metric() {
    let runplan = Runplan::new();
    let step = r#"{ name: train, command: { run: "echo loss=${{ level }}", metrics: { loss: 'loss=(\S+)' } } }"#;
    runplan.write("train.yaml", format!("vars: {{ level: 4 }}\nsteps: [{step}]"));
    runplan.run(&["train.yaml", "--out=a"]).exits(0);
    runplan.run(&["train.yaml", "--out=b", "--set=level=3"]).exits(0);
    has_rows(
        &runplan.run(&["compare", "a", "b/"]).exits(0),
        &["var level 4 3\n", "train loss.mean host 4 3 (-25.0%)\n"],
    );
}

#[test]
fn a_fleet_is_compared_within_itself_or_node_by_node_with_another() {
    let runplan = Runplan::new();
    let odd = Journal::healthy().figure("gpu1", "tflops.mean", 70.0).machine("/driver", "570.1");
    write_fleet(&runplan, "then", vec![Journal::healthy(); 8]);
    write_fleet(&runplan, "now", vec![Journal::healthy(); 7].into_iter().chain([odd]));
    let within =
        ["HBM3 16 70 100 TFLOPS 100\n", "n8 driver is 570.1", "n8 gpu1 burn tflops.mean is 70 TFLOPS, 30% below"];
    has_rows(&runplan.run(&["compare", "now"]).exits(0), &within);
    let between =
        ["then 8 of 8 nodes passed", "n8 driver 580.65.06 570.1\n", "n8 gpu1 100 TFLOPS 70 TFLOPS (-30.0%, worse)"];
    has_rows(&runplan.run(&["compare", "then", "now"]).exits(0), &between);
}

#[test]
fn a_missing_empty_or_foreign_folder_is_named() {
    let runplan = Runplan::new();
    runplan.write("good/journal.jsonl", Journal::healthy().text("n1", "a1")).write("empty/.keep", "");
    runplan.write("foreign/journal.jsonl", "{\"other\": 1}\n").write("ships/fleet.json", "{\"ships\": 3}");
    for dir in ["missing", "empty", "foreign", "ships"] {
        let run = runplan.run(&["compare", "good", dir]).exits(2);
        assert!(run.stderr.contains(dir) && run.stdout.is_empty(), "{}", run.stderr);
    }
}

#[test]
fn a_percentage_that_was_zero_changes_by_points_even_under_other_parameters() {
    let runplan = Standin::gpus(1).runplan();
    runplan.run(&["burn", "--duration", "200ms", "--size", "32", "--out", "before"]).exits(0);
    runplan.change("slowdown=0x20");
    runplan.run(&["burn", "--duration", "200ms", "--size", "64", "--out", "after"]);
    let run = runplan.run(&["compare", "before", "after"]).exits(0);
    has_rows(&run, &["burn thermal_throttle_pct gpu0 0 % 100 % (+100.0 points, worse)"]);
}
