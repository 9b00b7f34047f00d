//! Sweeps of a GPU's memory.

use std::ops::Range;
use std::time::Duration;

use cudarc::driver::sys::CUdevice_attribute::{CU_DEVICE_ATTRIBUTE_INTEGRATED, CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE};

use super::{Buffer, Event, Gpu, Kernel, Stream};
use crate::device::Pace;
use crate::device::region::{Misses, Pattern, Region, Sweep};
use crate::model::{Cause, Device, Fault};

const THREADS: u32 = 256;
const PER_THREAD: u64 = 4;
/// Bytes a second that a GPU exceeds even when it is throttled and shared.
const SLOWEST: f64 = 2e9;
/// The kernel's `Misses`, in words: a count, a mask and the list.
const LOG_WORDS: usize = 2 + 3 * Misses::LISTED;

#[repr(C)]
#[derive(Clone, Copy)]
struct Arguments {
    region: u64,
    misses: u64,
    /// These two count pairs of words.
    first: u64,
    count: u64,
    pattern: Pattern,
    descending: u64,
}

/// The pattern kernels on one GPU, with a stream to run them on and time them.
pub(super) struct Sweeper {
    pub gpu: Gpu,
    pub stream: Stream,
    stopwatch: [Event; 2],
    write: Kernel,
    check: Kernel,
    invert: Kernel,
    log: Buffer,
}

impl Sweeper {
    pub fn open(device: &Device, pace: &dyn Pace) -> Result<Self, Fault> {
        let gpu = Gpu::open(device, pace)?;
        let module = gpu.module(include_str!("../../../kernels/memory.ptx"), pace)?;
        let [write, check, invert] = ["memory_write", "memory_check", "memory_invert"].map(|name| module.kernel(name));
        pace.progress(Duration::from_secs(5), "allocating buffers");
        Ok(Self {
            gpu,
            write: write?,
            check: check?,
            invert: invert?,
            stream: gpu.stream()?,
            stopwatch: [gpu.event()?, gpu.event()?],
            log: gpu.alloc(8 * LOG_WORDS as u64)?,
        })
    }

    /// Queues a sweep of `words` in `region`.
    pub fn queue(&self, sweep: Sweep, pattern: Pattern, region: Buffer, words: Range<u64>) -> Result<(), Fault> {
        assert!(8 * words.end <= region.bytes, "a sweep must stay inside its region");
        let kernel = match sweep {
            Sweep::Write => self.write,
            Sweep::Check => self.check,
            Sweep::InvertUp | Sweep::InvertDown => self.invert,
        };
        let (first, count) = (words.start / 2, (words.end - words.start) / 2);
        let descending = (sweep == Sweep::InvertDown).into();
        let arguments =
            Arguments { region: region.address, misses: self.log.address, first, count, pattern, descending };
        self.stream.launch(kernel, count.div_ceil(u64::from(THREADS) * PER_THREAD) as u32, THREADS, arguments)
    }

    /// Sweeps, and waits for the result.
    pub fn run(
        &self,
        sweep: Sweep,
        pattern: Pattern,
        region: Buffer,
        words: Range<u64>,
    ) -> Result<(Duration, Misses), Fault> {
        self.stream.fill(self.log, 0)?;
        self.stream.record(self.stopwatch[0])?;
        self.queue(sweep, pattern, region, words)?;
        self.stream.record(self.stopwatch[1])?;
        let mut log = [0u64; LOG_WORDS];
        self.stream.read(&mut log, self.log)?;
        let mut listed = bytemuck::cast_slice(&log[2..])[..log[0].min(Misses::LISTED as u64) as usize].to_vec();
        listed.sort();
        Ok((self.stopwatch[1].since(self.stopwatch[0])?, Misses { count: log[0], bits: log[1], listed }))
    }
}

/// A GPU that is ready for a memory test, but has not taken the memory yet.
pub struct GpuMemory {
    sweeper: Sweeper,
    /// Written between sweeps, to take the region's place in the L2 cache.
    filler: Buffer,
    pub free: u64,
    pub total: u64,
    /// The memory is the host's too, so taking nearly all of it would starve the machine.
    pub shared_with_host: bool,
}

impl GpuMemory {
    pub fn open(device: &Device, pace: &dyn Pace) -> Result<Self, Fault> {
        let sweeper = Sweeper::open(device, pace)?;
        let gpu = sweeper.gpu;
        // The cache does not always evict its oldest line, hence several times its size.
        let cache = u64::from(gpu.attribute(CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE)?);
        let filler = gpu.alloc((4 * cache).min(gpu.free_memory()? / 32).max(1))?;
        let (free, total) = gpu.memory()?;
        Ok(Self { sweeper, filler, free, total, shared_with_host: gpu.attribute(CU_DEVICE_ATTRIBUTE_INTEGRATED)? != 0 })
    }

    /// Takes the first of `sizes` that the driver grants. It never grants quite all that it calls free.
    pub fn take(self, sizes: &[u64], pace: &dyn Pace) -> Result<GpuRegion, Fault> {
        let (&bytes, smaller) = sizes.split_first().expect("there is a size to try");
        // The driver may have to clear what another process left.
        pace.progress(Duration::from_secs_f64(5.0 + bytes as f64 / SLOWEST), "allocating memory");
        match self.sweeper.gpu.alloc(bytes) {
            Ok(buffer) => Ok(GpuRegion { memory: self, buffer }),
            Err(fault) if fault.cause == Cause::Busy && !smaller.is_empty() => self.take(smaller, pace),
            Err(fault) => Err(fault),
        }
    }
}

pub struct GpuRegion {
    memory: GpuMemory,
    buffer: Buffer,
}

impl Region for GpuRegion {
    fn address(&self) -> u64 {
        self.buffer.address
    }

    fn words(&self) -> u64 {
        self.buffer.bytes / 8
    }

    fn stride(&self) -> u64 {
        1 << 30
    }

    fn sweep(
        &mut self,
        sweep: Sweep,
        pattern: Pattern,
        words: Range<u64>,
        pace: &dyn Pace,
    ) -> Result<(Duration, Misses), Fault> {
        let bytes = 8.0 * (words.end - words.start) as f64;
        pace.progress(Duration::from_secs_f64(2.0 + bytes / SLOWEST), "sweeping memory");
        self.memory.sweeper.run(sweep, pattern, self.buffer, words)
    }

    fn evict(&mut self) -> Result<(), Fault> {
        let GpuMemory { sweeper, filler, .. } = &self.memory;
        sweeper.stream.fill(*filler, 0x5a)
    }

    fn read(&mut self, first: u64, words: &mut [u64]) -> Result<(), Fault> {
        let part = self.buffer.slice(8 * first, size_of_val(words) as u64);
        self.memory.sweeper.stream.read(words, part)
    }

    fn write(&mut self, first: u64, words: &[u64]) -> Result<(), Fault> {
        self.memory.sweeper.stream.write(self.buffer.slice(8 * first, size_of_val(words) as u64), words)
    }
}
