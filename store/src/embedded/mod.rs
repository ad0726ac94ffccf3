//! The log in a SQLite file, for one host and no server.
//!
//! Each stream is a table, and a position is a row id. After a commit the writer rings the bell.

mod archive;
mod blobs;
mod pages;
mod repair;
mod stock;

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicI32, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use rusqlite::hooks::Wal;
use rusqlite::types::Value;
use rusqlite::{Connection, Rows, TransactionBehavior, params, params_from_iter};
use xjob_schemas::{Filter, Nanos, Stream};

use crate::bell::Bell;
use crate::{
    At, Claim, Engine, Entry, Head, Log, Position, Reader, Record, Result, Stock, now, sqlite,
};
pub use archive::{Archive, ArchiveWriter};
use blobs::Blobs;
pub use repair::Salvage;
pub(crate) use repair::aside;

const FILE: &str = "log.db";
const VERSION: u32 = 1;
const PAGE_ENTRIES: usize = 1024;
const PAGE_BYTES: usize = 4 << 20;
/// How soon a follower finds a commit whose writer died before it rang.
const RECHECK: Duration = Duration::from_secs(1);

pub struct Embedded {
    path: PathBuf,
    db: Mutex<Connection>,
    blobs: Blobs,
    /// Without one, rechecks find the commits.
    bell: Option<Bell>,
    /// As the last commit left it.
    wal_pages: Arc<AtomicI32>,
}

fn schema() -> String {
    let mut schema =
        String::from("CREATE TABLE identity AS SELECT lower(hex(randomblob(8))) AS value");
    for stream in Stream::ALL.map(Stream::name) {
        // AUTOINCREMENT keeps positions from being reused once old rows are deleted.
        schema += &format!(
            "; CREATE TABLE {stream} (position INTEGER PRIMARY KEY AUTOINCREMENT, job INTEGER NOT NULL,
                 unit INTEGER NOT NULL, topic TEXT NOT NULL, stored INTEGER NOT NULL, payload BLOB NOT NULL)
             ; CREATE INDEX {stream}_by_unit ON {stream} (job, unit)
             ; CREATE INDEX {stream}_by_job ON {stream} (job)"
        );
    }
    schema
}

impl Embedded {
    /// Opens the log in this folder, and makes both if need be.
    pub fn open(folder: &Path) -> Result<Self> {
        let path = folder.join(FILE);
        sqlite::check_not_emptied(&path)?;
        let log = Self::with(sqlite::open(&path, &schema(), VERSION)?, path);
        // This takes the place of SQLite's own checkpoint, which would come before the bell.
        let noted = log.wal_pages.clone();
        log.db()
            .wal_hook(Some(move |_: &mut Wal, pages| {
                noted.store(pages, Ordering::Relaxed);
                Ok(())
            }))
            .at(&log.path)?;
        Ok(Self { bell: Bell::open(&folder.join("bell")), ..log })
    }

    fn with(db: Connection, path: PathBuf) -> Self {
        let blobs = Blobs(path.with_file_name("blobs"));
        Self { db: Mutex::new(db), path, blobs, bell: None, wal_pages: Arc::default() }
    }

    fn db(&self) -> MutexGuard<'_, Connection> {
        self.db.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Wakes the readers, and only then does what may wait for the disk.
    fn after_commit<'a>(&self, records: impl Iterator<Item = &'a Record> + Clone) {
        for (bell, stream) in
            self.bell.iter().flat_map(|bell| Stream::ALL.map(|stream| (bell, stream)))
        {
            if records.clone().any(|record| record.subject.stream == stream) {
                bell.ring(stream);
            }
        }
        self.checkpoint_if_due();
    }

    fn checkpoint_if_due(&self) {
        if self.wal_pages.swap(0, Ordering::Relaxed) >= sqlite::WAL_PAGES {
            let _ = self.db().execute_batch("PRAGMA wal_checkpoint(PASSIVE)");
        }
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

fn insert(db: &Connection, record: &Record) -> rusqlite::Result<()> {
    insert_at(db, record, None, now()).map(drop)
}

/// Returns 0 if the position is taken.
fn insert_at(
    db: &Connection,
    Record { subject, payload }: &Record,
    position: Option<Position>,
    stored: Nanos,
) -> rusqlite::Result<usize> {
    let (stream, position) = (subject.stream.name(), position.map(|position| position.0 as i64));
    db.prepare_cached(&format!("INSERT OR IGNORE INTO {stream} VALUES (?, ?, ?, ?, ?, ?)"))?
        .execute(params![
            position,
            subject.job.bits() as i64,
            subject.unit,
            subject.topic.name(),
            stored,
            payload
        ])
}

/// `order` is the SQL that follows `ORDER BY position`.
fn query<T>(
    db: &Connection,
    columns: &str,
    filter: Filter,
    after: Position,
    order: &str,
    read: impl FnOnce(Rows) -> rusqlite::Result<T>,
) -> rusqlite::Result<T> {
    let conditions = [
        ("position > ?", Some(Value::from(after.0 as i64))),
        ("job = ?", filter.job.map(|job| (job.bits() as i64).into())),
        ("unit = ?", filter.unit.map(Value::from)),
        ("topic = ?", filter.topic.map(|topic| topic.name().to_owned().into())),
    ];
    let (tests, values): (Vec<_>, Vec<_>) =
        conditions.into_iter().filter_map(|(test, value)| Some((test, value?))).unzip();
    let (stream, tests) = (filter.stream.name(), tests.join(" AND "));
    let index = match (filter.job, filter.unit) {
        (Some(_), Some(_)) => format!("INDEXED BY {stream}_by_unit"),
        (Some(_), None) => format!("INDEXED BY {stream}_by_job"),
        (None, _) => String::new(),
    };
    let mut statement = db.prepare_cached(&format!(
        "SELECT {columns} FROM {stream} {index} WHERE {tests} ORDER BY position {order}"
    ))?;
    read(statement.query(params_from_iter(values))?)
}

/// One page of matching entries.
fn select(
    db: &Connection,
    filter: Filter,
    after: Position,
    order: &str,
) -> rusqlite::Result<Vec<Entry>> {
    query(db, "position, stored, payload", filter, after, order, page)
}

fn page(mut rows: Rows) -> rusqlite::Result<Vec<Entry>> {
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

fn newest(db: &Connection, filter: Filter) -> rusqlite::Result<Option<Entry>> {
    Ok(select(db, filter, Position::START, "DESC LIMIT 1")?.pop())
}

impl Log for Embedded {
    fn append(&self, records: &[Record]) -> Result<()> {
        records.iter().try_for_each(Record::check_size)?;
        self.write(|db| records.iter().try_for_each(|record| insert(db, record)))?;
        self.after_commit(records.iter());
        Ok(())
    }

    fn claim(&self, record: &Record) -> Result<Claim> {
        self.claim_and_append(record, &[])
    }

    fn claim_and_append(&self, record: &Record, then: &[Record]) -> Result<Claim> {
        let all = [record].into_iter().chain(then);
        all.clone().try_for_each(Record::check_size)?;
        let claim = self.write(|db| {
            match newest(db, record.subject.into())? {
                Some(holder) if holder.payload != record.payload => return Ok(Claim::Lost(holder)),
                Some(_) => {}
                None => insert(db, record)?,
            }
            then.iter().try_for_each(|record| insert(db, record)).map(|()| Claim::Won)
        })?;
        self.after_commit(all);
        Ok(claim)
    }

    fn newest(&self, filters: &[Filter]) -> Result<Vec<Option<Entry>>> {
        filters.iter().map(|&filter| newest(&self.db(), filter).at(&self.path)).collect()
    }

    fn read(&self, filter: Filter, after: Position) -> Result<Box<dyn Reader + '_>> {
        Ok(Box::new(Cursor { log: self, filter, after }))
    }

    fn put_blob(&self, id: &str, bytes: &[u8]) -> Result<()> {
        self.blobs.put(id, bytes)
    }

    fn get_blob(&self, id: &str) -> Result<Option<Vec<u8>>> {
        self.blobs.get(id)
    }

    fn stock(&self) -> Option<&dyn Stock> {
        Some(self)
    }

    fn head(&self, stream: Stream) -> Result<Head> {
        let query = "SELECT value, coalesce((SELECT seq FROM sqlite_sequence WHERE name = ?), 0) FROM identity";
        self.db()
            .query_row(query, [stream.name()], |row| {
                Ok(Head::new(row.get(0)?, Position(row.get::<_, i64>(1)? as u64)))
            })
            .at(&self.path)
    }

    fn stored_at(&self, Position(at): Position) -> Result<Option<Nanos>> {
        let query = "SELECT max(stored) FROM events WHERE position = ?";
        self.db().query_row(query, [at as i64], |row| row.get(0)).at(&self.path)
    }

    fn engine(&self) -> Engine {
        Engine { name: "SQLite".into(), version: rusqlite::version().into() }
    }
}

struct Cursor<'a> {
    log: &'a Embedded,
    filter: Filter,
    after: Position,
}

impl Reader for Cursor<'_> {
    fn next(&mut self, wait: Duration) -> Result<Vec<Entry>> {
        let (deadline, stream) = (Instant::now() + wait, self.filter.stream);
        loop {
            let bell = self.log.bell.as_ref().map(|bell| (bell, bell.rings(stream)));
            // No index serves such a filter, so what did not match must not be searched again.
            let scans = self.filter.job.is_none() && self.filter.topic.is_some();
            let searched = if scans { self.log.head(stream)?.last } else { self.after };
            let entries =
                select(&self.log.db(), self.filter, self.after, &format!("LIMIT {PAGE_ENTRIES}"))
                    .at(&self.log.path)?;
            self.after = entries.last().map_or(searched.max(self.after), |last| last.position);
            let left = deadline.saturating_duration_since(Instant::now());
            if !entries.is_empty() || left.is_zero() {
                return Ok(entries);
            }
            match bell {
                Some((bell, rings)) => bell.wait(stream, rings, left.min(RECHECK)),
                None => std::thread::sleep(left.min(RECHECK)),
            }
        }
    }
}
