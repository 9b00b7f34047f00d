//! The commands that need no scenario file.

use rustix::process::{Pid, Signal, kill_process};

use crate::support::{Finished, Runplan, Standin, wait_until};

#[test]
fn burn_runs_on_the_chosen_devices() {
    let args = ["burn", "--duration", "200ms", "--size", "64", "--dtype", "bf16", "--devices", "1", "--out", "out"];
    let run = Standin::gpus(2).runplan().run(&args).exits(0).has(["burn", "gpu1", "verified"], "pass", "no mismatch");
    assert_eq!(run.metric("burn", "gpu0", "products"), None);
}

#[test]
fn bad_arguments_leave_a_red_report() {
    for (args, words) in
        [(["--duration", "60"], "`60s`"), (["--devices", "5"], "it has gpu0, gpu1"), (["--dtyp", "fp8"], "--dtype")]
    {
        let run = Standin::gpus(2).runplan().run(&[&["burn", "--out", "out"][..], &args].concat());
        assert!(!run.exits(2).says(words).junit_is_green());
    }
}

#[test]
fn no_driver_is_exit_3() {
    Standin::no_nvidia().runplan().run(&["burn", "--out", "out"]).exits(3).says("driver");
}

#[test]
fn watch_follows_a_process_by_name_in_a_csv_that_grows() {
    let runplan = Standin::gpus(1).runplan();
    let trainer = runplan.spawn(runplan.program("sleep").arg("600.4217"));
    runplan.change(&format!("gpu0 live_process={}:77", trainer.pid()));
    let watch = runplan.start(&["watch", "sleep 600.4217", "--interval", "50ms", "--out", "out"]);
    wait_until("five readings", || runplan.read("out/telemetry.csv").matches(",77,").count() >= 5);
    watch.signal(Signal::INT);
    assert_eq!(
        watch.wait().exits(0).says("Logging to out/telemetry.csv").metric("watch", "gpu0", "process_memory_mib.max"),
        Some(77.0)
    );
}

#[test]
fn launch_leaves_a_command_running_with_its_log_and_pid() {
    let runplan = Standin::no_nvidia().runplan();
    let script = r#"printf '\033[1m%s %s\r' "$WORD" "$1"; exec sleep 600"#;
    let args =
        ["launch", "--name", "job", "--env", "WORD=${{ a }}", "--out", "out", "--", "sh", "-c", script, "sh", "b; c"];
    let run = runplan.run(&args).exits(0).says("tail -f").says("kill");
    let pid = run.read("job.pid").trim().parse().unwrap();
    wait_until("its output", || run.read("logs/job.log") == "\x1b[1m${{ a }} b; c\r");
    assert!(runplan.processes().iter().any(|process| process.0 == pid));
    kill_process(Pid::from_raw(pid).unwrap(), Signal::KILL).unwrap();
    run.leaves_no_process();
}

#[test]
fn launch_reports_a_command_that_cannot_start() {
    Standin::no_nvidia().runplan().run(&["launch", "--", "no-such-program"]).exits(3).says("no-such-program");
}

#[test]
fn devices_lists_each_gpu_and_names_a_lost_one() {
    Standin::gpus(2).runplan().run(&["devices"]).exits(0).says("gpu1  NVIDIA H100").says(&Standin::uuid(1));
    Standin::gpus(2).set("gpu1 lost=1").runplan().run(&["devices"]).exits(1).says(&Standin::uuid(0));
    Standin::no_nvidia().runplan().run(&["devices"]).exits(0).says("no NVIDIA GPU").says("cpu0");
}

#[test]
fn every_listed_scenario_can_be_shown_saved_and_checked() {
    let runplan = Runplan::new();
    let list = runplan.run(&["list"]).exits(0).says("qualify").stdout;
    for name in list.lines().filter_map(|line| line.split(' ').next()) {
        runplan.write("mine.yaml", runplan.run(&["show", name]).exits(0).stdout).run(&["check", "mine.yaml"]).exits(0);
    }
    runplan.run(&["show", "qualfy"]).exits(2).says("qualify");
}

#[test]
fn completions_cover_three_shells() {
    // The amendments to the generated scripts must still find their places.
    for (shell, amendment) in [("zsh", "&& line[1]="), ("zsh", "_commands; _files"), ("fish", "and set cmd ")] {
        Runplan::new().run(&["completions", shell]).exits(0).says("qualify").says("fail-fast").says(amendment);
    }
    let runplan = Runplan::new();
    runplan.write("script", runplan.run(&["completions", "bash"]).exits(0).stdout);
    for (before, typed, offered) in [("", "qua", "qualify"), ("show", "so", "soak"), ("my.yaml", "--ou", "--out")] {
        let words = format!("COMP_WORDS=(runplan {before} {typed}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))");
        let script = format!(". ./script; {words}; _runplan runplan {typed} '{before}'; echo ${{COMPREPLY[@]}}");
        assert_eq!(runplan.spawn(runplan.program("bash").args(["-c", &script])).wait().stdout.trim(), offered);
    }
}

/// The kinds of fault that were planted, having asserted that each was caught.
fn caught(run: &Finished) -> std::collections::BTreeSet<String> {
    let rows = run.csv("checks.csv").into_iter().filter(|row| row["check"].starts_with("catches"));
    rows.inspect(|row| assert!(row["status"] == "pass" && row["measured"] == row["limit"], "{row:?}"))
        .map(|row| row["check"].clone())
        .collect()
}

#[test]
fn selftest_catches_every_kind_of_fault() {
    let args = ["selftest", "--rounds", "1", "--out", "out"];
    assert_eq!(caught(&Standin::gpus(1).runplan().run(&args).exits(0)).len(), 8);
    let on_cpu = caught(&Standin::no_nvidia().runplan().run(&args).exits(0).says("No GPU was tested"));
    assert!(on_cpu.len() == 7 && !on_cpu.contains("catches one bad SM"));
}

#[test]
fn selftest_fails_where_clean_rounds_are_not_clean() {
    let args = ["selftest", "--rounds", "1", "--only", "matmul-fp32", "--out", "out"];
    let run = Standin::gpus(1).set("wrong_product=1").runplan().run(&args);
    run.exits(1).has(["matmul-fp32", "gpu0", "no alarm"], "fail", "");
}

mod gpu {
    use super::*;

    #[test]
    #[ignore = "needs a GPU"]
    fn a_corrupted_product_fails_its_step() {
        let run = Runplan::new().run(&["selftest", "--backend", "cuda", "--out", "out"]).exits(0);
        assert_eq!(caught(&run).len(), 8);
        run.has(
            ["matmul-fp32", "gpu0", "planted faults fail the step"],
            "pass",
            "`mismatches == 0` came out as `fail`",
        );
    }
}
