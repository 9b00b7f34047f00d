//! The executor's child processes, each with a socket and a thread that reads it.

use std::collections::HashMap;
use std::io::{self, BufReader};
use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{self, Stdio};
use std::sync::mpsc::SyncSender;
use std::time::Duration;

use rustix::process::{Pid, WaitId, WaitIdOptions, waitid};

use super::Death;
use super::outbox::{Child, Input};
use crate::worker::{self, Down, Task, read_line, write_line};

/// A child reads on a thread of its own, so a full socket means that the whole process is stuck.
const WRITE: Duration = Duration::from_secs(5);

/// What the reader threads and the signal thread send.
pub enum Wake {
    Input(Input),
    /// The child is ready to be reaped. Only the main thread does that, so that it never signals a
    /// PID that has been used again.
    Dead(Child),
}

struct Link {
    process: process::Child,
    socket: UnixStream,
    keeps: bool,
}

pub struct Links {
    live: HashMap<Child, Link>,
    detached: Vec<u32>,
    wakes: SyncSender<Wake>,
}

impl Links {
    pub fn new(wakes: SyncSender<Wake>) -> Self {
        crate::process::adopt_orphans();
        Self { live: HashMap::new(), detached: Vec::new(), wakes }
    }

    pub fn spawn(&mut self, child: Child, task: &Task) -> io::Result<()> {
        let (socket, theirs) = UnixStream::pair()?;
        socket.set_write_timeout(Some(WRITE))?;
        let mut reader = BufReader::with_capacity(1 << 16, socket.try_clone()?);
        let visible = if let Task::Work(job) = task { Some(job.visible_gpus()) } else { None };
        // This path is still the running binary after an upgrade has replaced its file. A child gets
        // none of our output, which a process that is stuck in the driver would hold open for ever.
        let process = process::Command::new("/proc/self/exe")
            .arg0("runplan")
            .args([worker::ARGUMENT, &task.label()])
            .envs(visible.map(|gpus| ("CUDA_VISIBLE_DEVICES", gpus)))
            .stdin(OwnedFd::from(theirs))
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()?;
        let (pid, wakes) = (Pid::from_child(&process), self.wakes.clone());
        self.live.insert(child, Link { process, socket, keeps: matches!(task, Task::Keep(_)) });
        self.write(child, task);
        let read = move || {
            while let Some(message) = read_line(&mut reader) {
                let _ = wakes.send(Wake::Input(Input::Message(child, message)));
            }
            let _ =
                rustix::io::retry_on_intr(|| waitid(WaitId::Pid(pid), WaitIdOptions::EXITED | WaitIdOptions::NOWAIT));
            let _ = wakes.send(Wake::Dead(child));
        };
        std::thread::Builder::new().spawn(read).map(drop).inspect_err(|_| self.kill(child))
    }

    pub fn send(&mut self, child: Child, message: &Down) {
        self.write(child, message);
    }

    /// A child that cannot be told is hung up on, and its limit or its exit then speaks for it.
    fn write(&self, child: Child, message: &impl serde::Serialize) {
        if let Some(link) = self.live.get(&child)
            && write_line(&link.socket, message).is_err()
        {
            let _ = link.socket.shutdown(Shutdown::Write);
        }
    }

    pub fn kill(&mut self, child: Child) {
        if let Some(link) = self.live.get_mut(&child) {
            let _ = link.process.kill();
            link.keeps = false;
        }
    }

    pub fn reap(&mut self, child: Child) -> Death {
        let status = self.live.remove(&child).and_then(|mut link| link.process.wait().ok()).unwrap_or_default();
        status.signal().map_or(Death::Code(status.code().unwrap_or_default()), Death::Signal)
    }

    pub fn spare(&mut self, pid: u32) {
        self.detached.push(pid);
    }

    /// A keeper that has just been killed may still be its command's parent, so it is not spared.
    pub fn kill_orphans(&self, killed: &[Child]) {
        let live = self.live.iter().filter(|(child, _)| !killed.contains(child)).map(|(_, link)| link.process.id());
        crate::process::kill_orphans(&live.chain(self.detached.iter().copied()).collect::<Vec<_>>());
    }

    /// Kills workers and samplers, and hangs up on keepers, which then end their trees.
    pub fn dismiss(&mut self) {
        for link in self.live.values_mut() {
            let _ = if link.keeps { link.socket.shutdown(Shutdown::Write) } else { link.process.kill() };
        }
    }

    pub fn children(&self) -> Vec<Child> {
        self.live.keys().copied().collect()
    }
}
