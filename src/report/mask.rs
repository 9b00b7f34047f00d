//! Takes secrets out of an event, before the journal or any report sees it.

use std::borrow::Cow;

use serde_json::Value;

use super::text;
use crate::model::{Detail, Event, Header, Machine, Operand, PlanRecord, Secrets, StepResult};

#[derive(Default)]
pub struct Mask(Secrets);

impl Mask {
    pub fn extend(&mut self, secrets: &Secrets) {
        self.0.extend(secrets);
    }

    /// Learns the secrets among arguments such as `hf_token=…` and `--env=API_KEY=…`.
    pub fn consider_arguments(&mut self, args: &[String]) {
        for argument in args {
            for (place, _) in argument.match_indices('=').take(2) {
                self.0.consider(&argument[..place], &argument[place + 1..]);
            }
        }
    }

    pub fn event(&self, event: &mut Event) {
        if self.0.values().is_empty() {
            return;
        }
        match event {
            Event::Begin(header) => self.header(header),
            Event::Machine(machine) => self.machine(machine),
            Event::Plan(plan) => self.plan(plan),
            Event::StepStarted { step } | Event::Measuring { step, .. } | Event::Sample { step, .. } => self.text(step),
            Event::Values { step, metric, .. } => self.texts([step, metric]),
            Event::Xid { .. } => {}
            Event::Detail { step, detail, .. } => {
                self.text(step);
                self.detail(detail);
            }
            Event::Note { step, text } => self.texts([step, text]),
            Event::StepFinished(result) => self.result(result),
            Event::End(ending) => self.texts(&mut ending.untested),
        }
    }

    pub fn header(&self, header: &mut Header) {
        self.texts([&mut header.host, &mut header.scenario].into_iter().chain(&mut header.args));
    }

    fn machine(&self, machine: &mut Machine) {
        self.texts(machine.devices.iter_mut().filter_map(|device| Some(&mut device.fault.as_mut()?.message)));
    }

    fn plan(&self, plan: &mut PlanRecord) {
        self.texts([&mut plan.name, &mut plan.description]);
        self.texts(plan.sources.iter_mut().flat_map(|source| [&mut source.file, &mut source.text]));
        plan.vars.values_mut().for_each(|value| self.json(value));
        for step in &mut plan.steps {
            self.texts([&mut step.name].into_iter().chain(&mut step.expect).chain(&mut step.warn));
            step.params.values_mut().for_each(|value| self.json(value));
        }
    }

    fn detail(&self, detail: &mut Detail) {
        match detail {
            Detail::Settings(settings) => self.texts(settings.values_mut()),
            Detail::Log { path } => self.text(path),
            Detail::Detached { pid_file, log, .. } => self.texts([pid_file, log]),
            Detail::Timeline { .. } | Detail::PeerCopy { .. } => {}
        }
    }

    fn result(&self, result: &mut StepResult) {
        self.text(&mut result.step);
        self.texts(result.metrics.iter_mut().map(|measurement| &mut measurement.metric));
        for verdict in &mut result.checks {
            self.texts([&mut verdict.check, &mut verdict.message].into_iter().chain(&mut verdict.metric));
            self.texts(verdict.source.iter_mut().flat_map(|source| [&mut source.file, &mut source.text]));
            for operand in verdict.measured.iter_mut().chain(&mut verdict.limit) {
                if let Operand::Text(text) = operand {
                    self.text(text);
                }
            }
        }
    }

    fn json(&self, value: &mut Value) {
        match value {
            Value::String(text) => self.text(text),
            Value::Array(items) => items.iter_mut().for_each(|item| self.json(item)),
            Value::Object(entries) => entries.values_mut().for_each(|item| self.json(item)),
            Value::Number(number) => {
                if let Cow::Owned(masked) = self.0.mask(&number.to_string()) {
                    *value = masked.into();
                }
            }
            Value::Null | Value::Bool(_) => {}
        }
    }

    fn texts<'a>(&self, texts: impl IntoIterator<Item = &'a mut String>) {
        texts.into_iter().for_each(|text| self.text(text));
    }

    pub fn text(&self, text: &mut String) {
        if let Cow::Owned(masked) = self.0.mask(text) {
            *text = masked;
        }
        // Reports drop colour codes, which would join the halves of a secret that one splits.
        if let Cow::Owned(plain) = text::plain(text)
            && let Cow::Owned(masked) = self.0.mask(&plain)
        {
            *text = masked;
        }
    }
}
