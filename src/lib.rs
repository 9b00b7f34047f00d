//! The parts of the `runplan` command. They are public for its tests, and are not a stable API.
//!
//! Each module imports only from those listed before it, and `report` only from `model`.

pub mod model;

pub mod expr;

pub mod device;

pub mod telemetry;

pub mod process;

pub mod steps;

pub mod verdict;

pub mod scenario;

pub mod worker;

pub mod executor;

pub mod report;

pub mod fleet;

pub mod cli;
