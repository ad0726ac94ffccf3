//! `xjob ps`

use std::collections::BTreeSet;
use std::io::Write;

use anyhow::{Result, ensure};
use xjob_aggregator::watch::is_built_in;
use xjob_api::{Detail, JobView};

use super::{enclosing_job, print_json, service};
use crate::args::{Level, PsArgs};
use crate::listing::{
    job_metrics, job_table, kernel_table, process_metrics, process_table, thread_table,
};
use crate::summary;
use crate::text::{self, safe};

pub(crate) fn ps(mut args: PsArgs, out: &mut dyn Write) -> Result<()> {
    let service = service()?;
    // In `ps --metrics JOB`, the flag has taken the job.
    if args.job.is_none()
        && let Some(word @ [name]) = args.metrics.as_deref()
        && !is_built_in(name)
        && service.find(word).is_ok_and(|jobs| {
            name == "last"
                || name.len() > 5
                || jobs[0].spec.as_ref().is_some_and(|spec| spec.name == *name)
        })
    {
        args.job = args.metrics.as_mut().and_then(Vec::pop);
    }
    let named =
        args.job.or_else(|| enclosing_job().filter(|_| !args.all && args.links.tags.is_empty()));
    let level = args.level.unwrap_or(if named.is_some() && !args.links.dependents {
        Level::Process
    } else {
        Level::Job
    });
    let keeps_ended = args.all || named.is_some();
    let mut jobs = match named {
        Some(name) => service.find(&[name])?,
        None => service.list(args.all || args.links.dependents, &args.links.tags)?,
    };
    if args.links.dependents {
        service.add_dependents(&mut jobs)?;
        jobs.retain(|job| keeps_ended || !job.status(xjob_node::now()).has_ended());
    }
    let threads = level == Level::Thread;
    let view = |job: &xjob_aggregator::JobState| match level {
        Level::Job if args.metrics.is_none() => service.view(job, Detail::Totals),
        Level::Job => service.view(job, Detail::Live { threads }),
        _ if args.all || job.status(xjob_node::now()).has_ended() => {
            service.view(job, Detail::Whole { threads })
        }
        _ => service.view(job, Detail::Live { threads }),
    };
    let mut jobs = jobs.iter().map(view).collect::<Result<Vec<_>>>()?;
    let metrics = args.metrics.map(|names| metric_names(names, &jobs)).transpose()?;
    if args.json {
        jobs.iter_mut().filter(|_| level == Level::Job).for_each(|job| job.units = None);
        return print_json(out, &jobs);
    }
    // Of a running array, the tasks that have ended are shown only on request.
    for job in jobs
        .iter_mut()
        .filter(|job| job.tasks.is_some() && job.outcome.ended.is_none() && !args.all)
    {
        job.units.iter_mut().for_each(|units| units.retain(|unit| unit.outcome.ended.is_none()));
    }
    if level == Level::Job || jobs.iter().all(|job| job.units.iter().all(Vec::is_empty)) {
        return Ok(metrics
            .map_or_else(|| job_table(&jobs), |names| job_metrics(&jobs, &names))
            .write(out)?);
    }
    let units = jobs.iter().flat_map(|job| job.units.iter().flatten().map(move |unit| (job, unit)));
    for (index, (job, unit)) in units.enumerate() {
        let part = if summary::is_single(job) {
            String::new()
        } else {
            format!(", {}", summary::unit_name(unit))
        };
        let (gap, state, tracking) = (
            if index > 0 { "\n" } else { "" },
            summary::state(&unit.outcome),
            text::word(unit.outcome.tracking),
        );
        writeln!(
            out,
            "{gap}{}{part} on {}: {state}; tracking: {tracking}",
            summary::job_name(job),
            safe(&unit.node)
        )?;
        match (level, &metrics) {
            (Level::Thread, _) => thread_table(unit),
            (Level::Kernel, _) => kernel_table(unit),
            (_, Some(names)) => process_metrics(unit, names),
            _ => process_table(unit),
        }
        .write(out)?;
        if level == Level::Kernel
            && let Some(node) = summary::node(unit)
        {
            writeln!(out, "node: {node}")?;
        }
    }
    Ok(())
}

fn metric_names(names: Vec<String>, jobs: &[JobView]) -> Result<Vec<String>> {
    let pushed: BTreeSet<_> =
        jobs.iter().flat_map(|job| job.outcome.usage.metrics.keys().cloned()).collect();
    for name in &names {
        ensure!(
            jobs.is_empty() || is_built_in(name) || pushed.contains(name),
            "there is no metric {name:?}; see `xjob metric list`"
        );
    }
    Ok(if names.is_empty() {
        ["cpu".into(), "memory".into()].into_iter().chain(pushed).collect()
    } else {
        names
    })
}
