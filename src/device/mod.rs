//! Finds devices and runs workloads on them. A back end returns evidence, and `steps` judges nothing
//! but turns it into metrics.

pub mod cores;
pub mod cpu;
pub mod cuda;
pub mod discovery;
pub mod matmul;
pub mod nvml;
mod pace;
pub mod pci;
mod peaks;
pub mod pipeline;
pub mod random;
pub mod region;

pub use pace::Pace;
