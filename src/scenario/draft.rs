//! One step with its templates filled, before it is repeated and linked to the others.

use std::rc::Rc;
use std::time::Duration;

use super::checks::{Clause, Metrics};
use super::context::{Context, Timing, gap};
use super::expand::Expander;
use super::fill::{Data, Filled, Spot};
use super::hardware::Target;
use super::keys::{Fields, PerDevice};
use super::mistake::{Mistake, Place};
use super::yaml::Entry;
use crate::expr::{Condition, Scope, Template};
use crate::model::{DeviceId, Severity};
use crate::steps::{Kind, Work};
use crate::verdict::{Expectation, Guard};

pub(super) struct Name {
    pub text: String,
    /// Where the step is written, if its name takes a number to be unique.
    pub numbered_at: Option<Vec<usize>>,
}

impl Name {
    pub fn numbered(stem: &str, context: &Context) -> Self {
        Self { text: stem.into(), numbered_at: Some(context.path.clone()) }
    }
}

pub(super) struct Draft {
    pub name: Name,
    pub labels: Vec<String>,
    pub groups: Vec<String>,
    pub is_certain: bool,
    pub is_shut: bool,
    pub place: Place,
    pub name_place: Place,
    /// One for each device, then the host's.
    pub scopes: Vec<(DeviceId, Scope)>,
    pub guards: Vec<(Guard, Clause)>,
    pub action: Action,
}

pub(super) enum Action {
    Work(Box<WorkDraft>),
    Sleep(Duration),
    /// `wait` or `stop`.
    End {
        stops: bool,
        step: Option<String>,
        place: Place,
    },
}

pub(super) struct WorkDraft {
    pub kind: Kind,
    pub work: Vec<(DeviceId, Work)>,
    /// Why the work of some devices is only a placeholder.
    pub gaps: Vec<(DeviceId, String)>,
    /// The parameters as they were written and filled, for the outline.
    pub written: Filled,
    /// The `devices` key, likewise.
    pub written_devices: Option<Rc<str>>,
    pub metrics: Metrics,
    pub checks: Vec<(Expectation, Clause)>,
    pub until: Option<(Expectation, Clause)>,
    pub in_turn: bool,
    pub timing: Timing,
    pub required: bool,
}

impl WorkDraft {
    pub fn command(&self) -> Option<&crate::steps::command::Params> {
        if let Work::Command(params) = &self.work[0].1 { Some(params) } else { None }
    }

    pub fn runs_once(&self) -> bool {
        self.work[0].0 == DeviceId::Host
    }

    /// Whether the run carries on beside it. That is not known while a template that says so is not.
    pub fn is_background(&self) -> Option<bool> {
        let is_open =
            ["background", "detach"].iter().any(|key| self.written.get(key).is_some_and(|value| value.is_loose));
        let on = |(_, work): &(_, Work)| matches!(work, Work::Command(params) if params.is_background());
        if self.work.iter().any(on) { Some(true) } else { (!is_open).then_some(false) }
    }
}

impl Draft {
    pub fn work(&self) -> Option<&WorkDraft> {
        if let Action::Work(work) = &self.action { Some(work) } else { None }
    }
}

impl Expander<'_> {
    /// Reads a kind's parameters for each device that runs it.
    pub fn work(&mut self, kind: Kind, action: &Entry, context: &mut Context) -> Result<WorkDraft, Mistake> {
        let runs_once = kind == Kind::Command && context.per_device.is_none();
        self.filler.needs_devices.update(|needs| needs || !runs_once);
        if kind == Kind::Command {
            context.note_pending(self.env_pending.as_ref());
        }
        let (mut work, mut gaps) = (Vec::<(DeviceId, Work)>::new(), Vec::new());
        let mut written = None;
        if runs_once {
            let filled = self.parameters(kind, action, context.spot())?;
            context.note_pending(filled.pending());
            work.push((DeviceId::Host, filled.read_work(kind)?));
            written = Some(filled);
        }
        // Parameters that do not use `device` are read once. Only a command's grow with their text.
        let mut shared: Option<(Work, usize)> = None;
        for target in context.devices.iter().filter(|_| !runs_once).map(|&index| &self.targets[index]) {
            if let Some((same, bytes)) = &shared {
                self.filler.charge(if kind == Kind::Command { *bytes } else { 0 }, &action.place)?;
                work.push((target.id, same.clone()));
                continue;
            }
            let bytes_before = self.filler.bytes.get();
            self.filler.used_device.set(false);
            let (filled, own) = self.work_on(target, kind, action, context)?;
            if self.filler.used_device.get() || filled.has_loose_part() {
                gaps.extend(gap(filled.pending()).map(|why| (target.id, why)));
            } else {
                shared = Some((own.clone(), self.filler.bytes.get() - bytes_before));
            }
            work.push((target.id, own));
            written.get_or_insert(filled);
        }
        let written = written.ok_or_else(|| action.place.mistake(format!("this `{kind}` has no device to run on")))?;
        work.shrink_to_fit();
        refuse_shared_pid_file(&work, &written)?;
        for (_, work) in &work {
            if let Work::Command(params) = work {
                params.env.iter().for_each(|(name, value)| self.vars.secrets.consider(name, value));
            }
        }
        Ok(WorkDraft {
            kind,
            metrics: Metrics::new(kind, &written),
            work,
            gaps,
            written,
            written_devices: context.written_devices.clone(),
            checks: Vec::new(),
            until: None,
            in_turn: context.per_device == Some(PerDevice::InTurn),
            timing: context.timing,
            required: context.required,
        })
    }

    fn work_on(
        &self,
        target: &Target,
        kind: Kind,
        action: &Entry,
        context: &Context,
    ) -> Result<(Filled, Work), Mistake> {
        let is_shut = self.is_shut_on(target, context);
        let read = |dtype| {
            let filled =
                self.parameters(kind, action, Spot { scope: &target.scope(&context.scope, dtype), is_shut })?;
            filled.read_work(kind).map(|work| (filled, work))
        };
        // `device.peak.tflops` depends on the dtype, which is itself a parameter.
        let first = read(target.best_dtype())?;
        match target.device.map(|device| first.1.dtype(device)) {
            dtype if dtype != target.best_dtype() && self.filler.used_device.get() => read(dtype),
            _ => Ok(first),
        }
    }

    fn parameters(&self, kind: Kind, action: &Entry, spot: Spot) -> Result<Filled, Mistake> {
        let example = if kind == Kind::Command { "run: PROGRAM" } else { "name: value" };
        let entries =
            action.value.entries(&format!("`{kind}` takes a map of parameters: write `{kind}: {{ {example} }}`"))?;
        let fill = |entry: &Entry| {
            let Entry { key, place, value: node } = entry;
            let verbatim = |scalar: &super::yaml::Scalar| {
                self.filler.charge(scalar.text.len(), place)?;
                Ok(Filled::firm(&node.place, Data::Scalar(scalar.value())))
            };
            let filled = match (kind, &**key, node.scalar()) {
                (Kind::Command, "run", _) => self.filler.words(node, spot),
                (Kind::Command, "shell", Some(script)) if script.is_template => Err(node
                    .place
                    .mistake("`shell` is never templated: put the value in `env`, and write \"$NAME\" in the script")),
                (Kind::Monitor, "until", Some(check)) if Template::is_in(&check.text) => verbatim(check),
                _ => self.filler.fill(node, spot),
            };
            Ok((key.clone(), place.clone(), filled?))
        };
        Ok(Filled::firm(&action.place, Data::Map(entries.iter().map(fill).collect::<Result<_, Mistake>>()?)))
    }

    /// Gives the step its scopes, and checks its conditions and checks in them.
    pub fn draft(
        &mut self,
        name: Name,
        mut action: Action,
        fields: Fields,
        place: &Place,
        context: &Context,
    ) -> Result<Draft, Mistake> {
        let work = if let Action::Work(work) = &action { Some(&**work) } else { None };
        let scopes = self.scopes(work, context);
        // Mistakes are looked for on a device where the step will run, if there is one.
        let is_open = |&index: &usize| !self.is_shut_on(&self.targets[index], context);
        let open = context.devices.iter().position(is_open).unwrap_or(0);
        let spot = Spot { scope: &scopes[open].1, is_shut: context.is_shut };
        let mut guards = Vec::new();
        for (when, place) in &context.guards {
            let clause = self.guard(when, place, spot)?;
            guards.push((Guard { condition: when.clone(), source: place.source_line() }, clause));
        }
        if has_gap(work, context) {
            guards.push((
                Guard { condition: Condition::parameters_known(), source: place.source_line() },
                Clause::empty(place),
            ));
        }
        if let Action::Work(work) = &mut action {
            self.refuse_vars_named_as(&work.metrics, &context.scope)?;
            for (key, severity) in [("expect", Severity::Fail), ("warn", Severity::Warn)] {
                let nodes =
                    fields.get(key).map(|node| node.items(&format!("`{key}` is a list: start each check with `- `")));
                for node in nodes.transpose()?.unwrap_or_default() {
                    let check = self.expectation(node, severity, work, spot)?;
                    work.checks.push(check);
                }
            }
            work.until = self.until(work, spot)?;
        }
        Ok(Draft {
            name,
            labels: context.labels.clone(),
            groups: context.groups.clone(),
            is_certain: context.is_certain,
            is_shut: context.is_shut,
            place: place.clone(),
            name_place: fields.get("name").map_or(place, |node| &node.place).clone(),
            scopes,
            guards,
            action,
        })
    }

    fn scopes(&self, work: Option<&WorkDraft>, context: &Context) -> Vec<(DeviceId, Scope)> {
        let on_device = |(position, &index): (usize, &usize)| {
            let target = &self.targets[index];
            let own = work.and_then(|work| work.work.get(position)).zip(target.device);
            let dtype = own.map(|((_, work), device)| work.dtype(device)).or(target.best_dtype());
            (target.id, target.scope(&context.scope, dtype))
        };
        let mut scopes: Vec<_> = context.devices.iter().enumerate().map(on_device).collect();
        scopes.push((DeviceId::Host, context.scope.clone()));
        for (id, scope) in scopes.iter_mut().filter(|_| has_gap(work, context)) {
            let own = work.and_then(|work| work.gaps.iter().find(|gap| gap.0 == *id)).map(|gap| &gap.1);
            *scope = Condition::mark_parameters(scope, context.gap.as_ref().or(own).map(String::as_str));
        }
        scopes
    }
}

fn has_gap(work: Option<&WorkDraft>, context: &Context) -> bool {
    !context.is_shut && (context.gap.is_some() || work.is_some_and(|work| !work.gaps.is_empty()))
}

fn refuse_shared_pid_file(work: &[(DeviceId, Work)], written: &Filled) -> Result<(), Mistake> {
    match (work, written.get("detach")) {
        ([(_, Work::Command(first)), (_, Work::Command(second)), ..], Some(detach))
            if first.detach.is_some() && first.detach == second.detach && !detach.is_loose =>
        {
            Err(detach.place.mistake("each device needs a PID file of its own: put `${{ device.index }}` in its name"))
        }
        _ => Ok(()),
    }
}
