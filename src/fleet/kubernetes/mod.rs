//! One Kubernetes Job for each node, through kubectl and the user's own kubeconfig. Results come back in the pods' logs.

mod objects;
mod status;

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use indexmap::IndexMap;
use serde_json::{Value, json};

use self::objects::{ATTEMPT_LABEL, CONTAINER, Objects, Toleration};
use super::call::{Caller, spell};
use super::scheduler::{JOB_LOG, Job, Scheduler, Target};
use super::transfer::Received;
use super::{Limits, Order, error, usage};
use crate::model::Secrets;
use crate::report::fleet::{Stop, node_dir, store_journal};
use crate::report::text;

/// A ConfigMap holds 1 MiB.
const LARGEST_SCENARIO: usize = 1_000_000;

#[derive(clap::Args, Clone, Default)]
#[command(next_help_heading = "Kubernetes")]
pub struct KubernetesOptions {
    /// An image that has runplan on its PATH, such as the Containerfile makes
    #[arg(long, conflicts_with = "slurm", required_unless_present = "slurm")]
    image: Option<String>,
    /// The namespace [default: the context's]
    #[arg(long, conflicts_with = "slurm")]
    namespace: Option<String>,
    /// The kubeconfig context [default: the current one]
    #[arg(long, conflicts_with = "slurm")]
    context: Option<String>,
    /// Tolerate this taint, besides nvidia.com/gpu; `*` is any
    #[arg(long, value_name = "KEY[=VALUE][:EFFECT]", conflicts_with = "slurm")]
    toleration: Vec<Toleration>,
    /// The pods' RuntimeClass, where NVIDIA's runtime is not the default
    #[arg(long, value_name = "NAME", conflicts_with = "slurm")]
    runtime_class: Option<String>,
    /// A Secret with which to pull the image
    #[arg(long, value_name = "NAME", conflicts_with = "slurm")]
    image_pull_secret: Vec<String>,
}

pub struct Kubernetes {
    selector: String,
    objects: Objects,
    dir: PathBuf,
    secrets: Secrets,
    caller: Caller,
    /// The GPUs of each chosen node. A node's place here numbers its Job.
    gpus: IndexMap<String, u32>,
}

impl Kubernetes {
    pub fn new(
        selector: &str,
        options: KubernetesOptions,
        order: Order,
        (dir, limits): (&Path, Limits),
        (caller, secrets): (Caller, Secrets),
    ) -> Result<Self, Stop> {
        if order.shipped.len() > LARGEST_SCENARIO {
            return Err(usage("the scenario and its includes are past the 1 MB that a ConfigMap holds"));
        }
        if selector.trim().is_empty() {
            return Err(usage("--kubernetes: give a label selector, such as nvidia.com/gpu.present=true"));
        }
        let objects = Objects { options, order, limits };
        Ok(Self { selector: selector.into(), objects, dir: dir.into(), secrets, caller, gpus: IndexMap::new() })
    }

    fn command(&self, arguments: &[&str]) -> Command {
        let options = &self.objects.options;
        let mut command = Command::new("kubectl");
        command.args(options.context.iter().map(|context| format!("--context={context}")));
        command.args(options.namespace.iter().map(|namespace| format!("--namespace={namespace}"))).args(arguments);
        command
    }

    fn kubectl(&self, arguments: &[&str]) -> Result<String, String> {
        self.caller.call(&mut self.command(arguments), "")
    }

    fn create(&self, objects: Vec<Value>) -> Result<(), String> {
        // The server validates what it is sent; kubectl's own check would fetch the whole schema each time.
        let mut command = self.command(&["create", "--validate=false", "--filename=-"]);
        self.caller.call(&mut command, &list(objects).to_string()).map(drop)
    }

    fn jobs(&self, objects: &Objects, nodes: &[&str]) -> Vec<Value> {
        let known = nodes.iter().filter_map(|node| self.gpus.get_full(*node));
        known.map(|(number, node, gpus)| objects.job(number + 1, node, *gpus)).collect()
    }
}

fn list(objects: Vec<Value>) -> Value {
    json!({"apiVersion": "v1", "kind": "List", "items": objects})
}

fn of_attempt(attempt: &str) -> String {
    format!("--selector={ATTEMPT_LABEL}={attempt}")
}

impl Scheduler for Kubernetes {
    fn choose(&mut self) -> Result<Vec<Target>, Stop> {
        let selector = format!("--selector={}", self.selector);
        // A selector that does not parse is the user's mistake, and asking again will not help.
        let listing = self.caller.insist(|| match self.kubectl(&["get", "nodes", &selector, "--output=json"]) {
            Err(why) if why.contains("BadRequest") || why.contains("unable to parse") => Ok(Err(why)),
            outcome => outcome.map(Ok),
        });
        let nodes = status::objects(&listing.map_err(error)?.map_err(usage)?).map_err(error)?;
        let shown = text::line(&self.selector);
        if let Some(unknown) = status::unmatched(&self.selector, &nodes) {
            return Err(usage(format!("--kubernetes: no node that matches `{shown}` is called {unknown}")));
        }
        if nodes.is_empty() {
            return Err(usage(format!(
                "--kubernetes: no node matches `{shown}`. `kubectl get nodes --show-labels` lists them."
            )));
        }
        self.gpus = nodes.iter().map(|node| (node.name().into(), node.gpus())).collect();
        let tolerations = self.objects.tolerations();
        Ok(nodes
            .iter()
            .map(|node| Target { name: node.name().into(), obstacle: node.obstacle(&tolerations) })
            .collect())
    }

    fn describe(&self, nodes: &[&str]) -> String {
        let objects = Objects { order: self.objects.order.redacted(), ..self.objects.clone() };
        format!("{:#}\n", list([objects.shared(), self.jobs(&objects, nodes)].concat()))
    }

    fn prepare(&self) -> Result<(), String> {
        self.objects.shared().into_iter().try_for_each(|object| match self.create(vec![object]) {
            // Its name is this attempt's alone, so an earlier try made it.
            Err(why) if why.contains("AlreadyExists") => Ok(()),
            outcome => outcome,
        })
    }

    fn batch(&self) -> usize {
        50
    }

    fn submit(&self, nodes: &[&str]) -> Result<(), String> {
        self.create(self.jobs(&self.objects, nodes))
    }

    fn poll(&self) -> Result<HashMap<String, Job>, String> {
        status::jobs(&self.kubectl(&["get", "jobs,pods", &of_attempt(&self.objects.order.attempt), "--output=json"])?)
    }

    fn collect(&self, node: &str, job: &Job) -> Result<Option<String>, String> {
        let Some((_, pod)) = job.id.split_once('/') else { return Ok(None) };
        let received = Received::from_log(&self.kubectl(&["logs", pod, &format!("--container={CONTAINER}")])?);
        let dir = node_dir(&self.dir, node);
        fs::create_dir_all(&dir)
            .and_then(|()| fs::write(dir.join(JOB_LOG), self.secrets.mask(&received.console).as_bytes()))
            .map_err(|why| format!("cannot write to {}: {why}", dir.display()))?;
        match received.journal() {
            Ok(mut journal) => store_journal(&dir, &mut journal).map(|()| None).map_err(|why| why.to_string()),
            Err(why) => Ok(Some(why)),
        }
    }

    fn lag(&self) -> Duration {
        Duration::ZERO
    }

    fn cancel(&self, jobs: &[&Job]) -> Result<(), String> {
        let names = jobs.iter().filter_map(|job| job.id.split('/').next());
        let arguments: Vec<_> =
            ["delete", "jobs", "--wait=false", "--ignore-not-found"].into_iter().chain(names).collect();
        self.kubectl(&arguments).map(drop)
    }

    /// Only deleting a pod stops it, and its log goes with it.
    fn interrupt(&self) -> Duration {
        Duration::ZERO
    }

    fn withdraw(&self, attempt: &str) -> Result<(), String> {
        // Secrets are asked for only by a fleet that has some, since the user may have no right to them.
        let order = &self.objects.order;
        let kinds = if order.secret_env.is_empty() { "jobs,configmaps" } else { "jobs,configmaps,secrets" };
        if order.secret_env.is_empty() && attempt != order.attempt {
            // The fleet that was killed may have had one.
            let _ = self.kubectl(&["delete", "secrets", &of_attempt(attempt), "--wait=false"]);
        }
        let arguments = ["delete", kinds, &of_attempt(attempt), "--wait=false"];
        let deleted = self.caller.insist(|| self.kubectl(&arguments));
        deleted.map(drop).map_err(|why| format!("{why}. Remove them with: {}", spell(&self.command(&arguments))))
    }
}
