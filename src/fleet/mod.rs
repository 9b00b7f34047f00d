//! Runs a scenario on many nodes through Slurm or Kubernetes, and accounts for each of them.

mod call;
mod kubernetes;
mod order;
mod progress;
mod scheduler;
mod slurm;
pub mod transfer;
mod watch;

use std::path::Path;

pub use call::Caller;
pub use kubernetes::{Kubernetes, KubernetesOptions};
pub use order::{Limits, Order};
pub use scheduler::Scheduler;
pub use slurm::{Slurm, SlurmOptions};

use self::progress::Progress;
use self::scheduler::Target;
use self::watch::Watch;
use crate::model::{Exit, Secrets, Span};
use crate::report::fleet::{self as reports, Entry, Manifest, Merged, Stop};
use crate::report::{FolderError, Presentation, folder, refusal, text};

/// One attempt at a fleet.
pub struct Fleet<'a> {
    pub dir: &'a Path,
    /// With no nodes yet.
    pub manifest: Manifest,
    pub limits: Limits,
    pub resume: bool,
    pub secrets: Secrets,
    pub caller: Caller,
    pub presentation: Presentation,
}

impl Fleet<'_> {
    /// What would be submitted.
    pub fn dry_run(mut self, scheduler: &mut dyn Scheduler) -> Result<String, Stop> {
        if self.resume {
            self.adopt(Manifest::read(self.dir).map_err(usage)?)?;
        }
        let targets = self.wanted(choose(scheduler)?);
        let mut out = String::new();
        for Target { name, obstacle } in &targets {
            out.extend(obstacle.as_ref().map(|why| format!("# {name} would be an error: {}\n", text::line(why))));
        }
        let nodes: Vec<_> = targets.iter().filter(|node| node.obstacle.is_none()).map(|node| &*node.name).collect();
        Ok(self.secrets.mask(&(out + &scheduler.describe(&nodes))).into())
    }

    /// An `Err` is a fleet that never began.
    pub fn run(mut self, scheduler: &mut dyn Scheduler) -> Result<Exit, Stop> {
        let targets = choose(scheduler)?;
        let (_lock, unfinished) = if self.resume {
            let (lock, earlier) = reports::reopen(self.dir).map_err(usage)?;
            let unfinished = self.adopt(earlier)?;
            refusal::clear(self.dir);
            (lock, unfinished)
        } else {
            (reports::claim(self.dir).map_err(error)?, Manifest::read(self.dir).ok().and_then(|old| old.unfinished))
        };
        let progress = Progress::start(self.secrets.clone());
        if let Some(attempt) = unfinished {
            progress.say(format!("Cancelling what is left of the attempt {attempt}"));
            scheduler.withdraw(&attempt).map_err(error)?;
        }
        if !self.resume {
            reports::move_aside(self.dir).map_err(error)?;
        }
        let targets = self.wanted(targets);
        let attempt = self.manifest.run.run_id.clone();
        for Target { name, .. } in &targets {
            let fate = "the fleet is still going, or runplan was killed".into();
            self.manifest.nodes.insert(name.clone(), Entry { attempt: attempt.clone(), fate, ..Entry::default() });
        }
        self.manifest.unfinished = Some(attempt.clone());
        // From here on the folder shows each node that has no result yet as an error.
        self.save().and_then(|()| Merged::read(self.dir, &self.manifest).write()).map_err(error)?;
        let Limits { start, run } = self.limits;
        let (nodes, start, run) = (text::count(targets.len(), "node"), Span(start), Span(run));
        progress.say(format!("{} on {nodes}: each has {start} to start and {run} to run", self.manifest.run.scenario));
        Watch::new(&mut self, scheduler, &progress).run(targets);
        match scheduler.withdraw(&attempt) {
            Ok(()) => self.manifest.unfinished = None,
            Err(why) => progress.say(format!("warning: some jobs may be left: {why}")),
        }
        let merged = Merged::read(self.dir, &self.manifest);
        let written = self.save().and_then(|()| merged.write());
        progress.finish();
        merged.show(&self.presentation, written.as_ref().err());
        Ok(if written.is_err() && merged.exit() == Exit::Pass { Exit::Error } else { merged.exit() })
    }

    /// Leaves a failing report of a fleet that never began, so that CI does not find an earlier pass.
    pub fn record_refusal(dir: &Path, mut manifest: Manifest, stop: &Stop) -> Result<(), FolderError> {
        let _lock = reports::claim(dir).map_err(|why| refusal::report(dir, &manifest.run, why))?;
        manifest.unfinished = Manifest::read(dir).ok().and_then(|earlier| earlier.unfinished);
        manifest.stopped = Some(stop.clone());
        reports::move_aside(dir)?;
        manifest.write(dir).map_err(|why| folder::unwritable(dir, why))?;
        Merged::read(dir, &manifest).write()
    }

    fn save(&self) -> Result<(), FolderError> {
        self.manifest.write(self.dir).map_err(|why| folder::unwritable(self.dir, why))
    }

    /// Carries on from an earlier attempt. Returns its id if its jobs may still be there.
    fn adopt(&mut self, earlier: Manifest) -> Result<Option<String>, Stop> {
        let (then, now) = (&earlier.recipe, &self.manifest.recipe);
        let options = |options: &[String]| if options.is_empty() { "none".into() } else { options.join(" ") };
        let difference = if earlier.nodes.is_empty() {
            None
        } else if then.sources != now.sources {
            Some(format!("another scenario, or another version of {}", earlier.run.scenario))
        } else if then.options != now.options {
            Some(format!("other options: {} then, {} now", options(&then.options), options(&now.options)))
        } else {
            (then.plan != now.plan).then(|| "other values of its vars".into())
        };
        if let Some(difference) = difference {
            return Err(usage(format!(
                "--resume: the results in {} are of {}. Run it as before, or leave out --resume to start afresh.",
                self.dir.display(),
                text::line(&difference)
            )));
        }
        // Or else a node that failed as an outlier would pass without having been run again.
        self.manifest.fail_outliers |= earlier.fail_outliers;
        self.manifest.nodes = earlier.nodes;
        Ok(earlier.unfinished)
    }

    /// Those that have no result from an earlier attempt.
    fn wanted(&self, mut targets: Vec<Target>) -> Vec<Target> {
        targets.retain(|Target { name, .. }| {
            !self.manifest.nodes.get(name).is_some_and(|entry| reports::Node::read(self.dir, name, entry).has_result)
        });
        targets
    }
}

fn choose(scheduler: &mut dyn Scheduler) -> Result<Vec<Target>, Stop> {
    let targets = scheduler.choose()?;
    match targets.iter().find(|node| !reports::is_safe_name(&node.name)) {
        Some(Target { name, .. }) => Err(usage(format!(
            "the node `{}` cannot have a folder: a name must be letters, digits, `.`, `_` and `-`",
            text::line(name)
        ))),
        None => Ok(targets),
    }
}

pub fn usage(why: impl ToString) -> Stop {
    Stop { exit: Exit::Usage, message: format!("error: {}", why.to_string()) }
}

pub fn error(why: impl ToString) -> Stop {
    Stop { exit: Exit::Error, ..usage(why) }
}
