//! The closed set of step kinds, and what each declares.

use schemars::{Schema, SchemaGenerator};
use serde::{Deserialize, Deserializer, Serialize};
use strum::{Display, EnumDiscriminants, EnumString, VariantArray};

use super::{bandwidth, command, cores, health, matmul, memory, monitor, pipeline};
use crate::model::{Device, Dtype, Length, Metric, Severity, telemetry};

pub struct Spec {
    pub summary: &'static str,
    pub metrics: &'static [Metric],
    /// It loads the device and verifies results, so on a GPU it needs CUDA.
    pub loads: bool,
    /// It runs on the `cpu` back end too.
    pub on_cpu: bool,
}

/// A check that a kind always carries.
#[derive(Clone, Debug)]
pub struct Builtin {
    /// Written as in a scenario. It is skipped where the device lacks the metric.
    pub check: String,
    pub severity: Severity,
    /// An `expect` on the same metric takes its place.
    pub replaceable: bool,
}

impl Builtin {
    pub fn new(check: impl Into<String>, severity: Severity) -> Self {
        Self { check: check.into(), severity, replaceable: true }
    }

    pub fn fixed(check: impl Into<String>) -> Self {
        Self { replaceable: false, ..Self::new(check, Severity::Fail) }
    }

    pub fn no_mismatch() -> Self {
        Self::fixed("mismatches == 0")
    }
}

/// A parameter whose value cannot be used.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Invalid {
    pub key: &'static str,
    /// What is wrong, and what to write.
    pub message: String,
}

impl Invalid {
    pub fn unless(valid: bool, key: &'static str, message: impl Into<String>) -> Result<(), Self> {
        if valid { Ok(()) } else { Err(Self { key, message: message.into() }) }
    }
}

macro_rules! kinds {
    ($($variant:ident: $module:ident, $params:ty);*) => {
        /// A kind with its parameters.
        #[derive(Clone, Debug, PartialEq, Serialize, Deserialize, EnumDiscriminants)]
        #[serde(rename_all = "lowercase")]
        #[strum_discriminants(name(Kind), derive(Hash, Display, EnumString, VariantArray), strum(serialize_all = "lowercase"))]
        pub enum Work {
            $($variant($params)),*
        }

        impl Work {
            /// Checks what the types of the parameters cannot.
            pub fn validate(&self) -> Result<(), Invalid> {
                match self {
                    $(Self::$variant(params) => params.validate()),*
                }
            }

            pub fn builtins(&self, device: Option<&Device>) -> Vec<Builtin> {
                match self {
                    $(Self::$variant(params) => params.builtins(device)),*
                }
            }

            pub fn params_json(&self) -> serde_json::Value {
                match self {
                    $(Self::$variant(params) => serde_json::json!(params)),*
                }
            }
        }

        impl Kind {
            pub fn spec(self) -> &'static Spec {
                match self {
                    $(Self::$variant => &$module::SPEC),*
                }
            }

            pub fn read_params<'de, D: Deserializer<'de>>(self, from: D) -> Result<Work, D::Error> {
                match self {
                    $(Self::$variant => <$params>::deserialize(from).map(Work::$variant)),*
                }
            }

            pub fn params_schema(self, generator: &mut SchemaGenerator) -> Schema {
                match self {
                    $(Self::$variant => <$module::Params as schemars::JsonSchema>::json_schema(generator)),*
                }
            }
        }
    };
}

kinds! {
    Matmul: matmul, matmul::Params;
    Pipeline: pipeline, pipeline::Params;
    Monitor: monitor, monitor::Params;
    Command: command, Box<command::Params>;
    Cores: cores, cores::Params;
    Memory: memory, memory::Params;
    Bandwidth: bandwidth, bandwidth::Params;
    Health: health, health::Params
}

impl Kind {
    /// How many of its processes may hold a context on one GPU, in a step on this many devices.
    pub fn contexts(self, devices: usize) -> usize {
        match self {
            Self::Monitor | Self::Health => 0,
            Self::Bandwidth => devices,
            _ => 1,
        }
    }

    /// One of this kind's metrics, or one of telemetry's.
    pub fn metric(self, name: &str) -> Option<&'static Metric> {
        self.spec().metrics.iter().find(|metric| metric.name == name).or_else(|| telemetry::metric(name))
    }
}

impl Work {
    pub fn kind(&self) -> Kind {
        self.into()
    }

    /// The dtype that `device.peak.tflops` stands for.
    pub fn dtype(&self, device: &Device) -> Dtype {
        match self {
            Self::Matmul(matmul::Params { dtype: Some(dtype), .. }) => *dtype,
            _ => device.best_dtype(),
        }
    }

    /// How long it runs, where that is set by time.
    pub fn length(&self) -> Option<Length> {
        match self {
            Self::Matmul(params) => Some(params.duration),
            Self::Monitor(params) => Some(params.duration),
            Self::Cores(params) => Some(params.duration),
            Self::Memory(params) => params.duration,
            _ => None,
        }
    }
}
