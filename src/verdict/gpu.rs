//! The built-in checks that every step carries on a GPU.

use super::{Evidence, RESPONDING};
use crate::expr::{Origin, Reference, Unresolved};
use crate::model::{Cause, Device, DeviceId, Fault, Num, Status, Verdict};

/// A slowdown fails once it has lasted for more than both of these.
const SLOWDOWN_PCT: f64 = 1.0;
const SLOWDOWN_S: f64 = 2.0;
/// A step that is too short to fail warns beyond this.
const MOSTLY_PCT: f64 = 50.0;

/// What a value comes to, if it is not a pass.
type Trouble = Option<(Status, String, Cause)>;

/// Each verdict names its metric, by which an `expect` can replace it.
pub fn verdicts(device: &Device, evidence: &Evidence) -> Vec<Verdict> {
    let (seconds, hw_thermal_pct) =
        evidence.totals.as_ref().map_or((0.0, 0.0), |all| (all.measured_s, all.hw_thermal_pct));
    let slowdowns = Slowdown::ALL
        .map(|slowdown| slowdown.verdict(device, figure(evidence, slowdown.metric()), seconds, hw_thermal_pct));
    errors(device.id, evidence).into_iter().chain(slowdowns).collect()
}

/// The checks on Xids and on uncorrectable ECC errors.
pub(super) fn errors(device: DeviceId, evidence: &Evidence) -> [Verdict; 2] {
    // An Xid that was seen stands, even if the GPU was lost before they could be counted.
    let xids = match (figure(evidence, "xid_errors"), evidence.xids.len() as f64) {
        (counted, 0.0) => counted,
        (counted, seen) => Ok(counted.unwrap_or_default().max(seen)),
    };
    let new_errors =
        |count| (Status::Fail, format!("{count} uncorrectable ECC errors are new in this run"), Cause::Gpu);
    let ecc = figure(evidence, "ecc_uncorrected");
    [
        check(device, ["no Xid", "xid_errors"], xids, 0.0, |count| (count > 0.0).then(|| judge_xids(&evidence.xids))),
        check(device, ["no new uncorrectable ECC error", "ecc_uncorrected"], ecc, 0.0, |count| {
            (count > 0.0).then(|| new_errors(count))
        }),
    ]
}

/// The verdict on a device whose worker or sampler met this fault.
pub(super) fn silent(device: DeviceId, fault: &Fault) -> Verdict {
    let status = if fault.is_unresponsive() { Status::Fail } else { Status::Error };
    Verdict::new(device, RESPONDING, status, &fault.message).blame(fault.cause)
}

#[derive(Clone, Copy)]
pub(super) enum Slowdown {
    Thermal,
    Hardware,
}

impl Slowdown {
    pub const ALL: [Self; 2] = [Self::Thermal, Self::Hardware];

    pub fn name(self) -> &'static str {
        match self {
            Self::Thermal => "no thermal slowdown",
            Self::Hardware => "no hardware slowdown",
        }
    }

    pub fn metric(self) -> &'static str {
        match self {
            Self::Thermal => "thermal_throttle_pct",
            Self::Hardware => "hw_slowdown_pct",
        }
    }

    /// `pct` and `hw_thermal_pct` are shares of `seconds`.
    pub fn verdict(self, device: &Device, pct: Result<f64, Unresolved>, seconds: f64, hw_thermal_pct: f64) -> Verdict {
        let limit = (100.0 * SLOWDOWN_S / seconds).clamp(SLOWDOWN_PCT, 100.0);
        let warning = limit.min(MOSTLY_PCT);
        let (what, cause) = match self {
            Self::Thermal => ("heat slowed the GPU", Cause::Cooling),
            Self::Hardware if hw_thermal_pct > warning => ("the hardware cut its clocks", Cause::Cooling),
            Self::Hardware => ("the hardware cut its clocks", Cause::PowerSupply),
        };
        // A GeForce card holds its temperature target in software, by design.
        let by_design = matches!(self, Self::Thermal) && device.geforce && hw_thermal_pct <= limit;
        let shown = if pct.as_ref().is_ok_and(|&pct| warning < pct && pct <= limit) { warning } else { limit };
        check(device.id, [self.name(), self.metric()], pct, shown, |pct| {
            let status = if pct > limit && !by_design { Status::Fail } else { Status::Warn };
            let message = format!("{what} for {:.1} of {seconds:.1} s ({}%)", pct * seconds / 100.0, Num(pct));
            (pct > warning).then_some((status, message, cause))
        })
    }
}

pub(super) fn figure(evidence: &Evidence, metric: &str) -> Result<f64, Unresolved> {
    evidence.figures.resolve(&Reference { origin: Origin::Own, metric: metric.into(), statistic: None })
}

fn check(
    device: DeviceId,
    [name, metric]: [&str; 2],
    value: Result<f64, Unresolved>,
    limit: f64,
    trouble: impl FnOnce(f64) -> Trouble,
) -> Verdict {
    let verdict = match value.map(|value| (value, trouble(value))) {
        Ok((value, None)) => Verdict::new(device, name, Status::Pass, "").values(value, limit),
        Ok((value, Some((status, message, cause)))) => {
            Verdict::new(device, name, status, message).values(value, limit).blame(cause)
        }
        Err(Unresolved::Unsupported(why)) => Verdict::new(device, name, Status::Skip, why),
        Err(gap) => Verdict::new(device, name, Status::Error, gap.to_string()).blame(Cause::Driver),
    };
    Verdict { metric: Some(metric.into()), ..verdict }
}

/// The gravest of these Xids decides. One that an application raises only warns.
fn judge_xids(codes: &[u64]) -> (Status, String, Cause) {
    let cause = codes.iter().map(|&code| Cause::of_xid(code)).min().unwrap_or(Cause::Gpu);
    let codes: Vec<_> = codes.iter().map(u64::to_string).collect();
    let status = if cause == Cause::Application { Status::Warn } else { Status::Fail };
    (status, format!("the driver raised Xid {}", codes.join(", ")), cause)
}
