//! The metrics that are sampled under every step.

use super::{Cause, Metric};

/// The columns of `telemetry.csv`. Journals store a sample in this order, so only append.
pub const SERIES: [Metric; 12] = [
    Metric::series("utilization_pct", "%", "Share of the time that the device was running work")
        .blames(Cause::Application),
    Metric::series("memory_used_mib", "MiB", "Device memory in use, as nvidia-smi counts it")
        .blames(Cause::Application),
    Metric::series("memory_used_pct", "%", "Device memory in use, of the total").blames(Cause::Application),
    Metric::series(
        "process_memory_mib",
        "MiB",
        "Device memory of the watched process or the step's command, with its descendants",
    )
    .blames(Cause::Application),
    Metric::series("power_w", "W", "Power draw"),
    Metric::series("power_pct", "%", "Power draw, of the enforced limit"),
    Metric::series("temperature_c", "°C", "Core temperature").lower().blames(Cause::Cooling),
    Metric::series("memory_temperature_c", "°C", "Memory temperature").lower().blames(Cause::Cooling),
    Metric::series("sm_clock_mhz", "MHz", "Clock of the SMs").blames(Cause::Slow),
    Metric::series("memory_clock_mhz", "MHz", "Clock of the memory").blames(Cause::Slow),
    Metric::series("pcie_gen", "", "Generation of the host link; it may drop at idle").blames(Cause::Slot),
    Metric::series("pcie_width", "lanes", "Width of the host link").blames(Cause::Slot),
];

/// Figures over a whole step.
pub const SCALARS: [Metric; 8] = [
    Metric::total("energy_j", "J", "Energy used"),
    Metric::scalar("thermal_throttle_pct", "%", "Share of the time slowed by heat").lower().blames(Cause::Cooling),
    Metric::scalar("hw_slowdown_pct", "%", "Share of the time in hardware slowdown or power brake")
        .lower()
        .blames(Cause::PowerSupply),
    Metric::scalar("power_cap_pct", "%", "Share of the time held at the power limit, which is normal under load"),
    Metric::total("ecc_corrected", "", "New corrected ECC errors").lower().blames(Cause::Gpu),
    Metric::total("ecc_uncorrected", "", "New uncorrectable ECC errors").lower().blames(Cause::Gpu),
    Metric::total("pcie_replays", "", "New replays on the host link").lower().blames(Cause::Slot),
    Metric::total("xid_errors", "", "Xid errors that the driver raised").lower().blames(Cause::Gpu),
];

pub fn metric(name: &str) -> Option<&'static Metric> {
    SERIES.iter().chain(&SCALARS).find(|metric| metric.name == name)
}
