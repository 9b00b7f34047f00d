//! The figures of finished steps, for `steps.NAME.METRIC`.

use std::collections::{BTreeMap, HashMap};

use super::Evidence;
use super::figures::Figures;
use crate::expr::{Reference, Unresolved};
use crate::model::DeviceId;

/// A device's figures, or why they are not whole.
type Kept = Result<Figures, String>;

#[derive(Default)]
pub struct History {
    steps: HashMap<String, BTreeMap<DeviceId, Kept>>,
}

impl History {
    pub fn keep(&mut self, name: &str, pool: &str, evidence: BTreeMap<DeviceId, Evidence>) {
        for (device, evidence) in evidence {
            let mut kept = evidence.unfinished().map(String::from).map_or(Ok(evidence.figures), Err);
            if pool != name {
                let repeats = self.steps.entry(pool.into()).or_default();
                match (repeats.get_mut(&device), &kept) {
                    (Some(Ok(pooled)), Ok(figures)) => pooled.pool(figures),
                    (Some(Err(_)), _) => {}
                    _ => drop(repeats.insert(device, kept.clone())),
                }
            }
            kept.iter_mut().for_each(Figures::freeze);
            self.steps.entry(name.into()).or_default().insert(device, kept);
        }
    }

    pub fn resolve(&self, step: &str, device: DeviceId, reference: &Reference) -> Result<f64, Unresolved> {
        let missing = |why: String| Unresolved::Missing(format!("step `{step}` {why}"));
        let devices = self.steps.get(step).ok_or_else(|| missing("was skipped, or has not finished".into()))?;
        let on_host = devices
            .get(&DeviceId::Host)
            .filter(|kept| kept.as_ref().map_or(true, |figures| figures.has(&reference.metric)));
        let mut others = devices.iter().filter(|(id, _)| **id != DeviceId::Host).map(|(_, kept)| kept);
        let kept = match (on_host, device, others.next(), others.next()) {
            (Some(kept), ..) | (None, DeviceId::Host, Some(kept), None) => kept,
            (None, DeviceId::Host, Some(_), Some(_)) => {
                return Err(missing(format!(
                    "has no `{}` of the host's, and ran on several devices",
                    reference.metric
                )));
            }
            _ => devices.get(&device).ok_or_else(|| missing(format!("did not run on {device}")))?,
        };
        kept.as_ref().map_err(|why| missing(format!("did not finish: {why}")))?.resolve(reference)
    }
}
