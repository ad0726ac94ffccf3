//! The decisions that a manager makes at one time, which all take effect or none.

use std::collections::HashMap;

use xjob_aggregator::JobState;
use xjob_schemas::{Body, Decision, JobId, MANAGER, Message, Nanos, UnitId, WriterId};

use crate::Node;

/// Past this a round takes on nothing new. The largest single step still fits in a message.
const FULL_BYTES: usize = 200 << 10;
/// Past this, not even what cannot wait for a long queue.
const CRAMMED_BYTES: usize = 400 << 10;
/// A gang of more units has a round nearly to itself.
const LARGE_GANG: u32 = 100;
const NEARLY_EMPTY_BYTES: usize = 16 << 10;

#[derive(Default)]
pub(crate) struct Round {
    pub decisions: Vec<Decision>,
    /// How many of them are about each job and node.
    counts: HashMap<JobId, u64>,
    bytes: usize,
    closed: bool,
}

impl Round {
    pub(crate) fn is_full(&self) -> bool {
        self.bytes > FULL_BYTES || self.closed
    }

    pub(crate) fn is_crammed(&self) -> bool {
        self.bytes > CRAMMED_BYTES
    }

    /// If not, the round takes on no more jobs, so that the gang comes first in the next.
    pub(crate) fn makes_room_for(&mut self, units: u32) -> bool {
        self.closed |= units > LARGE_GANG && self.bytes > NEARLY_EMPTY_BYTES;
        !self.closed
    }

    pub(crate) fn is_about(&self, job: JobId) -> bool {
        self.counts.contains_key(&job)
    }

    /// `before` is the number of the last decision about it in earlier rounds.
    pub(crate) fn add(&mut self, job: JobId, unit: UnitId, before: u64, body: Body) {
        let count = self.counts.entry(job).or_default();
        *count += 1;
        let decision = Decision { job, unit, seq: before + *count, body };
        self.bytes += message(0, &decision).encode().len();
        self.decisions.push(decision);
    }

    pub(crate) fn about(&mut self, job: &JobState, unit: UnitId, body: Body) {
        self.add(job.id, unit, job.decisions(), body);
    }

    /// The number that the next order to the node will have.
    pub(crate) fn next_order(&self, node: &Node) -> u64 {
        node.orders + self.counts.get(&node.id).unwrap_or(&0) + 1
    }

    pub(crate) fn order(&mut self, node: &Node, body: Body) {
        self.add(node.id, 0, node.orders, body);
    }

    /// Its number is spread over the subject's job and unit.
    pub(crate) fn claim(self, number: u64, manager: WriterId, time: Nanos) -> Message {
        let body = Body::RoundDecided { number, decisions: self.decisions };
        Message::lone(JobId::from_bits(number >> 32), number as u32, manager, time, body)
    }
}

/// The same whichever manager writes it, so that readers can drop the repeats.
pub(crate) fn message(time: Nanos, Decision { job, unit, seq, body }: &Decision) -> Message {
    Message { job: *job, unit: *unit, writer: MANAGER, seq: *seq, time, body: body.clone() }
}
