//! Patterns of 64-bit words, and memory that can be swept with them.

use std::fmt;
use std::ops::{Not, Range};
use std::time::Duration;

use bytemuck::{Pod, Zeroable};

use super::Pace;
use super::random::mix;
use crate::model::Fault;

/// What each word of a region should hold. `kernels/memory.cu` has the twin.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pattern {
    start: u64,
    stride: u64,
    flip: u64,
    scrambled: u64,
}

impl Pattern {
    /// Each word holds its own address, in a region that starts at `address`.
    pub fn own_address(address: u64) -> Self {
        Self { start: address, stride: 8, flip: 0, scrambled: 0 }
    }

    pub fn solid(word: u64) -> Self {
        Self { start: word, stride: 0, flip: 0, scrambled: 0 }
    }

    /// No two words are equal.
    pub fn random(seed: u64) -> Self {
        Self { start: mix(seed), stride: 0x9e37_79b9_7f4a_7c15, flip: 0, scrambled: 1 }
    }

    #[inline(always)]
    pub fn word(self, index: u64) -> u64 {
        let plain = self.start.wrapping_add(index.wrapping_mul(self.stride));
        (if self.scrambled != 0 { mix(plain) } else { plain }) ^ self.flip
    }
}

impl Not for Pattern {
    type Output = Self;

    fn not(self) -> Self {
        Self { flip: !self.flip, ..self }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sweep {
    Write,
    Check,
    /// Checks each word and writes its inverse, from the lowest address up.
    InvertUp,
    InvertDown,
}

#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Pod, Zeroable)]
pub struct Miss {
    pub index: u64,
    pub expected: u64,
    pub got: u64,
}

impl Miss {
    /// In bytes, from the start of the region.
    pub fn offset(&self) -> u64 {
        self.index.wrapping_mul(8)
    }
}

impl fmt::Display for Miss {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "read {:#018x}, not {:#018x}, {}", self.got, self.expected, bit_positions(self.got ^ self.expected))
    }
}

/// The wrong words of a sweep.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Misses {
    pub count: u64,
    /// Every bit position that was wrong in any of them.
    pub bits: u64,
    /// Some of them, in order of address.
    pub listed: Vec<Miss>,
}

impl Misses {
    pub const LISTED: usize = 32;

    pub fn add(&mut self, miss: Miss) {
        self.count += 1;
        self.bits |= miss.expected ^ miss.got;
        if self.listed.len() < Self::LISTED {
            self.listed.push(miss);
        }
    }

    pub fn merge(mut self, other: Self) -> Self {
        self.listed.extend(other.listed);
        self.listed.sort();
        self.listed.truncate(Self::LISTED);
        Self { count: self.count + other.count, bits: self.bits | other.bits, ..self }
    }
}

/// Says which bits of `mask` are set: `bit 5`, `bits 0, 7`, `37 of 64 bits (0x...)`.
pub fn bit_positions(mask: u64) -> String {
    let set: Vec<_> = (0..64).filter(|bit| mask >> bit & 1 == 1).map(|bit| bit.to_string()).collect();
    match set.len() {
        1 => format!("bit {}", set[0]),
        ..=8 => format!("bits {}", set.join(", ")),
        many => format!("{many} of 64 bits ({mask:#018x})"),
    }
}

/// Memory under test. Its length, and each range that it is given, is an even number of words.
pub trait Region {
    fn address(&self) -> u64;

    fn words(&self) -> u64;

    /// The most words to sweep at once, if a hang is to be named soon.
    fn stride(&self) -> u64;

    fn sweep(
        &mut self,
        sweep: Sweep,
        pattern: Pattern,
        words: Range<u64>,
        pace: &dyn Pace,
    ) -> Result<(Duration, Misses), Fault>;

    /// Pushes the region out of the caches, so that what is read next comes from the memory itself.
    fn evict(&mut self) -> Result<(), Fault>;

    fn read(&mut self, first: u64, words: &mut [u64]) -> Result<(), Fault>;

    fn write(&mut self, first: u64, words: &[u64]) -> Result<(), Fault>;
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bits_are_listed_while_they_are_few() {
        assert_eq!(bit_positions(1 << 63), "bit 63");
        assert_eq!(bit_positions(0x81), "bits 0, 7");
        assert_eq!(bit_positions(0xffff), "16 of 64 bits (0x000000000000ffff)");
    }
}
