//! Tests of the real binary, a module for each topic.

mod bandwidth;
mod cores;
mod language;
mod limits;
mod memory;
mod pipeline;
mod schema;
mod support;
