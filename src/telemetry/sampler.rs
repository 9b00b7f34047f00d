//! The loop that samples one device for every window that is open on it.

use std::collections::BTreeMap;
use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use super::lineage::Watch;
use super::source::{Known, Source};
use super::tenants::{Others, Tenants};
use super::window::{Beat, Slowdowns, joules, new_errors};
use super::{Report, Request, Totals, Watched, WindowId};
use crate::device::nvml::GpuProcess;
use crate::model::{Fault, Reading};

/// How often clock reasons and Xids are read, whatever the interval. The driver refreshes clocks no faster.
const POLL: Duration = Duration::from_millis(100);

/// How often the slow list of processes is read when no window watches one.
const CENSUS: Duration = Duration::from_secs(1);

/// A GPU can raise Xids without end. The rest wait for the next poll, so that samples go on.
const MOST_XIDS_AT_ONCE: usize = 64;

struct Window {
    samples: Beat,
    watch: Option<Watch>,
    others: Others,
    errors_before: [Reading; 3],
    /// How many Xids there have been, and why that may not be all.
    xids: (u64, Option<Reading>),
    slowdowns: Slowdowns,
    /// Absent until the window measures.
    energy_before: Option<Reading>,
}

struct Sampler<'a> {
    source: &'a mut dyn Source,
    report: &'a dyn Fn(Report),
    windows: BTreeMap<WindowId, Window>,
    polls: Beat,
    censuses: Beat,
    listed: Known<Vec<GpuProcess>>,
    tenants: Tenants,
    /// The error counters when the last window closed.
    errors_seen: [Reading; 3],
}

pub fn run(source: &mut dyn Source, requests: &Receiver<Request>, report: &dyn Fn(Report)) -> Result<(), Fault> {
    let now = Instant::now();
    let mut sampler = Sampler {
        errors_seen: source.error_counters()?,
        source,
        report,
        windows: BTreeMap::new(),
        polls: Beat::starting(now, POLL),
        censuses: Beat::starting(now, CENSUS),
        listed: Ok(Vec::new()),
        tenants: Tenants::default(),
    };
    // A GPU that is lost usually leaves an Xid that says why.
    sampler.serve(requests).inspect_err(|_| drop(sampler.take_xids()))
}

impl Sampler<'_> {
    fn serve(&mut self, requests: &Receiver<Request>) -> Result<(), Fault> {
        loop {
            let request = match self.windows.values().map(|window| window.samples.due.min(self.polls.due)).min() {
                Some(due) => requests.recv_timeout(due.saturating_duration_since(Instant::now())),
                None => requests.recv().map_err(RecvTimeoutError::from),
            };
            match request {
                Ok(Request::Open { window, interval, watched, measuring, workers }) => {
                    self.open(window, interval, watched, measuring, workers)?
                }
                Ok(Request::Measure { window }) => self.measure(window)?,
                Ok(Request::Close { window }) => self.close(window)?,
                Ok(Request::Audit) => self.audit()?,
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => return Ok(()),
            }
            self.do_what_is_due()?;
        }
    }

    fn do_what_is_due(&mut self) -> Result<(), Fault> {
        let now = Instant::now();
        if !self.windows.is_empty() && self.polls.strikes(now) {
            self.poll()?;
        }
        let (mut due, mut watching) = (Vec::new(), false);
        for (id, window) in &mut self.windows {
            if window.samples.strikes(now) {
                due.push(*id);
                watching |= window.watch.is_some();
            }
        }
        if !self.windows.is_empty() && (self.censuses.strikes(now) || watching) {
            self.census()?;
        }
        if due.is_empty() { Ok(()) } else { self.sample(&due) }
    }

    fn open(
        &mut self,
        id: WindowId,
        interval: Duration,
        watched: Option<Watched>,
        measuring: bool,
        workers: usize,
    ) -> Result<(), Fault> {
        self.census()?;
        let errors_before = if self.windows.is_empty() {
            self.errors_seen.clone()
        } else {
            // The Xids so far belong to the windows that were open.
            self.take_xids()?;
            self.source.error_counters()?
        };
        let mut window = Window {
            samples: Beat::starting(Instant::now(), interval),
            watch: watched.map(Watch::new),
            others: Others::new(&self.tenants, workers),
            errors_before,
            xids: (0, None),
            energy_before: measuring.then(|| self.source.energy_mj()).transpose()?,
            slowdowns: Slowdowns::starting(Instant::now(), self.source.clock_reasons()?),
        };
        window.observe(&self.tenants);
        self.windows.insert(id, window);
        self.sample(&[id])
    }

    fn measure(&mut self, id: WindowId) -> Result<(), Fault> {
        let Some(window) = self.windows.get_mut(&id) else { return Ok(()) };
        window.samples.restart(Instant::now());
        window.energy_before = Some(self.source.energy_mj()?);
        window.slowdowns = Slowdowns::starting(Instant::now(), self.source.clock_reasons()?);
        self.census()?;
        self.sample(&[id])
    }

    fn close(&mut self, id: WindowId) -> Result<(), Fault> {
        self.census()?;
        self.sample(&[id])?;
        self.poll()?;
        let Some(window) = self.windows.remove(&id) else { return Ok(()) };
        let energy = match &window.energy_before {
            Some(before) => joules(before, &self.source.energy_mj()?),
            None => Reading::Absent("the step ended before it began to measure".into()),
        };
        let errors = self.source.error_counters()?;
        let [thermal, hw_slowdown, power_cap, hw_thermal] = window.slowdowns.shares();
        let mut scalars = vec![energy, thermal, hw_slowdown, power_cap];
        scalars.extend(window.errors_before.iter().zip(&errors).map(|(before, after)| new_errors(before, after)));
        scalars.push(match window.xids {
            (0, Some(gap)) => gap,
            (count, _) => (count as f64).into(),
        });
        // After a failed query the last good count stands, so that the next window sees what this one could not.
        for (seen, now) in self.errors_seen.iter_mut().zip(errors) {
            if now.value().is_some() || seen.value().is_none() {
                *seen = now;
            }
        }
        let totals = Totals {
            scalars,
            measured_s: window.slowdowns.seconds(),
            hw_thermal_pct: hw_thermal.value().unwrap_or_default(),
            other_processes: window.others.finish(),
        };
        (self.report)(Report::Closed { window: id, totals });
        Ok(())
    }

    fn audit(&mut self) -> Result<(), Fault> {
        let ([_, before, _], [_, now, _]) = (self.errors_seen.clone(), self.source.error_counters()?);
        let xid_gap = self.take_xids()?;
        (self.report)(Report::Audited { ecc_uncorrected: new_errors(&before, &now), xid_gap });
        Ok(())
    }

    fn sample(&mut self, ids: &[WindowId]) -> Result<(), Fault> {
        let gauges = self.source.gauges()?;
        for (id, window) in self.windows.iter_mut().filter(|(id, _)| ids.contains(id)) {
            let process_memory = match &mut window.watch {
                Some(watch) => self.source.process_memory(watch, &self.listed),
                None => Reading::Absent("this step watches no running process".into()),
            };
            let readings = gauges.clone().into_series(process_memory);
            (self.report)(Report::Sample { window: *id, measured: window.energy_before.is_some(), readings });
        }
        Ok(())
    }

    fn poll(&mut self) -> Result<(), Fault> {
        let (reasons, now) = (self.source.clock_reasons()?, Instant::now());
        self.windows.values_mut().for_each(|window| window.slowdowns.observe(now, &reasons));
        self.take_xids().map(drop)
    }

    /// Gives the reason if they could not be asked for.
    fn take_xids(&mut self) -> Result<Option<Reading>, Fault> {
        for _ in 0..MOST_XIDS_AT_ONCE {
            match self.source.take_xid()? {
                Ok(Some(code)) => {
                    self.windows.values_mut().for_each(|window| window.xids.0 += 1);
                    (self.report)(Report::Xid(code));
                }
                // Xids wait in a queue, so a query that works makes up for those that failed.
                outcome => {
                    self.windows.values_mut().for_each(|window| window.xids.1 = outcome.clone().err());
                    return Ok(outcome.err());
                }
            }
        }
        Ok(None)
    }

    fn census(&mut self) -> Result<(), Fault> {
        self.listed = self.source.processes()?;
        if let Ok(listed) = &self.listed {
            self.tenants.update(listed, !self.windows.is_empty());
            self.windows.values_mut().for_each(|window| window.observe(&self.tenants));
        }
        Ok(())
    }
}

impl Window {
    fn observe(&mut self, tenants: &Tenants) {
        self.others.observe(tenants, |pid| self.watch.as_mut().is_some_and(|watch| watch.covers(pid)));
    }
}
