//! Runs the binary in a scratch folder and reads what it leaves.

pub mod cluster;
mod run;
mod standin;

pub use run::{Finished, Row, Runplan, Started, wait_until};
pub use standin::{Call, Standin};
