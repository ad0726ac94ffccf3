//! What users submit and ask, what managers decide, and what agents say of their nodes.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{Body, JobId, Nanos, UnitId, WriterId, stable_hash};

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
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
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
}

/// Why a manager does not place a job.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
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
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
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
}

/// What all of a job's units on a node are to do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Verb {
    Cancel,
    Suspend,
    Resume,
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
}
