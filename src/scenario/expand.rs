//! Walks the steps as they are written, expanding groups, includes and matrices into drafts.

use std::time::Duration;

use super::context::Context;
use super::draft::{Action, Draft, Name};
use super::files::Files;
use super::fill::{Data, Filler};
use super::hardware::Target;
use super::keys::Fields;
use super::mistake::{Mistake, Place};
use super::vars::Vars;
use super::yaml::{Entry, Node};
use super::{Overrides, limits};
use crate::expr::{Failure, Value, is_name};
use crate::model::{RUN_STEP, Span};

/// The order of the drafts, with repeats not yet unrolled.
pub(super) enum Item {
    Draft(usize),
    Sequence(Vec<Item>),
    Parallel(Vec<Item>),
    Repeat(usize, Box<Item>),
}

pub(super) struct Expander<'a> {
    pub files: Files,
    pub filler: Filler,
    pub vars: Vars<'a>,
    pub overrides: &'a Overrides,
    pub targets: Vec<Target<'a>>,
    /// Why a variable in the scenario's `env` has no value.
    pub env_pending: Option<Failure>,
    pub drafts: Vec<Draft>,
    /// How many steps the drafts come to.
    pub steps: usize,
    pub parsed: super::checks::Parsed,
}

/// One combination of a matrix's values.
type Cell = Vec<(String, Value)>;

impl Expander<'_> {
    /// The steps under `key`. A matrix's cells stand side by side among them.
    pub fn list(&mut self, key: &str, node: &Node, outer: &Context) -> Result<Vec<Item>, Mistake> {
        let nodes = node.items(&format!("`{key}` is a list: start each step with `- `"))?;
        if nodes.is_empty() && key != "finally" {
            return Err(node.place.mistake(format!("`{key}` is empty: give it a step")));
        }
        if outer.path.len() > limits::GROUP_DEPTH {
            let limit = limits::GROUP_DEPTH;
            return Err(node.place.mistake(format!("groups and includes are nested past the limit of {limit} levels")));
        }
        let mut items = Vec::new();
        for (position, node) in nodes.iter().enumerate() {
            let mut context = outer.clone();
            context.path.push(position);
            self.entry(node, context, &mut items)?;
        }
        Ok(items)
    }

    fn entry(&mut self, node: &Node, mut context: Context, items: &mut Vec<Item>) -> Result<(), Mistake> {
        let (fields, action) = Fields::of_step(node)?;
        refuse_misplaced(fields, action)?;
        let when =
            fields.get("when").map(|node| self.parsed.condition(node).map(|when| (when, &node.place))).transpose()?;
        let Some(matrix) = fields.get("matrix") else {
            context.guards.extend(when.map(|(when, place)| (when.written_in(&context.scope), place.clone())));
            items.push(self.cell(node, fields, action, context)?);
            return Ok(());
        };
        // A `when` that shuts the step whatever the cell also excuses its matrix.
        let mut probe = context.clone();
        probe
            .guards
            .extend(when.clone().filter(|when| !when.0.expression().uses("matrix")).map(|(c, p)| (c, p.clone())));
        context.is_shut = self.is_shut(&probe);
        let cells = self.cells(matrix, &mut context)?;
        let steps_before = self.steps;
        for (number, cell) in cells.iter().enumerate() {
            let mut context = context.clone();
            context.enter_cell(cell);
            context.guards.extend(when.iter().map(|(when, place)| (when.written_in(&context.scope), (*place).clone())));
            items.push(self.cell(node, fields, action, context)?);
            if number == 0 {
                within_steps(steps_before + (self.steps - steps_before) * cells.len(), &matrix.place)?;
            }
        }
        Ok(())
    }

    fn cells(&self, matrix: &Node, context: &mut Context) -> Result<Vec<Cell>, Mistake> {
        const SHAPE: &str = "`matrix` is a map of lists, such as `{ dtype: [bf16, fp32] }`";
        let mut axes = Vec::new();
        for Entry { key, place, value: node } in matrix.entries(SHAPE)? {
            if !is_name(key) {
                return Err(
                    place.mistake(format!("an expression cannot spell `matrix.{key}`: use letters, digits and `_`"))
                );
            }
            let value = self.filler.value(node, context.spot())?;
            let values = match (value.present(), value.as_list()) {
                (Err(_), _) => vec![value.clone()],
                (_, Some(values @ [_, ..])) => values.to_vec(),
                _ if context.is_shut => vec![Value::absent(Failure::Unset(format!("`matrix.{key}` has no values")))],
                (_, Some(_)) => return Err(node.place.mistake(format!("`{key}` has no values, so no step would run"))),
                _ => return Err(node.place.mistake(format!("a matrix takes a list: write `[{value}]`"))),
            };
            for why in values.iter().filter_map(|value| value.present().err()) {
                context.note_pending(Some(&why));
                context.is_certain = false;
            }
            axes.push((key, values));
        }
        if axes.is_empty() {
            return Err(matrix.place.mistake(SHAPE));
        }
        let count = axes.iter().fold(1, |count: usize, (_, values)| count.saturating_mul(values.len()));
        within_steps(count.saturating_add(self.steps), &matrix.place)?;
        self.filler.charge(count * axes.iter().map(|(key, _)| key.len() + 64).sum::<usize>(), &matrix.place)?;
        let cell = |number: usize| {
            let mut stride = count;
            let pick = |(key, values): &(&std::sync::Arc<str>, Vec<Value>)| {
                stride /= values.len();
                (key.to_string(), values[number / stride % values.len()].clone())
            };
            axes.iter().map(pick).collect()
        };
        Ok((0..count).map(cell).collect())
    }

    /// One step or group, with its matrix values set.
    fn cell(&mut self, node: &Node, fields: Fields, action: &Entry, mut context: Context) -> Result<Item, Mistake> {
        self.apply_keys(fields, &mut context)?;
        let repeat =
            fields.get("repeat").map(|node| self.repeat(node, &mut context).map(|count| (count, node))).transpose()?;
        let name = fields.get("name").map(|node| self.name(node, &mut context)).transpose()?;
        let parts = context.labels.iter().chain(&context.groups).chain(name.as_ref().map(|name| &name.text));
        if parts.map(String::len).sum::<usize>() > limits::NAME_BYTES {
            let limit = limits::NAME_BYTES;
            return Err(node
                .place
                .mistake(format!("with its matrix values, this step's name is past the limit of {limit} bytes")));
        }
        let before = (self.steps, self.filler.bytes.get());
        let item = match &*action.key {
            "sequence" | "parallel" | "include" => {
                context.groups.extend(name.map(|name| name.text));
                self.group(fields, action, context)?
            }
            _ => {
                let name = name.unwrap_or_else(|| Name::numbered(&action.key, &context));
                let action = self.action(action, &mut context)?;
                let draft = self.draft(name, action, fields, &node.place, &context)?;
                self.drafts.push(draft);
                self.steps += 1;
                within_steps(self.steps, &node.place)?;
                Item::Draft(self.drafts.len() - 1)
            }
        };
        let Some((count, node)) = repeat else { return Ok(item) };
        self.steps = (self.steps - before.0).saturating_mul(count).saturating_add(before.0);
        within_steps(self.steps, &node.place)?;
        self.filler.charge((self.filler.bytes.get() - before.1) * (count - 1), &node.place)?;
        Ok(Item::Repeat(count, Box::new(item)))
    }

    fn group(&mut self, fields: Fields, action: &Entry, mut context: Context) -> Result<Item, Mistake> {
        let Entry { key, value: node, .. } = action;
        match &**key {
            "sequence" => self.list(key, node, &context).map(Item::Sequence),
            "parallel" => match self.list(key, node, &context)? {
                branches if branches.len() <= limits::BRANCHES => Ok(Item::Parallel(branches)),
                _ => Err(action.place.mistake(format!("this is past the limit of {} steps at once", limits::BRANCHES))),
            },
            _ => {
                let name: Option<String> = self.filler.fill(node, context.spot())?.read()?;
                let name =
                    name.ok_or_else(|| node.place.mistake("`include` must be known before the run: it can use vars"))?;
                let from = *context.documents.last().expect("the scenario's own is first");
                let number = self.files.include(from, &name, &node.place)?;
                if context.documents.contains(&number) {
                    return Err(node.place.mistake(format!(
                        "`{name}` includes itself, which would go past the limit of {} levels: remove one `include`",
                        limits::GROUP_DEPTH
                    )));
                }
                let document = self.files.documents[number].clone();
                context.documents.push(number);
                context.scope = self.vars.included(&document, fields.get("vars"), context.spot(), &self.filler)?;
                let steps = document.fields().get("steps").expect("every document has steps");
                self.list("steps", steps, &context).map(Item::Sequence)
            }
        }
    }

    fn action(&mut self, action: &Entry, context: &mut Context) -> Result<Action, Mistake> {
        let node = &action.value;
        Ok(match &*action.key {
            "sleep" => Action::Sleep(self.setting::<Span>(node, context)?.map_or(Duration::ZERO, |span| span.0)),
            verb @ ("wait" | "stop") => {
                Action::End { stops: verb == "stop", step: self.setting(node, context)?, place: node.place.clone() }
            }
            kind => Action::Work(Box::new(self.work(kind.parse().expect("it is no control"), action, context)?)),
        })
    }

    fn repeat(&self, node: &Node, context: &mut Context) -> Result<usize, Mistake> {
        match self.setting::<u64>(node, context)? {
            Some(0) if !context.is_shut => {
                Err(node.place.mistake("`repeat` is 1 or more: use `when` to turn a step off"))
            }
            Some(count) => Ok(count.max(1) as usize),
            None => {
                context.is_certain = false;
                Ok(1)
            }
        }
    }

    fn name(&self, node: &Node, context: &mut Context) -> Result<Name, Mistake> {
        let filled = self.filler.fill(node, context.spot())?;
        if let Data::Pending(text, _) = &filled.data {
            context.is_certain = false;
            return Ok(Name::numbered(text, context));
        }
        let text = filled.read::<String>()?.unwrap_or_default().trim().to_owned();
        let complaint = match text.as_str() {
            "" => "the name is empty".into(),
            RUN_STEP => format!("`{RUN_STEP}` is the name of the run's own checks: give this step another"),
            _ if text.contains(|c: char| c.is_control() || "#[]".contains(c)) => {
                "a name is one line with no `#`, `[` or `]`, which `repeat` and `matrix` add".into()
            }
            _ => return Ok(Name { text, numbered_at: None }),
        };
        Err(node.place.mistake(complaint))
    }
}

fn within_steps(steps: usize, place: &Place) -> Result<(), Mistake> {
    if steps <= limits::STEPS {
        return Ok(());
    }
    Err(place.mistake(format!("this takes the scenario past the limit of {} steps", limits::STEPS)))
}

fn refuse_misplaced(fields: Fields, action: &Entry) -> Result<(), Mistake> {
    let (misplaced, advice): (&[&str], _) = match &*action.key {
        "sequence" | "parallel" | "include" => (&["expect", "warn"], "put it on a step inside"),
        "sleep" | "wait" | "stop" => (
            &["expect", "warn", "per_device", "interval", "warmup", "timeout", "required"],
            "put it on the step that does the work",
        ),
        _ => return Ok(()),
    };
    match misplaced.iter().find_map(|key| fields.entry(key)) {
        Some(entry) => Err(entry.place.mistake(format!("`{}` takes no `{}`: {advice}", action.key, entry.key))),
        None => Ok(()),
    }
}
