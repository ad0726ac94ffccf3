//! A client's three threads on the log: for the job's events, for its output, and for what is sent to it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::time::Duration;

use anyhow::{Context, Result};
use xjob_aggregator::{JobState, Sequence};
use xjob_node::{Outage, warn};
use xjob_schemas::{Body, Filter, JobId, Message, Stream, TerminalNotice, Topic, UnitId, WriterId};
use xjob_store::{Position, Record};

use super::{Event, Screen, Target};
use crate::Service;
use crate::follow::Follower;

const WAIT: Duration = Duration::from_secs(3600);

type Work = Box<dyn FnOnce(&Service, &Sender<Event>) -> Result<()> + Send>;

enum Errand {
    Send(Record),
    /// To answer when all before it is in the log.
    Flush(Sender<()>),
}

pub(super) struct Couriers {
    pub client: WriterId,
    errands: Sender<Errand>,
    pub is_showing: Arc<AtomicBool>,
}

/// Tries until the log is back.
fn persist<T>(mut work: impl FnMut() -> xjob_store::Result<T>) -> Result<T> {
    let mut outage = Outage::default();
    loop {
        match work() {
            Err(error) if error.may_pass() => outage.wait_out(&error),
            outcome => return Ok(outcome?),
        }
    }
}

impl Couriers {
    pub(super) fn start(
        service: &Service,
        target: Target,
        after: Position,
        screen: Arc<dyn Screen>,
        events: &Sender<Event>,
    ) -> Result<Self> {
        let service = Arc::new(Outage::ride_any(|| Service::open(service.location().clone()))?);
        let spawn = |name: &str, work: Work| {
            let (service, events) = (service.clone(), events.clone());
            let work = move || {
                work(&service, &events).map_err(|error| _ = events.send(Event::Failed(error)))
            };
            std::thread::Builder::new()
                .name(name.into())
                .spawn(work)
                .context("cannot start a thread")
        };
        let ((errands, to_do), client) = (channel(), fastrand::u64(1..));
        let (job, unit, is_showing) = (target.job(), target.only(), Arc::<AtomicBool>::default());
        let filter = Filter { unit, ..Filter::job(Stream::Output, job).about(Topic::Unit) };
        let viewer =
            Viewer { client, screen, is_showing: is_showing.clone(), recalling: target.rejoins() };
        spawn("sender", Box::new(move |service, _| send(service, &to_do)))?;
        spawn("events", Box::new(move |service, events| follow(service, job, filter, events)))?;
        spawn(
            "output",
            Box::new(move |service, events| viewer.run(service, filter, after, events)),
        )?;
        Ok(Self { client, errands, is_showing })
    }

    pub(super) fn send(&self, message: Message) {
        let _ = self.errands.send(Errand::Send(Record::from(&message)));
    }

    /// Whether the log has all that was sent.
    pub(super) fn flush(&self, patience: Duration) -> bool {
        let (flush, flushed) = channel();
        self.errands.send(Errand::Flush(flush)).is_ok() && flushed.recv_timeout(patience).is_ok()
    }
}

fn send(service: &Service, errands: &Receiver<Errand>) -> Result<()> {
    for first in errands {
        let (mut records, mut flushes) = (Vec::new(), Vec::new());
        for errand in [first].into_iter().chain(errands.try_iter()) {
            match errand {
                Errand::Send(record) => records.push(record),
                Errand::Flush(flush) => flushes.push(flush),
            }
        }
        persist(|| service.log().append(&records))?;
        flushes.into_iter().for_each(|flush| _ = flush.send(()));
    }
    Ok(())
}

fn follow(service: &Service, job: JobId, output: Filter, events: &Sender<Event>) -> Result<()> {
    let mut follower = Follower::new(service, (JobState::new(job), Position::START), true)?;
    loop {
        follower.refresh(true)?;
        if follower.has_ended() {
            break;
        } else if follower.job.plan.is_some() {
            let _ = events.send(Event::Standing(follower.job.clone().into()));
        }
    }
    // A unit's output is stored before its end.
    let last = persist(|| service.log().newest(&[output]))?.pop().flatten();
    let _ = events.send(Event::Ended(
        follower.job.into(),
        last.map_or(Position::START, |last| last.position),
    ));
    Ok(())
}

struct Viewer {
    client: WriterId,
    screen: Arc<dyn Screen>,
    is_showing: Arc<AtomicBool>,
    /// Its answer will have its recent output, so none is shown before that.
    recalling: Option<UnitId>,
}

impl Viewer {
    fn run(
        self,
        service: &Service,
        filter: Filter,
        mut after: Position,
        events: &Sender<Event>,
    ) -> Result<()> {
        let (mut reader, mut sequence) = (None, Sequence::default());
        let mut recalling = self.recalling;
        let began = std::sync::Once::new();
        loop {
            let entries = persist(|| {
                let mut open =
                    reader.take().map_or_else(|| service.log().read(filter, after), Ok)?;
                open.next(WAIT).inspect(|_| reader = Some(open))
            })?;
            let mut seqs = BTreeMap::new();
            self.is_showing.store(true, Ordering::Relaxed);
            for entry in entries {
                after = entry.position;
                let Ok(message) = Message::decode(&entry.payload) else { continue };
                let before = sequence.highest(message.writer);
                if !sequence.admit(&message) {
                    continue;
                }
                let Message { unit, seq, body, .. } = message;
                if before > 0 && seq > before + 1 {
                    warn(format_args!(
                        "{} pieces of the output are missing from the log",
                        seq - before - 1
                    ));
                }
                seqs.insert(unit, seq);
                match body {
                    Body::Output { pipe, dropped, bytes } if recalling != Some(unit) => {
                        began.call_once(|| _ = events.send(Event::Began));
                        if dropped > 0 {
                            self.screen.miss();
                            warn(format_args!(
                                "{dropped} bytes of output were left out while nobody was attached; see --log-limit"
                            ));
                        }
                        self.screen.show(pipe, &bytes.0)?;
                    }
                    Body::TerminalNotice(notice) => {
                        if let TerminalNotice::Attached { client, recent, .. } = &notice
                            && *client == self.client
                        {
                            recalling = None;
                            recent
                                .iter()
                                .try_for_each(|(pipe, bytes)| self.screen.show(*pipe, &bytes.0))?;
                        }
                        let _ = events.send(Event::Notice(unit, notice));
                    }
                    _ => {}
                }
            }
            self.is_showing.store(false, Ordering::Relaxed);
            if !seqs.is_empty() {
                let _ = events.send(Event::Shown(after, seqs.into_iter().collect()));
            }
        }
    }
}
