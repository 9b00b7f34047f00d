//! The JSON Schema of a scenario file, made from the declarations that reading uses.

use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, SchemaGenerator};
use serde_json::{Map, Value, json};
use strum::VariantArray;

use super::keys::{BESIDE_INCLUDE, CONTROL, Form, IGNORED_PREFIX, Key, LONG_CHECK, PerDevice, STEP, TOP, names};
use crate::model::Backend;
use crate::steps::Kind;

const SCALAR: [&str; 4] = ["string", "number", "boolean", "null"];

/// The JSON Schema of a scenario file.
pub fn schema() -> Value {
    let mut step = object(STEP.iter().chain(CONTROL).chain(BESIDE_INCLUDE));
    for kind in Kind::VARIANTS {
        step["properties"][kind.to_string()] = kind_schema(*kind);
    }
    let actions = Kind::VARIANTS.iter().map(Kind::to_string).chain(names(CONTROL).map(String::from));
    step["oneOf"] = actions.map(|action| json!({ "required": [action] })).collect();
    step["dependencies"] = json!({ "vars": ["include"] });
    let mut schema = json!({
        "$schema": "http://json-schema.org/draft-07/schema#",
        "title": "runplan scenario",
        "required": ["steps"],
        "definitions": {
            "step": step,
            "template": { "type": "string", "pattern": r"\$\{\{", "description": "Text with `${{ expression }}` in it." },
        },
    });
    fields(&mut schema).extend(std::mem::take(fields(&mut object(TOP.iter()))));
    schema
}

fn generator() -> SchemaGenerator {
    SchemaSettings::draft07().with(|settings| settings.inline_subschemas = true).into_generator()
}

/// The schema of each of a kind's parameters, as its struct declares them.
pub(super) fn parameters(kind: Kind) -> Map<String, Value> {
    kind.params_schema(&mut generator()).get("properties").and_then(Value::as_object).cloned().unwrap_or_default()
}

pub(super) fn is_parameter(kind: Kind, name: &str) -> bool {
    parameters(kind).contains_key(name)
}

fn kind_schema(kind: Kind) -> Value {
    let mut properties = parameters(kind);
    for (name, schema) in &mut properties {
        *schema = widen(schema.take());
        if (kind, name.as_str()) == (Kind::Command, "run") {
            schema["anyOf"] = form(Form::Words)["anyOf"].take();
        }
    }
    json!({
        "description": kind.spec().summary,
        "type": ["object", "null"],
        "properties": properties,
        "additionalProperties": false,
    })
}

/// Lets a declared type be written as a scenario may write it: any scalar for a text, and a
/// template for anything but a map.
fn widen(mut schema: Value) -> Value {
    for inner in ["items", "additionalProperties"] {
        if let Some(inner) = schema.get_mut(inner).filter(|inner| inner.is_object()) {
            *inner = widen(inner.take());
        }
    }
    let is = |name: &str| schema["type"] == name || schema["type"][0] == name;
    let is_free_text = is("string") && ["enum", "title"].iter().all(|key| schema.get(key).is_none());
    if is_free_text || is("object") {
        schema["type"] = if is_free_text { json!(SCALAR) } else { json!(["object", "null"]) };
        return schema;
    }
    let notes = ["description", "default", "examples"];
    let notes = notes.iter().filter_map(|key| fields(&mut schema).shift_remove_entry(*key));
    let mut widened: Value = notes.filter(|(_, note)| !note.is_null()).collect();
    widened["anyOf"] = json!([schema, { "$ref": "#/definitions/template" }]);
    widened
}

fn fields(schema: &mut Value) -> &mut Map<String, Value> {
    schema.as_object_mut().expect("no schema here is a bare boolean")
}

fn object<'a>(keys: impl Iterator<Item = &'a Key>) -> Value {
    let property = |key: &Key| {
        let mut schema = form(key.form);
        schema["description"] = key.meaning.into();
        (key.name, schema)
    };
    json!({
        "type": "object",
        "properties": keys.map(property).collect::<Value>(),
        "patternProperties": { format!("^{IGNORED_PREFIX}"): {} },
        "additionalProperties": false,
    })
}

fn declared<T: JsonSchema>() -> Value {
    widen(T::json_schema(&mut generator()).into())
}

fn form(form: Form) -> Value {
    let list = |items: Value| json!({ "type": ["array", "null"], "items": items });
    let map = |values: Value| json!({ "type": ["object", "null"], "additionalProperties": values });
    let requiring = |keys: &[Key]| {
        let mut schema = object(keys.iter());
        schema["required"] = json!([keys[0].name]);
        schema
    };
    match form {
        Form::Text => declared::<String>(),
        Form::Boolean => declared::<bool>(),
        Form::Count => declared::<std::num::NonZeroU32>(),
        Form::Duration => declared::<crate::model::Span>(),
        Form::Backend => declared::<Backend>(),
        Form::PerDevice => declared::<PerDevice>(),
        Form::Condition => json!({ "type": ["string", "boolean"] }),
        Form::Devices => widen(json!({
            "anyOf": [{ "const": "all" }, { "type": "array", "minItems": 1, "items": { "type": ["integer", "string"] } }],
        })),
        Form::DeviceCount => widen(json!({
            "anyOf": [{ "type": "integer", "minimum": 0 }, { "type": "string", "pattern": r"^(exactly |at least )?\d+$" }],
        })),
        Form::Words => json!({ "anyOf": [{ "type": SCALAR }, { "type": "array", "items": { "type": SCALAR } }] }),
        Form::Checks => list(json!({ "anyOf": [{ "type": "string" }, requiring(LONG_CHECK)] })),
        Form::Steps => list(json!({ "$ref": "#/definitions/step" })),
        Form::Vars => map(json!(true)),
        Form::Env => map(json!({ "type": SCALAR })),
        Form::Matrix => map(widen(json!({ "type": "array", "minItems": 1 }))),
        Form::Map(keys) => object(keys.iter()),
        Form::ListOf(keys) => list(requiring(keys)),
    }
}
