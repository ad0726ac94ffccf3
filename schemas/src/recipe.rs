//! The blobs that say how to start a submitted command. They may hold secrets, so events only name them.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;

use serde::{Deserialize, Serialize};

use crate::{BlobId, Indices, Launcher, Nanos, Rank, Terminal, is_default};

/// An argument, a path or a variable as the kernel has it: it need not be UTF-8.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Bytes(#[serde(with = "serde_bytes")] pub Vec<u8>);

impl From<OsString> for Bytes {
    fn from(text: OsString) -> Self {
        Self(text.into_vec())
    }
}

impl From<&Bytes> for OsString {
    fn from(bytes: &Bytes) -> Self {
        Self::from_vec(bytes.0.clone())
    }
}

/// A blob of its own, so that the jobs of one shell share it.
pub type Environment = Vec<(Bytes, Bytes)>;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Recipe {
    /// Who stored it through a server. It runs only in that user's jobs, as that user's account.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub user: Option<String>,
    pub command: Vec<Bytes>,
    pub directory: Bytes,
    pub environment: BlobId,
    pub umask: u32,
    /// Soft limits by name, such as `nofile`.
    pub limits: BTreeMap<String, u64>,
    pub array: Option<Indices>,
    /// Pages of `--each-line`, each a list of lines, with the rank of its first.
    pub lines: Vec<(Rank, BlobId)>,
    /// For each unit.
    pub output_bytes: u64,
    pub interval: Nanos,
    pub kill_leftovers: bool,
    pub tracker: Tracker,
    pub process_counters: bool,
    pub rules: Vec<String>,
    pub patterns: Vec<String>,
    pub pattern_file: Option<Bytes>,
    pub statsd: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub launcher: Option<Launcher>,
    /// Of an interactive job.
    #[serde(default, skip_serializing_if = "is_default")]
    pub terminal: Option<Terminal>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub batch: crate::BatchRequest,
    #[serde(default, skip_serializing_if = "is_default")]
    pub staging: Option<crate::Staging>,
}

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum Tracker {
    /// The best that does not change how the job behaves.
    #[default]
    Auto,
    Ptrace,
    /// Only `/proc` and `wait4`.
    Poll,
}
