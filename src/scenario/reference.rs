//! Writes docs/reference.md from the declarations, and fails when the page is stale.

use serde_json::Value;
use strum::VariantArray;

use super::keys::{self, Key};
use super::{hardware, schema};
use crate::model::{Device, DeviceId, Form, Metric, Severity, telemetry};
use crate::steps::{Kind, Work};

const REWRITE: &str = "RUNPLAN_REWRITE=1 cargo test --lib reference";

#[test]
fn the_reference_is_current() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/reference.md");
    if std::env::var_os("RUNPLAN_REWRITE").is_some() {
        std::fs::write(path, page()).unwrap();
    }
    assert!(std::fs::read_to_string(path).unwrap() == page(), "docs/reference.md is stale: run `{REWRITE}`");
}

fn page() -> String {
    let mut parts = vec![
        "# Reference".into(),
        format!(
            "Every key, parameter and metric. [Writing scenarios](scenarios.md) explains how they fit together.\n\
             This page is generated from the code, by `{REWRITE}`."
        ),
        "## Top level".into(),
        key_table(keys::TOP),
        "`requires` takes:".into(),
        key_table(keys::REQUIRES),
        "Each of its `commands` takes:".into(),
        key_table(keys::REQUIRED_COMMAND),
        "## Steps".into(),
        "A step has one kind or one control key, and any of these:".into(),
        key_table(keys::STEP.iter().chain(keys::BESIDE_INCLUDE)),
        "The control keys are:".into(),
        key_table(keys::CONTROL),
        "A check is a text, or a map of:".into(),
        key_table(keys::LONG_CHECK),
        "## Kinds".into(),
    ];
    parts.extend(Kind::VARIANTS.iter().flat_map(|kind| kind_section(*kind)));
    parts.extend([
        "## Telemetry".into(),
        "It is sampled under every step, so any step can check it.".into(),
        metric_table(telemetry::SERIES.iter().chain(&telemetry::SCALARS)),
        "## Device fields".into(),
        table(
            ["Field", "Meaning"],
            hardware::FIELDS.map(|(name, meaning)| [format!("`device.{name}`"), meaning.into()]),
        ),
    ]);
    parts.join("\n\n") + "\n"
}

fn kind_section(kind: Kind) -> Vec<String> {
    let spec = kind.spec();
    let backends = if spec.on_cpu { "It runs on `cuda` and `cpu`." } else { "It needs a GPU." };
    let mut parts = vec![format!("### `{kind}`"), format!("{} {backends}", spec.summary)];
    let parameters = schema::parameters(kind);
    let rows = parameters.iter().map(|(name, schema)| {
        let meaning = schema["description"].as_str().expect("each parameter has a doc comment");
        [format!("`{name}`"), takes(schema), default(&schema["default"]), meaning.replace('\n', " ")]
    });
    parts.extend((!parameters.is_empty()).then(|| table(["Parameter", "Takes", "Default", "Meaning"], rows)));
    parts.extend((!spec.metrics.is_empty()).then(|| metric_table(spec.metrics)));
    let work: Work = kind.read_params(serde_json::json!({})).expect("each parameter has a default");
    let builtins = work.builtins(Some(&Device { id: DeviceId::Gpu(0), ..Device::default() }));
    let rows = builtins.iter().map(|builtin| {
        let status = match builtin.severity {
            Severity::Fail => "`fail`",
            Severity::Error => "`error`",
            Severity::Warn => "`warn`",
        };
        [format!("`{}`", builtin.check), status.into(), if builtin.replaceable { "yes" } else { "no" }.into()]
    });
    parts.extend(
        (!builtins.is_empty()).then(|| table(["Built-in check", "Otherwise", "An `expect` replaces it"], rows)),
    );
    parts
}

/// A parameter's type, in words.
fn takes(schema: &Value) -> String {
    let choices = schema["enum"].as_array().into_iter().flatten().filter_map(Value::as_str).collect::<Vec<_>>();
    match (schema["title"].as_str(), schema["type"].as_str().or(schema["type"][0].as_str())) {
        _ if !choices.is_empty() => format!("`{}`", choices.join("` `")),
        (Some(title), _) => title.into(),
        (_, Some("array")) => format!("list of {}", takes(&schema["items"])),
        (_, Some("object")) => "map".into(),
        (_, Some("string")) => "text".into(),
        (_, other) => other.expect("each parameter has a type").into(),
    }
}

fn default(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::Object(fields) if fields.is_empty() => String::new(),
        other => format!("`{}`", other.to_string().replace('"', "").replace(',', ", ")),
    }
}

fn key_table<'a>(keys: impl IntoIterator<Item = &'a Key>) -> String {
    table(["Key", "Meaning"], keys.into_iter().map(|key| [format!("`{}`", key.name), key.meaning.into()]))
}

fn metric_table<'a>(metrics: impl IntoIterator<Item = &'a Metric>) -> String {
    let row = |metric: &Metric| {
        let form = match metric.form {
            Form::Series => "series",
            Form::Scalar => "scalar",
            Form::Total => "total",
        };
        [format!("`{}`", metric.name), form.into(), metric.unit.into(), metric.meaning.into()]
    };
    table(["Metric", "Form", "Unit", "Meaning"], metrics.into_iter().map(row))
}

fn table<const N: usize>(heads: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> String {
    let line = |cells: [String; N]| format!("| {} |", cells.map(|cell| cell.replace('|', "\\|")).join(" | "));
    let top = [line(heads.map(String::from)), format!("|{}", "---|".repeat(N))];
    top.into_iter().chain(rows.into_iter().map(line)).collect::<Vec<_>>().join("\n")
}
