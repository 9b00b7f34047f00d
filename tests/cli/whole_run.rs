//! Faults that fall between steps, after the last one, or a little into each.

use crate::support::{Finished, Standin};

/// gpu0 has one step, and then meets `settings` while a step runs on gpu1.
fn after_its_last_step(settings: &str) -> Finished {
    let yaml = format!(
        "
steps:
  - {{name: first, monitor: {{duration: 50ms}}}}
  - {{name: hurt, devices: [1], command: {{shell: printf 'gpu0 %s\\n' {settings} >> $STANDIN/settings}}}}
  - sleep: 50ms
"
    );
    Standin::gpus(2).runplan().scenario(&yaml, &[]).leaves_no_process()
}

#[test]
fn a_fault_after_a_gpus_last_step_fails_the_run() {
    for (setting, check, message) in [
        ("ecc_uncorrected=2", "ECC", "2 uncorrectable"),
        ("xid=48", "no Xid", "Xid 48"),
        ("lost=1", "responding", "lost"),
        ("'nvml*=hang'", "responding", "hung"),
    ] {
        let run = after_its_last_step(setting).exits(1).has(["runplan", "gpu0", check], "fail", message);
        assert!(!run.junit_is_green());
    }
    after_its_last_step("ecc_uncorrected=failed").exits(3);
    after_its_last_step("nvmlEventSetWait_v2=fail").exits(3);
    after_its_last_step("xid=13").exits(0).has(["runplan", "gpu0", "no Xid"], "warn", "after its last step");
}

#[test]
fn a_gpu_that_was_lost_in_a_step_is_not_named_again() {
    let machine = Standin::gpus(1).set("lost=1 @nvmlDeviceGetPowerUsage#2");
    let run = machine.runplan().scenario("steps: [monitor: {duration: 1s}]", &[]).exits(1);
    assert!(run.csv("checks.csv").iter().all(|row| row["step"] != "runplan"));
}

const SHORT_STEPS: &str = "steps:\n  - monitor: {duration: 600ms}\n    repeat: 4\n";

#[test]
fn slowdowns_add_up_over_short_steps() {
    let machine = Standin::gpus(3).set("gpu0 slowdown=0x20").set("gpu1 slowdown=0x88");
    let run = machine.runplan().scenario(SHORT_STEPS, &[]).exits(1).says("power supply");
    assert!(run.csv("checks.csv").iter().all(|row| row["device"] != "gpu2" || row["status"] == "pass"));
    let failed = |gpu: &str, check: &str| {
        let rows = run.csv("checks.csv");
        rows.iter().any(|row| row["device"] == gpu && row["check"].contains(check) && row["status"] == "fail")
    };
    assert!(failed("gpu0", "thermal") && failed("gpu1", "hardware") && !failed("gpu0", "hardware"));
}

#[test]
fn slowdowns_that_are_expected_or_by_design_do_not_add_up() {
    let hot = Standin::gpus(1).set("slowdown=0x20");
    hot.runplan().scenario(&format!("{SHORT_STEPS}    expect: [thermal_throttle_pct <= 100]\n"), &[]).exits(0);
    hot.set("brand=5").runplan().scenario(SHORT_STEPS, &[]).exits(0).has(["monitor#1", "gpu0", "thermal"], "warn", "");
}
