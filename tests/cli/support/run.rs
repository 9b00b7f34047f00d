//! One scratch folder, and runs of the binary in it.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal};
use tempfile::TempDir;

/// Only a hang lasts this long. No test measures speed.
const PATIENCE: Duration = Duration::from_secs(180);

/// Every process of a run inherits this variable, which is how strays are found.
const MARK: &str = "RUNPLAN_TEST_FOLDER";

pub type Row = BTreeMap<String, String>;

#[derive(Clone)]
pub struct Runplan {
    dir: Arc<TempDir>,
    env: Vec<(OsString, OsString)>,
}

impl Runplan {
    pub fn new() -> Self {
        Self { dir: Arc::new(TempDir::new().unwrap()), env: Vec::new() }
    }

    pub fn env(mut self, name: impl Into<OsString>, value: impl Into<OsString>) -> Self {
        self.env.push((name.into(), value.into()));
        self
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> &Self {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), content).unwrap();
        self
    }

    /// A file in the scratch folder, or nothing if it is not there yet.
    pub fn read(&self, name: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.path(name)).unwrap_or_default()).into_owned()
    }

    /// Any program, with the scratch folder and environment that the binary gets.
    pub fn program(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.current_dir(self.dir.path()).env(MARK, self.dir.path()).stdin(Stdio::null());
        command.env_remove("CUDA_VISIBLE_DEVICES").env_remove("GITHUB_STEP_SUMMARY").envs(self.env.clone());
        command.stdout(File::create(self.path("stdout")).unwrap()).stderr(File::create(self.path("stderr")).unwrap());
        command
    }

    /// The binary under test. `RUNPLAN_BINARY` names another build of it.
    pub fn binary() -> PathBuf {
        std::env::var_os("RUNPLAN_BINARY").map_or_else(|| env!("CARGO_BIN_EXE_runplan").into(), PathBuf::from)
    }

    pub fn spawn(&self, command: &mut Command) -> Started {
        Started { runplan: self.clone(), child: command.spawn().unwrap() }
    }

    pub fn start(&self, args: &[&str]) -> Started {
        self.spawn(self.program(Self::binary()).args(args))
    }

    pub fn run(&self, args: &[&str]) -> Finished {
        self.start(args).wait()
    }

    /// Starts `yaml` as `scenario.yaml`, with its results in `out/`.
    pub fn start_scenario(&self, yaml: &str, args: &[&str]) -> Started {
        self.write("scenario.yaml", yaml).start(&[&["scenario.yaml", "--out", "out"], args].concat())
    }

    pub fn scenario(&self, yaml: &str, args: &[&str]) -> Finished {
        self.start_scenario(yaml, args).wait()
    }

    /// The live processes that came from runs in this folder, with their command lines.
    pub fn processes(&self) -> Vec<(i32, String)> {
        let ours = |process: &procfs::process::Process| {
            process
                .environ()
                .is_ok_and(|env| env.get(OsStr::new(MARK)).is_some_and(|dir| Path::new(dir) == self.dir.path()))
        };
        let all = procfs::process::all_processes().unwrap().flatten();
        all.filter(ours).map(|process| (process.pid, process.cmdline().unwrap_or_default().join(" "))).collect()
    }
}

pub struct Started {
    runplan: Runplan,
    child: Child,
}

impl Started {
    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn signal(&self, signal: Signal) {
        rustix::process::kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    /// Waits until a file in the scratch folder, such as `out/journal.jsonl`, holds `text`.
    pub fn wait_for(&self, file: &str, text: &str) {
        wait_until(&format!("`{text}` in {file}"), || self.runplan.read(file).contains(text));
    }

    pub fn wait(mut self) -> Finished {
        wait_until("runplan to exit", || self.child.try_wait().unwrap().is_some());
        let status = self.child.wait().unwrap();
        Finished {
            code: status.code().or(status.signal().map(|signal| -signal)).unwrap(),
            stdout: self.runplan.read("stdout"),
            stderr: self.runplan.read("stderr"),
            runplan: self.runplan.clone(),
        }
    }
}

impl Drop for Started {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

pub struct Finished {
    /// The exit code, or minus the signal that killed it.
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
    pub runplan: Runplan,
}

impl Finished {
    #[track_caller]
    pub fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, code, "\n{}{}{}", self.stdout, self.stderr, self.read("checks.csv"));
        self
    }

    /// Asserts that one of the two output streams holds `text`.
    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        assert!(
            self.stdout.contains(text) || self.stderr.contains(text),
            "no `{text}` in:\n{}{}",
            self.stdout,
            self.stderr
        );
        self
    }

    #[track_caller]
    pub fn leaves_no_process(self) -> Self {
        let limit = Instant::now() + Duration::from_secs(20);
        while let strays @ [_, ..] = &self.runplan.processes()[..] {
            assert!(Instant::now() < limit, "still running: {strays:?}");
            std::thread::sleep(Duration::from_millis(20));
        }
        self
    }

    /// A file in `out/`.
    pub fn read(&self, name: &str) -> String {
        self.runplan.read(&format!("out/{name}"))
    }

    pub fn journal(&self) -> Vec<serde_json::Value> {
        self.read("journal.jsonl").lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    pub fn csv(&self, name: &str) -> Vec<Row> {
        csv::Reader::from_reader(self.read(name).as_bytes()).deserialize().map(Result::unwrap).collect()
    }

    /// The first row of `checks.csv` for this step and device whose check holds `check`.
    #[track_caller]
    pub fn check(&self, step: &str, device: &str, check: &str) -> Row {
        let wanted = |row: &Row| row["step"] == step && row["device"] == device && row["check"].contains(check);
        let row = self.csv("checks.csv").into_iter().find(wanted);
        row.unwrap_or_else(|| panic!("no check `{check}` on {step} {device} in:\n{}", self.read("checks.csv")))
    }

    /// Asserts a check's status, and that its message holds `message`.
    #[track_caller]
    pub fn has(self, [step, device, check]: [&str; 3], status: &str, message: &str) -> Self {
        let row = self.check(step, device, check);
        assert!(
            row["status"] == status && row["message"].contains(message),
            "wanted {status} `{message}`, got {row:?}"
        );
        self
    }

    pub fn metric(&self, step: &str, device: &str, metric: &str) -> Option<f64> {
        let wanted = |row: &Row| row["step"] == step && row["device"] == device && row["metric"] == metric;
        self.csv("metrics.csv").into_iter().find(wanted).map(|row| row["value"].parse().unwrap())
    }

    /// Whether `junit.xml`, which must be well-formed, has no failure and no error.
    pub fn junit_is_green(&self) -> bool {
        let text = self.read("junit.xml");
        let document = roxmltree::Document::parse(&text).unwrap();
        !document.descendants().any(|node| ["failure", "error"].contains(&node.tag_name().name()))
    }
}

#[track_caller]
pub fn wait_until(what: &str, mut done: impl FnMut() -> bool) {
    let limit = Instant::now() + PATIENCE;
    while !done() {
        assert!(Instant::now() < limit, "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}
