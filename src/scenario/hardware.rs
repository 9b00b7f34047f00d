//! The machine as expressions see it: `device` and `devices`.

use strum::VariantArray;

use crate::expr::{Failure, Scope, Unresolved, Value};
use crate::model::{Device, DeviceId, Dtype, Machine};

/// A device that steps can run on. Before the machine is known, one target stands for them all.
pub(super) struct Target<'a> {
    pub id: DeviceId,
    pub device: Option<&'a Device>,
    /// `device` while the step's dtype is not known, and then for each dtype.
    views: Vec<(Option<Dtype>, Value)>,
}

impl<'a> Target<'a> {
    pub fn all(machine: Option<&'a Machine>) -> Vec<Self> {
        let Some(machine) = machine else {
            let unknown = forget(&describe(&Device::default(), None));
            return vec![Self { id: DeviceId::Gpu(0), device: None, views: vec![(None, unknown)] }];
        };
        let target = |device: &'a Device| {
            let dtypes = [None].into_iter().chain(Dtype::VARIANTS.iter().copied().map(Some));
            let views = dtypes.map(|dtype| (dtype, describe(device, dtype))).collect();
            Self { id: device.id, device: Some(device), views }
        };
        machine.devices.iter().map(target).collect()
    }

    /// `outer` with `device`, whose `peak.tflops` is for `dtype`.
    pub fn scope(&self, outer: &Scope, dtype: Option<Dtype>) -> Scope {
        let view = self.views.iter().find(|view| view.0 == dtype).unwrap_or(&self.views[0]);
        outer.with("device", view.1.clone())
    }

    pub fn best_dtype(&self) -> Option<Dtype> {
        self.device.map(Device::best_dtype)
    }
}

/// The value of `devices`. A GPU that could not describe itself stands in this list as a sound
/// neighbour's twin, so that `devices[0].dtypes` still gives the others their steps.
pub(super) fn devices(machine: Option<&Machine>) -> Value {
    let Some(machine) = machine else { return Value::absent(Failure::NotYet) };
    let sound = machine.devices.iter().find(|device| device.fault.is_none());
    Value::list(machine.devices.iter().map(|device| match sound {
        Some(sound) if device.fault.is_some() && (device.dtypes.is_empty() || device.memory_mib.is_none()) => {
            describe(&Device { id: device.id, uuid: device.uuid.clone(), ..sound.clone() }, Some(sound.best_dtype()))
        }
        _ => describe(device, Some(device.best_dtype())),
    }))
}

/// Each field of `device` with its meaning, for the reference.
#[cfg(test)]
pub(super) const FIELDS: [(&str, &str); 14] = [
    ("index", "nvidia-smi's number"),
    ("name", "The model's name"),
    ("uuid", "As nvidia-smi shows it"),
    ("compute_capability", "A number, such as 8.6"),
    ("dtypes", "The list of dtypes that `matmul` can run here"),
    ("sm_count", "Streaming multiprocessors, or the threads of a CPU"),
    ("memory_mib", "Total memory"),
    ("power_limit_w", "The enforced power limit"),
    ("pcie_lanes", "The width of the host link that card and slot allow"),
    ("peak.known", "Whether the device's TFLOPS peaks are known"),
    ("peak.tflops", "Dense TFLOPS in this step's dtype"),
    ("peak.bf16", "Dense TFLOPS in bf16, and likewise for the other dtypes"),
    ("peak.memory_gbps", "The rated bandwidth of its memory"),
    ("peak.pcie_gbps", "One direction of the host link"),
];

fn describe(device: &Device, step_dtype: Option<Dtype>) -> Value {
    let or_unknown = |what: &str, value: Option<Value>| {
        let why = device.fault.as_ref().map(|fault| format!(": {fault}")).unwrap_or_default();
        let unknown = || Unresolved::Unsupported(format!("the {what} of {} is not known{why}", device.id));
        value.unwrap_or_else(|| Value::absent(unknown()))
    };
    let field = |name: &'static str, value| (name, or_unknown(name, value));
    let tflops =
        |dtype: Dtype| or_unknown(&format!("{dtype} peak"), device.peak.tflops.get(&dtype).map(|&peak| peak.into()));
    let text = |text: &str| (!text.is_empty()).then(|| text.into());
    let peaks = [
        ("known", (!device.peak.tflops.is_empty()).into()),
        ("tflops", step_dtype.map_or_else(|| Value::absent(Failure::NotYet), tflops)),
        ("memory_gbps", or_unknown("peak memory bandwidth", device.peak.memory_gbps.map(Value::from))),
        ("pcie_gbps", or_unknown("peak link bandwidth", device.peak.pcie_gbps.map(Value::from))),
    ];
    let by_dtype = Dtype::VARIANTS.iter().map(|dtype| (dtype.to_string(), tflops(*dtype)));
    let dtypes = Value::list(device.dtypes.iter().map(|dtype| dtype.to_string().into()));
    Value::map([
        field("index", device.id.index().map(Value::from)),
        field("name", text(&device.name)),
        field("uuid", text(&device.uuid)),
        field(
            "compute_capability",
            device.compute_capability.map(|(major, minor)| Value::plain(&format!("{major}.{minor}"))),
        ),
        field("dtypes", (!device.dtypes.is_empty()).then_some(dtypes)),
        field("sm_count", device.sm_count.map(Value::from)),
        field("memory_mib", device.memory_mib.map(Value::from)),
        field("power_limit_w", device.power_limit_w.map(Value::from)),
        field("pcie_lanes", device.pcie_max_width.map(Value::from)),
        ("peak", Value::map(peaks.map(|(name, value)| (name.to_owned(), value)).into_iter().chain(by_dtype))),
    ])
}

/// The same names, with no value known yet.
fn forget(value: &Value) -> Value {
    match value.as_map() {
        Some(fields) => Value::map(fields.iter().map(|(name, value)| (name, forget(value)))),
        None => Value::absent(Failure::NotYet),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_reference_lists_every_field() {
        let device = describe(&Device::default(), None);
        let fields = device.as_map().unwrap();
        let peaks =
            fields["peak"].as_map().unwrap().keys().filter(|key| *key == "bf16" || key.parse::<Dtype>().is_err());
        let mut all: Vec<_> = fields.keys().filter(|key| *key != "peak").cloned().collect();
        all.extend(peaks.map(|key| format!("peak.{key}")));
        all.sort();
        let mut listed = FIELDS.map(|field| field.0);
        listed.sort();
        assert_eq!(all, listed);
    }
}
