//! The host's readings, for the `cpu` back end: load, memory and, where there is a sensor, temperature.

use std::fs;
use std::path::PathBuf;

use procfs::process::Process;
use procfs::{Current, CurrentSI, KernelStats, Meminfo};

use super::lineage::Watch;
use super::source::{Gauges, Known, MIB, Source, possible};
use crate::device::nvml::GpuProcess;
use crate::model::{Fault, Reading};

/// The kernel counts time in ticks of 10 ms for each processor. Fewer than this give no useful share.
const FEWEST_TICKS: u64 = 10;

pub struct HostSource {
    /// The busy ticks and all ticks, when `utilization` was worked out.
    ticks: Option<(u64, u64)>,
    utilization: Reading,
    sensor: Option<PathBuf>,
}

impl HostSource {
    pub fn open() -> Self {
        let is_processor = |folder: &PathBuf| {
            let name = fs::read_to_string(folder.join("name")).unwrap_or_default();
            ["coretemp", "k10temp", "cpu_thermal"].contains(&name.trim())
        };
        let sensors = fs::read_dir("/sys/class/hwmon").into_iter().flatten().flatten().map(|entry| entry.path());
        Self {
            ticks: ticks().ok(),
            utilization: Reading::Absent("too little time has passed to tell the load".into()),
            sensor: sensors.filter(is_processor).min().map(|folder| folder.join("temp1_input")),
        }
    }

    fn utilization(&mut self) -> Reading {
        let (busy, all) = match ticks() {
            Ok(ticks) => ticks,
            Err(error) => return Reading::Failed(error.to_string()),
        };
        let (busy_before, all_before) = *self.ticks.get_or_insert((busy, all));
        if all >= all_before + FEWEST_TICKS {
            let share = busy.saturating_sub(busy_before) as f64 / (all - all_before) as f64;
            self.utilization = (100.0 * share.min(1.0)).into();
            self.ticks = Some((busy, all));
        }
        self.utilization.clone()
    }

    fn temperature(&self) -> Reading {
        let Some(sensor) = &self.sensor else { return Reading::Unsupported };
        match fs::read_to_string(sensor) {
            Ok(millidegrees) => possible(millidegrees.trim().parse().unwrap_or(f64::NAN) / 1000.0, 0.0..=150.0),
            Err(error) => Reading::Failed(format!("{}: {error}", sensor.display())),
        }
    }
}

fn ticks() -> procfs::ProcResult<(u64, u64)> {
    let time = KernelStats::current()?.total;
    let busy = time.user + time.nice + time.system + time.irq.unwrap_or(0) + time.softirq.unwrap_or(0);
    Ok((busy, busy + time.idle + time.iowait.unwrap_or(0) + time.steal.unwrap_or(0)))
}

impl Source for HostSource {
    fn gauges(&mut self) -> Result<Gauges, Fault> {
        let [memory_used_mib, memory_used_pct] = match Meminfo::current() {
            Ok(memory) => {
                let used = memory.mem_total.saturating_sub(memory.mem_available.unwrap_or(memory.mem_free)) as f64;
                [used / MIB, 100.0 * used / memory.mem_total as f64].map(Reading::from)
            }
            Err(error) => [(); 2].map(|()| Reading::Failed(error.to_string())),
        };
        Ok(Gauges {
            utilization_pct: self.utilization(),
            memory_used_mib,
            memory_used_pct,
            temperature_c: self.temperature(),
            ..Gauges::UNSUPPORTED
        })
    }

    fn process_memory(&mut self, watch: &mut Watch, _listed: &Known<Vec<GpuProcess>>) -> Reading {
        let resident = |pid: &u32| Some(Process::new(*pid as i32).ok()?.statm().ok()?.resident);
        // A process that has exited and is not yet reaped holds no pages.
        match watch.members().iter().filter_map(resident).sum::<u64>() {
            0 => Reading::Absent(format!("there is no {watch}")),
            pages => ((pages * procfs::page_size()) as f64 / MIB).into(),
        }
    }
}
