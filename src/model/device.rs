//! What a machine and its devices are.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_with::{DeserializeFromStr, SerializeDisplay};
use strum::{Display, EnumString, VariantArray};

use super::Fault;

/// `gpu0` (nvidia-smi's number), `cpu0`, or `host` for what belongs to no device.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, SerializeDisplay, DeserializeFromStr)]
pub enum DeviceId {
    #[default]
    Host,
    Cpu(u32),
    Gpu(u32),
}

impl DeviceId {
    pub fn index(self) -> Option<u32> {
        match self {
            Self::Cpu(index) | Self::Gpu(index) => Some(index),
            Self::Host => None,
        }
    }

    pub fn is_gpu(self) -> bool {
        matches!(self, Self::Gpu(_))
    }
}

impl fmt::Display for DeviceId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Host => f.pad("host"),
            Self::Cpu(index) => f.pad(&format!("cpu{index}")),
            Self::Gpu(index) => f.pad(&format!("gpu{index}")),
        }
    }
}

impl FromStr for DeviceId {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let index = |prefix| text.strip_prefix(prefix)?.parse().ok();
        index("gpu")
            .map(Self::Gpu)
            .or(index("cpu").map(Self::Cpu))
            .or((text == "host").then_some(Self::Host))
            .ok_or_else(|| format!("`{text}` is not a device"))
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema, Display, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Backend {
    /// NVIDIA GPUs
    #[default]
    Cuda,
    /// The host's processors and memory
    Cpu,
    /// `cpu` on a machine with neither NVIDIA hardware nor driver, else `cuda`
    Auto,
}

#[derive(
    Clone,
    Copy,
    Debug,
    PartialEq,
    Eq,
    PartialOrd,
    Ord,
    Hash,
    Serialize,
    Deserialize,
    JsonSchema,
    Display,
    EnumString,
    VariantArray,
    clap::ValueEnum,
)]
#[serde(rename_all = "lowercase")]
#[strum(serialize_all = "lowercase")]
pub enum Dtype {
    Fp64,
    Fp32,
    Tf32,
    Fp16,
    Bf16,
    Fp8,
    Int8,
}

/// What the hardware is rated for. A figure that cannot be derived is absent.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Peaks {
    /// Dense TFLOPS. Empty where the architecture is unknown.
    pub tflops: BTreeMap<Dtype, f64>,
    pub memory_gbps: Option<f64>,
    /// One direction of the host link, at the generation and width that card and slot allow.
    pub pcie_gbps: Option<f64>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Device {
    pub id: DeviceId,
    pub name: String,
    /// As nvidia-smi shows it. Empty for a GPU that never answered.
    pub uuid: String,
    pub compute_capability: Option<(u32, u32)>,
    pub dtypes: Vec<Dtype>,
    /// Streaming multiprocessors, or the threads of a CPU.
    pub sm_count: Option<u32>,
    pub memory_mib: Option<u64>,
    pub power_limit_w: Option<f64>,
    pub peak: Peaks,
    pub geforce: bool,
    /// Its compute mode lets only one process at a time use it.
    pub exclusive: Option<bool>,
    pub pci_bus_id: Option<String>,
    pub pcie_max_gen: Option<u32>,
    pub pcie_max_width: Option<u32>,
    pub numa_node: Option<u32>,
    pub serial: Option<String>,
    pub vbios: Option<String>,
    /// Why no load can run here, such as MIG mode. An unresponsive device runs no step at all.
    pub fault: Option<Fault>,
}

impl Device {
    /// The dtype of a `matmul` that names none.
    pub fn best_dtype(&self) -> Dtype {
        [Dtype::Bf16, Dtype::Fp16].into_iter().find(|dtype| self.dtypes.contains(dtype)).unwrap_or(Dtype::Fp32)
    }

    /// Whether `selector` is this device's index (`0`), label (`gpu0`) or UUID.
    pub fn answers_to(&self, selector: &str) -> bool {
        selector.parse().ok().is_some_and(|index| self.id.index() == Some(index))
            || selector.parse() == Ok(self.id)
            || (!selector.is_empty() && self.uuid.eq_ignore_ascii_case(selector))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Machine {
    /// `cuda` or `cpu`; absent where a scenario of commands found no device.
    pub backend: Option<Backend>,
    pub kernel: String,
    pub driver: Option<String>,
    /// The newest CUDA version that the driver supports.
    pub cuda: Option<String>,
    pub nvml: Option<String>,
    /// The devices that the run selected.
    pub devices: Vec<Device>,
}

impl Machine {
    pub fn device(&self, id: DeviceId) -> Option<&Device> {
        self.devices.iter().find(|device| device.id == id)
    }
}
