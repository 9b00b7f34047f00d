//! The measured values that checks and conditions name.

use std::fmt;

use strum::VariantArray;

use super::{Failure, Scope, Unresolved, is_name, unknown};
use crate::model::Statistic;

/// Whose measurement a reference means.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Origin {
    Own,
    Peers,
    Baseline,
    /// An earlier step, by its own name or by the name that its repeats share.
    Step(String),
}

/// A measured value that an expression uses, such as `peers.tflops.mean`. It displays as written.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Reference {
    pub origin: Origin,
    pub metric: String,
    pub statistic: Option<Statistic>,
}

/// Looks up measured values for an expression.
pub type Measured<'a> = &'a dyn Fn(&Reference) -> Result<f64, Unresolved>;

impl Reference {
    /// Reads `root.key.key`.
    pub(super) fn from_path(root: &str, keys: Vec<String>, scope: &Scope) -> Result<Self, Failure> {
        let mut keys = keys.into_iter();
        let incomplete = |example| Failure::Undefined(format!("`{root}` needs a metric: write it like `{example}`"));
        let (origin, metric) = match root {
            "peers" => (Origin::Peers, keys.next().ok_or_else(|| incomplete("peers.tflops.mean"))?),
            "baseline" => (Origin::Baseline, keys.next().ok_or_else(|| incomplete("baseline.tflops.mean"))?),
            "steps" => {
                let (step, metric) =
                    keys.next().zip(keys.next()).ok_or_else(|| incomplete("steps.burn.tflops.mean"))?;
                (Origin::Step(scope.full_step_name(step)), metric)
            }
            _ => (Origin::Own, root.to_owned()),
        };
        let reference =
            Self { origin, metric, statistic: keys.next().map(|key| statistic(&key, root, scope)).transpose()? };
        match keys.next() {
            Some(key) => Err(Failure::Undefined(format!("`{reference}` is a number, so it has no `.{key}`"))),
            None => Ok(reference),
        }
    }
}

fn statistic(key: &str, root: &str, scope: &Scope) -> Result<Statistic, Failure> {
    key.parse().map_err(|_| {
        // `devcie.name` reads as a metric and its statistic, though the first word is the wrong one.
        let mut names = scope.names().chain(super::RESERVED).filter(|name| *name != root);
        Failure::Undefined(match names.find(|name| name.len() > 4 && strsim::osa_distance(name, root) == 1) {
            Some(name) if !super::RESERVED.contains(&root) => unknown("name", root, [name]),
            _ => unknown("statistic", key, Statistic::VARIANTS.iter().map(Statistic::to_string)),
        })
    })
}

impl fmt::Display for Reference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.origin {
            Origin::Own => {}
            Origin::Peers => f.write_str("peers.")?,
            Origin::Baseline => f.write_str("baseline.")?,
            Origin::Step(step) if is_name(step) => write!(f, "steps.{step}.")?,
            Origin::Step(step) => write!(f, "steps['{step}'].")?,
        }
        f.write_str(&self.metric)?;
        self.statistic.map_or(Ok(()), |statistic| write!(f, ".{statistic}"))
    }
}
