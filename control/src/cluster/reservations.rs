//! Folds the reservations, and what is asked about them.

use std::collections::{BTreeMap, BTreeSet, HashSet, VecDeque};

use serde::{Deserialize, Serialize};
use xjob_aggregator::Plan;
use xjob_schemas::{
    Amount, Booking, Fate, JobId, Nanos, Reservation, ReservationAsk, ReservationDecided,
};

use super::{Claim, Cluster, Doom};

/// So that an ask which is in the log twice is answered once.
const ASKS_KEPT: usize = 4096;

#[derive(Default, Serialize, Deserialize)]
pub struct Reservations {
    pub open: BTreeMap<JobId, Reservation>,
    /// Not answered yet, the oldest first, with when each was stored.
    pub(crate) asks: VecDeque<(u64, JobId, ReservationAsk, Nanos)>,
    asked: VecDeque<u64>,
    /// The number of the last decision.
    pub(crate) decisions: u64,
}

/// Of all its nodes.
pub(crate) fn total(reservation: &Reservation) -> Amount {
    let mut sum = Amount::default();
    reservation.shares.iter().for_each(|(_, share)| sum.add(share, 1));
    sum
}

impl Reservations {
    pub(super) fn ask(&mut self, id: u64, reservation: JobId, ask: &ReservationAsk, stored: Nanos) {
        if !self.asked.contains(&id) {
            self.asked.truncate(ASKS_KEPT);
            self.asked.push_front(id);
            self.asks.push_back((id, reservation, ask.clone(), stored));
        }
    }

    pub(super) fn has_work(&self) -> bool {
        !self.asks.is_empty()
            || self.open.values().any(|open| open.of_job || !open.begun || open.until.is_some())
    }

    pub(crate) fn of(&self, user: &str) -> impl Iterator<Item = (JobId, &Reservation)> {
        self.open
            .iter()
            .filter(move |(_, open)| open.booking.owner == user)
            .map(|(&id, open)| (id, open))
    }
}

impl Cluster {
    pub(super) fn apply_to_reservation(&mut self, seq: u64, decided: &ReservationDecided) {
        let (id, all) = (decided.reservation, &mut self.reservations);
        if seq <= all.decisions {
            return;
        }
        all.decisions = seq;
        all.asks.retain(|(ask, ..)| Some(*ask) != decided.ask);
        if decided.refusal.is_some() {
            return;
        }
        let (old, new) = (all.open.remove(&id), &decided.state);
        all.open.extend(new.clone().map(|new| (id, new)));
        let mut names = BTreeSet::new();
        for (reservation, sign) in old.iter().zip([-1]).chain(new.iter().zip([1])) {
            let Reservation { from, until, of_job, begun, .. } = *reservation;
            let account = self.accounts.at(&reservation.booking.owner, self.time);
            account.halves += if begun { sign * 2 * total(reservation).cpus } else { 0 };
            for (name, share) in &reservation.shares {
                let Some(node) = self.nodes.get_mut(name) else { continue };
                names.insert(name);
                node.claims.remove(&id);
                let claim = Claim {
                    share: share.clone(),
                    from,
                    until: until.unwrap_or(Nanos::MAX),
                    of_job,
                };
                node.claims.extend((sign > 0).then_some((id, claim)));
            }
        }
        let begins =
            new.as_ref().is_some_and(|new| new.begun) && old.as_ref().is_some_and(|old| !old.begun);
        for name in names {
            self.review_node(name);
            if decided.evict {
                self.doom_dropped(name, id, decided.ask.is_none());
            } else if begins {
                self.doom_obstacles(name, id);
            }
        }
    }

    fn doom_dropped(&mut self, name: &str, id: JobId, has_expired: bool) {
        let Some(node) = self.nodes.get(name).filter(|node| !node.claims.contains_key(&id)) else {
            return;
        };
        let mut doomed = Vec::new();
        for (&job, hold) in node.holds.iter().filter(|(_, hold)| hold.reservation == id) {
            let Some(plan) = self.job(job).and_then(|job| job.plan.as_ref()) else { continue };
            for (&unit, placed) in
                hold.units.keys().filter_map(|unit| plan.live.get_key_value(unit))
            {
                let fate = match placed.rank < plan.first_ranks() {
                    _ if has_expired => Fate::Timeout,
                    true => Fate::Again,
                    false => Fate::Done,
                };
                doomed.push(((job, unit), Doom::Dropped(fate)));
            }
        }
        self.doomed.extend(doomed);
    }

    /// As few as will do, and first those that nobody had counted on: they are overdue, have outlived their own
    /// reservation or have spawned. Interactive jobs have CPUs of their own.
    fn doom_obstacles(&mut self, name: &str, id: JobId) {
        let Some((node, claim)) =
            self.nodes.get(name).and_then(|node| Some((node, node.claims.get(&id)?)))
        else {
            return;
        };
        let is_on =
            |id: &JobId| node.claims.get(id).is_some_and(|other| other.is_on_at(claim.from));
        let mut doomed = Vec::new();
        for interactive in [false, true] {
            let mut short = claim.share.clone();
            short.add(&node.capacity, -1);
            node.claims
                .iter()
                .filter(|(other, _)| **other != id && is_on(other))
                .for_each(|(_, other)| short.add(&other.share, 1));
            let outside = node
                .holds
                .iter()
                .filter(|(_, hold)| !is_on(&hold.reservation) && hold.interactive == interactive);
            let mut outside: Vec<_> = outside
                .filter_map(|(&job, hold)| Some((job, hold, self.job(job)?.plan.as_ref()?)))
                .collect();
            outside.iter().for_each(|(_, hold, _)| short.add(&hold.amount, 1));
            outside.sort_by_key(|&(job, hold, plan)| {
                (
                    hold.until > claim.from && hold.reservation == job,
                    plan.spawned.is_empty(),
                    -hold.since,
                )
            });
            for (job, hold, plan) in outside {
                let mut relief = short.clone();
                relief.merge(&hold.amount, i64::min);
                relief.merge(&claim.share, i64::min);
                if !Amount::default().covers(&relief) {
                    let is_staying = |unit: &&_| {
                        plan.live.get(unit).is_some_and(|placed| placed.leaving.is_none())
                    };
                    doomed.extend(hold.units.keys().filter(is_staying).map(|&unit| (job, unit)));
                    short.add(&hold.amount, -1);
                }
            }
        }
        doomed.into_iter().for_each(|unit| _ = self.doomed.entry(unit).or_insert(Doom::InTheWay));
    }

    /// What a job that runs outside of any reservation has, as one.
    pub fn own_reservation(&self, id: JobId, plan: &Plan) -> Reservation {
        let (mut seen, main) = (HashSet::new(), &plan.spec.main);
        let names = plan.live.values().map(|placed| &placed.node).filter(|name| seen.insert(*name));
        let holds: Vec<_> =
            names.filter_map(|name| Some((name, self.nodes.get(name)?.holds.get(&id)?))).collect();
        let booking = Booking {
            name: None,
            owner: plan.spec.owner.clone(),
            exclusive: false,
            cpus: main.demand.cpus * main.per_node.unwrap_or(1),
            memory_bytes: main
                .demand
                .memory_bytes
                .map(|bytes| bytes * i64::from(main.per_node.unwrap_or(1))),
            wants: main.wants.clone(),
        };
        Reservation {
            booking,
            of_job: true,
            from: holds.iter().map(|(_, hold)| hold.since).min().unwrap_or(self.time),
            until: holds
                .iter()
                .map(|(_, hold)| hold.until)
                .max()
                .filter(|&until| until < Nanos::MAX),
            begun: true,
            shares: holds
                .into_iter()
                .map(|(name, hold)| (name.clone(), hold.amount.clone()))
                .collect(),
        }
    }
}
