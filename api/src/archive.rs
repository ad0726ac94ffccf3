//! Copies jobs or the whole log into one file, and such a file into an empty log.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use xjob_aggregator::JobState;
use xjob_node::{Outage, now, replay, warn};
use xjob_schemas::{Body, Filter, JobId, Message, Stream, Subject, Topic};
use xjob_store::{Archive, ArchiveWriter, Entry, Log, Position, Record};

use crate::Service;
use crate::sweep::announce;

/// What names positions in its log, or would have a node look alive in another.
fn is_local(subject: &Subject) -> bool {
    matches!(subject.topic, Topic::Sweep | Topic::Restored)
        || subject.stream == Stream::Samples && !subject.job.is_of_job()
}

/// Counts what cannot be read.
fn portable(entry: Entry, unread: &mut u64) -> Option<Record> {
    let subject = Message::subject_of(&entry.payload);
    *unread += u64::from(subject.is_none());
    let subject = subject.filter(|subject| !is_local(subject))?;
    Some(Record { subject, payload: entry.payload })
}

fn warn_of(unread: u64) {
    if unread > 0 {
        warn(format_args!("{unread} messages are damaged or of a newer xjob's, and were left out"));
    }
}

fn copy(log: &dyn Log, filters: Vec<Filter>, file: &ArchiveWriter) -> Result<()> {
    let mut unread = 0;
    for filter in filters {
        replay::entries_surely(log, filter, None, |entry| {
            let stored = entry.stored;
            portable(entry, &mut unread).map_or(Ok(()), |record| file.add(&record, stored))
        })?;
    }
    warn_of(unread);
    Ok(())
}

impl Service {
    /// Without their blobs, which may hold secrets.
    pub fn archive(&self, jobs: &[JobState], path: &Path) -> Result<()> {
        for job in jobs {
            ensure!(job.status(now()).has_ended(), "job {} has not ended", job.id);
        }
        let file = ArchiveWriter::create(path)?;
        let filters = jobs.iter().flat_map(|job| Stream::ALL.map(|it| Filter::job(it, job.id)));
        copy(self.log(), filters.collect(), &file)?;
        Ok(file.finish()?)
    }

    /// The events come first, so the file has all that they name, whatever is written meanwhile.
    pub fn back_up(&self, path: &Path) -> Result<()> {
        let (log, stock, mut filters) = (self.log(), self.stock()?, Vec::new());
        for stream in Stream::ALL {
            let shards = 0..log.ends(stream)?.len() as u32;
            filters.extend(shards.map(|shard| Filter { shard, ..Filter::stream(stream) }));
        }
        let file = ArchiveWriter::create(path)?;
        copy(log, filters, &file)?;
        for id in stock.blobs()?.0 {
            log.get_blob(&id)?.map_or(Ok(()), |bytes| file.add_blob(&id, &bytes))?;
        }
        Ok(file.finish()?)
    }

    /// The events come last, so nothing is in the log before what it names.
    pub fn restore(&self, path: &Path) -> Result<()> {
        let (log, file, _) = (self.log(), Archive::open(path)?, self.stock()?);
        file.check()?;
        let is_empty = log.newest(&[Filter::stream(Stream::Events)])?.remove(0).is_none();
        ensure!(
            is_empty,
            "{} has events already, and a backup goes only into an empty log",
            self.location()
        );
        for id in file.blob_ids()? {
            let bytes = file.get_blob(&id)?.context("the file has changed")?;
            match xjob_store::secret::hash(&bytes) == id {
                true => Outage::ride(|| log.put_blob(&id, &bytes))?,
                false => warn(xjob_store::Error::Blob(id.escape_debug().to_string())),
            }
        }
        let mut unread = 0;
        for stream in Stream::ALL.into_iter().rev() {
            let mut reader = file.read(Filter::stream(stream), Position::START)?;
            while let entries = reader.next(std::time::Duration::ZERO)?
                && !entries.is_empty()
            {
                let records =
                    Vec::from_iter(entries.into_iter().filter_map(|it| portable(it, &mut unread)));
                Outage::ride(|| log.append(&records))?;
            }
        }
        warn_of(unread);
        announce(log, JobId::UPKEEP, Body::LogRestored {})
    }
}
