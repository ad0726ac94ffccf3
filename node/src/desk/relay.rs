//! Passes a rule's `signal` or `cancel` on to the job's other units.
//!
//! Ranks tend to meet a rule together. Firings that follow another unit's closely count as that
//! one, so each process is signalled once, and one unit does the asking.

use std::time::Duration;

use anyhow::{Result, ensure};
use xjob_aggregator::JobState;
use xjob_schemas::{Body, Filter, Firing, Nanos, Reply, Request, SECOND, Stream, UnitId};
use xjob_store::{Location, Position, SpoolName};

use crate::outlet::Waiter;
use crate::{ask_unit, replay};

pub(super) const TOGETHER: Nanos = SECOND;

/// Says what became of it.
pub(super) fn relay(
    location: &Location,
    own: SpoolName,
    waiter: &Waiter,
    firing: &Firing,
    request: &Request,
) -> Result<String> {
    waiter.settle(Duration::from_secs(5));
    let (log, mut job) = (location.open()?, JobState::new(own.job));
    let (mut leader, mut ours): (Option<(UnitId, Nanos)>, _) = (None, own.unit);
    for found in replay::messages(&*log, Filter::job(Stream::Events, own.job), Position::START)? {
        let (message, entry) = found?;
        if job.apply(&message, entry.stored)
            && let Body::RuleFired(other) = &message.body
            && other.rule_id == firing.rule_id
        {
            leader.take_if(|&mut (unit, time)| {
                let is_of_earlier_run =
                    job.plan.as_ref().is_some_and(|plan| unit < plan.first_unit);
                unit == message.unit || is_of_earlier_run || entry.stored - time >= TOGETHER
            });
            let &mut (unit, _) = leader.get_or_insert((message.unit, entry.stored));
            if (message.unit, other.number) == (own.unit, firing.number) {
                ours = unit;
            }
        }
    }
    if ours != own.unit {
        return Ok(format!("left the other units to unit {ours}, which fired first"));
    }
    let (mut reached, mut missed) = (0, Vec::new());
    for unit in job.live_units().filter(|&(unit, _)| unit != own.unit) {
        match ask_unit(location, &*log, &job, unit, request) {
            Ok(reply) => reached += usize::from(reply == Some(Reply::Done)),
            Err(_) => missed.push(unit.0),
        }
    }
    ensure!(missed.is_empty(), "{} did not answer, such as unit {}", missed.len(), missed[0]);
    Ok(format!("reached other units: {reached}"))
}
