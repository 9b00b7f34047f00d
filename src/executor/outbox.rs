//! What goes into the executor's core, and what comes out.

use std::time::Duration;

use super::Death;
use crate::model::{Event, Secrets};
use crate::worker::{Down, Task, Up};

/// Names a child process for as long as the run lasts.
pub type Child = usize;

/// How long after its progress was due a child is called hung.
const SLACK: Duration = Duration::from_secs(9);

/// The core is woken every second. A longer gap means that the executor itself was held up, and
/// its children's messages with it, so they get this long to arrive.
const STALL: Duration = Duration::from_secs(3);

#[derive(Debug)]
pub enum Input {
    Tick,
    Message(Child, Up),
    /// It comes after the child's last message.
    Exited(Child, Death),
    Signal(i32),
    JournalFailed(String),
}

#[derive(Debug)]
pub enum Action {
    Spawn(Child, Task),
    Send(Child, Down),
    Kill(Child),
    /// A keeper is gone, and what it kept is now the executor's to end.
    KillOrphans,
    /// This process is detached, and is no orphan.
    Spare(u32),
    Mask(Secrets),
    Record(Event),
}

/// Collects the actions that one input leads to, and the next time at which something is due.
#[derive(Default)]
pub struct Outbox {
    pub now: Duration,
    actions: Vec<Action>,
    wake: Option<Duration>,
    calm_until: Duration,
    children: Child,
}

impl Outbox {
    pub fn begin(&mut self, now: Duration) {
        if now > self.now + STALL {
            self.calm_until = now + STALL;
        }
        self.now = now;
        self.wake = None;
    }

    pub fn take(&mut self) -> Vec<Action> {
        std::mem::take(&mut self.actions)
    }

    pub fn wake(&self) -> Option<Duration> {
        self.wake
    }

    /// Whether `time` has come. If not, the core is woken then.
    pub fn reached(&mut self, time: impl Into<Option<Duration>>) -> bool {
        let Some(time) = time.into() else { return false };
        if time > self.now {
            self.wake = Some(self.wake.map_or(time, |wake| wake.min(time)));
        }
        time <= self.now
    }

    /// Whether a child that should have been heard from at `due` is hung.
    pub fn overdue(&mut self, due: impl Into<Option<Duration>>) -> bool {
        self.reached(due.into().map(|due| due.saturating_add(SLACK).max(self.calm_until)))
    }

    pub fn spawn(&mut self, task: Task) -> Child {
        self.children += 1;
        self.push(Action::Spawn(self.children, task));
        self.children
    }

    pub fn send(&mut self, child: Child, message: Down) {
        self.push(Action::Send(child, message));
    }

    pub fn record(&mut self, event: Event) {
        self.push(Action::Record(event));
    }

    pub fn push(&mut self, action: Action) {
        self.actions.push(action);
    }
}
