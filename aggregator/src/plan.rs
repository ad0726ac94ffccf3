//! The part of a submitted job's fold that says what is still to run, and what runs where.
//!
//! Only a manager's decisions and the ends of units change it. So every reader agrees on when a
//! rank is tried again and when the job is over, whether or not a manager is alive.

use std::collections::BTreeMap;

use roaring::RoaringBitmap;
use serde::{Deserialize, Serialize};
use xjob_schemas::{
    Ask, Attempt, Body, Exit, JobSubmitted, Message, Nanos, Obstacle, Part, Rank, Slot, UnitId,
    Update,
};

use crate::{Reason, State, Status};

/// Of a job that is no array, with all that was spawned in it.
pub const MOST_RANKS: u32 = 10_000;
/// What a shell gives for a command that cannot be run.
const NOT_STARTED: Exit = Exit::Code(126);

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Plan {
    pub spec: JobSubmitted,
    pub spawned: Vec<Part>,
    /// When it was submitted, or last rerun.
    pub queued: Nanos,
    pub pending: RoaringBitmap,
    /// Placed, and not known to have ended.
    pub live: BTreeMap<UnitId, Placed>,
    pub failed: RoaringBitmap,
    /// Cancelled, or given up because of a dependency.
    pub dropped: RoaringBitmap,
    pub next_unit: UnitId,
    /// The first that was placed since it last had none.
    pub first_unit: UnitId,
    /// The unit that judges the rules of job scope, and when the last one that did ended.
    pub leader: UnitId,
    pub led_until: Nanos,
    /// By id: the text, or `None` if it was removed. Later units start with these.
    pub rules: BTreeMap<String, Option<String>>,
    /// It need not wait for other jobs any more.
    pub released: bool,
    pub suspended: bool,
    pub cancelled: bool,
    /// A unit has started since it was queued.
    pub begun: bool,
    pub obstacle: Option<(Obstacle, String)>,
    /// Why a unit could not be started, or the job was given up.
    pub error: Option<String>,
    /// Not answered yet, the oldest first.
    pub asks: Vec<(u64, Ask)>,
    /// The last that was answered, and why it was refused.
    pub answer: Option<(u64, Option<String>)>,
    /// About how long its units have been taking.
    pub pace: Option<Nanos>,
    /// When it last changed.
    pub touched: Nanos,
    /// The first that was not retried.
    failure: Option<Status>,
    /// Of the ranks that have been retried and are not finished.
    retries: BTreeMap<Rank, u32>,
    /// The highest attempt number before the last rerun, and of all.
    attempts_before: u32,
    attempts: u32,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Placed {
    pub rank: Rank,
    pub node: String,
    pub agent: u64,
    pub order: u64,
    pub slot: Slot,
}

impl Plan {
    pub(crate) fn new(spec: &JobSubmitted, time: Nanos) -> Self {
        let mut plan = Self { spec: spec.clone(), ..Self::default() };
        plan.queue(false, time);
        plan
    }

    fn queue(&mut self, only_unfinished: bool, time: Nanos) {
        self.pending = std::mem::take(&mut self.failed) | std::mem::take(&mut self.dropped);
        if !only_unfinished {
            // What was spawned will be spawned again.
            self.spawned.clear();
            self.pending.clear();
            self.pending.insert_range(0..self.spec.main.count);
        }
        (self.queued, self.touched, self.released) = (time, time, self.spec.after.is_empty());
        (self.suspended, self.cancelled, self.begun) = (false, false, false);
        (self.obstacle, self.error, self.failure, self.pace) = (None, None, None, None);
        self.retries.clear();
        self.attempts_before = self.attempts;
    }

    /// Each with its ranks.
    pub fn parts(&self) -> impl Iterator<Item = (std::ops::Range<Rank>, &Part)> {
        [&self.spec.main].into_iter().chain(&self.spawned).scan(0, |next, part| {
            let first = std::mem::replace(next, *next + part.count);
            Some((first..*next, part))
        })
    }

    pub fn ranks(&self) -> u32 {
        self.parts().map(|(_, part)| part.count).sum()
    }

    pub fn done(&self) -> u64 {
        let others = self.pending.len() + self.failed.len() + self.dropped.len();
        u64::from(self.ranks()).saturating_sub(others + self.live.len() as u64)
    }

    pub fn is_over(&self) -> bool {
        self.pending.is_empty() && self.live.is_empty()
    }

    /// The number of a pending rank's next attempt.
    pub fn attempt_number(&self, rank: Rank) -> u32 {
        self.attempts_before + self.retries.get(&rank).unwrap_or(&0) + 1
    }

    /// How it ended, if it has.
    pub(crate) fn ending(&self) -> Option<Status> {
        let done = Status { exit: Some(Exit::Code(0)), ..Status::plain(State::Done) };
        let exit = self.failure.and_then(|failure| failure.exit);
        let cancelled = Status { exit, ..Status::plain(State::Cancelled) };
        self.is_over()
            .then(|| if self.cancelled { cancelled } else { self.failure.unwrap_or(done) })
    }

    pub fn refusal(&self, ask: &Ask) -> Option<&'static str> {
        let is_array = self.spec.array.is_some();
        Some(match ask {
            Ask::Rerun { .. } if !self.is_over() => "it has not ended",
            Ask::Rerun { failed: true } if self.failed.is_empty() && self.dropped.is_empty() => {
                "nothing in it failed"
            }
            Ask::Rerun { .. } => return None,
            _ if self.is_over() => "it has ended",
            Ask::Cancel {} => return None,
            _ if self.cancelled => "it is being cancelled",
            Ask::Spawn(_) if is_array => "it is an array",
            Ask::Spawn(_) if self.live.is_empty() => "it is not running",
            Ask::Spawn(part) if self.ranks().saturating_add(part.count) > MOST_RANKS => {
                "it would have more than 10,000 units"
            }
            Ask::Update(Update { concurrency: Some(_), .. }) if !is_array => "it is no array",
            Ask::Update(Update { nodes: Some(_), .. }) if is_array => "it is an array",
            Ask::Update(Update { nodes: Some(_), .. })
                if self.pending.len() < self.ranks().into() || !self.spawned.is_empty() =>
            {
                "it has started"
            }
            Ask::Update(Update { cpus, memory_bytes, time_limit, .. })
                if self.pending.is_empty()
                    && (cpus.is_some() || memory_bytes.is_some() || time_limit.is_some()) =>
            {
                "it has started"
            }
            _ => return None,
        })
    }

    fn grant(&mut self, ask: Ask, time: Nanos) {
        match ask {
            Ask::Cancel {} => {
                self.cancelled = true;
                self.dropped |= std::mem::take(&mut self.pending);
            }
            Ask::Hold {} | Ask::Release {} | Ask::Migrate { .. } => {}
            Ask::Suspend {} => self.suspended = true,
            Ask::Resume {} => self.suspended = false,
            Ask::Rerun { failed } => self.queue(failed, time),
            Ask::Spawn(part) => {
                self.pending.insert_range(self.ranks()..self.ranks() + part.count);
                self.spawned.push(part);
            }
            Ask::Update(update) => {
                let JobSubmitted { name, tags, main, concurrency, .. } = &mut self.spec;
                update.name.into_iter().for_each(|new| *name = new);
                update.tags.into_iter().for_each(|new| *tags = new);
                *concurrency = update.concurrency.or(*concurrency);
                let demand = &mut main.demand;
                demand.cpus = update.cpus.unwrap_or(demand.cpus);
                demand.memory_bytes = update.memory_bytes.or(demand.memory_bytes);
                demand.time_limit = update.time_limit.or(demand.time_limit);
                demand.retries = update.retries.unwrap_or(demand.retries);
                if let Some(nodes) = update.nodes {
                    main.count = nodes;
                    self.pending = (0..nodes).collect();
                }
            }
        }
    }

    /// For the events that are about the plan alone.
    pub(crate) fn apply(&mut self, Message { unit, time, body, .. }: &Message) {
        match body {
            Body::JobAsked { id, ask } => self.asks.push((*id, ask.clone())),
            Body::JobAnswered { id, refusal } => {
                let Some(index) = self.asks.iter().position(|(asked, _)| asked == id) else {
                    return;
                };
                let (_, ask) = self.asks.remove(index);
                // Its last unit may have ended since the manager looked.
                let refusal = refusal.clone().or_else(|| self.refusal(&ask).map(String::from));
                if refusal.is_none() {
                    self.grant(ask, *time);
                    self.touched = *time;
                }
                self.answer = Some((*id, refusal));
            }
            Body::JobReleased { failure } => {
                (self.released, self.obstacle, self.touched) = (true, None, *time);
                if failure.is_some() {
                    self.dropped |= std::mem::take(&mut self.pending);
                    self.failure = Some(Status::failed(Reason::Dependency, None));
                    self.error.clone_from(failure);
                }
            }
            Body::JobWaiting { obstacle, detail } => {
                self.obstacle = Some((*obstacle, detail.clone()))
            }
            Body::RuleAdded { rule_id, rule } => {
                _ = self.rules.insert(rule_id.clone(), Some(rule.clone()))
            }
            Body::RuleRemoved { rule_id } => _ = self.rules.insert(rule_id.clone(), None),
            Body::UnitLeads {} => self.leader = *unit,
            Body::UnitsPlaced(placement) => {
                if placement.leads {
                    (self.first_unit, self.leader, self.led_until) =
                        (self.next_unit, self.next_unit, *time);
                }
                for &Attempt { unit, rank, number } in &placement.attempts {
                    self.next_unit = self.next_unit.max(unit + 1);
                    self.attempts = self.attempts.max(number);
                    self.pending.remove(rank);
                    let (node, agent) = (placement.node.clone(), placement.agent);
                    let (order, slot) = (placement.order, placement.slot);
                    self.live.insert(unit, Placed { rank, node, agent, order, slot });
                }
                // An array goes on waiting for what it waited for, and need not be told again.
                self.obstacle.take_if(|_| self.pending.is_empty() || self.spec.array.is_none());
            }
            Body::UnitRefused { again: true, .. } => {
                let ranks = if self.cancelled { &mut self.dropped } else { &mut self.pending };
                ranks.extend(self.live.remove(unit).map(|placed| placed.rank));
                (self.pace, self.touched) = (None, *time);
            }
            Body::UnitRefused { cause, .. } if self.live.contains_key(unit) => {
                self.error = Some(cause.clone());
                self.settle(*unit, Status::failed(Reason::Exit, Some(NOT_STARTED)), None, *time);
            }
            _ => {}
        }
    }

    /// Only the first word on an attempt counts.
    pub(crate) fn settle(
        &mut self,
        unit: UnitId,
        status: Status,
        wall: Option<Nanos>,
        time: Nanos,
    ) {
        let Some(Placed { rank, .. }) = self.live.remove(&unit) else { return };
        self.touched = time;
        self.led_until = if unit == self.leader { time } else { self.led_until };
        self.pace = wall.map(|wall| self.pace.map_or(wall, |pace| pace - pace / 4 + wall / 4));
        let allowed = self.parts().find(|(ranks, _)| ranks.contains(&rank));
        let allowed = allowed.map_or(0, |(_, part)| part.demand.retries);
        let used = self.retries.remove(&rank).unwrap_or(0);
        match status.state {
            State::Done => {}
            State::Failed if used < allowed && !self.cancelled => {
                self.retries.insert(rank, used + 1);
                self.pending.insert(rank);
            }
            state => {
                let ranks =
                    if state == State::Failed { &mut self.failed } else { &mut self.dropped };
                ranks.insert(rank);
                self.failure.get_or_insert(status);
            }
        }
    }
}
