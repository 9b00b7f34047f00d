//! The verdicts of `runplan selftest`, where a check that fails is the good news.

use crate::model::{Cause, DeviceId, Planted, Status, Verdict};

/// `no_mismatch` is the step's usual verdict on its mismatches, which planting must have failed.
pub fn verdicts(device: DeviceId, planted: &[Planted], no_mismatch: &Verdict) -> Vec<Verdict> {
    let status = |good| if good { Status::Pass } else { Status::Fail };
    let mut verdicts: Vec<_> = planted
        .iter()
        .map(|row| {
            let all_caught = row.planted > 0 && row.caught == row.planted;
            let message = format!("caught {} of {} planted: {}", row.caught, row.planted, row.example);
            Verdict::new(device, format!("catches {}", row.plant), status(all_caught), message)
                .values(row.caught as f64, row.planted as f64)
        })
        .collect();
    let false_alarms = planted.iter().map(|row| row.false_alarms).sum::<u64>();
    verdicts.push(
        Verdict::new(device, "no alarm without a fault", status(false_alarms == 0), "")
            .values(false_alarms as f64, 0.0)
            .blame(if device.is_gpu() { Cause::Gpu } else { Cause::Host }),
    );
    let failed = !planted.is_empty() && no_mismatch.status == Status::Fail;
    let message = format!("`{}` came out as `{}`", no_mismatch.check, no_mismatch.status);
    verdicts.push(Verdict::new(device, "planted faults fail the step", status(failed), message));
    verdicts
}
