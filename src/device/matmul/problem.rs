//! The size of the products, and how their matrices lie in memory.
//!
//! A is M rows of K elements, B is N rows of K, and a result is M rows of N. A is stored twice, end to
//! end, so that a window into it is A with its rows rotated.

use super::{Format, Run};
use crate::model::{Amount, Bytes, Cause, Dtype, Fault, Shape};

/// While one bank of outputs is being checked, products go to the other.
pub const BANKS: usize = 2;

pub const LONGEST_RUN: usize = 15;

/// Small products are checked several at a time, up to this size, so that launches do not set the pace.
const RUN_BYTES: usize = 32 << 20;

/// Every row starts on this boundary, so every rotation suits the same algorithm.
const ALIGNMENT: usize = 256;

#[derive(Clone, Copy, Debug)]
pub struct Request {
    pub dtype: Dtype,
    pub shape: Option<Shape>,
    pub memory: Option<Amount>,
}

/// The results of one output format: a reference, then the banks.
#[derive(Clone, Copy, Debug)]
pub struct Lane {
    pub format: Format,
    pub row_bytes: usize,
    /// Bytes from one row to the next.
    pub pitch: usize,
    pub result_bytes: usize,
    /// How many products a bank holds.
    pub longest_run: usize,
}

impl Lane {
    pub fn bytes(&self) -> usize {
        (1 + BANKS * self.longest_run) * self.result_bytes
    }

    /// Where in the lane's memory a run's product goes.
    pub fn offset(&self, bank: Option<usize>, place: usize) -> usize {
        bank.map_or(0, |bank| 1 + bank * self.longest_run + place) * self.result_bytes
    }
}

#[derive(Clone, Debug)]
pub struct Problem {
    pub dtype: Dtype,
    pub shape: Shape,
    pub operand: Format,
    /// Bytes from one row of an operand to the next.
    pub pitch: usize,
    /// Products take turns among this many copies of the operands.
    pub replicas: usize,
    pub lanes: Vec<Lane>,
    /// Each product's rows are rotated this much further than the last one's.
    pub rotation_step: usize,
}

impl Problem {
    /// Takes the requested shape, or else `default`, shrunk if need be to fit in `free` bytes.
    pub fn fit(request: &Request, default: Shape, free: u64) -> Result<Self, Fault> {
        // Libraries allocate as they go.
        let usable = free - (free / 16).min(1 << 30);
        let wanted = request.memory.map(|amount| match amount {
            Amount::Percent(_) => amount.of(free).min(usable),
            Amount::Size(size) => size.0,
        });
        let mut problem = Self::new(request.dtype, request.shape.unwrap_or(default));
        // A size far below the default would be a pass on a sliver of the load.
        for _ in 0..2 {
            if request.shape.is_none() && problem.bytes() > usable {
                let Shape { m, n, k } = problem.shape;
                problem = Self::new(request.dtype, Shape { m: m / 2, n: n / 2, k: k / 2 });
            }
        }
        let needed = problem.bytes().max(wanted.unwrap_or(0));
        if needed > usable {
            let (needed, usable) = (Bytes::from_mib(needed.div_ceil(1 << 20)), Bytes::from_mib(usable >> 20));
            let fault = Fault::untestable(format!(
                "{} products of {} need {needed} of memory, and only {usable} can be had. \
                 Stop other work on the device, or ask for a smaller `size` or `memory`",
                problem.dtype, problem.shape
            ));
            return Err(if request.shape.is_none() && wanted.is_none() { fault.blame(Cause::Busy) } else { fault });
        }
        problem.replicas += (needed - problem.bytes()) as usize / problem.replica_bytes();
        Ok(problem)
    }

    fn new(dtype: Dtype, shape: Shape) -> Self {
        let (operand, outputs) = Format::of(dtype);
        let lane = |(index, &format): (usize, &Format)| {
            let row_bytes = shape.n * format.bytes();
            let pitch = row_bytes.next_multiple_of(ALIGNMENT);
            let result_bytes = shape.m * pitch;
            let longest_run = if index == 0 { (RUN_BYTES / result_bytes).clamp(1, LONGEST_RUN) } else { 1 };
            Lane { format, row_bytes, pitch, result_bytes, longest_run }
        };
        // A step near the golden section moves each row far, and one with no common factor visits every row.
        let coprime = |step: &usize| (2..=*step).all(|d| !step.is_multiple_of(d) || !shape.m.is_multiple_of(d));
        Self {
            dtype,
            shape,
            operand,
            pitch: (shape.k * operand.bytes()).next_multiple_of(ALIGNMENT),
            replicas: 1,
            lanes: outputs.iter().enumerate().map(lane).collect(),
            rotation_step: (shape.m * 382 / 1000..shape.m).find(coprime).unwrap_or(1),
        }
    }

    /// The size of A, stored once.
    pub fn a_bytes(&self) -> usize {
        self.shape.m * self.pitch
    }

    pub fn b_bytes(&self) -> usize {
        self.shape.n * self.pitch
    }

    /// A replica is A, A again, and B.
    pub fn replica_bytes(&self) -> usize {
        2 * self.a_bytes() + self.b_bytes()
    }

    pub fn operand_bytes(&self) -> usize {
        self.replicas * self.replica_bytes()
    }

    pub fn bytes(&self) -> u64 {
        (self.operand_bytes() + self.lanes.iter().map(Lane::bytes).sum::<usize>()) as u64
    }

    /// Row 0 of a run's product is this row of the reference.
    pub fn rotation(&self, run: &Run, place: usize) -> usize {
        (run.rotation + place * self.rotation_step) % self.shape.m
    }

    /// Where in the operands' memory a run's product finds its A and its B.
    pub fn operand_offsets(&self, run: &Run, place: usize) -> (usize, usize) {
        let replica = (run.first as usize + place) % self.replicas * self.replica_bytes();
        (replica + self.rotation(run, place) * self.pitch, replica + 2 * self.a_bytes())
    }
}
