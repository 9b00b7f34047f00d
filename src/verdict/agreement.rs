//! GPUs that did the same work must get the same bits.

use std::collections::BTreeMap;

use indexmap::IndexMap;

use crate::model::{Cause, DeviceId, Status, Verdict};

/// Results that wait for slower devices. Older ones are settled among those that sent them.
const PENDING: usize = 4096;

#[derive(Default)]
pub struct Agreement {
    pending: IndexMap<String, Vec<(DeviceId, u64)>>,
    /// For each device, how many results were compared, and its first disagreement.
    tally: BTreeMap<DeviceId, (u64, Option<String>)>,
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
            digests.sort_unstable();
            for &(device, digest) in &digests {
                let (compared, disagreement) = self.tally.entry(device).or_default();
                *compared += 1;
                let others: Vec<_> =
                    digests.iter().filter(|other| other.1 != digest).map(|other| other.0.to_string()).collect();
                // With no majority there is no telling which is right, so none passes.
                if 2 * others.len() >= digests.len() {
                    disagreement.get_or_insert_with(|| {
                        format!("its result differs from that of {}, for {key}", others.join(", "))
                    });
                }
            }
        }
    }

    /// A verdict for each device that had another to be compared with.
    pub fn verdicts(&mut self) -> Vec<Verdict> {
        self.settle(self.pending.len());
        let verdict = |(&device, (compared, disagreement)): (_, &(u64, Option<String>))| {
            let (status, message) = match disagreement {
                Some(how) => (Status::Fail, how.clone()),
                None => (Status::Pass, format!("{compared} results were compared bit for bit")),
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
}
