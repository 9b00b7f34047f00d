//! Workloads on a GPU, through the CUDA driver and cuBLASLt.

mod buffer;
mod cublaslt;
mod cublaslt_search;
pub(crate) mod driver;
mod gpu;
pub(super) mod matmul;
mod matmul_shape;
mod stream;

pub use buffer::{Buffer, Pinned};
pub use gpu::{Gpu, Kernel, Module, visible_uuids};
pub use stream::{Event, Stream};
