//! The child side: the same binary, running one task and sending its events over a socket.

mod line;
mod protocol;
mod work;

use std::panic::PanicHookInfo;
use std::sync::Arc;

pub use line::monotonic;
pub use protocol::{Down, Task, Up, read_line, write_line};

use self::line::{Line, exit};
use crate::device::discovery;
use crate::model::Fault;
use crate::{process, telemetry};

/// The hidden first argument that makes the binary a worker. Its standard input is the socket.
pub const ARGUMENT: &str = "--worker";

pub fn main() -> ! {
    // Signals from the terminal, or to the executor's group, are the executor's to pass on.
    let _ = rustix::process::setsid();
    let Some((line, task, inbox)) = Line::open() else { exit(2) };
    let line = Arc::new(line);
    let outcome = match task {
        Task::Keep(launch) => {
            line.send(&Up::Keeping { pid: std::process::id() });
            // The keeper sees its orders close, and ends its tree before it exits.
            let orders = inbox.forward(Down::into_order, || {});
            process::keep(&launch, orders, &|report| line.send(&Up::Command(report)));
            exit(0)
        }
        Task::Survey(backend) => guarded(&line, || {
            let dismissal = inbox.forward(Some, || exit(0));
            line.send(&Up::Surveyed(discovery::survey(backend)?));
            // Without persistence mode the driver shuts each GPU down when its last user leaves.
            let _ = dismissal.recv();
            Ok(())
        }),
        Task::Sample(id) => guarded(&line, || {
            let requests = inbox.forward(Down::into_request, || exit(0));
            let device = discovery::identify(id)?;
            line.send(&Up::Identified(Box::new(device.clone())));
            telemetry::serve(&device, &requests, &|report| line.send(&Up::Telemetry(report)))
        }),
        Task::Work(job) => guarded(&line, || job.run(&work::Remote::new(&line, inbox))),
    };
    line.send(&outcome.map_or_else(Up::Failed, |()| Up::Done));
    exit(0)
}

/// Turns a panic that nothing catches into a fault with the panic's own words.
fn guarded(line: &Arc<Line>, task: impl FnOnce() -> Result<(), Fault>) -> Result<(), Fault> {
    let line = Arc::clone(line);
    std::panic::set_hook(Box::new(move |panic: &PanicHookInfo| line.send(&Up::Panicked(panic.to_string()))));
    task()
}
