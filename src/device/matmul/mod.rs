//! The seam between the `matmul` step and a back end: what an engine is asked to do, and the evidence
//! that it hands back.

mod format;
mod operands;
mod problem;

use std::time::Duration;

pub use format::Format;
pub use operands::{Exact, Operand, OperandSet, SAMPLE_SIDE, Samples};
pub use problem::{BANKS, LONGEST_RUN, Lane, Problem, Request};

use super::{Pace, cpu, cuda};
use crate::model::{Device, Fault};

/// Products in a row that have one output format, and are checked together.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Run {
    /// An index into `Problem::lanes`.
    pub lane: usize,
    /// Which of the lane's output banks they go to. With none, it is one product that becomes the reference.
    pub bank: Option<usize>,
    /// The first product's number.
    pub first: u64,
    pub count: usize,
    /// The row of A at which the first product starts. See `Problem::rotation`.
    pub rotation: usize,
}

/// Eight bytes of a product that are not the reference's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Difference {
    pub product: u64,
    pub lane: usize,
    /// The row in the reference, and where rotation put it in this product.
    pub row: usize,
    pub output_row: usize,
    /// Bytes from the start of the row.
    pub offset: usize,
    /// They are equal if the result was wrong when it was first read, and right when it was read again.
    pub got: u64,
    pub expected: u64,
}

/// What one batch showed.
#[derive(Clone, Debug, Default)]
pub struct Evidence {
    /// From `begin` to the end of the last check, by the device's clock.
    pub elapsed: Duration,
    /// The products that the device says it has kept or checked.
    pub checked: u64,
    pub wrong_products: u64,
    pub wrong_words: u64,
    /// A hash of all that was wrong, and where.
    pub wrong_sum: u64,
    pub first: Option<Difference>,
    /// For each lane whose reference was kept in this batch: its digest, and its samples row by row.
    pub digests: [u64; 2],
    pub samples: [Vec<u64>; 2],
}

/// Computes and compares products. An engine may queue its work: only `collect`, `read` and `write`
/// are sure to wait. At most two batches are outstanding.
pub trait Engine {
    /// The library that multiplies: its name and version.
    fn library(&self) -> (&'static str, String);

    /// Describes each algorithm that can compute a lane, likeliest best first. There is at least one.
    fn algorithms(&self, lane: usize) -> Vec<String>;

    fn select(&mut self, lane: usize, algorithm: usize);

    /// Replaces the operands, between batches.
    fn generate(&mut self, set: &OperandSet) -> Result<(), Fault>;

    fn begin(&mut self) -> Result<(), Fault>;

    fn multiply(&mut self, run: &Run) -> Result<(), Fault>;

    /// Takes the lane's reference, just multiplied, as what later products must equal.
    fn keep(&mut self, lane: usize, samples: &Samples) -> Result<(), Fault>;

    /// Compares a run, just multiplied, with the reference.
    fn check(&mut self, run: &Run) -> Result<(), Fault>;

    fn end(&mut self) -> Result<(), Fault>;

    /// Waits for the oldest outstanding batch.
    fn collect(&mut self) -> Result<Evidence, Fault>;

    /// Reads from the start of a row of a run's first product, for planting faults.
    fn read(&mut self, run: &Run, row: usize, bytes: &mut [u8]) -> Result<(), Fault>;

    fn write(&mut self, run: &Run, row: usize, bytes: &[u8]) -> Result<(), Fault>;
}

/// Fits the request to the device, and allocates for it.
pub fn open(device: &Device, request: &Request, pace: &dyn Pace) -> Result<(Problem, Box<dyn Engine>), Fault> {
    if let Some(fault) = &device.fault {
        return Err(fault.clone());
    }
    if !device.dtypes.contains(&request.dtype) {
        let has: Vec<_> = device.dtypes.iter().map(ToString::to_string).collect();
        return Err(Fault::untestable(format!(
            "{} ({}) has no {dtype}, only {}. To skip the step there, add `when: \"'{dtype}' in device.dtypes\"`",
            device.id,
            device.name,
            has.join(", "),
            dtype = request.dtype
        )));
    }
    if device.id.is_gpu() { cuda::matmul::open(device, request, pace) } else { cpu::matmul::open(request, pace) }
}
