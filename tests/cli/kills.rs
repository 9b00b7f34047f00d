//! KILL to the executor, at seeded moments of a run that has every kind of child.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use proptest::prelude::RngExt;
use proptest::test_runner::{RngAlgorithm, TestRng};
use rustix::process::Signal;

use crate::support::{Finished, Runplan, Standin};

/// Each `after-STEP` file shows, without runplan's own word for it, that STEP had finished.
const SCENARIO: &str = r#"
backend: auto
steps:
  - {name: first, command: {run: "true"}}
  - name: launcher
    command:
      shell: |
        touch after-first
        trap '' TERM
        setsid sleep 600 &
        echo up
        while true; do setsid --wait sleep 0.05; echo loss=1; done
      background: true
      ready: up
      grace: 100ms
      metrics: {loss: 'loss=(\S+)'}
  - {name: burn, matmul: {dtype: fp32, size: 64, duration: 200ms}}
  - command: {run: touch after-burn}
  - {name: watch, monitor: {duration: 100ms, process: launcher}, interval: 20ms}
  - command: {run: touch after-watch}
  - stop: launcher
  - {name: talk, command: {shell: 'touch after-launcher; seq 20000', metrics: {count: '(\d+)'}}}
finally:
  - command: {run: touch after-talk}
"#;

const STEPS: [&str; 5] = ["first", "burn", "watch", "launcher", "talk"];

/// Checks what a killed run left, and says how far it had come.
fn examine(killed: Finished) -> String {
    let killed = killed.leaves_no_process();
    let runplan = &killed.runplan;
    let finished: Vec<_> = STEPS.into_iter().filter(|step| runplan.path(&format!("after-{step}")).exists()).collect();
    let journal = killed.read("journal.jsonl");
    if !runplan.path("out/junit.xml").exists() {
        assert!(journal.lines().count() <= 1, "the run began with no junit.xml:\n{journal}");
        return "not begun".into();
    }
    let ended = journal.lines().last().is_some_and(|line| line.contains(r#""event":{"end""#));
    assert!(ended || !killed.junit_is_green(), "green before the end:\n{journal}");

    let rebuilt = runplan.run(&["report", "out"]);
    assert_eq!(rebuilt.junit_is_green(), ended, "{}{}", rebuilt.stdout, rebuilt.stderr);
    let checks = rebuilt.csv("checks.csv");
    for step in &finished {
        let statuses: Vec<_> = checks.iter().filter(|row| row["step"] == *step).map(|row| &*row["status"]).collect();
        assert!(statuses.contains(&"pass") && !statuses.contains(&"error"), "`{step}` was lost:\n{journal}");
    }
    if ended { "ended".into() } else { format!("{} steps finished", finished.len()) }
}

/// The moments are spread over the time that a whole run takes on this machine, on each back end.
fn sweep(kills: usize) {
    let mut random = TestRng::from_seed(RngAlgorithm::XorShift, b"kill the executr");
    let mut counts = BTreeMap::<_, usize>::new();
    for machine in [Standin::no_nvidia(), Standin::gpus(2)] {
        let (runplan, began) = (machine.runplan(), Instant::now());
        let whole = runplan.scenario(SCENARIO, &[]).exits(0);
        let mut length = began.elapsed();
        assert_eq!(examine(whole), "ended");
        let mut landed = 0;
        while landed < kills / 2 {
            let moment = length.mul_f64(random.random());
            println!("KILL after {moment:?} of {length:?}");
            let run = kill_after(&machine.runplan(), moment);
            if run.code == 0 {
                // The machine has become faster since the run was timed, and this kill came too late.
                length = moment;
                continue;
            }
            landed += 1;
            *counts.entry(examine(run.exits(-9))).or_default() += 1;
        }
    }
    println!("{counts:?}");
}

fn kill_after(runplan: &Runplan, moment: Duration) -> Finished {
    let started = runplan.start_scenario(SCENARIO, &[]);
    std::thread::sleep(moment);
    started.signal(Signal::KILL);
    started.wait()
}

#[test]
fn a_kill_in_mid_run_leaves_nothing_running_and_the_finished_steps_readable() {
    let runplan = Standin::gpus(2).runplan();
    let started = runplan.start_scenario(&SCENARIO.replace("duration: 100ms", "duration: 10m"), &[]);
    started.wait_for("out/telemetry.csv", "watch");
    started.signal(Signal::KILL);
    assert_eq!(examine(started.wait().exits(-9)), "2 steps finished");
}

#[test]
fn kills_at_a_sample_of_moments() {
    sweep(12);
}

#[test]
#[ignore = "takes minutes"]
fn full_kills_at_200_moments() {
    sweep(200);
}
