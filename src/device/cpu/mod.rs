//! Workloads on the host, with the same verification as on a GPU.

mod headroom;
pub(super) mod matmul;

pub use headroom::{ensure_host_memory, host_memory};
