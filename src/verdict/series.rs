//! The statistics of a series, in bounded memory.

use sketches_ddsketch::{Config, DDSketch};

use crate::model::Statistic;

/// Percentiles are exact up to this many values, and within `ACCURACY` of a true value beyond.
const EXACT: usize = 10_000;
const ACCURACY: f64 = 0.001;
/// Enough for values that span 28 powers of ten.
const BINS: u32 = 32_768;
const PERCENTILES: [f64; 3] = [0.05, 0.5, 0.95];

#[derive(Clone)]
enum Ranks {
    Exact(Vec<f64>),
    Sketch(Box<DDSketch>),
    /// `PERCENTILES`, of a series that takes no more values.
    Frozen([f64; 3]),
}

#[derive(Clone)]
pub struct Series {
    finite: u64,
    not_finite: u64,
    first_not_finite: Option<f64>,
    first: f64,
    last: f64,
    min: f64,
    max: f64,
    mean: f64,
    /// The sum of squared distances from the mean.
    spread: f64,
    ranks: Ranks,
}

impl Series {
    pub fn of(value: f64) -> Self {
        let mut series = Self {
            finite: 0,
            not_finite: 0,
            first_not_finite: None,
            first: value,
            last: value,
            min: f64::INFINITY,
            max: f64::NEG_INFINITY,
            mean: 0.0,
            spread: 0.0,
            ranks: Ranks::Exact(Vec::new()),
        };
        series.push(value);
        series
    }

    pub fn push(&mut self, value: f64) {
        self.last = value;
        if value.is_finite() {
            self.add_moments(1, value, 0.0);
            self.min = self.min.min(value);
            self.max = self.max.max(value);
            self.rank(value);
        } else {
            self.not_finite += 1;
            self.first_not_finite.get_or_insert(value);
        }
    }

    /// Appends a later series, which is not frozen.
    pub fn extend(&mut self, later: &Self) {
        self.last = later.last;
        self.not_finite += later.not_finite;
        self.first_not_finite = self.first_not_finite.or(later.first_not_finite);
        self.min = self.min.min(later.min);
        self.max = self.max.max(later.max);
        if later.finite > 0 {
            self.add_moments(later.finite, later.mean, later.spread);
        }
        match &later.ranks {
            Ranks::Exact(values) => values.iter().for_each(|&value| self.rank(value)),
            Ranks::Sketch(sketch) => self.sketch().merge(sketch).expect("every sketch has the same settings"),
            Ranks::Frozen(_) => unreachable!("a series is pooled before it is frozen"),
        }
    }

    /// Keeps the statistics and lets go of the values.
    pub fn freeze(&mut self) {
        self.ranks = Ranks::Frozen(self.percentiles());
    }

    /// The first NaN or infinity, and how many there were.
    pub fn not_finite(&self) -> Option<(f64, u64)> {
        self.first_not_finite.map(|first| (first, self.not_finite))
    }

    /// A NaN or an infinity among the values spoils each statistic that is made from all of them.
    pub fn statistic(&self, statistic: Statistic) -> f64 {
        match statistic {
            Statistic::Count => (self.finite + self.not_finite) as f64,
            Statistic::First => self.first,
            Statistic::Last => self.last,
            _ if self.not_finite > 0 => f64::NAN,
            Statistic::Min => self.min,
            Statistic::Max => self.max,
            Statistic::Mean => self.mean,
            Statistic::Stddev => (self.spread / (self.finite - 1).max(1) as f64).sqrt(),
            Statistic::P05 => self.percentiles()[0],
            Statistic::P50 => self.percentiles()[1],
            Statistic::P95 => self.percentiles()[2],
        }
    }

    fn add_moments(&mut self, count: u64, mean: f64, spread: f64) {
        let (before, distance) = (self.finite as f64, mean - self.mean);
        self.finite += count;
        let share = count as f64 / self.finite as f64;
        self.mean += distance * share;
        self.spread += spread + distance * before * share * distance;
    }

    fn rank(&mut self, value: f64) {
        match &mut self.ranks {
            Ranks::Exact(values) if values.len() < EXACT => values.push(value),
            _ => self.sketch().add(value),
        }
    }

    fn sketch(&mut self) -> &mut DDSketch {
        if let Ranks::Exact(values) = &self.ranks {
            let mut sketch = DDSketch::new(Config::new(ACCURACY, BINS, 1e-30));
            values.iter().for_each(|&value| sketch.add(value));
            self.ranks = Ranks::Sketch(Box::new(sketch));
        }
        let Ranks::Sketch(sketch) = &mut self.ranks else { unreachable!("a frozen series takes no values") };
        sketch
    }

    fn percentiles(&self) -> [f64; 3] {
        match &self.ranks {
            _ if self.finite == 0 => [f64::NAN; 3],
            Ranks::Exact(values) => {
                let mut sorted = values.clone();
                sorted.sort_by(f64::total_cmp);
                PERCENTILES.map(|share| crate::model::quantile(&sorted, share))
            }
            Ranks::Sketch(sketch) => PERCENTILES
                .map(|share| sketch.quantile(share).ok().flatten().map_or(f64::NAN, |q| q.clamp(self.min, self.max))),
            Ranks::Frozen(percentiles) => *percentiles,
        }
    }
}

#[cfg(test)]
mod tests {
    use strum::VariantArray;

    use super::*;

    fn series(mut values: impl Iterator<Item = f64>) -> Series {
        let mut series = Series::of(values.next().unwrap());
        values.for_each(|value| series.push(value));
        series
    }

    fn all(series: &Series) -> Vec<f64> {
        Statistic::VARIANTS.iter().map(|&statistic| series.statistic(statistic)).collect()
    }

    #[test]
    fn a_short_series_is_exact() {
        let mut series = series([3.0, 1.0, 5.0].into_iter());
        let expected = [1.0, 5.0, 3.0, 1.2, 3.0, 4.8, 3.0, 5.0, 3.0, 2.0];
        assert!(all(&series).iter().zip(expected).all(|(got, want)| (got - want).abs() < 1e-12), "{:?}", all(&series));
        let before = all(&series);
        series.freeze();
        assert_eq!(all(&series), before);
    }

    #[test]
    fn a_long_series_stays_within_its_accuracy_whole_or_pooled() {
        let value = |index: u64| (index * 7919 % 200_000) as f64 - 50_000.0;
        let whole = series((0..200_000).map(value));
        let mut pooled = series((0..5_000).map(value));
        pooled.extend(&series((5_000..9_000).map(value)));
        pooled.extend(&series((9_000..200_000).map(value)));
        for series in [whole, pooled] {
            assert!(matches!(series.ranks, Ranks::Sketch(_)));
            let exact = [
                -50_000.0,
                149_999.0,
                49_999.5,
                -40_000.0,
                50_000.0,
                140_000.0,
                -50_000.0,
                value(199_999),
                2e5,
                57_735.2,
            ];
            for (got, want) in all(&series).into_iter().zip(exact) {
                assert!((got / want - 1.0).abs() < 1.1 * ACCURACY, "{got} is not near {want}");
            }
        }
    }

    #[test]
    fn one_nan_spoils_the_statistics_but_is_counted() {
        let series = series([1.0, f64::NAN, 2.0].into_iter());
        assert!(series.statistic(Statistic::Max).is_nan());
        assert_eq!(series.statistic(Statistic::Count), 3.0);
    }
}
