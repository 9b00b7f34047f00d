//! The `pipeline` step, on the CPU and on stand-in GPUs.

use serde_json::Value;

use crate::support::{Finished, Runplan, Standin};

fn scenario(params: &str) -> String {
    format!("steps:\n  - pipeline: {{ {params} }}\n")
}

/// The stream and activity of each bar in a mode's timeline.
fn timeline(run: &Finished, mode: &str) -> Vec<(u64, String)> {
    let journal = run.read("journal.jsonl");
    let records = journal.lines().map(|line| serde_json::from_str::<Value>(line).unwrap());
    let mut timelines = records.map(|record| record["event"]["detail"]["detail"]["timeline"].clone());
    let found = timelines.find(|timeline| timeline["mode"] == mode).unwrap_or_else(|| panic!("no timeline of {mode}"));
    let bar = |bar: &Value| {
        assert!(bar["start_ms"].as_f64().unwrap() <= bar["end_ms"].as_f64().unwrap(), "{bar}");
        (bar["stream"].as_u64().unwrap(), bar["activity"].as_str().unwrap().to_owned())
    };
    found["bars"].as_array().unwrap().iter().map(bar).collect()
}

#[test]
fn the_cpu_gives_every_metric_and_a_timeline_of_each_mode() {
    let run = Runplan::new().scenario(&scenario("size: 64KiB, chunks: 5, trials: 3"), &["--backend", "cpu"]).exits(0);
    let metric = |name| run.metric("pipeline", "cpu0", name).unwrap();
    assert_eq!(metric("mismatches"), 0.0);
    assert!((metric("speedup") * metric("streamed_ms") / metric("serial_ms") - 1.0).abs() < 1e-3);
    assert!((metric("speedup_pageable") * metric("streamed_ms") / metric("serial_pageable_ms") - 1.0).abs() < 1e-3);
    assert!(metric("link_efficiency_pct") > 0.0);
    assert_eq!(["serial_pageable", "serial", "streamed"].map(|mode| timeline(&run, mode).len()), [3, 3, 15]);
}

#[test]
fn uploads_and_downloads_have_streams_of_their_own() {
    let run = Standin::gpus(1).runplan().scenario(&scenario("size: 1MiB, iterations: 2, trials: 1"), &[]).exits(0);
    let stages = [(0, "upload"), (1, "kernel"), (3, "download"), (0, "upload"), (2, "kernel"), (3, "download")];
    assert_eq!(timeline(&run, "streamed"), stages.map(|(stream, activity)| (stream, activity.to_owned())));
}

#[test]
fn awkward_shapes_are_computed_whole() {
    let shapes = [
        "size: 4B",
        "size: 4004B, chunks: 7, streams: 1",
        "size: 12B, chunks: 3, streams: 64",
        "size: 100004B, chunks: 3, streams: 2, iterations: 0",
        "size: 4096B, chunks: 1024, streams: 3",
    ];
    let steps: String = shapes.map(|shape| format!("  - pipeline: {{ {shape}, trials: 1 }}\n")).concat();
    for backend in ["cuda", "cpu"] {
        Standin::gpus(1).runplan().scenario(&format!("steps:\n{steps}"), &["--backend", backend]).exits(0);
    }
}

#[test]
fn shapes_that_cannot_work_are_refused() {
    for (params, advice) in [
        ("size: 1001B", "write `1004B`"),
        ("size: 17GiB", "limit of 16GiB"),
        ("streams: 0", "from 1 to 64"),
        ("size: 8B, chunks: 3", "from 1 to 2"),
        ("trials: 0", "from 1 to 100000"),
        ("iterations: 4000000000", "from 0 to 1000000"),
    ] {
        Runplan::new().scenario(&scenario(params), &[]).exits(2).says(advice);
    }
}

#[test]
fn one_wrong_bit_in_either_direction_fails_that_gpu_alone() {
    for fault in ["gpu1 wrong_upload=1", "gpu1 wrong_copy_to=host"] {
        let run = Standin::gpus(2).set(fault).runplan().scenario(&scenario("size: 64KiB, trials: 1"), &[]).exits(1);
        let run = run.has(["pipeline", "gpu1", "mismatches"], "fail", "1 of 16384 elements wrong. Element 8192 is");
        run.has(["pipeline", "gpu0", "mismatches"], "pass", "");
    }
}

#[test]
fn a_size_that_does_not_fit_is_an_error() {
    Standin::gpus(1)
        .set("memory_mib=32")
        .runplan()
        .scenario(&scenario("size: 20MiB"), &[])
        .exits(3)
        .says("out of memory");
}

mod gpu {
    use crate::support::Runplan;

    #[test]
    #[ignore = "needs a GPU"]
    fn real_streams_give_the_hosts_answer_at_round_and_awkward_sizes() {
        let yaml = "steps:\n  - pipeline:\n  - pipeline: { size: 100004B, chunks: 7, streams: 2 }\n";
        Runplan::new().scenario(yaml, &[]).exits(0);
    }
}
