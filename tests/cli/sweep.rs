//! Makes each foreign call fail, hang and crash on gpu1 of two. A trace of healthy runs says which calls there are.

use std::collections::{BTreeMap, BTreeSet};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant, UNIX_EPOCH};

use proptest::prelude::Rng;
use proptest::test_runner::{RngAlgorithm, TestRng};
use runplan::steps::Kind;
use strum::VariantArray;

use crate::support::{Call, Finished, Row, Standin};

/// Runs that may use the processor at once. A run that has reached its hang only sleeps, and does not count.
const BUSY_RUNS: usize = 3;
/// Longer than the longest wait that runplan allows any call, which is for a cold JIT cache.
const LONGEST_RUN: Duration = Duration::from_secs(420);
const NAMED_WITHIN_S: f64 = 10.0;
/// For the verdict to reach the journal on a loaded host.
const LOAD_S: f64 = 4.0;
/// The most that a small piece of measured work may be allowed, however patient its step is.
const LONGEST_PROMISE_S: f64 = 10.0;
const INTERVAL: &str = "interval: 100ms";
const WORK: &str = "work was done and verified";

/// Calls whose failure may go unnoticed, provided that every check still passes.
const DISPENSABLE: [&str; 5] = [
    // Each process asks, and only discovery uses the answer.
    "nvmlSystemGetDriverVersion",
    // The name tells a GeForce card too.
    "nvmlDeviceGetBrand",
    // It matters only to a step that counts processes or watches one.
    "nvmlDeviceGetComputeRunningProcesses_v3",
    // The search for a peer passes over the worker's own GPU, which is open by then.
    "cuDeviceGet",
    "cuDeviceGetUuid",
];

fn smallest(kind: Kind) -> &'static str {
    match kind {
        Kind::Matmul => "{ size: 64, dtype: fp32, duration: 400ms }",
        Kind::Pipeline => "{ size: 64KiB, iterations: 2, trials: 3 }",
        Kind::Cores => "{ duration: 20ms, units: [int32] }",
        Kind::Memory => "{ size: 256KiB, passes: 2 }",
        Kind::Bandwidth => "{ size: 64KiB, trials: 3 }",
        Kind::Health => "{}",
        Kind::Monitor => "{ duration: 400ms }",
        Kind::Command => "{ run: sleep 0.4 }",
    }
}

/// It has everything that runplan asks about, so that every call is made.
fn machine() -> Standin {
    let extras = ["nvlinks=2", "nvlinks_up=2", "retired_corrected=1", "retired_uncorrected=1", "retirement_pending=0"];
    extras.into_iter().fold(Standin::gpus(2), Standin::set)
}

/// One step of a kind with a check on everything that it measures, and what that gives on a healthy machine.
struct Healthy {
    kind: Kind,
    scenario: String,
    run: Finished,
}

impl Healthy {
    fn new(kind: Kind) -> Self {
        let step = format!("steps:\n  - {kind}: {}\n    devices: all\n    {INTERVAL}\n", smallest(kind));
        let metrics = machine().runplan().scenario(&step, &[]).exits(0).csv("metrics.csv");
        let names = metrics.iter().filter(|row| row["device"] == "gpu1").map(|row| &row["metric"]);
        // Whether a step is long enough to show a droop depends on the host.
        let names = names.filter(|name| (!name.contains('.') || name.ends_with(".max")) && *name != "droop_pct");
        let scenario =
            format!("{step}    expect:\n{}", String::from_iter(names.map(|name| format!("      - {name} >= 0\n"))));
        let run = machine().set("trace=1").runplan().scenario(&scenario, &[]).exits(0);
        Self { kind, scenario, run }
    }

    /// The calls that are made on gpu1, for it or for discovery, in order for each caller, GPU and name.
    fn sites(&self) -> BTreeMap<Site, Vec<Call>> {
        let mut sites = BTreeMap::<_, Vec<_>>::new();
        for call in self.run.runplan.calls() {
            if call.gpu.map_or(!call.process.ends_with("gpu0"), |gpu| gpu == 1) {
                let site = Site { process: call.process.clone(), on_gpu1: call.gpu.is_some(), call: call.name.clone() };
                sites.entry(site).or_default().push(call);
            }
        }
        sites
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Site {
    process: String,
    on_gpu1: bool,
    call: String,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Sabotage {
    Fail,
    FailOnce,
    Hang,
    Crash,
}

#[derive(Clone)]
struct Case<'a> {
    healthy: &'a Healthy,
    site: Site,
    sabotage: Sabotage,
    /// The first of the caller's calls to be sabotaged.
    number: usize,
    /// It is a repeat, and in the healthy run gpu1 was measuring by then.
    under_way: bool,
}

fn cases(healthy: &[Healthy]) -> Vec<Case<'_>> {
    let mut found = BTreeMap::<_, Vec<_>>::new();
    for healthy in healthy {
        healthy.sites().into_iter().for_each(|(site, calls)| found.entry(site).or_default().push((healthy, calls)));
    }
    let mut cases = Vec::new();
    for (turn, (site, kinds)) in found.into_iter().enumerate() {
        // Discovery and the samplers make the same calls under every kind, so the kinds take turns.
        let (healthy, calls) = &kinds[turn % kinds.len()];
        let measuring = healthy.run.moment_of(|event| event["measuring"]["device"] == "gpu1");
        let mut add = |number: usize, sabotages: &[Sabotage]| {
            // Both clocks are rounded to the millisecond.
            let under_way = number > 1 && measuring.is_some_and(|moment| calls[number - 1].time > moment + 0.002);
            cases.extend(sabotages.iter().map(|&sabotage| Case {
                healthy,
                site: site.clone(),
                sabotage,
                number,
                under_way,
            }));
        };
        add(1, &[Sabotage::Fail, Sabotage::Hang, Sabotage::Crash]);
        if calls.len() > 1 {
            add((calls.len() * 2 / 3).max(2), &[Sabotage::Fail, Sabotage::FailOnce, Sabotage::Hang, Sabotage::Crash]);
        }
    }
    cases
}

impl Case<'_> {
    fn setting(&self) -> String {
        let (Site { process, call, .. }, number) = (&self.site, self.number);
        let gpu = if self.site.on_gpu1 { "gpu1 " } else { "" };
        let what = match self.sabotage {
            Sabotage::Fail => format!("fail @#{number}"),
            Sabotage::FailOnce => format!("fail @#{number}-{number}"),
            Sabotage::Hang => format!("hang @#{number}"),
            Sabotage::Crash => format!("crash @#{number}"),
        };
        format!("{gpu}in {process} {call}={what}")
    }

    /// Gives the run and the first sabotaged call. `at_rest` is told when the run has reached its hang.
    fn run(&mut self, at_rest: &mut dyn FnMut()) -> (Finished, Call) {
        let runplan = machine().set(self.setting()).runplan();
        // Hundreds of runs wait out a worker's hang together, and their samplers must not load the host meanwhile.
        let idles = self.sabotage == Sabotage::Hang && !self.site.process.starts_with("sampler");
        let scenario = self.healthy.scenario.replace(INTERVAL, if idles { "interval: 10s" } else { INTERVAL });
        let (started, began) = (runplan.start_scenario(&scenario, &[]), Instant::now());
        let process = procfs::process::Process::new(started.pid() as i32).unwrap();
        let mut hung = false;
        while process.is_alive() {
            assert!(began.elapsed() < LONGEST_RUN, "the run did not end");
            hung = hung || (self.sabotage == Sabotage::Hang && !runplan.calls().is_empty());
            thread::sleep(Duration::from_millis(if hung { 300 } else { 20 }));
            if hung {
                at_rest();
            }
        }
        let run = started.wait().leaves_no_process();
        if let Some(call) = runplan.calls().into_iter().next() {
            return (run, call);
        }
        // How often a call is repeated depends on the host's speed.
        assert!(self.number > 1, "the call was never made");
        (self.number, self.under_way) = (self.number / 2, false);
        self.run(at_rest)
    }

    fn survives(&mut self, at_rest: &mut dyn FnMut()) {
        let (run, call) = self.run(at_rest);
        assert_eq!(run.junit_is_green(), run.code == 0);
        self.passes_nothing_unmeasured(&run);
        if self.site.process != "survey" {
            self.spares_gpu0(&run);
        }
        match self.sabotage {
            Sabotage::Hang => self.is_named_in_time(&run, &call, &self.blamed(&run, "hung")),
            Sabotage::Crash => drop(self.blamed(&run, "SIGSEGV")),
            Sabotage::Fail | Sabotage::FailOnce => {}
        }
    }

    /// The checks on a device that pass on a healthy machine, and no longer do.
    fn lost_passes(&self, run: &Finished, device: &str) -> Vec<String> {
        let passes = |run: &Finished| {
            let rows =
                run.csv("checks.csv").into_iter().filter(|row| row["device"] == device && row["status"] == "pass");
            BTreeSet::from_iter(rows.map(|row| row["check"].clone()))
        };
        passes(&self.healthy.run).difference(&passes(run)).cloned().collect()
    }

    fn passes_nothing_unmeasured(&self, run: &Finished) {
        let (in_cuda, dispensable) = (self.site.call.starts_with("cu"), DISPENSABLE.contains(&self.site.call.as_str()));
        if in_cuda && !dispensable && self.site.process.ends_with("gpu1") {
            assert_ne!(run.check(&self.healthy.kind.to_string(), "gpu1", WORK)["status"], "pass");
        }
        if run.code != 0 {
            return assert!([1, 3].contains(&run.code), "exit {}", run.code);
        }
        // A run can do without one reading among many, or without a fact that it then reports as absent.
        let described =
            |run: &Finished| run.journal().into_iter().find_map(|record| record["event"].get("machine").cloned());
        let harmless = match self.sabotage {
            Sabotage::FailOnce => dispensable || !in_cuda,
            Sabotage::Fail => dispensable || described(run) != described(&self.healthy.run),
            Sabotage::Hang | Sabotage::Crash => false,
        };
        assert!(harmless, "the run passed");
        assert_eq!(self.lost_passes(run, "gpu1"), [""; 0], "the run passed without these checks");
    }

    fn spares_gpu0(&self, run: &Finished) {
        let shared: &[&str] = match self.healthy.kind {
            // Nothing can tell which end of a copy is at fault, if only that copy goes wrong.
            Kind::Bandwidth if self.site.process.ends_with("gpu0") => &["peer_gbps >= 0", WORK, "responding"],
            Kind::Bandwidth => &["peer_gbps >= 0"],
            _ => &["agrees with the other GPUs"],
        };
        let mut lost = self.lost_passes(run, "gpu0");
        lost.retain(|check| !shared.contains(&check.as_str()));
        assert_eq!(lost, [""; 0], "gpu0 lost these");
    }

    /// The failure that names the culprit.
    fn blamed(&self, run: &Finished, word: &str) -> Row {
        let names_it = |row: &Row| match self.site.process.as_str() {
            "survey" => row["device"] == "host",
            _ => row["device"] == "gpu1" || row["message"].contains("gpu1"),
        };
        let blames =
            |row: &Row| row["check"] == "responding" && row["status"] == "fail" && row["message"].contains(word);
        assert_eq!(run.code, 1);
        run.csv("checks.csv").into_iter().find(|row| blames(row) && names_it(row)).expect("gpu1 is not named")
    }

    /// A worker's verdict says how long its work was allowed. A sampler's next reading is due within a second.
    fn is_named_in_time(&self, run: &Finished, hang: &Call, verdict: &Row) {
        let promise =
            verdict["message"].split_once("should take ").and_then(|(_, rest)| rest.split(' ').next()?.parse().ok());
        let Some(due) = promise.or((verdict["step"] != "runplan").then_some(1.0)) else { return };
        let opens_a_peer = self.healthy.kind == Kind::Bandwidth && verdict["message"].contains("between");
        assert!(due <= LONGEST_PROMISE_S || !self.under_way || opens_a_peer, "work under way was allowed {due} s");
        let named = run.moment_of(|event| event["step_finished"]["step"] == *verdict["step"]).unwrap();
        // The verdict also waits for gpu0, whose work may have been held up at a barrier.
        let gpu0_done = run.moment_of(|event| event["sample"]["device"] == "gpu0").unwrap_or(0.0);
        let gpu0_began = run.moment_of(|event| event["measuring"]["device"] == "gpu0").unwrap_or(gpu0_done);
        let late = named.min(if gpu0_began > hang.time + due { gpu0_began } else { named }) - hang.time - due;
        assert!(late <= NAMED_WITHIN_S + LOAD_S, "it was named {late:.1} s after its progress was due");
    }
}

impl Finished {
    /// When the journal's last such event happened, in seconds since 1970.
    fn moment_of(&self, wanted: impl Fn(&serde_json::Value) -> bool) -> Option<f64> {
        let journal = self.journal();
        let started = humantime::parse_rfc3339(journal[0]["event"]["begin"]["started"].as_str()?).ok()?;
        let record = journal.iter().rfind(|record| wanted(&record["event"]))?;
        Some(started.duration_since(UNIX_EPOCH).ok()?.as_secs_f64() + record["t"].as_f64()?)
    }
}

fn sweep<'a>(mut cases: Vec<Case<'a>>) {
    // Hangs go first, so that their waits overlap the rest.
    cases.sort_by_key(|case| (case.sabotage != Sabotage::Hang, case.under_way));
    let (sites, injected) = (BTreeSet::from_iter(cases.iter().map(|case| case.site.clone())), cases.len());
    let (give_back, turns) = mpsc::channel();
    (0..BUSY_RUNS).for_each(|_| give_back.send(()).unwrap());
    let failures: Vec<String> = thread::scope(|scope| {
        let start = |mut case: Case<'a>| {
            turns.recv().unwrap();
            let mut turn = Some(give_back.clone());
            let name = format!("{}: {}", case.healthy.kind, case.setting());
            let attempt = move || {
                let mut at_rest = || turn.take().into_iter().for_each(|turn| turn.send(()).unwrap());
                let survived = catch_unwind(AssertUnwindSafe(|| case.survives(&mut at_rest))).is_ok();
                at_rest();
                (!survived).then(|| thread::current().name().unwrap().to_string())
            };
            thread::Builder::new().name(name).spawn_scoped(scope, attempt).unwrap()
        };
        Vec::from_iter(cases.into_iter().map(start)).into_iter().filter_map(|run| run.join().unwrap()).collect()
    });
    let calls = BTreeSet::from_iter(sites.iter().map(|site| &site.call)).len();
    println!(
        "{calls} calls at {} sites: {injected} faults injected, {} survived",
        sites.len(),
        injected - failures.len()
    );
    assert!(injected > 0 && failures.is_empty(), "not survived:\n{}", failures.join("\n"));
}

fn every_kind() -> Vec<Healthy> {
    Kind::VARIANTS.iter().copied().map(Healthy::new).collect()
}

/// `SWEEP_ONLY` narrows it to the settings that match a regular expression.
#[test]
#[ignore = "takes over five minutes"]
fn full_sweep_of_foreign_calls() {
    let only = regex::Regex::new(&std::env::var("SWEEP_ONLY").unwrap_or_default()).unwrap();
    sweep(cases(&every_kind()).into_iter().filter(|case| only.is_match(&case.setting())).collect());
}

#[test]
fn a_seeded_sample_of_faults_is_survived() {
    let healthy = every_kind();
    let mut cases = cases(&healthy);
    let mut random = TestRng::from_seed(RngAlgorithm::ChaCha, &[1; 32]);
    let mut sample = Vec::from_iter((0..80).map(|_| cases.swap_remove(random.next_u32() as usize % cases.len())));
    // A hang in set-up, which for `bandwidth` includes opening each peer, is rightly waited out for minutes.
    sample.retain(|case| case.sabotage != Sabotage::Hang || (case.under_way && case.healthy.kind != Kind::Bandwidth));
    sweep(sample);
}

/// Each of these outlasts the wait for a call in mid-work. They only sleep, so they run together.
#[test]
fn slow_but_healthy_work_is_never_called_hung() {
    let burn = "steps: [{ matmul: { size: 64, dtype: fp64, duration: 200ms } }]";
    let slow = [
        "nvmlInit_v2=slow:12 @#1-1",
        "in sampler:gpu1 nvmlInit_v2=slow:12",
        "cuInit=slow:15",
        "gpu1 cuDevicePrimaryCtxRetain=slow:15",
        "gpu1 cuModuleLoadData=slow:15 @#1-1",
        "gpu1 cublasLtCreate=slow:15",
        "gpu1 cublasLtMatmul=slow:15 @#1-1",
        "gpu1 nvmlDeviceGetTemperature=slow:1",
        "gpu1 speed=0.0005",
    ];
    let started = slow.map(|setting| (setting, machine().set(setting).runplan().start_scenario(burn, &[])));
    for (setting, started) in started {
        let run = started.wait();
        assert_eq!(run.code, 0, "{setting}:\n{}", run.stdout);
    }
}
