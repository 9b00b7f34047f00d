//! Gives the core a clock, signals and processes, and carries out its actions.

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::time::{Duration, Instant};

use super::links::{Links, Wake};
use super::outbox::{Action, Input};
use super::{Death, Options, Run};
use crate::model::{Exit, Record, Secrets};
use crate::scenario::Scenario;
use crate::worker::monotonic;

const HEARTBEAT: Duration = Duration::from_secs(1);
/// For children to exit once the run has ended.
const DISMISSAL: Duration = Duration::from_millis(400);
/// Messages that may wait. Beyond this a child that floods the executor is held back.
const BACKLOG: usize = 64;

/// Where a run's events go.
pub trait Sink {
    fn mask(&mut self, secrets: &Secrets);
    fn record(&mut self, record: Record) -> io::Result<()>;
    fn flush(&mut self) -> io::Result<()>;
}

/// Catches interrupts from its making, so that one that comes before the run starts is not lost.
pub struct Signals {
    sender: SyncSender<Wake>,
    wakes: Receiver<Wake>,
}

impl Signals {
    pub fn catch() -> io::Result<Self> {
        let mut signals = signal_hook::iterator::Signals::new(crate::process::interrupts())?;
        // A file that outgrows its limit is then a failed write, and a parent that ignores its
        // children's exits does not hide ours from us.
        for signal in [signal_hook::consts::SIGXFSZ, signal_hook::consts::SIGCHLD] {
            signal_hook::flag::register(signal, Arc::new(AtomicBool::new(false)))?;
        }
        let (sender, wakes) = mpsc::sync_channel(BACKLOG);
        let forward = sender.clone();
        std::thread::spawn(move || {
            let mut last: Option<Instant> = None;
            for signal in &mut signals {
                // `timeout` and a closing terminal each send one interrupt twice over.
                if last.replace(Instant::now()).is_none_or(|last| last.elapsed() > Duration::from_millis(50)) {
                    let _ = forward.send(Wake::Input(Input::Signal(signal)));
                }
            }
        });
        Ok(Self { sender, wakes })
    }
}

/// Runs a scenario to its end, or with none, only finds the devices. `started` is a `monotonic` time.
pub fn execute(
    scenario: Option<Scenario>,
    options: Options,
    started: Duration,
    signals: Signals,
    sink: &mut dyn Sink,
) -> Exit {
    let Signals { sender, wakes } = signals;
    let mut run = Run::new(scenario, options, started);
    let mut links = Links::new(sender);
    let mut inputs = VecDeque::from([Input::Tick]);
    let mut flushed = started;
    let exit = loop {
        while let Some(input) = inputs.pop_front() {
            let now = monotonic();
            inputs.extend(perform(run.handle(now, input), now - started, &mut links, sink));
        }
        if let Some(exit) = run.exit() {
            break exit;
        }
        let (now, ready) = (monotonic(), wakes.try_recv().ok());
        if ready.is_none() || now > flushed + HEARTBEAT {
            flushed = now;
            inputs.extend(sink.flush().err().map(|why| Input::JournalFailed(why.to_string())));
        }
        let wait = run.wake().map_or(HEARTBEAT, |wake| wake.saturating_sub(now).min(HEARTBEAT));
        inputs.push_back(match ready.or_else(|| wakes.recv_timeout(wait).ok()) {
            Some(Wake::Input(input)) => input,
            Some(Wake::Dead(child)) => Input::Exited(child, links.reap(child)),
            None => Input::Tick,
        });
    };
    dismiss(&mut links, &wakes);
    exit
}

/// Returns what went wrong, as inputs for the core.
fn perform(actions: Vec<Action>, elapsed: Duration, links: &mut Links, sink: &mut dyn Sink) -> Vec<Input> {
    let (mut troubles, mut killed) = (Vec::new(), Vec::new());
    for action in actions {
        match action {
            Action::Spawn(child, task) => {
                troubles.extend(
                    links.spawn(child, &task).err().map(|why| Input::Exited(child, Death::NotSpawned(why.to_string()))),
                );
            }
            Action::Send(child, message) => links.send(child, &message),
            Action::Kill(child) => {
                links.kill(child);
                killed.push(child);
            }
            Action::KillOrphans => links.kill_orphans(&killed),
            Action::Spare(pid) => links.spare(pid),
            Action::Mask(secrets) => sink.mask(&secrets),
            Action::Record(event) => {
                let record = Record { t: elapsed.as_micros() as f64 / 1e6, event };
                troubles.extend(sink.record(record).err().map(|why| Input::JournalFailed(why.to_string())));
            }
        }
    }
    troubles
}

/// Leaves no process behind, and does not wait long for one that is stuck in the kernel.
fn dismiss(links: &mut Links, wakes: &Receiver<Wake>) {
    links.dismiss();
    let limit = Instant::now() + DISMISSAL;
    while !links.children().is_empty() {
        match wakes.recv_timeout(limit.saturating_duration_since(Instant::now())) {
            Ok(Wake::Dead(child)) => drop(links.reap(child)),
            Ok(Wake::Input(_)) => {}
            Err(_) => return links.kill_orphans(&links.children()),
        }
    }
}
