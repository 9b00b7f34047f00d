//! The `memory` step, on the CPU and on stand-in GPUs.

use rustix::process::Signal;

use crate::support::{Runplan, Standin, wait_until};

const WHOLE: &str = "steps:\n  - memory:\n";
const MISMATCHES: [&str; 3] = ["memory", "gpu0", "mismatches"];

fn scenario(params: &str) -> String {
    format!("steps:\n  - memory: {{ {params} }}\n")
}

fn small_gpus(count: usize) -> Standin {
    Standin::gpus(count).set("memory_mib=32")
}

#[test]
fn the_default_covers_nearly_all_of_a_gpu() {
    let run =
        Standin::gpus(1).runplan().scenario(WHOLE, &[]).exits(0).has(["memory", "gpu0", "tested_pct"], "pass", "");
    let metric = |name| run.metric("memory", "gpu0", name).unwrap();
    assert!((90.0..95.0).contains(&metric("tested_pct")));
    // The stand-in's clock is modelled: it reads and writes at one rate, whatever the host does.
    assert!((metric("read_gbps") / metric("write_gbps") - 1.0).abs() < 0.05);
}

#[test]
fn the_cpu_reads_every_word_ten_times_a_pass() {
    let run = Runplan::new().scenario(&scenario("size: 1MiB, passes: 2"), &["--backend", "cpu"]).exits(0);
    assert!(run.metric("memory", "cpu0", "read_gbps").unwrap() > 0.0);
    let counted = run.read("checks.csv").replace(',', "");
    assert!(counted.contains(&(2 * 10 * (1 << 20) / 8).to_string()), "{counted}");
}

#[test]
fn a_stuck_bit_is_given_with_its_address_and_repeats() {
    let run = small_gpus(2).set("gpu0 stuck_bit=0x123458:37").runplan().scenario(WHOLE, &[]).exits(1);
    let run = run.has(MISMATCHES, "fail", "(offset 0x123458)").has(MISMATCHES, "fail", "bit 37; repeats");
    run.has(["memory", "gpu1", "mismatches"], "pass", "");
}

#[test]
fn a_passing_fault_fails_and_is_said_not_to_repeat() {
    // The second launch writes the own-address pattern, in which bit 0 is clear.
    let run = small_gpus(1).set("stuck_bit=0x123458:0 @cuLaunchKernel#2-2").runplan().scenario(WHOLE, &[]).exits(1);
    run.has(MISMATCHES, "fail", "bit 0; does not repeat").has(MISMATCHES, "fail", "3 retests: 0, 0, 0");
}

#[test]
fn two_pages_that_are_one_are_found_by_their_addresses() {
    let run = small_gpus(1).set("alias=0x100000:0x900000").runplan().scenario(WHOLE, &[]).exits(1);
    run.has(MISMATCHES, "fail", "own-address pattern").has(MISMATCHES, "fail", "(offset 0x100000)");
}

#[test]
fn a_sliver_of_a_gpu_that_others_fill_is_an_error_unless_it_was_asked_for() {
    let crowded = Standin::gpus(1).set("memory_mib=1000").set("process=4242:980");
    crowded.runplan().scenario(WHOLE, &[]).exits(3).has(["memory", "gpu0", "tested_pct"], "error", "MiB free");
    crowded.runplan().scenario(&scenario("size: 1MiB"), &[]).exits(0);
}

#[test]
fn a_share_gives_way_to_the_driver_and_a_size_does_not() {
    // The first two allocations are the step's own small buffers.
    let stingy = small_gpus(1).set("cuMemAlloc_v2=fail:2 @#3-4");
    stingy.runplan().scenario(&scenario("size: 100%"), &[]).exits(0);
    stingy.runplan().scenario(&scenario("size: 8MiB"), &[]).exits(3).says("out of memory");
}

#[test]
fn more_than_the_host_has_is_refused_before_it_is_touched() {
    Runplan::new().scenario(&scenario("size: 500TiB"), &["--backend", "cpu"]).exits(3).says("of host memory");
}

#[test]
fn an_endless_test_ends_well_on_an_interrupt() {
    let runplan = small_gpus(1).set("trace=1").runplan();
    let started = runplan.start_scenario(&scenario("size: 1MiB, duration: forever"), &[]);
    wait_until("a pass", || runplan.calls().iter().any(|call| call.name == "cuLaunchKernel" && call.number > 20));
    started.signal(Signal::INT);
    started.wait().exits(0).has(MISMATCHES, "pass", "");
}

#[test]
fn limits_that_cannot_work_are_refused() {
    for (params, advice) in
        [("passes: 2, duration: 1s", "keep one"), ("passes: 0", "from 1 to"), ("size: 100B", "smallest size is 4KiB")]
    {
        Runplan::new().scenario(&scenario(params), &[]).exits(2).says(advice);
    }
}

mod gpu {
    use crate::support::Runplan;

    #[test]
    #[ignore = "needs a GPU"]
    fn a_real_card_is_clean_over_most_of_its_memory() {
        let yaml = "steps:\n  - memory:\n";
        Runplan::new().scenario(yaml, &[]).exits(0).has(["memory", "gpu0", "tested_pct"], "pass", "");
    }
}
