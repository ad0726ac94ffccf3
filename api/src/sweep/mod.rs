//! Applies retention: decides what is to go, announces it in the log, and then removes it.
//!
//! An announcement holds only if the job has had no event since it was looked at. So a sweep needs no
//! lock against managers, users or other sweeps, and the next one finishes what a killed one began.

mod bookkeeping;
mod running;
mod survey;

use anyhow::{Context, Result};
use serde::Serialize;
use xjob_node::{now, replay};
use xjob_schemas::{Body, DAY, Filter, JobId, Nanos, Retention, Stream, Topic};
use xjob_store::{BLOB_REFRESH, Log, Position, Record, Stock};

use crate::Service;
use survey::{Ended, Survey};

/// A job of `run` that has been silent so long counts as ended, though nobody has recorded that.
const ABANDONED: Nanos = 30 * DAY;
/// Whatever `spare` says, blobs and the managers' own messages stay so long, as they may be in use.
const LEAST_GRACE: Nanos = 5 * BLOB_REFRESH;
/// A blob that no job names may be part of a long upload, and stays this many times as long.
const UPLOAD_GRACES: Nanos = 24;

/// What a sweep has done.
#[derive(Default, Serialize)]
pub struct Swept {
    /// Jobs that have lost their samples, output and files; running ones that have lost old samples; and those that are gone.
    pub trimmed_jobs: u64,
    pub thinned_jobs: u64,
    pub forgotten_jobs: u64,
    pub before_bytes: u64,
    pub after_bytes: u64,
}

struct Sweep<'a> {
    log: &'a dyn Log,
    stock: &'a dyn Stock,
    policy: Retention,
    now: Nanos,
    survey: Survey,
    blob_bytes: u64,
    swept: Swept,
}

pub(crate) fn announce(log: &dyn Log, job: JobId, body: Body) -> Result<()> {
    Ok(log.append(&[Record::from(&xjob_node::lone(job, 0, body))])?)
}

impl Service {
    pub(crate) fn stock(&self) -> Result<&dyn Stock> {
        let refusal = "that takes the whole log: give a server's join token as XJOB_URL";
        self.log().stock().context(refusal)
    }

    /// What was last saved, or the defaults.
    pub fn retention(&self) -> Result<Retention> {
        self.stock()?;
        Ok(match replay::upkeep(self.log(), Topic::Retention)? {
            Some((Body::RetentionSet(saved), _)) => saved,
            _ => Retention::default(),
        })
    }

    pub fn save_retention(&self, policy: Retention) -> Result<()> {
        announce(self.log(), JobId::UPKEEP, Body::RetentionSet(policy))
    }

    /// When any host last finished a sweep.
    pub fn last_sweep(&self) -> Result<Option<Nanos>> {
        Ok(replay::upkeep(self.log(), Topic::Sweep)?.map(|(_, stored)| stored))
    }

    pub fn sweep(&self, policy: Retention) -> Result<Swept> {
        let (log, stock, now) = (self.log(), self.stock()?, now());
        let ((blobs, blob_bytes), survey) = (stock.blobs()?, Survey::take(self, now)?);
        let swept = Swept { before_bytes: stock.bytes()? + blob_bytes, ..Swept::default() };
        let mut sweep = Sweep { log, stock, policy, now, survey, blob_bytes, swept };
        let (done, horizon) = sweep.finish_earlier()?;
        bookkeeping::clear(log, stock, now - sweep.grace())?;
        for id in blobs {
            sweep.remove_if_unneeded(&id, sweep.grace().saturating_mul(UPLOAD_GRACES))?;
        }
        let mut ended = std::mem::take(&mut sweep.survey.ended);
        sweep.trim(&mut ended)?;
        sweep.forget(&mut ended)?;
        sweep.thin()?;
        bookkeeping::close(log, stock, done, horizon, now - sweep.notice())?;
        if let Some(age) =
            policy.age.filter(|_| self.is_local() && !self.location().is_for_one_job())
        {
            self.location().shared().remove_old(now - age, now - age.max(ABANDONED))?;
        }
        stock.shrink()?;
        if sweep.swept.forgotten_jobs > 0 {
            // Or a repair would take them for lost.
            crate::Catalog::current(self.location(), log)?;
        }
        Ok(Swept { after_bytes: stock.bytes()? + stock.blobs()?.1, ..sweep.swept })
    }
}

impl Sweep<'_> {
    fn grace(&self) -> Nanos {
        self.policy.spare.max(LEAST_GRACE)
    }

    /// How long it stays known that a job is forgotten. An index that is further behind is made anew.
    fn notice(&self) -> Nanos {
        self.policy.summary_age.map_or(ABANDONED, |age| age.min(ABANDONED)).max(self.grace())
    }

    fn is_over_size(&self) -> Result<bool> {
        let Some(most) = self.policy.bytes else { return Ok(false) };
        Ok(self.stock.bytes()? + self.blob_bytes > most)
    }

    fn is_older(&self, job: &Ended, age: Option<Nanos>) -> bool {
        age.is_some_and(|age| self.now - job.heard >= age)
    }

    fn remove_if_unneeded(&mut self, blob: &str, grace: Nanos) -> Result<()> {
        if !self.survey.needs(blob) {
            let freed = self.stock.remove_blob(blob, self.now - grace)?;
            self.blob_bytes = self.blob_bytes.saturating_sub(freed.unwrap_or(0));
        }
        Ok(())
    }

    /// Returns how far the announcements are now carried out, and how far they have been removed.
    fn finish_earlier(&mut self) -> Result<(Position, Position)> {
        let (done, horizon) = match replay::upkeep(self.log, Topic::Sweep)? {
            Some((Body::LogSwept { done, horizon }, _)) => (done.into(), horizon.into()),
            _ => (Position::START, Position::START),
        };
        let head = self.log.head(Stream::Events)?.last;
        for topic in [Topic::Trimmed, Topic::Forgotten] {
            for found in
                replay::messages(self.log, Filter::stream(Stream::Events).about(topic), done)?
            {
                self.carry_out(found?.0.job)?;
            }
        }
        Ok((head, horizon))
    }

    /// Removes what the job's events say is to go. Returns whether that is all its samples, and the size of the events that went.
    fn carry_out(&self, job: JobId) -> Result<(bool, u64)> {
        // Before the events are read, so that the samples of a unit that starts afterwards lie beyond.
        let newest =
            self.log.newest(&[Stream::Samples, Stream::Output].map(|it| Filter::job(it, job)))?;
        let (mut state, mut bytes, mut forgotten) = (xjob_aggregator::JobState::new(job), 0, None);
        let events = Filter::job(Stream::Events, job);
        replay::surely(self.log, events, None, |message, entry| {
            let holds = state.apply(&message, entry.stored);
            state.compact();
            match message.body {
                Body::JobForgotten { .. } if holds => forgotten = Some((entry.position, bytes)),
                _ => bytes += entry.payload.len() as u64,
            }
        })?;
        let is_bare = state.trimmed || forgotten.is_some() && state.events == 0;
        for (stream, last) in [Stream::Samples, Stream::Output].into_iter().zip(newest) {
            if let Some(last) = last.filter(|_| is_bare) {
                self.stock.remove(Filter::job(stream, job), last.position.next())?;
            }
        }
        if let Some((position, _)) = forgotten {
            self.stock.remove(events, position)?;
        }
        Ok((is_bare, forgotten.map_or(0, |(_, bytes)| bytes)))
    }

    /// Returns the size of the events that went, unless the announcement came too late.
    fn remove(&mut self, job: &mut Ended, announcement: Body) -> Result<Option<u64>> {
        announce(self.log, job.id, announcement)?;
        let (true, bytes) = self.carry_out(job.id)? else { return Ok(None) };
        for blob in job.blobs.take().into_iter().flatten() {
            self.survey.release(&blob);
            self.remove_if_unneeded(&blob, self.grace())?;
        }
        Ok(Some(bytes))
    }

    fn trim(&mut self, ended: &mut [Ended]) -> Result<()> {
        for job in ended.iter_mut().filter(|job| job.blobs.is_some()) {
            if !(self.is_older(job, self.policy.age)
                || self.is_older(job, Some(self.policy.spare)) && self.is_over_size()?)
            {
                break;
            }
            let announcement = Body::JobTrimmed { events: job.events };
            self.swept.trimmed_jobs += u64::from(self.remove(job, announcement)?.is_some());
        }
        Ok(())
    }

    /// Events may take half of the size, so that the summaries of old jobs leave room for the samples of new ones.
    fn forget(&mut self, ended: &mut [Ended]) -> Result<()> {
        let share = self.policy.bytes.map_or(u64::MAX, |most| most / 2);
        let all = self.stock.bytes()?;
        let mut bytes = if all > share { self.stock.bytes_of(Stream::Events)? } else { all };
        for job in ended {
            if !(self.is_older(job, self.policy.summary_age)
                || self.is_older(job, Some(self.policy.spare)) && bytes > share)
            {
                break;
            }
            if let Some(freed @ 1..) =
                self.remove(job, Body::JobForgotten { events: job.events })?
            {
                bytes = bytes.saturating_sub(freed);
                self.swept.forgotten_jobs += 1;
            }
        }
        Ok(())
    }
}
