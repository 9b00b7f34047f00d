//! Tests of the real binary, a module for each topic.

mod bandwidth;
mod checks;
mod cores;
mod language;
mod limits;
mod matmul;
mod memory;
mod order;
mod pipeline;
mod schema;
mod subcommands;
mod support;
