//! The log in a SQLite file, for one host and no server.
//!
//! Each stream is a table, and a position is a row id. After a commit the writer rings the bell.

use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicI32, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use rusqlite::hooks::Wal;
use rusqlite::types::Value;
use rusqlite::{Connection, TransactionBehavior, params, params_from_iter};
use xjob_schemas::{Filter, Stream};

use crate::bell::Bell;
use crate::{
    At, Claim, Engine, Entry, Head, Log, Position, Reader, Record, Result, replace_file, sqlite,
};

const FILE: &str = "log.db";
const VERSION: u32 = 1;
const PAGE_ENTRIES: usize = 1024;
const PAGE_BYTES: usize = 4 << 20;
/// How soon a follower finds a commit whose writer died before it rang.
const RECHECK: Duration = Duration::from_secs(1);

pub struct Embedded {
    path: PathBuf,
    db: Mutex<Connection>,
    /// Without one, rechecks find the commits.
    bell: Option<Bell>,
    /// As the last commit left it.
    wal_pages: Arc<AtomicI32>,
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
                 ; CREATE INDEX {stream}_by_unit ON {stream} (job, unit)
                 ; CREATE INDEX {stream}_by_job ON {stream} (job)"
            );
        }
        let path = folder.join(FILE);
        let (mut db, wal_pages) =
            (sqlite::open(&path, &schema, VERSION)?, Arc::<AtomicI32>::default());
        // This takes the place of SQLite's own checkpoint, which would come before the bell.
        let noted = wal_pages.clone();
        db.wal_hook(Some(move |_: &mut Wal, pages| {
            noted.store(pages, Ordering::Relaxed);
            Ok(())
        }))
        .at(&path)?;
        Ok(Self { db: Mutex::new(db), path, bell: Bell::open(&folder.join("bell")), wal_pages })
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
        if self.wal_pages.swap(0, Ordering::Relaxed) >= sqlite::WAL_PAGES {
            let _ = self.db().execute_batch("PRAGMA wal_checkpoint(PASSIVE)");
        }
    }

    fn blob(&self, id: &str) -> PathBuf {
        self.path.with_file_name("blobs").join(id)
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
    let index = match (filter.job, filter.unit) {
        (Some(_), Some(_)) => format!("INDEXED BY {stream}_by_unit"),
        (Some(_), None) => format!("INDEXED BY {stream}_by_job"),
        (None, _) => String::new(),
    };
    let mut statement = db.prepare_cached(&format!(
        "SELECT position, stored, payload FROM {stream} {index} WHERE {tests} ORDER BY position {order}"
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
        // A power cut may have left the file empty.
        if self.blob(id).metadata().is_ok_and(|file| file.len() == bytes.len() as u64) {
            return Ok(());
        }
        replace_file(&self.blob(id), bytes)
    }

    fn get_blob(&self, id: &str) -> Result<Option<Vec<u8>>> {
        match std::fs::read(self.blob(id)) {
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => Ok(None),
            bytes => bytes.map(Some).at(&self.blob(id)),
        }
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
