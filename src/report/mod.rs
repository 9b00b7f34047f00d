//! The journal, and every report as a fold over it. Nothing here judges.

mod compare;
mod console;
pub mod figures;
mod files;
pub mod findings;
pub mod fleet;
pub mod folder;
pub mod html;
mod journal;
pub mod junit;
mod markdown;
mod mask;
mod outliers;
mod planted;
mod population;
#[cfg(test)]
mod properties;
mod recorder;
pub mod refusal;
mod result;
mod skips;
mod summary;
pub mod tables;
pub mod text;

use std::path::{Path, PathBuf};

pub use compare::compare;
pub use journal::is_sample;
pub use recorder::{Recorder, rebuild};
pub use summary::{Evidence, Note, Summary, Timing, Xid};

/// A results folder that cannot be used. The message names the folder and the fix.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct FolderError(String);

/// What the reports take from the environment.
#[derive(Clone, Debug, Default)]
pub struct Presentation {
    /// Show each telemetry sample, as `runplan watch` does.
    pub readings: bool,
    /// `GITHUB_STEP_SUMMARY`.
    pub step_summary: Option<PathBuf>,
}

/// Reads the run in `dir`. What a run that never ended left undone is among its results, as errors.
pub fn load(dir: &Path) -> Result<Summary, FolderError> {
    let mut summary = Summary::default();
    journal::read(dir, journal::Depth::WithoutSamples, |record| summary.apply(record))?;
    summary.close();
    Ok(summary)
}
