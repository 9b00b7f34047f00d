//! Runs commands: spawning, output and process trees.

use std::path::PathBuf;
use std::sync::mpsc::Receiver;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::model::{Num, Secrets};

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
    /// The command and all of its descendants are gone. Nothing follows.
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
    /// The end of its output, masked: a few KiB at most.
    pub tail: String,
}

/// The whole life of a keeper process. If `orders` closes, the executor is gone, and the tree is
/// ended at once, unless it is detached.
pub fn keep(_launch: &Launch, _orders: Receiver<Order>, _report: &(dyn Fn(Report) + Sync)) {
    todo!()
}

/// Makes this process the parent of any descendant whose own parent dies.
pub fn adopt_orphans() {
    todo!()
}

/// Kills and reaps every descendant of this process, but for the `spared` children and their trees.
/// It waits for a second at most.
pub fn kill_orphans(_spared: &[u32]) {
    todo!()
}
