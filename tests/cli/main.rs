//! Tests of the real binary, a module for each topic.

mod bandwidth;
mod checks;
mod console;
mod cores;
mod html;
mod language;
mod limits;
mod matmul;
mod memory;
mod order;
mod pipeline;
mod reports;
mod schema;
mod subcommands;
mod support;
