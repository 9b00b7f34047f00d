//! Tests of the real binary, a module for each topic.

mod bandwidth;
mod checks;
mod commands;
mod console;
mod cores;
mod discovery;
mod drivers;
mod health;
mod html;
mod interrupts;
mod kills;
mod language;
mod limits;
mod matmul;
mod memory;
mod order;
mod pipeline;
mod reports;
mod schema;
mod shipped;
mod subcommands;
mod support;
mod sweep;
mod telemetry;
mod whole_run;
mod workloads;
