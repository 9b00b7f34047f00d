//! Finds and signals the descendants of this process.

use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};

use procfs::process::Stat;
use rustix::process::{Pid, Signal, WaitOptions};

/// Makes this process the parent of any descendant whose own parent dies.
pub fn adopt_orphans() {
    // Every kernel that Rust runs on has this call.
    let _ = rustix::process::set_child_subreaper(Some(rustix::process::getpid()));
}

/// Kills and reaps every descendant of this process, but for the `spared` children, with their
/// trees and the sessions that they lead. It waits for a second at most.
pub fn kill_orphans(spared: &[u32]) {
    let limit = Instant::now() + Duration::from_secs(1);
    loop {
        let orphans = descendants(spared);
        for orphan in &orphans {
            send(orphan, Signal::KILL);
            // Waiting for any child would take a spared one's exit status from its owner.
            if let Some(pid) = Pid::from_raw(orphan.pid) {
                let _ = rustix::process::waitpid(Some(pid), WaitOptions::NOHANG);
            }
        }
        if orphans.is_empty() || Instant::now() >= limit {
            return;
        }
        std::thread::sleep(Duration::from_millis(5));
    }
}

pub(super) fn kill_all() {
    descendants(&[]).iter().for_each(|process| send(process, Signal::KILL));
}

/// The first few descendants, for a message.
pub(super) fn names() -> Vec<String> {
    // A zombie with other threads is still at work.
    let alive = descendants(&[]).into_iter().filter(|process| process.state != 'Z' || process.num_threads > 1);
    alive.take(5).map(|process| format!("{} (PID {})", process.comm, process.pid)).collect()
}

/// Asks descendants to end, and remembers them, so that none is asked twice.
#[derive(Default)]
pub(super) struct Terminator {
    /// PIDs with their start times, because PIDs are reused.
    asked: HashSet<(i32, u64)>,
}

impl Terminator {
    /// Sends TERM to the whole tree.
    pub fn ask_all(&mut self) {
        self.ask(|_| true);
    }

    /// Sends TERM to processes that have started since, and are orphans or lead a session, as a
    /// restarted worker does. Other newcomers are left to their parents: the `cp` in a shell's trap
    /// is the very clean-up that the grace is for.
    pub fn ask_strays(&mut self) {
        self.ask(|process| process.ppid == own_pid() || process.session == process.pid);
    }

    /// Sends TERM to the chosen processes and their trees. They are frozen until all are found, so
    /// that one that forks meanwhile is not left waiting for a child that was never asked.
    fn ask(&mut self, chosen: impl Fn(&Stat) -> bool) {
        // A process that refuses our signals can fork for ever.
        const ROUNDS: usize = 8;
        let mut frozen = Vec::new();
        let mut frozen_pids = HashSet::new();
        for _ in 0..ROUNDS {
            let before = frozen.len();
            for process in descendants(&[]) {
                let due = chosen(&process) || frozen_pids.contains(&process.ppid);
                if due && self.asked.insert((process.pid, process.starttime)) {
                    send(&process, Signal::STOP);
                    frozen_pids.insert(process.pid);
                    frozen.push(process);
                }
            }
            if frozen.len() == before {
                break;
            }
        }
        frozen.iter().for_each(|process| send(process, Signal::TERM));
        // Children first, so that no parent sees one of them stopped.
        frozen.iter().rev().for_each(|process| send(process, Signal::CONT));
    }
}

/// Parents come before their children. This reads all of /proc, the one way that works on every
/// kernel, so it is for stopping a command and never for running one.
fn descendants(spared: &[u32]) -> Vec<Stat> {
    let is_spared = |process: &Stat| [process.pid, process.session].iter().any(|&id| spared.contains(&(id as u32)));
    let mut children: HashMap<i32, Vec<Stat>> = HashMap::new();
    let all = procfs::process::all_processes().into_iter().flatten().flatten();
    for process in all.filter_map(|process| process.stat().ok()).filter(|process| !is_spared(process)) {
        children.entry(process.ppid).or_default().push(process);
    }
    let mut found = children.remove(&own_pid()).unwrap_or_default();
    let mut next = 0;
    while let Some(parent) = found.get(next) {
        found.extend(children.remove(&parent.pid).unwrap_or_default());
        next += 1;
    }
    found
}

fn own_pid() -> i32 {
    std::process::id() as i32
}

/// A process that has gone needs no signal, and one that refuses it is reported as a survivor.
fn send(process: &Stat, signal: Signal) {
    if let Some(pid) = Pid::from_raw(process.pid) {
        let _ = rustix::process::kill_process(pid, signal);
    }
}
