//! Follows the log for what others have to tell a unit: requests from other hosts, and the values
//! of job scope that the job's other units store.

use std::collections::HashSet;
use std::time::Duration;

use xjob_aggregator::Sequence;
use xjob_schemas::{Body, Filter, Message, MetricType, Nanos, Scope, Stream, Topic, UnitId, Value};
use xjob_store::{Location, Position, Result, SpoolName};

use super::mailbox::{Mail, Postman};

const RETRY: Duration = Duration::from_secs(2);
const WAIT: Duration = Duration::from_secs(3600);

pub(super) fn follow_requests(location: Location, unit: SpoolName, postman: Postman) {
    let (filter, mut seen) = (
        Filter { topic: Some(Topic::Request), ..Filter::unit(Stream::Events, unit.job, unit.unit) },
        HashSet::new(),
    );
    follow(location, filter, move |_, message| {
        if let Body::Requested { id, request } = message.body
            && seen.insert(id)
        {
            postman.post(Mail::Request(Some(id), request));
        }
    });
}

pub(super) struct Siblings {
    pub first_unit: UnitId,
    /// Of the values before it, only those of counters are wanted.
    pub since: Nanos,
    /// The unit's own are wanted up to here.
    pub own_until: Nanos,
}

pub(super) fn follow_siblings(
    location: Location,
    unit: SpoolName,
    wanted: Siblings,
    postman: Postman,
) {
    let filter = Filter::job(Stream::Samples, unit.job).about(Topic::Metric);
    let mut sequence = Sequence::default();
    follow(location, filter, move |_, message| {
        let is_news = message.unit >= wanted.first_unit && sequence.admit(&message);
        let (true, Body::MetricSamples(pushed)) = (is_news, message.body) else { return };
        for series in pushed.series {
            let definition = pushed.definitions.get(series.metric);
            let Some(definition) = definition.filter(|it| it.scope == Scope::Job) else { continue };
            let (is_own, is_counter) =
                (message.unit == unit.unit, definition.kind == MetricType::Counter);
            let is_wanted = |&(time, _): &(Nanos, _)| {
                (time >= wanted.since || is_counter) && (!is_own || time <= wanted.own_until)
            };
            // The unit adds its own part of a counter itself.
            let share = |(time, value)| {
                (time, if is_own && is_counter { Value::Integer(0) } else { value })
            };
            let values: Vec<_> =
                series.times.into_iter().zip(series.values).filter(is_wanted).map(share).collect();
            if !values.is_empty() {
                postman.post(Mail::Overheard(message.unit, definition.clone(), values));
            }
        }
    });
}

pub(super) fn follow(
    location: Location,
    filter: Filter,
    mut each: impl FnMut(Position, Message) + Send + 'static,
) {
    let mut after = Position::START;
    let mut read = move || -> Result<()> {
        let log = location.open()?;
        let mut reader = log.read(filter, after)?;
        loop {
            for entry in reader.next(WAIT)? {
                after = entry.position;
                Message::decode(&entry.payload)
                    .into_iter()
                    .for_each(|message| each(after, message));
            }
        }
    };
    // The outbox has its own connection, and says when the log is away.
    let _ = std::thread::Builder::new().name("inbox".into()).spawn(move || {
        while read().is_err() {
            std::thread::sleep(RETRY);
        }
    });
}
