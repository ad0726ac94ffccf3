//! What users submit and ask.

use serde::{Deserialize, Serialize};

use crate::{JobId, Nanos, UnitId, Wants, is_default};

/// The SHA-256 of a blob, in hexadecimal.
pub type BlobId = String;

/// A piece of a job's work, numbered from 0: a rank, an array's task or a spawned command.
/// Each attempt at it is a unit of its own.
pub type Rank = u32;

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
