//! Answers what is asked about reservations, and begins and ends them.

mod resize;

use xjob_aggregator::Plan;
use xjob_schemas::{
    Body, Booking, JobId, Nanos, Reservation, ReservationAsk, ReservationDecided, Resize,
};

use crate::Cluster;
use crate::place::{Placer, STARTING};
use crate::round::Round;
use resize::{check_shares, grow, shrink};

/// Whoever asked this long before the manager began to listen has given up.
const STALE: Nanos = 15 * xjob_schemas::SECOND;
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
