//! `runplan devices`: what discovery finds.

use std::fmt::Write;
use std::io;

use super::{complain, print};
use crate::executor::{self, Options, Signals, Sink};
use crate::model::{Backend, Device, Event, Exit, Machine, Record, Secrets, Verdict};
use crate::worker::monotonic;

#[derive(Default)]
struct Found {
    machine: Machine,
    problems: Vec<Verdict>,
}

impl Sink for Found {
    fn mask(&mut self, _: &Secrets) {}

    fn record(&mut self, record: Record) -> io::Result<()> {
        match record.event {
            Event::Machine(machine) => self.machine = machine,
            Event::StepFinished(result) => self.problems.extend(result.checks),
            _ => {}
        }
        Ok(())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub fn list(backend: Backend) -> Exit {
    let signals = match Signals::catch() {
        Ok(signals) => signals,
        Err(why) => return complain(&format!("error: cannot catch interrupts: {why}"), Exit::Error),
    };
    let mut found = Found::default();
    let exit = executor::execute(
        None,
        Options { backend: Some(backend), ..Options::default() },
        monotonic(),
        signals,
        &mut found,
    );
    let Machine { driver, cuda, devices, .. } = &found.machine;
    let mut text = match (driver, cuda) {
        (Some(driver), Some(cuda)) => format!("driver {driver}, CUDA {cuda}\n"),
        (Some(driver), None) => format!("driver {driver}\n"),
        (None, _) if backend == Backend::Auto && !devices.is_empty() => "no NVIDIA GPU or driver was found\n".into(),
        (None, _) => String::new(),
    };
    text.extend(devices.iter().map(describe));
    let printed = print(&text);
    for problem in &found.problems {
        complain(&format!("error: {}", problem.message), exit);
    }
    if exit == Exit::Pass { printed } else { exit }
}

fn describe(device: &Device) -> String {
    let join = |parts: Vec<Option<String>>| parts.into_iter().flatten().collect::<Vec<_>>().join(", ");
    let cores = if device.id.is_gpu() { "SMs" } else { "threads" };
    let rows = [
        ("uuid", device.uuid.clone()),
        (
            "identity",
            join(vec![
                device.pci_bus_id.as_ref().map(|bus| format!("bus {bus}")),
                device.serial.as_ref().map(|serial| format!("serial {serial}")),
                device.vbios.as_ref().map(|vbios| format!("VBIOS {vbios}")),
            ]),
        ),
        (
            "hardware",
            join(vec![
                device.compute_capability.map(|(major, minor)| format!("compute capability {major}.{minor}")),
                device.sm_count.map(|count| format!("{count} {cores}")),
                device.memory_mib.map(|mib| format!("{mib} MiB")),
                device.power_limit_w.map(|watts| format!("{watts:.0} W")),
                device
                    .pcie_max_gen
                    .zip(device.pcie_max_width)
                    .map(|(generation, width)| format!("PCIe {generation} x{width}")),
            ]),
        ),
        ("dtypes", join(device.dtypes.iter().map(|dtype| Some(dtype.to_string())).collect())),
        (
            "peak TFLOPS",
            join(device.peak.tflops.iter().map(|(dtype, peak)| Some(format!("{dtype} {peak:.1}"))).collect()),
        ),
        (
            "peak GB/s",
            join(vec![
                device.peak.memory_gbps.map(|peak| format!("memory {peak:.0}")),
                device.peak.pcie_gbps.map(|peak| format!("host link {peak:.1}")),
            ]),
        ),
        ("problem", device.fault.as_ref().map(ToString::to_string).unwrap_or_default()),
    ];
    let mut text = format!("\n{}  {}\n", device.id, device.name.escape_debug());
    for (label, value) in rows.iter().filter(|(_, value)| !value.is_empty()) {
        let _ = writeln!(text, "  {label:12} {value}");
    }
    text
}
