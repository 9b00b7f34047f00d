//! The plan as `runplan check` prints it. What depends on the machine stays a template.

use super::draft::{Action, WorkDraft};
use super::fill::Data;
use super::link::{Entry, Shape};
use super::mistake::printable;
use super::plan::{DeviceCount, Requirements};
use crate::model::{Severity, Span};

/// Adds a line, indented by `depth`.
pub(super) fn line(out: &mut String, depth: usize, text: &str) {
    *out += &format!("{}{}\n", "  ".repeat(depth), printable(text));
}

pub(super) fn steps(out: &mut String, depth: usize, shapes: &[Shape], entries: &[Entry]) {
    for shape in shapes {
        match shape {
            Shape::Entry(index) if entries[*index].is_kept => entry(out, depth, &entries[*index]),
            Shape::Entry(_) => {}
            Shape::Sequence(inner) => steps(out, depth, inner, entries),
            Shape::Parallel(branches) => group(out, depth, "in parallel:", |out| {
                for branch in branches {
                    match branch {
                        Shape::Sequence(inner) => {
                            group(out, depth + 1, "in order:", |out| steps(out, depth + 2, inner, entries))
                        }
                        _ => steps(out, depth + 1, std::slice::from_ref(branch), entries),
                    }
                }
            }),
        }
    }
}

/// Adds a heading and what is under it, unless that is nothing.
pub(super) fn group(out: &mut String, depth: usize, heading: &str, body: impl FnOnce(&mut String)) {
    let mut lines = String::new();
    body(&mut lines);
    if !lines.is_empty() {
        line(out, depth, heading);
        *out += &lines;
    }
}

fn entry(out: &mut String, depth: usize, entry: &Entry) {
    let draft = entry.draft;
    let heading = match &draft.action {
        Action::Sleep(length) => format!("sleep {}", Span(*length)),
        Action::End { stops, .. } => {
            format!("{} {}", if *stops { "stop" } else { "wait for" }, entry.links.targets.join(", "))
        }
        Action::Work(work) => format!("{}: {}", entry.name(), work.kind),
    };
    line(out, depth, &if draft.is_shut { format!("{heading} (skipped)") } else { heading });
    for (guard, _) in &draft.guards {
        line(out, depth + 2, &format!("when {}", guard.condition.text()));
    }
    if let Some(work) = draft.work() {
        details(out, depth + 2, work);
    }
}

fn details(out: &mut String, depth: usize, work: &WorkDraft) {
    if let Data::Map(parameters) = &work.written.data {
        let parameters: Vec<_> = parameters.iter().map(|(key, _, value)| format!("{key}: {value}")).collect();
        let fit_on_a_line = parameters.iter().map(String::len).sum::<usize>() < 80;
        for together in parameters.chunks(if fit_on_a_line { usize::MAX } else { 1 }) {
            line(out, depth, &together.join(", "));
        }
    }
    let settings = [
        work.written_devices.as_ref().map(|devices| format!("on devices {devices}")),
        work.in_turn.then(|| "one device at a time".into()),
        (!work.timing.warmup.is_zero()).then(|| format!("warm-up {}", Span(work.timing.warmup))),
        work.timing.timeout.map(|timeout| format!("timeout {}", Span(timeout))),
        work.required.then(|| "required".into()),
    ];
    let settings: Vec<String> = settings.into_iter().flatten().collect();
    if !settings.is_empty() {
        line(out, depth, &settings.join(", "));
    }
    for (check, _) in &work.checks {
        let verb = if check.severity == Severity::Warn { "warn unless" } else { "expect" };
        let when = check.when.as_ref().map(|when| format!(", when {}", when.text())).unwrap_or_default();
        line(out, depth, &format!("{verb} {}{when}", check.check.text()));
    }
}

pub(super) fn requirements(out: &mut String, requirements: &Requirements) {
    let model = requirements.model.iter().map(|(model, _)| format!("model {model}"));
    let devices = requirements.devices.iter().map(|(count, _)| match count {
        DeviceCount::AtLeast(count) => format!("devices: at least {count}"),
        DeviceCount::Exactly(count) => format!("devices: exactly {count}"),
    });
    let commands = requirements.commands.iter().map(|command| format!("command [{}]", command.run.join(", ")));
    model.chain(devices).chain(commands).for_each(|what| line(out, 1, &format!("requires {what}")));
}
