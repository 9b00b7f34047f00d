//! `health`: what the driver knows against a GPU.

use std::io;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Builtin, Channel, Invalid, Job, Output, Spec};
use crate::device::nvml::{Gpu, reading};
use crate::device::pci;
use crate::model::{Cause, Device, Fault, Metric, Reading, Severity};
use crate::telemetry::{self, combine, count, possible};

/// A group of queries takes milliseconds, but starting a driver that is not persistent takes seconds for each GPU.
const TO_START: Duration = Duration::from_secs(60);
const TO_ANSWER: Duration = Duration::from_secs(5);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Params {}

pub const SPEC: Spec = Spec {
    summary: "What the driver knows against each GPU: remapped rows, ECC, the power limit, NVLinks and other users.",
    metrics: &[
        Metric::scalar("remapped_rows", "", "Memory rows that have been remapped in the life of the GPU")
            .blames(Cause::Gpu),
        Metric::scalar("remap_pending", "", "1 if a remapping waits for a reset").lower().blames(Cause::GpuRecoverable),
        Metric::scalar("remap_failed", "", "1 if a remapping has failed").lower().blames(Cause::Gpu),
        Metric::scalar("retired_pages", "", "Memory pages that have been retired in the life of the GPU")
            .blames(Cause::Gpu),
        Metric::scalar("retirement_pending", "", "1 if a retirement waits for a reset")
            .lower()
            .blames(Cause::GpuRecoverable),
        Metric::scalar("ecc_enabled", "", "1 if ECC is on").higher().blames(Cause::Setup),
        Metric::scalar("ecc_uncorrected_total", "", "Uncorrectable ECC errors in the life of the GPU")
            .blames(Cause::Gpu),
        Metric::scalar("power_limit_pct", "%", "The enforced power limit, of the default")
            .higher()
            .blames(Cause::PowerSupply),
        Metric::scalar("nvlinks_up", "", "Active NVLinks").higher().blames(Cause::Interconnect),
        Metric::scalar("nvlink_errors", "", "Errors on the active NVLinks since their counters were reset")
            .blames(Cause::Interconnect),
        Metric::scalar("unbound_gpus", "", "GPUs on the PCI bus with no driver").lower().blames(Cause::Driver),
        Metric::scalar("other_processes", "", "Other processes on the GPU").blames(Cause::Busy),
    ],
    loads: false,
    on_cpu: false,
};

impl Params {
    pub(super) fn validate(&self) -> Result<(), Invalid> {
        Ok(())
    }

    /// Rows that were remapped and errors in the GPU's past are no fault: the repair worked.
    pub(super) fn builtins(&self, device: Option<&Device>) -> Vec<Builtin> {
        // A GPU can retire 64 pages, so at 63 it has no room for the next fault.
        let faults = ["remap_pending == 0", "remap_failed == 0", "retirement_pending == 0", "retired_pages < 63"];
        let mut choices = vec!["power_limit_pct >= 100", "unbound_gpus == 0", "other_processes == 0"];
        if !device.is_some_and(|device| device.geforce) {
            choices.push("ecc_enabled == 1");
        }
        let faults = faults.into_iter().map(|check| Builtin::new(check, Severity::Fail));
        faults.chain(choices.into_iter().map(|check| Builtin::new(check, Severity::Warn))).collect()
    }
}

pub(super) fn run(job: &Job, channel: &dyn Channel) -> Result<(), Fault> {
    channel.progress(TO_START, "starting NVML");
    let mut exam = Exam { gpu: &Gpu::open(&job.device)?, channel, readings: 0 };
    channel.emit(Output::Measuring { length: None });
    exam.memory()?;
    exam.power()?;
    exam.links()?;
    exam.bus();
    exam.users()?;
    channel.emit(Output::Verified { count: exam.readings, what: "readings".into() });
    Ok(())
}

struct Exam<'a> {
    gpu: &'a Gpu,
    channel: &'a dyn Channel,
    readings: u64,
}

impl Exam<'_> {
    fn record(&mut self, metric: &str, reading: Reading) {
        self.readings += u64::from(reading.value().is_some());
        self.channel.emit(Output::Scalar { metric: metric.into(), reading });
    }

    fn explain(&self, metric: &str, text: String) {
        self.channel.emit(Output::Finding { metric: metric.into(), text, cause: None });
    }

    fn memory(&mut self) -> Result<(), Fault> {
        self.channel.progress(TO_ANSWER, "reading the memory's record");
        let flag = |set: &bool| Reading::from(f64::from(*set));
        let counter = |value: &u64| count(*value as f64);
        let rows = self.gpu.remapping();
        let corrected = reading(&rows, |rows| count(rows.for_corrected.into()))?;
        let uncorrected = reading(&rows, |rows| count(rows.for_uncorrected.into()))?;
        self.record("remapped_rows", combine(&corrected, &uncorrected, |first, second| (first + second).into()));
        self.record("remap_pending", reading(&rows, |rows| flag(&rows.pending))?);
        self.record("remap_failed", reading(&rows, |rows| flag(&rows.failed))?);
        if let Ok(rows) = rows {
            let text = format!(
                "rows remapped: {} for corrected errors, {} for uncorrectable ones",
                rows.for_corrected, rows.for_uncorrected
            );
            for metric in ["remapped_rows", "remap_pending", "remap_failed"] {
                self.explain(metric, text.clone());
            }
        }
        self.record("retired_pages", reading(&self.gpu.retired_pages(), counter)?);
        self.record("retirement_pending", reading(&self.gpu.retirement_pending(), flag)?);
        self.record("ecc_enabled", reading(&self.gpu.ecc_enabled(), flag)?);
        self.record("ecc_uncorrected_total", reading(&self.gpu.ecc_uncorrected_in_life(), counter)?);
        Ok(())
    }

    fn power(&mut self) -> Result<(), Fault> {
        self.channel.progress(TO_ANSWER, "reading the power limit");
        let [enforced, default] = [self.gpu.power_limit_w(), self.gpu.default_power_limit_w()]
            .map(|limit| reading(&limit, |watts| possible(*watts, 1.0..=1e4)));
        let share = combine(&enforced?, &default?, |enforced, default| {
            self.explain("power_limit_pct", format!("the limit is {enforced} W, and the default is {default} W"));
            (100.0 * enforced / default).into()
        });
        self.record("power_limit_pct", share);
        Ok(())
    }

    fn links(&mut self) -> Result<(), Fault> {
        self.channel.progress(TO_ANSWER, "reading the NVLinks");
        let links = self.gpu.links();
        self.record("nvlinks_up", reading(&links, |links| (links.up.len() as f64).into())?);
        let mut total = reading(&links, |links| if links.up.is_empty() { Reading::Unsupported } else { 0.0.into() })?;
        let links = links.unwrap_or_default();
        if !links.down.is_empty() {
            let numbers = Vec::from_iter(links.down.iter().map(u32::to_string));
            self.explain("nvlinks_up", format!("links that are down: {}", numbers.join(", ")));
        }
        for link in links.up {
            self.channel.progress(TO_ANSWER, "reading an NVLink's errors");
            let errors = reading(&self.gpu.link_errors(link), |errors| count(*errors))?;
            if let Some(errors) = errors.value().filter(|errors| *errors > 0.0) {
                self.explain("nvlink_errors", format!("errors on link {link}: {errors}"));
            }
            total = combine(&total, &errors, |total, errors| (total + errors).into());
        }
        self.record("nvlink_errors", total);
        Ok(())
    }

    fn bus(&mut self) {
        self.channel.progress(TO_ANSWER, "reading the PCI bus");
        let unbound = match pci::gpus() {
            Ok(gpus) => {
                let addresses = Vec::from_iter(gpus.into_iter().filter(|gpu| !gpu.bound).map(|gpu| gpu.address));
                for address in &addresses {
                    let text = format!("the GPU at {address} has no driver: the kernel log says why");
                    self.explain("unbound_gpus", text);
                }
                (addresses.len() as f64).into()
            }
            // Some sandboxes show no bus.
            Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::PermissionDenied) => {
                Reading::Unsupported
            }
            Err(error) => Reading::Failed(format!("cannot list the PCI bus: {error}")),
        };
        self.record("unbound_gpus", unbound);
    }

    fn users(&mut self) -> Result<(), Fault> {
        self.channel.progress(TO_ANSWER, "listing the GPU's processes");
        let others = telemetry::other_processes(self.gpu);
        self.record("other_processes", reading(&others, |others| (others.len() as f64).into())?);
        if let Ok(others @ [_, ..]) = others.as_deref() {
            self.explain("other_processes", format!("on this GPU: {}", others.join(", ")));
        }
        Ok(())
    }
}
