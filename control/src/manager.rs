//! One manager's turn-taking: when to decide, when to finish another's round, and when to wait.
//!
//! There is no lease. A round is a write-once claim that only a reader of the round before can make,
//! so any number of managers are safe. To save work, the winner of the last round goes on at once,
//! and the others only when it has left something undone for a while.

use std::collections::{HashMap, HashSet};

use xjob_aggregator::{JobState, Plan};
use xjob_schemas::{
    Body, Holdings, JobId, MILLISECOND, Message, Nanos, NodeReport, SECOND, WriterId,
};

use crate::decide::decide;
use crate::evict::Levels;
use crate::floor::Tastes;
use crate::{Cluster, Explanation, Node, round, why};

const TAKE_OVER: Nanos = SECOND;
/// How much of the start rate can be saved up.
const BURST_S: f64 = 0.1;
/// How many nodes that the fold has forgotten may be remembered here.
const STRANGERS: usize = 1000;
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

/// What a manager knows beside the events.
pub(crate) struct Outlook {
    pub options: Options,
    pub now: Nanos,
    /// How many more units may start now.
    pub allowance: f64,
    pub heard: HashMap<JobId, Heard>,
    /// Since when this manager could have heard the nodes.
    pub listening: Nanos,
}

/// The last of one node.
#[derive(Default)]
pub(crate) struct Heard {
    time: Nanos,
    pub report: Option<NodeReport>,
    pub files: Holdings,
    /// It changes with those two.
    pub stamp: u64,
}

impl Outlook {
    pub(crate) fn is_overdue(&self, node: &Node) -> bool {
        let heard = self.heard.get(&node.id).map_or(0, |heard| heard.time);
        self.now - heard.max(self.listening) > node.spec.timeout
    }

    /// One that has missed two reports gets no more work, long before it counts as silent.
    pub(crate) fn is_up(&self, node: &Node, heard: Option<&Heard>) -> bool {
        !(node.left || node.silent)
            && heard.is_some_and(|heard| self.now - heard.time < node.spec.timeout / 4)
    }
}

pub struct Manager {
    id: WriterId,
    outlook: Outlook,
    tastes: Tastes,
    levels: Levels,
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
            outlook: Outlook {
                options,
                now,
                allowance: f64::INFINITY,
                heard: HashMap::new(),
                listening: now,
            },
            tastes: Tastes::default(),
            levels: Levels::default(),
            seen: None,
            deciding: true,
            stalled: None,
            claimed: None,
        }
    }

    /// For the messages that say that a node is alive, and how it is.
    pub fn overhear(&mut self, message: &Message, time: Nanos) {
        if !matches!(message.body, Body::NodeJoined(_) | Body::NodeReport(_) | Body::NodeFiles(_)) {
            return;
        }
        let heard = self.outlook.heard.entry(message.job).or_default();
        (heard.time, heard.stamp) = (time.max(heard.time), heard.stamp + 1);
        match &message.body {
            Body::NodeReport(report) => heard.report = Some(report.clone()),
            Body::NodeFiles(files) => heard.files.clone_from(files),
            _ => {}
        }
    }

    /// Silence before now may have been the log's or this manager's, and not a node's.
    pub fn excuse(&mut self, now: Nanos) {
        self.outlook.listening = now;
    }

    /// For when the cluster may have been folded anew.
    pub(crate) fn forget_scores(&mut self) {
        self.tastes.forget();
    }

    /// `None` if the job's expressions take too long on so many nodes.
    pub fn explain(
        mut self,
        cluster: &Cluster,
        job: &JobState,
        plan: &Plan,
    ) -> Option<Explanation> {
        self.outlook.allowance = 0.0;
        why::explain(cluster, &self.outlook, job, plan)
    }

    pub fn step(&mut self, cluster: &Cluster, now: Nanos) -> Step {
        let (round, placed) = self
            .seen
            .replace((cluster.round, cluster.placed))
            .unwrap_or((cluster.round, cluster.placed));
        if cluster.round != round {
            (self.deciding, self.stalled) = (cluster.decider == self.id, None);
        }
        if self.outlook.heard.len() > 2 * cluster.nodes.len() + STRANGERS {
            let known: HashSet<_> = cluster.nodes.values().map(|node| node.id).collect();
            self.outlook.heard.retain(|id, _| known.contains(id));
            self.tastes.forget();
        }
        let rate = self.outlook.options.start_rate;
        let earned =
            xjob_schemas::seconds(now - std::mem::replace(&mut self.outlook.now, now)) * rate;
        self.outlook.allowance = (self.outlook.allowance + earned).min((rate * BURST_S).max(1.0))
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
                Ok(step) => (step, self.deciding),
                Err(true) => return Step::Wait(now + SHORTEST_PAUSE),
                Err(_) if self.outlook.allowance < 1.0 => {
                    let pause = ((1.0 - self.outlook.allowance) / rate * SECOND as f64) as Nanos;
                    self.stalled = None;
                    return Step::Wait(now + pause.max(SHORTEST_PAUSE));
                }
                Err(_) => {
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

    /// The error tells whether there is more to work out at once.
    fn next_round(&mut self, cluster: &Cluster) -> Result<Step, bool> {
        let (round, is_undecided) =
            decide(cluster, &self.outlook, &mut self.tastes, &mut self.levels);
        if round.decisions.is_empty() {
            return Err(is_undecided);
        }
        let now = self.outlook.now;
        let then = round.decisions.iter().map(|decision| round::message(now, decision)).collect();
        Ok(Step::Decide(round.claim(cluster.round + 1, self.id, now).into(), then))
    }
}
