//! Finds the devices that are far on the bad side of their like, and the runs that are set up unlike the rest.

use std::cmp::Reverse;
use std::collections::HashMap;

use indexmap::IndexMap;

use super::population::{Group, Member, Population, Sample};
use super::{figures, text};
use crate::model::{Better, Device, DeviceId, Machine, Num, median, quantile};

/// With fewer devices than this, one bad one drags the median along.
pub const FEWEST: usize = 4;
/// Turns the median absolute deviation of normal values into their standard deviation.
const MAD_TO_SIGMA: f64 = 1.4826;
/// A handful of devices say little about their own spread, so it is averaged with the usual one,
/// which counts as this many devices.
const USUAL_WEIGHT: f64 = 12.0;
/// The usual standard deviation, as a share of the least gap that counts.
const USUAL_SPREAD: f64 = 0.25;
/// A shorter command mostly measures how long it took to start.
const SHORTEST_COMMAND_S: f64 = 30.0;

/// The least gap from the median that can matter, however alike the rest are.
#[derive(Clone, Copy)]
enum Floor {
    Share(f64),
    Amount(f64),
}

/// Only what the device itself decides under load is judged. Counts of errors are left to the checks,
/// since a healthy fleet has a long tail of them.
fn floor(group: &Group) -> Option<Floor> {
    let is_loaded = matches!(group.kind.as_str(), "matmul" | "cores" | "memory");
    match (group.unit.as_str(), group.better) {
        (_, Better::Neither) => None,
        // Paging depends on the host's other work, and a rate of products repeats `tflops`.
        _ if group.metric.contains("pageable") || group.metric == "products_per_s" => None,
        ("°C" | "%", Better::Lower) => is_loaded.then_some(Floor::Amount(15.0)),
        ("", Better::Lower) => None,
        ("", Better::Higher) => Some(Floor::Amount(0.5)),
        ("s", _) if group.samples.iter().any(|sample| sample.value < SHORTEST_COMMAND_S) => None,
        _ => Some(Floor::Share(0.12)),
    }
}

/// Whether this is a kind of figure in which outliers are sought.
pub fn is_judged(group: &Group) -> bool {
    floor(group).is_some()
}

/// One figure of one device.
pub struct Outlier {
    /// An index into `Population::groups`.
    pub group: usize,
    pub sample: Sample,
    pub median: f64,
    /// The value beyond which a device of this group is an outlier.
    pub limit: f64,
}

impl Outlier {
    /// `burn tflops.mean is 540 TFLOPS, 21% below the median of 687`.
    pub fn describe(&self, population: &Population) -> String {
        let Group { step, metric, unit, .. } = &population.groups[self.group];
        let gap = self.sample.value - self.median;
        let size = match floor(&population.groups[self.group]) {
            Some(Floor::Share(_)) => format!("{:.0}%", 100.0 * (gap / self.median).abs()),
            _ => figures::round(gap.abs()),
        };
        let value = format!("{} {unit}", figures::round(self.sample.value));
        let (side, median) = (if gap < 0.0 { "below" } else { "above" }, figures::round(self.median));
        text::line(&format!("{step} {metric} is {}, {size} {side} the median of {median}", value.trim_end())).into()
    }

    /// How many times the allowed gap it is from the median.
    fn excess(&self) -> f64 {
        (self.sample.value - self.median) / (self.limit - self.median)
    }
}

/// Each device that has an outlying figure, with those figures. The farthest come first, in both.
pub type Outliers = IndexMap<(u32, DeviceId), Vec<Outlier>>;

pub fn find(population: &Population) -> Outliers {
    let groups = population.groups.iter().enumerate().filter(|(_, group)| group.samples.len() >= FEWEST);
    let judged: Vec<_> = groups.filter_map(|(number, group)| Some((number, group, floor(group)?))).collect();
    let mut chances: HashMap<&str, f64> = HashMap::new();
    judged.iter().for_each(|(_, group, _)| *chances.entry(&group.model).or_default() += 1.0);
    let mut found = Vec::new();
    for (number, group, floor) in judged {
        let values = group.sorted_values();
        let median = quantile(&values, 0.5);
        let gap = allowed_gap(&values, median, floor, chances[group.model.as_str()]);
        let bad_side = if group.better == Better::Higher { -1.0 } else { 1.0 };
        let beyond = group.samples.iter().filter(|sample| gap > 0.0 && (sample.value - median) * bad_side > gap);
        found.extend(beyond.map(|&sample| Outlier { group: number, sample, median, limit: median + gap * bad_side }));
    }
    found.sort_by(|one, other| other.excess().total_cmp(&one.excess()));
    let mut outliers = Outliers::new();
    for outlier in found {
        outliers.entry((outlier.sample.member, outlier.sample.device)).or_default().push(outlier);
    }
    outliers
}

/// Each of a device's `chances` figures could flag it falsely, so the more it has, the farther out one must be.
fn allowed_gap(values: &[f64], middle: f64, floor: Floor, chances: f64) -> f64 {
    let least = match floor {
        Floor::Share(share) => share * middle.abs(),
        Floor::Amount(amount) => amount,
    };
    let seen = MAD_TO_SIGMA * median(values.iter().map(|value| (value - middle).abs())).unwrap_or_default();
    let count = values.len() as f64;
    let spread = (count * seen + USUAL_WEIGHT * USUAL_SPREAD * least) / (count + USUAL_WEIGHT);
    // A normal value is this many deviations out, on one side, less than once in 2,000 × `chances`.
    let deviations = 3.4 + 0.25 * chances.ln();
    // The last term is for a small group of a figure that is much noisier than usual.
    least.max(deviations * spread).max(2.5 * seen)
}

/// A setting in which a run is unlike most others with that model.
pub struct Difference {
    pub member: u32,
    pub devices: Vec<DeviceId>,
    pub setting: &'static str,
    pub value: String,
    pub usual: String,
}

impl Difference {
    /// `VBIOS is 96.00.30 on gpu1 gpu2, where most have 96.00.74`.
    pub fn describe(&self) -> String {
        let devices: Vec<_> = self.devices.iter().map(DeviceId::to_string).collect();
        let place = if devices.is_empty() { String::new() } else { format!(" on {}", devices.join(" ")) };
        text::line(&format!("{} is {}{place}, where most have {}", self.setting, self.value, self.usual)).into()
    }
}

/// What each device of a model should have in common with the others.
pub fn device_settings(device: &Device) -> [(&'static str, Option<String>); 2] {
    [("VBIOS", device.vbios.clone()), ("power limit", device.power_limit_w.map(|watts| format!("{} W", Num(watts))))]
}

fn machine_settings(machine: &Machine) -> [(&'static str, Option<String>); 2] {
    [("driver", machine.driver.clone()), ("number of GPUs", Some(machine.devices.len().to_string()))]
}

/// In the order of the members.
pub fn differences(members: &[Member]) -> Vec<Difference> {
    // For each model and setting, who has each value.
    type Holders = IndexMap<String, Vec<(u32, Option<DeviceId>)>>;
    let mut settings: IndexMap<(&str, &'static str), Holders> = IndexMap::new();
    for (member, Member { machine, .. }) in (0..).zip(members) {
        let gpus = machine.devices.iter().filter(|device| device.id.is_gpu() && !device.uuid.is_empty());
        let shared = gpus.clone().take(1).map(|gpu| (gpu, None, machine_settings(machine)));
        for (gpu, device, values) in shared.chain(gpus.map(|gpu| (gpu, Some(gpu.id), device_settings(gpu)))) {
            for (setting, value) in values.into_iter().filter_map(|(setting, value)| Some((setting, value?))) {
                settings.entry((&gpu.name, setting)).or_default().entry(value).or_default().push((member, device));
            }
        }
    }
    let mut found = Vec::new();
    for ((_, setting), mut holders) in settings {
        holders.sort_by_cached_key(|_, holders| Reverse(holders.len()));
        let usual = holders.keys().next().cloned().unwrap_or_default();
        for (value, holders) in holders.iter().skip(1) {
            found.extend(holders.chunk_by(|one, next| one.0 == next.0).map(|own| Difference {
                member: own[0].0,
                devices: own.iter().filter_map(|(_, device)| *device).collect(),
                setting,
                value: value.clone(),
                usual: usual.clone(),
            }));
        }
    }
    found.sort_by_key(|difference| difference.member);
    found
}

#[cfg(test)]
mod tests {
    use proptest::prelude::Rng;
    use proptest::test_runner::{RngAlgorithm, TestRng};

    use super::*;

    /// About as many figures as `qualify` has judged, of which these many show a slow GPU's arithmetic.
    const FIGURES: usize = 40;
    const THROUGHPUTS: usize = 8;

    fn group(unit: &str, better: Better, values: impl IntoIterator<Item = f64>) -> Group {
        let samples = (0..).zip(values).map(|(member, value)| Sample { member, device: DeviceId::Gpu(0), value });
        let [step, kind, model, metric, unit] = ["burn", "matmul", "H100", "figure", unit].map(String::from);
        Group { step, kind, model, metric, unit, better, samples: samples.collect() }
    }

    fn flagged(groups: impl IntoIterator<Item = Group>) -> Vec<u32> {
        let mut population = Population::default();
        population.groups.extend(groups);
        find(&population).keys().map(|(member, _)| *member).collect()
    }

    fn uniform(random: &mut TestRng) -> f64 {
        (f64::from(random.next_u32()) + 0.5) / 2_f64.powi(32)
    }

    fn normal(random: &mut TestRng) -> f64 {
        (-2.0 * uniform(random).ln()).sqrt() * (std::f64::consts::TAU * uniform(random)).cos()
    }

    /// Fleets in which GPU 0 is 20% slow. Gives the share of slow GPUs that were flagged, and of healthy ones.
    fn simulate(size: usize, slow_figures: usize, noise: fn(&mut TestRng) -> f64) -> (f64, f64) {
        let mut random = TestRng::from_seed(RngAlgorithm::ChaCha, &[7; 32]);
        let fleets = (12_000 / size).max(20);
        let (mut slow, mut healthy) = (0, 0);
        for _ in 0..fleets {
            let figure = |figure| {
                let speed = |gpu| if gpu == 0 && figure < slow_figures { 0.8 } else { 1.0 };
                group("TFLOPS", Better::Higher, (0..size).map(|gpu| 700.0 * speed(gpu) * (1.0 + noise(&mut random))))
            };
            for gpu in flagged((0..FIGURES).map(figure)) {
                *if gpu == 0 { &mut slow } else { &mut healthy } += 1;
            }
        }
        (f64::from(slow) / fleets as f64, f64::from(healthy) / (fleets * (size - 1)) as f64)
    }

    #[test]
    fn within_five_percent_a_slow_gpu_is_flagged_and_healthy_ones_are_not() {
        let spreads: [fn(&mut TestRng) -> f64; 2] =
            [|random| 0.1 * uniform(random) - 0.05, |random| 0.025 * normal(random)];
        for (noise, size) in spreads.into_iter().flat_map(|noise| [4, 8, 64, 512].map(|size| (noise, size))) {
            let (slow, healthy) = simulate(size, THROUGHPUTS, noise);
            assert!(slow > 0.995 && healthy < 0.001, "{size} GPUs: {slow} of slow, {healthy} of healthy");
        }
    }

    #[test]
    fn one_slow_figure_is_usually_enough() {
        let (slow, _) = simulate(64, 1, |random| 0.025 * normal(random));
        assert!(slow > 0.98, "{slow}");
    }

    #[test]
    fn a_large_fleet_bears_a_standard_deviation_of_five_percent() {
        let (slow, healthy) = simulate(1024, THROUGHPUTS, |random| 0.05 * normal(random));
        assert!(slow >= 0.9 && healthy < 0.001, "{slow} of slow, {healthy} of healthy");
    }

    #[test]
    fn with_no_spread_only_a_gap_that_matters_counts() {
        let with = |odd| [odd, 50.0, 50.0, 50.0, 50.0];
        assert_eq!(flagged([group("GB/s", Better::Higher, with(49.0))]), [0; 0]);
        assert_eq!(flagged([group("GB/s", Better::Higher, with(40.0))]), [0]);
        assert_eq!(flagged([group("°C", Better::Lower, with(60.0))]), [0; 0]);
        assert_eq!(flagged([group("°C", Better::Lower, with(70.0))]), [0]);
        assert_eq!(flagged([group("", Better::Higher, [17.0, 18.0, 18.0, 18.0])]), [0]);
        assert_eq!(flagged([group("ms", Better::Lower, [1.0, 0.0, 0.0, 0.0])]), [0; 0]);
    }

    #[test]
    fn the_good_side_small_groups_and_idle_readings_are_left_alone() {
        let idle = Group { kind: "monitor".into(), ..group("°C", Better::Lower, [70.0, 30.0, 30.0, 30.0]) };
        let groups = [
            group("TFLOPS", Better::Higher, [900.0, 600.0, 600.0, 600.0]),
            group("ms", Better::Lower, [1.0, 5.0, 5.0, 5.0]),
            group("TFLOPS", Better::Higher, [100.0, 600.0, 600.0]),
            group("W", Better::Neither, [100.0, 600.0, 600.0, 600.0]),
            idle,
        ];
        assert_eq!(flagged(groups), [0; 0]);
    }

    #[test]
    fn a_bad_quarter_does_not_hide_itself() {
        let values = (0..64).map(|gpu| if gpu < 16 { 500.0 } else { 680.0 + f64::from(gpu % 8) * 5.0 });
        assert_eq!(flagged([group("TFLOPS", Better::Higher, values)]), Vec::from_iter(0..16));
    }
}
