//! Makes a damaged embedded log anew, of the messages that can still be read in its files.

use std::fs::{self, File};
use std::path::{Path, PathBuf};

use nix::fcntl::{FcntlArg, fcntl};
use nix::libc;
use xjob_schemas::Message;

use super::pages::Pages;
use super::{Embedded, FILE, insert_at};
use crate::{At, Entry, Record, Result, now, secret, sqlite};

/// What became of a damaged file.
pub struct Salvage {
    pub path: PathBuf,
    /// A copy of it as it was.
    pub copy: PathBuf,
    pub messages: u64,
}

/// A name beside the file that says when it was found damaged.
pub(crate) fn aside(path: &Path) -> PathBuf {
    path.with_added_extension(format!("damaged-{}", jiff::Timestamp::now().as_second()))
}

/// Every process that has the log open holds a lock on a part of it, and cannot open it while this one lasts.
fn keep_others_out(file: &File, path: &Path) -> Result<()> {
    let (l_type, l_whence) = (libc::F_WRLCK as _, libc::SEEK_SET as _);
    let mut all = libc::flock { l_type, l_whence, l_start: 0, l_len: 0, l_pid: 0 };
    if fcntl(file, FcntlArg::F_OFD_SETLK(&all)).is_ok() {
        return Ok(());
    }
    fcntl(file, FcntlArg::F_OFD_GETLK(&mut all)).at(path)?;
    Err(format!("process {} has it open; repair it once that has ended", all.l_pid)).at(path)
}

impl Embedded {
    /// Reads all of it.
    pub fn check(folder: &Path) -> Result<()> {
        let log = Self::open(folder)?;
        sqlite::check(&log.db(), &log.path)
    }

    /// Reads them all, and returns the files that it has removed.
    pub fn remove_damaged_blobs(folder: &Path) -> Result<Vec<PathBuf>> {
        let (blobs, mut removed) = (Self::open(folder)?.blobs, Vec::new());
        for id in blobs.list().0 {
            let read = now();
            if blobs.get(&id)?.is_some_and(|bytes| secret::hash(&bytes) != id) {
                removed.extend(blobs.remove(&id, read)?.map(|_| blobs.0.join(id)));
            }
        }
        Ok(removed)
    }

    /// The new log has another identity, so that no index of the old one is trusted.
    pub fn repair(folder: &Path) -> Result<Salvage> {
        let path = folder.join(FILE);
        let (wal, copy) = (path.with_extension("db-wal"), aside(&path));
        let mut file = File::options().read(true).write(true).open(&path).at(&path)?;
        keep_others_out(&file, &path)?;
        let scratch = tempfile::tempdir_in(folder).at(folder)?;
        let new = Self::open(scratch.path())?;
        let pages = Pages::new(File::open(&path).at(&path)?, File::open(&wal).ok());
        let messages = new.write(|db| {
            let add = |Entry { position, stored, payload }| match Message::subject_of(&payload) {
                Some(subject) => {
                    insert_at(db, &Record { subject, payload }, Some(position), stored)
                }
                None => Ok(0),
            };
            pages.entries().map(add).sum::<rusqlite::Result<usize>>()
        })?;
        new.db().execute_batch("PRAGMA wal_checkpoint(TRUNCATE)").at(&new.path)?;

        fs::copy(&path, &copy).and_then(|_| File::open(&copy)?.sync_all()).at(&copy)?;
        let _ = fs::rename(&wal, format!("{}-wal", copy.display()));
        let _ = fs::remove_file(path.with_extension("db-shm"));
        // In place, because whoever waits for the lock has this very file open.
        let length = File::open(&new.path).and_then(|mut new| std::io::copy(&mut new, &mut file));
        length.and_then(|length| file.set_len(length)).and_then(|()| file.sync_all()).at(&path)?;
        Ok(Salvage { path, copy, messages: messages as u64 })
    }
}
