//! The embedded log's blobs: a file for each, whose date is when it was last put.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use xjob_schemas::{Nanos, SECOND};

use crate::blob::is_id;
use crate::{At, BLOB_REFRESH, Result, make_folder, now, replace_file};

pub(super) struct Blobs(pub PathBuf);

impl Blobs {
    /// With its size.
    fn date(&self, id: &str) -> Option<(Nanos, u64)> {
        let file = self.0.join(id).metadata().ok()?;
        Some((file.mtime().saturating_mul(SECOND) + file.mtime_nsec(), file.len()))
    }

    /// Also replaces one that is damaged.
    pub(super) fn put(&self, id: &str, bytes: &[u8]) -> Result<()> {
        let is_fresh = self.date(id).is_some_and(|(put, _)| now() - put < BLOB_REFRESH);
        if is_fresh && self.get(id)?.is_some_and(|stored| stored == bytes) {
            return Ok(());
        }
        make_folder(&self.0)?;
        let turn = File::open(&self.0).at(&self.0)?;
        turn.lock_shared().at(&self.0)?;
        replace_file(&self.0.join(id), bytes)
    }

    pub(super) fn get(&self, id: &str) -> Result<Option<Vec<u8>>> {
        match fs::read(self.0.join(id)) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            bytes => bytes.map(Some).at(&self.0.join(id)),
        }
    }

    pub(super) fn list(&self) -> (Vec<String>, u64) {
        let files = fs::read_dir(&self.0).into_iter().flatten().flatten();
        let ids: Vec<_> =
            files.flat_map(|file| file.file_name().into_string()).filter(|id| is_id(id)).collect();
        let bytes = ids.iter().filter_map(|id| self.date(id)).map(|(_, bytes)| bytes).sum();
        (ids, bytes)
    }

    pub(super) fn remove(&self, id: &str, unused_since: Nanos) -> Result<Option<u64>> {
        let Ok(turn) = File::open(&self.0) else { return Ok(None) };
        turn.lock().at(&self.0)?;
        let old = self.date(id).filter(|&(put, _)| is_id(id) && put < unused_since);
        let path = self.0.join(id);
        old.map(|(_, bytes)| fs::remove_file(&path).map(|()| bytes).at(&path)).transpose()
    }
}
