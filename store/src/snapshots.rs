//! A local index of jobs: each one's folded state as of one position in the events stream.
//!
//! It is a cache. Deleting the file loses nothing, since the next reader folds the log again.

use std::path::{Path, PathBuf};

use rusqlite::{Connection, OptionalExtension, params};
use xjob_schemas::{JobId, Nanos};

use crate::{At, Head, Position, Result, sqlite};

const SCHEMA: &str = "
    CREATE TABLE cursor (identity TEXT NOT NULL, position INTEGER NOT NULL);
    INSERT INTO cursor VALUES ('', 0);
    CREATE TABLE jobs (id TEXT PRIMARY KEY, name TEXT, created INTEGER NOT NULL, open INTEGER NOT NULL, state BLOB NOT NULL);
    CREATE INDEX jobs_by_age ON jobs (created) WHERE name NOT NULL;
    CREATE INDEX jobs_by_name ON jobs (name, created);
    CREATE INDEX open_jobs ON jobs (created) WHERE open AND name NOT NULL;
    CREATE TABLE links (link TEXT, id TEXT, PRIMARY KEY (link, id)) WITHOUT ROWID";

pub struct Snapshot {
    pub job: JobId,
    /// A job without a name is not listed yet.
    pub name: Option<String>,
    pub created: Nanos,
    pub open: bool,
    /// Words to find it by. It is still found by those that it once had.
    pub links: Vec<String>,
    pub state: Vec<u8>,
}

pub enum Selection<'a> {
    All,
    Open,
    Newest,
    Linked(&'a str),
    NewestNamed(&'a str),
    /// At most a few: enough to tell one from several.
    IdPrefix(&'a str),
}

pub struct Snapshots {
    path: PathBuf,
    db: Connection,
}

impl Snapshots {
    pub fn open(path: &Path) -> Result<Self> {
        Ok(Self { db: sqlite::open(path, SCHEMA, 1)?, path: path.to_owned() })
    }

    pub fn in_memory() -> Self {
        let db = Connection::open_in_memory().and_then(|db| db.execute_batch(SCHEMA).map(|()| db));
        Self { db: db.expect("SQLite works in memory"), path: ":memory:".into() }
    }

    /// The stream that was folded, and how far.
    pub fn cursor(&self) -> Result<Head> {
        let head = |row: &rusqlite::Row| {
            Ok(Head { identity: row.get(0)?, last: Position(row.get::<_, i64>(1)? as u64) })
        };
        self.db.query_row("SELECT identity, position FROM cursor", [], head).at(&self.path)
    }

    /// Moves the cursor and stores the states that changed on the way, both or neither.
    /// Does nothing if a rival has moved the cursor away from `from`. A move to the start of a
    /// stream forgets every job.
    pub fn advance(
        &self,
        from: &Head,
        to: &Head,
        changed: impl IntoIterator<Item = Snapshot>,
    ) -> Result<()> {
        let advance = || {
            let transaction = self.db.unchecked_transaction()?;
            let moved = transaction.execute(
                "UPDATE cursor SET identity = ?, position = ? WHERE identity = ? AND position = ?",
                params![to.identity, to.last.0 as i64, from.identity, from.last.0 as i64],
            )?;
            if moved == 0 {
                return Ok(());
            }
            if to.last == Position::START {
                transaction.execute_batch("DELETE FROM jobs; DELETE FROM links")?;
            }
            for Snapshot { job, name, created, open, links, state } in changed {
                for link in links {
                    transaction
                        .prepare_cached("INSERT OR IGNORE INTO links VALUES (?, ?)")?
                        .execute([link, job.to_string()])?;
                }
                transaction
                    .prepare_cached("REPLACE INTO jobs VALUES (?, ?, ?, ?, ?)")?
                    .execute(params![job.to_string(), name, created, open, state])?;
            }
            transaction.commit()
        };
        advance().at(&self.path)
    }

    pub fn get(&self, job: JobId) -> Result<Option<Vec<u8>>> {
        let mut statement =
            self.db.prepare_cached("SELECT state FROM jobs WHERE id = ?").at(&self.path)?;
        statement.query_row([job.to_string()], |row| row.get(0)).optional().at(&self.path)
    }

    /// The states of listed jobs, oldest first.
    pub fn select(&self, selection: Selection) -> Result<Vec<Vec<u8>>> {
        let (rest, text) = match selection {
            Selection::All => ("ORDER BY created", None),
            Selection::Open => ("AND open ORDER BY created", None),
            Selection::Newest => ("ORDER BY created DESC LIMIT 1", None),
            Selection::Linked(link) => {
                ("AND id IN (SELECT id FROM links WHERE link = ?) ORDER BY +created", Some(link))
            }
            Selection::NewestNamed(name) => {
                ("AND name = ? ORDER BY created DESC LIMIT 1", Some(name))
            }
            Selection::IdPrefix(prefix) => {
                ("AND id BETWEEN ?1 AND ?1 || '~' LIMIT 4", Some(prefix))
            }
        };
        let mut statement = self
            .db
            .prepare(&format!("SELECT state FROM jobs WHERE name NOT NULL {rest}"))
            .at(&self.path)?;
        let states = statement.query_map(rusqlite::params_from_iter(text), |row| row.get(0));
        states.and_then(Iterator::collect).at(&self.path)
    }
}
