//! One sampler process for each device: it says what the device is, then samples it on request.

use std::collections::BTreeMap;
use std::time::Duration;

use super::Death;
use super::outbox::{Action, Child, Outbox};
use crate::model::{Device, DeviceId, Fault};
use crate::telemetry::{Report, Request, WindowId};
use crate::worker::{Down, Task, Up};

/// Starting NVML can take seconds for each GPU where the driver is not kept loaded.
const IDENTIFY: Duration = Duration::from_secs(20);

struct Window {
    interval: Duration,
    due: Duration,
    closing: bool,
}

struct Sampler {
    child: Child,
    started: Duration,
    device: Option<Device>,
    fault: Option<Fault>,
    windows: BTreeMap<WindowId, Window>,
    /// When it was asked for an audit that it has not yet given.
    audit: Option<Duration>,
}

pub enum News {
    Report(Report),
    /// No more reports will come.
    Gone(Fault),
}

#[derive(Default)]
pub struct Samplers(BTreeMap<DeviceId, Sampler>);

impl Samplers {
    pub fn start(ids: &[DeviceId], out: &mut Outbox) -> Self {
        let sampler = |id| {
            let child = out.spawn(Task::Sample(id));
            (id, Sampler { child, started: out.now, device: None, fault: None, windows: BTreeMap::new(), audit: None })
        };
        Self(ids.iter().copied().map(sampler).collect())
    }

    /// Every device, once each has answered or failed to.
    pub fn identified(&self) -> Option<Vec<Device>> {
        let device = |(&id, sampler): (_, &Sampler)| match (&sampler.device, &sampler.fault) {
            (None, None) => None,
            (Some(device), _) => Some(device.clone()),
            (None, fault) => Some(Device { id, fault: fault.clone(), ..Device::default() }),
        };
        self.0.iter().map(device).collect()
    }

    pub fn keep_only(&mut self, devices: &[Device], out: &mut Outbox) {
        self.0.retain(|id, sampler| {
            let selected = devices.iter().any(|device| device.id == *id);
            if !selected {
                out.push(Action::Kill(sampler.child));
            }
            selected
        });
    }

    pub fn fault(&self, device: DeviceId) -> Option<&Fault> {
        self.0.get(&device)?.fault.as_ref()
    }

    pub fn device_of(&self, child: Child) -> Option<DeviceId> {
        self.0.iter().find(|(_, sampler)| sampler.child == child && sampler.fault.is_none()).map(|(&id, _)| id)
    }

    pub fn any_auditing(&self) -> bool {
        self.0.values().any(|sampler| sampler.audit.is_some() && sampler.fault.is_none())
    }

    pub fn request(&mut self, device: DeviceId, request: Request, out: &mut Outbox) {
        let Some(sampler) = self.0.get_mut(&device) else { return };
        match request {
            Request::Open { window, interval, .. } => {
                sampler.windows.insert(window, Window { interval, due: out.now, closing: false });
            }
            Request::Audit => sampler.audit = Some(out.now),
            Request::Measure { window } | Request::Close { window } => {
                if let Some(window) = sampler.windows.get_mut(&window) {
                    window.due = window.due.min(out.now);
                    window.closing |= matches!(request, Request::Close { .. });
                }
            }
        }
        out.send(sampler.child, Down::Sampler(request));
    }

    pub fn message(&mut self, device: DeviceId, message: Up, out: &mut Outbox) -> Option<News> {
        let sampler = self.0.get_mut(&device)?;
        match message {
            Up::Identified(identity) => sampler.device = Some(*identity),
            Up::Failed(fault) => return Some(sampler.end(fault, out)),
            Up::Telemetry(report) => {
                match &report {
                    Report::Sample { window, .. } => {
                        if let Some(window) = sampler.windows.get_mut(window) {
                            window.due = out.now + if window.closing { Duration::ZERO } else { window.interval };
                        }
                    }
                    Report::Closed { window, .. } => drop(sampler.windows.remove(window)),
                    Report::Audited { .. } => sampler.audit = None,
                    Report::Xid(_) => {}
                }
                return Some(News::Report(report));
            }
            _ => {}
        }
        None
    }

    pub fn exited(&mut self, device: DeviceId, death: &Death, out: &mut Outbox) -> Option<News> {
        let sampler = self.0.get_mut(&device)?;
        Some(sampler.end(death.fault(&format!("the sampler of {device}"), sampler.doing()), out))
    }

    /// Ends each sampler whose next report is overdue.
    pub fn hung(&mut self, out: &mut Outbox) -> Vec<(DeviceId, News)> {
        let mut hung = Vec::new();
        for (&id, sampler) in self.0.iter_mut().filter(|(_, sampler)| sampler.fault.is_none()) {
            let identify = sampler.device.is_none().then_some(sampler.started + IDENTIFY);
            if out.overdue(identify.or(sampler.audit).or(sampler.windows.values().map(|window| window.due).min())) {
                let fault = Fault::unresponsive(format!("{id} hung while {}", sampler.doing()));
                hung.push((id, sampler.end(fault, out)));
            }
        }
        hung
    }
}

impl Sampler {
    fn doing(&self) -> &'static str {
        if self.device.is_none() { "asking what it is" } else { "reading its telemetry" }
    }

    fn end(&mut self, fault: Fault, out: &mut Outbox) -> News {
        out.push(Action::Kill(self.child));
        self.fault = Some(fault.clone());
        News::Gone(fault)
    }
}
