//! A local index of jobs: each one's folded state as of one position in the events stream.
//!
//! It is a cache. Deleting the file loses nothing, since the next reader folds the log again.

use std::path::{Path, PathBuf};

use rusqlite::types::Value;
use rusqlite::{Connection, OptionalExtension, params};
use serde::{Deserialize, Serialize};
use xjob_schemas::{JobId, Nanos};

use crate::{At, Head, Position, Result, sqlite};

/// `jobs_by_age` has all that searches and sums read, so that they pass over no state.
const SCHEMA: &str = "
    CREATE TABLE cursor (identity TEXT NOT NULL, position INTEGER NOT NULL, stored INTEGER NOT NULL, skipped INTEGER NOT NULL);
    INSERT INTO cursor VALUES ('', 0, 0, 0);
    CREATE TABLE jobs (id TEXT PRIMARY KEY, name TEXT, created INTEGER NOT NULL, open INTEGER NOT NULL,
        owner TEXT, status TEXT, readers TEXT, words TEXT, cpu REAL, requested REAL, wall REAL, lost REAL, state BLOB NOT NULL);
    CREATE INDEX jobs_by_age ON jobs (created, id, owner, status, readers, words, cpu, requested, wall, lost) WHERE name NOT NULL;
    CREATE INDEX jobs_by_name ON jobs (name, created, id);
    CREATE INDEX open_jobs ON jobs (created, id) WHERE open AND name NOT NULL;
    CREATE TABLE links (link TEXT, id TEXT, PRIMARY KEY (link, id)) WITHOUT ROWID";

pub struct Snapshot {
    pub job: JobId,
    /// A job without a name is not listed yet.
    pub name: Option<String>,
    pub created: Nanos,
    pub open: bool,
    pub owner: String,
    pub status: String,
    /// Who may see it. None has a space.
    pub readers: Vec<String>,
    /// What a search looks in.
    pub words: String,
    pub costs: Costs,
    /// Words to find it by. It is still found by those that it once had.
    pub links: Vec<String>,
    pub state: Vec<u8>,
}

/// What some events have changed.
#[derive(Default)]
pub struct Changes {
    pub jobs: Vec<Snapshot>,
    pub forgotten: Vec<JobId>,
    /// How many could not be read.
    pub skipped: u32,
}

#[derive(Clone, Copy, Default)]
pub struct Costs {
    pub cpu_s: f64,
    pub requested_cpu_s: f64,
    pub wall_s: f64,
    pub lost_events: f64,
}

/// The jobs of one owner that have one status.
pub struct Tally {
    pub owner: String,
    pub status: String,
    pub jobs: i64,
    pub costs: Costs,
}

/// The jobs that meet all of these.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Selection {
    /// Also if it is not listed yet.
    pub id: Option<JobId>,
    pub id_prefix: Option<String>,
    pub name: Option<String>,
    pub link: Option<String>,
    pub owner: Option<String>,
    pub status: Option<String>,
    /// A part of its words, in any case.
    pub search: Option<String>,
    pub open: bool,
    /// One of these is among its readers.
    #[serde(skip)]
    pub reader: Option<Vec<String>>,
    /// Older than the job that was created then, with that id.
    pub before: Option<(Nanos, JobId)>,
    pub limit: Option<u32>,
}

impl Selection {
    /// With the values of its parameters.
    fn sql(&self) -> (String, Vec<Value>) {
        let (mut tests, mut values) = (Vec::new(), Vec::new());
        let texts = [
            ("id = ?", self.id.map(String::from)),
            ("id >= ?", self.id_prefix.clone()),
            ("id < ? || '~'", self.id_prefix.clone()),
            ("name = ?", self.name.clone()),
            ("id IN (SELECT id FROM links WHERE link = ?)", self.link.clone()),
            ("owner = ?", self.owner.clone()),
            ("status = ?", self.status.clone()),
            ("instr(words, ?)", self.search.as_deref().map(str::to_lowercase)),
        ];
        for (test, text) in texts.into_iter().filter_map(|(test, text)| Some((test, text?))) {
            tests.push(test.to_owned());
            values.push(text.into());
        }
        tests.extend(self.id.is_none().then(|| "name NOT NULL".into()));
        tests.extend(self.open.then(|| "open".into()));
        if let Some(names) = &self.reader {
            tests.push(format!("(0{})", " OR instr(readers, ?)".repeat(names.len())));
            values.extend(names.iter().map(|name| format!(" {name} ").into()));
        }
        if let Some((created, id)) = self.before {
            tests.push("(created, id) < (?, ?)".into());
            values.extend([created.into(), id.to_string().into()]);
        }
        // The plus keeps SQLite from walking all jobs in order, where it can look a few up.
        let plus = if self.id_prefix.is_some() || self.link.is_some() { "+" } else { "" };
        let limit = self.limit.map_or(-1, i64::from);
        (
            format!(
                "WHERE {} ORDER BY {plus}created DESC, id DESC LIMIT {limit}",
                tests.join(" AND ")
            ),
            values,
        )
    }
}

pub struct Snapshots {
    path: PathBuf,
    db: Connection,
}

impl Snapshots {
    pub(crate) fn open(path: &Path) -> Result<Self> {
        Ok(Self { db: sqlite::open(path, SCHEMA, 1)?, path: path.to_owned() })
    }

    pub fn in_memory() -> Self {
        let db = Connection::open_in_memory().and_then(|db| db.execute_batch(SCHEMA).map(|()| db));
        Self { db: db.expect("SQLite works in memory"), path: ":memory:".into() }
    }

    /// The stream that was folded, and how far.
    pub fn cursor(&self) -> Result<Head> {
        let head = |row: &rusqlite::Row| {
            Ok(Head {
                identity: row.get(0)?,
                last: Position(row.get::<_, i64>(1)? as u64),
                stored: row.get(2)?,
            })
        };
        self.db
            .prepare_cached("SELECT identity, position, stored FROM cursor")
            .and_then(|mut query| query.query_row([], head))
            .at(&self.path)
    }

    /// Moves the cursor and stores the states that changed on the way, both or neither.
    /// Does nothing if a rival has moved the cursor away from `from`. A move to the start of a
    /// stream forgets every job.
    pub fn advance(&self, from: &Head, to: &Head, changes: Changes) -> Result<()> {
        let advance = || {
            let transaction = self.db.unchecked_transaction()?;
            let moved = transaction.execute(
                "UPDATE cursor SET identity = ?, position = ?, stored = ?, skipped = skipped + ? WHERE identity = ? AND position = ?",
                params![to.identity, to.last.0 as i64, to.stored, changes.skipped, from.identity, from.last.0 as i64],
            )?;
            if moved == 0 {
                return Ok(());
            }
            if to.last == Position::START {
                transaction.execute_batch(
                    "DELETE FROM jobs; DELETE FROM links; UPDATE cursor SET skipped = 0",
                )?;
            }
            let mut removed = 0;
            for job in changes.forgotten {
                removed += transaction
                    .prepare_cached("DELETE FROM jobs WHERE id = ?")?
                    .execute([job.to_string()])?;
            }
            if removed > 0 {
                transaction
                    .execute_batch("DELETE FROM links WHERE id NOT IN (SELECT id FROM jobs)")?;
            }
            for Snapshot {
                job,
                name,
                created,
                open,
                owner,
                status,
                readers,
                words,
                costs,
                links,
                state,
            } in changes.jobs
            {
                for link in links {
                    transaction
                        .prepare_cached("INSERT OR IGNORE INTO links VALUES (?, ?)")?
                        .execute([link, job.to_string()])?;
                }
                transaction
                    .prepare_cached(
                        "REPLACE INTO jobs VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
                    )?
                    .execute(params![
                        job.to_string(),
                        name,
                        created,
                        open,
                        owner,
                        status,
                        format!(" {} ", readers.join(" ")),
                        words.to_lowercase(),
                        costs.cpu_s,
                        costs.requested_cpu_s,
                        costs.wall_s,
                        costs.lost_events,
                        state
                    ])?;
            }
            transaction.commit()
        };
        advance().at(&self.path)
    }

    /// How many events could not be read.
    pub fn skipped(&self) -> Result<u32> {
        self.db.query_row("SELECT skipped FROM cursor", [], |row| row.get(0)).at(&self.path)
    }

    pub fn get(&self, job: JobId) -> Result<Option<Vec<u8>>> {
        let mut statement =
            self.db.prepare_cached("SELECT state FROM jobs WHERE id = ?").at(&self.path)?;
        statement.query_row([job.to_string()], |row| row.get(0)).optional().at(&self.path)
    }

    /// Their states, the newest first.
    pub fn select(&self, selection: &Selection) -> Result<Vec<Vec<u8>>> {
        let (rest, values) = selection.sql();
        let mut statement =
            self.db.prepare_cached(&format!("SELECT state FROM jobs {rest}")).at(&self.path)?;
        let states = statement.query_map(rusqlite::params_from_iter(values), |row| row.get(0));
        states.and_then(Iterator::collect).at(&self.path)
    }

    /// Of the jobs that were created since then.
    pub fn tallies(&self, since: Nanos) -> Result<Vec<Tally>> {
        let query =
            "SELECT owner, status, count(*), total(cpu), total(requested), total(wall), total(lost)
            FROM jobs WHERE name NOT NULL AND created >= ? GROUP BY owner, status";
        let tally = |row: &rusqlite::Row| {
            let costs = Costs {
                cpu_s: row.get(3)?,
                requested_cpu_s: row.get(4)?,
                wall_s: row.get(5)?,
                lost_events: row.get(6)?,
            };
            Ok(Tally { owner: row.get(0)?, status: row.get(1)?, jobs: row.get(2)?, costs })
        };
        self.db
            .prepare(query)
            .and_then(|mut query| query.query_map([since], tally)?.collect())
            .at(&self.path)
    }
}
