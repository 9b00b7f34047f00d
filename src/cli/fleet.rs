//! `runplan fleet`, and the options with which it runs a scenario on each node.

use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, fs, io};

use clap::{ArgGroup, Args, ValueHint};

use super::arguments::{RunOptions, Shaping, command_line, out_among};
use super::run::{Request, header};
use super::{complain, presentation, print};
use crate::fleet::{
    Caller, Fleet, Kubernetes, KubernetesOptions, Limits, Order, Scheduler, Slurm, SlurmOptions, error, transfer, usage,
};
use crate::model::{Exit, Header, Secrets, Span};
use crate::report::fleet::{Manifest, Stop};
use crate::report::refusal;
use crate::scenario::Scenario;

/// With no `--deadline`. runplan ends its own steps, so this is for a node that has frozen whole.
const RUN_LIMIT: Duration = Duration::from_secs(86_400);
/// What a job has beyond its `--deadline`.
const AFTER_DEADLINE: Duration = Duration::from_secs(120);

pub const EXAMPLES: &str = "\
Examples:
  runplan fleet qualify --slurm 'n[1-64]' --set gpus=8 --out rack7
  runplan fleet qualify --slurm 'n[1-64]' --set gpus=8 --out rack7 --resume
  runplan fleet qualify --kubernetes nvidia.com/gpu.present=true --image registry.example/runplan:1";

#[derive(Args)]
#[command(group = ArgGroup::new("scheduler").required(true), mut_arg("baseline", |baseline| baseline.hide(true)))]
pub struct FleetOptions {
    /// A YAML file, or the name of a built-in scenario
    #[arg(value_hint = ValueHint::FilePath)]
    scenario: String,
    /// Run on these Slurm nodes, such as 'n[1-64]'
    #[arg(long, value_name = "NODES", group = "scheduler")]
    slurm: Option<String>,
    /// Run on the Kubernetes nodes that this label selector matches
    #[arg(long, value_name = "SELECTOR", group = "scheduler")]
    kubernetes: Option<String>,
    #[command(flatten)]
    run: RunOptions,
    /// Run only the nodes that have no result in --out
    #[arg(long, requires = "out")]
    resume: bool,
    /// Print what would be submitted, and submit nothing
    #[arg(long)]
    dry_run: bool,
    /// Fail a node that is an outlier or is set up unlike the rest, instead of warning
    #[arg(long)]
    fail_outliers: bool,
    /// How long a node's job may wait to start
    #[arg(long, value_name = "DURATION", default_value = "15m")]
    start_limit: Span,
    /// How long a node's job may run [default: 2m past --deadline, or else 24h]
    #[arg(long, value_name = "DURATION")]
    run_limit: Option<Span>,
    #[command(flatten)]
    slurm_options: SlurmOptions,
    #[command(flatten)]
    kubernetes_options: KubernetesOptions,
}

pub fn run(options: FleetOptions) -> Exit {
    let mut secrets = options.run.shaping.secrets();
    let scenario = Scenario::load(&options.scenario, &options.run.shaping.overrides());
    secrets.extend(&scenario.as_ref().map_or_else(|mistake| mistake.secrets.clone(), Scenario::secrets));
    let mut run = header(&secrets.mask(&options.scenario));
    // As for one run, a refused scenario has not said which of the arguments are secret.
    run.args = run.args.iter().filter(|_| scenario.is_ok()).map(|argument| secrets.mask(argument).into()).collect();
    let dir = options.run.folder(&run.run_id);
    let manifest = Manifest { run, fail_outliers: options.fail_outliers, ..Manifest::default() };
    let scenario = scenario.map_err(|mistake| Stop { exit: Exit::Usage, message: mistake.to_string() });
    scenario.and_then(|scenario| options.attempt(&scenario, &dir, manifest.clone(), &secrets)).unwrap_or_else(|stop| {
        let stop = Stop { message: secrets.mask(&stop.message).into(), ..stop };
        if options.run.out.is_some() && !options.dry_run {
            if options.resume {
                return complain(&refusal::report_command(&dir, &manifest.run, &stop.message), stop.exit);
            }
            // The refusal is what the user needs to hear, and may be about this very folder.
            if let Err(why) = Fleet::record_refusal(&dir, manifest, &stop)
                && !stop.message.contains(&why.to_string())
            {
                complain(&secrets.mask(&format!("error: {why}")), stop.exit);
            }
        }
        complain(&stop.message, stop.exit)
    })
}

/// Refuses a command line that could not be parsed. It may be a misspelt `--resume`, so no result is moved aside.
pub fn reject(error: &clap::Error) -> Exit {
    let secrets = Shaping::default().secrets();
    let message = secrets.mask(&error.to_string()).into_owned();
    let is_dry = command_line().iter().any(|argument| argument == "--dry-run");
    let message = match out_among(env::args_os()).filter(|_| !is_dry) {
        Some(dir) => refusal::report_command(&dir, &Header { args: Vec::new(), ..header("") }, &message),
        None => message,
    };
    complain(&message, Exit::Usage)
}

impl FleetOptions {
    fn attempt(
        &self,
        scenario: &Scenario,
        dir: &Path,
        mut manifest: Manifest,
        secrets: &Secrets,
    ) -> Result<Exit, Stop> {
        if self.run.shaping.baseline.is_some() {
            return Err(usage("a fleet takes no --baseline. Set two fleets side by side with `runplan compare`."));
        }
        let order = Order::new(
            &manifest.run.run_id,
            (&self.scenario, scenario),
            &self.run.shaping.set,
            self.passed_on(),
            secrets,
        );
        manifest.recipe = order.recipe.clone();
        let time =
            self.run_limit.map(|limit| limit.0).or(self.run.deadline.map(|deadline| deadline.0 + AFTER_DEADLINE));
        let limits = Limits { start: self.start_limit.0, run: time.unwrap_or(RUN_LIMIT) };
        let caller = Caller::catching_interrupts().map_err(error)?;
        let mut scheduler: Box<dyn Scheduler> = match (&self.slurm, &self.kubernetes) {
            (Some(nodes), _) => {
                Box::new(Slurm::new(nodes, self.slurm_options.clone(), order, (dir, time), caller.clone())?)
            }
            (None, selector) => Box::new(Kubernetes::new(
                selector.as_deref().unwrap_or_default(),
                self.kubernetes_options.clone(),
                order,
                (dir, limits),
                (caller.clone(), secrets.clone()),
            )?),
        };
        let (resume, secrets) = (self.resume, secrets.clone());
        let fleet =
            Fleet { dir, manifest, limits, resume, secrets, caller: caller.clone(), presentation: presentation() };
        let outcome = if self.dry_run {
            fleet.dry_run(&mut *scheduler).map(|text| print(&text))
        } else {
            fleet.run(&mut *scheduler)
        };
        outcome.map_err(|stop| Stop { exit: caller.take_interrupt().map_or(stop.exit, Exit::Signal), ..stop })
    }

    /// The options of a run that each node gets: those that change what is tested, and those that limit it.
    fn passed_on(&self) -> (Vec<String>, Vec<String>) {
        let RunOptions { shaping, devices, backend, deadline, fail_fast, .. } = &self.run;
        let only = shaping.only.iter().map(|step| format!("--only={step}"));
        let devices = (!devices.is_empty()).then(|| format!("--devices={}", devices.join(",")));
        let shaping = only.chain(devices).chain(backend.map(|backend| format!("--backend={backend}")));
        let limiting = deadline.iter().map(|deadline| format!("--deadline={deadline}"));
        (shaping.collect(), limiting.chain(fail_fast.then(|| "--fail-fast".into())).collect())
    }
}

/// What `runplan fleet` adds to the command line of each node's run.
#[derive(Args)]
pub struct NodeOptions {
    /// The scenario with its includes, to read in place of the files
    #[arg(long, hide = true, requires_all = ["node", "attempt", "out"])]
    shipped: Option<PathBuf>,
    /// The scheduler's name for this machine
    #[arg(long, hide = true)]
    node: Option<String>,
    /// Goes into the journal with the other arguments, which is all that it is for
    #[arg(long, hide = true)]
    attempt: Option<String>,
    /// A variable that holds a `--set` with a secret in it
    #[arg(long, hide = true, requires = "shipped")]
    set_from: Vec<String>,
    /// Print the journal at the end, for a machine that shares no storage
    #[arg(long, hide = true, requires = "shipped")]
    send_journal: bool,
}

impl NodeOptions {
    pub fn are_given(&self) -> bool {
        self.shipped.is_some()
    }

    pub fn run(self, scenario: &str, mut options: RunOptions) -> Exit {
        let (dir, path) = (options.out.clone().unwrap_or_default(), self.shipped.unwrap_or_default());
        let secret = |name: &String| env::var(name).map_err(|_| format!("the job's environment lacks {name}"));
        let shipped = self.set_from.iter().map(secret).collect::<Result<Vec<_>, _>>().and_then(|set| {
            options.shaping.set.extend(set);
            fs::read_to_string(&path).map_err(|why| format!("cannot read {}: {why}", path.display()))
        });
        let mut request = Request::new(scenario, options);
        request.header.host = self.node.unwrap_or_default();
        let exit = match shipped {
            Ok(shipped) => request.run(|overrides, _| Scenario::unship(&shipped, overrides)),
            Err(why) => request.refuse(format!("error: {why}")),
        };
        match self.send_journal.then(|| transfer::send(&dir, &mut io::stdout())) {
            Some(Err(why)) => complain(&format!("error: cannot send the journal: {why}"), Exit::Error),
            _ => exit,
        }
    }
}
