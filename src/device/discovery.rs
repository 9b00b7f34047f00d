//! Finds the devices. These calls may hang or crash, so only workers make them.

use serde::{Deserialize, Serialize};

use crate::model::{Backend, Device, DeviceId, Fault, Machine};

/// What the driver says of the machine, before any one GPU is asked anything.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Survey {
    /// Everything but its devices.
    pub machine: Machine,
    pub ids: Vec<DeviceId>,
    /// The UUIDs, or their beginnings, that `CUDA_VISIBLE_DEVICES` leaves, if it is set.
    pub visible: Option<Vec<String>>,
}

impl Survey {
    /// Narrows `identified` (one entry for each of `ids`; a GPU that never answered has a fault and
    /// no UUID) to those that `CUDA_VISIBLE_DEVICES` leaves. It makes no foreign call.
    pub fn narrow(&self, _identified: Vec<Device>) -> Result<Vec<Device>, Fault> {
        todo!()
    }
}

/// Resolves `auto` and lists the devices. No driver or no GPU under `cuda` is a fault.
pub fn survey(_backend: Backend) -> Result<Survey, Fault> {
    todo!()
}

/// Whether the machine has neither NVIDIA hardware nor driver. It makes no CUDA or NVML call.
pub fn no_nvidia() -> bool {
    todo!()
}

/// Asks one device what it is. Each device is asked in a process of its own.
pub fn identify(_id: DeviceId) -> Result<Device, Fault> {
    todo!()
}
