//! One manager's turn-taking: when to decide, when to finish another's round, and when to wait.
//!
//! There is no lease. A round is a write-once claim that only a reader of the round before can make,
//! so any number of managers are safe. To save work, the winner of the last round goes on at once,
//! and the others only when it has left something undone for a while.

use std::collections::HashMap;

use xjob_schemas::{Body, JobId, MILLISECOND, Message, Nanos, SECOND, WriterId, node_id};

use crate::decide::decide;
use crate::{Cluster, Node, round};

const TAKE_OVER: Nanos = SECOND;
/// How much of the start rate can be saved up.
const BURST_S: f64 = 0.1;
const SHORTEST_PAUSE: Nanos = 10 * MILLISECOND;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Policy {
    LeastUsed,
    RoundRobin,
    Random,
}

#[derive(Clone, Copy, Debug)]
pub struct Options {
    pub policy: Policy,
    /// Units a second.
    pub start_rate: f64,
}

pub enum Step {
    /// For more events, or until then.
    Wait(Nanos),
    /// Claim the first, and if that is won, append the others.
    Decide(Box<Message>, Vec<Message>),
    Finish(Vec<Message>),
}

pub struct Manager {
    id: WriterId,
    pub(crate) options: Options,
    pub(crate) now: Nanos,
    /// How many more units may start now.
    pub(crate) allowance: f64,
    /// When each node was last heard, and since when this manager could have heard it.
    heard: HashMap<JobId, Nanos>,
    listening: Nanos,
    /// The cluster's round and count of placed units at the last step.
    seen: Option<(u64, u64)>,
    deciding: bool,
    /// Since when something has been undone.
    stalled: Option<Nanos>,
    /// A round that it has tried to claim, and when.
    claimed: Option<(u64, Nanos)>,
}

impl Manager {
    pub fn new(id: WriterId, options: Options, now: Nanos) -> Self {
        Self {
            id,
            options,
            now,
            allowance: f64::INFINITY,
            heard: HashMap::new(),
            listening: now,
            seen: None,
            deciding: true,
            stalled: None,
            claimed: None,
        }
    }

    pub fn hear(&mut self, node: JobId, time: Nanos) {
        let heard = self.heard.entry(node).or_insert(time);
        *heard = time.max(*heard);
    }

    /// Silence before now may have been the log's or this manager's, and not a node's.
    pub fn excuse(&mut self, now: Nanos) {
        self.listening = now;
    }

    pub(crate) fn is_overdue(&self, node: &Node) -> bool {
        let heard = self.heard.get(&node_id(&node.spec.name)).copied();
        self.now - heard.unwrap_or(0).max(self.listening) > node.spec.timeout
    }

    /// One that has missed two reports gets no more work, long before it counts as silent.
    pub(crate) fn is_up(&self, node: &Node) -> bool {
        let heard = self.heard.get(&node_id(&node.spec.name));
        !(node.left || node.silent)
            && heard.is_some_and(|heard| self.now - heard < node.spec.timeout / 4)
    }

    pub fn step(&mut self, cluster: &Cluster, now: Nanos) -> Step {
        let (round, placed) = self
            .seen
            .replace((cluster.round, cluster.placed))
            .unwrap_or((cluster.round, cluster.placed));
        if cluster.round != round {
            (self.deciding, self.stalled) = (cluster.decider == self.id, None);
        }
        let rate = self.options.start_rate;
        let earned = xjob_schemas::seconds(now - std::mem::replace(&mut self.now, now)) * rate;
        self.allowance = (self.allowance + earned).min((rate * BURST_S).max(1.0))
            - cluster.placed.saturating_sub(placed) as f64;
        if let Some((_, time)) =
            self.claimed.filter(|&(number, time)| number > cluster.round && now < time + TAKE_OVER)
        {
            return Step::Wait(time + TAKE_OVER);
        }
        let (step, at_once) = match &cluster.unwritten {
            Some((time, decisions)) => {
                let messages = decisions.iter().map(|decision| round::message(*time, decision));
                (Step::Finish(messages.collect()), false)
            }
            None => match self.next_round(cluster) {
                Some(step) => (step, self.deciding),
                None if self.allowance < 1.0 => {
                    let pause = ((1.0 - self.allowance) / rate * SECOND as f64) as Nanos;
                    self.stalled = None;
                    return Step::Wait(now + pause.max(SHORTEST_PAUSE));
                }
                None => {
                    self.stalled = None;
                    return Step::Wait(Nanos::MAX);
                }
            },
        };
        let due = *self.stalled.get_or_insert(now) + TAKE_OVER;
        if !at_once && now < due {
            return Step::Wait(due);
        }
        self.stalled = None;
        match step {
            Step::Decide(..) => self.claimed = Some((cluster.round + 1, now)),
            _ => self.deciding = true,
        }
        step
    }

    fn next_round(&self, cluster: &Cluster) -> Option<Step> {
        let round = Some(decide(cluster, self)).filter(|round| !round.decisions.is_empty())?;
        let then =
            round.decisions.iter().map(|decision| round::message(self.now, decision)).collect();
        Some(Step::Decide(round.claim(cluster.round + 1, self.id, self.now).into(), then))
    }

    /// For the events that say that a node is alive.
    pub fn overhear(&mut self, message: &Message, now: Nanos) {
        if matches!(message.body, Body::NodeJoined(_) | Body::NodeReport(_)) {
            self.hear(message.job, now);
        }
    }
}
