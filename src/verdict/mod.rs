//! Statistics and judging.

mod expectation;

pub use expectation::{Expectation, Guard};
