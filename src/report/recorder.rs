//! Feeds a run's records to the journal and the reports, as they happen or from a stored journal.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::time::Instant;

use super::console::{self, Console};
use super::files::Files;
use super::folder::{self, JOURNAL, JUNIT, Lock, TELEMETRY};
use super::mask::Mask;
use super::tables::Telemetry;
use super::{FolderError, Presentation, Summary, fleet, journal, markdown, refusal};
use crate::model::{
    Cause, DeviceId, Ending, Event, Exit, Header, RUN_STEP, Record, Secrets, Status, StepResult, Verdict,
};

/// After `junit.xml` is rewritten, it rests this many times as long as that took. Each rewrite costs
/// as much as the plan is long, so without the rest a long plan would cost its square.
const JUNIT_REST: u32 = 50;

/// Writes a run's journal and reports as it happens. It holds the folder's lock.
pub struct Recorder {
    dir: PathBuf,
    mask: Mask,
    journal: journal::Writer,
    telemetry: Telemetry<File>,
    files: Files,
    console: Console,
    step_summary: Option<PathBuf>,
    junit_is_stale: bool,
    junit_rests_until: Instant,
    _lock: Lock,
}

impl Recorder {
    /// Makes and locks `dir`, moves an earlier run aside, makes `logs/`, journals `Begin` and writes
    /// a `junit.xml` that is not green.
    pub fn start(
        dir: &Path,
        mut header: Header,
        secrets: Secrets,
        presentation: Presentation,
    ) -> Result<Self, FolderError> {
        let mut mask = Mask::default();
        mask.extend(&secrets);
        mask.consider_arguments(&header.args);
        mask.header(&mut header);
        let lock = folder::claim(dir).map_err(|why| refusal::report(dir, &header, why))?;
        let unwritable = |error| folder::unwritable(dir, error);
        let journal = journal::Writer::create(dir, &header).map_err(unwritable)?;
        let begin = Record { t: 0.0, event: Event::Begin(header) };
        let mut files = Files::default();
        files.apply(begin.clone());
        files.write_junit(dir).map_err(unwritable)?;
        let mut telemetry = Telemetry::new(File::create(dir.join(TELEMETRY)).map_err(unwritable)?);
        telemetry.observe(&begin);
        let mut shown = dir.display().to_string();
        mask.text(&mut shown);
        let mut console = Console::start(&presentation, &shown)
            .map_err(|error| FolderError(format!("cannot start a thread: {error}")))?;
        console.observe(&begin, &files.summary);
        Ok(Self {
            dir: dir.into(),
            mask,
            journal,
            telemetry,
            files,
            console,
            step_summary: presentation.step_summary,
            junit_is_stale: false,
            junit_rests_until: Instant::now(),
            _lock: lock,
        })
    }

    /// Masks these too, from now on and in the command line that is already in the journal.
    pub fn mask(&mut self, secrets: &Secrets) {
        self.mask.extend(secrets);
        let header = &mut self.files.summary.header;
        let before = header.clone();
        self.mask.header(header);
        if *header != before {
            self.journal.replace_header(header);
        }
    }

    /// Never waits for the console. An error means that the journal cannot be written; the record
    /// still reaches the console and the other reports.
    pub fn record(&mut self, mut record: Record) -> io::Result<()> {
        self.mask.event(&mut record.event);
        let journaled = self.journal.append(&record);
        self.junit_is_stale |=
            matches!(record.event, Event::Plan(_) | Event::StepStarted { .. } | Event::StepFinished(_));
        self.telemetry.observe(&record);
        self.console.observe(&record, &self.files.summary);
        self.files.apply(record);
        journaled
    }

    /// Writes out what is buffered. The executor calls it whenever it is about to wait, and at least
    /// once a second.
    pub fn flush(&mut self) -> io::Result<()> {
        let journaled = self.journal.flush();
        self.telemetry.flush();
        let now = Instant::now();
        // Only `finish` may write a green file, once every other report is in place.
        if self.junit_is_stale && now >= self.junit_rests_until && self.files.summary.ending.is_none() {
            // If this fails, the file that stays is not green either, and `finish` tries again.
            self.junit_is_stale = self.files.write_junit(&self.dir).is_err();
            self.junit_rests_until = now + now.elapsed() * JUNIT_REST;
        }
        journaled
    }

    /// After `End`: writes the remaining reports and the last screen, within a bounded wait for the
    /// console. Returns the run's exit, which is not `Pass` if a report is missing.
    pub fn finish(mut self) -> Exit {
        let streamed = [(JOURNAL, self.journal.flush()), (TELEMETRY, self.telemetry.finish())];
        let mut failures: Vec<_> =
            streamed.into_iter().filter_map(|(name, outcome)| Some((name, outcome.err()?))).collect();
        self.files.summary.close();
        failures.extend(self.files.write_all_but_junit(&self.dir));
        if failures.is_empty() {
            failures.extend(self.files.write_junit(&self.dir).err().map(|error| (JUNIT, error)));
        }
        if !failures.is_empty() {
            self.admit(&failures);
        }
        let summary = &self.files.summary;
        if let Some(path) = &self.step_summary
            && let Err(error) = markdown::append(path, summary)
        {
            self.console.complain(format!("cannot add to GITHUB_STEP_SUMMARY, {}: {error}", path.display()));
        }
        let mut dir = self.dir.display().to_string();
        self.mask.text(&mut dir);
        self.console.finish(summary, &dir);
        summary.exit()
    }

    /// Makes files that could not be written an error of the run, in every file that still can be.
    fn admit(&mut self, failures: &[(&str, io::Error)]) {
        let checks = failures.iter().map(|(name, error)| {
            // Files that failed alike share a message, so a full disk is one finding.
            let alike = failures.iter().filter(|(_, other)| other.kind() == error.kind());
            let paths: Vec<_> = alike.map(|(name, _)| self.dir.join(name).display().to_string()).collect();
            let message = format!("cannot write {}: {error}", paths.join(", "));
            Verdict::new(DeviceId::Host, format!("{name} was written"), Status::Error, message).blame(Cause::Setup)
        });
        let result = StepResult { step: RUN_STEP.into(), checks: checks.collect(), metrics: Vec::new() };
        let t = self.files.summary.elapsed;
        let _ = self.record(Record { t, event: Event::StepFinished(result) });
        if let Some(ending) = self.files.summary.ending.clone() {
            let _ = self.record(Record { t, event: Event::End(Ending { exit: self.files.summary.exit(), ..ending }) });
        }
        let _ = self.journal.flush();
        let _ = self.files.write_junit(&self.dir);
        for (name, _) in self.files.write_all_but_junit(&self.dir) {
            // The version from a moment ago may say that the run passed.
            let _ = fs::remove_file(self.dir.join(name));
        }
    }
}

/// `runplan report`: rebuilds every report from the journal and prints the last screen. Returns the
/// run's exit; a run that never ended is not a pass.
pub fn rebuild(dir: &Path, presentation: Presentation) -> Result<Exit, FolderError> {
    if fleet::is_fleet(dir) {
        return fleet::rebuild(dir, &presentation);
    }
    let summary = rewrite(dir)?;
    if let Some(path) = &presentation.step_summary {
        markdown::append(path, &summary).map_err(|error| folder::unwritable(path, error))?;
    }
    console::replay(&summary, &dir.display().to_string());
    Ok(summary.exit())
}

/// Writes every report from the journal.
pub(super) fn rewrite(dir: &Path) -> Result<Summary, FolderError> {
    journal::expect_in(dir)?;
    let _lock = folder::lock(dir)?;
    let unwritable = |name, error| folder::unwritable(&dir.join(name), error);
    let mut files = Files::default();
    let replayed = folder::replace(&dir.join(TELEMETRY), |out| {
        let mut telemetry = Telemetry::new(out);
        let replay = |record| {
            telemetry.observe(&record);
            files.apply(record);
        };
        journal::read(dir, journal::Depth::Whole, replay).map_err(io::Error::other)?;
        telemetry.finish()
    });
    replayed.map_err(|error| error.downcast().unwrap_or_else(|error| unwritable(TELEMETRY, error)))?;
    files.summary.close();
    if let Some((name, error)) = files.write_all_but_junit(dir).pop() {
        return Err(unwritable(name, error));
    }
    files.write_junit(dir).map_err(|error| unwritable(JUNIT, error))?;
    Ok(files.summary)
}
