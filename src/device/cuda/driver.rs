//! Calls into `libcuda.so.1`, and says what each of its errors means for the GPU.
//!
//! The types and signatures are cudarc's, but its loader is not used. That one panics on a missing
//! symbol, prefers `libcuda.so` (in a toolkit, a stub that cannot run anything), and reads results into
//! an enum that lacks the codes of newer drivers.

use std::ffi::{CStr, c_void};
use std::sync::LazyLock;

use cudarc::driver::sys::CUresult;
use libloading::Library;

use crate::model::{Cause, Fault};

/// Calls a function of `cudarc::driver::sys` and gives `Result<(), Fault>`. It needs an `unsafe` block.
macro_rules! cu {
    (@any $argument:expr) => { _ };
    ($name:ident($($argument:expr),*)) => {{
        use $crate::device::cuda::driver;
        static ENTRY: std::sync::LazyLock<Result<usize, $crate::model::Fault>> =
            std::sync::LazyLock::new(|| driver::entry(stringify!($name)));
        let signature: unsafe fn($(cu!(@any $argument)),*) -> _ = cudarc::driver::sys::$name;
        match &*ENTRY {
            Ok(entry) => driver::check(stringify!($name), driver::Signature::call(signature, *entry, ($($argument,)*))),
            Err(fault) => Err(fault.clone()),
        }
    }};
}
pub(crate) use cu;

/// Lends the parameter types of one of cudarc's functions to the driver's own entry point.
pub(crate) trait Signature<Arguments> {
    /// # Safety
    /// `entry` is the C function that `self` stands for, and the arguments meet its contract.
    unsafe fn call(self, entry: usize, arguments: Arguments) -> u32;
}

macro_rules! signatures {
    () => { signatures!(@one); };
    (@one $($name:ident)*) => {
        impl<$($name),*> Signature<($($name,)*)> for unsafe fn($($name),*) -> CUresult {
            #[allow(non_snake_case)]
            unsafe fn call(self, entry: usize, ($($name,)*): ($($name,)*)) -> u32 {
                // SAFETY: the caller vouches for the entry point, and a CUresult is a C enum.
                unsafe { std::mem::transmute::<usize, unsafe extern "C" fn($($name),*) -> u32>(entry)($($name),*) }
            }
        }
    };
    ($first:ident $($rest:ident)*) => {
        signatures!(@one $first $($rest)*);
        signatures!($($rest)*);
    };
}
signatures!(A B C D E F G H I J K);

static LIBRARY: LazyLock<Result<Library, Fault>> = LazyLock::new(|| {
    // SAFETY: the driver's initialisers are sound to run, and the library is never unloaded.
    unsafe { Library::new("libcuda.so.1") }.map_err(|error| {
        let reason = std::error::Error::source(&error).map_or_else(|| error.to_string(), ToString::to_string);
        Fault::untestable(format!(
            "cannot load the CUDA driver ({reason}). Install NVIDIA's driver; in a container, \
             set NVIDIA_DRIVER_CAPABILITIES=compute,utility"
        ))
        .blame(Cause::Driver)
    })
});

pub(crate) fn entry(name: &str) -> Result<usize, Fault> {
    // SAFETY: the symbol is read only as an address.
    let symbol = unsafe { LIBRARY.as_ref().map_err(Fault::clone)?.get::<*const c_void>(name) };
    symbol.map(|address| *address as usize).map_err(|_| {
        Fault::untestable(format!("libcuda.so.1 has no {name}. Install driver 525 or newer")).blame(Cause::Driver)
    })
}

pub(crate) fn check(call: &str, code: u32) -> Result<(), Fault> {
    if code == 0 {
        return Ok(());
    }
    let said = format!("{call} failed with {}", name_of(code));
    Err(match untestable(code) {
        Some((cause, advice)) => Fault::untestable(format!("{said}: {advice}")).blame(cause),
        None if code == 220 => Fault::unresponsive(said).blame(Cause::Interconnect),
        None => Fault::unresponsive(said),
    })
}

/// The errors that say nothing against the GPU. Every other one does: a lost device, ECC, an illegal
/// address in kernels that are known to be good, a failed launch, a code that is not known.
fn untestable(code: u32) -> Option<(Cause, &'static str)> {
    Some(match code {
        1 | 201 | 400 | 701 | 900..=908 => (Cause::Setup, "the driver refused the request"),
        2 => (Cause::Busy, "out of memory. Stop other work on this GPU, or ask for a smaller size"),
        3 | 4 | 304 => (Cause::Driver, "the driver could not start. Check /dev/nvidia*, and that nvidia-uvm is loaded"),
        34 => (Cause::Setup, "this libcuda is a toolkit's stub. Take its `stubs` folder off LD_LIBRARY_PATH"),
        36 | 209 | 218 | 222 => (Cause::Driver, "this needs driver 525 or newer, and compute capability 7.5 or higher"),
        46 | 216 => (Cause::Busy, "the GPU is busy, or its compute mode keeps this process out"),
        100 | 101 => (Cause::Driver, "CUDA finds no such GPU. Check /dev/nvidia*, the kernel log and MIG mode"),
        102 => (Cause::Setup, "this virtual GPU has no licence"),
        200 | 221 | 223 | 300..=303 | 500 => (
            Cause::Driver,
            "the driver could not compile a kernel. Check that libnvidia-ptxjitcompiler.so.1 is installed",
        ),
        217 | 704 | 705 | 711 | 801 => (Cause::Setup, "this GPU or driver does not support it"),
        600 => (Cause::Driver, "the GPU is not ready"),
        800 => (Cause::Setup, "this process is not permitted to do that"),
        802 => {
            (Cause::Driver, "system not ready. On a machine with NVSwitch, check that nvidia-fabricmanager is running")
        }
        803 | 804 => {
            (Cause::Driver, "libcuda does not match the kernel's driver. Reboot, or remove the compat package")
        }
        805..=810 => (Cause::Setup, "the MPS server refused this process"),
        _ => return None,
    })
}

fn name_of(code: u32) -> String {
    let name = entry("cuGetErrorName").ok().and_then(|entry| {
        let mut name = std::ptr::null();
        // SAFETY: this is cuGetErrorName's signature. It gives a static string, or leaves null.
        unsafe {
            std::mem::transmute::<usize, unsafe extern "C" fn(u32, *mut *const std::ffi::c_char) -> u32>(entry)(
                code, &mut name,
            );
            (!name.is_null()).then(|| CStr::from_ptr(name).to_string_lossy())
        }
    });
    name.map_or_else(|| format!("error {code}"), |name| format!("{name} ({code})"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_known_harmless_errors_spare_the_gpu() {
        let blames_gpu = |code| check("cuCall", code).unwrap_err().is_unresponsive();
        assert!([214, 700, 702, 715, 719, 999, 12345].into_iter().all(blames_gpu));
        assert!(![2, 46, 100, 801, 802, 803].into_iter().any(blames_gpu));
        assert!(check("cuInit", 802).unwrap_err().message.contains("fabricmanager"));
    }
}
