//! Turns YAML into a validated plan.
//!
//! `yaml` reads a tree, `expand` fills it into drafts, `link` unrolls them and settles the names
//! between them, and `assemble` makes the plan. Loading does all but the last for a machine of which
//! nothing is known yet, so it finds each mistake that does not depend on one.

mod assemble;
mod builtin;
mod checks;
mod context;
mod draft;
mod expand;
mod files;
mod fill;
mod hardware;
mod keys;
mod limits;
mod link;
mod mistake;
mod outline;
mod plan;
mod read;
#[cfg(test)]
mod reference;
mod requires;
mod schema;
#[cfg(test)]
mod tests;
mod vars;
mod words;
mod yaml;

use std::io;
use std::path::Path;

pub use builtin::{Builtin, builtins};
pub use mistake::Mistake;
pub use plan::{Control, DeviceCount, Gate, Node, Plan, RequiredCommand, Requirements, Step};
pub use schema::schema;

use self::context::Context;
use self::expand::{Expander, Item};
use self::files::{Document, Files};
use self::fill::Spot;
use self::link::{Linker, Shape};
use self::vars::{Environment, Vars};
use crate::expr::Scope;
use crate::model::{Backend, Machine, PlanRecord, Secrets, SourceText};

/// What the command line adds to a scenario.
#[derive(Clone, Debug, Default)]
pub struct Overrides {
    /// Each `NAME=VALUE` of `--set`.
    pub set: Vec<String>,
    pub only: Vec<String>,
    pub has_baseline: bool,
    /// The inherited environment.
    pub env: Vec<(String, String)>,
}

/// The run that a plan is made for.
#[derive(Clone, Copy, Debug)]
pub struct Setting<'a> {
    pub run_id: &'a str,
    /// Absolute.
    pub dir: &'a Path,
    pub host: &'a str,
    pub machine: &'a Machine,
}

/// A scenario whose files have been read, and checked as far as they can be without hardware.
#[derive(Clone, Debug)]
pub struct Scenario {
    files: Files,
    overrides: Overrides,
    backend: Backend,
    needs_devices: bool,
    secrets: Secrets,
    outline: String,
}

impl Scenario {
    /// Reads a file, or else the built-in scenario of that name.
    pub fn load(path_or_name: &str, overrides: &Overrides) -> Result<Self, Mistake> {
        Self::new(Files::open(path_or_name)?, overrides)
    }

    /// Takes a scenario that the command line made. Nothing in it is a template.
    pub fn literal(label: &str, document: &serde_json::Value, overrides: &Overrides) -> Result<Self, Mistake> {
        Self::new(Files::literal(label, document)?, overrides)
    }

    fn new(files: Files, overrides: &Overrides) -> Result<Self, Mistake> {
        let mut reading = Reading::start(files, overrides, None, false)?;
        Self::validate(&mut reading).map_err(|mistake| mistake.knowing(&reading.expander.vars.secrets))
    }

    fn validate(reading: &mut Reading) -> Result<Self, Mistake> {
        let document = reading.expander.files.documents[0].clone();
        let backend = match document.fields().get("backend") {
            Some(node) => {
                let backend = reading.expander.filler.fill(node, Spot::open(&reading.scope))?.read()?;
                backend.ok_or_else(|| node.place.mistake("`backend` must be known before the run: it can use vars"))?
            }
            None => Backend::default(),
        };
        reading.text(&document, "description")?;
        let mut outline = String::new();
        outline::line(&mut outline, 0, &format!("{} (backend {backend})", reading.name(&document)?));
        let requirements = reading.expander.requirements(document.fields().get("requires"), &reading.scope)?;
        outline::requirements(&mut outline, &requirements);
        let items = reading.expand(&document)?;
        let (linker, [steps, finally]) = reading.link(&items)?;
        outline::steps(&mut outline, 1, &steps, &linker.entries);
        outline::group(&mut outline, 1, "finally:", |out| outline::steps(out, 2, &finally, &linker.entries));
        let judges_devices = linker.entries.iter().any(|entry| entry.is_kept && entry.links.judges_devices);
        let Expander { files, filler, vars, overrides, .. } = &reading.expander;
        Ok(Self {
            files: files.clone(),
            overrides: (*overrides).clone(),
            backend,
            needs_devices: judges_devices || filler.needs_devices.get(),
            outline,
            secrets: vars.secrets.clone(),
        })
    }

    pub fn backend(&self) -> Backend {
        self.backend
    }

    /// False for a scenario of commands alone that neither names nor checks a device.
    pub fn needs_devices(&self) -> bool {
        self.needs_devices
    }

    /// The secrets that are known before there is a plan.
    pub fn secrets(&self) -> Secrets {
        self.secrets.clone()
    }

    /// The scenario's text, then that of each file that it includes.
    pub fn sources(&self) -> Vec<SourceText> {
        self.files.documents.iter().map(|document| document.source().clone()).collect()
    }

    /// The scenario with its includes, as one text, to run elsewhere just as it was read here.
    pub fn ship(&self) -> String {
        self.files.ship()
    }

    pub fn unship(text: &str, overrides: &Overrides) -> Result<Self, Mistake> {
        Self::new(Files::unship(text)?, overrides)
    }

    /// Writes the built-in workloads to `scenario/` in the run's folder, if the scenario may use them.
    pub fn unpack(&self, run_dir: &Path) -> io::Result<()> {
        let uses_them = |document: &Document| match document.folder() {
            Some(folder) => document.source().text.contains("run.workloads") && !folder.join("workloads").is_dir(),
            None => true,
        };
        if self.files.documents.iter().any(|document| uses_them(document)) { builtin::unpack(run_dir) } else { Ok(()) }
    }

    /// The plan as `runplan check` prints it.
    pub fn outline(&self) -> String {
        self.outline.clone()
    }

    pub fn requirements(&self, setting: Setting) -> Result<Requirements, Mistake> {
        // A var such as `devices[1].index` must not hide that the machine has too few devices.
        let mut reading = Reading::start(self.files.clone(), &self.overrides, Some(setting), true)?;
        reading.expander.requirements(self.files.documents[0].fields().get("requires"), &reading.scope)
    }

    pub fn plan(&self, setting: Setting) -> Result<Plan, Mistake> {
        let document = &self.files.documents[0];
        let mut reading = Reading::start(self.files.clone(), &self.overrides, Some(setting), false)?;
        let items = reading.expand(document)?;
        let (linker, shapes) = reading.link(&items)?;
        let mut planned = Vec::new();
        let [steps, finally] = shapes.map(|shapes| assemble::nodes(&shapes, &linker.entries, &mut planned));
        let vars = &reading.expander.vars;
        let record = PlanRecord {
            name: reading.name(document)?,
            description: reading.text(document, "description")?.unwrap_or_default(),
            vars: vars.declared.iter().map(|(name, (_, value))| (name.to_string(), value.to_json())).collect(),
            sources: self.sources(),
            steps: planned,
        };
        Ok(Plan { steps, finally, env: reading.environment.variables.clone(), secrets: vars.secrets.clone(), record })
    }
}

/// One pass over a scenario, for a known machine or for any.
struct Reading<'a> {
    expander: Expander<'a>,
    scope: Scope,
    environment: Environment,
}

impl<'a> Reading<'a> {
    fn start(
        files: Files,
        overrides: &'a Overrides,
        setting: Option<Setting<'a>>,
        is_lenient: bool,
    ) -> Result<Self, Mistake> {
        let filler = fill::Filler::default();
        let mut vars = Vars::new(overrides, setting)?;
        let (scope, environment) =
            vars.top(&files.documents[0], &filler, is_lenient).map_err(|mistake| mistake.knowing(&vars.secrets))?;
        let expander = Expander {
            files,
            filler,
            vars,
            overrides,
            targets: hardware::Target::all(setting.map(|setting| setting.machine)),
            env_pending: environment.pending.clone(),
            drafts: Vec::new(),
            steps: 0,
            parsed: checks::Parsed::default(),
        };
        Ok(Self { expander, scope, environment })
    }

    fn text(&self, document: &Document, key: &str) -> Result<Option<String>, Mistake> {
        let Some(node) = document.fields().get(key) else { return Ok(None) };
        let filled = self.expander.filler.fill(node, Spot::open(&self.scope))?;
        Ok(Some(filled.read()?.unwrap_or_else(|| filled.to_string()).trim().to_owned()).filter(|text| !text.is_empty()))
    }

    fn name(&self, document: &Document) -> Result<String, Mistake> {
        let stem = || Path::new(&document.source().file).file_stem().unwrap_or_default().to_string_lossy().into_owned();
        Ok(self.text(document, "name")?.unwrap_or_else(stem))
    }

    /// The items of `steps`, and those of `finally`.
    fn expand(&mut self, document: &Document) -> Result<[Vec<Item>; 2], Mistake> {
        let mut section = |number, key| match document.fields().get(key) {
            Some(node) => {
                self.expander.list(key, node, &Context::new(self.scope.clone(), number, self.expander.targets.len()))
            }
            None => Ok(Vec::new()),
        };
        let items = [section(0, "steps")?, section(1, "finally")?];
        self.expander.vars.check_set()?;
        link::number(&mut self.expander.drafts);
        Ok(items)
    }

    fn link(&self, [steps, finally]: &[Vec<Item>; 2]) -> Result<(Linker<'_>, [Vec<Shape>; 2]), Mistake> {
        let drafts = &self.expander.drafts;
        let mut linker = Linker::default();
        let shapes = [linker.unroll(steps, drafts, false)?, linker.unroll(finally, drafts, true)?];
        linker.keep_only(&self.expander.overrides.only)?;
        linker.link()?;
        Ok((linker, shapes))
    }
}
