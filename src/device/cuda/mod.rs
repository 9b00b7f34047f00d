//! Workloads on a GPU, through the CUDA driver and cuBLASLt.

mod buffer;
mod cores;
mod cublaslt;
mod cublaslt_search;
pub(crate) mod driver;
mod gpu;
mod graph;
mod link;
mod locality;
pub(super) mod matmul;
mod matmul_shape;
mod memory;
mod pipeline;
mod stream;

pub use buffer::{Buffer, Pinned};
pub use cores::GpuCores;
pub use gpu::{Gpu, Kernel, Module, visible_uuids};
pub use link::{Link, Peer};
pub use locality::move_near;
pub use memory::{GpuMemory, GpuRegion};
pub use pipeline::GpuPipeline;
pub use stream::{Event, Stream};

/// Bytes a second over a host link that has fallen to one Gen1 lane. That is slow, not hung.
const SLOWEST_LINK: f64 = 1.5e8;
