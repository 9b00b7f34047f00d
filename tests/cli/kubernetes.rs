//! `runplan fleet --kubernetes` and the init container, on a real control plane on loopback.
//! The tests share it, each with a namespace and nodes of its own.

use std::sync::LazyLock;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::cluster::{Cluster, SMALL, words, write_echo_scenario};
use crate::support::{Runplan, wait_until};

static CLUSTER: LazyLock<Cluster> = LazyLock::new(|| Cluster::start("kubernetes", &[]));

struct Site {
    name: &'static str,
    runplan: Runplan,
}

impl Site {
    /// A namespace that admits only pods of this Pod Security level, and an image with the bare binary.
    fn new(name: &'static str, level: &str) -> Self {
        let site = Self { name, runplan: CLUSTER.attach(&Runplan::new()) };
        site.runplan.script("node/runplan", &format!("exec '{}' \"$@\"", Runplan::binary().display()));
        let labels = json!({"pod-security.kubernetes.io/enforce": level});
        site.create(&json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name, "labels": labels}}));
        wait_until("a service account", || !site.names("serviceaccounts").is_empty());
        site
    }

    fn kubectl(&self, arguments: &[&str], input: &str) -> String {
        CLUSTER.ask(&[&["kubectl", "--namespace", self.name], arguments].concat(), input)
    }

    fn create(&self, object: &Value) {
        self.kubectl(&["create", "--validate=false", "--filename=-"], &object.to_string());
    }

    fn names(&self, kinds: &str) -> String {
        self.kubectl(&["get", kinds, "--output=name"], "")
    }

    /// A ready node with two GPUs and their taint, as `change` leaves it.
    fn node_with(&self, name: &str, change: impl FnOnce(&mut Value)) -> &Self {
        let resources = json!({"cpu": "8", "memory": "8Gi", "pods": "10", "nvidia.com/gpu": "2"});
        let mut node = json!({
            "apiVersion": "v1",
            "kind": "Node",
            "metadata": {"name": name, "labels": {"site": self.name, "kubernetes.io/hostname": name}},
            "spec": {"taints": [{"key": "nvidia.com/gpu", "effect": "NoSchedule"}]},
            "status": {
                "capacity": resources,
                "allocatable": resources,
                "conditions": [{"type": "Ready", "status": "True"}],
                "addresses": [{"type": "InternalIP", "address": "127.0.0.1"}],
                "daemonEndpoints": {"kubeletEndpoint": {"Port": CLUSTER.var("KUBELET_PORT").parse::<u16>().unwrap()}},
            },
        });
        change(&mut node);
        self.create(&node);
        self
    }

    fn node(&self, name: &str) -> &Self {
        self.node_with(name, |_| {})
    }

    fn faulty_node(&self, name: &str, fault: &str) -> &Self {
        self.node_with(name, |node| node["metadata"]["labels"]["test/fault"] = fault.into())
    }

    fn fleet(&self, start: Vec<String>) -> Vec<String> {
        let image = format!("--image={}", self.runplan.path("node").display());
        [start, vec![format!("--kubernetes=site={}", self.name), format!("--namespace={}", self.name), image]].concat()
    }

    fn waits_until_only(&self, left: &str) {
        wait_until("the fleet's objects to go", || self.names("jobs,pods,configmaps,secrets") == left);
    }

    fn pod_on(&self, node: &str) -> String {
        self.kubectl(&["get", "pods", &format!("--field-selector=spec.nodeName={node}"), "--output=name"], "")
    }
}

#[test]
#[ignore = "needs Kubernetes"]
fn whole_journals_come_back_and_only_the_fleets_own_objects_are_removed() {
    let site = Site::new("whole", "restricted");
    site.node("a1").node("a2").faulty_node("a3", "rotated");
    site.create(&json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "runplan-mine", "labels": {"runplan/attempt": "other"}}}));
    site.runplan.write("faults/a2", "gpu1 wrong_product=1").node_binary("TEST_NODE");
    let wrapper = site.runplan.read("node/runplan").replace("exec ", "printf 'GPUs: %s ' $TEST_GPUS\nexec ");
    site.runplan.write("node/runplan", wrapper);
    let fleet = site.fleet(["fleet", "quick", "--only=burn", "--out=out"].map(String::from).into());
    let run = site.runplan.run(&words(&fleet, &SMALL)).exits(1).node("a1", "pass", "").node("a2", "fail", "gpu1");
    let run = run.node("a3", "error", "cut short");
    assert!(run.read("nodes/a1/job.log").starts_with("GPUs: 2 ") && run.read("nodes/a1/report.html").contains("on a1"));
    assert!(run.csv("telemetry.csv").iter().any(|row| row["node"] == "a1" && row["device"] == "gpu1"));
    site.waits_until_only("configmap/runplan-mine");
}

#[test]
#[ignore = "needs Kubernetes"]
fn vars_arrive_as_text_and_secrets_stay_hidden() {
    let site = Site::new("text", "restricted");
    site.node("b1.rack-7.example");
    let fleet = site.fleet([vec!["fleet".into(), "--out=out".into()], write_echo_scenario(&site.runplan)].concat());
    let options = ["--dry-run", "--runtime-class=nvidia", "--image-pull-secret=registry"];
    let dry = site.runplan.run(&words(&fleet, &options)).exits(0).never_shows("hunter2");
    assert_eq!(site.names("jobs,configmaps,secrets"), "");
    let accepted = site.kubectl(&["create", "--dry-run=server", "--validate=strict", "--filename=-"], &dry.stdout);
    assert_eq!(accepted.lines().count(), 3, "a ConfigMap, a Secret and a Job");
    site.runplan.run(&words(&fleet, &[])).exits(0).node("b1.rack-7.example", "pass", "").never_shows("hunter2");
    site.waits_until_only("");
}

#[test]
#[ignore = "needs Kubernetes"]
fn every_node_is_accounted_for_and_resume_runs_the_rest() {
    let site = Site::new("accounts", "restricted");
    site.node("c1").faulty_node("c2", "deaf");
    site.node_with("c3", |node| node["status"]["conditions"][0]["status"] = "Unknown".into());
    site.node_with("c4", |node| node["status"]["allocatable"]["nvidia.com/gpu"] = "1".into());
    site.node_with("c5", |node| {
        node["spec"]["taints"] = json!([{"key": "new", "value": "yes", "effect": "NoSchedule"}])
    });
    site.node("c6");
    let fleet = site.fleet(site.runplan.waiting_fleet(&["c6"]));
    let run = site.runplan.start(&words(&fleet, &["--start-limit=25s"]));
    run.wait_for("held", "c6");
    let pod = site.pod_on("c6");
    let eviction = json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod[4..]}});
    let path = format!("/api/v1/namespaces/accounts/pods/{}/eviction", &pod[4..]);
    site.kubectl(&["create", "--raw", &path, "--filename=-"], &eviction.to_string());
    let run = run.wait().node("c1", "pass", "").node("c2", "error", "did not start within 25s");
    let run = run.node("c3", "error", "not ready").node("c4", "error", "only 1 of its 2 GPUs");
    run.node("c5", "error", "--toleration new").node("c6", "error", "evicted").exits(3);
    site.waits_until_only("");

    site.kubectl(&["label", "node", "c2", "test/fault-"], "");
    std::fs::remove_file(site.runplan.path("hold/c6")).unwrap();
    site.runplan.write("ran", "");
    let run = site.runplan.run(&words(&fleet, &["--resume", "--toleration=new=yes:NoSchedule"])).exits(3);
    assert_eq!(run.read("failed-nodes.txt"), "c3\nc4\n");
    let mut ran: Vec<_> = site.runplan.read("ran").lines().map(String::from).collect();
    ran.sort();
    assert_eq!(ran, ["c2", "c5", "c6"]);
}

#[test]
#[ignore = "needs Kubernetes"]
fn an_unknown_node_or_a_bad_selector_is_refused() {
    let site = Site::new("unknown", "restricted");
    site.node("d1");
    let refused = |selector: &str| {
        site.runplan.run(&["fleet", "smoke", "--image=x", "--namespace=unknown", "--kubernetes", selector]).exits(2)
    };
    refused("kubernetes.io/hostname in (d1, d7)").says("is called d7");
    refused("site=nowhere").says("no node matches");
    refused("site in (").says("unable to parse");
    assert_eq!(site.names("jobs,configmaps"), "");
    let run = site.runplan.run(&[
        "fleet",
        "smoke",
        "--image=x",
        "--namespace=absent",
        "--kubernetes=site=unknown",
        "--out=out",
    ]);
    run.exits(3).node("d1", "error", "not found");
}

#[test]
#[ignore = "needs Kubernetes"]
fn an_interrupt_removes_the_jobs_and_a_failing_server_loses_nothing() {
    let site = Site::new("interrupt", "restricted");
    site.node("e1").node("e2");
    // The first call of each kind does its work, and then reports a failure.
    let flaky = "kind=$2${3%%-*}; PATH=${PATH#*:}\n\
                 [ -e \"seen-$kind\" ] && exec kubectl \"$@\"\n\
                 touch \"seen-$kind\"; kubectl \"$@\" >/dev/null; echo 'connection reset' >&2; exit 1";
    site.runplan.script("bin/kubectl", flaky);
    let run = site.runplan.start(&words(&site.fleet(site.runplan.waiting_fleet(&["e2"])), &[]));
    run.wait_for("held", "e2");
    run.wait_for("stdout", "pass   e1");
    run.signal(Signal::TERM);
    run.wait().exits(143).says("trying again").node("e1", "pass", "").node("e2", "error", "interrupted");
    site.waits_until_only("");
}

#[test]
#[ignore = "needs Kubernetes"]
fn the_next_fleet_removes_the_secret_of_one_that_was_killed() {
    let site = Site::new("killed", "restricted");
    site.faulty_node("k1", "deaf");
    let fleet = site.fleet([vec!["fleet".into(), "--out=out".into()], write_echo_scenario(&site.runplan)].concat());
    let run = site.runplan.start(&words(&fleet, &[]));
    wait_until("the job", || !site.names("jobs").is_empty());
    run.signal(Signal::KILL);
    run.wait();
    assert_ne!(site.names("secrets"), "");
    let plain = site.fleet(site.runplan.waiting_fleet(&[]));
    site.runplan.run(&words(&plain, &["--start-limit=1s"])).exits(3);
    assert_eq!(site.names("secrets,configmaps"), "");
}

#[test]
#[ignore = "needs Kubernetes"]
fn the_init_container_keeps_work_off_a_bad_gpu() {
    let site = Site::new("init", "baseline");
    site.node("f1").node("f2");
    site.runplan.write("faults/f2", "gpu1 wrong_product=1").node_binary("TEST_NODE");
    site.runplan.script("node/train", &format!("echo $TEST_NODE >>'{}'", site.runplan.path("ran").display()));
    let recipe = include_str!("../../deploy/kubernetes-init-container.yaml");
    let image = site.runplan.path("node").display().to_string();
    for node in ["f1", "f2"] {
        let pod = recipe.replace("registry.example/runplan:1", &image).replace("registry.example/train:1", &image);
        let pod = pod.replace("  name: train\nspec:\n", &format!("  name: {node}\nspec:\n  nodeName: {node}\n"));
        site.kubectl(&["create", "--validate=strict", "--filename=-"], &pod);
    }
    let phases = || site.kubectl(&["get", "pods", "--output=jsonpath={.items[*].status.phase}"], "");
    wait_until("both pods to end", || !phases().contains("Pending") && !phases().contains("Running"));
    assert_eq!(phases(), "Succeeded Failed", "{}", site.kubectl(&["logs", "f1", "--container=check-gpus"], ""));
    assert_eq!(site.runplan.read("ran"), "f1\n");
    assert!(site.kubectl(&["logs", "f2", "--container=check-gpus"], "").contains("mismatches == 0"));
}
