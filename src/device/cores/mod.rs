//! The work that `cores` gives to every SM: which circuit it goes through, and with what operands.

mod reference;

use strum::{Display, VariantArray};

use super::random::random;

/// One of the kernels in `kernels/cores*.cu`. The last four use the tensor cores.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Display, VariantArray)]
#[strum(serialize_all = "lowercase")]
pub enum Circuit {
    Fp32,
    Fp64,
    Int32,
    Sfu,
    Shared,
    Fp16,
    Int8,
    Bf16,
    Tf32,
}

impl Circuit {
    pub fn is_tensor(self) -> bool {
        self >= Self::Fp16
    }

    pub fn needs_sm80(self) -> bool {
        self >= Self::Bf16
    }
}

/// A task's steps are a multiple of this.
pub const STEPS_IN_A_SUM: u32 = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Task {
    pub circuit: Circuit,
    pub seed: u64,
    /// An operand is random in these bits, and takes the rest from its scale.
    pub keep: u64,
    pub scales: [u64; 3],
    pub steps: u32,
    pub repeats: u32,
    /// The result is defined to the bit, so that the host can compute it.
    exact: bool,
}

/// What one warp left behind.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Outcome {
    /// Absent if it never said. SM numbers may have gaps.
    pub sm: Option<u32>,
    pub digest: u64,
    pub nanoseconds: u64,
}

/// A planted fault: these bits flip in one result of one thread on one SM.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct Flip {
    pub sm: u32,
    pub thread: u32,
    pub step: u32,
    pub mask: u32,
}

/// The layout of a floating-point format.
#[derive(Clone, Copy)]
struct Float {
    width: u32,
    mantissa: u32,
}

impl Float {
    const SINGLE: Self = Self { width: 32, mantissa: 23 };
    const DOUBLE: Self = Self { width: 64, mantissa: 52 };

    fn bias(self) -> u64 {
        (1 << (self.width - self.mantissa - 2)) - 1
    }

    /// The sign, the lowest bits of the exponent and the highest of the mantissa.
    fn random_bits(self, exponent: u32, mantissa: u32) -> u64 {
        self.packed(1 << (self.width - 1) | ((1 << (exponent + mantissa)) - 1) << (self.mantissa - mantissa))
    }

    fn scale(self, exponent: u64) -> u64 {
        self.packed(exponent << self.mantissa)
    }

    fn packed(self, bits: u64) -> u64 {
        if self.width == 16 { bits << 16 | bits } else { bits }
    }
}

impl Task {
    /// `effort` is how many steps each thread takes in all. A tensor core's rounding is not defined, so its
    /// float formats come in two kinds: `narrow` operands, whose sums are exact, and full ones.
    pub fn new(circuit: Circuit, seed: u64, effort: u32, narrow: bool) -> Self {
        let pick = |draw: u64, among: u64| random(!seed, draw) % among;
        let tensor = |float: Float, full_mantissa: u32, reach: u64| {
            // With five mantissa bits and two exponents, the 64 products of a sum fit in 20 bits.
            let (exponent, mantissa) = if narrow { (1, 5) } else { (2, full_mantissa) };
            let scale = |draw| float.scale((float.bias() + 1 - reach + pick(draw, 2 * reach)) >> exponent << exponent);
            (float.random_bits(exponent, mantissa), [scale(0), scale(1), 0])
        };
        let (keep, scales) = match circuit {
            Circuit::Fp32 | Circuit::Fp64 => {
                let float = if circuit == Circuit::Fp32 { Float::SINGLE } else { Float::DOUBLE };
                // Three exponent bits are random, and no operand is infinite, so no result is a NaN. Products
                // reach from subnormal to overflowing, and the addend is near enough to them to matter.
                let (bias, largest) = (float.bias(), 2 * float.bias() - 7);
                let (a, product) = (pick(0, largest), pick(1, largest + 8));
                let b = (product + bias).saturating_sub(a).min(largest);
                let c = (a + b + 4).saturating_sub(bias).min(largest);
                (float.random_bits(3, float.mantissa), [a, b, c].map(|exponent| float.scale(exponent & !7)))
            }
            Circuit::Sfu => {
                let exponents = [8 * pick(0, 31), 112 + 8 * pick(1, 3), 0];
                (Float::SINGLE.random_bits(3, 23), exponents.map(|exponent| Float::SINGLE.scale(exponent)))
            }
            // Half of the time, numbers that are small or just below zero.
            Circuit::Int32 => {
                let keep = u64::from(u32::MAX) >> pick(3, 48).saturating_sub(24);
                (keep, [0, 1, 2].map(|draw| pick(draw, 2) * (keep ^ u64::from(u32::MAX))))
            }
            Circuit::Shared | Circuit::Int8 => (u32::MAX.into(), [0; 3]),
            Circuit::Fp16 => tensor(Float { width: 16, mantissa: 10 }, 10, 12),
            Circuit::Bf16 => tensor(Float { width: 16, mantissa: 7 }, 7, 48),
            Circuit::Tf32 => tensor(Float::SINGLE, 10, 48),
        };
        let exact = match circuit {
            Circuit::Sfu => false,
            Circuit::Fp16 | Circuit::Bf16 | Circuit::Tf32 => narrow,
            _ => true,
        };
        // The host computes a chain while the GPU repeats it, so a chain is short enough for it to keep up.
        let longest = match (exact, circuit.is_tensor()) {
            (false, _) => u32::MAX,
            (true, false) => 1024,
            (true, true) => 256,
        };
        let steps = effort.next_multiple_of(STEPS_IN_A_SUM).min(longest);
        Self { circuit, seed, keep, scales, steps, repeats: effort.div_ceil(steps), exact }
    }

    /// The digest that every warp must give, where it is exactly defined.
    pub fn expected(&self) -> Option<u64> {
        self.exact.then(|| reference::digest(self))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn float_operands_are_finite_and_vary_in_magnitude() {
        let mut exponents = std::collections::BTreeSet::new();
        for seed in 0..2000 {
            let [single, double, half] =
                [Circuit::Fp32, Circuit::Fp64, Circuit::Fp16].map(|circuit| Task::new(circuit, seed, 8, false));
            assert!(single.scales.iter().all(|scale| f32::from_bits((scale | single.keep) as u32).is_finite()));
            assert!(double.scales.iter().all(|scale| f64::from_bits(scale | double.keep).is_finite()));
            assert!(half.scales.iter().all(|scale| half::f16::from_bits((scale | half.keep) as u16).is_finite()));
            exponents.insert(single.scales[0]);
        }
        assert_eq!(exponents.len(), 31);
    }
}
