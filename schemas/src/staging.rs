//! The files that go to a unit and come back from it, and what is done around its command.
//!
//! A file's bytes are cut into pieces, each a blob that is a [`Parcel`]. A listing of files is
//! encoded and then stored in the same way, so neither has to fit in a message.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{BlobId, Bytes, Dialect, Environment, JobId, Rank, UnitId};

/// What a piece holds at most.
pub const PIECE_BYTES: usize = 960 << 10;
/// Of one listing.
pub const MOST_LISTING_PIECES: usize = 64;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Staging {
    /// For `{name}` and `{user}`.
    pub name: String,
    pub user: String,
    /// The submitter's, if they have one.
    pub folder: Option<Bytes>,
    /// It is made in the recipe's folder, if that has one.
    pub scratch: bool,
    /// It was added to a job, and joins a unit of that in its scratch folder if one is on its node.
    pub beside: bool,
    /// Only rank 0 runs the command. The others just get its files.
    pub once: bool,
    pub dialect: Option<Dialect>,
    /// Those of the dialect that are the same for every unit.
    pub variables: Environment,
    pub script: Option<String>,
    pub files: BTreeMap<String, String>,
    pub stdin: Option<String>,
    pub stdout: Option<String>,
    pub stderr: Option<String>,
    pub prologue: Vec<String>,
    pub epilogue: Vec<String>,
    pub inputs: Vec<Passage>,
    pub outputs: Vec<Passage>,
}

impl Staging {
    /// Whether the program may not exist until the unit has started.
    pub fn makes_files(&self) -> bool {
        self.beside
            || self.script.is_some()
            || !(self.files.is_empty() && self.inputs.is_empty() && self.prologue.is_empty())
    }

    /// For a unit that is added to the job.
    pub fn offshoot(&self) -> Option<Self> {
        self.scratch.then(|| Self { scratch: true, beside: true, ..Self::default() })
    }

    /// Whether a unit may send a [`Staged`], if only to say why it has not had its inputs.
    pub fn returns_files(&self) -> bool {
        !(self.outputs.is_empty() && self.inputs.is_empty())
    }
}

/// As its user wrote it, with placeholders.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Passage {
    pub from: String,
    pub to: Option<String>,
    pub if_exists: Clash,
    /// Of an input that was stored: the pieces of a list of [`Item`]s; one for all ranks, or one for each.
    pub listings: Vec<Vec<BlobId>>,
    /// Of an input that is among the outputs of these jobs.
    pub jobs: Vec<JobId>,
}

impl Passage {
    pub fn listing(&self, rank: Rank) -> Option<&Vec<BlobId>> {
        self.listings.get(if self.listings.len() == 1 { 0 } else { rank as usize })
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Clash {
    #[default]
    Overwrite,
    Append,
    Keep,
}

/// Who may read a parcel through a server.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Holder {
    /// As [`crate::Recipe::user`].
    User(Option<String>),
    /// Whoever may read the job.
    Job(JobId),
}

impl Holder {
    /// `None` for a blob that is no parcel.
    pub fn of(blob: &[u8]) -> Option<Self> {
        Parcel::decode(blob).map(|parcel| parcel.holder)
    }
}

#[derive(Serialize, Deserialize)]
pub struct Parcel<'a> {
    pub holder: Holder,
    #[serde(with = "serde_bytes")]
    pub bytes: &'a [u8],
}

impl<'a> Parcel<'a> {
    pub fn encode(&self) -> Vec<u8> {
        rmp_serde::to_vec_named(self).expect("a parcel can be encoded")
    }

    pub fn decode(blob: &'a [u8]) -> Option<Self> {
        rmp_serde::from_slice(blob).ok()
    }
}

/// A file, or with no content a folder.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Item {
    /// From the last part of `from` on, or from its first part that is a pattern.
    pub path: Bytes,
    pub mode: u32,
    pub content: Option<Content>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Content {
    pub bytes: u64,
    /// Of the whole. An upload has none, as it comes in slices.
    pub sha256: Option<String>,
    pub pieces: Vec<BlobId>,
}

/// What a unit has sent back. The job's account writes it, so nothing in it is trusted.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Staged {
    pub rank: Rank,
    pub task: Option<u32>,
    /// The pieces of a list of [`Returned`].
    pub listing: Vec<BlobId>,
}

/// What a unit found for one output.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Returned {
    /// Its place in [`Staging::outputs`].
    pub output: usize,
    /// With the placeholders replaced, for readers who do not have the recipe.
    pub passage: Passage,
    /// Every task of an array has the same `from` and `to`.
    pub is_shared: bool,
    pub is_missing: bool,
    pub items: Vec<Item>,
    pub problems: Vec<String>,
}

/// Where a unit's depot has what an earlier job's ranks have sent back.
pub fn staged_file(earlier: JobId, job: JobId, unit: UnitId) -> String {
    format!("{earlier}.for.{job}.{unit}")
}

/// What a unit that cannot reach the log leaves in its depot, beside the blobs.
#[derive(Serialize, Deserialize)]
pub struct Deposit {
    pub blobs: Vec<BlobId>,
    pub staged: Staged,
}

impl Deposit {
    pub fn file(job: JobId, unit: UnitId) -> String {
        format!("{job}.{unit}.staged")
    }
}

/// What a supervisor hands `xjob stage`, as a file in the unit's private folder.
#[derive(Serialize, Deserialize)]
pub struct Cue {
    pub staging: Staging,
    /// These two are from the recipe.
    pub program: Bytes,
    pub user: Option<String>,
    /// The node's `XJOB_STAGE_*` variables, and its `SLURM_JOB_ID` and `PBS_JOBID`.
    pub node_variables: BTreeMap<String, Bytes>,
}

impl Cue {
    pub const FILE: &str = "cue";
}
