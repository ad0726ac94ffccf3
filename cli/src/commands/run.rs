//! `xjob run` and `xjob monitor`

use std::io::{self, Write};

use anyhow::Result;
use nix::sys::signal::{Signal, raise};
use xjob_aggregator::JobState;
use xjob_api::{JobView, RunFiles};
use xjob_node::{Finished, Inherited, LeftoverPolicy, Run, Subject, TrackingOptions};
use xjob_schemas::{Exit, Message, Tracker};
use xjob_store::Location;

use super::trace::with_progress;
use crate::args::{self, JobArgs, MonitorArgs, RunArgs};
use crate::{RUN_FAILURE, complain, summary};

/// With all that `run` and `monitor` have in common.
fn plan(subject: Subject, args: JobArgs) -> Result<(Run, RunFiles)> {
    let files = RunFiles { summary: args.summary, trace: args.trace };
    files.check()?;
    let run = Run {
        subject,
        name: args.name,
        tags: args.tags,
        interval: args.interval.unwrap_or(xjob_schemas::SECOND),
        leftover: LeftoverPolicy::Leave,
        tracking: TrackingOptions { tracker: Tracker::Poll, process_counters: false },
        key: None,
        units: None,
        rules: args.rules.into_iter().map(|(rule, _)| rule).collect(),
        patterns: args.patterns,
        pattern_file: args.match_file,
        statsd: args.statsd,
        keep_records: files.are_wanted(),
    };
    Ok((run, files))
}

pub(crate) fn monitor(args: MonitorArgs, inherited: &Inherited) -> Result<()> {
    let (location, quiet) = (Location::from_env()?.for_one_job(), args.common.quiet);
    let (run, files) = plan(Subject::Process(args.pid), args.common)?;
    let finished = run.supervise(&location, inherited)?;
    report(&finished, &location, quiet);
    with_progress(|progress| files.write(&location, &finished, progress))
}

/// Returns the job's exit code.
pub(crate) fn run(args: RunArgs, inherited: &Inherited) -> Result<i32> {
    let (location, quiet) = (Location::from_env()?.for_one_job(), args.common.quiet);
    let (run, files) = plan(Subject::Command(args.command), args.common)?;
    let run = Run {
        leftover: match args.leftover {
            args::Leftover::Leave => LeftoverPolicy::Leave,
            args::Leftover::Wait => LeftoverPolicy::Wait,
            args::Leftover::Kill => LeftoverPolicy::Kill,
        },
        tracking: TrackingOptions {
            tracker: args.tracker.into(),
            process_counters: args.process_counters,
        },
        key: args.job,
        units: args.units,
        ..run
    };
    let finished = run.within_slurm().supervise(&location, inherited)?;
    report(&finished, &location, quiet);
    let written = with_progress(|progress| files.write(&location, &finished, progress))
        .inspect_err(|error| complain(&format!("{error:#}")));
    let Finished { exit, interrupted, outbox, .. } = finished;
    drop(outbox);
    xjob_node::local::sweep_if_due(&location);
    // A shell stops its script or loop only if the command died of the Ctrl-C, so die of it too.
    if interrupted && exit == Some(Exit::Signal(libc::SIGINT)) {
        let _ = raise(Signal::SIGINT);
    }
    // A job's own failure says more than ours.
    Ok(exit
        .filter(|&exit| written.is_ok() || exit != Exit::Code(0))
        .map_or(RUN_FAILURE, Exit::shell_status))
}

/// The whole job, if this is the last of its ranks in the shared folder to end.
fn report_ranks(finished: &Finished, location: &Location) {
    let Some(events) = location.shared().claim_summary(finished.job.id) else { return };
    let mut state = JobState::new(finished.job.id);
    for event in events.iter().flat_map(|event| Message::decode(&event.payload)) {
        state.apply(&event, event.time);
    }
    let mut job = JobView::of_events(&state);
    let units = job.units.take().unwrap_or_default();
    // The events that were left out are not lost.
    job.outcome.lost_events = units.iter().map(|unit| unit.outcome.lost_events).sum();
    let mut lines = vec![("ranks", units.len().to_string())];
    lines.extend(summary::costs(&job.outcome, &units));
    summary::add_imbalance(&mut lines, &job);
    summary::add_pushed(&mut lines, &job.outcome, &state);
    let heading = format!("xjob: {}: {}", summary::job_name(&job), summary::state(&job.outcome));
    let _ = io::stderr().write_all(summary::render(&heading, &lines).as_bytes());
}

fn report(finished: &Finished, location: &Location, quiet: bool) {
    let mut job = JobView::of_events(&finished.job);
    let Some(mut unit) = job.units.as_mut().and_then(Vec::pop) else { return };
    let is_shared = job.expected_units.is_some_and(|units| {
        units > 1
            && location.is_embedded()
            && location.shared().heard(job.id, unit.unit, units).is_some()
    });
    if is_shared && !quiet {
        unit.error.iter().for_each(|error| complain(error));
        return report_ranks(finished, location);
    }
    // Another unit may have the metric, so it is for the last of them to say that none had.
    if job.expected_units != Some(1) && !unit.outcome.idle_rules.is_empty() {
        let whole = super::service().and_then(|service| service.by_id(job.id));
        unit.outcome.idle_rules =
            whole.map(|whole| JobView::of_events(&whole).outcome.idle_rules).unwrap_or_default();
    }
    if let Some(error) = &unit.error {
        return complain(error);
    }
    if quiet {
        let notes = summary::left_behind(&unit)
            .into_iter()
            .chain(summary::pushes_and_rules(&unit.outcome))
            .chain(summary::failed_actions(&finished.job));
        notes.for_each(|note| xjob_node::warn(crate::text::safe(&note)));
    } else {
        let part = if job.expected_units == Some(1) {
            String::new()
        } else {
            format!("{} of ", summary::unit_name(&unit))
        };
        let heading =
            format!("xjob: {part}{}: {}", summary::job_name(&job), summary::state(&unit.outcome));
        let mut lines = summary::costs(&unit.outcome, std::slice::from_ref(&unit));
        summary::add_pushed(&mut lines, &unit.outcome, &finished.job);
        let _ = io::stderr().write_all(summary::render(&heading, &lines).as_bytes());
    }
}
