//! Why checks were skipped, in a line for each reason.

use indexmap::{IndexMap, IndexSet};

use super::{Summary, findings, text};
use crate::model::{Device, Machine, Status, Verdict};

const MOST_NAMED: usize = 3;

/// Those that say the most about what the run left open come first.
#[derive(PartialEq, Eq, Hash, PartialOrd, Ord)]
enum Reason<'a> {
    UnknownPeak,
    Unsupported,
    NoPeer { gpu: bool },
    Said(&'a str),
}

/// A step that was skipped whole has a line of its own, and is not among these.
pub fn lines(summary: &Summary) -> Vec<String> {
    let mut reasons: IndexMap<Reason, Vec<(&str, &Verdict)>> = IndexMap::new();
    for (step, verdict) in skipped(summary) {
        reasons.entry(reason(verdict, &summary.machine)).or_default().push((step, verdict));
    }
    reasons.sort_keys();
    reasons.iter().map(|(reason, checks)| line(reason, checks)).collect()
}

/// Whether a limit was skipped because a device's rating is not known.
pub fn any_unknown_peak(summary: &Summary) -> bool {
    skipped(summary).any(|(_, verdict)| reason(verdict, &summary.machine) == Reason::UnknownPeak)
}

fn skipped(summary: &Summary) -> impl Iterator<Item = (&str, &Verdict)> {
    summary.checks().filter(|(step, verdict)| {
        verdict.status == Status::Skip && summary.span(step).is_some() && !verdict.check.starts_with("when ")
    })
}

fn reason<'a>(verdict: &'a Verdict, machine: &Machine) -> Reason<'a> {
    let alone =
        |device: &Device| machine.devices.iter().all(|other| other.id == device.id || other.name != device.name);
    match machine.device(verdict.device) {
        _ if verdict.source.is_none() => Reason::Unsupported,
        Some(device) if lacks_peak(&verdict.check, device) => Reason::UnknownPeak,
        Some(device) if verdict.check.contains("peers.") && alone(device) => Reason::NoPeer { gpu: device.id.is_gpu() },
        _ => Reason::Said(&verdict.message),
    }
}

fn lacks_peak(check: &str, Device { peak, .. }: &Device) -> bool {
    check.split("device.peak.").skip(1).any(|rest| match rest {
        _ if rest.starts_with("memory_gbps") => peak.memory_gbps.is_none(),
        _ if rest.starts_with("pcie_gbps") => peak.pcie_gbps.is_none(),
        _ => peak.tflops.is_empty(),
    })
}

fn line(reason: &Reason, checks: &[(&str, &Verdict)]) -> String {
    let places = findings::places(checks.iter().map(|(step, verdict)| (*step, verdict.device)), MOST_NAMED);
    let names: IndexSet<_> = checks.iter().map(|(_, verdict)| text::line(&verdict.check)).collect();
    let number = text::count(checks.len(), "check");
    match reason {
        Reason::UnknownPeak => format!("speed limits in {places}: the rated peak is not known"),
        Reason::Unsupported => format!("not supported by the device: {}", Vec::from_iter(names).join(", ")),
        Reason::NoPeer { gpu } => {
            let verb = if checks.len() == 1 { "needs" } else { "need" };
            format!("{number} {verb} a second {} of this model", if *gpu { "GPU" } else { "device" })
        }
        Reason::Said(why) => {
            let subject = if names.len() == 1 { &*names[0] } else { &number };
            format!("{subject} in {places}: {}", text::first_line(why))
        }
    }
}
