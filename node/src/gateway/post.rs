//! What a gateway's threads share; and a post, which is an account's line and the two threads that use it.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Condvar, Mutex};
use std::time::{Duration, Instant};

use xjob_drivers::Driver;
use xjob_schemas::{Body, Cluster};
use xjob_store::{Location, Log, MAX_PAYLOAD, Record};

use super::book::{Consignment, Shelf};
use super::line::{Fault, Line};
use super::lock;
use super::survey::Survey;
use crate::Outage;
use crate::worker::wire::{Account, Key};

const FIRST_RETRY: Duration = Duration::from_millis(250);
const LAST_RETRY: Duration = Duration::from_secs(30);

pub(super) struct Site {
    pub name: String,
    pub cluster: Cluster,
    pub driver: Driver,
    pub location: Location,
    pub log: Mutex<Arc<dyn Log>>,
    pub shelf: Shelf,
    pub consignments: Mutex<BTreeMap<Key, Consignment>>,
    /// When the next submission may be made, by any account.
    pub turn: Mutex<Instant>,
    pub survey: Mutex<Survey>,
}

impl Site {
    pub(super) fn log(&self) -> Arc<dyn Log> {
        lock(&self.log).clone()
    }

    pub(super) fn reopen(&self) {
        if let Ok(log) = self.location.open() {
            *lock(&self.log) = log.into();
        }
    }

    /// Waits out an outage of the log.
    pub(super) fn persist<T>(&self, work: impl Fn(&dyn Log) -> xjob_store::Result<T>) -> T {
        let mut outage = Outage::default();
        loop {
            match work(&*self.log()) {
                Ok(done) => return done,
                Err(error) => outage.wait_out(&error),
            }
            self.reopen();
        }
    }

    pub(super) fn append(&self, mut records: Vec<Record>) {
        records.retain(|record| record.payload.len() <= MAX_PAYLOAD);
        if !records.is_empty() {
            self.persist(|log| log.append(&records));
        }
    }

    /// What is saved with it outlasts the gateway.
    pub(super) fn amend<T>(
        &self,
        key: Key,
        change: impl FnOnce(&mut Consignment) -> T,
    ) -> Result<Option<T>, Fault> {
        let mut all = lock(&self.consignments);
        let Some(consignment) = all.get_mut(&key) else { return Ok(None) };
        let outcome = change(consignment);
        let saved = self.shelf.save(key, consignment);
        saved.map(|()| Some(outcome)).map_err(|error| Fault::Away(error.to_string()))
    }

    pub(super) fn with<T>(&self, key: Key, work: impl FnOnce(&mut Consignment) -> T) -> Option<T> {
        lock(&self.consignments).get_mut(&key).map(work)
    }
}

pub(super) fn lone((job, unit): Key, body: Body) -> Record {
    Record::from(&crate::lone(job, unit, body))
}

pub(super) fn refusal(cause: impl Into<String>, again: bool) -> Body {
    Body::UnitRefused { cause: cause.into(), again, not_found: false }
}

/// Pauses that grow for as long as something keeps failing: since when, until when, and why.
#[derive(Default)]
pub(super) struct Patience(Option<(Instant, Instant, Fault)>);

impl Patience {
    pub(super) fn fail(&mut self, fault: Fault) {
        let since = self.0.take().map_or_else(Instant::now, |(since, ..)| since);
        let pause = (since.elapsed() / 4).clamp(FIRST_RETRY, LAST_RETRY);
        self.0 = Some((since, Instant::now() + pause, fault));
    }

    pub(super) fn left(&self) -> Duration {
        let until = self.0.as_ref().map_or_else(Instant::now, |&(_, until, _)| until);
        until.saturating_duration_since(Instant::now())
    }

    pub(super) fn fault(&self) -> Option<&Fault> {
        self.0.as_ref().map(|(.., fault)| fault)
    }
}

pub(super) struct Post {
    pub site: Arc<Site>,
    pub account: Option<Account>,
    line: Mutex<Option<Arc<Line>>>,
    /// Held while the line is being opened.
    dialling: Mutex<Patience>,
    /// How often something has changed.
    changes: Mutex<u64>,
    changed: Condvar,
    is_closed: AtomicBool,
    /// Why the cluster cannot be used.
    pub trouble: Mutex<Option<String>>,
}

impl Post {
    pub(super) fn open(site: Arc<Site>, account: Option<Account>) -> std::io::Result<Arc<Self>> {
        let (line, dialling, changes, changed, is_closed, trouble) = Default::default();
        let post =
            Arc::new(Self { site, account, line, dialling, changes, changed, is_closed, trouble });
        for (name, work) in
            [("clerk", super::clerk::run as fn(&Self)), ("courier", super::courier::run)]
        {
            let post = post.clone();
            std::thread::Builder::new().name(name.into()).spawn(move || work(&post))?;
        }
        Ok(post)
    }

    pub(super) fn line(&self) -> Result<Arc<Line>, Fault> {
        let mut patience = lock(&self.dialling);
        if let Some(line) = lock(&self.line).clone().filter(|line| line.is_open()) {
            return Ok(line);
        }
        if let Some(fault) = patience.fault().filter(|_| !patience.left().is_zero()) {
            return Err(fault.clone());
        }
        let opened = Line::open(&self.site.cluster, self.account.as_ref()).map(Arc::new);
        *lock(&self.line) = opened.clone().ok();
        match &opened {
            Ok(_) => *patience = Patience::default(),
            Err(fault) => patience.fail(fault.clone()),
        }
        opened
    }

    /// Gives what `pick` makes of each of the account's batch jobs.
    pub(super) fn each<T, I: IntoIterator<Item = T>>(
        &self,
        mut pick: impl FnMut(Key, &mut Consignment) -> I,
    ) -> Vec<T> {
        let mut all = lock(&self.site.consignments);
        let own = all.iter_mut().filter(|(_, consignment)| consignment.account == self.account);
        own.flat_map(|(&key, consignment)| pick(key, consignment)).collect()
    }

    /// Has both threads look at its batch jobs again.
    pub(super) fn stir(&self) {
        *lock(&self.changes) += 1;
        self.changed.notify_all();
        let line = lock(&self.line).clone();
        line.iter().for_each(|line| line.stir());
    }

    /// Until there is a change after the one `known`. False once the post is closed.
    pub(super) fn rest(&self, known: &mut u64, most: Duration) -> bool {
        let waited =
            self.changed.wait_timeout_while(lock(&self.changes), most, |changes| changes == known);
        *known = waited.map_or(*known, |(changes, _)| *changes);
        !self.is_closed.load(Ordering::Relaxed)
    }

    pub(super) fn close(&self) {
        self.is_closed.store(true, Ordering::Relaxed);
        self.stir();
    }
}
