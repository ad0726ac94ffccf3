//! Finds what a reservation is to gain or lose, and checks that it may.

use std::cmp::Reverse;
use std::collections::HashSet;

use xjob_schemas::{Amount, JobId, Nanos, Obstacle, Reservation, Resize, Wants};

use super::{MOST_RESERVED_NODES, Refusal, require};
use crate::ad::JobAd;
use crate::caps;
use crate::cluster::{need_of, total};
use crate::floor::{Floor, Seats, Sight, Taste};
use crate::place::Placer;

/// So that it fits in a round.
const MOST_BYTES: usize = 400 << 10;

fn period(reservation: &Reservation, now: Nanos) -> (Nanos, Nanos) {
    (reservation.from.max(now), reservation.until.unwrap_or(Nanos::MAX))
}

pub(super) fn check_shares(floor: &Floor, id: JobId, new: &Reservation) -> Result<(), Refusal> {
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

pub(super) fn grow<'a>(
    placer: &mut Placer<'a>,
    id: JobId,
    mut new: Reservation,
    by: &Resize,
    wants: &'a Wants,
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
pub(super) fn shrink(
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
        let of_kind = |interactive| {
            inside(name).filter(|stay| stay.3 == interactive).map(|stay| stay.0.cpus).sum::<i64>()
        };
        let used = of_kind(false).max(of_kind(true));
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
