//! Internal to xjob: the [`Log`] trait, its implementations, and the local files beside them.
//!
//! Only `depot` knows what some events mean; to the rest, payloads are opaque.

mod bell;
mod blob;
mod depot;
mod embedded;
mod error;
mod files;
mod jetstream;
mod location;
mod mask;
mod remote;
pub mod secret;
mod snapshots;
mod spool;
mod sqlite;
mod stock;

use std::time::Duration;

use serde::{Deserialize, Serialize};
use xjob_schemas::{Filter, Message, Nanos, Stream, Subject};

pub use embedded::{Archive, ArchiveWriter, Embedded, Salvage};
use error::At;
pub use error::{Error, Result};
pub use files::{make_folder, replace_file};
pub use jetstream::{JetStream, SOUND_NATS, is_dated_nats};
pub use location::Location;
pub use mask::Mask;
pub use remote::Call;
pub use snapshots::{Changes, Costs, Selection, Snapshot, Snapshots, Tally};
pub use spool::shared::{SharedFolder, SharedSpool};
pub use spool::{Spool, SpoolFolder, SpoolName, SpoolReader};
pub use sqlite::{check_file as check_database, open as open_database};
pub use stock::{BLOB_REFRESH, Stock};
pub use xjob_client::Login;

/// The largest payload that a log takes: NATS's default limit, less room for headers.
pub const MAX_PAYLOAD: usize = 1000 * 1024;

/// A place in one shard of one stream. Positions grow in log order, and are not consecutive.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Position(u64);

impl Position {
    /// Before the first entry.
    pub const START: Self = Self(0);

    /// No entry lies between the two.
    pub fn next(self) -> Self {
        Self(self.0 + 1)
    }

    /// At most how many entries lie between the two.
    pub fn since(self, earlier: Self) -> u64 {
        self.0.saturating_sub(earlier.0)
    }
}

impl From<u64> for Position {
    fn from(number: u64) -> Self {
        Self(number)
    }
}

impl From<Position> for u64 {
    fn from(position: Position) -> Self {
        position.0
    }
}

/// As text, a position is a token that users hand back.
impl std::fmt::Display for Position {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.0.fmt(f)
    }
}

impl std::str::FromStr for Position {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        text.parse::<i64>()
            .ok()
            .and_then(|number| number.try_into().ok())
            .map(Self)
            .ok_or("it is not a position that xjob gave")
    }
}

/// A message on its way into the log.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Record {
    pub subject: Subject,
    #[serde(with = "serde_bytes")]
    pub payload: Vec<u8>,
}

impl From<&Message> for Record {
    fn from(message: &Message) -> Self {
        Self { subject: message.subject(), payload: message.encode() }
    }
}

impl Record {
    fn check_size(&self) -> Result<()> {
        if self.payload.len() > MAX_PAYLOAD {
            Err(Error::TooLarge(self.payload.len()))
        } else {
            Ok(())
        }
    }
}

/// A message as the log keeps it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Entry {
    pub position: Position,
    /// When it was stored, by the log's wall clock.
    pub stored: Nanos,
    #[serde(with = "serde_bytes")]
    pub payload: Vec<u8>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Claim {
    /// The subject holds this payload, from this call or from an earlier try.
    Won,
    /// The subject already held another.
    Lost(Entry),
}

/// Which stream this is, and how far it goes.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Head {
    /// Changes when the stream is made anew, which voids all positions in it.
    pub identity: String,
    pub last: Position,
    /// Of a reader's place: when the entry there was stored. 0 if that is not known.
    #[serde(default)]
    pub stored: Nanos,
}

/// A reader's place equals the stream's head once it has read all.
impl PartialEq for Head {
    fn eq(&self, other: &Self) -> bool {
        (&self.identity, self.last) == (&other.identity, other.last)
    }
}

impl Head {
    /// Whether this place is in that stream, and not past its end.
    pub fn is_within(&self, head: &Self) -> bool {
        self.identity == head.identity && self.last <= head.last
    }

    pub fn new(identity: String, last: Position) -> Self {
        Self { identity, last, stored: 0 }
    }

    /// Another place in the same stream.
    pub fn at(&self, last: Position) -> Self {
        Self::new(self.identity.clone(), last)
    }

    pub fn pass(&mut self, entry: &Entry) {
        (self.last, self.stored) = (entry.position, entry.stored);
    }
}

/// Ordered, append-only streams of messages that any number of processes share.
///
/// `tests/conformance.rs` is the contract in executable form.
pub trait Log: Send + Sync {
    /// Stores the records in order. Once this returns, they outlive the crash of any process.
    /// After an error the first few may have been stored: send all again, as readers drop repeats.
    fn append(&self, records: &[Record]) -> Result<()>;

    /// The same, where order matters only among the records of each unit.
    fn append_apart(&self, records: &[Record]) -> Result<()> {
        self.append(records)
    }

    /// Tries to be the first record of its subject. Rivals must differ in their payloads; then
    /// exactly one wins, and repeating a call gives the same answer. A loser may be stored after it.
    fn claim(&self, record: &Record) -> Result<Claim>;

    /// A claim and, if it is won, an append.
    fn claim_and_append(&self, record: &Record, then: &[Record]) -> Result<Claim> {
        let claim = self.claim(record)?;
        if claim == Claim::Won {
            self.append(then)?;
        }
        Ok(claim)
    }

    /// The newest entry that matches each filter. Unlike a reader, it never lags.
    fn newest(&self, filters: &[Filter]) -> Result<Vec<Option<Entry>>>;

    /// The newest entry of a subject.
    fn last(&self, subject: Subject) -> Result<Option<Entry>> {
        Ok(self.newest(&[subject.into()])?.pop().flatten())
    }

    /// Reads the entries that match and come after a position, stored already or yet to come.
    fn read(&self, filter: Filter, after: Position) -> Result<Box<dyn Reader + '_>>;

    /// Of its first shard.
    fn head(&self, stream: Stream) -> Result<Head>;

    /// When the event at a position was stored, if it is there and this log can tell.
    fn stored_at(&self, _: Position) -> Result<Option<Nanos>> {
        Ok(None)
    }

    /// How far each of its shards goes.
    fn ends(&self, stream: Stream) -> Result<Vec<Position>> {
        Ok(vec![self.head(stream)?.last])
    }

    /// Stores bytes outside the streams, under their hash.
    fn put_blob(&self, id: &str, bytes: &[u8]) -> Result<()>;

    fn get_blob(&self, id: &str) -> Result<Option<Vec<u8>>>;

    /// The engine and its version, for people.
    fn engine(&self) -> Engine;

    /// For the administrator of a cluster of servers that keeps the log less safe than they would expect.
    fn caution(&self) -> Result<Option<String>> {
        Ok(None)
    }

    /// `None` if nothing can be removed this way.
    fn stock(&self) -> Option<&dyn Stock> {
        None
    }

    /// Whose rights limit it. `None` for the whole log.
    fn user(&self) -> Option<&str> {
        None
    }
}

pub trait Reader {
    /// The next entries in log order, each once, and never more than a few megabytes.
    /// Empty only if the reader has caught up and nothing came within `wait`.
    fn next(&mut self, wait: Duration) -> Result<Vec<Entry>>;
}

impl dyn Log + '_ {
    /// Whether the events still have a reader's place. A log that has lost its end may have grown past it again.
    pub fn still_has(&self, place: &Head, head: &Head) -> Result<bool> {
        let is_within = place.is_within(head);
        let found = if is_within && place.stored != 0 { self.stored_at(place.last)? } else { None };
        Ok(is_within && found.is_none_or(|stored| stored == place.stored))
    }

    /// The matching entries after a position, until the reader has caught up.
    pub fn replay(
        &self,
        filter: Filter,
        after: Position,
    ) -> Result<impl Iterator<Item = Result<Entry>>> {
        let mut reader = self.read(filter, after)?;
        let mut page = Vec::new().into_iter();
        Ok(std::iter::from_fn(move || {
            if page.len() == 0 {
                match reader.next(Duration::ZERO) {
                    Ok(entries) => page = entries.into_iter(),
                    Err(error) => return Some(Err(error)),
                }
            }
            page.next().map(Ok)
        }))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Engine {
    pub name: String,
    pub version: String,
}

/// The wall clock.
pub fn now() -> Nanos {
    jiff::Timestamp::now().as_nanosecond() as i64
}
