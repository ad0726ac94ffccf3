//! The last resort against a log's size: the older samples of jobs that still run.

use anyhow::Result;
use xjob_aggregator::{JobState, UnitState};
use xjob_node::replay;
use xjob_schemas::{Body, Filter, Nanos, Stream, Topic};
use xjob_store::Position;

use super::{Sweep, announce};

/// Each takes the older half of the time that is left of a job.
const PASSES: usize = 8;

impl Sweep<'_> {
    pub(super) fn thin(&mut self) -> Result<()> {
        let mut jobs: Vec<_> = self.survey.open.iter().map(|&job| (job, None, false)).collect();
        for _ in 0..PASSES {
            for (id, before, is_thinned) in &mut jobs {
                if !self.is_over_size()? {
                    return Ok(());
                }
                let job = replay::job(self.log, *id)?;
                let from: Nanos = before.or(job.thinned).unwrap_or(job.created);
                let before =
                    *before.insert(from.midpoint(self.now).min(self.now - self.policy.spare));
                if self.thin_job(&job, before)? && !std::mem::replace(is_thinned, true) {
                    self.swept.thinned_jobs += 1;
                }
            }
        }
        Ok(())
    }

    fn thin_job(&self, job: &JobState, before: Nanos) -> Result<bool> {
        let mut cuts = Vec::new();
        for (&id, unit) in job.units.iter().filter(|(_, unit)| unit.started < before) {
            let filter = Filter::unit(Stream::Samples, job.id, id);
            cuts.extend(self.cut(filter, unit, before)?.map(|cut| (filter, cut)));
        }
        if !cuts.is_empty() {
            announce(self.log, job.id, Body::JobThinned { before })?;
        }
        cuts.iter().try_for_each(|&(filter, cut)| self.stock.remove(filter, cut))?;
        Ok(!cuts.is_empty())
    }

    /// What is left of a unit begins with a checkpoint, unless it had ended by then. `None` if nothing would go.
    fn cut(&self, samples: Filter, unit: &UnitState, before: Nanos) -> Result<Option<Position>> {
        if unit.ending.is_some() && unit.heard < before {
            return Ok(self
                .log
                .newest(&[samples])?
                .pop()
                .flatten()
                .map(|last| last.position.next()));
        }
        let mut cut = None;
        for entry in self.log.replay(samples.about(Topic::Checkpoint), Position::START)? {
            match entry? {
                checkpoint if checkpoint.stored < before => cut = Some(checkpoint.position),
                _ => break,
            }
        }
        let first = self.log.replay(samples, Position::START)?.next().transpose()?;
        Ok(cut.filter(|&cut| first.is_some_and(|first| first.position < cut)))
    }
}
