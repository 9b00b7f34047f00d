//! The `cores` step, and the search for an SM after a wrong product, on stand-in GPUs.

use crate::support::{Runplan, Standin};

const SHORT: &str = "steps:\n  - cores: { duration: 1ms }\n";

#[test]
fn every_sm_agrees_with_the_host_on_old_and_new_gpus() {
    let machine = Standin::gpus(2).set("gpu1 compute_capability=7.5").set("gpu1 name=Tesla T4").set("gpu1 sms=3");
    let run = machine.runplan().scenario(&SHORT.replace("1ms", "300ms"), &[]).exits(0);
    for (gpu, sms) in [("gpu0", 4.0), ("gpu1", 3.0)] {
        let metrics = ["sms_tested", "faulty_sms", "mismatches"].map(|name| run.metric("cores", gpu, name));
        assert_eq!(metrics, [Some(sms), Some(0.0), Some(0.0)]);
        assert!(run.metric("cores", gpu, "slowest_sm_pct").is_some());
    }
}

#[test]
fn a_wrong_sm_is_named_with_its_unit() {
    let yaml = "steps:
  - matrix: { unit: [fp32, fp64, int32, tensor, sfu] }
    cores: { duration: 1ms, units: ['${{ matrix.unit }}'] }";
    let mut run = Standin::gpus(2).set("gpu1 wrong_sm=2").runplan().scenario(yaml, &[]).exits(1);
    for unit in ["fp32", "fp64", "int32", "tensor", "sfu"] {
        let step = format!("cores[unit={unit}]");
        assert_eq!(run.metric(&step, "gpu1", "faulty_sms"), Some(1.0));
        run = run.has([&step, "gpu1", "mismatches"], "fail", &format!("gpu1, SM 2, {unit}:"));
        run = run.has([&step, "gpu0", "mismatches"], "pass", "");
    }
}

#[test]
fn the_host_catches_an_answer_that_every_sm_agrees_on() {
    let run = Standin::gpus(1).set("sms=1").set("wrong_sm=0").runplan().scenario(SHORT, &[]).exits(1);
    run.has(["cores", "gpu0", "mismatches"], "fail", "where the host computes");
}

#[test]
fn other_gpus_catch_what_the_host_cannot_compute() {
    let yaml = "steps:\n  - cores: { duration: 1ms, units: [sfu] }\n";
    Standin::gpus(3).set("sms=1").set("gpu2 wrong_sm=0").runplan().scenario(yaml, &[]).exits(1).says("sfu digest");
}

#[test]
fn an_sm_that_gets_no_work_is_an_error() {
    // Discovery and set-up see four SMs, and launches reach three.
    let yaml = "steps:\n  - cores: { duration: 1ms, units: [int32] }\n";
    let run = Standin::gpus(1).set("sms=3 @cuLaunchKernel#1").runplan().scenario(yaml, &[]).exits(3);
    run.has(["cores", "gpu0", "sms_tested"], "error", "3 of 4 SMs");
}

#[test]
fn a_wrong_product_is_traced_to_its_sm() {
    let yaml = "steps:\n  - matmul: { size: 64, duration: 100ms }\n";
    let machine = Standin::gpus(1).set("wrong_product=1 @cublasLtMatmul#40");
    let check = ["matmul", "gpu0", "mismatches"];
    machine.runplan().scenario(yaml, &[]).exits(1).has(check, "fail", "test of 4 SMs found no wrong result");
    machine.set("wrong_sm=3").runplan().scenario(yaml, &[]).exits(1).has(check, "fail", "gpu0, SM 3, tensor");
}

#[test]
fn no_units_is_refused() {
    Runplan::new().scenario("steps:\n  - cores: { units: [] }\n", &[]).exits(2).says("at least one");
}

mod gpu {
    use crate::support::Runplan;

    #[test]
    #[ignore = "needs a GPU"]
    fn every_real_sm_agrees_with_the_host() {
        let yaml = "steps:\n  - cores: { duration: 1s }\n";
        Runplan::new().scenario(yaml, &[]).exits(0).has(["cores", "gpu0", "sms_tested"], "pass", "");
    }
}
