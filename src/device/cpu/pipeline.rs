//! The round trip on the host: a buffer stands for the device, and a thread for each stream.

use std::time::{Duration, Instant};

use rayon::prelude::*;
use rayon::{ThreadPool, ThreadPoolBuilder};

use super::ensure_host_memory;
use crate::device::Pace;
use crate::device::pipeline::{Layout, Mode, MultiplyAdd, POISON, Pipeline, write_input};
use crate::model::{Activity, Fault, TimelineBar};

/// Multiply-adds a second that even an unoptimised build on a loaded host exceeds.
const SLOWEST: f64 = 2e6;

pub struct CpuPipeline {
    layout: Layout,
    streams: ThreadPool,
    input: Vec<u32>,
    work: Vec<u32>,
    /// Holds the input, for the bare copy to download.
    spare: Vec<u32>,
    output: Vec<u32>,
}

impl CpuPipeline {
    pub fn new(layout: Layout) -> Result<Self, Fault> {
        ensure_host_memory(4 * layout.bytes() as u64)?;
        let streams = ThreadPoolBuilder::new().num_threads(layout.streams.max(2)).build();
        let streams = streams.map_err(|error| Fault::untestable(format!("cannot start threads: {error}")))?;
        let mut input = vec![0; layout.elements];
        write_input(&mut input);
        Ok(Self { layout, streams, work: input.clone(), spare: input.clone(), output: input.clone(), input })
    }

    fn bare_copy(&mut self) {
        self.streams.join(|| self.work.copy_from_slice(&self.input), || self.output.copy_from_slice(&self.spare));
        // The next bare copy brings back what this one took up, so both ways are checked.
        std::mem::swap(&mut self.work, &mut self.spare);
    }

    fn staged(&mut self, mode: Mode, step: MultiplyAdd, start: Instant) -> Vec<TimelineBar> {
        let mut queues: Vec<Vec<_>> = (0..self.layout.streams).map(|_| Vec::new()).collect();
        let (mut work, mut output) = (&mut self.work[..], &mut self.output[..]);
        for (number, piece) in self.layout.pieces(mode).into_iter().enumerate() {
            let ends = work.split_off_mut(..piece.len()).zip(output.split_off_mut(..piece.len()));
            queues[number % self.layout.streams].push((&self.input[piece], ends.expect("pieces fit the buffers")));
        }
        let iterations = self.layout.iterations;
        self.streams.install(|| {
            let drained = queues.into_par_iter().enumerate().flat_map_iter(|(stream, queue)| {
                let bar = move |activity, act: &mut dyn FnMut()| {
                    let start_ms = start.elapsed().as_secs_f64() * 1e3;
                    act();
                    TimelineBar {
                        stream: stream as u32,
                        activity,
                        start_ms,
                        end_ms: start.elapsed().as_secs_f64() * 1e3,
                    }
                };
                queue.into_iter().flat_map(move |(input, (work, output))| {
                    [
                        bar(Activity::Upload, &mut || work.copy_from_slice(input)),
                        bar(Activity::Kernel, &mut || advance(work, step, iterations)),
                        bar(Activity::Download, &mut || output.copy_from_slice(work)),
                    ]
                })
            });
            drained.collect()
        })
    }
}

/// Takes a block that stays in the first cache through all of its steps, which lets the inner loop vectorise.
fn advance(elements: &mut [u32], step: MultiplyAdd, iterations: u32) {
    for block in elements.chunks_mut(1024) {
        for _ in 0..iterations {
            for x in &mut *block {
                *x = step.apply(*x);
            }
        }
    }
}

impl Pipeline for CpuPipeline {
    fn trip(
        &mut self,
        mode: Mode,
        step: MultiplyAdd,
        bars: Option<&mut Vec<TimelineBar>>,
        pace: &dyn Pace,
    ) -> Result<Duration, Fault> {
        let operations = self.layout.elements as f64 * (f64::from(self.layout.iterations) + 1.0);
        pace.progress(Duration::from_secs_f64(2.0 + operations / SLOWEST), "making a round trip");
        for buffer in [&mut self.work, &mut self.output] {
            bytemuck::cast_slice_mut(buffer).fill(POISON);
        }
        let start = Instant::now();
        if mode == Mode::BareCopy {
            self.bare_copy();
        } else {
            let traced = self.staged(mode, step, start);
            if let Some(bars) = bars {
                *bars = traced;
            }
        }
        Ok(start.elapsed())
    }

    fn output(&mut self, _mode: Mode) -> &mut [u32] {
        &mut self.output
    }
}
