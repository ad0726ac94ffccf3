//! The log and the catalog as one caller may use them. `admit` has the rules for writing.

mod pilot;

use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use xjob_aggregator::JobState;
use xjob_api::{Index, tag_link};
use xjob_schemas::{Filter, Holder, JobId, Recipe, Right, Stream};
use xjob_store::{
    Claim, Engine, Entry, Error, Head, Log, MAX_PAYLOAD, Position, Reader, Record, Result,
    Selection, secret,
};

use crate::caller::{Caller, Proof};
use crate::hub::{Hub, lock};

/// How soon an open stream notices that its right was taken away.
const RECHECK: Duration = Duration::from_secs(1);

pub(crate) struct Guard {
    pub hub: Arc<Hub>,
    pub caller: Caller,
    /// It lives as long as the caller is waiting for an answer.
    listener: Weak<()>,
    /// What need not be looked up, as this request has made it: the caller's recipes, and ids that no one else can have.
    recipes: Mutex<Vec<String>>,
    pub new_jobs: Mutex<Vec<JobId>>,
}

fn is_recipe_of(user: &str, bytes: &[u8]) -> bool {
    rmp_serde::from_slice::<Recipe>(bytes).is_ok_and(|recipe| recipe.user.as_deref() == Some(user))
}

/// A job that the caller may not read is as one that does not exist.
pub(crate) fn require(
    caller: &Caller,
    id: JobId,
    job: Option<&JobState>,
    needed: Right,
) -> Result<()> {
    let name = &caller.name;
    match (job.and_then(|job| caller.right_to(job)), needed) {
        (Some(right), _) if right >= needed => Ok(()),
        (None, _) => Err(Error::refused(404, format!("no job has the id {id} for {name}"))),
        (_, Right::Own) => {
            Err(Error::refused(403, format!("only the owner of job {id} may do that")))
        }
        _ => Err(Error::refused(403, format!("{name} may read job {id}, but not control it"))),
    }
}

impl Guard {
    pub(crate) fn new(hub: Arc<Hub>, caller: Caller, listener: Weak<()>) -> Self {
        Self { hub, caller, listener, recipes: Mutex::default(), new_jobs: Mutex::default() }
    }

    fn is_local(&self) -> bool {
        self.caller.proof == Proof::Local
    }

    pub(crate) fn job(&self, id: JobId, needed: Right) -> Result<JobState> {
        let job = self.hub.job(id, |job| self.caller.right_to(job) >= Some(needed))?;
        require(&self.caller, id, job.as_ref(), needed)?;
        Ok(job.expect("a right is to a job"))
    }

    /// A job that does not exist reads as empty, so `found` must say whether anything was.
    fn check_reading(&self, filter: Filter, found: bool) -> Result<()> {
        if self.is_local() {
            return Ok(());
        }
        if filter.job.is_some_and(|job| !job.is_of_job())
            && self.pilot()?.is_some_and(|pilot| Some(pilot.node) == filter.job)
        {
            return self.hub.identify(&self.caller.proof).map(drop);
        }
        let id = filter
            .job
            .filter(|job| job.is_of_job())
            .ok_or_else(|| Error::refused(403, "users read the log one job at a time"))?;
        let caller = self.hub.identify(&self.caller.proof)?;
        let job = self.hub.job(id, |job| caller.right_to(job).is_some())?;
        if job.is_none() && !found {
            Ok(())
        } else {
            require(&caller, id, job.as_ref(), Right::Read)
        }
    }

    /// Whoever can read a job sees its recipe's id, and must not have it run for themselves.
    pub(crate) fn check_recipe(&self, id: &str) -> Result<()> {
        let is_known = lock(&self.recipes).iter().any(|known| known == id);
        let is_own = |bytes: &[u8]| Ok(is_recipe_of(&self.caller.name, bytes));
        if is_known { Ok(()) } else { self.blob(id, is_own).map(drop) }
    }

    /// One that is missing is refused alike.
    fn blob(&self, id: &str, is_allowed: impl Fn(&[u8]) -> Result<bool>) -> Result<Vec<u8>> {
        let is_id = id.len() == 64 && id.bytes().all(|byte| byte.is_ascii_hexdigit());
        match if is_id { self.hub.log.get_blob(id)? } else { None } {
            Some(bytes) if self.is_local() || is_allowed(&bytes)? => Ok(bytes),
            _ => Err(Error::refused(
                403,
                format!("that is not a recipe of {}'s, nor a file of theirs", self.caller.name),
            )),
        }
    }

    /// As [`Index::select`], with the states as they are stored.
    pub(crate) fn encoded(&self, selection: Selection) -> Result<(Vec<Vec<u8>>, Position)> {
        // Commands act on what a tag selects.
        let selection = self.limited(
            selection.link.as_ref().is_some_and(|link| link.starts_with(&tag_link(""))),
            selection,
        )?;
        self.hub.catalog(|catalog| catalog.encoded(&selection))
    }

    /// An administrator sees every job, but does not mean a stranger's by a word that anyone may have chosen.
    fn limited(&self, is_by_word: bool, selection: Selection) -> Result<Selection> {
        self.hub.sync()?;
        let sees_all =
            self.is_local() || (self.caller.user.admin && !is_by_word && selection.name.is_none());
        Ok(Selection { reader: (!sees_all).then(|| self.caller.names().collect()), ..selection })
    }
}

impl Index for Guard {
    /// Everyone may know what is reserved, but not what jobs others have.
    fn reservations(&self) -> Option<anyhow::Result<Vec<xjob_api::ReservationView>>> {
        Some(self.hub.trusted.reservations().map(|mut all| {
            all.retain_mut(|view| {
                let is_open = self.caller.user.admin || view.owner == self.caller.name;
                view.jobs.retain(|_| is_open);
                is_open || !view.of_job
            });
            all
        }))
    }

    fn cluster_names(&self) -> Option<Vec<String>> {
        // Another server, or a command on NATS, may just have added one.
        let _ = self.hub.read_directory();
        Some(self.hub.directory().clusters.keys().cloned().collect())
    }

    fn select(&self, selection: Selection) -> anyhow::Result<(Vec<JobState>, Position)> {
        let selection = self.limited(false, selection)?;
        Ok(self.hub.catalog(|catalog| catalog.select(selection))?)
    }
}

impl Log for Guard {
    fn append(&self, records: &[Record]) -> Result<()> {
        if self.is_local() { self.hub.log.append(records) } else { self.append_checked(records) }
    }

    fn claim(&self, record: &Record) -> Result<Claim> {
        if self.is_local() { self.hub.log.claim(record) } else { self.claim_checked(record) }
    }

    fn newest(&self, filters: &[Filter]) -> Result<Vec<Option<Entry>>> {
        let (entries, mut checked) = (self.hub.log.newest(filters)?, None);
        for (&filter, entry) in filters.iter().zip(&entries) {
            if checked.replace((filter.job, entry.is_some())) != Some((filter.job, entry.is_some()))
            {
                self.check_reading(filter, entry.is_some())?;
            }
        }
        Ok(entries)
    }

    fn read(&self, filter: Filter, after: Position) -> Result<Box<dyn Reader + '_>> {
        self.check_reading(filter, false)?;
        Ok(Box::new(Cursor {
            guard: self,
            filter,
            reader: self.hub.log.read(filter, after)?,
            checked: Instant::now(),
        }))
    }

    fn head(&self, stream: Stream) -> Result<Head> {
        self.hub.log.head(stream)
    }

    fn put_blob(&self, id: &str, bytes: &[u8]) -> Result<()> {
        if bytes.len() > MAX_PAYLOAD {
            return Err(Error::TooLarge(bytes.len()));
        } else if secret::hash(bytes) != id {
            return Err(Error::refused(400, "a blob's id must be its hash"));
        }
        self.hub.put_blob(id, bytes)?;
        lock(&self.recipes).extend(is_recipe_of(&self.caller.name, bytes).then(|| id.into()));
        Ok(())
    }

    /// Users read only their own recipes and files, and the outputs of jobs that they may read.
    fn get_blob(&self, id: &str) -> Result<Option<Vec<u8>>> {
        let name = &self.caller.name;
        let is_allowed = |bytes: &[u8]| match Holder::of(bytes) {
            _ if is_recipe_of(name, bytes) => Ok(true),
            Some(Holder::User(user)) => Ok(user.as_ref() == Some(name)),
            Some(Holder::Job(job)) => match self.job(job, Right::Read) {
                Err(Error::Refused { .. }) => Ok(false),
                found => found.map(|_| true),
            },
            None => Ok(self.pilot()?.is_some() && pilot::is_ingredient(bytes)),
        };
        self.blob(id, is_allowed).map(Some)
    }

    fn engine(&self) -> Engine {
        self.hub.log.engine()
    }

    fn user(&self) -> Option<&str> {
        (!self.is_local()).then_some(&self.caller.name)
    }
}

struct Cursor<'a> {
    guard: &'a Guard,
    filter: Filter,
    reader: Box<dyn Reader + 'a>,
    checked: Instant,
}

impl Reader for Cursor<'_> {
    fn next(&mut self, wait: Duration) -> Result<Vec<Entry>> {
        if self.guard.listener.strong_count() == 0 {
            return Err(Error::refused(400, "the caller has gone"));
        }
        // As an error that a follower does not sit out: it is for the client to come back.
        let entries = self
            .reader
            .next(wait)
            .map_err(|error| Error::refused(503, format!("the server's log is away: {error}")))?;
        if !entries.is_empty() || self.checked.elapsed() > RECHECK {
            self.checked = Instant::now();
            self.guard.check_reading(self.filter, !entries.is_empty())?;
        }
        Ok(entries)
    }
}
