//! Which of the processes on a GPU are not runplan's own workers.
//!
//! Where the driver's PIDs are this machine's, `/proc` says. In a container they may be the host's, and
//! then only timing tells: a step has a known number of workers on a GPU, which arrive after its window
//! opens and may still be leaving when the next one does.

use std::collections::{BTreeMap, BTreeSet};
use std::thread;
use std::time::Duration;

use super::lineage;
use crate::device::nvml::{Answer, Gpu, GpuProcess};

/// A window names no more than this many, so that a week on a busy GPU takes bounded memory.
const MOST_NAMED: usize = 32;

#[derive(Clone, Debug, PartialEq, Eq)]
enum Tenant {
    Worker,
    Named(String),
    /// Its PID is from another namespace.
    Hidden {
        maybe_worker: bool,
    },
}

impl Tenant {
    fn of(pid: u32, maybe_worker: bool) -> Self {
        match lineage::name_of(pid).filter(|_| lineage::is_visible(pid)) {
            Some(_) if lineage::is_sibling(pid) => Self::Worker,
            Some(name) => Self::Named(name),
            None => Self::Hidden { maybe_worker },
        }
    }

    fn label(&self, pid: u32) -> Option<String> {
        match self {
            Self::Worker => None,
            Self::Named(name) => Some(format!("{name} (PID {pid})")),
            Self::Hidden { .. } => Some(format!("a process in another PID namespace (PID {pid})")),
        }
    }
}

/// The processes on the GPU now. Each is looked up once, when it arrives.
#[derive(Default)]
pub struct Tenants(BTreeMap<u32, Tenant>);

impl Tenants {
    pub fn update(&mut self, listed: &[GpuProcess], during_step: bool) {
        let mut tenant = |pid| self.0.remove(&pid).unwrap_or_else(|| Tenant::of(pid, during_step));
        let pids = BTreeSet::from_iter(listed.iter().map(|process| process.pid));
        self.0 = pids.into_iter().map(|pid| (pid, tenant(pid))).collect();
    }
}

/// The other processes that one window has seen.
pub struct Others {
    /// Hidden processes that arrived under an earlier step. They count only if they stay to the end.
    leaving: BTreeSet<u32>,
    /// The hidden processes that are taken for this step's workers, and how many it can have.
    workers: BTreeSet<u32>,
    most_workers: usize,
    seen: BTreeMap<u32, String>,
}

impl Others {
    pub fn new(at_open: &Tenants, most_workers: usize) -> Self {
        let leaving = at_open.0.iter().filter(|(_, tenant)| **tenant == Tenant::Hidden { maybe_worker: true });
        Self {
            leaving: leaving.map(|(pid, _)| *pid).collect(),
            workers: BTreeSet::new(),
            most_workers,
            seen: BTreeMap::new(),
        }
    }

    pub fn observe(&mut self, tenants: &Tenants, mut is_watched: impl FnMut(u32) -> bool) {
        self.leaving.retain(|pid| tenants.0.contains_key(pid));
        self.workers.retain(|pid| tenants.0.contains_key(pid));
        for (&pid, tenant) in &tenants.0 {
            let excused = match tenant {
                Tenant::Hidden { maybe_worker: true } => {
                    self.leaving.contains(&pid)
                        || self.workers.contains(&pid)
                        || (self.workers.len() < self.most_workers && self.workers.insert(pid))
                }
                _ => is_watched(pid),
            };
            if !excused && self.seen.len() < MOST_NAMED && !self.seen.contains_key(&pid) {
                self.seen.extend(tenant.label(pid).map(|label| (pid, label)));
            }
        }
    }

    pub fn finish(self) -> Vec<String> {
        let stayed = self.leaving.into_iter().filter_map(|pid| Tenant::Hidden { maybe_worker: false }.label(pid));
        self.seen.into_values().chain(stayed).collect()
    }
}

/// The other processes on a GPU now, for a worker that has no context there.
pub fn other_processes(gpu: &Gpu) -> Answer<Vec<String>> {
    let mut tenants = Tenants::default();
    tenants.update(&gpu.processes()?, false);
    // A hidden process may be the last step's worker, which is given a moment to leave.
    for _ in 0..10 {
        if tenants.0.values().any(|tenant| matches!(tenant, Tenant::Hidden { .. })) {
            thread::sleep(Duration::from_millis(50));
            tenants.update(&gpu.processes()?, false);
        }
    }
    Ok(tenants.0.iter().filter_map(|(pid, tenant)| tenant.label(*pid)).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Above any PID that the kernel hands out, so these are hidden.
    const HOST: u32 = 1 << 23;

    /// Runs a window that sees each of these lists in turn, for a step with one worker.
    fn others(tenants: &mut Tenants, lists: &[&[u32]]) -> Vec<String> {
        let mut others = None;
        for list in lists {
            let listed = Vec::from_iter(list.iter().map(|pid| GpuProcess { pid: HOST + pid, bytes: None }));
            tenants.update(&listed, others.is_some());
            others.get_or_insert_with(|| Others::new(tenants, 1)).observe(tenants, |_| false);
        }
        others.unwrap().finish()
    }

    fn is_only(names: Vec<String>, pid: u32) -> bool {
        matches!(&names[..], [name] if name.contains(&(HOST + pid).to_string()))
    }

    #[test]
    fn hidden_workers_are_not_others_even_while_they_leave() {
        let mut tenants = Tenants::default();
        assert!(others(&mut tenants, &[&[], &[1], &[1]]).is_empty());
        assert!(others(&mut tenants, &[&[1], &[1, 2], &[2]]).is_empty());
    }

    #[test]
    fn a_hidden_process_counts_if_it_came_first_came_second_or_stayed() {
        assert!(is_only(others(&mut Tenants::default(), &[&[7], &[1, 7], &[1]]), 7));
        assert!(is_only(others(&mut Tenants::default(), &[&[], &[9], &[7, 9], &[9]]), 7));
        let mut tenants = Tenants::default();
        assert!(others(&mut tenants, &[&[], &[7]]).is_empty());
        assert!(is_only(others(&mut tenants, &[&[7], &[1, 7], &[1, 7]]), 7));
    }
}
