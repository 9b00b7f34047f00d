//! Tells the executor what was verified, what was wrong, and what other GPUs must agree with.

use indexmap::IndexMap;

use super::verifier::{Outcome, Verifier};
use crate::model::{Bytes, Cause, Detail};
use crate::steps::{Channel, Job, Output, cores};

/// Later mismatches are only counted.
const MOST_FINDINGS: usize = 3;

pub struct Ledger<'a> {
    job: &'a Job,
    channel: &'a dyn Channel,
    /// For each lane, everything but the operand set that may rightly change the bits of its results.
    keys: Vec<String>,
    products: u64,
    mismatches: u64,
    findings: usize,
    located: bool,
}

impl<'a> Ledger<'a> {
    /// Also sends the settings that set-up arrived at.
    pub fn new(job: &'a Job, channel: &'a dyn Channel, verifier: &Verifier, algorithms: &[String], seed: u64) -> Self {
        let (problem, device) = (&verifier.problem, &job.device);
        let (library, version) = verifier.engine.library();
        let mut settings = IndexMap::from([
            ("seed".into(), seed.to_string()),
            ("size".into(), problem.shape.to_string()),
            ("dtype".into(), problem.dtype.to_string()),
            ("memory".into(), Bytes::from_mib(problem.bytes().div_ceil(1 << 20)).to_string()),
            (library.into(), version.clone()),
        ]);
        settings.extend(["algorithm", "algorithm_fp32_output"].map(String::from).into_iter().zip(algorithms.to_vec()));
        channel.emit(Output::Detail(Detail::Settings(settings)));
        let keys = problem.lanes.iter().zip(algorithms).map(|(lane, algorithm)| {
            let (dtype, shape, output) = (problem.dtype, problem.shape, lane.format.name());
            let (model, sms) = (&device.name, device.sm_count.unwrap_or(0));
            format!("{dtype} {shape} to {output} on {model} ({sms} SMs, {library} {version}, {algorithm}), seed {seed}")
        });
        Self { job, channel, keys: keys.collect(), products: 0, mismatches: 0, findings: 0, located: false }
    }

    /// Enters a batch's mismatches and fingerprints. Those of set-up and warm-up count too.
    pub fn enter(&mut self, outcome: &Outcome) {
        if let Some(text) = &outcome.finding {
            self.mismatches += outcome.mismatches;
            self.channel.scalar("mismatches", self.mismatches as f64);
            if self.findings < MOST_FINDINGS {
                self.findings += 1;
                self.explain(text.clone());
            }
        }
        let set = outcome.set.number;
        if self.job.devices.len() > 1 && self.job.planting.is_none() && is_fingerprinted(set) {
            for &lane in &outcome.kept {
                let key = format!("{}, operand set {set}", self.keys[lane]);
                self.channel.emit(Output::Fingerprint { key, digest: outcome.evidence.digests[lane] });
            }
        }
    }

    pub fn count(&mut self, products: u64) {
        self.products += products;
    }

    pub fn products(&self) -> u64 {
        self.products
    }

    pub fn send_totals(&self) {
        self.channel.emit(Output::Verified { count: self.products, what: "products".into() });
        self.channel.scalar("products", self.products as f64);
        self.channel.scalar("mismatches", self.mismatches as f64);
    }

    /// Whether a GPU has gone wrong, and its SMs have not been searched yet.
    pub fn should_locate(&self) -> bool {
        self.mismatches > 0 && !self.located && self.job.device.id.is_gpu()
    }

    pub fn locate(&mut self) {
        self.located = true;
        self.explain(cores::locate(self.job, self.channel));
    }

    fn explain(&self, text: String) {
        let cause = if self.job.device.id.is_gpu() { Cause::Gpu } else { Cause::Host };
        self.channel.emit(Output::Finding { metric: "mismatches".into(), text, cause: Some(cause) });
    }
}

/// The first 64 sets, then 32 in each doubling: the executor keeps every key, and a burn may last weeks.
fn is_fingerprinted(set: u64) -> bool {
    set < 64 || set.trailing_zeros() + 5 >= set.ilog2()
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_week_of_operand_sets_gives_few_fingerprints_and_some_late_ones() {
        let sent: Vec<_> = (0..1_300_000).filter(|&set| super::is_fingerprinted(set)).collect();
        assert!(sent.len() < 600 && sent[sent.len() - 1] > 1_250_000, "{sent:?}");
    }
}
