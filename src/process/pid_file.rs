//! The PID file of a detached command.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use rustix::process::Pid;

/// The file is removed when this is dropped, unless it is left for the command, so that it never
/// names a process that is known to be gone.
pub struct PidFile {
    file: File,
    path: PathBuf,
    left: bool,
}

impl PidFile {
    /// Takes a file that is new, empty or stale. Overwriting a live one would lose the only handle
    /// on a job that still holds its GPUs.
    pub fn claim(path: &Path) -> Result<Self, String> {
        let file = open_unused(path).map_err(|error| cannot_use(path, &error))?;
        Ok(Self { file, path: path.to_owned(), left: false })
    }

    pub fn record(&self, pid: Pid) -> Result<(), String> {
        let line = format!("{}\n", pid.as_raw_pid());
        let written = self.file.set_len(0).and_then(|()| self.file.write_all_at(line.as_bytes(), 0));
        let _ = self.file.unlock();
        written.map_err(|error| cannot_use(&self.path, &error))
    }

    pub fn leave(mut self) {
        self.left = true;
    }
}

impl Drop for PidFile {
    fn drop(&mut self) {
        if !self.left {
            let _ = fs::remove_file(&self.path);
        }
    }
}

fn cannot_use(path: &Path, error: &io::Error) -> String {
    format!("cannot use {} as the PID file: {error}", path.display())
}

fn open_unused(path: &Path) -> io::Result<File> {
    let file = File::options().read(true).write(true).create(true).truncate(false).open(path)?;
    if !file.metadata()?.is_file() {
        return Err(io::Error::other("it is not a plain file"));
    }
    // Of two commands that start together, the second must see the first one's PID. Some network
    // file systems have no locks, and that is no reason to refuse.
    let _ = file.lock();
    let mut content = Vec::new();
    (&file).take(64).read_to_end(&mut content)?;
    let content = String::from_utf8_lossy(content.trim_ascii());
    if content.is_empty() {
        return Ok(file);
    }
    let pid = content.parse().map_err(|_| io::Error::other("it holds something else. Name another file"))?;
    match running_since(pid, file.metadata()?.mtime()) {
        Some(name) => Err(io::Error::other(format!(
            "it names {name} (PID {pid}), which is still running. Stop that, or name another file"
        ))),
        None => Ok(file),
    }
}

/// The name of process `pid`, if it is alive and was so at Unix time `written`. A younger one only
/// has the same number.
fn running_since(pid: i32, written: i64) -> Option<String> {
    const CLOCK_SLACK_S: i64 = 5;
    let process = procfs::process::Process::new(pid).ok()?.stat().ok()?;
    let started = procfs::boot_time_secs().ok()? + process.starttime / procfs::ticks_per_second();
    (process.state != 'Z' && started as i64 <= written + CLOCK_SLACK_S).then_some(process.comm)
}
