//! `memory`: patterns over nearly all of the free memory.

mod tester;

use std::time::{Duration, Instant};

use bytesize::ByteSize;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use self::tester::Tester;
use super::trials::warm_up;
use super::{Builtin, Channel, Invalid, Job, Output, Spec};
use crate::device::cpu::{HostRegion, host_memory};
use crate::device::cuda::GpuMemory;
use crate::device::region::Region;
use crate::model::{Amount, Bytes, Cause, Detail, Device, Fault, Length, Metric, Reading, Severity};

/// Sizes are rounded down to this.
const PAGE: u64 = 4 << 10;
/// The default size on the CPU, at most.
const CPU_CAP: u64 = 1 << 30;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Params {
    /// How much to test. The default is 95% of what is free, and less where memory is shared with the host.
    pub size: Option<Amount>,
    /// How many times to run every pattern. The default is 1, unless `duration` is set.
    pub passes: Option<u32>,
    /// Runs whole passes for this long.
    pub duration: Option<Length>,
}

pub const SPEC: Spec = Spec {
    summary: "Own-address, moving-inversion and random patterns over nearly all of the free memory.",
    metrics: &[
        Metric::total("mismatches", "", "Wrong words").lower().blames(Cause::Gpu),
        Metric::scalar("tested_pct", "%", "Memory tested, of the total").blames(Cause::Busy),
        Metric::scalar("read_gbps", "GB/s", "Rate of reading and checking").higher().blames(Cause::Slow),
        Metric::scalar("write_gbps", "GB/s", "Rate of writing").higher().blames(Cause::Slow),
    ],
    loads: true,
    on_cpu: true,
};

impl Params {
    pub(super) fn validate(&self) -> Result<(), Invalid> {
        let too_small = matches!(self.size, Some(Amount::Size(Bytes(..PAGE))));
        Invalid::unless(!too_small, "size", "the smallest size is 4KiB")?;
        let both = self.passes.is_some() && self.duration.is_some();
        Invalid::unless(!both, "passes", "`passes` and `duration` both say when to stop: keep one")?;
        Invalid::outside(1..=u32::MAX, "passes", self.passes.unwrap_or(1))
    }

    pub(super) fn builtins(&self, device: Option<&Device>) -> Vec<Builtin> {
        let mut builtins = vec![Builtin::no_mismatch()];
        if self.size.is_none() && device.is_some_and(|device| device.id.is_gpu()) {
            builtins.push(Builtin::new("tested_pct >= 80", Severity::Error));
        }
        builtins
    }

    /// The sizes to try, in order: a share of what is free may give way a little, and a size may not.
    fn sizes(&self, free: u64, default: u64) -> Result<Vec<u64>, Fault> {
        let wanted = self.size.map_or(default, |size| size.of(free));
        let tries = if matches!(self.size, Some(Amount::Size(_))) { 1 } else { 10 };
        let sizes = (0..tries).map(|less| (wanted - wanted / 200 * less) / PAGE * PAGE);
        let sizes: Vec<_> = sizes.filter(|&size| size > 0).collect();
        let message = format!("the size comes to less than 4KiB, with {} free", ByteSize(free));
        if sizes.is_empty() { Err(Fault::untestable(message).blame(Cause::Busy)) } else { Ok(sizes) }
    }
}

pub(super) fn run(params: &Params, job: &Job, channel: &dyn Channel) -> Result<(), Fault> {
    let mut tester = Tester::new(allocate(params, job, channel)?, job, channel);
    // The first touch of a page is slow, and so is a GPU that has been idle.
    tester.prepare()?;
    warm_up(job, channel, Duration::ZERO, || if job.warmup.is_zero() { Ok(()) } else { tester.pass() })?;

    let length = params.duration.and_then(Length::finite);
    channel.emit(Output::Measuring { length });
    tester.restart_rates();
    let (start, passes) = (Instant::now(), params.passes.unwrap_or(1));
    for done in 1u64.. {
        tester.pass()?;
        tester.send_rates();
        let finished = match params.duration {
            Some(_) => length.is_some_and(|length| start.elapsed() >= length),
            None => done >= passes.into(),
        };
        if finished || channel.stopping() {
            break;
        }
    }
    job.planting.map_or(Ok(()), |planting| tester.plant(planting))
}

/// Takes the memory, and says how much of the whole that is.
fn allocate(params: &Params, job: &Job, channel: &dyn Channel) -> Result<Box<dyn Region>, Fault> {
    let (region, free, total, shared): (Box<dyn Region>, _, _, _) = if job.device.id.is_gpu() {
        let memory = GpuMemory::open(&job.device, channel)?;
        let GpuMemory { total, shared_with_host, .. } = memory;
        let (free, default_pct) =
            if shared_with_host { (memory.free.min(host_memory()?.0), 50) } else { (memory.free, 95) };
        let sizes = params.sizes(free, free / 100 * default_pct)?;
        (Box::new(memory.take(&sizes, channel)?), free, total, shared_with_host)
    } else {
        let (free, total) = host_memory()?;
        (Box::new(HostRegion::new(params.sizes(free, CPU_CAP.min(free / 4))?[0])?), free, total, false)
    };

    let size = 8 * region.words();
    channel.emit(Output::Detail(Detail::Settings([("size".into(), Bytes(size).to_string())].into())));
    let [shown, free_shown, total_shown] = [size, free, total].map(ByteSize);
    let text = format!("{shown} was tested, with {free_shown} of {total_shown} free");
    if shared {
        // A share of memory that the host needs too would only ever fail its check.
        channel.emit(Output::Scalar { metric: "tested_pct".into(), reading: Reading::Unsupported });
        channel.emit(Output::Note(format!("{text}. The host shares this memory")));
    } else {
        channel.scalar("tested_pct", 100.0 * size as f64 / total as f64);
        channel.emit(Output::Finding { metric: "tested_pct".into(), text, cause: None });
    }
    Ok(region)
}
