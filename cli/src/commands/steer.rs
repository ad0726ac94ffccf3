//! `xjob cancel`, `suspend`, `resume`, `hold`, `release`, `migrate`, `rerun` and `signal`

use anyhow::{Result, bail};
use xjob_aggregator::JobState;
use xjob_api::{Recipient, Service};
use xjob_node::{now, warn};
use xjob_schemas::Ask;

use super::wait::wait_for_all;
use super::{select, service};
use crate::args::{RerunArgs, Selection, SignalArgs};

/// The jobs that were named, and of those that were found by their links, only the ones that `suit`.
fn chosen(
    service: &Service,
    selection: &Selection,
    suits: impl Fn(&JobState) -> bool,
) -> Result<Vec<JobState>> {
    let mut jobs = select(service, selection)?;
    let is_linked = selection.links.dependents || !selection.links.tags.is_empty();
    jobs.retain(|job| !is_linked || suits(job));
    Ok(jobs)
}

/// Each has had its turn, whatever became of the others.
fn settle(outcomes: Vec<Result<()>>) -> Result<()> {
    let (all, mut errors) =
        (outcomes.len(), Vec::from_iter(outcomes.into_iter().filter_map(Result::err)));
    match errors.len() {
        0 => Ok(()),
        1 => Err(errors.remove(0)),
        failed => bail!("{:#}; and {} more of the {all} jobs failed too", errors[0], failed - 1),
    }
}

pub(crate) fn steer(selection: Selection, ask: Ask) -> Result<()> {
    let (service, is_open) = (service()?, |job: &JobState| !job.status(now()).has_ended());
    let is_for_queue = matches!(ask, Ask::Hold {} | Ask::Release {});
    let suits = |job: &JobState| {
        is_open(job)
            && (!is_for_queue || job.plan.as_ref().is_some_and(|plan| plan.refusal(&ask).is_none()))
    };
    let mut jobs = chosen(&service, &selection, suits)?;
    if ask != (Ask::Cancel {}) {
        return settle(service.steer(&jobs, &ask)?);
    }
    // A job that has ended by itself is as good as cancelled.
    jobs.extract_if(.., |job| !is_open(job))
        .for_each(|job| warn(format_args!("job {} has ended already", job.id)));
    let outcomes = service.steer(&jobs, &ask)?.into_iter().zip(&jobs);
    let is_over = |job: &JobState| service.by_id(job.id).is_ok_and(|job| !is_open(&job));
    settle(
        outcomes
            .map(|(outcome, job)| {
                outcome.or_else(|error| if is_over(job) { Ok(()) } else { Err(error) })
            })
            .collect(),
    )
}

/// Returns the exit code.
pub(crate) fn rerun(args: RerunArgs) -> Result<i32> {
    let (service, ask) = (service()?, Ask::Rerun { failed: args.failed });
    let suits = |job: &JobState| job.plan.as_ref().is_some_and(|plan| plan.refusal(&ask).is_none());
    let jobs = chosen(&service, &args.selection, suits)?;
    if jobs.is_empty() {
        warn("none of those jobs is to be run again");
    }
    // In turn, so that a job is queued again before one that comes after it looks at how it ended.
    let outcomes = jobs.chunks(1).map(|job| service.steer(job, &ask)?.remove(0));
    settle(outcomes.collect())?;
    let ids: Vec<_> = jobs.iter().map(|job| job.id.to_string()).filter(|_| args.wait).collect();
    let code = wait_for_all(&service, service.find(&ids)?, false, None)?;
    Ok(service
        .find(&ids)?
        .iter()
        .fold(code, |code, job| super::submit::with_outputs(&service, job, code)))
}

pub(crate) fn signal(args: SignalArgs) -> Result<()> {
    let (service, selection) =
        (service()?, Selection { jobs: args.job.into_iter().collect(), links: args.links });
    let jobs = chosen(&service, &selection, |job| job.live_units().next().is_some())?;
    anyhow::ensure!(!jobs.is_empty(), "none of those jobs is running");
    let to = args
        .pid
        .map_or(if args.first { Recipient::First } else { Recipient::All }, Recipient::Process);
    settle(jobs.iter().map(|job| service.signal(job, args.unit, to, args.signal)).collect())
}
