//! Set-up: picks each lane's algorithm, and proves that rotating A's rows leaves its bits alone.

use std::time::{Duration, Instant};

use super::verifier::{Outcome, Verifier};
use crate::model::{Device, Fault};
use crate::steps::{Channel, Output};

/// A library's first product may have to compile its kernel, for a GPU that is newer than it.
const FIRST_CALL: Duration = Duration::from_secs(300);
/// Otherwise it only loads the kernel, if from a slow file system. Every supported cuBLASLt has those of this GPU.
const FIRST_CALL_IF_KNOWN: Duration = Duration::from_secs(60);
const NEWEST_KNOWN: (u32, u32) = (9, 0);

/// How many sound algorithms are timed against each other, where products are short enough for that.
const CONTENDERS: usize = 3;
const SHORT_PRODUCT: Duration = Duration::from_millis(5);

/// The engine's favourite stays unless another beats this share of its time by more than a launch takes.
/// Noise must not decide, because GPUs that pick differently cannot be compared bit for bit.
const CLEAR_WIN: f64 = 0.95;
const LAUNCH: Duration = Duration::from_micros(10);

/// A product with no more wrong words than this has a fault in one spot.
const FEW_WORDS: u64 = 8;

pub struct Tuned {
    /// The description of each lane's algorithm.
    pub algorithms: Vec<String>,
    pub per_product: Duration,
    pub generating: Duration,
    /// The batches that made the references in use, and any that showed a fault.
    pub outcomes: Vec<Outcome>,
}

/// A reference, and then rotated products compared with it.
struct Trial {
    algorithm: usize,
    reference: Outcome,
    rotated: Outcome,
}

impl Trial {
    fn is_clean(&self) -> bool {
        self.reference.mismatches + self.rotated.mismatches == 0
    }

    fn beats(&self, other: &Self) -> bool {
        self.rotated.per_product + LAUNCH < other.rotated.per_product.mul_f64(CLEAR_WIN)
    }

    fn signature(&self) -> ([u64; 2], u64) {
        (self.reference.evidence.digests, self.rotated.evidence.wrong_sum)
    }
}

struct Tuner<'a> {
    verifier: &'a mut Verifier,
    channel: &'a dyn Channel,
    /// Longer than a product takes on any healthy device.
    slowest_product: Duration,
    first_call: Duration,
    /// The algorithm of the latest trial, whose reference the engine holds.
    selected: usize,
}

pub fn tune(verifier: &mut Verifier, device: &Device, channel: &dyn Channel) -> Result<Tuned, Fault> {
    let problem = verifier.problem.clone();
    let unrated = if device.id.is_gpu() { 2e10 } else { 1e8 };
    let slowest_rate =
        device.peak.tflops.get(&problem.dtype).map_or(unrated, |peak| (peak * 1e12 / 200.0).max(unrated));
    let moving = |bytes: usize| Duration::from_secs_f64(bytes as f64 / if device.id.is_gpu() { 5e9 } else { 2e7 });

    channel.progress(Duration::from_secs(10) + moving(problem.operand_bytes()), "making the operands");
    let began = Instant::now();
    verifier.generate(0)?;
    verifier.batch(|_| Ok(()))?;
    let mut tuned =
        Tuned { algorithms: vec![], per_product: Duration::ZERO, generating: began.elapsed(), outcomes: vec![] };

    let touched = problem.replica_bytes() + problem.lanes[0].result_bytes;
    let slowest_product = Duration::from_secs_f64(problem.shape.flop() / slowest_rate) + moving(touched);
    let is_known = device.compute_capability.is_none_or(|capability| capability <= NEWEST_KNOWN);
    let first_call = if is_known { FIRST_CALL_IF_KNOWN } else { FIRST_CALL };
    let mut tuner = Tuner { verifier, channel, slowest_product, first_call, selected: 0 };
    for lane in 0..problem.lanes.len() {
        let Trial { algorithm, reference, rotated } = tuner.choose(lane)?;
        tuned.algorithms.push(tuner.verifier.engine.algorithms(lane).swap_remove(algorithm));
        tuned.per_product = tuned.per_product.max(rotated.per_product);
        tuned.outcomes.extend([reference, rotated]);
    }
    Ok(tuned)
}

impl Tuner<'_> {
    /// Leaves the chosen algorithm selected, and its reference kept. A trial with a mismatch is returned
    /// as it is, unless it shows nothing but an algorithm whose rounding depends on a row's position.
    fn choose(&mut self, lane: usize) -> Result<Trial, Fault> {
        let names = self.verifier.engine.algorithms(lane);
        let (mut sound, mut unsound) = (Vec::new(), Vec::new());
        for algorithm in 0..names.len() {
            let trial = self.trial(lane, algorithm)?;
            if trial.is_clean() {
                let enough = lane > 0 || trial.rotated.per_product > SHORT_PRODUCT || sound.len() + 1 == CONTENDERS;
                sound.push(trial);
                if enough {
                    break;
                }
            } else if self.only_rounds_differently(lane, &trial)? {
                unsound.push(trial);
            } else {
                return Ok(trial);
            }
        }
        if sound.is_empty() {
            return self.none_is_sound(unsound.pop().expect("there is an algorithm"));
        }
        for trial in unsound {
            let (name, finding) = (&names[trial.algorithm], trial.rotated.finding.unwrap_or_default());
            let note = format!("algorithm {name} rounds a row by its position, so another is used: {finding}");
            self.channel.emit(Output::Note(note));
        }
        self.fastest(lane, sound)
    }

    /// Clocks swing by several percent between trials, so a challenger must win again before it is taken.
    fn fastest(&mut self, lane: usize, mut sound: Vec<Trial>) -> Result<Trial, Fault> {
        let first = sound.remove(0);
        let Some(challenger) = sound.into_iter().min_by_key(|trial| trial.rotated.per_product) else {
            return if self.selected == first.algorithm { Ok(first) } else { self.trial(lane, first.algorithm) };
        };
        let favourite = self.trial(lane, first.algorithm)?;
        if !favourite.is_clean() || !challenger.beats(&first) || !challenger.beats(&favourite) {
            return Ok(favourite);
        }
        let rematch = self.trial(lane, challenger.algorithm)?;
        if !rematch.is_clean() || rematch.beats(&favourite) { Ok(rematch) } else { self.trial(lane, first.algorithm) }
    }

    fn trial(&mut self, lane: usize, algorithm: usize) -> Result<Trial, Fault> {
        self.selected = algorithm;
        let Self { verifier, channel, slowest_product, first_call, .. } = self;
        verifier.engine.select(lane, algorithm);
        verifier.rewind();
        channel.progress(*first_call + *slowest_product, "starting the first product");
        verifier.submit(|verifier| verifier.keep(lane))?;
        channel.progress(Duration::from_secs(10) + *slowest_product, "computing the first product");
        let reference = verifier.collect()?;
        // It must not depend on timing, so that a second trial is the same as the first.
        let count = if verifier.problem.shape.flop() < 2e12 { 3 } else { 1 };
        let limit = Duration::from_secs(5) + reference.per_product * 20 * count;
        channel.progress(limit, "proving that rotation keeps the bits");
        let rotated = verifier.batch(|verifier| verifier.products_in(lane, count.into()))?;
        Ok(Trial { algorithm, reference, rotated })
    }

    /// An algorithm gives the same differences every time. They are no larger than rounding, and at an
    /// ordinary size they are spread over whole tiles.
    fn only_rounds_differently(&mut self, lane: usize, trial: &Trial) -> Result<bool, Fault> {
        let small = trial.rotated.evidence.first.is_some_and(|first| self.verifier.is_rounding(&first));
        let evidence = &trial.rotated.evidence;
        let isolated = self.size_is_ordinary() && evidence.wrong_words <= FEW_WORDS * evidence.checked;
        Ok(small
            && !isolated
            && trial.reference.host_agrees
            && self.trial(lane, trial.algorithm)?.signature() == trial.signature())
    }

    fn size_is_ordinary(&self) -> bool {
        let shape = self.verifier.problem.shape;
        [shape.m, shape.n, shape.k].iter().all(|side| side.is_multiple_of(16))
    }

    /// At ordinary sizes, unsplit algorithms treat all rows alike. If none does, it is the device that
    /// does not. At odd sizes that cannot be told.
    fn none_is_sound(&self, last: Trial) -> Result<Trial, Fault> {
        let shape = self.verifier.problem.shape;
        if self.size_is_ordinary() {
            return Ok(last);
        }
        Err(Fault::untestable(format!(
            "at {shape}, every algorithm's result depends on the order of the rows, so a fault cannot be told from \
             rounding. Use a `size` whose sides are multiples of 16. The difference was in {}",
            last.rotated.finding.unwrap_or_default()
        )))
    }
}
