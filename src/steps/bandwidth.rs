//! `bandwidth`: verified copies over the host link, on the device and between GPUs.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::tamper::{self, Damage, Round};
use super::trials::{Ledger, gbps, median, warm_up};
use super::{Builtin, Channel, Invalid, Job, Output, Spec};
use crate::device::cpu::sweep_words;
use crate::device::cuda::{Link, Peer, move_near};
use crate::device::region::{Misses, Pattern, Sweep};
use crate::model::{Bytes, Cause, Detail, Device, Fault, Metric, Num, Reading, Severity};

/// An idle link runs at its lowest generation. It has this long under load to train up before it is judged.
const TRAINING: Duration = Duration::from_millis(100);
const OWN_METRICS: [&str; 4] = ["h2d_gbps", "d2h_gbps", "duplex_gbps", "d2d_gbps"];

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Params {
    /// The size of each copy.
    pub size: Bytes,
    /// Timed copies in each direction. The median counts.
    pub trials: u32,
    /// The lanes that the host link should have. The default is what card and slot allow.
    pub lanes: Option<u32>,
    /// How many of the GPUs that follow it each one copies to, in a ring. The default is all the others.
    pub neighbours: Option<u32>,
}

impl Default for Params {
    fn default() -> Self {
        Self { size: Bytes::from_mib(256), trials: 7, lanes: None, neighbours: None }
    }
}

pub const SPEC: Spec = Spec {
    summary: "Verified copies up, down, both ways, on the device and between every ordered pair of GPUs.",
    metrics: &[
        Metric::scalar("h2d_gbps", "GB/s", "Host to device").higher().blames(Cause::Slot),
        Metric::scalar("d2h_gbps", "GB/s", "Device to host").higher().blames(Cause::Slot),
        Metric::scalar("duplex_gbps", "GB/s", "Both ways at once, summed").higher().blames(Cause::Slot),
        Metric::scalar("d2d_gbps", "GB/s", "Within the device, each byte counted once").higher().blames(Cause::Slow),
        Metric::scalar("peer_gbps", "GB/s", "The slowest copy from this GPU to another")
            .higher()
            .blames(Cause::Interconnect),
        Metric::total("mismatches", "", "Wrong words").lower().blames(Cause::Gpu),
    ],
    loads: true,
    on_cpu: false,
};

impl Params {
    pub(super) fn validate(&self) -> Result<(), Invalid> {
        let whole = Bytes(self.size.0.next_multiple_of(16));
        Invalid::unless(self.size == whole, "size", format!("copies are checked 16 bytes at a time: write `{whole}`"))?;
        let is_a_width = self.lanes.is_none_or(|lanes| [1, 2, 4, 8, 12, 16, 32].contains(&lanes));
        Invalid::unless(is_a_width, "lanes", "write the width of a PCIe link, such as `8` or `16`")?;
        Invalid::unless(self.neighbours != Some(0), "neighbours", "write 1 or more")?;
        Invalid::outside(1..=100_000, "trials", self.trials)
    }

    /// The GPUs that this job copies to, in order. Every job of a step has as many.
    pub(super) fn targets<'a>(&self, job: &'a Job) -> impl Iterator<Item = &'a Device> + use<'a> {
        let others = job.devices.iter().cycle().skip(job.turn() + 1).take(job.devices.len().saturating_sub(1));
        others.take(self.neighbours.map_or(usize::MAX, |count| count as usize))
    }

    pub(super) fn builtins(&self, device: Option<&Device>) -> Vec<Builtin> {
        let limits = device
            .map(|device| [("pcie_gen", device.pcie_max_gen), ("pcie_width", self.lanes.or(device.pcie_max_width))]);
        let link =
            limits.into_iter().flatten().filter_map(|(metric, limit)| Some(format!("{metric}.max >= {}", limit?)));
        [Builtin::no_mismatch()].into_iter().chain(link.map(|check| Builtin::new(check, Severity::Fail))).collect()
    }
}

pub(super) fn run(params: &Params, job: &Job, channel: &dyn Channel) -> Result<(), Fault> {
    if let Some(note) = move_near(&job.device) {
        channel.emit(Output::Note(note));
    }
    if params.lanes.is_none() {
        let text = "If the link is narrower by design, as in some virtual machines, give its width: `lanes: 8` in the \
                    step, or `--set lanes=8` for quick, qualify and soak";
        channel.emit(Output::Finding { metric: "pcie_width".into(), text: text.into(), cause: None });
    }
    let link = Link::open(&job.device, params.size.0, channel)?;
    let mut copier = Copier { job, channel, link, ledger: Ledger::new(channel, "words"), patterns: 0 };
    // A wrong word could be put right by the same fault on its way back, so once the host looks for itself.
    copier.trial(true)?;
    warm_up(job, channel, TRAINING, || copier.trial(false).map(drop))?;

    channel.emit(Output::Measuring { length: None });
    // GPUs behind one PCIe switch share its link to the host, so each times its copies while the others wait.
    let turn = job.turn();
    (0..turn).for_each(|_| _ = channel.barrier());
    let mut trials = Vec::new();
    while trials.len() < params.trials as usize && !channel.stopping() {
        trials.push(copier.trial(false)?);
    }
    for (column, metric) in OWN_METRICS.into_iter().enumerate() {
        if let Some(rate) = median(trials.iter().map(|rates| rates[column])) {
            channel.scalar(metric, rate);
        }
    }
    (turn + 1..job.devices.len()).for_each(|_| _ = channel.barrier());
    if let Some(planting) = job.planting {
        copier.link.limit(tamper::ROUND_BYTES);
        for plant in tamper::IN_A_BUFFER {
            tamper::score(plant, planting.rounds, channel, |damage| copier.round(damage))?;
        }
        copier.link.limit(params.size.0);
    }
    copier.ledger.send();
    copier.copy_to_peers(params)
}

struct Copier<'a> {
    job: &'a Job,
    channel: &'a dyn Channel,
    link: Link<'a>,
    ledger: Ledger<'a>,
    patterns: u64,
}

impl Copier<'_> {
    /// Data that no buffer has held, so that a write that is skipped leaves a wrong word.
    fn fresh(&mut self) -> Pattern {
        self.patterns += 1;
        Pattern::random(self.patterns)
    }

    /// Gives a rate for each of `OWN_METRICS`. Whatever comes down goes up again and is checked on the GPU,
    /// which keeps the link busy and the data out of the host's caches.
    fn trial(&mut self, on_host_too: bool) -> Result<[f64; 4], Fault> {
        let (first, second, third) = (self.fresh(), self.fresh(), self.fresh());
        let down = self.link.download(0, first)?;
        let (both, misses) = self.link.both_ways(first, second)?;
        self.check_round_trip(0, first, misses, on_host_too);
        let (up, misses) = self.link.upload(1, second)?;
        self.check_round_trip(1, second, misses, on_host_too);
        let (within, misses) = self.link.within(third)?;
        self.account(&format!("within {}", self.job.device.id), &misses, Cause::Gpu);
        let rate = |time| gbps(self.link.bytes(), time);
        Ok([rate(up), rate(down), rate(both[0]) + rate(both[1]), rate(within)])
    }

    /// Finds out in which direction the data went wrong, from what the host's buffer holds.
    fn check_round_trip(
        &mut self,
        side: usize,
        pattern: Pattern,
        back: Misses,
        on_host_too: bool,
    ) -> Option<(u64, String)> {
        let mut on_host = Misses::default();
        if on_host_too || back.count > 0 {
            on_host = sweep_words(self.link.host(side), 0, Sweep::Check, pattern, self.channel);
        }
        let device = self.job.device.id;
        let down = self.account(&format!("from {device} to the host"), &on_host, Cause::Slot);
        // What was wrong already is not held against the way back.
        let added = if on_host.count == 0 { back } else { Misses::default() };
        down.or(self.account(&format!("from the host to {device}"), &added, Cause::Slot))
    }

    /// Counts one copy. Gives the offset of its first wrong word, and what was said of it.
    fn account(&mut self, route: &str, misses: &Misses, cause: Cause) -> Option<(u64, String)> {
        let words = self.link.bytes() / 8;
        self.ledger.count(words, misses.count);
        let first = misses.listed.first()?;
        let text = format!(
            "A copy {route} has {} of {words} words wrong. At offset {:#x}: {first}",
            misses.count,
            first.offset()
        );
        self.ledger.explain(route, &text, cause);
        Some((first.offset(), text))
    }

    /// A round trip that may be damaged while it rests on the host.
    fn round(&mut self, damage: Option<Damage>) -> Result<Round, Fault> {
        let (pattern, place) = (self.fresh(), damage.map(|damage| damage.place(self.link.bytes())).transpose()?);
        let words = place.as_ref().map_or(0..0, |place| place.start / 8..place.end / 8);
        let stale = self.link.host(0)[words.clone()].to_vec();
        self.link.download(0, pattern)?;
        if let Some(damage) = damage {
            damage.apply(bytemuck::cast_slice_mut(&mut self.link.host(0)[words]), bytemuck::cast_slice(&stale));
        }
        let (_, misses) = self.link.upload(0, pattern)?;
        Ok(Round::in_buffer(place, self.check_round_trip(0, pattern, misses, false)))
    }

    /// Every worker opens its next peer at once, and then they copy one at a time. Each of them passes the same
    /// barriers, whatever becomes of its own copies.
    fn copy_to_peers(&mut self, params: &Params) -> Result<(), Fault> {
        let (own, trials) = (self.job.turn(), params.trials);
        let (channel, devices, from) = (self.channel, &self.job.devices, self.job.device.id);
        let (mut slowest, mut failure) = (None::<(f64, String)>, None);
        for device in params.targets(self.job).take_while(|_| !channel.stopping()) {
            let (to, route) = (device.id, format!("from {from} to {}", device.id));
            channel.barrier();
            channel.emit(Output::Touching(to));
            // Touching a sick GPU would hang or crash this worker too, and cost it the pairs that are still to come.
            let spare = || if channel.is_sick(to) { Err(Fault::untestable("it stopped responding")) } else { Ok(()) };
            let peer = spare().and_then(|()| self.link.reach(device));
            (0..=own).for_each(|_| _ = channel.barrier());
            let (direct, mut mismatches) = (peer.as_ref().is_ok_and(|peer| peer.direct), 0);
            let rate = spare().and(peer).and_then(|peer| self.copy_to(&peer, &route, trials, &mut mismatches));
            let gbps = rate.as_ref().ok().copied().map(Num);
            channel.emit(Output::Detail(Detail::PeerCopy { to, gbps, direct, mismatches }));
            self.ledger.send();
            match rate {
                Ok(rate) if slowest.as_ref().is_some_and(|(slowest, _)| *slowest <= rate) => {}
                Ok(rate) => {
                    let path = if direct { "" } else { ", through the host" };
                    slowest = Some((rate, format!("The slowest copy is {route}{path}")));
                    channel.scalar("peer_gbps", rate);
                }
                // A GPU that can run no load says so itself, in its own part of the step.
                Err(_) if device.fault.is_some() || channel.is_sick(to) => {}
                Err(fault) => {
                    failure = failure.or(Some((to, Fault { message: format!("copying {route}: {fault}"), ..fault })))
                }
            }
            (own + 1..devices.len()).for_each(|_| _ = channel.barrier());
        }
        channel.emit(match slowest {
            Some((_, text)) => Output::Finding { metric: "peer_gbps".into(), text, cause: None },
            None if devices.len() < 2 => Output::Scalar { metric: "peer_gbps".into(), reading: Reading::Unsupported },
            None => {
                let reading = Reading::Absent("no copy to another GPU could be made".into());
                Output::Scalar { metric: "peer_gbps".into(), reading }
            }
        });
        let Some((peer, fault)) = failure else { return Ok(()) };
        channel.emit(Output::Touching(peer));
        Err(fault)
    }

    fn copy_to(&mut self, peer: &Peer, route: &str, trials: u32, mismatches: &mut u64) -> Result<f64, Fault> {
        let mut rates = Vec::new();
        // The first copy sets the route up, and is checked but not timed.
        while rates.len() < 2 || (rates.len() <= trials as usize && !self.channel.stopping()) {
            let pattern = self.fresh();
            let (time, misses) = self.link.send(peer, pattern)?;
            self.account(route, &misses, Cause::Interconnect);
            *mismatches += misses.count;
            rates.push(gbps(self.link.bytes(), time));
        }
        Ok(median(rates.drain(1..)).expect("a copy was timed"))
    }
}
