//! What each node is told to run.

use std::time::Duration;

use indexmap::IndexMap;

use crate::model::{MASK, Secrets};
use crate::report::fleet::{Recipe, marks};
use crate::scenario::Scenario;

#[derive(Clone, Copy)]
pub struct Limits {
    /// For a job to start, and for the scheduler to answer again.
    pub start: Duration,
    pub run: Duration,
}

#[derive(Clone)]
pub struct Order {
    pub attempt: String,
    /// The scenario with its includes, as `Scenario::ship` gives it.
    pub shipped: String,
    /// Variables that carry what must not be among the arguments, which the scheduler shows to others.
    /// Their names make the node's runplan mask them.
    pub secret_env: Vec<(String, String)>,
    pub recipe: Recipe,
    /// The path or built-in name, as given.
    name: String,
    options: Vec<String>,
}

impl Order {
    /// `shaping` are the options, other than `--set`, that change what is tested; `limiting` only cut a run short.
    pub fn new(
        attempt: &str,
        (name, scenario): (&str, &Scenario),
        set: &[String],
        (shaping, limiting): (Vec<String>, Vec<String>),
        secrets: &Secrets,
    ) -> Self {
        let mut set: IndexMap<_, _> = set.iter().map(|each| (each.split('=').next().map(str::trim), each)).collect();
        set.sort_keys();
        let (mut options, mut secret_env) = (shaping.clone(), Vec::new());
        let mut carry = |value: &str| {
            let variable = format!("RUNPLAN_SECRET_{}", secret_env.len() + 1);
            secret_env.push((variable.clone(), value.to_owned()));
            variable
        };
        let mut plan = flate2::Crc::new();
        plan.update(scenario.outline().as_bytes());
        for assignment in set.values() {
            plan.update(assignment.as_bytes());
            let within: Vec<_> = secrets.values().iter().filter(|secret| assignment.contains(*secret)).collect();
            options.push(match within.is_empty() {
                true => format!("--set={assignment}"),
                false => format!("--set-from={}", carry(assignment)),
            });
            within.into_iter().for_each(|secret| drop(carry(secret)));
        }
        options.extend(limiting);
        let mut sources = flate2::Crc::new();
        scenario.sources().iter().for_each(|source| sources.update(secrets.mask(&source.text).as_bytes()));
        let shown = set.values().map(|assignment| format!("--set={}", secrets.mask(assignment)));
        let mut shown: Vec<_> = shown.chain(shaping).collect();
        shown.sort();
        let recipe = Recipe { sources: sources.sum(), options: shown, plan: plan.sum() as u16 };
        Self { attempt: attempt.into(), shipped: scenario.ship(), secret_env, recipe, name: name.into(), options }
    }

    /// The same, for showing: the scenario is left out, and the secrets are masked.
    pub fn redacted(&self) -> Self {
        let secret_env = self.secret_env.iter().map(|(name, _)| (name.clone(), MASK.into())).collect();
        let shipped = format!("({} with its includes, {} bytes)", self.name, self.shipped.len());
        Self { shipped, secret_env, ..self.clone() }
    }

    /// runplan's arguments on one node. Each value is joined to its flag, so that none can be taken for another.
    pub fn arguments(&self, node: &str, shipped: &str, out: &str) -> Vec<String> {
        let places = [format!("--shipped={shipped}"), format!("--out={out}")];
        let options = self.options.iter().cloned().chain(places).chain(marks(node, &self.attempt));
        options.chain(["--".into(), self.name.clone()]).collect()
    }
}
