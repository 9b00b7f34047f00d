//! Plants faults in real results, between a product and its check, and counts those that are caught.

use std::time::Duration;

use super::ledger::Ledger;
use super::patience;
use super::tuning::Tuned;
use super::verifier::{Outcome, Verifier};
use crate::device::matmul::{Lane, Run};
use crate::device::random::random;
use crate::model::{Fault, Plant, Planted, Planting};
use crate::steps::{Channel, Output};

const PLANTS: [Plant; 6] =
    [Plant::OneBit, Plant::CancellingBits, Plant::Nan, Plant::SkippedWrite, Plant::SwappedRows, Plant::Repeating];

const ROUNDS_PER_SET: u32 = 64;

/// The smallest write that a memory system drops: one sector. The shortest row is as long.
const SECTOR: usize = 32;

pub fn run(
    planting: Planting,
    seed: u64,
    tuned: &Tuned,
    mut verifier: Verifier,
    mut ledger: Ledger,
    channel: &dyn Channel,
) -> Result<(), Fault> {
    channel.barrier();
    channel.emit(Output::Measuring { length: None });
    let lanes = verifier.problem.lanes.clone();
    let limit = patience(tuned.generating + 8 * tuned.per_product) + Duration::from_secs(2);
    for plant in PLANTS.into_iter().filter(|&plant| plant != Plant::Nan || lanes[0].format.is_float()) {
        let mut tally = Planted { plant, planted: 0, caught: 0, false_alarms: 0, example: String::new() };
        for round in (0..planting.rounds).take_while(|_| !channel.stopping()) {
            channel.progress(limit, "planting faults");
            let lane = round as usize % lanes.len();
            let site =
                Site::new(random(random(seed, plant as u64), round.into()), &lanes[lane], verifier.problem.shape.m);
            let planted = verifier.batch(|verifier| site.plant(plant, lane, verifier))?;
            let renew = round % ROUNDS_PER_SET == ROUNDS_PER_SET - 1 || round + 1 == planting.rounds;
            let clean = clean_round(&mut verifier, lane, renew, !planted.kept.is_empty())?;
            for outcome in [&planted, &clean] {
                ledger.enter(outcome);
                ledger.count(outcome.evidence.checked);
            }
            let none_missed = tally.caught == tally.planted;
            match planted.finding {
                Some(finding) if tally.planted == 0 => tally.example = finding,
                None if none_missed => tally.example = format!("missed in round {round}: {site:?}"),
                _ => {}
            }
            tally.planted += 1;
            tally.caught += u64::from(planted.mismatches > 0);
            tally.false_alarms += clean.mismatches;
        }
        ledger.send_totals();
        channel.emit(Output::Planted(tally));
    }
    Ok(())
}

fn clean_round(verifier: &mut Verifier, lane: usize, renew: bool, reference_spoilt: bool) -> Result<Outcome, Fault> {
    if renew {
        verifier.generate(verifier.set_number() + 1)?;
        return verifier.batch(Verifier::keep_all);
    }
    verifier.batch(|verifier| {
        if reference_spoilt {
            verifier.keep(lane)?;
        }
        verifier.products_in(lane, 1)
    })
}

/// Where one fault goes.
#[derive(Debug)]
struct Site {
    row: usize,
    other_row: usize,
    /// A bit of the row.
    bit: usize,
    /// Two different 8-byte words of the row.
    words: [usize; 2],
}

impl Site {
    fn new(seed: u64, lane: &Lane, rows: usize) -> Self {
        let below = |index, limit: usize| random(seed, index) as usize % limit;
        let (row, words) = (below(0, rows), lane.row_bytes / 8);
        // Words a multiple of 512 bytes apart can fall under one digest, which is where they might cancel.
        let (word, unit) = (below(1, words), if words >= 128 { 64 } else { 1 });
        Self {
            row,
            other_row: (row + 1 + below(2, rows - 1)) % rows,
            bit: below(3, lane.row_bytes * 8),
            words: [word, (word + unit * (1 + below(4, words / unit - 1))) % words],
        }
    }

    fn plant(&self, plant: Plant, lane: usize, verifier: &mut Verifier) -> Result<(), Fault> {
        if plant == Plant::Repeating {
            // The same bit of every output is wrong, the reference's too, so only rotation can show it.
            let reference = verifier.reference_run(lane);
            self.spoil(Plant::OneBit, &reference, verifier)?;
        }
        let run = verifier.next_run(lane, 1);
        self.spoil(plant, &run, verifier)
    }

    /// Multiplies, changes the result, and verifies it as any other.
    fn spoil(&self, plant: Plant, run: &Run, verifier: &mut Verifier) -> Result<(), Fault> {
        let (Lane { format, row_bytes, .. }, engine) = (verifier.problem.lanes[run.lane], &mut verifier.engine);
        let (mut row, mut other) = (vec![0; row_bytes], vec![0; row_bytes]);
        if plant == Plant::SkippedWrite {
            engine.read(run, self.row, &mut other)?;
        }
        engine.multiply(run)?;
        engine.read(run, self.row, &mut row)?;
        let byte = self.bit / 8;
        match plant {
            Plant::OneBit | Plant::Repeating => row[byte] ^= 1 << (self.bit % 8),
            Plant::CancellingBits => {
                // One word gains a bit that the other loses, so neither their sum nor their XOR changes.
                let [one, two] = self.words.map(|word| 8 * word);
                let differs = |&bit: &usize| (row[one + bit / 8] ^ row[two + bit / 8]) >> (bit % 8) & 1 == 1;
                if let Some(bit) = (0..64).map(|bit| (self.bit + bit) % 64).find(differs) {
                    [one, two].into_iter().for_each(|word| row[word + bit / 8] ^= 1 << (bit % 8));
                }
            }
            Plant::Nan => row[byte - byte % format.bytes()..][..format.bytes()].fill(0xff),
            Plant::SkippedWrite => {
                let start = (byte - byte % SECTOR).min(row_bytes - SECTOR);
                row[start..][..SECTOR].copy_from_slice(&other[start..][..SECTOR]);
            }
            Plant::SwappedRows => {
                engine.read(run, self.other_row, &mut other)?;
                engine.write(run, self.other_row, &row)?;
                row = other;
            }
            Plant::BadSm | Plant::Aliasing => unreachable!("`cores` and `memory` plant these"),
        }
        engine.write(run, self.row, &row)?;
        verifier.verify(run)
    }
}
