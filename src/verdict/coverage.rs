//! What a run says nothing about.

use std::collections::HashSet;

use crate::model::{Backend, Machine};
use crate::steps::{Kind, Work};

/// What has run.
#[derive(Default)]
pub struct Coverage {
    kinds: HashSet<Kind>,
    /// The most GPUs that have each copied to all the others.
    paired: usize,
}

impl Coverage {
    pub fn add(&mut self, work: &Work, devices: usize) {
        self.kinds.insert(work.kind());
        if let Work::Bandwidth(params) = work
            && params.neighbours.is_none_or(|count| count as usize + 1 >= devices)
        {
            self.paired = self.paired.max(devices);
        }
    }

    /// Lists the parts that were left out. A run with no load makes no claim to limit.
    pub fn untested(&self, machine: &Machine) -> Vec<String> {
        let (ran, gpus) = (&self.kinds, machine.devices.len());
        if machine.backend != Some(Backend::Cuda) || !ran.iter().any(|kind| kind.spec().loads) {
            return Vec::new();
        }
        let lacks = |kinds: &[Kind]| !kinds.iter().any(|kind| ran.contains(kind));
        [
            (lacks(&[Kind::Matmul]), "sustained throughput"),
            (lacks(&[Kind::Cores]), "each SM on its own"),
            (lacks(&[Kind::Memory]), "memory patterns"),
            (lacks(&[Kind::Bandwidth, Kind::Pipeline]), "the host link"),
            (lacks(&[Kind::Bandwidth]) && gpus > 1, "links between GPUs"),
            (!lacks(&[Kind::Bandwidth]) && self.paired < gpus, "some of the links between GPUs"),
            (lacks(&[Kind::Health]), "remapped rows and retired pages"),
            (true, "the network between nodes"),
            (true, "Xids from before the run"),
        ]
        .into_iter()
        .filter(|(left_out, _)| *left_out)
        .map(|(_, part)| part.into())
        .collect()
    }
}
