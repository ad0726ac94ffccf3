//! What nodes publish of themselves for matchmaking, and what jobs want of them.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{is_default, stable_hash};

/// What a job names all clusters by.
pub const ANY_CLUSTER: &str = "any";

/// A node's GPUs are the bits of one word.
pub const MOST_GPUS: u32 = u64::BITS;

/// The attributes that managers give a node, beside `NAME` and `FreeNAME` for each thing that it counts.
pub const SUPPLIED: [&str; 11] = [
    "Name",
    "Cpus",
    "FreeCpus",
    "Memory",
    "FreeMemory",
    "AvailableMemory",
    "Gpus",
    "FreeGpus",
    "Load",
    "DiskUsed",
    "Jobs",
];

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(untagged)]
pub enum Attribute {
    Bool(bool),
    Integer(i64),
    Real(f64),
    Text(String),
    List(Vec<Attribute>),
}

/// Names keep the case that they were given in, and are looked up in any.
pub type Attributes = BTreeMap<String, Attribute>;

/// What a node has beside its CPUs and memory.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Offer {
    pub gpus: u32,
    /// Other things that are counted out to units, by lower-case name.
    pub resources: BTreeMap<String, u32>,
    pub attributes: Attributes,
    #[serde(skip_serializing_if = "is_default")]
    pub outpost: Option<crate::Outpost>,
}

/// The files that a node holds: the [`file_key`] of each name and its size, in order.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Holdings {
    pub files: Vec<(u64, u64)>,
}

/// Of a path with no `.` in it and no doubled or final slash.
pub fn file_key(path: &str) -> u64 {
    stable_hash(&["file", path])
}

impl Holdings {
    pub fn size_of(&self, key: u64) -> Option<u64> {
        self.files.binary_search_by_key(&key, |&(key, _)| key).ok().map(|at| self.files[at].1)
    }
}

/// What each unit of a part wants of its node, beside CPUs and memory.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub struct Wants {
    #[serde(skip_serializing_if = "is_default")]
    pub gpus: u32,
    #[serde(skip_serializing_if = "is_default")]
    pub resources: BTreeMap<String, u32>,
    /// ClassAd expressions.
    #[serde(skip_serializing_if = "is_default")]
    pub require: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub rank: Option<String>,
    /// Nodes that hold more bytes of these are preferred.
    #[serde(skip_serializing_if = "is_default")]
    pub inputs: Vec<String>,
    /// It runs only on these clusters of other batch systems; `any` is all.
    #[serde(skip_serializing_if = "is_default")]
    pub clusters: Vec<String>,
    /// There it is not left to pilots.
    #[serde(skip_serializing_if = "is_default")]
    pub own_batch_job: bool,
}
