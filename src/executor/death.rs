//! What it means when a child ends without saying that it is done.

use signal_hook::consts::{SIGABRT, SIGBUS, SIGFPE, SIGILL, SIGKILL, SIGSEGV, SIGTRAP};

use crate::model::{Cause, Fault};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Death {
    Code(i32),
    Signal(i32),
    Panic(String),
    NotSpawned(String),
}

impl Death {
    /// A crash is held against the device. Being killed from outside is not.
    pub fn fault(&self, who: &str, doing: &str) -> Fault {
        match self {
            Self::Signal(signal @ (SIGSEGV | SIGBUS | SIGABRT | SIGILL | SIGFPE | SIGTRAP)) => {
                Fault::unresponsive(format!("{who} crashed with {} while {doing}", signal_name(*signal)))
                    .blame(Cause::Driver)
            }
            Self::Signal(SIGKILL) => Fault::untestable(format!(
                "{who} was killed with SIGKILL while {doing}; if nobody sent that, the host may be out of memory"
            )),
            Self::Signal(signal) => {
                Fault::untestable(format!("{who} was ended by {} while {doing}", signal_name(*signal)))
            }
            Self::Code(code) => Fault::untestable(format!("{who} exited with code {code} while {doing}")),
            Self::Panic(words) => Fault::untestable(format!("{who} hit a bug in runplan while {doing}: {words}")),
            Self::NotSpawned(why) => Fault::untestable(format!("{who} could not be started: {why}")),
        }
    }
}

pub fn signal_name(signal: i32) -> String {
    signal_hook::low_level::signal_name(signal).map_or_else(|| format!("signal {signal}"), String::from)
}
