//! Runs the binary in a scratch folder and reads what it leaves.

// Which of these a build uses depends on the topics.
#![allow(dead_code)]

pub mod cluster;
mod run;
mod standin;

#[allow(unused_imports)]
pub use run::{Finished, Row, Runplan, Started, wait_until};
#[allow(unused_imports)]
pub use standin::{Call, Standin};
