//! Removes what managers, agents and sweeps have written for each other, but for the last of each kind.

use std::collections::HashMap;

use anyhow::Result;
use xjob_node::replay;
use xjob_schemas::{Body, Filter, JobId, MANAGER, Message, Nanos, Stream, Topic};
use xjob_store::{Entry, Log, Position, Stock};

use super::announce;

/// The messages that were stored before a time.
fn older(
    log: &dyn Log,
    filter: Filter,
    time: Nanos,
) -> Result<impl Iterator<Item = xjob_store::Result<(Message, Entry)>>> {
    let all = replay::messages(log, filter, Position::START)?;
    Ok(all.take_while(move |found| !found.as_ref().is_ok_and(|(_, entry)| entry.stored >= time)))
}

/// Of the older messages, keeps for each id the first that has the highest number, and what follows it.
fn keep_last(
    (log, stock): (&dyn Log, &dyn Stock),
    filter: Filter,
    time: Nanos,
    number: impl Fn(&Message, Position) -> Option<(Option<JobId>, u64)>,
) -> Result<()> {
    let mut kept = HashMap::new();
    for found in older(log, filter, time)? {
        let (message, Entry { position, .. }) = found?;
        let Some((job, number)) = number(&message, position) else { continue };
        let (highest, cut) = kept.entry(job).or_insert((number, None));
        if number > *highest {
            (*highest, *cut) = (number, Some(position));
        }
    }
    let mut cuts = kept.into_iter().filter_map(|(job, (_, cut))| Some((job, cut?)));
    Ok(cuts.try_for_each(|(job, cut)| stock.remove(Filter { job, ..filter }, cut))?)
}

pub(super) fn clear(log: &dyn Log, stock: &dyn Stock, before: Nanos) -> Result<()> {
    let events = |topic| Filter::stream(Stream::Events).about(topic);
    let latest = |message: &Message, position: Position| Some((Some(message.job), position.into()));
    keep_last((log, stock), events(Topic::Round), before, |message, _| match message.body {
        Body::RoundDecided { number, .. } => Some((None, number)),
        _ => None,
    })?;
    keep_last((log, stock), events(Topic::Order), before, |message, _| {
        (message.writer == MANAGER).then_some((Some(message.job), message.seq))
    })?;
    keep_last((log, stock), events(Topic::Sweep), before, latest)?;
    for shard in 0..log.ends(Stream::Samples)?.len() as u32 {
        for topic in [Topic::Node, Topic::Files] {
            let reports = Filter { shard, ..Filter::stream(Stream::Samples).about(topic) };
            keep_last((log, stock), reports, before, latest)?;
        }
    }
    Ok(())
}

/// Says how far the sweep has come, and removes the announcements of jobs that were forgotten before a time.
pub(super) fn close(
    log: &dyn Log,
    stock: &dyn Stock,
    done: Position,
    horizon: Position,
    before: Nanos,
) -> Result<()> {
    let forgotten = Filter::stream(Stream::Events).about(Topic::Forgotten);
    let last = older(log, forgotten, before)?.last().transpose()?.map(|(_, entry)| entry.position);
    let horizon = last.map_or(horizon, |last| last.min(done).max(horizon));
    announce(log, JobId::UPKEEP, Body::LogSwept { done: done.into(), horizon: horizon.into() })?;
    Ok(last.map_or(Ok(()), |_| stock.remove(forgotten, horizon.next()))?)
}
