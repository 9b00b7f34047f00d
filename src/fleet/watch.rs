//! Submits a job for each node, and follows it until it has ended or run out of time.

use std::collections::HashMap;
use std::time::{Duration, Instant};
use std::{fs, thread};

use indexmap::IndexMap;

use super::Fleet;
use super::progress::Progress;
use super::scheduler::{JOB_LOG, Job, Scheduler, State, Target};
use crate::model::{Exit, Span};
use crate::report::fleet::{Node, Stop, node_dir};
use crate::report::text;

const QUICKEST_POLL: Duration = Duration::from_millis(300);
const SLOWEST_POLL: Duration = Duration::from_secs(10);
/// Submitting gives way to polling after this long.
const SUBMITTING: Duration = Duration::from_secs(10);
/// A job that is refused this often and for this long, while the scheduler answers and holds no other, will always be.
const REFUSALS: u32 = 3;
const REFUSING: Duration = Duration::from_secs(20);
/// How long a result that should be there is asked for.
const COLLECTING: Duration = Duration::from_secs(180);
const COLLECTORS: usize = 8;
const SIGN_OF_LIFE: Duration = Duration::from_secs(60);
const LOG_LINES: usize = 8;

#[derive(Clone, PartialEq)]
enum Stage {
    Unsent { refusals: u32, why: String },
    Waiting(String),
    Running,
    Ended,
}

struct Open {
    stage: Stage,
    since: Instant,
}

pub struct Watch<'a, 'b> {
    fleet: &'a mut Fleet<'b>,
    scheduler: &'a dyn Scheduler,
    progress: &'a Progress,
    /// The nodes that are not yet accounted for.
    open: IndexMap<String, Open>,
    total: usize,
}

impl<'a, 'b> Watch<'a, 'b> {
    pub fn new(fleet: &'a mut Fleet<'b>, scheduler: &'a dyn Scheduler, progress: &'a Progress) -> Self {
        Self { fleet, scheduler, progress, open: IndexMap::new(), total: 0 }
    }

    /// Leaves each node's fate in the manifest.
    pub fn run(mut self, targets: Vec<Target>) {
        self.total = targets.len();
        let unsent = || Open { stage: Stage::Unsent { refusals: 0, why: String::new() }, since: Instant::now() };
        self.open.extend(targets.iter().map(|node| (node.name.clone(), unsent())));
        targets.into_iter().for_each(|node| node.obstacle.into_iter().for_each(|why| self.close(&node.name, why)));
        if self.open.is_empty() {
            return;
        }
        let fate = match self.fleet.caller.insist(|| self.scheduler.prepare()) {
            Ok(()) => self.follow(),
            Err(why) => format!("nothing could be submitted: {why}"),
        };
        for node in self.open.keys().cloned().collect::<Vec<_>>() {
            self.close(&node, fate.clone());
        }
    }

    /// Gives the fate of the nodes that are still open when it stops.
    fn follow(&mut self) -> String {
        let started = Instant::now();
        let (mut answered, mut spoke, mut is_failing) = (started, started, false);
        while !self.open.is_empty() {
            if let Some(signal) = self.fleet.caller.take_interrupt() {
                return self.wind_up(signal);
            }
            match self.look() {
                Ok(()) => {
                    self.submit();
                    (answered, is_failing) = (Instant::now(), false);
                }
                Err(why) if answered.elapsed() > self.fleet.limits.start => {
                    return format!("the scheduler did not answer for {}: {why}", Span(self.fleet.limits.start));
                }
                Err(why) if !std::mem::replace(&mut is_failing, true) => {
                    self.progress.say(format!("{why}; trying again"))
                }
                Err(_) => {}
            }
            if spoke.elapsed() > SIGN_OF_LIFE {
                spoke = Instant::now();
                self.progress.say(self.tally());
            }
            if !self.open.is_empty() {
                self.fleet.caller.sleep((started.elapsed() / 20).clamp(QUICKEST_POLL, SLOWEST_POLL));
            }
        }
        String::new()
    }

    /// Keeps what has finished, and what the runs write as they are stopped. A second interrupt cuts that short.
    fn wind_up(&mut self, signal: u8) -> String {
        let message = format!("Signal {signal} ended the fleet before it was complete.");
        self.fleet.manifest.stopped = Some(Stop { exit: Exit::Signal(signal), message });
        self.progress.say("Interrupted: cancelling the jobs, and keeping the results so far".into());
        let limit = self.scheduler.interrupt();
        let started = Instant::now();
        loop {
            let _ = self.look();
            let is_over = !self.open.values().any(|open| matches!(open.stage, Stage::Running | Stage::Ended));
            if is_over || started.elapsed() >= limit || self.fleet.caller.take_interrupt().is_some() {
                return "the fleet was interrupted".into();
            }
            self.fleet.caller.sleep(QUICKEST_POLL);
        }
    }

    /// Moves each node on by what the scheduler says of its job.
    fn look(&mut self) -> Result<(), String> {
        let mut jobs = self.scheduler.poll()?;
        let (before, limits) = (self.open.len(), self.fleet.limits);
        let holds_others = self.open.keys().any(|node| jobs.contains_key(node));
        let (mut ended, mut late) = (Vec::new(), Vec::new());
        for (node, open) in &mut self.open {
            let job = jobs.remove(node).or_else(|| {
                let state = State::Lost("the job is no longer known to the scheduler".into());
                (!matches!(open.stage, Stage::Unsent { .. })).then_some(Job { id: String::new(), state })
            });
            match job.as_ref().map(|job| &job.state) {
                Some(State::Waiting(why)) => open.stage = Stage::Waiting(why.clone()),
                Some(State::Running) => open.enter(Stage::Running),
                Some(State::Exited(_) | State::Lost(_)) => open.enter(Stage::Ended),
                None => {}
            }
            let waited = open.since.elapsed();
            let fate = match &open.stage {
                Stage::Unsent { refusals, why }
                    if *refusals >= REFUSALS && (waited > limits.start || !holds_others && waited > REFUSING) =>
                {
                    format!("the job was refused: {why}")
                }
                Stage::Waiting(why) if waited > limits.start => {
                    format!("the job did not start within {} (--start-limit): {why}", Span(limits.start))
                }
                Stage::Running if waited > limits.run => {
                    format!("the job did not end within {} (--run-limit)", Span(limits.run))
                }
                Stage::Ended => {
                    ended.extend(job.map(|job| (node.clone(), job)));
                    continue;
                }
                _ => continue,
            };
            late.push((node.clone(), job, fate));
        }
        // What cannot be cancelled now is withdrawn at the end.
        let overdue: Vec<_> = late.iter().filter_map(|(_, job, _)| job.as_ref()).collect();
        if !overdue.is_empty() {
            let _ = self.scheduler.cancel(&overdue);
        }
        late.into_iter().for_each(|(node, _, fate)| self.close(&node, fate));
        ended.chunks(COLLECTORS).for_each(|ended| self.collect(ended));
        if self.open.len() < before {
            // The end of the fleet saves it again, and reports a failure.
            let _ = self.fleet.save();
        }
        Ok(())
    }

    fn collect(&mut self, ended: &[(String, Job)]) {
        if self.fleet.caller.is_interrupted() {
            return;
        }
        let scheduler = self.scheduler;
        let outcomes: HashMap<_, _> = thread::scope(|scope| {
            let threads: Vec<_> =
                ended.iter().map(|(node, job)| scope.spawn(move || (node, scheduler.collect(node, job)))).collect();
            threads.into_iter().filter_map(|thread| thread.join().ok()).collect()
        });
        for (node, job) in ended {
            let (waited, is_expected) = (self.open[node].since.elapsed(), matches!(job.state, State::Exited(_)));
            let trouble = match outcomes.get(node).cloned().unwrap_or(Err("its result could not be read".into())) {
                Err(_) if is_expected && waited < COLLECTING => continue,
                Ok(_) if is_expected && waited < scheduler.lag() && !self.read(node).has_result => continue,
                Ok(trouble) => trouble,
                Err(why) => Some(why),
            };
            self.fleet.manifest.nodes[node].was_cut_off = !is_expected;
            let ending = match &job.state {
                State::Exited(code) => format!("runplan exited with code {code}"),
                State::Lost(_) if self.fleet.manifest.stopped.is_some() => "the fleet was interrupted".into(),
                State::Lost(why) | State::Waiting(why) => why.clone(),
                State::Running => String::new(),
            };
            self.close(node, [ending].into_iter().chain(trouble).collect::<Vec<_>>().join("; "));
        }
    }

    fn submit(&mut self) {
        let refusals =
            |open: &Open| if let Stage::Unsent { refusals, .. } = open.stage { Some(refusals) } else { None };
        let mut unsent: Vec<_> =
            self.open.iter().filter_map(|(node, open)| Some((refusals(open)?, node.clone()))).collect();
        unsent.sort_by_key(|(refusals, _)| *refusals);
        let started = Instant::now();
        for batch in unsent.chunks(self.scheduler.batch()) {
            if started.elapsed() > SUBMITTING || self.fleet.caller.is_interrupted() {
                return;
            }
            let outcome = self.scheduler.submit(&batch.iter().map(|(_, node)| node.as_str()).collect::<Vec<_>>());
            for (refusals, node) in batch {
                match &outcome {
                    Ok(()) => self.open[node].enter(Stage::Waiting("it has just been submitted".into())),
                    Err(why) => self.open[node].stage = Stage::Unsent { refusals: refusals + 1, why: why.clone() },
                }
            }
        }
    }

    fn read(&self, node: &str) -> Node {
        Node::read(self.fleet.dir, node, &self.fleet.manifest.nodes[node])
    }

    fn close(&mut self, name: &str, fate: String) {
        let has_run = self.open.shift_remove(name).is_some_and(|open| open.stage == Stage::Ended);
        self.fleet.manifest.nodes[name].fate = self.fleet.secrets.mask(&fate).into();
        let node = self.read(name);
        // With no journal, what the job printed is all that there is to go on.
        if has_run && node.summary.header.run_id.is_empty() {
            let log = fs::read(node_dir(self.fleet.dir, name).join(JOB_LOG)).unwrap_or_default();
            let log = self.fleet.secrets.mask(&String::from_utf8_lossy(&log)).into_owned();
            let lines: Vec<_> = log.lines().collect();
            let tail = lines[lines.len().saturating_sub(LOG_LINES)..].join("\n");
            self.fleet.manifest.nodes[name].output = text::shorten(&text::plain(&tail), 2000).into();
        }
        let done = self.total - self.open.len();
        self.progress.say(format!("[{done}/{}] {:5}  {name}  {}", self.total, node.status(), node.headline()));
    }

    fn tally(&self) -> String {
        let mut waiting = self.open.iter().filter_map(|(node, open)| match &open.stage {
            Stage::Unsent { why, .. } | Stage::Waiting(why) => Some(format!(", such as {node}: {why}")),
            Stage::Running | Stage::Ended => None,
        });
        let example = waiting.next();
        let waiting = waiting.count() + usize::from(example.is_some());
        let (done, running) = (self.total - self.open.len(), self.open.len() - waiting);
        format!("{done} done, {running} running, {waiting} waiting{}", example.unwrap_or_default())
    }
}

impl Open {
    fn enter(&mut self, stage: Stage) {
        if self.stage != stage {
            *self = Self { stage, since: Instant::now() };
        }
    }
}
