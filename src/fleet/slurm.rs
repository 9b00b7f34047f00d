//! One Slurm job for each node, through Slurm's own commands. Results come back on a shared file system.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use indexmap::IndexSet;

use super::call::{Caller, spell};
use super::scheduler::{JOB_LOG, Job, Scheduler, State, Target};
use super::{Order, error, usage};
use crate::report::fleet::{Stop, node_dir};
use crate::report::text;

/// The same for every job. Names and values reach it as arguments, so no shell ever reads them.
const SCRIPT: &str = r#"#!/bin/sh
[ -r "$1" ] && true >"$2" || exit 97
[ -x "$3" ] || exit 98
log=$2
shift 2
exec "$@" >"$log" 2>&1
"#;
const FOLDER_NOT_SHARED: u8 = 97;
const BINARY_NOT_SHARED: u8 = 98;

/// Slurm counts its own start-up against a job's time, and ends a job with little warning.
const TIME_MARGIN: Duration = Duration::from_secs(120);
/// NFS may show a folder as it was a minute ago.
const FILE_SYSTEM_LAG: Duration = Duration::from_secs(70);
/// For `finally` and the reports, after an interrupt.
const WINDING_UP: Duration = Duration::from_secs(45);
/// For cancelled jobs to leave. One on a dead node never does.
const LEAVING: Duration = Duration::from_secs(15);

#[derive(clap::Args, Clone, Default)]
#[command(next_help_heading = "Slurm")]
pub struct SlurmOptions {
    /// The partition [default: Slurm's, or else those that the node is in]
    #[arg(long, conflicts_with = "kubernetes")]
    partition: Option<String>,
    /// The account to charge
    #[arg(long, conflicts_with = "kubernetes")]
    account: Option<String>,
    /// The reservation to run in
    #[arg(long, conflicts_with = "kubernetes")]
    reservation: Option<String>,
    /// Any other option of sbatch, such as --sbatch=--qos=high
    #[arg(long, value_name = "OPTION", allow_hyphen_values = true, value_parser = one_option, conflicts_with = "kubernetes")]
    sbatch: Vec<String>,
    /// Where runplan is on the nodes [default: where it is here]
    #[arg(long, value_name = "PATH", conflicts_with = "kubernetes")]
    runplan: Option<PathBuf>,
}

fn one_option(text: &str) -> Result<String, &'static str> {
    let is_one = text.starts_with("--") && !text.split('=').next().unwrap_or_default().contains(' ');
    is_one.then(|| text.into()).ok_or("give one long option with its value, such as --sbatch=--qos=high")
}

/// What `sinfo` says of a node.
#[derive(Default)]
struct Facts {
    partitions: Vec<String>,
    is_in_default_partition: bool,
    gpus: u32,
    obstacle: Option<String>,
}

pub struct Slurm {
    hostlist: String,
    options: SlurmOptions,
    order: Order,
    /// Absolute, as is `binary`.
    dir: PathBuf,
    binary: PathBuf,
    /// The time to ask for. Without it, the partition's default holds.
    time: Option<Duration>,
    caller: Caller,
    nodes: HashMap<String, Facts>,
}

impl Slurm {
    pub fn new(
        hostlist: &str,
        options: SlurmOptions,
        order: Order,
        (dir, time): (&Path, Option<Duration>),
        caller: Caller,
    ) -> Result<Self, Stop> {
        let binary = options.runplan.clone().map_or_else(std::env::current_exe, std::path::absolute).map_err(error)?;
        let dir = std::path::absolute(dir).map_err(error)?;
        Ok(Self { hostlist: hostlist.into(), options, order, dir, binary, time, caller, nodes: HashMap::new() })
    }

    /// Holds the script and the scenario while an attempt lasts.
    fn job_dir(&self, attempt: &str) -> PathBuf {
        self.dir.join(format!(".job-{attempt}"))
    }

    fn sbatch(&self, node: &str) -> Command {
        let (facts, options) = (&self.nodes[node], &self.options);
        let lacks =
            |starts: &[&str]| !options.sbatch.iter().any(|own| starts.iter().any(|start| own.starts_with(start)));
        let own_partitions = (!facts.is_in_default_partition && std::env::var_os("SBATCH_PARTITION").is_none())
            .then(|| facts.partitions.join(","));
        let minutes = self.time.map(|time| (time + TIME_MARGIN).as_secs().div_ceil(60));
        let defaults = [
            ("partition", options.partition.clone().or(own_partitions)),
            ("account", options.account.clone()),
            ("reservation", options.reservation.clone()),
            ("time", minutes.map(|minutes| minutes.to_string())),
            ("gres", (facts.gpus > 0 && lacks(&["--gres=", "--gpus"])).then(|| format!("gpu:{}", facts.gpus))),
            ("mem", lacks(&["--mem=", "--mem-per"]).then(|| "0".into())),
            ("export", Some("ALL".into())),
        ];
        let mut command = Command::new("sbatch");
        command.args(defaults.into_iter().filter_map(|(name, value)| Some(format!("--{name}={}", value?))));
        command.arg("--exclusive").args(&options.sbatch);
        // Slurm would fail the job, and may drain the node, if it could not open a file for the output.
        command.args(["--nodes=1", "--no-requeue", "--output=/dev/null"]);
        command.args([format!("--nodelist={node}"), format!("--job-name={}", job_name(&self.order.attempt))]);
        let (job, out) = (self.job_dir(&self.order.attempt), node_dir(&self.dir, node));
        let shipped = job.join("scenario.json");
        command.args([&job.join("job.sh"), &shipped, &out.join(JOB_LOG), &self.binary]);
        command.args(self.order.arguments(node, &shipped.to_string_lossy(), &out.to_string_lossy()));
        command.envs(self.order.secret_env.iter().cloned());
        // These are about this machine and this process, and would mislead a node.
        for name in ["CUDA_VISIBLE_DEVICES", "GITHUB_STEP_SUMMARY", "SBATCH_WAIT", "SBATCH_ARRAY_INX"] {
            command.env_remove(name);
        }
        command
    }

    /// A user's own defaults for these commands, such as `SQUEUE_PARTITION`, would hide nodes or jobs.
    fn ask(&self, program: &str, arguments: &[&str]) -> Result<String, String> {
        let mut command = Command::new(program);
        let prefix = format!("{}_", program.to_uppercase());
        for (name, _) in std::env::vars_os().filter(|(name, _)| name.to_string_lossy().starts_with(&prefix)) {
            command.env_remove(name);
        }
        self.caller.call(command.args(arguments), "")
    }

    fn scancel(&self, attempt: &str, arguments: &[&str]) -> Result<(), String> {
        self.ask("scancel", &[&[of_attempt(attempt).as_str()], arguments].concat()).map(drop)
    }

    /// Interrupts each node's runplan, which then stops its own commands. A plain `scancel` signals every process
    /// of a job, and a command that died of it would count as failed.
    fn wind_up(&self, attempt: &str) -> Result<(), String> {
        let _ = self.scancel(attempt, &["--state=PENDING"]);
        self.scancel(attempt, &["--state=RUNNING", "--batch", "--signal=TERM"])
    }

    fn any_running(&self, attempt: &str) -> Result<bool, String> {
        Ok(self.jobs(attempt)?.values().any(|job| job.state == State::Running))
    }

    fn wait_until_gone(&self, attempt: &str) {
        let started = Instant::now();
        while started.elapsed() < LEAVING && !self.caller.is_interrupted() && self.any_running(attempt) == Ok(true) {
            self.caller.sleep(Duration::from_millis(500));
        }
    }

    fn jobs(&self, attempt: &str) -> Result<HashMap<String, Job>, String> {
        let format = "--Format=JobID:|,ReqNodes:|,State:|,exit_code:|,Reason:|";
        let listing = self.ask("squeue", &["--noheader", "--all", "--states=all", &of_attempt(attempt), format])?;
        let mut jobs: HashMap<String, Job> = HashMap::new();
        for line in listing.lines() {
            let [id, node, state, status, reason, ..] = line.split('|').map(str::trim).collect::<Vec<_>>()[..] else {
                return Err(format!("squeue printed `{}`, which is not what was asked for", text::line(line)));
            };
            let state = self.state(id, state, status.parse().unwrap_or(u32::MAX), reason);
            // A submission that timed out may have been made twice. The job that got furthest counts.
            if jobs.get(node).is_none_or(|known| matches!(known.state, State::Waiting(_))) {
                jobs.insert(node.into(), Job { id: id.into(), state });
            }
        }
        Ok(jobs)
    }

    /// `status` is as `wait` gives it.
    fn state(&self, id: &str, state: &str, status: u32, reason: &str) -> State {
        let code = (status & !0xff00 == 0).then_some((status >> 8) as u8);
        let lost = |how: &str| State::Lost(format!("job {id} {how}"));
        match (state, code) {
            ("COMPLETED" | "FAILED", Some(code @ (0 | 1 | 3))) if reason != "JobLaunchFailure" => State::Exited(code),
            ("FAILED", Some(FOLDER_NOT_SHARED)) => lost(&format!(
                "cannot reach {} from the node: --out must be on a file system that the nodes share and can write",
                self.dir.display()
            )),
            ("FAILED", Some(BINARY_NOT_SHARED)) => lost(&format!(
                "cannot run {} on the node: put runplan on a shared file system, or name the nodes' copy with --runplan",
                self.binary.display()
            )),
            ("FAILED", Some(code)) => lost(&format!("failed with exit code {code} ({reason})")),
            ("FAILED", None) => lost(&format!("was ended by signal {} ({reason})", status & 0x7f)),
            ("NODE_FAIL" | "BOOT_FAIL", _) => lost(&format!("was lost with its node ({state})")),
            ("PREEMPTED", _) => lost("was preempted"),
            ("TIMEOUT", _) => lost("ran out of Slurm's time limit: give it more with --run-limit"),
            ("CANCELLED" | "COMPLETED" | "DEADLINE" | "OUT_OF_MEMORY" | "REVOKED", _) => {
                lost(&format!("ended as {state}"))
            }
            ("PENDING" | "CONFIGURING", _) => State::Waiting(format!("Slurm's reason is {reason}")),
            _ => State::Running,
        }
    }
}

fn job_name(attempt: &str) -> String {
    format!("runplan-{attempt}")
}

/// The option of squeue and scancel that picks one attempt's jobs.
fn of_attempt(attempt: &str) -> String {
    format!("--name={}", job_name(attempt))
}

/// From `gpu:h100:8(S:0-1),nic:2` and the like.
fn count_gpus(gres: &str) -> u32 {
    let count = |entry: &str| entry.split('(').next()?.strip_prefix("gpu:")?.rsplit(':').next()?.parse::<u32>().ok();
    gres.split(',').filter_map(count).sum()
}

/// Slurm starts no job on such a node until an administrator returns it, unless it is only rebooting.
fn is_out_of_service(state: &str) -> bool {
    ["drain", "down", "fail", "inval"].iter().any(|bad| state.starts_with(bad)) && !state.contains(['^', '@'])
}

impl Scheduler for Slurm {
    fn choose(&mut self) -> Result<Vec<Target>, Stop> {
        let format = "--format=%N|%P|%T|%G|%E";
        let listing =
            self.caller.insist(|| self.ask("sinfo", &["--noheader", "--all", "--Node", format])).map_err(error)?;
        for line in listing.lines() {
            let [node, partition, state, gres, reason] = line.splitn(5, '|').collect::<Vec<_>>()[..] else { continue };
            let facts = self.nodes.entry(node.into()).or_default();
            facts.partitions.push(partition.trim_end_matches('*').into());
            facts.is_in_default_partition |= partition.ends_with('*');
            facts.gpus = count_gpus(gres);
            facts.obstacle = is_out_of_service(state)
                .then(|| format!("Slurm has it as {state} ({reason}), and starts no job there"));
        }
        let names = self.ask("scontrol", &["--", "show", "hostnames", &self.hostlist]).map_err(usage)?;
        let names: IndexSet<_> = names.lines().collect();
        if names.is_empty() || self.hostlist.is_empty() {
            return Err(usage(format!(
                "--slurm: `{}` is not a list of nodes, such as n[1-64]",
                text::line(&self.hostlist)
            )));
        }
        let unknown: Vec<_> = names.iter().copied().filter(|name| !self.nodes.contains_key(*name)).collect();
        if !unknown.is_empty() {
            let list = text::shorten(&text::line(&unknown.join(", ")), 300).into_owned();
            return Err(usage(format!("--slurm: no partition has {list}. `sinfo --Node` lists the nodes.")));
        }
        let target = |name: &str| Target { name: name.into(), obstacle: self.nodes[name].obstacle.clone() };
        Ok(names.into_iter().map(target).collect())
    }

    fn describe(&self, nodes: &[&str]) -> String {
        let script: String = SCRIPT.lines().map(|line| format!("#   {line}\n")).collect();
        let commands: String = nodes.iter().map(|node| spell(&self.sbatch(node)) + "\n").collect();
        format!("# job.sh:\n{script}{commands}")
    }

    fn prepare(&self) -> Result<(), String> {
        let dir = self.job_dir(&self.order.attempt);
        // A scenario may hold secrets.
        let write = |(name, content): (&str, &str)| {
            File::options()
                .write(true)
                .create(true)
                .truncate(true)
                .mode(0o600)
                .open(dir.join(name))?
                .write_all(content.as_bytes())
        };
        let files = [("job.sh", SCRIPT), ("scenario.json", &self.order.shipped)];
        let written = fs::create_dir_all(&dir).and_then(|()| files.into_iter().try_for_each(write));
        written.map_err(|why| format!("cannot write to {}: {why}", dir.display()))
    }

    fn batch(&self) -> usize {
        1
    }

    fn submit(&self, nodes: &[&str]) -> Result<(), String> {
        nodes.iter().try_for_each(|node| {
            let dir = node_dir(&self.dir, node);
            let _ = fs::remove_file(dir.join(JOB_LOG));
            fs::create_dir_all(&dir).map_err(|why| format!("cannot make {}: {why}", dir.display()))?;
            self.caller.call(&mut self.sbatch(node), "").map(drop)
        })
    }

    fn poll(&self) -> Result<HashMap<String, Job>, String> {
        self.jobs(&self.order.attempt)
    }

    fn collect(&self, _node: &str, _job: &Job) -> Result<Option<String>, String> {
        Ok(None)
    }

    fn lag(&self) -> Duration {
        FILE_SYSTEM_LAG
    }

    fn cancel(&self, jobs: &[&Job]) -> Result<(), String> {
        self.ask("scancel", &jobs.iter().map(|job| job.id.as_str()).collect::<Vec<_>>()).map(drop)
    }

    fn interrupt(&self) -> Duration {
        self.wind_up(&self.order.attempt).map_or(Duration::ZERO, |()| WINDING_UP)
    }

    fn withdraw(&self, attempt: &str) -> Result<(), String> {
        let _ = fs::remove_dir_all(self.job_dir(attempt));
        if self.caller.insist(|| self.any_running(attempt)) == Ok(true)
            && self.caller.insist(|| self.wind_up(attempt)).is_ok()
        {
            self.wait_until_gone(attempt);
        }
        self.caller
            .insist(|| self.scancel(attempt, &[]))
            .map_err(|why| format!("{why}. Cancel them with: scancel {}", of_attempt(attempt)))?;
        self.wait_until_gone(attempt);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn gpus_are_counted_in_each_spelling_of_gres() {
        let listed = ["(null)", "gpu:8", "gpu:h100:8(S:0-1),shard:64", "nic:2,gpu:a40:2(S:0,2),gpu:t4:1", "gpumem:80"];
        assert_eq!(listed.map(count_gpus), [0, 8, 8, 3, 0]);
    }

    #[test]
    fn a_sleeping_or_rebooting_node_is_worth_waiting_for() {
        assert!(["drained", "draining", "down*", "inval"].into_iter().all(is_out_of_service));
        assert!(!["idle", "idle~", "allocated", "mixed*", "maint", "down^"].into_iter().any(is_out_of_service));
    }
}
