//! An agent's record of the orders that it has taken in and the units that it has handed out.
//!
//! It is written before the fact, so no attempt starts twice whatever process dies. It is never synced:
//! after a boot the agent has a new identity, and orders to the old one are nobody's to start.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{ErrorKind, Write};
use std::path::PathBuf;

use anyhow::{Context, Result};
use rmp_serde::decode::Error::{InvalidDataRead, InvalidMarkerRead};
use serde::{Deserialize, Serialize};
use xjob_schemas::{Nanos, Slot, Verb, WriterId};
use xjob_store::{Head, replace_file};

use crate::worker::wire::{Key, Premises};

const FILE: &str = "ledger1";
/// Past this much in changes, the file is written anew.
const REWRITE_BYTES: usize = 256 << 10;

#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Book {
    boot: String,
    pub agent: u64,
    /// How far the node's events have been read, and the number of the last order among them.
    pub cursor: Head,
    pub through: u64,
    /// The units whose end the log does not have yet.
    pub held: BTreeMap<Key, Held>,
    /// Of those, the one that each supervisor got last. It has ended the others.
    pub last_handed: BTreeMap<WriterId, Key>,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(super) struct Held {
    pub slot: Slot,
    pub worker: Option<WriterId>,
    /// What it was last told, to tell it again after a restart.
    pub verb: Option<Verb>,
    /// The same: a signal and a grace time.
    #[serde(default)]
    pub eviction: Option<(i32, Nanos)>,
}

impl Held {
    /// Nothing takes back a cancel, and a commit takes back nothing.
    pub(super) fn told(&mut self, verb: Verb) {
        if !matches!((self.verb, verb), (Some(Verb::Cancel), _) | (Some(_), Verb::Commit)) {
            self.verb = Some(verb);
        }
    }
}

/// It takes effect whole or not at all.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct Change {
    pub read: Option<(Head, u64)>,
    /// `None` closes a unit.
    pub units: Vec<(Key, Option<Held>)>,
}

impl Book {
    /// As it was last written, also before a boot.
    pub(super) fn saved(premises: &Premises) -> Option<Self> {
        Self::read(&std::fs::read(premises.folder.join(FILE)).ok()?)
    }

    /// The units that a supervisor was handed, and whose end the log lacks.
    pub(super) fn units_of(&self, worker: WriterId) -> Vec<Key> {
        self.held
            .iter()
            .filter(|(_, held)| held.worker == Some(worker))
            .map(|(&key, _)| key)
            .collect()
    }

    fn apply(&mut self, change: Change) {
        change.read.into_iter().for_each(|read| (self.cursor, self.through) = read);
        for (key, held) in change.units {
            let before = match held {
                Some(held) => self.held.insert(key, held),
                None => self.held.remove(&key),
            };
            match (before.and_then(|held| held.worker), held.map(|held| held.worker)) {
                (None, Some(Some(worker))) => _ = self.last_handed.insert(worker, key),
                (Some(worker), None) if self.last_handed.get(&worker) == Some(&key) => {
                    _ = self.last_handed.remove(&worker)
                }
                _ => {}
            }
        }
    }

    /// The file is a book and then changes. Only the last can be torn, and nothing came of that one.
    fn read(mut bytes: &[u8]) -> Option<Self> {
        let mut book: Self = rmp_serde::from_read(&mut bytes).ok()?;
        loop {
            match rmp_serde::from_read(&mut bytes) {
                Ok(change) => book.apply(change),
                Err(InvalidMarkerRead(end) | InvalidDataRead(end))
                    if end.kind() == ErrorKind::UnexpectedEof =>
                {
                    return Some(book);
                }
                Err(_) => return None,
            }
        }
    }
}

pub(super) struct Ledger {
    pub book: Book,
    path: PathBuf,
    file: File,
    written: usize,
}

impl Ledger {
    /// A new one starts at `head`.
    pub(super) fn open(premises: &Premises, head: Head) -> Result<Self> {
        let boot = std::fs::read_to_string("/proc/sys/kernel/random/boot_id")
            .context("cannot read /proc")?;
        let path = premises.folder.join(FILE);
        let old = Book::saved(premises).filter(|book| book.boot == boot);
        Self::write(
            old.unwrap_or_else(|| Book {
                boot,
                agent: fastrand::u64(1..),
                cursor: head,
                ..Book::default()
            }),
            path,
        )
    }

    fn write(book: Book, path: PathBuf) -> Result<Self> {
        replace_file(&path, &rmp_serde::to_vec_named(&book)?)?;
        Ok(Self { file: File::options().append(true).open(&path)?, book, path, written: 0 })
    }

    pub(super) fn record(&mut self, change: Change) -> Result<()> {
        let bytes = rmp_serde::to_vec_named(&change)?;
        self.file
            .write_all(&bytes)
            .with_context(|| format!("cannot use {}", self.path.display()))?;
        self.book.apply(change);
        self.written += bytes.len();
        if self.written > REWRITE_BYTES {
            *self = Self::write(self.book.clone(), self.path.clone())?;
        }
        Ok(())
    }
}
