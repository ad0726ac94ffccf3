//! A private folder for one unit's launcher, with xjob in it under a path that needs no quoting.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use tempfile::TempDir;

const PREFIX: &str = "xjob-parallel-";
/// A younger one may be about to be locked.
const SETTLED: Duration = Duration::from_secs(60);

pub(super) struct Folder {
    folder: TempDir,
    _lock: File,
}

impl Folder {
    /// In the first of these that takes one.
    pub(super) fn new(parents: &[&Path]) -> Result<Self> {
        let make = |parent: &&Path| {
            sweep(parent);
            let private = Permissions::from_mode(0o700);
            tempfile::Builder::new().prefix(PREFIX).permissions(private).tempdir_in(parent).ok()
        };
        let folder = parents.iter().find_map(make);
        let folder = folder.with_context(|| format!("cannot make a folder in {parents:?}"))?;
        let lock = File::open(folder.path())?;
        let _ = lock.try_lock();
        symlink(format!("/proc/{}/exe", std::process::id()), folder.path().join("xjob"))?;
        Ok(Self { folder, _lock: lock })
    }

    pub(super) fn path(&self) -> &Path {
        self.folder.path()
    }
}

/// Removes those of this account's units that were killed.
fn sweep(parent: &Path) {
    for entry in fs::read_dir(parent).into_iter().flatten().flatten() {
        let is_old_and_own = |about: fs::Metadata| {
            let age = about.modified().ok().and_then(|time| time.elapsed().ok());
            about.is_dir() && about.uid() == nix::unistd::geteuid().as_raw() && age > Some(SETTLED)
        };
        if entry.file_name().as_encoded_bytes().starts_with(PREFIX.as_bytes())
            && entry.metadata().is_ok_and(is_old_and_own)
            && File::open(entry.path()).is_ok_and(|folder| folder.try_lock().is_ok())
        {
            let _ = fs::remove_dir_all(entry.path());
        }
    }
}
