//! What a run shows in a log and on a terminal, and that no reader can hold it up.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::{FromRawFd, OwnedFd};
use std::ptr;
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};

use rustix::fs::{OFlags, fcntl_setfl};
use rustix::process::Signal;

use crate::support::{Runplan, Standin, Started, wait_until};

const BURN: &str = "
name: acceptance
steps:
  - name: burn
    matmul: {dtype: fp32, size: 64, duration: 300ms}
    interval: 50ms
    expect:
      - temperature_c.max < 88
      - {check: tflops.mean > 0, when: device.name == 'other'}
    warn:
      - power_w.max < 10
";
const LONG_BURN: &str = "steps:\n  - {name: burn, interval: 50ms, matmul: {dtype: fp32, size: 64, duration: 1h}}\n";

fn line_with<'a>(screen: &'a str, parts: &[&str]) -> Option<&'a str> {
    screen.lines().find(|line| parts.iter().all(|part| line.contains(part)))
}

#[track_caller]
fn assert_line(screen: &str, parts: &[&str]) {
    assert!(line_with(screen, parts).is_some(), "no line with {parts:?} in:\n{screen}");
}

#[test]
fn the_last_screen_says_what_failed_where_why_and_what_to_do() {
    let run = Standin::gpus(2).set("gpu1 temperature_c=95").runplan().scenario(BURN, &[]).exits(1);
    for parts in [
        &["acceptance on ", "driver 580"][..],
        &["gpu0 gpu1: NVIDIA H100"],
        &["warn", "burn", "gpu0", "TFLOPS", " W", " °C"],
        &["FAIL", "burn", "gpu1", "95 °C"],
        &["FAIL   temperature_c.max < 88"],
        &["burn on gpu1: measured 95, limit 88"],
        &["scenario.yaml:8:9", "- temperature_c.max < 88"],
        &["Likely cause: cooling"],
        &["Next step:", "Check the fans"],
        &["warn   power_w.max < 10"],
        &["skip   tflops.mean > 0", "device.name == 'other'"],
        &["FAIL: 1 check failed on gpu1", "2 warned"],
        &["Suspect:", "gpu1: cooling"],
        &["Not tested:"],
        &["out/report.html"],
    ] {
        assert_line(&run.stdout, parts);
    }
    assert!(!run.stdout.contains(['\x1b', '\r']));
}

#[test]
fn a_pass_on_the_cpu_says_what_was_verified_and_that_no_gpu_was() {
    let scenario = "backend: auto\nsteps:\n  - matmul: {size: 64, duration: 100ms}\n";
    let run = Standin::no_nvidia().runplan().scenario(scenario, &[]).exits(0).says("PASS: ").says("No GPU was tested");
    assert_line(&run.stdout, &["pass", "matmul", "cpu0", "no mismatch in"]);
}

#[test]
fn many_gpus_share_a_line_and_the_odd_one_has_its_own() {
    let standin = Standin::gpus(8).set("gpu3 temperature_c=95").set("gpu6 temperature_c=70");
    let run = standin.runplan().scenario(&BURN.replace("< 10", "< 1000"), &[]).exits(1);
    assert_line(&run.stdout, &["gpu0-7: NVIDIA H100"]);
    assert_line(&run.stdout, &["pass", "burn", "gpu0-2,4-7", "–70 °C", "no mismatch in"]);
    assert_line(&run.stdout, &["FAIL", "burn", "gpu3", "95 °C"]);
    assert_eq!(run.stdout.lines().filter(|line| line.contains("TFLOPS") && !line.starts_with("...")).count(), 2);
}

#[test]
fn skips_take_a_line_for_each_reason_and_an_unknown_peak_stands_by_the_verdict() {
    let scenario = "
steps:
  - repeat: 3
    matmul: {dtype: fp32, size: 64, duration: 50ms}
    expect:
      - tflops.mean >= 0.5 * peers.tflops.mean
      - {check: tflops.mean >= 0.001 * device.peak.tflops, when: device.peak.known}
";
    let standin = Standin::gpus(1).set("xid=unsupported");
    let known = standin.runplan().scenario(scenario, &[]).exits(0).says("3 checks need a second GPU of this model");
    assert_line(&known.stdout, &["skip", "not supported", "no Xid"]);
    assert!(known.stdout.matches("skip  ").count() == 2 && !known.stdout.contains("peak"), "{}", known.stdout);
    let unknown = standin.set("name=NVIDIA Z1").set("compute_capability=11.0").runplan().scenario(scenario, &[]);
    assert_line(&unknown.stdout, &["skip", "matmul#1 on gpu0", "the rated peak is not known"]);
    assert!(unknown.exits(0).says("A slow GPU could pass").read("report.html").contains("A slow GPU could pass"));
}

#[test]
fn a_lost_gpu_is_told_once_and_not_for_each_check_that_it_prevents() {
    let run = Standin::gpus(2).set("gpu1 lost=1 @cublasLtMatmul#3").runplan().scenario(BURN, &[]).exits(1);
    assert!(run.stdout.contains("FAIL   responding") && !run.stdout.contains("ERROR  "), "{}", run.stdout);
    assert_eq!(run.says("could not be made on gpu1").check("burn", "gpu1", "temperature_c")["status"], "error");
}

#[test]
fn a_command_takes_one_line() {
    let scenario = "backend: auto\nsteps:\n  - monitor: {duration: 50ms}\n  - {name: job, command: {run: 'true'}}\n";
    for standin in [Standin::no_nvidia(), Standin::gpus(1)] {
        let run = standin.runplan().scenario(scenario, &[]).exits(0);
        assert_line(&run.stdout, &["pass", "job", "exit 0"]);
        assert_eq!(run.stdout.matches(" job ").count(), 1, "{}", run.stdout);
    }
}

#[test]
fn the_wrong_model_is_told_as_found_and_wanted() {
    let run = Standin::gpus(4).runplan().scenario("requires: {model: A40}\nsteps: [health: ]\n", &[]);
    run.exits(1).says("  gpu0-3: found NVIDIA H100 80GB HBM3, wanted A40");
}

#[test]
fn a_self_test_counts_what_it_caught_and_shows_no_speed() {
    let args = ["selftest", "--rounds", "2", "--only", "matmul-fp32", "--out", "out"];
    let run = Standin::gpus(1).runplan().run(&args).exits(0).says("caught 2 of 2: a NaN");
    assert_line(&run.stdout, &["PASS: ", "caught 12 of 12 planted faults"]);
    assert!(!run.stdout.contains("TFLOPS") && !run.stdout.contains("no Xid"), "{}", run.stdout);
}

#[test]
fn checks_that_share_a_message_share_one_finding() {
    let scenario = "steps:\n  - {repeat: 3, command: {run: no-such-program}}\n";
    let run = Standin::no_nvidia().runplan().scenario(scenario, &[]).exits(3);
    assert_eq!(run.stdout.matches("Next step:").count(), 1, "{}", run.stdout);
    assert_line(&run.stdout, &["command#1, command#2, command#3"]);
}

#[test]
fn a_commands_output_gives_no_order_to_a_terminal_or_a_ci_runner() {
    let scenario = r"
steps:
  - command:
      shell: printf '\033]0;title\007\033[2Jgone\n::error::forged\n'; exit 1
";
    let run = Standin::no_nvidia().runplan().scenario(scenario, &[]).exits(1).says("| ::error::forged");
    assert!(!run.stdout.contains(['\x1b', '\x07']) && !run.stdout.lines().any(|line| line.trim().starts_with("::")));
}

#[test]
fn a_detached_command_comes_with_how_to_follow_and_stop_it() {
    let scenario = "steps:\n  - {name: my job, command: {shell: 'while [ -e scenario.yaml ]; do sleep 0.1; done', detach: job.pid}}\n";
    let run = Standin::no_nvidia().runplan().scenario(scenario, &[]).exits(0).says("tail -f 'out/logs/my job.log'");
    assert_line(&run.stdout, &["Stop it:", &format!("kill {}", run.runplan.read("job.pid").trim())]);
    std::fs::remove_file(run.runplan.path("scenario.yaml")).unwrap();
    run.leaves_no_process();
}

#[test]
fn a_log_gets_a_sign_of_life_during_a_long_step() {
    let started = Standin::gpus(1).runplan().start_scenario(LONG_BURN, &[]);
    started.wait_for("stdout", " left; ");
    started.signal(Signal::INT);
    let run = started.wait().exits(130).says("INTERRUPTED");
    assert_line(&run.stdout, &["...", "burn", "gpu0", "0%", "TFLOPS"]);
}

#[test]
fn a_closed_or_blocked_console_changes_neither_the_run_nor_its_exit() {
    for (program, code) in [("'true'", 0), ("'false'", 1)] {
        for closed in [true, false] {
            let runplan = Standin::no_nvidia().runplan();
            runplan.write("scenario.yaml", format!("steps:\n  - {{repeat: 3, command: {{run: {program}}}}}\n"));
            let (reader, mut writer) = io::pipe().unwrap();
            fcntl_setfl(&writer, OFlags::NONBLOCK).unwrap();
            while writer.write(&[b'x'; 4096]).is_ok() {}
            fcntl_setfl(&writer, OFlags::empty()).unwrap();
            let _unread = (!closed).then_some(reader);
            let mut command = runplan.program(Runplan::binary());
            command.args(["scenario.yaml", "--out", "out"]).stdout(writer.try_clone().unwrap()).stderr(writer);
            let run = runplan.spawn(&mut command).wait().exits(code);
            assert_eq!(
                (run.junit_is_green(), run.check("command#3", "host", "exit_code")["limit"].as_str()),
                (code == 0, "0")
            );
        }
    }
}

/// A run whose output is a terminal, and all that it has written there.
struct Terminal {
    started: Started,
    written: Arc<Mutex<Vec<u8>>>,
    reader: JoinHandle<()>,
}

impl Terminal {
    fn start(runplan: &Runplan, scenario: &str, columns: u16) -> Self {
        let (mut master, mut slave) = (0, 0);
        let size = libc::winsize { ws_row: 24, ws_col: columns, ws_xpixel: 0, ws_ypixel: 0 };
        // SAFETY: every pointer is valid or null, and on success the two descriptors are new and ours.
        let (master, slave) = unsafe {
            assert_eq!(libc::openpty(&mut master, &mut slave, ptr::null_mut(), ptr::null(), &size), 0);
            (OwnedFd::from_raw_fd(master), OwnedFd::from_raw_fd(slave))
        };
        // Copies close on exec, which keeps the terminal from the runs of other tests.
        let (mut master, slave) = (File::from(master.try_clone().unwrap()), { slave }.try_clone().unwrap());
        let mut command = runplan.write("scenario.yaml", scenario).program(Runplan::binary());
        command.args(["scenario.yaml", "--out", "out"]).env("TERM", "xterm").stdout(slave);
        let written = Arc::new(Mutex::new(Vec::new()));
        let sink = written.clone();
        let reader = thread::spawn(move || {
            let mut buffer = [0; 4096];
            while let Ok(length @ 1..) = master.read(&mut buffer) {
                sink.lock().unwrap().extend(&buffer[..length]);
                if sink.lock().unwrap().windows(11).any(|text| text == b"report.html") {
                    break;
                }
            }
        });
        Self { started: runplan.spawn(&mut command), written, reader }
    }

    fn wait_for_line(&self, parts: &[&str]) {
        let shown = || line_with(&String::from_utf8_lossy(&self.written.lock().unwrap()), parts).is_some();
        wait_until(&format!("a line with {parts:?}"), shown);
    }

    fn finish(self, code: i32) -> String {
        self.started.wait().exits(code);
        self.reader.join().unwrap();
        String::from_utf8(self.written.lock().unwrap().clone()).unwrap()
    }
}

/// What stays on a terminal, which understands only how runplan erases its live lines.
fn screen(written: &str) -> String {
    let erase = regex::Regex::new(r"\r\x1b\[(\d+)A\x1b\[J").unwrap();
    let mut lines = Vec::new();
    let erasures = erase.captures_iter(written).map(|found| found[1].parse().unwrap()).chain([0]);
    for (text, erased) in erase.split(written).zip(erasures) {
        lines.extend(text.lines());
        lines.truncate(lines.len() - erased);
    }
    ::console::strip_ansi_codes(&lines.join("\n")).into()
}

#[test]
fn a_terminal_has_a_live_line_for_each_device_until_the_step_ends() {
    let terminal = Terminal::start(&Standin::gpus(2).runplan().env("CLICOLOR_FORCE", "1"), LONG_BURN, 120);
    for device in ["gpu0", "gpu1"] {
        terminal.wait_for_line(&["burn", device, "─────", " left", "TFLOPS", " W", " °C"]);
    }
    terminal.started.signal(Signal::INT);
    let written = terminal.finish(130);
    let screen = screen(&written);
    assert!(written.contains("\x1b[36m") && !screen.contains("─"), "{screen}");
    assert_line(&screen, &["gpu0 gpu1: NVIDIA H100"]);
    assert_line(&screen, &["INTERRUPTED"]);
}

#[test]
fn a_narrow_terminal_gets_short_lines_and_no_color_means_none() {
    let runplan = Standin::gpus(2).set("gpu1 temperature_c=95").runplan().env("NO_COLOR", "1");
    let written = Terminal::start(&runplan, BURN, 40).finish(1);
    assert!(!regex::Regex::new(r"\x1b\[[\d;]*m").unwrap().is_match(&written));
    for line in written.lines().map(|line| ::console::strip_ansi_codes(line).replace('\r', "")) {
        assert!(line.chars().count() <= 40, "too long: {line}");
    }
    assert_line(&screen(&written), &["Likely cause:"]);
}
