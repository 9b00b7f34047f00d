//! The scenarios and workloads that are built into the binary.

use std::fs::OpenOptions;
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use super::files::Document;
use super::keys::Fields;

/// The folder, in a run's folder, that is a built-in scenario's `run.scenario_dir`.
pub(super) const UNPACKED: &str = "scenario";

const SCENARIOS: &[Builtin] = include!(concat!(env!("OUT_DIR"), "/scenarios.rs"));
const WORKLOADS: &[(&str, &[u8])] = include!(concat!(env!("OUT_DIR"), "/workloads.rs"));

/// A scenario that is built into the binary.
pub struct Builtin {
    pub name: &'static str,
    pub text: &'static str,
}

impl Builtin {
    /// The one that is called `name`, with or without `.yaml`.
    pub fn find(name: &str) -> Option<&'static Self> {
        SCENARIOS.iter().find(|builtin| builtin.name == name.strip_suffix(".yaml").unwrap_or(name))
    }

    /// The first sentence of its `description`.
    pub fn summary(&self) -> String {
        let description =
            |document: Document| Some(Fields::get(document.fields(), "description")?.scalar()?.text.clone());
        let description = Document::builtin(self).ok().and_then(description).unwrap_or_default();
        let words = description.split_whitespace().collect::<Vec<_>>().join(" ");
        words.split_inclusive(". ").next().unwrap_or_default().trim_end().to_owned()
    }
}

pub fn builtins() -> &'static [Builtin] {
    SCENARIOS
}

pub(super) fn unpack(run_dir: &Path) -> io::Result<()> {
    WORKLOADS.iter().try_for_each(|(name, content)| {
        let path = run_dir.join(UNPACKED).join(name);
        std::fs::create_dir_all(path.parent().expect("it is in a folder"))?;
        let mode = if content.starts_with(b"#!") { 0o777 } else { 0o666 };
        OpenOptions::new().write(true).create(true).truncate(true).mode(mode).open(path)?.write_all(content)
    })
}
