//! What becomes of a rank when its unit ends, is refused or is evicted; and of the gang around it.

use xjob_schemas::{Fate, Nanos, Obstacle, UnitEnded, UnitId};

use super::{Gang, Placed, Plan};
use crate::{Reason, State, Status};

/// After its launch has failed on so many nodes, and as many as it needs, a job is tried on no more.
const MOST_AVOIDED: usize = 10;
const MOST_LEFT: usize = 1000;
const CAUSE_BYTES: usize = 1024;

impl Plan {
    fn is_uncommitted(&self) -> bool {
        matches!(self.gang, Some(Gang::Preparing { .. } | Gang::Breaking { committed: false, .. }))
    }

    /// Whether a failure to launch may be the node's fault.
    fn could_go_elsewhere(&self, placed: &Placed) -> bool {
        placed.rank < self.first_ranks() && (!self.is_gang() || self.is_uncommitted())
    }

    /// Why its last launch failed, if it is being tried on other nodes.
    pub fn misfire(&self) -> Option<&str> {
        self.misfire.as_ref().map(|(_, cause)| cause.as_str())
    }

    pub fn has_tried_enough(&self) -> bool {
        self.spec.array.is_none()
            && self.avoided.len()
                >= MOST_AVOIDED + if self.is_gang() { self.first_ranks() as usize } else { 0 }
    }

    pub(crate) fn begin(&mut self) {
        self.begun = true;
        self.misfire.take_if(|_| self.spec.array.is_none());
    }

    /// With no cost in retries.
    fn put_back(&mut self, unit: UnitId, cause: &str, time: Nanos) {
        let Some(Placed { rank, node, .. }) = self.live.remove(&unit) else { return };
        if self.cancelled { &mut self.dropped } else { &mut self.pending }.insert(rank);
        (self.pace, self.touched) = (None, time);
        self.led_until = if unit == self.leader { time } else { self.led_until };
        if let Some(Gang::Preparing { .. }) = self.gang {
            let cause = format!("rank {rank} was not prepared on {node}: {}", short(cause));
            self.gang = Some(Gang::Breaking { committed: false, moves: false, told: false, cause });
        }
        self.regroup();
    }

    fn misfired(&mut self, unit: UnitId, status: Status, cause: &str, time: Nanos) {
        self.avoided.extend(self.live.get(&unit).map(|placed| placed.node.clone()));
        self.misfire = Some((status, short(cause).into()));
        self.put_back(unit, cause, time);
    }

    /// With no `failure` it is only given back.
    pub(super) fn refuse(
        &mut self,
        unit: UnitId,
        cause: &str,
        failure: Option<Status>,
        time: Nanos,
    ) {
        let Some(placed) = self.live.get(&unit) else { return };
        match failure {
            None if self.gang == Some(Gang::Running) && placed.rank < self.first_ranks() => {
                self.settle(unit, Status::LOST, None, time)
            }
            None => self.put_back(unit, cause, time),
            Some(status) if self.could_go_elsewhere(placed) => {
                self.misfired(unit, status, cause, time)
            }
            Some(status) => {
                self.error = Some(short(cause).into());
                self.settle(unit, status, None, time);
            }
        }
    }

    pub(crate) fn end(&mut self, unit: UnitId, report: &UnitEnded, time: Nanos) {
        let Some(placed) = self.live.get(&unit) else { return };
        let (rank, status) = (placed.rank, Status::after(report));
        let fate = placed.leaving.filter(|_| status.state == State::Cancelled && !self.cancelled);
        let status = match (fate, &report.error) {
            (Some((Fate::Again | Fate::Elsewhere, _)), _)
                if self.gang.is_none() || rank >= self.first_ranks() =>
            {
                *self.moves.entry(rank).or_default() += 1;
                self.left.get_mut(&placed.node).into_iter().for_each(|left| *left = time);
                return self.put_back(unit, "it was evicted", time);
            }
            (Some((Fate::Done, _)), _) => Status::plain(State::Done),
            (Some((Fate::Timeout, _)), _) => Status::failed(Reason::Timeout, status.exit),
            // Each task of an array may have another program.
            (None, Some(cause)) if self.spec.array.is_none() && self.could_go_elsewhere(placed) => {
                return self.misfired(unit, status, cause, time);
            }
            _ => status,
        };
        self.settle(unit, status, Some(report.wall), time);
    }

    /// Only the first word on an attempt counts.
    pub(crate) fn settle(
        &mut self,
        unit: UnitId,
        status: Status,
        wall: Option<Nanos>,
        time: Nanos,
    ) {
        if self.is_uncommitted() {
            return self.put_back(unit, "it was lost", time);
        }
        let Some(Placed { rank, .. }) = self.live.remove(&unit) else { return };
        self.touched = time;
        self.led_until = if unit == self.leader { time } else { self.led_until };
        self.pace = wall.map(|wall| self.pace.map_or(wall, |pace| pace - pace / 4 + wall / 4));
        let is_bound = self.gang.is_some() && rank < self.first_ranks();
        let allowed = if is_bound { 0 } else { self.part_of(rank).demand.retries };
        let used = self.retries.remove(&rank).unwrap_or(0);
        match status.state {
            State::Failed if used < allowed && !self.cancelled => {
                self.retries.insert(rank, used + 1);
                self.pending.insert(rank);
            }
            State::Done => _ = self.moves.remove(&rank),
            state => {
                if state == State::Failed { &mut self.failed } else { &mut self.dropped }
                    .insert(rank);
                self.moves.remove(&rank);
                self.failure.get_or_insert(status);
                if is_bound && self.gang == Some(Gang::Running) {
                    let cause = format!(
                        "rank {rank} {}",
                        if state == State::Failed { "failed" } else { "was cancelled" }
                    );
                    self.gang = Some(Gang::Breaking {
                        committed: true,
                        moves: false,
                        told: self.cancelled,
                        cause,
                    });
                }
            }
        }
        self.regroup();
    }

    /// Once a gang has no unit left, it is queued again whole or is over.
    fn regroup(&mut self) {
        if !self.live.is_empty() {
            return;
        }
        // Until a manager has told them, more of its units may still be written out.
        let is_settled = |gang: &mut Gang| {
            !matches!(
                gang,
                Gang::Preparing { .. } | Gang::Breaking { committed: false, told: false, .. }
            )
        };
        let Some(Gang::Breaking { committed: true, moves, .. }) = self.gang.take_if(is_settled)
        else {
            return;
        };
        let has_failed = self.failure.is_some_and(|failure| failure.state == State::Failed);
        let is_retried = !moves && has_failed && self.restarts < self.spec.main.demand.retries;
        let is_unfinished = self.failure.is_some() || !self.pending.is_empty();
        self.dropped |= std::mem::take(&mut self.pending);
        if !self.cancelled && (is_retried || (moves && is_unfinished)) {
            self.restarts += u32::from(is_retried);
            (self.failure, self.error, self.attempts_before) = (None, None, self.attempts);
            (self.failed, self.dropped) = Default::default();
            (self.retries, self.moves, self.spawned) = Default::default();
            self.pending.insert_range(0..self.first_ranks());
        }
    }

    pub(super) fn commit(&mut self, time: Nanos) {
        self.touched = time;
        match &mut self.gang {
            Some(Gang::Preparing { .. } | Gang::Breaking { .. }) if self.spec.manner.keep_going => {
                self.gang = None
            }
            Some(Gang::Preparing { .. }) => self.gang = Some(Gang::Running),
            // One dropped out after the manager had looked, and the others may have begun.
            Some(Gang::Breaking { committed, .. }) => {
                *committed = true;
                self.failure.get_or_insert(Status::LOST);
                self.regroup();
            }
            _ => {}
        }
    }

    pub(super) fn recall(&mut self, cause: &str, time: Nanos) {
        self.touched = time;
        match &mut self.gang {
            Some(Gang::Breaking { told, .. }) => *told = true,
            Some(Gang::Preparing { .. }) => {
                let late = self.live.values().filter(|placed| placed.unprepared);
                self.avoided.extend(late.map(|placed| placed.node.clone()));
                self.misfire = Some((Status::failed(Reason::Nodes, None), cause.into()));
                self.gang = Some(Gang::Breaking {
                    committed: false,
                    moves: false,
                    told: true,
                    cause: cause.into(),
                });
            }
            _ => {}
        }
        self.regroup();
    }

    pub(super) fn evict(&mut self, unit: UnitId, cause: &str, fate: Fate, time: Nanos) {
        let Some(placed) = self.live.get_mut(&unit) else { return };
        (placed.leaving, self.touched) = (Some((fate, time)), time);
        let (rank, node) = (placed.rank, placed.node.clone());
        if fate == Fate::Elsewhere {
            if self.left.len() == MOST_LEFT {
                self.left.pop_first();
            }
            self.left.insert(node, time);
            self.is_moving = true;
        }
        match fate {
            Fate::Timeout => self.error = Some(cause.into()),
            Fate::Again | Fate::Elsewhere
                if self.gang == Some(Gang::Running) && rank < self.first_ranks() =>
            {
                self.gang = Some(Gang::Breaking {
                    committed: true,
                    moves: true,
                    told: true,
                    cause: cause.into(),
                });
            }
            _ => {}
        }
    }

    pub(super) fn abandon(&mut self, obstacle: Obstacle, detail: &str, time: Nanos) {
        (self.obstacle, self.touched) = (None, time);
        self.avoided.clear();
        match self.misfire.take().filter(|_| obstacle == Obstacle::Nodes) {
            Some(_) if self.restarts < self.spec.main.demand.retries => {
                (self.restarts, self.attempts_before) = (self.restarts + 1, self.attempts);
            }
            Some((status, cause)) => {
                self.failed |= std::mem::take(&mut self.pending);
                self.failure.get_or_insert(status);
                self.error = Some(cause);
            }
            None if self.pending.is_empty() => {}
            None => {
                self.dropped |= std::mem::take(&mut self.pending);
                self.failure.get_or_insert(Status::failed(obstacle.into(), None));
                self.error = Some(detail.into());
            }
        }
    }
}

/// A user's supervisor may have written it, and managers repeat it.
fn short(cause: &str) -> &str {
    &cause[..cause.floor_char_boundary(CAUSE_BYTES)]
}
