//! Makes the plan's nodes, and the journal's record of them, from linked entries.

use std::sync::Arc;

use super::draft::{Action, WorkDraft};
use super::link::{Entry, Shape};
use super::plan::{Control, Gate, Node, Step};
use crate::model::{DeviceId, PlannedStep, Severity};
use crate::steps::Work;
use crate::verdict::Expectation;

pub(super) fn nodes(shapes: &[Shape], entries: &[Entry], record: &mut Vec<PlannedStep>) -> Vec<Node> {
    let node = |shape: &Shape| match shape {
        Shape::Entry(index) => Some(&entries[*index]).filter(|entry| entry.is_kept).map(|entry| node(entry, record)),
        Shape::Sequence(inner) => {
            Some(nodes(inner, entries, record)).filter(|kept| !kept.is_empty()).map(Node::Sequence)
        }
        Shape::Parallel(inner) => {
            Some(nodes(inner, entries, record)).filter(|kept| !kept.is_empty()).map(Node::Parallel)
        }
    };
    shapes.iter().filter_map(node).collect()
}

fn node(entry: &Entry, record: &mut Vec<PlannedStep>) -> Node {
    let Entry { draft, links, .. } = entry;
    let scopes = draft.scopes.iter().map(|(id, scope)| {
        (*id, if links.step_names.is_empty() { scope.clone() } else { scope.with_step_names(&links.step_names) })
    });
    let gate = Gate { scopes: scopes.collect(), when: draft.guards.iter().map(|(guard, _)| guard.clone()).collect() };
    match &draft.action {
        Action::Sleep(length) => Node::Control(Control::Sleep(*length), gate),
        Action::End { stops: true, .. } => Node::Control(Control::Stop(links.targets.clone()), gate),
        Action::End { stops: false, .. } => Node::Control(Control::Wait(links.targets.clone()), gate),
        Action::Work(work) => {
            let step = step(entry, work, gate);
            record.push(planned(&step));
            Node::Step(Arc::new(step))
        }
    }
}

fn step(entry: &Entry, draft: &WorkDraft, gate: Gate) -> Step {
    let work = draft.work.iter().cloned().map(|(id, mut work)| {
        if let Work::Monitor(params) = &mut work
            && let Some(step) = params.process.as_ref().and_then(|process| entry.links.processes.get(process))
        {
            params.process = Some(step.clone());
        }
        (id, work)
    });
    let checks = draft.checks.iter().zip(&entry.links.on_host);
    Step {
        name: entry.name(),
        pool: entry.pool.clone(),
        kind: draft.kind,
        gate,
        work: work.collect(),
        in_turn: draft.in_turn,
        checks: checks.map(|((check, _), &on_host)| Expectation { on_host, ..check.clone() }).collect(),
        until: draft.until.as_ref().map(|(until, _)| until.clone()),
        interval: draft.timing.interval,
        warmup: draft.timing.warmup,
        timeout: draft.timing.timeout,
        required: draft.required,
        source: entry.draft.place.source_line(),
        planting: None,
    }
}

fn planned(step: &Step) -> PlannedStep {
    let checks = |severity| {
        step.checks.iter().filter(|check| check.severity == severity).map(|check| check.check.text().into()).collect()
    };
    PlannedStep {
        name: step.name.clone(),
        kind: step.kind.to_string(),
        devices: step.gate.scopes.keys().copied().filter(|id| *id != DeviceId::Host).collect(),
        params: step.work.iter().map(|(id, work)| (*id, work.params_json())).collect(),
        expect: checks(Severity::Fail),
        warn: checks(Severity::Warn),
    }
}
