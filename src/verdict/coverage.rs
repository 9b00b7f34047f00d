//! What a run says nothing about.

use std::collections::HashSet;

use crate::model::{Backend, Machine};
use crate::steps::Kind;

/// Lists the parts that the kinds which ran left out. A run with no load makes no claim to limit.
pub fn untested(machine: &Machine, ran: &HashSet<Kind>) -> Vec<String> {
    if machine.backend != Some(Backend::Cuda) || !ran.iter().any(|kind| kind.spec().loads) {
        return Vec::new();
    }
    let lacks = |kinds: &[Kind]| !kinds.iter().any(|kind| ran.contains(kind));
    [
        (lacks(&[Kind::Matmul]), "sustained throughput"),
        (lacks(&[Kind::Cores]), "each SM on its own"),
        (lacks(&[Kind::Memory]), "memory patterns"),
        (lacks(&[Kind::Bandwidth, Kind::Pipeline]), "the host link"),
        (lacks(&[Kind::Bandwidth]) && machine.devices.len() > 1, "links between GPUs"),
        (lacks(&[Kind::Health]), "remapped rows and retired pages"),
        (true, "the network between nodes"),
        (true, "Xids from before the run"),
    ]
    .into_iter()
    .filter(|(left_out, _)| *left_out)
    .map(|(_, part)| part.into())
    .collect()
}
