//! What a GPU says that it is.

use nvml_wrapper::enum_wrappers::device::{Brand, Clock, ComputeMode};
use nvml_wrapper_sys::bindings::{NVML_DEVICE_MIG_ENABLE, NVML_DEVICE_NAME_V2_BUFFER_SIZE};

use super::{Answer, Gpu, Refusal, ask, call, optional};
use crate::device::pci;
use crate::device::peaks::{self, Card};
use crate::model::{Device, DeviceId, Fault};

pub fn mig_fault() -> Fault {
    Fault::untestable(
        "the GPU is in MIG mode, and runplan tests only whole GPUs. \
         Turn MIG off (`nvidia-smi -i N -mig 0`), or leave the GPU out with `--devices`",
    )
}

/// The answers that decide which checks apply. One that the card or driver lacks is a visible skip. One whose query
/// failed must not be, or a slow card would pass with its limits left out.
#[derive(Default)]
struct Facts {
    failure: Option<Fault>,
}

impl Facts {
    fn take<T>(&mut self, answer: Answer<T>) -> Result<Option<T>, Fault> {
        let failed = answer.as_ref().err().filter(|refusal| !refusal.is_unsupported() && !refusal.is_missing_symbol());
        self.failure = self.failure.take().or(failed.map(Refusal::fault));
        optional(answer)
    }
}

impl Gpu {
    /// Asks all that a `Device` holds. Only the UUID is essential.
    pub fn describe(&self, id: DeviceId) -> Result<Device, Fault> {
        let nvml = &self.0;
        let mut facts = Facts::default();
        let uuid = self.uuid().map_err(|refusal| refusal.fault())?;
        let name = facts.take(self.name())?.unwrap_or_else(|| "unnamed GPU".into());
        let brand = optional(ask("nvmlDeviceGetBrand", nvml.brand()))?;
        let mig = facts.take(ask("nvmlDeviceGetMigMode", nvml.mig_mode()))?;
        let capability = ask("nvmlDeviceGetCudaComputeCapability", nvml.cuda_compute_capability());
        let fault = match mig {
            Some(mode) if mode.current == NVML_DEVICE_MIG_ENABLE => Some(mig_fault()),
            // Without it the dtypes are unknown, and steps that depend on them would quietly be skipped.
            _ => capability.as_ref().err().map(|refusal| refusal.fault()),
        };
        let power_limit_w = facts.take(self.power_limit_w())?;
        let pci_bus_id = optional(ask("nvmlDeviceGetPciInfo_v3", nvml.pci_info()))?.map(|info| info.bus_id);
        // On some boards the driver's maximum is the card's own, whatever the slot is wired for.
        let port_width = pci_bus_id.as_deref().and_then(pci::port_width).unwrap_or(u32::MAX);
        let mut positive =
            |call, result| Ok::<_, Fault>(facts.take(ask(call, result))?.filter(|n| (1..1 << 20).contains(n)));
        let card = Card {
            name: &name,
            capability: optional(capability)?.map(|version| (version.major as u32, version.minor as u32)),
            geforce: name.contains("GeForce")
                || matches!(brand, Some(Brand::GeForce | Brand::GeForceRTX | Brand::Titan | Brand::TitanRTX)),
            cores: positive("nvmlDeviceGetNumGpuCores", nvml.num_cores())?,
            max_sm_mhz: positive("nvmlDeviceGetMaxClockInfo", nvml.max_clock_info(Clock::SM))?,
            max_memory_mhz: positive("nvmlDeviceGetMaxClockInfo", nvml.max_clock_info(Clock::Memory))?,
            memory_bus_bits: positive("nvmlDeviceGetMemoryBusWidth", nvml.memory_bus_width())?,
            pcie_gen: positive("nvmlDeviceGetMaxPcieLinkGeneration", nvml.max_pcie_link_gen())?,
            pcie_width: positive("nvmlDeviceGetMaxPcieLinkWidth", nvml.max_pcie_link_width())?
                .map(|width| width.min(port_width)),
        };
        Ok(Device {
            id,
            uuid,
            compute_capability: card.capability,
            dtypes: card.capability.map(peaks::dtypes).unwrap_or_default(),
            sm_count: card.sm_count(),
            memory_mib: optional(self.memory())?.map(|(_, total)| total >> 20).filter(|mib| *mib > 0),
            power_limit_w,
            peak: card.peaks(),
            geforce: card.geforce,
            exclusive: optional(ask("nvmlDeviceGetComputeMode", nvml.compute_mode()))?
                .map(|mode| mode == ComputeMode::ExclusiveProcess),
            pcie_max_gen: card.pcie_gen,
            pcie_max_width: card.pcie_width,
            numa_node: pci_bus_id.as_deref().and_then(pci::numa_node),
            pci_bus_id,
            serial: optional(ask("nvmlDeviceGetSerial", nvml.serial()))?,
            vbios: optional(ask("nvmlDeviceGetVbiosVersion", nvml.vbios_version()))?,
            fault: fault.or(facts.failure),
            name,
        })
    }

    pub(super) fn uuid(&self) -> Answer<String> {
        ask("nvmlDeviceGetUUID", self.0.uuid())
    }

    /// The wrapper's method refuses a name that is not UTF-8, which some drivers give.
    fn name(&self) -> Answer<String> {
        const SIZE: u32 = NVML_DEVICE_NAME_V2_BUFFER_SIZE;
        let mut name = [0u8; SIZE as usize];
        // SAFETY: the buffer has the size that is passed with it.
        unsafe { call!(self.0.nvml(), nvmlDeviceGetName(self.handle(), name.as_mut_ptr().cast(), SIZE)) }?;
        Ok(String::from_utf8_lossy(name.split(|byte| *byte == 0).next().unwrap_or_default()).into_owned())
    }
}
