//! Workloads on the host, with the same verification as on a GPU.

mod headroom;
pub(super) mod matmul;
mod memory;
mod pipeline;

pub use headroom::{ensure_host_memory, host_memory};
pub use memory::{HostRegion, sweep_words};
pub use pipeline::CpuPipeline;
