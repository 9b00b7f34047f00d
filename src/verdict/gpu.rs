//! The built-in checks that every step carries on a GPU.

use super::Evidence;
use crate::expr::{Origin, Reference, Unresolved};
use crate::model::{Cause, Device, Num, Status, Verdict};

/// A slowdown counts once it has lasted for more than both of these.
const SLOWDOWN_PCT: f64 = 1.0;
const SLOWDOWN_S: f64 = 2.0;

/// Each verdict names its metric, by which an `expect` can replace it.
pub fn verdicts(device: &Device, evidence: &Evidence) -> Vec<Verdict> {
    let check = |name: &str, metric: &str, limit: f64, beyond: &dyn Fn(f64) -> (Status, String, Cause)| {
        let reference = Reference { origin: Origin::Own, metric: metric.into(), statistic: None };
        // An Xid that was seen stands, even if the GPU was lost before they could be counted.
        let seen = if metric == "xid_errors" { evidence.xids.len() as f64 } else { 0.0 };
        let verdict =
            match evidence.figures.resolve(&reference).or_else(|gap| if seen > 0.0 { Ok(seen) } else { Err(gap) }) {
                Ok(value) if value.max(seen) <= limit => {
                    Verdict::new(device.id, name, Status::Pass, "").values(value, limit)
                }
                Ok(value) => {
                    let (status, message, cause) = beyond(value);
                    Verdict::new(device.id, name, status, message).values(value.max(seen), limit).blame(cause)
                }
                Err(Unresolved::Unsupported(why)) => Verdict::new(device.id, name, Status::Skip, why),
                Err(gap) => Verdict::new(device.id, name, Status::Error, gap.to_string()).blame(Cause::Driver),
            };
        Verdict { metric: Some(metric.into()), ..verdict }
    };
    let (seconds, hw_thermal_pct) =
        evidence.totals.as_ref().map_or((0.0, 0.0), |all| (all.measured_s, all.hw_thermal_pct));
    let slowdown_limit = (100.0 * SLOWDOWN_S / seconds).clamp(SLOWDOWN_PCT, 100.0);
    let lasted =
        |what: &str, pct: f64| format!("{what} for {:.1} of {seconds:.1} s ({}%)", pct * seconds / 100.0, Num(pct));
    vec![
        check("no Xid", "xid_errors", 0.0, &|_| judge_xids(&evidence.xids)),
        check("no new uncorrectable ECC error", "ecc_uncorrected", 0.0, &|count| {
            (Status::Fail, format!("{count} uncorrectable ECC errors are new in this run"), Cause::Gpu)
        }),
        check("no thermal slowdown", "thermal_throttle_pct", slowdown_limit, &|pct| {
            // A GeForce card holds its temperature target in software, by design.
            let by_design = device.geforce && hw_thermal_pct <= slowdown_limit;
            (if by_design { Status::Warn } else { Status::Fail }, lasted("heat slowed the GPU", pct), Cause::Cooling)
        }),
        check("no hardware slowdown", "hw_slowdown_pct", slowdown_limit, &|pct| {
            let cause = if hw_thermal_pct > slowdown_limit { Cause::Cooling } else { Cause::PowerSupply };
            (Status::Fail, lasted("the hardware cut its clocks", pct), cause)
        }),
    ]
}

/// The gravest of these Xids decides. One that an application raises only warns.
pub fn judge_xids(codes: &[u64]) -> (Status, String, Cause) {
    let cause = codes.iter().map(|&code| Cause::of_xid(code)).min().unwrap_or(Cause::Gpu);
    let codes: Vec<_> = codes.iter().map(u64::to_string).collect();
    let status = if cause == Cause::Application { Status::Warn } else { Status::Fail };
    (status, format!("the driver raised Xid {}", codes.join(", ")), cause)
}
