//! Judges one step from its evidence.

use std::collections::BTreeMap;

use super::{Baseline, Evidence, Expectation, History, Outcome, gpu, planted};
use crate::expr::{Check, Condition, Origin, Reference, Scope, Unresolved};
use crate::model::{Better, Cause, DeviceId, Machine, Severity, Statistic, Status, StepResult, Verdict, median};
use crate::steps::{Builtin, Kind, Work, monitor};

/// The built-in check that a lost, hung or crashing GPU fails.
pub const RESPONDING: &str = "responding";

pub struct Judge<'a> {
    pub step: &'a str,
    pub machine: &'a Machine,
    pub history: &'a History,
    pub baseline: &'a Baseline,
    pub scopes: &'a BTreeMap<DeviceId, Scope>,
    /// An entry for each device that the step ran on, and for `host` if it ran there.
    pub evidence: &'a BTreeMap<DeviceId, Evidence>,
}

/// The verdicts on a scenario's own checks, on one device.
#[derive(Default)]
struct Written {
    verdicts: Vec<Verdict>,
    /// The metrics whose built-in checks give way to them.
    replaces: Vec<String>,
}

impl Judge<'_> {
    pub fn holds(&self, condition: &Condition, device: DeviceId) -> Result<bool, Unresolved> {
        condition.evaluate(&self.scopes[&device], &|reference| self.resolve(device, reference))
    }

    pub fn result(
        &self,
        kind: Kind,
        work: &BTreeMap<DeviceId, Work>,
        checks: &[Expectation],
        planting: bool,
    ) -> StepResult {
        let written = BTreeMap::from_iter(self.evidence.keys().map(|&id| (id, self.written(kind, checks, id))));
        let mut result = StepResult { step: self.step.into(), ..StepResult::default() };
        for (&device, evidence) in self.evidence {
            // An `expect` that is judged on each device can be about the host's metric, such as `exit_code`.
            let bearing = written.iter().filter(|(id, _)| device == DeviceId::Host || **id == device);
            let replaced = Vec::from_iter(bearing.flat_map(|(_, written)| written.replaces.iter().cloned()));
            result.checks.extend(self.responding(device, evidence));
            result.checks.extend(self.completion(kind, device, evidence));
            result.checks.extend(self.received(device));
            result.checks.extend(self.process_seen(work.get(&device), device));
            result.checks.extend(evidence.settled.iter().cloned());
            result.checks.extend(self.built_in(kind, work.get(&device), device, &replaced, planting));
            result.checks.extend(written[&device].verdicts.iter().cloned());
            result.metrics.extend(evidence.figures.measurements(device));
        }
        result
    }

    fn written(&self, kind: Kind, checks: &[Expectation], device: DeviceId) -> Written {
        let host_alone = self.evidence.keys().all(|&device| device == DeviceId::Host);
        let mut written = Written::default();
        for expectation in checks.iter().filter(|check| host_alone || check.on_host == (device == DeviceId::Host)) {
            let verdict = self.expectation(kind, expectation, device);
            if expectation.severity != Severity::Warn && verdict.status != Status::Skip {
                written.replaces.extend(self.own_metrics(&expectation.check, device));
            }
            written.verdicts.push(verdict);
        }
        written
    }

    /// The kind's built-in checks and the GPU's, other than those on a metric in `replaced`.
    fn built_in(
        &self,
        kind: Kind,
        work: Option<&Work>,
        device: DeviceId,
        replaced: &[String],
        planting: bool,
    ) -> Vec<Verdict> {
        let (evidence, identity) = (&self.evidence[&device], self.machine.device(device));
        let judge = |builtin: &Builtin| self.builtin(kind, builtin, device, replaced);
        let mut verdicts = if planting {
            planted::verdicts(device, &evidence.planted, &judge(&Builtin::no_mismatch()).expect("nothing replaces it"))
        } else {
            work.map(|work| work.builtins(identity)).unwrap_or_default().iter().filter_map(judge).collect()
        };
        if let Some(gpu) = identity.filter(|_| device.is_gpu()) {
            let stands = |verdict: &Verdict| verdict.metric.as_ref().is_none_or(|metric| !replaced.contains(metric));
            verdicts.extend(gpu::verdicts(gpu, evidence).into_iter().filter(stands));
        }
        // Work that broke off proves nothing good, but what it found wrong still stands.
        if evidence.unfinished().is_some() || evidence.sampler_fault.is_some() {
            verdicts.retain(|verdict| !planting && matches!(verdict.status, Status::Fail | Status::Warn));
        }
        verdicts
    }

    /// Judges one of the scenario's checks on the evidence so far.
    pub fn expectation(&self, kind: Kind, expectation: &Expectation, device: DeviceId) -> Verdict {
        let Expectation { check, when, severity, source, .. } = expectation;
        let unjudged = if *severity == Severity::Warn { Status::Skip } else { Status::Error };
        let plain = |status, message: String| Verdict::new(device, check.text(), status, message);
        let unfinished = [device, DeviceId::Host].iter().find_map(|id| self.evidence.get(id)?.unfinished());
        let verdict = match (when.as_ref().map(|when| (when.text(), self.holds(when, device))), unfinished) {
            (Some((text, Ok(false))), _) => plain(Status::Skip, format!("`{text}` is false")),
            (_, Some(why)) => plain(unjudged, why.into()),
            (Some((text, Err(why))), _) => plain(unjudged, format!("`{text}` cannot be resolved: {why}")),
            _ => self.compare(kind, check, *severity, device, unjudged),
        };
        Verdict { source: Some(source.clone()), ..verdict }
    }

    fn builtin(&self, kind: Kind, builtin: &Builtin, device: DeviceId, replaced: &[String]) -> Option<Verdict> {
        let check = Check::parse(&builtin.check).expect("built-in checks are well-formed");
        let gives_way =
            builtin.replaceable && self.own_metrics(&check, device).iter().any(|metric| replaced.contains(metric));
        (!gives_way).then(|| self.compare(kind, &check, builtin.severity, device, Status::Skip))
    }

    fn own_metrics(&self, check: &Check, device: DeviceId) -> Vec<String> {
        let references = check.references(&self.scopes[&device]).into_iter();
        references.filter(|reference| reference.origin == Origin::Own).map(|reference| reference.metric).collect()
    }

    /// `unsupported` is the status where the device lacks what the check needs.
    fn compare(&self, kind: Kind, check: &Check, severity: Severity, device: DeviceId, unsupported: Status) -> Verdict {
        let (bad, missing) = match severity {
            Severity::Fail => (Status::Fail, Status::Error),
            Severity::Error => (Status::Error, Status::Error),
            Severity::Warn => (Status::Warn, Status::Skip),
        };
        let scope = &self.scopes[&device];
        let plain = |status, message: String| Verdict::new(device, check.text(), status, message);
        let mut verdict = match check.evaluate(scope, &|reference| self.resolve(device, reference)) {
            Ok(comparison) => plain(if comparison.holds { Status::Pass } else { bad }, String::new())
                .values(comparison.left, comparison.right),
            Err(Unresolved::NotFinite(why)) => plain(bad, why),
            Err(Unresolved::NothingToCompare(why)) => return plain(Status::Skip, why),
            Err(Unresolved::Unsupported(why)) => return plain(unsupported, why).blame(Cause::Setup),
            Err(Unresolved::Missing(why)) => return plain(missing, why).blame(Cause::Setup),
        };
        verdict.metric =
            check.subject(scope).filter(|subject| subject.origin == Origin::Own).map(|subject| subject.to_string());
        if verdict.status != Status::Pass {
            self.explain(kind, check, &mut verdict);
        }
        verdict
    }

    /// Adds what the step found, and the likely cause, to a check that does not hold.
    fn explain(&self, kind: Kind, check: &Check, verdict: &mut Verdict) {
        let metrics = self.own_metrics(check, verdict.device);
        let evidence = &self.evidence[&verdict.device];
        let findings: Vec<_> = evidence.findings.iter().filter(|finding| metrics.contains(&finding.metric)).collect();
        let subject = check.subject(&self.scopes[&verdict.device]).map(|subject| subject.metric);
        let declared = metrics.first().or(subject.as_ref()).and_then(|metric| kind.metric(metric));
        let mut lines: Vec<_> = [verdict.message.clone()].into_iter().filter(|line| !line.is_empty()).collect();
        lines.extend(findings.iter().map(|finding| finding.text.clone()));
        let by_kind = (kind == Kind::Command).then_some(Cause::Application);
        verdict.cause =
            findings.iter().find_map(|finding| finding.cause).or(declared.and_then(|metric| metric.cause)).or(by_kind);

        let is_speed = |name: &String| {
            let metric = kind.spec().metrics.iter().find(|metric| metric.name == name);
            metric.is_some_and(|metric| metric.better != Better::Neither && !metric.unit.is_empty())
        };
        let others = evidence.totals.as_ref().map_or(&[][..], |totals| &totals.other_processes);
        if kind.spec().loads && !metrics.is_empty() && metrics.iter().all(is_speed) && !others.is_empty() {
            lines.push(format!("other processes were using this GPU: {}", others.join(", ")));
            verdict.status = verdict.status.min(Status::Error);
            verdict.cause = Some(Cause::Busy);
        }
        if matches!(verdict.device, DeviceId::Cpu(_)) && verdict.cause.is_some_and(|cause| cause < Cause::Host) {
            verdict.cause = Some(Cause::Host);
        }
        verdict.message = lines.join("\n");
    }

    fn responding(&self, device: DeviceId, evidence: &Evidence) -> Option<Verdict> {
        match evidence.unresponsive().or(evidence.sampler_fault.as_ref()) {
            Some(fault) => Some(gpu::silent(device, fault)),
            None => (device.is_gpu() && evidence.unfinished().is_none())
                .then(|| Verdict::new(device, RESPONDING, Status::Pass, "")),
        }
    }

    /// A wrong word in a copy fails the GPU that received it too, unless the sender spoils its copies to others as well.
    fn received(&self, device: DeviceId) -> Option<Verdict> {
        let senders = self.evidence.iter().filter(|(_, sender)| sender.wrong_copies_to == [device]);
        let senders = Vec::from_iter(senders.map(|(id, _)| id.to_string()));
        let message = format!("copies from {} to {device} had wrong words", senders.join(", "));
        let verdict = Verdict::new(device, "copies from other GPUs arrive intact", Status::Fail, message);
        (!senders.is_empty()).then(|| verdict.blame(Cause::Interconnect))
    }

    /// It only warns, because a driver that lists the host's PIDs hides a process that is there.
    fn process_seen(&self, work: Option<&Work>, device: DeviceId) -> Option<Verdict> {
        let Some(Work::Monitor(monitor::Params { process: Some(process), .. })) = work else { return None };
        let memory =
            Reference { origin: Origin::Own, metric: "process_memory_mib".into(), statistic: Some(Statistic::Count) };
        let seen_anywhere = self.evidence.values().any(|evidence| evidence.figures.resolve(&memory).is_ok());
        let Err(Unresolved::Missing(why)) = self.own(device, &memory) else { return None };
        let verdict =
            Verdict::new(device, "the process was seen", Status::Warn, format!("`{process}` was never seen: {why}"));
        (!seen_anywhere).then(|| verdict.blame(Cause::Application))
    }

    /// The built-in check that the work was done, which nothing replaces.
    fn completion(&self, kind: Kind, device: DeviceId, evidence: &Evidence) -> Option<Verdict> {
        let name = match kind {
            Kind::Command => "the command ran",
            Kind::Monitor => "telemetry was sampled",
            _ => "work was done and verified",
        };
        let verdict = |status, message: &str| Verdict::new(device, name, status, message);
        Some(match (evidence.outcome.as_ref()?, kind, &evidence.verified) {
            (Outcome::Broken(fault), ..) => verdict(Status::Error, &fault.message).blame(fault.cause),
            (Outcome::Cut(why), ..) => verdict(Status::Error, why),
            (Outcome::Late(why), ..) => {
                verdict(Status::Fail, why).blame((kind == Kind::Command).then_some(Cause::Application))
            }
            (_, Kind::Command, _) => verdict(Status::Pass, ""),
            (_, Kind::Monitor, _) if evidence.figures.has_a_value() => verdict(Status::Pass, ""),
            (_, _, Some((count @ 1.., what))) => {
                let count = crate::model::grouped(*count);
                match gpu::figure(evidence, "mismatches") {
                    Ok(0.0) => verdict(Status::Pass, &format!("no mismatch in {count} verified {what}")),
                    _ => verdict(Status::Pass, &format!("{count} {what} were checked")),
                }
            }
            _ => verdict(Status::Error, "the step ended before it had measured anything"),
        })
    }

    fn resolve(&self, device: DeviceId, reference: &Reference) -> Result<f64, Unresolved> {
        match &reference.origin {
            Origin::Own => self.own(device, reference),
            Origin::Step(step) => self.history.resolve(step, device, reference),
            Origin::Baseline => self.baseline.resolve(self.step, self.machine.device(device), reference),
            Origin::Peers => {
                let model = |id| self.machine.device(id).map(|device| &device.name);
                let peers = self
                    .evidence
                    .iter()
                    .filter(|&(&id, peer)| id != device && model(id) == model(device) && peer.unfinished().is_none());
                median(peers.filter_map(|(_, peer)| peer.figures.resolve(reference).ok())).ok_or_else(|| {
                    Unresolved::NothingToCompare(format!("no other device of this model has `{}`", reference.metric))
                })
            }
        }
    }

    fn own(&self, device: DeviceId, reference: &Reference) -> Result<f64, Unresolved> {
        let on_host = self.evidence.get(&DeviceId::Host).filter(|host| host.figures.has(&reference.metric));
        let evidence = on_host.or(self.evidence.get(&device));
        let evidence =
            evidence.ok_or_else(|| Unresolved::Missing(format!("`{reference}` has not been measured yet")))?;
        match (&evidence.sampler_fault, crate::model::telemetry::metric(&reference.metric)) {
            (Some(fault), Some(_)) => Err(Unresolved::Missing(fault.message.clone())),
            (None, Some(_)) if device == DeviceId::Host => {
                Err(Unresolved::Missing(format!("`{reference}` needs a device")))
            }
            _ => evidence.figures.resolve(reference),
        }
    }
}
