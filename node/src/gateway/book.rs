//! What a gateway knows of its batch jobs. Each is in a file of its own, written before the fact.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Context, Result};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use xjob_drivers::{Status, Ticket};
use xjob_schemas::{
    Cluster, Driven, FIRST_STEP_UNIT, JobId, Message, Nanos, Request, Staging, UnitId,
};
use xjob_store::{Head, replace_file};

use super::folder::Letter;
use super::talk::Seen;
use crate::worker::wire::{Account, Key, Start};

const BOOK: &str = "book1";
const EXTENSION: &str = "batch1";
/// For a unit whose folder cannot be reached. Past it, only those that end the unit are kept.
const MOST_UNTOLD: usize = 256;

/// Unlike an agent's, it outlasts a boot, as batch jobs do.
#[derive(Serialize, Deserialize)]
pub(super) struct Book {
    pub agent: u64,
    pub cursor: Head,
    pub through: u64,
    /// As it last was, for the jobs that are left when it has been removed.
    pub cluster: Cluster,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) enum Stage {
    /// The batch system surely does not have it.
    #[default]
    Waiting,
    /// It may have.
    Sending,
    Sent,
    /// It has had it, and this is how it ended if it remembers.
    Gone(Option<Status>),
    Refused(String),
}

/// A batch job: one attempt, or all of a gang.
#[derive(Serialize, Deserialize)]
pub(super) struct Consignment {
    pub job: JobId,
    /// With none, the gateway's own.
    pub account: Option<Account>,
    /// How many units it is to have.
    pub size: usize,
    /// Until they are in its folder.
    pub starts: Vec<Start>,
    pub stage: Stage,
    pub folder: Option<PathBuf>,
    pub request: Option<xjob_drivers::Request>,
    pub ticket: Option<Ticket>,
    /// Those whose end the log lacks.
    pub units: BTreeMap<UnitId, Unit>,
    /// When a carrier was first seen.
    pub begun: Option<Nanos>,
    pub was_rerun: bool,
    /// When its units were ordered, if the managers wait to hear that they are prepared.
    pub unprepared: Option<Nanos>,
    pub ordered: Nanos,
    #[serde(skip)]
    pub standing: Driven,
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Unit {
    pub returns_files: bool,
    pub untold: Vec<Letter>,
    /// It is not to start.
    pub is_recalled: bool,
    /// By when it should have ended, as it was told to.
    pub due: Option<Nanos>,
    #[serde(skip)]
    pub seen: Seen,
    #[serde(skip)]
    pub said: Driven,
    /// Its supervisor's last word, which waits for its files and perhaps for the batch system's.
    #[serde(skip)]
    pub ending: Option<Message>,
    /// Since when it has waited for the latter.
    #[serde(skip)]
    pub unexplained: Option<Instant>,
}

impl Unit {
    /// `to` is the unit itself, or a task of one of its steps.
    pub(super) fn tell(&mut self, to: UnitId, id: Option<u64>, request: Request) {
        let grace = match request {
            _ if to >= FIRST_STEP_UNIT => None,
            Request::Cancel {} => Some(0),
            Request::Evict { grace, .. } => Some(grace),
            _ => None,
        };
        let is_first_end = grace.is_some() && self.due.is_none();
        self.due = self.due.or(grace.map(|grace| crate::now().saturating_add(grace)));
        self.is_recalled |= grace.is_some() || request == Request::Suspend {};
        if is_first_end || self.untold.len() < MOST_UNTOLD {
            self.untold.push((to, id, request));
        }
    }

    pub(super) fn host(&self) -> Option<&str> {
        self.seen.trail.as_ref()?.host.as_deref()
    }
}

impl Consignment {
    /// A gang's is named after its first unit.
    pub(super) fn key_of(start: &Start) -> Key {
        (start.job, if start.terms.prepare { start.terms.first_unit } else { start.attempt.unit })
    }

    pub(super) fn new(start: &Start) -> Self {
        Self {
            job: start.job,
            account: start.account().cloned(),
            size: if start.terms.prepare { start.terms.ranks as usize } else { 1 },
            starts: Vec::new(),
            stage: Stage::Waiting,
            folder: None,
            request: None,
            ticket: None,
            units: BTreeMap::new(),
            begun: None,
            was_rerun: false,
            unprepared: start.terms.prepare.then(crate::now),
            ordered: crate::now(),
            standing: Driven::default(),
        }
    }

    /// After a crash an order may be read again.
    pub(super) fn add(&mut self, start: Start) {
        let is_new = self.starts.iter().all(|other| other.attempt.unit != start.attempt.unit);
        if is_new && self.request.is_none() {
            let staging = start.recipe.as_ref().and_then(|blobs| blobs.0.staging.as_ref());
            let returns_files = staging.is_some_and(Staging::returns_files);
            self.units.insert(start.attempt.unit, Unit { returns_files, ..Unit::default() });
            self.starts.push(start);
        }
    }

    pub(super) fn is_whole(&self) -> bool {
        self.units.len() == self.size
    }
}

/// The batch system knows it by this name.
pub(super) fn tag((job, unit): Key) -> String {
    format!("xjob-{job}-{unit}")
}

pub(super) struct Shelf(pub PathBuf);

impl Shelf {
    fn path(&self, key: Key) -> PathBuf {
        self.0.join(tag(key)).with_extension(EXTENSION)
    }

    fn read<T: DeserializeOwned>(path: PathBuf) -> Option<T> {
        let bytes = std::fs::read(&path).ok()?;
        let warn = |error: &_| crate::warn(format_args!("{} is damaged: {error}", path.display()));
        rmp_serde::from_slice(&bytes).inspect_err(warn).ok()
    }

    pub(super) fn book(&self) -> Option<Book> {
        Self::read(self.0.join(BOOK))
    }

    pub(super) fn consignments(&self) -> BTreeMap<Key, Consignment> {
        let files = self.0.read_dir().into_iter().flatten().flatten().map(|file| file.path());
        files
            .filter(|path| path.extension().is_some_and(|it| it == EXTENSION))
            .filter_map(Self::read)
            .collect()
    }

    pub(super) fn save_book(&self, book: &Book) -> Result<()> {
        Ok(replace_file(&self.0.join(BOOK), &rmp_serde::to_vec_named(book)?)?)
    }

    pub(super) fn save(&self, key: Key, consignment: &Consignment) -> Result<()> {
        Ok(replace_file(&self.path(key), &rmp_serde::to_vec_named(&(key, consignment))?)?)
    }

    pub(super) fn remove(&self, key: Key) -> Result<()> {
        let path = self.path(key);
        std::fs::remove_file(&path).with_context(|| format!("cannot remove {}", path.display()))
    }
}
