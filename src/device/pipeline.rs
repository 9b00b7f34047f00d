//! The round trip that `pipeline` times, as both back ends make it.

use std::ops::Range;
use std::time::Duration;

use rayon::prelude::*;
use strum::Display;

use super::Pace;
use crate::model::{Fault, TimelineBar};

/// Every byte of a buffer that has not been written in this trial.
pub const POISON: u8 = 0xff;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Display)]
#[strum(serialize_all = "snake_case")]
pub enum Mode {
    SerialPageable,
    Serial,
    Streamed,
    /// One copy each way at once and no kernel: the output is the input.
    BareCopy,
}

#[derive(Clone, Copy, Debug)]
pub struct Layout {
    pub elements: usize,
    pub streams: usize,
    pub chunks: usize,
    pub iterations: u32,
}

impl Layout {
    pub fn bytes(self) -> usize {
        self.elements * size_of::<u32>()
    }

    /// The pieces that a mode moves: none empty, and cut between pages where they are large enough.
    pub fn pieces(self, mode: Mode) -> Vec<Range<usize>> {
        const PAGE: usize = 1024;
        let count = if mode == Mode::Streamed { self.chunks } else { 1 };
        let grain = if self.elements / count >= PAGE { PAGE } else { 1 };
        let cut = |at: usize| if at == count { self.elements } else { self.elements / grain * at / count * grain };
        (0..count).map(|piece| cut(piece)..cut(piece + 1)).collect()
    }
}

/// `x * multiplier + addend`, modulo 2³². It is a bijection, because the multiplier is odd.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MultiplyAdd {
    pub multiplier: u32,
    pub addend: u32,
}

impl MultiplyAdd {
    pub fn from_seed(seed: u64) -> Self {
        Self { multiplier: seed as u32 | 1, addend: (seed >> 32) as u32 }
    }

    #[inline(always)]
    pub fn apply(self, x: u32) -> u32 {
        x.wrapping_mul(self.multiplier).wrapping_add(self.addend)
    }

    /// The one step that equals `times` of these. It is how the host checks a chain without running it.
    pub fn repeated(self, times: u32) -> Self {
        (0..times).fold(Self { multiplier: 1, addend: 0 }, |chain, _| Self {
            multiplier: chain.multiplier.wrapping_mul(self.multiplier),
            addend: self.apply(chain.addend),
        })
    }
}

/// Element `index` of the input. No two of the first 2³² are equal.
#[inline(always)]
pub fn input(index: usize) -> u32 {
    let spread = (index as u32).wrapping_mul(0x9e37_79b1);
    spread ^ (spread >> 15)
}

pub fn write_input(elements: &mut [u32]) {
    elements.par_iter_mut().with_min_len(1 << 16).enumerate().for_each(|(index, element)| *element = input(index));
}

pub trait Pipeline {
    /// Poisons the buffers, then times one round trip. With `bars`, it also traces each copy and kernel,
    /// which slows it.
    fn trip(
        &mut self,
        mode: Mode,
        step: MultiplyAdd,
        bars: Option<&mut Vec<TimelineBar>>,
        pace: &dyn Pace,
    ) -> Result<Duration, Fault>;

    /// Where a trip in this mode leaves its result.
    fn output(&mut self, mode: Mode) -> &mut [u32];
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn pieces_cover_every_element_once(chunks in 1usize..=1024, extra in 0usize..5_000_000) {
            let layout = Layout { elements: chunks + extra, streams: 4, chunks, iterations: 1 };
            let pieces = layout.pieces(Mode::Streamed);
            prop_assert_eq!((pieces.len(), pieces[0].start, pieces[chunks - 1].end), (chunks, 0, layout.elements));
            prop_assert!(pieces.iter().all(|piece| !piece.is_empty()));
            prop_assert!(pieces.windows(2).all(|pair| pair[0].end == pair[1].start));
        }

        #[test]
        fn a_chain_equals_its_closed_form_and_keeps_a_flipped_bit(seed: u64, x: u32, times in 0u32..500, bit in 0u32..32) {
            let step = MultiplyAdd::from_seed(seed);
            let chain = |x| (0..times).fold(x, |x, _| step.apply(x));
            prop_assert_eq!(chain(x), step.repeated(times).apply(x));
            prop_assert_ne!(chain(x), chain(x ^ (1u32 << bit)));
        }
    }
}
