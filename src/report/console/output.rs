//! The one thread that writes to the console, so that a blocked or closed one never holds up the run.

use std::io::{self, IsTerminal};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;

use super::board::Board;
use super::sheet::Sheet;
use crate::model::Record;

/// In bytes. Lines past this are dropped while the reader is not reading.
const BACKLOG: usize = 1 << 20;
const REDRAW: Duration = Duration::from_millis(100);
/// The first sign of life comes after this much silence, and each next one after twice as much.
const FIRST_SILENCE: Duration = Duration::from_secs(10);
const LONGEST_SILENCE: Duration = Duration::from_secs(60);
/// At the end, a reader may hold things up this long in all. A deadline leaves the reports little more.
const LONGEST_BLOCK: Duration = Duration::from_millis(300);
/// For a console that takes what it is given, such as a file, on a machine that is overloaded.
const LONGEST_WAIT: Duration = Duration::from_secs(10);
const GLANCE: Duration = Duration::from_millis(10);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stream {
    Out,
    Error,
}

pub struct Output(Arc<Shared>);

#[derive(Default)]
struct Shared {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    board: Board,
    out: String,
    error: String,
    dropped: bool,
    closing: bool,
    closed: bool,
}

impl Shared {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn wait<'a>(&self, state: MutexGuard<'a, State>, limit: Duration) -> MutexGuard<'a, State> {
        self.changed.wait_timeout(state, limit).unwrap_or_else(PoisonError::into_inner).0
    }
}

impl Output {
    pub fn start(shows_progress: bool) -> io::Result<Self> {
        let shared = Arc::new(Shared::default());
        let writer = Writer { shared: shared.clone(), shows_progress, drawn: Vec::new() };
        thread::Builder::new().name("console".into()).spawn(|| writer.run())?;
        Ok(Self(shared))
    }

    /// Brings the live lines up to date with `record`, and prints `sheet` above them if there is room.
    pub fn show(&self, record: &Record, sheet: Sheet) {
        let text = if sheet.is_empty() { String::new() } else { sheet.render(width()) };
        let mut state = self.0.lock();
        state.board.observe(record);
        if state.out.len() < BACKLOG {
            state.dropped = false;
            state.out.push_str(&text);
        } else if !std::mem::replace(&mut state.dropped, true) {
            state
                .out
                .push_str("(The console was not being read, so lines are missing here. The reports have them all.)\n");
        }
    }

    pub fn say(&self, stream: Stream, text: String) {
        let mut state = self.0.lock();
        if stream == Stream::Out { &mut state.out } else { &mut state.error }.push_str(&text);
    }

    /// Waits for what is left to be written, but not for a reader that has stopped.
    pub fn close(&self) {
        let began = Instant::now();
        let mut state = self.0.lock();
        state.closing = true;
        self.0.changed.notify_all();
        let mut blocked = Duration::ZERO;
        while !state.closed && blocked < LONGEST_BLOCK && began.elapsed() < LONGEST_WAIT {
            state = self.0.wait(state, GLANCE);
            if is_full(io::stdout().as_fd()) || is_full(io::stderr().as_fd()) {
                blocked += GLANCE;
            }
        }
    }
}

fn is_full(stream: BorrowedFd) -> bool {
    poll(&mut [PollFd::from_borrowed_fd(stream, PollFlags::OUT)], Some(&Timespec::default())) == Ok(0)
}

impl Drop for Output {
    fn drop(&mut self) {
        self.0.lock().closing = true;
    }
}

/// The terminal's columns and rows, or nothing for a pipe or a file.
fn size() -> Option<(usize, usize)> {
    let size = rustix::termios::tcgetwinsize(io::stdout()).ok()?;
    Some(if size.ws_col == 0 { (80, 24) } else { (size.ws_col.into(), size.ws_row.into()) })
}

pub fn width() -> Option<usize> {
    size().map(|(columns, _)| columns)
}

/// A job in the background shares its terminal with a shell, whose lines a redraw would erase.
fn can_redraw() -> bool {
    let in_front =
        || rustix::termios::tcgetpgrp(io::stdout()).ok().is_none_or(|group| group == rustix::process::getpgrp());
    io::stdout().is_terminal() && !console::is_dumb() && in_front()
}

struct Writer {
    shared: Arc<Shared>,
    shows_progress: bool,
    /// The live lines that are on the terminal now.
    drawn: Vec<String>,
}

impl Writer {
    fn run(mut self) {
        let (mut spoke, mut silence) = (Instant::now(), FIRST_SILENCE);
        loop {
            let terminal = size().filter(|_| can_redraw());
            let mut state = self.shared.lock();
            let (mut out, error, closing) =
                (std::mem::take(&mut state.out), std::mem::take(&mut state.error), state.closing);
            let mut live = Vec::new();
            if !out.is_empty() {
                (spoke, silence) = (Instant::now(), FIRST_SILENCE);
            }
            if self.shows_progress && !closing {
                if let Some((columns, rows)) = terminal {
                    live = state.board.live(columns, rows);
                } else if spoke.elapsed() >= silence {
                    out = state.board.signs_of_life();
                    (spoke, silence) = (Instant::now(), LONGEST_SILENCE.min(silence * 2));
                }
            }
            drop(state);
            if let Some((columns, _)) = terminal {
                out = self.redraw(&out, live, columns);
            } else {
                self.drawn.clear();
            }
            write(io::stdout().as_fd(), &out);
            write(io::stderr().as_fd(), &error);
            let mut state = self.shared.lock();
            if closing {
                state.closed = true;
                self.shared.changed.notify_all();
                return;
            } else if !state.closing {
                drop(self.shared.wait(state, REDRAW));
            }
        }
    }

    /// What to write to put `text` where the live lines were, and `live` below it.
    fn redraw(&mut self, text: &str, live: Vec<String>, columns: usize) -> String {
        if text.is_empty() && live == self.drawn {
            return String::new();
        }
        // A terminal that has been narrowed has wrapped the old lines.
        let rows: usize =
            self.drawn.iter().map(|line| console::measure_text_width(line).div_ceil(columns).max(1)).sum();
        let erase = if rows == 0 { String::new() } else { format!("\r\x1b[{rows}A\x1b[J") };
        self.drawn = live;
        self.drawn.iter().fold(erase + text, |out, line| out + line + "\n")
    }
}

/// Goes round the lock on `io::stdout()`, which a blocked write would keep from the rest of the process.
fn write(stream: BorrowedFd, text: &str) {
    let mut rest = text.as_bytes();
    while !rest.is_empty() {
        match rustix::io::write(stream, rest) {
            // Some CI runners hand over a pipe that does not block.
            Err(Errno::AGAIN | Errno::INTR) => thread::sleep(GLANCE),
            Ok(0) | Err(_) => return,
            Ok(written) => rest = &rest[written..],
        }
    }
}
