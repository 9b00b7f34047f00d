//! Keeps a worker, and so the memory that it pins, on its GPU's NUMA node.

use std::{fs, io};

use rustix::thread::{CpuSet, sched_getaffinity, sched_setaffinity};

use crate::model::Device;

/// Moves this thread to the device's node, if it has one. Linux places new memory on the node of the thread
/// that asks, and containers that forbid `set_mempolicy` allow this. Gives a note for the user if it cannot.
pub fn move_near(device: &Device) -> Option<String> {
    let node = device.numa_node?;
    let error = run_on(node).err()?;
    Some(format!("host memory may not be on its NUMA node, {node}, so copies may be slower: {error}"))
}

fn run_on(node: u32) -> io::Result<()> {
    let list = fs::read_to_string(format!("/sys/devices/system/node/node{node}/cpulist"))?;
    let (allowed, mut near) = (sched_getaffinity(None)?, CpuSet::new());
    processors(&list).filter(|&cpu| cpu < CpuSet::MAX_CPU && allowed.is_set(cpu)).for_each(|cpu| near.set(cpu));
    if near.count() == 0 {
        return Err(io::Error::other("this process may use none of that node's processors"));
    }
    Ok(sched_setaffinity(None, &near)?)
}

/// Reads a list such as `0-3,8`.
fn processors(list: &str) -> impl Iterator<Item = usize> {
    let range = |part: &str| {
        let (first, last) = part.split_once('-').unwrap_or((part, part));
        Some(first.parse().ok()?..=last.parse().ok()?)
    };
    list.trim().split(',').filter_map(range).flatten()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lists_hold_ranges_and_single_processors() {
        assert_eq!(processors("0-2,8,10-11\n").collect::<Vec<_>>(), [0, 1, 2, 8, 10, 11]);
        assert_eq!(processors("\n").count(), 0);
    }

    #[test]
    fn a_node_that_cannot_be_used_is_mentioned() {
        assert_eq!(move_near(&Device::default()), None);
        assert!(move_near(&Device { numa_node: Some(9999), ..Device::default() }).unwrap().contains("node, 9999"));
    }
}
