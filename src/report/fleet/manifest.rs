//! `fleet.json`: what was asked of which nodes. The results themselves are in the nodes' journals.

use std::fs;
use std::io;
use std::path::Path;

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

use super::MANIFEST;
use crate::model::{Exit, FORMAT, Header};
use crate::report::{FolderError, folder, text};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Manifest {
    /// The latest attempt. Its `run_id` is the attempt's id.
    pub run: Header,
    pub recipe: Recipe,
    pub fail_outliers: bool,
    /// An attempt whose jobs may still be with the scheduler.
    pub unfinished: Option<String>,
    /// What ended the latest attempt early.
    pub stopped: Option<Stop>,
    pub nodes: IndexMap<String, Entry>,
}

/// What all results in one folder must have in common.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Recipe {
    /// A checksum of the scenario's files.
    pub sources: u32,
    /// The options that change what is tested, sorted, with secrets masked.
    pub options: Vec<String>,
    /// A checksum of the plan and of the masked values, too short to guess a secret from.
    pub plan: u16,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Stop {
    pub exit: Exit,
    pub message: String,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Entry {
    /// Only a journal that names this attempt is the node's result.
    pub attempt: String,
    /// What became of the node's job, for when the journal does not say.
    pub fate: String,
    /// Whether the job was ended from outside, as by preemption.
    #[serde(default)]
    pub was_cut_off: bool,
    /// The end of what the job printed, if it left no journal.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub output: String,
}

impl Manifest {
    pub fn read(dir: &Path) -> Result<Self, FolderError> {
        let path = dir.join(MANIFEST);
        let refusal = |why: String| FolderError(format!("cannot read the fleet's {}: {why}", path.display()));
        let bytes = fs::read(&path).map_err(|error| refusal(error.to_string()))?;
        let manifest: Self = serde_json::from_slice(&bytes).map_err(|error| refusal(error.to_string()))?;
        if manifest.run.format > FORMAT {
            return Err(refusal("a newer runplan wrote it. Install that one.".into()));
        }
        let ids = [&manifest.run.run_id].into_iter().chain(&manifest.unfinished);
        let unsafe_name = manifest.nodes.keys().chain(ids).find(|name| !is_safe_name(name)).cloned();
        match unsafe_name {
            Some(name) => Err(refusal(format!("`{}` is not a name that runplan writes", text::line(&name)))),
            None => Ok(manifest),
        }
    }

    pub fn write(&self, dir: &Path) -> io::Result<()> {
        folder::replace(&dir.join(MANIFEST), |out| {
            serde_json::to_writer_pretty(&mut *out, self)?;
            out.write_all(b"\n")
        })
    }
}

/// Whether this can be a folder's name, an argument and a line of `failed-nodes.txt` just as it is.
pub fn is_safe_name(name: &str) -> bool {
    name.len() <= 253
        && name.starts_with(|c: char| c.is_ascii_alphanumeric())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c))
}

/// The arguments that a node's run carries, and by which its journal is known.
pub fn marks(node: &str, attempt: &str) -> [String; 2] {
    [format!("--node={node}"), format!("--attempt={attempt}")]
}
