//! Real schedulers on loopback, started by the scripts in `tests/cluster`, and nodes of stand-in GPUs.

use std::fs::{self, Permissions};
use std::io::{BufRead, BufReader, Write};
use std::os::unix::fs::PermissionsExt;
use std::process::{Child, Command, Stdio};

use super::{Finished, Runplan, Standin};

/// Each node waits while a file with its name is in `hold/`, says so in `held/`, and fails if it is called `bad`.
pub const WAITING: &str = r#"
vars: { folder: null, bad: none }
steps:
  - name: work
    command:
      env: { NODE: "${{ run.host }}", FOLDER: "${{ folder }}", BAD: "${{ bad }}" }
      shell: |
        echo "$NODE" >>"$FOLDER/ran"
        while [ -e "$FOLDER/hold/$NODE" ]; do echo "$NODE" >>"$FOLDER/held"; sleep 0.2; done
        [ "$NODE" != "$BAD" ]
"#;

/// A value that a shell, sbatch or the kubelet would each make something else of.
pub const AWKWARD: &str = r#"a "b"; touch pwned $(HOME) $$ `id` %j,'c'"#;
pub const SECRET: &str = "hunter2-\"hunter2\"";

/// Passes only if the two vars arrive as they were given, and its include with them.
pub fn write_echo_scenario(runplan: &Runplan) -> Vec<String> {
    let expected = |text: &str| text.bytes().map(|byte| format!("{byte:02x}")).collect::<String>();
    let steps = format!(
        r#"
steps:
  - name: echo
    command:
      env: {{ WORD: "${{{{ word }}}}", GIVEN: "${{{{ api_token }}}}" }}
      shell: |
        echo "$GIVEN"
        [ "$(printf %s "$WORD$GIVEN" | od -An -v -tx1 | tr -d ' \n')" = {}{} ]
  - name: left_out
    command: {{ run: "false" }}
"#,
        expected(AWKWARD),
        expected(SECRET)
    );
    runplan.write("shared/steps.yaml", steps);
    runplan
        .write("tests/echo.yaml", "vars: { word: none, api_token: none }\nsteps:\n  - include: ../shared/steps.yaml\n");
    let sets = [format!("--set=word={AWKWARD}"), format!("--set=api_token={SECRET}")];
    ["tests/echo.yaml", "--only=echo"].into_iter().map(String::from).chain(sets).collect()
}

/// The options that make `quick` small enough for stand-in GPUs.
pub const SMALL: [&str; 4] = ["--set=size=64", "--set=copy_size=1MiB", "--set=memory_size=1MiB", "--set=link_floor=0"];

/// It stops when this is dropped, or the tests' process ends.
pub struct Cluster {
    script: Child,
    env: Vec<(String, String)>,
}

impl Cluster {
    /// `kind` is a script in `tests/cluster`.
    pub fn start(kind: &str, env: &[(&str, &str)]) -> Self {
        let path = format!("{}/tests/cluster/{kind}", env!("CARGO_MANIFEST_DIR"));
        // It picks its ports at random, and they may be taken.
        for _ in 0..3 {
            let mut command = Command::new(&path);
            command.args(["sh", "-c", "env | grep -E '^(SLURM_CONF|KUBE[A-Z_]*|PATH)='; echo up; cat"]);
            let mut script =
                command.envs(env.iter().copied()).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
            let lines = BufReader::new(script.stdout.take().unwrap()).lines().map(Result::unwrap);
            let env = lines.map_while(|line| line.split_once('=').map(|(name, value)| (name.into(), value.into())));
            let cluster = Self { env: env.collect(), script };
            if !cluster.env.is_empty() {
                return cluster;
            }
        }
        panic!("{path} did not start: .ci/install-clusters installs what it needs");
    }

    pub fn var(&self, name: &str) -> &str {
        &self.env.iter().find(|(known, _)| known == name).unwrap().1
    }

    /// Gives `runplan`'s runs this cluster, and `bin/` in their folder first on PATH.
    pub fn attach(&self, runplan: &Runplan) -> Runplan {
        let path = format!("{}:{}", runplan.path("bin").display(), self.var("PATH"));
        self.env.iter().fold(runplan.clone(), |runplan, (name, value)| runplan.env(name, value)).env("PATH", path)
    }

    /// The output of one of the scheduler's commands, which must succeed.
    #[track_caller]
    pub fn ask(&self, words: &[&str], input: &str) -> String {
        let mut command = Command::new(words[0]);
        command.args(&words[1..]).envs(self.env.clone()).current_dir("/");
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        child.stdin.take().unwrap().write_all(input.as_bytes()).unwrap();
        let output = child.wait_with_output().unwrap();
        assert!(output.status.success(), "{words:?}: {}", String::from_utf8_lossy(&output.stderr));
        String::from_utf8(output.stdout).unwrap().trim().into()
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        drop(self.script.stdin.take());
        let _ = self.script.wait();
    }
}

impl Runplan {
    /// Writes a shell script, and gives its path.
    pub fn script(&self, name: &str, body: &str) -> String {
        self.write(name, format!("#!/bin/sh\n{body}\n"));
        fs::set_permissions(self.path(name), Permissions::from_mode(0o755)).unwrap();
        self.path(name).to_str().unwrap().into()
    }

    /// Writes `node/runplan`: the binary, with `SMALL` after `quick`, on a machine of two stand-in GPUs.
    /// The node whose name is in the variable `node` has the setting that is in `faults/NODE`.
    pub fn node_binary(&self, node: &str) -> String {
        Standin::libraries();
        let (source, tmp) = (env!("CARGO_MANIFEST_DIR"), env!("CARGO_TARGET_TMPDIR"));
        let (faults, binary, small) = (self.path("faults"), Self::binary(), SMALL.join(" "));
        let (faults, binary) = (faults.display(), binary.display());
        let body = format!(
            "export PATH=$PATH:/usr/bin:/bin CARGO_TARGET_DIR='{tmp}/..'\n\
             [ \"$1\" = quick ] && set -- \"$@\" {small}\n\
             exec '{source}/tests/standin/run' 2 \"$(cat '{faults}'/${node} 2>/dev/null)\" -- '{binary}' \"$@\""
        );
        self.script("node/runplan", &body)
    }

    /// `WAITING` as `scenario.yaml`, with these nodes held. Gives the start of a command line.
    pub fn waiting_fleet(&self, held: &[&str]) -> Vec<String> {
        self.write("scenario.yaml", WAITING);
        for node in held {
            self.write(&format!("hold/{node}"), "");
        }
        let folder = format!("--set=folder={}", self.path("").display());
        ["fleet", "scenario.yaml", "--out=out", &folder].map(String::from).into()
    }
}

impl Finished {
    /// Asserts the status of a node of a fleet, and that the line about it holds `message`.
    #[track_caller]
    pub fn node(self, name: &str, status: &str, message: &str) -> Self {
        let result: serde_json::Value = serde_json::from_str(&self.read("result.json")).unwrap();
        let node = result["nodes"].as_array().unwrap().iter().find(|node| node["name"] == name).unwrap();
        assert!(node["status"] == status && node["message"].as_str().unwrap().contains(message), "{node}");
        let is_bad = ["fail", "error"].contains(&status);
        assert_eq!(self.read("failed-nodes.txt").lines().any(|line| line == name), is_bad);
        assert!(!is_bad || !self.junit_is_green());
        self
    }

    /// Asserts that no output and no file in `out/` holds `text`.
    #[track_caller]
    pub fn never_shows(self, text: &str) -> Self {
        let found = Command::new("grep").args(["-rlF", text]).arg(self.runplan.path("out")).output().unwrap();
        assert_eq!(String::from_utf8_lossy(&found.stdout), "");
        assert!(!self.stdout.contains(text) && !self.stderr.contains(text), "{}{}", self.stdout, self.stderr);
        self
    }
}

/// Joins the parts of a command line.
pub fn words<'a>(start: &'a [String], rest: &[&'a str]) -> Vec<&'a str> {
    start.iter().map(String::as_str).chain(rest.iter().copied()).collect()
}
