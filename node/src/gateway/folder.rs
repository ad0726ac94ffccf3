//! The folder of one batch job, which the login host shares with the compute nodes.
//!
//! It may be on NFS, so each file has one writer, and is opened anew for each look and each addition.

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use anyhow::Context;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use xjob_schemas::{Request, UnitId};

use super::talk::FRAME_BYTES;

pub(super) const MANIFEST: &str = "manifest";
/// Staged files pass through it.
pub(super) const DEPOT: &str = "depot";
/// The standard input of the submission command, locked while that runs.
pub(super) const SENDING: &str = "sending";
/// The script's environment before the cluster's own step.
pub(super) const PRISTINE: &str = "pristine";
pub(super) const TRAIL_BYTES: u64 = 1 << 10;

/// What every carrier of the batch job reads first.
#[derive(Serialize, Deserialize)]
pub(super) struct Manifest {
    pub cluster: String,
    /// By rank.
    pub units: Vec<UnitId>,
    /// Which of them a task is to run.
    pub task_variable: Option<String>,
    /// How the names of the batch system's variables start.
    pub prefixes: Vec<String>,
    /// What names the log, for a job that has no pass.
    pub log_variables: Vec<(String, String)>,
}

/// The files of one unit, beside its spools.
#[derive(Clone, Copy)]
pub(super) enum Paper {
    Start,
    /// The requests to it.
    Told,
    /// Whoever makes it decides whether the unit starts.
    Trail,
}

impl Paper {
    pub(super) fn of(self, folder: &Path, unit: UnitId) -> PathBuf {
        let extension = match self {
            Self::Start => "start",
            Self::Told => "told",
            Self::Trail => "trail",
        };
        folder.join(format!("{unit}.{extension}"))
    }
}

/// A request: which unit it is to, and the id that its answer is to have.
pub(super) type Letter = (UnitId, Option<u64>, Request);

/// Reads the requests to a unit and to the tasks of its steps.
pub(super) struct Letterbox {
    path: PathBuf,
    offset: u64,
    ids: HashSet<u64>,
}

impl Letterbox {
    pub(super) fn new(folder: &Path, unit: UnitId) -> Self {
        Self { path: Paper::Told.of(folder, unit), offset: 0, ids: HashSet::new() }
    }

    /// Each once, although a gateway that was restarted may have written it twice.
    pub(super) fn take(&mut self) -> Vec<Letter> {
        let bytes = read(&self.path, self.offset, FRAME_BYTES.into()).unwrap_or_default();
        let (mut rest, mut left, mut letters) = (&bytes[..], bytes.len(), Vec::new());
        while let Ok(letter) = rmp_serde::from_read::<_, Letter>(&mut rest) {
            left = rest.len();
            letters.extend(letter.1.is_none_or(|id| self.ids.insert(id)).then_some(letter));
        }
        self.offset += (bytes.len() - left) as u64;
        letters
    }
}

/// How far a unit has come: a line for each step.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Trail {
    /// Where a carrier has taken it.
    pub host: Option<String>,
    /// The gateway has taken it back.
    pub is_withdrawn: bool,
    /// The batch system has told its carrier to end.
    pub is_signalled: bool,
    /// Its spools are whole.
    pub is_done: bool,
}

impl Trail {
    pub(super) const HOST: &str = "host ";
    pub(super) const WITHDRAWN: &str = "withdrawn";
    pub(super) const SIGNALLED: &str = "signalled";
    pub(super) const DONE: &str = "done";

    /// False if another was first.
    pub(super) fn begin(path: &Path, step: &str) -> io::Result<bool> {
        match File::options().write(true).create_new(true).mode(0o600).open(path) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(false),
            file => file?.write_all(format!("{step}\n").as_bytes()).map(|()| true),
        }
    }

    pub(super) fn read(path: &Path) -> Self {
        let text =
            String::from_utf8_lossy(&read(path, 0, TRAIL_BYTES).unwrap_or_default()).into_owned();
        let has = |step| text.lines().any(|line| line == step);
        Self {
            host: text.lines().find_map(|line| line.strip_prefix(Self::HOST)).map(String::from),
            is_withdrawn: has(Self::WITHDRAWN),
            is_signalled: has(Self::SIGNALLED),
            is_done: has(Self::DONE),
        }
    }
}

/// All of the bytes or none. Other hosts have them once it returns.
pub(super) fn append(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let mut file = File::options().append(true).create(true).mode(0o600).open(path)?;
    let before = file.metadata()?.len();
    file.write_all(bytes)
        .and_then(|()| Ok(nix::unistd::close(file.try_clone()?)?))
        .inspect_err(|_| _ = file.set_len(before))
}

pub(super) fn read(path: &Path, from: u64, most: u64) -> io::Result<Vec<u8>> {
    let (mut file, mut bytes) = (File::open(path)?, Vec::new());
    file.seek(SeekFrom::Start(from))?;
    file.take(most).read_to_end(&mut bytes).map(|_| bytes)
}

pub(super) fn load<T: DeserializeOwned>(path: &Path) -> anyhow::Result<T> {
    let about = || format!("cannot read {}, which the login host must share", path.display());
    rmp_serde::from_slice(&std::fs::read(path).with_context(about)?).with_context(about)
}
