//! `xjob show`

use std::io::Write;

use anyhow::Result;
use xjob_aggregator::State;
use xjob_api::{Detail, JobView, UnitView};
use xjob_schemas::{Metric, nanos};

use super::{one_job, print_json, service};
use crate::args::ShowArgs;
use crate::summary;
use crate::table::Table;
use crate::text::{self, bytes, duration, maybe};

const FAILURES_SHOWN: usize = 20;

pub(crate) fn show(args: ShowArgs, out: &mut dyn Write) -> Result<()> {
    let service = service()?;
    let job = one_job(&service, args.job)?;
    if args.json {
        return print_json(out, &service.view(&job, Detail::Whole { threads: false })?);
    }
    let has_failed_tasks =
        job.retired.is_some() && job.plan.as_ref().is_some_and(|plan| !plan.failed.is_empty());
    let job = if has_failed_tasks { service.by_id(job.id)? } else { job };
    let (job, state) = (service.view(&job, Detail::Live { threads: false })?, job);
    let (outcome, units) = (&job.outcome, job.units.as_deref().unwrap_or_default());
    let mut lines = vec![("command", text::command(&job.command))];
    let node = if let [unit] = units { format!(" on {}", unit.node) } else { String::new() };
    let directory = job.request.as_ref().map(|request| request.directory.clone());
    let directory = directory.or_else(|| units.first()?.directory.clone());
    lines.extend(directory.map(|directory| ("directory", directory)));
    let moment = |time| text::moment(time, "%F %T");
    lines.extend(
        job.submitted.map(|time| ("submitted", format!("{} by {}", moment(time), job.owner))),
    );
    let by = if job.submitted.is_some() { String::new() } else { format!(" by {}", job.owner) };
    lines.extend(outcome.started.map(|time| ("started", format!("{}{by}{node}", moment(time)))));
    lines.extend(request(&job));
    lines.extend((!job.tags.is_empty()).then(|| ("tags", job.tags.join(", "))));
    if job.expected_units != Some(1) && job.submitted.is_none() {
        lines.push((
            "units",
            format!(
                "{}{}",
                units.len(),
                job.expected_units.map(|all| format!(" of {all}")).unwrap_or_default()
            ),
        ));
    }
    lines.extend(summary::progress(&job));
    if !units.is_empty() {
        summary::add_costs(&mut lines, &job, units);
    }
    summary::add_imbalance(&mut lines, &job);
    summary::add_pushed(&mut lines, outcome, &state);
    out.write_all(
        summary::render(
            &format!("{}: {}", summary::job_name(&job), summary::state(outcome)),
            &lines,
        )
        .as_bytes(),
    )?;

    // An array lists only the tasks that are running, and the last of those that did not succeed.
    let mut listed: Vec<_> = units.iter().collect();
    if job.tasks.is_some() {
        listed.retain(|unit| unit.outcome.state != State::Done);
        let surplus = listed
            .iter()
            .filter(|unit| unit.outcome.ended.is_some())
            .count()
            .saturating_sub(FAILURES_SHOWN);
        listed.extract_if(.., |unit| unit.outcome.ended.is_some()).take(surplus).for_each(drop);
    }
    if units.is_empty() {
        return Ok(());
    } else if units.len() > 1 && !listed.is_empty() {
        writeln!(out)?;
        unit_table(&listed, job.tasks.is_some()).write(out)?;
    }
    let sampled_peaks = !units.iter().all(UnitView::reads_endings);
    let mut programs = Table::new(&[">CPU", ">PROCESSES", ">LARGEST", "PROGRAM"]);
    for program in &outcome.programs {
        programs.row([
            duration(Some(program.cpu)),
            program.processes.to_string(),
            bytes(program.peak_memory_bytes)
                + if sampled_peaks && program.peak_memory_bytes.is_some() { "+" } else { "" },
            program.name.clone(),
        ]);
    }
    writeln!(out)?;
    Ok(programs.write(out)?)
}

fn request(job: &JobView) -> summary::Lines {
    let Some(request) = &job.request else { return Vec::new() };
    let parts = [
        (request.nodes > 1).then(|| format!("{} nodes", request.nodes)),
        (request.ranks > request.nodes).then(|| format!("{} ranks", request.ranks)),
        (request.parts > 1).then(|| format!("in {} parts", request.parts)),
        Some(text::count(request.cpus.into(), "CPU", "CPUs")),
        (request.gpus > 0).then(|| text::count(request.gpus.into(), "GPU", "GPUs")),
        (request.priority != 0).then(|| format!("priority {}", request.priority)),
        request.reservation.map(|id| format!("in reservation {id}")),
        request.interactive.then(|| "interactive".into()),
        request.memory_bytes.map(|size| bytes(Some(size))),
        request.time_limit_s.map(|limit| duration(Some(nanos(limit)))),
        (request.retries > 0).then(|| text::count(request.retries.into(), "retry", "retries")),
        request.concurrency.map(|most| format!("{most} at once")),
    ];
    let after: Vec<_> = request
        .after
        .iter()
        .map(|after| format!("{} ({})", after.job, text::word(after.when)))
        .collect();
    let mut lines = vec![("request", parts.into_iter().flatten().collect::<Vec<_>>().join(", "))];
    let expressions =
        [("require", &request.require), ("rank", &request.rank), ("while", &request.condition)];
    lines.extend(expressions.into_iter().filter_map(|(name, text)| Some((name, text.clone()?))));
    lines.extend(job.batch.iter().map(|batch| {
        let id = batch.id.as_ref().map(|id| format!("job {id} ")).unwrap_or_default();
        ("batch", format!("{id}on {}: {}", batch.cluster, batch.state))
    }));
    lines.extend((!after.is_empty()).then(|| ("after", after.join(", "))));
    lines
}

fn unit_table(units: &[&UnitView], is_array: bool) -> Table {
    let mut table = Table::new(&[
        ">UNIT",
        if is_array { ">TASK" } else { ">RANK" },
        ">ATTEMPT",
        "NODE",
        "STATE",
        ">WALL",
        ">CPU",
        ">PEAK",
        ">PROCESSES",
    ]);
    for UnitView { unit, rank, task, step, attempt, node, outcome, .. } in units {
        let total = |metric| outcome.usage.totals.get(metric);
        table.row([
            unit.to_string(),
            match step {
                Some(step) => format!("{} in step {step}", maybe(task.or(*rank))),
                None => maybe(task.or(*rank)),
            },
            attempt.to_string(),
            node.clone(),
            summary::state(outcome),
            duration(Some(outcome.usage.wall())),
            duration(total(Metric::CPU)),
            bytes(total(Metric::PEAK_MEMORY)),
            maybe(total(Metric::PROCESSES)),
        ]);
    }
    table
}
