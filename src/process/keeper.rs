//! The keeper: the parent of one command, which answers for all of its descendants.

use std::io;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread;
use std::time::{Duration, Instant};

use rustix::process::{Pid, WaitOptions, WaitStatus};
use signal_hook::consts::{SIGCHLD, SIGHUP, SIGINT, SIGTERM, SIGXFSZ};
use signal_hook::iterator::Signals;

use super::capture::Capture;
use super::pid_file::PidFile;
use super::tree::{self, Terminator};
use super::{Ended, Launch, Order, Report, spawn};

/// How long the tree has to go after KILL. A process that holds much of a GPU takes seconds.
pub const KILL_PATIENCE: Duration = Duration::from_secs(5);

/// How long descendants have to follow the command by themselves, as the `tee` in `exec > >(tee f)`
/// and Python's resource tracker do, before they count as left over.
const SETTLE_TIME: Duration = Duration::from_millis(250);

/// How often a tree that is being stopped is searched for newcomers.
const SWEEP_TIME: Duration = Duration::from_millis(100);

enum Input {
    Order(Order),
    ExecutorGone,
    Signal(i32),
    LogFailed,
}

/// Each phase after the first ends at its moment, if the tree is still there.
#[derive(Clone, Copy)]
enum Phase {
    Running,
    Settling(Instant),
    Stopping(Instant),
    Killing(Instant),
}

/// The whole life of a keeper process, to be called on its main thread. If `orders` closes, the
/// executor is gone, and the tree is ended at once, unless it is detached.
pub fn keep(launch: &Launch, orders: Receiver<Order>, report: &(dyn Fn(Report) + Sync)) {
    let last = run(launch, orders, report);
    report(last.unwrap_or_else(|reason| Report::NotStarted(launch.secrets.mask(&reason).into_owned())));
}

/// Returns the last report, or why the command was not started.
fn run(launch: &Launch, orders: Receiver<Order>, report: &(dyn Fn(Report) + Sync)) -> Result<Report, String> {
    let cannot_watch = |error: io::Error| format!("cannot watch over the command: {error}");
    tree::adopt_orphans();
    spawn::unblock_signals();
    let (sender, inputs) = mpsc::channel();
    listen(orders, &sender).map_err(cannot_watch)?;
    let (over, not_over) = io::pipe().map_err(cannot_watch)?;
    let pid_file = launch.detach.as_deref().map(PidFile::claim).transpose()?;
    let (mut capture, output) = Capture::open(launch)?;

    let started = Instant::now();
    let pid = spawn::spawn(launch, output)?;
    if let Some(pid_file) = &pid_file {
        pid_file.record(pid).inspect_err(|_| tree::kill_orphans(&[]))?;
    }
    report(Report::Started { pid: pid.as_raw_pid() as u32 });

    // Logging and reporting can block, so they have a thread of their own, and stopping never waits.
    let ended = thread::scope(|scope| {
        let relay = |found: Report| {
            if matches!(found, Report::LogFailed(_)) {
                let _ = sender.send(Input::LogFailed);
            }
            report(found);
        };
        let (capture, over) = (&mut capture, &over);
        thread::Builder::new().spawn_scoped(scope, move || capture.run(over, &relay))?;
        let ended = Keeper::new(launch, pid, started).watch(&inputs);
        drop(not_over);
        Ok(ended)
    });
    match ended.map_err(cannot_watch).inspect_err(|_| tree::kill_orphans(&[]))? {
        Some(ended) => Ok(Report::Ended(Ended { tail: capture.finish(report), ..ended })),
        None => {
            pid_file.into_iter().for_each(PidFile::leave);
            Ok(Report::Released { duration_s: started.elapsed().as_secs_f64() })
        }
    }
}

/// Turns orders and signals into inputs. These threads end with the process.
fn listen(orders: Receiver<Order>, inputs: &Sender<Input>) -> io::Result<()> {
    // Catching XFSZ turns a limit on the log's size into a failed write.
    let mut signals = Signals::new(spawn::interrupts().chain([SIGCHLD, SIGXFSZ]))?;
    let sender = inputs.clone();
    thread::Builder::new()
        .spawn(move || signals.forever().try_for_each(|signal| sender.send(Input::Signal(signal))))?;
    let sender = inputs.clone();
    let orders = orders.into_iter().map(Input::Order);
    thread::Builder::new()
        .spawn(move || orders.chain([Input::ExecutorGone]).try_for_each(|order| sender.send(order)))?;
    Ok(())
}

struct Keeper<'a> {
    launch: &'a Launch,
    /// The command, until it is reaped.
    command: Option<Pid>,
    started: Instant,
    phase: Phase,
    terminator: Terminator,
    ended: Ended,
}

impl<'a> Keeper<'a> {
    fn new(launch: &'a Launch, command: Pid, started: Instant) -> Self {
        let (terminator, ended) = Default::default();
        Self { launch, command: Some(command), started, phase: Phase::Running, terminator, ended }
    }

    /// Returns how the command ended, or nothing if it is to be left running.
    fn watch(mut self, inputs: &Receiver<Input>) -> Option<Ended> {
        loop {
            let input = match self.phase {
                Phase::Running => inputs.recv().ok(),
                Phase::Settling(end) | Phase::Stopping(end) | Phase::Killing(end) => {
                    inputs.recv_timeout(end.saturating_duration_since(Instant::now()).min(SWEEP_TIME)).ok()
                }
            };
            // Reaping comes first, so that a command that had already died does not count as stopped.
            let tree_is_gone = self.reap();
            let running = matches!(self.phase, Phase::Running);
            let detached = running && self.launch.detach.is_some();
            match input {
                Some(Input::Order(Order::Release) | Input::ExecutorGone) if detached => return None,
                // Whoever ends runplan by name does not mean its detached commands.
                Some(Input::Signal(_)) if detached => {}
                _ if tree_is_gone => return Some(self.ended),
                Some(Input::Order(order @ (Order::Stop | Order::Kill))) => {
                    self.ended.stopped |= running;
                    if order == Order::Stop { self.stop() } else { self.kill() }
                }
                Some(Input::ExecutorGone) => self.kill(),
                Some(Input::Signal(signal @ (SIGINT | SIGTERM | SIGHUP))) if running => {
                    self.ended.keeper_signal = Some(signal);
                    self.stop();
                }
                Some(Input::LogFailed) => self.stop(),
                Some(Input::Order(Order::Release) | Input::Signal(_)) | None => {}
            }
            let now = Instant::now();
            match self.phase {
                Phase::Settling(end) if now >= end => self.stop(),
                Phase::Running | Phase::Settling(_) => {}
                Phase::Stopping(end) if now < end => self.terminator.ask_strays(),
                Phase::Killing(end) if now >= end => return Some(self.give_up()),
                Phase::Stopping(_) | Phase::Killing(_) => {
                    self.kill();
                    tree::kill_all();
                }
            }
        }
    }

    /// Reaps the children that have ended, and returns whether none is left. A subreaper with no
    /// children has no descendants.
    fn reap(&mut self) -> bool {
        loop {
            match rustix::process::wait(WaitOptions::NOHANG) {
                Ok(Some((pid, status))) if self.command == Some(pid) => self.record(Some(status)),
                Ok(Some(_)) => {}
                Ok(None) => return false,
                Err(_) => return true,
            }
        }
    }

    /// With no status, the command is stuck with a KILL pending, and that is how it will end.
    fn record(&mut self, status: Option<WaitStatus>) {
        self.command = None;
        self.ended.duration_s = self.started.elapsed().as_secs_f64();
        self.ended.signal = status.map_or(Some(libc::SIGKILL), WaitStatus::terminating_signal);
        let code = status.and_then(WaitStatus::exit_status);
        self.ended.exit_code = code.unwrap_or(128 + self.ended.signal.unwrap_or(0));
        if matches!(self.phase, Phase::Running) {
            self.phase = Phase::Settling(Instant::now() + SETTLE_TIME);
        }
    }

    fn stop(&mut self) {
        // A longer grace would overflow the clock.
        const YEAR: Duration = Duration::from_secs(365 * 24 * 3600);
        if matches!(self.phase, Phase::Running | Phase::Settling(_)) {
            self.name_leftovers();
            self.terminator.ask_all();
            self.phase = Phase::Stopping(Instant::now() + self.launch.grace.min(YEAR));
        }
    }

    fn kill(&mut self) {
        if !matches!(self.phase, Phase::Killing(_)) {
            self.name_leftovers();
            self.phase = Phase::Killing(Instant::now() + KILL_PATIENCE);
        }
    }

    fn name_leftovers(&mut self) {
        if matches!(self.phase, Phase::Settling(_)) {
            self.ended.leftovers = tree::names();
        }
    }

    fn give_up(mut self) -> Ended {
        if self.command.is_some() {
            self.record(None);
        }
        Ended { survivors: tree::names(), ..self.ended }
    }
}
