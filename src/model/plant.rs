//! Faults that `runplan selftest` plants in real buffers. No scenario can ask for one.

use serde::{Deserialize, Serialize};
use strum::{Display, VariantArray};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, Display, VariantArray)]
#[serde(rename_all = "snake_case")]
pub enum Plant {
    #[strum(to_string = "one bit")]
    OneBit,
    #[strum(to_string = "bits that cancel in a sum")]
    CancellingBits,
    #[strum(to_string = "a NaN")]
    Nan,
    #[strum(to_string = "a skipped write")]
    SkippedWrite,
    #[strum(to_string = "swapped rows")]
    SwappedRows,
    #[strum(to_string = "an error on every product")]
    Repeating,
    #[strum(to_string = "one bad SM")]
    BadSm,
    #[strum(to_string = "two addresses that alias")]
    Aliasing,
}

/// Asks a step to plant each fault that applies to it, `rounds` times, in seeded places.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Planting {
    pub rounds: u32,
}

/// What came of planting one kind of fault.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Planted {
    pub plant: Plant,
    pub planted: u64,
    pub caught: u64,
    /// Alarms in the clean rounds that ran between the planted ones.
    pub false_alarms: u64,
    /// What the verifier said of one that it caught, or where the first one that it missed was.
    pub example: String,
}
