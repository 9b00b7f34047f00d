//! GPUs that did the same work must get the same bits.

use std::collections::BTreeMap;

use indexmap::IndexMap;

use crate::model::{Cause, DeviceId, Status, Verdict};

/// Results that wait for slower devices. Older ones are settled among those that sent them.
const PENDING: usize = 4096;

#[derive(Default)]
pub struct Agreement {
    pending: IndexMap<String, Vec<(DeviceId, u64)>>,
    tally: BTreeMap<DeviceId, Tally>,
}

#[derive(Default)]
struct Tally {
    compared: u64,
    /// The first result on which most devices agreed against this one.
    outvoted: Option<String>,
    /// The first result that differed from each other device's, with no majority to say which is right.
    ties: BTreeMap<DeviceId, String>,
}

impl Agreement {
    pub fn add(&mut self, device: DeviceId, key: String, digest: u64) {
        let digests = self.pending.entry(key).or_default();
        if !digests.contains(&(device, digest)) {
            digests.push((device, digest));
        }
        if self.pending.len() > PENDING {
            self.settle(PENDING / 2);
        }
    }

    fn settle(&mut self, oldest: usize) {
        for (key, mut digests) in self.pending.drain(..oldest).filter(|(_, digests)| digests.len() > 1) {
            digests.sort();
            let votes = |digest: u64| digests.iter().filter(|other| other.1 == digest).count();
            let majority = digests.iter().map(|entry| entry.1).find(|&digest| 2 * votes(digest) > digests.len());
            for &(device, digest) in &digests {
                let tally = self.tally.entry(device).or_default();
                tally.compared += 1;
                let others = || digests.iter().filter(|other| other.1 != digest).map(|other| other.0);
                let how = || {
                    let others = Vec::from_iter(others().map(|other| other.to_string()));
                    format!("its result differs from that of {}, for {key}", others.join(", "))
                };
                match majority {
                    Some(agreed) if agreed == digest => {}
                    Some(_) => _ = tally.outvoted.get_or_insert_with(how),
                    None => others().for_each(|other| _ = tally.ties.entry(other).or_insert_with(how)),
                }
            }
        }
    }

    /// A verdict for each device that had another to be compared with. In a tie none passes, unless the other
    /// side was outvoted on another result: devices do not all reach the same number of operand sets.
    pub fn verdicts(&mut self) -> Vec<Verdict> {
        self.settle(self.pending.len());
        let verdict = |(&device, tally): (_, &Tally)| {
            let open_tie = tally.ties.iter().find(|(other, _)| self.tally[other].outvoted.is_none());
            let (status, message) = match tally.outvoted.as_ref().or(open_tie.map(|(_, how)| how)) {
                Some(how) => (Status::Fail, how.clone()),
                None => (Status::Pass, format!("results compared bit for bit: {}", tally.compared)),
            };
            Verdict::new(device, "agrees with the other GPUs", status, message).blame(Cause::Gpu)
        };
        self.tally.iter().map(verdict).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn statuses(digests: &[u64]) -> Vec<Status> {
        let mut agreement = Agreement::default();
        for (index, &digest) in digests.iter().enumerate() {
            agreement.add(DeviceId::Gpu(index as u32), "set 1".into(), digest);
        }
        // An early disagreement outlives the keys that push it out.
        (0..2 * PENDING).for_each(|set| agreement.add(DeviceId::Gpu(0), format!("later {set}"), 0));
        agreement.verdicts().iter().map(|verdict| verdict.status).collect()
    }

    #[test]
    fn the_minority_fails_and_a_tie_fails_all() {
        assert_eq!(statuses(&[7, 8, 7]), [Status::Pass, Status::Fail, Status::Pass]);
        assert_eq!(statuses(&[7, 8]), [Status::Fail, Status::Fail]);
        assert_eq!(statuses(&[7]), []);
    }

    #[test]
    fn a_tie_with_a_gpu_that_was_outvoted_is_held_against_that_one_alone() {
        let mut agreement = Agreement::default();
        for (gpu, set, digest) in [(0, "1", 7), (1, "1", 8), (2, "1", 7), (1, "2", 5), (2, "2", 6)] {
            agreement.add(DeviceId::Gpu(gpu), set.into(), digest);
        }
        let statuses = Vec::from_iter(agreement.verdicts().iter().map(|verdict| verdict.status));
        assert_eq!(statuses, [Status::Pass, Status::Fail, Status::Pass]);
    }
}
