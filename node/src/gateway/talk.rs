//! What a gateway asks of an envoy. Each ask has a number, and answers come in any order.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use xjob_schemas::{Bytes, JobId, UnitId};
use xjob_store::Record;

use super::folder::Trail;

/// An envoy's first line. What a login script prints comes before it.
pub(super) const GREETING: &str = "xjob envoy 1\n";
pub(super) const FRAME_BYTES: u32 = 32 << 20;
/// No command of a batch system runs for longer.
pub(super) const LONGEST_RUN: Duration = Duration::from_secs(300);

#[derive(Serialize, Deserialize)]
pub(super) enum Ask {
    /// It comes first. `env` is for the commands that it runs.
    Open {
        folder: Option<String>,
        env: BTreeMap<String, String>,
    },
    /// With `sending`, that file has the input, and is locked until the command ends.
    Run {
        command: Vec<String>,
        /// How the names begin of variables that it does not get.
        unset: Vec<String>,
        input: Bytes,
        timeout: Duration,
        sending: Option<PathBuf>,
    },
    /// Whether such a command still runs.
    IsSending(PathBuf),
    /// Makes the file's folder too.
    Put {
        path: PathBuf,
        bytes: Bytes,
        mode: u32,
    },
    Append {
        path: PathBuf,
        bytes: Bytes,
    },
    /// The last so many bytes.
    Tail {
        path: PathBuf,
        most: u64,
    },
    /// Keeps the unit with this trail from starting, unless it has.
    Withdraw(PathBuf),
    Remove(PathBuf),
    Stir,
    /// Answered when there is news, or when something else is asked.
    Collect {
        watches: Vec<Watch>,
        waits: bool,
    },
}

#[derive(Serialize, Deserialize)]
pub(super) enum Answer {
    Opened {
        root: PathBuf,
        program: String,
    },
    /// With no code, it was killed.
    Ran {
        code: Option<i32>,
        stdout: String,
        stderr: String,
    },
    Unstartable(String),
    Whether(bool),
    Bytes(Option<Bytes>),
    /// Those of the watches before `looked` that have changed, by index.
    News {
        looked: usize,
        news: Vec<(usize, Seen, Vec<Record>)>,
    },
    Done,
}

/// Or what went wrong.
pub(super) type Reply = Result<Answer, String>;

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Watch {
    pub folder: PathBuf,
    pub job: JobId,
    pub unit: UnitId,
    /// The log has all that is before it.
    pub seen: Seen,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Seen {
    /// The number of a spool, and a place in it.
    pub spool: u64,
    pub offset: u64,
    pub trail: Option<Trail>,
}
