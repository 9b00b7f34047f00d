//! The names that a file's steps start with: `run`, `devices`, `env` and the vars.

use std::collections::HashSet;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use indexmap::IndexMap;

use super::builtin::UNPACKED;
use super::files::Document;
use super::fill::{Filler, Spot};
use super::mistake::{Mistake, Place};
use super::yaml::{self, Entry, Node};
use super::{Overrides, Setting, hardware, limits};
use crate::expr::{Failure, RESERVED, Scope, Value, is_name, suggest};
use crate::model::{Secrets, SourceText};
use crate::steps::command;

/// Defines vars, and remembers what has been defined anywhere in the scenario.
pub(super) struct Vars<'a> {
    setting: Option<Setting<'a>>,
    overrides: &'a Overrides,
    set: IndexMap<&'a str, Value>,
    /// The vars of the scenario's own file. `--set` reaches an included file through these.
    top: HashSet<Arc<str>>,
    pub declared: IndexMap<Arc<str>, (Place, Value)>,
    pub secrets: Secrets,
}

/// The scenario's own `env`.
#[derive(Default)]
pub(super) struct Environment {
    pub variables: Vec<(String, String)>,
    /// Why one of them has no value.
    pub pending: Option<Failure>,
}

impl<'a> Vars<'a> {
    pub fn new(overrides: &'a Overrides, setting: Option<Setting<'a>>) -> Result<Self, Mistake> {
        let set = overrides.set.iter().map(|argument| read_set(argument)).collect::<Result<_, _>>()?;
        let mut secrets = Secrets::default();
        overrides.env.iter().for_each(|(name, value)| secrets.consider(name, value));
        Ok(Self { setting, overrides, set, top: HashSet::new(), declared: IndexMap::new(), secrets })
    }

    /// The scope of the scenario's own file. Its vars see the inherited environment and earlier
    /// vars, and its `env` sees all of the vars.
    pub fn top(
        &mut self,
        document: &Document,
        filler: &Filler,
        is_shut: bool,
    ) -> Result<(Scope, Environment), Mistake> {
        let inherited = self.overrides.env.iter().map(|(name, value)| (name.as_str(), variable(value)));
        let mut scope = Scope::default();
        scope.define("run", self.run(document));
        scope.define("devices", hardware::devices(self.setting.map(|setting| setting.machine)));
        scope.define("env", Value::map(inherited.clone()));
        for entry in entries(document.fields().get("vars"))? {
            self.top.insert(entry.key.clone());
            let value = self.set_or(entry, || filler.value(&entry.value, Spot { scope: &scope, is_shut }))?;
            self.define(&mut scope, entry, value)?;
        }
        let mut environment = Environment::default();
        let Some(node) = document.fields().get("env") else { return Ok((scope, environment)) };
        let filled = filler.fill(node, Spot { scope: &scope, is_shut })?;
        environment.pending = filled.pending().cloned();
        let mut own = Vec::new();
        for entry in node.entries("`env` is a map of `NAME: value`")? {
            let part = filled.get(&entry.key).expect("each entry was filled");
            let text: Option<String> = part.read()?;
            command::check_variable(&entry.key, text.as_deref().unwrap_or_default())
                .map_err(|why| entry.place.mistake(why))?;
            let pending = || Value::absent(part.pending().cloned().unwrap_or(Failure::NotYet));
            own.push((&*entry.key, text.as_deref().map_or_else(pending, variable)));
            environment.variables.extend(text.map(|text| (entry.key.to_string(), text)));
        }
        environment.variables.iter().for_each(|(name, value)| self.secrets.consider(name, value));
        scope.define("env", Value::map(inherited.chain(own)));
        Ok((scope, environment))
    }

    /// The scope of an included file: the vars `beside` the include, then those of the file that
    /// includes it, then its own defaults.
    pub fn included(
        &mut self,
        document: &Document,
        beside: Option<&Node>,
        outer: Spot,
        filler: &Filler,
    ) -> Result<Scope, Mistake> {
        let defaults = entries(document.fields().get("vars"))?;
        let mut scope = outer.scope.with("run", self.run(document));
        for entry in entries(beside)? {
            // A file that includes another may pass a var on without naming it.
            if !["include:", &entry.key].iter().any(|word| mentions(&document.source().text, word)) {
                let hint = suggest(&entry.key, defaults.iter().map(|default| &default.key));
                return Err(entry.place.mistake(format!(
                    "{} has no var `{}`{hint}",
                    document.source().file,
                    entry.key
                )));
            }
            let own = || filler.value(&entry.value, outer);
            let value = if self.top.contains(&entry.key) { own()? } else { self.set_or(entry, own)? };
            self.define(&mut scope, entry, value)?;
        }
        for entry in defaults {
            if RESERVED.contains(&&*entry.key) || scope.get(&entry.key).is_none() {
                let value = self.set_or(entry, || filler.value(&entry.value, Spot { scope: &scope, ..outer }))?;
                self.define(&mut scope, entry, value)?;
            }
        }
        Ok(scope)
    }

    /// Refuses a `--set` that no file has a var for.
    pub fn check_set(&self) -> Result<(), Mistake> {
        match self.set.keys().find(|name| !self.declared.contains_key(**name)) {
            Some(name) => {
                let hint = suggest(name, self.declared.keys());
                Err(Mistake::new(format!("--set: the scenario has no var `{name}`{hint}")))
            }
            None => Ok(()),
        }
    }

    fn set_or(&self, entry: &Entry, own: impl FnOnce() -> Result<Value, Mistake>) -> Result<Value, Mistake> {
        self.set.get(&*entry.key).cloned().map_or_else(own, Ok)
    }

    fn define(&mut self, scope: &mut Scope, entry: &Entry, value: Value) -> Result<(), Mistake> {
        let name = &*entry.key;
        if RESERVED.contains(&name) {
            return Err(entry.place.mistake(format!("`{name}` has a meaning of its own: give this var another name")));
        }
        if !is_name(name) {
            return Err(entry.place.mistake(format!(
                "an expression cannot spell `{name}`: name a var with the letters a to z, digits and `_`"
            )));
        }
        self.secrets.consider(name, &value.text().unwrap_or_default());
        self.declared.entry(entry.key.clone()).or_insert_with(|| (entry.place.clone(), value.clone()));
        if self.declared.len() > limits::VARS {
            return Err(entry.place.mistake(format!("this is past the limit of {} vars", limits::VARS)));
        }
        scope.define(name, value);
        Ok(())
    }

    fn run(&self, document: &Document) -> Value {
        let known = |value: &dyn Fn(Setting) -> String| match self.setting {
            Some(setting) => value(setting).into(),
            None => Value::absent(Failure::NotYet),
        };
        let shown = |path: PathBuf| path.components().collect::<PathBuf>().to_string_lossy().into_owned();
        let own =
            |folder: &Path| Value::from(shown(std::path::absolute(Path::new(".").join(folder)).unwrap_or_default()));
        let unpacked = |folder: &str| known(&|setting| shown(setting.dir.join(UNPACKED).join(folder)));
        let workloads = document.folder().map(|folder| folder.join("workloads")).filter(|folder| folder.is_dir());
        Value::map([
            ("id", known(&|setting| setting.run_id.into())),
            ("dir", known(&|setting| shown(setting.dir.into()))),
            ("host", known(&|setting| setting.host.into())),
            ("driver", known(&|setting| setting.machine.driver.clone().unwrap_or_default())),
            ("scenario_dir", document.folder().map_or_else(|| unpacked(""), own)),
            ("workloads", workloads.as_deref().map_or_else(|| unpacked("workloads"), own)),
        ])
    }
}

fn entries(vars: Option<&Node>) -> Result<&[Entry], Mistake> {
    vars.map_or(Ok(&[]), |vars| vars.entries("`vars` is a map of `name: value`"))
}

fn mentions(text: &str, name: &str) -> bool {
    let in_word = |c: char| c.is_alphanumeric() || c == '_';
    text.match_indices(name)
        .any(|(at, _)| !text[..at].ends_with(in_word) && !text[at + name.len()..].starts_with(in_word))
}

/// Like a var, an environment variable is a number in arithmetic and its own text in text.
fn variable(text: &str) -> Value {
    Some(Value::plain(text)).filter(|value| !value.is_null()).unwrap_or_else(|| text.into())
}

/// Reads `NAME=VALUE`. The value is YAML, and never a template.
fn read_set(argument: &str) -> Result<(&str, Value), Mistake> {
    let (name, text) = argument.split_once('=').ok_or_else(|| {
        // Whatever follows the name may be a secret.
        let name = argument.split([' ', ':']).next().unwrap_or_default();
        Mistake::new(format!("--set {name}: write it as `--set NAME=VALUE`"))
    })?;
    // Only quotes and brackets ask for YAML's syntax: `a: b` and `#1` are the texts that they look like.
    if !text.trim_start().starts_with(['\'', '"', '[', '{']) {
        return Ok((name.trim(), Value::plain(text)));
    }
    let source = Arc::new(SourceText { file: format!("--set {name}"), text: text.into() });
    let node = yaml::parse(&source)?.expect("a quote or a bracket starts a value");
    Ok((name.trim(), unfilled(&node).bounded().map_err(|failure| node.place.mistake(failure.to_string()))?))
}

fn unfilled(node: &Node) -> Value {
    match &node.body {
        yaml::Body::Scalar(scalar) => scalar.value(),
        yaml::Body::List(items) => Value::list(items.iter().map(unfilled)),
        yaml::Body::Map(entries) => Value::map(entries.iter().map(|entry| (&*entry.key, unfilled(&entry.value)))),
    }
}
