//! The executor's core on a simulated clock, where limits can be checked to the second and a week can pass.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use runplan::device::discovery::Survey;
use runplan::executor::{Action, Child, Input, Options, Run};
use runplan::model::{Backend, Device, DeviceId, Dtype, Event, Exit, Reading, Status, StepResult, telemetry};
use runplan::scenario::{Overrides, Scenario};
use runplan::telemetry::{Report, Request, Totals, WindowId};
use runplan::worker::{Down, Task, Up};
use serde_json::{Value, json};

const BEAT: Duration = Duration::from_millis(500);

/// A run whose samplers answer at once, and sample on each beat. Its workers say only what a test has them say.
struct Simulation {
    run: Run,
    gpus: u32,
    now: Duration,
    /// The window of each sampler that has one.
    windows: BTreeMap<Child, WindowId>,
    workers: Vec<Child>,
    results: Vec<StepResult>,
}

impl Simulation {
    fn start(gpus: u32, step: Value) -> Self {
        let scenario = Scenario::literal("test", &json!({ "steps": [step] }), &Overrides::default()).unwrap();
        let run =
            Run::new(Some(scenario), Options { backend: Some(Backend::Cuda), ..Options::default() }, Duration::ZERO);
        let mut simulation =
            Self { run, gpus, now: Duration::ZERO, windows: BTreeMap::new(), workers: vec![], results: vec![] };
        simulation.feed(Input::Tick);
        simulation
    }

    fn feed(&mut self, input: Input) {
        let mut inputs = VecDeque::from([input]);
        while let Some(input) = inputs.pop_front() {
            for action in self.run.handle(self.now, input) {
                inputs.extend(self.answer(action).map(|(child, message)| Input::Message(child, message)));
            }
        }
    }

    fn answer(&mut self, action: Action) -> Option<(Child, Up)> {
        match action {
            Action::Spawn(child, Task::Survey(_)) => {
                let ids = (0..self.gpus).map(DeviceId::Gpu).collect();
                return Some((child, Up::Surveyed(Survey { ids, ..Survey::default() })));
            }
            Action::Spawn(child, Task::Sample(id)) => {
                let device = Device { id, uuid: id.to_string(), dtypes: vec![Dtype::Fp32], ..Device::default() };
                return Some((child, Up::Identified(device.into())));
            }
            Action::Spawn(child, _) => self.workers.push(child),
            Action::Send(child, Down::Sampler(Request::Open { window, .. })) => _ = self.windows.insert(child, window),
            Action::Send(child, Down::Sampler(Request::Close { window })) => {
                self.windows.remove(&child);
                let totals = Totals { scalars: vec![0.0.into(); telemetry::SCALARS.len()], ..Totals::default() };
                return Some((child, Up::Telemetry(Report::Closed { window, totals })));
            }
            Action::Send(child, Down::Sampler(Request::Audit)) => {
                return Some((child, Up::Telemetry(Report::Audited { ecc_uncorrected: 0.0.into(), xid_gap: None })));
            }
            Action::Record(Event::StepFinished(result)) => self.results.push(result),
            _ => {}
        }
        None
    }

    /// Every reading climbs from 0 to 999, over and over.
    fn pass(&mut self, seconds: u64) {
        let end = self.now + Duration::from_secs(seconds);
        while self.now < end {
            self.now += BEAT;
            let reading = Reading::from((self.now.as_millis() / BEAT.as_millis() % 1000) as f64);
            for (child, window) in self.windows.clone() {
                let readings = vec![reading.clone(); telemetry::SERIES.len()];
                self.feed(Input::Message(child, Up::Telemetry(Report::Sample { window, measured: true, readings })));
            }
            self.feed(Input::Tick);
        }
    }

    fn promise(&mut self, seconds: u64) {
        let progress = Up::Progress { within: Duration::from_secs(seconds), doing: "thinking".into() };
        self.feed(Input::Message(self.workers[0], progress));
    }

    fn failures(&self) -> Vec<&str> {
        let checks = self.results.iter().flat_map(|result| &result.checks);
        checks.filter(|check| check.status == Status::Fail).map(|check| check.message.as_str()).collect()
    }
}

#[test]
fn a_worker_is_hung_within_ten_seconds_of_its_promise_and_never_before() {
    let mut simulation = Simulation::start(1, json!({ "matmul": {} }));
    simulation.promise(3600);
    simulation.pass(3600);
    assert_eq!(simulation.failures(), [""; 0]);
    simulation.pass(10);
    assert!(simulation.failures()[0].starts_with("gpu0 hung while thinking"));
}

#[test]
fn a_silent_sampler_is_hung_within_ten_seconds_of_its_next_sample() {
    let mut simulation = Simulation::start(1, json!({ "monitor": { "duration": "1h" } }));
    simulation.pass(60);
    simulation.windows.clear();
    simulation.pass(10);
    assert_eq!(simulation.failures(), ["gpu0 hung while reading its telemetry"]);
    assert_eq!(simulation.run.exit(), Some(Exit::Fail));
}

#[test]
fn an_executor_that_was_suspended_blames_no_gpu() {
    let mut simulation = Simulation::start(1, json!({ "matmul": {} }));
    simulation.promise(1);
    simulation.now += Duration::from_secs(600);
    simulation.feed(Input::Tick);
    simulation.promise(60);
    simulation.pass(30);
    assert!(simulation.results.is_empty());
}

fn eight_gpus_for(hours: u64) {
    let mut simulation = Simulation::start(8, json!({ "monitor": { "duration": format!("{hours}h") } }));
    simulation.pass(hours * 3600 + 1);
    assert_eq!(simulation.run.exit(), Some(Exit::Pass));
    let figure = |metric| simulation.results[0].metrics.iter().find(|row| row.metric == metric).unwrap().value.0;
    assert!(figure("power_w.count") >= (hours * 7200 - 1) as f64 && figure("power_w.max") == 999.0);
    assert!((figure("power_w.p95") - 949.0).abs() < 2.0, "{}", figure("power_w.p95"));
    let peak_kib = procfs::process::Process::myself().unwrap().status().unwrap().vmhwm.unwrap();
    println!("peak memory: {peak_kib} KiB");
    assert!(peak_kib < 50 * 1024);
}

#[test]
fn five_hours_of_eight_gpus_keep_their_statistics_in_bounded_memory() {
    eight_gpus_for(5);
}

#[test]
#[ignore = "takes minutes"]
fn full_week_of_eight_gpus_keeps_its_statistics_in_bounded_memory() {
    eight_gpus_for(7 * 24);
}
