//! Turns timed batches into the `tflops` series and its droop, in bounded memory.

use std::time::Duration;

/// Loaded time that makes one value of the series. Batches aim a little above it.
const SHORTEST_SAMPLE: Duration = Duration::from_millis(70);

const MOST_SPANS: usize = 512;

#[derive(Clone, Copy, Default)]
struct Span {
    flop: f64,
    time: Duration,
}

impl Span {
    fn sum(spans: &[Self]) -> Self {
        Self { flop: spans.iter().map(|span| span.flop).sum(), time: spans.iter().map(|span| span.time).sum() }
    }

    fn tflops(self) -> f64 {
        self.flop / self.time.as_secs_f64() / 1e12
    }
}

#[derive(Default)]
pub struct Throughput {
    open: Span,
    /// The whole series, in spans of `2 ^ halvings` samples.
    history: Vec<Span>,
    halvings: u32,
    samples: u64,
}

impl Throughput {
    /// Gives a value of the series once there is enough time for one.
    pub fn add(&mut self, flop: f64, time: Duration) -> Option<f64> {
        self.open = Span::sum(&[self.open, Span { flop, time }]);
        (self.open.time >= SHORTEST_SAMPLE).then(|| self.close())
    }

    /// What is left over is too short to be a fair value, unless it is all that there is.
    pub fn finish(&mut self) -> Option<f64> {
        (self.samples == 0 && self.open.flop > 0.0).then(|| self.close())
    }

    fn close(&mut self) -> f64 {
        let sample = std::mem::take(&mut self.open);
        if self.samples == (MOST_SPANS as u64) << self.halvings {
            self.history = self.history.chunks(2).map(Span::sum).collect();
            self.halvings += 1;
        }
        match self.history.get_mut((self.samples >> self.halvings) as usize) {
            Some(span) => *span = Span::sum(&[*span, sample]),
            None => self.history.push(sample),
        }
        self.samples += 1;
        sample.tflops()
    }

    /// The fall from the second tenth of the series to the last. The first is left out, because a healthy
    /// GPU runs faster until it meets its power limit.
    pub fn droop_pct(&self) -> Option<f64> {
        let (length, tenth) = (self.history.len(), self.history.len().div_ceil(10));
        let start = if length >= 3 * tenth { tenth } else { 0 };
        let over = |start: usize| Span::sum(&self.history[start..start + tenth]).tflops();
        (length >= 2).then(|| (100.0 * (1.0 - over(length - tenth) / over(start))).max(0.0))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn droop_ignores_the_opening_boost_and_keeps_little() {
        for samples in [20, 511, 513, 100_000] {
            let mut throughput = Throughput::default();
            for index in 0..samples {
                let tflops =
                    [(1, 900.0), (samples / 2, 600.0), (samples, 450.0)].iter().find(|part| index < part.0).unwrap().1;
                let value = throughput.add(tflops * 1e11, Duration::from_millis(100)).unwrap();
                assert!((value - tflops).abs() < 1e-6);
            }
            assert!((throughput.droop_pct().unwrap() - 25.0).abs() < 1e-6);
            assert!(throughput.history.len() <= MOST_SPANS);
        }
    }

    #[test]
    fn a_very_short_run_gives_one_value_and_no_droop() {
        let mut throughput = Throughput::default();
        assert_eq!(throughput.add(1e9, Duration::from_millis(1)), None);
        assert_eq!((throughput.finish(), throughput.finish(), throughput.droop_pct()), (Some(1.0), None, None));
    }
}
