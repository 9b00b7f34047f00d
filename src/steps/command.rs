//! `command`: a program or a script, with metrics read from its output.

use std::cell::RefCell;
use std::collections::HashMap;
use std::path::PathBuf;

use indexmap::IndexMap;
use regex::Regex;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Builtin, Invalid, Kind, Spec};
use crate::expr::{RESERVED, is_name};
use crate::model::{Cause, Device, Metric, Severity, Span};

/// Linux starts no program with a longer argument or variable.
const MAX_ARGUMENT: usize = 128 * 1024 - 1;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Params {
    /// A program and its arguments: a list, or a string that is split into words before templates are filled. It has no shell.
    pub run: Option<Vec<String>>,
    /// A script for `bash -euo pipefail`. It is never templated: pass values through `env`.
    pub shell: Option<String>,
    /// Variables laid over the environment.
    pub env: IndexMap<String, String>,
    /// The folder to run in. The default is where runplan was started.
    pub cwd: Option<PathBuf>,
    /// Carries on to the next step while the command runs.
    pub background: bool,
    /// A PID file. The command is left running after runplan exits.
    pub detach: Option<PathBuf>,
    /// A regular expression. The next step starts once a line of output matches it.
    pub ready: Option<String>,
    /// For each series, a regular expression whose first group is a number.
    pub metrics: IndexMap<String, String>,
    /// How long the command has between TERM and KILL.
    pub grace: Span,
}

impl Default for Params {
    fn default() -> Self {
        Self {
            run: None,
            shell: None,
            env: IndexMap::new(),
            cwd: None,
            background: false,
            detach: None,
            ready: None,
            metrics: IndexMap::new(),
            grace: Span::from_secs(10),
        }
    }
}

pub const SPEC: Spec = Spec {
    summary: "A program or a script, with its log and metrics read from its output.",
    metrics: &[
        Metric::scalar(
            "exit_code",
            "",
            "The exit code, or 128 + n after signal n; 0 if runplan stopped a background command",
        )
        .blames(Cause::Application),
        Metric::scalar("duration_s", "s", "How long the command ran").lower().blames(Cause::Application),
    ],
    loads: false,
    on_cpu: true,
};

impl Params {
    pub(super) fn validate(&self) -> Result<(), Invalid> {
        let at = |key| move |message| Invalid { key, message };
        match (&self.run, &self.shell) {
            (Some(words), None) => check_words(words).map_err(at("run"))?,
            (None, Some(script)) => {
                Invalid::unless(!script.trim().is_empty(), "shell", "`shell` is empty: give it a script")?;
                check_argument(script).map_err(at("shell"))?;
            }
            (Some(_), Some(_)) => return Err(at("shell")("a command has `run` or `shell`, not both".into())),
            (None, None) => return Err(at("command")("a command needs `run` or `shell`".into())),
        }
        self.env.iter().try_for_each(|(name, value)| check_variable(name, value)).map_err(at("env"))?;
        for (key, path) in [("cwd", &self.cwd), ("detach", &self.detach)] {
            let is_usable = |path: &PathBuf| path.to_str().is_some_and(|path| !path.is_empty() && !path.contains('\0'));
            Invalid::unless(path.as_ref().is_none_or(is_usable), key, format!("`{key}` needs a path"))?;
        }
        let is_flag = self.detach.as_ref().is_some_and(|path| path == "true" || path == "false");
        Invalid::unless(!is_flag, "detach", "`detach` takes the path of a PID file, such as `train.pid`")?;
        if let Some(pattern) = &self.ready {
            Invalid::unless(self.is_background(), "ready", "`ready` needs `background: true` or `detach`")?;
            Invalid::unless(!pattern.is_empty(), "ready", "`ready` is empty: give it a text to wait for")?;
            groups(pattern).map_err(at("ready"))?;
        }
        self.metrics.iter().try_for_each(|(name, pattern)| check_metric(name, pattern)).map_err(at("metrics"))
    }

    pub(super) fn builtins(&self, _device: Option<&Device>) -> Vec<Builtin> {
        if self.detach.is_some() { Vec::new() } else { vec![Builtin::new("exit_code == 0", Severity::Fail)] }
    }

    pub fn argv(&self) -> Vec<String> {
        match (&self.run, &self.shell) {
            (_, Some(script)) => ["bash", "-euo", "pipefail", "-c", script].map(String::from).to_vec(),
            (run, None) => run.clone().unwrap_or_default(),
        }
    }

    /// Whether the run carries on while the command runs.
    pub fn is_background(&self) -> bool {
        self.background || self.detach.is_some()
    }
}

/// Says what keeps a program and its arguments from being started.
pub fn check_words(words: &[String]) -> Result<(), String> {
    if words.first().is_none_or(|program| program.trim().is_empty()) {
        return Err("`run` is empty: give it a program and its arguments".into());
    }
    words.iter().try_for_each(|word| check_argument(word))
}

/// Says what keeps a variable out of an environment.
pub fn check_variable(name: &str, value: &str) -> Result<(), String> {
    if name.is_empty() || name.contains('=') {
        return Err(format!("`{name}` cannot be a variable's name: write `NAME: value`"));
    }
    check_argument(&format!("{name}={value}"))
}

fn check_argument(text: &str) -> Result<(), String> {
    if text.contains('\0') {
        Err("a program cannot be given a NUL character".into())
    } else if text.len() > MAX_ARGUMENT {
        Err("this is past Linux's limit of 128 KiB for an argument or a variable: put it in a file".into())
    } else {
        Ok(())
    }
}

fn check_metric(name: &str, pattern: &str) -> Result<(), String> {
    if !is_name(name) {
        Err(format!("a check cannot spell `{name}`: name a metric with the letters a to z, digits and `_`"))
    } else if RESERVED.contains(&name) || Kind::Command.metric(name).is_some() {
        Err(format!("`{name}` has a meaning of its own: give this metric another name"))
    } else if groups(pattern)? == 0 {
        Err(format!("the pattern of `{name}` needs a group around the number, as in `{name}=(\\S+)`"))
    } else {
        Ok(())
    }
}

/// How many groups a regular expression has.
fn groups(pattern: &str) -> Result<usize, String> {
    thread_local! {
        /// Compiling is slow, and each cell of a matrix brings the same patterns.
        static KNOWN: RefCell<HashMap<String, usize>> = RefCell::default();
    }
    if let Some(groups) = KNOWN.with_borrow(|known| known.get(pattern).copied()) {
        return Ok(groups);
    }
    let regex = Regex::new(pattern).map_err(|error| {
        let error = error.to_string();
        let reason = error.lines().last().unwrap_or_default().trim_start_matches("error: ");
        format!("`{pattern}` is not a regular expression ({reason}): put `\\` before a bracket that is only text")
    })?;
    KNOWN.with_borrow_mut(|known| Ok(*known.entry(pattern.into()).or_insert(regex.captures_len() - 1)))
}
