//! Writes and reads `journal.jsonl`: one `Record` a line.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, SyncSender};
use std::thread;
use std::time::Duration;

use super::FolderError;
use super::folder::{self, JOURNAL};
use crate::model::{Event, FORMAT, Header, Record};

const BUFFER: usize = 64 << 10;
const SYNC_INTERVAL: Duration = Duration::from_secs(2);
const OPENING: &[u8] = br#"{"t":0.0,"event":{"begin":"#;

pub struct Writer {
    path: PathBuf,
    file: File,
    pending: Vec<u8>,
    written: SyncSender<()>,
    /// Nothing is written after a failure, so that only the last line can be torn.
    failure: Option<(io::ErrorKind, String)>,
}

impl Writer {
    pub fn create(dir: &Path, header: &Header) -> io::Result<Self> {
        let path = dir.join(JOURNAL);
        folder::replace(&path, |out| write_begin(out, header))?;
        Self::open(path)
    }

    fn open(path: PathBuf) -> io::Result<Self> {
        let file = File::options().append(true).open(&path)?;
        let written = sync_in_background(file.try_clone()?)?;
        Ok(Self { path, file, pending: Vec::new(), written, failure: None })
    }

    pub fn append(&mut self, record: &Record) -> io::Result<()> {
        self.check()?;
        write_line(&mut self.pending, record)?;
        if self.pending.len() < BUFFER { Ok(()) } else { self.flush() }
    }

    pub fn flush(&mut self) -> io::Result<()> {
        if !self.pending.is_empty() {
            let outcome = self.file.write_all(&self.pending);
            self.pending.clear();
            self.note(outcome);
            let _ = self.written.try_send(());
        }
        self.check()
    }

    /// Writes the first line again, for a secret that was not known when the run began.
    pub fn replace_header(&mut self, header: &Header) {
        if self.flush().is_err() {
            return;
        }
        let replaced = folder::replace(&self.path, |out| {
            let mut old = BufReader::new(File::open(&self.path)?);
            old.skip_until(b'\n')?;
            write_begin(out, header)?;
            io::copy(&mut old, out).map(drop)
        });
        let outcome = replaced.and_then(|()| Self::open(self.path.clone())).map(|writer| *self = writer);
        self.note(outcome);
    }

    fn note(&mut self, outcome: io::Result<()>) {
        if let Err(error) = outcome {
            self.failure = Some((error.kind(), error.to_string()));
        }
    }

    fn check(&self) -> io::Result<()> {
        self.failure.as_ref().map_or(Ok(()), |(kind, message)| Err(io::Error::new(*kind, message.as_str())))
    }
}

fn write_begin(out: &mut dyn Write, header: &Header) -> io::Result<()> {
    write_line(out, &Record { t: 0.0, event: Event::Begin(header.clone()) })
}

fn write_line(mut out: impl Write, record: &Record) -> io::Result<()> {
    serde_json::to_writer(&mut out, record)?;
    out.write_all(b"\n")
}

/// A weak power supply can take the whole machine down under load, and the journal is the evidence.
/// Waiting for the disk is left to a thread, so that it delays no deadline.
fn sync_in_background(file: File) -> io::Result<SyncSender<()>> {
    let (written, to_sync) = mpsc::sync_channel(1);
    thread::Builder::new().name("journal".into()).spawn(move || {
        while to_sync.recv().is_ok() {
            thread::sleep(SYNC_INTERVAL);
            let _ = file.sync_data();
        }
    })?;
    Ok(written)
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Depth {
    Whole,
    /// Skips `Sample` and `Values`, which are nearly all of a long journal, without parsing them.
    WithoutSamples,
}

/// Gives each record to `visit`. A torn last line is left out.
pub fn read(dir: &Path, depth: Depth, mut visit: impl FnMut(Record)) -> Result<(), FolderError> {
    let path = dir.join(JOURNAL);
    let unreadable = |error: io::Error| FolderError(format!("cannot read {}: {error}", path.display()));
    let (mut reader, mut line) = open(dir)?;
    check_format(&path, &line)?;
    let mut skipped = Vec::new();
    for number in 1_u64.. {
        let whole = line.ends_with(b"\n");
        if whole && depth == Depth::WithoutSamples && is_sample(&line) {
            std::mem::swap(&mut line, &mut skipped);
        } else {
            match serde_json::from_slice(&line) {
                Ok(record) => {
                    visit(record);
                    skipped.clear();
                }
                Err(error) if whole => {
                    let path = path.display();
                    return Err(FolderError(format!(
                        "line {number} of {path} is damaged ({error}). Delete that line to read the rest."
                    )));
                }
                Err(_) => break,
            }
        }
        line.clear();
        reader.read_until(b'\n', &mut line).map_err(unreadable)?;
    }
    // The last sample tells how long a run that was killed had lasted.
    serde_json::from_slice(&skipped).into_iter().for_each(visit);
    Ok(())
}

/// Fails, with the reason, unless `dir` holds a journal of some release of runplan.
pub fn expect_in(dir: &Path) -> Result<(), FolderError> {
    open(dir).map(drop)
}

/// The reader, and the first line.
fn open(dir: &Path) -> Result<(BufReader<File>, Vec<u8>), FolderError> {
    let path = dir.join(JOURNAL);
    let refusal = |problem: String| FolderError(format!("{problem}. Name the folder that a run wrote its results to."));
    fs::read_dir(dir).map_err(|error| refusal(format!("cannot open the folder {}: {error}", dir.display())))?;
    if !path.is_file() {
        return Err(refusal(format!("{} holds no run: it has no {JOURNAL}", dir.display())));
    }
    let unreadable = |error: io::Error| FolderError(format!("cannot read {}: {error}", path.display()));
    let mut reader = BufReader::with_capacity(BUFFER, File::open(&path).map_err(unreadable)?);
    let start = reader.fill_buf().map_err(unreadable)?;
    if !start.iter().zip(OPENING).all(|(byte, expected)| byte == expected) {
        return Err(refusal(format!("{} is not a runplan journal", path.display())));
    }
    let mut line = Vec::new();
    reader.read_until(b'\n', &mut line).map_err(unreadable)?;
    Ok((reader, line))
}

fn check_format(path: &Path, first_line: &[u8]) -> Result<(), FolderError> {
    let record: serde_json::Value = serde_json::from_slice(first_line).unwrap_or_default();
    let header = &record["event"]["begin"];
    match header["format"].as_u64() {
        Some(format) if format > FORMAT.into() => Err(FolderError(format!(
            "{} is in journal format {format}, from runplan {}, and this runplan reads up to format {FORMAT}. \
             Install a newer runplan.",
            path.display(),
            super::text::line(header["version"].as_str().unwrap_or("of a later release")),
        ))),
        _ => Ok(()),
    }
}

pub fn is_sample(line: &[u8]) -> bool {
    let after_time = memchr::memchr(b',', line).map_or(line, |comma| &line[comma..]);
    after_time.starts_with(br#","event":{"sample":"#) || after_time.starts_with(br#","event":{"values":"#)
}
