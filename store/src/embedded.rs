//! The log in a SQLite file, for one host and no server.
//!
//! Each stream is a table, and a position is a row id. After a commit the writer touches the
//! stream's bell file, which followers watch: SQLite's own files change before a commit shows.

use std::fs::File;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::inotify::{AddWatchFlags, InitFlags, Inotify};
use rusqlite::types::Value;
use rusqlite::{Connection, TransactionBehavior, params, params_from_iter};
use xjob_schemas::{Filter, Stream, Subject};

use crate::{At, Claim, Engine, Entry, Head, Log, Position, Reader, Record, Result, sqlite};

const FILE: &str = "log.db";
const VERSION: u32 = 1;
const PAGE_ENTRIES: usize = 1024;
const PAGE_BYTES: usize = 4 << 20;
/// How soon a follower finds a commit whose writer died before it rang.
const RECHECK: Duration = Duration::from_secs(1);

pub struct Embedded {
    path: PathBuf,
    db: Mutex<Connection>,
}

impl Embedded {
    /// Opens the log in this folder, and makes both if need be.
    pub fn open(folder: &Path) -> Result<Self> {
        let mut schema =
            String::from("CREATE TABLE identity AS SELECT lower(hex(randomblob(8))) AS value");
        for stream in Stream::ALL.map(Stream::name) {
            // AUTOINCREMENT keeps positions from being reused once old rows are deleted.
            schema += &format!(
                "; CREATE TABLE {stream} (position INTEGER PRIMARY KEY AUTOINCREMENT, job INTEGER NOT NULL,
                     unit INTEGER NOT NULL, topic TEXT NOT NULL, stored INTEGER NOT NULL, payload BLOB NOT NULL)
                 ; CREATE INDEX {stream}_by_unit ON {stream} (job, unit)"
            );
        }
        let path = folder.join(FILE);
        Ok(Self { db: Mutex::new(sqlite::open(&path, &schema, VERSION)?), path })
    }

    fn db(&self) -> MutexGuard<'_, Connection> {
        self.db.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn bell(&self, stream: Stream) -> PathBuf {
        self.path.with_file_name(format!("{}.bell", stream.name()))
    }

    /// The commit stands even if this fails: followers recheck.
    fn ring(&self, stream: Stream) {
        let _ = File::options().append(true).create(true).open(self.bell(stream));
    }

    fn write<T>(&self, change: impl FnOnce(&Connection) -> rusqlite::Result<T>) -> Result<T> {
        let mut db = self.db();
        let transaction =
            db.transaction_with_behavior(TransactionBehavior::Immediate).at(&self.path)?;
        let outcome = change(&transaction).at(&self.path)?;
        transaction.commit().at(&self.path)?;
        Ok(outcome)
    }
}

fn insert(db: &Connection, Record { subject, payload }: &Record) -> rusqlite::Result<()> {
    let stream = subject.stream.name();
    let now = jiff::Timestamp::now().as_nanosecond() as i64;
    db.prepare_cached(&format!(
        "INSERT INTO {stream} (job, unit, topic, stored, payload) VALUES (?, ?, ?, ?, ?)"
    ))?
    .execute(params![subject.job.bits() as i64, subject.unit, subject.topic.name(), now, payload])
    .map(drop)
}

/// One page of matching entries. `order` is the SQL that follows `ORDER BY position`.
fn select(
    db: &Connection,
    filter: Filter,
    after: Position,
    order: &str,
) -> rusqlite::Result<Vec<Entry>> {
    let conditions = [
        ("position > ?", Some(Value::from(after.0 as i64))),
        ("job = ?", filter.job.map(|job| (job.bits() as i64).into())),
        ("unit = ?", filter.unit.map(Value::from)),
        ("topic = ?", filter.topic.map(|topic| topic.name().to_owned().into())),
    ];
    let (tests, values): (Vec<_>, Vec<_>) =
        conditions.into_iter().filter_map(|(test, value)| Some((test, value?))).unzip();
    let (stream, tests) = (filter.stream.name(), tests.join(" AND "));
    let mut statement = db.prepare_cached(&format!(
        "SELECT position, stored, payload FROM {stream} WHERE {tests} ORDER BY position {order}"
    ))?;
    let mut rows = statement.query(params_from_iter(values))?;
    let (mut entries, mut bytes) = (Vec::new(), 0);
    while bytes < PAGE_BYTES
        && let Some(row) = rows.next()?
    {
        let entry = Entry {
            position: Position(row.get::<_, i64>(0)? as u64),
            stored: row.get(1)?,
            payload: row.get(2)?,
        };
        bytes += entry.payload.len();
        entries.push(entry);
    }
    Ok(entries)
}

fn newest(db: &Connection, subject: Subject) -> rusqlite::Result<Option<Entry>> {
    Ok(select(db, subject.into(), Position::START, "DESC LIMIT 1")?.pop())
}

impl Log for Embedded {
    fn append(&self, records: &[Record]) -> Result<()> {
        records.iter().try_for_each(Record::check_size)?;
        self.write(|db| records.iter().try_for_each(|record| insert(db, record)))?;
        for stream in Stream::ALL {
            if records.iter().any(|record| record.subject.stream == stream) {
                self.ring(stream);
            }
        }
        Ok(())
    }

    fn claim(&self, record: &Record) -> Result<Claim> {
        record.check_size()?;
        let claim = self.write(|db| match newest(db, record.subject)? {
            Some(holder) if holder.payload == record.payload => Ok(Claim::Won),
            Some(holder) => Ok(Claim::Lost(holder)),
            None => insert(db, record).map(|()| Claim::Won),
        })?;
        self.ring(record.subject.stream);
        Ok(claim)
    }

    fn last(&self, subject: Subject) -> Result<Option<Entry>> {
        newest(&self.db(), subject).at(&self.path)
    }

    fn read(&self, filter: Filter, after: Position) -> Result<Box<dyn Reader + '_>> {
        Ok(Box::new(Cursor { log: self, filter, after, bell: None }))
    }

    fn head(&self, stream: Stream) -> Result<Head> {
        let query = "SELECT value, coalesce((SELECT seq FROM sqlite_sequence WHERE name = ?), 0) FROM identity";
        self.db()
            .query_row(query, [stream.name()], |row| {
                Ok(Head { identity: row.get(0)?, last: Position(row.get::<_, i64>(1)? as u64) })
            })
            .at(&self.path)
    }

    fn engine(&self) -> Engine {
        Engine { name: "SQLite", version: rusqlite::version().into() }
    }
}

struct Cursor<'a> {
    log: &'a Embedded,
    filter: Filter,
    after: Position,
    bell: Option<Inotify>,
}

impl Cursor<'_> {
    fn watch_bell(&self) -> nix::Result<Inotify> {
        let (bell, path) = (
            Inotify::init(InitFlags::IN_CLOEXEC | InitFlags::IN_NONBLOCK)?,
            self.log.bell(self.filter.stream),
        );
        if !path.exists() {
            self.log.ring(self.filter.stream);
        }
        bell.add_watch(&path, AddWatchFlags::IN_CLOSE_WRITE)?;
        Ok(bell)
    }
}

impl Reader for Cursor<'_> {
    fn next(&mut self, wait: Duration) -> Result<Vec<Entry>> {
        let deadline = Instant::now() + wait;
        if !wait.is_zero() && self.bell.is_none() {
            // A user has only so many inotify instances. Without one, rechecks find the commits.
            self.bell = self.watch_bell().ok();
        }
        loop {
            let entries =
                select(&self.log.db(), self.filter, self.after, &format!("LIMIT {PAGE_ENTRIES}"))
                    .at(&self.log.path)?;
            let left = deadline.saturating_duration_since(Instant::now());
            if let Some(last) = entries.last() {
                self.after = last.position;
            }
            if !entries.is_empty() || left.is_zero() {
                return Ok(entries);
            }
            let mut watched: Vec<_> =
                self.bell.iter().map(|bell| PollFd::new(bell.as_fd(), PollFlags::POLLIN)).collect();
            let pause = left.clamp(Duration::from_millis(1), RECHECK);
            if poll(&mut watched, PollTimeout::try_from(pause).expect("at most a second")) == Ok(1)
            {
                let _ = self.bell.as_ref().map(Inotify::read_events);
            }
        }
    }
}
