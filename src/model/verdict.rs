//! The outcome of one check on one device.

use std::fmt;

use serde::{Deserialize, Serialize};
use strum::Display;

use super::{Cause, DeviceId, Num};

/// In order of weight: the status of several checks is their maximum.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, Display)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Status {
    Skip,
    Pass,
    Warn,
    /// It could not be measured.
    Error,
    /// It was measured, and is bad.
    Fail,
}

impl Status {
    /// Whether this keeps a run from exit 0.
    pub fn is_bad(self) -> bool {
        self >= Self::Error
    }
}

/// What a check that does not hold comes to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Severity {
    Fail,
    /// The test was too thin to count.
    Error,
    Warn,
}

/// The value of one side of a check.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Operand {
    Number(Num),
    Text(String),
}

impl fmt::Display for Operand {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Number(number) => number.fmt(f),
            Self::Text(text) => f.pad(text),
        }
    }
}

impl From<f64> for Operand {
    fn from(value: f64) -> Self {
        Self::Number(Num(value))
    }
}

/// A place in a scenario, counted from 1, with the text of its line.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct SourceLine {
    pub file: String,
    pub line: usize,
    pub column: usize,
    pub text: String,
}

impl fmt::Display for SourceLine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}:{}", self.file, self.line, self.column)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Verdict {
    pub device: DeviceId,
    /// The check as written, or a built-in check's name. It holds no measured value.
    pub check: String,
    pub status: Status,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub measured: Option<Operand>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub limit: Option<Operand>,
    /// The metric that `limit` bounds, where the measured side is that alone: `tflops.p05`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub metric: Option<String>,
    /// What else there is to say. It may have several lines, such as the end of a log.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub message: String,
    /// Absent for a built-in check.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub source: Option<SourceLine>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cause: Option<Cause>,
}

impl Verdict {
    pub fn new(device: DeviceId, check: impl Into<String>, status: Status, message: impl Into<String>) -> Self {
        Self {
            device,
            check: check.into(),
            status,
            measured: None,
            limit: None,
            metric: None,
            message: message.into(),
            source: None,
            cause: None,
        }
    }

    pub fn values(self, measured: impl Into<Operand>, limit: impl Into<Operand>) -> Self {
        Self { measured: Some(measured.into()), limit: Some(limit.into()), ..self }
    }

    /// Names the likely cause, unless the check passed or was skipped.
    pub fn blame(self, cause: impl Into<Option<Cause>>) -> Self {
        Self { cause: cause.into().filter(|_| self.status > Status::Pass), ..self }
    }
}
