//! What a step inherits from the groups around it, and the keys that change that.

use std::rc::Rc;
use std::time::Duration;

use serde::de::DeserializeOwned;

use super::expand::Expander;
use super::fill::{Data, Filled, Spot};
use super::hardware::Target;
use super::keys::{Fields, PerDevice};
use super::mistake::{Mistake, Place};
use super::yaml::Node;
use crate::expr::{Condition, Failure, Scope, Value};
use crate::model::{DeviceId, Span};

const DEFAULT_INTERVAL: Duration = Duration::from_millis(500);
const SHORTEST: Duration = Duration::from_millis(1);

#[derive(Clone)]
pub(super) struct Context {
    pub scope: Scope,
    /// The position in each list around it, which the cells of a matrix share.
    pub path: Vec<usize>,
    /// The file that it is in, after those that include that.
    pub documents: Vec<usize>,
    /// The names of the groups around it.
    pub groups: Vec<String>,
    /// `dtype=bf16`, for each matrix value.
    pub labels: Vec<String>,
    pub guards: Vec<(Condition, Place)>,
    /// Indices of its targets.
    pub devices: Vec<usize>,
    /// The `devices` key that chose them.
    pub written_devices: Option<Rc<str>>,
    pub per_device: Option<PerDevice>,
    pub timing: Timing,
    pub required: bool,
    /// Its `when` is false on all of its devices, whatever is measured.
    pub is_shut: bool,
    /// All the parts of its full name are known.
    pub is_certain: bool,
    /// What this machine does not tell, and the step needs.
    pub gap: Option<String>,
}

#[derive(Clone, Copy)]
pub(super) struct Timing {
    pub interval: Duration,
    pub warmup: Duration,
    pub timeout: Option<Duration>,
}

impl Context {
    pub fn new(scope: Scope, section: usize, targets: usize) -> Self {
        Self {
            scope,
            path: vec![section],
            documents: vec![0],
            groups: Vec::new(),
            labels: Vec::new(),
            guards: Vec::new(),
            devices: (0..targets).collect(),
            written_devices: None,
            per_device: None,
            timing: Timing { interval: DEFAULT_INTERVAL, warmup: Duration::ZERO, timeout: None },
            required: false,
            is_shut: false,
            is_certain: true,
            gap: None,
        }
    }

    pub fn spot(&self) -> Spot<'_> {
        Spot { scope: &self.scope, is_shut: self.is_shut }
    }

    pub fn enter_cell(&mut self, cell: &[(String, Value)]) {
        let outer = self.scope.get("matrix").and_then(Value::as_map).into_iter().flatten();
        let values = outer.chain(cell.iter().map(|(key, value)| (key, value)));
        self.scope = self.scope.with("matrix", Value::map(values.map(|(key, value)| (key, value.clone()))));
        self.labels.extend(cell.iter().map(|(key, value)| format!("{key}={value}")));
    }

    pub fn note_pending(&mut self, why: Option<&Failure>) {
        self.gap = self.gap.take().or_else(|| gap(why));
    }
}

/// The reason for a value's absence, unless it is only that the run has not started.
pub(super) fn gap(why: Option<&Failure>) -> Option<String> {
    why.filter(|why| **why != Failure::NotYet).map(Failure::to_string)
}

impl Expander<'_> {
    /// Reads the keys that a step can also inherit.
    pub fn apply_keys(&self, fields: Fields, context: &mut Context) -> Result<(), Mistake> {
        context.is_shut = self.is_shut(context);
        if let Some(node) = fields.get("devices") {
            let filled = self.filler.fill(node, context.spot())?;
            self.select(&filled, context)?;
            context.written_devices = Some(filled.to_string().into());
            context.is_shut = self.is_shut(context);
        }
        if let Some(node) = fields.get("per_device") {
            self.filler.needs_devices.set(true);
            context.per_device = self.setting(node, context)?.or(Some(PerDevice::Together));
        }
        if let Some(node) = fields.get("required") {
            context.required = self.setting(node, context)?.unwrap_or(false);
        }
        let mut span = |key: &str, least: Duration| {
            let Some(node) = fields.get(key) else { return Ok(None) };
            match self.setting::<Span>(node, context)? {
                Some(span) if span.0 < least => Err(node.place.mistake(format!("`{key}` is {} or more", Span(least)))),
                span => Ok(span.map(|span| span.0)),
            }
        };
        let (interval, warmup, timeout) =
            (span("interval", SHORTEST)?, span("warmup", Duration::ZERO)?, span("timeout", SHORTEST)?);
        let outer = context.timing;
        context.timing = Timing {
            interval: interval.unwrap_or(outer.interval),
            warmup: warmup.unwrap_or(outer.warmup),
            timeout: timeout.or(outer.timeout),
        };
        Ok(())
    }

    /// The value of a key, unless it is not known.
    pub fn setting<T: DeserializeOwned>(&self, node: &Node, context: &mut Context) -> Result<Option<T>, Mistake> {
        let filled = self.filler.fill(node, context.spot())?;
        context.note_pending(filled.pending());
        filled.read()
    }

    pub fn is_shut(&self, context: &Context) -> bool {
        match &context.devices[..] {
            [] => self.is_shut_in(&context.scope, context),
            devices => devices.iter().all(|&index| self.is_shut_on(&self.targets[index], context)),
        }
    }

    pub fn is_shut_on(&self, target: &Target, context: &Context) -> bool {
        !context.guards.is_empty() && self.is_shut_in(&target.scope(&context.scope, None), context)
    }

    fn is_shut_in(&self, scope: &Scope, context: &Context) -> bool {
        context.guards.iter().any(|(when, _)| when.is_ruled_out(scope, &self.filler.budget))
    }

    fn select(&self, filled: &Filled, context: &mut Context) -> Result<(), Mistake> {
        context.note_pending(filled.pending());
        let selectors = match &filled.data {
            Data::Scalar(all) if all.to_string() == "all" => return Ok(()),
            Data::List(selectors) if !selectors.is_empty() => selectors,
            _ if filled.is_loose => return Ok(()),
            Data::List(_) => return Err(filled.place.mistake("`devices` is empty: list some, or write `all`")),
            _ => {
                return Err(filled.place.mistake("`devices` is `all`, or a list of indices or UUIDs such as `[0, 2]`"));
            }
        };
        self.filler.needs_devices.set(true);
        let mut chosen = Vec::new();
        for item in selectors {
            let Some(selector) = item.read::<String>()? else { return Ok(()) };
            match self.answering(&selector) {
                Ok(indices) => chosen.extend(indices),
                Err(_) if item.is_loose || context.is_shut && is_selector(&selector) => return Ok(()),
                Err(message) => return Err(item.place.mistake(message)),
            }
        }
        chosen.sort_unstable();
        chosen.dedup();
        context.devices = chosen;
        Ok(())
    }

    fn answering(&self, selector: &str) -> Result<Vec<usize>, String> {
        if !is_selector(selector) {
            return Err(format!("`{selector}` is not a device: write an index such as `0`, or a UUID"));
        }
        let those = |answers: &dyn Fn(&crate::model::Device) -> bool| -> Vec<usize> {
            (0..self.targets.len()).filter(|&index| self.targets[index].device.is_none_or(answers)).collect()
        };
        let mut found = those(&|device| device.answers_to(selector));
        if found.is_empty() && is_uuid(selector) {
            // It may be the GPU that never gave its UUID, which is the machine's fault.
            found = those(&|device| device.uuid.is_empty() && device.fault.is_some());
        }
        if !found.is_empty() {
            return Ok(found);
        }
        let ids: Vec<_> = self.targets.iter().map(|target| target.id.to_string()).collect();
        let ids = if ids.is_empty() { "none".into() } else { ids.join(", ") };
        Err(format!("there is no device `{selector}`: this run has {ids}"))
    }
}

fn is_selector(text: &str) -> bool {
    text.parse::<u32>().is_ok() || text.parse::<DeviceId>().is_ok_and(|id| id != DeviceId::Host) || is_uuid(text)
}

fn is_uuid(text: &str) -> bool {
    text.split_once('-').is_some_and(|(prefix, _)| prefix.len() == 3 && prefix.chars().all(|c| c.is_ascii_alphabetic()))
}
