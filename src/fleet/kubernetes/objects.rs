//! The objects that a fleet creates. They meet the `restricted` Pod Security Standard.

use std::str::FromStr;
use std::time::Duration;

use serde::Serialize;
use serde_json::{Map, Value, json};

use super::KubernetesOptions;
use crate::fleet::{Limits, Order};

/// On all that an attempt creates. Nothing without it is ever deleted.
pub const ATTEMPT_LABEL: &str = "runplan/attempt";
/// An annotation, since a node's name can be too long for a label.
pub const NODE_ANNOTATION: &str = "runplan/node";
pub const CONTAINER: &str = "runplan";
pub const GPU: &str = "nvidia.com/gpu";

const SHIPPED: &str = "/runplan/scenario";
const SCRATCH: &str = "/runplan/scratch";
const NOBODY: u32 = 65534;
/// If the fleet's own process is killed, the cluster ends a Job this long after its limits...
const OVERTIME: Duration = Duration::from_secs(600);
/// ...and removes it this long after that.
const KEPT: Duration = Duration::from_secs(86_400);

#[derive(Clone, Debug, Serialize)]
pub struct Toleration {
    #[serde(skip_serializing_if = "Option::is_none")]
    key: Option<String>,
    operator: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    value: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    effect: Option<String>,
}

impl FromStr for Toleration {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let split = |text: &str, at| match text.split_once(at) {
            Some((before, after)) => (before.to_owned(), Some(after.to_owned())),
            None => (text.to_owned(), None),
        };
        let (rest, effect) = split(text, ':');
        let (key, value) = split(&rest, '=');
        if effect.as_deref().is_some_and(|effect| !["NoSchedule", "PreferNoSchedule", "NoExecute"].contains(&effect)) {
            return Err("the effect is NoSchedule, PreferNoSchedule or NoExecute");
        }
        if key.is_empty() || (key == "*" && value.is_some()) {
            return Err("write KEY, KEY=VALUE or either with :EFFECT");
        }
        let operator = if value.is_some() { "Equal" } else { "Exists" };
        Ok(Self { key: Some(key).filter(|key| key != "*"), operator, value, effect })
    }
}

impl Toleration {
    pub fn tolerates(&self, key: &str, value: &str, effect: &str) -> bool {
        [(&self.key, key), (&self.value, value), (&self.effect, effect)]
            .into_iter()
            .all(|(wanted, actual)| wanted.as_ref().is_none_or(|wanted| wanted == actual))
    }
}

#[derive(Clone)]
pub struct Objects {
    pub options: KubernetesOptions,
    pub order: Order,
    pub limits: Limits,
}

impl Objects {
    fn name(&self) -> String {
        format!("runplan-{}", self.order.attempt)
    }

    fn labels(&self) -> Value {
        json!({"app.kubernetes.io/name": "runplan", ATTEMPT_LABEL: self.order.attempt})
    }

    pub fn tolerations(&self) -> Vec<Toleration> {
        GPU.parse().into_iter().chain(self.options.toleration.iter().cloned()).collect()
    }

    /// The ConfigMap with the scenario, and a Secret if `--set` holds one.
    pub fn shared(&self) -> Vec<Value> {
        let object = |kind, field: &str, data: Value| {
            let metadata = json!({"name": self.name(), "labels": self.labels()});
            json!({"apiVersion": "v1", "kind": kind, "metadata": metadata, "immutable": true, field: data})
        };
        let secrets: Map<_, _> =
            self.order.secret_env.iter().map(|(name, value)| (name.clone(), json!(value))).collect();
        let secret = (!secrets.is_empty()).then(|| object("Secret", "stringData", secrets.into()));
        [object("ConfigMap", "data", json!({"scenario.json": self.order.shipped}))].into_iter().chain(secret).collect()
    }

    pub fn job(&self, number: usize, node: &str, gpus: u32) -> Value {
        let annotations = json!({NODE_ANNOTATION: node});
        // The scheduler honours an affinity, so the pod waits for a busy node. With `nodeName` it would be rejected.
        let here = json!({"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]});
        let pull_secrets: Vec<_> = self.options.image_pull_secret.iter().map(|name| json!({"name": name})).collect();
        let pod = json!({
            "restartPolicy": "Never",
            "affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [here]}}},
            "tolerations": self.tolerations(),
            "runtimeClassName": self.options.runtime_class,
            "imagePullSecrets": pull_secrets,
            "automountServiceAccountToken": false,
            "securityContext": {"runAsNonRoot": true, "runAsUser": NOBODY, "seccompProfile": {"type": "RuntimeDefault"}},
            "containers": [self.container(node, gpus)],
            "volumes": [
                {"name": "scenario", "configMap": {"name": self.name()}},
                {"name": "scratch", "emptyDir": {}},
                {"name": "shm", "emptyDir": {"medium": "Memory"}},
            ],
        });
        json!({
            "apiVersion": "batch/v1",
            "kind": "Job",
            "metadata": {"name": format!("{}-{number}", self.name()), "labels": self.labels(), "annotations": annotations},
            "spec": {
                "backoffLimit": 0,
                "activeDeadlineSeconds": (self.limits.start + self.limits.run + OVERTIME).as_secs(),
                "ttlSecondsAfterFinished": KEPT.as_secs(),
                "template": {"metadata": {"labels": self.labels(), "annotations": annotations}, "spec": pod},
            },
        })
    }

    fn container(&self, node: &str, gpus: u32) -> Value {
        let arguments = self.order.arguments(node, &format!("{SHIPPED}/scenario.json"), &format!("{SCRATCH}/results"));
        // The kubelet would fill in `$(NAME)`, and reads `$$` as `$`.
        let arguments =
            ["--send-journal".into()].into_iter().chain(arguments.iter().map(|word| word.replace('$', "$$")));
        let secret = (!self.order.secret_env.is_empty()).then(|| json!({"secretRef": {"name": self.name()}}));
        json!({
            "name": CONTAINER,
            "image": self.options.image,
            "command": ["runplan"],
            "args": arguments.collect::<Vec<String>>(),
            "env": [{"name": "HOME", "value": SCRATCH}],
            "envFrom": Vec::from_iter(secret),
            "resources": if gpus > 0 { json!({"limits": {GPU: gpus}}) } else { json!({}) },
            "securityContext": {"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}},
            "volumeMounts": [
                {"name": "scenario", "mountPath": SHIPPED, "readOnly": true},
                {"name": "scratch", "mountPath": SCRATCH},
                {"name": "shm", "mountPath": "/dev/shm"},
            ],
        })
    }
}
