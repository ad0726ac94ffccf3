//! How an envoy watches the folders of batch jobs: less often the longer they are quiet.

use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::{Condvar, Mutex};
use std::time::{Duration, Instant};

use xjob_store::{Record, SpoolFolder, SpoolName};

use super::folder::{Paper, Trail};
use super::talk::{Answer, Seen, Watch};

const FIRST_PAUSE: Duration = Duration::from_millis(20);
const LAST_PAUSE: Duration = Duration::from_secs(1);
/// It rests at least this many times as long as a look took.
const REST: u32 = 3;
/// It answers this often in any case, which shows that the line works.
const SILENCE: Duration = Duration::from_secs(10);
const NEWS_BYTES: usize = 4 << 20;
const BACKLOG_BYTES: usize = 1 << 20;

#[derive(Default)]
struct Mood {
    /// Something else was asked since the last answer.
    is_stirred: bool,
    lively: Option<Instant>,
    rested: Option<Instant>,
}

#[derive(Default)]
pub(super) struct Lookout(Mutex<Mood>, Condvar);

impl Lookout {
    pub(super) fn stir(&self) {
        super::lock(&self.0).is_stirred = true;
        self.1.notify_all();
    }

    pub(super) fn collect(&self, watches: &[Watch], waits: bool) -> Answer {
        let asked = Instant::now();
        loop {
            let rested = super::lock(&self.0).rested.unwrap_or(asked);
            std::thread::sleep(rested.saturating_duration_since(Instant::now()));
            let began = Instant::now();
            let (mut news, mut looked, mut bytes) = (Vec::new(), 0, 0);
            let mut listed: Option<(&PathBuf, HashSet<PathBuf>)> = None;
            while let Some(watch) = watches.get(looked).filter(|_| bytes < NEWS_BYTES) {
                listed.take_if(|(folder, _)| **folder != watch.folder);
                // Listing a folder makes NFS forget which files it did not have.
                let (_, files) = listed.get_or_insert_with(|| {
                    let files = watch.folder.read_dir().into_iter().flatten().flatten();
                    (&watch.folder, files.map(|file| file.path()).collect())
                });
                let (seen, records) = look(watch, files);
                if seen != watch.seen {
                    bytes += records.iter().map(|record| record.payload.len() + 64).sum::<usize>();
                    news.push((looked, seen, records));
                }
                looked += 1;
            }
            let mut mood = super::lock(&self.0);
            // A backlog is read with no rest.
            mood.rested = (bytes < BACKLOG_BYTES).then(|| Instant::now() + began.elapsed() * REST);
            let is_stirred = std::mem::take(&mut mood.is_stirred);
            if is_stirred || !news.is_empty() {
                mood.lively = Some(began);
            }
            if is_stirred || !news.is_empty() || !waits || asked.elapsed() > SILENCE {
                return Answer::News { looked, news };
            }
            let quiet = mood.lively.get_or_insert(began).elapsed();
            let pause = (quiet / 5).clamp(FIRST_PAUSE, LAST_PAUSE);
            drop(self.1.wait_timeout_while(mood, pause, |mood| !mood.is_stirred));
        }
    }
}

/// The trail is read before the spools, so one that is done comes with no records only once all have been sent.
fn look(
    Watch { folder, job, unit, seen }: &Watch,
    files: &HashSet<PathBuf>,
) -> (Seen, Vec<Record>) {
    let (trail, spools) = (Paper::Trail.of(folder, *unit), SpoolFolder::new(folder.clone()));
    let mut now = Seen { trail: files.contains(&trail).then(|| Trail::read(&trail)), ..*seen };
    if now.trail.is_none() {
        return (now, Vec::new());
    }
    let own = spools.names().filter(|name| (name.job, name.unit) == (*job, *unit));
    let mut names: Vec<SpoolName> = own.collect();
    names.sort_by_key(|name| name.writer);
    for name in names {
        if name.writer < seen.spool {
            let _ = spools.remove(name);
            continue;
        }
        let from = if name.writer == seen.spool { seen.offset } else { 0 };
        let page = spools.reader(name).and_then(|mut reader| reader.page(from, u64::MAX));
        if let Some((records, end)) = page.ok().filter(|(records, _)| !records.is_empty()) {
            (now.spool, now.offset) = (name.writer, end);
            return (now, records);
        }
    }
    (now, Vec::new())
}
