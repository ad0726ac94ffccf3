//! Folds the events stream into all that a manager must know: the nodes, and the jobs that are open.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use serde::{Deserialize, Serialize};
use xjob_aggregator::{JobState, Placed, Plan};
use xjob_schemas::{
    Body, Decision, DirectoryChange, JobId, MANAGER, Message, Nanos, NodeJoined, UnitId, User,
    WriterId,
};

#[derive(Default, Serialize, Deserialize)]
pub struct Cluster {
    /// In order of arrival. Also those that have ended while others wait for them.
    jobs: BTreeMap<u64, JobState>,
    arrivals: HashMap<JobId, u64>,
    /// Jobs that are asked about after they were forgotten.
    wanted: BTreeSet<JobId>,
    pub nodes: BTreeMap<String, Node>,
    names: HashMap<JobId, String>,
    /// A server's, for the nodes that each has an account on.
    pub(crate) users: HashMap<String, User>,
    /// The number of the last round, and whose it was.
    pub(crate) round: u64,
    pub(crate) decider: WriterId,
    /// That round's time and decisions, until the last of them is in the log.
    pub(crate) unwritten: Option<(Nanos, Vec<Decision>)>,
    /// How many units have been placed, and on which node the last.
    pub(crate) placed: u64,
    pub(crate) last_node: String,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Node {
    pub spec: NodeJoined,
    pub drained: bool,
    /// Its agent said that it was stopping.
    pub left: bool,
    pub silent: bool,
    /// The number of the last order to it, and of the last that called it silent.
    pub(crate) orders: u64,
    silent_at: u64,
}

impl Node {
    /// Whether this unit, which the log has not seen end, will never be heard of.
    pub(crate) fn has_lost(&self, job: JobId, unit: UnitId, placed: &Placed) -> bool {
        placed.agent != self.spec.agent
            || placed.order < self.silent_at
            || (placed.order <= self.spec.through
                && self.spec.holding.binary_search(&(job, unit)).is_err())
    }
}

/// What is taken of a node.
#[derive(Clone, Debug, Default)]
pub struct Use {
    pub cpus: u32,
    pub memory_bytes: i64,
    pub slots: u32,
    pub jobs: Vec<JobId>,
}

impl Cluster {
    pub fn apply(&mut self, message: &Message, stored: Nanos) {
        let Message { job, writer, seq, time, body, .. } = message;
        let is_last = |(_, decisions): &mut (_, Vec<Decision>)| {
            *writer == MANAGER
                && decisions.last().is_some_and(|last| (last.job, last.seq) == (*job, *seq))
        };
        self.unwritten.take_if(is_last);
        match body {
            Body::RoundDecided { number, decisions } if *number > self.round => {
                (self.round, self.decider) = (*number, *writer);
                self.unwritten = Some((*time, decisions.clone()));
            }
            Body::NodeJoined(spec) => {
                self.names.insert(*job, spec.name.clone());
                let node = self.nodes.entry(spec.name.clone()).or_default();
                (node.spec, node.left, node.silent) = (spec.clone(), false, false);
                node.spec.holding.sort_unstable();
                // It is ahead if the log has lost orders that it had acknowledged.
                node.orders = node.orders.max(spec.through);
            }
            Body::DirectoryChanged(DirectoryChange::UserSet { name, user }) => {
                _ = self.users.insert(name.clone(), user.clone())
            }
            Body::DirectoryChanged(DirectoryChange::UserRemoved { name }) => {
                _ = self.users.remove(name)
            }
            Body::JobSubmitted(_) if !self.arrivals.contains_key(job) => {
                self.admit(JobState::new(*job))
            }
            Body::JobAsked { .. } if !self.arrivals.contains_key(job) => {
                _ = self.wanted.insert(*job)
            }
            _ => {}
        }
        if let Some(state) = self.arrivals.get(job).and_then(|arrival| self.jobs.get_mut(arrival)) {
            if let (true, Body::UnitsPlaced(placement)) = (state.apply(message, stored), body) {
                self.placed += placement.attempts.len() as u64;
                self.last_node.clone_from(&placement.node);
            }
            state.compact();
        } else if let Some(node) = self.names.get(job).and_then(|name| self.nodes.get_mut(name)) {
            match body {
                Body::NodeLeft { agent } => node.left |= *agent == node.spec.agent,
                Body::NodeDrained { drained } => node.drained = *drained,
                Body::NodeSilent {} if *seq > node.orders => {
                    (node.silent, node.silent_at) = (true, *seq)
                }
                _ => {}
            }
            if *writer == MANAGER {
                node.orders = node.orders.max(*seq);
            }
        }
    }

    /// Takes in a job from [`Self::tidy`], folded as far as the cluster is.
    pub fn admit(&mut self, job: JobState) {
        let arrival = self.jobs.last_key_value().map_or(0, |(last, _)| last + 1);
        self.wanted.remove(&job.id);
        self.arrivals.insert(job.id, arrival);
        self.jobs.insert(arrival, job);
    }

    /// Forgets the jobs that are over, and names those that must be read from the log again.
    pub fn tidy(&mut self) -> Vec<JobId> {
        let is_open = |plan: &Plan| !plan.is_over() || !plan.asks.is_empty();
        let held = self.plans().filter(|(_, plan)| !plan.released && is_open(plan));
        let awaited: HashSet<_> =
            held.flat_map(|(_, plan)| &plan.spec.after).map(|after| after.job).collect();
        self.jobs.retain(|_, job| {
            let keep = job.plan.as_ref().is_some_and(is_open) || awaited.contains(&job.id);
            if !keep {
                self.arrivals.remove(&job.id);
            }
            keep
        });
        self.wanted.extend(awaited.into_iter().filter(|job| !self.arrivals.contains_key(job)));
        self.wanted.iter().copied().collect()
    }

    pub(crate) fn job(&self, id: JobId) -> Option<&JobState> {
        self.jobs.get(self.arrivals.get(&id)?)
    }

    /// The submitted jobs, in order of arrival.
    pub(crate) fn plans(&self) -> impl Iterator<Item = (&JobState, &Plan)> {
        self.jobs.values().filter_map(|job| Some((job, job.plan.as_ref()?)))
    }

    /// Whether some job waits for one that `xjob run` has started.
    pub(crate) fn awaits_a_run(&self) -> bool {
        self.jobs.values().any(|job| job.plan.is_none())
    }

    /// By node. A job that is on a node has at least one CPU of it.
    pub fn uses(&self) -> HashMap<&str, Use> {
        let mut uses = HashMap::<&str, Use>::new();
        for (job, plan) in self.plans().filter(|(_, plan)| !plan.live.is_empty()) {
            let (mut seen, mut cpus) = (HashSet::new(), HashMap::<&str, u32>::new());
            for Placed { node, slot, .. } in
                plan.live.values().filter(|placed| seen.insert(placed.slot.id))
            {
                let taken = uses.entry(node).or_default();
                taken.slots += 1;
                taken.memory_bytes += slot.memory_bytes.unwrap_or(0);
                *cpus.entry(node).or_default() += slot.cpus;
            }
            for (node, cpus) in cpus {
                let taken = uses.entry(node).or_default();
                taken.cpus += cpus.max(1);
                taken.jobs.push(job.id);
            }
        }
        uses
    }
}
