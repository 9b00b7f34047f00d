//! Order, deadlines and signals. The core, `Run`, is a pure `handle(now, input)`; `driver` gives it
//! processes and a clock. Nothing here makes a CUDA or NVML call.

mod active;
mod barrier;
mod command;
mod cursor;
mod death;
mod driver;
mod floor;
mod lane;
mod ledger;
mod links;
mod outbox;
mod preflight;
mod requires;
mod run;
mod samplers;
mod worker;

pub use death::Death;
pub use driver::{Signals, Sink, execute};
pub use outbox::{Action, Child, Input};
pub use run::{Options, Run, refusal};
