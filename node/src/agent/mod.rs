//! The agent: one for each node. It starts what managers place there, forwards what the supervisors
//! write, and reports the node. Its main thread never waits for the log.

pub(crate) mod accounts;
mod crew;
mod forwarder;
mod joining;
mod ledger;
mod obeying;
mod offer;
pub(crate) mod orders;
mod pilot;
mod room;
mod sensors;
pub(crate) mod surroundings;
mod yielding;

use std::collections::{BTreeMap, VecDeque};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use xjob_collectors::Enclosure;
use xjob_schemas::{Body, JobId, Message, NodeJoined, NodeReport, Request, UnitId, Verb, WriterId};
use xjob_store::Location;

use crate::limits::cgroup_name;
use crate::local::Role;
use crate::recover::real_uid;
use crate::worker::wire::{Account, Key, Premises, Start, Status, Told};
use crew::Crew;
use forwarder::Errand;
pub(crate) use forwarder::is_about;
pub use joining::{AgentOptions, capacity, serve};
use ledger::{Change, Held, Ledger};
pub(crate) use obeying::request;
pub use offer::OfferOptions;
use orders::Batch;
pub use pilot::pilot;
use room::Taken;

/// Units that have waited this long for their slot go back to the managers, as others may be free.
const QUEUE_PATIENCE: Duration = Duration::from_secs(1);
/// How often an agent that has units, or was started on demand, looks around.
const TICK: Duration = Duration::from_millis(250);
const LAST_WORDS: Duration = Duration::from_secs(3);

pub(crate) enum Event {
    Orders(Batch),
    /// With the line, if it is the first on that.
    Status(WriterId, Status, Option<Arc<UnixStream>>),
    Gone(WriterId),
    Stored {
        forwarded: Vec<(WriterId, u64)>,
        closed: Vec<Key>,
    },
    /// The log may have forgotten the node.
    Rejoin,
    Replaced,
    Stop,
}

struct Agent {
    location: Location,
    premises: Premises,
    options: AgentOptions,
    writer: WriterId,
    ledger: Ledger,
    crew: Crew,
    errands: Sender<Errand>,
    /// By job and slot, with when each last moved.
    queues: BTreeMap<(JobId, UnitId), (Instant, VecDeque<Start>)>,
    requests: VecDeque<u64>,
    offering: offer::Offering,
    sensors: sensors::Sensors,
    yielding: yielding::Yielding,
    pilot: Option<pilot::Pilot>,
}

/// On its submitter's own machine, a unit that asked for no GPU sees those that the submitter did.
fn variables(offering: &offer::Offering, gpus: u64, is_local: bool) -> Vec<(String, String)> {
    let devices = offering.devices.iter().zip(0..u64::BITS).filter(|(_, bit)| gpus >> bit & 1 == 1);
    let devices: Vec<_> = devices.map(|(device, _)| device.as_str()).collect();
    let is_set = !devices.is_empty() || !(offering.devices.is_empty() || is_local);
    let visible = is_set.then(|| ("CUDA_VISIBLE_DEVICES".into(), devices.join(",")));
    offering.variables.iter().cloned().chain(visible).collect()
}

/// As `df` has it: what is kept for root does not count as room.
fn disk_used(path: &std::path::Path) -> Option<f64> {
    let disk = nix::sys::statvfs::statvfs(path).ok()?;
    let used = disk.blocks().checked_sub(disk.blocks_free())? as f64;
    Some(used / (used + disk.blocks_available() as f64)).filter(|part| part.is_finite())
}

impl Agent {
    fn run(&mut self, events: &Receiver<Event>) -> Result<()> {
        let period = Duration::from_nanos(self.options.timeout as u64 / 10);
        let mut reported = Instant::now();
        loop {
            let is_calm = self.crew.hands.is_empty()
                && self.queues.is_empty()
                && !self.options.on_demand
                && self.pilot.is_none();
            let left = period.saturating_sub(reported.elapsed()).min(self.yielding.patience());
            let first = events.recv_timeout(if is_calm { left } else { left.min(TICK) }).ok();
            let is_tick = first.is_none();
            for event in first.into_iter().chain(events.try_iter()) {
                match event {
                    Event::Orders(batch) => self.take_orders(batch)?,
                    Event::Status(worker, status, line) => self.on_status(worker, status, line),
                    Event::Gone(worker) => self.on_gone(worker),
                    Event::Stored { forwarded, closed } => self.on_stored(forwarded, closed)?,
                    Event::Rejoin => {
                        self.join();
                        let running = self.crew.supervisors().map(|((job, _), pid)| (job, pid));
                        let _ = self.errands.send(Errand::Doubt(running.collect()));
                    }
                    Event::Replaced => {
                        bail!("another agent has joined as {:?}", self.premises.name)
                    }
                    Event::Stop => return Ok(()),
                }
            }
            if self.is_done() {
                return Ok(());
            }
            self.dispatch()?;
            self.yielding.sweep(self.crew.supervisors())?;
            self.crew.dismiss_idle();
            if reported.elapsed() >= period {
                reported = Instant::now();
                self.report(false);
            }
            if is_tick && self.options.on_demand && !self.is_needed() {
                return Ok(());
            }
        }
    }

    fn is_needed(&self) -> bool {
        self.premises.folder.exists()
            && crate::local::check_damage(&self.location).is_ok()
            && (!self.ledger.book.held.is_empty()
                || Role::Manager.is_taken(&self.location).unwrap_or(false))
    }

    fn say(&self, body: Body) {
        let message = Message::lone(self.premises.node, 0, self.writer, crate::now(), body);
        let _ = self.errands.send(Errand::Say(message.into(), None));
    }

    fn report(&mut self, joins: bool) {
        let (load, memory_available_bytes) = xjob_collectors::node_pressure();
        let mut report = NodeReport {
            agent: self.ledger.book.agent,
            load,
            memory_available_bytes,
            disk_used: self
                .options
                .disks
                .iter()
                .filter_map(|path| disk_used(path))
                .reduce(f64::max),
            spool_bytes: Some(self.premises.spools().bytes()),
            attributes: self.offering.changing(),
        };
        self.sensors.add_to(&mut report);
        self.offering
            .holdings(joins)
            .into_iter()
            .for_each(|files| self.say(Body::NodeFiles(files)));
        self.say(Body::NodeReport(report));
    }

    fn join(&mut self) {
        self.report(true);
        let (book, options) = (&self.ledger.book, &self.options);
        self.say(Body::NodeJoined(NodeJoined {
            name: self.premises.name.clone(),
            agent: book.agent,
            cpus: options.cpus,
            memory_bytes: options.memory_bytes,
            timeout: options.timeout,
            through: book.through,
            holding: book.held.keys().copied().collect(),
            offer: self.offering.offer.clone(),
        }));
    }

    /// Units that run go on, for the next agent to adopt. Those of a pilot are lost with its job.
    fn leave(&mut self) {
        self.give_back(|_, _| true, "its agent was stopped");
        if self.pilot.is_none() || (self.crew.running().next().is_none() && self.flush()) {
            self.say(Body::NodeLeft { agent: self.ledger.book.agent });
        } else {
            self.say(Body::NodeDrained { drained: true });
        }
        self.flush();
    }

    /// Whether the log has all that was said.
    fn flush(&self) -> bool {
        let (flush, flushed) = channel();
        let _ = self.errands.send(Errand::Flush(flush));
        flushed.recv_timeout(LAST_WORDS).is_ok()
    }

    fn refuse(&self, (job, unit): Key, cause: &str, again: bool) {
        let body = Body::UnitRefused { cause: cause.into(), again, not_found: false };
        let message = crate::lone(job, unit, body);
        let _ = self.errands.send(Errand::Say(message.into(), Some((job, unit))));
    }

    fn give_back(&mut self, which: impl Fn(JobId, Instant) -> bool, cause: &str) {
        let queues: Vec<_> =
            self.queues.extract_if(.., |&(job, _), (moved, _)| which(job, *moved)).collect();
        for start in queues.into_iter().flat_map(|(_, (_, queue))| queue) {
            self.refuse((start.job, start.attempt.unit), cause, true);
        }
    }

    fn on_status(&mut self, worker: WriterId, mut status: Status, line: Option<Arc<UnixStream>>) {
        let Some(hand) = self.crew.hands.get_mut(&worker) else { return };
        if hand.foreign.is_some() {
            // It has the unit that it was handed or none, whatever it says.
            status.running =
                hand.unit.filter(|&(key, _)| status.running.is_some_and(|(said, _)| said == key));
        }
        let (is_greeting, slot) =
            (line.is_some(), hand.unit.map(|((job, _), slot)| (job, slot.id)));
        let ended = hand.heard(status, line);
        if let Some((key, _)) = status.running.filter(|_| is_greeting) {
            // A unit that the ledger does not know has been reported lost.
            let lost = Held { verb: Some(Verb::Cancel), ..Held::default() };
            let Held { verb, eviction, .. } = *self.ledger.book.held.get(&key).unwrap_or(&lost);
            let eviction = eviction.map(|(signal, grace)| Request::Evict { signal, grace });
            for request in eviction.into_iter().chain(verb.map(obeying::request)) {
                hand.tell(&Told::Request(key, None, request));
            }
        }
        if let Some(pid) = status.held {
            let allowed = hand
                .memory_limit
                .take()
                .filter(|_| hand.foreign.is_some_and(|uid| real_uid(pid) == Some(uid)));
            let made = hand.unit.zip(allowed).and_then(|(((job, unit), _), bytes)| {
                Enclosure::around(pid, &cgroup_name(job, unit), bytes)
            });
            hand.tell(&Told::Enclosed(made.map(std::mem::forget).is_some()));
        }
        if let Some((job, unit)) = ended.filter(|_| hand.foreign.is_some()) {
            drop(Enclosure::named(&cgroup_name(job, unit)));
        }
        let closes = ended.filter(|&key| status.finished == Some(key));
        if let Some(key) = ended.filter(|_| closes.is_none()) {
            self.refuse(key, "it never reached its supervisor", true);
        }
        let can_wait = closes.is_some() && slot.is_some_and(|slot| self.queues.contains_key(&slot));
        let _ = self.errands.send(Errand::Spooled { worker, status, closes, can_wait });
    }

    fn on_gone(&mut self, worker: WriterId) {
        let hand = self.crew.hands.remove(&worker).unwrap_or_default();
        let _ = self.errands.send(Errand::Gone(worker, hand.unit.map(|(key, _)| key)));
        if let Some(account) = hand.stillborn() {
            self.fail_one(account.as_ref(), "its supervisor could not be started");
        }
    }

    /// So that a node which can start nothing for an account does not try for ever.
    fn fail_one(&mut self, account: Option<&Account>, cause: &str) {
        let cause = format!("{cause} on {}", self.premises.name);
        let is_theirs =
            |queue: &VecDeque<Start>| queue.front().is_some_and(|start| start.account() == account);
        let first = self.queues.extract_if(.., |_, (_, queue)| is_theirs(queue)).next();
        for (index, start) in first.into_iter().flat_map(|(_, (_, queue))| queue).enumerate() {
            self.refuse((start.job, start.attempt.unit), &cause, index > 0);
        }
    }

    fn on_stored(&mut self, forwarded: Vec<(WriterId, u64)>, closed: Vec<Key>) -> Result<()> {
        for (worker, offset) in forwarded {
            if let Some(hand) = self.crew.hands.get_mut(&worker) {
                hand.forwarded = offset;
                hand.tell(&Told::Forwarded(offset));
            }
        }
        if closed.is_empty() {
            return Ok(());
        }
        self.ledger.record(Change {
            read: None,
            units: closed.into_iter().map(|key| (key, None)).collect(),
        })
    }

    /// Starts the next unit of each slot that is free. The node's size is checked here too, since
    /// a unit that was given away may not have ended yet.
    fn dispatch(&mut self) -> Result<()> {
        let running: Vec<_> = self.crew.running().collect();
        let mut taken = running.iter().fold(Taken::default(), |taken, &(_, slot)| taken.and(slot));
        let mut wanted = Vec::new();
        for (&(job, id), (moved, queue)) in &mut self.queues {
            let Some(slot) = queue.front().map(|start| start.slot) else { continue };
            let is_busy = running.iter().any(|&((other, _), slot)| (other, slot.id) == (job, id));
            if is_busy || !taken.has_room_for(slot, &self.options) {
                continue;
            }
            (taken, *moved) = (taken.and(slot), Instant::now());
            let Some((worker, hand)) = self.crew.free(queue[0].account()) else {
                wanted.push(queue[0].account().cloned());
                continue;
            };
            let Some(mut start) = queue.pop_front() else { continue };
            start.variables = variables(&self.offering, start.terms.gpus, self.options.on_demand);
            let held = Held { slot, worker: Some(worker), ..Held::default() };
            self.ledger.record(Change {
                read: None,
                units: vec![((job, start.attempt.unit), Some(held))],
            })?;
            if hand.foreign.is_some() {
                let _ = self.errands.send(Errand::Handed(worker, (job, start.attempt.unit)));
            }
            hand.start(start);
        }
        self.queues.retain(|_, (_, queue)| !queue.is_empty());
        self.give_back(
            |_, moved| moved.elapsed() > QUEUE_PATIENCE,
            "its slot was not free in time",
        );
        for (index, account) in wanted.iter().enumerate() {
            let earlier = wanted[..index].iter().filter(|other| *other == account).count();
            if self.crew.starting(account.as_ref()) <= earlier
                && let Err(error) = self.crew.hire(self.location.home(), account.clone())
            {
                self.fail_one(
                    account.as_ref(),
                    &format!("its supervisor could not be started ({error})"),
                );
            }
        }
        Ok(())
    }
}
