//! Damages buffers for `runplan selftest`, and counts what a step's verifier makes of it.

use std::ops::Range;

use super::{Channel, Output};
use crate::device::random::random;
use crate::model::{Fault, Plant, Planted};

/// The faults that can be planted in any buffer.
pub(super) const IN_A_BUFFER: [Plant; 5] =
    [Plant::OneBit, Plant::CancellingBits, Plant::Nan, Plant::SkippedWrite, Plant::SwappedRows];

/// How much of a buffer a planted round goes through, at most, so that thousands of them are quick.
pub(super) const ROUND_BYTES: u64 = 64 << 10;

const ROW: usize = 16;
const ROWS: usize = 4;

/// The part of a buffer that one fault falls in.
pub(super) type Window = [u32; ROW * ROWS];

/// A seeded fault.
#[derive(Clone, Copy, Debug)]
pub(super) struct Damage {
    pub plant: Plant,
    pub seed: u64,
}

impl Damage {
    /// Which bytes of a buffer its window takes.
    pub fn place(self, buffer_bytes: u64) -> Result<Range<usize>, Fault> {
        let size = size_of::<Window>();
        let window = self.seed.checked_rem(buffer_bytes / size as u64);
        let window = window.ok_or_else(|| Fault::untestable(format!("planting needs a size of {size}B or more")))?;
        Ok(window as usize * size..(window as usize + 1) * size)
    }

    /// `other` is what a skipped write leaves behind, or what an aliased address holds.
    pub fn apply(self, window: &mut [u32], other: &[u32]) {
        let pick = |draw, among: usize| random(self.seed, draw) as usize % among;
        let (at, bit, row) = (pick(0, window.len()), 1 << pick(1, 32), pick(2, ROWS - 1) * ROW);
        match self.plant {
            Plant::OneBit => window[at] ^= bit,
            Plant::CancellingBits => {
                // One bit rises and the same bit falls an even distance away: sums and XORs of 32-bit and of
                // 64-bit words all stay as they were.
                let mut partners =
                    (at % 2..window.len()).step_by(2).map(|partner| (partner, window[partner] ^ window[at]));
                if let Some((partner, differing)) = partners.find(|(_, differing)| *differing != 0) {
                    let bit = 1 << differing.trailing_zeros();
                    window[at] ^= bit;
                    window[partner] ^= bit;
                }
            }
            Plant::Nan => window[at] = f32::NAN.to_bits() | u32::from(window[at] == f32::NAN.to_bits()),
            Plant::SkippedWrite | Plant::Aliasing => window[row..row + ROW].copy_from_slice(&other[row..row + ROW]),
            Plant::SwappedRows => window[row..row + 2 * ROW].rotate_left(ROW),
            Plant::Repeating | Plant::BadSm => unreachable!("{} is not planted in a buffer", self.plant),
        }
    }
}

/// What came of one round, planted or clean.
pub(super) struct Round {
    /// What the verifier said, if it found anything.
    pub alarm: Option<String>,
    /// Where the fault was planted, and whether the verifier pointed there.
    pub planted: Option<(String, bool)>,
}

impl Round {
    /// A round in a buffer, whose verifier may have found a wrong value at some byte.
    pub fn in_buffer(place: Option<Range<usize>>, found: Option<(u64, String)>) -> Self {
        let pointed = |place: &Range<usize>| found.as_ref().is_some_and(|(byte, _)| place.contains(&(*byte as usize)));
        let planted = place.map(|place| (format!("bytes {place:?}"), pointed(&place)));
        Self { planted, alarm: found.map(|(_, text)| text) }
    }
}

/// Runs `rounds` planted rounds, each followed by a clean one, and emits the score.
pub(super) fn score(
    plant: Plant,
    rounds: u32,
    channel: &dyn Channel,
    mut round: impl FnMut(Option<Damage>) -> Result<Round, Fault>,
) -> Result<(), Fault> {
    let mut score = Planted { plant, planted: 0, caught: 0, false_alarms: 0, example: String::new() };
    let mut first_missed = None;
    for number in (0..rounds).take_while(|_| !channel.stopping()) {
        score.planted += 1;
        match round(Some(Damage { plant, seed: random(plant as u64, number.into()) }))? {
            Round { alarm: Some(said), planted: Some((_, true)) } => {
                score.caught += 1;
                score.example = said;
            }
            Round { planted, .. } => first_missed = first_missed.or(planted.map(|(place, _)| place)),
        }
        score.false_alarms += u64::from(round(None)?.alarm.is_some());
    }
    score.example = first_missed.map_or(score.example, |place| format!("missed at {place}"));
    channel.emit(Output::Planted(score));
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_fault_changes_its_window_and_cancelling_bits_keep_the_sum() {
        let window = |seed| -> Window { std::array::from_fn(|at| random(seed, at as u64) as u32) };
        let sum = |window: &Window| window.iter().fold(0u32, |sum, word| sum.wrapping_add(*word));
        for (plant, seed) in IN_A_BUFFER.into_iter().flat_map(|plant| (0..500).map(move |seed| (plant, seed))) {
            let (clean, mut damaged) = (window(seed), window(seed));
            Damage { plant, seed }.apply(&mut damaged, &window(!seed));
            assert_ne!(clean, damaged, "{plant}");
            assert!(plant != Plant::CancellingBits || sum(&clean) == sum(&damaged));
        }
    }
}
