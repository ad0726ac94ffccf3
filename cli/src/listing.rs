//! The tables of jobs, processes and threads that `ps` and `top` show.

use std::collections::{HashMap, HashSet};

use xjob_aggregator::State;
use xjob_api::{JobView, ProcessView, TaskState, TaskView, UnitView};
use xjob_schemas::{Current, Metric};

use crate::summary;
use crate::table::Table;
use crate::text::{self, bytes, cores, duration, maybe};

/// A chain of forks deeper than this is no longer indented.
const DEEPEST: usize = 20;

pub(crate) fn job_table(jobs: &[JobView]) -> Table {
    let has_owners = jobs.iter().any(|job| job.owner != jobs[0].owner);
    let mut headings = vec![
        "JOB", "STATE", "STARTED", ">WALL", ">CPU", ">CORES", ">MEMORY", ">PEAK", ">PROCS", "NAME",
    ];
    headings.splice(1..1, has_owners.then_some("OWNER"));
    let mut table = Table::new(&headings);
    for JobView { id, name, owner, outcome, tasks, .. } in jobs {
        let (total, now) = (|metric| outcome.usage.totals.get(metric), outcome.now.as_ref());
        let mut cells = vec![
            id.to_string(),
            if outcome.state == State::Submitted {
                summary::state(outcome)
            } else {
                text::word(outcome.state)
            },
            maybe(outcome.started.map(|started| text::moment(started, "%b %d %H:%M"))),
            duration(outcome.started.map(|_| outcome.usage.wall())),
            duration(total(Metric::CPU)),
            cores(now.map_or(outcome.usage.cores(), |now| now.cores)),
            bytes(now.and_then(|now| now.memory_bytes)),
            bytes(total(Metric::PEAK_MEMORY)),
            maybe(now.map_or(total(Metric::PROCESSES), |now| now.live_processes)),
            tasks.as_ref().map_or_else(
                || name.clone(),
                |tasks| format!("{name} ({} of {} tasks done)", tasks.done, tasks.total),
            ),
        ];
        cells.splice(1..1, has_owners.then(|| owner.clone()));
        table.row(cells);
    }
    table
}

/// Each process after its parent, with the indent that shows its depth.
fn tree(unit: &UnitView) -> Vec<(String, &ProcessView)> {
    let listed: HashSet<_> = unit.processes.iter().map(|process| process.id).collect();
    let mut children = HashMap::<_, Vec<_>>::new();
    for process in unit.processes.iter().rev() {
        children
            .entry(process.parent.filter(|parent| listed.contains(parent)))
            .or_default()
            .push(process);
    }
    let mut below = |parent, depth: usize| {
        children.remove(&parent).unwrap_or_default().into_iter().map(move |child| (depth, child))
    };
    let (mut stack, mut order) = (Vec::from_iter(below(None, 0)), Vec::new());
    while let Some((depth, process)) = stack.pop() {
        order.push(("  ".repeat(depth.min(DEEPEST)), process));
        stack.extend(below(Some(process.id), depth + 1));
    }
    order
}

/// Its command line without the program's folder, led by its name if that is not the program's.
fn title(process: &ProcessView) -> String {
    let name = &process.task.name;
    match &process.command {
        Some(words)
            if words.iter().take(2).any(|word| {
                word.rsplit('/').next().is_some_and(|file| file.starts_with(name.as_str()))
            }) =>
        {
            let file = words[0].rsplit('/').next().filter(|_| words[0].starts_with('/'));
            text::command(&[&[file.unwrap_or(&words[0]).to_owned()], &words[1..]].concat())
        }
        Some(words) => format!("[{name}] {}", text::command(words)),
        None => format!("[{name}]"),
    }
}

/// A `+` marks a figure from the last sample of a process that then ran on until it ended.
fn figure(process: &ProcessView, metric: Metric) -> String {
    let value = process.task.values.get(metric);
    let stale = value.is_some()
        && process.task.ended.is_some()
        && !process.complete
        && metric != Metric::CPU
        && !metric.is_perf();
    text::metric(metric, value) + if stale { "+" } else { "" }
}

/// Once all have ended, their wall time takes the place of what only the living have.
pub(crate) fn process_table(unit: &UnitView) -> Table {
    let is_over = unit.processes.iter().all(|process| process.task.ended.is_some());
    let middle: &[_] =
        if is_over { &[">WALL", ">CPU"] } else { &[">CORES", ">CPU", ">RSS", ">PSS"] };
    let mut table = Table::new(
        &[&[">PID", "STATE"], middle, &[">PEAK", ">READ", ">WRITTEN", "COMMAND"]].concat(),
    );
    for (indent, process) in tree(unit) {
        let TaskView { state, values, started, ended, .. } = &process.task;
        let state = match (state, process.exit_code, process.signal) {
            (Some(TaskState::Ended), Some(code), _) => format!("exit {code}"),
            (Some(TaskState::Ended), _, Some(signal)) => text::signal(signal),
            _ => text::word(state),
        };
        let pace = match ended.filter(|_| is_over) {
            Some(ended) => duration(Some(ended - started)),
            None => cores(process.task.cores),
        };
        let first = [process.pid.to_string(), state, pace, duration(values.get(Metric::CPU))];
        let sizes = [Metric::RSS, Metric::PSS, Metric::PEAK_MEMORY, Metric::READ, Metric::WRITTEN];
        let sizes = sizes[if is_over { 2 } else { 0 }..].iter().map(|&it| figure(process, it));
        table.row(first.into_iter().chain(sizes).chain([indent + &title(process)]));
    }
    table
}

pub(crate) fn thread_table(unit: &UnitView) -> Table {
    let mut table = Table::new(&[
        ">PID", ">TID", "STATE", ">CORES", ">CPU", ">USER", ">SYSTEM", ">WAIT", ">READ",
        ">WRITTEN", "NAME",
    ]);
    for (indent, process) in tree(unit) {
        for thread in process.threads.iter().flatten() {
            let TaskView { name, state, values, .. } = &thread.task;
            let first = [
                process.pid.to_string(),
                thread.tid.to_string(),
                text::word(state),
                cores(thread.task.cores),
            ];
            let times = [Metric::CPU, Metric::USER, Metric::SYSTEM, Metric::CPU_WAIT]
                .map(|metric| duration(values.get(metric)));
            let sizes = [Metric::READ, Metric::WRITTEN].map(|metric| bytes(values.get(metric)));
            table.row(
                first.into_iter().chain(times).chain(sizes).chain([format!("{indent}{name}")]),
            );
        }
    }
    table
}

/// The unit's own row first. A perf counter that the unit does not have gets no column.
pub(crate) fn kernel_table(unit: &UnitView) -> Table {
    let totals = &unit.outcome.usage.totals;
    let columns = [
        (">CPU", Metric::CPU),
        (">WAIT", Metric::CPU_WAIT),
        (">MINFLT", Metric::MINOR_FAULTS),
        (">MAJFLT", Metric::MAJOR_FAULTS),
        (">YIELDS", Metric::VOLUNTARY_SWITCHES),
        (">PREEMPTS", Metric::INVOLUNTARY_SWITCHES),
        (">TASK-CLOCK", Metric::TASK_CLOCK),
        (">PAGE-FAULTS", Metric::PAGE_FAULTS),
        (">CYCLES", Metric::CYCLES),
        (">INSTRUCTIONS", Metric::INSTRUCTIONS),
        (">CACHE-MISSES", Metric::CACHE_MISSES),
        (">BRANCH-MISSES", Metric::BRANCH_MISSES),
    ];
    let (headings, metrics): (Vec<_>, Vec<_>) = columns
        .into_iter()
        .filter(|&(_, metric)| !metric.is_perf() || totals.get(metric).is_some())
        .unzip();
    let mut table = Table::new(&[&[">PID"], &headings[..], &["NAME"]].concat());
    let total = |metric| {
        let partial = metric == Metric::CPU_WAIT
            && !unit.reads_endings()
            && totals.get(Metric::THREADS) > totals.get(Metric::LIVE_THREADS).max(Some(1));
        text::metric(metric, totals.get(metric)) + if partial { "+" } else { "" }
    };
    table.row(
        ["all".into()]
            .into_iter()
            .chain(metrics.iter().map(|&metric| total(metric)))
            .chain([String::new()]),
    );
    for (indent, process) in tree(unit) {
        let figures = metrics.iter().map(|&metric| figure(process, metric));
        table.row(
            [process.pid.to_string()]
                .into_iter()
                .chain(figures)
                .chain([indent + &process.task.name]),
        );
    }
    table
}

fn metrics_table(first: &str, names: &[String], last: &str) -> Table {
    Table::new(&Vec::from_iter(
        [first.into()]
            .into_iter()
            .chain(names.iter().map(|name| format!(">{name}")))
            .chain([last.into()]),
    ))
}

fn metrics_row(
    first: String,
    names: &[String],
    find: impl Fn(&str) -> Option<Current>,
    last: String,
) -> Vec<String> {
    [first]
        .into_iter()
        .chain(names.iter().map(|name| maybe(find(name).as_ref().map(text::current))))
        .chain([last])
        .collect()
}

pub(crate) fn job_metrics(jobs: &[JobView], names: &[String]) -> Table {
    let mut table = metrics_table("JOB", names, "NAME");
    jobs.iter().for_each(|job| {
        table.row(metrics_row(job.id.to_string(), names, |name| job.metric(name), job.name.clone()))
    });
    table
}

/// The unit's own row first.
pub(crate) fn process_metrics(unit: &UnitView, names: &[String]) -> Table {
    let mut table = metrics_table(">PID", names, "COMMAND");
    table.row(metrics_row("all".into(), names, |name| unit.metric(name), String::new()));
    for (indent, process) in tree(unit) {
        table.row(metrics_row(
            process.pid.to_string(),
            names,
            |name| unit.metric_of(process, name),
            indent + &title(process),
        ));
    }
    table
}
