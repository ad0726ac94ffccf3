//! What a job asks of another batch system, and how it stands there.

use serde::{Deserialize, Serialize};

/// Whose directives a script has, and whose variables it expects.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Dialect {
    Slurm,
    Pbs,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct BatchRequest {
    pub queue: Option<String>,
    pub account: Option<String>,
    /// For the submission command; with a dialect, only for that system's.
    pub flags: Vec<String>,
    pub dialect: Option<Dialect>,
    /// What is allocated for a command that runs once, and starts its own processes.
    pub nodes: Option<u32>,
    pub tasks: Option<u32>,
}

/// From a gateway, each time that it changes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Driven {
    /// The batch system's, once it has taken the job.
    pub id: Option<String>,
    /// For people, such as `PENDING (Priority)`.
    pub detail: String,
    /// All that the batch system says of it, when it has begun to wait or has ended badly.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub report: Option<String>,
}
