//! Reads as much of a job's samples as a view needs, in few requests however many units it has.

use std::collections::BTreeMap;

use anyhow::Result;
use xjob_aggregator::{JobState, UnitFold};
use xjob_node::replay;
use xjob_schemas::{Filter, JobId, Message, Stream, Topic, UnitId};
use xjob_store::{Log, Position};

use crate::Detail;

/// Up to here each unit is read by itself, which skips what the others wrote before their checkpoints.
const FEW_UNITS: usize = 8;

type Folds = BTreeMap<UnitId, UnitFold>;

/// A unit has none if its events tell all that is wanted.
pub(crate) fn read(log: &dyn Log, job: &JobState, detail: Detail) -> Result<Folds> {
    let is_array = job.plan.as_ref().is_some_and(|plan| plan.spec.array.is_some());
    let (topic, units): (_, Vec<_>) = match detail {
        Detail::Totals => (Some(Topic::Unit), job.live_units().map(|(unit, _)| unit).collect()),
        Detail::Live { .. } if is_array => {
            (Some(Topic::Checkpoint), job.live_units().map(|(unit, _)| unit).collect())
        }
        Detail::Live { .. } => (Some(Topic::Checkpoint), job.units.keys().copied().collect()),
        Detail::Whole { .. } => (None, job.units.keys().copied().collect()),
    };
    let of = |unit| Filter::unit(Stream::Samples, job.id, unit);
    let filters: Vec<_> = units.iter().filter_map(|&unit| Some(of(unit).about(topic?))).collect();
    let (mut lasts, mut folds, mut starts) =
        (log.newest(&filters)?.into_iter(), Folds::new(), Vec::new());
    for &unit in &units {
        let writer = job.units[&unit].writer;
        let last = lasts
            .next()
            .flatten()
            .and_then(|entry| Some((Message::decode(&entry.payload).ok()?, entry.position)));
        let last = last.filter(|(message, _)| message.writer == writer);
        starts.push((of(unit), last.as_ref().map_or(Position::START, |&(_, position)| position)));
        folds.insert(
            unit,
            last.map_or_else(
                || UnitFold::new(writer),
                |(last, _)| UnitFold::starting_at(writer, &last),
            ),
        );
    }
    if detail == Detail::Totals {
        return Ok(folds);
    } else if units.len() > FEW_UNITS && topic.is_none() {
        starts = vec![(Filter::job(Stream::Samples, job.id), Position::START)];
    } else if units.len() > FEW_UNITS && !is_array {
        let earliest = starts.iter().map(|&(_, position)| position).min().unwrap_or_default();
        return read_changes(log, job.id, earliest, &mut folds).map(|()| folds);
    }
    for (filter, after) in starts {
        for found in replay::messages(log, filter, after)? {
            let (message, _) = found?;
            if let Some(fold) = folds.get_mut(&message.unit) {
                fold.apply(&message);
                if topic.is_some() {
                    fold.take_ended();
                }
            }
        }
    }
    Ok(folds)
}

/// Every process that there was, without reading what the job has pushed, which may be far more.
pub(crate) fn processes(log: &dyn Log, job: &JobState) -> Result<Folds> {
    let mut folds: Folds =
        job.units.iter().map(|(&id, unit)| (id, UnitFold::new(unit.writer))).collect();
    for found in replay::messages(
        log,
        Filter::job(Stream::Samples, job.id).about(Topic::Process),
        Position::START,
    )? {
        let (message, _) = found?;
        folds.get_mut(&message.unit).map(|fold| fold.skip_to(&message));
    }
    Ok(folds)
}

/// Most messages are a unit's totals, of which only the last counts, so the others are not fetched.
fn read_changes(log: &dyn Log, job: JobId, after: Position, folds: &mut Folds) -> Result<()> {
    let totals = |&unit| Filter::unit(Stream::Samples, job, unit).about(Topic::Unit);
    let totals: Vec<_> = folds.keys().map(totals).collect();
    let changes = |topic| -> xjob_store::Result<Vec<_>> {
        let filter = Filter::job(Stream::Samples, job).about(topic);
        replay::messages(log, filter, after)?.map(|found| Ok(found?.0)).collect()
    };
    // Side by side, as each mostly waits for the server.
    let (lasts, changes) = std::thread::scope(|scope| {
        let readers =
            [Topic::Process, Topic::Metric].map(|topic| scope.spawn(move || changes(topic)));
        (log.newest(&totals), readers.map(|reader| reader.join().expect("a reader does not panic")))
    });
    let mut messages: Vec<_> =
        lasts?.iter().flatten().flat_map(|entry| Message::decode(&entry.payload)).collect();
    for some in changes {
        messages.extend(some?);
    }
    messages.sort_by_key(|message| message.seq);
    for message in &messages {
        if let Some(fold) = folds.get_mut(&message.unit) {
            fold.skip_to(message);
            fold.take_ended();
        }
    }
    Ok(())
}
