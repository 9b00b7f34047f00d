//! How a work loop shows that it is alive.

use std::time::Duration;

pub trait Pace: Sync {
    /// Promises the next sign of life within `within`, which is derived from the work and generous
    /// enough for a slow, healthy machine. `doing` finishes "it hung while ...". The executor adds
    /// some seconds of its own. Calls are cheap, so make one before each wait on the device.
    fn progress(&self, within: Duration, doing: &str);

    /// Whether the work should wind up now and hand over what it has.
    fn stopping(&self) -> bool;
}
