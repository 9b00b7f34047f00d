//! The keys of a scenario, other than a kind's parameters. Reading, the schema and the reference
//! all come from these tables.

use schemars::JsonSchema;
use serde::Deserialize;
use strum::VariantArray;

use super::mistake::Mistake;
use super::yaml::{Entry, Node};
use crate::expr::unknown;
use crate::steps::Kind;

pub(super) struct Key {
    pub name: &'static str,
    pub form: Form,
    pub meaning: &'static str,
}

/// What a key takes.
#[derive(Clone, Copy)]
pub(super) enum Form {
    Text,
    Boolean,
    Count,
    Duration,
    Backend,
    PerDevice,
    Devices,
    DeviceCount,
    Words,
    Condition,
    Checks,
    Steps,
    Vars,
    Env,
    Matrix,
    Map(&'static [Key]),
    ListOf(&'static [Key]),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(super) enum PerDevice {
    Together,
    InTurn,
}

const fn key(name: &'static str, form: Form, meaning: &'static str) -> Key {
    Key { name, form, meaning }
}

pub(super) const TOP: &[Key] = &[
    key("name", Form::Text, "The scenario's name in reports. The default is the file's."),
    key("description", Form::Text, "What the scenario is for."),
    key("vars", Form::Vars, "Values that templates and checks use by name, and that `--set` changes."),
    key("env", Form::Env, "Variables for every command, laid over the inherited environment."),
    key("backend", Form::Backend, "What to test. The default is `cuda`."),
    key("requires", Form::Map(REQUIRES), "What must be true of the machine before the first step."),
    key("steps", Form::Steps, "The steps, in order."),
    key("finally", Form::Steps, "Steps that always run, after a failure or a first interrupt too."),
];

pub(super) const REQUIRES: &[Key] = &[
    key("model", Form::Text, "Whole words of every selected device's name: `A40` is not an RTX A4000."),
    key("devices", Form::DeviceCount, "At least this many devices, or `exactly 8`."),
    key("commands", Form::ListOf(REQUIRED_COMMAND), "Commands that must succeed, tried before the first step."),
];

pub(super) const REQUIRED_COMMAND: &[Key] = &[
    key("run", Form::Words, "A program and its arguments, as in `command`."),
    key("hint", Form::Text, "What to tell the user if it fails."),
    key("when", Form::Condition, "It is tried only if this holds."),
];

/// A group hands these down to its steps, other than the checks.
pub(super) const STEP: &[Key] = &[
    key("name", Form::Text, "Unique. The default is the kind, and then `matmul_2` and so on."),
    key("devices", Form::Devices, "`all`, which is the default, or a list of indices or UUIDs."),
    key(
        "per_device",
        Form::PerDevice,
        "`together`, from a barrier, is the default. A `command` runs once unless this is set.",
    ),
    key("expect", Form::Checks, "Checks that must hold."),
    key("warn", Form::Checks, "Checks that are reported, and never change the exit code."),
    key(
        "when",
        Form::Condition,
        "A condition on vars, the device and earlier steps. Where false, the step is skipped.",
    ),
    key("matrix", Form::Matrix, "Makes a step for each combination of these values, named `burn[dtype=bf16]`."),
    key("repeat", Form::Count, "Runs it this many times, named `burn#1` and so on."),
    key("interval", Form::Duration, "How often telemetry is sampled. The default is `500ms`."),
    key("warmup", Form::Duration, "Time before `duration` that is logged, but left out of statistics."),
    key(
        "timeout",
        Form::Duration,
        "The most that it may take. A command has no limit by default; the rest derive one.",
    ),
    key("required", Form::Boolean, "If this step does not pass, the rest are skipped."),
];

/// What a step can be in place of a kind.
pub(super) const CONTROL: &[Key] = &[
    key("parallel", Form::Steps, "Steps that run together."),
    key("sequence", Form::Steps, "Steps in order, to give them one `repeat`, `matrix` or `when`."),
    key("include", Form::Text, "The steps and default vars of another file, or of a built-in scenario."),
    key("sleep", Form::Duration, "Does nothing for this long."),
    key("wait", Form::Text, "Waits for the background step of this name to exit."),
    key("stop", Form::Text, "Stops the background step of this name."),
];

pub(super) const BESIDE_INCLUDE: &[Key] = &[key("vars", Form::Vars, "Beside `include`: overrides that file's vars.")];

pub(super) const LONG_CHECK: &[Key] = &[
    key("check", Form::Text, "`LEFT OP RIGHT`, with OP one of `<` `<=` `>` `>=` `==` `!=`."),
    key("when", Form::Condition, "Where this is false, the check is skipped."),
];

pub(super) fn names(keys: &'static [Key]) -> impl Iterator<Item = &'static str> + Clone {
    keys.iter().map(|key| key.name)
}

/// Keys with this prefix are ignored, so that they can hold YAML anchors.
pub(super) const IGNORED_PREFIX: &str = "x-";

/// A map whose keys are all known.
#[derive(Clone, Copy)]
pub(super) struct Fields<'a>(pub &'a [Entry]);

impl<'a> Fields<'a> {
    pub fn of(node: &'a Node, what: &str, keys: &'static [Key]) -> Result<Self, Mistake> {
        let Ok(entries) = node.entries("") else {
            let keys: Vec<_> = names(keys).collect();
            return Err(node.place.mistake(format!("{what} is a map with the keys `{}`", keys.join("`, `"))));
        };
        let stray =
            |entry: &&Entry| !entry.key.starts_with(IGNORED_PREFIX) && !names(keys).any(|key| *entry.key == *key);
        match entries.iter().find(stray) {
            Some(entry) => Err(entry.place.mistake(unknown("key", &entry.key, names(keys)))),
            None => Ok(Self(entries)),
        }
    }

    /// The keys of a step, and the one that says what it does.
    pub fn of_step(node: &'a Node) -> Result<(Self, &'a Entry), Mistake> {
        let actions = || Kind::VARIANTS.iter().map(Kind::to_string).chain(names(CONTROL).map(String::from));
        let is_action = |key: &str| key.parse::<Kind>().is_ok() || names(CONTROL).any(|name| name == key);
        let entries = match node.scalar() {
            Some(word) if is_action(&word.text) => node.entries(&format!("write `{}:`, with a colon", word.text))?,
            _ => node.entries("a step is a map, such as `matmul: { duration: 10s }`")?,
        };
        let mut found = entries.iter().filter(|entry| is_action(&entry.key));
        let action = found.next();
        let kind = action.and_then(|action| action.key.parse::<Kind>().ok());
        let beside = if action.is_some_and(|action| &*action.key == "include") { BESIDE_INCLUDE } else { &[] };
        let keys = names(STEP).chain(names(beside));
        for Entry { key, place, .. } in entries {
            if is_action(key) || key.starts_with(IGNORED_PREFIX) || keys.clone().any(|name| *name == **key) {
                continue;
            }
            return Err(place.mistake(match kind {
                Some(kind) if super::schema::is_parameter(kind, key) => format!("indent `{key}` under `{kind}`"),
                _ if action.is_none() => unknown("kind of step", key, actions().chain(keys.map(String::from))),
                _ => unknown("key", key, keys),
            }));
        }
        match (action, found.next()) {
            (Some(action), None) => Ok((Self(entries), action)),
            (Some(first), Some(second)) => Err(second
                .place
                .mistake(format!("this step is already a `{}`: start another with `- {}:`", first.key, second.key))),
            (None, _) => {
                let actions: Vec<_> = actions().collect();
                Err(node.place.mistake(format!("this step does nothing: add one of `{}`", actions.join("`, `"))))
            }
        }
    }

    pub fn entry(self, key: &str) -> Option<&'a Entry> {
        self.0.iter().find(|entry| *entry.key == *key)
    }

    pub fn get(self, key: &str) -> Option<&'a Node> {
        self.entry(key).map(|entry| &entry.value)
    }
}
