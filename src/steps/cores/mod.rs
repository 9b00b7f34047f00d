//! `cores`: the same work on every SM, compared, so that a fault names its SM and unit.

mod census;

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use strum::{Display, VariantArray};

use self::census::{Census, Comparison};
use super::tamper::{self, Damage, Round};
use super::trials::{Ledger, warm_up};
use super::{Builtin, Channel, Invalid, Job, Output, Spec};
use crate::device::cores::{Circuit, Flip, Task};
use crate::device::cuda::GpuCores;
use crate::device::random::random;
use crate::model::{Cause, Device, Fault, Length, Metric, Plant, Planting, Severity};

/// Tasks grow until they take the GPU this long, which keeps it busy while the host computes their answers.
const TASK_TIME: Duration = Duration::from_millis(2);
const MOST_EFFORT: u32 = 1 << 20;
/// The GPU chooses where a block runs, so an SM gets this many more chances before it counts as missing.
const CHANCES: usize = 50;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema, Display, VariantArray)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Unit {
    Fp32,
    Fp64,
    Int32,
    Tensor,
    Sfu,
    Shared,
}

impl Unit {
    fn of(circuit: Circuit) -> Self {
        match circuit {
            Circuit::Fp32 => Self::Fp32,
            Circuit::Fp64 => Self::Fp64,
            Circuit::Int32 => Self::Int32,
            Circuit::Sfu => Self::Sfu,
            Circuit::Shared => Self::Shared,
            Circuit::Fp16 | Circuit::Int8 | Circuit::Bf16 | Circuit::Tf32 => Self::Tensor,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Params {
    /// How long to test.
    pub duration: Length,
    /// The kinds of unit to test.
    pub units: Vec<Unit>,
}

impl Default for Params {
    fn default() -> Self {
        Self { duration: Length::from_secs(5), units: Unit::VARIANTS.into() }
    }
}

pub const SPEC: Spec = Spec {
    summary: "The same work on every SM, for each kind of unit, so that a wrong result names its SM.",
    metrics: &[
        Metric::total("mismatches", "", "Results that differ from the agreed one").lower().blames(Cause::Gpu),
        Metric::scalar("faulty_sms", "", "SMs that gave a wrong result").lower().blames(Cause::Gpu),
        Metric::scalar("sms_tested", "", "SMs that ran every unit").blames(Cause::Gpu),
        Metric::scalar("slowest_sm_pct", "%", "The speed of the slowest SM, of the median").higher().blames(Cause::Gpu),
    ],
    loads: true,
    on_cpu: false,
};

impl Params {
    pub(super) fn validate(&self) -> Result<(), Invalid> {
        let message = "name at least one of fp32, fp64, int32, tensor, sfu and shared, or leave `units` out";
        Invalid::unless(!self.units.is_empty(), "units", message)
    }

    pub(super) fn builtins(&self, _device: Option<&Device>) -> Vec<Builtin> {
        let every_sm = Builtin { severity: Severity::Error, ..Builtin::fixed("sms_tested >= device.sm_count") };
        vec![Builtin::no_mismatch(), every_sm]
    }
}

pub(super) fn run(params: &Params, job: &Job, channel: &dyn Channel) -> Result<(), Fault> {
    let mut bench = Bench::open(&params.units, job, channel)?;
    bench.ledger = Some(Ledger::new(channel, "warp results"));
    warm_up(job, channel, Duration::ZERO, || {
        while bench.cycle()? && !channel.stopping() {}
        Ok(())
    })?;

    let length = params.duration.finite();
    channel.emit(Output::Measuring { length });
    bench.run_for(length)?;
    let (tested, all) = (bench.tested().len(), bench.cores.sm_count());
    channel.scalar("faulty_sms", bench.census.faulty_sms() as f64);
    channel.scalar("sms_tested", tested as f64);
    let explain = |metric: &str, text, cause| channel.emit(Output::Finding { metric: metric.into(), text, cause });
    if tested < all as usize {
        let text = format!("Work reached {tested} of {all} SMs. MPS or another process may be holding the rest");
        explain("sms_tested", text, Some(Cause::Busy));
    }
    if let Some((sm, circuit, speed)) = bench.census.slowest() {
        channel.scalar("slowest_sm_pct", speed);
        explain("slowest_sm_pct", format!("The slowest is {}, SM {sm}, {}", job.device.id, Unit::of(circuit)), None);
    }
    job.planting.map_or(Ok(()), |planting| bench.plant(planting))
}

/// Tests the job's GPU for a moment after another step's mismatch, and says what it found.
pub(super) fn locate(job: &Job, channel: &dyn Channel) -> String {
    let mut bench = match Bench::open(Unit::VARIANTS, job, channel) {
        Ok(bench) => bench,
        Err(fault) => return format!("The SMs could not be tested: {fault}"),
    };
    let ended = bench.run_for(Some(Duration::from_secs(1)));
    let mut lines: Vec<_> =
        bench.census.findings.iter().map(|(part, evidence)| format!("{part}: {evidence}")).collect();
    match ended {
        Err(fault) => lines.push(format!("The test of the SMs broke off: {fault}")),
        Ok(()) if lines.is_empty() => lines.push(format!(
            "A short test of {} SMs found no wrong result. A `memory` step and a longer `cores` step may find the part",
            bench.tested().len()
        )),
        Ok(()) => {}
    }
    lines.join("\n")
}

struct Bench<'a> {
    job: &'a Job,
    channel: &'a dyn Channel,
    cores: GpuCores,
    /// How many steps each circuit's next task has.
    efforts: BTreeMap<Circuit, u32>,
    cycles: u64,
    census: Census,
    /// Absent inside another step, whose metrics are its own.
    ledger: Option<Ledger<'a>>,
}

impl<'a> Bench<'a> {
    fn open(units: &[Unit], job: &'a Job, channel: &'a dyn Channel) -> Result<Self, Fault> {
        let wanted: Vec<_> =
            Circuit::VARIANTS.iter().copied().filter(|&each| units.contains(&Unit::of(each))).collect();
        let cores = GpuCores::open(&job.device, &wanted, channel)?;
        let efforts = cores.circuits().map(|circuit| (circuit, cores.least_effort(circuit))).collect();
        Ok(Self { job, channel, cores, efforts, cycles: 0, census: Census::default(), ledger: None })
    }

    fn tested(&self) -> Vec<u32> {
        self.census.tested(self.efforts.len())
    }

    /// Runs both kinds of task at least once, and goes on past `length` if an SM has not been seen.
    fn run_for(&mut self, length: Option<Duration>) -> Result<(), Fault> {
        let start = Instant::now();
        while !self.channel.stopping() && (self.cycles < 2 || length.is_none_or(|length| start.elapsed() < length)) {
            self.cycle()?;
        }
        for _ in 0..CHANCES {
            if self.tested().len() >= self.cores.sm_count() as usize || self.channel.stopping() {
                break;
            }
            self.cycle()?;
        }
        Ok(())
    }

    /// Gives each circuit a task with a new seed. Says whether any of them is still growing.
    fn cycle(&mut self) -> Result<bool, Fault> {
        let mut grew = false;
        for (circuit, effort) in self.efforts.clone() {
            let task = Task::new(circuit, random(circuit as u64, self.cycles), effort, self.cycles % 2 == 1);
            let (time, comparison) = self.compare(task, Flip::default())?;
            if self.cycles == 0 && !comparison.by_host && self.ledger.is_some() {
                // The host cannot check this answer, but another GPU of the same model can.
                let key = format!("the {circuit} digest of `cores` on {}", self.job.device.name);
                self.channel.emit(Output::Fingerprint { key, digest: comparison.answer });
            }
            if time < TASK_TIME && effort < MOST_EFFORT {
                self.efforts.insert(circuit, 2 * effort);
                grew = true;
            }
        }
        self.cycles += 1;
        Ok(grew)
    }

    fn compare(&mut self, task: Task, flip: Flip) -> Result<(Duration, Comparison), Fault> {
        self.channel.progress(Duration::from_secs(3), "testing its SMs");
        self.cores.start(&task, flip)?;
        let expected = task.expected();
        let (time, outcomes) = self.cores.finish()?;
        let comparison = Comparison::new(task, expected, outcomes);

        let (faulty, described) = (self.census.faulty_sms(), self.census.findings.len());
        self.census.add(self.job.device.id, &comparison);
        if let Some(ledger) = &mut self.ledger {
            ledger.count(comparison.outcomes.len() as u64, comparison.wrong().count() as u64);
            for (part, evidence) in &self.census.findings[described..] {
                let text = format!("{part}: {evidence}");
                ledger.explain(part, &text, Cause::Gpu);
                self.channel.emit(Output::Finding { metric: "faulty_sms".into(), text, cause: Some(Cause::Gpu) });
            }
            if self.census.faulty_sms() > faulty {
                self.channel.scalar("faulty_sms", self.census.faulty_sms() as f64);
            }
        }
        Ok((time, comparison))
    }

    /// Makes each SM go wrong in turn, in one circuit after another.
    fn plant(&mut self, planting: Planting) -> Result<(), Fault> {
        let (sms, circuits) = (self.tested(), self.cores.circuits().collect::<Vec<_>>());
        if sms.is_empty() {
            return Ok(());
        }
        let mut rounds = 0;
        tamper::score(Plant::BadSm, planting.rounds.max(sms.len() as u32), self.channel, |damage| {
            let (turn, lap) = (rounds / 2 % sms.len(), rounds / 2 / sms.len());
            let circuit = circuits[(turn + lap) % circuits.len()];
            rounds += 1;
            let seed = random(circuit as u64, self.cycles + rounds as u64);
            self.round(Task::new(circuit, seed, self.cores.least_effort(circuit), seed % 2 == 1), sms[turn], damage)
        })
    }

    fn round(&mut self, task: Task, sm: u32, damage: Option<Damage>) -> Result<Round, Fault> {
        let flip = damage.map_or_else(Flip::default, |Damage { seed, .. }| {
            let pick = |draw, among| random(seed, draw) as u32 % among;
            Flip { sm, thread: pick(0, GpuCores::THREADS), step: pick(1, task.steps), mask: 1 << pick(2, 32) }
        });
        let mut comparison = self.compare(task, flip)?.1;
        for _ in 0..CHANCES {
            // Nothing was planted if the SM got no block.
            if damage.is_none() || comparison.outcomes.iter().any(|warp| warp.sm == Some(sm)) {
                break;
            }
            comparison = self.compare(task, flip)?.1;
        }
        let faults = comparison.faults(self.job.device.id);
        let guilty = format!("{}, SM {sm}, {}", self.job.device.id, Unit::of(task.circuit));
        let named = matches!(&faults[..], [(part, _)] if *part == guilty);
        let alarm = faults.first().map(|(part, evidence)| format!("{part}: {evidence}"));
        Ok(Round { alarm, planted: damage.map(|_| (guilty, named)) })
    }
}
