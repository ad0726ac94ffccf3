//! The log in NATS JetStream, for many machines. It works with nats-server 2.9.10 and later.
//!
//! Each shard of a stream is a JetStream stream, and a position is its sequence number. A claim belongs to the
//! first message of its subject.

mod reader;
mod replicas;
mod runtime;
mod servers;
mod stock;
mod streams;

use std::collections::HashMap;
use std::time::{Duration, Instant};

use async_nats::connection::State;
use async_nats::jetstream;
use async_nats::jetstream::message::PublishMessage;
use async_nats::jetstream::stream::{self, LastRawMessageErrorKind};
use futures_util::future::try_join_all;
use futures_util::{StreamExt, TryStreamExt};

use xjob_schemas::{Filter, Nanos, Stream};

use crate::{
    BLOB_REFRESH, Claim, Engine, Entry, Error, Head, Log, Position, Reader, Record, Result, Stock,
    now,
};
pub use replicas::{SOUND_NATS, is_dated_nats};
pub(crate) use servers::Servers;

use runtime::Runtime;
use streams::{BLOBS, MARK, Streams, is_clustered};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
const CONNECT_PAUSE: Duration = Duration::from_millis(5);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(5);
pub(crate) const OFF: &str = "JetStream is off; start nats-server with --jetstream";
/// Servers that are choosing a leader answer late or not at all.
const ELECTION: Duration = Duration::from_secs(15);
const ELECTION_PAUSE: Duration = Duration::from_millis(200);
const IN_FLIGHT: usize = 128;

type Part = stream::Stream<()>;

pub struct JetStream {
    servers: Servers,
    context: jetstream::Context,
    streams: Streams,
    runtime: Runtime,
}

impl JetStream {
    /// Connects, and makes the streams that do not exist. Those that do are used as they are.
    pub fn connect(urls: &str) -> Result<Self> {
        Self::connect_to(Servers::parse(urls)?)
    }

    pub(crate) fn connect_to(servers: Servers) -> Result<Self> {
        let shards = streams::wanted_shards()?;
        let mut runtime = Runtime::start().map_err(|error| servers.error(error))?;
        let (context, streams) = runtime.block_on(async {
            let connecting =
                servers.options().connection_timeout(CONNECT_TIMEOUT).connect(&servers.0[..]);
            let client = connecting.await.map_err(|error| servers.error(error))?;
            if !client.server_info().jetstream {
                return Err(servers.error(OFF));
            }
            let context = jetstream::ContextBuilder::new().timeout(REQUEST_TIMEOUT).build(client);
            let began = Instant::now();
            loop {
                match Streams::find(&context, shards).await.map_err(|error| error.downcast()) {
                    Ok(streams) => return Ok((context, streams)),
                    Err(Ok::<Box<Error>, _>(refusal)) => return Err(*refusal),
                    Err(_) if is_clustered(&context) && began.elapsed() < ELECTION => {
                        tokio::time::sleep(ELECTION_PAUSE).await
                    }
                    Err(Err(error)) => return Err(servers.error(error)),
                }
            }
        })?;
        runtime.keep_connected(context.client()).map_err(|error| servers.error(error))?;
        match shards.filter(|&wanted| wanted != streams.shards) {
            None => Ok(Self { servers, context, streams, runtime }),
            Some(wanted) => Err(Error::Setting(format!(
                "XJOB_SHARDS is {wanted}, but the log at {} was made with {}, which cannot change",
                servers.address(),
                streams.shards
            ))),
        }
    }

    /// The stream that has what it matches, and its subject there.
    fn place(&self, filter: Filter) -> Result<(&Part, String)> {
        let (shards, shard) = (self.streams.shards, filter.shard_among(self.streams.shards));
        let part = self.streams.parts[filter.stream as usize].get(shard as usize);
        let part = part.ok_or_else(|| Error::refused(404, format!("there is no shard {shard}")))?;
        Ok((part, filter.pattern(shards)))
    }

    fn call<T>(&self, request: impl Future<Output = Result<T, async_nats::Error>>) -> Result<T> {
        let answer = self.runtime.block_on(async {
            // The client first learns if its connection has closed, or it would send the request into that.
            // That takes a turn to poll its socket, and one to act.
            for _ in 0..2 {
                tokio::task::yield_now().await;
            }
            // It would keep the request until it has connected again, however long ago that was given up.
            let (client, began) = (self.context.client(), Instant::now());
            while client.connection_state() != State::Connected {
                if began.elapsed() > REQUEST_TIMEOUT {
                    return Err("the connection is lost".into());
                }
                tokio::time::sleep(CONNECT_PAUSE).await;
            }
            request.await
        });
        answer.map_err(|error| self.servers.error(error))
    }

    async fn send(
        &self,
        subject: String,
        payload: &[u8],
        message: PublishMessage,
    ) -> Result<(), async_nats::Error> {
        let message = message.payload(payload.to_vec().into());
        Ok(self.context.send_publish(subject, message).await?.await.map(drop)?)
    }

    /// Awaits each acknowledgement. With several in flight a later one could be stored and an
    /// earlier one not, and readers would take the earlier one's second try for a repeat.
    async fn send_in_turn(
        &self,
        records: impl IntoIterator<Item = &Record>,
    ) -> Result<(), async_nats::Error> {
        for Record { subject, payload } in records {
            let subject = Filter::from(*subject).pattern(self.streams.shards);
            self.send(subject, payload, PublishMessage::build()).await?;
        }
        Ok(())
    }

    fn publish(&self, subject: &str, payload: &[u8], message: PublishMessage) -> Result<()> {
        self.call(self.send(subject.into(), payload, message))
    }

    fn claim_subject(
        &self,
        (stream, subject): (&Part, String),
        is_single: bool,
        payload: &[u8],
    ) -> Result<Claim> {
        let subject = &*subject;
        let holder = || {
            self.call(async { found(stream.get_first_raw_message_by_subject(subject, 1).await) })
        };
        let first = if is_single {
            let guard = PublishMessage::build().expected_last_subject_sequence(0);
            let Err(error) = self.publish(subject, payload, guard) else { return Ok(Claim::Won) };
            // Refusals and lost acknowledgements differ by version, so the subject says who won.
            holder()?.ok_or(error)?
        } else if let Some(first) = holder()? {
            first
        } else {
            // A 2.9 replica that has refused a write can lose acknowledged ones after its next
            // crash. So there is no guard here: rivals are all stored, and then read who was first.
            self.publish(subject, payload, PublishMessage::build())?;
            holder()?.ok_or(Error::Lagging)?
        };
        Ok(if first.payload == payload { Claim::Won } else { Claim::Lost(first) })
    }

    fn blob(&self, id: &str) -> (&Part, String) {
        (&self.streams.blobs, format!("xjob.{BLOBS}.0.{id}"))
    }
}

/// Asks the stream's leader: a direct get may be answered by a replica that lags.
async fn last((stream, subject): (&Part, String)) -> Result<Option<Entry>, async_nats::Error> {
    found(stream.get_last_raw_message_by_subject(&subject).await)
}

fn found(
    answer: Result<jetstream::message::StreamMessage, stream::RawMessageError>,
) -> Result<Option<Entry>, async_nats::Error> {
    match answer {
        Ok(message) => Ok(Some(Entry {
            position: Position(message.sequence),
            stored: message.time.unix_timestamp_nanos() as i64,
            payload: message.payload.into(),
        })),
        Err(error) if error.kind() == LastRawMessageErrorKind::NoMessageFound => Ok(None),
        Err(error) => Err(error.into()),
    }
}

impl Log for JetStream {
    fn append(&self, records: &[Record]) -> Result<()> {
        records.iter().try_for_each(Record::check_size)?;
        self.call(self.send_in_turn(records))
    }

    fn append_apart(&self, records: &[Record]) -> Result<()> {
        records.iter().try_for_each(Record::check_size)?;
        let (mut places, mut units) = (HashMap::new(), Vec::<Vec<_>>::new());
        for record in records {
            let place =
                *places.entry((record.subject.job, record.subject.unit)).or_insert(units.len());
            units.resize(units.len().max(place + 1), Vec::new());
            units[place].push(record);
        }
        let sends = units.into_iter().map(|records| self.send_in_turn(records));
        self.call(futures_util::stream::iter(sends).buffer_unordered(IN_FLIGHT).try_collect())
    }

    fn claim(&self, record @ Record { subject, payload }: &Record) -> Result<Claim> {
        record.check_size()?;
        let is_single = subject.stream == Stream::Events && self.streams.is_single;
        self.claim_subject(self.place((*subject).into())?, is_single, payload)
    }

    fn newest(&self, filters: &[Filter]) -> Result<Vec<Option<Entry>>> {
        let places =
            filters.iter().map(|&filter| self.place(filter)).collect::<Result<Vec<_>>>()?;
        self.call(futures_util::stream::iter(places).map(last).buffered(IN_FLIGHT).try_collect())
    }

    fn put_blob(&self, id: &str, bytes: &[u8]) -> Result<()> {
        let old = self.call(last(self.blob(id)))?;
        if old.as_ref().is_some_and(|old| now() - old.stored < BLOB_REFRESH && old.payload == bytes)
        {
            return Ok(());
        }
        self.publish(&self.blob(id).1, bytes, PublishMessage::build())?;
        old.map_or(Ok(()), |old| self.delete_blob(old.position))
    }

    fn stock(&self) -> Option<&dyn Stock> {
        Some(self)
    }

    fn get_blob(&self, id: &str) -> Result<Option<Vec<u8>>> {
        Ok(self.call(last(self.blob(id)))?.map(|entry| entry.payload))
    }

    fn ends(&self, stream: Stream) -> Result<Vec<Position>> {
        let end = async |part: &Part| Ok(Position(part.get_info().await?.state.last_sequence));
        self.call(try_join_all(self.streams.parts[stream as usize].iter().map(end)))
    }

    fn read(&self, filter: Filter, after: Position) -> Result<Box<dyn Reader + '_>> {
        let (part, subject) = self.place(filter)?;
        // To apply any wildcard, a 2.9 server goes through all the stream's subjects.
        let is_all = filter == Filter { shard: filter.shard, ..Filter::stream(filter.stream) };
        let subject = if is_all { String::new() } else { subject };
        Ok(Box::new(reader::Cursor::new(self, (part, subject), after)))
    }

    fn head(&self, stream: Stream) -> Result<Head> {
        let info =
            self.call(async { Ok(self.streams.parts[stream as usize][0].get_info().await?) })?;
        let mark = info.config.description.filter(|text| text.starts_with(MARK));
        let identity = mark.unwrap_or_else(|| info.created.unix_timestamp_nanos().to_string());
        Ok(Head::new(identity, Position(info.state.last_sequence)))
    }

    fn stored_at(&self, Position(at): Position) -> Result<Option<Nanos>> {
        let events = &self.streams.parts[Stream::Events as usize][0];
        Ok(self.call(async { found(events.get_raw_message(at).await) })?.map(|entry| entry.stored))
    }

    fn engine(&self) -> Engine {
        Engine { name: "nats-server".into(), version: self.context.client().server_info().version }
    }

    fn caution(&self) -> Result<Option<String>> {
        let server = self.context.client().server_info();
        if !replicas::has_peers(&server) {
            return Ok(None);
        }
        let parts = self.streams.parts.iter().flatten().chain([&self.streams.blobs]);
        let config = async |part: &Part| Ok(part.get_info().await?.config);
        Ok(replicas::caution(&server.version, &self.call(try_join_all(parts.map(config)))?))
    }
}

impl Drop for JetStream {
    /// Lets the requests that delete finished consumers leave.
    fn drop(&mut self) {
        let client = self.context.client();
        let _ = self.runtime.block_on(async {
            tokio::time::timeout(Duration::from_millis(100), client.flush()).await
        });
    }
}
