//! Holds a step's workers until all of them are ready.

use std::time::Duration;

use super::floor::Stage;
use super::ledger::Ledger;
use super::worker::Worker;
use crate::model::{DeviceId, Span};

/// Set-up may rightly take minutes, so a GPU that hangs there is slow to be named. The others wait this long
/// for it, and then get their results without it.
const PATIENCE: Duration = Duration::from_secs(15);

#[derive(Default)]
pub struct Barrier {
    /// When the first worker arrived.
    since: Option<Duration>,
}

impl Barrier {
    pub fn poll(&mut self, workers: Vec<&mut Worker>, sick: &[DeviceId], ledger: &Ledger, stage: &mut Stage) {
        let (waiting, awaited): (Vec<_>, Vec<_>) = workers.into_iter().partition(|worker| worker.at_barrier());
        if waiting.is_empty() {
            return;
        }
        let since = *self.since.get_or_insert(stage.out.now);
        // Workers that use each other's GPUs go through their rounds in step, or not at all.
        let independent = ledger.step.kind.contexts(2) == 1;
        // One that is late finds the others gone ahead, and has nobody to wait for.
        let awaited = awaited.into_iter().find(|worker| !independent || !worker.has_started());
        if let Some(late) = awaited {
            if !independent || !stage.out.reached(since + PATIENCE) {
                return;
            }
            let (device, doing) = late.activity();
            let note = format!("the load is not in step: after {}, {device} was still {doing}", Span(PATIENCE));
            ledger.note(note, stage);
        }
        self.since = None;
        waiting.into_iter().for_each(|worker| worker.release(sick, &mut stage.out));
    }
}
