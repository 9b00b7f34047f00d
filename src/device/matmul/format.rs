//! How numbers are stored, and how far a right result may lie from the exact one.

use crate::model::Dtype;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Fp64,
    Fp32,
    Fp16,
    Bf16,
    /// E4M3.
    Fp8,
    Int32,
    Int8,
}

impl Format {
    /// A dtype's operands, then its outputs. Rounding to 16 bits hides small errors, so those dtypes have a
    /// second output of 32.
    pub fn of(dtype: Dtype) -> (Self, &'static [Self]) {
        match dtype {
            Dtype::Fp64 => (Self::Fp64, &[Self::Fp64]),
            Dtype::Fp32 | Dtype::Tf32 => (Self::Fp32, &[Self::Fp32]),
            Dtype::Fp16 => (Self::Fp16, &[Self::Fp16, Self::Fp32]),
            Dtype::Bf16 => (Self::Bf16, &[Self::Bf16, Self::Fp32]),
            Dtype::Fp8 => (Self::Fp8, &[Self::Bf16, Self::Fp32]),
            Dtype::Int8 => (Self::Int8, &[Self::Int32]),
        }
    }

    pub fn name(self) -> String {
        format!("{self:?}").to_lowercase()
    }

    pub fn bytes(self) -> usize {
        match self {
            Self::Fp64 => 8,
            Self::Fp32 | Self::Int32 => 4,
            Self::Fp16 | Self::Bf16 => 2,
            Self::Fp8 | Self::Int8 => 1,
        }
    }

    pub fn bits(self) -> u32 {
        8 * self.bytes() as u32
    }

    /// Zero for integers.
    pub fn mantissa_bits(self) -> u32 {
        match self {
            Self::Fp64 => 52,
            Self::Fp32 => 23,
            Self::Fp16 => 10,
            Self::Bf16 => 7,
            Self::Fp8 => 3,
            Self::Int32 | Self::Int8 => 0,
        }
    }

    pub fn is_float(self) -> bool {
        self.mantissa_bits() > 0
    }

    pub(super) fn exponent_mask(self) -> u64 {
        (1 << (self.bits() - 1 - self.mantissa_bits())) - 1
    }

    /// The element in the low bits of `word`.
    pub fn element(self, word: u64) -> u64 {
        word & (u64::MAX >> (64 - self.bits()))
    }

    /// The value of the element in the low bits of `word`.
    pub fn value(self, word: u64) -> f64 {
        match self {
            Self::Fp64 => f64::from_bits(word),
            Self::Fp32 => f32::from_bits(word as u32).into(),
            Self::Fp16 => half::f16::from_bits(word as u16).into(),
            Self::Bf16 => f32::from_bits((word as u32) << 16).into(),
            // In the place of an fp16's fields, it is only the exponent's bias that differs.
            Self::Fp8 => Self::Fp16.value((word & 0x80) << 8 | (word & 0x7f) << 7) * 256.0,
            Self::Int32 => (word as i32).into(),
            Self::Int8 => (word as i8).into(),
        }
    }

    /// The most that storing a value of this size in this format can change it, rounding either way.
    pub(super) fn rounding(self, size: f64) -> f64 {
        if self.is_float() { size / (1u64 << self.mantissa_bits()) as f64 + self.value(1) } else { 0.0 }
    }
}

/// The most that a right sum of `k` products may be off, as a share of the sum of their sizes.
///
/// An addition, even one that truncates as tensor cores do, loses at most an ulp of the running sum. For
/// `k` up to 256 that gives the bound outright. Beyond that the operands' random signs keep every running
/// sum under 16/√k of the sum of sizes, which is ten standard deviations.
pub(super) fn accumulation_error(dtype: Dtype, k: usize) -> f64 {
    let root = (k as f64).sqrt();
    let in_fp32 = 16.0 * root * f64::from(f32::EPSILON);
    match dtype {
        // The host's own sum is no better than the device's.
        Dtype::Fp64 => 32.0 * root * f64::EPSILON,
        Dtype::Fp32 | Dtype::Fp16 | Dtype::Bf16 => in_fp32,
        // Both factors may be truncated to 10 bits.
        Dtype::Tf32 => in_fp32 + 1.0 / 512.0,
        // Ada and Hopper add 32 products at a time, and keep 13 bits of each and of the running sum.
        Dtype::Fp8 => in_fp32 + 1.0 / 256.0 + root / 65536.0,
        Dtype::Int8 => 0.0,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn elements_have_their_standard_values() {
        assert_eq!(
            [0x38, 0xb8, 0x7e, 0x08, 0x01].map(|bits| Format::Fp8.value(bits)),
            [1.0, -1.0, 448.0, 1.0 / 64.0, 1.0 / 512.0]
        );
        assert_eq!(Format::Bf16.value(0xffff_c040), -3.0);
        assert_eq!(Format::Int8.value(0x1280), -128.0);
    }
}
