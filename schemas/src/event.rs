//! The bodies of the events stream: the lifecycle of jobs and units.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{Current, Nanos, Values};

/// Every unit of a job writes one. The first counts; later ones add their tags.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct JobCreated {
    pub name: String,
    pub owner: String,
    pub tags: Vec<String>,
    /// How many units must end for the job to end. If unknown, all that joined.
    pub units: Option<u32>,
}

/// Its message's time is the unit's wall-clock anchor.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct UnitStarted {
    pub node: String,
    pub node_cpus: u32,
    /// From 1.
    pub attempt: u32,
    pub rank: Option<u32>,
    /// Its number in an array.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub task: Option<u32>,
    /// Slurm's number for the `srun` that started it, from another unit's script.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub step: Option<u32>,
    pub command: Vec<String>,
    pub directory: Option<String>,
    pub pid: u32,
    pub supervisor_pid: u32,
    pub interval: Nanos,
    pub tracking: Tracking,
    /// The kernel interfaces in use, such as `perf` or `taskstats`.
    pub sources: Vec<String>,
    pub memory_limit_bytes: Option<i64>,
    pub cpu_limit_cores: Option<f64>,
}

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum Tracking {
    /// Kernel events reported every process.
    Exact,
    /// Short processes may have been missed.
    #[default]
    Sampled,
}

/// How a process ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Exit {
    Code(i32),
    Signal(i32),
}

impl Exit {
    /// From the status that `wait` gives for a process that has ended.
    pub fn from_wait_status(status: i32) -> Self {
        match status & 0x7f {
            0 => Self::Code(status >> 8 & 0xff),
            signal => Self::Signal(signal),
        }
    }

    pub fn code(self) -> Option<i32> {
        if let Self::Code(code) = self { Some(code) } else { None }
    }

    pub fn signal(self) -> Option<i32> {
        if let Self::Signal(signal) = self { Some(signal) } else { None }
    }

    /// What a shell would put in `$?`.
    pub fn shell_status(self) -> i32 {
        match self {
            Self::Code(code) => code,
            Self::Signal(signal) => 128 + signal,
        }
    }
}

/// Closes a unit. It carries the totals, so that they outlive the samples.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct UnitEnded {
    /// Unknown if the unit was lost, or adopted while it ran.
    pub exit: Option<Exit>,
    /// Why the command could not be started.
    pub error: Option<String>,
    pub wall: Nanos,
    pub totals: Values,
    /// The costliest first.
    pub programs: Vec<Program>,
    /// The first few of the processes that were still alive; `live_processes` counts them all.
    pub left_behind: Vec<Leftover>,
    pub cgroup: CgroupReport,
    /// The number of the supervisor's last message in the samples stream.
    pub last_samples: u64,
    /// Messages of that stream that the supervisor had nowhere to put.
    pub dropped_messages: u64,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub metrics: BTreeMap<String, Current>,
    /// How many pushed values were not taken, by cause.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub refused: BTreeMap<String, u64>,
    /// The rules whose metric never had a value.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub idle_rules: Vec<String>,
    /// A user or a rule cancelled it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub cancelled: bool,
    /// It was ended for passing this.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub limit: Option<Limit>,
    /// The number of its last message in the output stream, if it has any.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub last_output: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Limit {
    Time,
    Memory,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Pipe {
    Stdout,
    Stderr,
}

/// What all processes of one name cost.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Program {
    pub name: String,
    pub processes: u64,
    pub cpu: Nanos,
    /// Of the largest one.
    pub peak_memory_bytes: Option<i64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, schemars::JsonSchema)]
pub struct Leftover {
    pub pid: u32,
    pub name: String,
}

/// What the enclosing cgroup did while the unit ran, to the unit or to anything else in it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct CgroupReport {
    pub throttled: Option<Nanos>,
    pub oom_kills: Option<i64>,
}
