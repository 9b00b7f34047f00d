//! Reads what the API server says of nodes, Jobs and pods.

use std::collections::HashMap;

use serde::Deserialize;

use super::objects::{CONTAINER, GPU, NODE_ANNOTATION, Toleration};
use crate::fleet::scheduler::{Job, State};
use crate::report::text;

const HOSTNAME_LABEL: &str = "kubernetes.io/hostname";

/// A node, a Job or a pod, with only the fields that are read.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Object {
    kind: String,
    metadata: Metadata,
    spec: Spec,
    status: Status,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Metadata {
    name: String,
    labels: HashMap<String, String>,
    annotations: HashMap<String, String>,
    deletion_timestamp: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Spec {
    taints: Vec<Taint>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Taint {
    key: String,
    value: String,
    effect: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Status {
    capacity: HashMap<String, String>,
    allocatable: HashMap<String, String>,
    conditions: Vec<Condition>,
    phase: String,
    reason: String,
    message: String,
    container_statuses: Vec<Container>,
}

/// Also the state of a container that waits or has ended.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Condition {
    r#type: String,
    status: String,
    reason: String,
    message: String,
    exit_code: i32,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Container {
    name: String,
    /// One of `waiting`, `running` and `terminated`.
    state: HashMap<String, Condition>,
}

fn explain(reason: &str, message: &str) -> String {
    let parts: Vec<_> = [reason, message].into_iter().filter(|part| !part.is_empty()).collect();
    text::shorten(&text::line(&parts.join(": ")), 300).into()
}

impl Condition {
    fn explain(&self) -> String {
        explain(&self.reason, &self.message)
    }
}

impl Object {
    pub fn name(&self) -> &str {
        &self.metadata.name
    }

    /// The GPUs that the node has, whether or not they can be given to a pod.
    pub fn gpus(&self) -> u32 {
        gpus(&self.status.capacity)
    }

    fn condition(&self, kind: &str, status: &str) -> Option<&Condition> {
        self.status.conditions.iter().find(|condition| condition.r#type == kind && condition.status == status)
    }

    /// Why a pod could not test all of this node.
    pub fn obstacle(&self, tolerations: &[Toleration]) -> Option<String> {
        if self.condition("Ready", "True").is_none() {
            let ready = self.status.conditions.iter().find(|condition| condition.r#type == "Ready");
            return Some(format!("the node is not ready ({})", ready.map_or("no status".into(), Condition::explain)));
        }
        let (all, usable) = (self.gpus(), gpus(&self.status.allocatable));
        if usable < all {
            return Some(format!(
                "only {usable} of its {all} GPUs are allocatable: the device plugin holds the rest unhealthy"
            ));
        }
        let bars = |Taint { key, value, effect }: &&Taint| {
            effect != "PreferNoSchedule" && !tolerations.iter().any(|each| each.tolerates(key, value, effect))
        };
        let Taint { key, .. } = self.spec.taints.iter().find(bars)?;
        Some(format!("the node has the taint {key}: to test it all the same, add --toleration {key}"))
    }

    fn pod_state(&self) -> State {
        let container = self.status.container_statuses.iter().find(|container| container.name == CONTAINER);
        let state = |name| container?.state.get(name);
        let lost = |how: &str, why: String| State::Lost(format!("pod {} {how} ({why})", self.name()));
        match (state("terminated"), state("waiting"), self.condition("DisruptionTarget", "True")) {
            (Some(Condition { exit_code: code @ (0 | 1 | 3), .. }), ..) => State::Exited(*code as u8),
            (_, _, Some(disruption)) => lost("was evicted or preempted", disruption.explain()),
            (Some(end), ..) => lost(&format!("ended with exit code {}", end.exit_code), end.explain()),
            _ if self.metadata.deletion_timestamp.is_some() => lost("was deleted", "not by this fleet".into()),
            _ if self.status.phase == "Failed" => lost("failed", explain(&self.status.reason, &self.status.message)),
            (_, Some(wait), _) if ["InvalidImageName", "ErrImageNeverPull"].contains(&&*wait.reason) => {
                lost("cannot start", wait.explain())
            }
            (_, Some(wait), _) => State::Waiting(wait.explain()),
            _ if self.status.phase == "Pending" => State::Waiting(
                self.condition("PodScheduled", "False")
                    .map_or("the node has not started its pod".into(), Condition::explain),
            ),
            _ => State::Running,
        }
    }

    /// For a Job whose pod is not there.
    fn job_state(&self) -> State {
        let name = self.name();
        match self.condition("Failed", "True").or(self.condition("Complete", "True")) {
            Some(end) => {
                State::Lost(format!("the pod of Job {name} was preempted, evicted or deleted ({})", end.explain()))
            }
            None => State::Waiting(format!("Job {name} has no pod; a quota or an admission rule may forbid it")),
        }
    }
}

fn gpus(resources: &HashMap<String, String>) -> u32 {
    resources.get(GPU).and_then(|count| count.parse().ok()).unwrap_or(0)
}

pub fn objects(listing: &str) -> Result<Vec<Object>, String> {
    #[derive(Deserialize)]
    struct List {
        items: Vec<Object>,
    }
    serde_json::from_str(listing)
        .map(|list: List| list.items)
        .map_err(|why| format!("cannot read kubectl's answer: {why}"))
}

/// The names in `kubernetes.io/hostname in (a, b)` that no node has. The server passes over them in silence.
pub fn unmatched(selector: &str, nodes: &[Object]) -> Option<String> {
    let list =
        selector.split_once(HOSTNAME_LABEL)?.1.trim_start().strip_prefix("in")?.trim_start().strip_prefix('(')?;
    let is_known =
        |name: &str| nodes.iter().any(|node| node.metadata.labels.get(HOSTNAME_LABEL).is_some_and(|own| own == name));
    let unknown: Vec<_> = list.split(')').next()?.split(',').map(str::trim).filter(|name| !is_known(name)).collect();
    (!unknown.is_empty()).then(|| text::line(&unknown.join(", ")).into())
}

/// From a listing of Jobs and then their pods. An id is `JOB`, or `JOB/POD` once there may be a log.
pub fn jobs(listing: &str) -> Result<HashMap<String, Job>, String> {
    let mut jobs: HashMap<String, Job> = HashMap::new();
    for object in objects(listing)? {
        let Some(node) = object.metadata.annotations.get(NODE_ANNOTATION) else { continue };
        if object.kind == "Job" {
            jobs.insert(node.clone(), Job { id: object.name().into(), state: object.job_state() });
        } else if let Some(job) = jobs.get_mut(node).filter(|job| !job.id.contains('/')) {
            job.state = object.pod_state();
            if object.status.container_statuses.iter().any(|container| !container.state.contains_key("waiting")) {
                job.id = format!("{}/{}", job.id, object.name());
            }
        }
    }
    Ok(jobs)
}
