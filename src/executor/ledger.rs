//! The evidence of one running step, and the telemetry windows that feed it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use super::floor::Stage;
use crate::model::{Detail, DeviceId, Event, Num, Reading};
use crate::scenario::Step;
use crate::telemetry::{Report, Request, Watched, WindowId};
use crate::verdict::{Agreement, Evidence, Judge};

pub struct Ledger {
    pub step: Arc<Step>,
    pub window: WindowId,
    pub evidence: BTreeMap<DeviceId, Evidence>,
    pub agreement: Agreement,
    /// The devices whose window is open, and those whose window has been told to close.
    open: BTreeSet<DeviceId>,
    closing: BTreeSet<DeviceId>,
}

impl Ledger {
    pub fn new(step: Arc<Step>, window: WindowId, devices: impl Iterator<Item = DeviceId>) -> Self {
        let evidence = devices.map(|device| (device, Evidence::new(step.kind))).collect();
        Self {
            step,
            window,
            evidence,
            agreement: Agreement::default(),
            open: BTreeSet::new(),
            closing: BTreeSet::new(),
        }
    }

    pub fn on(&mut self, device: DeviceId) -> &mut Evidence {
        self.evidence.get_mut(&device).expect("a step gathers evidence only on its own devices")
    }

    /// The step's devices, without `host`.
    pub fn devices(&self) -> Vec<DeviceId> {
        self.evidence.keys().copied().filter(|&device| device != DeviceId::Host).collect()
    }

    /// The devices that are sampled under the work on `lane`.
    fn under(&self, lane: DeviceId) -> Vec<DeviceId> {
        if lane == DeviceId::Host { self.devices() } else { vec![lane] }
    }

    pub fn judge<'a>(&'a self, stage: &'a Stage) -> Judge<'a> {
        stage.judge(&self.step.name, &self.step.gate.scopes, &self.evidence)
    }

    pub fn open(&mut self, lane: DeviceId, watched: Option<Watched>, measuring: bool, stage: &mut Stage) {
        for device in self.under(lane) {
            for code in stage.unclaimed.remove(&device).into_iter().flat_map(|evidence| evidence.xids) {
                self.on(device).xid(code);
            }
            if let Some(fault) = stage.samplers.fault(device) {
                self.on(device).sampler_fault = Some(fault.clone());
                continue;
            }
            let request = Request::Open {
                window: self.window,
                interval: self.step.interval,
                watched: watched.clone(),
                measuring,
                workers: self.step.kind.contexts(self.evidence.len()),
            };
            stage.samplers.request(device, request, &mut stage.out);
            self.open.insert(device);
        }
    }

    /// Starts the statistics of a window that was opened without them.
    pub fn measure(&mut self, lane: DeviceId, stage: &mut Stage) {
        for device in self.under(lane).into_iter().filter(|device| self.open.contains(device)) {
            stage.samplers.request(device, Request::Measure { window: self.window }, &mut stage.out);
        }
    }

    pub fn close(&mut self, lane: DeviceId, stage: &mut Stage) {
        for device in self.under(lane) {
            if self.open.remove(&device) {
                stage.samplers.request(device, Request::Close { window: self.window }, &mut stage.out);
                self.closing.insert(device);
            }
        }
    }

    pub fn is_sampling(&self, device: DeviceId) -> bool {
        self.open.contains(&device) || self.closing.contains(&device)
    }

    pub fn all_closed(&self) -> bool {
        self.open.is_empty() && self.closing.is_empty()
    }

    /// Stops waiting for a window that will never close.
    pub fn forget(&mut self, device: DeviceId) {
        self.open.remove(&device);
        self.closing.remove(&device);
    }

    pub fn report(&mut self, device: DeviceId, report: Report, stage: &mut Stage) {
        match report {
            Report::Sample { measured, readings, .. } => {
                let values = readings.iter().map(Reading::value).collect();
                stage.out.record(Event::Sample { step: self.step.name.clone(), device, values });
                if measured {
                    self.on(device).sample(readings);
                }
            }
            Report::Xid(code) => self.on(device).xid(code),
            Report::Audited { .. } => {}
            Report::Closed { totals, .. } => {
                self.on(device).close(totals);
                self.forget(device);
            }
        }
    }

    pub fn announce(&self, device: DeviceId, length: Option<Duration>, stage: &mut Stage) {
        let seconds = length.map(|length| length.as_secs_f64());
        stage.out.record(Event::Measuring { step: self.step.name.clone(), device, seconds });
    }

    /// Values from the warm-up are journaled, but left out of the statistics.
    pub fn values(&mut self, device: DeviceId, metric: String, values: Vec<Num>, measuring: bool, stage: &mut Stage) {
        if measuring {
            self.on(device).figures.extend(&metric, &values);
        }
        stage.out.record(Event::Values { step: self.step.name.clone(), device, metric, values });
    }

    pub fn detail(&self, device: DeviceId, detail: Detail, stage: &mut Stage) {
        stage.out.record(Event::Detail { step: self.step.name.clone(), device, detail });
    }

    pub fn note(&self, text: String, stage: &mut Stage) {
        stage.out.record(Event::Note { step: self.step.name.clone(), text });
    }
}
