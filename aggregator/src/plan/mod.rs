//! The part of a submitted job's fold that says what is still to run, and what runs where.
//!
//! Only a manager's decisions and the ends of units change it. So every reader agrees on when a
//! rank is tried again and when the job is over, whether or not a manager is alive.

mod asks;
mod endings;

use std::collections::{BTreeMap, BTreeSet};

use roaring::RoaringBitmap;
use serde::{Deserialize, Serialize};
use xjob_schemas::{
    Ask, Attempt, Body, Driven, Exit, Fate, JobSubmitted, Message, Nanos, Obstacle, Part,
    Placement, Rank, Slot, UnitId,
};

use crate::{Reason, State, Status};

/// Of a job that is no array, with all that was spawned in it.
pub(crate) const MOST_RANKS: u32 = 10_000;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Plan {
    pub spec: JobSubmitted,
    pub spawned: Vec<Part>,
    /// When it was submitted, or last rerun.
    pub queued: Nanos,
    /// When the log stored its submission, by the log's clock.
    pub stored: Nanos,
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
    pub held: bool,
    pub cancelled: bool,
    /// While the units that start together are placed.
    pub gang: Option<Gang>,
    /// The nodes on which a launch has failed.
    pub avoided: BTreeSet<String>,
    /// The nodes that it was moved away from, and when.
    pub left: BTreeMap<String, Nanos>,
    /// It has been placed nowhere since.
    pub is_moving: bool,
    /// A unit has started since it was queued.
    pub begun: bool,
    /// It has waited longer than its owner expected.
    pub overdue: bool,
    pub has_awaited_pilot: bool,
    /// The last word from a gateway: its cluster, the unit, and how that stands there.
    pub driven: Option<(String, UnitId, Driven)>,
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
    /// Likewise, those that have been evicted or could not be launched.
    moves: BTreeMap<Rank, u32>,
    /// How often it has been retried whole.
    restarts: u32,
    /// Of the last launch that failed, and why it did.
    misfire: Option<(Status, String)>,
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
    /// When it was placed, and for how long it may run.
    pub since: Nanos,
    pub time_limit: Option<Nanos>,
    pub unprepared: bool,
    /// A manager has told it to end, and when.
    pub leaving: Option<(Fate, Nanos)>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Gang {
    Preparing {
        since: Nanos,
        unprepared: u32,
    },
    Running,
    /// One unit has dropped out, and the others are to end. They have been `told` so.
    Breaking {
        committed: bool,
        moves: bool,
        told: bool,
        cause: String,
    },
}

impl Plan {
    pub(crate) fn new(spec: &JobSubmitted, time: Nanos, stored: Nanos) -> Self {
        let mut plan = Self { spec: spec.clone(), stored, ..Self::default() };
        plan.queue(false, time);
        plan.held = spec.manner.held;
        plan
    }

    fn queue(&mut self, only_unfinished: bool, time: Nanos) {
        self.pending = std::mem::take(&mut self.failed) | std::mem::take(&mut self.dropped);
        if !only_unfinished {
            // What was spawned will be spawned again.
            self.spawned.clear();
            self.pending.clear();
            self.pending.insert_range(0..self.first_ranks());
        }
        (self.queued, self.touched, self.released) = (time, time, self.spec.after.is_empty());
        (self.suspended, self.cancelled, self.begun) = (false, false, false);
        (self.obstacle, self.error, self.failure, self.pace) = (None, None, None, None);
        (self.held, self.gang, self.restarts, self.misfire) = (false, None, 0, None);
        self.retries.clear();
        self.moves.clear();
        self.avoided.clear();
        self.left.clear();
        (self.is_moving, self.overdue, self.driven) = (false, false, None);
        self.attempts_before = self.attempts;
    }

    /// Each with its ranks.
    pub fn parts(&self) -> impl Iterator<Item = (std::ops::Range<Rank>, &Part)> {
        [&self.spec.main].into_iter().chain(&self.spec.parts).chain(&self.spawned).scan(
            0,
            |next, part| {
                let first = std::mem::replace(next, *next + part.count);
                Some((first..*next, part))
            },
        )
    }

    pub fn ranks(&self) -> u32 {
        self.parts().map(|(_, part)| part.count).sum()
    }

    pub fn part_of(&self, rank: Rank) -> &Part {
        self.parts()
            .find(|(ranks, _)| ranks.contains(&rank))
            .map_or(&self.spec.main, |(_, part)| part)
    }

    /// How many it was submitted with. Those after them were spawned.
    pub fn first_ranks(&self) -> u32 {
        self.spec.parts.iter().fold(self.spec.main.count, |sum, part| sum + part.count)
    }

    /// Whether those start together.
    pub fn is_gang(&self) -> bool {
        self.spec.array.is_none() && self.first_ranks() > 1
    }

    /// Whether all of them wait, and so are to be placed and prepared as one.
    pub fn starts_whole(&self) -> bool {
        self.is_gang() && self.pending.contains_range(0..self.first_ranks())
    }

    /// Whether they also fail, move and are retried together.
    pub fn is_bound(&self) -> bool {
        self.is_gang() && !self.spec.manner.keep_going
    }

    /// Whether the batch system that last spoke of it still has a unit.
    pub fn is_driven(&self) -> bool {
        let has = |(cluster, ..): &(String, _, _)| {
            self.live.values().any(|placed| placed.node == *cluster)
        };
        self.driven.as_ref().is_some_and(has)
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
        let earlier = |attempts: &BTreeMap<Rank, u32>| attempts.get(&rank).copied().unwrap_or(0);
        self.attempts_before + earlier(&self.retries) + earlier(&self.moves) + 1
    }

    /// How it ended, if it has.
    pub(crate) fn ending(&self) -> Option<Status> {
        let done = Status { exit: Some(Exit::Code(0)), ..Status::plain(State::Done) };
        let exit = self.failure.and_then(|failure| failure.exit);
        let cancelled = Status { exit, ..Status::plain(State::Cancelled) };
        self.is_over()
            .then(|| if self.cancelled { cancelled } else { self.failure.unwrap_or(done) })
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
                self.has_awaited_pilot |= *obstacle == Obstacle::Pilot;
                self.obstacle = Some((*obstacle, detail.clone()))
            }
            Body::RuleAdded { rule_id, rule } => {
                _ = self.rules.insert(rule_id.clone(), Some(rule.clone()))
            }
            Body::RuleRemoved { rule_id } => _ = self.rules.insert(rule_id.clone(), None),
            Body::JobOverdue { .. } => self.overdue = true,
            Body::UnitDriven(driven) => {
                if let Some(placed) = self.live.get(unit) {
                    self.driven = Some((placed.node.clone(), *unit, driven.clone()));
                }
            }
            Body::UnitLeads {} => self.leader = *unit,
            Body::UnitsPlaced(placement) => self.place(placement, *time),
            Body::UnitPrepared {} => {
                let was_unprepared = self
                    .live
                    .get_mut(unit)
                    .is_some_and(|placed| std::mem::take(&mut placed.unprepared));
                if let Some(Gang::Preparing { unprepared, .. }) = &mut self.gang {
                    *unprepared -= u32::from(was_unprepared);
                }
            }
            Body::JobCommitted {} => self.commit(*time),
            Body::JobRecalled { cause } => self.recall(cause, *time),
            Body::JobAbandoned { obstacle, detail } => self.abandon(*obstacle, detail, *time),
            Body::UnitEvicted { cause, fate } => self.evict(*unit, cause, *fate, *time),
            Body::UnitRefused { cause, again, not_found } => {
                // As a shell has it.
                let status = Status::failed(
                    Reason::Exit,
                    Some(Exit::Code(if *not_found { 127 } else { 126 })),
                );
                self.refuse(*unit, cause, (!again).then_some(status), *time)
            }
            _ => {}
        }
    }

    fn place(&mut self, placement: &Placement, time: Nanos) {
        self.is_moving =
            self.is_moving && self.live.values().any(|placed| placed.leaving.is_some());
        if placement.leads {
            (self.first_unit, self.leader, self.led_until) = (self.next_unit, self.next_unit, time);
        }
        if placement.prepare && self.gang.is_none() {
            self.gang = Some(Gang::Preparing { since: time, unprepared: self.first_ranks() });
        }
        for &Attempt { unit, rank, number } in &placement.attempts {
            self.next_unit = self.next_unit.max(unit + 1);
            self.attempts = self.attempts.max(number);
            self.pending.remove(rank);
            let Placement { agent, order, slot, time_limit, prepare: unprepared, .. } = *placement;
            let node = placement.node.clone();
            self.live.insert(
                unit,
                Placed {
                    rank,
                    node,
                    agent,
                    order,
                    slot,
                    since: time,
                    time_limit,
                    unprepared,
                    leaving: None,
                },
            );
        }
        // An array goes on waiting for what it waited for, and need not be told again.
        self.obstacle.take_if(|_| self.pending.is_empty() || self.spec.array.is_none());
    }
}
