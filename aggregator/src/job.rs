//! Folds the events stream into the state of one job.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use xjob_schemas::{
    Body, FIRST_STEP_UNIT, Firing, JobCreated, JobId, JobSubmitted, MANAGER, Message, Metric,
    Nanos, Right, Tracking, UnitEnded, UnitId, UnitStarted, WriterId, placed_unit, step_units,
};

use crate::{Plan, Sequence, Status, Usage};

/// Raise it when [`JobState`] or its fold changes: stored snapshots are then made anew.
pub const SNAPSHOT_VERSION: u32 = 9;
/// How many of an array's units that have ended are kept whole by [`JobState::compact`].
const ENDED_KEPT: usize = 32;
/// No supervisor comes near these. They bound what a user who writes in its place can make a state hold.
const MOST_TAGS: usize = 1024;
const MOST_CAVEATS: usize = 32;
const MOST_RULE_IDS: usize = 10_000;
const RULE_ID_BYTES: usize = 64;
const TEXT_BYTES: usize = 32 << 10;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct JobState {
    pub id: JobId,
    pub created: Nanos,
    /// `None` while only claims on the job are known.
    pub spec: Option<JobCreated>,
    /// The first user that an event names.
    pub owner: Option<String>,
    /// By `user:NAME` or `group:NAME`.
    pub grants: BTreeMap<String, Right>,
    pub units: BTreeMap<UnitId, UnitState>,
    /// Of a job that was submitted.
    pub plan: Option<Plan>,
    /// The sum of the units that [`Self::compact`] has taken out.
    pub retired: Option<Retired>,
    /// Events that were not taken in, such as those of kinds that a later version added.
    pub skipped: u64,
    /// How many events it has had, with repeats and without retention's; and when the log stored the last.
    pub events: u64,
    pub heard: Nanos,
    /// Its samples, output and files are gone.
    pub trimmed: bool,
    /// Samples that were stored before then may be.
    pub thinned: Option<Nanos>,
    sequence: Sequence,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Retired {
    pub usage: Usage,
    /// The sum of their lengths.
    pub wall: Nanos,
    /// Whether any was not tracked exactly.
    pub sampled: bool,
    pub lost_events: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct UnitState {
    /// The supervisor.
    pub writer: WriterId,
    pub started: Nanos,
    pub spec: UnitStarted,
    pub tracking: Tracking,
    /// Why processes or their costs may have been missed.
    pub caveats: Vec<String>,
    pub suspended: bool,
    /// By id, with those that have been removed.
    pub rules: BTreeMap<String, RuleState>,
    pub ending: Option<Ending>,
    /// When the log stored its last event, by the log's clock.
    pub heard: Nanos,
    /// Retention has removed some or all of its samples.
    pub trimmed: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Ending {
    pub lost: bool,
    pub report: UnitEnded,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct RuleState {
    pub text: String,
    pub firings: u64,
    pub removed: bool,
    /// Why its action last failed.
    pub failure: Option<String>,
}

impl UnitState {
    pub fn ended(&self) -> Option<Nanos> {
        Some(self.started.saturating_add(self.ending.as_ref()?.report.wall))
    }
}

impl JobState {
    pub fn new(id: JobId) -> Self {
        Self {
            id,
            created: 0,
            spec: None,
            owner: None,
            grants: BTreeMap::new(),
            units: BTreeMap::new(),
            plan: None,
            retired: None,
            skipped: 0,
            events: 0,
            heard: 0,
            trimmed: false,
            thinned: None,
            sequence: Sequence::default(),
        }
    }

    /// Takes in an event that the log stored at `stored`. False if it is a repeat, or a server's bookkeeping.
    pub fn apply(&mut self, message: &Message, stored: Nanos) -> bool {
        if message.is_of_retention() {
            return self.apply_retention(&message.body);
        }
        (self.events, self.heard) = (self.events + 1, stored);
        match &message.body {
            Body::JobOwned { owner }
            | Body::JobCreated(JobCreated { owner, .. })
            | Body::JobSubmitted(JobSubmitted { owner, .. }) => {
                _ = self.owner.get_or_insert_with(|| owner.clone())
            }
            Body::JobGranted { to, right: Some(right) } => {
                _ = self.grants.insert(to.clone(), *right)
            }
            Body::JobGranted { to, right: None } => _ = self.grants.remove(to),
            _ => {}
        }
        if let (Body::UnitDriven(_), Some(plan)) = (&message.body, &mut self.plan) {
            plan.apply(message);
        }
        // Each of these has a writer of its own, which is not worth remembering.
        if matches!(
            message.body,
            Body::Requested { .. }
                | Body::BufferTaken { .. }
                | Body::ParamSet { .. }
                | Body::UnitNoted(_)
                | Body::UnitSent { .. }
                | Body::UnitDriven(_)
                | Body::UnitStaged(_)
                | Body::JobOwned { .. }
                | Body::JobGranted { .. }
        ) {
            return !matches!(message.body, Body::JobOwned { .. });
        }
        if self.has_retired(message) || !self.sequence.admit(message) {
            return false;
        }
        if self.has_room_for(message) {
            self.apply_to_units(message, stored);
            self.apply_to_plan(message, stored);
            self.lose_steps(placed_unit(message.unit));
        } else {
            self.skipped += 1;
        }
        true
    }

    /// What was decided before the job's latest events does not hold. A reader that has had fewer has missed some.
    fn apply_retention(&mut self, body: &Body) -> bool {
        let before = match *body {
            Body::JobForgotten { events } if self.events <= events => {
                *self = Self::new(self.id);
                return true;
            }
            Body::JobTrimmed { events } if self.events <= events => {
                self.trimmed = true;
                Nanos::MAX
            }
            Body::JobThinned { before } => *self.thinned.insert(before),
            _ => return false,
        };
        self.units.values_mut().for_each(|unit| unit.trimmed |= unit.started < before);
        true
    }

    fn has_room_for(&self, message: &Message) -> bool {
        let unit = self.units.get(&message.unit);
        let (id, text) = match &message.body {
            Body::TrackingDegraded { reason, .. } => {
                return reason.len() <= TEXT_BYTES
                    && unit.is_none_or(|unit| unit.caveats.len() < MOST_CAVEATS);
            }
            Body::RuleAdded { rule_id, rule: text }
            | Body::ActionDone { rule_id, detail: text, .. } => (rule_id, text),
            Body::RuleRemoved { rule_id } | Body::RuleFired(Firing { rule_id, .. }) => {
                (rule_id, rule_id)
            }
            _ => return true,
        };
        let known = unit
            .map_or(0, |unit| unit.rules.len())
            .max(self.plan.as_ref().map_or(0, |plan| plan.rules.len()));
        id.len() <= RULE_ID_BYTES
            && text.len() <= TEXT_BYTES
            && (known < MOST_RULE_IDS || unit.is_some_and(|unit| unit.rules.contains_key(id)))
    }

    fn has_retired(&self, Message { unit, writer, body, .. }: &Message) -> bool {
        self.retired.is_some()
            && *writer != MANAGER
            && !matches!(body, Body::JobAsked { .. })
            && !self.units.contains_key(unit)
            && self.plan.as_ref().is_some_and(|plan| !plan.live.contains_key(&placed_unit(*unit)))
    }

    /// What a unit has had started does not outlive it.
    fn lose_steps(&mut self, starter: UnitId) {
        if self.plan.as_ref().is_some_and(|plan| !plan.live.contains_key(&starter)) {
            for (_, step) in self.units.range_mut(step_units(starter)) {
                step.ending.get_or_insert(Ending { lost: true, report: UnitEnded::default() });
            }
        }
    }

    fn apply_to_plan(&mut self, message: &Message, stored: Nanos) {
        let (unit, time) = (message.unit, message.time);
        if let (Body::JobSubmitted(spec), None) = (&message.body, &self.spec) {
            (self.plan, self.created) = (Some(Plan::new(spec, time, stored)), time);
        }
        let Some(plan) = &mut self.plan else { return };
        match &message.body {
            Body::UnitStarted(_) if plan.live.contains_key(&placed_unit(unit)) => plan.begin(),
            // Its node was given up before this reached the log.
            Body::UnitStarted(_) => self.lose(unit, UnitEnded::default()),
            Body::UnitEnded(report) => plan.end(unit, report, time),
            Body::UnitLost(_) => plan.settle(unit, Status::LOST, None, time),
            Body::JobSubmitted(_) | Body::JobAnswered { .. } => {
                plan.apply(message);
                self.spec = Some(JobCreated {
                    name: plan.spec.name.clone(),
                    owner: plan.spec.owner.clone(),
                    tags: plan.spec.tags.clone(),
                    units: Some(plan.ranks()),
                });
            }
            _ => plan.apply(message),
        }
    }

    /// Keeps an array's state small, however many tasks it has had. Its status stays the same.
    pub fn compact(&mut self) {
        let Some(plan) = self.plan.as_ref().filter(|plan| plan.spec.array.is_some()) else {
            return;
        };
        if self.units.len() <= plan.live.len() + 2 * ENDED_KEPT {
            return;
        }
        let (mut usages, mut sampled, mut lost_events, mut walls) = match self.retired.take() {
            Some(before) => (vec![before.usage], before.sampled, before.lost_events, before.wall),
            None => (Vec::new(), false, 0, 0),
        };
        let surplus = self.units.len() - plan.live.len() - ENDED_KEPT;
        let is_over = |&id: &UnitId, unit: &mut UnitState| {
            unit.ending.is_some() && !plan.live.contains_key(&placed_unit(id))
        };
        for (_, unit) in self.units.extract_if(.., is_over).take(surplus) {
            self.sequence.forget(unit.writer);
            let Some(Ending { report, .. }) = unit.ending else { continue };
            sampled |= unit.tracking == Tracking::Sampled;
            lost_events += report.dropped_messages
                + report.totals.get(Metric::LOST_EVENTS).unwrap_or(0) as u64;
            let UnitEnded { wall, totals, programs, metrics, refused, .. } = report;
            let (from, to) = (unit.started, unit.started.saturating_add(wall));
            walls = walls.saturating_add(if unit.spec.step.is_some() { 0 } else { wall });
            usages.push(Usage { from, to, totals, programs, metrics, refused });
        }
        self.retired =
            Some(Retired { usage: Usage::of_tasks(&usages), wall: walls, sampled, lost_events });
    }

    /// How many decisions managers have made about it.
    pub fn decisions(&self) -> u64 {
        self.sequence.highest(MANAGER)
    }

    fn apply_to_units(&mut self, message: &Message, stored: Nanos) {
        match &message.body {
            Body::JobCreated(spec) => self.create(spec, message.time),
            // Two supervisors can take one seat only while the log is away.
            Body::UnitStarted(_) if self.units.contains_key(&message.unit) => self.skipped += 1,
            Body::UnitStarted(spec) => {
                self.trimmed = false;
                self.units.insert(
                    message.unit,
                    UnitState {
                        writer: message.writer,
                        started: message.time,
                        spec: spec.clone(),
                        tracking: spec.tracking,
                        caveats: Vec::new(),
                        suspended: false,
                        rules: BTreeMap::new(),
                        ending: None,
                        heard: stored,
                        trimmed: false,
                    },
                );
            }
            Body::UnitLost(report) => self.lose(message.unit, report.clone()),
            Body::Unknown(_) => self.skipped += 1,
            body => {
                if let Some(unit) =
                    self.units.get_mut(&message.unit).filter(|unit| unit.writer == message.writer)
                {
                    unit.heard = stored;
                    match body {
                        Body::TrackingDegraded { reason, sampled } => {
                            unit.caveats.push(reason.clone());
                            if *sampled {
                                unit.tracking = Tracking::Sampled;
                            }
                        }
                        Body::UnitSuspended {} => unit.suspended = true,
                        Body::UnitResumed {} => unit.suspended = false,
                        Body::IntervalChanged { interval } => unit.spec.interval = *interval,
                        Body::RuleAdded { rule_id, rule } => {
                            let state = unit.rules.entry(rule_id.clone()).or_default();
                            (state.text, state.removed) = (rule.clone(), false);
                        }
                        Body::RuleRemoved { rule_id } => {
                            unit.rules.entry(rule_id.clone()).or_default().removed = true
                        }
                        Body::RuleFired(firing) => {
                            unit.rules.entry(firing.rule_id.clone()).or_default().firings =
                                firing.number
                        }
                        Body::ActionDone { rule_id, ok: false, detail, .. } => {
                            unit.rules.entry(rule_id.clone()).or_default().failure =
                                Some(detail.clone())
                        }
                        // After a loss the late totals are worth having, but the unit stays lost.
                        Body::UnitEnded(report) => {
                            let lost = unit.ending.as_ref().is_some_and(|ending| ending.lost);
                            unit.ending = Some(Ending { lost, report: report.clone() });
                        }
                        _ => {}
                    }
                }
            }
        }
    }

    /// Ends a unit as lost, unless it has ended.
    pub fn lose(&mut self, unit: UnitId, report: UnitEnded) {
        if let Some(unit) = self.units.get_mut(&unit) {
            unit.ending.get_or_insert(Ending { lost: true, report });
        }
    }

    /// The node whose agent or gateway takes requests to the unit.
    pub fn node_of(&self, unit: UnitId) -> Option<&str> {
        Some(&self.units.get(&placed_unit(unit)).filter(|_| self.plan.is_some())?.spec.node)
    }

    /// Without the tasks that they have had `srun` start.
    pub fn placed_units(&self) -> impl Iterator<Item = (UnitId, &UnitState)> {
        self.units.range(..FIRST_STEP_UNIT).map(|(&id, unit)| (id, unit))
    }

    /// The units that have not ended.
    pub fn live_units(&self) -> impl Iterator<Item = (UnitId, &UnitState)> {
        self.units.iter().filter(|(_, unit)| unit.ending.is_none()).map(|(&id, unit)| (id, unit))
    }

    /// By id, with their firings in all units. One counts as removed if no unit has it.
    pub fn rules(&self) -> BTreeMap<&str, RuleState> {
        let mut all = BTreeMap::<&str, RuleState>::new();
        for (id, rule) in self.units.values().flat_map(|unit| &unit.rules) {
            let sum = all.entry(id).or_insert_with(|| RuleState { firings: 0, ..rule.clone() });
            (sum.firings, sum.removed) = (sum.firings + rule.firings, sum.removed && rule.removed);
            sum.failure = sum.failure.take().or(rule.failure.clone());
        }
        all
    }

    /// Events that writers numbered and the log does not have.
    pub fn missing_events(&self) -> u64 {
        self.sequence.missing()
    }

    fn create(&mut self, joined: &JobCreated, time: Nanos) {
        let spec = self.spec.get_or_insert_with(|| {
            self.created = time;
            JobCreated { tags: Vec::new(), ..joined.clone() }
        });
        spec.units = spec.units.or(joined.units);
        for tag in &joined.tags {
            if spec.tags.len() < MOST_TAGS && !spec.tags.contains(tag) {
                spec.tags.push(tag.clone());
            }
        }
    }
}
