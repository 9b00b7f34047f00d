//! Device memory, and page-locked host memory.

use std::ptr::null_mut;

use bytemuck::Pod;
use cudarc::driver::sys;

use super::driver::cu;
use crate::model::Fault;

/// A range of device memory. A kernel's struct takes its `address` where C has a pointer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Buffer {
    pub address: u64,
    pub bytes: u64,
}

impl Buffer {
    pub fn slice(self, offset: u64, bytes: u64) -> Self {
        assert!(offset + bytes <= self.bytes, "{bytes} bytes at {offset} lie outside a buffer of {}", self.bytes);
        Self { address: self.address + offset, bytes }
    }
}

/// Page-locked host memory. Wait for the copies and kernels that use it before looking at it.
#[derive(Debug)]
pub struct Pinned {
    start: *mut u8,
    bytes: usize,
}

// SAFETY: it owns its memory, like a `Box<[u8]>`.
unsafe impl Send for Pinned {}
// SAFETY: as above.
unsafe impl Sync for Pinned {}

impl Pinned {
    pub(super) fn new(bytes: usize) -> Result<Self, Fault> {
        let mut start = null_mut();
        let flags = sys::CU_MEMHOSTALLOC_PORTABLE | sys::CU_MEMHOSTALLOC_DEVICEMAP;
        // SAFETY: the pointer is to a local.
        unsafe { cu!(cuMemHostAlloc(&raw mut start, bytes, flags)) }
            .map_err(|fault| Fault { message: format!("pinning {bytes} bytes of host memory: {fault}"), ..fault })?;
        Ok(Self { start: start.cast(), bytes })
    }

    /// The same memory as a GPU sees it, for kernels and copies. Addressing is unified.
    pub fn buffer(&self) -> Buffer {
        Buffer { address: self.start as u64, bytes: self.bytes as u64 }
    }

    pub fn as_slice<T: Pod>(&self) -> &[T] {
        // SAFETY: the memory is mapped, and is never freed.
        bytemuck::cast_slice(unsafe { std::slice::from_raw_parts(self.start, self.bytes) })
    }

    pub fn as_mut_slice<T: Pod>(&mut self) -> &mut [T] {
        // SAFETY: as above, and `self` is borrowed uniquely.
        bytemuck::cast_slice_mut(unsafe { std::slice::from_raw_parts_mut(self.start, self.bytes) })
    }
}
