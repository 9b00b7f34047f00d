//! Whose fault a failure is, and what to do next: the one table behind every report.

use serde::{Deserialize, Serialize};
use strum::VariantArray;

/// The gravest come first, and those before `Host` are all about a GPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, VariantArray)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    Gpu,
    GpuRecoverable,
    Driver,
    PowerSupply,
    Cooling,
    Slot,
    Interconnect,
    Missing,
    Slow,
    Host,
    Application,
    Busy,
    Setup,
}

impl Cause {
    /// The part that is most likely at fault.
    pub fn part(self) -> &'static str {
        self.row().0
    }

    pub fn next_step(self) -> &'static str {
        self.row().1
    }

    fn row(self) -> (&'static str, &'static str) {
        match self {
            Self::Gpu => ("GPU", "Drain the machine, reset the GPU and test again. Return the GPU if it recurs."),
            Self::GpuRecoverable => ("GPU, recoverable", "Reset the GPU and test again."),
            Self::Driver => (
                "driver or firmware",
                "Reset the GPU or reboot, and check the driver's installation and the kernel log.",
            ),
            Self::PowerSupply => ("power supply", "Check the power supply, its cables and the GPU's power limit."),
            Self::Cooling => ("cooling", "Check the fans, the airflow and the inlet temperature."),
            Self::Slot => ("slot, riser or card", "Reseat the card, then try it in another slot."),
            Self::Interconnect => {
                ("link between GPUs", "Reseat the bridge or the board, and check the fabric manager's log.")
            }
            Self::Missing => (
                "missing GPU",
                "Compare `lspci -d 10de:` with `nvidia-smi -L`, and check what the job or container was given.",
            ),
            Self::Slow => (
                "GPU, or its clocks and power limit",
                "Compare its clocks and power limit with a good GPU's. If they match, reset it and test again.",
            ),
            Self::Host => ("host processor or memory", "Run the host maker's diagnostics, and read the kernel log."),
            Self::Application => {
                ("application", "Read the command's log. To clear the machine, run a known-good load: runplan quick.")
            }
            Self::Busy => ("another process", "Stop the other work on this GPU and test again."),
            Self::Setup => ("set-up", "Fix what the message names and run again."),
        }
    }

    pub fn of_xid(code: u64) -> Self {
        match code {
            13 | 31 | 43 | 45 => Self::Application,
            63 | 92 | 94 => Self::GpuRecoverable,
            62 | 119 | 120 => Self::Driver,
            54 => Self::PowerSupply,
            _ => Self::Gpu,
        }
    }
}
