//! Work that is recorded once, and then queued again and again with one call.

use std::ptr::null_mut;

use cudarc::driver::sys::{self, CUstreamCaptureMode};

use super::Stream;
use super::driver::cu;
use crate::model::Fault;

pub(super) struct Graph(sys::CUgraphExec);

impl Graph {
    /// Records what `queue` puts on the stream, and runs none of it.
    pub fn record(stream: &Stream, queue: impl FnOnce() -> Result<(), Fault>) -> Result<Self, Fault> {
        stream.context.bind()?;
        let (mut recorded, mut runnable) = (null_mut(), null_mut());
        // SAFETY: the stream is never destroyed.
        unsafe { cu!(cuStreamBeginCapture_v2(stream.handle, CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED)) }?;
        queue()?;
        // SAFETY: the pointers are to locals.
        unsafe {
            cu!(cuStreamEndCapture(stream.handle, &raw mut recorded))?;
            cu!(cuGraphInstantiateWithFlags(&raw mut runnable, recorded, 0))?;
        }
        Ok(Self(runnable))
    }

    pub fn replay(&self, stream: &Stream) -> Result<(), Fault> {
        stream.context.bind()?;
        // SAFETY: neither handle, nor any memory that the graph uses, is ever freed.
        unsafe { cu!(cuGraphLaunch(self.0, stream.handle)) }
    }
}
