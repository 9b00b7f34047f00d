//! A results folder: its files, its lock, and moving an earlier run aside.

use std::fs::{self, File, TryLockError};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::{FolderError, Summary, journal, refusal};
use crate::model::Detail;

pub const JOURNAL: &str = "journal.jsonl";
pub const JUNIT: &str = "junit.xml";
pub const CHECKS: &str = "checks.csv";
pub const METRICS: &str = "metrics.csv";
pub const TELEMETRY: &str = "telemetry.csv";
pub const RESULT: &str = "result.json";
pub const PAGE: &str = "report.html";
pub(super) const REPORTS: [&str; 6] = [JUNIT, CHECKS, METRICS, TELEMETRY, RESULT, PAGE];

/// Stands in for `junit.xml` while that belongs to a run that is still going.
pub(super) const REFUSED_JUNIT: &str = "junit-refused.xml";

const LOCK: &str = ".runplan.lock";
const LOGS: &str = "logs";
/// How the logs of a scenario's `requires` start.
const OWN_LOGS: &str = "runplan.requires-";
const WORKLOADS: &str = "scenario";
/// Matches neither `*.xml` nor `junit*`, so that no CI server counts it again.
pub(super) const EARLIER_JUNIT: &str = "earlier-junit.txt";

/// Held until it is dropped or the process dies. Its file closes on exec, so no command inherits it.
pub struct Lock {
    _file: File,
}

/// Locks a file, not the folder itself, because only that reaches other hosts over NFS.
pub fn lock(dir: &Path) -> Result<Lock, FolderError> {
    let file =
        File::options().create(true).append(true).open(dir.join(LOCK)).map_err(|error| unwritable(dir, error))?;
    match file.try_lock() {
        Err(TryLockError::WouldBlock) => Err(FolderError(format!(
            "{} is in use by another runplan. Wait for it to end, or choose another folder.",
            dir.display()
        ))),
        // Cluster file systems are often mounted without locks, and a run there is still worth having.
        Ok(()) | Err(TryLockError::Error(_)) => Ok(Lock { _file: file }),
    }
}

/// Makes `dir` ready for a new run.
pub(super) fn claim(dir: &Path) -> Result<Lock, FolderError> {
    fs::create_dir_all(dir).map_err(|error| unwritable(dir, error))?;
    let lock = lock(dir)?;
    refusal::clear(dir);
    let present = |name: &&str| dir.join(name).symlink_metadata().is_ok();
    if journal::expect_in(dir).is_ok() {
        move_aside(dir).map_err(|error| unwritable(dir, error))?;
    } else if let Some(name) = REPORTS.into_iter().chain([JOURNAL]).find(present) {
        return Err(FolderError(format!(
            "{} is in the way, and no journal shows that runplan wrote it. Move it, or choose another folder with --out.",
            dir.join(name).display()
        )));
    }
    fs::create_dir_all(dir.join(LOGS)).map_err(|error| unwritable(dir, error))?;
    Ok(lock)
}

/// Whether another runplan holds the lock.
pub(super) fn is_in_use(dir: &Path) -> bool {
    File::open(dir.join(LOCK)).is_ok_and(|file| matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock)))
}

/// Moves a `junit.xml` of unknown origin to where no CI server reads it, and says where that is.
pub(super) fn shelve_junit(dir: &Path) -> io::Result<PathBuf> {
    let target = unused_folder(&dir.join("earlier"), "").join(EARLIER_JUNIT);
    move_if_present(&dir.join(JUNIT), &target).map(|()| target)
}

pub fn unwritable(path: &Path, error: io::Error) -> FolderError {
    FolderError(format!(
        "cannot write to {}: {error}. Make room or allow it, or choose another folder.",
        path.display()
    ))
}

/// Writes a file beside `path` and renames it, so that no reader ever sees half of one.
pub fn replace(path: &Path, write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> io::Result<()> {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let partial = path.with_file_name(format!(".{name}.partial"));
    let outcome = File::create(&partial).and_then(|file| {
        let mut out = BufWriter::with_capacity(64 << 10, file);
        write(&mut out)?;
        out.flush()?;
        fs::rename(&partial, path)
    });
    if outcome.is_err() {
        let _ = fs::remove_file(&partial);
    }
    outcome
}

fn move_aside(dir: &Path) -> io::Result<()> {
    // First, and within the folder, which needs no room: the last run's pass must not outlive a failed start.
    move_if_present(&dir.join(JUNIT), &dir.join(EARLIER_JUNIT))?;
    let mut earlier = Summary::default();
    // A journal that is damaged, or too new to read, is moved all the same.
    let _ = journal::read(dir, journal::Depth::WithoutSamples, |record| earlier.apply(record));
    let target = unused_folder(&dir.join("earlier"), &earlier.header.run_id);
    let reports = REPORTS.into_iter().chain([EARLIER_JUNIT]).map(PathBuf::from);
    // The journal goes last, since it is what shows the rest to be a run's.
    for file in reports.chain(files_beside_reports(dir, &earlier)).chain([JOURNAL.into()]) {
        move_if_present(&dir.join(&file), &target.join(&file))?;
    }
    Ok(())
}

pub(super) fn move_if_present(from: &Path, to: &Path) -> io::Result<()> {
    if from.symlink_metadata().is_err() {
        return Ok(());
    }
    to.parent().map_or(Ok(()), fs::create_dir_all)?;
    fs::rename(from, to)
}

pub(super) fn unused_folder(parent: &Path, run_id: &str) -> PathBuf {
    let name: String = run_id.chars().filter(|&c| c.is_alphanumeric() || "-_.:".contains(c)).take(100).collect();
    let name = if name.trim_matches('.').is_empty() { "unknown" } else { &name };
    let numbered = (2..).map(|number| parent.join(format!("{name}-{number}")));
    std::iter::once(parent.join(name)).chain(numbered).find(|path| !path.exists()).expect("the names are endless")
}

/// The logs, PID files and workloads that a run put in `dir`, relative to it.
fn files_beside_reports(dir: &Path, run: &Summary) -> Vec<PathBuf> {
    let mut files = Vec::new();
    for evidence in &run.details {
        if let Detail::Log { path } = &evidence.detail {
            files.push(dir.join(path));
        }
    }
    // A command that could not start has made its log, and one that died has left its PID file.
    for step in run.plan.steps.iter().filter(|step| step.kind == "command" && run.span(&step.name).is_some()) {
        files.push(dir.join(LOGS).join(format!("{}.log", step.name)));
        let pid_files = step.params.values().filter_map(|params| params["detach"].as_str());
        files.extend(pid_files.filter_map(|file| std::path::absolute(file).ok()));
    }
    let logs = fs::read_dir(dir.join(LOGS)).into_iter().flatten().flatten();
    files.extend(logs.filter(|log| log.file_name().to_string_lossy().starts_with(OWN_LOGS)).map(|log| log.path()));
    let inside = |file: PathBuf| {
        let folder = file.parent()?.canonicalize().ok()?;
        let relative = folder.strip_prefix(dir.canonicalize().ok()?).ok()?.join(file.file_name()?);
        file.is_file().then_some(relative)
    };
    files.into_iter().filter_map(inside).chain(unpacked_workloads(dir, run).then(|| WORKLOADS.into())).collect()
}

/// Only a built-in scenario, which has a bare name, makes `scenario/`; and it does so after it starts.
fn unpacked_workloads(dir: &Path, run: &Summary) -> bool {
    let made = dir.join(WORKLOADS).metadata().and_then(|folder| folder.created().or_else(|_| folder.modified()));
    let clock_error = Duration::from_secs(2);
    !run.header.scenario.contains(['/', '.']) && made.is_ok_and(|made| made + clock_error >= run.clock().at(0.0))
}
