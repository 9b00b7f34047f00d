//! What the samplers read from stand-in GPUs and from the host.

use crate::support::{Finished, Runplan, Standin};

/// A `monitor` step called `look`, with these checks.
fn look(standin: Standin, duration: &str, checks: &str) -> Finished {
    let yaml =
        format!("steps: [{{name: look, monitor: {{duration: {duration}}}, interval: 100ms, expect: [{checks}]}}]");
    standin.runplan().scenario(&yaml, &[])
}

/// A step that changes the machine while its own window is open.
fn changing(name: &str, settings: &[&str], checks: &str) -> String {
    let script = Vec::from_iter(settings.iter().map(|setting| format!("echo '{setting}' >> $STANDIN/settings")));
    format!("  - {{name: {name}, command: {{shell: \"sleep 0.3; {}\"}}, expect: [{checks}]}}\n", script.join("; "))
}

#[test]
fn every_series_has_its_own_reading_in_its_own_unit() {
    let readings = [
        ("utilization_pct", 41.0),
        ("memory_used_mib", 64.0),
        ("power_w", 350.0),
        ("temperature_c", 52.0),
        ("memory_temperature_c", 63.0),
        ("sm_clock_mhz", 1755.0),
        ("memory_clock_mhz", 1593.0),
        ("pcie_gen", 4.0),
        ("pcie_width", 8.0),
    ];
    let standin = readings.iter().fold(Standin::gpus(2), |gpus, (key, value)| gpus.set(format!("gpu1 {key}={value}")));
    let run = look(standin.set("gpu1 energy_j=5000+350/s"), "1s", "").exits(0);
    for (metric, value) in readings.into_iter().chain([("memory_used_pct", 25.0), ("power_pct", 50.0)]) {
        assert_eq!(run.metric("look", "gpu1", &format!("{metric}.p50")), Some(value), "{metric}");
    }
    assert_eq!(run.metric("look", "gpu0", "power_w.p50"), Some(70.0));
    assert!((100.0..20_000.0).contains(&run.metric("look", "gpu1", "energy_j").unwrap()));
}

#[test]
fn an_absent_or_impossible_reading_is_an_empty_cell_and_matters_only_to_its_checks() {
    let standin = Standin::gpus(1)
        .set("power_w=unsupported")
        .set("memory_temperature_c=0")
        .set("temperature_c=511")
        .set("sm_clock_mhz=4294967295")
        .set("utilization_pct=failed");
    let run = look(standin.clone(), "200ms", "pcie_gen.max == 5").exits(0);
    let rows = run.csv("telemetry.csv");
    assert!(rows.len() >= 2);
    for row in rows {
        let empty =
            ["power_w", "power_pct", "memory_temperature_c", "temperature_c", "sm_clock_mhz", "utilization_pct"];
        assert_eq!(empty.map(|column| row[column].as_str()), [""; 6]);
        assert_eq!(row["pcie_width"], "16");
    }
    look(standin, "200ms", "temperature_c.max < 88, utilization_pct.max < 5")
        .exits(3)
        .has(["look", "gpu0", "temperature_c"], "error", "impossible number, 511")
        .has(["look", "gpu0", "utilization_pct"], "error", "nvmlDeviceGetUtilizationRates");
}

#[test]
fn slowdown_reasons_that_are_set_together_each_count() {
    let standin = Standin::gpus(3).set("gpu0 slowdown=0x24").set("gpu1 slowdown=0x10c0").set("gpu2 slowdown=0x5");
    let run = look(standin, "2500ms", "").exits(1);
    let shares = |gpu| ["thermal_throttle_pct", "hw_slowdown_pct", "power_cap_pct"].map(|m| run.metric("look", gpu, m));
    assert_eq!(shares("gpu0"), [100.0, 0.0, 100.0].map(Some));
    assert_eq!(shares("gpu1"), [100.0, 100.0, 0.0].map(Some));
    assert_eq!(shares("gpu2"), [0.0, 0.0, 100.0].map(Some));
    assert!(run.csv("checks.csv").iter().all(|row| row["device"] != "gpu2" || row["status"] == "pass"));
}

#[test]
fn a_slowdown_between_two_samples_is_seen() {
    let standin = Standin::gpus(1).set("slowdown=0x8 @nvmlDeviceGetCurrentClocksEventReasons#4-5");
    let run = standin.runplan().scenario("steps: [{name: look, monitor: {duration: 3s}, interval: 1h}]", &[]);
    assert!((1.0..90.0).contains(&run.metric("look", "gpu0", "hw_slowdown_pct").unwrap()));
}

#[test]
fn counters_count_what_is_new_through_a_wrap_and_a_reset() {
    let yaml = "steps:\n".to_owned()
        + &changing("grows", &["ecc_corrected=907", "pcie_replays=4"], "ecc_corrected == 7, pcie_replays == 10")
        + &changing("resets", &["ecc_corrected=2"], "ecc_corrected == 2, pcie_replays == 0, ecc_uncorrected == 0");
    let standin = Standin::gpus(1).set("ecc_corrected=900").set("ecc_uncorrected=3").set("pcie_replays=4294967290");
    standin.runplan().scenario(&yaml, &[]).exits(0);
}

#[test]
fn errors_between_steps_count_against_the_next() {
    let yaml = "
steps:
  - {name: first, monitor: {duration: 50ms}}
  - {name: hurt, devices: [1], command: {shell: printf 'gpu0 ecc_uncorrected=1\\ngpu0 xid=48\\n' >> $STANDIN/settings}}
  - {name: second, monitor: {duration: 50ms}}
  - {name: third, monitor: {duration: 50ms}}
";
    let run = Standin::gpus(2).runplan().scenario(yaml, &[]).exits(1);
    for metric in ["ecc_uncorrected", "xid_errors"] {
        let counts = ["first", "second", "third"].map(|step| run.metric(step, "gpu0", metric));
        assert_eq!(counts, [0.0, 1.0, 0.0].map(Some), "{metric}");
    }
}

#[test]
fn xids_that_cannot_be_had_are_not_counted_as_none() {
    let run = look(Standin::gpus(1).set("xid=unsupported"), "50ms", "").exits(0);
    assert_eq!(run.metric("look", "gpu0", "xid_errors"), None);
    look(Standin::gpus(1).set("nvmlDeviceRegisterEvents=fail"), "50ms", "").exits(3).says("nvmlDeviceRegisterEvents");
    look(Standin::gpus(1).set("nvmlEventSetWait_v2=fail"), "50ms", "").exits(3).says("nvmlEventSetWait_v2");
}

#[test]
fn a_gpu_that_falls_off_the_bus_leaves_its_xid() {
    let run = look(Standin::gpus(2).set("gpu1 lost=1 @nvmlDeviceGetPowerUsage#2"), "500ms", "").exits(1);
    assert!(run.read("journal.jsonl").contains(r#"{"device":"gpu1","code":79}"#));
    run.has(["look", "gpu1", "responding"], "fail", "lost").has(["look", "gpu0", "responding"], "pass", "");
}

/// A launcher with 10 MiB whose child has 20 MiB, beside 40 processes that hold 1 MiB each.
fn watch_a_family(standin: Standin, process: &str) -> Finished {
    let yaml = format!(
        "
steps:
  - name: train
    command:
      shell: |
        sleep 600 &
        printf 'live_process=%s\\n' $$:10 $!:20 >> $STANDIN/settings
        echo launched; wait
      background: true
      ready: launched
  - name: look
    monitor: {{duration: 200ms, process: '{process}'}}
    expect: [process_memory_mib.max == 30]
"
    );
    let standin = (0..40).fold(standin, |standin, n| standin.set(format!("process={}:1", 4_200_000 + n)));
    standin.runplan().scenario(&yaml, &[])
}

#[test]
fn process_memory_counts_descendants_and_no_one_else() {
    watch_a_family(Standin::gpus(1), "train").exits(0);
    watch_a_family(Standin::gpus(1), "echo launched; wait").exits(0);
}

#[test]
fn host_pids_give_no_process_memory_and_say_why() {
    let run = watch_a_family(Standin::gpus(1).set("host_pids=1"), "train").exits(3);
    run.has(["look", "gpu0", "process_memory_mib"], "error", "PID namespace");
}

#[test]
fn a_monitor_says_that_its_process_never_came_and_samples_once_at_each_end() {
    let yaml = "steps: [{monitor: {duration: 100ms, process: no-such-words}, interval: 1h}]";
    let run = Standin::gpus(1).runplan().scenario(yaml, &[]).exits(0);
    assert_eq!(run.csv("telemetry.csv").len(), 2);
    run.has(["monitor", "gpu0", "process was seen"], "warn", "no-such-words");
}

const TOO_SLOW: &str = "
steps:
  - {name: burn, matmul: {size: 64, duration: 100ms}, expect: [tflops.mean > 1000000], repeat: 2}
";

#[test]
fn a_slow_gpu_that_others_use_is_an_error_that_names_them() {
    for host_pids in [0, 1] {
        let standin = Standin::gpus(2).set(format!("host_pids={host_pids}"));
        let standin = standin.set(format!("gpu0 process={}:10", std::process::id()));
        let pid = std::process::id() + host_pids * 5_000_000;
        let mut run = standin.runplan().scenario(TOO_SLOW, &[]).exits(1);
        for step in ["burn#1", "burn#2"] {
            run = run.has([step, "gpu0", "tflops"], "error", &format!("(PID {pid})"));
            run = run.has([step, "gpu1", "tflops"], "fail", "");
        }
    }
}

#[test]
fn slow_calls_are_made_only_at_a_windows_edges() {
    let run = look(Standin::gpus(1).set("trace=1"), "1s", "").exits(0);
    let calls = run.runplan.calls();
    let count = |name: &str| calls.iter().filter(|call| call.name == name).count();
    assert_eq!(["nvmlDeviceGetTotalEnergyConsumption", "nvmlDeviceGetPcieReplayCounter"].map(count), [2, 3]);
    assert_eq!(count("nvmlDeviceGetPowerUsage"), run.csv("telemetry.csv").len());
}

#[test]
fn the_host_gives_what_it_has_and_makes_nothing_up() {
    let yaml = "
backend: cpu
steps:
  - name: hog
    command:
      shell: (text=$(head -c 30000000 /dev/zero | tr '\\0' x); echo full; sleep 600; echo $text) & wait
      background: true
      ready: full
  - name: look
    monitor: {duration: 500ms, process: hog}
    interval: 100ms
    expect: [process_memory_mib.min > 28, process_memory_mib.max < 500, memory_used_mib.min > 28, utilization_pct.max <= 100]
  - name: nobody
    monitor: {duration: 50ms, process: no-such-words}
    expect: [process_memory_mib.max >= 0]
";
    let run = Runplan::new().scenario(yaml, &[]).exits(3);
    assert!(run.csv("checks.csv").iter().all(|row| row["step"] != "look" || row["status"] == "pass"));
    assert_eq!(["power_w.max", "xid_errors"].map(|metric| run.metric("look", "cpu0", metric)), [None; 2]);
    run.has(["nobody", "cpu0", "process_memory_mib"], "error", "there is no process with `no-such-words`");
}

#[test]
fn a_search_by_name_finds_neither_runplan_nor_what_started_it() {
    let runplan = Runplan::new();
    let word = format!("only-{}", std::process::id());
    let yaml = "
backend: cpu
vars: {word: none}
steps:
  - monitor:
      duration: 50ms
      process: ${{ word }}
    expect: [process_memory_mib.max > 0]
";
    runplan.write("scenario.yaml", yaml);
    let script = format!("\"$0\" scenario.yaml --out out --set word={word}; exit $?");
    let run = runplan.spawn(runplan.program("sh").arg("-c").arg(script).arg(Runplan::binary())).wait().exits(3);
    run.has(["monitor", "cpu0", "process_memory_mib"], "error", "there is no process");
}
