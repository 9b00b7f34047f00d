//! The `Channel` of a step that runs in a worker.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::Receiver;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use super::line::{Inbox, Line, exit, monotonic};
use super::protocol::{Down, Up};
use crate::device::Pace;
use crate::model::DeviceId;
use crate::steps::{Channel, Output};

/// A promise that repeats the last one is sent this often at most.
const REPEAT: Duration = Duration::from_millis(100);

pub struct Remote<'a> {
    line: &'a Line,
    stopping: Arc<AtomicBool>,
    releases: Mutex<Receiver<(Duration, Vec<DeviceId>)>>,
    sick: Mutex<Vec<DeviceId>>,
    /// When the last promise was sent, and what it said.
    promise: Mutex<Option<(Instant, Duration, String)>>,
}

impl<'a> Remote<'a> {
    pub fn new(line: &'a Line, inbox: Inbox) -> Self {
        let stopping = Arc::new(AtomicBool::new(false));
        let flag = Arc::clone(&stopping);
        let sort = move |message| {
            flag.fetch_or(message == Down::Stop, Ordering::Relaxed);
            if let Down::Go { moment, sick } = message { Some((moment, sick)) } else { None }
        };
        Self {
            line,
            stopping,
            releases: Mutex::new(inbox.forward(sort, || exit(0))),
            sick: Mutex::default(),
            promise: Mutex::new(None),
        }
    }
}

impl Pace for Remote<'_> {
    fn progress(&self, within: Duration, doing: &str) {
        let mut promise = self.promise.lock().unwrap();
        let repeats = |(sent, last_within, last_doing): &(Instant, Duration, String)| {
            sent.elapsed() < REPEAT && within.abs_diff(*last_within) < REPEAT && doing == last_doing
        };
        if !promise.as_ref().is_some_and(repeats) {
            self.line.send(&Up::Progress { within, doing: doing.into() });
            *promise = Some((Instant::now(), within, doing.into()));
        }
    }

    fn stopping(&self) -> bool {
        self.stopping.load(Ordering::Relaxed)
    }
}

impl Channel for Remote<'_> {
    fn barrier(&self) -> Instant {
        self.line.send(&Up::Waiting);
        let Ok((released, sick)) = self.releases.lock().unwrap().recv() else { exit(0) };
        *self.sick.lock().unwrap() = sick;
        *self.promise.lock().unwrap() = None;
        Instant::now() - monotonic().saturating_sub(released)
    }

    fn is_sick(&self, device: DeviceId) -> bool {
        self.sick.lock().unwrap().contains(&device)
    }

    fn emit(&self, output: Output) {
        self.line.send(&Up::Output(output));
    }
}
