//! Every shipped scenario, shrunk with `--set`: each passes a healthy machine and fails a bad one.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use crate::support::{Finished, Runplan, Standin};

const QUICK: &str = "size=128 burn=200ms cores=100ms copy_size=1MiB memory_size=2MiB";
pub const QUALIFY: &str = "size=128 warmup=50ms burn=300ms each_dtype=100ms pulses=400ms pulse=200ms cores=100ms \
                       memory_time=100ms memory_size=2MiB burn_memory=2MiB copy_size=1MiB";
const SOAK: &str = "size=128 rounds=2 slice=200ms warmup=50ms pulses=[100ms] memory_size=2MiB burn_memory=2MiB \
                    copy_size=1MiB";
/// The stand-in runs the pipeline's kernel at the host's speed, so its overlap means nothing.
const ACCEPTANCE: &str = "idle=100ms warmup=50ms burn=300ms fp32_size=128 tensor_size=128 pipeline_size=1MiB \
                          watch=600ms overlap_floor_pct=0";

pub fn machine(gpus: usize, settings: &[&str]) -> Runplan {
    // With slow memory, a launch takes as small a share of a 2 MiB sweep as it does of a whole card's.
    let standin = Standin::gpus(gpus).set("max_memory_clock_mhz=100");
    settings.iter().fold(standin, |standin, setting| standin.set(*setting)).runplan()
}

fn run(runplan: &Runplan, scenario: &str, vars: &[&str]) -> Finished {
    let sets = vars.iter().flat_map(|vars| vars.split_whitespace()).flat_map(|var| ["--set", var]);
    runplan.run(&Vec::from_iter([scenario, "--out", "out"].into_iter().chain(sets)))
}

/// Puts a script called `program` in the scratch folder, in the place of Python or of nccl-tests.
fn with_program(runplan: Runplan, script: &str) -> Runplan {
    runplan.write("program", format!("#!/bin/bash\n{script}"));
    fs::set_permissions(runplan.path("program"), Permissions::from_mode(0o755)).unwrap();
    runplan
}

#[test]
fn every_scenario_file_is_built_in_and_valid() {
    let runplan = Runplan::new();
    let list = runplan.run(&["list"]).exits(0).stdout;
    for file in glob::glob(concat!(env!("CARGO_MANIFEST_DIR"), "/scenarios/*.yaml")).unwrap().map(Result::unwrap) {
        assert!(list.contains(file.file_stem().unwrap().to_str().unwrap()), "{file:?} is not in:\n{list}");
        runplan.run(&["check", file.to_str().unwrap()]).exits(0);
    }
}

#[test]
fn smoke_passes_with_no_gpu_and_with_one() {
    let on_cpu = run(&Standin::no_nvidia().runplan(), "smoke", &[]).exits(0).says("cpu0");
    assert!(on_cpu.junit_is_green() && on_cpu.metric("burn", "cpu0", "products").unwrap() > 0.0);
    run(&machine(1, &[]), "smoke", &["size=64 burn=200ms"]).exits(0).says("gpu0");
}

const T4: &[&str] = &[
    "name=Tesla T4",
    "compute_capability=7.5",
    "default_power_limit_w=70",
    "power_limit_w=70",
    "power_w=9|69",
    "memory_temperature_c=0",
    "remapped_corrected=unsupported",
];
const GEFORCE: &[&str] = &["name=NVIDIA GeForce RTX 4090", "brand=5", "compute_capability=8.9", "ecc_enabled=0"];
const UNKNOWN: &[&str] = &["name=NVIDIA Z1", "compute_capability=11.0", "nvmlDeviceGetMemoryBusWidth=fail:3"];
const RENTED: &[&str] = &["host_pids=1", "xid=unsupported", "pcie_replays=unsupported", "vfio_gpus=1"];
const BOARD: &[&str] = &["nvlinks=18", "nvlinks_up=18", "nvlink_errors=12"];

#[test]
fn quick_passes_healthy_machines_of_every_sort() {
    for settings in [T4, GEFORCE, RENTED, &["compute_mode=3"]] {
        run(&machine(2, settings), "quick", &[QUICK]).exits(0);
    }
    run(&machine(1, &[T4, &["speed=0.3", "link_speed=0.75"]].concat()), "quick", &[QUICK]).exits(0);
    run(&machine(8, BOARD), "quick", &[QUICK, "gpus=8 nvlinks=18"]).exits(0);
    run(&machine(1, UNKNOWN), "quick", &[QUICK]).exits(0).has(["burn", "gpu0", "peak.tflops"], "skip", "peak.known");
}

#[test]
fn quick_and_qualify_need_no_settings_to_find_what_is_missing() {
    // With host PIDs too, the workers that come to copy between GPUs are not taken for other users.
    let faults =
        ["unbound_gpus=1", "gpu1 nvlinks_up=17", "gpu2 nvlink_errors=12+100/s", "gpu0 link_speed=0.5", "host_pids=1"];
    for (scenario, vars) in [("quick", QUICK), ("qualify", QUALIFY)] {
        run(&machine(3, &[BOARD, &faults].concat()), scenario, &[vars])
            .exits(1)
            .has(["health", "gpu0", "unbound_gpus"], "fail", &Standin::bus_id(3))
            .has(["health_after", "gpu1", "peers.nvlinks_up"], "fail", "down: 17")
            .has(["health_after", "gpu2", "nvlink_errors"], "fail", "link 0")
            .has(["health_after", "gpu1", "nvlink_errors"], "pass", "")
            .has(["links", "gpu0", "h2d_gbps"], "fail", "")
            .has(["links", "gpu1", "h2d_gbps"], "pass", "");
    }
}

#[test]
fn quick_holds_a_machine_to_what_was_paid_for() {
    run(&machine(2, &[]), "quick", &[QUICK, "gpus=8"]).exits(1);
    run(&machine(1, &[]), "quick", &[QUICK, "nvlinks=18"]).exits(1).has(
        ["health_after", "gpu0", "nvlinks_up >= nvlinks"],
        "fail",
        "",
    );
}

#[test]
fn quick_fails_a_gpu_that_is_throttled_throughout() {
    run(&machine(3, &["gpu0 slowdown=0x88", "gpu1 slowdown=0x20"]), "quick", &[QUICK])
        .exits(1)
        .says("power supply")
        .has(["health_after", "gpu0", "steps.burn.hw_slowdown_pct"], "fail", "")
        .has(["health_after", "gpu1", "steps.burn.thermal"], "fail", "")
        .has(["health_after", "gpu2", "steps.burn.thermal"], "pass", "");
    run(&machine(1, &[GEFORCE, &["slowdown=0x20"]].concat()), "quick", &[QUICK]).exits(0);
    run(&machine(1, &["slowdown=unsupported"]), "quick", &[QUICK]).exits(0);
}

#[test]
fn a_link_is_held_to_the_lanes_that_were_paid_for() {
    let narrow = machine(1, &["pcie_width=8"]);
    run(&narrow, "quick", &[QUICK]).exits(1).has(["links", "gpu0", "pcie_width"], "fail", "--set lanes=8");
    run(&narrow, "quick", &[QUICK, "lanes=8"]).exits(0);
    run(&narrow, "qualify", &[QUALIFY, "lanes=8"]).exits(0);
    run(&narrow, "quick", &[QUICK, "lanes=9"]).exits(2);
    let slow = machine(1, &["pcie_width=8", "link_speed=0.5"]);
    run(&slow, "quick", &[QUICK, "lanes=8"]).exits(1).has(["links", "gpu0", "h2d_gbps"], "fail", "");
    let slot = machine(1, &["pcie_width=8", "max_pcie_width=8"]);
    run(&slot, "quick", &[QUICK, "lanes=16"]).exits(1).has(["links", "gpu0", "pcie_width"], "fail", "");
}

#[test]
fn qualify_passes_healthy_machines_of_every_sort() {
    for settings in [T4, GEFORCE, UNKNOWN] {
        run(&machine(1, settings), "qualify", &[QUALIFY]).exits(0);
    }
    let run = run(&machine(2, &[BOARD, RENTED].concat()), "qualify", &[QUALIFY]).exits(0);
    assert!(run.metric("dtype[dtype=fp8]", "gpu1", "products").unwrap() > 0.0);
}

#[test]
fn qualify_names_the_slow_gpu_and_the_wrong_one() {
    run(&machine(3, &["gpu1 speed=0.3", "gpu2 wrong_product=1"]), "qualify", &[QUALIFY])
        .exits(1)
        .has(["burn", "gpu0", "tensor_floor"], "pass", "")
        .has(["burn", "gpu1", "tensor_floor"], "fail", "")
        .has(["burn", "gpu2", "mismatches"], "fail", "");
}

#[test]
fn soak_passes_a_steady_gpu_and_fails_one_that_fades() {
    let steady = run(&machine(1, BOARD), "soak", &[SOAK]).exits(0);
    assert!(steady.metric("dtype[round=2,dtype=int8]", "gpu0", "products").unwrap() > 0.0);

    let runplan = machine(1, &["speed=0.6 @cuDevicePrimaryCtxRetain#2"]);
    run(&runplan, "soak", &[SOAK, "rounds=1"]).exits(1).has(["drift[round=1]", "gpu0", "drift_floor"], "fail", "");
}

/// Stands in for Python: it has PyTorch, notes how it was run, takes the GPU and prints a loss that falls.
const TRAINER: &str = r#"
[ "$1" = -c ] && exit
test -f "$1" || exit 9
echo "$* $PYTORCH_CUDA_ALLOC_CONF $OMP_NUM_THREADS $NCCL_P2P_DISABLE $CUDA_VISIBLE_DEVICES" > invocation
printf 'gpu0 live_process=%s:100\ngpu0 utilization_pct=90\n' $$ >> "$STANDIN/settings"
for ((step = 1; ; step++)); do echo "${WORDS:-step $step loss=}$((100000 - step)) samples_per_s=900"; sleep 0.05; done
"#;

#[test]
fn a40_burns_and_then_watches_a_training_run() {
    let runplan = with_program(machine(2, &["name=NVIDIA A40", "compute_capability=8.6"]), TRAINER);
    let run = run(&runplan, "a40", &[ACCEPTANCE, "python=./program"]).exits(0).leaves_no_process();
    assert_eq!(run.metric("watch", "gpu0", "process_memory_mib.max"), Some(100.0));
    let invocation = runplan.read("invocation");
    let ending =
        format!("--device_id 0 --sampling_type ddim --seed 42 max_split_size_mb:256 16 1 {}\n", Standin::uuid(0));
    assert!(invocation.contains("train_diffusion.py --exp_name ") && invocation.ends_with(&ending), "{invocation}");
}

#[test]
fn h100_takes_a_users_own_script_and_output() {
    let runplan = with_program(machine(1, &[]), TRAINER).env("WORDS", "epoch: cost:");
    runplan.write("my.py", "");
    let own = r"python=./program script=my.py extra_args=[--lr,0.10] ready_pattern=epoch loss_pattern=cost:(\d+)";
    let run = run(&runplan, "h100", &[ACCEPTANCE, own]).exits(0);
    assert_eq!(run.metric("train", "host", "loss.first"), Some(99999.0));
    assert!(runplan.read("invocation").contains("--seed 42 --lr 0.10 "));
}

#[test]
fn acceptance_fails_another_model_and_a_slow_card() {
    run(&machine(1, &["name=NVIDIA RTX A4000"]), "a40", &[ACCEPTANCE, "train=false"]).exits(1).says("A4000");
    run(&machine(1, &["speed=0.3"]), "h100", &[ACCEPTANCE, "train=false"])
        .exits(1)
        .has(["fp32", "gpu0", "fp32_floor"], "fail", "")
        .has(["tensor", "gpu0", "tensor_floor"], "fail", "");
}

#[test]
fn a_missing_pytorch_is_found_before_the_burn() {
    let runplan = with_program(machine(1, &[]), "exit 1");
    for scenario in ["a40", "h100"] {
        let run = run(&runplan, scenario, &["model=H100 python=./program"]).exits(3).says("--set train=false");
        assert_eq!(run.metric("fp32", "gpu0", "products"), None);
    }
}

#[test]
fn training_speedup_needs_sixty_percent() {
    let script = r#"
[ "$1" = -c ] && exit
test -f "$2" || exit 9
case "$*" in *"fp32 --batch 1536"*) rate=1000 ;; *"fp16 --batch 2560"*) rate=$FP16_RATE ;; esac
for loss in 3 2 1; do echo "samples_per_s=$rate loss=$loss"; done
"#;
    for (rate, code) in [("1610", 0), ("1590", 1)] {
        let runplan = with_program(machine(1, &[]), script).env("FP16_RATE", rate);
        run(&runplan, "training-speedup", &["python=./program"]).exits(code);
    }
}

/// Prints a report in the layout of nccl-tests, for `$BUSBW` and `$WRONG`.
const ALL_REDUCE: &str = r##"
[ "$1" = --help ] && exit
[[ "$*" == *"--ngpus 2 "* ]] || exit 9
echo "#       size         count      type   redop    root     time   algbw   busbw #wrong     time   algbw   busbw #wrong"
echo "   268435456      67108864     float     sum      -1   1000.0  $BUSBW  $BUSBW  $WRONG   1000.0  $BUSBW  $BUSBW  $WRONG"
echo "# Out of bounds values : $WRONG $([ "$WRONG" = 0 ] && echo OK || echo FAILED)"
echo "# Avg bus bandwidth    : $BUSBW "
echo "#"
"##;

#[test]
fn nccl_checks_bandwidth_and_wrong_values() {
    let nccl = |settings: &[&str], busbw: &str, wrong: &str| {
        let runplan = with_program(machine(2, settings), ALL_REDUCE).env("BUSBW", busbw).env("WRONG", wrong);
        run(&runplan, "nccl", &["program=./program"])
    };
    assert_eq!(nccl(BOARD, "330.5", "0").exits(0).metric("all_reduce", "host", "busbw_gbps.last"), Some(330.5));
    nccl(&[], "8.2", "0").exits(0);
    nccl(&[BOARD, &["name=NVIDIA H100 PCIe"]].concat(), "18", "0").exits(0);
    nccl(BOARD, "18", "0").exits(1).has(["all_reduce", "gpu0", "nvlinks_up"], "fail", "");
    nccl(&[], "8.2", "4").exits(1).has(["all_reduce", "host", "wrong_values"], "fail", "");
    run(&machine(2, &[]), "nccl", &["program=./absent"]).exits(3).says("github.com/NVIDIA/nccl-tests");
}
