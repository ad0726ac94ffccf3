//! Holds each user to their limits, in jobs and reservations together.

use xjob_schemas::{Amount, JobId, Limits, Nanos};

use crate::cluster::total;
use crate::{Cluster, size};

/// The most that a user's reservations, but for one, have at any time of a period.
pub(crate) fn reserved(
    cluster: &Cluster,
    user: &str,
    (from, until): (Nanos, Nanos),
    but: Option<JobId>,
) -> Amount {
    let own = cluster.reservations.of(user).filter(|(id, _)| Some(*id) != but);
    let periods = own.map(|(_, own)| {
        (own.from.max(from)..own.until.unwrap_or(Nanos::MAX).min(until), total(own))
    });
    let periods: Vec<_> = periods.filter(|(period, _)| !period.is_empty()).collect();
    let mut peak = Amount::default();
    for (start, _) in &periods {
        let mut sum = Amount::default();
        periods
            .iter()
            .filter(|(period, _)| period.contains(&start.start))
            .for_each(|(_, total)| sum.add(total, 1));
        peak.merge(&sum, i64::max);
    }
    peak
}

pub(crate) fn caps_amounts(limits: &Limits) -> bool {
    limits.cpus.or(limits.gpus).is_some() || limits.memory_bytes.is_some()
}

/// Says which limit a user would pass with `more` beside what they have.
pub(crate) fn excess(user: &str, limits: &Limits, has: &Amount, more: &Amount) -> Option<String> {
    let count = |most: u32, name| (i64::from(most), crate::count(most.into(), name));
    let caps = [
        (limits.cpus.map(|most| count(most, "CPU")), has.cpus, more.cpus),
        (limits.gpus.map(|most| count(most, "GPU")), has.gpus, more.gpus),
        (limits.memory_bytes.map(|most| (most, size(most))), has.memory_bytes, more.memory_bytes),
    ];
    caps.into_iter().find_map(|(cap, has, more)| {
        let (most, text) = cap.filter(|(most, _)| more > 0 && has + more > *most)?;
        let alone = if more > most { ", and it alone needs more" } else { "" };
        Some(format!("{user} may have at most {text} at once, in jobs and reservations{alone}"))
    })
}

pub(crate) fn too_long(user: &str, limits: &Limits, lasting: Option<Nanos>) -> Option<String> {
    let most = limits.time.filter(|&most| lasting.is_none_or(|lasting| lasting > most))?;
    Some(format!("{user} may ask for at most {:#}", jiff::SignedDuration::from_nanos(most)))
}
