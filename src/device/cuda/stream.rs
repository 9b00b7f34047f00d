//! Queues of work on a GPU, and the events that order and time them.

use std::ptr::null_mut;
use std::time::Duration;

use bytemuck::Pod;
use cudarc::driver::sys;

use super::driver::cu;
use super::gpu::Context;
use super::{Buffer, Kernel};
use crate::model::Fault;

/// Only `read`, `write` and `synchronize` wait for the device. Call `Pace::progress` before them.
#[derive(Clone, Copy, Debug)]
pub struct Stream {
    pub(super) context: Context,
    pub(super) handle: sys::CUstream,
}

impl Stream {
    /// Queues a kernel. `arguments` is the `#[repr(C)]` twin of the one struct that it takes.
    pub fn launch<A: Copy>(&self, kernel: Kernel, blocks: u32, threads: u32, arguments: A) -> Result<(), Fault> {
        self.launch_with_shared(kernel, blocks, threads, 0, arguments)
    }

    /// The same, with `shared` bytes of shared memory for each block.
    pub fn launch_with_shared<A: Copy>(
        &self,
        kernel: Kernel,
        blocks: u32,
        threads: u32,
        shared: u32,
        mut arguments: A,
    ) -> Result<(), Fault> {
        self.context.bind()?;
        let mut list = [(&raw mut arguments).cast()];
        // SAFETY: the driver copies the struct before it returns.
        unsafe {
            cu!(cuLaunchKernel(
                kernel.0,
                blocks,
                1,
                1,
                threads,
                1,
                1,
                shared,
                self.handle,
                list.as_mut_ptr(),
                null_mut()
            ))
        }
    }

    /// Queues a copy from `Pinned::buffer` to the device.
    pub fn upload(&self, to: Buffer, from: Buffer) -> Result<(), Fault> {
        let bytes = self.prepare(to, from)?;
        // SAFETY: both ranges are `bytes` long, and are never freed.
        unsafe { cu!(cuMemcpyHtoDAsync_v2(to.address, from.address as *const _, bytes, self.handle)) }
    }

    /// Queues a copy from the device to `Pinned::buffer`.
    pub fn download(&self, to: Buffer, from: Buffer) -> Result<(), Fault> {
        let bytes = self.prepare(to, from)?;
        // SAFETY: both ranges are `bytes` long, and are never freed.
        unsafe { cu!(cuMemcpyDtoHAsync_v2(to.address as *mut _, from.address, bytes, self.handle)) }
    }

    /// Queues a copy within the device.
    pub fn copy(&self, to: Buffer, from: Buffer) -> Result<(), Fault> {
        let bytes = self.prepare(to, from)?;
        // SAFETY: both ranges are `bytes` long, and are never freed.
        unsafe { cu!(cuMemcpyDtoDAsync_v2(to.address, from.address, bytes, self.handle)) }
    }

    fn prepare(&self, to: Buffer, from: Buffer) -> Result<usize, Fault> {
        assert_eq!(to.bytes, from.bytes, "a copy's ends differ in size");
        self.context.bind().map(|()| to.bytes as usize)
    }

    /// Queues setting every byte.
    pub fn fill(&self, buffer: Buffer, byte: u8) -> Result<(), Fault> {
        self.context.bind()?;
        // SAFETY: the range is device memory that is never freed.
        unsafe { cu!(cuMemsetD8Async(buffer.address, byte, buffer.bytes as usize, self.handle)) }
    }

    /// Copies ordinary host memory to the device, after the queued work, and waits.
    pub fn write<T: Pod>(&self, to: Buffer, from: &[T]) -> Result<(), Fault> {
        self.upload(to, Buffer { address: from.as_ptr() as u64, bytes: size_of_val(from) as u64 })?;
        self.synchronize()
    }

    /// Copies from the device to ordinary host memory, after the queued work, and waits.
    pub fn read<T: Pod>(&self, to: &mut [T], from: Buffer) -> Result<(), Fault> {
        self.download(Buffer { address: to.as_mut_ptr() as u64, bytes: size_of_val(to) as u64 }, from)?;
        self.synchronize()
    }

    pub fn record(&self, event: Event) -> Result<(), Fault> {
        self.context.bind()?;
        // SAFETY: neither handle is ever destroyed.
        unsafe { cu!(cuEventRecord(event.handle, self.handle)) }
    }

    /// Makes later work on this stream wait for the event's latest record.
    pub fn wait(&self, event: Event) -> Result<(), Fault> {
        self.context.bind()?;
        // SAFETY: neither handle is ever destroyed.
        unsafe { cu!(cuStreamWaitEvent(self.handle, event.handle, 0)) }
    }

    pub fn synchronize(&self) -> Result<(), Fault> {
        self.context.bind()?;
        // SAFETY: the stream is never destroyed.
        unsafe { cu!(cuStreamSynchronize(self.handle)) }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Event {
    pub(super) context: Context,
    pub(super) handle: sys::CUevent,
}

impl Event {
    pub fn synchronize(&self) -> Result<(), Fault> {
        self.context.bind()?;
        // SAFETY: the event is never destroyed.
        unsafe { cu!(cuEventSynchronize(self.handle)) }
    }

    /// Device time from `earlier` to this event, or zero if this came first. Both must have happened.
    pub fn since(&self, earlier: Event) -> Result<Duration, Fault> {
        self.context.bind()?;
        let mut milliseconds = 0f32;
        // SAFETY: neither event is ever destroyed, and the pointer is to a local.
        unsafe { cu!(cuEventElapsedTime(&raw mut milliseconds, earlier.handle, self.handle)) }?;
        Duration::try_from_secs_f64(f64::from(milliseconds.clamp(0.0, f32::INFINITY)) / 1e3)
            .map_err(|_| Fault::unresponsive(format!("the GPU timed its work at {milliseconds} ms")))
    }
}
