//! Reads YAML into a tree that keeps each scalar's text and place. Only this module knows the parser.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, OnceLock};

use serde_saphyr::granit_parser::{ErrorKind, Event, Parser, ScalarStyle, ScanError, Span, Tag};

use super::limits;
use super::mistake::{Mistake, Place, look_alike};
use crate::expr::{Template, Value};
use crate::model::SourceText;

/// Cheap to clone: an alias shares what it stands for.
#[derive(Clone, Debug)]
pub(super) struct Node {
    pub place: Place,
    pub body: Body,
}

#[derive(Clone, Debug)]
pub(super) enum Body {
    Scalar(Arc<Scalar>),
    List(Arc<[Node]>),
    /// No key is repeated, and merges are done.
    Map(Arc<[Entry]>),
}

#[derive(Debug)]
pub(super) struct Scalar {
    pub text: String,
    /// It has no quotes, so it can be a number, a boolean or a null.
    is_plain: bool,
    pub is_template: bool,
    template: OnceLock<Result<Template, String>>,
}

#[derive(Clone, Debug)]
pub(super) struct Entry {
    pub key: Arc<str>,
    pub place: Place,
    pub value: Node,
}

impl Scalar {
    fn body(text: String, is_plain: bool, is_template: bool) -> Body {
        Body::Scalar(Arc::new(Self { text, is_plain, is_template, template: OnceLock::new() }))
    }

    /// Its value, with no template filled.
    pub fn value(&self) -> Value {
        if self.is_plain { Value::plain(&self.text) } else { self.text.as_str().into() }
    }

    pub fn template(&self) -> Result<&Template, &String> {
        self.template.get_or_init(|| Template::parse(&self.text)).as_ref()
    }
}

impl Node {
    pub fn scalar(&self) -> Option<&Scalar> {
        if let Body::Scalar(scalar) = &self.body { Some(scalar) } else { None }
    }

    pub fn is_null(&self) -> bool {
        self.scalar().is_some_and(|scalar| scalar.is_plain && scalar.value().is_null())
    }

    /// The items of a list. Nothing at all is an empty list.
    pub fn items(&self, otherwise: &str) -> Result<&[Self], Mistake> {
        match &self.body {
            Body::List(items) => Ok(items),
            _ if self.is_null() => Ok(&[]),
            _ => Err(self.place.mistake(otherwise)),
        }
    }

    /// The entries of a map. Nothing at all is an empty map.
    pub fn entries(&self, otherwise: &str) -> Result<&[Entry], Mistake> {
        match &self.body {
            Body::Map(entries) => Ok(entries),
            _ if self.is_null() => Ok(&[]),
            _ => Err(self.place.mistake(otherwise)),
        }
    }

    /// A tree in which nothing is a template.
    pub fn literal(json: &serde_json::Value, place: &Place) -> Self {
        let body = match json {
            serde_json::Value::String(text) => Scalar::body(text.clone(), false, false),
            serde_json::Value::Array(items) => {
                Body::List(items.iter().map(|item| Self::literal(item, place)).collect())
            }
            serde_json::Value::Object(fields) => {
                let entry = |(key, value): (&String, _)| Entry {
                    key: key.as_str().into(),
                    place: place.clone(),
                    value: Self::literal(value, place),
                };
                Body::Map(fields.iter().map(entry).collect())
            }
            other => Scalar::body(other.to_string(), true, false),
        };
        Self { place: place.clone(), body }
    }
}

/// The file's one document, if it has any.
pub(super) fn parse(file: &Arc<SourceText>) -> Result<Option<Node>, Mistake> {
    let mut builder = Builder::default();
    for event in Parser::new_from_str(&file.text) {
        let (event, span) = event.map_err(|error| explain(&error, file))?;
        let is_text = event.tag().map(|tag| is_text_tag(tag, &place(file, span.tag_span().unwrap_or(span))));
        builder.take(event, place(file, span), is_text.transpose()?.unwrap_or(false))?;
    }
    Ok(builder.document)
}

fn place(file: &Arc<SourceText>, span: Span) -> Place {
    let bytes = span.byte_range().unwrap_or_default();
    Place { file: file.clone(), bytes, line: span.start.line(), column: span.start.col() + 1 }
}

/// How large a node would be with its aliases written out.
#[derive(Clone, Copy)]
struct Extent {
    nodes: usize,
    depth: usize,
}

const LEAF: Extent = Extent { nodes: 1, depth: 0 };

struct Open {
    place: Place,
    anchor: usize,
    children: Vec<Node>,
    extent: Extent,
}

#[derive(Default)]
struct Builder {
    open: Vec<Open>,
    anchors: HashMap<usize, (Node, Extent)>,
    nodes: usize,
    document: Option<Node>,
}

impl Builder {
    fn take(&mut self, event: Event, place: Place, is_text: bool) -> Result<(), Mistake> {
        match event {
            Event::Scalar { value, style, anchor_id, .. } => {
                self.count(LEAF, &place)?;
                // The parser spells an omitted value `~`.
                let is_omitted = matches!(style, ScalarStyle::Plain { implicit: true, .. });
                let text = if is_omitted { String::new() } else { value.into_owned() };
                let is_template = Template::is_in(&text);
                let body = Scalar::body(text, matches!(style, ScalarStyle::Plain { .. }) && !is_text, is_template);
                self.finish(Node { place, body }, LEAF, anchor_id)
            }
            Event::Alias { anchor_id, .. } => {
                let found = self.anchors.get(&anchor_id).cloned();
                let (node, extent) = found.ok_or_else(|| place.mistake("this alias is inside its own anchor"))?;
                self.count(extent, &place)?;
                self.finish(Node { place, body: node.body }, extent, 0)
            }
            Event::SequenceStart { anchor_id, .. } | Event::MappingStart { anchor_id, .. } => {
                self.count(LEAF, &place)?;
                self.open.push(Open { place, anchor: anchor_id, children: Vec::new(), extent: LEAF });
                Ok(())
            }
            Event::SequenceEnd { .. } | Event::MappingEnd { .. } => {
                let Open { place, anchor, children, extent } = self.open.pop().expect("the parser pairs its events");
                let is_list = matches!(event, Event::SequenceEnd { .. });
                let body = if is_list { Body::List(children.into()) } else { Body::Map(pair(&children)?) };
                self.finish(Node { place, body }, extent, anchor)
            }
            _ => Ok(()),
        }
    }

    fn count(&mut self, extent: Extent, place: &Place) -> Result<(), Mistake> {
        self.nodes += extent.nodes;
        if self.nodes > limits::NODES {
            let limit = limits::NODES;
            Err(place.mistake(format!("with its aliases expanded, the file is past the limit of {limit} values")))
        } else if self.open.len() + extent.depth > limits::YAML_DEPTH {
            Err(place.mistake(too_deep()))
        } else {
            Ok(())
        }
    }

    fn finish(&mut self, node: Node, extent: Extent, anchor: usize) -> Result<(), Mistake> {
        if anchor != 0 {
            self.anchors.insert(anchor, (node.clone(), extent));
        }
        match self.open.last_mut() {
            Some(parent) => {
                parent.extent.nodes += extent.nodes;
                parent.extent.depth = parent.extent.depth.max(extent.depth + 1);
                parent.children.push(node);
            }
            None if node.is_null() => {}
            None if self.document.is_some() => {
                return Err(node.place.mistake("a file holds one scenario: remove the `---` above, or use `include`"));
            }
            None => self.document = Some(node),
        }
        Ok(())
    }
}

fn too_deep() -> String {
    format!("this is nested deeper than the limit of {} levels", limits::YAML_DEPTH)
}

fn is_text_tag(tag: &Tag, place: &Place) -> Result<bool, Mistake> {
    match tag.core_suffix() {
        Some("str") => Ok(true),
        Some("int" | "float" | "bool" | "null" | "seq" | "map") => Ok(false),
        _ => Err(place.mistake(format!(
            "the tag `{}` means nothing here: write `not` in a condition, and quote a text that starts with `!`",
            tag.original()
        ))),
    }
}

/// Makes a map of keys and values in turn. Its own keys hide those that `<<` merges in.
fn pair(children: &[Node]) -> Result<Arc<[Entry]>, Mistake> {
    let mut lines = HashMap::new();
    let (mut entries, mut merged) = (Vec::new(), Vec::new());
    for [key_node, value] in children.as_chunks().0 {
        let Some(key) = key_node.scalar() else {
            return Err(key_node.place.mistake("a key must be text; a template is written `${{ name }}`"));
        };
        let place = key_node.place.clone();
        if let Some(line) = lines.insert(key.text.as_str(), place.line) {
            return Err(place.mistake(format!("`{}` is repeated: keep one, with what line {line} holds", key.text)));
        }
        if key.is_plain && key.text == "<<" {
            for source in if let Body::List(sources) = &value.body { sources } else { std::slice::from_ref(value) } {
                merged.extend(source.entries("`<<` takes a map, or a list of maps")?);
            }
            continue;
        }
        let mut value = value.clone();
        // An omitted value has no place of its own to point at.
        if value.place.bytes.is_empty() && value.scalar().is_some() || value.is_null() {
            value.place = place.clone();
        }
        entries.push(Entry { key: key.text.as_str().into(), place, value });
    }
    let mut taken = HashSet::new();
    merged.retain(|entry| !lines.contains_key(&*entry.key) && taken.insert(&entry.key));
    Ok(merged.into_iter().cloned().chain(entries).collect())
}

/// Turns the parser's complaint into what to write.
fn explain(error: &ScanError, file: &Arc<SourceText>) -> Mistake {
    let place = place(file, Span::empty(*error.marker()));
    let line = place.source_line().text;
    let indent = &line[..line.len() - line.trim_start().len()];
    let above = file.text.lines().take(place.line.saturating_sub(1)).filter(|line| !line.trim().is_empty()).last();
    let after_key = line.split_once(": ").map_or("", |(_, value)| value.trim_start());
    let in_brackets = line.split_once("${{").is_some_and(|(before, _)| before.contains(['{', '[']))
        || file.text.get(place.bytes.start.saturating_sub(1)..).is_some_and(|rest| rest.starts_with("${{"));
    let advice = match error.kind() {
        ErrorKind::RecursionLimitExceeded => return place.mistake(too_deep()),
        _ if indent.contains('\t') || error.info().contains("tab") => "indent with spaces, not tabs",
        _ if line.starts_with("```") => "remove the Markdown fence",
        _ if error.info().contains("mapping values")
            && let Some(what) = above.and_then(look_alike) =>
        {
            &format!("the line above has {what}")
        }
        _ if in_brackets => "inside `{ }` or `[ ]`, a template needs quotes: write \"${{ name }}\"",
        _ if error.info().contains("escape") => "put a text that has `\\` in single quotes",
        _ if after_key.contains(": ") || after_key.starts_with(['"', '\'', '*', '@', '%', '`']) => {
            "put the whole value in quotes"
        }
        _ => "check the indentation, quotes and brackets here and on the line above",
    };
    place.mistake(format!("this is not valid YAML ({}): {advice}", error.info()))
}
