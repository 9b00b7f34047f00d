//! A child's end of its socket.

use std::fs::File;
use std::io::BufReader;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::sync::mpsc::{self, Receiver};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};

use super::protocol::{Down, Task, Up, read_line, write_line};

/// Ends the process without running any library's clean-up, which can block on a sick GPU.
pub fn exit(code: i32) -> ! {
    signal_hook::low_level::exit(code)
}

/// A clock that every process on the machine shares.
pub fn monotonic() -> Duration {
    clock_gettime(ClockId::Monotonic).try_into().unwrap_or_default()
}

pub struct Line(Mutex<UnixStream>);

pub struct Inbox(BufReader<UnixStream>);

impl Line {
    /// Takes the socket from standard input, where a command could inherit it, and reads the task.
    pub fn open() -> Option<(Self, Task, Inbox)> {
        let socket = UnixStream::from(std::io::stdin().as_fd().try_clone_to_owned().ok()?);
        rustix::stdio::dup2_stdin(File::open("/dev/null").ok()?).ok()?;
        let mut reader = BufReader::new(socket.try_clone().ok()?);
        let task = read_line(&mut reader)?;
        Some((Self(Mutex::new(socket)), task, Inbox(reader)))
    }

    /// A failure means that the executor is gone, which the inbox sees too.
    pub fn send(&self, message: &Up) {
        let _ = write_line(&*self.0.lock().unwrap_or_else(PoisonError::into_inner), message);
    }
}

impl Inbox {
    /// Reads on a thread of its own, so that `closed` runs even while the work is stuck.
    pub fn forward<T: Send + 'static>(
        mut self,
        mut sort: impl FnMut(Down) -> Option<T> + Send + 'static,
        closed: fn(),
    ) -> Receiver<T> {
        let (sender, receiver) = mpsc::channel();
        std::thread::spawn(move || {
            while let Some(message) = read_line(&mut self.0) {
                sort(message).into_iter().for_each(|message| drop(sender.send(message)));
            }
            closed();
        });
        receiver
    }
}
