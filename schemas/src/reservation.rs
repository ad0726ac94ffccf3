//! Resources that are set aside for a user, and the limits on what a user may have.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{JobId, Nanos, Wants};

/// So much of one node.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Amount {
    pub cpus: i64,
    pub memory_bytes: i64,
    pub gpus: i64,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub others: BTreeMap<String, i64>,
}

impl Amount {
    /// Adds `times` the other, which may be negative.
    pub fn add(&mut self, other: &Self, times: i64) {
        self.cpus += times * other.cpus;
        self.memory_bytes += times * other.memory_bytes;
        self.gpus += times * other.gpus;
        for (name, count) in &other.others {
            *self.others.entry(name.clone()).or_default() += times * count;
        }
        self.others.retain(|_, count| *count != 0);
    }

    /// What is not needed may be overdrawn.
    pub fn covers(&self, need: &Self) -> bool {
        let covers = |have: i64, need: i64| need <= 0 || need <= have;
        covers(self.cpus, need.cpus)
            && covers(self.memory_bytes, need.memory_bytes)
            && covers(self.gpus, need.gpus)
            && need.others.iter().all(|(name, &count)| covers(self.other(name), count))
    }

    pub fn other(&self, name: &str) -> i64 {
        self.others.get(name).copied().unwrap_or(0)
    }

    /// Each of its figures with the other's.
    pub fn merge(&mut self, other: &Self, pick: fn(i64, i64) -> i64) {
        self.cpus = pick(self.cpus, other.cpus);
        self.memory_bytes = pick(self.memory_bytes, other.memory_bytes);
        self.gpus = pick(self.gpus, other.gpus);
        other.others.keys().for_each(|name| _ = self.others.entry(name.clone()).or_default());
        self.others.iter_mut().for_each(|(name, own)| *own = pick(*own, other.other(name)));
        self.others.retain(|_, count| *count != 0);
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Booking {
    pub name: Option<String>,
    pub owner: String,
    /// Whole nodes, and not `cpus`, `memory_bytes` and what `wants` counts of each.
    pub exclusive: bool,
    pub cpus: u32,
    pub memory_bytes: Option<i64>,
    pub wants: Wants,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Reservation {
    pub booking: Booking,
    /// It has its job's id, and is released when that ends.
    pub of_job: bool,
    pub from: Nanos,
    /// With none, until it is released.
    pub until: Option<Nanos>,
    pub begun: bool,
    /// By node, in the order in which they were added.
    pub shares: Vec<(String, Amount)>,
}

/// By how much a reservation grows or shrinks.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Resize {
    pub nodes: u32,
    pub named: Vec<String>,
    /// On each of its nodes.
    pub cpus: u32,
    pub time: Nanos,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ReservationAsk {
    /// With no `from`, now.
    Create {
        booking: Booking,
        nodes: u32,
        from: Option<Nanos>,
        lasting: Option<Nanos>,
    },
    Grow(Resize),
    /// With `evict`, its units on the nodes that it gives up are ended.
    Shrink {
        by: Resize,
        evict: bool,
    },
    Release {
        evict: bool,
    },
}

/// A manager's word on a reservation.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ReservationDecided {
    pub reservation: JobId,
    /// The `id` of what it answers. With none, its time has come or gone.
    pub ask: Option<u64>,
    pub refusal: Option<String>,
    /// As it now stands, unless the ask was refused. With none, it is over.
    pub state: Option<Reservation>,
    /// Its units on nodes that it no longer has are to be ended.
    pub evict: bool,
}

/// For one user, or for all who have none of their own in that field.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Limits {
    /// At one time, in jobs and reservations together.
    pub cpus: Option<u32>,
    pub gpus: Option<u32>,
    pub memory_bytes: Option<i64>,
    /// That run at one time.
    pub jobs: Option<u32>,
    /// Of a unit or a reservation.
    pub time: Option<Nanos>,
    /// The highest that counts against other users' jobs.
    pub priority: Option<i32>,
    pub default_time: Option<Nanos>,
    pub default_memory_bytes: Option<i64>,
}

impl Limits {
    pub fn or(self, other: Self) -> Self {
        Self {
            cpus: self.cpus.or(other.cpus),
            gpus: self.gpus.or(other.gpus),
            memory_bytes: self.memory_bytes.or(other.memory_bytes),
            jobs: self.jobs.or(other.jobs),
            time: self.time.or(other.time),
            priority: self.priority.or(other.priority),
            default_time: self.default_time.or(other.default_time),
            default_memory_bytes: self.default_memory_bytes.or(other.default_memory_bytes),
        }
    }
}
