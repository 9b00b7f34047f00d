//! Runs a task on every SM of a GPU.

use std::collections::BTreeMap;
use std::time::Duration;

use cudarc::driver::sys::CUdevice_attribute::{
    CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN,
};
use cudarc::driver::sys::CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;

use super::driver::cu;
use super::{Buffer, Event, Gpu, Kernel, Stream};
use crate::device::Pace;
use crate::device::cores::{Circuit, Flip, Outcome, STEPS_IN_A_SUM, Task};
use crate::model::{Device, Fault};

/// A digest, a time and an SM.
type Record = [u64; 3];

#[repr(C)]
#[derive(Clone, Copy)]
struct Arguments {
    outcomes: u64,
    seed: u64,
    keep: u64,
    scales: [u64; 3],
    steps: u32,
    repeats: u32,
    shared_words: u32,
    flip: Flip,
}

pub struct GpuCores {
    gpu: Gpu,
    stream: Stream,
    stopwatch: [Event; 2],
    kernels: BTreeMap<Circuit, Kernel>,
    /// All that a block can have. Every kernel asks for it, so that no two blocks share an SM.
    shared_bytes: u32,
    outcomes: Buffer,
}

impl GpuCores {
    /// Threads on each SM: four warps for each of its schedulers.
    pub const THREADS: u32 = 512;

    /// Loads those of `circuits` that the GPU has.
    pub fn open(device: &Device, circuits: &[Circuit], pace: &dyn Pace) -> Result<Self, Fault> {
        let gpu = Gpu::open(device, pace)?;
        let shared_bytes = gpu.attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)?;
        let mut modules = vec![gpu.module(include_str!("../../../kernels/cores.ptx"), pace)?];
        if gpu.attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)? >= 8 {
            modules.push(gpu.module(include_str!("../../../kernels/cores_sm80.ptx"), pace)?);
        }
        let mut kernels = BTreeMap::new();
        for &circuit in circuits {
            let Some(module) = modules.get(usize::from(circuit.needs_sm80())) else { continue };
            let kernel = module.kernel(&format!("cores_{circuit}"))?;
            let limit = CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
            // SAFETY: the kernel's module is never unloaded.
            unsafe { cu!(cuFuncSetAttribute(kernel.0, limit, shared_bytes as i32)) }?;
            kernels.insert(circuit, kernel);
        }
        pace.progress(Duration::from_secs(5), "allocating buffers");
        let outcomes = gpu.alloc(u64::from(gpu.sm_count() * Self::THREADS / 32) * size_of::<Record>() as u64)?;
        Ok(Self {
            gpu,
            stream: gpu.stream()?,
            stopwatch: [gpu.event()?, gpu.event()?],
            kernels,
            shared_bytes,
            outcomes,
        })
    }

    pub fn sm_count(&self) -> u32 {
        self.gpu.sm_count()
    }

    pub fn circuits(&self) -> impl Iterator<Item = Circuit> {
        self.kernels.keys().copied()
    }

    /// The fewest steps that go through the whole of a circuit.
    pub fn least_effort(&self, circuit: Circuit) -> u32 {
        if circuit == Circuit::Shared { self.shared_bytes / 4 / Self::THREADS } else { STEPS_IN_A_SUM }
    }

    /// Queues the task, and leaves the host free to compute its answer.
    pub fn start(&self, task: &Task, flip: Flip) -> Result<(), Fault> {
        let Task { seed, keep, scales, steps, repeats, .. } = *task;
        let (outcomes, shared_words) = (self.outcomes.address, self.shared_bytes / 4);
        let arguments = Arguments { outcomes, seed, keep, scales, steps, repeats, shared_words, flip };
        let (kernel, blocks) = (self.kernels[&task.circuit], self.sm_count());
        self.stream.fill(self.outcomes, 0)?;
        self.stream.record(self.stopwatch[0])?;
        self.stream.launch_with_shared(kernel, blocks, Self::THREADS, self.shared_bytes, arguments)?;
        self.stream.record(self.stopwatch[1])
    }

    /// Waits for the task, and gives its time and what each warp left.
    pub fn finish(&self) -> Result<(Duration, Vec<Outcome>), Fault> {
        let mut records = vec![Record::default(); self.outcomes.bytes as usize / size_of::<Record>()];
        self.stream.read(&mut records, self.outcomes)?;
        let outcome =
            |[digest, nanoseconds, sm]: Record| Outcome { sm: (sm as u32).checked_sub(1), digest, nanoseconds };
        Ok((self.stopwatch[1].since(self.stopwatch[0])?, records.into_iter().map(outcome).collect()))
    }
}
