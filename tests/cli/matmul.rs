//! The `matmul` step, on the CPU and on stand-in GPUs.

use std::fs;

use crate::support::{Finished, Runplan, Standin, wait_until};

const DTYPES: &str = "[fp64, fp32, tf32, fp16, bf16, fp8, int8]";

fn burn(params: &str) -> String {
    format!("steps:\n  - name: burn\n    matmul: {{ {params} }}\n")
}

fn each_dtype(dtypes: &str, params: &str) -> String {
    burn(&format!("dtype: '${{{{ matrix.dtype }}}}', {params}")) + &format!("    matrix: {{ dtype: {dtypes} }}\n")
}

fn on_cpu(yaml: &str) -> Finished {
    Runplan::new().scenario(yaml, &["--backend", "cpu"])
}

fn on_gpu(setting: &str, params: &str) -> Finished {
    Standin::gpus(1).set(setting).runplan().scenario(&burn(params), &[])
}

/// The values of the settings called `name` that the journal holds.
fn settings(run: &Finished, name: &str) -> Vec<String> {
    let journal = run.read("journal.jsonl");
    let records = journal.lines().map(|line| serde_json::from_str::<serde_json::Value>(line).unwrap());
    records.filter_map(|record| Some(record["event"]["detail"]["detail"]["settings"][name].as_str()?.into())).collect()
}

const SHORT: &str = "size: 64, duration: 300ms";
const MISMATCHES: [&str; 3] = ["burn", "gpu0", "mismatches"];

#[test]
fn the_cpu_verifies_both_of_its_dtypes_at_an_odd_size() {
    let run = on_cpu(&each_dtype("[fp32, fp64]", "size: 301x77x530, duration: 300ms")).exits(0);
    for step in ["burn[dtype=fp32]", "burn[dtype=fp64]"] {
        assert!(run.metric(step, "cpu0", "products").unwrap() >= 1.0);
        assert!(run.metric(step, "cpu0", "tflops.mean").unwrap() > 0.0);
        assert_eq!(run.metric(step, "cpu0", "mismatches"), Some(0.0));
    }
}

#[test]
fn every_dtype_passes_on_healthy_gpus_whatever_the_shape() {
    // The first is replayed from graphs, and the rows of the second end within a vector.
    for size in ["16", "101x77x33"] {
        let yaml = each_dtype(DTYPES, &format!("size: {size}, duration: 200ms"));
        let run = Standin::gpus(2).runplan().scenario(&yaml, &[]).exits(0);
        assert_eq!(settings(&run, "dtype").len(), 14);
        assert!(run.metric("burn[dtype=int8]", "gpu1", "products").unwrap() >= 1.0);
    }
}

#[test]
fn the_defaults_suit_the_gpu_and_are_recorded() {
    let run = on_gpu("compute_capability=7.5", "duration: 200ms").exits(0);
    assert_eq!(["dtype", "size", "seed"].map(|name| settings(&run, name).concat()), ["fp16", "512x512x256", "1"]);
}

#[test]
fn one_wrong_bit_in_one_product_fails_and_is_described() {
    let run = on_gpu("wrong_product=1 @cublasLtMatmul#25-25", "size: 64, duration: 2s, seed: 77").exits(1);
    assert_eq!(run.metric("burn", "gpu0", "mismatches"), Some(1.0));
    run.has(MISMATCHES, "fail", "product 24 (bf16 64x64x64 to bf16, seed 77, operand set 0): row 32, column 21 is 0x");
}

#[test]
fn a_fault_in_set_up_is_not_retried_into_a_pass() {
    // The first reference, a rotated product, both trials of one algorithm, a contender, the second output.
    for calls in ["1-1", "3-3", "1-8", "6-6", "14-14"] {
        let run = on_gpu(&format!("wrong_product=1 @cublasLtMatmul#{calls}"), SHORT);
        run.exits(1).has(MISMATCHES, "fail", "the set's first result");
    }
}

#[test]
fn a_fault_in_warm_up_counts() {
    let runplan = Standin::gpus(1).set("wrong_product=1 @cublasLtMatmul#22-22").runplan();
    runplan.scenario(&(burn(SHORT) + "    warmup: 1s\n"), &[]).exits(1).has(MISMATCHES, "fail", "product 21");
}

#[test]
fn a_fault_in_a_replayed_graph_is_found() {
    let run = on_gpu("wrong_product=1 @cuGraphLaunch#40-40", "size: 16, duration: 3s");
    run.exits(1).has(MISMATCHES, "fail", "16x16x16");
}

#[test]
fn a_bad_sm_is_named() {
    on_gpu("wrong_sm=2", "size: 128, duration: 300ms").exits(1).has(MISMATCHES, "fail", "SM 2");
}

#[test]
fn the_host_finds_a_gpu_that_is_always_wrong_in_the_same_way() {
    let run = Standin::gpus(1).set("product_scale=1.05").runplan().scenario(&each_dtype(DTYPES, SHORT), &[]).exits(1);
    for dtype in DTYPES.trim_matches(['[', ']']).split(", ") {
        let check = run.check(&format!("burn[dtype={dtype}]"), "gpu0", "mismatches");
        assert!(check["status"] == "fail" && check["message"].contains("the host computes"), "{check:?}");
    }
}

#[test]
fn other_gpus_find_an_error_that_is_too_small_for_the_host() {
    let machine = |gpus| Standin::gpus(gpus).set("gpu0 product_scale=1.0000002").runplan();
    machine(1).scenario(&burn(SHORT), &[]).exits(0);
    let checks = machine(3).scenario(&burn(SHORT), &[]).exits(1).csv("checks.csv");
    assert!(checks.iter().filter(|check| check["status"] == "fail").all(|check| check["device"] == "gpu0"));
}

#[test]
fn gpus_of_different_models_need_not_agree() {
    let machine = Standin::gpus(2).set("gpu1 name=NVIDIA H200").set("gpu1 product_scale=1.0000002");
    machine.runplan().scenario(&burn(SHORT), &[]).exits(0);
}

#[test]
fn memory_reaches_a_fault_that_a_plain_burn_does_not() {
    // This bit is 0 in the first element of B, in the 129th copy of the operands.
    let stuck = format!("stuck_bit={}:3", (128 * 3 + 2) * 64 * 256 + 2);
    on_gpu(&stuck, "dtype: fp32, size: 64, duration: 300ms").exits(0);
    on_gpu(&stuck, "dtype: fp32, size: 64, duration: 3s, memory: 8MiB").exits(1).has(MISMATCHES, "fail", "column 0");
}

#[test]
fn a_share_of_memory_is_taken_and_too_much_is_refused() {
    let run = on_gpu("memory_mib=64", "size: 64, duration: 200ms, memory: 100%").exits(0);
    let mib: f64 = settings(&run, "memory")[0].trim_end_matches("MiB").parse().unwrap();
    assert!((48.0..64.0).contains(&mib), "{mib}");
    on_gpu("memory_mib=64", "size: 64, memory: 1GiB").exits(3).says("smaller `size` or `memory`");
    on_cpu(&burn("size: 1000000")).exits(3).says("smaller `size` or `memory`");
}

#[test]
fn pulses_leave_the_gpu_idle_for_half_the_time_and_do_not_lower_tflops() {
    let steady =
        on_gpu("speed=1", "size: 256, duration: 500ms").exits(0).metric("burn", "gpu0", "tflops.mean").unwrap();
    let run = on_gpu("speed=1", "size: 256, duration: 2s, pulse: 1s").exits(0);
    let pulsed = run.metric("burn", "gpu0", "tflops.mean").unwrap();
    // The stand-in's clock is simulated, so a busy host cannot move these, except to lower the share.
    assert!((pulsed / steady - 1.0).abs() < 0.02, "{pulsed} against {steady}");
    let loaded_share = run.metric("burn", "gpu0", "products_per_s").unwrap() * 2.0 * 256f64.powi(3) / (pulsed * 1e12);
    assert!(loaded_share < 0.6, "{loaded_share}");
}

#[test]
fn a_gpu_that_slows_down_shows_droop() {
    let runplan = Standin::gpus(1).runplan();
    let started = runplan.start_scenario(&burn("size: 256, duration: forever"), &[]);
    let values = || runplan.read("out/journal.jsonl").matches("\"metric\":\"tflops\"").count();
    wait_until("values at full speed", || values() >= 8);
    runplan.change("speed=0.5");
    let before = values();
    wait_until("values at half speed", || values() >= before + before / 4 + 8);
    started.signal(rustix::process::Signal::INT);
    let droop = started.wait().exits(0).metric("burn", "gpu0", "droop_pct").unwrap();
    assert!((droop - 50.0).abs() < 2.0, "{droop}");
}

#[test]
fn a_product_longer_than_the_duration_is_finished_and_verified() {
    let run = on_gpu("speed=0.01", "size: 256, duration: 1ms").exits(0);
    assert_eq!(run.metric("burn", "gpu0", "products"), Some(1.0));
    assert_eq!(run.metric("burn", "gpu0", "tflops.count"), Some(1.0));
}

#[test]
fn a_dtype_that_one_gpu_lacks_is_an_error_there_alone() {
    let runplan = Standin::gpus(2).set("gpu1 compute_capability=8.6").runplan();
    let run = runplan.scenario(&burn(&format!("dtype: fp8, {SHORT}")), &[]).exits(3).says("has no fp8");
    run.has(MISMATCHES, "pass", "");
}

#[test]
fn cublaslt_13_is_used_only_with_a_driver_that_can_run_it() {
    assert_eq!(settings(&on_gpu("cublaslt=13", SHORT).exits(0), "cublaslt"), ["13.1.0"]);
    let runplan = Standin::gpus(1).set("cublaslt=13").set("cuda=12080").runplan().env("PATH", "");
    runplan.scenario(&burn(SHORT), &[]).exits(3).says("too old for cuBLASLt 13");
}

#[test]
fn cublaslt_is_found_in_a_toolkit_or_a_wheel_and_else_the_error_says_how_to_install_it() {
    let machine = || Standin::gpus(1).set("lacks=libcublasLt*").runplan().env("PATH", "");
    machine()
        .scenario(&burn(SHORT), &[])
        .exits(3)
        .says("pip install --target ~/.local/share/runplan nvidia-cublas-cu12");
    for (variable, value, folder) in [
        ("CUDA_HOME", "[env]", "lib64"),
        ("CONDA_PREFIX", "[env]", "lib"),
        ("PATH", "[env]/bin", "lib/python3.12/site-packages/nvidia/cublas/lib"),
        ("PYTHONPATH", "[env]", "nvidia/cublas/lib"),
        ("HOME", "[env]", ".local/share/runplan/nvidia/cublas/lib"),
    ] {
        let runplan = machine();
        let library = fs::read(Standin::libraries().join("libcublasLt.so")).unwrap();
        runplan.write(&format!("[env]/{folder}/libcublasLt.so.12"), library);
        let value = runplan.path(value);
        runplan.env(variable, value).scenario(&burn(SHORT), &[]).exits(0);
    }
}

#[test]
fn a_variable_that_would_change_the_dtype_is_refused() {
    let runplan = Standin::gpus(1).runplan().env("NVIDIA_TF32_OVERRIDE", "0");
    let run = runplan.scenario(&each_dtype("[tf32, fp32]", SHORT), &[]).exits(3).says("NVIDIA_TF32_OVERRIDE=0");
    run.has(["burn[dtype=fp32]", "gpu0", "mismatches"], "pass", "");
}

#[test]
fn unusable_parameters_are_refused_before_anything_runs() {
    on_cpu(&burn("size: 4096x1x4096")).exits(2).says("16 or more");
    on_cpu(&burn("pulse: 1ms")).exits(2).says("from `10ms`");
}

mod gpu {
    use super::*;

    #[test]
    #[ignore = "needs a GPU and cuBLASLt"]
    fn every_dtype_that_the_gpu_has_passes() {
        let yaml = each_dtype(DTYPES, "duration: 1s") + "    when: matrix.dtype in device.dtypes\n";
        let run = Runplan::new().scenario(&yaml, &[]).exits(0);
        assert!(run.metric("burn[dtype=fp16]", "gpu0", "products").unwrap() > 16.0);
    }
}
