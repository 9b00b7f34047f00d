//! From the devices that were found to a plan whose requirements are met.

use std::sync::Arc;

use super::{Phase, Run, refusal};
use crate::executor::cursor::Cursor;
use crate::executor::outbox::Action;
use crate::executor::preflight::select;
use crate::executor::requires::{Probes, judge_devices};
use crate::model::{DeviceId, Event, Exit, Fault, Machine, Planting, Status, Verdict};
use crate::scenario::{Mistake, Node, Scenario, Setting};
use crate::verdict::RESPONDING;

impl Run {
    /// Records the verdicts on requirements, and ends the run unless all were met.
    pub(super) fn require(&mut self, verdicts: Vec<Verdict>) -> bool {
        let met = !verdicts.iter().any(|verdict| verdict.status.is_bad());
        self.floor.judge_run(verdicts);
        if !met {
            self.abandon("a requirement was not met");
        }
        met
    }

    pub(super) fn discovered(&mut self, found: Result<Machine, Fault>) {
        let needs_devices =
            self.scenario.as_ref().is_none_or(Scenario::needs_devices) || !self.options.devices.is_empty();
        let mut machine = match found {
            Ok(machine) => machine,
            Err(fault) if needs_devices => {
                self.floor.judge_run(vec![fault_verdict(DeviceId::Host, &fault)]);
                return self.end(None);
            }
            Err(fault) => {
                let message = format!("the commands run with no telemetry: {fault}");
                self.floor.judge_run(vec![
                    Verdict::new(DeviceId::Host, "devices were found", Status::Warn, message).blame(fault.cause),
                ]);
                Machine::default()
            }
        };
        if let Err(message) = select(&mut machine.devices, &self.options.devices) {
            return self.refuse(refusal(message, None));
        }
        let stage = &mut self.floor.stage;
        stage.samplers.keep_only(&machine.devices, &mut stage.out);
        stage.out.record(Event::Machine(machine.clone()));
        let silent = machine
            .devices
            .iter()
            .filter_map(|device| Some(fault_verdict(device.id, stage.samplers.fault(device.id)?)))
            .collect();
        stage.machine = machine;
        // One silent GPU is no reason to skip the others' tests, even under `--fail-fast`.
        self.floor.judge_run(silent);
        self.floor.halt = None;
        if let Err(mistake) = self.plan() {
            self.refuse(refusal(mistake.to_string(), mistake.place.map(|place| *place)));
        }
    }

    fn plan(&mut self) -> Result<(), Mistake> {
        let Some(scenario) = self.scenario.take() else {
            self.floor.any_pass = true;
            self.end(None);
            return Ok(());
        };
        let machine = self.floor.stage.machine.clone();
        let setting = Setting {
            run_id: &self.options.run_id,
            dir: &self.options.dir,
            host: &self.options.host,
            machine: &machine,
        };
        let requirements = scenario.requirements(setting)?;
        let verdicts = judge_devices(&requirements, &machine);
        // A plan for the wrong machine may well be invalid, but the machine is then the finding.
        let mut plan = match scenario.plan(setting) {
            Err(_) if verdicts.iter().any(|verdict| verdict.status.is_bad()) => Default::default(),
            plan => plan?,
        };
        if let Some(planting) = self.options.planting {
            plant(&mut plan.steps, planting);
        }
        self.floor.names = plan.record.steps.iter().map(|step| step.name.clone()).collect();
        let stage = &mut self.floor.stage;
        stage.out.push(Action::Mask(plan.secrets.clone()));
        stage.out.record(Event::Plan(plan.record));
        (stage.env, stage.secrets) = (plan.env, plan.secrets);
        (self.steps, self.finally) = (Cursor::over(plan.steps), Cursor::over(plan.finally));
        if self.require(verdicts) {
            self.phase = Phase::Probing(Probes::start(requirements.commands, &mut self.floor.stage));
        }
        Ok(())
    }

    fn refuse(&mut self, verdict: Verdict) {
        self.floor.judge_run(vec![verdict]);
        self.end(Some(Exit::Usage));
    }
}

fn fault_verdict(device: DeviceId, fault: &Fault) -> Verdict {
    let (check, status) =
        if fault.is_unresponsive() { (RESPONDING, Status::Fail) } else { ("devices were found", Status::Error) };
    Verdict::new(device, check, status, &fault.message).blame(fault.cause)
}

fn plant(nodes: &mut [Node], planting: Planting) {
    for node in nodes {
        match node {
            Node::Step(step) => Arc::make_mut(step).planting = Some(planting),
            Node::Sequence(nodes) | Node::Parallel(nodes) => plant(nodes, planting),
            Node::Control(..) => {}
        }
    }
}
