//! The `bandwidth` step, on stand-in GPUs.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::support::{Finished, Runplan, Standin};

const SMALL: &str = "steps:\n  - bandwidth: { size: 1MiB, trials: 3 }\n";

/// What the journal says of each ordered pair, under a key such as `gpu0 gpu2`.
fn pairs(run: &Finished) -> BTreeMap<String, Value> {
    let pair = |line: &str| {
        let detail = &serde_json::from_str::<Value>(line).unwrap()["event"]["detail"];
        let copy = detail["detail"].get("peer_copy")?;
        Some((format!("{} {}", detail["device"].as_str()?, copy["to"].as_str()?), copy.clone()))
    };
    run.read("journal.jsonl").lines().filter_map(pair).collect()
}

fn those(pairs: &BTreeMap<String, Value>, chosen: impl Fn(&Value) -> bool) -> Vec<&str> {
    pairs.iter().filter(|(_, copy)| chosen(copy)).map(|(pair, _)| pair.as_str()).collect()
}

#[test]
fn one_gpu_gives_its_own_rates_and_no_peer_rate() {
    let yaml = format!("{SMALL}    warn: [peer_gbps > 0]\n");
    let run =
        Standin::gpus(1).runplan().scenario(&yaml, &[]).exits(0).has(["bandwidth", "gpu0", "peer_gbps"], "skip", "");
    let metric = |name| run.metric("bandwidth", "gpu0", name).unwrap();
    // The stand-in's clock is modelled: a Gen5 x16 link moves 53.5 GB/s each way, whatever the host does.
    for (name, modelled) in [("h2d_gbps", 53.5), ("d2h_gbps", 53.5), ("duplex_gbps", 107.0)] {
        assert!((metric(name) / modelled - 1.0).abs() < 0.05, "{name} is {}", metric(name));
    }
    assert!(metric("d2d_gbps") > 0.0);
}

#[test]
fn all_56_pairs_of_eight_gpus_are_measured() {
    let run =
        Standin::gpus(8).set("gpu5 peer_access=0").runplan().scenario(&SMALL.replace("1MiB", "64KiB"), &[]).exits(0);
    let pairs = pairs(&run);
    assert_eq!(those(&pairs, |copy| copy["gbps"].is_number() && copy["mismatches"] == 0).len(), 56);
    assert!(!run.read("result.json").contains("links between GPUs"));
    let indirect = those(&pairs, |copy| copy["direct"] == false);
    assert!(indirect.len() == 14 && indirect.iter().all(|pair| pair.contains("gpu5")), "{indirect:?}");
    assert_eq!(run.metric("bandwidth", "gpu0", "peer_gbps"), pairs["gpu0 gpu5"]["gbps"].as_f64());
}

#[test]
fn one_bad_pair_is_named_at_both_ends_and_the_others_are_measured() {
    let run = Standin::gpus(4).set("gpu0 wrong_copy_to=2").runplan().scenario(SMALL, &[]).exits(1);
    let pairs = pairs(&run);
    assert_eq!(those(&pairs, |copy| copy["gbps"].is_number()).len(), 12);
    assert_eq!(those(&pairs, |copy| copy["mismatches"] != 0), ["gpu0 gpu2"]);
    let run = run.has(["bandwidth", "gpu0", "mismatches"], "fail", "from gpu0 to gpu2").says("link between GPUs");
    let run = run.has(["bandwidth", "gpu2", "arrive intact"], "fail", "from gpu0 to gpu2");
    let failed = run.csv("checks.csv").into_iter().filter(|row| row["status"] != "pass");
    assert_eq!(Vec::from_iter(failed.map(|row| row["device"].clone())), ["gpu0", "gpu2"]);
}

#[test]
fn gpus_in_exclusive_mode_have_every_pair_measured() {
    for setting in ["compute_mode=3", "gpu1 compute_mode=3"] {
        let run = Standin::gpus(3).set(setting).runplan().scenario(SMALL, &[]).exits(0);
        assert_eq!(those(&pairs(&run), |copy| copy["gbps"].is_number()).len(), 6);
    }
}

#[test]
fn with_one_neighbour_the_gpus_copy_in_a_ring_and_open_no_other() {
    let yaml = SMALL.replace("trials: 3", "trials: 3, neighbours: 1");
    let run = Standin::gpus(4).set("trace=1").runplan().scenario(&yaml, &[]).exits(0);
    assert!(run.read("result.json").contains("some of the links between GPUs"));
    assert_eq!(those(&pairs(&run), |_| true), ["gpu0 gpu1", "gpu1 gpu2", "gpu2 gpu3", "gpu3 gpu0"]);
    assert_eq!(run.runplan.calls().iter().filter(|call| call.name == "cuDevicePrimaryCtxRetain").count(), 8);
}

#[test]
fn a_pair_that_cannot_copy_does_not_pass_and_the_others_are_measured() {
    let run = Standin::gpus(3).set("gpu0 cuMemcpyPeerAsync=fail:220 @#1-1").runplan().scenario(SMALL, &[]);
    let run = run.exits(1).says("from gpu0 to gpu1");
    assert_eq!((pairs(&run).len(), those(&pairs(&run), |copy| copy["gbps"].is_null())), (6, vec!["gpu0 gpu1"]));
}

#[test]
fn a_gpu_keeps_its_own_results_when_its_peer_is_lost() {
    let run = Standin::gpus(2).set("gpu1 lost=1 @cuMemcpyDtoDAsync_v2#1").runplan().scenario(SMALL, &[]).exits(1);
    assert!(run.metric("bandwidth", "gpu0", "h2d_gbps").is_some());
    assert_ne!(run.check("bandwidth", "gpu0", "responding")["status"], "fail");
    run.has(["bandwidth", "gpu1", "responding"], "fail", "");
}

#[test]
fn a_wrong_word_is_put_down_to_its_direction() {
    for (faults, route) in [
        (&["wrong_upload=1"][..], "from the host to gpu0"),
        (&["wrong_copy_to=host"], "from gpu0 to the host"),
        (&["wrong_copy_to=0"], "within gpu0"),
        // The upload flips back the bit that the download flipped.
        (&["wrong_upload=1", "wrong_copy_to=host"], "from gpu0 to the host"),
    ] {
        let machine = faults.iter().fold(Standin::gpus(1), |machine, fault| machine.set(*fault));
        let run = machine.runplan().scenario(SMALL, &[]).exits(1);
        let message = &run.check("bandwidth", "gpu0", "mismatches")["message"];
        assert!(message.contains(route) && message.matches("A copy").count() == 1, "{message}");
    }
}

#[test]
fn a_link_that_is_narrow_or_slow_under_load_fails() {
    let run = Standin::gpus(2).set("gpu0 pcie_width=8").set("gpu1 pcie_gen=3").runplan().scenario(SMALL, &[]).exits(1);
    let run =
        run.has(["bandwidth", "gpu0", "pcie_width"], "fail", "").has(["bandwidth", "gpu0", "pcie_gen"], "pass", "");
    run.has(["bandwidth", "gpu1", "pcie_gen"], "fail", "").says("Reseat");
}

#[test]
fn a_link_that_rests_at_idle_or_is_narrow_by_design_passes() {
    let machine = Standin::gpus(2).set("gpu0 pcie_gen=1|5").set("gpu1 max_pcie_width=8").set("gpu1 pcie_width=8");
    let run = machine.runplan().scenario(SMALL, &[]).exits(0);
    run.has(["bandwidth", "gpu0", "pcie_gen"], "pass", "").has(["bandwidth", "gpu1", "pcie_width"], "pass", "");
}

#[test]
fn the_port_above_a_card_limits_its_width_unless_it_is_made_up() {
    for (port, link, code) in [(8, 8, 0), (16, 8, 1), (8, 4, 1), (1, 8, 1), (4, 8, 1), (1, 1, 1)] {
        let runplan = Standin::gpus(1).set(format!("pcie_width={link}")).runplan();
        let listed = runplan.path(&format!("standin/sys/bus/pci/devices/{}", Standin::bus_id(0)));
        runplan.write("port/max_link_width", format!("{port}\n"));
        std::fs::rename(&listed, runplan.path("port/card")).unwrap();
        std::os::unix::fs::symlink(runplan.path("port/card"), listed).unwrap();
        runplan.write("port/card/current_link_width", format!("{link}\n")).scenario(SMALL, &[]).exits(code);
    }
}

#[test]
fn a_node_that_is_out_of_reach_is_mentioned_and_no_failure() {
    Standin::gpus(1).set("numa_node=999").runplan().scenario(SMALL, &[]).exits(0).says("NUMA node, 999");
}

#[test]
fn sizes_and_trials_that_cannot_work_are_refused() {
    Runplan::new().scenario(&SMALL.replace("1MiB", "1000B"), &[]).exits(2).says("write `1008B`");
    Runplan::new().scenario(&SMALL.replace("trials: 3", "trials: 0"), &[]).exits(2).says("from 1 to");
}

mod gpu {
    use crate::support::Runplan;

    #[test]
    #[ignore = "needs a GPU"]
    fn a_real_link_trains_up_and_carries_every_word() {
        let yaml = "steps:\n  - bandwidth:\n";
        Runplan::new().scenario(yaml, &[]).exits(0).has(["bandwidth", "gpu0", "pcie_gen"], "pass", "");
    }
}
