//! What the sampler asks of a device, and which numbers it believes.

use std::ops::RangeInclusive;

use super::lineage::Watch;
use crate::device::nvml::GpuProcess;
use crate::model::{Fault, Num, Reading};

pub const MIB: f64 = (1 << 20) as f64;

/// A value, or the reading that stands in its place.
pub type Known<T> = Result<T, Reading>;

/// A device's readings. An `Err` means that the device is lost. What a source does not override, it lacks.
pub trait Source {
    fn gauges(&mut self) -> Result<Gauges, Fault>;

    /// The memory of the watched processes, given the newest answer of `processes`.
    fn process_memory(&mut self, watch: &mut Watch, listed: &Known<Vec<GpuProcess>>) -> Reading;

    fn processes(&mut self) -> Result<Known<Vec<GpuProcess>>, Fault> {
        Ok(Err(Reading::Unsupported))
    }

    /// The bits that say why the clocks are held down.
    fn clock_reasons(&mut self) -> Result<Known<u64>, Fault> {
        Ok(Err(Reading::Unsupported))
    }

    /// The oldest Xid that has not been taken.
    fn take_xid(&mut self) -> Result<Known<Option<u64>>, Fault> {
        Ok(Err(Reading::Unsupported))
    }

    /// A counter. It is slow to read.
    fn energy_mj(&mut self) -> Result<Reading, Fault> {
        Ok(Reading::Unsupported)
    }

    /// The counters of corrected ECC errors, uncorrectable ones and PCIe replays. They are slow to read.
    fn error_counters(&mut self) -> Result<[Reading; 3], Fault> {
        Ok([const { Reading::Unsupported }; 3])
    }
}

/// Every series but `process_memory_mib`, which differs between windows.
#[derive(Clone, Debug)]
pub struct Gauges {
    pub utilization_pct: Reading,
    pub memory_used_mib: Reading,
    pub memory_used_pct: Reading,
    pub power_w: Reading,
    pub power_pct: Reading,
    pub temperature_c: Reading,
    pub memory_temperature_c: Reading,
    pub sm_clock_mhz: Reading,
    pub memory_clock_mhz: Reading,
    pub pcie_gen: Reading,
    pub pcie_width: Reading,
}

impl Gauges {
    pub const UNSUPPORTED: Self = Self {
        utilization_pct: Reading::Unsupported,
        memory_used_mib: Reading::Unsupported,
        memory_used_pct: Reading::Unsupported,
        power_w: Reading::Unsupported,
        power_pct: Reading::Unsupported,
        temperature_c: Reading::Unsupported,
        memory_temperature_c: Reading::Unsupported,
        sm_clock_mhz: Reading::Unsupported,
        memory_clock_mhz: Reading::Unsupported,
        pcie_gen: Reading::Unsupported,
        pcie_width: Reading::Unsupported,
    };

    /// In the order of `model::telemetry::SERIES`.
    pub fn into_series(self, process_memory_mib: Reading) -> Vec<Reading> {
        vec![
            self.utilization_pct,
            self.memory_used_mib,
            self.memory_used_pct,
            process_memory_mib,
            self.power_w,
            self.power_pct,
            self.temperature_c,
            self.memory_temperature_c,
            self.sm_clock_mhz,
            self.memory_clock_mhz,
            self.pcie_gen,
            self.pcie_width,
        ]
    }
}

/// Sick sensors and drivers give numbers such as 511 °C or 4294967295 MHz, and call it a success.
pub fn possible(value: f64, range: RangeInclusive<f64>) -> Reading {
    if range.contains(&value) { value.into() } else { impossible(value) }
}

/// The reading of a counter. All ones, in 32 or 64 bits, is how drivers and dead buses say "no value".
pub fn count(value: f64) -> Reading {
    if value == f64::from(u32::MAX) { impossible(value) } else { possible(value, 0.0..=2f64.powi(53)) }
}

fn impossible(value: f64) -> Reading {
    Reading::Failed(format!("the device gave an impossible number, {}", Num(value)))
}

/// Works out a reading from two others, or says why one of them has no value.
pub fn combine(first: &Reading, second: &Reading, of: impl FnOnce(f64, f64) -> Reading) -> Reading {
    match (first.value(), second.value()) {
        (Some(first), Some(second)) => of(first, second),
        (None, _) => first.clone(),
        (_, None) => second.clone(),
    }
}
