//! NVIDIA GPUs as the kernel sees them on the PCI bus, with or without a driver.

use std::path::Path;
use std::{fs, io};

const DEVICES: &str = "/sys/bus/pci/devices";
const NVIDIA: &str = "0x10de";
/// Display controllers. A card's audio function and an NVSwitch have other classes.
const DISPLAY_CLASS: &str = "0x03";

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct BusGpu {
    /// Such as `0000:3b:00.0`.
    pub address: String,
    /// Some driver holds it: NVIDIA's, or one that passes it to a virtual machine.
    pub bound: bool,
}

/// In order of address. Virtual functions are left out, since they are unbound until a guest takes them.
pub fn gpus() -> io::Result<Vec<BusGpu>> {
    let mut gpus = Vec::new();
    for entry in fs::read_dir(DEVICES)? {
        let address = entry?.file_name().to_string_lossy().into_owned();
        let folder = Path::new(DEVICES).join(&address);
        let begins = |file, start| fs::read_to_string(folder.join(file)).is_ok_and(|text| text.starts_with(start));
        let links = |name| fs::read_link(folder.join(name)).is_ok();
        if begins("vendor", NVIDIA) && begins("class", DISPLAY_CLASS) && !links("physfn") {
            gpus.push(BusGpu { address, bound: links("driver") });
        }
    }
    gpus.sort();
    Ok(gpus)
}

pub fn numa_node(bus_id: &str) -> Option<u32> {
    number(bus_id, "numa_node")
}

/// The most lanes that the port above a device has, where that can be believed.
pub fn port_width(bus_id: &str) -> Option<u32> {
    // A virtual machine's port is made up, and may claim fewer lanes than the real link has: often just one.
    let least = number(bus_id, "current_link_width")?.max(2);
    // The device's folder is a link to a place inside its port's.
    number(bus_id, "../max_link_width").filter(|width| *width >= least)
}

/// Reads a file of the device with NVML's bus id, which has a longer domain than the kernel's and is in capitals.
fn number(bus_id: &str, file: &str) -> Option<u32> {
    let (domain, rest) = bus_id.split_once(':')?;
    let address = format!("{:04x}:{}", u32::from_str_radix(domain, 16).ok()?, rest.to_lowercase());
    fs::read_to_string(Path::new(DEVICES).join(address).join(file)).ok()?.trim().parse().ok()
}
