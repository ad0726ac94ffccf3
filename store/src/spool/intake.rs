//! An embedded log that takes in the shared spools before it is read, each from where it left off.
//!
//! Reading one job takes in only that one. A job whose units have all ended is never looked at again, and the
//! shared folder is listed only when it has changed.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::Write;
use std::path::PathBuf;
use std::sync::Once;
use std::time::{Duration, Instant};

use rusqlite::{Connection, OptionalExtension, params};
use xjob_schemas::{Filter, JobId, Nanos, SECOND, Stream, Topic};

use super::shared::{Seat, SharedFolder, modified};
use crate::{
    At, Claim, Embedded, Engine, Entry, Error, Head, Log, Position, Reader, Record, Result, Stock,
    now,
};

const SCHEMA: &str = "CREATE TABLE folder (log TEXT NOT NULL, modified INTEGER NOT NULL, since INTEGER NOT NULL, sure INTEGER NOT NULL)
    ; CREATE TABLE jobs (job TEXT PRIMARY KEY, due INTEGER)
    ; CREATE INDEX open_jobs ON jobs (due) WHERE due IS NOT NULL
    ; CREATE TABLE spools (job TEXT, unit INTEGER, taken INTEGER, PRIMARY KEY (job, unit))";
/// In place of an offset.
const ALL_TAKEN: i64 = -1;

const LOOK: Duration = Duration::from_secs(1);
/// Two changes within this time may give a folder the same date.
const GRAIN: Nanos = 3 * SECOND;
/// A job that has been silent for the first is looked at only once in the second, unless it is asked for.
const DORMANT: Nanos = 3600 * SECOND;
const DORMANT_LOOK: Nanos = 600 * SECOND;

pub(crate) struct Intake {
    pub log: Embedded,
    pub shared: SharedFolder,
    /// This host's own file, which says how far it has come.
    pub path: PathBuf,
    /// Whether it also takes in jobs that were not asked for by id.
    pub whole: bool,
}

impl Intake {
    /// What goes wrong here must not hide the host's own jobs.
    fn take_in(&self, job: Option<JobId>) {
        static WARNED: Once = Once::new();
        let Some(changed) = modified(&self.shared.0) else { return };
        if job.map_or(self.whole, |job| self.shared.folder(job).exists())
            && let Err(error) = self.catch_up(job, changed)
        {
            let warning = format!("xjob: warning: jobs of other hosts may be missing: {error}\n");
            WARNED.call_once(|| _ = std::io::stderr().write_all(warning.as_bytes()));
        }
    }

    fn catch_up(&self, job: Option<JobId>, changed: Nanos) -> Result<()> {
        let db = crate::sqlite::open(&self.path, SCHEMA, 1)?;
        let turn = File::create(self.path.with_extension("turn")).at(&self.path)?;
        turn.lock().at(&self.path)?;
        let identity = self.log.head(Stream::Events)?.identity;
        for job in self.jobs_due(&db, &identity, job, changed).at(&self.path)? {
            let seats = self.shared.seats(job);
            let (mut ended, mut heard) = (0, modified(&self.shared.folder(job)));
            for &seat in &seats {
                match self.take_spool(&db, job, seat)? {
                    true => ended += 1,
                    false => heard = heard.max(self.shared.heard(job, seat.unit, seat.units)),
                }
            }
            let due = heard.filter(|_| seats.first().is_none_or(|seat| ended < seat.units));
            let due =
                due.map(|heard| if now() - heard > DORMANT { now() + DORMANT_LOOK } else { 0 });
            let note = "INSERT INTO jobs VALUES (?1, ?2) ON CONFLICT DO UPDATE SET due = ?2 WHERE due IS NOT ?2";
            db.execute(note, params![job.to_string(), due]).at(&self.path)?;
            if due.is_none() {
                db.execute("DELETE FROM spools WHERE job = ?", [job.to_string()]).at(&self.path)?;
            }
        }
        Ok(())
    }

    fn jobs_due(
        &self,
        db: &Connection,
        identity: &str,
        job: Option<JobId>,
        changed: Nanos,
    ) -> rusqlite::Result<Vec<JobId>> {
        let listed = "SELECT modified, since, sure FROM folder WHERE log = ?";
        let listed: Option<(Nanos, Nanos, bool)> =
            db.query_row(listed, [identity], |row| row.try_into()).optional()?;
        if listed.is_none() {
            db.execute_batch("DELETE FROM folder; DELETE FROM jobs; DELETE FROM spools")?;
            db.execute("INSERT INTO folder VALUES (?, 0, 0, 0)", [identity])?;
        }
        if let Some(job) = job {
            let mut done = db.prepare("SELECT 1 FROM jobs WHERE job = ? AND due IS NULL")?;
            return Ok(Vec::from_iter((!done.exists([job.to_string()])?).then_some(job)));
        }
        let listed = listed.filter(|&(modified, ..)| modified == changed);
        if listed.is_none_or(|(.., sure)| !sure) {
            let (now, change) = (now(), db.unchecked_transaction()?);
            let known: HashSet<String> = (db.prepare("SELECT job FROM jobs")?)
                .query_map([], |row| row.get(0))?
                .collect::<Result<_, _>>()?;
            let folders = fs::read_dir(&self.shared.0).into_iter().flatten().flatten();
            for name in folders.flat_map(|folder| folder.file_name().into_string()) {
                if !known.contains(&name) && name.parse::<JobId>().is_ok() {
                    db.execute("INSERT INTO jobs VALUES (?, 0)", [name])?;
                }
            }
            let since = listed.map_or(now, |(_, since, _)| since);
            let values = params![changed, since, now - since > GRAIN];
            db.execute("UPDATE folder SET modified = ?, since = ?, sure = ?", values)?;
            change.commit()?;
        }
        let mut due = db.prepare("SELECT job FROM jobs WHERE due IS NOT NULL AND due <= ?")?;
        let due = due.query_map([now()], |row| row.get::<_, String>(0))?;
        due.filter_map(|name| name.map(|name| name.parse().ok()).transpose()).collect()
    }

    /// Whether the log now has all that the unit will ever write.
    fn take_spool(&self, db: &Connection, job: JobId, seat: Seat) -> Result<bool> {
        let (name, taken) =
            (job.to_string(), "SELECT taken FROM spools WHERE job = ? AND unit = ?");
        let taken = db.query_row(taken, params![name, seat.unit], |row| row.get::<_, i64>(0));
        let Ok(mut taken) = u64::try_from(taken.optional().at(&self.path)?.unwrap_or(0)) else {
            return Ok(true);
        };
        let note = |taken: i64| {
            let values = params![name, seat.unit, taken];
            db.execute("REPLACE INTO spools VALUES (?, ?, ?)", values).at(&self.path)
        };
        let size = loop {
            let Some((records, end, size)) = self.shared.page(job, seat.unit, seat.units, taken)
            else {
                return Ok(false);
            };
            if end == taken {
                break size;
            }
            self.log.append(&records)?;
            taken = end;
            note(taken as i64)?;
        };
        // What does not check in a finished spool is damaged for good, and readers count the gap.
        let Some(closing) = seat.has_ended.then(|| self.shared.closing_events(job, seat)).flatten()
        else {
            return Ok(false);
        };
        if taken < size {
            self.log.append(&closing)?;
        }
        note(ALL_TAKEN).map(|_| true)
    }
}

impl Log for Intake {
    fn append(&self, records: &[Record]) -> Result<()> {
        let mut requests = records.iter().filter(|record| record.subject.topic == Topic::Request);
        if requests.any(|record| self.shared.folder(record.subject.job).exists()) {
            let cause = "with no server, a job on another host can only be read; use scancel to end it, and --on in its script for rules";
            return Err(Error::refused(409, cause));
        }
        self.log.append(records)
    }

    fn claim(&self, record: &Record) -> Result<Claim> {
        self.log.claim(record)
    }

    fn claim_and_append(&self, record: &Record, then: &[Record]) -> Result<Claim> {
        self.log.claim_and_append(record, then)
    }

    fn newest(&self, filters: &[Filter]) -> Result<Vec<Option<Entry>>> {
        self.log.newest(filters)
    }

    /// Whoever reads a job's samples has just read its events.
    fn read(&self, filter: Filter, after: Position) -> Result<Box<dyn Reader + '_>> {
        if filter.stream == Stream::Events && filter.job.is_some() {
            self.take_in(filter.job);
        }
        let reader = self.log.read(filter, after)?;
        Ok(Box::new(Follower { intake: self, job: filter.job, reader, looked: Instant::now() }))
    }

    /// A catalog asks this before it reads.
    fn head(&self, stream: Stream) -> Result<Head> {
        if stream == Stream::Events {
            self.take_in(None);
        }
        self.log.head(stream)
    }

    fn stored_at(&self, position: Position) -> Result<Option<xjob_schemas::Nanos>> {
        self.log.stored_at(position)
    }

    fn put_blob(&self, id: &str, bytes: &[u8]) -> Result<()> {
        self.log.put_blob(id, bytes)
    }

    fn get_blob(&self, id: &str) -> Result<Option<Vec<u8>>> {
        self.log.get_blob(id)
    }

    fn stock(&self) -> Option<&dyn Stock> {
        self.log.stock()
    }

    fn engine(&self) -> Engine {
        self.log.engine()
    }
}

struct Follower<'a> {
    intake: &'a Intake,
    job: Option<JobId>,
    reader: Box<dyn Reader + 'a>,
    looked: Instant,
}

impl Reader for Follower<'_> {
    fn next(&mut self, wait: Duration) -> Result<Vec<Entry>> {
        let began = Instant::now();
        loop {
            if self.looked.elapsed() >= LOOK {
                self.intake.take_in(self.job);
                self.looked = Instant::now();
            }
            let left = wait.saturating_sub(began.elapsed());
            let entries = self.reader.next(left.min(LOOK))?;
            if !entries.is_empty() || left <= LOOK {
                return Ok(entries);
            }
        }
    }
}
