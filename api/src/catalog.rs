//! Finds jobs without replaying the log: snapshots, brought up to date with the events since.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use anyhow::{Context, Result, bail, ensure};
use xjob_aggregator::{JobState, SNAPSHOT_VERSION};
use xjob_schemas::{DecodeError, Filter, JobId, Message, Stream};
use xjob_store::{Head, Location, Log, Position, Selection, Snapshot, Snapshots};

pub(crate) struct Catalog(Snapshots);

fn decode(state: &[u8]) -> Result<JobState> {
    rmp_serde::from_slice(state).context("a snapshot is damaged")
}

pub(crate) fn tag_link(tag: &str) -> String {
    format!("tag {tag}")
}

pub(crate) fn after_link(job: JobId) -> String {
    format!("after {job}")
}

impl Catalog {
    pub(crate) fn open(location: &Location, log: &dyn Log) -> Result<Self> {
        let catch_up = |snapshots| {
            let catalog = Self(snapshots);
            catalog.catch_up(log).map(|()| catalog)
        };
        // The file may be readable and yet not take an update, on a full or read-only disk.
        catch_up(location.snapshots(SNAPSHOT_VERSION)).or_else(|_| catch_up(Snapshots::in_memory()))
    }

    /// Each page of events is one transaction. If a rival gets one in first, its work stands.
    fn catch_up(&self, log: &dyn Log) -> Result<()> {
        // The cursor is read first: one that is then past the head means that the log went back.
        let (mut cursor, head) = (self.0.cursor()?, log.head(Stream::Events)?);
        if cursor.identity != head.identity || cursor.last > head.last {
            self.0.advance(&cursor, &Head { last: Position::START, ..head.clone() }, [])?;
            cursor = self.0.cursor()?;
        }
        while cursor.last < head.last {
            let mut reader = log.read(Filter::stream(Stream::Events), cursor.last)?;
            loop {
                let entries = reader.next(xjob_node::replay::LAG)?;
                let Some(last) = entries.last().map(|entry| entry.position) else {
                    // Limits that an administrator has set may have emptied the stream.
                    let newest = log.newest(&[Filter::stream(Stream::Events)])?.remove(0);
                    ensure!(
                        newest.is_none_or(|entry| entry.position <= cursor.last),
                        xjob_store::Error::Lagging
                    );
                    return Ok(());
                };
                let to = Head { last, ..head.clone() };
                self.0.advance(&cursor, &to, self.fold(&entries)?)?;
                cursor = self.0.cursor()?;
                if cursor != to || cursor.last >= head.last {
                    break;
                }
            }
        }
        Ok(())
    }

    fn fold(&self, entries: &[xjob_store::Entry]) -> Result<Vec<Snapshot>> {
        let (mut changed, mut later_version) = (HashMap::new(), None);
        for entry in entries {
            match Message::decode(&entry.payload) {
                Ok(message) if message.is_of_cluster() => {}
                Ok(message) => {
                    let job = match changed.entry(message.job) {
                        Entry::Occupied(job) => job.into_mut(),
                        Entry::Vacant(slot) => slot.insert(
                            self.get(message.job)?.unwrap_or_else(|| JobState::new(message.job)),
                        ),
                    };
                    job.apply(&message, entry.stored);
                    job.compact();
                }
                Err(error @ DecodeError::Version(_)) => later_version = Some(error),
                Err(DecodeError::Damaged(_)) => {}
            }
        }
        later_version
            .into_iter()
            .for_each(|error| xjob_node::warn(format_args!("some jobs cannot be shown: {error}")));
        let snapshot = |job: JobState| {
            let name = job.spec.as_ref().map(|spec| spec.name.clone());
            let tags = job.spec.iter().flat_map(|spec| &spec.tags).map(|tag| tag_link(tag));
            let after = job
                .plan
                .iter()
                .flat_map(|plan| &plan.spec.after)
                .map(|after| after_link(after.job));
            Ok(Snapshot {
                links: tags.chain(after).collect(),
                job: job.id,
                name,
                created: job.created,
                open: !job.status(job.created).has_ended(),
                state: rmp_serde::to_vec_named(&job)?,
            })
        };
        changed.into_values().map(snapshot).collect()
    }

    /// No job's state is older than this, if it is read afterwards.
    pub(crate) fn position(&self) -> Result<Position> {
        Ok(self.0.cursor()?.last)
    }

    pub(crate) fn get(&self, job: JobId) -> Result<Option<JobState>> {
        self.0.get(job)?.map(|state| decode(&state)).transpose()
    }

    pub(crate) fn select(&self, selection: Selection) -> Result<Vec<JobState>> {
        self.0.select(selection)?.iter().map(|state| decode(state)).collect()
    }

    /// `last`, an id, the newest job of a name, or a prefix of one id, tried in that order.
    pub(crate) fn find(&self, text: &str) -> Result<Option<JobState>> {
        if text == "last" {
            return Ok(self.select(Selection::Newest)?.pop());
        }
        let mut by_id =
            if text.is_empty() { Vec::new() } else { self.select(Selection::IdPrefix(text))? };
        if !by_id.iter().any(|job| job.id.to_string() == text)
            && let Some(job) = self.select(Selection::NewestNamed(text))?.pop()
        {
            return Ok(Some(job));
        }
        if let [first, second, ..] = &by_id[..] {
            bail!(
                "{text:?} is the start of several job ids, such as {} and {}",
                first.id,
                second.id
            );
        }
        Ok(by_id.pop())
    }
}
