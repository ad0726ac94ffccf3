//! Carries a supervisor's records to the log, in order, without ever making it wait.
//!
//! The writer thread appends straight to an embedded log. For NATS, or when that append fails, it
//! writes the spool, and the forwarder thread delivers from there and retries. If the spool cannot
//! be written either, records wait in memory. Past a limit, samples are dropped and counted;
//! events never are.
//!
//! A unit that has a seat in the shared folder writes only there, and each reader does the delivering.

use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::thread;
use std::time::Duration;

use xjob_schemas::Stream;
use xjob_store::{
    Error, Location, Log, Record, Result, SharedSpool, Spool, SpoolName, SpoolReader,
};

use crate::outlet::{Settle, Waiter};
use crate::{recover, warn};

const MEMORY_BYTES: usize = 32 << 20;
pub(crate) const SPOOL_BYTES: u64 = 1 << 30;
/// A spool that has been delivered is emptied once it is this large.
pub(crate) const REUSE_BYTES: u64 = 256 << 10;
const FIRST_RETRY: Duration = Duration::from_millis(100);
const LAST_RETRY: Duration = Duration::from_secs(2);
/// How long the end of a job waits: for the local disk, for a log that works, for one that has not.
const DISK_PATIENCE: Duration = Duration::from_secs(15);
const LOG_PATIENCE: Duration = Duration::from_secs(3);
const RETRY_PATIENCE: Duration = Duration::from_millis(300);

#[derive(Default)]
struct State {
    /// For the writer, who leaves `writing` set until they are placed.
    incoming: Vec<Record>,
    writing: bool,
    /// Offsets in the spool.
    delivered: u64,
    spooled: u64,
    /// What comes after the spool, because it could not be written there.
    overflow: Vec<Record>,
    /// Of `incoming` and `overflow`.
    memory_bytes: usize,
    dropped: u64,
    /// Held here so that its lock lasts as long as the outbox.
    spool: Option<Arc<Mutex<Spool>>>,
    /// The log has been opened, or tried.
    tried: bool,
    /// The last try failed.
    failing: bool,
    failures: u64,
    warned: bool,
    closing: bool,
    /// Its spool in the shared folder does not yet say that it is whole.
    unfinished: bool,
}

impl State {
    fn is_placed(&self) -> bool {
        self.incoming.is_empty() && !self.writing
    }

    fn has_backlog(&self) -> bool {
        self.delivered < self.spooled
            || !self.overflow.is_empty()
            || (self.closing && self.unfinished)
    }
}

struct Shared {
    location: Location,
    name: SpoolName,
    state: Mutex<State>,
    changed: Condvar,
}

pub(crate) fn bytes(records: &[Record]) -> usize {
    records.iter().map(|record| record.payload.len()).sum()
}

/// Drops the samples and output among the records, and returns how many that was.
pub(crate) fn keep_events(records: &mut Vec<Record>) -> u64 {
    records.extract_if(.., |record| record.subject.stream != Stream::Events).count() as u64
}

impl Shared {
    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("no thread panics with the lock held")
    }

    fn change(&self, change: impl FnOnce(&mut State)) {
        change(&mut self.lock());
        self.changed.notify_all();
    }

    /// Returns when `done`, or after `patience`.
    fn wait(&self, patience: Duration, done: impl Fn(&State) -> bool) -> MutexGuard<'_, State> {
        self.changed
            .wait_timeout_while(self.lock(), patience, |state| !done(state))
            .expect("no thread panics with the lock held")
            .0
    }

    fn warn_once(&self, error: &Error, outlook: &str) {
        if !std::mem::replace(&mut self.lock().warned, true) {
            warn(format_args!("{error}; the job runs on, {outlook}"));
        }
    }

    fn write_shared(&self, mut spool: SharedSpool) {
        self.change(|state| (state.tried, state.unfinished) = (true, true));
        let mut refused = 0;
        loop {
            let mut state =
                self.wait(Duration::MAX, |state| !state.incoming.is_empty() || state.closing);
            let (mut records, closing) = (std::mem::take(&mut state.incoming), state.closing);
            state.memory_bytes -= bytes(&records);
            if spool.size() > SPOOL_BYTES {
                state.dropped += keep_events(&mut records);
            }
            state.memory_bytes += bytes(&records);
            state.overflow.append(&mut records);
            let records = std::mem::take(&mut state.overflow);
            state.writing = true;
            drop(state);

            // What was refused goes again as it was, since a reader may have seen a part.
            let mut written = 0;
            let outcome =
                [&records[..refused], &records[refused..]].into_iter().try_for_each(|some| {
                    refused = some.len();
                    spool.append(some).map(|()| (written, refused) = (written + some.len(), 0))
                });
            if let Err(error) = &outcome {
                self.warn_unspooled(error);
            }
            self.change(|state| {
                state.memory_bytes -= bytes(&records[..written]);
                state.overflow.extend(records.into_iter().skip(written));
                (state.writing, state.failing) = (false, outcome.is_err());
            });
            if closing {
                let outcome = outcome.and_then(|()| spool.finish());
                let failed = outcome.inspect_err(|error| self.warn_unspooled(error)).is_err();
                self.change(|state| (state.unfinished, state.failures) = (false, failed.into()));
                return;
            }
        }
    }

    fn write(self: Arc<Self>, keep: bool) {
        let spool =
            self.location.spools().create(self.name).map(|spool| Arc::new(Mutex::new(spool)));
        let spool = spool.inspect_err(|error| self.warn_unspooled(error)).ok();
        self.lock().spool.clone_from(&spool);
        let mut direct =
            (self.location.is_embedded() && !keep).then(|| self.location.open().ok()).flatten();
        let start_forwarder = || {
            let (shared, reader) =
                (self.clone(), spool.as_ref().and_then(|spool| spool.lock().ok()?.reader().ok()));
            spawn("forwarder", move || shared.forward(reader));
        };
        if direct.is_some() {
            self.change(|state| state.tried = true)
        } else {
            start_forwarder()
        }
        loop {
            let mut state = self.wait(Duration::MAX, |state| !state.incoming.is_empty());
            let mut records = std::mem::take(&mut state.incoming);
            let (size, in_order) = (bytes(&records), state.overflow.is_empty());
            let reuse = !keep && state.delivered == state.spooled && state.spooled > REUSE_BYTES;
            state.writing = true;
            drop(state);

            if direct.as_ref().is_some_and(|log| log.append(&records).is_ok()) {
                records.clear();
            } else if direct.take().is_some() {
                start_forwarder();
            }
            if let Some(mut spool) = spool
                .as_ref()
                .filter(|_| in_order && !records.is_empty())
                .and_then(|spool| spool.lock().ok())
            {
                if reuse && spool.clear().is_ok() {
                    self.change(|state| (state.delivered, state.spooled) = (0, 0));
                }
                if spool.size() > SPOOL_BYTES {
                    self.lock().dropped += keep_events(&mut records);
                }
                match spool.append(&records) {
                    Ok(()) => records.clear(),
                    Err(error) => self.warn_unspooled(&error),
                }
                self.lock().spooled = spool.size();
            }
            self.change(|state| {
                state.memory_bytes -= size - bytes(&records);
                state.overflow.append(&mut records);
                state.writing = false;
            });
        }
    }

    fn warn_unspooled(&self, error: &Error) {
        let outlook = if self.location.is_embedded() {
            "but may not be recorded"
        } else {
            "but is recorded only while the log can be reached"
        };
        self.warn_once(error, outlook);
    }

    fn forward(&self, mut reader: Option<SpoolReader>) {
        let (mut log, mut pause) = (None, FIRST_RETRY);
        loop {
            let closing = self.lock().closing;
            let outcome = log.take().map_or_else(|| self.location.open(), Ok).and_then(|open| {
                self.deliver(&mut reader, &*open)?;
                log = Some(open);
                Ok(())
            });
            if let Err(error) = &outcome {
                self.warn_once(error, "and its records are kept until they can be delivered");
            }
            self.change(|state| {
                (state.tried, state.failing) = (true, outcome.is_err());
                state.failures += u64::from(state.failing && closing);
            });
            if outcome.is_ok() {
                pause = FIRST_RETRY;
                drop(self.wait(Duration::MAX, State::has_backlog));
            } else {
                drop(self.wait(pause, |state| state.closing && !closing));
                pause = LAST_RETRY.min(pause * 2);
            }
        }
    }

    fn deliver(&self, reader: &mut Option<SpoolReader>, log: &dyn Log) -> Result<()> {
        let state = self.lock();
        // Nothing is spooled while there is an overflow, so this one follows all of that range.
        let (mut from, to, overflow) = (state.delivered, state.spooled, state.overflow.clone());
        drop(state);
        if let Some(reader) = reader.as_mut().filter(|_| from < to) {
            let outcome = reader.deliver(&mut from, to, log);
            self.lock().delivered = from;
            outcome?;
        }
        if !overflow.is_empty() {
            log.append(&overflow)?;
            let mut state = self.lock();
            state.overflow.drain(..overflow.len());
            state.memory_bytes -= bytes(&overflow);
        }
        Ok(())
    }
}

fn spawn(name: &str, work: impl FnOnce() + Send + 'static) -> bool {
    let thread = thread::Builder::new().name(name.into()).spawn(work);
    thread
        .inspect_err(|error| {
            warn(format_args!(
                "cannot start a thread: {error}; the job runs on, but may not be recorded"
            ))
        })
        .is_ok()
}

impl Settle for Shared {
    fn settle(&self, patience: Duration) -> bool {
        let settled = |state: &State| {
            state.tried && state.is_placed() && (state.failing || !state.has_backlog())
        };
        settled(&self.wait(patience, settled))
    }
}

pub struct Outbox {
    shared: Arc<Shared>,
    running: bool,
}

impl Outbox {
    /// With `keep`, the spool keeps every record, for [`Self::copy_to`].
    pub(crate) fn start(
        location: Location,
        name: SpoolName,
        keep: bool,
        seat: Option<SharedSpool>,
    ) -> Self {
        let shared =
            Arc::new(Shared { location, name, state: Mutex::default(), changed: Condvar::new() });
        let writer = shared.clone();
        let write = move || match seat {
            Some(spool) => writer.write_shared(spool),
            None => writer.write(keep),
        };
        Self { running: spawn("writer", write), shared }
    }

    pub(crate) fn send(&self, mut records: Vec<Record>) {
        self.shared.change(|state| {
            if state.memory_bytes > MEMORY_BYTES {
                state.dropped += keep_events(&mut records);
            }
            state.memory_bytes += bytes(&records);
            state.incoming.append(&mut records);
        });
    }

    pub(crate) fn dropped(&self) -> u64 {
        self.shared.lock().dropped
    }

    pub(crate) fn waiter(&self) -> Waiter {
        Waiter(self.running.then(|| self.shared.clone() as _))
    }

    /// Waits briefly for the last records to be delivered.
    pub(crate) fn close(&self) {
        let placed = self.running && self.shared.wait(DISK_PATIENCE, State::is_placed).is_placed();
        self.shared.change(|state| state.closing = true);
        let answers = placed && {
            let state = self.shared.lock();
            // The first answer of a server takes several round trips.
            (state.tried || self.shared.location.server().is_some()) && !state.failing
        };
        let patience = if answers { LOG_PATIENCE } else { RETRY_PATIENCE };
        drop(self.shared.wait(patience, |state| !state.has_backlog() || state.failures > 0));
    }

    /// Whether the log has every record that was not dropped.
    pub fn is_delivered(&self) -> bool {
        let state = self.shared.lock();
        state.is_placed() && !state.has_backlog()
    }

    /// Appends the records that are at hand to another log.
    pub fn copy_to(&self, log: &dyn Log) -> Result<()> {
        let state = self.shared.lock();
        let (spool, end, rest) =
            (state.spool.clone(), state.spooled, [&state.overflow[..], &state.incoming].concat());
        drop(state);
        if let Some(spool) = spool.as_ref().and_then(|spool| spool.try_lock().ok()) {
            spool.reader()?.deliver(&mut 0, end, log)?;
        }
        log.append(&rest)
    }
}

impl Drop for Outbox {
    /// Removes the spool if it is delivered, and hands any that are not to a forwarder.
    fn drop(&mut self) {
        let Shared { location, name, .. } = &*self.shared;
        let (spools, delivered) = (location.spools(), self.is_delivered());
        if delivered {
            let _ = spools.remove(*name);
        } else {
            let state = self.shared.lock();
            let (spool, in_memory, warned) =
                (state.spool.clone(), state.memory_bytes > 0, state.warned);
            drop(state);
            spool.iter().flat_map(|spool| spool.try_lock()).for_each(|spool| spool.abandon());
            if in_memory && (!warned || !location.is_embedded()) {
                warn(format_args!("the end of the job was not recorded in {location}"));
            } else if !warned {
                warn(format_args!(
                    "{location} is slow to answer; the job's records are kept until they can be delivered"
                ));
            }
        }
        // Those of an embedded log can wait, since only a command on this host could miss them.
        if !location.is_embedded() && !spools.abandoned().is_empty() {
            recover::leave_forwarder(location);
        }
    }
}
