//! Runs commands: spawning, output and process trees.

mod capture;
mod keeper;
mod mask;
mod pattern;
mod pid_file;
mod scan;
mod spawn;
mod tree;

use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::model::{Num, Secrets};

pub use keeper::{KILL_PATIENCE, keep};
pub use spawn::interrupts;
pub use tree::{adopt_orphans, kill_orphans};

/// Everything that a keeper needs to run one command.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Launch {
    pub argv: Vec<String>,
    /// Laid over the inherited environment, in order.
    pub env: Vec<(String, String)>,
    pub cwd: Option<PathBuf>,
    /// Its folder exists.
    pub log: PathBuf,
    pub ready: Option<String>,
    /// Each metric's regular expression.
    pub metrics: Vec<String>,
    pub grace: Duration,
    /// The PID file of a command that is to outlive the run.
    pub detach: Option<PathBuf>,
    pub secrets: Secrets,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Order {
    /// TERM to every descendant, once, then KILL after the grace.
    Stop,
    Kill,
    /// Leaves a detached command running and answers with `Released`, if it is alive.
    Release,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Report {
    Started {
        pid: u32,
    },
    /// The command could not be started, for this reason. Nothing follows.
    NotStarted(String),
    Ready,
    /// New values of `Launch::metrics[metric]`, in a batch.
    Values {
        metric: usize,
        values: Vec<Num>,
    },
    /// A metric's pattern matched text that is no number. Sent once for each metric.
    NotANumber {
        metric: usize,
        text: String,
    },
    /// The log could not be written, for this reason, so the keeper is stopping the command.
    LogFailed(String),
    /// The command and all of its descendants are gone, but for `survivors`. Nothing follows.
    Ended(Ended),
    /// Nothing follows.
    Released {
        duration_s: f64,
    },
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Ended {
    /// 128 + n if it died of signal n.
    pub exit_code: i32,
    pub signal: Option<i32>,
    pub duration_s: f64,
    /// It was still running when an order to stop it came.
    pub stopped: bool,
    /// The keeper itself was sent this signal, and so stopped the command.
    pub keeper_signal: Option<i32>,
    /// Descendants that outlived it and were stopped: `sleep (PID 12)`. A few at most.
    pub leftovers: Vec<String>,
    /// Those that KILL did not end within `KILL_PATIENCE`: stuck in a driver, or another user's.
    pub survivors: Vec<String>,
    /// The end of its output, masked: a few KiB at most.
    pub tail: String,
}
