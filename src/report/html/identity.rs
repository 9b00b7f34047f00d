//! What was tested and how: the identities that a return claim needs, and the recipe to repeat the run.

use super::page::{Html, Page, code, facts, left_out, prose, table, words};
use crate::model::{Detail, Device, Num};
use crate::report::{Summary, findings, folder, text};

const MOST_SETTINGS: usize = 100;
const MOST_SOURCES: usize = 8;

fn known(value: Option<impl ToString>) -> Html {
    value.map(words).unwrap_or_default()
}

pub fn machine(page: &mut Page, summary: &Summary) {
    let Summary { header, machine, .. } = summary;
    let identity = |device: &Device| {
        let codes = [&device.serial, &Some(device.uuid.clone()), &device.pci_bus_id, &device.vbios];
        let codes = codes.map(|value| known(value.as_ref()).within("code").within("span.nowrap"));
        [words(device.id), words(&device.name)].into_iter().chain(codes).collect()
    };
    let rating = |device: &Device| {
        vec![
            words(device.id),
            known(device.compute_capability.map(|(major, minor)| format!("{major}.{minor}"))),
            known(device.sm_count),
            known(device.memory_mib.map(|mib| format!("{mib} MiB"))),
            known(device.power_limit_w.map(|watts| format!("{} W", Num(watts)))),
            known(
                device
                    .pcie_max_gen
                    .zip(device.pcie_max_width)
                    .map(|(generation, lanes)| format!("Gen{generation} x{lanes}")),
            ),
            known(device.numa_node),
            known(device.fault.as_ref()),
        ]
    };
    let cublaslt = summary.details.iter().find_map(|evidence| match &evidence.detail {
        Detail::Settings(settings) => settings.get("cublaslt"),
        _ => None,
    });
    let units = if machine.devices.iter().any(|device| device.id.is_gpu()) { "SMs" } else { "Threads" };
    let ratings = ["Device", "Compute capability", units, "Memory", "Power limit", "Host link", "NUMA node", "Fault"];
    let content = [
        table(
            &["Device", "Model", "Serial number", "UUID", "PCI address", "VBIOS"],
            machine.devices.iter().map(identity),
        ),
        table(&ratings, machine.devices.iter().map(rating)),
        facts([
            ("Host", words(&header.host)),
            ("Kernel", words(&machine.kernel)),
            ("Driver", known(machine.driver.as_ref())),
            ("CUDA", known(machine.cuda.as_ref())),
            ("NVML", known(machine.nvml.as_ref())),
            ("cuBLASLt", known(cublaslt)),
        ]),
    ];
    page.section("The machine", Html::from_iter(content));
}

pub fn recipe(page: &mut Page, summary: &Summary) {
    let Summary { header, plan, .. } = summary;
    let command: Vec<_> =
        std::iter::once("runplan".into()).chain(header.args.iter().map(|word| text::shell_word(word))).collect();
    let vars = plan.vars.iter().map(|(name, value)| code(format!("{name}: {value}")).within("div"));
    let mut content = facts([
        ("Command", prose(&command.join(" ")).within("code")),
        ("Vars", vars.take(MOST_SETTINGS).collect()),
        ("Run", code(&header.run_id)),
        ("runplan", words(&header.version)),
    ]);
    let settings = summary.details.iter().filter_map(|evidence| match &evidence.detail {
        Detail::Settings(settings) => Some((evidence, settings)),
        _ => None,
    });
    let rows = settings.clone().take(MOST_SETTINGS).map(|(evidence, settings)| {
        let settings: Vec<_> = settings.iter().map(|(name, value)| format!("{name}: {value}")).collect();
        vec![words(findings::place(&evidence.step, evidence.device)), code(settings.join(", "))]
    });
    let settings = [table(&["Where", "Settings"], rows), left_out(MOST_SETTINGS, settings.count(), folder::RESULT)];
    content.push(Html::from_iter(settings).folded("Seeds, sizes and algorithms"));
    for source in plan.sources.iter().take(MOST_SOURCES) {
        content.push(prose(&source.text).within("pre").folded(&source.file));
    }
    content.push(left_out(MOST_SOURCES, plan.sources.len(), folder::RESULT));
    page.section("To repeat this run", content);
}
