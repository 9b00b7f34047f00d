//! Reads `requires`.

use super::checks::{refuse, too_early};
use super::expand::Expander;
use super::fill::{Data, Spot};
use super::keys::{Fields, REQUIRED_COMMAND, REQUIRES};
use super::mistake::Mistake;
use super::plan::{DeviceCount, RequiredCommand, Requirements};
use super::yaml::Node;
use crate::expr::Scope;

impl Expander<'_> {
    pub fn requirements(&mut self, node: Option<&Node>, scope: &Scope) -> Result<Requirements, Mistake> {
        let mut requirements = Requirements::default();
        let Some(node) = node else { return Ok(requirements) };
        let fields = Fields::of(node, "`requires`", REQUIRES)?;
        // An empty value asks for nothing, so that `--set model=` turns a requirement off.
        let text = |key| -> Result<_, Mistake> {
            let Some(node) = fields.get(key) else { return Ok(None) };
            let filled = self.filler.fill(node, Spot::open(scope))?;
            let is_null = matches!(&filled.data, Data::Scalar(value) if value.is_null());
            Ok(filled
                .read::<String>()?
                .filter(|text| !is_null && !text.trim().is_empty())
                .map(|text| (text, &node.place)))
        };
        requirements.model = text("model")?.map(|(model, place)| (model.trim().into(), place.source_line()));
        if let Some((text, place)) = text("devices")? {
            let wrong = || {
                place.mistake(format!("`{text}` is not a count of devices: write `8` for at least 8, or `exactly 8`"))
            };
            requirements.devices = Some((device_count(&text).ok_or_else(wrong)?, place.source_line()));
        }
        let counts = requirements.devices.as_ref().is_some_and(|(count, _)| *count != DeviceCount::AtLeast(0));
        self.filler.needs_devices.update(|needs| needs || counts || requirements.model.is_some());
        let commands = fields.get("commands").map(|node| node.items("`commands` is a list: start each with `- run:`"));
        for node in commands.transpose()?.unwrap_or_default() {
            requirements.commands.extend(self.required_command(node, scope)?);
        }
        Ok(requirements)
    }

    fn required_command(&mut self, node: &Node, scope: &Scope) -> Result<Option<RequiredCommand>, Mistake> {
        let fields = Fields::of(node, "a required command", REQUIRED_COMMAND)?;
        let is_shut = !fields.get("when").map_or(Ok(true), |when| self.may_hold(when, scope))?;
        let spot = Spot { scope, is_shut };
        let hint = fields.get("hint").map(|hint| self.filler.fill(hint, spot)?.read::<String>()).transpose()?.flatten();
        let run = fields.get("run").ok_or_else(|| node.place.mistake("a required command needs `run`"))?;
        let words: Option<Vec<String>> = self.filler.words(run, spot)?.read()?;
        let Some(words) = words.filter(|_| !is_shut) else { return Ok(None) };
        crate::steps::command::check_words(&words).map_err(|why| run.place.mistake(why))?;
        Ok(Some(RequiredCommand { run: words, hint, source: run.place.source_line() }))
    }

    /// Whether the condition is not known to be false on every device.
    fn may_hold(&mut self, node: &Node, scope: &Scope) -> Result<bool, Mistake> {
        let when = self.parsed.condition(node)?;
        self.filler.needs_devices.update(|needs| needs || when.expression().uses_machine());
        let mut scopes: Vec<_> = self.targets.iter().map(|target| target.scope(scope, target.best_dtype())).collect();
        scopes.extend(scopes.is_empty().then(|| scope.clone()));
        let mut may_hold = false;
        for scope in &scopes {
            let references = when.expression().survey(scope, &self.filler.budget);
            if let Some(reference) = references.map_err(|why| node.place.mistake(why.to_string()))?.first() {
                return Err(node.place.mistake(too_early(reference, scope)));
            }
            refuse(when.rehearse(scope, &self.filler.budget), &node.place, Spot::open(scope))?;
            may_hold |= !when.is_ruled_out(scope, &self.filler.budget);
        }
        Ok(may_hold)
    }
}

fn device_count(text: &str) -> Option<DeviceCount> {
    match text.split_whitespace().collect::<Vec<_>>()[..] {
        [count] | ["at", "least", count] => count.parse().ok().map(DeviceCount::AtLeast),
        ["exactly", count] => count.parse().ok().map(DeviceCount::Exactly),
        _ => None,
    }
}
