//! The step kinds. Each declares its parameters, metrics and built-in checks once, and turns a back
//! end's evidence into metrics. Steps emit outputs: they neither print nor judge.

pub mod bandwidth;
pub mod command;
pub mod cores;
pub mod health;
mod job;
mod kind;
pub mod matmul;
pub mod memory;
pub mod monitor;
pub mod pipeline;
mod tamper;
mod trials;

pub use job::{Channel, Job, Output};
pub use kind::{Builtin, Invalid, Kind, Spec, Work};
