//! What one step measured on one device, by metric.

use std::borrow::Cow;

use indexmap::IndexMap;
use strum::VariantArray;

use super::series::Series;
use crate::expr::{Reference, Unresolved};
use crate::model::{Better, DeviceId, Form, Measurement, Num, Reading, Statistic};
use crate::steps::Kind;

/// A scalar is a series of one value, or of one for each repeat once they are pooled.
#[derive(Clone, Default)]
struct Figure {
    series: Option<Series>,
    /// The weightiest reason for a missing reading.
    gap: Option<Reading>,
}

impl Figure {
    fn push(&mut self, value: f64) {
        match &mut self.series {
            Some(series) => series.push(value),
            None => self.series = Some(Series::of(value)),
        }
    }

    fn add(&mut self, reading: Reading) {
        match reading {
            Reading::Value(Num(value)) => self.push(value),
            _ if matches!(self.gap, Some(Reading::Failed(_))) => {}
            gap => self.gap = Some(gap),
        }
    }
}

#[derive(Clone)]
pub struct Figures {
    kind: Kind,
    by_name: IndexMap<Cow<'static, str>, Figure>,
}

impl Figures {
    pub fn new(kind: Kind) -> Self {
        Self { kind, by_name: IndexMap::new() }
    }

    fn figure(&mut self, metric: &str) -> &mut Figure {
        let index = self.by_name.get_index_of(metric).unwrap_or_else(|| {
            let name = self.kind.metric(metric).map_or_else(|| metric.to_owned().into(), |known| known.name.into());
            self.by_name.insert_full(name, Figure::default()).0
        });
        &mut self.by_name[index]
    }

    /// Adds a reading to a series.
    pub fn add(&mut self, metric: &str, reading: Reading) {
        self.figure(metric).add(reading);
    }

    pub fn extend(&mut self, metric: &str, values: &[Num]) {
        let figure = self.figure(metric);
        values.iter().for_each(|value| figure.push(value.0));
    }

    /// Sets a scalar.
    pub fn set(&mut self, metric: &str, reading: Reading) {
        *self.figure(metric) = Figure::default();
        self.add(metric, reading);
    }

    pub fn has(&self, metric: &str) -> bool {
        self.by_name.contains_key(metric)
    }

    pub fn has_a_value(&self) -> bool {
        self.by_name.values().any(|figure| figure.series.is_some())
    }

    /// Takes in a later repeat.
    pub fn pool(&mut self, later: &Self) {
        for (name, theirs) in &later.by_name {
            let ours = self.figure(name);
            match (&mut ours.series, &theirs.series) {
                (Some(series), Some(more)) => series.extend(more),
                (series @ None, more) => series.clone_from(more),
                (Some(_), None) => {}
            }
            if let Some(gap) = &theirs.gap {
                ours.add(gap.clone());
            }
        }
    }

    pub fn freeze(&mut self) {
        self.by_name.values_mut().filter_map(|figure| figure.series.as_mut()).for_each(Series::freeze);
    }

    /// A command's own metrics are not declared by its kind, and are series.
    fn form(&self, metric: &str) -> Form {
        self.kind.metric(metric).map_or(Form::Series, |metric| metric.form)
    }

    fn scalar(&self, metric: &str, series: &Series) -> f64 {
        let repeats = if self.form(metric) == Form::Total { series.statistic(Statistic::Count) } else { 1.0 };
        series.statistic(Statistic::Mean) * repeats
    }

    pub fn resolve(&self, reference: &Reference) -> Result<f64, Unresolved> {
        let name = &reference.metric;
        let figure = self.by_name.get(name.as_str());
        let series = match figure.map(|figure| (&figure.series, &figure.gap)) {
            Some((Some(series), _)) if series.not_finite().is_some() => series,
            Some((_, Some(Reading::Failed(why)))) => {
                return Err(Unresolved::Missing(format!("`{name}` could not be read: {why}")));
            }
            Some((Some(series), _)) => series,
            Some((None, Some(Reading::Unsupported))) => {
                return Err(Unresolved::Unsupported(format!("this device does not support `{name}`")));
            }
            Some((None, Some(Reading::Absent(why)))) => {
                return Err(Unresolved::Missing(format!("`{name}` has no reading: {why}")));
            }
            _ => return Err(Unresolved::Missing(format!("`{name}` has no values"))),
        };
        if let Some((first, count)) = series.not_finite().filter(|_| reference.statistic != Some(Statistic::Count)) {
            let all = series.statistic(Statistic::Count);
            return Err(Unresolved::NotFinite(format!("`{name}` was {first}: {count} of {all} values are not finite")));
        }
        match (reference.statistic, self.form(name)) {
            (Some(statistic), _) => Ok(series.statistic(statistic)),
            (None, Form::Series) => Err(Unresolved::Missing(format!("`{name}` is a series: write `{name}.mean`"))),
            (None, _) => Ok(self.scalar(name, series)),
        }
    }

    /// The kind's own metrics come first, then telemetry.
    pub fn measurements(&self, device: DeviceId) -> Vec<Measurement> {
        let mut figures: Vec<_> = self.by_name.iter().collect();
        figures.sort_by_key(|(name, _)| crate::model::telemetry::metric(name).is_some());
        let mut rows = Vec::new();
        for (name, figure) in figures {
            let Some(series) = &figure.series else { continue };
            let (unit, better) =
                self.kind.metric(name).map_or(("", Better::Neither), |known| (known.unit, known.better));
            let row = |metric, value, unit: &str, better| Measurement {
                device,
                metric,
                value: Num(value),
                unit: unit.into(),
                better,
            };
            if self.form(name) != Form::Series {
                rows.push(row(name.to_string(), self.scalar(name, series), unit, better));
                continue;
            }
            for &statistic in Statistic::VARIANTS {
                let (unit, better) = match statistic {
                    Statistic::Count => ("", Better::Neither),
                    Statistic::Stddev => (unit, Better::Neither),
                    _ => (unit, better),
                };
                rows.push(row(format!("{name}.{statistic}"), series.statistic(statistic), unit, better));
            }
        }
        rows
    }
}
