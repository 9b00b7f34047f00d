//! The operands that a seed stands for, and the host's own account of their product.

use std::array;

use super::format::accumulation_error;
use super::{Format, Problem};
use crate::device::random::random;

/// How far below the top an element's exponent lies, a hex digit for each of 16 equal chances. It gives
/// the spread of a normal distribution: narrower data draws less power, and would flatter the throughput.
const EXPONENT_DROPS: u64 = 0x6443_3322_2221_1110;

pub const SAMPLE_SIDE: usize = 8;

/// One matrix, stored as rows of K elements. Signs and mantissas are random in every bit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Operand {
    pub format: Format,
    pub seed: u64,
    /// The largest value of the exponent field.
    pub top_exponent: u64,
}

impl Operand {
    /// Eight bytes of the matrix, padding included. `matmul_generate` is the twin.
    pub fn word(&self, index: u64) -> u64 {
        let mut word = random(self.seed, index);
        if self.format.is_float() {
            let (mask, bits, mut at) = (self.format.exponent_mask(), self.format.bits(), self.format.mantissa_bits());
            while at < 64 {
                let drop = EXPONENT_DROPS >> (4 * (word >> at & 15)) & 15;
                word = word & !(mask << at) | (self.top_exponent - drop) << at;
                at += bits;
            }
        }
        word
    }

    fn row(&self, problem: &Problem, row: usize) -> Vec<f64> {
        let words = (row * problem.pitch / 8..).map(|index| self.word(index as u64));
        let elements = |word: u64| (0..64).step_by(self.format.bits() as usize).map(move |at| word >> at);
        words.flat_map(elements).take(problem.shape.k).map(|element| self.format.value(element)).collect()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct OperandSet {
    pub number: u64,
    pub a: Operand,
    pub b: Operand,
    sample_seed: u64,
}

/// The host checks the elements where these rows and columns cross.
#[derive(Clone, Copy, Debug)]
pub struct Samples {
    pub rows: [usize; SAMPLE_SIDE],
    pub columns: [usize; SAMPLE_SIDE],
}

/// One element of a product, as the host computes it in fp64.
#[derive(Clone, Copy, Debug)]
pub struct Exact {
    pub row: usize,
    pub column: usize,
    pub value: f64,
    error: f64,
}

impl Exact {
    /// How far off a right result in this format may be.
    pub fn tolerance(&self, output: Format) -> f64 {
        self.error + output.rounding(self.value.abs() + self.error)
    }

    /// A NaN is never allowed.
    pub fn allows(&self, output: Format, element: u64) -> bool {
        (output.value(element) - self.value).abs() <= self.tolerance(output)
    }
}

impl OperandSet {
    /// Each set has its own bits and its own magnitudes, because some faults show only in a range of values.
    pub fn new(format: Format, seed: u64, number: u64) -> Self {
        let draw = |index| random(random(seed, number), index);
        let between = |index, low: i64, high: i64| low + (draw(index) % (high - low + 1) as u64) as i64;
        // The range of each top exponent, and of their sum: no operand is subnormal, and no result overflows.
        let (low, high, reach) = match format {
            Format::Fp64 => (-400, 400, 800),
            Format::Fp32 | Format::Bf16 => (-40, 40, 80),
            Format::Fp16 => (-8, 8, 3),
            Format::Fp8 => (0, 7, 14),
            Format::Int32 | Format::Int8 => (0, 0, 0),
        };
        let top_a = between(0, low, high);
        let top_b = between(1, low.max(-reach - top_a), high.min(reach - top_a));
        let bias = format.exponent_mask() / 2;
        let operand = |index, top| Operand { format, seed: draw(index), top_exponent: bias.wrapping_add_signed(top) };
        Self { number, a: operand(2, top_a), b: operand(3, top_b), sample_seed: draw(4) }
    }

    /// One row from each eighth of the result, and likewise one column.
    pub fn samples(&self, problem: &Problem) -> Samples {
        let spread = |side: usize, first: usize| {
            array::from_fn(|i| (i * side + random(self.sample_seed, (first + i) as u64) as usize % side) / SAMPLE_SIDE)
        };
        Samples { rows: spread(problem.shape.m, 0), columns: spread(problem.shape.n, SAMPLE_SIDE) }
    }

    /// The elements where these rows and columns cross, row by row, from the seed alone.
    pub fn exact(&self, problem: &Problem, rows: &[usize], columns: &[usize]) -> Vec<Exact> {
        let share = accumulation_error(problem.dtype, problem.shape.k);
        let right: Vec<_> = columns.iter().map(|&column| self.b.row(problem, column)).collect();
        let mut found = Vec::new();
        for &row in rows {
            let left = self.a.row(problem, row);
            for (&column, right) in columns.iter().zip(&right) {
                let terms = left.iter().zip(right).map(|(a, b)| a * b);
                let (value, size) = terms.fold((0.0, 0.0), |(sum, size), term| (sum + term, size + term.abs()));
                found.push(Exact { row, column, value, error: share * size });
            }
        }
        found
    }
}

#[cfg(test)]
mod tests {
    use strum::VariantArray;

    use super::*;
    use crate::device::matmul::Request;
    use crate::model::{Dtype, Shape};

    fn problem(dtype: Dtype, k: usize) -> Problem {
        Problem::fit(&Request { dtype, shape: None, memory: None }, Shape { m: 16, n: 16, k }, 1 << 32).unwrap()
    }

    #[test]
    fn operands_are_normal_numbers_with_every_sign_and_mantissa_bit_in_play() {
        for &dtype in Dtype::VARIANTS {
            let format = Format::of(dtype).0;
            for set in (0..200).map(|number| OperandSet::new(format, 1, number)) {
                let elements: Vec<_> = (0..32).flat_map(|index| [set.a.word(index), set.b.word(index)]).collect();
                let free = format.element(!(format.exponent_mask() << format.mantissa_bits()));
                assert_eq!(elements.iter().fold(0, |all, element| all | element) & free, free);
                assert_eq!(elements.iter().fold(free, |all, element| all & element), 0);
                let exponent = |element: &u64| element >> format.mantissa_bits() & format.exponent_mask();
                let normal = 1..format.exponent_mask();
                assert!(!format.is_float() || elements.iter().all(|element| normal.contains(&exponent(element))));
            }
        }
    }

    /// Adds as the least careful tensor core might: `group` terms at a time, each cut to `bits` below the largest.
    fn truncating_sum(terms: &[f64], group: usize, bits: i32) -> f64 {
        terms.chunks(group).fold(0.0, |sum: f64, terms| {
            let largest = terms.iter().fold(sum.abs(), |largest, term| largest.max(term.abs()));
            let unit = 2f64.powi(largest.log2().floor() as i32 - bits);
            terms.iter().chain([&sum]).map(|term| (term / unit).trunc() * unit).sum()
        })
    }

    #[test]
    fn the_bound_allows_truncating_hardware_and_refuses_a_wrong_sign() {
        for (dtype, group, bits) in [(Dtype::Fp8, 32, 13), (Dtype::Bf16, 4, 23), (Dtype::Fp16, 4, 23)] {
            for (k, sets) in [(1, 50), (32, 50), (500, 10), (16384, 1)] {
                let problem = problem(dtype, k);
                let mut refused = 0;
                for set in (0..sets).map(|number| OperandSet::new(problem.operand, 7, number)) {
                    for exact in set.exact(&problem, &[0, 1, 2], &[0, 1, 2]) {
                        let (a, b) = (set.a.row(&problem, exact.row), set.b.row(&problem, exact.column));
                        let terms: Vec<_> = a.iter().zip(b).map(|(a, b)| a * b).collect();
                        let sum = truncating_sum(&terms, group, bits) as f32;
                        assert!(exact.allows(Format::Fp32, sum.to_bits().into()), "{dtype} {k}: {sum} {exact:?}");
                        assert!(!exact.allows(Format::Fp32, f32::NAN.to_bits().into()));
                        refused += u64::from(!exact.allows(Format::Fp32, (-sum).to_bits().into()));
                    }
                }
                assert!(refused * 2 > 9 * sets, "{dtype} {k}");
            }
        }
    }
}
