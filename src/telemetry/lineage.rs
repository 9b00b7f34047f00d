//! Who descends from whom, as `/proc` tells it.

use std::collections::HashMap;
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::parent_id;
use std::sync::LazyLock;
use std::time::{Duration, Instant};
use std::{fmt, fs, iter};

use procfs::process::{Process, all_processes};

use super::Watched;

/// How long what was learnt of a process is trusted. Processes come, go and run new programs, but
/// reading `/proc` afresh for each sample would cost more than the sample.
const TRUSTED_FOR: Duration = Duration::from_secs(1);

/// The kernel gives the first PID namespace this fixed inode number.
const HOST_PID_NAMESPACE: u64 = 0xEFFF_FFFC;

static ANCESTORS: LazyLock<Vec<u32>> = LazyLock::new(|| line_of(parent_id()).collect());

fn parent_of(pid: u32) -> Option<u32> {
    Some(Process::new(pid as i32).ok()?.stat().ok()?.ppid as u32).filter(|parent| *parent != 0)
}

/// A process and its ancestors. The limit matters only if PIDs are reused during the walk.
fn line_of(pid: u32) -> impl Iterator<Item = u32> {
    // `iter::successors` would read one parent ahead, and most walks end at their first process.
    let mut last = None;
    iter::from_fn(move || {
        last = last.map_or(Some(pid), parent_of);
        last
    })
    .take(256)
}

pub fn in_container() -> bool {
    static INSIDE: LazyLock<bool> =
        LazyLock::new(|| fs::metadata("/proc/self/ns/pid").map_or(true, |link| link.ino() != HOST_PID_NAMESPACE));
    *INSIDE
}

/// Whether a PID from the driver means a process here. Some sandboxes list every process as PID 1.
pub fn is_visible(pid: u32) -> bool {
    pid > 1 && Process::new(pid as i32).is_ok()
}

/// Whether the executor that started this process started that one too. It holds while a worker exits,
/// when its program can no longer be read, and does not hold for the workers of another run.
pub fn is_sibling(pid: u32) -> bool {
    parent_of(pid) == Some(parent_id())
}

pub fn name_of(pid: u32) -> Option<String> {
    Some(Process::new(pid as i32).ok()?.stat().ok()?.comm)
}

fn runs_this_program(pid: u32) -> bool {
    let file = |path: &str| fs::metadata(path).ok().map(|file| (file.dev(), file.ino()));
    file(&format!("/proc/{pid}/exe")).is_some_and(|program| Some(program) == file("/proc/self/exe"))
}

/// The processes that a window watches.
pub struct Watch {
    watched: Watched,
    covered: HashMap<u32, bool>,
    members: Vec<u32>,
    since: Instant,
}

impl Watch {
    pub fn new(watched: Watched) -> Self {
        Self { watched, covered: HashMap::new(), members: Vec::new(), since: Instant::now() }
    }

    /// Whether `pid` is watched, or descends from a process that is.
    pub fn covers(&mut self, pid: u32) -> bool {
        self.forget_if_stale();
        let mut walked = Vec::new();
        let verdict = line_of(pid).find_map(|pid| {
            walked.push(pid);
            self.covered.get(&pid).copied().or_else(|| self.is_root(pid).then_some(true))
        });
        let covered = verdict.unwrap_or(false);
        self.covered.extend(walked.into_iter().map(|pid| (pid, covered)));
        covered
    }

    /// Every process of the machine that it covers.
    pub fn members(&mut self) -> &[u32] {
        self.forget_if_stale();
        if self.covered.is_empty() {
            let pids = all_processes().into_iter().flatten().flatten().map(|process| process.pid as u32);
            self.members = pids.filter(|pid| self.covers(*pid)).collect();
        }
        &self.members
    }

    fn forget_if_stale(&mut self) {
        if self.since.elapsed() > TRUSTED_FOR {
            self.covered.clear();
            self.since = Instant::now();
        }
    }

    fn is_root(&self, pid: u32) -> bool {
        match &self.watched {
            Watched::Pid(watched) => pid == *watched,
            Watched::Matching(text) => {
                let line = fs::read(format!("/proc/{pid}/cmdline")).unwrap_or_default();
                String::from_utf8_lossy(&line).replace('\0', " ").contains(text)
                    && !ANCESTORS.contains(&pid)
                    && !runs_this_program(pid)
            }
        }
    }
}

/// It finishes "there is no ...".
impl fmt::Display for Watch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.watched {
            Watched::Pid(pid) => write!(f, "process {pid} or descendant of it"),
            Watched::Matching(text) => write!(f, "process with `{text}` in its command line"),
        }
    }
}
