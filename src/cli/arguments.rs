//! The command line, from which the help and the completions are made.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::{Args, Parser, Subcommand, ValueHint};

use super::fleet::{self, FleetOptions, NodeOptions};
use crate::model::{Backend, Dtype, Length, Secrets, Shape, Span};
use crate::scenario::Overrides;

const EXAMPLES: &str = "\
Examples:
  runplan qualify                 Is this machine sound? A verdict in a minute
  runplan qualify --set gpus=8    The same, and it must have all 8 GPUs
  runplan show a40 > my.yaml      Copy a built-in scenario to edit
  runplan my.yaml --out results   Run it, with JUnit and CSV in results/
  runplan burn --duration 10m     A verified burn, with no file
  runplan watch train.py          Live readings, with the memory of a process

Exit codes:
  0  passed    2  bad scenario or arguments    128+n  ended by signal n
  1  failed    3  could not be tested";

/// Tells you whether a GPU machine can be trusted, and if not, which part is at fault.
#[derive(Parser)]
#[command(name = "runplan", version, after_help = EXAMPLES, max_term_width = 120)]
#[command(arg_required_else_help = true, args_conflicts_with_subcommands = true, subcommand_negates_reqs = true)]
pub struct Arguments {
    /// A YAML file, or the name of a built-in scenario (see `runplan list`)
    #[arg(required = true, value_hint = ValueHint::FilePath)]
    pub scenario: Option<String>,
    #[command(flatten)]
    pub options: RunOptions,
    #[command(flatten)]
    pub node: NodeOptions,
    #[command(subcommand)]
    pub command: Option<Command>,
}

#[derive(Subcommand)]
pub enum Command {
    /// Validate scenarios and print their plans; needs no GPU
    #[command(after_help = "Example:\n  runplan check a40 --set model=H100")]
    Check {
        /// YAML files, or names of built-in scenarios
        #[arg(required = true, value_name = "SCENARIO", value_hint = ValueHint::FilePath)]
        scenarios: Vec<String>,
        #[command(flatten)]
        options: Shaping,
    },
    /// Rebuild every report from a run's journal, and show its verdict
    #[command(after_help = "Example:\n  runplan report results")]
    Report {
        /// The folder of a run or a fleet
        #[arg(value_hint = ValueHint::DirPath)]
        dir: PathBuf,
    },
    /// Show runs or nodes side by side, with what changed and the outliers
    #[command(after_help = "Example:\n  runplan compare results/delivery results/today")]
    Compare {
        /// The folders of runs or fleets
        #[arg(required = true, value_name = "DIR", value_hint = ValueHint::DirPath)]
        dirs: Vec<PathBuf>,
    },
    /// Run a scenario on many nodes, through Slurm or Kubernetes, and name the bad ones
    #[command(after_help = fleet::EXAMPLES)]
    Fleet(Box<FleetOptions>),
    /// Run verified matrix products on every GPU
    #[command(after_help = "Example:\n  runplan burn --duration 10m --dtype bf16 --size 8192")]
    #[command(mut_args = hide_scenario_option)]
    Burn(Burn),
    /// Show live readings, and log them to a CSV that grows
    #[command(after_help = "Example:\n  runplan watch train.py --interval 1s --out watch")]
    #[command(mut_args = hide_scenario_option)]
    Watch(Watch),
    /// Start a command and leave it running, with a log and a PID file
    #[command(
        after_help = "Example:\n  runplan launch --name train --devices 0 --env OMP_NUM_THREADS=16 -- python -u main.py"
    )]
    #[command(mut_args = hide_scenario_option)]
    Launch(Launch),
    /// Plant faults in real buffers, and show that each one is caught
    #[command(after_help = "Example:\n  runplan selftest --devices 3 --rounds 100")]
    Selftest(Selftest),
    /// List the devices, with their identity and rated peaks
    Devices {
        /// Where to look
        #[arg(long, default_value = "auto")]
        backend: Backend,
    },
    /// List the built-in scenarios
    List,
    /// Print a built-in scenario, to copy and edit
    Show {
        /// A name from `runplan list`
        name: String,
    },
    /// Print the JSON Schema of a scenario, for your editor
    #[command(after_help = "Example:\n  runplan schema > runplan.schema.json")]
    Schema,
    /// Print a completion script for your shell
    #[command(after_help = "Example:\n  runplan completions bash > ~/.local/share/bash-completion/completions/runplan")]
    Completions { shell: clap_complete::Shell },
}

/// The options that change a scenario's plan.
#[derive(Args, Clone, Default)]
pub struct Shaping {
    /// Set one of the scenario's vars; the value is read as YAML
    #[arg(long, value_name = "NAME=VALUE")]
    pub set: Vec<String>,
    /// Run only this step, and `finally`; may be repeated
    #[arg(long, value_name = "STEP")]
    pub only: Vec<String>,
    /// An earlier run's folder, for checks on `baseline.*`
    #[arg(long, value_name = "DIR", value_hint = ValueHint::DirPath)]
    pub baseline: Option<PathBuf>,
}

#[derive(Args, Clone, Default)]
pub struct RunOptions {
    #[command(flatten)]
    pub shaping: Shaping,
    /// Use only these devices, by index or UUID
    #[arg(long, value_name = "0,2", value_delimiter = ',')]
    pub devices: Vec<String>,
    /// Override the scenario's back end
    #[arg(long)]
    pub backend: Option<Backend>,
    /// Where the results go [default: a new folder under runplan-results/]
    #[arg(long, value_name = "DIR", value_hint = ValueHint::DirPath)]
    pub out: Option<PathBuf>,
    /// End within this time, teardown included; running out of it is never a pass
    #[arg(long, value_name = "DURATION")]
    pub deadline: Option<Span>,
    /// Skip the remaining steps once one does not pass
    #[arg(long)]
    pub fail_fast: bool,
}

#[derive(Args)]
pub struct Burn {
    /// How long to burn, or `forever`
    #[arg(long, default_value = "60s")]
    pub duration: Length,
    /// The side of the matrices, or MxNxK
    #[arg(long, default_value = "4096")]
    pub size: Shape,
    /// The number format
    #[arg(long, default_value = "fp32")]
    pub dtype: Dtype,
    #[command(flatten)]
    pub options: RunOptions,
}

#[derive(Args)]
pub struct Watch {
    /// A PID, or part of a command line, whose memory to follow
    pub process: Option<String>,
    /// How often to sample
    #[arg(long, default_value = "500ms")]
    pub interval: Span,
    /// How long to watch; Ctrl-C ends `forever`
    #[arg(long, default_value = "forever")]
    pub duration: Length,
    #[command(flatten)]
    pub options: RunOptions,
}

#[derive(Args)]
pub struct Launch {
    /// Names logs/NAME.log and NAME.pid [default: the program's name]
    #[arg(long, value_parser = file_name)]
    pub name: Option<String>,
    /// Set a variable for the command
    #[arg(long, value_name = "NAME=VALUE", value_parser = assignment)]
    pub env: Vec<(String, String)>,
    #[command(flatten)]
    pub options: RunOptions,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true, value_hint = ValueHint::CommandWithArguments)]
    pub command: Vec<String>,
}

#[derive(Args)]
pub struct Selftest {
    /// How many times to plant each fault in each step
    #[arg(long, default_value_t = 4, value_parser = clap::value_parser!(u32).range(1..=100_000))]
    pub rounds: u32,
    #[command(flatten)]
    pub options: RunOptions,
}

impl RunOptions {
    /// Where the results of this run go.
    pub fn folder(&self, run_id: &str) -> PathBuf {
        self.out.clone().unwrap_or_else(|| PathBuf::from("runplan-results").join(run_id))
    }
}

impl Shaping {
    pub fn overrides(&self) -> Overrides {
        Overrides {
            set: self.set.clone(),
            only: self.only.clone(),
            has_baseline: self.baseline.is_some(),
            env: environment(),
        }
    }

    /// The secrets that are known before a scenario has been read.
    pub fn secrets(&self) -> Secrets {
        let mut secrets = Secrets::default();
        environment().iter().for_each(|(name, value)| secrets.consider(name, value));
        // Any argument may be an assignment: `--set NAME=VALUE`, `--env=NAME=VALUE`, or a command's own.
        for argument in command_line() {
            let argument = argument.trim_start_matches("--set=").trim_start_matches("--env=");
            argument.split_once('=').into_iter().for_each(|(name, value)| secrets.consider(name, value));
        }
        secrets
    }
}

fn environment() -> Vec<(String, String)> {
    std::env::vars_os().map(|(name, value)| (name.to_string_lossy().into(), value.to_string_lossy().into())).collect()
}

/// The arguments, without the program's name.
pub fn command_line() -> Vec<String> {
    std::env::args_os().skip(1).map(|argument| argument.to_string_lossy().into()).collect()
}

/// The value of `--out` in a command line that could not be parsed, so that CI still finds a red report.
pub fn out_among(arguments: impl Iterator<Item = OsString>) -> Option<PathBuf> {
    let arguments: Vec<_> =
        arguments.map_while(|argument| argument.into_string().ok()).take_while(|argument| argument != "--").collect();
    if arguments.get(1).is_some_and(|first| ["check", "report", "compare"].contains(&first.as_str())) {
        return None;
    }
    let joined = arguments.iter().find_map(|argument| argument.strip_prefix("--out="));
    let apart = arguments.windows(2).find(|pair| pair[0] == "--out").map(|pair| pair[1].as_str());
    joined.or(apart).filter(|dir| !dir.is_empty() && !dir.starts_with('-')).map(PathBuf::from)
}

/// A command that makes its own step has no vars, no other steps and no check on a baseline.
fn hide_scenario_option(option: clap::Arg) -> clap::Arg {
    let is_idle = ["set", "only", "baseline", "fail_fast"].contains(&option.get_id().as_str());
    option.hide(is_idle)
}

fn assignment(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.split_once('=').filter(|(name, _)| !name.is_empty()).ok_or("write NAME=VALUE")?;
    Ok((name.into(), value.into()))
}

fn file_name(text: &str) -> Result<String, &'static str> {
    let usable = (1..=200).contains(&text.len()) && !text.contains(|c: char| c == '/' || c.is_control());
    usable.then(|| text.into()).ok_or("the name is used for files: keep it short, with no `/`")
}
