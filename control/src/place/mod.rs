//! Places the ranks of a job whose turn it is, or says why it cannot.

mod each;
mod launch;

use std::collections::HashMap;
use std::ops::Range;

use xjob_aggregator::{JobState, Plan};
use xjob_schemas::{Amount, Body, JobId, Nanos, Obstacle, Part, Rank, SECOND};

use crate::caps;
use crate::floor::{Floor, Seats, Seeker, Sight, is_driven_gang};
use crate::round::Round;
use launch::Guest;

/// With no node up, what cannot wait is put off for this long: a local agent may be starting.
pub(crate) const STARTING: Nanos = 3 * SECOND;
/// Whoever submitted an interactive job this long before the manager began to listen has given up.
const STALE: Nanos = 5 * SECOND;

/// After so many, a round looks no further among that user's jobs for the first in line.
const MOST_STARTLESS: u32 = 8;

pub(crate) enum Outcome {
    /// It needs nothing more of this round.
    Settled,
    Blocked(Obstacle, String),
    Undecided,
}

pub(crate) struct Placer<'a> {
    pub floor: Floor<'a>,
    allowance: i64,
    /// What this round has given each user outside of reservations, and how many more jobs it has started.
    given: HashMap<&'a str, (Amount, u32)>,
    /// A job further up the queue waits for resources.
    contended: bool,
    /// The job that they are kept for, and when it is to start.
    pub first: Option<(JobId, Nanos)>,
    /// How many of each user's jobs have turned out to have no start in sight.
    startless: HashMap<&'a str, u32>,
    pub is_undecided: bool,
}

struct Excess {
    detail: String,
    may_stay_home: bool,
}

/// Ranks of one part that wait.
pub(crate) struct Batch<'a> {
    pub part: &'a Part,
    pub ranks: Range<Rank>,
    pub seats: Seats<'a>,
}

impl<'a> Floor<'a> {
    /// Each list is placed whole, or unit by unit if it has one seat and no `group`.
    pub(crate) fn batches(&self, job: &JobState, plan: &'a Plan) -> Vec<Vec<Batch<'a>>> {
        let first_ranks = plan.first_ranks();
        let is_whole = plan.starts_whole();
        let (mut gang, mut lists) = (Vec::new(), Vec::new());
        for (ranks, part) in plan.parts() {
            let count = plan.pending.range_cardinality(ranks.clone()) as u32;
            if count == 0 {
                continue;
            }
            let mut seeker = self.seeker(job, plan, part);
            if is_whole && ranks.start < first_ranks {
                let is_spread = part.one_per_node && !is_driven_gang(plan);
                let group = is_spread.then_some(part.per_node.unwrap_or(1).max(1));
                let seats = Seats { seeker, count: count / group.unwrap_or(1), group };
                gang.push(Batch { part, ranks, seats });
            } else if part.one_per_node
                && part.per_node.is_none()
                && part.count > 1
                && !is_driven_gang(plan)
            {
                self.keep_apart(&mut seeker, plan, &ranks, count);
                lists.push(vec![Batch {
                    part,
                    ranks,
                    seats: Seats { seeker, count, group: Some(1) },
                }]);
            } else {
                seeker.present.retain(|_, _| part.demand.cpus == 0);
                lists.push(vec![Batch {
                    part,
                    ranks,
                    seats: Seats { seeker, count: 1, group: None },
                }]);
            }
        }
        if is_whole { vec![gang] } else { lists }
    }

    fn keep_apart(&self, seeker: &mut Seeker, plan: &Plan, ranks: &Range<Rank>, count: u32) {
        let siblings = plan.live.values().filter(|placed| ranks.contains(&placed.rank));
        seeker.barred.extend(siblings.filter_map(|placed| self.index(&placed.node)));
        // Units that share their job's CPUs stay on its nodes, if it has enough of them.
        let is_free = seeker.need.cpus == 0 && seeker.taste.wants.require.is_none();
        if is_free && seeker.present.len() >= seeker.barred.len() + count as usize {
            let is_away = |index: &usize| {
                !seeker.present.contains_key(index)
                    && !self.rooms[*index].node.claims.contains_key(&seeker.reservation)
            };
            seeker.barred.extend((0..self.rooms.len()).filter(is_away));
        }
    }
}

impl<'a> Placer<'a> {
    pub(crate) fn new(floor: Floor<'a>) -> Self {
        let allowance = floor.outlook.allowance as i64;
        Self {
            floor,
            allowance,
            given: HashMap::new(),
            contended: false,
            first: None,
            startless: HashMap::new(),
            is_undecided: false,
        }
    }

    /// In this round.
    pub(crate) fn taken_by(&self, user: &str) -> Amount {
        self.given.get(user).map(|(amount, _)| amount.clone()).unwrap_or_default()
    }

    /// For an interactive job, which gets free CPUs, or else shared ones, or fails. It waits only for a pilot.
    pub(crate) fn place_now(&mut self, job: &'a JobState, plan: &'a Plan, round: &mut Round) {
        let (is_new, floor) = (plan.next_unit == 0 && plan.obstacle.is_none(), &self.floor);
        let outcome = match () {
            _ if is_new && floor.outlook.listening - plan.stored > STALE => {
                Outcome::Blocked(Obstacle::Nodes, "no manager saw it in time".into())
            }
            _ if is_new
                && floor.now - plan.stored < STARTING
                && let seeker = floor.seeker(job, plan, &plan.spec.main)
                && !floor
                    .rooms
                    .iter()
                    .any(|room| room.up && seeker.strangeness(room).is_none())
                && !floor.rooms.iter().any(|room| {
                    room.up
                        && room.outpost().is_some_and(|own| {
                            crate::floor::awaits_pilot(plan, &plan.spec.main, own)
                        })
                }) =>
            {
                return;
            }
            _ => self.place(job, plan, round),
        };
        if let Outcome::Blocked(obstacle @ Obstacle::Pilot, detail) = outcome {
            if plan.obstacle.is_none() {
                round.about(job, 0, Body::JobWaiting { obstacle, detail });
            }
        } else if let Outcome::Blocked(obstacle, detail) = outcome {
            let detail = match detail.strip_prefix("it is in line for ") {
                Some(needs) => format!(
                    "it needs {needs}, and there is none free or that a batch job could share"
                ),
                None => detail,
            };
            round.about(job, 0, Body::JobAbandoned { obstacle, detail });
        }
    }

    pub(crate) fn place(
        &mut self,
        job: &'a JobState,
        plan: &'a Plan,
        round: &mut Round,
    ) -> Outcome {
        if let Some(id) = plan.spec.manner.reservation {
            match self
                .floor
                .cluster
                .reservations
                .open
                .get(&id)
                .filter(|own| own.booking.owner == plan.spec.owner)
            {
                Some(own) if own.from <= self.floor.now => {}
                Some(own) => {
                    return Outcome::Blocked(
                        Obstacle::Reservation,
                        format!("its reservation begins at {}", crate::moment(own.from)),
                    );
                }
                None if round.is_about(job.id) => return Outcome::Settled,
                None => {
                    let detail = format!("its reservation {id} is over");
                    round.about(
                        job,
                        0,
                        Body::JobAbandoned { obstacle: Obstacle::Reservation, detail },
                    );
                    return Outcome::Settled;
                }
            }
        }
        let (mut guest, mut outcome) = (Guest::new(job, plan), Outcome::Settled);
        // Its plan is about to change. It is not placed, but it keeps its place.
        let is_busy = round.is_about(job.id);
        for mut batches in self.floor.batches(job, plan) {
            self.floor.undecided = false;
            let own = match &mut batches[..] {
                _ if round.is_full() => Outcome::Settled,
                _ if is_busy => {
                    self.keep_if_first(job, plan, &seats_of(&batches));
                    Outcome::Settled
                }
                [batch] if batch.seats.count == 1 && batch.seats.group.is_none() => {
                    self.place_each(&mut guest, batch, round)
                }
                _ => self.place_together(&mut guest, batches, round),
            };
            self.is_undecided |= self.floor.undecided;
            outcome = if matches!(outcome, Outcome::Settled) { own } else { outcome };
        }
        outcome
    }

    fn place_together(
        &mut self,
        guest: &mut Guest<'a>,
        batches: Vec<Batch<'a>>,
        round: &mut Round,
    ) -> Outcome {
        let mut parts = seats_of(&batches);
        let excess = match self.over_limit(guest, &mut parts) {
            Some(Excess { detail, may_stay_home: false }) => {
                return Outcome::Blocked(Obstacle::Limit, detail);
            }
            excess => excess,
        };
        let mut rooms = self
            .floor
            .known_hindrance(&parts)
            .is_none()
            .then(|| self.floor.match_all(&parts))
            .flatten();
        if rooms.is_none() && guest.plan.spec.manner.interactive {
            parts.iter_mut().for_each(|seats| seats.seeker.sight = Sight::Borrowing);
            rooms = self.floor.match_all(&parts);
        }
        let Some(rooms) = rooms else { return self.blocked(guest, &parts, excess, round) };
        if let Some(outcome) = self.too_soon(guest) {
            return outcome;
        } else if !round.makes_room_for(parts.iter().map(|seats| seats.count * seats.units()).sum())
        {
            return Outcome::Settled;
        }
        guest.prepares = guest.plan.starts_whole();
        for (mut batch, rooms) in batches.into_iter().zip(rooms) {
            let rooms = rooms
                .into_iter()
                .flat_map(|room| std::iter::repeat_n(room, batch.seats.units() as usize));
            for (room, rank) in
                Vec::from_iter(rooms).into_iter().zip(guest.plan.pending.range(batch.ranks.clone()))
            {
                let slot = self.take(guest, &mut batch.seats.seeker, room);
                self.launch(guest, &batch, room, slot, [rank], round);
            }
        }
        Outcome::Settled
    }

    /// At its owner's limit, a job may still have units where they add nothing to what it is charged: these are then kept to that.
    fn over_limit(&self, guest: &Guest, parts: &mut [Seats]) -> Option<Excess> {
        let (cluster, owner) = (self.floor.cluster, &guest.plan.spec.owner);
        let (limits, account) =
            (cluster.accounts.limits_of(owner), cluster.accounts.users.get(owner)?);
        let (given, started) = self.given.get(owner.as_str()).cloned().unwrap_or_default();
        let too_many = limits
            .jobs
            .filter(|&most| !guest.has_units() && account.running.len() as u32 + started >= most);
        let too_long = || {
            parts
                .iter()
                .find_map(|seats| caps::too_long(owner, &limits, seats.seeker.taste.job.time_limit))
        };
        if let Some(detail) = too_long() {
            return Some(Excess { detail, may_stay_home: false });
        } else if let Some(most) = too_many {
            let detail = format!("at most {most} of {owner}'s jobs may run at once");
            let may_stay_home = self.floor.keep_to_pilots(&mut parts[0].seeker);
            return Some(Excess { detail, may_stay_home });
        } else if !caps::caps_amounts(&limits) || guest.plan.spec.manner.reservation.is_some() {
            return None;
        }
        let (until, mut more) =
            (parts.iter().map(|seats| seats.seeker.until).max()?, Amount::default());
        for seats in &*parts {
            more.add(
                &Amount { cpus: seats.seeker.need.cpus.max(1), ..seats.seeker.need.clone() },
                (seats.count * seats.units()).into(),
            );
        }
        let mut has = caps::reserved(cluster, owner, (self.floor.now, until), None);
        [&account.taken, &given].into_iter().for_each(|amount| has.add(amount, 1));
        let detail = caps::excess(owner, &limits, &has, &more)?;
        Some(Excess {
            detail,
            may_stay_home: parts.iter_mut().all(|Seats { seeker, .. }| {
                self.floor.keep_at_home(seeker) || self.floor.keep_to_pilots(seeker)
            }),
        })
    }

    fn too_soon(&self, guest: &Guest) -> Option<Outcome> {
        let rate = self.floor.outlook.options.start_rate;
        let detail = || format!("it is in line, and at most {rate} units start each second");
        (self.allowance < 1 && !guest.plan.spec.manner.interactive)
            .then(|| Outcome::Blocked(Obstacle::StartRate, detail()))
    }

    /// For units that found no room.
    fn blocked(
        &mut self,
        guest: &Guest<'a>,
        parts: &[Seats<'a>],
        excess: Option<Excess>,
        round: &mut Round,
    ) -> Outcome {
        if let Some(Excess { detail, .. }) = excess {
            return Outcome::Blocked(Obstacle::Limit, detail);
        }
        let Guest { job, plan, .. } = *guest;
        let Some((obstacle, detail)) =
            self.floor.known_hindrance(parts).or_else(|| self.floor.hindrance(parts))
        else {
            return Outcome::Undecided;
        };
        if obstacle == Obstacle::Resources && !plan.spec.manner.interactive {
            self.contended = true;
            self.keep_if_first(job, plan, parts);
        } else if obstacle != Obstacle::Resources && plan.misfire().is_some() && !guest.has_units()
        {
            // One that has been running can wait for its nodes to come back.
            let is_hopeless = |seats| {
                let census = self.floor.census(seats);
                !plan.begun
                    || plan.spec.array.is_none()
                    || (census.untried == 0 && census.suited > 0)
            };
            if parts.iter().any(is_hopeless) {
                round.about(job, 0, Body::JobAbandoned { obstacle: Obstacle::Nodes, detail });
                return Outcome::Settled;
            }
        }
        Outcome::Blocked(obstacle, detail)
    }

    /// A job that runs may itself have what its further units wait for.
    fn keep_if_first(&mut self, job: &JobState, plan: &'a Plan, parts: &[Seats<'a>]) {
        let can_keep = plan.spec.manner.reservation.is_none()
            && (plan.live.is_empty() || plan.spec.array.is_some());
        let tries = self.startless.entry(&plan.spec.owner).or_default();
        if self.first.is_none() && can_keep && *tries < MOST_STARTLESS && self.floor.may_backfill()
        {
            *tries += 1;
            self.first = self.floor.keep_for(parts).map(|start| (job.id, start));
        }
    }
}

pub(crate) fn seats_of<'a>(batches: &[Batch<'a>]) -> Vec<Seats<'a>> {
    batches.iter().map(|batch| batch.seats.clone()).collect()
}
