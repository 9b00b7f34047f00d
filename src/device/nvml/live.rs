//! What a GPU is doing now, in the units of the metrics.

use nvml_wrapper::Nvml;
use nvml_wrapper::enum_wrappers::device::{Clock, EccCounter, MemoryError, TemperatureSensor};
use nvml_wrapper::error::NvmlError;
use nvml_wrapper_sys::bindings::{self as sys, field_id::NVML_FI_DEV_MEMORY_TEMP};

use super::{Answer, Gpu, Refusal, ask, call};

/// A process with a compute context. In a container, its PID may be the host's.
#[derive(Clone, Copy, Debug)]
pub struct GpuProcess {
    pub pid: u32,
    pub bytes: Option<u64>,
}

impl Gpu {
    pub fn utilization_pct(&self) -> Answer<f64> {
        ask("nvmlDeviceGetUtilizationRates", self.0.utilization_rates()).map(|rates| rates.gpu.into())
    }

    /// The bytes that are used, and the total.
    pub fn memory(&self) -> Answer<(u64, u64)> {
        match ask("nvmlDeviceGetMemoryInfo_v2", self.0.memory_info()) {
            // The first version counts the driver's own reserve as used, as did the nvidia-smi of its day.
            Err(refusal) if refusal.is_missing_symbol() => {
                let mut memory = sys::nvmlMemory_t { total: 0, free: 0, used: 0 };
                // SAFETY: `memory` outlives the call.
                unsafe { call!(self.0.nvml(), nvmlDeviceGetMemoryInfo(self.handle(), &mut memory)) }?;
                Ok((memory.used, memory.total))
            }
            answer => answer.map(|memory| (memory.used, memory.total)),
        }
    }

    pub fn power_w(&self) -> Answer<f64> {
        ask("nvmlDeviceGetPowerUsage", self.0.power_usage()).map(watts)
    }

    pub fn power_limit_w(&self) -> Answer<f64> {
        ask("nvmlDeviceGetEnforcedPowerLimit", self.0.enforced_power_limit()).map(watts)
    }

    pub fn default_power_limit_w(&self) -> Answer<f64> {
        ask("nvmlDeviceGetPowerManagementDefaultLimit", self.0.power_management_limit_default()).map(watts)
    }

    pub fn temperature_c(&self) -> Answer<f64> {
        ask("nvmlDeviceGetTemperature", self.0.temperature(TemperatureSensor::Gpu)).map(f64::from)
    }

    pub fn memory_temperature_c(&self) -> Answer<f64> {
        match self.field(NVML_FI_DEV_MEMORY_TEMP, 0) {
            // Cards with no sensor in their memory answer 0.
            Ok(0.0) => ask("nvmlDeviceGetFieldValues", Err(NvmlError::NotSupported)),
            answer => answer,
        }
    }

    pub fn sm_clock_mhz(&self) -> Answer<f64> {
        ask("nvmlDeviceGetClockInfo", self.0.clock_info(Clock::SM)).map(f64::from)
    }

    pub fn memory_clock_mhz(&self) -> Answer<f64> {
        ask("nvmlDeviceGetClockInfo", self.0.clock_info(Clock::Memory)).map(f64::from)
    }

    pub fn pcie_gen(&self) -> Answer<f64> {
        ask("nvmlDeviceGetCurrPcieLinkGeneration", self.0.current_pcie_link_gen()).map(f64::from)
    }

    pub fn pcie_width(&self) -> Answer<f64> {
        ask("nvmlDeviceGetCurrPcieLinkWidth", self.0.current_pcie_link_width()).map(f64::from)
    }

    /// The bits that say why the clocks are held down. Driver 535 renamed the call and deprecated the old name.
    pub fn clock_reasons(&self) -> Answer<u64> {
        let (nvml, mut bits) = (self.0.nvml(), 0);
        // SAFETY: `bits` outlives each call.
        unsafe {
            match call!(nvml, nvmlDeviceGetCurrentClocksEventReasons(self.handle(), &mut bits)) {
                Err(refusal) if refusal.is_missing_symbol() => {
                    call!(nvml, nvmlDeviceGetCurrentClocksThrottleReasons(self.handle(), &mut bits))
                }
                answer => answer,
            }
        }?;
        Ok(bits)
    }

    /// Since the driver was loaded. The call takes milliseconds.
    pub fn energy_mj(&self) -> Answer<u64> {
        ask("nvmlDeviceGetTotalEnergyConsumption", self.0.total_energy_consumption())
    }

    /// Since the driver was loaded.
    pub fn ecc_corrected(&self) -> Answer<u64> {
        self.ecc_errors(MemoryError::Corrected, EccCounter::Volatile)
    }

    /// Since the driver was loaded.
    pub fn ecc_uncorrected(&self) -> Answer<u64> {
        self.ecc_errors(MemoryError::Uncorrected, EccCounter::Volatile)
    }

    pub(super) fn ecc_errors(&self, kind: MemoryError, since: EccCounter) -> Answer<u64> {
        ask("nvmlDeviceGetTotalEccErrors", self.0.total_ecc_errors(kind, since))
    }

    /// A counter of 32 bits.
    pub fn pcie_replays(&self) -> Answer<u64> {
        ask("nvmlDeviceGetPcieReplayCounter", self.0.pcie_replay_counter()).map(u64::from)
    }

    /// The wrapper's method makes two of these slow calls where one will do.
    pub fn processes(&self) -> Answer<Vec<GpuProcess>> {
        const MOST: u32 = 1 << 16;
        let mut room = 32;
        loop {
            let blank = sys::nvmlProcessInfo_t { pid: 0, usedGpuMemory: 0, gpuInstanceId: 0, computeInstanceId: 0 };
            let (mut list, mut count) = (vec![blank; room as usize], room);
            // SAFETY: `list` has `count` elements, and both outlive the call.
            let answer = unsafe {
                call!(
                    self.0.nvml(),
                    nvmlDeviceGetComputeRunningProcesses_v3(self.handle(), &mut count, list.as_mut_ptr())
                )
            };
            if matches!(answer, Err(Refusal { error: NvmlError::InsufficientSize(_), .. })) && room < MOST {
                room = count.max(room).saturating_mul(2).min(MOST);
                continue;
            }
            let process = |info: &sys::nvmlProcessInfo_t| GpuProcess {
                pid: info.pid,
                bytes: Some(info.usedGpuMemory).filter(|bytes| *bytes != u64::MAX),
            };
            return answer.map(|()| list.iter().take(count as usize).map(process).collect());
        }
    }

    /// Starts to record Xids. Earlier ones cannot be had.
    pub fn xid_events(&self) -> Answer<XidEvents> {
        let (nvml, mut set) = (self.0.nvml(), std::ptr::null_mut());
        // SAFETY: `set` outlives the first call, which makes it valid for the second.
        unsafe {
            call!(nvml, nvmlEventSetCreate(&mut set))?;
            call!(nvml, nvmlDeviceRegisterEvents(self.handle(), XID_EVENT, set))?;
        }
        Ok(XidEvents { nvml, set })
    }
}

const XID_EVENT: u64 = sys::nvmlEventTypeXidCriticalError as u64;

/// The Xids of one GPU. The wrapper's event set would free itself, which can block.
pub struct XidEvents {
    nvml: &'static Nvml,
    set: sys::nvmlEventSet_t,
}

impl XidEvents {
    /// The oldest Xid that has not been taken. It does not wait.
    pub fn take(&self) -> Answer<Option<u64>> {
        // SAFETY: all zeros is a valid value of this C struct.
        let mut event: sys::nvmlEventData_t = unsafe { std::mem::zeroed() };
        // SAFETY: the set is never freed, and `event` outlives the call.
        match unsafe { call!(self.nvml, nvmlEventSetWait_v2(self.set, &mut event, 0)) } {
            Err(Refusal { error: NvmlError::Timeout, .. }) => Ok(None),
            answer => answer.map(|()| (event.eventType & XID_EVENT != 0).then_some(event.eventData)),
        }
    }
}

fn watts(milliwatts: u32) -> f64 {
    f64::from(milliwatts) / 1000.0
}
