//! The `command` step: what a child gets, what is read from it, and how it ends.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::time::{Duration, Instant};

use crate::support::{Finished, Runplan, Standin};

/// One step named `job`, on a machine with no GPU. `keys` and `step_keys` are entries of flow maps.
fn job(runplan: &Runplan, script: &str, keys: &str, step_keys: &str) -> Finished {
    runplan.scenario(&job_yaml(script, keys, step_keys), &[])
}

pub fn job_yaml(script: &str, keys: &str, step_keys: &str) -> String {
    let script = serde_json::to_string(script).unwrap();
    format!("steps:\n  - {{name: job, command: {{shell: {script}, {keys}}}, {step_keys}}}\n")
}

fn host() -> Runplan {
    Standin::no_nvidia().runplan()
}

const LOSS: &str = r"metrics: {loss: 'loss=(\S+)'}";

mod output {
    use super::*;

    #[test]
    fn a_metric_that_is_never_printed_is_an_error() {
        let run = job(&host(), "true", LOSS, "expect: [loss.max < 10]");
        run.exits(3).has(["job", "host", "loss.max"], "error", "no line of logs/job.log matched");
    }

    #[test]
    fn one_nan_among_good_values_fails() {
        let run = job(&host(), "echo loss=1; echo loss=nan; echo loss=0.5", LOSS, "expect: [loss.last < 10]");
        run.exits(1).has(["job", "host", "loss.last"], "fail", "");
    }

    #[test]
    fn a_match_that_is_no_number_is_an_error_that_shows_it() {
        let run = job(&host(), "echo loss=1; echo loss=0,5", LOSS, "expect: [loss.max < 10]");
        run.exits(3).has(["job", "host", "loss.max"], "error", "`0,5`");
    }

    #[test]
    fn both_streams_reach_the_log_unaltered_and_values_are_read_through_colours() {
        let script = r"printf 'loss=\033[1m3\033[0m\r\n'; printf '\377\0 loss=2\r' >&2; printf loss=1";
        let run = job(&host(), script, LOSS, "").exits(0);
        let log = fs::read(run.runplan.path("out/logs/job.log")).unwrap();
        assert_eq!(log, b"loss=\x1b[1m3\x1b[0m\r\n\xff\0 loss=2\rloss=1");
        let figures = ["loss.count", "loss.first", "loss.last"].map(|name| run.metric("job", "host", name));
        assert_eq!(figures, [Some(3.0), Some(3.0), Some(1.0)]);
    }

    #[test]
    fn every_one_of_many_values_is_counted() {
        let run = job(&host(), "seq -f loss=%.0f 100000", LOSS, "").exits(0);
        let figures = ["loss.count", "loss.mean", "loss.last"].map(|name| run.metric("job", "host", name).unwrap());
        assert_eq!(figures.map(|figure| (figure * 10.0).round()), [1e6, 500_005.0, 1e6]);
    }

    #[test]
    fn values_reach_the_journal_while_the_command_is_silent() {
        let runplan = host();
        let script = "echo loss=1.25; echo loss=7.$((5 * 25)); until [ -e go ]; do sleep 0.05; done";
        let started = runplan.start_scenario(&job_yaml(script, LOSS, ""), &[]);
        started.wait_for("out/journal.jsonl", "7.125");
        runplan.write("go", "");
        started.wait().exits(0);
    }

    #[test]
    fn control_characters_leave_junit_well_formed() {
        let run = job(&host(), r"printf '\033[31mred\033[0m \033 \0 ]]> <b> \357\277\276 end'; false", "", "").exits(1);
        assert!(!run.junit_is_green());
        let junit = run.read("junit.xml");
        assert!(junit.contains("red") && junit.contains(" end") && !junit.contains(['\x1b', '\0', '\u{fffe}']));
    }

    /// Runs a failing script, and adds up the most memory that each of runplan's processes used.
    fn flood(script: &str) -> (Finished, u64) {
        let runplan = host();
        let started = runplan.start_scenario(&job_yaml(&format!("{script}; exit 7"), LOSS, ""), &[]);
        started.wait_for("out/journal.jsonl", "begin");
        let mut peaks_kib = BTreeMap::new();
        let limit = Instant::now() + Duration::from_secs(1800);
        while let processes @ [_, ..] = &runplan.processes()[..] {
            assert!(Instant::now() < limit, "still running: {processes:?}");
            for (pid, _) in processes.iter().filter(|(_, line)| line.split(' ').next().unwrap().ends_with("runplan")) {
                let status = procfs::process::Process::new(*pid).and_then(|process| process.status());
                peaks_kib.extend(status.ok().and_then(|status| status.vmhwm).map(|peak| (*pid, peak)));
            }
            std::thread::sleep(Duration::from_millis(10));
        }
        let peak_mib = peaks_kib.values().sum::<u64>() >> 10;
        println!("the peaks, in KiB by PID: {peaks_kib:?}");
        (started.wait().exits(1), peak_mib)
    }

    fn log_size(run: &Finished) -> u64 {
        fs::metadata(run.runplan.path("out/logs/job.log")).unwrap().len()
    }

    #[test]
    fn fifty_megabytes_leave_a_whole_log_and_a_short_tail() {
        let many_lines = "head -c 50000000 < <(yes 'a line that says nothing of any use to anyone at all')";
        let one_line = r"head -c 50000000 /dev/zero | tr '\0' x";
        for script in [many_lines, one_line] {
            let (run, peak_mib) = flood(&format!("{script}; printf ' loss=%s' 4 "));
            assert_eq!(log_size(&run), 50_000_007);
            assert_eq!(run.metric("job", "host", "loss.last"), Some(4.0));
            let junit = run.read("junit.xml");
            assert!(junit.len() < 64 << 10 && junit.contains("loss=4"), "{} bytes", junit.len());
            assert!(peak_mib < 50, "{peak_mib} MiB");
        }
    }

    #[test]
    #[ignore = "writes 10 GB"]
    fn full_ten_gigabytes_take_under_100_mib() {
        let (run, peak_mib) = flood("head -c 10000000000 < <(yes \"loss=1 $(printf %0492d 0)\")");
        assert_eq!(log_size(&run), 10_000_000_000);
        assert_eq!(run.metric("job", "host", "loss.count"), Some(20e6));
        assert!(peak_mib < 100, "{peak_mib} MiB");
    }

    #[test]
    fn a_log_that_cannot_be_written_stops_the_command() {
        let runplan = host();
        runplan.write("scenario.yaml", job_yaml("yes", "", ""));
        let mut limited = runplan.program("bash");
        limited.args(["-c", r#"ulimit -f 2048; exec "$0" scenario.yaml --out out"#]).arg(Runplan::binary());
        runplan.spawn(&mut limited).wait().exits(3).says("logs/job.log could not be written").leaves_no_process();
    }

    #[test]
    fn secrets_are_masked_in_every_file_also_across_two_reads() {
        let runplan = host().env("HF_TOKEN", "hf_inherited_value");
        let script = r#"echo "a $HF_TOKEN b"; printf %s "${API_KEY:0:7}"; sleep 0.3; echo "${API_KEY:7}"
            echo "loss=$API_KEY"; printf 'hf_inh'; false"#;
        let keys = format!("env: {{API_KEY: from-the-scenario}}, {LOSS}");
        let run = job(&runplan, script, &keys, "expect: [loss.max < 1]").exits(1);
        assert_eq!(run.read("logs/job.log"), "a *** b\n***\nloss=***\nhf_inh");
        let files = ["journal.jsonl", "junit.xml", "checks.csv", "metrics.csv", "result.json", "report.html"];
        for text in files.map(|file| run.read(file)).iter().chain([&run.stdout]) {
            assert!(!text.is_empty() && !text.contains("hf_inherited_value") && !text.contains("from-the-scenario"));
        }
    }
}

mod starting {
    use super::*;

    #[test]
    fn a_value_is_one_argument_and_one_variable() {
        let scenario = r#"
vars: {text: 'a "b"; c'}
steps:
  - name: job
    command:
      run: sh -c 'printf "[%s]" "$@" "$TEXT" "$CODE"' sh ${{ text }}
      env: {TEXT: "${{ text }}", CODE: 007}
"#;
        let run = host().scenario(scenario, &[]).exits(0);
        assert_eq!(run.read("logs/job.log"), r#"[a "b"; c][a "b"; c][007]"#);
    }

    #[test]
    fn a_child_inherits_no_signal_state_input_terminal_or_descriptor() {
        let scenario = "steps:
  - {name: signals, command: {run: [grep, -E, '^Sig(Blk|Ign)', /proc/self/status]}}
  - {name: descriptors, command: {run: ls /proc/self/fd}}
  - {name: input, command: {run: cat}}
  - {name: session, command: {shell: 'read -r pid _ _ _ _ session terminal _ < /proc/$$/stat; echo $((pid - session)) $terminal'}}
";
        let runplan = host();
        runplan.write("scenario.yaml", scenario);
        let mut command = runplan.program("bash");
        let script = r#"trap '' INT HUP QUIT USR1 PIPE; exec "$0" scenario.yaml --out out 9>held <scenario.yaml"#;
        let run = runplan.spawn(command.args(["-c", script]).arg(Runplan::binary())).wait().exits(0);
        let masks = run.read("logs/signals.log");
        let masks = masks.lines().map(|line| u64::from_str_radix(&line["SigBlk:\t".len()..], 16).unwrap());
        // Signals 32 and 33 are the C library's own, and it lets no program set them.
        assert_eq!(masks.map(|mask| mask & !(0b11 << 31)).collect::<Vec<_>>(), [0, 0]);
        // The fourth is the folder that `ls` is reading.
        assert_eq!(run.read("logs/descriptors.log"), "0\n1\n2\n3\n");
        assert_eq!(run.read("logs/input.log"), "");
        assert_eq!(run.read("logs/session.log"), "0 0\n");
    }

    #[test]
    fn a_command_starts_where_runplan_did_unless_it_has_a_cwd() {
        let runplan = host();
        runplan.write("here", "top").write("inner/here", "inner");
        let scenario =
            "steps:\n  - {name: a, command: {run: cat here}}\n  - {name: b, command: {run: cat here, cwd: inner}}";
        let run = runplan.scenario(scenario, &[]).exits(0);
        assert_eq!([run.read("logs/a.log"), run.read("logs/b.log")], ["top", "inner"]);
    }

    #[test]
    fn a_command_that_cannot_start_is_an_error_that_says_why() {
        let runplan = host();
        runplan.write("plain.sh", "true").write("windows.sh", "#!/bin/sh\r\ntrue\r\n");
        fs::set_permissions(runplan.path("windows.sh"), fs::Permissions::from_mode(0o755)).unwrap();
        for (keys, reason) in [
            ("run: no-such-program", "not found on PATH"),
            ("run: plain.sh", "write ./plain.sh"),
            ("run: ./plain.sh", "not executable"),
            ("run: ./windows.sh", "Windows line ends"),
            ("run: ls, cwd: nowhere", "no such folder"),
        ] {
            runplan.scenario(&format!("steps:\n  - command: {{{keys}}}"), &[]).exits(3).says(reason);
        }
    }

    const SHOW: &str = r#"echo "${CUDA_VISIBLE_DEVICES-unset}""#;

    #[test]
    fn a_child_sees_the_steps_gpus_by_uuid() {
        let visible = |runplan: Runplan, keys, step_keys| {
            job(&runplan, SHOW, keys, step_keys).exits(0).read("logs/job.log").trim().to_owned()
        };
        let two = || Standin::gpus(2).runplan();
        assert_eq!(visible(two(), "", ""), format!("{},{}", Standin::uuid(0), Standin::uuid(1)));
        assert_eq!(visible(two(), "", "devices: [1]"), Standin::uuid(1));
        assert_eq!(visible(two().env("CUDA_VISIBLE_DEVICES", Standin::uuid(1)), "", ""), Standin::uuid(1));
        assert_eq!(visible(two(), "env: {CUDA_VISIBLE_DEVICES: 0}", ""), "0");
        assert_eq!(visible(host(), "", ""), "unset");
        assert_eq!(visible(host().env("CUDA_VISIBLE_DEVICES", "3"), "", ""), "3");
    }

    #[test]
    fn together_each_device_has_its_own_command_log_and_verdict() {
        let script = format!("{SHOW}; touch $INDEX; until [ -e 0 -a -e 1 ]; do sleep 0.05; done; exit $INDEX");
        let keys = "env: {INDEX: '${{ device.index }}'}";
        let run = job(&Standin::gpus(2).runplan(), &script, keys, "per_device: together").exits(1);
        let run = run.has(["job", "gpu0", "exit_code"], "pass", "").has(["job", "gpu1", "exit_code"], "fail", "code 1");
        assert_eq!(run.read("logs/job.gpu1.log").trim(), Standin::uuid(1));
    }

    #[test]
    fn in_turn_one_devices_command_ends_before_the_next_starts() {
        let script = "echo start $NAME >> order; sleep 0.2; echo end $NAME >> order";
        let runplan = Standin::gpus(2).runplan();
        job(&runplan, script, "env: {NAME: '${{ device.index }}'}", "per_device: in_turn").exits(0);
        assert_eq!(runplan.read("order"), "start 0\nend 0\nstart 1\nend 1\n");
    }
}

mod ending {
    use super::*;

    #[test]
    fn a_bad_exit_fails_with_the_end_of_the_output_unless_it_is_expected() {
        let run = job(&host(), "echo out of $((2 * 8)) GiB; exit 3", "", "");
        run.exits(1).has(["job", "host", "exit_code"], "fail", "out of 16 GiB");
        job(&host(), "exit 3", "", "expect: [exit_code == 3]").exits(0);
    }

    #[test]
    fn a_death_by_signal_is_named() {
        let run = job(&host(), "kill -KILL $$", "", "").exits(1).has(["job", "host", "exit_code"], "fail", "SIGKILL");
        assert_eq!(run.metric("job", "host", "exit_code"), Some(137.0));
    }

    #[test]
    fn a_script_that_signals_its_own_group_does_not_reach_runplan() {
        job(&host(), "trap '' TERM; kill 0; sleep 0.2", "", "").exits(0);
    }

    #[test]
    fn a_leftover_that_holds_the_pipe_is_stopped_and_mentioned() {
        let script = "sleep 600 & until [ $(< /proc/$!/comm) = sleep ]; do :; done; echo done";
        let run = job(&host(), script, "grace: 10m", "").exits(0).says("left running: sleep (PID").leaves_no_process();
        assert_eq!(run.read("logs/job.log"), "done\n");
    }

    #[test]
    fn a_timeout_leaves_no_restarted_worker_for_the_next_step() {
        let scenario = r#"
steps:
  - name: job
    timeout: 2s
    command:
      grace: 500ms
      shell: |
        trap '' TERM
        while true; do setsid --wait bash -c 'echo $$ >> workers; sleep 0.3' || true; done &
        while true; do setsid --wait bash -c 'echo $$ >> workers; exec sleep 600' || true; done
  - name: next
    command:
      shell: for pid in $(cat workers); do if [ -e /proc/$pid ]; then exit 1; fi; done
"#;
        let run = host().scenario(scenario, &[]).exits(1).says("timed out after 2s").leaves_no_process();
        run.has(["next", "host", "exit_code"], "pass", "");
    }

    #[test]
    fn a_timeout_fails_even_if_the_command_then_exits_0() {
        job(&host(), "trap 'exit 0' TERM; sleep 600 & wait", "", "timeout: 500ms").exits(1).says("timed out");
    }
}

mod background {
    use super::*;

    fn with_steps(script: &str, keys: &str, later: &[&str]) -> Finished {
        let later: String = later.iter().map(|step| format!("  - {step}\n")).collect();
        host().scenario(&(job_yaml(script, &format!("background: true, {keys}"), "") + &later), &[])
    }

    #[test]
    fn ready_matches_a_progress_bar_at_once_and_its_value_is_read_once() {
        let script = r"printf '\rstep 1 loss=2.0'; until [ -e go ]; do sleep 0.05; done; printf '5\r'";
        let keys = format!("ready: 'step 1 ', {LOSS}");
        let run = with_steps(script, &keys, &["command: {run: touch go}", "wait: job"]).exits(0);
        assert_eq!(["loss.count", "loss.last"].map(|name| run.metric("job", "host", name)), [Some(1.0), Some(2.05)]);
    }

    #[test]
    fn the_next_step_starts_only_after_ready_and_the_runs_end_stops_the_command() {
        let run = with_steps("sleep 0.5; touch up; echo up; sleep 600", "ready: ^up$", &["command: {run: ls up}"]);
        run.exits(0).has(["job", "host", "ready"], "pass", "").leaves_no_process();
    }

    #[test]
    fn ending_or_timing_out_before_ready_fails() {
        with_steps("echo nearly", "ready: up", &[]).exits(1).has(["job", "host", "ready"], "fail", "nearly");
        let run = job(&host(), "sleep 600", "background: true, ready: up", "timeout: 300ms");
        run.exits(1).says("no line matched `up`").leaves_no_process();
    }

    #[test]
    fn wait_lets_the_command_finish_and_judges_it() {
        let run =
            with_steps("sleep 0.3; touch over; exit 4", "", &["wait: job", "{name: next, command: {run: ls over}}"]);
        run.exits(1).has(["job", "host", "exit_code"], "fail", "code 4").has(["next", "host", "exit_code"], "pass", "");
    }

    #[test]
    fn dying_before_the_stop_fails() {
        let gone = "command: {shell: 'while [ -e /proc/$(< pid) ]; do sleep 0.05; done'}";
        let run = with_steps("echo $$ > pid; echo up; exit 5", "ready: up", &[gone, "stop: job"]);
        run.exits(1).has(["job", "host", "exit_code"], "fail", "code 5");
    }

    /// A process that notes each TERM in `terms`, and ends a little after the first.
    const LISTENER: &str = r#"
        listen() {
            trap "echo $1 >> terms; asked=1" TERM
            touch $1
            until [ -v asked ]; do sleep 0.05 || true; done
            sleep 0.5
        }
        export -f listen
    "#;

    fn terms(script: &str) -> Vec<String> {
        let run = with_steps(&format!("{LISTENER}{script}"), "ready: ^up$, grace: 10m", &["stop: job"]);
        let terms = run.exits(0).leaves_no_process().runplan.read("terms");
        let mut terms: Vec<_> = terms.lines().map(String::from).collect();
        terms.sort();
        terms
    }

    #[test]
    fn stop_sends_one_term_to_every_descendant() {
        let script = "
            listen child &
            setsid bash -c 'listen session' &
            (bash -c 'listen orphan' &)
            listen stopped &
            until [ -e child -a -e session -a -e orphan -a -e stopped ]; do sleep 0.05; done
            kill -STOP $!
            (until [ -e top ]; do sleep 0.05; done; echo up) &
            listen top";
        assert_eq!(terms(script), ["child", "orphan", "session", "stopped", "top"]);
    }

    #[test]
    fn a_worker_that_is_started_during_the_grace_is_stopped_too() {
        for start in ["setsid --wait sleep 600 || echo stopped >> terms", "sleep 600 & echo stopped >> terms"] {
            assert_eq!(terms(&format!("trap '{start}; exit' TERM; sleep 600 & echo up; wait")), ["stopped"]);
        }
    }

    #[test]
    fn what_a_command_runs_to_clean_up_gets_the_grace() {
        assert_eq!(terms("trap 'sleep 1 && echo saved >> terms; exit' TERM; sleep 600 & echo up; wait"), ["saved"]);
    }

    #[test]
    fn a_command_that_ignores_term_is_killed_and_still_passes() {
        with_steps("trap '' TERM; echo up; sleep 600", "ready: up, grace: 200ms", &["stop: job"])
            .exits(0)
            .leaves_no_process();
    }
}

pub mod detached {
    use super::*;

    /// Prints, then prints again and ends once the file `go` exists or its folder is gone.
    pub const SERVER: &str =
        r#"echo loss=3; echo up; while [ -e "$PWD/scenario.yaml" -a ! -e go ]; do sleep 0.05; done; echo after"#;
    pub const KEYS: &str = "detach: job.pid, ready: ^up$";

    /// Asserts that the `SERVER` is alive under the PID in its file and still writes its log, then ends it.
    pub fn finish_server(run: Finished) {
        let pid: i32 = run.runplan.read("job.pid").trim().parse().unwrap();
        assert!(run.runplan.processes().iter().any(|(alive, _)| *alive == pid), "{pid} is gone");
        run.runplan.write("go", "");
        crate::support::wait_until("the last line", || run.read("logs/job.log") == "loss=3\nup\nafter\n");
        run.leaves_no_process();
    }

    #[test]
    fn it_outlives_the_run_with_its_log_and_pid_file() {
        let run = job(&host(), SERVER, &format!("{KEYS}, {LOSS}"), "expect: [loss.last == 3]");
        let run = run.exits(0).has(["job", "host", "alive"], "pass", "");
        assert_eq!(fs::metadata(run.runplan.path("out/logs/job.log")).unwrap().permissions().mode() & 0o777, 0o600);
        finish_server(run);
    }

    #[test]
    fn a_pid_file_of_a_live_process_is_refused_and_a_stale_one_is_replaced() {
        let runplan = host();
        runplan.write("job.pid", "999999999\n");
        let first = job(&runplan, SERVER, KEYS, "").exits(0);
        runplan.run(&["scenario.yaml", "--out", "second"]).exits(3).says("still running");
        finish_server(first);
    }

    #[test]
    fn a_file_that_holds_something_else_is_not_overwritten() {
        let runplan = host();
        runplan.write("job.pid", "import torch");
        job(&runplan, SERVER, KEYS, "").exits(3).says("holds something else").leaves_no_process();
        assert_eq!(runplan.read("job.pid"), "import torch");
    }

    #[test]
    fn ending_before_the_run_does_fails_and_leaves_no_pid_file() {
        let scenario = job_yaml("echo up; echo gave $((1 + 1)) tries", KEYS, "")
            + "  - command: {shell: 'while [ -e job.pid ]; do sleep 0.05; done'}";
        host().scenario(&scenario, &[]).exits(1).has(["job", "host", "alive"], "fail", "gave 2 tries");
    }

    #[test]
    fn it_can_be_stopped_but_not_waited_for() {
        let run = host().scenario(&(job_yaml(SERVER, KEYS, "") + "  - stop: job"), &[]).exits(0).leaves_no_process();
        assert!(!run.runplan.path("job.pid").exists());
        host().scenario(&(job_yaml(SERVER, KEYS, "") + "  - wait: job"), &[]).exits(2).says("background: true");
    }

    #[test]
    fn one_that_is_never_ready_is_stopped() {
        let run = job(&host(), SERVER, "detach: job.pid, ready: never", "timeout: 300ms").exits(1).leaves_no_process();
        assert!(!run.runplan.path("job.pid").exists());
    }
}
