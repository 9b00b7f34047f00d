//! The `matmul` engine on the host: tiles of each product on rayon's threads, compared byte for byte.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use bytemuck::{cast_slice, cast_slice_mut};
use rayon::prelude::*;

use crate::device::Pace;
use crate::device::matmul::{Difference, Engine, Evidence, Format, OperandSet, Problem, Request, Run, Samples};
use crate::device::random::random;
use crate::model::{Fault, Shape};

/// Tiles start on a multiple of this, which is a whole number of matrixmultiply's own.
const TILE_UNIT: usize = 16;

/// Less work than this is not worth waking a thread for.
const TILE_FLOP: f64 = 4e6;

struct CpuEngine {
    problem: Problem,
    /// Rows and columns of the tiles that the threads share out.
    tile: (usize, usize),
    operands: Vec<u64>,
    /// The one lane: fp32 and fp64 have no second output format.
    results: Vec<u64>,
    began: Instant,
    current: Evidence,
    ended: VecDeque<Evidence>,
}

pub(in crate::device) fn open(request: &Request, pace: &dyn Pace) -> Result<(Problem, Box<dyn Engine>), Fault> {
    pace.progress(Duration::from_secs(30), "allocating matrices");
    let threads = rayon::current_num_threads();
    // Each thread gets a tile of 512 squared or more, which is when packing its operands stops mattering.
    let default = Shape::cube((512 * threads.isqrt()).next_power_of_two().clamp(1024, 4096));
    let problem = Problem::fit(request, default, super::host_memory()?.0)?;
    let zeros = |bytes: usize| {
        bytemuck::try_zeroed_vec(bytes / 8).map_err(|()| {
            Fault::untestable(format!("cannot allocate {bytes} bytes. Ask for a smaller `size` or `memory`"))
        })
    };
    let engine = CpuEngine {
        tile: tile(problem.shape, threads),
        operands: zeros(problem.operand_bytes())?,
        results: zeros(problem.lanes[0].bytes())?,
        began: Instant::now(),
        current: Evidence::default(),
        ended: VecDeque::new(),
        problem: problem.clone(),
    };
    Ok((problem, Box::new(engine)))
}

/// One tile a thread, as near to square as their number allows.
fn tile(shape: Shape, threads: usize) -> (usize, usize) {
    let tiles = threads.min((shape.flop() / TILE_FLOP).ceil() as usize);
    let part = |side: usize, parts: usize| side.div_ceil(parts).next_multiple_of(TILE_UNIT);
    let splits = (1..=tiles).rev().filter(|&down| tiles.is_multiple_of(down));
    let sizes = splits.map(|down| (part(shape.m, down), part(shape.n, tiles / down)));
    sizes.min_by_key(|(rows, columns)| rows + columns).expect("one tile divides any number")
}

/// The first eight bytes, or fewer, as a word.
fn word(bytes: &[u8]) -> u64 {
    bytes.iter().take(8).rev().fold(0, |word, &byte| word << 8 | u64::from(byte))
}

impl CpuEngine {
    fn row_start(&self, bank: Option<usize>, place: usize, row: usize) -> usize {
        let lane = &self.problem.lanes[0];
        lane.offset(bank, place) + row * lane.pitch
    }

    fn row(&self, bank: Option<usize>, place: usize, row: usize) -> &[u8] {
        &cast_slice(&self.results)[self.row_start(bank, place, row)..][..self.problem.lanes[0].row_bytes]
    }

    fn product(&mut self, run: &Run, place: usize) {
        let (Shape { m, n, k }, format, (tall, wide)) = (self.problem.shape, self.problem.operand, self.tile);
        let (pitch, result_pitch, size) = (self.problem.pitch, self.problem.lanes[0].pitch, format.bytes());
        let (a, b) = self.problem.operand_offsets(run, place);
        let operands = self.operands.as_ptr() as usize;
        let result = self.results.as_mut_ptr() as usize + self.row_start(run.bank, place, 0);
        let across = n.div_ceil(wide);
        (0..m.div_ceil(tall) * across).into_par_iter().with_max_len(1).for_each(|tile| {
            let (row, column) = (tile / across * tall, tile % across * wide);
            let (rows, columns) = (tall.min(m - row), wide.min(n - column));
            let (a, b) = (operands + a + row * pitch, operands + b + column * pitch);
            let c = result + row * result_pitch + column * size;
            let (step, c_step) = ((pitch / size) as isize, (result_pitch / size) as isize);
            macro_rules! through {
                ($gemm:path) => {
                    $gemm(rows, k, columns, 1.0, a as _, step, 1, b as _, 1, step, 0.0, c as _, c_step, 1)
                };
            }
            // SAFETY: the matrices lie within the two vectors, as `Problem` sized them, and no two tiles overlap.
            unsafe {
                if format == Format::Fp64 { through!(matrixmultiply::dgemm) } else { through!(matrixmultiply::sgemm) }
            }
        });
    }

    /// The first difference in one row of a product, how many words differ, and a hash of them.
    fn compare(&self, run: &Run, place: usize, output_row: usize) -> Option<(Difference, u64, u64)> {
        let row = (output_row + self.problem.rotation(run, place)) % self.problem.shape.m;
        let (ours, theirs) = (self.row(run.bank, place, output_row), self.row(None, 0, row));
        if ours == theirs {
            return None;
        }
        let pairs = ours.chunks(8).map(word).zip(theirs.chunks(8).map(word)).enumerate();
        let wrong: Vec<_> = pairs.filter(|(_, (got, expected))| got != expected).collect();
        let (index, (got, expected)) = wrong.first().copied().unwrap_or_default();
        let (product, offset) = (run.first + place as u64, 8 * index);
        let hash = wrong.iter().fold(row as u64, |hash, &(index, (got, _))| random(hash ^ got, index as u64));
        Some((Difference { product, lane: 0, row, output_row, offset, got, expected }, wrong.len() as u64, hash))
    }
}

impl Engine for CpuEngine {
    fn library(&self) -> (&'static str, String) {
        ("library", "matrixmultiply".into())
    }

    fn algorithms(&self, _lane: usize) -> Vec<String> {
        vec![format!("tile={}x{}", self.tile.0, self.tile.1)]
    }

    fn select(&mut self, _lane: usize, _algorithm: usize) {}

    fn generate(&mut self, set: &OperandSet) -> Result<(), Fault> {
        let (a_words, row_words) = (self.problem.a_bytes() / 8, self.problem.pitch / 8);
        let (first, others) = self.operands.split_at_mut(self.problem.replica_bytes() / 8);
        let (a, b) = first.split_at_mut(2 * a_words);
        for (operand, words) in [(set.a, &mut a[..a_words]), (set.b, b)] {
            words.par_chunks_mut(row_words).enumerate().for_each(|(row, words)| {
                for (index, word) in (row * row_words..).zip(words) {
                    *word = operand.word(index as u64);
                }
            });
        }
        a.copy_within(..a_words, a_words);
        others.par_chunks_mut(first.len()).for_each(|replica| replica.copy_from_slice(first));
        Ok(())
    }

    fn begin(&mut self) -> Result<(), Fault> {
        self.began = Instant::now();
        Ok(())
    }

    fn multiply(&mut self, run: &Run) -> Result<(), Fault> {
        (0..run.count).for_each(|place| self.product(run, place));
        Ok(())
    }

    fn keep(&mut self, _lane: usize, samples: &Samples) -> Result<(), Fault> {
        let size = self.problem.operand.bytes();
        let in_row = |row| samples.columns.map(|column| word(&self.row(None, 0, row)[column * size..]));
        self.current.samples[0] = samples.rows.map(in_row).concat();
        self.current.checked += 1;
        Ok(())
    }

    fn check(&mut self, run: &Run) -> Result<(), Fault> {
        let rows_a_task = (1usize << 18).div_ceil(self.problem.lanes[0].row_bytes);
        for place in 0..run.count {
            let rows = (0..self.problem.shape.m).into_par_iter().with_min_len(rows_a_task);
            let wrong = rows.filter_map(|row| self.compare(run, place, row));
            if let Some((first, words, sum)) = wrong.reduce_with(|one, other| (one.0, one.1 + other.1, one.2 ^ other.2))
            {
                self.current.wrong_words += words;
                self.current.wrong_products += 1;
                self.current.wrong_sum = self.current.wrong_sum.wrapping_add(sum);
                self.current.first.get_or_insert(first);
            }
            self.current.checked += 1;
        }
        Ok(())
    }

    fn end(&mut self) -> Result<(), Fault> {
        self.ended.push_back(Evidence { elapsed: self.began.elapsed(), ..std::mem::take(&mut self.current) });
        Ok(())
    }

    fn collect(&mut self) -> Result<Evidence, Fault> {
        Ok(self.ended.pop_front().expect("a batch is outstanding"))
    }

    fn read(&mut self, run: &Run, row: usize, bytes: &mut [u8]) -> Result<(), Fault> {
        bytes.copy_from_slice(&self.row(run.bank, 0, row)[..bytes.len()]);
        Ok(())
    }

    fn write(&mut self, run: &Run, row: usize, bytes: &[u8]) -> Result<(), Fault> {
        let start = self.row_start(run.bank, 0, row);
        cast_slice_mut(&mut self.results)[start..][..bytes.len()].copy_from_slice(bytes);
        Ok(())
    }
}
