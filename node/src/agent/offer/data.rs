//! Lists the files that a node holds, on a thread, as a file system may be slow or hang.

use std::collections::{BTreeMap, VecDeque};
use std::path::{Path, PathBuf};
use std::sync::mpsc::{Receiver, sync_channel};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use xjob_schemas::{Holdings, file_key};

/// Each file has two.
const MOST_KEYS: usize = 20_000;
const MOST_ENTRIES: usize = 100_000;
/// They are samples, which the log does not keep for ever.
const REPEAT: Duration = Duration::from_secs(600);
/// How long joining waits for the first list.
const PATIENCE: Duration = Duration::from_secs(2);
/// The pause after a listing is at least this many times what it took.
const REST: u32 = 20;

pub(super) struct Data {
    lists: Receiver<Holdings>,
    latest: Holdings,
    published: Instant,
}

impl Data {
    pub(super) fn watch(folders: Vec<PathBuf>, period: Duration) -> Result<Self> {
        let ((sender, lists), is_wanted) = (sync_channel(0), !folders.is_empty());
        let watch = move || {
            let mut has_warned = false;
            loop {
                let (began, mut files) = (Instant::now(), BTreeMap::new());
                let is_whole = list(&folders, &mut files);
                if !is_whole && !std::mem::replace(&mut has_warned, true) {
                    crate::warn(
                        "--data has over 10,000 files or 100,000 entries; the deepest are left out",
                    );
                }
                let pause = period.max(began.elapsed() * REST);
                if sender.send(Holdings { files: files.into_iter().collect() }).is_err() {
                    return;
                }
                std::thread::sleep(pause);
            }
        };
        if is_wanted {
            std::thread::Builder::new()
                .name("data".into())
                .spawn(watch)
                .context("cannot start a thread")?;
        } else {
            drop(watch);
        }
        let latest = lists.recv_timeout(PATIENCE).unwrap_or_default();
        Ok(Self { lists, latest, published: Instant::now() })
    }

    /// An empty list is published at a join too, in place of what the agent before held.
    pub(super) fn due(&mut self, joins: bool) -> Option<Holdings> {
        let changed = self.lists.try_recv().ok().filter(|listed| *listed != self.latest);
        let is_old = self.published.elapsed() >= REPEAT && !self.latest.files.is_empty();
        let is_due = joins || is_old || changed.is_some();
        changed.into_iter().for_each(|listed| self.latest = listed);
        is_due.then(|| {
            self.published = Instant::now();
            self.latest.clone()
        })
    }
}

/// False if it stopped at a limit. Links are followed to files, but not to folders.
fn list(folders: &[PathBuf], files: &mut BTreeMap<u64, u64>) -> bool {
    let mut left: VecDeque<(&Path, _)> = folders.iter().map(|top| (&**top, top.clone())).collect();
    let mut seen = 0;
    while let Some((top, folder)) = left.pop_front() {
        for entry in std::fs::read_dir(folder).into_iter().flatten().map_while(Result::ok) {
            seen += 1;
            let path = entry.path();
            if seen > MOST_ENTRIES {
                return false;
            } else if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                left.push_back((top, path));
            } else if let Some(file) = path.metadata().ok().filter(|file| file.is_file()) {
                if files.len() + 2 > MOST_KEYS {
                    return false;
                }
                for name in [&path, path.strip_prefix(top).unwrap_or(&path)] {
                    files.entry(file_key(&name.to_string_lossy())).or_insert(file.len());
                }
            }
        }
    }
    true
}
