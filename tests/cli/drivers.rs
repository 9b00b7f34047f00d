//! Drivers and GPUs that are missing, odd or broken, and machines with several GPUs.

use rustix::process::Signal;

use crate::support::{Call, Finished, Standin};

const WORK: &str = "work was done and verified";
const AGREES: &str = "agrees with the other GPUs";

const BURN: &str = "
steps:
  - name: burn
    matmul: { size: 128, duration: 300ms }
    expect: [tflops.mean >= 0.5 * device.peak.tflops]
";

/// A load, between two steps that need only NVML.
const MIXED: &str = "
steps:
  - name: health
    health:
  - name: burn
    matmul: { size: 128, duration: 300ms }
    expect: [tflops.mean >= 0.5 * device.peak.tflops]
  - name: watch
    monitor: { duration: 100ms }
    expect: [temperature_c.max < 88]
";

/// `BURN` with one check in place of its own.
fn burn_expecting(check: &str) -> String {
    BURN.replace("tflops.mean >= 0.5 * device.peak.tflops", check)
}

/// Runs a scenario on a machine with these settings.
fn run(gpus: usize, settings: &[&str], scenario: &str) -> Finished {
    let machine = settings.iter().fold(Standin::gpus(gpus), |machine, setting| machine.set(*setting));
    machine.runplan().scenario(scenario, &[]).leaves_no_process()
}

impl Finished {
    /// Asserts that a step ran on a device, and that nothing went wrong there.
    #[track_caller]
    fn passes_on(self, step: &str, device: &str) -> Self {
        let rows = Vec::from_iter(
            self.csv("checks.csv").into_iter().filter(|row| row["step"] == step && row["device"] == device),
        );
        let clean = rows.iter().all(|row| ["pass", "skip"].contains(&row["status"].as_str()));
        assert!(clean && rows.iter().any(|row| row["status"] == "pass"), "{step} on {device}: {rows:#?}");
        self
    }

    #[track_caller]
    fn keeps_all_of(self, device: &str) -> Self {
        self.passes_on("health", device).passes_on("burn", device).passes_on("watch", device)
    }

    /// The traced products on a GPU.
    fn products(&self, gpu: u32) -> Vec<Call> {
        self.runplan.calls().into_iter().filter(|call| call.name == "cublasLtMatmul" && call.gpu == Some(gpu)).collect()
    }

    /// When the journal says that a device began to measure.
    fn measuring_from(&self, device: &str) -> f64 {
        let records = self.journal().into_iter();
        records
            .filter(|record| record["event"]["measuring"]["device"] == device)
            .find_map(|record| record["t"].as_f64())
            .unwrap()
    }
}

mod start_up {
    use super::*;

    #[test]
    fn a_driver_that_never_starts_is_named_as_hung() {
        let run = run(1, &["nvmlInit_v2=hang"], BURN).exits(1).has(
            ["runplan", "host", "responding"],
            "fail",
            "the driver hung",
        );
        assert!(!run.junit_is_green());
    }

    #[test]
    fn a_version_mismatch_is_no_reason_to_test_the_processor() {
        let run = run(1, &["nvmlInit_v2=fail:18"], &format!("backend: auto{BURN}")).exits(3).says("version mismatch");
        assert!(!run.read("checks.csv").contains("cpu0"));
    }

    #[test]
    fn a_gpu_with_no_driver_is_no_reason_to_test_the_processor() {
        let run = run(0, &["driver=", "lacks=lib*", "unbound_gpus=1"], &format!("backend: auto{BURN}")).exits(3);
        assert!(!run.read("checks.csv").contains("cpu0"));
    }

    #[test]
    fn without_nvidia_only_auto_tests_the_processor() {
        let runplan = Standin::no_nvidia().runplan();
        runplan.scenario(BURN, &[]).exits(3).says("no NVIDIA driver");
        runplan.scenario(&burn_expecting("products > 0"), &["--backend", "auto"]).exits(0).passes_on("burn", "cpu0");
    }

    #[test]
    fn versioned_libraries_load() {
        for version in ["12", "13"] {
            let run = run(1, &[&format!("cublaslt={version}")], BURN).exits(0);
            assert!(run.read("result.json").contains(&format!("\"{version}.1.0")), "{}", run.read("result.json"));
        }
    }

    #[test]
    fn what_needs_a_missing_library_or_symbol_names_it() {
        for (lacking, named) in [
            ("libcublasLt*", "cuBLASLt"),
            ("libcuda*", "libcuda.so.1"),
            ("cublasLtMatmulAlgoGetHeuristic", "cublasLtMatmulAlgoGetHeuristic"),
            ("cuEventElapsedTime", "cuEventElapsedTime"),
        ] {
            let run =
                run(1, &[&format!("lacks={lacking}")], MIXED).exits(3).has(["burn", "gpu0", WORK], "error", named);
            run.passes_on("health", "gpu0").passes_on("watch", "gpu0");
        }
    }

    #[test]
    fn an_old_nvml_fails_only_the_checks_that_need_what_it_lacks() {
        let lacking = ["lacks=nvmlDeviceGetTemperature", "lacks=nvmlDeviceGetMemoryInfo_v2", "lacks=*EventReasons"];
        let run = run(1, &lacking, MIXED).exits(3).passes_on("burn", "gpu0");
        run.has(["watch", "gpu0", "temperature_c"], "error", "nvmlDeviceGetTemperature");
    }

    #[test]
    fn a_system_that_is_not_ready_is_asked_once_and_still_monitored() {
        let run = run(2, &["cuInit=fail:802"], MIXED).exits(3).has(["burn", "gpu1", WORK], "error", "fabricmanager");
        assert_eq!(run.runplan.calls().len(), 2);
        run.passes_on("health", "gpu0").passes_on("watch", "gpu1");
    }
}

mod identity {
    use super::*;

    #[test]
    fn load_telemetry_and_label_belong_to_one_uuid() {
        let machine = Standin::gpus(2).set("cuda_reversed=1").set("gpu1 temperature_c=77").set("trace=1");
        for visible in ["0", &Standin::uuid(1), &Standin::uuid(1)[..10]] {
            let run = machine.runplan().env("CUDA_VISIBLE_DEVICES", visible).scenario(BURN, &[]).exits(0);
            assert_eq!(run.metric("burn", "gpu1", "temperature_c.max"), Some(77.0));
            assert!(run.products(0).is_empty() && !run.products(1).is_empty());
            assert!(!run.read("checks.csv").contains("gpu0"));
        }
    }

    #[test]
    fn a_fault_keeps_its_label_when_cuda_counts_backwards() {
        let run = run(2, &["cuda_reversed=1", "gpu0 speed=0.3"], BURN).exits(1);
        run.has(["burn", "gpu0", "tflops"], "fail", "").passes_on("burn", "gpu1");
    }

    #[test]
    fn a_gpu_in_mig_mode_is_an_error_and_the_other_is_tested() {
        let run = run(2, &["gpu0 mig=1", "trace=1"], MIXED).exits(3).has(["burn", "gpu0", WORK], "error", "MIG");
        assert!(run.products(0).is_empty());
        run.keeps_all_of("gpu1");
    }

    #[test]
    fn a_gpu_that_cuda_does_not_list_is_never_swapped_for_another() {
        let run = run(2, &["gpu0 hidden_from_cuda=1"], MIXED).exits(3);
        run.has(["burn", "gpu0", WORK], "error", &Standin::uuid(0)).passes_on("watch", "gpu0").keeps_all_of("gpu1");
    }

    #[test]
    fn a_name_that_is_not_utf8_is_still_tested_and_monitored() {
        let run = run(1, &[r"name=NVIDIA \xff\xfe H100"], MIXED).exits(0).keeps_all_of("gpu0");
        assert!(run.read("result.json").contains(&Standin::uuid(0)) && run.junit_is_green());
    }

    #[test]
    fn seven_gpus_of_eight_miss_the_requirement() {
        let run = run(7, &["unbound_gpus=1"], &format!("requires: {{ devices: exactly 8 }}{BURN}")).exits(1);
        assert_eq!(run.check("runplan", "host", "devices")["measured"], "7");
    }

    #[test]
    fn a_limit_is_skipped_for_a_rating_that_is_unsupported_but_not_for_one_that_failed() {
        let scenario = burn_expecting("{ check: tflops.mean >= 0.5 * device.peak.tflops, when: device.peak.known }");
        run(1, &["nvmlDeviceGetNumGpuCores=fail:3"], &scenario).exits(0).has(["burn", "gpu0", "tflops"], "skip", "");
        let failed = run(1, &["nvmlDeviceGetNumGpuCores=fail"], &scenario).exits(3);
        failed.has(["burn", "gpu0", WORK], "error", "nvmlDeviceGetNumGpuCores");
    }

    #[test]
    fn a_dtype_that_one_gpu_lacks_is_an_error_there_alone() {
        let run = run(2, &["gpu1 compute_capability=8.0"], &BURN.replace("size:", "dtype: fp8, size:")).exits(3);
        run.has(["burn", "gpu1", WORK], "error", "fp8").passes_on("burn", "gpu0");
    }
}

mod sickness {
    use super::*;

    /// `MIXED`, with a burn that goes on well after the setting is made.
    fn in_mid_burn(settings: &[&str]) -> Finished {
        let runplan = Standin::gpus(2).runplan();
        let started = runplan.start_scenario(&MIXED.replace("300ms", "3s"), &[]);
        started.wait_for("out/journal.jsonl", r#""device":"gpu1","metric":"tflops""#);
        settings.iter().for_each(|setting| runplan.change(setting));
        started.wait().leaves_no_process()
    }

    fn costs_only_gpu1(settings: &[&str], message: &str) -> Finished {
        let run = in_mid_burn(settings).exits(1).has(["burn", "gpu1", "responding"], "fail", message);
        assert!(run.metric("burn", "gpu0", "products").unwrap() > 0.0);
        run.has(["burn", "gpu1", "tflops"], "error", "").keeps_all_of("gpu0")
    }

    #[test]
    fn a_gpu_falls_off_the_bus() {
        costs_only_gpu1(&["gpu1 lost=1"], "").has(["watch", "gpu1", "responding"], "fail", "lost");
    }

    #[test]
    fn a_gpu_hangs_under_load() {
        costs_only_gpu1(&["gpu1 cu*=hang"], "gpu1 hung");
    }

    #[test]
    fn a_gpu_hangs_in_every_call() {
        costs_only_gpu1(&["gpu1 *=hang"], "gpu1 hung").has(["watch", "gpu1", "responding"], "fail", "hung");
    }

    #[test]
    fn a_gpu_crashes_its_caller() {
        costs_only_gpu1(&["gpu1 cublasLtMatmul=crash"], "SIGSEGV");
    }

    #[test]
    fn a_gpu_errors_and_then_blocks_in_clean_up() {
        let settings = ["gpu1 cu*Free*=hang", "gpu1 cu*Destroy*=hang", "gpu1 cu*Release*=hang", "gpu1 cuUnload=hang"];
        costs_only_gpu1(&[&settings[..], &["gpu1 cuLaunchKernel=fail:214"]].concat(), "ECC_UNCORRECTABLE");
    }

    #[test]
    fn a_gpu_that_was_lost_before_the_run_is_named() {
        run(2, &["gpu0 lost=1"], MIXED)
            .exits(1)
            .has(["burn", "gpu0", "responding"], "fail", "lost")
            .keeps_all_of("gpu1");
    }

    #[test]
    fn a_gpu_that_crashes_cuda_as_it_starts_takes_no_other_with_it() {
        let run = run(2, &["gpu0 cu*=crash"], MIXED).exits(1).has(["burn", "gpu0", "responding"], "fail", "SIGSEGV");
        run.keeps_all_of("gpu1");
    }

    #[test]
    fn freeing_that_takes_minutes_is_no_failure() {
        let settings = ["cu*Free*=slow:600", "cu*Release*=slow:600", "cuUnload=slow:600", "nvmlShutdown=slow:600"];
        run(1, &settings, MIXED).exits(0).keeps_all_of("gpu0");
    }

    #[test]
    fn a_product_that_outlasts_the_step_is_finished_and_verified() {
        let run = run(1, &["speed=0.01"], &burn_expecting("products >= 1").replace("300ms", "1ms")).exits(0);
        run.has(["burn", "gpu0", WORK], "pass", "no mismatch in");
    }

    #[test]
    fn an_xid_fails_its_gpu_unless_it_is_the_applications() {
        let run = run(3, &["gpu1 xid=48 @cublasLtMatmul#1", "gpu2 xid=31 @cublasLtMatmul#1"], BURN).exits(1);
        run.passes_on("burn", "gpu0").has(["burn", "gpu1", "no Xid"], "fail", "48").has(
            ["burn", "gpu2", "no Xid"],
            "warn",
            "31",
        );
    }

    #[test]
    fn only_new_uncorrectable_ecc_errors_fail() {
        let settings =
            ["ecc_uncorrected=3", "gpu0 ecc_corrected=9 @cublasLtMatmul#1", "gpu1 ecc_uncorrected=5 @cublasLtMatmul#1"];
        let run = run(2, &settings, BURN).exits(1).passes_on("burn", "gpu0");
        assert_eq!(run.metric("burn", "gpu0", "ecc_corrected"), Some(9.0));
        run.has(["burn", "gpu1", "ECC"], "fail", "2 uncorrectable");
    }

    #[test]
    fn one_wrong_product_fails_its_gpu() {
        let runplan = Standin::gpus(2).set("gpu1 wrong_product=1 @cublasLtMatmul#200-200").set("trace=1").runplan();
        let started = runplan.start_scenario(&BURN.replace("300ms", "forever"), &[]);
        started.wait_for("standin/trace", " 1 cublasLtMatmul 200 ");
        started.signal(Signal::INT);
        let run = started.wait().exits(1).passes_on("burn", "gpu0");
        assert_eq!(run.metric("burn", "gpu1", "mismatches"), Some(1.0));
        run.has(["burn", "gpu1", "mismatches"], "fail", "seed");
    }

    #[test]
    fn a_gpu_that_is_always_wrong_never_passes() {
        for fault in ["wrong_product=1", "wrong_sm=2", "product_scale=1.1"] {
            run(1, &[fault], BURN).exits(1).has(["burn", "gpu0", "mismatches"], "fail", "");
        }
    }
}

mod neighbours {
    use super::*;

    #[test]
    fn eight_gpus_pass_every_kind_of_step() {
        let scenario = format!(
            "requires: {{ devices: exactly 8 }}{MIXED}  - pipeline: {{ size: 64KiB, trials: 1 }}
  - cores: {{ duration: 10ms, units: [int32] }}
  - memory: {{ size: 256KiB, passes: 1 }}
  - bandwidth: {{ size: 64KiB, trials: 1 }}
"
        );
        let run = run(8, &[], &scenario).exits(0).has(["burn", "gpu7", AGREES], "pass", "");
        for step in ["burn", "pipeline", "cores", "memory", "bandwidth"] {
            (0..8).for_each(|gpu| assert_eq!(run.check(step, &format!("gpu{gpu}"), WORK)["status"], "pass"));
        }
        assert_eq!(
            run.journal()
                .iter()
                .filter(|record| record["event"]["detail"]["detail"]["peer_copy"]["gbps"].is_number())
                .count(),
            56
        );
    }

    const COPIES: &str = "steps: [{ bandwidth: { size: 64KiB, trials: 1 } }]";

    #[test]
    fn healthy_pairs_are_measured_beside_a_gpu_that_crashes_its_callers() {
        let run = run(3, &["gpu1 cuDevicePrimaryCtxRetain=crash"], COPIES).exits(1);
        let run = run.has(["bandwidth", "gpu1", "responding"], "fail", "SIGSEGV");
        for device in ["gpu0", "gpu2"] {
            assert!(run.metric("bandwidth", device, "peer_gbps").is_some());
        }
        run.passes_on("bandwidth", "gpu0").passes_on("bandwidth", "gpu2");
    }

    #[test]
    fn a_gpu_that_breaks_copies_with_two_others_is_the_one_at_fault() {
        // It crashes gpu0's worker, which has it open as a peer, and then its own, which is copying to gpu2.
        let settings = ["gpu1 in bandwidth:gpu0 cuLaunchKernel=crash", "gpu1 cuMemcpyPeerAsync=crash"];
        let run = run(3, &settings, COPIES).exits(1).has(["bandwidth", "gpu1", "responding"], "fail", "SIGSEGV");
        assert!(run.csv("checks.csv").iter().all(|row| row["status"] != "fail" || row["device"] == "gpu1"));
        run.passes_on("bandwidth", "gpu2");
    }

    #[test]
    fn the_load_starts_together_though_one_gpu_is_slow_to_set_up() {
        let run = run(2, &["gpu1 cuDevicePrimaryCtxRetain=slow:3"], BURN).exits(0);
        assert!(run.measuring_from("gpu0") >= 3.0);
    }

    #[test]
    fn in_turn_loads_one_gpu_at_a_time() {
        let run = run(3, &["trace=1"], &format!("{BURN}    per_device: in_turn\n")).exits(0);
        for gpu in 0..2 {
            assert!(run.products(gpu).last().unwrap().time <= run.products(gpu + 1)[0].time);
        }
        run.has(["burn", "gpu2", AGREES], "pass", "");
    }

    #[test]
    fn a_slow_gpu_is_judged_against_its_own_model() {
        let settings = ["gpu2 speed=0.7", "gpu3 speed=0.3", "gpu3 name=NVIDIA H200"];
        let run = run(4, &settings, &burn_expecting("tflops.mean >= 0.85 * peers.tflops.mean")).exits(1);
        let run = run.passes_on("burn", "gpu0").passes_on("burn", "gpu1").has(["burn", "gpu2", "peers"], "fail", "");
        run.has(["burn", "gpu3", "peers"], "skip", "no other device");
    }

    /// The error is far too small for the host's check, and the same in every product.
    #[test]
    fn a_gpu_that_is_slightly_wrong_is_outvoted() {
        let (fault, scenario) = (["gpu1 product_scale=1.0000002"], BURN.replace("size:", "dtype: tf32, size:"));
        let three = run(3, &fault, &scenario).exits(1).passes_on("burn", "gpu0").passes_on("burn", "gpu2");
        three.has(["burn", "gpu1", AGREES], "fail", "gpu0, gpu2").has(["burn", "gpu1", "mismatches"], "pass", "");
        let two = run(2, &fault, &scenario).exits(1);
        two.has(["burn", "gpu0", AGREES], "fail", "gpu1").has(["burn", "gpu1", AGREES], "fail", "gpu0");
    }

    #[test]
    fn low_throughput_beside_another_process_is_an_error_that_names_it() {
        let other = std::process::id();
        let shared = ["gpu1 speed=0.3", &format!("gpu1 process={other}:20")];
        let run = run(2, &shared, BURN).exits(3).passes_on("burn", "gpu0");
        run.has(["burn", "gpu1", "tflops"], "error", &format!("PID {other}"));
    }

    #[test]
    fn another_process_excuses_no_wrong_result() {
        let shared = ["wrong_product=1", &format!("process={}:20", std::process::id())];
        run(1, &shared, BURN).exits(1).has(["burn", "gpu0", "mismatches"], "fail", "");
    }
}
