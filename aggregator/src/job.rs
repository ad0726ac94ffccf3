//! Folds the events stream into the state of one job.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use xjob_schemas::{
    Body, JobCreated, JobId, Message, Nanos, Tracking, UnitEnded, UnitId, UnitStarted, WriterId,
};

use crate::Sequence;

/// Raise it when [`JobState`] or its fold changes: stored snapshots are then made anew.
pub const SNAPSHOT_VERSION: u32 = 2;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct JobState {
    pub id: JobId,
    pub created: Nanos,
    /// `None` while only claims on the job are known.
    pub spec: Option<JobCreated>,
    pub units: BTreeMap<UnitId, UnitState>,
    /// Events that were not taken in, such as those of kinds that a later version added.
    pub skipped: u64,
    sequence: Sequence,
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
            units: BTreeMap::new(),
            skipped: 0,
            sequence: Sequence::default(),
        }
    }

    /// Takes in an event that the log stored at `stored`. False if it is a repeat.
    pub fn apply(&mut self, message: &Message, stored: Nanos) -> bool {
        // Each of these has a writer of its own, which is not worth remembering.
        if matches!(message.body, Body::Requested { .. } | Body::BufferTaken { .. }) {
            return true;
        }
        if !self.sequence.admit(message) {
            return false;
        }
        match &message.body {
            Body::JobCreated(spec) => self.create(spec, message.time),
            // Two supervisors can take one seat only while the log is away.
            Body::UnitStarted(_) if self.units.contains_key(&message.unit) => self.skipped += 1,
            Body::UnitStarted(spec) => {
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
        true
    }

    /// Ends a unit as lost, unless it has ended.
    pub fn lose(&mut self, unit: UnitId, report: UnitEnded) {
        if let Some(unit) = self.units.get_mut(&unit) {
            unit.ending.get_or_insert(Ending { lost: true, report });
        }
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
            if !spec.tags.contains(tag) {
                spec.tags.push(tag.clone());
            }
        }
    }
}
