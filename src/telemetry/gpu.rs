//! A GPU's readings, from NVML.

use super::lineage::{self, Watch};
use super::source::{Gauges, Known, MIB, Source, combine, count, possible};
use crate::device::nvml::{Answer, Gpu, GpuProcess, XidEvents, reading};
use crate::model::{Device, Fault, Reading};

pub struct GpuSource {
    gpu: Gpu,
    xids: Answer<XidEvents>,
}

impl GpuSource {
    pub fn open(device: &Device) -> Result<Self, Fault> {
        let gpu = Gpu::open(device)?;
        Ok(Self { xids: gpu.xid_events(), gpu })
    }
}

fn known<T>(answer: Answer<T>) -> Result<Known<T>, Fault> {
    answer.map(Ok).or_else(|refusal| refusal.reading().map(Err))
}

fn counter(answer: Answer<u64>) -> Result<Reading, Fault> {
    reading(&answer, |value| count(*value as f64))
}

impl Source for GpuSource {
    fn gauges(&mut self) -> Result<Gauges, Fault> {
        let gpu = &self.gpu;
        let within = |answer: Answer<f64>, range| reading(&answer, |value| possible(*value, range));
        let memory = gpu.memory();
        let total_mib = reading(&memory, |(_, total)| possible(*total as f64 / MIB, 1.0..=1e8))?;
        let used_mib = reading(&memory, |(used, total)| possible(*used as f64 / MIB, 0.0..=*total as f64 / MIB))?;
        let limit_w = within(gpu.power_limit_w(), 1.0..=1e4)?;
        // A healthy card overshoots its limit for moments, but not several times over.
        let power_w = within(gpu.power_w(), 0.0..=limit_w.value().map_or(1e4, |limit| 4.0 * limit))?;
        Ok(Gauges {
            utilization_pct: within(gpu.utilization_pct(), 0.0..=100.0)?,
            memory_used_mib: combine(&used_mib, &total_mib, |used, _| used.into()),
            memory_used_pct: combine(&used_mib, &total_mib, |used, total| (100.0 * used / total).into()),
            power_pct: combine(&power_w, &limit_w, |power, limit| (100.0 * power / limit).into()),
            power_w,
            temperature_c: within(gpu.temperature_c(), 0.0..=150.0)?,
            memory_temperature_c: within(gpu.memory_temperature_c(), 0.0..=150.0)?,
            sm_clock_mhz: within(gpu.sm_clock_mhz(), 0.0..=1e4)?,
            memory_clock_mhz: within(gpu.memory_clock_mhz(), 0.0..=5e4)?,
            pcie_gen: within(gpu.pcie_gen(), 1.0..=8.0)?,
            pcie_width: within(gpu.pcie_width(), 1.0..=32.0)?,
        })
    }

    fn process_memory(&mut self, watch: &mut Watch, listed: &Known<Vec<GpuProcess>>) -> Reading {
        let listed = match listed {
            Ok(listed) => listed,
            Err(reading) => return reading.clone(),
        };
        let watched = Vec::from_iter(listed.iter().filter(|process| watch.covers(process.pid)));
        if watched.is_empty() {
            let hidden = lineage::in_container() || listed.iter().any(|process| !lineage::is_visible(process.pid));
            let hint = ". In a container the driver may list only the host's PIDs, which this PID namespace \
                        cannot see: share the host's (`--pid=host`), or check `memory_used_mib` instead";
            return Reading::Absent(format!(
                "the driver lists no {watch} on this GPU{}",
                if hidden { hint } else { "" }
            ));
        }
        let mib: Option<f64> = watched.iter().map(|process| Some(process.bytes? as f64 / MIB)).sum();
        mib.map_or(Reading::Unsupported, |mib| possible(mib, 0.0..=1e8))
    }

    fn processes(&mut self) -> Result<Known<Vec<GpuProcess>>, Fault> {
        known(self.gpu.processes())
    }

    fn clock_reasons(&mut self) -> Result<Known<u64>, Fault> {
        known(self.gpu.clock_reasons())
    }

    fn take_xid(&mut self) -> Result<Known<Option<u64>>, Fault> {
        match &self.xids {
            Ok(events) => known(events.take()),
            Err(refusal) => refusal.reading().map(Err),
        }
    }

    fn energy_mj(&mut self) -> Result<Reading, Fault> {
        counter(self.gpu.energy_mj())
    }

    fn error_counters(&mut self) -> Result<[Reading; 3], Fault> {
        let gpu = &self.gpu;
        Ok([counter(gpu.ecc_corrected())?, counter(gpu.ecc_uncorrected())?, counter(gpu.pcie_replays())?])
    }
}
