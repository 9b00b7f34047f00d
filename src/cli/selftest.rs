//! `runplan selftest`: every verifier, with faults planted under it.

use serde_json::{Value, json};
use strum::VariantArray;

use super::arguments::Selftest;
use super::run::Request;
use crate::device::discovery;
use crate::model::{Backend, Dtype, Exit, Planting};
use crate::scenario::Scenario;

pub fn run(Selftest { rounds, mut options }: Selftest) -> Exit {
    let backend = *options.backend.get_or_insert(Backend::Auto);
    let on_cpu = backend == Backend::Cpu || (backend == Backend::Auto && discovery::no_nvidia());
    let dtypes = if on_cpu { &[Dtype::Fp64, Dtype::Fp32] } else { Dtype::VARIANTS };
    // What a verifier sees is the output, so the products are wide and cheap.
    let matmul = |dtype| {
        let params = json!({ "dtype": dtype, "size": "768x768x64" });
        json!({ "name": format!("matmul-{dtype}"), "when": format!("'{dtype}' in device.dtypes"), "matmul": params })
    };
    let mut steps: Vec<Value> = dtypes.iter().map(matmul).collect();
    steps.extend([json!({ "pipeline": { "size": "256KiB", "trials": 1 } }), json!({ "memory": { "size": "4MiB" } })]);
    if !on_cpu {
        steps.extend([
            json!({ "cores": { "duration": "100ms" } }),
            json!({ "bandwidth": { "size": "1MiB", "trials": 1 } }),
        ]);
    }
    let document = json!({ "name": "Self-test", "description": "Plants faults in real buffers. Each must be caught.", "steps": steps });
    let mut request = Request::new("selftest", options);
    request.planting = Some(Planting { rounds });
    request.run(|overrides, _| Scenario::literal("selftest", &document, overrides))
}
