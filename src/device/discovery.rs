//! Finds the devices. These calls may hang or crash, so only workers make them.

use std::path::Path;
use std::{env, fs, thread};

use procfs::Current;
use serde::{Deserialize, Serialize};

use super::nvml::{self, Driver};
use super::{cuda, pci};
use crate::model::{Backend, Cause, Device, DeviceId, Dtype, Fault, Machine};

/// What the driver says of the machine, before any one GPU is asked anything.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Survey {
    /// Everything but its devices.
    pub machine: Machine,
    pub ids: Vec<DeviceId>,
    /// The UUIDs, or their beginnings, that `CUDA_VISIBLE_DEVICES` leaves, if it is set. An entry is
    /// nvidia-smi's number where CUDA could not, or need not, say which GPU an index means.
    pub visible: Option<Vec<String>>,
}

impl Survey {
    /// Narrows `identified` (one entry for each of `ids`; a GPU that never answered has a fault and
    /// no UUID) to those that `CUDA_VISIBLE_DEVICES` leaves. It makes no foreign call.
    pub fn narrow(&self, mut identified: Vec<Device>) -> Result<Vec<Device>, Fault> {
        let Some(visible) = &self.visible else { return Ok(identified) };
        let refuse =
            |what: String| Err(Fault::untestable(format!("CUDA_VISIBLE_DEVICES {what}. Correct it, or unset it")));
        if visible.is_empty() {
            return refuse("hides every GPU".into());
        }
        let matches = |entry: &str| identified.iter().filter(|device| names(entry, device)).count();
        if let Some(entry) = visible.iter().find(|entry| entry.starts_with("GPU-") && matches(entry) > 1) {
            return refuse(format!("holds `{entry}`, which is the beginning of several UUIDs"));
        }
        // An entry that matches nothing may mean a GPU that never answered, which must not drop out of the run.
        let unmatched = visible.iter().find(|entry| matches(entry) == 0);
        if let Some(entry) = unmatched.filter(|_| identified.iter().all(|device| !device.uuid.is_empty())) {
            return refuse(format!("holds `{entry}`, which is no GPU of this machine"));
        }
        identified.retain(|device| {
            visible.iter().any(|entry| names(entry, device)) || (unmatched.is_some() && device.uuid.is_empty())
        });
        Ok(identified)
    }
}

fn names(entry: &str, device: &Device) -> bool {
    if entry.starts_with("MIG-") {
        return device.fault == Some(nvml::mig_fault());
    }
    entry.parse().map(DeviceId::Gpu) == Ok(device.id) || device.uuid.to_lowercase().starts_with(&entry.to_lowercase())
}

/// Resolves `auto` and lists the devices. No driver or no GPU under `cuda` is a fault.
pub fn survey(backend: Backend) -> Result<Survey, Fault> {
    let kernel = rustix::system::uname().release().to_string_lossy().into_owned();
    if backend == Backend::Cpu || (backend == Backend::Auto && no_nvidia()) {
        let machine = Machine { backend: Some(Backend::Cpu), kernel, ..Machine::default() };
        return Ok(Survey { machine, ids: vec![DeviceId::Cpu(0)], visible: None });
    }
    let driver = Driver::open()?;
    let count = driver.count().map_err(|refusal| refusal.fault())?;
    if count == 0 {
        let on_bus = Vec::from_iter(pci::gpus().unwrap_or_default().into_iter().map(|gpu| gpu.address));
        return Err(match on_bus.join(", ").as_str() {
            "" => Fault::untestable("the NVIDIA driver lists no GPU, and there is none on the PCI bus"),
            addresses => {
                Fault::untestable(format!("the NVIDIA driver lists no GPU, though the PCI bus has {addresses}"))
                    .blame(Cause::Driver)
            }
        });
    }
    let machine = Machine {
        backend: Some(Backend::Cuda),
        kernel,
        driver: driver.version(),
        cuda: driver.cuda_version(),
        nvml: driver.nvml_version(),
        devices: Vec::new(),
    };
    let visible = env::var_os("CUDA_VISIBLE_DEVICES")
        .map(|setting| visible(&setting.to_string_lossy(), count, || cuda::visible_uuids().unwrap_or_default()));
    Ok(Survey { machine, ids: (0..count).map(DeviceId::Gpu).collect(), visible })
}

/// Reads `CUDA_VISIBLE_DEVICES` as CUDA does: up to the first entry that cannot be a device. Its
/// indices are in CUDA's order, which only CUDA knows, and starting CUDA is slow.
fn visible(setting: &str, count: u32, ask_cuda: impl FnOnce() -> Vec<String>) -> Vec<String> {
    let is_index = |entry: &str| entry.parse::<u32>().is_ok_and(|index| index < count);
    let is_uuid = |entry: &str| entry.starts_with("GPU-") || entry.starts_with("MIG-");
    let entries = setting.split(',').map(str::trim).take_while(|entry| is_index(entry) || is_uuid(entry));
    let entries = Vec::from_iter(entries.map(String::from));
    let lists_all = (0..count).all(|index| entries.contains(&index.to_string()));
    if lists_all || entries.iter().all(|entry| is_uuid(entry)) {
        return entries;
    }
    // A GPU that CUDA cannot open stays in the run under its number, so that it is reported.
    let mut uuids = ask_cuda();
    uuids.extend(entries.into_iter().skip(uuids.len()));
    uuids
}

/// Whether the machine has neither NVIDIA hardware nor driver. It makes no CUDA or NVML call.
pub fn no_nvidia() -> bool {
    pci::gpus().unwrap_or_default().is_empty()
        && !Path::new("/proc/driver/nvidia").exists()
        // SAFETY: the library is loaded only to learn that it exists, and its initialisers touch no device.
        && unsafe { libloading::Library::new(nvml::LIBRARY) }.map(std::mem::forget).is_err()
}

/// Asks one device what it is. Each device is asked in a process of its own.
pub fn identify(id: DeviceId) -> Result<Device, Fault> {
    match id {
        DeviceId::Gpu(index) => Driver::open()?.gpu(index)?.describe(id),
        DeviceId::Cpu(_) | DeviceId::Host => Ok(processor(id)),
    }
}

fn processor(id: DeviceId) -> Device {
    let cpuinfo = fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    let model = cpuinfo.lines().find_map(|line| Some(line.strip_prefix("model name")?.split_once(':')?.1.trim()));
    Device {
        id,
        name: model.map_or_else(|| format!("{} processor", env::consts::ARCH), String::from),
        dtypes: vec![Dtype::Fp64, Dtype::Fp32],
        sm_count: thread::available_parallelism().ok().map(|threads| threads.get() as u32),
        memory_mib: procfs::Meminfo::current().ok().map(|memory| memory.mem_total >> 20),
        ..Device::default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The numbers of the GPUs that are left, of some with these UUIDs.
    fn left(setting: &str, uuids: &[&str], in_cuda: &[&str]) -> Result<Vec<u32>, String> {
        let gpu = |(index, uuid): (u32, &&str)| Device {
            id: DeviceId::Gpu(index),
            uuid: uuid.to_string(),
            ..Device::default()
        };
        let ask_cuda = || in_cuda.iter().map(|uuid| uuid.to_string()).collect();
        let survey = Survey { visible: Some(visible(setting, uuids.len() as u32, ask_cuda)), ..Survey::default() };
        let devices = survey.narrow((0..).zip(uuids).map(gpu).collect()).map_err(|fault| fault.message)?;
        Ok(devices.iter().filter_map(|device| device.id.index()).collect())
    }

    const THREE: [&str; 3] = ["GPU-aa11", "GPU-aa22", "GPU-bb33"];

    #[test]
    fn indices_are_in_cudas_order_where_cuda_answers() {
        assert_eq!(left("0", &THREE, &["GPU-bb33"]), Ok(vec![2]));
        assert_eq!(left("0,-1,1", &THREE, &[]), Ok(vec![0]));
        assert_eq!(left("0,1", &THREE, &["GPU-aa11"]), Ok(vec![0, 1]));
        assert_eq!(left("2,1,0,3", &THREE, &["GPU-unasked"]), Ok(vec![0, 1, 2]));
    }

    #[test]
    fn a_setting_that_picks_no_one_gpu_is_refused() {
        assert_eq!(left("GPU-BB, GPU-aa1", &THREE, &[]), Ok(vec![0, 2]));
        for (setting, why) in [("", "hides"), ("7", "hides"), ("GPU-aa", "several"), ("GPU-bb,GPU-cc", "no GPU")] {
            assert!(left(setting, &THREE, &[]).unwrap_err().contains(why), "{setting}");
        }
    }

    #[test]
    fn a_silent_gpu_stays_only_if_it_may_be_the_one_that_was_asked_for() {
        assert_eq!(left("GPU-aa11", &["GPU-aa11", ""], &[]), Ok(vec![0]));
        assert_eq!(left("GPU-aa11,GPU-bb33", &["GPU-aa11", ""], &[]), Ok(vec![0, 1]));
    }
}
