//! Machines of stand-in GPUs, made from the libraries in `tests/standin`.

use std::fs::OpenOptions;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use super::Runplan;

/// A machine to run on: `Standin::gpus(2).set("gpu1 temperature_c=95 @2s").runplan()`.
#[derive(Clone, Debug)]
pub struct Standin {
    settings: Vec<String>,
}

impl Standin {
    /// Healthy GPUs of one model.
    pub fn gpus(count: usize) -> Self {
        Self { settings: vec![format!("gpus={count}")] }
    }

    /// No NVIDIA hardware, driver or library, whatever the real machine has.
    pub fn no_nvidia() -> Self {
        Self::gpus(0).set("driver=").set("lacks=lib*")
    }

    /// Adds `[gpuN] [in PROCESS] KEY=VALUE [@WHEN]`, as `docs/testing.md` describes. `tests/standin/defaults.h` lists the keys.
    pub fn set(mut self, setting: impl Into<String>) -> Self {
        self.settings.push(setting.into());
        self
    }

    /// A fresh scratch folder whose runs see this machine.
    pub fn runplan(&self) -> Runplan {
        let runplan = Runplan::new();
        let folder = runplan.path("standin");
        runplan.write("standin/settings", self.settings.join("\n") + "\n");
        output(Command::new(Self::libraries().join("lay-out")).arg(Self::libraries()).env("STANDIN", &folder));
        runplan
            .env("LD_LIBRARY_PATH", folder.join("lib"))
            .env("LD_PRELOAD", Self::libraries().join("preload.so"))
            .env("STANDIN", folder)
    }

    /// The folder of the built libraries, whose names there have no version.
    pub fn libraries() -> &'static Path {
        static BUILT: LazyLock<PathBuf> = LazyLock::new(|| {
            let script = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/standin/build");
            output(Command::new(script).arg(env!("CARGO_TARGET_TMPDIR"))).trim_end().into()
        });
        &BUILT
    }

    pub fn uuid(gpu: u32) -> String {
        format!("GPU-{:08x}-57a4-4d11-8000-{gpu:012x}", 0xa0c0_ffee + 0x100_0000 * gpu)
    }

    /// As sysfs writes it. GPUs with no driver, or another driver, follow the others.
    pub fn bus_id(gpu: u32) -> String {
        format!("0000:{:02x}:00.0", 0x1a + gpu)
    }
}

/// One foreign call, from the machine's trace.
#[derive(Clone, Debug)]
pub struct Call {
    /// Seconds since 1970.
    pub time: f64,
    /// The caller's role: `survey`, `sampler:gpu0`, `matmul:gpu1`.
    pub process: String,
    /// Absent for a call on the machine as a whole.
    pub gpu: Option<u32>,
    pub name: String,
    /// Counts from 1, over all processes, for each name and GPU.
    pub number: u64,
}

impl Runplan {
    /// Changes a stand-in machine at once, also under a run.
    pub fn change(&self, setting: &str) {
        let mut settings = OpenOptions::new().append(true).open(self.path("standin/settings")).unwrap();
        settings.write_all(format!("{setting}\n").as_bytes()).unwrap();
    }

    /// The sabotaged calls so far on a stand-in machine, or with `trace=1` all calls.
    pub fn calls(&self) -> Vec<Call> {
        let parse = |line: &str| {
            let fields = Vec::from_iter(line.splitn(7, ' '));
            let [time, _pid, gpu, name, number, _sabotage, process] = fields[..] else { return None };
            Some(Call {
                time: time.parse().ok()?,
                process: process.into(),
                gpu: gpu.parse().ok(),
                name: name.into(),
                number: number.parse().ok()?,
            })
        };
        self.read("standin/trace").lines().filter_map(parse).collect()
    }
}

fn output(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{command:?}:\n{}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}
