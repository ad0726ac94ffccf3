//! What users submit and ask, what managers decide, and what agents say of their nodes.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{
    Attributes, Body, JobId, Nanos, Offer, UnitId, Wants, WriterId, is_default, stable_hash,
};

/// All managers write as one, and number their decisions for each job and node.
pub const MANAGER: WriterId = 0;

/// The SHA-256 of a blob, in hexadecimal.
pub type BlobId = String;

/// A piece of a job's work, numbered from 0: a rank, an array's task or a spawned command.
/// Each attempt at it is a unit of its own.
pub type Rank = u32;

/// A node's messages have this where those of a job have its id.
pub fn node_id(name: &str) -> JobId {
    JobId::of_node(stable_hash(&["node", name]))
}

/// What each unit needs and may use.
#[derive(Clone, Copy, Debug, Default, PartialEq, Hash, Serialize, Deserialize)]
pub struct Demand {
    /// With 0, it shares those that its job has on a node.
    pub cpus: u32,
    pub memory_bytes: Option<i64>,
    pub time_limit: Option<Nanos>,
    pub retries: u32,
}

/// One command of a job, and how often it is to run.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Part {
    /// For people. The recipe has the exact bytes.
    pub command: Vec<String>,
    pub directory: String,
    pub recipe: BlobId,
    pub count: u32,
    /// They start together, each on another node.
    pub one_per_node: bool,
    pub demand: Demand,
    /// With `one_per_node`: so many in place of one.
    #[serde(default, skip_serializing_if = "is_default")]
    pub per_node: Option<u32>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub wants: Wants,
}

/// The numbers that users know an array's tasks by, as first, last and step.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Indices(pub Vec<(u32, u32, u32)>);

impl Indices {
    fn lengths(&self) -> impl Iterator<Item = (u32, u32, u64)> {
        let length = |first: u32, last: u32, step: u32| {
            u64::from(last.saturating_sub(first) / step.max(1)) + 1
        };
        self.0.iter().map(move |&(first, last, step)| (first, step, length(first, last, step)))
    }

    pub fn count(&self) -> u64 {
        self.lengths().map(|(.., length)| length).sum()
    }

    pub fn of(&self, rank: Rank) -> Option<u32> {
        let mut rest = u64::from(rank);
        for (first, step, length) in self.lengths() {
            if rest < length {
                return Some(first + rest as u32 * step);
            }
            rest -= length;
        }
        None
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum When {
    Success,
    Failure,
    Any,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, schemars::JsonSchema)]
pub struct After {
    pub job: JobId,
    pub when: When,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct JobSubmitted {
    pub name: String,
    pub owner: String,
    pub tags: Vec<String>,
    pub main: Part,
    pub array: Option<Indices>,
    /// How many of an array's tasks may run at once.
    pub concurrency: Option<u32>,
    pub after: Vec<After>,
    /// They start together with `main`, and their ranks follow its.
    #[serde(default, skip_serializing_if = "is_default")]
    pub parts: Vec<Part>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub manner: Manner,
}

/// How a job takes its turn and keeps its nodes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Manner {
    #[serde(skip_serializing_if = "is_default")]
    pub priority: i32,
    #[serde(skip_serializing_if = "is_default")]
    pub held: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub reservation: Option<JobId>,
    /// It starts now or fails now.
    #[serde(skip_serializing_if = "is_default")]
    pub interactive: bool,
    /// The failure of one of the units that start together does not end the others.
    #[serde(skip_serializing_if = "is_default")]
    pub keep_going: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub level: Option<ServiceLevel>,
    /// If it has not started so long after it was queued, it is overdue.
    #[serde(skip_serializing_if = "is_default")]
    pub expected_wait: Option<Nanos>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ServiceLevel {
    /// A ClassAd expression on the node.
    pub condition: String,
    pub otherwise: Otherwise,
    /// How long it must have failed.
    pub patience: Nanos,
    pub signal: i32,
    pub grace: Nanos,
    pub cool_down: Nanos,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Otherwise {
    /// Leave once a node that meets it has room.
    Migrate,
    /// Leave in any case, and wait for one.
    Vacate,
}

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

/// A user's wish, which takes effect once a manager has answered it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Ask {
    Cancel {},
    Suspend {},
    Resume {},
    Rerun { failed: bool },
    Update(Update),
    Spawn(Part),
    Hold {},
    Release {},
    Migrate { unit: Option<UnitId> },
}

impl Ask {
    /// The command that asks it.
    pub fn name(&self) -> &'static str {
        match self {
            Self::Cancel {} => "cancel",
            Self::Suspend {} => "suspend",
            Self::Resume {} => "resume",
            Self::Rerun { .. } => "rerun",
            Self::Update(_) => "update",
            Self::Spawn(_) => "spawn",
            Self::Hold {} => "hold",
            Self::Release {} => "release",
            Self::Migrate { .. } => "migrate",
        }
    }
}

/// What is `None` stays as it is.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Update {
    pub name: Option<String>,
    pub tags: Option<Vec<String>>,
    pub nodes: Option<u32>,
    pub cpus: Option<u32>,
    pub memory_bytes: Option<i64>,
    pub time_limit: Option<Nanos>,
    pub retries: Option<u32>,
    pub concurrency: Option<u32>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub priority: Option<i32>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub gpus: Option<u32>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub require: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub rank: Option<String>,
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

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct NodeJoined {
    pub name: String,
    /// Drawn when the agent's ledger is made, so it outlasts a restart.
    pub agent: u64,
    pub cpus: u32,
    pub memory_bytes: i64,
    /// How long it may be silent. It reports ten times as often.
    pub timeout: Nanos,
    /// The last order that it has taken in; and of those, the units whose end the log lacks.
    pub through: u64,
    pub holding: Vec<(JobId, UnitId)>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub offer: Offer,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct NodeReport {
    pub agent: u64,
    pub load: Option<f64>,
    pub memory_available_bytes: Option<i64>,
    /// From 0 to 1, of the fullest disk that it watches.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub disk_used: Option<f64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub spool_bytes: Option<u64>,
    /// Those that change, with the values of sensors and derived metrics.
    #[serde(default, skip_serializing_if = "is_default")]
    pub attributes: Attributes,
}
