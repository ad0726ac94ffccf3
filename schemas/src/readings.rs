//! The bodies of the samples stream: task records, their samples, and checkpoints of both.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{Current, Exit, Nanos, Program, Samples, TaskId, Value, Values};

/// What changed since the writer's last message. A record replaces any earlier one of its id,
/// and the last samples of a task travel with the record of its end.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Readings {
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub processes: Vec<ProcessRecord>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub threads: Vec<ThreadRecord>,
    pub samples: Samples,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ProcessRecord {
    pub id: TaskId,
    pub pid: u32,
    pub ppid: u32,
    /// The process that forked this one, if it is in the unit and known.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub parent: Option<TaskId>,
    /// The thread of the parent that forked, unless it was the main one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub parent_thread: Option<TaskId>,
    pub name: String,
    /// Unknown if the process ended before it could be read.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub command: Option<Vec<String>>,
    pub started: Nanos,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ended: Option<Nanos>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub exit: Option<Exit>,
    /// It has had a second thread, so each of its threads has a record and samples of its own.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub threaded: bool,
    /// Its I/O, faults and peak memory were read as it ended, not at some earlier sample.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub complete: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ThreadRecord {
    pub id: TaskId,
    pub process: TaskId,
    pub tid: u32,
    pub name: String,
    pub started: Nanos,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ended: Option<Nanos>,
}

/// All that a reader of live state would know after the messages before this one.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Checkpoint {
    pub unit: Latest,
    pub processes: BTreeMap<TaskId, LiveProcess>,
    pub threads: BTreeMap<TaskId, LiveThread>,
    /// What the processes that have ended cost, by name.
    pub programs: BTreeMap<String, Program>,
    /// The pushed metrics, by name.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub metrics: BTreeMap<String, Current>,
    /// Each living process's last value of each; of a histogram, how many it has recorded.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub own_values: BTreeMap<TaskId, BTreeMap<String, Value>>,
    /// How many pushed values were not taken, by cause.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub refused: BTreeMap<String, u64>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct LiveProcess {
    pub record: ProcessRecord,
    pub latest: Latest,
    /// Its part of [`Checkpoint::own_values`], once the fold has handed it out.
    #[serde(skip)]
    pub own_values: BTreeMap<String, Value>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct LiveThread {
    pub record: ThreadRecord,
    pub latest: Latest,
}

/// The last value of each metric of one unit, process or thread.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Latest {
    pub values: Values,
    /// When the CPU time in `values` was read; before any reading, when the task started.
    pub cpu_read_at: Option<Nanos>,
    /// Cores in use between the last two readings of CPU time.
    pub cores: Option<f64>,
}
