//! Finds and reads a scenario's files, each of them once.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::builtin::{Builtin, builtins};
use super::keys::{Fields, TOP};
use super::limits;
use super::mistake::{Mistake, Place};
use super::yaml::{self, Body, Node};
use crate::expr::suggest;
use crate::model::SourceText;

#[derive(Clone, Debug, PartialEq, Eq)]
enum Identity {
    Builtin(&'static str),
    /// The device and inode, which are the same by any path.
    File(u64, u64),
    Literal,
    Shipped,
}

/// One file, with known keys at its top.
#[derive(Debug)]
pub(super) struct Document {
    pub root: Node,
    /// As it was reached from the working folder. A built-in scenario has none.
    pub path: Option<PathBuf>,
    identity: Identity,
}

impl Document {
    pub fn builtin(builtin: &Builtin) -> Result<Self, Mistake> {
        Self::parse(format!("{}.yaml", builtin.name), builtin.text, None, Identity::Builtin(builtin.name))
    }

    fn parse(file: String, text: &str, path: Option<PathBuf>, identity: Identity) -> Result<Self, Mistake> {
        let source = Arc::new(SourceText { file, text: text.trim_start_matches('\u{feff}').to_owned() });
        let empty = || Mistake::new(format!("{} is empty: a scenario needs `steps`", source.file));
        Self::new(yaml::parse(&source)?.ok_or_else(empty)?, path, identity)
    }

    fn new(root: Node, path: Option<PathBuf>, identity: Identity) -> Result<Self, Mistake> {
        if matches!(root.body, Body::List(_)) {
            return Err(root.place.mistake("a scenario is a map: put `steps:` above this list"));
        }
        if Fields::of(&root, "a scenario", TOP)?.get("steps").is_none() {
            return Err(root.place.mistake("a scenario needs `steps`"));
        }
        Ok(Self { root, path, identity })
    }

    pub fn fields(&self) -> Fields<'_> {
        Fields(self.root.entries("").expect("`new` found a map"))
    }

    pub fn source(&self) -> &SourceText {
        &self.root.place.file
    }

    /// Where its includes start. A built-in scenario has no folder.
    pub fn folder(&self) -> Option<&Path> {
        self.path.as_deref().map(|path| path.parent().unwrap_or(path))
    }
}

/// A scenario's own file, and those that it includes.
#[derive(Clone, Debug)]
pub(super) struct Files {
    pub documents: Vec<Arc<Document>>,
    /// What each name means in each document.
    included: HashMap<(usize, String), usize>,
}

/// `Files`, as they travel to another machine.
#[derive(Serialize, Deserialize)]
struct Shipment {
    documents: Vec<(SourceText, Option<String>)>,
    included: Vec<((usize, String), usize)>,
}

impl Files {
    pub fn ship(&self) -> String {
        let path = |document: &Document| Some(document.path.as_ref()?.to_string_lossy().into_owned());
        let documents = self.documents.iter().map(|document| (document.source().clone(), path(document))).collect();
        let shipment = Shipment { documents, included: self.included.clone().into_iter().collect() };
        serde_json::to_string(&shipment).expect("it is text and numbers")
    }

    pub fn unship(text: &str) -> Result<Self, Mistake> {
        let is_sound = |all: &Shipment| {
            !all.documents.is_empty() && all.included.iter().all(|(_, number)| *number < all.documents.len())
        };
        let Shipment { documents, included } = serde_json::from_str(text).ok().filter(is_sound).ok_or_else(|| {
            Mistake::new("the shipped scenario cannot be read: the node needs the fleet's version of runplan")
        })?;
        let parse = |(SourceText { file, text }, path): (_, Option<String>)| {
            Document::parse(file, &text, path.map(Into::into), Identity::Shipped).map(Arc::new)
        };
        let documents = documents.into_iter().map(parse).collect::<Result<_, _>>()?;
        Ok(Self { documents, included: included.into_iter().collect() })
    }

    pub fn open(path_or_name: &str) -> Result<Self, Mistake> {
        let path = Path::new(path_or_name);
        let document = match Builtin::find(path_or_name) {
            Some(builtin) if !path.is_file() => Document::builtin(builtin)?,
            _ if !path.exists() && !path_or_name.contains(['/', '.']) => {
                let names = builtins().iter().map(|builtin| builtin.name);
                let hint = suggest(path_or_name, names);
                return Err(Mistake::new(format!("`{path_or_name}` is no file and no built-in scenario{hint}")));
            }
            _ => read(path, limits::FILE_BYTES, Mistake::new)?,
        };
        Ok(Self::of(document))
    }

    pub fn literal(label: &str, json: &serde_json::Value) -> Result<Self, Mistake> {
        let file = Arc::new(SourceText { file: label.into(), text: format!("{json:#}\n") });
        let end = file.text.len();
        let root = Node::literal(json, &Place { file, bytes: end..end, line: 0, column: 0 });
        Document::new(root, Some(PathBuf::new()), Identity::Literal).map(Self::of)
    }

    #[cfg(test)]
    pub fn from_text(text: &str) -> Result<Self, Mistake> {
        Document::parse("test.yaml".into(), text, None, Identity::Literal).map(Self::of)
    }

    fn of(document: Document) -> Self {
        Self { documents: vec![Arc::new(document)], included: HashMap::new() }
    }

    /// The number of the document that `include: name` means in document `from`.
    pub fn include(&mut self, from: usize, name: &str, place: &Place) -> Result<usize, Mistake> {
        let key = (from, name.to_owned());
        if let Some(&known) = self.included.get(&key) {
            return Ok(known);
        }
        let beside = |document: usize| Some(self.documents[document].folder()?.join(name));
        let paths: Vec<_> = beside(from).map_or_else(Vec::new, |own| [own].into_iter().chain(beside(0)).collect());
        let room = limits::FILE_BYTES.saturating_sub(self.documents.iter().map(|d| d.source().text.len()).sum());
        let path = paths.iter().find(|path| path.is_file());
        let identity = path.and_then(|path| path.metadata().ok()).map(|file| Identity::File(file.dev(), file.ino()));
        let builtin = Builtin::find(name).filter(|_| path.is_none());
        let identity = identity.or(builtin.map(|builtin| Identity::Builtin(builtin.name)));
        let mut number = self.documents.iter().position(|known| Some(&known.identity) == identity.as_ref());
        if number.is_none() {
            if self.documents.len() == limits::FILES {
                return Err(place.mistake(format!("this is past the limit of {} files", limits::FILES)));
            }
            let document = match (path, builtin) {
                (Some(path), _) => read(path, room, |message| place.mistake(message))?,
                (_, Some(builtin)) => Document::builtin(builtin)?,
                _ => {
                    let path = paths.first().map_or(Path::new(name), PathBuf::as_path).display();
                    return Err(place.mistake(format!("there is no file {path}, and no built-in scenario `{name}`")));
                }
            };
            number = Some(self.documents.len());
            self.documents.push(Arc::new(document));
        }
        Ok(*self.included.entry(key).or_insert(number.expect("it was found or read")))
    }
}

fn read(path: &Path, room: usize, refuse: impl Fn(String) -> Mistake) -> Result<Document, Mistake> {
    let shown = path.display();
    let mut bytes = Vec::new();
    let read = |bytes: &mut Vec<u8>| -> io::Result<Identity> {
        let file = File::open(path)?;
        let about = file.metadata()?;
        file.take(room as u64 + 1).read_to_end(bytes).map(|_| Identity::File(about.dev(), about.ino()))
    };
    let identity = read(&mut bytes).map_err(|error| refuse(format!("cannot read {shown}: {error}")))?;
    if bytes.len() > room {
        let limit = limits::FILE_BYTES >> 20;
        return Err(refuse(format!("{shown} takes the scenario past the limit of {limit} MiB")));
    }
    // The parser takes a NUL, which UTF-16 is full of, for the end of the file.
    let end = std::str::from_utf8(&bytes).map_or_else(|error| Some(error.valid_up_to()), |text| text.find('\0'));
    if let Some(end) = end {
        let line = 1 + bytes[..end].iter().filter(|byte| **byte == b'\n').count();
        return Err(refuse(format!("{shown}:{line}: this is not UTF-8 text: save the file as UTF-8")));
    }
    Document::parse(shown.to_string(), &String::from_utf8_lossy(&bytes), Some(path.into()), identity)
}
