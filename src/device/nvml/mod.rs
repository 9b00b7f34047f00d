//! NVML, the driver's management library: opening it, and what its refusals mean.
//!
//! Nothing here is ever shut down or freed. The process exits instead, since a sick GPU can block in clean-up.

mod identity;
mod live;
mod record;

use std::fs;
use std::sync::OnceLock;

use nvml_wrapper::Nvml;
use nvml_wrapper::error::{NvmlError, nvml_try};
use nvml_wrapper_sys::bindings::{self as sys, nvmlDevice_t, nvmlFieldValue_t};

pub use identity::mig_fault;
pub use live::{GpuProcess, XidEvents};
pub use record::{Links, Remapping};

use crate::model::{Cause, Fault, Reading};

pub const LIBRARY: &str = "libnvidia-ml.so.1";

pub type Answer<T> = Result<T, Refusal>;

/// A call that gave no answer.
#[derive(Debug, thiserror::Error)]
#[error("{call} failed: {error}")]
pub struct Refusal {
    call: &'static str,
    error: NvmlError,
}

impl Refusal {
    /// The device lacks it, or keeps it from users who are not root.
    pub fn is_unsupported(&self) -> bool {
        matches!(self.error, NvmlError::NotSupported | NvmlError::NoPermission)
    }

    fn is_missing_symbol(&self) -> bool {
        matches!(self.error, NvmlError::FailedToLoadSymbol(_) | NvmlError::FunctionNotFound)
    }

    /// The fault, if this says that the GPU cannot be used at all.
    fn loss(&self) -> Option<Fault> {
        let (state, cause) = match self.error {
            NvmlError::GpuLost => ("is lost: it has fallen off the bus or cannot be reached", Cause::Gpu),
            NvmlError::ResetRequired => ("needs a reset before it can be used again", Cause::GpuRecoverable),
            NvmlError::InsufficientPower => ("has a power cable that is not properly attached", Cause::PowerSupply),
            NvmlError::IrqIssue => ("has a problem with its interrupts", Cause::Driver),
            _ => return None,
        };
        Some(Fault::unresponsive(format!("{} says that the GPU {state}", self.call)).blame(cause))
    }

    /// What stands in place of the value, unless the GPU is lost.
    pub fn reading(&self) -> Result<Reading, Fault> {
        match self.loss() {
            Some(fault) => Err(fault),
            None if self.is_unsupported() => Ok(Reading::Unsupported),
            None if self.is_missing_symbol() => {
                Ok(Reading::Failed(format!("this driver has no {}: install a newer one", self.call)))
            }
            None => Ok(Reading::Failed(self.to_string())),
        }
    }

    /// The fault of work that cannot go on without the answer.
    pub fn fault(&self) -> Fault {
        self.loss().unwrap_or_else(|| Fault::untestable(self.to_string()).blame(Cause::Driver))
    }
}

/// Turns an answer into a reading, unless the GPU is lost.
pub fn reading<T>(answer: &Answer<T>, of: impl FnOnce(&T) -> Reading) -> Result<Reading, Fault> {
    answer.as_ref().map(of).or_else(Refusal::reading)
}

/// An answer that the caller can do without, unless the GPU is lost.
pub fn optional<T>(answer: Answer<T>) -> Result<Option<T>, Fault> {
    answer.map(Some).or_else(|refusal| refusal.loss().map_or(Ok(None), Err))
}

fn ask<T>(call: &'static str, result: Result<T, NvmlError>) -> Answer<T> {
    result.map_err(|error| Refusal { call, error })
}

/// Calls a function directly, where the wrapper has no method or loses part of the answer. The symbol may be missing.
macro_rules! call {
    ($nvml:expr, $function:ident($($argument:expr),*)) => {
        $crate::device::nvml::ask(
            stringify!($function),
            nvml_wrapper::error::nvml_sym($nvml.lib().$function.as_ref())
                .and_then(|function| nvml_wrapper::error::nvml_try(function($($argument),*))),
        )
    };
}
use call;

#[derive(Clone, Copy)]
pub struct Driver(&'static Nvml);

impl Driver {
    /// Starts NVML, once for each process.
    pub fn open() -> Result<Self, Fault> {
        static NVML: OnceLock<Result<Nvml, Fault>> = OnceLock::new();
        NVML.get_or_init(|| Nvml::init().map_err(start_fault)).as_ref().map(Self).map_err(Fault::clone)
    }

    pub fn count(self) -> Answer<u32> {
        ask("nvmlDeviceGetCount_v2", self.0.device_count())
    }

    pub fn version(self) -> Option<String> {
        self.0.sys_driver_version().ok()
    }

    pub fn nvml_version(self) -> Option<String> {
        self.0.sys_nvml_version().ok()
    }

    pub fn cuda_version(self) -> Option<String> {
        self.0.sys_cuda_driver_version().ok().map(|version| format!("{}.{}", version / 1000, version % 1000 / 10))
    }

    pub fn gpu(self, index: u32) -> Result<Gpu, Fault> {
        ask("nvmlDeviceGetHandleByIndex_v2", self.0.device_by_index(index)).map(Gpu).map_err(|refusal| {
            match refusal.error {
                // This is how most drivers answer for a GPU that has fallen off the bus.
                NvmlError::Unknown => Fault::unresponsive(format!("the driver lists the GPU, but {refusal}")),
                NvmlError::NoPermission => refusal.fault().blame(Cause::Setup),
                _ => refusal.fault(),
            }
        })
    }
}

fn start_fault(error: NvmlError) -> Fault {
    let broken = |message: String| Fault::untestable(message).blame(Cause::Driver);
    match error {
        NvmlError::LibloadingError(error) => Fault::untestable(format!(
            "no NVIDIA driver was found ({error}). Install it, or give the container its GPUs. \
             To test the processor instead, use `--backend cpu`"
        )),
        NvmlError::DriverNotLoaded => broken(
            "the NVIDIA driver is installed, but not loaded. Run `modprobe nvidia`, and read the kernel log".into(),
        ),
        NvmlError::LibRmVersionMismatch => {
            let module = fs::read_to_string("/sys/module/nvidia/version");
            let module = module.map(|version| format!(" ({})", version.trim())).unwrap_or_default();
            broken(format!(
                "driver/library version mismatch: the loaded NVIDIA kernel module{module} and {LIBRARY} differ, \
                 as they do after an upgrade. Reboot, or reload the module"
            ))
        }
        error => Refusal { call: "nvmlInit_v2", error }.fault(),
    }
}

pub struct Gpu(nvml_wrapper::Device<'static>);

impl Gpu {
    /// The GPU that discovery described as `device`, and no other: numbers shift when a GPU drops out.
    pub fn open(device: &crate::model::Device) -> Result<Self, Fault> {
        let gpu = Driver::open()?.gpu(device.id.index().unwrap_or_default())?;
        let uuid = gpu.uuid().map_err(|refusal| refusal.fault())?;
        if uuid == device.uuid {
            return Ok(gpu);
        }
        let message = format!("{} was {} and is now {uuid}: a GPU has left or joined", device.id, device.uuid);
        Err(Fault::untestable(message).blame(Cause::Driver))
    }

    fn handle(&self) -> nvmlDevice_t {
        // SAFETY: the handle is only passed back to NVML, which is never shut down.
        unsafe { self.0.handle() }
    }

    /// One of NVML's numbered fields. `scope` picks the link, for a field that has one.
    fn field(&self, id: u32, scope: u32) -> Answer<f64> {
        // SAFETY: all zeros is a valid value of this C struct.
        let mut field = nvmlFieldValue_t { fieldId: id, scopeId: scope, ..unsafe { std::mem::zeroed() } };
        // SAFETY: `field` is an array of the one element that the count promises.
        unsafe { call!(self.0.nvml(), nvmlDeviceGetFieldValues(self.handle(), 1, &mut field)) }?;
        let value = nvml_try(field.nvmlReturn).and_then(|()| {
            // SAFETY: `valueType` says which member was written, and every member is a plain number.
            unsafe {
                match field.valueType {
                    sys::nvmlValueType_enum_NVML_VALUE_TYPE_DOUBLE => Ok(field.value.dVal),
                    sys::nvmlValueType_enum_NVML_VALUE_TYPE_UNSIGNED_INT => Ok(field.value.uiVal.into()),
                    sys::nvmlValueType_enum_NVML_VALUE_TYPE_UNSIGNED_LONG => Ok(field.value.ulVal as f64),
                    sys::nvmlValueType_enum_NVML_VALUE_TYPE_UNSIGNED_LONG_LONG => Ok(field.value.ullVal as f64),
                    sys::nvmlValueType_enum_NVML_VALUE_TYPE_SIGNED_LONG_LONG => Ok(field.value.sllVal as f64),
                    sys::nvmlValueType_enum_NVML_VALUE_TYPE_SIGNED_INT => Ok(field.value.siVal.into()),
                    sys::nvmlValueType_enum_NVML_VALUE_TYPE_UNSIGNED_SHORT => Ok(field.value.usVal.into()),
                    other => Err(NvmlError::UnexpectedVariant(other)),
                }
            }
        });
        // A driver that is older than the field calls its number invalid.
        let value = value.map_err(|e| if matches!(e, NvmlError::InvalidArg) { NvmlError::NotSupported } else { e });
        ask("nvmlDeviceGetFieldValues", value)
    }
}
