//! A node, what jobs hold of it, and what is promised of it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use xjob_aggregator::Placed;
use xjob_schemas::{Amount, JobId, MOST_GPUS, Nanos, NodeJoined, UnitId, Wants, stable_hash};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Node {
    pub id: JobId,
    pub spec: NodeJoined,
    pub drained: bool,
    /// Its agent said that it was stopping.
    pub left: bool,
    pub silent: bool,
    pub capacity: Amount,
    pub holds: BTreeMap<JobId, Hold>,
    /// The sums of those.
    pub used: Amount,
    pub interactive_cpus: i64,
    /// The earliest end of a hold, and the start of the oldest that has no end.
    pub(crate) soonest: (Nanos, Nanos),
    /// The same for all nodes of one site.
    pub(crate) site: u64,
    /// By reservation.
    pub claims: BTreeMap<JobId, Claim>,
    /// The batch jobs that were last told to give way, and how many CPUs each shares.
    pub(crate) yielding: Vec<(JobId, u32)>,
    /// No other node has had it, and it changes with anything above.
    pub(crate) stamp: u64,
    /// The number of the last order to it, and of the last that called it silent.
    pub(crate) orders: u64,
    pub(super) silent_at: u64,
}

/// What one job has of one node.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Hold {
    pub owner: String,
    /// The one that it was submitted to, or else its own.
    pub reservation: JobId,
    pub interactive: bool,
    /// It has at least one CPU.
    pub amount: Amount,
    pub since: Nanos,
    /// By when it will have ended; `Nanos::MAX` with no time limit.
    pub until: Nanos,
    /// With the slot of each.
    pub(crate) units: BTreeMap<UnitId, UnitId>,
    /// With what each takes, its GPUs, and how many units take turns in it.
    pub(super) slots: BTreeMap<UnitId, (Amount, u64, u32)>,
    pub(super) cpus: i64,
    pub(crate) gpus: u64,
    /// What its owner's account has for it: the amount, and the rate in halves of a CPU.
    pub(crate) charged: (Amount, i64),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Claim {
    pub share: Amount,
    pub from: Nanos,
    pub until: Nanos,
    /// The units in it run on when it ends.
    pub(crate) of_job: bool,
}

impl Claim {
    pub fn is_on_at(&self, time: Nanos) -> bool {
        (self.from..self.until).contains(&time)
    }
}

pub(crate) fn need_of(cpus: u32, memory_bytes: Option<i64>, wants: &Wants) -> Amount {
    Amount {
        cpus: cpus.into(),
        memory_bytes: memory_bytes.unwrap_or(0),
        gpus: wants.gpus.into(),
        others: wants.resources.iter().map(|(name, &count)| (name.clone(), count.into())).collect(),
    }
}

impl Hold {
    pub fn slots(&self) -> usize {
        self.slots.len()
    }
}

impl Node {
    pub(super) fn new(id: JobId) -> Self {
        let (spec, capacity, used, holds, claims, yielding) = Default::default();
        Self {
            id,
            spec,
            capacity,
            used,
            holds,
            claims,
            yielding,
            drained: false,
            left: false,
            silent: false,
            interactive_cpus: 0,
            soonest: (Nanos::MAX, Nanos::MAX),
            site: 0,
            stamp: 0,
            orders: 0,
            silent_at: 0,
        }
    }

    pub(super) fn join(&mut self, spec: &NodeJoined) {
        let (gpus, resources) = (spec.offer.gpus.min(MOST_GPUS), spec.offer.resources.clone());
        self.capacity = need_of(
            spec.cpus,
            Some(spec.memory_bytes),
            &Wants { gpus, resources, ..Wants::default() },
        );
        (self.spec, self.left, self.silent) = (spec.clone(), false, false);
        let cluster = spec.offer.outpost.as_ref().map_or("", |outpost| &outpost.cluster);
        self.site = stable_hash(&[cluster, &format!("{:?}", spec.offer.attributes.get("Site"))]);
        self.spec.holding.sort_unstable();
        // It is ahead if the log has lost orders that it had acknowledged.
        self.orders = self.orders.max(spec.through);
    }

    /// Whether this unit, which the log has not seen end, will never be heard of.
    pub(super) fn has_lost(&self, job: JobId, unit: UnitId, placed: &Placed) -> bool {
        placed.agent != self.spec.agent
            || placed.order < self.silent_at
            || (placed.order <= self.spec.through
                && self.spec.holding.binary_search(&(job, unit)).is_err())
    }

    /// How many CPUs batch jobs and interactive ones both have.
    pub fn shared_cpus(&self) -> i64 {
        (self.used.cpus - self.capacity.cpus).clamp(0, self.interactive_cpus)
    }
}
