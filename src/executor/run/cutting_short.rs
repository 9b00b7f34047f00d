//! Ends a run early: interrupts and the deadline.

use std::time::Duration;

use super::{Phase, Run};
use crate::executor::death::signal_name;
use crate::model::{DeviceId, Span, Status, Verdict};
use crate::verdict::Outcome;

impl Run {
    pub(super) fn interrupt(&mut self, signal: i32) {
        let why = format!("the run was interrupted by {}", signal_name(signal));
        let mut forever = self.floor.active.values().filter(|active| active.runs_forever()).peekable();
        let any_forever = forever.peek().is_some();
        let told_already = forever.any(|active| active.lanes.iter().any(|lane| lane.is_stopping()));
        if any_forever && !told_already {
            return self.floor.stop(|active| active.runs_forever().then_some(Outcome::Finished));
        }
        let again = self.signal.is_some();
        if !again {
            self.signal = Some(signal);
            self.cut_short("the run was not interrupted", &why);
        }
        if again || told_already {
            self.abandon(&why);
        }
    }

    /// The steps stop early enough for teardown to fit; what is left of that is abandoned at the end.
    pub(super) fn keep_deadline(&mut self) {
        let Some(length) = self.options.deadline else { return };
        let teardown = (length / 10).clamp(Duration::from_secs(1), Duration::from_secs(30)).min(length / 2);
        let reports = (teardown / 2).min(Duration::from_secs(1));
        let out = &mut self.floor.stage.out;
        let (soft, hard) =
            (out.reached(self.started + length - teardown), out.reached(self.started + length - reports));
        let tearing_down = matches!(self.phase, Phase::Finally | Phase::WindingUp | Phase::Auditing);
        if !soft || (tearing_down && !hard) || self.exit().is_some() {
            return;
        }
        let why = format!("the deadline of {} came", Span(length));
        if !std::mem::replace(&mut self.late, true) {
            self.cut_short("the run met its deadline", &why);
        }
        if hard {
            self.abandon(&why);
        }
    }

    /// Stops the steps and goes on to `finally`. It fails the run's own `check`.
    pub(super) fn cut_short(&mut self, check: &str, why: &str) {
        self.floor.judge_run(vec![Verdict::new(DeviceId::Host, check, Status::Error, why)]);
        match self.phase {
            Phase::Start | Phase::Discovering(_) | Phase::Probing(_) => self.abandon(why),
            Phase::Steps => {
                self.cut = true;
                self.floor.halt = Some(format!("skipped, because {why}"));
                self.floor.stop(|active| match (active.is_detached(), active.in_background()) {
                    (true, _) => None,
                    (_, true) => Some(Outcome::Finished),
                    _ => Some(Outcome::Cut(why.into())),
                });
            }
            _ => {}
        }
    }

    /// Ends everything at once. Steps that never started are skipped, `finally` too.
    pub(super) fn abandon(&mut self, why: &str) {
        if self.exit().is_some() {
            return;
        }
        self.floor.halt = Some(format!("skipped, because {why}"));
        self.floor.active.values_mut().for_each(|active| active.abandon(why, &mut self.floor.stage));
        self.floor.poll();
        self.steps.advance(&mut self.floor);
        self.finally.advance(&mut self.floor);
        self.end(None);
    }
}
