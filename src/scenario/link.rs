//! Unrolls repeats, gives each step its full name, and settles what steps say about each other.

use std::collections::{HashMap, HashSet};

use super::checks::Clause;
use super::draft::{Action, Draft};
use super::expand::Item;
use super::limits;
use super::mistake::{Mistake, Place};
use crate::expr::{Origin, Reference, suggest, unknown};
use crate::model::{Severity, telemetry};
use crate::steps::Work;

/// The order of the entries.
pub(super) enum Shape {
    Entry(usize),
    Sequence(Vec<Shape>),
    Parallel(Vec<Shape>),
}

/// One run of a draft.
pub(super) struct Entry<'a> {
    pub draft: &'a Draft,
    pub pool: String,
    /// `#2`, for each `repeat` around it.
    rounds: String,
    /// Each `parallel` around it, and its branch there.
    lanes: Vec<(usize, usize)>,
    is_final: bool,
    /// `--only` has not dropped it.
    pub is_kept: bool,
    /// A `wait` or `stop` above has ended it.
    is_ended: bool,
    pub links: Links,
}

#[derive(Default)]
pub(super) struct Links {
    /// The steps that a `wait` or `stop` means.
    pub targets: Vec<String>,
    /// The full name of the step that each `process` means.
    pub processes: HashMap<String, String>,
    /// The pool that each `steps.NAME` means, where the name leaves out this step's own matrix values.
    pub step_names: Vec<(String, String)>,
    /// For each check, whether it is judged once.
    pub on_host: Vec<bool>,
    /// It has a check or condition that is judged per device.
    pub judges_devices: bool,
}

impl Entry<'_> {
    pub fn name(&self) -> String {
        format!("{}{}", self.pool, self.rounds)
    }

    fn is_beside(&self, other: &Self) -> bool {
        self.lanes.iter().zip(&other.lanes).any(|(own, other)| own.0 == other.0 && own.1 != other.1)
    }

    fn may_be_background(&self) -> bool {
        self.draft.work().is_some_and(|work| work.is_background() != Some(false))
    }
}

fn pool(base: &str, labels: &[String]) -> String {
    if labels.is_empty() { base.into() } else { format!("{base}[{}]", labels.join(",")) }
}

/// Numbers the default names, so that each is unique and none takes a name that a step gave itself.
pub(super) fn number(drafts: &mut [Draft]) {
    let steps = drafts.iter_mut().filter(|draft| draft.work().is_some()).map(|draft| &mut draft.name);
    let (numbered, given): (Vec<_>, Vec<_>) = steps.partition(|name| name.numbered_at.is_some());
    let given: HashSet<_> = given.iter().map(|name| &name.text).collect();
    let mut counts = HashMap::new();
    let mut names = HashMap::new();
    for name in numbered {
        let stem = std::mem::take(&mut name.text);
        let unique = names.entry((name.numbered_at.clone(), stem.clone())).or_insert_with(|| {
            let count = counts.entry(stem.clone()).or_insert(0);
            let candidates = std::iter::repeat_with(|| {
                *count += 1;
                if *count == 1 { stem.clone() } else { format!("{stem}_{count}") }
            });
            { candidates }.find(|candidate| !given.contains(candidate)).expect("the numbers never end")
        });
        name.text.clone_from(unique);
    }
}

#[derive(Default)]
pub(super) struct Linker<'a> {
    pub entries: Vec<Entry<'a>>,
    /// The steps of each full name and pool, in order.
    pools: HashMap<String, Vec<usize>>,
    /// The steps of each name as it is written, and of each group.
    families: HashMap<&'a str, Vec<usize>>,
    /// How the names start that are not known in full.
    uncertain: HashSet<&'a str>,
    parallels: usize,
    /// For each name in a `wait` or `stop`, the part of its steps that was last meant.
    batches: HashMap<usize, std::ops::Range<usize>>,
    targets: usize,
}

/// Where an item stands.
#[derive(Clone, Default)]
struct Position {
    rounds: String,
    lanes: Vec<(usize, usize)>,
    is_final: bool,
}

impl<'a> Linker<'a> {
    pub fn unroll(&mut self, items: &[Item], drafts: &'a [Draft], is_final: bool) -> Result<Vec<Shape>, Mistake> {
        let position = Position { is_final, ..Position::default() };
        items.iter().map(|item| self.place(item, drafts, &position)).collect()
    }

    fn place(&mut self, item: &Item, drafts: &'a [Draft], outer: &Position) -> Result<Shape, Mistake> {
        match item {
            Item::Draft(index) => self.add(&drafts[*index], outer.clone()),
            Item::Sequence(items) => {
                items.iter().map(|item| self.place(item, drafts, outer)).collect::<Result<_, _>>().map(Shape::Sequence)
            }
            Item::Parallel(items) => {
                self.parallels += 1;
                let parallel = self.parallels;
                let branches = items.iter().enumerate().map(|(branch, item)| {
                    let mut position = outer.clone();
                    position.lanes.push((parallel, branch));
                    self.place(item, drafts, &position)
                });
                branches.collect::<Result<_, _>>().map(Shape::Parallel)
            }
            Item::Repeat(count, item) => {
                let rounds = (1..=*count).map(|round| {
                    self.place(item, drafts, &Position { rounds: format!("{}#{round}", outer.rounds), ..outer.clone() })
                });
                rounds.collect::<Result<_, _>>().map(Shape::Sequence)
            }
        }
    }

    fn add(&mut self, draft: &'a Draft, Position { rounds, lanes, is_final }: Position) -> Result<Shape, Mistake> {
        let index = self.entries.len();
        let pool = pool(&draft.name.text, &draft.labels);
        let entry =
            Entry { draft, pool, rounds, lanes, is_final, is_kept: true, is_ended: false, links: Links::default() };
        if draft.work().is_some() {
            self.register(&entry, index)?;
        }
        self.entries.push(entry);
        Ok(Shape::Entry(index))
    }

    fn register(&mut self, entry: &Entry<'a>, index: usize) -> Result<(), Mistake> {
        let (draft, name) = (entry.draft, entry.name());
        let members = self.pools.entry(entry.pool.clone()).or_default();
        if let Some(first) = members.first().map(|&first| self.entries[first].draft)
            && !std::ptr::eq(first, draft)
            && draft.is_certain
        {
            return Err(draft.name_place.mistake(match first.place.source_line() {
                line if line == draft.place.source_line() => format!(
                    "this step comes twice as `{}`: remove a repeated matrix value, or put a var in its name",
                    entry.pool
                ),
                line => format!("the step at {line} is already called `{}`: give this one another name", entry.pool),
            }));
        }
        members.push(index);
        if name != entry.pool {
            self.pools.entry(name).or_default().push(index);
        }
        for family in [&draft.name.text].into_iter().chain(&draft.groups) {
            let members = self.families.entry(family).or_default();
            members.extend((members.last() != Some(&index)).then_some(index));
            if !draft.is_certain {
                self.uncertain.insert(family.split("${{").next().unwrap_or_default());
            }
        }
        Ok(())
    }

    /// Keeps the steps that `--only` names, and `finally`.
    pub fn keep_only(&mut self, only: &[String]) -> Result<(), Mistake> {
        for entry in self.entries.iter_mut().filter(|_| !only.is_empty()) {
            entry.is_kept = entry.is_final || entry.draft.groups.iter().any(|group| only.contains(group));
        }
        for name in only {
            let members = self.families.get(name.as_str()).or(self.pools.get(name));
            if members.is_none() && !self.is_uncertain(name) {
                return Err(Mistake::new(format!("--only: {}", self.no_such_step(name))));
            }
            let stem = name.split(['[', '#']).next().and_then(|stem| self.families.get(stem));
            members.or(stem).into_iter().flatten().for_each(|&index| self.entries[index].is_kept = true);
        }
        Ok(())
    }

    pub fn link(&mut self) -> Result<(), Mistake> {
        let mut running = HashSet::new();
        for index in 0..self.entries.len() {
            let draft = self.entries[index].draft;
            let mut links = Links::default();
            match &draft.action {
                // The time that a background step was given is part of that step.
                Action::Sleep(_) => self.entries[index].is_kept |= !running.is_empty(),
                Action::End { step: None, .. } => {}
                Action::End { step: Some(name), place, stops } => {
                    for target in self.background(name, *stops, index, place)? {
                        running.remove(&target);
                        let target = &mut self.entries[target];
                        target.is_ended = true;
                        links.targets.extend(target.is_kept.then(|| target.name()));
                    }
                    self.entries[index].is_kept = !links.targets.is_empty();
                }
                Action::Work(work) => {
                    for (check, clause) in work.checks.iter().chain(&work.until) {
                        let on_host = self.settle(clause, check.severity != Severity::Warn, index, &mut links)?;
                        links.on_host.push(on_host);
                    }
                    for (_, work) in &work.work {
                        if let Work::Monitor(crate::steps::monitor::Params { process: Some(process), .. }) = work {
                            links.processes.extend(self.process(process, index)?.map(|name| (process.clone(), name)));
                        }
                    }
                    let entry = &self.entries[index];
                    running.extend((entry.is_kept && entry.may_be_background()).then_some(index));
                }
            }
            for (_, clause) in &draft.guards {
                self.settle(clause, true, index, &mut links)?;
            }
            self.entries[index].links = links;
        }
        Ok(())
    }

    fn is_uncertain(&self, name: &str) -> bool {
        self.uncertain.iter().any(|start| name.starts_with(start))
    }

    fn no_such_step(&self, name: &str) -> String {
        let stem = name.split(['[', '#']).next().unwrap_or_default();
        match self.families.get(stem) {
            Some(members) if stem != name => {
                unknown("step", name, members.iter().map(|&index| self.entries[index].name()))
            }
            _ => {
                let mut names: Vec<_> = self.families.iter().map(|(name, members)| (members[0], *name)).collect();
                names.sort_unstable();
                format!("there is no step `{name}`{}", suggest(name, names.iter().map(|(_, name)| name)))
            }
        }
    }

    /// The steps of a full name or pool. Within a matrix, a name alone means the step of the same cell.
    fn pooled(&self, name: &str, from: &Entry) -> Option<&[usize]> {
        let labels = &from.draft.labels;
        (0..=labels.len()).rev().find_map(|shared| self.pools.get(&pool(name, &labels[..shared]))).map(Vec::as_slice)
    }

    fn named(&self, name: &str, from: &Entry) -> Option<&[usize]> {
        self.pooled(name, from).or_else(|| self.families.get(name).map(Vec::as_slice))
    }

    /// Checks a clause's references to other steps, and says whether it is judged once.
    fn settle(&self, clause: &Clause, is_needed: bool, index: usize, links: &mut Links) -> Result<bool, Mistake> {
        let mut on_host = clause.is_of_host;
        for reference in &clause.steps {
            on_host &=
                self.refer(reference, is_needed, index, links).map_err(|message| clause.place.mistake(message))?;
        }
        links.judges_devices |= !on_host;
        Ok(on_host)
    }

    /// Checks `steps.NAME.METRIC`, and says whether that belongs to the host.
    fn refer(&self, reference: &Reference, is_needed: bool, index: usize, links: &mut Links) -> Result<bool, String> {
        let Origin::Step(name) = &reference.origin else { return Ok(true) };
        let from = &self.entries[index];
        let is_of_command = telemetry::metric(&reference.metric).is_none();
        let Some(members) = self.pooled(name, from) else {
            return match self.families.get(name.as_str()).map(|members| &self.entries[members[0]]) {
                _ if self.is_uncertain(name) => Ok(is_of_command),
                // A step that is turned off may name a cell that is not there either.
                None if from.draft.is_shut && name.contains(['[', '#']) => Ok(is_of_command),
                Some(first) => Err(format!("`{name}` is several steps: name one, as in `steps['{}']`", first.pool)),
                None => Err(self.no_such_step(name)),
            };
        };
        let other = &self.entries[members[0]];
        let work = other.draft.work().expect("only steps have names");
        if members[0] >= index || other.is_beside(from) {
            return Err(format!("`{name}` has not finished when this step starts: `steps` has only earlier steps"));
        }
        work.metrics.admit(reference, std::iter::empty())?;
        if work.is_background() == Some(true) && !other.is_ended && !from.may_be_background() && !from.is_final {
            return Err(format!("`{name}` is still in the background here: put `wait` or `stop` before this step"));
        }
        if is_needed && from.is_kept && !from.draft.is_shut && !members.iter().any(|&index| self.entries[index].is_kept)
        {
            return Err(format!("this needs the step `{name}`: add `--only '{}'`", other.pool));
        }
        if other.pool != *name && other.name() != *name {
            links.step_names.push((name.clone(), other.pool.clone()));
        }
        Ok(is_of_command && work.runs_once())
    }

    /// The background steps that a `wait` or `stop` means: those started since the last one like it.
    fn background(&mut self, name: &str, stops: bool, index: usize, place: &Place) -> Result<Vec<usize>, Mistake> {
        let from = &self.entries[index];
        let Some(members) = self.named(name, from) else {
            return if self.is_uncertain(name) { Ok(Vec::new()) } else { Err(place.mistake(self.no_such_step(name))) };
        };
        let earlier = members.partition_point(|&member| member < index);
        if earlier == 0 {
            return Err(place.mistake(format!("`{name}` has not started yet: move this below it")));
        }
        let key = members.as_ptr().addr();
        let batch = match self.batches.get(&key) {
            Some(last) if !from.is_final && last.end == earlier => last.clone(),
            Some(last) if !from.is_final => last.end..earlier,
            _ => 0..earlier,
        };
        let is_detached =
            |entry: &Entry| entry.draft.work().and_then(|work| work.command()).is_some_and(|own| own.detach.is_some());
        let candidates =
            members[batch.clone()].iter().copied().filter(|&member| self.entries[member].may_be_background());
        let (detached, targets): (Vec<_>, Vec<_>) =
            candidates.partition(|&member| !stops && is_detached(&self.entries[member]));
        let is_shut = from.draft.is_shut;
        self.targets += batch.len();
        self.batches.insert(key, batch);
        if self.targets > limits::NODES {
            Err(place.mistake(format!("`wait` and `stop` name more than the limit of {} steps in all", limits::NODES)))
        } else if !targets.is_empty() || is_shut {
            Ok(targets)
        } else if detached.is_empty() {
            Err(place.mistake(format!("`{name}` is not in the background: only a command with `background: true` is")))
        } else {
            Err(place.mistake(format!(
                "`{name}` is detached, so it must not end by itself: to wait for it, give it `background: true` instead"
            )))
        }
    }

    /// The step that a monitor's `process` names, if it names one.
    fn process(&self, name: &str, index: usize) -> Result<Option<String>, Mistake> {
        let from = &self.entries[index];
        let Some(members) = self.named(name, from).filter(|members| members.binary_search(&index).is_err()) else {
            return Ok(None);
        };
        let (earlier, later) = members.split_at(members.partition_point(|&member| member < index));
        let beside = later.first().map(|&next| &self.entries[next]).filter(|next| next.is_beside(from));
        let latest = earlier.last().map(|&last| &self.entries[last]);
        let same_round = self.pools.get(&format!("{}{}", self.entries[members[0]].pool, from.rounds));
        let same_round = same_round.map(|same| &self.entries[same[0]]).filter(|same| same.is_beside(from));
        let written = from.draft.work().and_then(|work| work.written.get("process"));
        let refuse = |message| Err(written.map_or(&from.draft.place, |process| &process.place).mistake(message));
        match same_round.or(latest.filter(|last| last.is_beside(from))).or(beside).or(latest) {
            None => refuse(format!("`{name}` starts after this step ends: move this step below it")),
            Some(step) if !step.is_beside(from) && !step.may_be_background() && !from.draft.is_shut => refuse(format!(
                "`{name}` has ended before this step starts: give it `background: true`, or use `parallel`"
            )),
            Some(step) if from.is_kept && !step.is_kept && !from.draft.is_shut => {
                refuse(format!("this watches the step `{name}`: add `--only '{}'`", step.pool))
            }
            Some(step) => Ok(Some(step.name())),
        }
    }
}
