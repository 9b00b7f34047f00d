//! Which devices a run finds, and what it says of a driver that is missing or broken.

use serde_json::{Value, json};

use crate::support::{Finished, Standin};

const LOOK: &str = "steps: [{name: look, monitor: {duration: 50ms}}]";
const AUTO: &[&str] = &["--backend", "auto"];

fn machine(run: &Finished) -> Value {
    let records = run.read("journal.jsonl");
    let mut events = records.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()["event"].take());
    events.find_map(|event| event.get("machine").cloned()).unwrap()
}

fn ids(run: &Finished) -> Vec<Value> {
    machine(run)["devices"].as_array().unwrap().iter().map(|device| device["id"].clone()).collect()
}

#[test]
fn a_gpu_is_described_without_starting_cuda() {
    let standin = Standin::gpus(1).set("sms=132").set("max_sm_clock_mhz=1980").set("numa_node=1").set("trace=1");
    let run = standin.runplan().scenario(LOOK, AUTO).exits(0);
    let machine = machine(&run);
    assert_eq!([&machine["backend"], &machine["driver"], &machine["cuda"]], ["cuda", "580.65.06", "13.0"]);
    let gpu = &machine["devices"][0];
    assert_eq!(gpu["uuid"], Standin::uuid(0));
    assert_eq!([&gpu["sm_count"], &gpu["memory_mib"], &gpu["numa_node"], &gpu["pcie_max_gen"]], [132, 256, 1, 5]);
    assert_eq!([&gpu["serial"], &gpu["vbios"]], ["1650000000000", "96.00.74.00.01"]);
    let peak = &gpu["peak"];
    let peaks = [&peak["tflops"]["bf16"], &peak["memory_gbps"], &peak["pcie_gbps"]];
    assert_eq!(peaks.map(|peak| peak.as_f64().unwrap().round()), [989.0, 3352.0, 63.0]);
    assert!(run.runplan.calls().iter().all(|call| call.name.starts_with("nvml")));
}

#[test]
fn auto_picks_the_processor_only_with_neither_hardware_nor_driver() {
    let run = Standin::no_nvidia().runplan().scenario(LOOK, AUTO).exits(0);
    assert_eq!(ids(&run), ["cpu0"]);
    assert_eq!(machine(&run)["devices"][0]["dtypes"], json!(["fp64", "fp32"]));
    Standin::no_nvidia().set("unbound_gpus=1").runplan().scenario(LOOK, AUTO).exits(3).says("no NVIDIA driver");
    Standin::gpus(0).set("driver=").runplan().scenario(LOOK, AUTO).exits(3).says("not loaded");
}

#[test]
fn no_driver_or_no_gpu_is_never_a_pass() {
    Standin::no_nvidia().runplan().scenario(LOOK, &[]).exits(3).says("no NVIDIA driver");
    Standin::gpus(0).set("unbound_gpus=1").runplan().scenario(LOOK, &[]).exits(3).says(&Standin::bus_id(0));
}

#[test]
fn a_version_mismatch_is_named() {
    let run = Standin::gpus(1).set("nvmlInit_v2=fail:18").runplan().scenario(LOOK, AUTO).exits(3);
    assert!(run.says("version mismatch").read("junit.xml").contains("580.65.06"));
}

#[test]
fn a_driver_that_never_starts_is_said_to_hang() {
    Standin::gpus(1).set("nvmlInit_v2=hang").runplan().scenario(LOOK, &[]).exits(1).says("hung").leaves_no_process();
}

#[test]
fn a_lost_gpu_fails_and_its_neighbour_is_still_watched() {
    for loss in ["gpu0 lost=1", "gpu0 nvmlDeviceGetHandleByIndex_v2=fail:999", "gpu0 nvmlDeviceGetSerial=fail:16"] {
        let run = Standin::gpus(2).set(loss).runplan().scenario(LOOK, &[]).exits(1);
        let failed = |row: &crate::support::Row| row["status"] == "fail";
        assert!(run.csv("checks.csv").into_iter().filter(failed).all(|row| row["device"] == "gpu0"), "{loss}");
        assert_eq!(run.metric("look", "gpu1", "temperature_c.max"), Some(35.0));
    }
}

#[test]
fn a_gpu_in_mig_mode_is_an_error_and_the_other_is_tested() {
    let burn = "steps: [{name: burn, matmul: {size: 64, duration: 100ms}}]";
    let run = Standin::gpus(2).set("gpu0 mig=1").runplan().scenario(burn, &[]).exits(3);
    run.has(["burn", "gpu0", "work was done"], "error", "MIG").has(["burn", "gpu1", "work was done"], "pass", "");
}

#[test]
fn a_name_that_is_not_utf8_is_still_monitored() {
    let run = Standin::gpus(1).set(r"name=NVIDIA \xff100").runplan().scenario(LOOK, &[]).exits(0);
    assert_eq!(machine(&run)["devices"][0]["name"], "NVIDIA \u{fffd}100");
    assert_eq!(run.metric("look", "gpu0", "power_w.max"), Some(70.0));
}

#[test]
fn an_old_driver_loses_only_what_it_lacks() {
    let lacking =
        ["NumGpuCores", "MemoryBusWidth", "MigMode", "MemoryInfo_v2", "CurrentClocksEventReasons", "PowerUsage"];
    let standin = lacking.iter().fold(Standin::gpus(1), |gpus, call| gpus.set(format!("lacks=nvmlDeviceGet{call}")));
    let yaml = "
steps:
  - name: look
    monitor: {duration: 50ms}
    expect: [power_w.max > 0, {check: temperature_c.max > 0, when: device.peak.known}]
";
    let run = standin.runplan().scenario(yaml, &[]).exits(3);
    assert_eq!(run.metric("look", "gpu0", "memory_used_mib.max"), Some(2.0));
    assert_eq!(run.metric("look", "gpu0", "hw_slowdown_pct"), Some(0.0));
    run.has(["look", "gpu0", "power_w.max"], "error", "has no nvmlDeviceGetPowerUsage").has(
        ["look", "gpu0", "temperature_c.max"],
        "skip",
        "device.peak.known",
    );
}

#[test]
fn cuda_visible_devices_counts_in_cudas_order() {
    let standin = Standin::gpus(2).set("cuda_reversed=1").set("gpu1 temperature_c=51");
    let yaml = "steps: [{name: burn, matmul: {size: 64, duration: 100ms}}]";
    let run = standin.set("trace=1").runplan().env("CUDA_VISIBLE_DEVICES", "0").scenario(yaml, &[]).exits(0);
    assert_eq!(ids(&run), ["gpu1"]);
    assert_eq!(run.metric("burn", "gpu1", "temperature_c.max"), Some(51.0));
    let products = Vec::from_iter(run.runplan.calls().into_iter().filter(|call| call.name == "cublasLtMatmul"));
    assert!(!products.is_empty() && products.iter().all(|call| call.gpu == Some(1)));
}

#[test]
fn cuda_visible_devices_only_narrows() {
    let with = |setting: &str| Standin::gpus(2).runplan().env("CUDA_VISIBLE_DEVICES", setting).scenario(LOOK, &[]);
    assert_eq!(ids(&with(&Standin::uuid(1)[..12]).exits(0)), ["gpu1"]);
    assert_eq!(ids(&with("1,0,2,3").exits(0)), ["gpu0", "gpu1"]);
    with("").exits(3).says("hides every GPU");
    with("GPU-feed").exits(3).says("`GPU-feed`");
}

#[test]
fn what_needs_nvml_alone_runs_where_cuda_cannot_start() {
    let yaml = "steps: [health: , monitor: {duration: 50ms}, command: {run: 'true'}, matmul: {size: 64}]";
    let runplan = Standin::gpus(2).set("cuInit=fail:802").runplan().env("CUDA_VISIBLE_DEVICES", "1");
    let run = runplan.scenario(yaml, &[]).exits(3);
    assert_eq!(ids(&run), ["gpu1"]);
    run.has(["health", "gpu1", "remap_failed"], "pass", "")
        .has(["monitor", "gpu1", "telemetry"], "pass", "")
        .has(["command", "host", "exit_code"], "pass", "")
        .has(["matmul", "gpu1", "work was done"], "error", "cuInit");
}
