//! What the fleet needs of a scheduler.

use std::collections::HashMap;
use std::time::Duration;

use crate::report::fleet::Stop;

/// The file in a node's folder that holds what its job printed.
pub const JOB_LOG: &str = "job.log";

/// A chosen node.
pub struct Target {
    pub name: String,
    /// Why a job could not test it, where that is known before submitting one.
    pub obstacle: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Job {
    /// The scheduler's name for it.
    pub id: String,
    pub state: State,
}

#[derive(Clone, Debug, PartialEq)]
pub enum State {
    /// With the scheduler's reason.
    Waiting(String),
    Running,
    /// runplan gave its verdict and exited, so a result is to be expected.
    Exited(u8),
    /// It ended in any other way, as this says.
    Lost(String),
}

/// Any call may fail for a moment. An `Err(String)` says why, and the call may be made again.
pub trait Scheduler: Sync {
    /// The nodes that the user means, each once. An unknown one is refused.
    fn choose(&mut self) -> Result<Vec<Target>, Stop>;

    /// What `prepare` and `submit` would do.
    fn describe(&self, nodes: &[&str]) -> String;

    /// Puts the scenario where the nodes can read it.
    fn prepare(&self) -> Result<(), String>;

    /// How many nodes `submit` takes at once.
    fn batch(&self) -> usize;

    /// After an error, the next `poll` shows which of the jobs were made all the same.
    fn submit(&self, nodes: &[&str]) -> Result<(), String>;

    /// This attempt's jobs, by node, in one call.
    fn poll(&self) -> Result<HashMap<String, Job>, String>;

    /// Brings what an ended job left into its node's folder. Gives what was wrong with it, if anything.
    fn collect(&self, node: &str, job: &Job) -> Result<Option<String>, String>;

    /// How long a node's result may take to show in its folder, once collected.
    fn lag(&self) -> Duration;

    fn cancel(&self, jobs: &[&Job]) -> Result<(), String>;

    /// Asks the runs to end as at Ctrl-C. Gives how long it is worth waiting for their reports.
    fn interrupt(&self) -> Duration;

    /// Removes all that an attempt created, and nothing else. An error says how to do that by hand.
    fn withdraw(&self, attempt: &str) -> Result<(), String>;
}
