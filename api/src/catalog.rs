//! Finds jobs without replaying the log: snapshots, brought up to date with the events since.

use std::collections::HashMap;
use std::collections::hash_map::Entry;

use anyhow::{Result, ensure};
use xjob_aggregator::{JobState, SNAPSHOT_VERSION};
use xjob_schemas::{DecodeError, Filter, JobId, Message, Metric, Nanos, Stream, seconds};
use xjob_store::{
    Changes, Costs, Head, Location, Log, Position, Reader, Selection, Snapshot, Snapshots, Tally,
};

use crate::index::{Index, PAGE_JOBS, after_link, decode, tag_link};

pub struct Catalog(Snapshots);

/// Of its units that have ended.
fn costs(job: &JobState) -> Costs {
    let main = job.plan.as_ref().map(|plan| &plan.spec.main);
    let retired = job
        .retired
        .iter()
        .map(|retired| (None, retired.wall, &retired.usage.totals, retired.lost_events as f64));
    let units = job.units.values().filter_map(|unit| {
        let report = &unit.ending.as_ref()?.report;
        let lost = report.dropped_messages as f64
            + report.totals.get(Metric::LOST_EVENTS).unwrap_or(0) as f64;
        // A step runs within what its script has asked for.
        let wall = if unit.spec.step.is_some() { 0 } else { report.wall };
        Some((unit.spec.rank, wall, &report.totals, lost))
    });
    let mut sum = Costs::default();
    for (rank, wall, totals, lost) in retired.chain(units) {
        let part = job.plan.as_ref().and_then(|plan| {
            plan.parts().find(|(ranks, _)| rank.is_some_and(|rank| ranks.contains(&rank)))
        });
        let cpus = part.map(|(_, part)| part).or(main).map_or(0, |part| part.demand.cpus);
        sum.cpu_s += seconds(totals.get(Metric::CPU).unwrap_or(0));
        sum.requested_cpu_s += f64::from(cpus) * seconds(wall);
        sum.wall_s += seconds(wall);
        sum.lost_events += lost;
    }
    sum
}

fn snapshot(job: JobState) -> Result<Snapshot> {
    let (name, owner) =
        (job.spec.as_ref().map(|spec| spec.name.clone()), job.owner.clone().unwrap_or_default());
    let tags = job.spec.as_ref().map_or(&[][..], |spec| &spec.tags);
    let after =
        job.plan.iter().flat_map(|plan| &plan.spec.after).map(|after| after_link(after.job));
    let status = job.status(job.created);
    Ok(Snapshot {
        job: job.id,
        created: job.created,
        open: !status.has_ended(),
        status: status.state.name(),
        readers: [format!("user:{owner}")].into_iter().chain(job.grants.keys().cloned()).collect(),
        words: format!(
            "{} {} {owner} {}",
            job.id,
            name.as_deref().unwrap_or_default(),
            tags.join(" ")
        ),
        costs: costs(&job),
        links: tags.iter().map(|tag| tag_link(tag)).chain(after).collect(),
        state: rmp_serde::to_vec_named(&job)?,
        name,
        owner,
    })
}

impl Index for Catalog {
    fn select(&self, selection: Selection) -> Result<(Vec<JobState>, Position)> {
        let (states, position) = self.encoded(&selection)?;
        Ok((states.iter().map(|state| decode(state)).collect::<Result<_>>()?, position))
    }
}

impl Catalog {
    /// Snapshots only save time, so where their file cannot be used they are kept in memory.
    pub(crate) fn current(location: &Location, log: &dyn Log) -> Result<Self> {
        let catch_up = |catalog: Self| catalog.catch_up(log, &mut None).map(|()| catalog);
        // The file may be readable and yet not take an update, on a full or read-only disk.
        Self::open(location).and_then(catch_up).or_else(|error| {
            if error.downcast_ref().is_some_and(xjob_store::Error::is_outage) {
                return Err(error);
            }
            catch_up(Self(Snapshots::in_memory()))
        })
    }

    /// For a log that is known to be another.
    pub(crate) fn anew(location: &Location, log: &dyn Log) -> Result<Self> {
        let catalog = Self::open(location)?;
        catalog.0.advance(&catalog.cursor()?, &Head::default(), Changes::default())?;
        catalog.catch_up(log, &mut None).map(|()| catalog)
    }

    /// Every job that is listed, the newest first.
    pub(crate) fn each(&self, mut visit: impl FnMut(JobState) -> Result<()>) -> Result<()> {
        let mut page = Selection { limit: Some(PAGE_JOBS), ..Selection::default() };
        loop {
            let (jobs, _) = self.select(page.clone())?;
            let Some(oldest) = jobs.last() else { return Ok(()) };
            page.before = Some((oldest.created, oldest.id));
            jobs.into_iter().try_for_each(&mut visit)?;
        }
    }

    /// How many events could not be read.
    pub(crate) fn skipped(&self) -> Result<u32> {
        Ok(self.0.skipped()?)
    }

    /// As it was left.
    pub fn open(location: &Location) -> Result<Self> {
        Ok(Self(location.snapshots(SNAPSHOT_VERSION)?))
    }

    /// As [`Index::select`], with the states as they are stored.
    pub fn encoded(&self, selection: &Selection) -> Result<(Vec<Vec<u8>>, Position)> {
        let position = self.cursor()?.last;
        Ok((self.0.select(selection)?, position))
    }

    pub fn cursor(&self) -> Result<Head> {
        Ok(self.0.cursor()?)
    }

    pub fn tallies(&self, since: Nanos) -> Result<Vec<Tally>> {
        Ok(self.0.tallies(since)?)
    }

    pub fn get(&self, job: JobId) -> Result<Option<JobState>> {
        self.0.get(job)?.map(|state| decode(&state)).transpose()
    }

    /// Each page of events is one transaction. If a rival gets one in first, its work stands.
    /// `kept` has a reader and its place between calls, since a new one costs NATS much more than a read.
    pub fn catch_up<'a>(
        &self,
        log: &'a dyn Log,
        kept: &mut Option<(Box<dyn Reader + 'a>, Head)>,
    ) -> Result<()> {
        // The cursor is read first: one that is then past the head means that the log went back.
        let (mut cursor, head) = (self.0.cursor()?, log.head(Stream::Events)?);
        // A reader that was kept has not been away for long.
        let is_close = kept.is_some() && cursor.is_within(&head);
        if !is_close && !xjob_node::replay::can_go_on(log, &cursor, &head)? {
            self.0.advance(&cursor, &head.at(Position::START), Changes::default())?;
            cursor = self.0.cursor()?;
        }
        while cursor.last < head.last {
            let mut reader = match kept.take() {
                Some((reader, place)) if place == cursor => reader,
                _ => log.read(Filter::stream(Stream::Events), cursor.last)?,
            };
            let entries = reader.next(xjob_node::replay::LAG)?;
            let Some(last) = entries.last() else {
                // Limits that an administrator has set may have emptied the stream.
                let newest = log.newest(&[Filter::stream(Stream::Events)])?.remove(0);
                ensure!(
                    newest.is_none_or(|entry| entry.position <= cursor.last),
                    xjob_store::Error::Lagging
                );
                return Ok(());
            };
            let to = Head { stored: last.stored, ..head.at(last.position) };
            self.0.advance(&cursor, &to, self.fold(&entries)?)?;
            (cursor, *kept) = (self.0.cursor()?, Some((reader, to)));
        }
        Ok(())
    }

    fn fold(&self, entries: &[xjob_store::Entry]) -> Result<Changes> {
        let (mut changed, mut later_version, mut skipped) = (HashMap::new(), None, 0);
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
                Err(DecodeError::Damaged(_)) => skipped += 1,
            }
        }
        later_version
            .into_iter()
            .for_each(|error| xjob_node::warn(format_args!("some jobs cannot be shown: {error}")));
        let forgotten = changed.extract_if(|_, job| job.events == 0).map(|(id, _)| id).collect();
        let jobs = changed.into_values().map(snapshot).collect::<Result<_>>()?;
        Ok(Changes { jobs, forgotten, skipped })
    }
}
