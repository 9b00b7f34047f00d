//! Keeps the device loaded for the step's time, steadily or in pulses, and measures it.

use std::thread;
use std::time::{Duration, Instant};

use super::ledger::Ledger;
use super::throughput::Throughput;
use super::tuning::Tuned;
use super::verifier::Verifier;
use super::{Params, patience};
use crate::model::{Fault, Num, Reading, Span};
use crate::steps::{Channel, Output};

const BATCH: Duration = Duration::from_millis(100);

/// Operands change this often, once they have served enough products to make up for generating them.
const SET_TIME: Duration = Duration::from_millis(500);
const SET_PRODUCTS: u64 = 16;

pub struct Burn<'a> {
    verifier: Verifier,
    ledger: Ledger<'a>,
    channel: &'a dyn Channel,
    pulse: Option<Duration>,
    /// When the barrier opened. Pulses count from it, which keeps all devices in step.
    origin: Instant,
    per_product: Duration,
    generating: Duration,
    set_time: Duration,
    set_began: Instant,
    set_products: u64,
    /// Time spent in the search for a bad SM, which must not also make the GPU look slow.
    searching: Duration,
    /// Absent during warm-up.
    throughput: Option<Throughput>,
}

impl<'a> Burn<'a> {
    /// Waits for the step's other devices.
    pub fn start(
        params: &Params,
        tuned: &Tuned,
        verifier: Verifier,
        ledger: Ledger<'a>,
        channel: &'a dyn Channel,
    ) -> Self {
        let origin = channel.barrier();
        Self {
            verifier,
            ledger,
            channel,
            pulse: params.pulse.map(|period| period.0),
            origin,
            per_product: tuned.per_product,
            generating: tuned.generating,
            set_time: params.duration.finite().map_or(SET_TIME, |length| SET_TIME.min(length / 4)),
            set_began: origin,
            set_products: 0,
            searching: Duration::ZERO,
            throughput: None,
        }
    }

    pub fn run(mut self, warmup: Duration, length: Option<Duration>) -> Result<(), Fault> {
        if !warmup.is_zero() {
            self.run_until(self.origin.checked_add(warmup))?;
        }
        self.channel.emit(Output::Measuring { length });
        (self.throughput, self.searching) = (Some(Throughput::default()), Duration::ZERO);
        let began = Instant::now();
        let ended = self.run_until(length.and_then(|length| began.checked_add(length)));
        // What was measured before a fault still stands.
        self.finish(began.elapsed() - self.searching);
        ended
    }

    /// However little time there is, it does one product, unless it is told to stop.
    fn run_until(&mut self, end: Option<Instant>) -> Result<(), Fault> {
        let Some(period) = self.pulse else { return self.load(end) };
        let capped = |moment: Instant| end.map_or(moment, |end| end.min(moment));
        let mut loaded = false;
        while !self.channel.stopping() {
            let now = Instant::now();
            if loaded && end.is_some_and(|end| now >= end) {
                break;
            }
            let phase = Duration::from_nanos_u128((now - self.origin).as_nanos() % period.as_nanos());
            if phase < period / 2 {
                self.load(Some(capped(now + (period / 2 - phase))))?;
                loaded = true;
            }
            let next = now + (period - phase);
            self.rest(if loaded { capped(next) } else { next });
        }
        Ok(())
    }

    fn rest(&self, until: Instant) {
        while let Some(left) = until.checked_duration_since(Instant::now()).filter(|_| !self.channel.stopping()) {
            self.channel.progress(patience(BATCH), "resting between pulses");
            thread::sleep(left.min(BATCH));
        }
    }

    /// Keeps a batch queued behind the running one, so that the device never waits for the host.
    fn load(&mut self, end: Option<Instant>) -> Result<(), Fault> {
        let mut least = 1;
        loop {
            let backlog = self.time_for(self.verifier.outstanding_products());
            let room = end.map_or(BATCH, |end| end.saturating_duration_since(Instant::now() + backlog).min(BATCH));
            let fitting = room.div_duration_f64(self.per_product).round() as u64;
            let count = fitting.max(if room == BATCH { 1 } else { least });
            let batches = self.verifier.outstanding_batches();
            // A long product queued behind another would only delay an interrupt.
            let has_place = batches == 0 || (batches == 1 && backlog < 10 * BATCH);
            if batches == 0 && self.ledger.should_locate() {
                let began = Instant::now();
                self.ledger.locate();
                self.searching = began.elapsed();
            } else if count > 0 && has_place && !self.ledger.should_locate() && !self.channel.stopping() {
                self.submit(count, backlog)?;
                least = 0;
            } else if batches > 0 {
                self.collect(backlog)?;
            } else {
                return Ok(());
            }
        }
    }

    fn time_for(&self, products: u64) -> Duration {
        self.per_product.mul_f64(products as f64)
    }

    fn submit(&mut self, count: u64, backlog: Duration) -> Result<(), Fault> {
        let opening = 2 * self.verifier.problem.lanes.len() as u64;
        let served = self.set_products >= SET_PRODUCTS * self.verifier.problem.replicas as u64;
        let renew = served && self.set_began.elapsed() >= self.set_time.max(self.generating);
        let count = if renew { count.max(opening) } else { count };
        self.channel.progress(patience(backlog + self.time_for(count) + self.generating), "multiplying matrices");
        if renew {
            self.verifier.generate(self.verifier.set_number() + 1)?;
            (self.set_began, self.set_products) = (Instant::now(), 0);
        }
        self.set_products += count;
        self.verifier.submit(|verifier| match renew {
            true => verifier.keep_all().and_then(|()| verifier.products(count - opening)),
            false => verifier.products(count),
        })
    }

    fn collect(&mut self, backlog: Duration) -> Result<(), Fault> {
        self.channel.progress(patience(backlog + self.generating), "multiplying matrices");
        let outcome = self.verifier.collect()?;
        self.ledger.enter(&outcome);
        self.per_product = outcome.per_product;
        if let Some(throughput) = &mut self.throughput {
            let products = outcome.evidence.checked;
            self.ledger.count(products);
            let flop = products as f64 * self.verifier.problem.shape.flop();
            if let Some(tflops) = throughput.add(flop, outcome.evidence.elapsed) {
                self.send(tflops);
                self.ledger.send_totals();
            }
        }
        Ok(())
    }

    fn send(&self, tflops: f64) {
        self.channel.emit(Output::Values { metric: "tflops".into(), values: vec![Num(tflops)] });
    }

    fn finish(&mut self, measured: Duration) {
        let (mut throughput, products) = (self.throughput.take().unwrap_or_default(), self.ledger.products());
        if products == 0 {
            return;
        }
        throughput.finish().into_iter().for_each(|tflops| self.send(tflops));
        self.ledger.send_totals();
        self.channel.scalar("products_per_s", products as f64 / measured.as_secs_f64());
        let too_short = || Reading::Absent("the step was too short to show a trend".into());
        let reading = throughput.droop_pct().map_or_else(too_short, Reading::from);
        self.channel.emit(Output::Scalar { metric: "droop_pct".into(), reading });

        let replicas = self.verifier.problem.replicas as u64;
        if products < replicas {
            let note =
                format!("the products reached only {}% of `memory`: give them longer", 100 * products / replicas);
            self.channel.emit(Output::Note(note));
        }
        if let Some(period) = self.pulse.filter(|&period| self.per_product > period / 4) {
            self.channel.emit(Output::Note(format!(
                "a product takes {:.1?}, which blurs a pulse of {}: use a smaller `size` or a longer `pulse`",
                self.per_product,
                Span(period)
            )));
        }
    }
}
