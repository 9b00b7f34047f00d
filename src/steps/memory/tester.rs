//! The passes of the memory test, and what they say of each wrong word.

use std::ops::Range;
use std::time::Duration;

use crate::device::random::random;
use crate::device::region::{Miss, Misses, Pattern, Region, Sweep, bit_positions};
use crate::model::{Fault, Plant, Planting};
use crate::steps::tamper::{self, Damage, Round, Window};
use crate::steps::trials::{Ledger, gbps};
use crate::steps::{Channel, Job};

/// How many addresses a finding gives.
const SHOWN: usize = 4;
/// How often a pattern that failed is run again, to see whether its wrong words repeat.
const RETESTS: usize = 3;

/// Bytes and the time that they took.
type Rate = (u64, Duration);

pub(super) struct Tester<'a> {
    region: Box<dyn Region>,
    job: &'a Job,
    channel: &'a dyn Channel,
    ledger: Ledger<'a>,
    /// Counts passes and planted rounds, and seeds each.
    number: u64,
    /// The patterns whose failure has been described.
    described: Vec<&'static str>,
    reading: Rate,
    writing: Rate,
}

impl<'a> Tester<'a> {
    pub fn new(region: Box<dyn Region>, job: &'a Job, channel: &'a dyn Channel) -> Self {
        let (ledger, none) = (Ledger::new(channel, "words"), Rate::default());
        Self { region, job, channel, ledger, number: 0, described: Vec::new(), reading: none, writing: none }
    }

    pub fn prepare(&mut self) -> Result<(), Fault> {
        self.sweep(Sweep::Write, Pattern::solid(0), 0..self.region.words()).map(drop)
    }

    pub fn restart_rates(&mut self) {
        (self.reading, self.writing) = Default::default();
    }

    pub fn send_rates(&self) {
        for (metric, (bytes, time)) in [("read_gbps", self.reading), ("write_gbps", self.writing)] {
            if bytes > 0 {
                self.channel.scalar(metric, gbps(bytes, time));
            }
        }
    }

    /// Writes each pattern, inverts it and checks it, so that every bit is read back as a 0 and as a 1.
    pub fn pass(&mut self) -> Result<(), Fault> {
        const THERE: &[Sweep] = &[Sweep::Write, Sweep::InvertUp, Sweep::Check];
        const THERE_AND_BACK: &[Sweep] = &[Sweep::Write, Sweep::InvertUp, Sweep::InvertDown, Sweep::Check];
        self.number += 1;
        for (name, pattern, sweeps) in [
            ("own-address", Pattern::own_address(self.region.address()), THERE),
            ("moving-inversion", Pattern::solid(0), THERE_AND_BACK),
            ("moving-inversion", Pattern::solid(background(self.number)), THERE_AND_BACK),
            ("random", Pattern::random(self.number), THERE),
        ] {
            let misses = self.march(pattern, sweeps)?;
            if misses.count > 0 && !self.described.contains(&name) {
                self.described.push(name);
                // What is known goes out first, in case the retests hang.
                self.ledger.explain(name, &self.summary(name, &misses), self.job.suspect());
                // They cover the whole region, since it may be a write to another address that does the harm.
                let retests: Vec<_> = (0..RETESTS).map(|_| self.march(pattern, sweeps)).collect::<Result<_, _>>()?;
                let text = self.details(&misses, if self.channel.stopping() { &[] } else { &retests });
                self.ledger.explain(&text, &text, self.job.suspect());
            }
        }
        Ok(())
    }

    /// Takes the whole region through `sweeps`, and gives the misses of the first that has any.
    fn march(&mut self, mut pattern: Pattern, sweeps: &[Sweep]) -> Result<Misses, Fault> {
        let mut first = Misses::default();
        for &sweep in sweeps {
            let misses = self.sweep(sweep, pattern, 0..self.region.words())?;
            if first.count == 0 {
                first = misses;
            }
            if matches!(sweep, Sweep::InvertUp | Sweep::InvertDown) {
                pattern = !pattern;
            }
        }
        Ok(first)
    }

    /// Once the step is told to stop, this does nothing more: no sweep checks what another did not finish.
    fn sweep(&mut self, sweep: Sweep, pattern: Pattern, words: Range<u64>) -> Result<Misses, Fault> {
        let stride = self.region.stride();
        let mut parts: Vec<_> =
            words.clone().step_by(stride as usize).map(|at| at..words.end.min(at + stride)).collect();
        if sweep == Sweep::InvertDown {
            parts.reverse();
        }
        let mut all = Misses::default();
        for part in parts.into_iter().take_while(|_| !self.channel.stopping()) {
            let count = part.end - part.start;
            let (time, misses) = self.region.sweep(sweep, pattern, part, self.channel)?;
            let add = |(bytes, total): Rate| (bytes + 8 * count, total + time);
            match sweep {
                Sweep::Write => self.writing = add(self.writing),
                Sweep::Check => self.reading = add(self.reading),
                Sweep::InvertUp | Sweep::InvertDown => {}
            }
            if sweep != Sweep::Write {
                self.ledger.count(count, misses.count);
            }
            all = all.merge(misses);
        }
        self.region.evict()?;
        Ok(all)
    }

    /// A line for each of the first wrong words, and one on the retests.
    fn details(&self, misses: &Misses, retests: &[Misses]) -> String {
        let line = |miss: &Miss| {
            let lists = |retest: &&Misses| retest.listed.iter().any(|again| again.index == miss.index);
            let repeats = match retests.iter().filter(lists).count() {
                // A list that is cut short does not show that a word was right.
                0 if retests.is_empty() || retests.iter().any(|retest| retest.count > Misses::LISTED as u64) => "",
                0 => "; does not repeat",
                _ => "; repeats",
            };
            format!("address {:#x} (offset {:#x}): {miss}{repeats}", self.address(miss), miss.offset())
        };
        let counts: Vec<_> = retests.iter().map(|retest| retest.count.to_string()).collect();
        let again = (!counts.is_empty()).then(|| format!("Wrong words in {RETESTS} retests: {}", counts.join(", ")));
        misses.listed.iter().take(SHOWN).map(line).chain(again).collect::<Vec<_>>().join("\n")
    }

    fn summary(&self, name: &str, misses: &Misses) -> String {
        let (device, count, bits) = (self.job.device.id, misses.count, bit_positions(misses.bits));
        let first = misses.listed.first().map_or(0, |miss| self.address(miss));
        let words = if count == 1 { "word" } else { "words" };
        format!("{device}, {name} pattern: {count} wrong {words} from address {first:#x}, in {bits}")
    }

    fn address(&self, miss: &Miss) -> u64 {
        self.region.address().wrapping_add(miss.offset())
    }

    pub fn plant(&mut self, planting: Planting) -> Result<(), Fault> {
        let channel = self.channel;
        let mut plants = tamper::IN_A_BUFFER.into_iter().chain([Plant::Aliasing]);
        plants.try_for_each(|plant| tamper::score(plant, planting.rounds, channel, |damage| self.round(plant, damage)))
    }

    /// Writes a seeded part of the region, damages it, and sweeps it as a pass would.
    fn round(&mut self, plant: Plant, damage: Option<Damage>) -> Result<Round, Fault> {
        self.number += 1;
        let length = 1 << self.region.words().min(tamper::ROUND_BYTES / 8).ilog2();
        let first = random(1, self.number) % (self.region.words() / length) * length;
        let (name, pattern) = match plant {
            Plant::Aliasing => ("own-address", Pattern::own_address(self.region.address())),
            _ => ("random", Pattern::random(self.number)),
        };
        let place = damage.map(|damage| damage.place(8 * length)).transpose()?;
        let at = first + place.as_ref().map_or(0, |place| place.start as u64 / 8);

        let [mut window, mut other] = [[0u64; size_of::<Window>() / 8]; 2];
        self.region.read(at, &mut other)?;
        self.sweep(Sweep::Write, pattern, first..first + length)?;
        if let Some(damage) = damage {
            if plant == Plant::Aliasing {
                // As if an address line were stuck: what was written there has landed here too.
                let lines = window.len().ilog2()..length.ilog2();
                let line = lines.start + (damage.seed >> 32) as u32 % lines.len() as u32;
                self.region.read(at ^ (1 << line), &mut other)?;
            }
            self.region.read(at, &mut window)?;
            damage.apply(bytemuck::cast_slice_mut(&mut window), bytemuck::cast_slice(&other));
            self.region.write(at, &window)?;
        }
        let sweep = [Sweep::Check, Sweep::InvertUp, Sweep::InvertDown][self.number as usize % 3];
        let misses = self.sweep(sweep, pattern, first..first + length)?;
        let found =
            misses.listed.first().map(|miss| (miss.offset().wrapping_sub(8 * first), self.summary(name, &misses)));
        if let Some((_, text)) = &found {
            self.ledger.explain(name, text, self.job.suspect());
        }
        Ok(Round::in_buffer(place, found))
    }
}

/// A pass's second solid word. Between them, the six stripes set every pair of bits against each other; then
/// a single bit walks across the word.
fn background(pass: u64) -> u64 {
    match (pass - 1) % 70 {
        stripe @ 0..6 => u64::MAX / ((1 << (1 << stripe)) + 1),
        walking => 1 << (walking - 6),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn backgrounds_are_stripes_and_then_a_walking_bit() {
        let expected = [0x5555_5555_5555_5555, 0x0f0f_0f0f_0f0f_0f0f, 0xffff_ffff, 1, 1 << 63, 0x5555_5555_5555_5555];
        assert_eq!([1, 3, 6, 7, 70, 71].map(background), expected);
    }
}
