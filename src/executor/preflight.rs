//! Finds the run's devices: one child surveys the driver, then each device's sampler identifies it.

use std::time::Duration;

use super::floor::Stage;
use super::outbox::{Action, Child, Input, Outbox};
use super::samplers::Samplers;
use crate::device::discovery::Survey;
use crate::model::{Backend, Cause, Device, Fault, Machine};
use crate::worker::{Task, Up};

/// Where the driver is not kept loaded, it starts each GPU in turn, in a few seconds each.
const SURVEY: Duration = Duration::from_secs(36);

pub struct Discovery {
    child: Child,
    due: Duration,
    survey: Option<Result<Survey, Fault>>,
}

impl Discovery {
    pub fn start(backend: Backend, out: &mut Outbox) -> Self {
        Self { child: out.spawn(Task::Survey(backend)), due: out.now + SURVEY, survey: None }
    }

    pub fn input(&mut self, input: &Input, stage: &mut Stage) {
        if self.survey.is_some() {
            return;
        }
        self.survey = match input {
            Input::Message(child, Up::Surveyed(survey)) if *child == self.child => {
                stage.samplers = Samplers::start(&survey.ids, &mut stage.out);
                Some(Ok(survey.clone()))
            }
            Input::Message(child, Up::Failed(fault)) if *child == self.child => Some(Err(fault.clone())),
            Input::Exited(child, death) if *child == self.child => {
                Some(Err(death.fault("discovery", "asking the driver for its GPUs")))
            }
            _ => None,
        };
    }

    /// The machine with every device that `CUDA_VISIBLE_DEVICES` leaves, once that is known.
    pub fn poll(&mut self, stage: &mut Stage) -> Option<Result<Machine, Fault>> {
        let found = match &self.survey {
            None if stage.out.overdue(self.due) => {
                Err(Fault::unresponsive("the driver hung while it was being asked for its GPUs").blame(Cause::Driver))
            }
            None => return None,
            Some(Err(fault)) => Err(fault.clone()),
            Some(Ok(survey)) => {
                survey.narrow(stage.samplers.identified()?).map(|devices| Machine { devices, ..survey.machine.clone() })
            }
        };
        stage.out.push(Action::Kill(self.child));
        Some(found)
    }
}

/// Narrows the devices to those of `--devices`, or says which selector names none.
pub fn select(devices: &mut Vec<Device>, selectors: &[String]) -> Result<(), String> {
    if let Some(unknown) = selectors.iter().find(|selector| !devices.iter().any(|device| device.answers_to(selector))) {
        let known: Vec<_> = devices.iter().map(|device| device.id.to_string()).collect();
        let known = if known.is_empty() { "none".into() } else { known.join(", ") };
        return Err(format!("error: --devices names `{unknown}`, which this run cannot see; it has {known}"));
    }
    devices.retain(|device| selectors.is_empty() || selectors.iter().any(|selector| device.answers_to(selector)));
    Ok(())
}
