//! Finds the jobs that retention may touch, and which blobs are still needed.

use std::collections::{BTreeSet, HashMap, HashSet};

use anyhow::Result;
use xjob_aggregator::JobState;
use xjob_node::Roster;
use xjob_schemas::{BlobId, Filter, JobId, Nanos, Stream};

use super::ABANDONED;
use crate::{Catalog, Service};

pub(super) struct Ended {
    pub id: JobId,
    pub heard: Nanos,
    pub events: u64,
    /// `None` once it is trimmed.
    pub blobs: Option<BTreeSet<BlobId>>,
}

#[derive(Default)]
pub(super) struct Survey {
    /// Both have the oldest first. Those that are open have begun.
    pub ended: Vec<Ended>,
    pub open: Vec<JobId>,
    /// How many jobs need each.
    needed: HashMap<BlobId, u32>,
}

fn is_over(service: &Service, job: &JobState, now: Nanos) -> Result<bool> {
    if job.status(now).has_ended() {
        return Ok(job.plan.as_ref().is_none_or(|plan| plan.asks.is_empty()));
    } else if job.plan.is_some() || now - job.heard < ABANDONED {
        return Ok(false);
    }
    let last = service.log().newest(&[Filter::job(Stream::Samples, job.id)])?.pop().flatten();
    Ok(last.is_none_or(|last| now - last.stored >= ABANDONED)
        && service.current(job.clone())?.status(now).has_ended())
}

impl Survey {
    pub(super) fn take(service: &Service, now: Nanos) -> Result<Self> {
        let (log, mut roster) = (service.log(), Roster::default());
        let (mut survey, mut awaited) = (Self::default(), HashSet::new());
        roster.catch_up(log)?;
        survey.needed.extend(roster.directory.blobs().map(|id| (id.clone(), 1)));
        Catalog::current(service.location(), log)?.each(|job| {
            let recipes =
                job.plan.iter().flat_map(|plan| plan.parts()).map(|(_, part)| &part.recipe);
            let blobs = (!job.trimmed).then(|| log.blobs_of(job.id, recipes)).transpose()?;
            blobs
                .iter()
                .flatten()
                .for_each(|id| *survey.needed.entry(id.clone()).or_default() += 1);
            if is_over(service, &job, now)? {
                survey.ended.push(Ended {
                    id: job.id,
                    heard: job.heard,
                    events: job.events,
                    blobs,
                });
            } else {
                awaited.extend(job.plan.iter().flat_map(|plan| &plan.spec.after).map(|it| it.job));
                survey.open.extend((!job.units.is_empty()).then_some(job.id));
            }
            Ok(())
        })?;
        // A job may take the files of those that it comes after.
        survey.ended.retain(|job| !awaited.contains(&job.id));
        survey.ended.sort_by_key(|job| job.heard);
        survey.open.reverse();
        Ok(survey)
    }

    pub(super) fn needs(&self, blob: &str) -> bool {
        self.needed.get(blob).is_some_and(|&jobs| jobs > 0)
    }

    pub(super) fn release(&mut self, blob: &str) {
        self.needed.get_mut(blob).into_iter().for_each(|jobs| *jobs -= 1);
    }
}
