//! What agents say of their nodes.

use serde::{Deserialize, Serialize};

use crate::{Attributes, JobId, Nanos, Offer, UnitId, is_default, stable_hash};

/// A node's messages have this where those of a job have its id.
pub fn node_id(name: &str) -> JobId {
    JobId::of_node(stable_hash(&["node", name]))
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
