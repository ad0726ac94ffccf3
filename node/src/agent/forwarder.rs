//! The agent's thread that writes to the log: its supervisors' spools and its own events, in groups.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender};
use std::time::Duration;

use xjob_schemas::{Filter, JobId, Message, Stream, Topic, WriterId};
use xjob_store::{Location, Log, Record, Result, SpoolReader};

use super::Event;
use crate::worker::wire::{Key, Premises, Status};
use crate::{Outage, recover, warn};

/// How long it gathers the ends of tasks that nobody is waiting for.
const GATHER: Duration = Duration::from_millis(10);

pub(super) enum Errand {
    /// `closes` has ended by the end of that spool.
    Spooled {
        worker: WriterId,
        status: Status,
        closes: Option<Key>,
        can_wait: bool,
    },
    /// The supervisor has exited, and may not have seen this unit to its end.
    Gone(WriterId, Option<Key>),
    /// A supervisor of another account may write about this unit, until that is closed.
    Handed(WriterId, Key),
    /// An adopted supervisor has ended this unit somewhere in its spool.
    Expect(WriterId, Key),
    Say(Box<Message>, Option<Key>),
    /// The log may have lost these running jobs. Each has its supervisor's pid, if that is known.
    Doubt(Vec<(JobId, Option<i32>)>),
    /// To answer when all before it is in the log.
    Flush(Sender<()>),
}

#[derive(Default)]
struct Feed {
    reader: Option<SpoolReader>,
    base: u64,
    at: u64,
    end: u64,
    closes: VecDeque<(u64, Key)>,
    expected: Vec<Key>,
    handed: Vec<Key>,
    /// Its account, unless that is the agent's. Known once there is a reader.
    foreign: Option<u32>,
    gone: Option<Option<Key>>,
}

/// Whether it is a supervisor's own word on one of these units.
pub(crate) fn is_about(record: &Record, units: &[Key]) -> bool {
    let is_own = |message: Message| message.is_of_unit() && message.subject() == record.subject;
    units.contains(&(record.subject.job, record.subject.unit))
        && record.payload.len() <= xjob_store::MAX_PAYLOAD
        && Message::decode(&record.payload).is_ok_and(is_own)
}

pub(super) struct Forwarder {
    location: Location,
    premises: Premises,
    log: Arc<dyn Log>,
    events: Sender<Event>,
    feeds: BTreeMap<WriterId, Feed>,
}

impl Forwarder {
    pub(super) fn new(
        location: Location,
        premises: Premises,
        log: Arc<dyn Log>,
        events: Sender<Event>,
    ) -> Self {
        Self { location, premises, log, events, feeds: BTreeMap::new() }
    }

    pub(super) fn run(mut self, errands: &Receiver<Errand>) {
        let mut flushes = Vec::new();
        loop {
            let is_behind = self.feeds.values().any(|feed| feed.at < feed.end);
            if !is_behind {
                flushes.drain(..).for_each(|flush: Sender<()>| _ = flush.send(()));
            }
            let first = if is_behind { None } else { Some(errands.recv()) };
            let Ok(first) = first.transpose() else { return };
            if let Some(Errand::Spooled { can_wait: true, .. }) = first {
                std::thread::sleep(GATHER);
            }
            let (mut records, mut closed) = (Vec::new(), Vec::new());
            for errand in first.into_iter().chain(errands.try_iter()) {
                match errand {
                    Errand::Spooled { worker, status, closes, .. } => {
                        let feed = self.feeds.entry(worker).or_default();
                        (feed.base, feed.at, feed.end) =
                            (status.base, feed.at.max(status.forwarded), status.end);
                        feed.closes.extend(
                            feed.expected.drain(..).chain(closes).map(|key| (status.end, key)),
                        );
                    }
                    // It may have emptied the file since its last word, so all of it is sent, unless it has removed it.
                    Errand::Gone(worker, unit) => {
                        let feed = self.feeds.entry(worker).or_default();
                        (feed.base, feed.at, feed.end, feed.gone) = (0, 0, u64::MAX, Some(unit));
                        feed.reader = None;
                        feed.expected.extend(feed.closes.drain(..).map(|(_, key)| key));
                    }
                    Errand::Handed(worker, key) => {
                        self.feeds.entry(worker).or_default().handed.push(key)
                    }
                    Errand::Expect(worker, key) => {
                        self.feeds.entry(worker).or_default().expected.push(key)
                    }
                    Errand::Say(message, closes) => {
                        records.push(Record::from(&*message));
                        closed.extend(closes);
                    }
                    Errand::Doubt(running) => self.name_forgotten(&running),
                    Errand::Flush(flush) => flushes.push(flush),
                }
            }
            self.turn(records, closed);
        }
    }

    /// No command finds such a job, and its work is not xjob's to throw away.
    fn name_forgotten(&self, running: &[(JobId, Option<i32>)]) {
        let filter = |&(job, _): &_| Filter::job(Stream::Events, job).about(Topic::Job);
        let found = self.log.newest(&Vec::from_iter(running.iter().map(filter)));
        for ((job, pid), _) in
            running.iter().zip(found.unwrap_or_default()).filter(|(_, found)| found.is_none())
        {
            let pid = pid.map(|pid| format!(", process {pid}")).unwrap_or_default();
            warn(format_args!(
                "job {job} runs on and keeps its CPUs, but the log has lost it; to end it, kill its supervisor{pid}"
            ));
        }
    }

    /// One page of each spool, so that a long backlog does not silence the node.
    fn turn(&mut self, mut records: Vec<Record>, mut closed: Vec<Key>) {
        let (spools, mut forwarded, own) = (self.premises.spools(), Vec::new(), records.len());
        for (&worker, feed) in &mut self.feeds {
            if feed.at < feed.end {
                let name = self.premises.spool(worker);
                if feed.reader.is_none() {
                    (feed.reader, feed.foreign) = (
                        spools.reader(name).ok().map(SpoolReader::passing_over_damage),
                        self.premises.foreign_account(worker),
                    );
                }
                let [from, to] = [feed.at, feed.end].map(|offset| offset.saturating_sub(feed.base));
                let page = feed.reader.as_mut().map(|reader| reader.page(from, to));
                feed.reader.as_mut().and_then(SpoolReader::take_damage).into_iter().for_each(warn);
                match page.and_then(|page| page.inspect_err(|error| warn(error)).ok()) {
                    Some((mut page, end)) if !page.is_empty() => {
                        page.retain(|record| {
                            feed.foreign.is_none() || is_about(record, &feed.handed)
                        });
                        records.extend(page);
                        feed.at = feed.base.saturating_add(end).min(feed.end);
                    }
                    _ => feed.at = feed.end,
                }
                forwarded.push((worker, feed.at));
            }
            while let Some(&(_, key)) = feed.closes.front().filter(|&&(end, _)| end <= feed.at) {
                feed.closes.pop_front();
                feed.handed.retain(|&other| other != key);
                closed.push(key);
            }
        }
        // The log would refuse it every time, and all else would wait behind it.
        records.retain(|record| record.payload.len() <= xjob_store::MAX_PAYLOAD);
        if !records.is_empty() {
            self.persist(
                |log| if own == 0 { log.append_apart(&records) } else { log.append(&records) },
            );
        }
        let gone: Vec<_> = self
            .feeds
            .extract_if(.., |_, feed| feed.gone.is_some() && feed.at == feed.end)
            .collect();
        for (worker, feed) in gone {
            if let Some(Some((job, unit))) = feed.gone {
                self.persist(|log| recover::abandon(log, job, unit, feed.foreign));
                closed.push((job, unit));
            }
            closed.extend(feed.expected);
            let _ = spools.remove(self.premises.spool(worker));
        }
        if !(forwarded.is_empty() && closed.is_empty()) {
            let _ = self.events.send(Event::Stored { forwarded, closed });
        }
    }

    fn persist(&mut self, write: impl Fn(&dyn Log) -> Result<()>) {
        let mut outage = Outage::default();
        while let Err(error) = write(&*self.log) {
            crate::local::note_damage(&self.location, &error);
            outage.wait_out(&error);
            self.log = self.location.open().map_or_else(|_| self.log.clone(), Arc::from);
        }
        if outage.end() {
            let _ = self.events.send(Event::Rejoin);
        }
    }
}
