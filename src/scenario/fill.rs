//! Fills the templates in a part of the tree. A value stays inside its scalar, and is filled once.

use std::cell::Cell;
use std::fmt;
use std::sync::Arc;

use super::limits;
use super::mistake::{Mistake, Place};
use super::words;
use super::yaml::{Body, Node};
use crate::expr::{Budget, Failure, Scope, Template, Unresolved, Value};

/// Where a template is filled.
#[derive(Clone, Copy)]
pub(super) struct Spot<'a> {
    pub scope: &'a Scope,
    /// A `when` keeps this from running, so its values need not be usable.
    pub is_shut: bool,
}

impl<'a> Spot<'a> {
    pub fn open(scope: &'a Scope) -> Self {
        Self { scope, is_shut: false }
    }
}

/// A part of the tree with its templates filled.
#[derive(Clone, Debug)]
pub(super) struct Filled {
    pub place: Place,
    pub data: Data,
    /// It came from a template, and is either not known or not going to be used.
    pub is_loose: bool,
}

#[derive(Clone, Debug)]
pub(super) enum Data {
    Scalar(Value),
    /// A template that has no value here, as far as it could be filled.
    Pending(String, Failure),
    List(Vec<Filled>),
    Map(Vec<(Arc<str>, Place, Filled)>),
}

impl Filled {
    pub fn firm(place: &Place, data: Data) -> Self {
        Self { place: place.clone(), data, is_loose: false }
    }

    /// The first part, this included, for which `pick` has an answer.
    fn find<'a, T>(&'a self, pick: &impl Fn(&'a Self) -> Option<T>) -> Option<T> {
        pick(self).or_else(|| match &self.data {
            Data::List(items) => items.iter().find_map(|item| item.find(pick)),
            Data::Map(entries) => entries.iter().find_map(|(_, _, value)| value.find(pick)),
            _ => None,
        })
    }

    pub fn has_loose_part(&self) -> bool {
        self.find(&|part| part.is_loose.then_some(())).is_some()
    }

    /// Why a part of it has no value.
    pub fn pending(&self) -> Option<&Failure> {
        self.find(&|part| if let Data::Pending(_, why) = &part.data { Some(why) } else { None })
    }

    pub fn get(&self, key: &str) -> Option<&Self> {
        let Data::Map(entries) = &self.data else { return None };
        entries.iter().find(|entry| *entry.0 == *key).map(|entry| &entry.2)
    }
}

impl fmt::Display for Filled {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.data {
            Data::Scalar(value) => value.fmt(f),
            Data::Pending(text, _) => f.write_str(text),
            Data::List(items) => write!(f, "[{}]", items.iter().map(Self::to_string).collect::<Vec<_>>().join(", ")),
            Data::Map(entries) => {
                let entries: Vec<_> = entries.iter().map(|(key, _, value)| format!("{key}: {value}")).collect();
                write!(f, "{{{}}}", entries.join(", "))
            }
        }
    }
}

/// Fills the templates of one plan, within the limits on work and size.
#[derive(Default)]
pub(super) struct Filler {
    pub budget: Budget,
    pub bytes: Cell<usize>,
    /// Something has asked about the machine's devices.
    pub needs_devices: Cell<bool>,
    /// A template has used `device` since this was last cleared.
    pub used_device: Cell<bool>,
}

impl Filler {
    pub fn charge(&self, bytes: usize, place: &Place) -> Result<(), Mistake> {
        self.bytes.set(self.bytes.get().saturating_add(bytes));
        if self.bytes.get() <= limits::PLAN_BYTES {
            return Ok(());
        }
        Err(place.mistake(format!("the expanded steps are past the limit of {} MiB", limits::PLAN_BYTES >> 20)))
    }

    /// A var or a matrix: any shape, with what is not known left absent.
    pub fn value(&self, node: &Node, spot: Spot) -> Result<Value, Mistake> {
        let value = match &node.body {
            Body::Scalar(scalar) if scalar.is_template => {
                let template = scalar.template().map_err(|message| node.place.mistake(message))?;
                self.evaluate(template, &node.place, spot)?.unwrap_or_else(Value::absent)
            }
            Body::Scalar(scalar) => scalar.value(),
            Body::List(items) => {
                Value::list(items.iter().map(|item| self.value(item, spot)).collect::<Result<Vec<_>, _>>()?)
            }
            Body::Map(entries) => {
                let fields = entries.iter().map(|entry| Ok((&*entry.key, self.value(&entry.value, spot)?)));
                Value::map(fields.collect::<Result<Vec<_>, Mistake>>()?)
            }
        };
        self.charge(value.bytes(), &node.place)?;
        value.bounded().map_err(|failure| node.place.mistake(failure.to_string()))
    }

    pub fn fill(&self, node: &Node, spot: Spot) -> Result<Filled, Mistake> {
        let place = &node.place;
        let data = match &node.body {
            Body::Scalar(scalar) if scalar.is_template => {
                return self.template(scalar.template().map_err(|message| place.mistake(message))?, place, spot);
            }
            Body::Scalar(scalar) => return self.spread(&scalar.value(), place, false),
            Body::List(items) => splice(items.iter().map(|item| self.fill(item, spot)))?,
            Body::Map(entries) => {
                let entries = entries.iter().map(|entry| {
                    self.charge(entry.key.len(), place)?;
                    if place.line > 0 && Template::is_in(&entry.key) {
                        return Err(entry.place.mistake("a key cannot be a template"));
                    }
                    Ok((entry.key.clone(), entry.place.clone(), self.fill(&entry.value, spot)?))
                });
                Data::Map(entries.collect::<Result<_, _>>()?)
            }
        };
        Ok(Filled::firm(place, data))
    }

    /// A program and its arguments. A string is split before it is filled, so a value is one argument.
    pub fn words(&self, node: &Node, spot: Spot) -> Result<Filled, Mistake> {
        let Some(scalar) = node.scalar().filter(|_| !node.is_null()) else { return self.fill(node, spot) };
        let plain = Template(vec![crate::expr::Piece::Text(scalar.text.clone())]);
        let line = if scalar.is_template { scalar.template().map_err(|why| node.place.mistake(why))? } else { &plain };
        let words = words::split(line).map_err(|message| node.place.mistake(message))?;
        Ok(Filled::firm(&node.place, splice(words.iter().map(|word| self.template(word, &node.place, spot)))?))
    }

    fn template(&self, template: &Template, place: &Place, spot: Spot) -> Result<Filled, Mistake> {
        match self.evaluate(template, place, spot)? {
            Ok(value) => self.spread(&value, place, spot.is_shut),
            Err(why) => self.pending(template.preview(spot.scope, &self.budget), why, place),
        }
    }

    fn pending(&self, text: String, why: Failure, place: &Place) -> Result<Filled, Mistake> {
        self.charge(text.len(), place)?;
        Ok(Filled { place: place.clone(), data: Data::Pending(text, why), is_loose: true })
    }

    /// The inner failure is one that is no mistake of the scenario's.
    fn evaluate(&self, template: &Template, place: &Place, spot: Spot) -> Result<Result<Value, Failure>, Mistake> {
        self.used_device.update(|used| used || template.uses("device"));
        self.needs_devices.update(|needs| needs || template.uses_machine());
        // With nothing measured in a template, arithmetic that has no result is the scenario's own.
        let blame = |failure| match failure {
            Failure::Unresolved(Unresolved::Missing(why)) => Failure::Invalid(why),
            other => other,
        };
        match template.fill(spot.scope, &self.budget).map_err(blame) {
            Err(failure) if is_mistake(&failure, spot.is_shut) => Err(place.mistake(failure.to_string())),
            outcome => Ok(outcome),
        }
    }

    fn spread(&self, value: &Value, place: &Place, is_loose: bool) -> Result<Filled, Mistake> {
        let data = match (value.present(), value.as_list()) {
            (Err(why), _) => return self.pending(value.to_string(), why, place),
            (_, Some(items)) => splice(items.iter().map(|item| self.spread(item, place, is_loose)))?,
            _ if value.as_map().is_some() => {
                return Err(place.mistake("a template can give a text, a number or a list here, but not a map"));
            }
            _ => {
                self.charge(size_of::<Filled>() + value.bytes(), place)?;
                Data::Scalar(value.clone())
            }
        };
        Ok(Filled { place: place.clone(), data, is_loose })
    }
}

/// Whether a failure is the scenario's fault, and not something that this machine lacks.
pub(super) fn is_mistake(failure: &Failure, is_shut: bool) -> bool {
    match failure {
        Failure::Undefined(_) | Failure::Limit(_) => true,
        Failure::Unset(_) | Failure::Invalid(_) => !is_shut,
        Failure::NotYet | Failure::Unresolved(_) => false,
    }
}

/// A list in which each item that is a list gives its own items.
fn splice(items: impl Iterator<Item = Result<Filled, Mistake>>) -> Result<Data, Mistake> {
    let mut all = Vec::new();
    for item in items {
        match item? {
            Filled { data: Data::List(inner), .. } => all.extend(inner),
            item => all.push(item),
        }
    }
    Ok(Data::List(all))
}
