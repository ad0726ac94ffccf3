//! Folds the events stream into all that a manager must know: the nodes, the jobs that are open,
//! the reservations, and each user's use.
//!
//! Each event also keeps the indexes up, so that a round looks only at what it may have to act on.

mod accounts;
mod holds;
mod node;
mod outposts;
mod queue;
mod reservations;

use std::collections::{BTreeMap, BTreeSet, HashMap};

use serde::{Deserialize, Serialize};
use xjob_aggregator::{JobState, Plan, Scripts};
use xjob_schemas::{
    Body, Decision, DirectoryChange, Fate, JobId, MANAGER, Message, Nanos, UnitId, User, WriterId,
};

use crate::decide::needs_attention;
pub use accounts::{Account, Accounts};
pub(crate) use holds::end_of;
pub(crate) use node::need_of;
pub use node::{Claim, Hold, Node};
pub use outposts::{BatchCluster, Fleet, Outposts, Pilot, Setback};
pub(crate) use queue::{Line, Note, Queue, Turn, waits_for_nodes};
pub use reservations::Reservations;
pub(crate) use reservations::total;

pub(crate) type Arrival = u64;

#[derive(Default, Serialize, Deserialize)]
pub struct Cluster {
    /// Also those that have ended while others wait for them.
    jobs: BTreeMap<Arrival, Box<JobState>>,
    arrivals: HashMap<JobId, Arrival>,
    /// Jobs that are asked about after they were forgotten.
    wanted: BTreeSet<JobId>,
    /// Those that may be over.
    spent: BTreeSet<Arrival>,
    /// Who comes after each job, and is not released yet.
    waiters: HashMap<JobId, BTreeSet<Arrival>>,
    waiting: BTreeSet<Arrival>,
    /// Those that `xjob run` has started.
    runs: BTreeSet<Arrival>,
    pub(crate) queue: Queue,
    /// Those that may need a decision other than a turn in the queue.
    pub(crate) attention: BTreeSet<Arrival>,
    /// Those that run under a service level, or may be moving.
    pub(crate) watched: BTreeSet<Arrival>,
    /// Units that will never be heard of; and those that a reservation's change is to end.
    pub(crate) lost: BTreeSet<(JobId, UnitId)>,
    pub(crate) doomed: BTreeMap<(JobId, UnitId), Doom>,
    pub nodes: BTreeMap<String, Node>,
    names: HashMap<JobId, String>,
    /// Nodes where interactive jobs share CPUs, or did.
    pub(crate) crowded: BTreeSet<String>,
    /// Counts the changes to nodes.
    changes: u64,
    pub reservations: Reservations,
    pub accounts: Accounts,
    pub outposts: Outposts,
    pub(crate) scripts: Scripts,
    pub(crate) script_decisions: u64,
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
    /// When the log stored the last event.
    pub(crate) time: Nanos,
    /// Retention has removed events before they were folded, so all must be folded anew.
    pub(crate) is_void: bool,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(crate) enum Doom {
    /// Its reservation has given up the node.
    Dropped(Fate),
    /// Another's reservation has begun, and needs what it has.
    InTheWay,
}

fn is_open(plan: &Plan) -> bool {
    !plan.is_over() || !plan.asks.is_empty()
}

fn include<T: Ord>(set: &mut BTreeSet<T>, item: T, is_in: bool) -> bool {
    if is_in { set.insert(item) } else { set.remove(&item) }
}

impl Cluster {
    pub fn apply(&mut self, message: &Message, stored: Nanos) {
        let Message { job, writer, seq, time, body, .. } = message;
        let is_last = |(_, decisions): &mut (_, Vec<Decision>)| {
            *writer == MANAGER
                && decisions.last().is_some_and(|last| (last.job, last.seq) == (*job, *seq))
        };
        self.unwritten.take_if(is_last);
        self.time = self.time.max(stored);
        match body {
            Body::RoundDecided { number, decisions } if *number > self.round => {
                (self.round, self.decider) = (*number, *writer);
                self.unwritten = Some((*time, decisions.clone()));
            }
            Body::DirectoryChanged(DirectoryChange::UserSet { name, user }) => {
                _ = self.users.insert(name.clone(), user.clone())
            }
            Body::DirectoryChanged(DirectoryChange::UserRemoved { name }) => {
                _ = self.users.remove(name)
            }
            Body::DirectoryChanged(DirectoryChange::LimitsSet { user, limits }) => {
                self.accounts.set_limits(user.as_deref(), *limits)
            }
            Body::ScriptChanged(_) if *writer == MANAGER && *seq <= self.script_decisions => {}
            Body::ScriptChanged(change) => {
                self.script_decisions =
                    if *writer == MANAGER { *seq } else { self.script_decisions };
                self.scripts.apply(change, stored);
            }
            Body::ReservationAsked { id, reservation, ask } => {
                if let xjob_schemas::ReservationAsk::Create { booking, .. } = ask {
                    self.accounts.at(&booking.owner, stored);
                }
                self.reservations.ask(*id, *reservation, ask, stored)
            }
            Body::ReservationDecided(decided) => self.apply_to_reservation(*seq, decided),
            Body::JobAsked { .. } if !self.arrivals.contains_key(job) => {
                _ = self.wanted.insert(*job)
            }
            Body::JobForgotten { events } => {
                let has_missed = |job: &JobState| job.spec.is_some() && job.events < *events;
                self.is_void |= self.job(*job).is_some_and(has_missed)
            }
            // Their agents may have had later orders, and say so when they join again.
            Body::LogRestored {} => {
                self.nodes.values_mut().for_each(|node| node.left = true);
                Vec::from_iter(self.nodes.keys().cloned())
                    .iter()
                    .for_each(|name| self.review_node(name));
            }
            _ if message.is_of_cluster() => self.apply_to_node(message),
            _ => self.apply_to_job(message, stored),
        }
        self.apply_to_outposts(message);
    }

    fn apply_to_node(&mut self, Message { job, writer, seq, body, .. }: &Message) {
        if let Body::NodeJoined(spec) = body {
            self.names.insert(*job, spec.name.clone());
            self.nodes.entry(spec.name.clone()).or_insert_with(|| Node::new(*job)).join(spec);
        }
        let Some(node) = self.names.get(job).and_then(|name| self.nodes.get_mut(name)) else {
            return;
        };
        let is_new_order = *writer == MANAGER && *seq > node.orders;
        node.orders = if is_new_order { *seq } else { node.orders };
        match body {
            Body::NodeJoined(_) => {}
            Body::NodeLeft { agent } => node.left |= *agent == node.spec.agent,
            Body::NodeDrained { drained } => node.drained = *drained,
            Body::NodeSilent {} if is_new_order => (node.silent, node.silent_at) = (true, *seq),
            Body::YieldOrdered { jobs } if is_new_order => node.yielding.clone_from(jobs),
            _ => return,
        }
        let name = node.spec.name.clone();
        self.review_node(&name);
    }

    fn apply_to_job(&mut self, message: &Message, stored: Nanos) {
        let arrival = match self.arrivals.get(&message.job) {
            Some(&arrival) => arrival,
            None if matches!(message.body, Body::JobSubmitted(_)) => {
                self.enter(JobState::new(message.job))
            }
            None => return,
        };
        let Some(job) = self.jobs.get_mut(&arrival) else { return };
        let (id, unit) = (job.id, message.unit);
        let placed =
            |job: &JobState| job.plan.as_ref()?.live.get(&unit).map(|placed| placed.node.clone());
        let was_over = job.plan.as_ref().map(Plan::is_over);
        let before = placed(job);
        if !job.apply(message, stored) {
            return;
        }
        job.compact();
        let has_turned = was_over.is_none() || was_over != job.plan.as_ref().map(Plan::is_over);
        if let Some(node) = before.filter(|_| placed(job).is_none()) {
            self.vacate(id, unit, &node);
        }
        match &message.body {
            Body::UnitsPlaced(placement) => {
                self.placed += placement.attempts.len() as u64;
                self.last_node.clone_from(&placement.node);
                placement.attempts.iter().for_each(|attempt| self.occupy(arrival, attempt.unit));
            }
            Body::UnitEvicted { .. } => _ = self.doomed.remove(&(id, unit)),
            _ => {}
        }
        self.index(arrival);
        if has_turned {
            self.stir_waiters(id);
        }
    }

    fn enter(&mut self, job: JobState) -> Arrival {
        let arrival = self.jobs.last_key_value().map_or(0, |(last, _)| last + 1);
        self.wanted.remove(&job.id);
        self.arrivals.insert(job.id, arrival);
        self.jobs.insert(arrival, job.into());
        arrival
    }

    /// Takes in a job from [`Self::tidy`], folded as far as the cluster is.
    pub fn admit(&mut self, job: JobState) {
        let units: Vec<_> = job.plan.iter().flat_map(|plan| plan.live.keys().copied()).collect();
        let (id, arrival) = (job.id, self.enter(job));
        units.into_iter().for_each(|unit| self.occupy(arrival, unit));
        self.index(arrival);
        self.stir_waiters(id);
    }

    fn stir_waiters(&mut self, job: JobId) {
        self.waiters.get(&job).cloned().into_iter().flatten().for_each(|waiter| self.index(waiter));
    }

    fn index(&mut self, arrival: Arrival) {
        let Some(job) = self.jobs.get(&arrival) else { return };
        include(&mut self.runs, arrival, job.plan.is_none());
        let Some(plan) = &job.plan else {
            self.spent.insert(arrival);
            return;
        };
        let waits = !plan.released && is_open(plan);
        if include(&mut self.waiting, arrival, waits) {
            for other in plan.spec.after.iter().map(|after| after.job) {
                let waiters = self.waiters.entry(other).or_default();
                include(waiters, arrival, waits);
                let known = self.arrivals.get(&other);
                if waiters.is_empty() {
                    self.waiters.remove(&other);
                    self.spent.extend(known);
                } else if known.is_none() {
                    self.wanted.insert(other);
                }
            }
        }
        self.queue.update(arrival, job, plan);
        self.accounts.set_running(&plan.spec.owner, job.id, !plan.live.is_empty());
        let is_due = needs_attention(self, job, plan);
        include(&mut self.attention, arrival, is_due);
        include(
            &mut self.watched,
            arrival,
            (plan.spec.manner.level.is_some() || !plan.left.is_empty()) && !plan.live.is_empty(),
        );
        include(&mut self.spent, arrival, !is_open(plan));
    }

    /// Forgets the jobs that are over, and names those that must be read from the log again.
    pub fn tidy(&mut self) -> Vec<JobId> {
        for arrival in std::mem::take(&mut self.spent) {
            let is_over = |job: &&JobState| {
                !job.plan.as_ref().is_some_and(is_open) && !self.waiters.contains_key(&job.id)
            };
            if let Some(job) = self.jobs.get(&arrival).map(AsRef::as_ref).filter(is_over) {
                self.arrivals.remove(&job.id);
                self.runs.remove(&arrival);
                self.jobs.remove(&arrival);
            }
        }
        self.wanted.iter().copied().collect()
    }

    /// If it is open, or another waits for it.
    pub fn job(&self, id: JobId) -> Option<&JobState> {
        self.jobs.get(self.arrivals.get(&id)?).map(AsRef::as_ref)
    }

    pub(crate) fn open_jobs(&self) -> usize {
        self.jobs.len()
    }

    pub(crate) fn arrival(&self, id: JobId) -> Option<Arrival> {
        self.arrivals.get(&id).copied()
    }

    pub(crate) fn plan(&self, arrival: Arrival) -> Option<(&JobState, &Plan)> {
        let job = self.jobs.get(&arrival)?;
        Some((job, job.plan.as_ref()?))
    }

    /// Whether some job waits for one that `xjob run` has started.
    pub(crate) fn awaits_a_run(&self) -> bool {
        !self.runs.is_empty()
    }

    /// Whether anything can happen that no user has to ask for.
    pub(crate) fn has_work(&self) -> bool {
        let is_drained = !self.nodes.is_empty() && self.nodes.values().all(|node| node.drained);
        self.awaits_a_run()
            || !self.attention.is_empty()
            || self.reservations.has_work()
            || !self.outposts.pilots.is_empty()
            || self.nodes.values().any(|node| !node.holds.is_empty())
            || (!is_drained && self.queue.can_move())
    }
}
