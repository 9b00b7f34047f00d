//! `runplan selftest`: every verifier, with faults planted under it.

use serde_json::{Value, json};
use strum::VariantArray;

use super::arguments::Selftest;
use super::run::Request;
use crate::model::{Backend, Dtype, Exit, Planting};
use crate::scenario::Scenario;

pub fn run(Selftest { rounds, mut options }: Selftest) -> Exit {
    options.backend.get_or_insert(Backend::Auto);
    let on_gpu = "device.uuid[:4] == 'GPU-'";
    let mut steps: Vec<Value> = Dtype::VARIANTS
        .iter()
        .map(|dtype| {
            let matmul = json!({ "dtype": dtype, "size": 256, "duration": "100ms" });
            json!({ "name": format!("matmul {dtype}"), "when": format!("'{dtype}' in device.dtypes"), "matmul": matmul })
        })
        .collect();
    steps.extend([
        json!({ "pipeline": { "size": "1MiB", "trials": 1 } }),
        json!({ "memory": { "size": "4MiB" } }),
        json!({ "cores": { "duration": "100ms" }, "when": on_gpu }),
        json!({ "bandwidth": { "size": "1MiB", "trials": 1 }, "when": on_gpu }),
    ]);
    let document = json!({ "name": "selftest", "description": "Plants faults in real buffers. Each must be caught.", "steps": steps });
    let mut request = Request::new("selftest", options);
    request.planting = Some(Planting { rounds });
    request.presentation.every_check = true;
    request.run(|overrides, _| Scenario::literal("selftest", &document, overrides))
}
