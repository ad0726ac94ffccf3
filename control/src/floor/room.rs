//! One node during a round: what it has free now, and what it will have.

use std::collections::BTreeMap;

use xjob_schemas::{Amount, JobId, Nanos, SECOND};

use crate::manager::Heard;
use crate::{Node, NodeAd};

/// To tell when the first job in line may start, a unit with no time limit is taken to last this much longer.
const UNKNOWN: Nanos = 300 * SECOND;

/// So is one that is this far past its limit, which is longer than it has between TERM and KILL: it must be suspended.
const OVERDUE: Nanos = 10 * SECOND;

pub(crate) struct Room<'a> {
    pub node: &'a Node,
    pub heard: Option<&'a Heard>,
    /// Also if it is drained: a job that is there may still add units that share its CPUs.
    pub up: bool,
    pub(super) site: u64,
    pub(super) is_unsized_pilot: bool,
    /// With what this round has placed, which is also in `fresh`.
    pub free: Amount,
    pub fresh: Vec<Stay>,
    pub(super) interactive_cpus: i64,
    pub(super) fresh_gpus: u64,
    /// When the first job in line is to start here, and what will be left beside it.
    pub kept: Option<(Nanos, Amount)>,
}

#[derive(Clone)]
pub(crate) struct Stay {
    pub amount: Amount,
    pub until: Nanos,
    pub reservation: JobId,
    pub interactive: bool,
}

/// How a room is looked at.
#[derive(Clone, Copy, PartialEq, Hash)]
pub(crate) enum Sight {
    /// A unit with no time limit never ends.
    Sure,
    /// It does, the oldest first.
    Hopeful,
    /// Batch jobs give up their CPUs.
    Borrowing,
    /// As if no job or reservation were there.
    Empty,
}

fn end_in(sight: Sight, now: Nanos, since: Nanos, until: Nanos) -> Nanos {
    match (sight, until) {
        (Sight::Hopeful, _) if until == Nanos::MAX || until < now - OVERDUE => {
            now + UNKNOWN - ((now - since) >> 20).min(UNKNOWN / 2)
        }
        // One that is overdue is still there.
        _ => until.max(now + 1),
    }
}

impl<'a> Room<'a> {
    pub(crate) fn new(node: &'a Node, heard: Option<&'a Heard>, up: bool) -> Self {
        let mut free = node.capacity.clone();
        free.add(&node.used, -1);
        let interactive_cpus = node.interactive_cpus;
        Self {
            node,
            heard,
            up,
            site: node.site,
            is_unsized_pilot: false,
            free,
            fresh: Vec::new(),
            interactive_cpus,
            fresh_gpus: 0,
            kept: None,
        }
    }

    pub(crate) fn is_usable(&self) -> bool {
        self.up && !self.node.drained
    }

    pub(crate) fn ad(&self) -> NodeAd<'_> {
        NodeAd {
            node: self.node,
            report: self.heard.and_then(|heard| heard.report.as_ref()),
            free: &self.free,
        }
    }

    /// Each with its end, its reservation, and whether it is interactive.
    pub(crate) fn stays(
        &self,
        now: Nanos,
        sight: Sight,
    ) -> impl Iterator<Item = (&Amount, Nanos, JobId, bool)> {
        let end = move |since, until| end_in(sight, now, since, until);
        let held = self.node.holds.values().map(move |hold| {
            (&hold.amount, end(hold.since, hold.until), hold.reservation, hold.interactive)
        });
        held.chain(self.fresh.iter().map(move |stay| {
            (&stay.amount, end(now, stay.until), stay.reservation, stay.interactive)
        }))
    }

    /// It cannot be hoped to have that much before then. This costs next to nothing.
    pub(super) fn not_before(&self, need: &Amount, now: Nanos) -> Nanos {
        let (until, oldest) = self.node.soonest;
        let endless =
            (oldest < Nanos::MAX).then(|| end_in(Sight::Hopeful, now, oldest, Nanos::MAX));
        let fresh = self.fresh.iter().map(|stay| end_in(Sight::Hopeful, now, now, stay.until));
        if self.free.covers(need) || !self.node.claims.is_empty() {
            now
        } else {
            fresh.chain(endless).fold(until, Nanos::min)
        }
    }

    /// The least that neither a job nor a reservation has at any time of the period. The reservation `but` counts as
    /// not there, with its jobs.
    pub(crate) fn spare(
        &self,
        (from, until): (Nanos, Nanos),
        now: Nanos,
        sight: Sight,
        but: Option<JobId>,
    ) -> Amount {
        let (mut free, mut changes) = (self.node.capacity.clone(), Vec::new());
        let mut take = |amount: &Amount, start: Nanos, end: Nanos| {
            if start < until && end > from.max(start) {
                free.add(amount, -i64::from(start <= from));
                // Without reservations a room only empties.
                let times = [(start, true), (end, false)]
                    .into_iter()
                    .filter(|_| !self.node.claims.is_empty());
                changes.extend(
                    times
                        .filter(|&(time, _)| time > from && time < until)
                        .map(|(time, takes)| (time, takes, amount.clone())),
                );
            }
        };
        let mut inside = BTreeMap::<JobId, Amount>::new();
        for (amount, end, reservation, interactive) in
            self.stays(now, sight).filter(|stay| Some(stay.2) != but)
        {
            match self.node.claims.get(&reservation).filter(|claim| claim.until > now) {
                Some(claim) => {
                    inside.entry(reservation).or_default().add(amount, i64::from(end > from));
                    take(amount, claim.until, if claim.of_job { end } else { claim.until });
                }
                None if sight == Sight::Borrowing && !interactive => {
                    take(&Amount { cpus: 0, ..amount.clone() }, now, end)
                }
                None => take(amount, now, end),
            }
        }
        for (id, claim) in self.node.claims.iter().filter(|(id, _)| Some(**id) != but) {
            let mut taken = inside.remove(id).unwrap_or_default();
            taken.merge(&claim.share, i64::max);
            take(&taken, claim.from, claim.until);
        }
        changes.sort_unstable_by_key(|&(time, takes, _)| (time, takes));
        let mut spare = free.clone();
        for (_, takes, amount) in changes {
            free.add(&amount, if takes { -1 } else { 1 });
            spare.merge(&free, i64::min);
        }
        spare
    }

    /// What a reservation that is on has left here.
    pub(crate) fn spare_inside(&self, id: JobId, now: Nanos, sight: Sight) -> Option<Amount> {
        let mut spare = self
            .node
            .claims
            .get(&id)
            .filter(|claim| sight == Sight::Empty || claim.is_on_at(now))?
            .share
            .clone();
        if sight == Sight::Empty {
            return Some(spare);
        }
        for (amount, .., interactive) in self.stays(now, sight).filter(|stay| stay.2 == id) {
            spare.add(amount, -1);
            spare.cpus += if sight == Sight::Borrowing && !interactive { amount.cpus } else { 0 };
        }
        // Others may be in its way still, but interactive ones only share CPUs.
        let cpus = match sight {
            Sight::Borrowing => self.node.capacity.cpus - self.interactive_cpus,
            _ => self.free.cpus + self.interactive_cpus,
        };
        spare.merge(&Amount { cpus, ..self.free.clone() }, i64::min);
        Some(spare)
    }

    /// Returns the bits of the GPUs that it gets.
    pub(crate) fn take(&mut self, stay: Stay) -> u64 {
        let mut gpus = 0;
        if stay.amount.gpus > 0 {
            let taken =
                self.node.holds.values().fold(self.fresh_gpus, |taken, hold| taken | hold.gpus);
            let bits =
                (0..self.node.capacity.gpus).map(|gpu| 1 << gpu).filter(|bit| taken & bit == 0);
            gpus = bits.take(stay.amount.gpus as usize).sum();
        }
        self.fresh_gpus |= gpus;
        self.free.add(&stay.amount, -1);
        self.interactive_cpus += if stay.interactive { stay.amount.cpus } else { 0 };
        let is_outside = !self.node.claims.contains_key(&stay.reservation);
        if let Some((_, beside)) =
            self.kept.as_mut().filter(|(start, _)| is_outside && stay.until > *start)
        {
            beside.add(&stay.amount, -1);
        }
        self.fresh.push(stay);
        gpus
    }
}
