//! `runplan schema`, as an editor and a validator see it.

use serde_json::Value;

use crate::support::{Finished, Runplan};

/// Prints each file that the schema refuses.
const VALIDATE: &str = "
import json, sys, jsonschema, yaml
schema = json.load(open('schema.json'))
validator = jsonschema.validators.validator_for(schema)
validator.check_schema(schema)
for path in sys.argv[1:]:
    if not validator(schema).is_valid(yaml.safe_load(open(path))):
        print(path)
";

fn validate(runplan: &Runplan, files: &[String]) -> Finished {
    runplan.write("schema.json", runplan.run(&["schema"]).exits(0).stdout);
    runplan.spawn(runplan.program("python3").args(["-c", VALIDATE]).args(files)).wait().exits(0)
}

fn write_each(runplan: &Runplan, scenarios: &[&str]) -> Vec<String> {
    let write = |(number, yaml)| {
        let name = format!("{number}.yaml");
        runplan.write(&name, yaml);
        name
    };
    scenarios.iter().enumerate().map(write).collect()
}

#[test]
fn every_key_is_explained() {
    fn count(schema: &Value) -> usize {
        let properties = schema["properties"].as_object().into_iter().flatten();
        let explained = |(name, property): (_, &Value)| {
            assert!(property["description"].is_string(), "`{name}` has no description");
            1 + count(property)
        };
        properties.map(explained).sum()
    }
    let schema: Value = serde_json::from_str(&Runplan::new().run(&["schema"]).exits(0).stdout).unwrap();
    let step = &schema["definitions"]["step"];
    assert!(count(&schema) > 8 && count(step) > 50);
    assert_eq!(step["properties"]["matmul"]["properties"]["dtype"]["anyOf"][0]["enum"][4], "bf16");
}

#[test]
#[ignore = "needs python3 with jsonschema and pyyaml"]
fn a_real_validator_accepts_what_runplan_accepts() {
    let runplan = Runplan::new();
    let mut files = write_each(
        &runplan,
        &[
            "x-a: &a { health: }\nsteps: [*a, { <<: *a, x-note: 1, when: true }]",
            "steps: [command: { run: [sleep, 5], env: { A: 1, B: true, C: } }, monitor: { process: 1234 }]",
            "vars: { n: 1, on: true, d: fp32, list: [0], how: in_turn, where: cpu }
backend: ${{ where }}
requires: { devices: '${{ n }}' }
steps:
  - matmul: { dtype: '${{ d }}', seed: '${{ n }}' }
    devices: ${{ list }}
    per_device: ${{ how }}
    repeat: ${{ n }}
    required: ${{ on }}
    matrix: { a: '${{ list }}' }
  - cores: { units: ['${{ d }}'] }",
        ],
    );
    let shipped = glob::glob(concat!(env!("CARGO_MANIFEST_DIR"), "/scenarios/*.yaml")).unwrap();
    files.extend(shipped.map(|path| path.unwrap().display().to_string()));
    for file in &files {
        runplan.run(&["check", file]).exits(0);
    }
    assert_eq!(validate(&runplan, &files).stdout, "");
}

#[test]
#[ignore = "needs python3 with jsonschema and pyyaml"]
fn a_real_validator_refuses_wrong_keys_and_types() {
    let runplan = Runplan::new();
    let files = write_each(
        &runplan,
        &[
            "name: x",
            "steps: [name: x]",
            "steps: [{ health: , memory: }]",
            "steps: [{ health: , vars: {} }]",
            "steps: [sequence: [matmul: { duraton: 5s }]]",
            "steps: [matmul: { duration: 60 }]",
            "steps: [matmul: { dtype: fp4 }]",
            "steps: [pipeline: { streams: many }]",
            "steps: [{ health: , devices: [] }]",
            "steps: [{ health: , expect: [when: x] }]",
        ],
    );
    assert_eq!(validate(&runplan, &files).stdout.lines().collect::<Vec<_>>(), files);
}
