//! The order of steps, and what ends a run early.

use rustix::process::Signal;

use crate::support::{Runplan, Standin};

fn machine() -> Runplan {
    Standin::no_nvidia().runplan()
}

const THREE: &str = "
vars: {required: false}
steps:
  - {name: first, required: '${{ required }}', command: {run: 'false'}}
  - {name: second, command: {run: touch second}}
finally:
  - {name: broken, required: true, command: {run: 'false'}}
  - {name: tidy, command: {run: touch tidy}}
";

#[test]
fn a_run_carries_on_after_a_failure_unless_told_not_to() {
    for (args, carries_on) in [(&[][..], true), (&["--set", "required=true"], false), (&["--fail-fast"], false)] {
        let run = machine().scenario(THREE, args).exits(1);
        assert_eq!(run.runplan.path("second").exists(), carries_on, "{args:?}");
        assert!(run.runplan.path("tidy").exists(), "{args:?}");
        if !carries_on {
            run.has(["second", "host", ""], "skip", "`first` did not pass");
        }
    }
}

#[test]
fn parallel_steps_run_together_and_sequences_in_order() {
    let yaml = "
steps:
  - parallel:
      - command: {shell: 'until [ -e b ]; do sleep 0.02; done; echo c >> order'}
      - sequence:
          - command: {shell: echo a >> order}
          - sleep: 50ms
          - command: {shell: echo b >> order; touch b}
  - command: {shell: echo d >> order}
";
    assert_eq!(machine().scenario(yaml, &[]).exits(0).runplan.read("order"), "a\nb\nc\nd\n");
}

#[test]
fn a_requirement_that_is_not_met_stops_everything() {
    let yaml = |requires| {
        format!("requires: {requires}\nsteps: [command: {{run: touch ran}}]\nfinally: [command: {{run: touch ran}}]")
    };
    for (requires, exit, words) in [
        ("{model: A40}", 1, "RTX A4000"),
        ("{devices: 3}", 1, "asks for 3"),
        ("{devices: exactly 1}", 1, "asks for 1"),
        ("{commands: [{run: no-such-program, hint: Install it first.}]}", 3, "Install it first."),
    ] {
        let run = Standin::gpus(2)
            .set("name=NVIDIA RTX A4000")
            .runplan()
            .scenario(&yaml(requires), &[])
            .exits(exit)
            .says(words);
        assert!(!run.runplan.path("ran").exists() && !run.junit_is_green(), "{requires}");
    }
}

#[test]
fn the_deadline_stops_the_steps_and_is_never_a_pass() {
    let yaml = "steps:\n  - {name: long, command: {run: sleep 600}}\n  - {name: next, command: {run: 'true'}}";
    let run = machine().scenario(yaml, &["--deadline", "4s"]).exits(3).leaves_no_process();
    assert!(
        !run.has(["runplan", "host", "deadline"], "error", "4s")
            .has(["next", "host", ""], "skip", "deadline")
            .junit_is_green()
    );
}

#[test]
fn the_deadline_outweighs_a_commands_grace_and_a_hung_gpu() {
    let yaml = "steps:\n  - parallel:\n      - command: {shell: \"trap '' TERM; sleep 600\", grace: 1h}\n      - matmul: {size: 64}";
    let run = Standin::gpus(1).set("cuInit=hang").runplan().scenario(yaml, &["--deadline", "4s"]);
    run.exits(3).leaves_no_process();
}

#[test]
fn an_interrupt_is_the_normal_end_of_forever() {
    let yaml = "backend: cpu\nsteps:\n  - matmul: {size: 32, duration: forever}\n  - command: {run: touch after}";
    let started = machine().start_scenario(yaml, &[]);
    started.wait_for("out/journal.jsonl", r#""metric":"tflops""#);
    started.signal(Signal::INT);
    assert!(started.wait().exits(0).runplan.path("after").exists());
}

#[test]
fn until_ends_a_monitor_once_it_holds_on_every_device() {
    let yaml = "steps:\n  - monitor: {duration: 1h, until: temperature_c.last < 50}\n    interval: 50ms";
    let runplan = Standin::gpus(2).set("gpu1 temperature_c=80").runplan();
    let started = runplan.start_scenario(yaml, &[]);
    started.wait_for("out/telemetry.csv", ",80,");
    runplan.change("gpu1 temperature_c=45");
    assert_eq!(started.wait().exits(0).check("monitor", "gpu1", "until")["measured"], "45");

    let still_hot = Standin::gpus(2).set("gpu1 temperature_c=80").runplan().scenario(&yaml.replace("1h", "300ms"), &[]);
    still_hot.exits(1).has(["monitor", "gpu1", "until"], "fail", "").has(["monitor", "gpu0", "until"], "pass", "");
}

#[test]
fn a_built_in_step_that_outlasts_its_timeout_fails() {
    let run = machine().scenario("backend: cpu\nsteps:\n  - {matmul: {size: 32, duration: 1h}, timeout: 1s}", &[]);
    run.exits(1).has(["matmul", "cpu0", "work was done"], "fail", "timed out after 1s").leaves_no_process();
}

#[test]
fn a_warm_up_is_logged_but_left_out_of_the_statistics() {
    let yaml = "steps:\n  - {command: {shell: 'echo x=9; sleep 6; echo x=1', metrics: {x: 'x=(.+)'}}, warmup: 5s, expect: [x.max == 1]}";
    assert!(machine().scenario(yaml, &[]).exits(0).read("logs/command.log").contains("x=9"));
}

#[test]
fn a_gpu_that_is_stuck_in_set_up_does_not_cost_the_other_its_burn() {
    let runplan = Standin::gpus(2).set("gpu1 cuModuleLoadData=hang").runplan();
    let started = runplan.start_scenario("steps: [matmul: {size: 64, duration: 1s}]", &[]);
    started.wait_for("out/journal.jsonl", r#""metric":"tflops""#);
    started.signal(Signal::INT);
    let run = started.wait().exits(130).says("gpu1 was still").leaves_no_process();
    assert!(run.metric("matmul", "gpu0", "products").is_some());
    run.has(["matmul", "gpu1", "work was done"], "error", "interrupted");
}
