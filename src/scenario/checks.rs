//! Reads a step's checks and conditions, and refuses those that no run could judge.

use std::collections::HashMap;

use super::draft::WorkDraft;
use super::expand::Expander;
use super::fill::{Data, Filled, Spot, is_mistake};
use super::keys::{Fields, LONG_CHECK};
use super::mistake::{Mistake, Place};
use super::yaml::Node;
use crate::expr::{Check, Condition, Expression, Failure, Origin, Reference, Scope, unknown};
use crate::model::{Form, Severity, telemetry};
use crate::steps::Kind;
use crate::verdict::Expectation;

/// What a check costs in a plan, besides its text.
const CHECK_BYTES: usize = 256;

/// What a check or condition needs from other steps, which linking settles.
#[derive(Clone)]
pub(super) struct Clause {
    pub place: Place,
    /// Its references to other steps.
    pub steps: Vec<Reference>,
    /// Apart from those, it uses nothing that belongs to a device.
    pub is_of_host: bool,
}

impl Clause {
    pub fn empty(place: &Place) -> Self {
        Self { place: place.clone(), steps: Vec::new(), is_of_host: true }
    }
}

/// The metrics that a step measures.
pub(super) struct Metrics {
    kind: Kind,
    /// A command's own series.
    custom: Vec<String>,
}

impl Metrics {
    pub fn new(kind: Kind, parameters: &Filled) -> Self {
        let custom = match parameters.get("metrics").map(|metrics| &metrics.data) {
            Some(Data::Map(entries)) => entries.iter().map(|entry| entry.0.to_string()).collect(),
            _ => Vec::new(),
        };
        Self { kind, custom }
    }

    fn names(&self) -> impl Iterator<Item = &str> {
        let declared = self.kind.spec().metrics.iter().chain(&telemetry::SERIES).chain(&telemetry::SCALARS);
        self.custom.iter().map(String::as_str).chain(declared.map(|metric| metric.name))
    }

    fn is_series(&self, name: &str) -> Option<bool> {
        let declared = self.kind.metric(name).map(|metric| metric.form == Form::Series);
        declared.or_else(|| self.custom.iter().any(|custom| custom == name).then_some(true))
    }

    /// Says what is wrong with a reference to these metrics. `others` are the names that it might have meant.
    pub fn admit<'a>(&'a self, reference: &Reference, others: impl Iterator<Item = &'a str>) -> Result<(), String> {
        let bare = Reference { statistic: None, ..reference.clone() };
        match (self.is_series(&reference.metric), reference.statistic) {
            (Some(true), None) => Err(format!(
                "`{bare}` is a series, so it needs a statistic: write `{bare}.mean`, or one of \
                 min, max, p05, p50, p95, first, last, count and stddev"
            )),
            (Some(false), Some(_)) => Err(format!("`{bare}` is one value, so it has no statistics: write `{bare}`")),
            (Some(_), _) => Ok(()),
            (None, _) => {
                let sort = if reference.origin == Origin::Own { "metric or var" } else { "metric" };
                let complaint = unknown(sort, &reference.metric, self.names().chain(others));
                let own = self.names().filter(|name| telemetry::metric(name).is_none()).collect::<Vec<_>>();
                Err(match own.join("`, `") {
                    own if own.is_empty() || complaint.contains(": ") => complaint,
                    own => format!("{complaint}: this `{}` measures `{own}` and telemetry", self.kind),
                })
            }
        }
    }
}

/// The checks and conditions that have been parsed, by their text. A matrix reads each many times.
#[derive(Default)]
pub(super) struct Parsed {
    checks: HashMap<String, Check>,
    conditions: HashMap<String, Condition>,
}

impl Parsed {
    pub fn condition(&mut self, node: &Node) -> Result<Condition, Mistake> {
        let text =
            node.scalar().ok_or_else(|| node.place.mistake("`when` is one condition: join several with `and`"))?;
        cached(&mut self.conditions, &text.text, Condition::parse).map_err(|message| node.place.mistake(message))
    }

    fn check(&mut self, text: &str, place: &Place) -> Result<Check, Mistake> {
        cached(&mut self.checks, text, Check::parse).map_err(|message| place.mistake(message))
    }
}

fn cached<T: Clone>(
    known: &mut HashMap<String, T>,
    text: &str,
    parse: fn(&str) -> Result<T, String>,
) -> Result<T, String> {
    if !known.contains_key(text) {
        known.insert(text.into(), parse(text)?);
    }
    Ok(known[text].clone())
}

impl Expander<'_> {
    pub fn expectation(
        &mut self,
        node: &Node,
        severity: Severity,
        work: &WorkDraft,
        spot: Spot,
    ) -> Result<(Expectation, Clause), Mistake> {
        const SHAPE: &str = "a check is a text such as `tflops.mean >= 600`, or `{ check: ..., when: ... }`";
        let (node, when) = match node.entries(SHAPE) {
            Ok(entries @ [_, ..]) if entries.iter().any(|entry| ["check", "when"].contains(&&*entry.key)) => {
                let fields = Fields::of(node, "a check", LONG_CHECK)?;
                (fields.get("check").ok_or_else(|| node.place.mistake(SHAPE))?, fields.get("when"))
            }
            _ => (node, None),
        };
        let check = self.parsed.check(&node.scalar().ok_or_else(|| node.place.mistake(SHAPE))?.text, &node.place)?;
        let mut clause = Clause::empty(&node.place);
        let mut spot = spot;
        let when = when.map(|node| self.parsed.condition(node).map(|when| (when, &node.place))).transpose()?;
        if let Some((when, place)) = &when {
            self.survey(when.expression(), place, Some(work), spot, &mut clause)?;
            refuse(when.rehearse(spot.scope, &self.filler.budget), place, spot)?;
            spot.is_shut |= when.is_ruled_out(spot.scope, &self.filler.budget);
        }
        self.judged(check, when.map(|(when, _)| when), severity, clause, work, spot)
    }

    /// A `monitor`'s `until`, which is judged while the step runs.
    pub fn until(&mut self, work: &WorkDraft, spot: Spot) -> Result<Option<(Expectation, Clause)>, Mistake> {
        let (crate::steps::Work::Monitor(params), Some(written)) = (&work.work[0].1, work.written.get("until")) else {
            return Ok(None);
        };
        let Some(text) = &params.until else { return Ok(None) };
        let check = self.parsed.check(text, &written.place)?;
        let is_scalar = |reference: &&Reference| {
            matches!(reference.origin, Origin::Own | Origin::Peers)
                && work.metrics.is_series(&reference.metric) == Some(false)
        };
        if let Some(scalar) = check.references(spot.scope).iter().find(is_scalar) {
            return Err(written.place.mistake(format!(
                "`{scalar}` is known only when the step ends: `until` needs a series, such as `temperature_c.last < 50`"
            )));
        }
        self.judged(check, None, Severity::Fail, Clause::empty(&written.place), work, spot).map(Some)
    }

    fn judged(
        &self,
        check: Check,
        when: Option<Condition>,
        severity: Severity,
        mut clause: Clause,
        work: &WorkDraft,
        spot: Spot,
    ) -> Result<(Expectation, Clause), Mistake> {
        let place = clause.place.clone();
        self.survey(check.expression(), &place, Some(work), spot, &mut clause)?;
        refuse(check.rehearse(spot.scope, &self.filler.budget), &place, spot)?;
        clause.is_of_host &= work.runs_once();
        Ok((Expectation { check, when, severity, on_host: false, source: place.source_line() }, clause))
    }

    /// Checks a `when` that is judged before its step starts.
    pub fn guard(&self, when: &Condition, place: &Place, spot: Spot) -> Result<Clause, Mistake> {
        let mut clause = Clause::empty(place);
        self.survey(when.expression(), place, None, spot, &mut clause)?;
        refuse(when.rehearse(spot.scope, &self.filler.budget), place, spot)?;
        Ok(clause)
    }

    /// Checks the names in an expression, and adds what it uses to `clause`.
    fn survey(
        &self,
        expression: &Expression,
        place: &Place,
        work: Option<&WorkDraft>,
        spot: Spot,
        clause: &mut Clause,
    ) -> Result<(), Mistake> {
        self.filler.charge(CHECK_BYTES, place)?;
        self.filler.needs_devices.update(|needs| needs || expression.uses_machine());
        clause.is_of_host &= !expression.uses("device");
        let references =
            expression.survey(spot.scope, &self.filler.budget).map_err(|why| place.mistake(why.to_string()))?;
        for reference in references {
            if matches!(reference.origin, Origin::Step(_)) {
                clause.steps.push(reference);
                continue;
            }
            let Some(work) = work else {
                return Err(place.mistake(too_early(&reference, spot.scope)));
            };
            work.metrics.admit(&reference, spot.scope.names()).map_err(|message| place.mistake(message))?;
            let is_telemetry = telemetry::metric(&reference.metric).is_some();
            clause.is_of_host &= !is_telemetry;
            if reference.origin == Origin::Peers && work.runs_once() && !is_telemetry {
                return Err(
                    place.mistake(format!("this command runs once, so there is no `{reference}`: set `per_device`"))
                );
            }
            if reference.origin == Origin::Baseline && !self.overrides.has_baseline && !spot.is_shut {
                return Err(place.mistake(format!("`{reference}` needs an earlier run: pass `--baseline DIR`")));
            }
        }
        Ok(())
    }

    pub fn refuse_vars_named_as(&self, metrics: &Metrics, scope: &Scope) -> Result<(), Mistake> {
        let declared =
            |name| self.vars.declared.get(name).filter(|_| scope.get(name).is_some()).map(|var| (name, &var.0));
        match metrics.names().find_map(declared) {
            Some((name, place)) => Err(place.mistake(format!(
                "`{name}` is a metric of a `{}` step in this scenario: give the var another name, such as `{name}_limit`",
                metrics.kind
            ))),
            None => Ok(()),
        }
    }
}

pub(super) fn refuse(outcome: Result<(), Failure>, place: &Place, spot: Spot) -> Result<(), Mistake> {
    match outcome {
        Err(failure) if is_mistake(&failure, spot.is_shut) => Err(place.mistake(failure.to_string())),
        _ => Ok(()),
    }
}

/// What to say of a step's own measurement, or a misspelt var, in a condition that comes before the step.
pub(super) fn too_early(reference: &Reference, scope: &Scope) -> String {
    if reference.origin == Origin::Own
        && reference.statistic.is_none()
        && telemetry::metric(&reference.metric).is_none()
    {
        return unknown("name", &reference.metric, scope.names());
    }
    format!("`{reference}` is not measured yet when this is judged: only `steps.NAME.METRIC` of an earlier step is")
}
