//! The `matmul` engine on a GPU. Products run on one stream, and their checks on another of lower
//! priority, which fills the SMs that a product's last wave leaves idle.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::time::Duration;
use std::{env, thread};

use bytemuck::{Pod, Zeroable};
use cudarc::driver::sys::{CUdevice_attribute, CUevent_flags};

use super::cublaslt::{CublasLt, Functions, Plan, WORKSPACE_BYTES};
use super::graph::Graph;
use super::matmul_shape::default_shape;
use super::{Buffer, Event, Gpu, Kernel, Pinned, Stream};
use crate::device::Pace;
use crate::device::matmul::{
    BANKS, Difference, Engine, Evidence, LONGEST_RUN, OperandSet, Problem, Request, Run, SAMPLE_SIDE, Samples,
};
use crate::model::{Device, Dtype, Fault};

/// cuBLASLt is half a gigabyte, which may come from a network disk.
const LOADING: Duration = Duration::from_secs(120);

/// Every GPU of the machine may be mapping most of its memory, under one lock in the driver.
const ALLOCATING: Duration = Duration::from_secs(20);

/// Products that are shorter than this at the rated speed would wait for the host to launch them.
const LAUNCH_BOUND_SECONDS: f64 = 20e-6;

const THREADS: u32 = 256;

/// How many 16-byte vectors one thread digests, at most.
const SHARE_VECTORS: usize = 32;

// These mirror the structs of kernels/matmul.cu.

#[derive(Clone, Copy)]
#[repr(C)]
struct GenerateArgs {
    to: u64,
    seed: u64,
    words: u64,
    repeats: u64,
    replicas: u64,
    spacing: u64,
    element_bits: u32,
    mantissa_bits: u32,
    top_exponent: u64,
}

#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Tally {
    checked: u64,
    wrong_products: u64,
    wrong_words: u64,
    wrong_sum: u64,
    latched: u64,
    product: u64,
    lane: u64,
    row: u64,
    output_row: u64,
    offset: u64,
    got: u64,
    expected: u64,
    digests: [u64; 2],
    samples: [[u64; SAMPLE_SIDE * SAMPLE_SIDE]; 2],
    marks: [u64; LONGEST_RUN],
}

#[derive(Clone, Copy)]
#[repr(C)]
struct ResultArgs {
    reference: u64,
    digests: u64,
    tally: u64,
    tail_low: u64,
    tail_high: u64,
    rows: u32,
    pitch: u32,
    whole_vectors: u32,
    shares: u32,
    lane: u32,
    element_bytes: u32,
}

#[derive(Clone, Copy)]
#[repr(C)]
struct KeepArgs {
    result: ResultArgs,
    sample_rows: [u32; SAMPLE_SIDE],
    sample_columns: [u32; SAMPLE_SIDE],
}

#[derive(Clone, Copy)]
#[repr(C)]
struct CheckArgs {
    result: ResultArgs,
    outputs: u64,
    first_product: u64,
    products: u32,
    rotation: u32,
    rotation_step: u32,
}

struct GpuLane {
    plan: Plan,
    results: Buffer,
    args: ResultArgs,
    /// For each bank: its last check is done, so it may be written again.
    vacant: [Event; BANKS],
    /// Whole runs of small products, by bank and rotation.
    graphs: HashMap<(Option<usize>, usize), Graph>,
}

struct Batch {
    began: Event,
    ended: Event,
    tally: Pinned,
}

struct GpuEngine {
    problem: Problem,
    gpu: Gpu,
    library: CublasLt,
    generate: Kernel,
    keep: Kernel,
    check: Kernel,
    products: Stream,
    checks: Stream,
    /// Orders one stream after the other.
    handover: Event,
    operands: Buffer,
    lanes: Vec<GpuLane>,
    replays: bool,
    tally: Buffer,
    batches: [Batch; 2],
    ended: usize,
    collected: usize,
}

pub(in crate::device) fn open(
    device: &Device,
    request: &Request,
    pace: &dyn Pace,
) -> Result<(Problem, Box<dyn Engine>), Fault> {
    refuse_override(request.dtype)?;
    // Each of these two takes a good part of a second.
    let loading = thread::spawn(Functions::load);
    let gpu = Gpu::open(device, pace)?;
    let module = gpu.module(include_str!("../../../kernels/matmul.ptx"), pace)?;
    let (generate, keep, check) =
        (module.kernel("matmul_generate")?, module.kernel("matmul_keep")?, module.kernel("matmul_check")?);
    pace.progress(LOADING, "loading cuBLASLt");
    let functions = loading.join().expect("loading does not panic")?;

    // Where the GPU's memory is the host's, taking most of it would starve the host.
    let shared = gpu.attribute(CUdevice_attribute::CU_DEVICE_ATTRIBUTE_INTEGRATED)? != 0;
    let workspace = gpu.alloc(WORKSPACE_BYTES.min((gpu.memory()?.1 / 64).next_multiple_of(256)))?;
    let library = CublasLt::new(functions, workspace)?;
    let peak = device.peak.tflops.get(&request.dtype).copied();
    let default = default_shape(gpu.sm_count(), peak);
    let problem = Problem::fit(request, default, gpu.free_memory()? / if shared { 2 } else { 1 })?;

    let plans = problem.lanes.iter().map(|lane| library.plan(&problem, lane)).collect::<Result<Vec<_>, _>>()?;

    pace.progress(ALLOCATING, "allocating matrices");
    let tally = gpu.alloc(size_of::<Tally>() as u64)?;
    let marker = || gpu.event_with(CUevent_flags::CU_EVENT_DISABLE_TIMING);
    let mut lanes = Vec::new();
    for (index, (lane, plan)) in problem.lanes.iter().zip(plans).enumerate() {
        let results = gpu.alloc(lane.bytes() as u64)?;
        let shares = lane.row_bytes.div_ceil(16 * SHARE_VECTORS).next_multiple_of(32);
        let tail = (1u128 << (lane.row_bytes % 16 * 8)) - 1;
        let args = ResultArgs {
            reference: results.address,
            digests: gpu.alloc((problem.shape.m * shares * 8) as u64)?.address,
            tally: tally.address,
            tail_low: tail as u64,
            tail_high: (tail >> 64) as u64,
            rows: problem.shape.m as u32,
            pitch: (lane.pitch / 16) as u32,
            whole_vectors: (lane.row_bytes / 16) as u32,
            shares: shares as u32,
            lane: index as u32,
            element_bytes: lane.format.bytes() as u32,
        };
        lanes.push(GpuLane { plan, results, args, vacant: [marker()?, marker()?], graphs: HashMap::new() });
    }
    let batch = || {
        // The host sleeps through a batch, and leaves its cores to other work.
        let ended = gpu.event_with(CUevent_flags::CU_EVENT_BLOCKING_SYNC)?;
        Ok::<_, Fault>(Batch { began: gpu.event()?, ended, tally: gpu.pinned(size_of::<Tally>())? })
    };
    let engine = GpuEngine {
        gpu,
        library,
        generate,
        keep,
        check,
        products: gpu.urgent_stream()?,
        checks: gpu.stream()?,
        handover: marker()?,
        operands: gpu.alloc(problem.operand_bytes() as u64)?,
        lanes,
        replays: problem.replicas == 1
            && peak.is_none_or(|peak| problem.shape.flop() < peak * 1e12 * LAUNCH_BOUND_SECONDS),
        tally,
        batches: [batch()?, batch()?],
        ended: 0,
        collected: 0,
        problem: problem.clone(),
    };
    Ok((problem, Box::new(engine)))
}

/// This variable swaps fp32 and tf32 behind the caller's back, and a good GPU would then look wrong or slow.
fn refuse_override(dtype: Dtype) -> Result<(), Fault> {
    match (dtype, env::var("NVIDIA_TF32_OVERRIDE").as_deref()) {
        (Dtype::Tf32, Ok(value @ "0")) | (Dtype::Fp32, Ok(value @ "1")) => Err(Fault::untestable(format!(
            "with NVIDIA_TF32_OVERRIDE={value}, cuBLASLt would not compute in {dtype}. Unset it"
        ))),
        _ => Ok(()),
    }
}

impl GpuEngine {
    fn hand_over(&self, from: &Stream, to: &Stream) -> Result<(), Fault> {
        from.record(self.handover)?;
        to.wait(self.handover)
    }

    fn row(&self, run: &Run, row: usize, bytes: usize) -> Buffer {
        let lane = &self.problem.lanes[run.lane];
        self.lanes[run.lane].results.slice((lane.offset(run.bank, 0) + row * lane.pitch) as u64, bytes as u64)
    }
}

impl Engine for GpuEngine {
    fn library(&self) -> (&'static str, String) {
        ("cublaslt", self.library.version())
    }

    fn algorithms(&self, lane: usize) -> Vec<String> {
        self.lanes[lane].plan.algorithms.iter().map(|algorithm| algorithm.description.clone()).collect()
    }

    fn select(&mut self, lane: usize, algorithm: usize) {
        self.lanes[lane].plan.selected = algorithm;
        self.lanes[lane].graphs.clear();
    }

    fn generate(&mut self, set: &OperandSet) -> Result<(), Fault> {
        let problem = &self.problem;
        let a_bytes = problem.a_bytes();
        for (operand, offset, bytes, repeats) in [(set.a, 0, a_bytes, 2), (set.b, 2 * a_bytes, problem.b_bytes(), 1)] {
            let args = GenerateArgs {
                to: self.operands.address + offset as u64,
                seed: operand.seed,
                words: bytes as u64 / 8,
                repeats,
                replicas: problem.replicas as u64,
                spacing: problem.replica_bytes() as u64 / 8,
                element_bits: operand.format.bits(),
                mantissa_bits: operand.format.mantissa_bits(),
                top_exponent: operand.top_exponent,
            };
            self.products.launch(self.generate, 8 * self.gpu.sm_count(), THREADS, args)?;
        }
        Ok(())
    }

    fn begin(&mut self) -> Result<(), Fault> {
        self.products.fill(self.tally, 0)?;
        self.products.record(self.batches[self.ended % 2].began)
    }

    fn multiply(&mut self, run: &Run) -> Result<(), Fault> {
        let lane = &mut self.lanes[run.lane];
        if let Some(bank) = run.bank {
            self.products.wait(lane.vacant[bank])?;
        }
        let launch = || {
            (0..run.count).try_for_each(|place| {
                let (a, b) = self.problem.operand_offsets(run, place);
                let result = lane.results.address + self.problem.lanes[run.lane].offset(run.bank, place) as u64;
                let matrices = [self.operands.address + a as u64, self.operands.address + b as u64, result];
                self.library.multiply(&lane.plan, matrices, &self.products)
            })
        };
        if !self.replays || run.count < LONGEST_RUN {
            return launch();
        }
        match lane.graphs.entry((run.bank, run.rotation)) {
            Entry::Occupied(known) => known.get().replay(&self.products),
            Entry::Vacant(new) => new.insert(Graph::record(&self.products, launch)?).replay(&self.products),
        }
    }

    fn keep(&mut self, lane: usize, samples: &Samples) -> Result<(), Fault> {
        let result = self.lanes[lane].args;
        let [sample_rows, sample_columns] = [samples.rows, samples.columns].map(|side| side.map(|at| at as u32));
        let blocks = (result.rows * result.shares).div_ceil(THREADS);
        self.products.launch(self.keep, blocks, THREADS, KeepArgs { result, sample_rows, sample_columns })
    }

    fn check(&mut self, run: &Run) -> Result<(), Fault> {
        let lane = &self.lanes[run.lane];
        let args = CheckArgs {
            result: lane.args,
            outputs: self.row(run, 0, 0).address,
            first_product: run.first,
            products: run.count as u32,
            rotation: run.rotation as u32,
            rotation_step: self.problem.rotation_step as u32,
        };
        self.hand_over(&self.products, &self.checks)?;
        let blocks = (args.products * lane.args.rows * lane.args.shares).div_ceil(THREADS);
        self.checks.launch(self.check, blocks, THREADS, args)?;
        run.bank.map_or(Ok(()), |bank| self.checks.record(lane.vacant[bank]))
    }

    fn end(&mut self) -> Result<(), Fault> {
        let batch = &self.batches[self.ended % 2];
        self.ended += 1;
        self.hand_over(&self.checks, &self.products)?;
        self.products.download(batch.tally.buffer(), self.tally)?;
        self.products.record(batch.ended)
    }

    fn collect(&mut self) -> Result<Evidence, Fault> {
        let batch = &mut self.batches[self.collected % 2];
        self.collected += 1;
        batch.ended.synchronize()?;
        // Cleared, so that a copy that never arrives cannot pass for a clean batch.
        let tally = std::mem::replace(&mut batch.tally.as_mut_slice()[0], Tally::zeroed());
        let first = (tally.latched != 0).then_some(Difference {
            product: tally.product,
            lane: tally.lane as usize % self.lanes.len(),
            row: tally.row as usize,
            output_row: tally.output_row as usize,
            offset: tally.offset as usize,
            got: tally.got,
            expected: tally.expected,
        });
        Ok(Evidence {
            elapsed: batch.ended.since(batch.began)?,
            checked: tally.checked,
            wrong_products: tally.wrong_products,
            wrong_words: tally.wrong_words,
            wrong_sum: tally.wrong_sum,
            first,
            digests: tally.digests,
            samples: tally.samples.map(Vec::from),
        })
    }

    fn read(&mut self, run: &Run, row: usize, bytes: &mut [u8]) -> Result<(), Fault> {
        let from = self.row(run, row, bytes.len());
        self.products.read(bytes, from)
    }

    fn write(&mut self, run: &Run, row: usize, bytes: &[u8]) -> Result<(), Fault> {
        self.products.write(self.row(run, row, bytes.len()), bytes)
    }
}
