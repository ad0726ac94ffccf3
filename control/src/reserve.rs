//! Grants, resizes and ends reservations.

use std::cmp::Reverse;
use std::collections::HashSet;

use xjob_aggregator::Plan;
use xjob_schemas::{
    Amount, Body, Booking, JobId, Nanos, Obstacle, Reservation, ReservationAsk, ReservationDecided,
    Resize,
};

use crate::ad::JobAd;
use crate::cluster::{need_of, total};
use crate::floor::{Floor, Seats, Sight, Taste};
use crate::place::{Placer, STARTING};
use crate::round::Round;
use crate::{Cluster, caps};

/// Whoever asked this long before the manager began to listen has given up.
const STALE: Nanos = 15 * xjob_schemas::SECOND;
/// So that it fits in a round.
const MOST_BYTES: usize = 400 << 10;
const MOST_OF_USER: usize = 100;
const MOST_IN_ALL: usize = 5000;
/// Of one, whose decisions list them all.
pub const MOST_RESERVED_NODES: u32 = 1000;

enum Refusal {
    Because(String),
    /// It is to be looked at again.
    Undecided,
}

impl<T: Into<String>> From<T> for Refusal {
    fn from(cause: T) -> Self {
        Self::Because(cause.into())
    }
}

fn require(holds: bool, cause: &str) -> Result<(), Refusal> {
    if holds { Ok(()) } else { Err(cause.into()) }
}

fn write(cluster: &Cluster, decided: ReservationDecided, round: &mut Round) {
    round.add(
        JobId::RESERVATIONS,
        0,
        cluster.reservations.decisions,
        Body::ReservationDecided(decided),
    );
}

/// Begins and ends those whose time it is. An answer in the same round would make these stale.
pub(crate) fn keep_time(cluster: &Cluster, now: Nanos, round: &mut Round) {
    let answered = round.decisions.iter().rev().find_map(|decision| match &decision.body {
        Body::ReservationDecided(decided) => Some(decided.reservation),
        _ => None,
    });
    for (&id, open) in cluster.reservations.open.iter().filter(|(id, _)| Some(**id) != answered) {
        let has_expired = open.until.is_some_and(|until| until <= now);
        let is_orphan = open.of_job
            && cluster.job(id).and_then(|job| job.plan.as_ref()).is_none_or(Plan::is_over);
        if (has_expired || is_orphan || (!open.begun && open.from <= now)) && !round.is_crammed() {
            let state =
                (!has_expired && !is_orphan).then(|| Reservation { begun: true, ..open.clone() });
            let evict = has_expired && !open.of_job;
            write(
                cluster,
                ReservationDecided { reservation: id, ask: None, refusal: None, state, evict },
                round,
            );
        }
    }
}

/// The oldest ask. It comes after the round's placements, and sees them.
pub(crate) fn answer(placer: &mut Placer, round: &mut Round) {
    let (cluster, floor) = (placer.floor.cluster, &mut placer.floor);
    let Some((ask_id, id, ask, stored)) =
        cluster.reservations.asks.front().filter(|_| !round.is_crammed())
    else {
        return;
    };
    // A job's own reservation is made of its holds, which this round may be adding to.
    if (floor.now - stored < STARTING && floor.rooms.iter().all(|room| !room.up))
        || (id.is_of_job() && round.is_about(*id))
    {
        return;
    }
    floor.rooms.iter_mut().for_each(|room| room.kept = None);
    floor.undecided = false;
    let decided = ReservationDecided {
        reservation: *id,
        ask: Some(*ask_id),
        refusal: None,
        state: None,
        evict: false,
    };
    let outcome = if floor.outlook.listening - stored < STALE {
        consider(placer, *id, ask)
    } else {
        Err("no manager saw it in time".into())
    };
    let decided = match outcome {
        Ok(state) => {
            let evict = matches!(
                ask,
                ReservationAsk::Shrink { evict: true, .. }
                    | ReservationAsk::Release { evict: true }
            );
            ReservationDecided { state, evict, ..decided }
        }
        Err(Refusal::Because(cause)) => ReservationDecided { refusal: Some(cause), ..decided },
        Err(Refusal::Undecided) => return placer.is_undecided = true,
    };
    write(cluster, decided, round);
}

fn consider<'a>(
    placer: &mut Placer<'a>,
    id: JobId,
    ask: &'a ReservationAsk,
) -> Result<Option<Reservation>, Refusal> {
    let (cluster, now) = (placer.floor.cluster, placer.floor.now);
    let old = cluster.reservations.open.get(&id);
    let plan =
        cluster.job(id).and_then(|job| job.plan.as_ref()).filter(|plan| !plan.live.is_empty());
    let (mut new, by, wants) = match (ask, old, plan) {
        (ReservationAsk::Create { booking, nodes, from, lasting }, None, None) => {
            let limits = cluster.accounts.limits_of(&booking.owner);
            let (from, lasting) =
                (from.unwrap_or(now).max(now), lasting.or(limits.default_time).or(limits.time));
            let memory_bytes = booking.memory_bytes.or(limits
                .default_memory_bytes
                .filter(|_| !booking.exclusive)
                .map(|each| each.saturating_mul(booking.cpus.into())));
            let until = lasting.map(|lasting| from.saturating_add(lasting));
            let new = Reservation {
                booking: Booking { memory_bytes, ..booking.clone() },
                from,
                until,
                begun: from == now,
                ..Reservation::default()
            };
            (new, Resize { nodes: *nodes, ..Resize::default() }, booking)
        }
        (ReservationAsk::Create { .. }, ..) => return Err("it exists already".into()),
        (ReservationAsk::Release { .. }, Some(_), _) => return Ok(None),
        (ReservationAsk::Release { .. }, None, Some(_)) => {
            return Err("that is what a job has for itself; cancel the job".into());
        }
        (ReservationAsk::Shrink { by, .. }, Some(old), _) => {
            return shrink(&placer.floor, id, old.clone(), by).map(Some);
        }
        (ReservationAsk::Shrink { by, .. }, None, Some(plan)) => {
            let new = shrink(&placer.floor, id, cluster.own_reservation(id, plan), by)?;
            return check_new(cluster, &new)
                .and_then(|()| check_shares(&placer.floor, id, &new))
                .map(|()| Some(new));
        }
        (ReservationAsk::Grow(by), Some(old), _) => {
            return grow(placer, id, old.clone(), by, &old.booking.wants).map(Some);
        }
        (ReservationAsk::Grow(by), None, Some(plan)) => {
            let new = cluster.own_reservation(id, plan);
            return check_new(cluster, &new)
                .and_then(|()| grow(placer, id, new, by, &plan.spec.main.wants))
                .map(Some);
        }
        (_, None, None) => return Err("it is over".into()),
    };
    check_new(cluster, &new)?;
    new = grow(placer, id, new, &by, &wants.wants)?;
    Ok(Some(new))
}

impl Cluster {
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

fn check_new(cluster: &Cluster, new: &Reservation) -> Result<(), Refusal> {
    let Booking { name, owner, .. } = &new.booking;
    let own = || cluster.reservations.of(owner);
    require(
        name.is_none() || own().all(|(_, other)| other.booking.name != *name),
        "another of its owner's has that name",
    )?;
    require(own().count() < MOST_OF_USER, "a user can have at most 100 reservations")?;
    require(
        new.shares.len() <= MOST_RESERVED_NODES as usize,
        "a reservation can have at most 1,000 nodes",
    )?;
    require(
        cluster.reservations.open.len() < MOST_IN_ALL,
        "there can be at most 5,000 reservations",
    )
}

fn period(reservation: &Reservation, now: Nanos) -> (Nanos, Nanos) {
    (reservation.from.max(now), reservation.until.unwrap_or(Nanos::MAX))
}

fn check_shares(floor: &Floor, id: JobId, new: &Reservation) -> Result<(), Refusal> {
    let old = floor.cluster.reservations.open.get(&id);
    for (place, (name, share)) in new.shares.iter().enumerate() {
        let is_same =
            old.is_some_and(|old| old.until == new.until && old.shares[place].1 == *share);
        let spare = |index: usize| {
            floor.rooms[index].spare(period(new, floor.now), floor.now, Sight::Sure, Some(id))
        };
        require(
            is_same || floor.index(name).is_some_and(|index| spare(index).covers(share)),
            &format!("{name} has not that much free for that long"),
        )?;
    }
    Ok(())
}

fn grow<'a>(
    placer: &mut Placer<'a>,
    id: JobId,
    mut new: Reservation,
    by: &Resize,
    wants: &'a xjob_schemas::Wants,
) -> Result<Reservation, Refusal> {
    let (floor, count) = (&mut placer.floor, by.nodes.saturating_add(by.named.len() as u32));
    require(
        count <= MOST_RESERVED_NODES - new.shares.len() as u32,
        "a reservation can have at most 1,000 nodes",
    )?;
    require(by.cpus == 0 || !new.booking.exclusive, "it has all of its nodes' CPUs")?;
    require(by.time == 0 || new.until.is_some(), "it lasts until it is released")?;
    new.booking.cpus = new.booking.cpus.saturating_add(by.cpus);
    new.shares.iter_mut().for_each(|(_, share)| share.cpus += i64::from(by.cpus));
    new.until = new.until.map(|until| until.saturating_add(by.time));
    check_shares(floor, id, &new)?;
    let (need, (from, until)) =
        (need_of(new.booking.cpus, new.booking.memory_bytes, wants), period(&new, floor.now));
    let Amount { cpus, memory_bytes, gpus, .. } = need;
    let owner =
        floor.cluster.accounts.users.get_key_value(&new.booking.owner).map_or("", |(name, _)| name);
    let job = JobAd {
        owner,
        cpus,
        memory_bytes,
        gpus,
        time_limit: new.until.map(|until| until - from),
        units: count,
    };
    // Not inside itself.
    let mut seeker =
        floor.plain_seeker(need, JobId::RESERVATIONS, Taste { wants, condition: None, job });
    (seeker.whole, seeker.from, seeker.until) = (new.booking.exclusive, from, until);
    seeker.barred.extend(new.shares.iter().filter_map(|(name, _)| floor.index(name)));
    for name in &by.named {
        let index = floor.index(name).ok_or_else(|| format!("no node is named {name:?}"))?;
        require(!seeker.barred.contains(&index), &format!("it has {name} already"))?;
        require(
            floor.suits(&seeker, index),
            &format!("{name} does not suit it, or has not that much free for that long"),
        )?;
        seeker.barred.insert(index);
        new.shares.push((name.clone(), seeker.need_in(index, &floor.rooms[index])));
    }
    let seats = [Seats { seeker, count: by.nodes, group: Some(1) }];
    let rooms = if by.nodes == 0 { Some(Vec::new()) } else { floor.match_all(&seats) };
    let Some(rooms) = rooms else {
        return Err(match floor.hindrance(&seats).ok_or(Refusal::Undecided)? {
            (Obstacle::Resources, _) => format!("it needs {}, and too few are free for all that time; a job with no time limit counts as never ending", seats[0].needs()),
            (Obstacle::Nodes, _) if !new.shares.is_empty() => format!("it needs {}, and too few others are up", seats[0].needs()),
            (_, detail) => detail.replace("never run on", "never have").replace("; see `xjob why`", ""),
        }
        .into());
    };
    for room in rooms.concat().into_iter().map(|index| (index, &floor.rooms[index])) {
        new.shares.push((room.1.node.spec.name.clone(), seats[0].seeker.need_in(room.0, room.1)));
    }
    let bytes = rmp_serde::to_vec_named(&new).map_or(0, |bytes| bytes.len());
    require(bytes <= MOST_BYTES, "it names too many resources on too many nodes")?;
    check_limits(placer, id, &new).map(|()| new)
}

fn check_limits(placer: &Placer, id: JobId, new: &Reservation) -> Result<(), Refusal> {
    let (floor, owner) = (&placer.floor, &new.booking.owner);
    let (limits, period) = (floor.cluster.accounts.limits_of(owner), period(new, floor.now));
    let mut has = caps::reserved(floor.cluster, owner, period, Some(id));
    has.add(&placer.taken_by(owner), 1);
    for node in floor.cluster.nodes.values().filter(|_| caps::caps_amounts(&limits)) {
        let own = node
            .holds
            .values()
            .filter(|hold| hold.owner == *owner && hold.until.max(floor.now + 1) > period.0);
        own.filter(|hold| {
            hold.reservation != id || !new.shares.iter().any(|(name, _)| *name == node.spec.name)
        })
        .for_each(|hold| has.add(&hold.charged.0, 1));
    }
    let too_long = || {
        caps::too_long(owner, &limits, new.until.map(|until| until - new.from))
            .filter(|_| !new.of_job)
    };
    caps::excess(owner, &limits, &has, &total(new))
        .or_else(too_long)
        .map_or(Ok(()), |cause| Err(cause.into()))
}

/// It gives up idle nodes first, and of those the last that it got.
fn shrink(
    floor: &Floor,
    id: JobId,
    mut new: Reservation,
    by: &Resize,
) -> Result<Reservation, Refusal> {
    for name in &by.named {
        let place = new
            .shares
            .iter()
            .position(|(own, _)| own == name)
            .ok_or_else(|| format!("it has no node {name:?}"))?;
        new.shares.remove(place);
    }
    require((by.nodes as usize) < new.shares.len(), "it would have no node left; release it")?;
    let inside = |name: &str| {
        let stays = floor
            .index(name)
            .into_iter()
            .flat_map(|index| floor.rooms[index].stays(floor.now, Sight::Sure));
        stays.filter(|stay| stay.2 == id)
    };
    let mut places: Vec<_> = (0..new.shares.len()).collect();
    places.sort_by_cached_key(|&place| {
        (inside(&new.shares[place].0).next().is_some(), Reverse(place))
    });
    let dropped: HashSet<_> =
        places[..by.nodes as usize].iter().map(|&place| new.shares[place].0.clone()).collect();
    new.shares.retain(|(name, _)| !dropped.contains(name));
    require(by.cpus == 0 || !new.booking.exclusive, "it has whole nodes")?;
    require(
        new.shares.iter().all(|(_, share)| share.cpus > by.cpus.into()),
        "it would have no CPU left on a node",
    )?;
    new.booking.cpus = new.booking.cpus.saturating_sub(by.cpus).max(1);
    new.shares.iter_mut().for_each(|(_, share)| share.cpus -= i64::from(by.cpus));
    for (name, share) in new.shares.iter().filter(|_| by.cpus > 0) {
        let used: i64 = inside(name).filter(|stay| !stay.3).map(|stay| stay.0.cpus).sum();
        require(used <= share.cpus, &format!("its jobs have {used} CPUs on {name}"))?;
    }
    require(by.time == 0 || new.until.is_some(), "it lasts until it is released")?;
    new.until = new.until.map(|until| until.saturating_sub(by.time));
    require(
        by.time == 0 || new.until > Some(new.from.max(floor.now)),
        "it would have no time left; release it",
    )?;
    Ok(new)
}
