//! `runplan fleet --slurm` and the Slurm recipes, on a real cluster on loopback.

use std::fs;

use rustix::process::{Pid, Signal, kill_process};

use crate::support::cluster::{Cluster, SMALL, words, write_echo_scenario};
use crate::support::{Runplan, wait_until};

fn cluster() -> (Cluster, Runplan) {
    let slurm = Cluster::start("slurm", &[]);
    let runplan = slurm.attach(&Runplan::new());
    (slurm, runplan)
}

/// The states of the jobs whose names start with `runplan`.
fn states(slurm: &Cluster, which: &str) -> Vec<String> {
    let listing = slurm.ask(&["squeue", "--noheader", &format!("--states={which}"), "--format=%j %T"], "");
    listing.lines().filter(|line| line.starts_with("runplan")).map(Into::into).collect()
}

fn occupy(slurm: &Cluster, node: &str, partition: &str) -> String {
    let options = [format!("--nodelist={node}"), format!("--partition={partition}")];
    slurm.ask(&["sbatch", "--parsable", "--output=/dev/null", &options[0], &options[1], "--wrap=sleep 600"], "")
}

#[test]
#[ignore = "needs Slurm and root"]
fn the_bad_node_is_named_and_each_job_takes_a_whole_node() {
    let (slurm, runplan) = cluster();
    runplan.write("faults/n2", "gpu1 wrong_product=1").write("faults/n3", "vbios=96.00.30.00.01");
    let binary = runplan.node_binary("SLURMD_NODENAME");
    let options = ["fleet", "quick", "--slurm=n[1-4],n1", "--out=out", "--only=burn", "--runplan", &binary];
    let run = runplan.run(&[&options[..], &SMALL, &["--deadline=170s", "--sbatch=--comment=rack 7"]].concat());
    let run = run.exits(1).node("n2", "fail", "gpu1").node("n3", "warn", "VBIOS is 96.00.30.00.01");
    let run = run.node("n1", "pass", "").node("n4", "pass", "");
    assert_eq!(run.read("failed-nodes.txt"), "n2\n");
    assert!(run.read("nodes/n4/report.html").contains("on n4"));
    let jobs = slurm.ask(&["scontrol", "--oneliner", "show", "jobs"], "");
    assert_eq!(jobs.lines().count(), 4);
    for wanted in ["OverSubscribe=NO", "gpu:2", "Requeue=0", "TimeLimit=00:07:00", "Comment=rack 7"] {
        assert!(jobs.lines().all(|job| job.contains(wanted)), "no {wanted} in {jobs}");
    }
}

#[test]
#[ignore = "needs Slurm and root"]
fn vars_arrive_as_text_secrets_stay_hidden_and_the_scenario_is_shipped() {
    let (slurm, runplan) = cluster();
    let arguments = [vec!["fleet".into()], write_echo_scenario(&runplan)].concat();
    let arguments = words(&arguments, &["--slurm=n1", "--out=out dir/../out"]);
    runplan.run(&[&arguments[..], &["--dry-run"]].concat()).exits(0).says("--nodelist=n1").never_shows("hunter2");
    assert!(states(&slurm, "all").is_empty() && !runplan.path("out").exists());

    let other = occupy(&slurm, "n1", "main");
    let run = runplan.start(&arguments);
    wait_until("the job to queue", || states(&slurm, "pending").len() == 1);
    assert!(!slurm.ask(&["scontrol", "show", "jobs"], "").contains("hunter2"));
    fs::remove_dir_all(runplan.path("shared")).unwrap();
    slurm.ask(&["scancel", &other], "");
    run.wait().exits(0).node("n1", "pass", "").never_shows("hunter2");
    assert!(!runplan.path("pwned").exists());
}

#[test]
#[ignore = "needs Slurm and root"]
fn nothing_is_submitted_for_an_unknown_node_and_a_refused_job_is_an_error() {
    let (slurm, runplan) = cluster();
    let fleet = runplan.waiting_fleet(&[]);
    let run = runplan.run(&words(&fleet, &["--slurm=n[1-5],n1;id"])).exits(2).says("n5").says("n1;id");
    assert!(!run.junit_is_green() && states(&slurm, "all").is_empty());
    let run = runplan.run(&words(&fleet, &["--slurm=n[1-2]", "--reservation=none-such", "--start-limit=2s"]));
    run.exits(3).node("n2", "error", "reservation is invalid");
}

#[test]
#[ignore = "needs Slurm and root"]
fn a_busy_or_drained_node_holds_up_no_other_and_resume_runs_only_those() {
    let (slurm, runplan) = cluster();
    let fleet = [runplan.waiting_fleet(&[]), vec!["--slurm=n[1-4]".into(), "--set=bad=n4".into()]].concat();
    let other = occupy(&slurm, "n2", "main");
    slurm.ask(&["scontrol", "update", "NodeName=n3", "State=DRAIN", "Reason=bad fan"], "");
    let run = runplan.run(&words(&fleet, &["--start-limit=15s"])).exits(1).node("n1", "pass", "");
    run.node("n2", "error", "did not start within 15s").node("n3", "error", "bad fan").node("n4", "fail", "exit_code");
    assert!(states(&slurm, "pending").is_empty());
    assert_eq!(slurm.ask(&["squeue", "--noheader", "--format=%i"], ""), other);

    slurm.ask(&["scancel", &other], "");
    slurm.ask(&["scontrol", "update", "NodeName=n3", "State=RESUME"], "");
    runplan.run(&words(&fleet, &["--resume", "--set=bad=none"])).exits(2).says("--set=bad=n4");
    runplan.write("ran", "");
    let run = runplan.run(&words(&fleet, &["--resume"])).exits(1).node("n2", "pass", "").node("n3", "pass", "");
    assert_eq!(run.read("failed-nodes.txt"), "n4\n");
    assert!(["n2\nn3\n", "n3\nn2\n"].contains(&runplan.read("ran").as_str()));

    runplan.write("scenario.yaml", runplan.read("scenario.yaml") + "# edited\n");
    runplan.run(&words(&fleet, &["--resume"])).exits(2).says("another version");
}

#[test]
#[ignore = "needs Slurm and root"]
fn a_node_that_dies_or_is_preempted_is_an_error_whatever_it_did_last_time() {
    let (slurm, runplan) = cluster();
    runplan.run(&words(&runplan.waiting_fleet(&[]), &["--slurm=n[1-3]"])).exits(0);
    let run = runplan.start(&words(&runplan.waiting_fleet(&["n2", "n3"]), &["--slurm=n[1-3]"]));
    run.wait_for("held", "n2");
    run.wait_for("held", "n3");
    let is_on_n2 = |line: &str| line.contains("--node=n2");
    let (victim, _) = runplan.processes().into_iter().find(|(_, line)| is_on_n2(line)).unwrap();
    let stepd = procfs::process::Process::new(victim).unwrap().stat().unwrap().ppid;
    let slurmd = fs::read_to_string(slurm.var("SLURM_CONF").replace("slurm.conf", "slurmd-n2.pid")).unwrap();
    for pid in [slurmd.trim().parse().unwrap(), stepd, victim] {
        kill_process(Pid::from_raw(pid).unwrap(), Signal::KILL).unwrap();
    }
    // As the controller itself does once a node has been silent for five minutes.
    slurm.ask(&["scontrol", "update", "NodeName=n2", "State=DOWN", "Reason=Not responding"], "");
    occupy(&slurm, "n3", "urgent");
    let run = run.wait().node("n1", "pass", "").node("n2", "error", "NODE_FAIL");
    assert_eq!(run.read("failed-nodes.txt"), "n2\nn3\n");
    let run = run.node("n3", "error", "preempted").exits(3);
    assert!(run.read("nodes/n2/junit.xml").contains("has not finished"));
}

#[test]
#[ignore = "needs Slurm and root"]
fn preemption_in_mid_burn_is_not_blamed_on_the_gpu() {
    let (slurm, runplan) = cluster();
    let binary = runplan.node_binary("SLURMD_NODENAME");
    runplan.write("burn.yaml", "steps: [matmul: { size: 64, duration: 10m }]");
    let run = runplan.start(&["fleet", "burn.yaml", "--slurm=n1", "--out=out", "--runplan", &binary]);
    run.wait_for("out/nodes/n1/journal.jsonl", "measuring");
    occupy(&slurm, "n1", "urgent");
    run.wait().exits(3).node("n1", "error", "preempted");
}

#[test]
#[ignore = "needs Slurm and root"]
fn an_interrupt_cancels_the_jobs_and_keeps_finished_results() {
    let (slurm, runplan) = cluster();
    let fleet = [runplan.waiting_fleet(&["n2"]), vec!["--slurm=n[1-3]".into()]].concat();
    let other = occupy(&slurm, "n3", "main");
    let run = runplan.start(&words(&fleet, &[]));
    run.wait_for("held", "n2");
    run.wait_for("stdout", "pass   n1");
    assert!(runplan.read("out/junit.xml").contains("<error"));
    run.signal(Signal::INT);
    let run = run.wait().exits(130).node("n1", "pass", "").node("n2", "error", "interrupted");
    run.node("n3", "error", "interrupted").leaves_no_process();
    assert!(states(&slurm, "pending,running").is_empty());
    assert_eq!(slurm.ask(&["squeue", "--noheader", "--states=running", "--format=%i"], ""), other);
}

#[test]
#[ignore = "needs Slurm and root"]
fn resume_takes_over_from_a_fleet_that_was_killed() {
    let (slurm, runplan) = cluster();
    let fleet = [runplan.waiting_fleet(&["n1", "n2"]), vec!["--slurm=n[1-2]".into()]].concat();
    let run = runplan.start(&words(&fleet, &[]));
    run.wait_for("held", "n1");
    run.wait_for("held", "n2");
    run.signal(Signal::KILL);
    assert!(!run.wait().junit_is_green());
    fs::remove_file(runplan.path("hold/n1")).unwrap();
    wait_until("n1 to finish", || states(&slurm, "completed").len() == 1);
    runplan.write("ran", "");
    let run = runplan.start(&words(&fleet, &["--resume"]));
    run.wait_for("ran", "n2");
    fs::remove_file(runplan.path("hold/n2")).unwrap();
    run.wait().exits(0);
    assert_eq!(runplan.read("ran"), "n2\n");
}

#[test]
#[ignore = "needs Slurm and root"]
fn a_scheduler_that_fails_for_a_moment_loses_nothing() {
    let (slurm, runplan) = cluster();
    // Every other call of each command does its work, and then reports a failure.
    for program in ["sinfo", "sbatch", "squeue", "scancel"] {
        let body = format!(
            "if rm flaky-{program} 2>/dev/null; then exec /usr/bin/{program} \"$@\"; fi\n\
             touch flaky-{program}; /usr/bin/{program} \"$@\" >/dev/null; echo 'Socket timed out' >&2; exit 1"
        );
        runplan.script(&format!("bin/{program}"), &body);
    }
    runplan.run(&words(&runplan.waiting_fleet(&[]), &["--slurm=n[1-3]"])).exits(0).says("trying again");
    assert_eq!(states(&slurm, "all").len(), 3);
}

#[test]
#[ignore = "needs Slurm and root"]
fn what_a_node_cannot_reach_or_finish_is_named() {
    let (slurm, runplan) = cluster();
    let fleet = runplan.waiting_fleet(&["n1"]);
    let run = runplan.run(&words(&fleet, &["--slurm=n1", "--runplan=/nowhere/runplan"]));
    run.exits(3).node("n1", "error", "cannot run /nowhere/runplan on the node");
    let old = runplan.script("old", "echo 'unexpected argument' >&2; exit 2");
    let run =
        runplan.run(&words(&fleet, &["--slurm=n1", "--runplan", &old])).exits(3).node("n1", "error", "exit code 2");
    assert!(run.read("junit.xml").contains("unexpected argument"));

    let other = occupy(&slurm, "n2", "main");
    let run = runplan.start(&words(&fleet, &["--slurm=n[1-2]", "--run-limit=8s"]));
    run.wait_for("held", "n1");
    wait_until("n2's job to queue", || states(&slurm, "pending").len() == 1);
    // To n2 it is now as if the folder were on another machine's own disk.
    fs::remove_dir_all(runplan.path("out/nodes/n2")).unwrap();
    slurm.ask(&["scancel", &other], "");
    run.wait()
        .node("n2", "error", "file system that the nodes share")
        .node("n1", "error", "did not end within 8s")
        .exits(3);
}

/// A cluster in which `setting` names a script that runs `prelude` and then a recipe.
fn with_recipe(recipe: &str, setting: &str, prelude: &str) -> (Cluster, Runplan) {
    let runplan = Runplan::new();
    let (binary, folder) = (runplan.node_binary("SLURMD_NODENAME"), runplan.path("").display().to_string());
    let body = format!(
        "cd '{folder}'\n{prelude}\nexport RUNPLAN='{binary}' RUNPLAN_RESULTS='{folder}'/log-$SLURMD_NODENAME\n\
         '{}/deploy/{recipe}'\ncode=$?\necho $SLURMD_NODENAME >>checked\nexit $code",
        env!("CARGO_MANIFEST_DIR")
    );
    let conf = setting.replace("RECIPE", &runplan.script("recipe", &body));
    runplan.write("faults/n2", "gpu0 wrong_product=1");
    (Cluster::start("slurm", &[("MORE_SLURM_CONF", &conf)]), runplan)
}

fn drained(slurm: &Cluster) -> String {
    slurm.ask(&["sinfo", "--noheader", "--partition=main", "--states=drain", "--format=%N %E"], "")
}

#[test]
#[ignore = "needs Slurm and root"]
fn the_prolog_keeps_a_job_off_a_bad_gpu() {
    let (slurm, runplan) = with_recipe("slurm-prolog", "Prolog=RECIPE\nBatchStartTimeout=120", "");
    for node in ["n1", "n2"] {
        let (place, work) =
            (format!("--nodelist={node}"), format!("--wrap=echo {node} >>{}", runplan.path("ran").display()));
        slurm.ask(&["sbatch", "--gres=gpu:1", "--output=/dev/null", &place, &work], "");
    }
    wait_until("n1's job, and n2 to drain", || !runplan.read("ran").is_empty() && !drained(&slurm).is_empty());
    assert_eq!((runplan.read("ran").as_str(), drained(&slurm).as_str()), ("n1\n", "n2 Prolog error"));
    assert!(runplan.read("log-n2/job-2/checks.csv").contains("gpu0,mismatches == 0,fail"));
    assert!(!runplan.read("log-n2/job-2/checks.csv").contains("gpu1") && !runplan.path("log-n1/job-1").exists());
}

#[test]
#[ignore = "needs Slurm and root"]
fn the_health_check_drains_a_bad_node_and_no_other() {
    let setting = "HealthCheckProgram=RECIPE\nHealthCheckInterval=2\nHealthCheckNodeState=IDLE";
    let once =
        "SLURM_CONF=$(/bin/cat due/$SLURMD_NODENAME) && /bin/rm due/$SLURMD_NODENAME || exit 0\nexport SLURM_CONF";
    let (slurm, runplan) = with_recipe("slurm-health-check", setting, once);
    runplan.write("due/n1", slurm.var("SLURM_CONF")).write("due/n2", slurm.var("SLURM_CONF"));
    wait_until("both checks", || runplan.read("checked").lines().count() == 2);
    assert!(drained(&slurm).starts_with("n2 runplan failed: see "), "{}", drained(&slurm));
    assert_eq!(fs::read_dir(runplan.path("log-n1")).unwrap().count(), 1, "only the lock is left of a pass");
}
