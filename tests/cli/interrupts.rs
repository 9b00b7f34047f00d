//! INT, TERM and HUP to the executor, and every signal to each kind of child.

use std::os::unix::process::CommandExt;

use rustix::process::{Pid, Signal, kill_process, kill_process_group};

use crate::commands::{detached, job_yaml};
use crate::support::{Runplan, Standin, Started, wait_until};

const INTERRUPTS: [Signal; 3] = [Signal::INT, Signal::TERM, Signal::HUP];
const SIGNALS: [Signal; 4] = [Signal::INT, Signal::TERM, Signal::HUP, Signal::KILL];

/// Starts a scenario as a shell with job control does: in a group of its own, with `action` for
/// each interrupt, whatever this test inherited.
fn start_with(runplan: &Runplan, action: &str, yaml: &str) -> Started {
    runplan.write("scenario.yaml", yaml);
    let mut command = runplan.program("env");
    command.arg(format!("--{action}-signal=INT,TERM,HUP")).arg(Runplan::binary());
    runplan.spawn(command.args(["scenario.yaml", "--out", "out"]).process_group(0))
}

fn start(runplan: &Runplan, yaml: &str) -> Started {
    start_with(runplan, "default", yaml)
}

/// As a terminal does.
fn signal_group(started: &Started, signal: Signal) {
    kill_process_group(Pid::from_raw(started.pid() as i32).unwrap(), signal).unwrap();
}

/// Signals the child of this run that `ps` shows with `label`.
fn signal_child(runplan: &Runplan, label: &str, signal: Signal) {
    let children = runplan.processes().into_iter().filter(|(_, line)| *line == format!("runplan --worker {label}"));
    let [(pid, _)] = children.collect::<Vec<_>>()[..] else { panic!("not one {label}: {:?}", runplan.processes()) };
    kill_process(Pid::from_raw(pid).unwrap(), signal).unwrap();
}

fn name(signal: Signal) -> &'static str {
    signal_hook::low_level::signal_name(signal.as_raw()).unwrap()
}

mod executor {
    use super::*;

    const SAVER: &str = r#"
steps:
  - {name: before, command: {run: "true"}}
  - name: job
    command:
      grace: 10m
      shell: |
        for signal in INT TERM HUP; do trap "echo $signal >> signals" $signal; done
        sleep 600 & echo up; wait || true
        until [ -e go ]; do sleep 0.05; done
        sleep 0.3; touch saved
  - {name: later, command: {run: touch later}}
finally:
  - {name: tidy, command: {run: ls saved}}
"#;

    #[test]
    fn an_interrupt_gives_the_child_one_signal_and_its_grace_then_runs_finally() {
        for signal in INTERRUPTS {
            let runplan = Standin::gpus(2).runplan();
            let started = start(&runplan, SAVER);
            started.wait_for("out/logs/job.log", "up");
            signal_group(&started, signal);
            runplan.write("go", "");
            let run = started.wait().exits(128 + signal.as_raw()).says(name(signal)).leaves_no_process();
            assert_eq!(runplan.read("signals"), "TERM\n");
            assert!(!run.junit_is_green() && !runplan.path("later").exists() && !run.read("result.json").is_empty());
            run.has(["before", "host", "exit_code"], "pass", "").has(["tidy", "host", "exit_code"], "pass", "");
        }
    }

    #[test]
    fn a_second_interrupt_ends_it_all_at_once() {
        let runplan = Standin::no_nvidia().runplan();
        let started = start(&runplan, SAVER);
        started.wait_for("out/logs/job.log", "up");
        signal_group(&started, Signal::INT);
        started.wait_for("signals", "TERM");
        // Two signals at nearly the same moment count as one.
        std::thread::sleep(std::time::Duration::from_millis(500));
        signal_group(&started, Signal::INT);
        let run = started.wait().exits(130).leaves_no_process().has(["tidy", "host", ""], "skip", "interrupted");
        assert!(!run.junit_is_green());
    }

    #[test]
    fn an_interrupt_ends_a_burn_and_a_background_command_with_reports() {
        let scenario = job_yaml("echo up; sleep 600", "background: true, ready: up", "")
            + "  - {name: burn, matmul: {dtype: fp32, size: 64, duration: 10m}}\nbackend: cpu";
        for signal in INTERRUPTS {
            let started = start(&Standin::no_nvidia().runplan(), &scenario);
            started.wait_for("out/journal.jsonl", r#""metric":"tflops""#);
            signal_group(&started, signal);
            let run = started.wait().exits(128 + signal.as_raw()).leaves_no_process();
            assert!(!run.junit_is_green() && run.metric("burn", "cpu0", "tflops.mean").is_some());
            assert!(run.csv("checks.csv").iter().all(|row| row["status"] != "fail"), "{}", run.read("checks.csv"));
        }
    }

    #[test]
    fn an_interrupt_is_the_normal_end_of_a_step_that_runs_forever() {
        let scenario = "steps:\n  - {name: watch, monitor: {duration: forever}, expect: [temperature_c.max < 88]}";
        let started = start(&Standin::gpus(2).runplan(), scenario);
        for device in ["gpu0", "gpu1"] {
            started.wait_for("out/telemetry.csv", device);
        }
        signal_group(&started, Signal::INT);
        assert!(started.wait().exits(0).leaves_no_process().junit_is_green());
    }

    #[test]
    fn under_nohup_a_closing_terminal_changes_nothing() {
        let runplan = Standin::gpus(1).runplan();
        let started =
            start_with(&runplan, "ignore", &job_yaml("echo up; until [ -e go ]; do sleep 0.05; done", "", ""));
        started.wait_for("out/logs/job.log", "up");
        signal_group(&started, Signal::HUP);
        signal_child(&runplan, "keeper", Signal::HUP);
        signal_child(&runplan, "sampler:gpu0", Signal::HUP);
        runplan.write("go", "");
        started.wait().exits(0);
    }

    #[test]
    fn a_detached_command_outlives_any_end_of_the_executor() {
        for signal in SIGNALS {
            let runplan = Standin::no_nvidia().runplan();
            let scenario = job_yaml(detached::SERVER, detached::KEYS, "")
                + "  - {name: next, command: {shell: 'echo up; sleep 600'}}";
            let started = start(&runplan, &scenario);
            started.wait_for("out/logs/next.log", "up");
            signal_group(&started, signal);
            let run = started.wait();
            wait_until("the keepers to go", || runplan.processes().iter().all(|(_, line)| !line.contains("--worker")));
            detached::finish_server(run);
        }
    }
}

mod children {
    use super::*;

    #[test]
    fn a_keeper_that_is_signalled_leaves_no_descendant_for_the_next_step_and_no_pass() {
        let script = "trap 'exit 0' TERM; setsid sleep 600 & echo $$ $! > pids; echo up; wait";
        let scenario = job_yaml(script, "grace: 1s", "")
            + "  - {name: next, command: {shell: 'for pid in $(< pids); do [ ! -e /proc/$pid ]; done'}}";
        for signal in SIGNALS {
            let runplan = Standin::gpus(1).runplan();
            let started = start(&runplan, &scenario);
            started.wait_for("out/logs/job.log", "up");
            signal_child(&runplan, "keeper", signal);
            let run = started.wait().exits(3).says("keeper").says(name(signal)).leaves_no_process();
            run.has(["next", "host", "exit_code"], "pass", "");
        }
    }

    #[test]
    fn a_detached_command_outlives_any_signal_to_its_keeper() {
        for signal in SIGNALS {
            let runplan = Standin::no_nvidia().runplan();
            let started = start(&runplan, &(job_yaml(detached::SERVER, detached::KEYS, "") + "  - sleep: 10m"));
            started.wait_for("out/logs/job.log", "up");
            started.wait_for("out/journal.jsonl", "logs/job.log");
            signal_child(&runplan, "keeper", signal);
            if signal == Signal::KILL {
                started.wait_for("out/journal.jsonl", "was left running as PID");
            }
            started.signal(Signal::KILL);
            detached::finish_server(started.wait());
        }
    }

    #[test]
    fn a_worker_that_is_signalled_is_an_error_on_its_gpu_alone() {
        let scenario = "steps:\n  - {name: burn, matmul: {dtype: fp32, size: 64, duration: 3s}}";
        for signal in SIGNALS {
            // The worker on gpu1 is held in a call, so it cannot finish before the signal comes.
            let runplan = Standin::gpus(2).set("gpu1 cublasLtMatmul=hang @#3").runplan();
            let started = start(&runplan, scenario);
            wait_until("the call", || !runplan.calls().is_empty());
            signal_child(&runplan, "matmul:gpu1", signal);
            let run = started.wait().exits(3).says("worker on gpu1").says(name(signal)).leaves_no_process();
            run.has(["burn", "gpu0", "mismatches"], "pass", "");
        }
    }

    #[test]
    fn a_sampler_that_is_signalled_is_an_error_on_its_gpu_alone() {
        let step = job_yaml("until [ -e go ]; do sleep 0.05; done", "", "expect: [temperature_c.max < 88]");
        for signal in SIGNALS {
            let runplan = Standin::gpus(2).runplan();
            let started = start(&runplan, &step);
            started.wait_for("out/telemetry.csv", "gpu1");
            signal_child(&runplan, "sampler:gpu1", signal);
            runplan.write("go", "");
            let run = started.wait().exits(3).says("sampler of gpu1").says(name(signal)).leaves_no_process();
            let run = run.has(["job", "host", "exit_code"], "pass", "");
            run.has(["job", "gpu0", "temperature_c"], "pass", "").has(["job", "gpu1", "temperature_c"], "error", "");
        }
    }

    #[test]
    #[ignore = "needs PyTorch's torchrun on PATH"]
    fn no_torchrun_worker_outlives_a_stop_an_interrupt_or_a_kill() {
        const WORKER: &str = "
import signal, time, torch, torch.distributed as group
group.init_process_group('gloo')
if group.get_rank() == 1:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
total = torch.ones(1)
group.all_reduce(total)
print(f'{int(total)} workers\\n', end='', flush=True)
time.sleep(600)
";
        const SCENARIO: &str = "
steps:
  - name: job
    command:
      run: torchrun --nproc-per-node 2 --max-restarts 3 --rdzv-backend c10d --rdzv-endpoint 127.0.0.1:0 --local-addr 127.0.0.1 worker.py
      env: {GLOO_SOCKET_IFNAME: lo}
      background: true
      ready: 2 workers
      grace: 2s
  - command: {shell: 'echo up > next; until [ -e go ]; do sleep 0.05; done'}
  - stop: job
";
        for (signal, code) in [(None, 0), (Some(Signal::INT), 130), (Some(Signal::KILL), -9)] {
            let runplan = Standin::no_nvidia().runplan();
            let started = start(runplan.write("worker.py", WORKER), SCENARIO);
            started.wait_for("next", "up");
            let processes = runplan.processes();
            let with_workers = processes.iter().filter(|(_, line)| line.ends_with("worker.py"));
            assert_eq!(with_workers.count(), 3, "{processes:?}");
            match signal {
                Some(signal) => signal_group(&started, signal),
                None => _ = runplan.write("go", ""),
            }
            started.wait().exits(code).leaves_no_process();
        }
    }
}
