//! A unit's private folder, with its scratch folder and the cue for `xjob stage`.
//!
//! The supervisor makes and removes it, so it goes however the unit's own processes end.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::{self, File, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use anyhow::{Context, Result};
use xjob_schemas::{Bytes, Cue, Rank, Recipe, stable_hash};

const SCRATCH: &str = "XJOB_SCRATCH";

/// From the environment that this process was started with, which its jobs' have since replaced.
static NODE_VARIABLES: LazyLock<BTreeMap<String, Bytes>> = LazyLock::new(|| {
    let all = fs::read("/proc/self/environ").unwrap_or_default();
    let variables = all.split(|&byte| byte == 0).filter_map(|variable| {
        let (name, value) = variable.split_at(variable.iter().position(|&byte| byte == b'=')?);
        Some((String::from_utf8_lossy(name).into_owned(), Bytes(value[1..].into())))
    });
    let is_wanted = |name: &str| {
        name.starts_with("XJOB_STAGE_") || [SCRATCH, "SLURM_JOB_ID", "PBS_JOBID"].contains(&name)
    };
    variables.filter(|(name, _)| is_wanted(name)).collect()
});

pub(crate) struct Stage {
    folder: PathBuf,
    has_scratch: bool,
    _lock: File,
}

impl Stage {
    /// This process must have the job's environment.
    pub(crate) fn set(recipe: &Recipe, rank: Rank) -> Result<Option<Self>> {
        let Some(mut staging) = recipe.staging.clone() else { return Ok(None) };
        for input in &mut staging.inputs {
            input.listings = input.listing(rank).cloned().into_iter().collect();
        }
        let chosen = (staging.scratch && !recipe.directory.0.is_empty())
            .then(|| {
                std::env::home_dir()
                    .unwrap_or_default()
                    .join(OsString::from(&recipe.directory))
                    .into()
            })
            .or_else(|| std::env::var_os(SCRATCH))
            .or_else(|| NODE_VARIABLES.get(SCRATCH).map(OsString::from))
            .filter(|parent| !parent.is_empty());
        let stage = match chosen {
            Some(parent) => Self::new(parent.as_ref(), staging.scratch)?,
            // The submitter's TMPDIR may not be on this node.
            None => Self::new(&std::env::temp_dir(), staging.scratch)
                .or_else(|_| Self::new("/tmp".as_ref(), staging.scratch))?,
        };
        let program = recipe.command.first().cloned().unwrap_or_default();
        let cue = Cue {
            staging,
            program,
            user: recipe.user.clone(),
            node_variables: NODE_VARIABLES.clone(),
        };
        let path = stage.folder.join(Cue::FILE);
        fs::write(&path, rmp_serde::to_vec_named(&cue)?)
            .and_then(|()| stage.scratch().map_or(Ok(()), fs::create_dir))
            .with_context(|| format!("cannot write in {:?}", stage.folder))?;
        Ok(Some(stage))
    }

    fn new(parent: &Path, has_scratch: bool) -> Result<Self> {
        // On a shared disk, one host does not see another's locks on folders.
        let host = stable_hash(&[&nix::unistd::gethostname()?.to_string_lossy()]) as u32;
        let prefix = format!("xjob-{host:08x}-");
        static SWEPT: std::sync::Once = std::sync::Once::new();
        SWEPT.call_once(|| sweep(parent, &prefix));
        let folder = tempfile::Builder::new()
            .prefix(&prefix)
            .permissions(Permissions::from_mode(0o700))
            .tempdir_in(parent)
            .map_err(|error| std::io::Error::from(error.kind()))
            .with_context(|| format!("cannot make a scratch folder in {parent:?}"))?;
        let lock = File::open(folder.path())?;
        let _ = lock.try_lock();
        Ok(Self { folder: folder.keep(), has_scratch, _lock: lock })
    }

    pub(crate) fn scratch(&self) -> Option<PathBuf> {
        self.has_scratch.then(|| self.folder.join("work"))
    }

    pub(crate) fn wrapper(&self) -> Vec<OsString> {
        let own = crate::local::own_program().get_program().into();
        vec![own, "stage".into(), self.folder.clone().into(), "--".into()]
    }
}

impl Drop for Stage {
    fn drop(&mut self) {
        remove(&self.folder);
    }
}

/// Also the folders in it that the job has made read-only.
fn remove(folder: &Path) {
    if fs::remove_dir_all(folder).is_ok() {
        return;
    }
    let mut closed = vec![folder.to_owned()];
    while let Some(path) = closed.pop() {
        let _ = fs::set_permissions(&path, Permissions::from_mode(0o700));
        let inside = fs::read_dir(&path).into_iter().flatten().flatten();
        let folders = inside.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
        closed.extend(folders.map(|entry| entry.path()));
    }
    let _ = fs::remove_dir_all(folder);
}

/// Removes those of this account's supervisors that were killed. One that has no cue may be about to be locked.
fn sweep(parent: &Path, prefix: &str) {
    for entry in fs::read_dir(parent).into_iter().flatten().flatten() {
        let is_own =
            |about: fs::Metadata| about.is_dir() && about.uid() == nix::unistd::geteuid().as_raw();
        if entry.file_name().as_encoded_bytes().starts_with(prefix.as_bytes())
            && entry.metadata().is_ok_and(is_own)
            && entry.path().join(Cue::FILE).exists()
            && File::open(entry.path()).is_ok_and(|folder| folder.try_lock().is_ok())
        {
            remove(&entry.path());
        }
    }
}
