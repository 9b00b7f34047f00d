//! `pipeline`: upload, compute and download, in series and overlapped on streams.

use std::time::Duration;

use rayon::prelude::*;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::tamper::{self, Damage, Round, Window};
use super::trials::{Ledger, median, warm_up};
use super::{Builtin, Channel, Invalid, Job, Output, Spec};
use crate::device::cpu::CpuPipeline;
use crate::device::cuda::{GpuPipeline, move_near};
use crate::device::pipeline::{Layout, Mode, MultiplyAdd, POISON, Pipeline, input};
use crate::device::random::random;
use crate::model::{Bytes, Cause, Detail, Device, Fault, Metric, TimelineBar};

const MODES: [Mode; 4] = [Mode::SerialPageable, Mode::Serial, Mode::Streamed, Mode::BareCopy];
/// Inputs are distinct up to this size.
const LARGEST: Bytes = Bytes::from_mib(16 << 10);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Params {
    /// How much data makes the round trip.
    pub size: Bytes,
    /// Streams in the overlapped mode. On a GPU one uploads, one downloads and the rest compute.
    pub streams: u32,
    /// Pieces that the data is cut into. The default suits the size.
    pub chunks: Option<u32>,
    /// Multiply-adds for each element.
    pub iterations: u32,
    /// Timed round trips in each mode. The median counts.
    pub trials: u32,
}

impl Default for Params {
    fn default() -> Self {
        Self { size: Bytes::from_mib(16), streams: 4, chunks: None, iterations: 100, trials: 21 }
    }
}

pub const SPEC: Spec = Spec {
    summary: "Upload, compute and download, in series and overlapped on streams, with every element checked.",
    metrics: &[
        Metric::scalar("serial_pageable_ms", "ms", "A round trip on one stream, from pageable memory")
            .lower()
            .blames(Cause::Slot),
        Metric::scalar("serial_ms", "ms", "A round trip on one stream, from pinned memory").lower().blames(Cause::Slot),
        Metric::scalar("streamed_ms", "ms", "A round trip overlapped on streams, from pinned memory")
            .lower()
            .blames(Cause::Slot),
        Metric::scalar("speedup", "x", "`serial_ms` over `streamed_ms`").higher().blames(Cause::Slot),
        Metric::scalar("speedup_pageable", "x", "`serial_pageable_ms` over `streamed_ms`"),
        Metric::scalar("link_efficiency_pct", "%", "The time of a bare two-way copy, of `streamed_ms`")
            .higher()
            .blames(Cause::Slot),
        Metric::total("mismatches", "", "Wrong elements").lower().blames(Cause::Gpu),
    ],
    loads: true,
    on_cpu: true,
};

impl Params {
    pub(super) fn validate(&self) -> Result<(), Invalid> {
        let (size, most_chunks) = (self.size, (self.size.0 / 4).min(1024) as u32);
        Invalid::unless(size <= LARGEST, "size", format!("`{size}` is over the limit of {LARGEST}"))?;
        let whole = Bytes(size.0.next_multiple_of(4));
        Invalid::unless(size == whole, "size", format!("an element takes 4 bytes: write `{whole}`"))?;
        Invalid::outside(1..=64, "streams", self.streams)?;
        Invalid::outside(1..=most_chunks, "chunks", self.chunks.unwrap_or(1))?;
        Invalid::outside(0..=1_000_000, "iterations", self.iterations)?;
        Invalid::outside(1..=100_000, "trials", self.trials)
    }

    fn layout(&self, bytes: u64) -> Layout {
        // The first upload and the last download overlap with nothing, which calls for small chunks, and each
        // copy has a fixed cost, which calls for few. The best count grows as the square root of the size.
        let chunks = self.chunks.map_or(((bytes >> 18).isqrt() as usize).max(1), |chunks| chunks as usize);
        Layout { elements: bytes as usize / 4, streams: self.streams as usize, chunks, iterations: self.iterations }
    }

    pub(super) fn builtins(&self, _device: Option<&Device>) -> Vec<Builtin> {
        vec![Builtin::no_mismatch()]
    }
}

pub(super) fn run(params: &Params, job: &Job, channel: &dyn Channel) -> Result<(), Fault> {
    if let Some(note) = move_near(&job.device) {
        channel.emit(Output::Note(note));
    }
    let layout = params.layout(params.size.0);
    let ledger = Ledger::new(channel, "elements");
    let mut trips = Trips { job, channel, layout, pipeline: open(job, layout, channel)?, ledger, made: 0 };
    channel.emit(Output::Detail(Detail::Settings([("chunks".into(), layout.chunks.to_string())].into())));
    warm_up(job, channel, Duration::ZERO, || trips.in_each_mode().map(drop))?;

    channel.emit(Output::Measuring { length: None });
    // The modes take turns, so that a change in the host's load falls on all of them alike.
    let mut trials = vec![trips.in_each_mode()?];
    while trials.len() < params.trials as usize && !channel.stopping() {
        trials.push(trips.in_each_mode()?);
    }
    let [pageable, serial, streamed, bare] = std::array::from_fn(|mode| {
        median(trials.iter().map(|times| times[mode].as_secs_f64() * 1e3)).expect("there was a trial")
    });
    channel.scalar("serial_pageable_ms", pageable);
    channel.scalar("serial_ms", serial);
    channel.scalar("streamed_ms", streamed);
    channel.scalar("speedup", serial / streamed);
    channel.scalar("speedup_pageable", pageable / streamed);
    channel.scalar("link_efficiency_pct", 100.0 * bare / streamed);

    for mode in MODES.into_iter().take_while(|_| !channel.stopping()) {
        let mut bars = Vec::new();
        trips.make(mode, Some(&mut bars), None)?;
        if mode != Mode::BareCopy {
            channel.emit(Output::Detail(Detail::Timeline { mode: mode.to_string(), bars }));
        }
    }

    let Some(planting) = job.planting else { return Ok(()) };
    trips.layout = params.layout(params.size.0.min(tamper::ROUND_BYTES));
    trips.pipeline = open(job, trips.layout, channel)?;
    tamper::IN_A_BUFFER.into_iter().try_for_each(|plant| {
        tamper::score(plant, planting.rounds, channel, |damage| Ok(trips.make(Mode::Streamed, None, damage)?.1))
    })
}

fn open(job: &Job, layout: Layout, channel: &dyn Channel) -> Result<Box<dyn Pipeline>, Fault> {
    if job.device.id.is_gpu() {
        return Ok(Box::new(GpuPipeline::new(&job.device, layout, channel)?));
    }
    channel.progress(host_allowance(layout), "allocating buffers");
    Ok(Box::new(CpuPipeline::new(layout)?))
}

/// Time for the host to go over every element, even when it is loaded.
fn host_allowance(layout: Layout) -> Duration {
    Duration::from_secs_f64(2.0 + layout.elements as f64 / 2e6)
}

struct Trips<'a> {
    job: &'a Job,
    channel: &'a dyn Channel,
    layout: Layout,
    pipeline: Box<dyn Pipeline>,
    ledger: Ledger<'a>,
    made: u64,
}

impl Trips<'_> {
    fn in_each_mode(&mut self) -> Result<Vec<Duration>, Fault> {
        MODES.into_iter().map(|mode| Ok(self.make(mode, None, None)?.0)).collect()
    }

    /// Makes one round trip with constants of its own, and checks every element.
    fn make(
        &mut self,
        mode: Mode,
        bars: Option<&mut Vec<TimelineBar>>,
        damage: Option<Damage>,
    ) -> Result<(Duration, Round), Fault> {
        self.made += 1;
        let step = MultiplyAdd::from_seed(random(0, self.made));
        let time = self.pipeline.trip(mode, step, bars, self.channel)?;
        let output = self.pipeline.output(mode);

        let place = damage.map(|damage| damage.place(self.layout.bytes() as u64)).transpose()?;
        if let Some((damage, place)) = damage.zip(place.as_ref()) {
            let poison: Window = [u32::from_ne_bytes([POISON; 4]); _];
            damage.apply(&mut output[place.start / 4..place.end / 4], &poison);
        }

        self.channel.progress(host_allowance(self.layout), "checking a round trip");
        let chain = step.repeated(if mode == Mode::BareCopy { 0 } else { self.layout.iterations });
        let is_wrong = |&(index, got): &(usize, &u32)| *got != chain.apply(input(index));
        let wrong = output.par_iter().with_min_len(1 << 16).enumerate().filter(is_wrong).count();
        self.ledger.count(output.len() as u64, wrong as u64);
        let first = if wrong == 0 { None } else { output.iter().enumerate().find(is_wrong) };
        let found = first.map(|(index, &got)| {
            let text = format!(
                "{}, {mode} trip {}: {wrong} of {} elements wrong. Element {index} is {got:#010x}{}, not {:#010x}",
                self.job.device.id,
                self.made,
                output.len(),
                if got.to_ne_bytes() == [POISON; 4] { " (never written)" } else { "" },
                chain.apply(input(index)),
            );
            self.ledger.explain(&mode.to_string(), &text, self.job.suspect());
            (4 * index as u64, text)
        });
        Ok((time, Round::in_buffer(place, found)))
    }
}
