//! The `health` step on stand-in GPUs.

use crate::support::{Finished, Standin};

fn examine(settings: &[&str], checks: &str) -> Finished {
    let standin = settings.iter().fold(Standin::gpus(2), |standin, setting| standin.set(*setting));
    standin.runplan().scenario(&format!("steps: [{{health: {{}}, expect: [{checks}]}}]"), &[])
}

fn not_passed(run: &Finished) -> Vec<String> {
    let rows = run.csv("checks.csv").into_iter().filter(|row| !["pass", "skip"].contains(&row["status"].as_str()));
    rows.map(|row| format!("{} {} {}", row["device"], row["status"], row["check"])).collect()
}

const RETIRING: [&str; 3] = ["retired_corrected=0", "retired_uncorrected=0", "retirement_pending=0"];

#[test]
fn a_card_with_some_history_passes() {
    let history = [
        "remapped_corrected=3",
        "remapped_uncorrected=2",
        "ecc_uncorrected_total=4",
        "ecc_uncorrected=1",
        "retired_corrected=60",
        "retired_uncorrected=2",
        "nvlinks=18",
        "nvlinks_up=18",
        "nvlink_errors=9",
    ];
    let run = examine(&history, "").exits(0);
    assert_eq!(not_passed(&run), [""; 0]);
    let metrics = ["remapped_rows", "ecc_uncorrected_total", "retired_pages", "nvlinks_up", "nvlink_errors"];
    assert_eq!(metrics.map(|metric| run.metric("health", "gpu1", metric)), [5.0, 5.0, 62.0, 18.0, 9.0].map(Some));
}

#[test]
fn memory_that_is_not_repaired_fails() {
    for (setting, check) in [
        ("gpu1 remap_pending=1", "remap_pending == 0"),
        ("gpu1 remap_failed=1", "remap_failed == 0"),
        ("gpu1 retirement_pending=1", "retirement_pending == 0"),
        ("gpu1 retired_uncorrected=63", "retired_pages < 63"),
    ] {
        let run = examine(&[&RETIRING[..], &[setting]].concat(), "").exits(1);
        assert_eq!(not_passed(&run), [format!("gpu1 fail {check}")]);
    }
}

#[test]
fn what_an_owner_may_have_chosen_only_warns() {
    let process = format!("gpu0 process={}:10", std::process::id());
    let run = examine(&["gpu0 power_limit_w=350", "gpu0 ecc_enabled=0", &process], "").exits(0);
    assert_eq!(run.metric("health", "gpu0", "power_limit_pct"), Some(50.0));
    assert_eq!(not_passed(&run).len(), 3);
    run.has(["health", "gpu0", "power_limit_pct"], "warn", "350 W")
        .has(["health", "gpu0", "ecc_enabled"], "warn", "")
        .has(["health", "gpu0", "other_processes"], "warn", &format!("(PID {})", std::process::id()));
}

#[test]
fn what_a_card_lacks_is_skipped_and_a_failed_query_is_an_error() {
    let run = examine(&["brand=5", "ecc_enabled=0", "remapped_corrected=unsupported"], "").exits(0);
    assert_eq!(not_passed(&run), [""; 0]);
    run.has(["health", "gpu0", "remap_failed"], "skip", "");
    for setting in ["remapped_corrected=failed", "lacks=nvmlDeviceGetRemappedRows"] {
        examine(&[setting], "").exits(3).has(["health", "gpu0", "remap_failed"], "error", "nvmlDeviceGetRemappedRows");
    }
}

#[test]
fn ports_with_no_bridge_pass_unless_links_are_expected() {
    assert_eq!(not_passed(&examine(&["nvlinks=4"], "").exits(0)), [""; 0]);
    for ports in ["nvlinks=4", "nvlinks=0"] {
        let run = examine(&[ports], "nvlinks_up >= 4").exits(1);
        assert_eq!(run.metric("health", "gpu0", "nvlinks_up"), Some(0.0));
    }
    let run = examine(&["nvlinks=4", "nvlinks_up=2"], "nvlinks_up >= 4").exits(1);
    run.has(["health", "gpu0", "nvlinks_up"], "fail", "down: 2, 3");
}

#[test]
fn link_errors_are_read_in_each_generations_way() {
    for capability in ["8.0", "9.0", "10.0"] {
        let capability = format!("compute_capability={capability}");
        let run = examine(&[&capability, "nvlinks=12", "nvlinks_up=12", "gpu1 nvlink_errors=7"], "nvlink_errors == 0");
        let run = run.exits(1).has(["health", "gpu0", "nvlink_errors"], "pass", "");
        run.has(["health", "gpu1", "nvlink_errors"], "fail", "link 0: 7");
    }
}

#[test]
fn a_gpu_that_the_driver_did_not_take_is_named_and_one_in_a_virtual_machine_is_not() {
    let standin = Standin::gpus(7).set("vfio_gpus=1").set("unbound_gpus=1");
    let run = standin.runplan().scenario("steps: [health: ]", &[]).exits(0);
    assert_eq!(run.metric("health", "gpu0", "unbound_gpus"), Some(1.0));
    run.has(["health", "gpu0", "unbound_gpus"], "warn", &Standin::bus_id(8));
    standin.runplan().scenario("requires: {devices: exactly 8}\nsteps: [health: ]", &[]).exits(1);
}

#[test]
fn the_last_steps_worker_is_not_another_process() {
    for host_pids in ["host_pids=0", "host_pids=1"] {
        let yaml = "steps: [matmul: {size: 64, duration: 50ms}, {health: {}, expect: [other_processes == 0]}]";
        Standin::gpus(2).set(host_pids).runplan().scenario(yaml, &[]).exits(0);
    }
}

#[test]
fn a_gpu_that_is_lost_or_hangs_under_the_questions_fails() {
    for setting in ["gpu1 nvmlDeviceGetEccMode=fail:15", "gpu1 nvmlDeviceGetEccMode=hang"] {
        let run = examine(&[setting], "").exits(1).leaves_no_process();
        run.has(["health", "gpu1", "responding"], "fail", "").has(["health", "gpu0", "work was done"], "pass", "");
    }
}
