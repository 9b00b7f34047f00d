//! What a GPU is rated for, worked out from its SMs and clocks.
//!
//! Scenarios set limits as fractions of these peaks, so a peak that is too high fails a healthy card.
//! Where there is doubt, a peak is low or unknown.

use std::collections::BTreeMap;

use crate::model::Dtype::{Bf16, Fp8, Fp16, Fp32, Fp64, Int8, Tf32};
use crate::model::{Dtype, Peaks};

/// What the driver says of a card.
#[derive(Clone, Copy, Debug, Default)]
pub struct Card<'a> {
    pub name: &'a str,
    pub capability: Option<(u32, u32)>,
    pub geforce: bool,
    pub cores: Option<u32>,
    pub max_sm_mhz: Option<u32>,
    pub max_memory_mhz: Option<u32>,
    pub memory_bus_bits: Option<u32>,
    pub pcie_gen: Option<u32>,
    pub pcie_width: Option<u32>,
}

struct Architecture {
    capability: (u32, u32),
    /// Dense operations for each SM and clock, with 32-bit accumulation, in the order of `DTYPES`. 0 is unknown.
    operations: [u32; 7],
    /// Workstation and GeForce cards report the top of their overclocking range as their maximum, far
    /// above the boost clock of their rating. This is the boost clock of the architecture's large cards.
    boost_mhz: u32,
    /// The clock at which tensor cores are rated, of the boost clock.
    tensor_clock: f64,
}

const DTYPES: [Dtype; 7] = [Fp64, Fp32, Tf32, Fp16, Bf16, Fp8, Int8];

const fn row(capability: (u32, u32), operations: [u32; 7], boost_mhz: u32, tensor_clock: f64) -> Architecture {
    Architecture { capability, operations, boost_mhz, tensor_clock }
}

const ARCHITECTURES: [Architecture; 9] = [
    row((7, 0), [64, 128, 0, 1024, 0, 0, 0], 1530, 1.0),
    row((7, 5), [4, 128, 0, 1024, 0, 0, 2048], 1590, 1.0),
    row((8, 0), [128, 128, 1024, 2048, 2048, 0, 4096], 1440, 1.0),
    row((8, 6), [4, 256, 512, 1024, 1024, 0, 2048], 1740, 1.0),
    row((8, 9), [4, 256, 512, 1024, 1024, 2048, 2048], 2520, 1.0),
    row((9, 0), [256, 256, 2048, 4096, 4096, 8192, 8192], 1980, 0.924),
    row((10, 0), [128, 256, 4096, 8192, 8192, 16384, 16384], 1965, 0.944),
    row((10, 3), [4, 256, 4096, 8192, 8192, 16384, 0], 1965, 0.944),
    row((12, 0), [4, 256, 512, 1024, 1024, 2048, 2048], 2410, 1.0),
];

/// Like GeForce cards, these run floating-point tensor work at half their architecture's rate.
const HALF_RATE: [&str; 4] = ["A10G", "L2", "L20", "L40"];

/// Words in the names of cards whose rate does not follow from their SMs: those with units cut down
/// or taken out, and laptop parts, whose power each maker sets.
const UNRATED: [&str; 15] = [
    "H20", "CMP", "GTX", "MX450", "MX550", "T400", "T500", "T550", "T600", "T1000", "T1200", "T2000", "Laptop",
    "Mobile", "Max",
];

/// GB/s for one lane in one direction, from the first generation on.
const PCIE_LANE_GBPS: [f64; 6] = [0.25, 0.5, 0.985, 1.969, 3.938, 7.563];

/// The dtypes that a GPU of this compute capability can multiply.
pub fn dtypes(capability: (u32, u32)) -> Vec<Dtype> {
    let since = |dtype: &Dtype| match dtype {
        Fp64 | Fp32 => (0, 0),
        Fp16 => (7, 0),
        Int8 => (7, 5),
        Tf32 | Bf16 => (8, 0),
        Fp8 => (8, 9),
    };
    DTYPES.into_iter().filter(|dtype| capability >= since(dtype)).collect()
}

impl Card<'_> {
    pub fn sm_count(&self) -> Option<u32> {
        let cores_per_sm = match self.capability? {
            (6, 0) | (7, _) | (8, 0) => 64,
            (5..=12, _) => 128,
            _ => return None,
        };
        self.cores.filter(|cores| cores % cores_per_sm == 0).map(|cores| cores / cores_per_sm)
    }

    pub fn peaks(&self) -> Peaks {
        let lane_gbps = self.pcie_gen.and_then(|generation| PCIE_LANE_GBPS.get((generation as usize).checked_sub(1)?));
        // The driver gives every kind of memory's clock as half of its data rate.
        let memory_gbps = |(mhz, bits)| 2.0 * f64::from(mhz) * f64::from(bits) / 8e3;
        let whole = !self.is_virtual();
        Peaks {
            tflops: self.tflops().filter(|_| whole).unwrap_or_default(),
            memory_gbps: self.max_memory_mhz.zip(self.memory_bus_bits).map(memory_gbps).filter(|_| whole),
            pcie_gbps: lane_gbps.zip(self.pcie_width).map(|(gbps, lanes)| gbps * f64::from(lanes)),
        }
    }

    fn tflops(&self) -> Option<BTreeMap<Dtype, f64>> {
        let architecture = ARCHITECTURES.iter().find(|row| Some(row.capability) == self.capability)?;
        if self.is_named(&UNRATED) {
            return None;
        }
        let tera_clocks = f64::from(self.sm_count()?) * f64::from(self.max_sm_mhz?.min(architecture.boost_mhz)) / 1e6;
        let half_rate = self.geforce || self.is_named(&HALF_RATE);
        let peak = |(dtype, operations): (Dtype, u32)| {
            let share = match dtype {
                Fp64 if self.is_named(&["H800"]) => 1.0 / 64.0,
                Fp64 | Fp32 => 1.0,
                Int8 if self.geforce => 1.0,
                _ if half_rate => 0.5,
                _ => architecture.tensor_clock,
            };
            (dtype, f64::from(operations) * tera_clocks * share)
        };
        Some(DTYPES.into_iter().zip(architecture.operations).filter(|(_, rate)| *rate > 0).map(peak).collect())
    }

    fn is_named(&self, words: &[&str]) -> bool {
        self.name.split([' ', '-']).any(|word| words.contains(&word))
    }

    /// A time-shared slice of a card is named for its profile, such as `GRID A100-4C` or `NVIDIA A10-12Q`.
    fn is_virtual(&self) -> bool {
        let profile = self.name.rsplit_once('-').and_then(|(_, profile)| profile.strip_suffix(['A', 'B', 'C', 'Q']));
        profile.is_some_and(|gigabytes| gigabytes.parse::<u32>().is_ok())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn card(name: &str, capability: (u32, u32), [cores, sm_mhz, memory_mhz, bus_bits]: [u32; 4]) -> Card<'_> {
        Card {
            name,
            capability: Some(capability),
            geforce: name.contains("GeForce"),
            cores: Some(cores),
            max_sm_mhz: Some(sm_mhz),
            max_memory_mhz: Some(memory_mhz),
            memory_bus_bits: Some(bus_bits),
            ..Card::default()
        }
    }

    #[test]
    fn peaks_match_the_published_ratings_and_err_low() {
        // SMs, then fp32, tf32, fp16 and fp8 TFLOPS and memory GB/s. 0 is a dtype that the card lacks.
        let rated = [
            (card("Tesla T4", (7, 5), [2560, 1590, 5001, 256]), 40, [8.1, 0.0, 65.0, 0.0, 320.0]),
            (card("NVIDIA A40", (8, 6), [10752, 1740, 7251, 384]), 84, [37.4, 74.8, 149.7, 0.0, 696.0]),
            (card("NVIDIA A100-SXM4-80GB", (8, 0), [6912, 1410, 1593, 5120]), 108, [19.5, 156.0, 312.0, 0.0, 2039.0]),
            (card("NVIDIA L4", (8, 9), [7424, 2040, 6251, 192]), 58, [30.3, 60.0, 121.0, 242.0, 300.0]),
            (card("NVIDIA L40S", (8, 9), [18176, 2520, 9001, 384]), 142, [91.6, 183.0, 362.0, 733.0, 864.0]),
            (card("GeForce RTX 4090", (8, 9), [16384, 3105, 10501, 384]), 128, [82.6, 82.6, 165.2, 330.0, 1008.0]),
            (card("NVIDIA H100 PCIe", (9, 0), [14592, 1755, 1593, 5120]), 114, [51.2, 378.0, 756.0, 1513.0, 2000.0]),
            (card("H100 80GB HBM3", (9, 0), [16896, 1980, 2619, 5120]), 132, [67.0, 494.5, 989.0, 1979.0, 3350.0]),
            (card("NVIDIA H200", (9, 0), [16896, 1980, 3201, 6016]), 132, [67.0, 494.5, 989.0, 1979.0, 4800.0]),
            (card("NVIDIA B200", (10, 0), [18944, 1965, 3996, 7680]), 148, [80.0, 1125.0, 2250.0, 4500.0, 8000.0]),
        ];
        for (card, sms, figures) in rated {
            let peaks = card.peaks();
            let tflops = [Fp32, Tf32, Fp16, Fp8].map(|dtype| peaks.tflops.get(&dtype).copied());
            assert_eq!(card.sm_count(), Some(sms), "{}", card.name);
            for (derived, rated) in tflops.into_iter().chain([peaks.memory_gbps]).zip(figures) {
                let derived = derived.unwrap_or(0.0);
                assert!((0.92 * rated..=1.025 * rated).contains(&derived), "{}: {derived} for {rated}", card.name);
            }
            assert_eq!(Vec::from_iter(peaks.tflops.into_keys()), dtypes(card.capability.unwrap()), "{}", card.name);
        }
    }

    #[test]
    fn a_cut_down_card_does_not_get_its_architectures_rate() {
        let bf16 = |name, capability| card(name, capability, [18176, 2490, 9001, 384]).peaks().tflops.remove(&Bf16);
        assert_eq!(bf16("NVIDIA L40", (8, 9)).map(f64::round), Some(181.0));
        assert_eq!(bf16("NVIDIA H20", (9, 0)), None);
        assert_eq!(bf16("NVIDIA GeForce RTX 4090 Laptop GPU", (8, 9)), None);
        assert_eq!(bf16("NVIDIA L40S-12Q", (8, 9)), None);
        assert_eq!(bf16("NVIDIA Z900", (15, 0)), None);
    }

    #[test]
    fn the_host_link_follows_generation_and_width() {
        let gbps = |generation, width| {
            let card = Card { pcie_gen: Some(generation), pcie_width: Some(width), ..Card::default() };
            card.peaks().pcie_gbps.map(f64::round)
        };
        assert_eq!([gbps(5, 16), gbps(4, 8), gbps(0, 16), gbps(9, 16)], [Some(63.0), Some(16.0), None, None]);
    }
}
