//! What a running unit's supervisor can be asked, and the events of its rules and buffers.

use serde::{Deserialize, Serialize};

use crate::{Definition, JobId, MetricType, Nanos, Scope, UnitId, Value, WriterId};

/// The abstract socket on which a supervisor takes pushes and requests from its own host.
pub fn socket_name(job: JobId, unit: UnitId, writer: WriterId) -> String {
    format!("xjob-{job}-{unit}-{writer:x}")
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Request {
    AddMetric(Definition),
    RemoveMetric {
        metric: String,
    },
    SetMetric(Setting),
    SetStep {
        metric: String,
        step: Option<f64>,
    },
    SetInterval {
        interval: Nanos,
    },
    /// No size switches the buffer off.
    SetBuffer {
        buffer: BufferName,
        size: Option<u32>,
    },
    Drain {
        buffer: BufferName,
    },
    AddRule {
        text: String,
    },
    RemoveRule {
        rule: String,
    },
    /// `fired` has the rule and the unit, if it is another unit's firing that asks.
    Signal {
        signal: i32,
        all: bool,
        fired: Option<(String, UnitId)>,
    },
    SignalProcess {
        signal: i32,
        pid: u32,
    },
    /// Judge the rules of job scope from then on. Those that have `fired` do not again for earlier values.
    Lead {
        since: Nanos,
        fired: Vec<String>,
    },
    Cancel {},
    Suspend {},
    Resume {},
    /// Start the unit that was prepared.
    Commit {},
    /// Warn it with the signal, and kill it after the grace time. It ends as cancelled.
    Evict {
        signal: i32,
        grace: Nanos,
    },
    /// Write what has been pushed so far.
    Flush {},
}

/// A value as it was typed. The type and scope are for a metric that is not known yet.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Setting {
    pub metric: String,
    pub value: String,
    /// Add to the number that it has.
    pub add: bool,
    pub kind: Option<MetricType>,
    pub scope: Option<Scope>,
    pub pid: Option<u32>,
    /// Whose value it is, if the metric is of a process and no pid is given.
    pub caller: Option<u32>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reply {
    Done,
    Refused(String),
    /// Firings up to number `past` are of conditions that no longer hold.
    Rule {
        id: String,
        past: u64,
    },
    Drained(Drained),
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct BufferName {
    pub metric: String,
    pub reader: String,
}

/// The oldest values of a buffer.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Drained {
    pub kind: MetricType,
    /// Time, pid and value.
    pub values: Vec<(Nanos, Option<u32>, Value)>,
    /// Since the drain before.
    pub overwritten: u64,
    /// How many did not fit in this answer.
    pub left: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Firing {
    pub rule_id: String,
    pub rule: String,
    /// Counts from 1 for each rule of a unit.
    pub number: u64,
    pub metric: String,
    pub value: Value,
    pub pid: Option<u32>,
    /// How often it turned true since the firing before, too fast to be recorded.
    pub suppressed: u64,
}
