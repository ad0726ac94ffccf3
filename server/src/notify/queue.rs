//! The notifications that have not been taken yet, in a file that outlives the server.
//!
//! They are stored with the position in the log that they were found up to, so none is found twice or never.

use std::collections::HashSet;
use std::path::Path;
use std::sync::{Condvar, Mutex};
use std::time::Duration;

use anyhow::Result;
use rusqlite::{Connection, OptionalExtension, params};
use xjob_schemas::Nanos;
use xjob_store::Head;

use crate::hub::lock;

const SCHEMA: &str = "
    CREATE TABLE cursor (one INTEGER PRIMARY KEY, head BLOB NOT NULL);
    CREATE TABLE letters (number INTEGER PRIMARY KEY AUTOINCREMENT, subscription TEXT NOT NULL, id TEXT NOT NULL,
        body TEXT NOT NULL, found INTEGER NOT NULL, tries INTEGER NOT NULL DEFAULT 0, due INTEGER NOT NULL DEFAULT 0, error TEXT);
    CREATE INDEX letters_in_turn ON letters (subscription, number);
    CREATE TABLE alerts (rule TEXT, node TEXT, PRIMARY KEY (rule, node))";
/// For each subscription.
const MOST_LETTERS: i64 = 10_000;

pub(super) struct Letter {
    pub subscription: String,
    /// The same at every try.
    pub id: String,
    /// JSON.
    pub body: String,
    pub found: Nanos,
    pub tries: u32,
}

pub(crate) struct Queue {
    db: Mutex<Connection>,
    added: Condvar,
    /// The subscriptions that a thread is sending to.
    pub(super) busy: Mutex<HashSet<String>>,
}

impl Queue {
    pub(crate) fn open(path: &Path) -> Result<Self> {
        Ok(Self {
            db: Mutex::new(xjob_store::open_database(path, SCHEMA, 1)?),
            added: Condvar::new(),
            busy: Mutex::default(),
        })
    }

    pub(crate) fn cursor(&self) -> Result<Option<Head>> {
        let head: Option<Vec<u8>> =
            lock(&self.db).query_row("SELECT head FROM cursor", [], |row| row.get(0)).optional()?;
        Ok(head.map(|head| rmp_serde::from_slice(&head)).transpose()?)
    }

    /// Returns how many found no room.
    pub(super) fn add(&self, letters: &[Letter], cursor: &Head) -> Result<u64> {
        let (mut db, mut dropped) = (lock(&self.db), 0);
        let transaction = db.transaction()?;
        let insert = "INSERT INTO letters (subscription, id, body, found)
            SELECT ?1, ?2, ?3, ?4 WHERE (SELECT count(*) FROM letters WHERE subscription = ?1) < ?5";
        for Letter { subscription, id, body, found, .. } in letters {
            dropped += 1 - transaction.prepare_cached(insert)?.execute(params![
                subscription,
                id,
                body,
                found,
                MOST_LETTERS
            ])? as u64;
        }
        transaction
            .execute("REPLACE INTO cursor VALUES (1, ?)", [rmp_serde::to_vec_named(cursor)?])?;
        transaction.commit()?;
        (!letters.is_empty()).then(|| self.added.notify_all());
        Ok(dropped)
    }

    /// The subscriptions whose first letter is due, once more have come or this time has passed.
    pub(super) fn waiting(&self, patience: Duration) -> Result<Vec<String>> {
        let db = self
            .added
            .wait_timeout(lock(&self.db), patience)
            .unwrap_or_else(std::sync::PoisonError::into_inner)
            .0;
        let due = "SELECT subscription FROM (SELECT subscription, due, min(number) FROM letters GROUP BY subscription) WHERE due <= ?";
        Ok(db
            .prepare_cached(due)?
            .query_map([xjob_node::now()], |row| row.get(0))?
            .collect::<Result<_, _>>()?)
    }

    /// A subscription's letters go in order, so this is the only one that may be sent.
    pub(super) fn first(&self, subscription: &str) -> Result<Option<Letter>> {
        let letter = |row: &rusqlite::Row| {
            let letter = Letter {
                subscription: subscription.into(),
                id: row.get(0)?,
                body: row.get(1)?,
                found: row.get(2)?,
                tries: row.get(3)?,
            };
            Ok((letter, row.get::<_, Nanos>(4)?))
        };
        let first = "SELECT id, body, found, tries, due FROM letters WHERE subscription = ? ORDER BY number LIMIT 1";
        let first = lock(&self.db).query_row(first, [subscription], letter).optional()?;
        Ok(first.filter(|(_, due)| *due <= xjob_node::now()).map(|(letter, _)| letter))
    }

    pub(super) fn remove_first(&self, subscription: &str) -> Result<()> {
        let remove = "DELETE FROM letters WHERE number = (SELECT min(number) FROM letters WHERE subscription = ?)";
        Ok(lock(&self.db).execute(remove, [subscription]).map(drop)?)
    }

    pub(super) fn put_off_first(&self, subscription: &str, due: Nanos, error: &str) -> Result<()> {
        let update = "UPDATE letters SET tries = tries + 1, due = ?, error = ? WHERE number = (SELECT min(number) FROM letters WHERE subscription = ?)";
        Ok(lock(&self.db).execute(update, params![due, error, subscription]).map(drop)?)
    }

    /// How many letters it has, and why the first was not taken.
    pub(crate) fn standing(&self, subscription: &str) -> Result<(i64, Option<String>)> {
        let query = "SELECT count(*), max(error) FROM letters WHERE subscription = ?";
        Ok(lock(&self.db).query_row(query, [subscription], |row| Ok((row.get(0)?, row.get(1)?)))?)
    }

    pub(crate) fn len(&self) -> Result<i64> {
        Ok(lock(&self.db).query_row("SELECT count(*) FROM letters", [], |row| row.get(0))?)
    }

    /// The rules that hold of nodes, and have been acted on.
    pub(super) fn alerts(&self) -> Result<HashSet<(String, String)>> {
        let db = lock(&self.db);
        Ok(db
            .prepare_cached("SELECT rule, node FROM alerts")?
            .query_map([], |row| Ok((row.get(0)?, row.get(1)?)))?
            .collect::<Result<_, _>>()?)
    }

    pub(super) fn set_alert(&self, (rule, node): &(String, String), holds: bool) -> Result<()> {
        let change = if holds {
            "REPLACE INTO alerts VALUES (?, ?)"
        } else {
            "DELETE FROM alerts WHERE rule = ? AND node = ?"
        };
        Ok(lock(&self.db).execute(change, [rule, node]).map(drop)?)
    }
}
