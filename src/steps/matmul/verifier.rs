//! Numbers and rotates the products, and turns an engine's evidence into mismatches. Set-up, the burn and
//! planting all go through it.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use crate::device::matmul::{BANKS, Difference, Engine, Evidence, Format, LONGEST_RUN, OperandSet, Problem, Run};
use crate::model::{Fault, Num};

/// Where there are two output formats, one product in this many has the wider.
const ROUND: u64 = 16;

/// Odd, so that each bank sees every start.
const RUN_STARTS: u64 = 15;

/// What one batch came to.
pub struct Outcome {
    pub evidence: Evidence,
    pub set: OperandSet,
    /// The lanes that got a new reference.
    pub kept: Vec<usize>,
    /// Products that differ from their reference, and references that the host refuses.
    pub mismatches: u64,
    /// Describes the first of them.
    pub finding: Option<String>,
    pub host_agrees: bool,
    /// How long a product took, on the device or to issue, whichever is longer.
    pub per_product: Duration,
}

struct Batch {
    set: OperandSet,
    /// Each new reference's lane and product number.
    kept: Vec<(usize, u64)>,
    first_product: u64,
    products: u64,
    began: Instant,
    issuing: Duration,
}

/// The output places of one lane.
struct Places {
    next_bank: usize,
    /// For each bank, the rotation of the product that each place last held.
    held: [Vec<Option<usize>>; BANKS],
}

pub struct Verifier {
    pub engine: Box<dyn Engine>,
    pub problem: Problem,
    seed: u64,
    set: OperandSet,
    next_product: u64,
    /// The rotation of the latest product.
    rotation: usize,
    places: Vec<Places>,
    outstanding: VecDeque<Batch>,
}

impl Verifier {
    /// Call `generate` before the first batch.
    pub fn new(problem: Problem, engine: Box<dyn Engine>, seed: u64) -> Self {
        let places = problem.lanes.iter().map(|lane| vec![None; lane.longest_run]);
        let places = places.map(|held| Places { next_bank: 0, held: [held.clone(), held] }).collect();
        let set = OperandSet::new(problem.operand, seed, 0);
        Self { engine, problem, seed, set, next_product: 0, rotation: 0, places, outstanding: VecDeque::new() }
    }

    pub fn set_number(&self) -> u64 {
        self.set.number
    }

    pub fn outstanding_batches(&self) -> usize {
        self.outstanding.len()
    }

    pub fn outstanding_products(&self) -> u64 {
        self.outstanding.iter().map(|batch| batch.products).sum()
    }

    /// Changes the operands. The next batch must start with `keep_all`.
    pub fn generate(&mut self, set_number: u64) -> Result<(), Fault> {
        self.set = OperandSet::new(self.problem.operand, self.seed, set_number);
        self.engine.generate(&self.set)
    }

    /// Issues the products that `fill` asks for, as one batch.
    pub fn submit(&mut self, fill: impl FnOnce(&mut Self) -> Result<(), Fault>) -> Result<(), Fault> {
        let (set, first_product, began) = (self.set, self.next_product, Instant::now());
        self.outstanding.push_back(Batch {
            set,
            kept: vec![],
            first_product,
            products: 0,
            began,
            issuing: Duration::ZERO,
        });
        self.engine.begin()?;
        fill(self)?;
        let batch = self.outstanding.back_mut().expect("it was just added");
        (batch.products, batch.issuing) = (self.next_product - batch.first_product, batch.began.elapsed());
        self.engine.end()
    }

    /// Issues one batch and waits for it.
    pub fn batch(&mut self, fill: impl FnOnce(&mut Self) -> Result<(), Fault>) -> Result<Outcome, Fault> {
        self.submit(fill)?;
        self.collect()
    }

    /// The next product, as a lane's new reference.
    pub fn reference_run(&mut self, lane: usize) -> Run {
        self.next_product += 1;
        Run { lane, bank: None, first: self.next_product - 1, count: 1, rotation: 0 }
    }

    /// The next products. A lone one is never unrotated, and none goes where the same rotation already
    /// lies, because a write that was skipped there would look right.
    pub fn next_run(&mut self, lane: usize, count: usize) -> Run {
        let (problem, places) = (&self.problem, &mut self.places[lane]);
        let bank = places.next_bank;
        if count == LONGEST_RUN {
            // The smallest products come in these runs. They start in few ways, so that an engine can replay them.
            self.rotation = (self.next_product / ROUND % RUN_STARTS * ROUND) as usize * problem.rotation_step;
        }
        let mut run = Run { lane, bank: Some(bank), first: self.next_product, count, rotation: self.rotation };
        let stale = |run: &Run| (0..count).any(|place| places.held[bank][place] == Some(problem.rotation(run, place)));
        // At most `LONGEST_RUN` rotations are stale, and there are more rows than that.
        run.rotation = problem.rotation(&run, 1);
        while stale(&run) || (count == 1 && run.rotation == 0) {
            run.rotation = problem.rotation(&run, 1);
        }
        for place in 0..count {
            self.rotation = problem.rotation(&run, place);
            places.held[bank][place] = Some(self.rotation);
        }
        places.next_bank = (bank + 1) % BANKS;
        self.next_product += count as u64;
        run
    }

    /// Forgets what the outputs hold, so that the same products can be asked for again.
    pub fn rewind(&mut self) {
        self.rotation = 0;
        self.places.iter_mut().flat_map(|places| &mut places.held).for_each(|held| held.fill(None));
    }

    /// Checks a run that has been multiplied, or keeps it if it is a reference.
    pub fn verify(&mut self, run: &Run) -> Result<(), Fault> {
        if run.bank.is_some() {
            return self.engine.check(run);
        }
        self.outstanding.back_mut().expect("a batch is open").kept.push((run.lane, run.first));
        self.engine.keep(run.lane, &self.set.samples(&self.problem))
    }

    fn compute(&mut self, run: &Run) -> Result<(), Fault> {
        self.engine.multiply(run)?;
        self.verify(run)
    }

    pub fn keep(&mut self, lane: usize) -> Result<(), Fault> {
        let run = self.reference_run(lane);
        self.compute(&run)
    }

    /// Makes each lane's reference, and one product to compare with it.
    pub fn keep_all(&mut self) -> Result<(), Fault> {
        (0..self.problem.lanes.len()).try_for_each(|lane| self.keep(lane).and_then(|()| self.products_in(lane, 1)))
    }

    pub fn products_in(&mut self, lane: usize, count: u64) -> Result<(), Fault> {
        let longest = self.problem.lanes[lane].longest_run;
        (0..count as usize).step_by(longest).try_for_each(|done| {
            let run = self.next_run(lane, longest.min(count as usize - done));
            self.compute(&run)
        })
    }

    /// Issues `count` products, shared between the lanes.
    pub fn products(&mut self, count: u64) -> Result<(), Fault> {
        if self.problem.lanes.len() == 1 {
            return self.products_in(0, count);
        }
        let end = self.next_product + count;
        while self.next_product < end {
            match self.next_product % ROUND {
                0 => self.products_in(1, 1),
                at => self.products_in(0, (ROUND - at).min(end - self.next_product)),
            }?;
        }
        Ok(())
    }

    /// Waits for the oldest batch, and checks its references on the host while the next one runs.
    pub fn collect(&mut self) -> Result<Outcome, Fault> {
        let evidence = self.engine.collect()?;
        let Batch { set, kept, products, issuing, .. } = self.outstanding.pop_front().expect("a batch is outstanding");
        if evidence.checked != products {
            let checked = evidence.checked;
            return Err(Fault::unresponsive(format!(
                "the device was given {products} products, and checked {checked}"
            )));
        }
        let refused = self.refused_references(&set, &kept, &evidence);
        let differing = evidence.first.map(|difference| self.describe(&set, &difference));
        Ok(Outcome {
            set,
            kept: kept.iter().map(|&(lane, _)| lane).collect(),
            mismatches: evidence.wrong_products.max(differing.is_some().into()) + refused.len() as u64,
            host_agrees: refused.is_empty(),
            finding: refused.into_iter().next().or(differing),
            per_product: evidence.elapsed.max(issuing).div_f64(products.max(1) as f64).max(Duration::from_nanos(100)),
            evidence,
        })
    }

    fn refused_references(&self, set: &OperandSet, kept: &[(usize, u64)], evidence: &Evidence) -> Vec<String> {
        if kept.is_empty() {
            return Vec::new();
        }
        let samples = set.samples(&self.problem);
        let exact = set.exact(&self.problem, &samples.rows, &samples.columns);
        let refusal = |&(lane, product): &(usize, u64)| {
            let format = self.problem.lanes[lane].format;
            let (exact, &got) =
                exact.iter().zip(&evidence.samples[lane]).find(|(exact, got)| !exact.allows(format, **got))?;
            Some(format!(
                "{}: row {}, column {} is {}, but the host computes {} ± {}",
                self.name(set, product, format),
                exact.row,
                exact.column,
                show(format, got),
                Num(exact.value),
                Num(exact.tolerance(format))
            ))
        };
        kept.iter().filter_map(refusal).collect()
    }

    /// The first element that differs: its column, and its bits in the product and in the reference.
    fn element(&self, difference: &Difference) -> (usize, [u64; 2]) {
        let format = self.problem.lanes[difference.lane].format;
        let index = (difference.got ^ difference.expected).trailing_zeros() % 64 / format.bits();
        let column = difference.offset / format.bytes() + index as usize;
        (column, [difference.got, difference.expected].map(|word| word >> (index * format.bits())))
    }

    /// Whether both sides of a difference are results that rounding could give.
    pub fn is_rounding(&self, difference: &Difference) -> bool {
        let (column, elements) = self.element(difference);
        let exact = self.set.exact(&self.problem, &[difference.row], &[column])[0];
        let format = self.problem.lanes[difference.lane].format;
        difference.got != difference.expected && elements.iter().all(|&element| exact.allows(format, element))
    }

    fn describe(&self, set: &OperandSet, difference: &Difference) -> String {
        let format = self.problem.lanes[difference.lane].format;
        let (column, [got, expected]) = self.element(difference);
        let (name, row) = (self.name(set, difference.product, format), difference.output_row);
        if difference.got == difference.expected {
            return format!("{name}: row {row} did not match its digest, but read correctly the second time");
        }
        format!(
            "{name}: row {row}, column {column} is {}, but the set's first result has {} there (its row {})",
            show(format, got),
            show(format, expected),
            difference.row
        )
    }

    fn name(&self, set: &OperandSet, product: u64, output: Format) -> String {
        let Problem { dtype, shape, .. } = self.problem;
        format!(
            "product {product} ({dtype} {shape} to {}, seed {}, operand set {})",
            output.name(),
            self.seed,
            set.number
        )
    }
}

fn show(format: Format, word: u64) -> String {
    format!("{:#0width$x} ({})", format.element(word), Num(format.value(word)), width = 2 + 2 * format.bytes())
}
