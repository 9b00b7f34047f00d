//! How checks are judged, and what that makes of the exit code.

use crate::support::{Finished, Runplan, Standin};

fn run(yaml: &str) -> Finished {
    Standin::no_nvidia().runplan().scenario(yaml, &[])
}

/// A step that gives the series `x` these values.
fn prints(values: &str, rest: &str) -> String {
    format!(
        "steps:\n  - name: a\n    command: {{run: 'printf x=%s\\\\n {values}', metrics: {{x: 'x=(\\S+)'}}}}\n    {rest}\n"
    )
}

#[test]
fn a_missed_limit_shows_both_values_and_its_line() {
    let run = run(&prints("1 2 6", "expect: [x.mean >= 2 * 2, x.p50 == 2]")).exits(1).says("scenario.yaml:4");
    let row = run.check("a", "host", "x.mean");
    assert_eq!([&row["status"], &row["measured"], &row["limit"]], ["fail", "3", "4"]);
    assert!(!run.has(["a", "host", "x.p50"], "pass", "").junit_is_green());
}

#[test]
fn a_warning_leaves_the_exit_code_alone() {
    assert!(run(&prints("1", "warn: [x.max > 5]")).exits(0).has(["a", "host", "x.max"], "warn", "").junit_is_green());
}

#[test]
fn a_series_with_no_values_is_an_error_but_only_skips_a_warning() {
    let yaml = "steps:\n  - name: a\n    command: {run: 'true', metrics: {x: 'x=(.+)'}}\n    expect: [x.max < 1]\n    warn: [x.min < 1]";
    run(yaml).exits(3).has(["a", "host", "x.max"], "error", "no line").has(["a", "host", "x.min"], "skip", "no line");
}

#[test]
fn one_nan_fails_every_check_on_the_values() {
    run(&prints("3 nan 1", "expect: [x.last < x.first, x.count == 3]"))
        .exits(1)
        .has(["a", "host", "x.last"], "fail", "NaN")
        .has(["a", "host", "x.count"], "pass", "");
}

#[test]
fn text_where_a_number_should_be_is_an_error() {
    run(&prints("1 oops", "expect: [x.max < 5]")).exits(3).has(["a", "host", "x.max"], "error", "`oops`");
}

#[test]
fn an_expect_replaces_a_built_in_check_but_a_warning_or_a_skip_does_not() {
    let exits_3 = |checks| run(&format!("steps:\n  - command: {{shell: exit 3}}\n    {checks}"));
    exits_3("expect: [exit_code == 3]").exits(0);
    exits_3("warn: [exit_code == 3]").exits(1);
    exits_3("expect: [{check: exit_code == 3, when: 1 > 2}]").exits(1);
}

#[test]
fn a_check_on_each_device_replaces_the_exit_code_only_if_it_judges_it() {
    for (check, code) in [
        ("steps.a.exit_code <= device.index", 1),
        ("exit_code <= peers.temperature_c.max", 1),
        ("exit_code == 3 + device.index", 0),
        ("{check: exit_code == 3, when: device.index == 0}", 0),
    ] {
        let yaml = format!(
            "steps:\n  - {{name: a, command: {{run: 'true'}}}}\n  - {{command: {{shell: exit 3}}, expect: [{check}]}}"
        );
        Standin::gpus(1).runplan().scenario(&yaml, &[]).exits(code);
    }
}

#[test]
fn nothing_replaces_no_mismatch() {
    let yaml = "steps:\n  - matmul: {size: 64, duration: 200ms}\n    expect: [mismatches >= 0]";
    let run = Standin::gpus(1).set("wrong_product=1").runplan().scenario(yaml, &[]);
    run.exits(1).has(["matmul", "gpu0", "mismatches == 0"], "fail", "");
}

#[test]
fn a_run_in_which_all_was_skipped_is_no_pass() {
    let yaml = "requires: {commands: [{run: 'true'}]}\nsteps:\n  - command: {run: 'true'}\n    when: 1 > 2";
    assert!(!run(yaml).exits(3).says("nothing was tested").junit_is_green());
}

#[test]
fn earlier_steps_can_be_checked_with_their_repeats_pooled() {
    let yaml = r#"
steps:
  - name: count
    repeat: 3
    command:
      shell: echo >> tally; echo "n=$(wc -l < tally)"
      metrics: {n: 'n=(\d+)'}
  - name: after
    when: steps.count.n.max > 2
    command: {run: 'true'}
    expect:
      - steps.count.n.mean == 2
      - steps.count.n.count == 3
      - steps['count#2'].n.last == 2
"#;
    run(yaml).exits(0).has(["after", "host", "count#2"], "pass", "");
}

#[test]
fn a_check_on_a_skipped_step_is_an_error() {
    let yaml = "steps:\n  - {name: a, when: 1 > 2, command: {run: 'true'}}\n  - {name: b, command: {run: 'true'}, expect: [steps.a.exit_code == 0]}";
    run(yaml).exits(3).has(["b", "host", "steps.a"], "error", "was skipped");
}

const AGAINST_BASELINE: &str = "
steps:
  - monitor: {duration: 100ms}
    expect: [temperature_c.mean <= baseline.temperature_c.mean]
";

fn record_baseline(runplan: &Runplan) -> String {
    runplan.scenario("steps: [monitor: {duration: 100ms}]", &[]).exits(0);
    runplan.path("out").display().to_string()
}

#[test]
fn a_baseline_is_the_same_uuid_or_else_the_median_of_the_model() {
    let then = Standin::gpus(2).set("gpu0 temperature_c=40").set("gpu1 temperature_c=60").runplan();
    let baseline = record_baseline(&then);
    let now = Standin::gpus(3)
        .set("temperature_c=45")
        .runplan()
        .scenario(AGAINST_BASELINE, &["--baseline", &baseline])
        .exits(1);
    let judged = ["gpu0", "gpu1", "gpu2"]
        .map(|gpu| now.check("monitor", gpu, "baseline"))
        .map(|row| [row["status"].clone(), row["limit"].clone()]);
    assert_eq!(judged, [["fail", "40"], ["pass", "60"], ["pass", "50"]]);
}

#[test]
fn a_baseline_that_cannot_serve_is_never_a_pass() {
    let other_model = Standin::gpus(1).runplan();
    let baseline = record_baseline(&other_model);
    let runplan = Standin::gpus(2).set("gpu1 name=NVIDIA A40").runplan();
    runplan.scenario(AGAINST_BASELINE, &["--baseline", &baseline]).exits(3).has(
        ["monitor", "gpu1", "baseline"],
        "error",
        "on any NVIDIA A40",
    );
    runplan.scenario(AGAINST_BASELINE, &[]).exits(2).says("--baseline");
    runplan.scenario(AGAINST_BASELINE, &["--baseline", "nowhere"]).exits(2).says("nowhere");
}

#[test]
fn a_gpu_that_failed_or_broke_off_in_the_baseline_is_no_yardstick() {
    let hot = Standin::gpus(3).set("temperature_c=90");
    let then =
        hot.clone().set("gpu0 temperature_c=40").set("gpu1 xid=48").set("gpu2 lost=1 @nvmlDeviceGetPowerUsage#2");
    let then = then.runplan().scenario("steps: [monitor: {duration: 100ms}]", &[]).exits(1);
    let baseline = then.runplan.path("out").display().to_string();
    let now = hot.runplan().scenario(AGAINST_BASELINE, &["--baseline", &baseline]).exits(1);
    assert_eq!(["gpu1", "gpu2"].map(|gpu| now.check("monitor", gpu, "baseline")["limit"].clone()), ["40", "40"]);
}

#[test]
fn a_baseline_can_be_the_folder_that_the_run_writes() {
    let runplan = Standin::gpus(1).runplan();
    record_baseline(&runplan);
    runplan.scenario(AGAINST_BASELINE, &["--baseline", "out"]).exits(0);
}
