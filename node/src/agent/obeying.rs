//! What the agent does about each order.

use std::collections::{BTreeMap, VecDeque};
use std::time::Instant;

use anyhow::Result;
use xjob_schemas::{Request, UnitId, Verb};

use super::Agent;
use super::ledger::{Change, Held};
use super::orders::{Batch, Order};
use crate::worker::wire::{Key, Start, Told};

/// How many requests are remembered, so that one which is in the log twice is carried out once.
const REQUESTS_KEPT: usize = 256;

pub(crate) fn request(verb: Verb) -> Request {
    match verb {
        Verb::Cancel => Request::Cancel {},
        Verb::Suspend => Request::Suspend {},
        Verb::Resume => Request::Resume {},
        Verb::Commit => Request::Commit {},
    }
}

impl Agent {
    /// The ledger has all of a batch before anything comes of it.
    pub(super) fn take_orders(&mut self, Batch { cursor, through, orders }: Batch) -> Result<()> {
        let mut changed = BTreeMap::new();
        for order in &orders {
            let (job, verb) = match *order {
                Order::Start(Start { job, attempt, slot, .. }) => {
                    changed.insert((job, attempt.unit), Held { slot, ..Held::default() });
                    continue;
                }
                Order::Unstartable(key, _) => {
                    changed.insert(key, Held::default());
                    continue;
                }
                Order::Request(key, _, Request::Evict { signal, grace }) => {
                    if let Some(&held) = self.ledger.book.held.get(&key) {
                        changed.entry(key).or_insert(held).eviction = Some((signal, grace));
                    }
                    continue;
                }
                Order::Request(..) => continue,
                Order::Yield(ref jobs) => {
                    self.yielding.set(jobs.iter().copied())?;
                    continue;
                }
                Order::Job(job, verb) => (Some(job), verb),
                Order::Forfeit => {
                    self.yielding.set([])?;
                    (None, Verb::Cancel)
                }
            };
            let handed = self.ledger.book.held.iter().filter(|(_, held)| held.worker.is_some());
            for (&key, &held) in handed.filter(|(key, _)| job.is_none_or(|job| job == key.0)) {
                changed.entry(key).or_insert(held).told(verb);
            }
        }
        let units = changed.into_iter().map(|(key, held)| (key, Some(held))).collect();
        self.ledger.record(Change { read: Some((cursor, through)), units })?;
        orders.into_iter().for_each(|order| self.obey(order));
        Ok(())
    }

    fn obey(&mut self, order: Order) {
        let (job, verb) = match order {
            Order::Start(start) => {
                let queue = self.queues.entry((start.job, start.slot.id));
                return queue
                    .or_insert_with(|| (Instant::now(), VecDeque::new()))
                    .1
                    .push_back(start);
            }
            Order::Unstartable(key, cause) => return self.refuse(key, &cause, false),
            Order::Request(_, id, _) if self.requests.contains(&id) => return,
            Order::Request(key, id, request) => {
                self.requests.truncate(REQUESTS_KEPT);
                self.requests.push_front(id);
                if matches!(request, Request::Evict { .. }) {
                    self.call_off(key);
                }
                return self.tell(|running| running == key, Some(id), &request);
            }
            Order::Yield(_) => return,
            Order::Job(job, verb) => (Some(job), verb),
            Order::Forfeit => {
                self.join();
                (None, Verb::Cancel)
            }
        };
        let is_meant = |other| job.is_none_or(|job| job == other);
        if matches!(verb, Verb::Cancel | Verb::Suspend) {
            self.give_back(|other, _| is_meant(other), "it was called off");
        }
        self.tell(|(other, _)| is_meant(other), None, &request(verb));
    }

    /// Gives a unit back if it is still waiting for its slot.
    fn call_off(&mut self, (job, unit): Key) {
        let mut queues = self.queues.range_mut((job, 0)..=(job, UnitId::MAX));
        let waiting = queues.find_map(|(_, (_, queue))| {
            queue.remove(queue.iter().position(|start| start.attempt.unit == unit)?)
        });
        if waiting.is_some() {
            self.refuse((job, unit), "it was called off", true);
        }
    }

    fn tell(&mut self, which: impl Fn(Key) -> bool, id: Option<u64>, request: &Request) {
        for hand in self.crew.hands.values_mut() {
            if let Some((key, _)) = hand.unit.filter(|&(key, _)| which(key)) {
                hand.tell(&Told::Request(key, id, request.clone()));
            }
        }
    }
}
