//! The journal, and every report as a fold over it. Nothing here judges.

use std::io;
use std::path::{Path, PathBuf};

use crate::model::{Exit, Header, Machine, Record, Secrets, StepResult};

/// A results folder that cannot be used. The message names the folder and the fix.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct FolderError(String);

/// What the reports take from the environment.
#[derive(Clone, Debug, Default)]
pub struct Presentation {
    /// Show each telemetry sample, as `runplan watch` does.
    pub readings: bool,
    /// Show each passing check too, as `runplan selftest` does.
    pub every_check: bool,
    /// `GITHUB_STEP_SUMMARY`.
    pub step_summary: Option<PathBuf>,
}

/// Writes a run's journal and reports as it happens. It holds the folder's lock.
pub struct Recorder {}

impl Recorder {
    /// Makes and locks `dir`, moves an earlier run aside, makes `logs/`, journals `Begin` and writes
    /// a `junit.xml` that is not green.
    pub fn start(
        _dir: &Path,
        _header: Header,
        _secrets: Secrets,
        _presentation: Presentation,
    ) -> Result<Self, FolderError> {
        todo!()
    }

    /// Masks these too, from now on.
    pub fn mask(&mut self, _secrets: &Secrets) {
        todo!()
    }

    /// Never waits for the console. An error means that the journal cannot be written; the record
    /// still reaches the console and the other reports.
    pub fn record(&mut self, _record: Record) -> io::Result<()> {
        todo!()
    }

    /// Writes out what is buffered. The executor calls it whenever it is about to wait, and at least
    /// once a second.
    pub fn flush(&mut self) -> io::Result<()> {
        todo!()
    }

    /// After `End`: writes the remaining reports and the last screen, within a bounded wait for the
    /// console. Returns the run's exit, which is not `Pass` if a report is missing.
    pub fn finish(self) -> Exit {
        todo!()
    }
}

/// What a journal says, without its samples.
#[derive(Clone, Debug, Default)]
pub struct Summary {
    pub header: Header,
    pub machine: Machine,
    pub results: Vec<StepResult>,
}

pub fn load(_dir: &Path) -> Result<Summary, FolderError> {
    todo!()
}

/// `runplan report`: rebuilds every report from the journal and prints the last screen. Returns the
/// run's exit; a run that never ended is not a pass.
pub fn rebuild(_dir: &Path, _presentation: Presentation) -> Result<Exit, FolderError> {
    todo!()
}

/// `runplan compare`: prints runs side by side.
pub fn compare(_dirs: &[PathBuf]) -> Result<Exit, FolderError> {
    todo!()
}
