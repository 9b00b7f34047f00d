//! Runs a scheduler's commands, each within a time limit, and notes the interrupts that come meanwhile.

use std::io::{self, Read, Write};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal};

use crate::report::text;

const LIMIT: Duration = Duration::from_secs(90);
/// What is left of the limit once an interrupt is waiting.
const LIMIT_WHEN_INTERRUPTED: Duration = Duration::from_secs(3);
const TRIES: u32 = 4;
const BETWEEN_TRIES: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct Caller {
    /// The signal that has not been taken yet, or 0.
    signal: Arc<AtomicUsize>,
}

impl Caller {
    pub fn catching_interrupts() -> io::Result<Self> {
        let signal = Arc::new(AtomicUsize::new(0));
        for number in crate::process::interrupts() {
            signal_hook::flag::register_usize(number, signal.clone(), number as usize)?;
        }
        Ok(Self { signal })
    }

    pub fn is_interrupted(&self) -> bool {
        self.signal.load(Ordering::Relaxed) != 0
    }

    pub fn take_interrupt(&self) -> Option<u8> {
        self.is_interrupted().then(|| {
            // `timeout` and a closing terminal each send one interrupt twice over.
            thread::sleep(Duration::from_millis(50));
            self.signal.swap(0, Ordering::Relaxed) as u8
        })
    }

    /// An interrupt ends it early.
    pub fn sleep(&self, time: Duration) {
        let end = Instant::now() + time;
        while !self.is_interrupted() && Instant::now() < end {
            thread::sleep(Duration::from_millis(20));
        }
    }

    /// The command's output, or why it failed.
    pub fn call(&self, command: &mut Command, input: &str) -> Result<String, String> {
        let program = command.get_program().to_string_lossy().into_owned();
        // In a group of its own, Ctrl-C does not cut a submission in half, and its helpers can be ended with it.
        command.process_group(0).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = command.spawn().map_err(|why| format!("cannot run {program}: {why}. Is it on PATH?"))?;
        let (mut stdin, input) = (child.stdin.take().expect("it is piped"), input.to_owned());
        thread::spawn(move || stdin.write_all(input.as_bytes()));
        let (stdout, stderr) = (drain(child.stdout.take()), drain(child.stderr.take()));
        let (started, mut limit) = (Instant::now(), LIMIT);
        let status = loop {
            if stdout.is_finished()
                && stderr.is_finished()
                && let Some(status) = child.try_wait().map_err(|why| format!("cannot wait for {program}: {why}"))?
            {
                break status;
            }
            if self.is_interrupted() {
                limit = limit.min(started.elapsed() + LIMIT_WHEN_INTERRUPTED);
            }
            if started.elapsed() > limit {
                let _ = rustix::process::kill_process_group(Pid::from_child(&child), Signal::KILL);
                thread::spawn(move || child.wait());
                return Err(format!("{program} gave no answer in {}", text::duration(limit.as_secs_f64())));
            }
            thread::sleep(Duration::from_millis(3));
        };
        let [stdout, stderr] = [stdout, stderr].map(|reader| reader.join().unwrap_or_default());
        if status.success() {
            return Ok(stdout);
        }
        let last: Vec<_> = stderr.lines().rev().take(2).collect();
        let complaint = last.into_iter().rev().collect::<Vec<_>>().join(" ");
        Err(format!("{program} failed ({status}): {}", text::shorten(&text::line(&complaint), 600)))
    }

    /// Tries a few times, for a call that has no later round in which to be made again.
    pub fn insist<T>(&self, mut call: impl FnMut() -> Result<T, String>) -> Result<T, String> {
        for tries in 1..TRIES {
            match call() {
                Err(why) if !self.is_interrupted() && !why.starts_with("cannot run") => {
                    self.sleep(BETWEEN_TRIES * tries)
                }
                outcome => return outcome,
            }
        }
        call()
    }
}

fn drain(pipe: Option<impl Read + Send + 'static>) -> JoinHandle<String> {
    thread::spawn(move || {
        let mut bytes = Vec::new();
        let _ = pipe.map(|mut pipe| pipe.read_to_end(&mut bytes));
        String::from_utf8_lossy(&bytes).into_owned()
    })
}

/// The command as one could type it.
pub fn spell(command: &Command) -> String {
    let words = [command.get_program()].into_iter().chain(command.get_args());
    words.map(|word| text::shell_word(&word.to_string_lossy())).collect::<Vec<_>>().join(" ")
}
