//! What managers decide.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{BlobId, Body, JobId, Nanos, Rank, UnitId, WriterId, is_default};

/// All managers write as one, and number their decisions for each job and node.
pub const MANAGER: WriterId = 0;

/// What becomes of a rank whose unit a manager has ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Fate {
    /// It is placed anew, at no cost in retries.
    Again,
    /// The same, but not on that node while it cools down.
    Elsewhere,
    Done,
    Timeout,
}

/// Why a manager does not place a job.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Obstacle {
    Dependency,
    Resources,
    Concurrency,
    StartRate,
    /// Too few are up.
    Nodes,
    /// The known ones are too few or too small.
    Unsatisfiable,
    /// Too few meet its expressions, as they now are.
    Requirements,
    /// Its owner's.
    Limit,
    /// It has not begun, is too small or is over.
    Reservation,
    /// None of its owner's has room on a cluster that leaves such jobs to them.
    Pilot,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Attempt {
    pub unit: UnitId,
    pub rank: Rank,
    /// From 1.
    pub number: u32,
}

/// CPUs and memory on a node, for units of one job that take turns in them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Slot {
    /// The first unit that had it.
    pub id: UnitId,
    pub cpus: u32,
    pub memory_bytes: Option<i64>,
    /// A bit for each of the node's that it has to itself.
    #[serde(default, skip_serializing_if = "is_default")]
    pub gpus: u64,
    /// Batch slots may have the same CPUs, and other interactive ones may not.
    #[serde(default, skip_serializing_if = "is_default")]
    pub interactive: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Placement {
    pub node: String,
    /// The only agent that may start them.
    pub agent: u64,
    /// The `seq` of the order to that node.
    pub order: u64,
    pub slot: Slot,
    pub attempts: Vec<Attempt>,
    /// The job had no other unit, so this one judges the rules of job scope.
    pub leads: bool,
    /// Of each attempt: the job's own, or its owner's default.
    #[serde(default, skip_serializing_if = "is_default")]
    pub time_limit: Option<Nanos>,
    /// It is one of a gang, which starts once all are prepared.
    #[serde(default, skip_serializing_if = "is_default")]
    pub prepare: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Launch {
    pub job: JobId,
    pub placement: Placement,
    pub recipe: BlobId,
    #[serde(flatten)]
    pub terms: Terms,
}

/// What holds for every attempt of a launch.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Terms {
    pub time_limit: Option<Nanos>,
    /// How many ranks the job has.
    pub ranks: u32,
    /// The slot's; or the job's, for a unit that shares its job's memory.
    pub memory_limit_bytes: Option<i64>,
    /// Those before it belong to an earlier run.
    pub first_unit: UnitId,
    /// The job's rules by id, as they now stand: the text, or `None` if removed.
    pub rules: BTreeMap<String, Option<String>>,
    /// It is only prepared, and starts when its job is committed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub prepare: bool,
    /// The GPUs that it may use: the slot's, or those that its job has on the node.
    #[serde(default, skip_serializing_if = "is_default")]
    pub gpus: u64,
}

/// What all of a job's units on a node are to do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Verb {
    Cancel,
    Suspend,
    Resume,
    /// Those that were prepared start.
    Commit,
}

/// One message of a round, with the envelope that every manager gives it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Decision {
    pub job: JobId,
    pub unit: UnitId,
    pub seq: u64,
    pub body: Body,
}
