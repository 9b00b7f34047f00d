//! A scenario's `requires`: the devices, then the commands that are tried before step 1.

use std::collections::BTreeMap;
use std::time::Duration;

use super::floor::Stage;
use super::outbox::{Action, Child, Input};
use crate::model::{Cause, DeviceId, Machine, Operand, Span, Status, Verdict};
use crate::process::Report;
use crate::scenario::{DeviceCount, RequiredCommand, Requirements};
use crate::worker::{Task, Up};

/// Importing PyTorch from a cold network disk can take a minute or two.
const LIMIT: Duration = Duration::from_secs(180);

pub fn judge_devices(requirements: &Requirements, machine: &Machine) -> Vec<Verdict> {
    let status = |met| if met { Status::Pass } else { Status::Fail };
    let answering: Vec<_> =
        machine.devices.iter().filter(|device| !device.name.is_empty() || !device.uuid.is_empty()).collect();
    let mut verdicts = Vec::new();
    if let Some((count, source)) = &requirements.devices {
        let (check, wanted, met) = match *count {
            DeviceCount::AtLeast(wanted) => (format!("requires devices: {wanted}"), wanted, answering.len() >= wanted),
            DeviceCount::Exactly(wanted) => {
                (format!("requires devices: exactly {wanted}"), wanted, answering.len() == wanted)
            }
        };
        let message = if met {
            String::new()
        } else {
            format!("the run has {} and the scenario asks for {wanted}", answering.len())
        };
        let verdict =
            Verdict::new(DeviceId::Host, check, status(met), message).values(answering.len() as f64, wanted as f64);
        let cause = if answering.len() < wanted { Cause::Missing } else { Cause::Setup };
        verdicts.push(Verdict { source: Some(source.clone()), ..verdict.blame(cause) });
    }
    if let Some((model, source)) = &requirements.model {
        verdicts.extend(answering.iter().map(|device| {
            let met = is_model(&device.name, model);
            let message = if met { "" } else { "this is not the model that the scenario is written for" };
            let verdict = Verdict::new(device.id, format!("requires model: {model}"), status(met), message);
            let verdict = verdict.values(Operand::Text(device.name.clone()), Operand::Text(model.clone()));
            Verdict { source: Some(source.clone()), ..verdict.blame(Cause::Setup) }
        }));
    }
    verdicts
}

/// Whether each word of `model` is a whole word of `name`: A100 is in "NVIDIA A100-SXM4-80GB".
fn is_model(name: &str, model: &str) -> bool {
    let words = |text: &str| -> Vec<_> {
        text.split(|c: char| !c.is_alphanumeric()).filter(|word| !word.is_empty()).map(str::to_lowercase).collect()
    };
    let name = words(name);
    words(model).iter().all(|word| name.contains(word))
}

/// The required commands, all running at once.
pub struct Probes {
    running: BTreeMap<Child, RequiredCommand>,
    verdicts: BTreeMap<Child, Verdict>,
    started: Duration,
}

impl Probes {
    pub fn start(commands: Vec<RequiredCommand>, stage: &mut Stage) -> Self {
        let devices: Vec<_> = stage.machine.devices.iter().map(|device| device.id).collect();
        let mut running = BTreeMap::new();
        for (index, command) in commands.into_iter().enumerate() {
            let launch =
                stage.launch(command.run.clone(), &format!("logs/runplan.requires-{}.log", index + 1), &devices);
            running.insert(stage.out.spawn(Task::Keep(Box::new(launch))), command);
        }
        Self { running, verdicts: BTreeMap::new(), started: stage.out.now }
    }

    pub fn input(&mut self, input: &Input, stage: &mut Stage) {
        match input {
            Input::Message(child, Up::Command(Report::NotStarted(why))) => self.settle(*child, Some(why.clone())),
            Input::Message(child, Up::Command(Report::Ended(ended))) => {
                let last_line = ended.tail.trim_end().lines().last().map_or(String::new(), |line| format!(": {line}"));
                self.settle(
                    *child,
                    (ended.exit_code != 0).then(|| format!("it exited with code {}{last_line}", ended.exit_code)),
                );
            }
            Input::Exited(child, death) if self.running.contains_key(child) => {
                stage.out.push(Action::KillOrphans);
                self.settle(*child, Some(death.fault("its keeper", "running it").message));
            }
            _ => {}
        }
    }

    /// The verdicts, once every command has ended or run out of time.
    pub fn poll(&mut self, stage: &mut Stage) -> Option<Vec<Verdict>> {
        while let Some(&child) = self.running.keys().next().filter(|_| stage.out.reached(self.started + LIMIT)) {
            stage.out.push(Action::Kill(child));
            stage.out.push(Action::KillOrphans);
            self.settle(child, Some(format!("it timed out after {}", Span(LIMIT))));
        }
        self.running.is_empty().then(|| std::mem::take(&mut self.verdicts).into_values().collect())
    }

    fn settle(&mut self, child: Child, problem: Option<String>) {
        let Some(RequiredCommand { run, hint, source }) = self.running.remove(&child) else { return };
        let check =
            format!("requires {}", shlex::try_join(run.iter().map(String::as_str)).unwrap_or_else(|_| run.join(" ")));
        let (status, message) = match problem {
            Some(problem) => (Status::Error, [problem].into_iter().chain(hint).collect::<Vec<_>>().join("\n")),
            None => (Status::Pass, String::new()),
        };
        let verdict = Verdict::new(DeviceId::Host, check, status, message).blame(Cause::Setup);
        self.verdicts.insert(child, Verdict { source: Some(source), ..verdict });
    }
}

#[cfg(test)]
mod tests {
    use super::is_model;

    #[test]
    fn a_model_matches_whole_words() {
        assert!(is_model("NVIDIA A40", "a40"));
        assert!(is_model("NVIDIA A100-SXM4-80GB", "A100 80GB"));
        assert!(!is_model("NVIDIA RTX A4000", "A40"));
        assert!(!is_model("NVIDIA H100 PCIe", "H100 NVL"));
    }
}
