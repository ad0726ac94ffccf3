//! The versions of administrators' Lua scripts.

use std::sync::Arc;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ScriptKind {
    Sensor,
    Metric,
    Policy,
}

/// Versions are numbered by their order in the log. An `id` is drawn at random, and tells a repeat.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ScriptChange {
    Loaded {
        id: u64,
        name: String,
        kind: ScriptKind,
        source: Arc<str>,
        by: String,
    },
    Removed {
        id: u64,
        name: String,
    },
    /// Of the version that was loaded with that id. With no `node`, it was in a manager.
    Failed {
        id: u64,
        name: String,
        node: Option<String>,
        cause: String,
    },
}
