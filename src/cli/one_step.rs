//! `burn`, `watch` and `launch`: scenarios of one step, for those who want no file.

use std::path::Path;

use serde_json::{Value, json};

use super::arguments::{Burn, Launch, Watch};
use super::run::Request;
use crate::model::{Exit, RUN_STEP};
use crate::scenario::Scenario;

pub fn burn(Burn { duration, size, dtype, options }: Burn) -> Exit {
    let step = json!({ "name": "burn", "matmul": { "dtype": dtype, "size": size, "duration": duration } });
    run("burn", Request::new("burn", options), |_| json!([step]))
}

pub fn watch(Watch { process, interval, duration, options }: Watch) -> Exit {
    let mut step = json!({ "name": "watch", "interval": interval, "monitor": { "duration": duration } });
    if let Some(process) = process {
        // The step's own name would mean the step, so the two must differ.
        step["name"] = if process == "watch" { "watching" } else { "watch" }.into();
        step["monitor"]["process"] = process.into();
    }
    let mut request = Request::new("watch", options);
    request.presentation.readings = true;
    run("watch", request, |_| json!([step]))
}

pub fn launch(Launch { name, env, options, command }: Launch) -> Exit {
    let program = Path::new(&command[0]).file_name().and_then(|name| name.to_str()).filter(|name| *name != RUN_STEP);
    let name = name.unwrap_or_else(|| program.unwrap_or("command").into());
    let env: serde_json::Map<_, _> = env.into_iter().map(|(name, value)| (name, value.into())).collect();
    // A command that dies at once, of a typo or a missing module, is reported as that.
    run("launch", Request::new("launch", options), |dir| {
        let pid_file = dir.join(format!("{name}.pid"));
        json!([{ "name": name, "required": true, "command": { "run": command, "env": env, "detach": pid_file.to_string_lossy() } }, { "sleep": "1s" }])
    })
}

fn run(name: &str, request: Request, steps: impl FnOnce(&Path) -> Value) -> Exit {
    request.run(|overrides, dir| Scenario::literal(name, &json!({ "name": name, "steps": steps(dir) }), overrides))
}
