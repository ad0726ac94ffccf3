//! Shows a job's parameters to its processes. Nothing is started until the first one asks.

use std::os::fd::OwnedFd;
use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::sync::{Arc, Condvar, Mutex};
use std::time::Duration;

use xjob::board::{SLOTS, Writer};
use xjob_aggregator::Params;
use xjob_schemas::JobId;
use xjob_store::{Location, Position};

use super::door::Caller;

const _: () = assert!(Params::MOST <= SLOTS && Params::VALUE_BYTES <= xjob::wire::TEXT_BYTES);
/// Callers past this many read what there is so far.
const MOST_WAITING: usize = 256;
const PATIENCE: Duration = Duration::from_secs(5);

pub(super) struct Showcase {
    memory: OwnedFd,
    waiting: SyncSender<Caller>,
}

/// How far the log has been shown.
type Shown = (Mutex<Position>, Condvar);

impl Showcase {
    pub(super) fn open(location: &Location, job: JobId) -> Option<Self> {
        let ((mut writer, memory), mut params) = (Writer::new()?, Params::default());
        let (shown, (waiting, callers)) = (Arc::<Shown>::default(), sync_channel(MOST_WAITING));
        let (seen, log) = (shown.clone(), location.clone());
        let usher = move || release(&callers, &log, job, &seen);
        std::thread::Builder::new().name("params".into()).spawn(usher).ok()?;
        super::inbox::follow(location.clone(), Params::filter(job), move |position, message| {
            params.apply(&message).into_iter().for_each(|(name, value)| writer.set(name, value));
            let _ = shown.0.lock().map(|mut shown| *shown = position);
            shown.1.notify_all();
        });
        Some(Self { memory, waiting })
    }

    pub(super) fn show(&self, caller: Caller) {
        caller.hand(&self.memory);
        let _ = self.waiting.try_send(caller);
    }
}

/// Hangs up on each caller once all that was set before its call is shown, or the log has failed.
fn release(callers: &Receiver<Caller>, location: &Location, job: JobId, (shown, bell): &Shown) {
    for first in callers {
        let _held: Vec<_> = callers.try_iter().take(MOST_WAITING).chain([first]).collect();
        let newest = location.open().and_then(|log| log.newest(&[Params::filter(job)]));
        if let (Ok([Some(newest)]), Ok(shown)) = (newest.as_deref(), shown.lock()) {
            drop(bell.wait_timeout_while(shown, PATIENCE, |shown| *shown < newest.position));
        }
    }
}
