//! One GPU's context, and the things that are made in it.
//!
//! Nothing is freed on drop: the worker's exit does that, because a sick GPU can block in clean-up.

use std::ffi::CString;
use std::ptr::null_mut;
use std::sync::LazyLock;
use std::time::Duration;

use cudarc::driver::sys::{self, CUdevice_attribute, CUevent_flags, CUstream_flags};

use super::driver::cu;
use super::{Buffer, Event, Pinned, Stream};
use crate::device::Pace;
use crate::model::{Cause, Device, Fault};

/// Without persistence mode the driver wakes every GPU in turn, while eight workers queue for its lock.
const START_UP: Duration = Duration::from_secs(120);

/// With a cold cache the driver compiles PTX on a host that other workers are loading too.
const COMPILING: Duration = Duration::from_secs(60);

/// A GPU's primary context. Whatever is made in it makes it current as needed, on any thread.
#[derive(Clone, Copy, Debug)]
pub struct Context(pub(super) sys::CUcontext);

// SAFETY: the driver's handles may be used from any thread.
unsafe impl Send for Context {}
// SAFETY: as above.
unsafe impl Sync for Context {}

impl Context {
    pub(super) fn bind(self) -> Result<(), Fault> {
        // SAFETY: the context is never released.
        unsafe { cu!(cuCtxSetCurrent(self.0)) }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Gpu {
    pub(super) context: Context,
    pub(super) handle: sys::CUdevice,
    sm_count: u32,
}

/// The UUIDs of the GPUs that CUDA shows this process, in CUDA's order. It makes no context.
pub fn visible_uuids() -> Result<Vec<String>, Fault> {
    Ok(devices()?.flatten().map(|(_, uuid)| uuid).collect())
}

/// Each GPU is asked who it is only as it is reached, and one that cannot say does not take the others with it.
fn devices() -> Result<impl Iterator<Item = Result<(sys::CUdevice, String), Fault>>, Fault> {
    // SAFETY: cuInit takes no pointer.
    static STARTED: LazyLock<Result<(), Fault>> = LazyLock::new(|| unsafe { cu!(cuInit(0)) });
    // cuInit speaks for the whole machine, so its failure is no evidence against any one GPU.
    STARTED.clone().map_err(|fault| {
        if fault.is_unresponsive() { Fault::untestable(fault.message).blame(Cause::Driver) } else { fault }
    })?;
    let mut count = 0;
    // SAFETY: the pointer is to a local.
    unsafe { cu!(cuDeviceGetCount(&raw mut count)) }?;
    let identify = |ordinal| {
        let (mut handle, mut uuid) = (0, sys::CUuuid { bytes: [0; 16] });
        // SAFETY: the pointers are to locals.
        unsafe {
            cu!(cuDeviceGet(&raw mut handle, ordinal))?;
            cu!(cuDeviceGetUuid(&raw mut uuid, handle))?;
        }
        let hex = format!("{:032x}", u128::from_be_bytes(bytemuck::cast(uuid.bytes)));
        Ok((handle, format!("GPU-{}-{}-{}-{}-{}", &hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..])))
    };
    Ok((0..count).map(identify))
}

fn handle_of(device: &Device) -> Result<sys::CUdevice, Fault> {
    let named = format!("{} ({})", device.id, device.uuid);
    let mut failure = None;
    for answer in devices().map_err(|fault| Fault { message: format!("starting CUDA on {named}: {fault}"), ..fault })? {
        match answer {
            Ok((handle, uuid)) if uuid.eq_ignore_ascii_case(&device.uuid) => return Ok(handle),
            answer => failure = answer.err().or(failure),
        }
    }
    Err(failure.unwrap_or_else(|| {
        let advice = "Check the kernel log, and that no GPU is in MIG mode";
        Fault::untestable(format!("NVML lists {named}, but CUDA does not. {advice}")).blame(Cause::Driver)
    }))
}

impl Gpu {
    pub fn open(device: &Device, pace: &dyn Pace) -> Result<Self, Fault> {
        if let Some(fault) = &device.fault {
            return Err(fault.clone());
        }
        pace.progress(START_UP, "starting CUDA");
        let handle = handle_of(device)?;
        pace.progress(START_UP, "creating a CUDA context");
        let mut context = null_mut();
        // SAFETY: the pointer is to a local.
        unsafe { cu!(cuDevicePrimaryCtxRetain(&raw mut context, handle)) }?;
        let gpu = Self { context: Context(context), handle, sm_count: 0 };
        gpu.context.bind()?;
        Ok(Self { sm_count: gpu.attribute(CUdevice_attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?, ..gpu })
    }

    pub fn sm_count(&self) -> u32 {
        self.sm_count
    }

    pub fn attribute(&self, attribute: CUdevice_attribute) -> Result<u32, Fault> {
        let mut value = 0;
        // SAFETY: the pointer is to a local.
        unsafe { cu!(cuDeviceGetAttribute(&raw mut value, attribute, self.handle)) }?;
        Ok(value as u32)
    }

    /// Free and total bytes of device memory.
    pub fn memory(&self) -> Result<(u64, u64), Fault> {
        self.context.bind()?;
        let (mut free, mut total) = (0, 0);
        // SAFETY: the pointers are to locals.
        unsafe { cu!(cuMemGetInfo_v2(&raw mut free, &raw mut total)) }?;
        Ok((free as u64, total as u64))
    }

    pub fn free_memory(&self) -> Result<u64, Fault> {
        Ok(self.memory()?.0)
    }

    /// Loads PTX text, such as `include_str!("../../../kernels/matmul.ptx")`.
    pub fn module(&self, ptx: &str, pace: &dyn Pace) -> Result<Module, Fault> {
        pace.progress(COMPILING, "compiling kernels");
        self.context.bind()?;
        let text = CString::new(ptx).expect("PTX holds no NUL");
        let mut handle = null_mut();
        // SAFETY: the text ends in NUL and outlives the call.
        unsafe { cu!(cuModuleLoadData(&raw mut handle, text.as_ptr().cast())) }?;
        Ok(Module { context: self.context, handle })
    }

    /// Device memory, aligned to 256 bytes and not cleared.
    pub fn alloc(&self, bytes: u64) -> Result<Buffer, Fault> {
        self.context.bind()?;
        let mut address = 0;
        // SAFETY: the pointer is to a local.
        unsafe { cu!(cuMemAlloc_v2(&raw mut address, bytes as usize)) }
            .map_err(|fault| Fault { message: format!("allocating {bytes} bytes: {fault}"), ..fault })?;
        Ok(Buffer { address, bytes })
    }

    /// Page-locked host memory that every GPU can reach. It is cached, so the host reads it quickly.
    pub fn pinned(&self, bytes: usize) -> Result<Pinned, Fault> {
        self.context.bind()?;
        Pinned::new(bytes)
    }

    /// A stream that never waits for the default stream.
    pub fn stream(&self) -> Result<Stream, Fault> {
        self.context.bind()?;
        let mut handle = null_mut();
        // SAFETY: the pointer is to a local.
        unsafe { cu!(cuStreamCreate(&raw mut handle, CUstream_flags::CU_STREAM_NON_BLOCKING as u32)) }?;
        Ok(Stream { context: self.context, handle })
    }

    /// Like `stream`, but its blocks get free SMs before those of other streams.
    pub fn urgent_stream(&self) -> Result<Stream, Fault> {
        self.context.bind()?;
        let (mut handle, flags) = (null_mut(), CUstream_flags::CU_STREAM_NON_BLOCKING as u32);
        // SAFETY: the pointer is to a local.
        unsafe { cu!(cuStreamCreateWithPriority(&raw mut handle, flags, -1)) }?;
        Ok(Stream { context: self.context, handle })
    }

    /// An event that keeps time. The host spins while it waits for one.
    pub fn event(&self) -> Result<Event, Fault> {
        self.event_with(CUevent_flags::CU_EVENT_DEFAULT)
    }

    pub fn event_with(&self, flags: CUevent_flags) -> Result<Event, Fault> {
        self.context.bind()?;
        let mut handle = null_mut();
        // SAFETY: the pointer is to a local.
        unsafe { cu!(cuEventCreate(&raw mut handle, flags as u32)) }?;
        Ok(Event { context: self.context, handle })
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Module {
    context: Context,
    handle: sys::CUmodule,
}

impl Module {
    pub fn kernel(&self, name: &str) -> Result<Kernel, Fault> {
        self.context.bind()?;
        let name = CString::new(name).expect("a kernel's name holds no NUL");
        let mut handle = null_mut();
        // SAFETY: the module is never unloaded, and the name ends in NUL.
        unsafe { cu!(cuModuleGetFunction(&raw mut handle, self.handle, name.as_ptr())) }?;
        Ok(Kernel(handle))
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Kernel(pub(super) sys::CUfunction);
