//! Runs the aggregator's folds over a log. What cannot be decoded shows as a gap in its writer's
//! numbering, which the folds count.

use xjob_aggregator::{JobState, UnitFold};
use xjob_schemas::{Body, Filter, JobId, Message, Nanos, Stream, Subject, Topic, UnitId, WriterId};
use xjob_store::{Entry, Error, Head, Log, Position, Result};

/// How long a reader of a replica may take to reach what the leader has.
pub const LAG: std::time::Duration = std::time::Duration::from_secs(2);

/// The matching messages after a position, each with its entry.
pub fn messages(
    log: &dyn Log,
    filter: Filter,
    after: Position,
) -> Result<impl Iterator<Item = Result<(Message, Entry)>>> {
    Ok(log.replay(filter, after)?.filter_map(|entry| entry.map(decode).transpose()))
}

fn decode(entry: Entry) -> Option<(Message, Entry)> {
    Some((Message::decode(&entry.payload).ok()?, entry))
}

fn last(log: &dyn Log, job: JobId, unit: UnitId, topic: Topic) -> Result<Option<(Message, Entry)>> {
    Ok(log.last(Subject { stream: Stream::Samples, job, unit, topic })?.and_then(decode))
}

/// Hands over the matching messages up to a position, or to the last that is stored. A reader of a
/// replica that lags takes an earlier one for the last, and this does not.
pub fn surely(
    log: &dyn Log,
    filter: Filter,
    until: Option<Position>,
    mut each: impl FnMut(Message, &Entry),
) -> Result<()> {
    entries_surely(log, filter, until, |entry| {
        decode(entry).into_iter().for_each(|(message, entry)| each(message, &entry));
        Ok(())
    })
}

/// The same, with those that cannot be decoded.
pub fn entries_surely(
    log: &dyn Log,
    filter: Filter,
    until: Option<Position>,
    mut each: impl FnMut(Entry) -> Result<()>,
) -> Result<()> {
    let Some(last) = log.newest(&[filter])?.pop().flatten().map(|entry| entry.position) else {
        return Ok(());
    };
    let (goal, mut reader) =
        (until.map_or(last, |until| until.min(last)), log.read(filter, Position::START)?);
    loop {
        let entries = reader.next(LAG)?;
        let reached = entries.last().map(|entry| entry.position).ok_or(Error::Lagging)?;
        entries.into_iter().filter(|entry| entry.position <= goal).try_for_each(&mut each)?;
        if reached >= goal {
            return Ok(());
        }
    }
}

/// The newest message of retention's on a topic, and when the log stored it.
pub fn upkeep(log: &dyn Log, topic: Topic) -> Result<Option<(Body, Nanos)>> {
    let last = log.last(Subject { stream: Stream::Events, job: JobId::UPKEEP, unit: 0, topic })?;
    Ok(last.and_then(decode).map(|(message, entry)| (message.body, entry.stored)))
}

/// Whether a fold of all events can go on from its cursor. Warns if the stream was made anew or has lost its end.
pub fn can_go_on(log: &dyn Log, cursor: &Head, head: &Head) -> Result<bool> {
    let fault = match cursor.last {
        Position::START => return Ok(cursor.identity == head.identity),
        _ if cursor.identity != head.identity => "is not the one that was last read here",
        _ if !log.still_has(cursor, head)? => "has lost the latest events that it had",
        last if last == head.last => return Ok(true),
        last => {
            return Ok(
                !matches!(upkeep(log, Topic::Sweep)?, Some((Body::LogSwept { horizon, .. }, _)) if last < horizon.into()),
            );
        }
    };
    crate::warn(format_args!("the log {fault}; it is read from its start"));
    Ok(false)
}

/// As it stood at a position, and compact.
pub fn job_until(log: &dyn Log, job: JobId, until: Position) -> Result<JobState> {
    let mut state = JobState::new(job);
    surely(log, Filter::job(Stream::Events, job), Some(until), |message, entry| {
        state.apply(&message, entry.stored);
        state.compact();
    })?;
    Ok(state)
}

/// From its events alone.
pub fn job(log: &dyn Log, job: JobId) -> Result<JobState> {
    let mut state = JobState::new(job);
    for found in messages(log, Filter::job(Stream::Events, job), Position::START)? {
        let (message, entry) = found?;
        state.apply(&message, entry.stored);
    }
    Ok(state)
}

/// A unit's latest totals, without its processes, and when the log stored them.
pub fn totals(
    log: &dyn Log,
    job: JobId,
    unit: UnitId,
    writer: WriterId,
) -> Result<Option<(UnitFold, Nanos)>> {
    Ok(last(log, job, unit, Topic::Unit)?
        .map(|(message, entry)| (UnitFold::starting_at(writer, &message), entry.stored)))
}

/// What is alive in a unit: its last checkpoint and what follows, however long it has run.
pub fn live(log: &dyn Log, job: JobId, unit: UnitId, writer: WriterId) -> Result<UnitFold> {
    let checkpoint =
        last(log, job, unit, Topic::Checkpoint)?.filter(|(message, _)| message.writer == writer);
    let (mut fold, after) = match checkpoint {
        Some((message, entry)) => (UnitFold::starting_at(writer, &message), entry.position),
        None => (UnitFold::new(writer), Position::START),
    };
    for found in messages(log, Filter::unit(Stream::Samples, job, unit), after)? {
        fold.apply(&found?.0);
        fold.take_ended();
    }
    Ok(fold)
}
