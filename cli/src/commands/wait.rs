//! `xjob wait` and `xjob status`

use std::io::{self, IsTerminal, Write};
use std::ops::ControlFlow::Continue;

use anyhow::{Result, ensure};
use indicatif::{ProgressBar, ProgressStyle};
use xjob_aggregator::{JobState, Reason, State};
use xjob_api::{JobView, Service, StatusView, TasksView};
use xjob_node::{Outage, now, warn};
use xjob_schemas::{Exit, JobId};

use super::{enclosing_job, select, service};
use crate::args::{StatusArgs, WaitArgs};
use crate::text::{self, safe};
use crate::{RUN_FAILURE, summary};

pub(crate) fn status(mut args: StatusArgs, out: &mut dyn Write) -> Result<()> {
    let service = service()?;
    if args.jobs.is_empty() {
        args.jobs.push(enclosing_job().unwrap_or_else(|| "last".into()));
    }
    for name in args.jobs {
        let status = StatusView::new(&service.find(&[name])?[0]);
        if args.json {
            writeln!(out, "{}", serde_json::to_string(&status)?)?;
            continue;
        }
        writeln!(out, "{}", text::word(status.state))?;
        if let Some(detail) = status.detail.filter(|_| io::stderr().is_terminal()) {
            out.flush()?;
            crate::complain(&detail);
        }
    }
    Ok(())
}

/// Returns the exit code of the first that did not succeed.
pub(crate) fn wait(mut args: WaitArgs, out: &mut dyn Write) -> Result<i32> {
    if args.selection.jobs.is_empty() && args.selection.links.tags.is_empty() {
        args.selection.jobs.push("last".into());
    }
    let (service, jobs) = Outage::ride_any(|| {
        let service = service()?;
        select(&service, &args.selection).map(|jobs| (service, jobs))
    })?;
    wait_for_all(&service, jobs, args.quiet, args.json.then_some(out))
}

pub(super) fn wait_for_all(
    service: &Service,
    mut jobs: Vec<JobState>,
    quiet: bool,
    mut json: Option<&mut dyn Write>,
) -> Result<i32> {
    let (count, own) = (jobs.len(), enclosing_job());
    jobs.retain(|job| Some(job.id.to_string()) != own);
    ensure!(count == 0 || !jobs.is_empty(), "a job cannot wait for itself");
    let mut code = 0;
    for job in jobs {
        let job = if job.status(now()).has_ended() { job } else { follow(service, job.id, quiet)? };
        if let Some(out) = &mut json {
            writeln!(out, "{}", serde_json::to_string(&StatusView::new(&job))?)?;
            out.flush()?;
        }
        if !quiet && job.status(now()).state != State::Done {
            let view = JobView::of_events(&job);
            let detail =
                view.detail.as_ref().map(|detail| format!(": {detail}")).unwrap_or_default();
            crate::complain(&format!(
                "{}: {}{detail}",
                summary::job_name(&view),
                summary::state(&view.outcome)
            ));
        }
        code = if code == 0 { exit_code(&job) } else { code };
    }
    Ok(code)
}

/// One that did not succeed never gives 0.
pub(super) fn exit_code(job: &JobState) -> i32 {
    let status = job.status(now());
    let code = status.exit.map(Exit::shell_status).filter(|&code| code != 0);
    code.unwrap_or(if status.state == State::Done { 0 } else { RUN_FAILURE })
}

/// Until it has ended. An array gets a bar, if standard error is a terminal.
pub(super) fn follow(service: &Service, id: JobId, quiet: bool) -> Result<JobState> {
    let (mut bar, mut warned, draws) = (None, false, !quiet && io::stderr().is_terminal());
    let job = service.wait(id, |job| {
        let reason = job.status(now()).reason;
        let is_stuck =
            matches!(reason, Some(Reason::Unsatisfiable | Reason::Requirements | Reason::Held))
                || (reason == Some(Reason::Nodes) && !service.is_local());
        if is_stuck && !std::mem::replace(&mut warned, true) {
            warn(safe(&format!(
                "job {id} waits: {}",
                StatusView::new(job).detail.unwrap_or_default()
            )));
        }
        if let Some(tasks) = draws.then(|| TasksView::of(job)).flatten() {
            let bar = bar.get_or_insert_with(|| {
                let style =
                    ProgressStyle::with_template("{wide_bar} {pos}/{len} tasks, {msg}, {elapsed}");
                ProgressBar::new(tasks.total).with_style(style.expect("the template is valid"))
            });
            bar.set_position(tasks.done + tasks.failed + tasks.cancelled);
            bar.set_message(format!("{} running, {} failed", tasks.running, tasks.failed));
        }
        Continue(())
    });
    bar.iter().for_each(ProgressBar::finish_and_clear);
    job
}

/// As `run` does at its end.
pub(super) fn summarise(job: &JobState, quiet: bool) {
    let view = JobView::of_events(job);
    let units = view.units.as_deref().unwrap_or_default();
    if quiet {
        return view
            .detail
            .iter()
            .chain(units.iter().rev().flat_map(|unit| &unit.error))
            .take(1)
            .for_each(|cause| crate::complain(cause));
    }
    let mut lines = summary::progress(&view);
    if !units.is_empty() {
        summary::add_costs(&mut lines, &view, units);
        summary::add_pushed(&mut lines, &view.outcome, job);
        if view.outcome.state == State::Failed {
            lines.push(("output", format!("see `xjob logs {}`", job.id)));
        }
    }
    let heading = format!("xjob: {}: {}", summary::job_name(&view), summary::state(&view.outcome));
    let _ = io::stderr().write_all(summary::render(&heading, &lines).as_bytes());
}
