//! The names that an expression can use.

use std::sync::Arc;

use super::Value;

/// Names that the language gives a meaning, so that no var or metric may have them.
pub const RESERVED: [&str; 8] = ["env", "matrix", "run", "devices", "device", "steps", "peers", "baseline"];

const KEYWORDS: [&str; 13] =
    ["and", "or", "not", "in", "is", "if", "else", "true", "false", "none", "True", "False", "None"];

/// Whether an expression can spell this as a name.
pub fn is_name(text: &str) -> bool {
    text.starts_with(|c: char| !c.is_ascii_digit())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
        && !KEYWORDS.contains(&text)
}

/// The names that an expression can use, other than measured values. Cheap to clone.
#[derive(Clone, Debug, Default)]
pub struct Scope(Arc<Layer>);

#[derive(Clone, Debug, Default)]
struct Layer {
    names: Vec<(Box<str>, Value)>,
    outer: Option<Scope>,
}

impl Scope {
    /// This scope with one more name, which hides an earlier one.
    pub fn with(&self, name: &str, value: Value) -> Self {
        Self(Arc::new(Layer { names: vec![(name.into(), value)], outer: Some(self.clone()) }))
    }

    /// Adds a name in place. Other clones of the scope do not see it.
    pub fn define(&mut self, name: &str, value: Value) {
        Arc::make_mut(&mut self.0).names.push((name.into(), value));
    }

    /// This scope, where each `steps.SHORT` means the step with the full name beside it.
    pub fn with_step_names(&self, short_and_full: &[(String, String)]) -> Self {
        self.with("steps", Value::map(short_and_full.iter().map(|(short, full)| (short, full.as_str().into()))))
    }

    pub(super) fn full_step_name(&self, short: String) -> String {
        self.get("steps").and_then(|names| names.as_map()?.get(&short)).map_or(short, Value::to_string)
    }

    pub fn get(&self, name: &str) -> Option<&Value> {
        self.entries().find(|(known, _)| **known == *name).map(|(_, value)| value)
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.entries().map(|(name, _)| &**name)
    }

    fn entries(&self) -> impl Iterator<Item = &(Box<str>, Value)> {
        let layers = std::iter::successors(Some(self), |scope| scope.0.outer.as_ref());
        layers.flat_map(|scope| scope.0.names.iter().rev())
    }
}
