//! Workloads on a GPU, through the CUDA driver and cuBLASLt.

mod buffer;
pub(crate) mod driver;
mod gpu;
mod stream;

pub use buffer::{Buffer, Pinned};
pub use gpu::{Gpu, Kernel, Module, visible_uuids};
pub use stream::{Event, Stream};
