//! `xjob run`

use std::io::{self, Write};

use anyhow::Result;
use nix::sys::signal::{Signal, raise};
use xjob_api::{JobView, RunFiles};
use xjob_node::{Finished, Inherited, LeftoverPolicy, Run, Tracker, TrackingOptions};
use xjob_schemas::Exit;
use xjob_store::Location;

use super::trace::with_progress;
use crate::args::{self, RunArgs};
use crate::{RUN_FAILURE, complain, summary};

/// Returns the job's exit code.
pub(crate) fn run(args: RunArgs, inherited: &Inherited) -> Result<i32> {
    let (location, files) =
        (Location::from_env()?, RunFiles { summary: args.summary, trace: args.trace });
    files.check()?;
    let run = Run {
        command: args.command,
        name: args.name,
        tags: args.tags,
        interval: args.interval,
        leftover: match args.leftover {
            args::Leftover::Leave => LeftoverPolicy::Leave,
            args::Leftover::Wait => LeftoverPolicy::Wait,
            args::Leftover::Kill => LeftoverPolicy::Kill,
        },
        tracking: TrackingOptions {
            tracker: match args.tracker {
                args::Tracker::Auto => Tracker::Auto,
                args::Tracker::Ptrace => Tracker::Ptrace,
                args::Tracker::Poll => Tracker::Poll,
            },
            process_counters: args.process_counters,
        },
        key: args.job,
        units: args.units,
        keep_records: files.are_wanted(),
    };
    let finished = run.supervise(&location, inherited)?;
    report(&finished, args.quiet);
    let written = with_progress(|progress| files.write(&location, &finished, progress))
        .inspect_err(|error| complain(&format!("{error:#}")));
    let Finished { exit, interrupted, outbox, .. } = finished;
    drop(outbox);
    // A shell stops its script or loop only if the command died of the Ctrl-C, so die of it too.
    if interrupted && exit == Exit::Signal(libc::SIGINT) {
        let _ = raise(Signal::SIGINT);
    }
    // A job's own failure says more than ours.
    Ok(if written.is_err() && exit == Exit::Code(0) { RUN_FAILURE } else { exit.shell_status() })
}

fn report(finished: &Finished, quiet: bool) {
    let mut job = JobView::of_events(&finished.job);
    let Some(unit) = job.units.as_mut().and_then(Vec::pop) else { return };
    if let Some(error) = &unit.error {
        return complain(error);
    }
    if quiet {
        summary::left_behind(&unit)
            .iter()
            .for_each(|names| xjob_node::warn(crate::text::safe(names)));
    } else {
        let part = if job.expected_units == Some(1) {
            String::new()
        } else {
            format!("{} of ", summary::unit_name(&unit))
        };
        let heading =
            format!("xjob: {part}{}: {}", summary::job_name(&job), summary::state(&unit.outcome));
        let lines = summary::costs(&unit.outcome, std::slice::from_ref(&unit));
        let _ = io::stderr().write_all(summary::render(&heading, &lines).as_bytes());
    }
}
