//! Sweeps of the host's memory.

use std::fs;
use std::ops::Range;
use std::time::{Duration, Instant};

use rayon::prelude::*;

use super::ensure_host_memory;
use crate::device::Pace;
use crate::device::region::{Miss, Misses, Pattern, Region, Sweep};
use crate::model::Fault;

/// Words a second that even an unoptimised build on a loaded host exceeds.
const SLOWEST: f64 = 1e6;
const TILE: usize = 1 << 15;

/// Sweeps `words`, of which the first is number `first` of the pattern. Each thread goes through its own
/// tiles in the sweep's direction.
pub fn sweep_words(words: &mut [u64], first: u64, sweep: Sweep, pattern: Pattern, pace: &dyn Pace) -> Misses {
    pace.progress(Duration::from_secs_f64(2.0 + words.len() as f64 / SLOWEST), "going through host memory");
    let visit = |(tile, words): (usize, &mut [u64])| {
        let mut misses = Misses::default();
        let start = first + (tile * TILE) as u64;
        let mut check = |at: usize, got: u64| {
            let (index, expected) = (start + at as u64, pattern.word(start + at as u64));
            if got != expected {
                misses.add(Miss { index, expected, got });
            }
            expected
        };
        let words = words.iter_mut().enumerate();
        match sweep {
            Sweep::Write => words.for_each(|(at, word)| *word = pattern.word(start + at as u64)),
            Sweep::Check => words.for_each(|(at, word)| _ = check(at, *word)),
            Sweep::InvertUp => words.for_each(|(at, word)| *word = !check(at, *word)),
            Sweep::InvertDown => words.rev().for_each(|(at, word)| *word = !check(at, *word)),
        }
        misses
    };
    let tiles = words.par_chunks_mut(TILE).enumerate();
    match sweep {
        Sweep::InvertDown => tiles.rev().map(visit).reduce(Misses::default, Misses::merge),
        _ => tiles.map(visit).reduce(Misses::default, Misses::merge),
    }
}

pub struct HostRegion {
    words: Vec<u64>,
    /// Written between sweeps, to take the region's place in the caches.
    filler: Vec<u8>,
}

impl HostRegion {
    pub fn new(bytes: u64) -> Result<Self, Fault> {
        let filler = bytes.min(2 * largest_cache());
        ensure_host_memory(bytes + filler)?;
        let refused = |()| Fault::untestable(format!("the host refused {bytes} bytes. Ask for a smaller size"));
        let words = bytemuck::try_zeroed_vec(bytes as usize / 8).map_err(refused)?;
        Ok(Self { words, filler: bytemuck::try_zeroed_vec(filler as usize).map_err(refused)? })
    }
}

fn largest_cache() -> u64 {
    let sizes = glob::glob("/sys/devices/system/cpu/cpu0/cache/index*/size").expect("the pattern is valid");
    let kib =
        sizes.flatten().filter_map(|file| fs::read_to_string(file).ok()?.trim_end().strip_suffix('K')?.parse().ok());
    kib.max().unwrap_or(32u64 << 10) << 10
}

impl Region for HostRegion {
    fn address(&self) -> u64 {
        self.words.as_ptr() as u64
    }

    fn words(&self) -> u64 {
        self.words.len() as u64
    }

    fn stride(&self) -> u64 {
        1 << 23
    }

    fn sweep(
        &mut self,
        sweep: Sweep,
        pattern: Pattern,
        words: Range<u64>,
        pace: &dyn Pace,
    ) -> Result<(Duration, Misses), Fault> {
        let (start, part) = (Instant::now(), &mut self.words[words.start as usize..words.end as usize]);
        let misses = sweep_words(part, words.start, sweep, pattern, pace);
        Ok((start.elapsed(), misses))
    }

    fn evict(&mut self) -> Result<(), Fault> {
        // One byte of each cache line, read and written: a plain fill this large may bypass the caches.
        let touch = |part: &mut [u8]| part.iter_mut().step_by(64).for_each(|byte| *byte = byte.wrapping_add(1));
        self.filler.par_chunks_mut(1 << 20).for_each(touch);
        Ok(())
    }

    fn read(&mut self, first: u64, words: &mut [u64]) -> Result<(), Fault> {
        words.copy_from_slice(&self.words[first as usize..][..words.len()]);
        Ok(())
    }

    fn write(&mut self, first: u64, words: &[u64]) -> Result<(), Fault> {
        self.words[first as usize..][..words.len()].copy_from_slice(words);
        Ok(())
    }
}
