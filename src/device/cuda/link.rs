//! Timed copies over a GPU's links. Each carries a pattern, which is written and checked by the GPUs.

use std::time::Duration;

use super::driver::cu;
use super::memory::Sweeper;
use super::{Buffer, Event, Pinned, SLOWEST_LINK, Stream};
use crate::device::Pace;
use crate::device::cpu::ensure_host_memory;
use crate::device::region::{Misses, Pattern, Sweep};
use crate::model::{Device, Fault};

/// One copy within the device is over too soon to time well, so the data goes to and fro this many times.
const HOPS: u64 = 9;
/// Each hop lands this much further on, so that a write that is skipped does not leave the right word there.
const SHIFT: u64 = 64 << 10;

pub struct Link<'a> {
    pace: &'a dyn Pace,
    sweeper: Sweeper,
    /// The stream and the stopwatch of each direction. The first is the sweeper's stream.
    lanes: [(Stream, [Event; 2]); 2],
    source: Buffer,
    target: Buffer,
    host: [Pinned; 2],
    bytes: u64,
}

/// Another GPU, with a buffer to copy into.
pub struct Peer {
    sweeper: Sweeper,
    target: Buffer,
    /// Copies go straight there, and not through the host.
    pub direct: bool,
}

impl<'a> Link<'a> {
    pub fn open(device: &Device, bytes: u64, pace: &'a dyn Pace) -> Result<Self, Fault> {
        let sweeper = Sweeper::open(device, pace)?;
        let gpu = sweeper.gpu;
        ensure_host_memory(2 * bytes)?;
        pace.progress(Duration::from_secs_f64(5.0 + 4.0 * bytes as f64 / SLOWEST_LINK), "allocating buffers");
        Ok(Self {
            pace,
            lanes: [(sweeper.stream, [gpu.event()?, gpu.event()?]), (gpu.stream()?, [gpu.event()?, gpu.event()?])],
            sweeper,
            source: gpu.alloc(bytes + HOPS * SHIFT)?,
            target: gpu.alloc(bytes + HOPS * SHIFT)?,
            host: [gpu.pinned(bytes as usize)?, gpu.pinned(bytes as usize)?],
            bytes,
        })
    }

    /// The size of each copy.
    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    /// Makes copies of this size from now on, or of the size that it was opened with if that is less.
    pub fn limit(&mut self, bytes: u64) {
        self.bytes = bytes.min(self.host[0].buffer().bytes);
    }

    /// One of the two buffers on the host.
    pub fn host(&mut self, side: usize) -> &mut [u64] {
        &mut self.host[side].as_mut_slice()[..self.bytes as usize / 8]
    }

    pub fn download(&self, side: usize, pattern: Pattern) -> Result<Duration, Fault> {
        self.promise("copying to the host");
        self.load(pattern)?;
        self.start_download(0, side)?;
        self.time(0)
    }

    /// Uploads a host buffer, which should hold `pattern`.
    pub fn upload(&self, side: usize, pattern: Pattern) -> Result<(Duration, Misses), Fault> {
        self.promise("copying from the host");
        self.start_upload(side)?;
        Ok((self.time(0)?, self.check(&self.sweeper, self.target, pattern)?))
    }

    /// Uploads the first host buffer, which should hold `up`, while it downloads `down` into the second.
    pub fn both_ways(&self, up: Pattern, down: Pattern) -> Result<([Duration; 2], Misses), Fault> {
        self.promise("copying to and from the host");
        self.load(down)?;
        self.sweeper.stream.synchronize()?;
        self.start_upload(0)?;
        self.start_download(1, 1)?;
        Ok(([self.time(0)?, self.time(1)?], self.check(&self.sweeper, self.target, up)?))
    }

    /// Gives the time of one copy within the device.
    pub fn within(&self, pattern: Pattern) -> Result<(Duration, Misses), Fault> {
        self.promise("copying within the GPU");
        self.load(pattern)?;
        let stop = |hop: u64| [self.source, self.target][hop as usize % 2].slice(hop * SHIFT, self.bytes);
        self.start(0, |stream| (0..HOPS).try_for_each(|hop| stream.copy(stop(hop + 1), stop(hop))))?;
        Ok((self.time(0)? / HOPS as u32, self.check(&self.sweeper, stop(HOPS), pattern)?))
    }

    pub fn reach(&self, device: &Device) -> Result<Peer, Fault> {
        let sweeper = Sweeper::open(device, self.pace)?;
        self.promise("connecting to another GPU");
        let (near, far, mut possible) = (self.sweeper.gpu, sweeper.gpu, 0);
        let target = far.alloc(self.bytes)?;
        // SAFETY: the pointer is to a local.
        unsafe { cu!(cuDeviceCanAccessPeer(&raw mut possible, near.handle, far.handle)) }?;
        let mut direct = possible != 0;
        for (from, to) in [(near, far), (far, near)].into_iter().filter(|_| possible != 0) {
            from.context.bind()?;
            // SAFETY: neither context is ever released.
            match unsafe { cu!(cuCtxEnablePeerAccess(to.context.0, 0)) } {
                // Without a switch a GPU takes only so many peers, and the driver copies to the rest through the host.
                Err(fault) if !fault.is_unresponsive() => direct = false,
                enabled => enabled?,
            }
        }
        Ok(Peer { sweeper, target, direct })
    }

    /// Copies to a peer, which checks what arrives.
    pub fn send(&self, peer: &Peer, pattern: Pattern) -> Result<(Duration, Misses), Fault> {
        self.promise("copying to another GPU");
        self.load(pattern)?;
        let (to, far) = (peer.target.address, peer.sweeper.gpu.context.0);
        let (from, bytes) = (self.source.address, self.bytes.min(peer.target.bytes) as usize);
        // SAFETY: both buffers hold `bytes` and are never freed, and neither context is ever released.
        self.start(0, |stream| unsafe {
            cu!(cuMemcpyPeerAsync(to, far, from, stream.context.0, bytes, stream.handle))
        })?;
        Ok((self.time(0)?, self.check(&peer.sweeper, peer.target, pattern)?))
    }

    fn promise(&self, doing: &str) {
        self.pace.progress(Duration::from_secs_f64(2.0 + 2.0 * self.bytes as f64 / SLOWEST_LINK), doing);
    }

    fn load(&self, pattern: Pattern) -> Result<(), Fault> {
        self.sweeper.queue(Sweep::Write, pattern, self.source, 0..self.bytes / 8)
    }

    fn check(&self, sweeper: &Sweeper, buffer: Buffer, pattern: Pattern) -> Result<Misses, Fault> {
        Ok(sweeper.run(Sweep::Check, pattern, buffer, 0..self.bytes / 8)?.1)
    }

    fn start_upload(&self, side: usize) -> Result<(), Fault> {
        let [to, from] = [self.target, self.host[side].buffer()].map(|whole| whole.slice(0, self.bytes));
        self.start(0, |stream| stream.upload(to, from))
    }

    fn start_download(&self, lane: usize, side: usize) -> Result<(), Fault> {
        let [to, from] = [self.host[side].buffer(), self.source].map(|whole| whole.slice(0, self.bytes));
        self.start(lane, |stream| stream.download(to, from))
    }

    fn start(&self, lane: usize, copy: impl FnOnce(&Stream) -> Result<(), Fault>) -> Result<(), Fault> {
        let (stream, [before, after]) = &self.lanes[lane];
        stream.record(*before)?;
        copy(stream)?;
        stream.record(*after)
    }

    /// Waits for a lane's copy.
    fn time(&self, lane: usize) -> Result<Duration, Fault> {
        let (_, [before, after]) = self.lanes[lane];
        after.synchronize()?;
        after.since(before)
    }
}
