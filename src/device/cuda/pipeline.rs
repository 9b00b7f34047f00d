//! The round trip on a GPU. Uploads have a stream to themselves and so do downloads, which keeps each copy
//! engine fed; kernels take turns on the rest.

use std::time::{Duration, Instant};

use cudarc::driver::sys::CUevent_flags;

use super::{Buffer, Event, Gpu, Kernel, Pinned, SLOWEST_LINK, Stream};
use crate::device::Pace;
use crate::device::cpu::ensure_host_memory;
use crate::device::pipeline::{Layout, Mode, MultiplyAdd, POISON, Pipeline, write_input};
use crate::model::{Activity, Device, Fault, TimelineBar};

const THREADS: u32 = 256;
const PER_THREAD: u64 = 4;
/// Multiply-adds a second that any working GPU exceeds.
const SLOWEST_KERNEL: f64 = 1e9;

#[repr(C)]
#[derive(Clone, Copy)]
struct Advance {
    elements: u64,
    count: u64,
    multiplier: u32,
    addend: u32,
    iterations: u32,
}

pub struct GpuPipeline {
    layout: Layout,
    gpu: Gpu,
    kernel: Kernel,
    streams: Vec<Stream>,
    /// Orders one stream behind another. A wait takes the record before it, so one event serves throughout.
    handover: Event,
    /// The input and the output, in each kind of host memory.
    pinned: [Pinned; 2],
    pageable: [Vec<u32>; 2],
    work: Buffer,
    /// Holds the input, for the bare copy to download.
    spare: Buffer,
}

/// The events on either side of one copy or kernel.
type Traced = (usize, Activity, [Event; 2]);

impl GpuPipeline {
    pub fn new(device: &Device, layout: Layout, pace: &dyn Pace) -> Result<Self, Fault> {
        let gpu = Gpu::open(device, pace)?;
        let kernel = gpu.module(include_str!("../../../kernels/pipeline.ptx"), pace)?.kernel("pipeline_advance")?;
        let bytes = layout.bytes();
        ensure_host_memory(4 * bytes as u64)?;
        pace.progress(Duration::from_secs_f64(5.0 + 4.0 * bytes as f64 / SLOWEST_LINK), "allocating buffers");
        let mut this = Self {
            layout,
            gpu,
            kernel,
            streams: (0..layout.streams.max(2)).map(|_| gpu.stream()).collect::<Result<_, _>>()?,
            handover: gpu.event_with(CUevent_flags::CU_EVENT_DISABLE_TIMING)?,
            work: gpu.alloc(bytes as u64)?,
            spare: gpu.alloc(bytes as u64)?,
            pinned: [gpu.pinned(bytes)?, gpu.pinned(bytes)?],
            pageable: [vec![0; layout.elements], vec![0; layout.elements]],
        };
        write_input(this.pinned[0].as_mut_slice());
        write_input(&mut this.pageable[0]);
        this.streams[0].write(this.spare, &this.pageable[0])?;
        Ok(this)
    }

    fn host_buffers(&mut self, mode: Mode) -> [Buffer; 2] {
        let bytes = self.work.bytes;
        match mode {
            Mode::SerialPageable => self.pageable.each_mut().map(|v| Buffer { address: v.as_mut_ptr() as u64, bytes }),
            _ => self.pinned.each_ref().map(Pinned::buffer),
        }
    }

    fn bare_copy(&mut self, [input, output]: [Buffer; 2]) -> Result<(), Fault> {
        self.streams[0].upload(self.work, input)?;
        self.streams[1].download(output, self.spare)?;
        // The next bare copy brings back what this one took up, so both ways are checked.
        std::mem::swap(&mut self.work, &mut self.spare);
        self.streams[..2].iter().try_for_each(Stream::synchronize)
    }

    fn staged(
        &self,
        mode: Mode,
        step: MultiplyAdd,
        [input, output]: [Buffer; 2],
        trace: &mut impl Iterator<Item = [Event; 2]>,
    ) -> Result<Vec<Traced>, Fault> {
        let last = if mode == Mode::Streamed { self.layout.streams - 1 } else { 0 };
        let mut traced = Vec::new();
        for (number, piece) in self.layout.pieces(mode).into_iter().enumerate() {
            let [from, work, to] =
                [input, self.work, output].map(|all| all.slice(4 * piece.start as u64, 4 * piece.len() as u64));
            let compute = if last < 2 { 0 } else { 1 + number % (last - 1) };
            let mut previous = 0;
            for (activity, lane) in [(Activity::Upload, 0), (Activity::Kernel, compute), (Activity::Download, last)] {
                let stream = &self.streams[lane];
                if lane != previous {
                    self.streams[previous].record(self.handover)?;
                    stream.wait(self.handover)?;
                    previous = lane;
                }
                let around = trace.next();
                around.map_or(Ok(()), |[before, _]| stream.record(before))?;
                match activity {
                    Activity::Upload => stream.upload(work, from),
                    Activity::Kernel => self.advance(stream, work, step),
                    Activity::Download => stream.download(to, work),
                }?;
                around.map_or(Ok(()), |[_, after]| stream.record(after))?;
                traced.extend(around.map(|events| (lane, activity, events)));
            }
        }
        self.streams[last].synchronize()?;
        Ok(traced)
    }

    fn advance(&self, stream: &Stream, work: Buffer, step: MultiplyAdd) -> Result<(), Fault> {
        let (count, MultiplyAdd { multiplier, addend }) = (work.bytes / 4, step);
        let arguments =
            Advance { elements: work.address, count, multiplier, addend, iterations: self.layout.iterations };
        stream.launch(self.kernel, count.div_ceil(u64::from(THREADS) * PER_THREAD) as u32, THREADS, arguments)
    }
}

impl Pipeline for GpuPipeline {
    fn trip(
        &mut self,
        mode: Mode,
        step: MultiplyAdd,
        bars: Option<&mut Vec<TimelineBar>>,
        pace: &dyn Pace,
    ) -> Result<Duration, Fault> {
        let copying = 3.0 * self.work.bytes as f64 / SLOWEST_LINK;
        let computing = self.layout.elements as f64 * f64::from(self.layout.iterations) / SLOWEST_KERNEL;
        pace.progress(Duration::from_secs_f64(2.0 + copying + computing), "making a round trip");
        let spans = if bars.is_some() { 3 * self.layout.pieces(mode).len() } else { 0 };
        let trace: Vec<_> =
            (0..spans).map(|_| Ok([self.gpu.event()?, self.gpu.event()?])).collect::<Result<_, Fault>>()?;

        // The GPU writes the poison. If the host did, the timed download would have to evict it from the
        // host's caches. Should the link drop both writes, what stays is the result of another `step`.
        let host = self.host_buffers(mode);
        self.streams[0].fill(self.work, POISON)?;
        self.streams[0].download(host[1], self.work)?;
        self.streams[0].synchronize()?;

        let start = Instant::now();
        let traced = match mode {
            Mode::BareCopy => self.bare_copy(host).map(|()| Vec::new()),
            _ => self.staged(mode, step, host, &mut trace.iter().copied()),
        }?;
        let elapsed = start.elapsed();
        if let Some(bars) = bars {
            let since_start = |event: Event| {
                event.synchronize()?;
                event.since(trace[0][0]).map(|time| time.as_secs_f64() * 1e3)
            };
            for (lane, activity, [before, after]) in traced {
                let (start_ms, end_ms) = (since_start(before)?, since_start(after)?);
                bars.push(TimelineBar { stream: lane as u32, activity, start_ms, end_ms });
            }
        }
        Ok(elapsed)
    }

    fn output(&mut self, mode: Mode) -> &mut [u32] {
        match mode {
            Mode::SerialPageable => &mut self.pageable[1],
            _ => self.pinned[1].as_mut_slice(),
        }
    }
}
