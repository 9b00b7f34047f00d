//! Compares the warps' results, and keeps each SM's record.

use std::collections::{BTreeMap, BTreeSet};

use super::Unit;
use crate::device::cores::{Circuit, Outcome, Task};
use crate::model::DeviceId;
use crate::steps::trials::median;

/// Beyond this many, faulty units are counted and not described.
const DESCRIBED: usize = 12;

/// One task's results, held against the right answer.
pub(super) struct Comparison {
    pub task: Task,
    pub outcomes: Vec<Outcome>,
    /// The host's digest where there is one, and otherwise the commonest.
    pub answer: u64,
    pub by_host: bool,
}

impl Comparison {
    pub fn new(task: Task, expected: Option<u64>, outcomes: Vec<Outcome>) -> Self {
        let answer = expected.unwrap_or_else(|| {
            let mut digests: Vec<_> =
                outcomes.iter().filter(|warp| warp.sm.is_some()).map(|warp| warp.digest).collect();
            digests.sort_unstable();
            digests.chunk_by(u64::eq).max_by_key(|same| same.len()).map_or(0, |same| same[0])
        });
        Self { task, outcomes, answer, by_host: expected.is_some() }
    }

    pub fn wrong(&self) -> impl Iterator<Item = &Outcome> {
        self.outcomes.iter().filter(|warp| warp.digest != self.answer || warp.sm.is_none())
    }

    /// The SMs that went wrong, each as `gpu3, SM 71, tensor` and with the evidence. A fault in all of them is one.
    pub fn faults(&self, device: DeviceId) -> Vec<(String, String)> {
        let mut by_sm = BTreeMap::<_, Vec<_>>::new();
        self.wrong().for_each(|warp| by_sm.entry(warp.sm).or_default().push(warp.digest));
        let Task { circuit, seed, .. } = self.task;
        let describe = |place: String, digests: &[u64]| {
            let part = format!("{device}, {place}, {}", Unit::of(circuit));
            let source = if self.by_host { "the host computes" } else { "the others agree on" };
            let warps = if digests.len() == 1 { "warp" } else { "warps" };
            let evidence = format!(
                "{} {warps} wrong in {circuit} with seed {seed:#x}: digest {:#018x}, where {source} {:#018x}",
                digests.len(),
                digests[0],
                self.answer
            );
            (part, evidence)
        };
        if by_sm.len() > 1 && self.wrong().count() == self.outcomes.len() {
            return vec![describe("every SM".into(), &by_sm.into_values().flatten().collect::<Vec<_>>())];
        }
        let place = |sm: Option<u32>| sm.map_or("an SM that left no result".into(), |sm| format!("SM {sm}"));
        by_sm.into_iter().map(|(sm, digests)| describe(place(sm), &digests)).collect()
    }
}

#[derive(Default)]
pub(super) struct Census {
    /// For each SM and circuit: the time that it took, and the time that the median SM took for the same tasks.
    times: BTreeMap<u32, BTreeMap<Circuit, (f64, f64)>>,
    faulty: BTreeSet<u32>,
    /// The first evidence against each part.
    pub findings: Vec<(String, String)>,
}

impl Census {
    pub fn add(&mut self, device: DeviceId, comparison: &Comparison) {
        let mut longest = BTreeMap::new();
        for (sm, time) in comparison.outcomes.iter().filter_map(|warp| Some((warp.sm?, warp.nanoseconds))) {
            longest.entry(sm).and_modify(|longest| *longest = time.max(*longest)).or_insert(time);
        }
        let usual = median(longest.values().copied()).unwrap_or(0);
        for (sm, own) in longest {
            let times = self.times.entry(sm).or_default().entry(comparison.task.circuit).or_default();
            *times = (times.0 + own as f64, times.1 + usual as f64);
        }
        self.faulty.extend(comparison.wrong().filter_map(|warp| warp.sm));
        for (part, evidence) in comparison.faults(device) {
            if self.findings.len() < DESCRIBED && self.findings.iter().all(|(known, _)| *known != part) {
                self.findings.push((part, evidence));
            }
        }
    }

    pub fn faulty_sms(&self) -> usize {
        self.faulty.len()
    }

    /// The SMs that have run this many circuits.
    pub fn tested(&self, circuits: usize) -> Vec<u32> {
        self.times.iter().filter(|(_, run)| run.len() == circuits).map(|(sm, _)| *sm).collect()
    }

    /// The SM and circuit that lag furthest behind the median, and their speed as a percentage of it.
    pub fn slowest(&self) -> Option<(u32, Circuit, f64)> {
        let all =
            self.times.iter().flat_map(|(&sm, run)| run.iter().map(move |(&circuit, &times)| (sm, circuit, times)));
        let speeds = all
            .filter(|(.., (own, _))| *own > 0.0)
            .map(|(sm, circuit, (own, usual))| (sm, circuit, 100.0 * usual / own));
        speeds.min_by(|a, b| a.2.total_cmp(&b.2))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const GPU: DeviceId = DeviceId::Gpu(3);

    fn compare(circuit: Circuit, expected: Option<u64>, warps: &[(Option<u32>, u64, u64)]) -> Comparison {
        let outcomes = warps.iter().map(|&(sm, digest, nanoseconds)| Outcome { sm, digest, nanoseconds }).collect();
        Comparison::new(Task::new(circuit, 1, 8, false), expected, outcomes)
    }

    fn parts(comparison: &Comparison) -> Vec<String> {
        comparison.faults(GPU).into_iter().map(|(part, _)| part).collect()
    }

    #[test]
    fn the_odd_one_out_is_named_though_it_comes_first() {
        let comparison = compare(Circuit::Bf16, None, &[(Some(71), 9, 1), (Some(0), 7, 1), (Some(130), 7, 1)]);
        assert_eq!(parts(&comparison), ["gpu3, SM 71, tensor"]);
    }

    #[test]
    fn agreement_does_not_outvote_the_host() {
        let comparison = compare(Circuit::Fp64, Some(1), &[(Some(0), 7, 1), (Some(1), 7, 1)]);
        assert_eq!(parts(&comparison), ["gpu3, every SM, fp64"]);
    }

    #[test]
    fn warps_that_never_ran_are_wrong_though_they_agree() {
        assert_eq!(compare(Circuit::Sfu, None, &[(None, 0, 0), (None, 0, 0)]).wrong().count(), 2);
    }

    #[test]
    fn an_sm_is_tested_once_it_has_run_every_circuit_and_is_timed_against_the_median() {
        let mut census = Census::default();
        census.add(GPU, &compare(Circuit::Fp32, Some(7), &[(Some(0), 7, 100), (Some(2), 7, 100), (Some(9), 7, 400)]));
        census.add(GPU, &compare(Circuit::Sfu, None, &[(Some(0), 7, 50), (Some(9), 7, 50), (Some(9), 7, 50)]));
        assert_eq!(census.tested(2), [0, 9]);
        assert_eq!(census.slowest(), Some((9, Circuit::Fp32, 25.0)));
        assert_eq!(census.faulty_sms(), 0);
    }
}
