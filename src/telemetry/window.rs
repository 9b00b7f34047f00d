//! The arithmetic of a window: when samples are due, shares of time, and growth of counters.

use std::time::{Duration, Instant};

use super::source::{Known, combine};
use crate::model::Reading;

/// Moments a fixed period apart. A late one does not move those after it.
#[derive(Clone, Copy, Debug)]
pub struct Beat {
    period: Duration,
    pub due: Instant,
}

impl Beat {
    pub fn starting(now: Instant, period: Duration) -> Self {
        let period = period.clamp(Duration::from_millis(1), Duration::from_secs(1 << 30));
        Self { period, due: now + period }
    }

    pub fn restart(&mut self, now: Instant) {
        self.due = now + self.period;
    }

    /// Whether a moment has come. Those that were missed altogether are dropped.
    pub fn strikes(&mut self, now: Instant) -> bool {
        let Some(late) = now.checked_duration_since(self.due) else { return false };
        self.due = now + self.period - Duration::from_nanos((late.as_nanos() % self.period.as_nanos()) as u64);
        true
    }
}

const POWER_CAP: u64 = 0x4;
const HW_SLOWDOWN: u64 = 0x8;
const SW_THERMAL: u64 = 0x20;
const HW_THERMAL: u64 = 0x40;
const POWER_BRAKE: u64 = 0x80;

/// Thermal slowdown, hardware slowdown, the power cap, and the hardware's part of thermal slowdown.
const MASKS: [u64; 4] = [SW_THERMAL | HW_THERMAL, HW_SLOWDOWN | POWER_BRAKE, POWER_CAP, HW_THERMAL];

/// The shares stand only if the reasons could be read for this much of the time.
const LEAST_COVERAGE: f64 = 0.9;

/// How long the clocks were held down for each kind of reason.
#[derive(Debug)]
pub struct Slowdowns {
    start: Instant,
    last: (Instant, Known<u64>),
    held_s: [f64; 4],
    known_s: f64,
    gap: Option<Reading>,
}

impl Slowdowns {
    pub fn starting(now: Instant, reasons: Known<u64>) -> Self {
        Self { start: now, last: (now, reasons), held_s: [0.0; 4], known_s: 0.0, gap: None }
    }

    /// Each reading stands for the half of the time between two readings that is nearer to it.
    pub fn observe(&mut self, now: Instant, reasons: &Known<u64>) {
        let (then, before) = std::mem::replace(&mut self.last, (now, reasons.clone()));
        let half = (now - then).as_secs_f64() / 2.0;
        for reasons in [&before, reasons] {
            match reasons {
                Ok(bits) => {
                    self.known_s += half;
                    self.held_s
                        .iter_mut()
                        .zip(MASKS)
                        .filter(|(_, mask)| bits & mask != 0)
                        .for_each(|(s, _)| *s += half);
                }
                Err(reading) => self.gap = Some(reading.clone()),
            }
        }
    }

    pub fn seconds(&self) -> f64 {
        (self.last.0 - self.start).as_secs_f64()
    }

    /// Percentages, in the order of `MASKS`.
    pub fn shares(&self) -> [Reading; 4] {
        self.held_s.map(|held| match &self.gap {
            Some(gap) if self.known_s <= LEAST_COVERAGE * self.seconds() => gap.clone(),
            _ => (100.0 * (held / self.known_s.max(f64::MIN_POSITIVE))).into(),
        })
    }
}

/// How many errors a counter gained. One that fell has wrapped at 32 bits if it was near there, and
/// has otherwise been reset, which leaves only what came after the reset.
pub fn new_errors(before: &Reading, after: &Reading) -> Reading {
    const WRAP: f64 = (1u64 << 32) as f64;
    combine(after, before, |after, before| match after - before {
        gained if gained >= 0.0 => gained.into(),
        gained if before < WRAP && gained < -WRAP / 2.0 => (gained + WRAP).into(),
        _ => after.into(),
    })
}

pub fn joules(before_mj: &Reading, after_mj: &Reading) -> Reading {
    combine(after_mj, before_mj, |after, before| match after - before {
        used if used >= 0.0 => (used / 1000.0).into(),
        _ => Reading::Failed("the energy counter was reset during the step".into()),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const fn ms(milliseconds: u64) -> Duration {
        Duration::from_millis(milliseconds)
    }

    #[test]
    fn a_late_sample_causes_no_drift_and_no_burst() {
        let start = Instant::now();
        let mut beat = Beat::starting(start, ms(10));
        let struck = [9, 13, 19, 20, 57, 58, 60].map(|at| beat.strikes(start + ms(at)));
        assert_eq!(struck, [false, true, false, true, true, false, true]);
        assert_eq!(beat.due, start + ms(70));
    }

    fn shares(reasons: &[Known<u64>]) -> [Option<f64>; 4] {
        let start = Instant::now();
        let mut slowdowns = Slowdowns::starting(start, Ok(0));
        for (second, reasons) in (1..).zip(reasons) {
            slowdowns.observe(start + Duration::from_secs(second), reasons);
        }
        slowdowns.shares().map(|share| share.value())
    }

    #[test]
    fn reasons_that_are_set_together_each_count() {
        let reasons = [Ok(POWER_CAP | SW_THERMAL), Ok(HW_THERMAL | POWER_BRAKE | HW_SLOWDOWN | 0x1000), Ok(1), Ok(0)];
        assert_eq!(shares(&reasons), [50.0, 25.0, 25.0, 25.0].map(Some));
    }

    #[test]
    fn shares_survive_a_failed_query_but_not_many() {
        let mut reasons = vec![Ok(0); 20];
        reasons[5] = Err(Reading::Failed("once".into()));
        assert_eq!(shares(&reasons), [Some(0.0); 4]);
        assert_eq!(shares(&reasons[3..8]), [None; 4]);
    }

    #[test]
    fn counters_may_wrap_or_be_reset() {
        let gained = |before: f64, after: f64| new_errors(&before.into(), &after.into()).value();
        assert_eq!([gained(5.0, 8.0), gained(4294967290.0, 4.0), gained(900.0, 2.0)], [3.0, 10.0, 2.0].map(Some));
        assert_eq!(new_errors(&Reading::Failed("no".into()), &3.0.into()), Reading::Failed("no".into()));
        assert_eq!(joules(&5000.0.into(), &7500.0.into()).value(), Some(2.5));
        assert_eq!(joules(&5000.0.into(), &10.0.into()).value(), None);
    }
}
