//! What is measured: declarations, readings and finished figures.

use serde::{Deserialize, Serialize};
use strum::{Display, EnumString, VariantArray};

use super::{Cause, DeviceId, Num};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    /// Many values over a step. A check needs a statistic.
    Series,
    /// One value. Repeats pool to their mean.
    Scalar,
    /// One value. Repeats pool to their sum.
    Total,
}

/// Which side of its peers a healthy device is on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Better {
    Higher,
    Lower,
    #[default]
    Neither,
}

/// The one declaration of a metric, from which validation, reports and the reference are made.
#[derive(Clone, Copy, Debug)]
pub struct Metric {
    pub name: &'static str,
    pub unit: &'static str,
    pub meaning: &'static str,
    pub form: Form,
    pub better: Better,
    /// The likely cause when a check on this metric fails.
    pub cause: Option<Cause>,
}

impl Metric {
    pub const fn series(name: &'static str, unit: &'static str, meaning: &'static str) -> Self {
        Self { name, unit, meaning, form: Form::Series, better: Better::Neither, cause: None }
    }

    pub const fn scalar(name: &'static str, unit: &'static str, meaning: &'static str) -> Self {
        Self { form: Form::Scalar, ..Self::series(name, unit, meaning) }
    }

    pub const fn total(name: &'static str, unit: &'static str, meaning: &'static str) -> Self {
        Self { form: Form::Total, ..Self::series(name, unit, meaning) }
    }

    pub const fn higher(self) -> Self {
        Self { better: Better::Higher, ..self }
    }

    pub const fn lower(self) -> Self {
        Self { better: Better::Lower, ..self }
    }

    pub const fn blames(self, cause: Cause) -> Self {
        Self { cause: Some(cause), ..self }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Display, EnumString, VariantArray)]
#[strum(serialize_all = "lowercase")]
pub enum Statistic {
    Min,
    Max,
    Mean,
    P05,
    P50,
    P95,
    First,
    Last,
    Count,
    Stddev,
}

/// One attempt to measure something. There is never a made-up zero.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reading {
    Value(Num),
    /// This device or driver does not have it.
    Unsupported,
    /// There was nothing to read this time, for this reason: a process that is not running, say.
    Absent(String),
    /// The query failed or gave an impossible number, as this says.
    Failed(String),
}

impl Reading {
    pub fn value(&self) -> Option<f64> {
        match self {
            Self::Value(number) => Some(number.0),
            _ => None,
        }
    }
}

impl From<f64> for Reading {
    fn from(value: f64) -> Self {
        Self::Value(Num(value))
    }
}

/// A finished figure of one step: a row of `metrics.csv`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Measurement {
    pub device: DeviceId,
    /// A scalar's name, or a series' name and statistic, such as `tflops.mean`.
    pub metric: String,
    pub value: Num,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub unit: String,
    #[serde(default, skip_serializing_if = "is_neither")]
    pub better: Better,
}

fn is_neither(better: &Better) -> bool {
    *better == Better::Neither
}
