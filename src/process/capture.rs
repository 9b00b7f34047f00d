//! Carries a command's output to its log, and reports what is found in it.

use std::fs::{File, Permissions};
use std::io::{self, PipeReader, Seek, Write};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec};

use super::mask::Masker;
use super::scan::{Scanner, plain};
use super::{Launch, Report};

const READ_SIZE: usize = 64 << 10;
const TAIL_SIZE: usize = 4 << 10;

/// A batch of values is sent when it is this large, or when the last was sent this long ago.
const BATCH_SIZE: usize = 8192;
const BATCH_TIME: Duration = Duration::from_millis(100);

/// A file cannot be waited on, so the end of a detached command's log is tried this often.
const FOLLOW_TIME: Duration = Duration::from_millis(20);

pub struct Capture<'a> {
    launch: &'a Launch,
    /// A pipe from the command, or the log that a detached command writes for itself.
    source: File,
    scanner: Scanner<'a>,
    masker: Masker<'a>,
    log: Log,
}

#[derive(Default)]
struct Log {
    /// None for a detached command, and after a failure.
    file: Option<File>,
    failure: Option<io::Error>,
    tail: Vec<u8>,
}

impl<'a> Capture<'a> {
    /// Also returns what the command is to write to.
    pub fn open(launch: &'a Launch) -> Result<(Self, OwnedFd), String> {
        let scanner = Scanner::new(launch).map_err(|error| error.to_string())?;
        let (source, file, output) =
            connect(launch).map_err(|error| format!("cannot write {}: {error}", launch.log.display()))?;
        let log = Log { file, ..Log::default() };
        Ok((Self { launch, source, scanner, masker: Masker::new(&launch.secrets), log }, output))
    }

    /// Reads until the output ends or `over` is closed. It reads on after the log fails, so that
    /// the command is not blocked while it shuts down.
    pub fn run(&mut self, over: &PipeReader, report: &dyn Fn(Report)) {
        let mut buffer = vec![0; READ_SIZE];
        let mut sent = Instant::now();
        let mut caught_up = false;
        loop {
            let batch_due = (self.scanner.waiting() > 0).then(|| BATCH_TIME.saturating_sub(sent.elapsed()));
            let [is_over, has_output] = if caught_up {
                [readable([over.as_fd()], Some(FOLLOW_TIME))[0], true]
            } else {
                readable([over.as_fd(), self.source.as_fd()], batch_due)
            };
            if is_over {
                break;
            }
            if has_output {
                caught_up = self.read(&mut buffer) == 0;
                if caught_up && self.launch.detach.is_none() {
                    break;
                }
            }
            if self.send(sent.elapsed() >= BATCH_TIME, report) {
                sent = Instant::now();
            }
        }
        // Whoever still holds the other end may write for ever, so only what is there now is read.
        let mut unread = self.unread().unwrap_or(0);
        while unread > 0 {
            let count = self.read(&mut buffer);
            unread = if count == 0 { 0 } else { unread.saturating_sub(count as u64) };
            self.send(false, report);
        }
        self.send(true, report);
    }

    /// Reads the last line and returns the tail. This is for a command that has ended: one that
    /// goes on may be in the middle of a number.
    pub fn finish(mut self, report: &dyn Fn(Report)) -> String {
        self.scanner.finish();
        self.log.write(self.masker.finish());
        self.send(true, report);
        // Without its colour codes, the text may show a secret that they had split.
        self.launch.secrets.mask(&plain(&self.log.tail)).into_owned()
    }

    fn read(&mut self, buffer: &mut [u8]) -> usize {
        let count = rustix::io::retry_on_intr(|| rustix::io::read(&self.source, &mut *buffer)).unwrap_or(0);
        self.log.write(self.masker.push(&buffer[..count]));
        self.scanner.push(&buffer[..count]);
        count
    }

    fn unread(&mut self) -> io::Result<u64> {
        if self.launch.detach.is_some() {
            Ok(self.source.metadata()?.len().saturating_sub(self.source.stream_position()?))
        } else {
            Ok(rustix::io::ioctl_fionread(&self.source)?)
        }
    }

    /// Returns whether the batch was sent.
    fn send(&mut self, due: bool, report: &dyn Fn(Report)) -> bool {
        if let Some(error) = self.log.failure.take() {
            report(Report::LogFailed(error.to_string()));
        }
        let due = due || self.scanner.has_news() || self.scanner.waiting() >= BATCH_SIZE;
        if due {
            self.scanner.take().for_each(report);
        }
        due
    }
}

impl Log {
    fn write(&mut self, bytes: &[u8]) {
        if let Some(Err(error)) = self.file.as_mut().map(|file| file.write_all(bytes)) {
            (self.file, self.failure) = (None, Some(error));
        }
        self.tail.extend_from_slice(&bytes[bytes.len().saturating_sub(TAIL_SIZE)..]);
        self.tail.drain(..self.tail.len().saturating_sub(TAIL_SIZE));
    }
}

/// What the keeper reads, the log if the keeper writes it, and what the command writes.
fn connect(launch: &Launch) -> io::Result<(File, Option<File>, OwnedFd)> {
    if launch.detach.is_none() {
        let (reader, writer) = io::pipe()?;
        return Ok((OwnedFd::from(reader).into(), Some(File::create(&launch.log)?), writer.into()));
    }
    // Nothing masks this log, so only its owner may read it. Appending lets it be rotated by truncation.
    let log = File::options().append(true).create(true).mode(0o600).open(&launch.log)?;
    log.set_len(0)?;
    if log.metadata()?.permissions().mode() & 0o077 != 0 {
        log.set_permissions(Permissions::from_mode(0o600))?;
    }
    Ok((File::open(&launch.log)?, None, log.into()))
}

/// Waits until one of these can be read without blocking, and says which.
fn readable<const N: usize>(descriptors: [BorrowedFd<'_>; N], limit: Option<Duration>) -> [bool; N] {
    let mut polled = descriptors.map(|descriptor| PollFd::from_borrowed_fd(descriptor, PollFlags::IN));
    let limit = limit.and_then(|limit| Timespec::try_from(limit).ok());
    // An interrupted wait finds nothing readable, and the caller waits again.
    let _ = rustix::event::poll(&mut polled, limit.as_ref());
    polled.map(|descriptor| !descriptor.revents().is_empty())
}
