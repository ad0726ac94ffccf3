//! `xjob submit`, `xjob spawn` and `xjob update`

use std::ffi::OsString;
use std::io::{Read, Write};
use std::ops::ControlFlow::{Break, Continue};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use nix::sys::stat::{Mode, umask};
use serde_json::json;
use xjob_aggregator::Reason;
use xjob_api::limits::MOST_TASKS;
use xjob_api::{Ingredients, RunFiles, Service, StatusView, new_job_id, output_share};
use xjob_node::{command_text, program_name, warn};
use xjob_schemas::{
    After, Ask, Bytes, Demand, Indices, JobId, JobSubmitted, Part, Recipe, Update, When, seconds,
};

use super::trace::with_progress;
use super::wait::{exit_code, follow, summarise};
use super::{named_job, print_json, service};
use crate::args::{DemandArgs, Leftover, SpawnArgs, SubmitArgs, UpdateArgs};
use crate::text::{self, safe};

const LINES_BYTES: u64 = 256 << 20;
const LINE_BYTES: usize = 64 << 10;

fn demand(args: &DemandArgs, default: Demand) -> Demand {
    Demand {
        cpus: args.cpus.unwrap_or(default.cpus),
        memory_bytes: args.mem.or(default.memory_bytes),
        time_limit: args.time.or(default.time_limit),
        retries: args.retries.unwrap_or(default.retries),
    }
}

/// With this process's folder, environment and umask.
fn here(command: &[OsString], part: Part, recipe: Recipe) -> Result<(Part, Ingredients)> {
    let directory = std::env::current_dir().context("cannot tell which folder this is")?;
    let part = Part {
        command: command_text(command),
        directory: directory.to_string_lossy().into(),
        ..part
    };
    let mask = umask(Mode::empty());
    umask(mask);
    let recipe = Recipe {
        command: command.iter().cloned().map(Bytes::from).collect(),
        directory: directory.into_os_string().into(),
        umask: mask.bits(),
        limits: xjob_node::soft_limits(),
        ..recipe
    };
    let environment =
        std::env::vars_os().map(|(name, value)| (name.into(), value.into())).collect();
    Ok((part, Ingredients { recipe, environment, lines: Vec::new() }))
}

/// Those that are not blank, as they are.
fn read_lines(path: &Path) -> Result<Vec<Bytes>> {
    let mut bytes = Vec::new();
    let file = std::fs::File::open(if path == "-" { Path::new("/dev/stdin") } else { path });
    file.and_then(|file| file.take(LINES_BYTES + 1).read_to_end(&mut bytes))
        .with_context(|| format!("cannot read {path:?}"))?;
    ensure!(bytes.len() as u64 <= LINES_BYTES, "{path:?} is larger than 256 MiB");
    ensure!(
        !bytes.contains(&0),
        "{path:?} has NUL bytes, which no argument can hold; if it is UTF-16, save it as UTF-8"
    );
    let lines = bytes
        .strip_prefix("\u{feff}".as_bytes())
        .unwrap_or(&bytes)
        .split(|byte| b"\r\n".contains(byte));
    let lines: Vec<_> = lines
        .filter(|line| !line.trim_ascii().is_empty())
        .take(MOST_TASKS as usize + 1)
        .map(|line| Bytes(line.into()))
        .collect();
    ensure!(!lines.is_empty(), "{path:?} has no lines");
    ensure!(lines.len() as u64 <= MOST_TASKS, "{path:?} has more than 1,000,000 lines");
    ensure!(
        lines.iter().all(|line| line.0.len() <= LINE_BYTES),
        "{path:?} has a line longer than 64 KiB"
    );
    Ok(lines)
}

fn prepare(args: &SubmitArgs) -> Result<(JobSubmitted, Ingredients)> {
    let (common, lines) = (&args.common, args.each_line.as_deref().map(read_lines).transpose()?);
    let of_lines = lines.as_ref().map(|lines| Indices(vec![(1, lines.len() as u32, 1)]));
    let (array, concurrency) = args.array.clone().unzip();
    let (array, demand) =
        (array.or(of_lines), demand(&args.demand, Demand { cpus: 1, ..Demand::default() }));
    let count =
        array.as_ref().map_or(args.ranks.or(args.nodes).unwrap_or(1), |array| array.count() as u32);
    let shape = Part {
        count,
        one_per_node: array.is_none(),
        per_node: args.ranks.map(|ranks| ranks.div_ceil(args.nodes.unwrap_or(1))),
        demand,
        ..Part::default()
    };
    let recipe = Recipe {
        array: array.clone(),
        output_bytes: output_share(args.log_limit, &shape),
        interval: common.interval,
        kill_leftovers: matches!(args.leftover, Leftover::Kill),
        tracker: args.tracker.into(),
        process_counters: args.process_counters,
        rules: common.rules.iter().map(|(_, typed)| typed.clone()).collect(),
        patterns: common.patterns.iter().map(ToString::to_string).collect(),
        pattern_file: common.match_file.clone().map(|path| path.into_os_string().into()),
        statsd: common.statsd.map(|address| address.to_string()),
        launcher: args.mpi.map(|mpi| xjob_schemas::Launcher {
            mpi: mpi.into(),
            command: args
                .launcher
                .iter()
                .flat_map(|words| &words.0)
                .map(|word| Bytes(word.clone().into()))
                .collect(),
        }),
        terminal: args.interactive.then(super::attach::terminal).transpose()?,
        ..Recipe::default()
    };
    let (part, mut ingredients) = here(&args.command, shape, recipe)?;
    let bytes = |text: &String| Bytes(text.clone().into());
    ingredients
        .environment
        .extend(args.env.iter().map(|(name, value)| (bytes(name), bytes(value))));
    ingredients.lines = lines.unwrap_or_default();

    let spec = JobSubmitted {
        name: common.name.clone().unwrap_or_else(|| program_name(&part.command)),
        owner: String::new(),
        tags: common.tags.clone(),
        main: part,
        array,
        concurrency: args.concurrency.or(concurrency.flatten()),
        manner: xjob_schemas::Manner { interactive: args.interactive, ..Default::default() },
        ..JobSubmitted::default()
    };
    Ok((spec, ingredients))
}

fn describe(args: &SubmitArgs, spec: &JobSubmitted, out: &mut dyn Write) -> Result<()> {
    let Part { command, directory, count, demand, .. } = &spec.main;
    if !args.json {
        let units = text::count((*count).into(), "unit", "units");
        return Ok(writeln!(
            out,
            "{}",
            safe(&format!("{}: {units} in {directory}: {}", spec.name, text::command(command)))
        )?);
    }
    let env: serde_json::Map<_, _> =
        args.env.iter().map(|(name, value)| (name.clone(), value.as_str().into())).collect();
    let job = json!({
        "name": spec.name, "tags": spec.tags, "command": command, "directory": directory, "env": env,
        "nodes": args.nodes.unwrap_or(1), "tasks": spec.array.is_some().then_some(count), "concurrency": spec.concurrency,
        "cpus": demand.cpus, "memory_bytes": demand.memory_bytes, "time_limit_s": demand.time_limit.map(seconds),
        "retries": demand.retries, "after": spec.after,
    });
    print_json(out, &[job])
}

/// Returns the exit code.
pub(crate) fn submit(args: SubmitArgs, out: &mut dyn Write) -> Result<i32> {
    let files = RunFiles { summary: args.common.summary.clone(), trace: args.common.trace.clone() };
    files.check()?;
    let ((mut spec, ingredients), service) = (prepare(&args)?, service()?);
    for (names, when) in [
        (&args.after, When::Success),
        (&args.after_failure, When::Failure),
        (&args.after_any, When::Any),
    ] {
        spec.after.extend(service.find(names)?.into_iter().map(|job| After { job: job.id, when }));
    }
    if args.dry_run {
        return describe(&args, &spec, out).map(|()| 0);
    }
    let may_not_fit = spec.main.demand.cpus > 1
        || spec.main.demand.memory_bytes.is_some()
        || args.nodes > Some(1);
    let id = new_job_id();
    if args.interactive {
        return super::attach::submit_and_attach(
            &service,
            id,
            spec,
            ingredients,
            args.common.quiet,
        );
    }
    service.submit(id, spec, ingredients)?;
    if args.json { writeln!(out, "{}", json!({"id": id})) } else { writeln!(out, "{id}") }?;
    out.flush()?;
    if !args.wait {
        may_not_fit.then(|| warn_if_too_large(&service, id));
        return Ok(0);
    }
    let job = follow(&service, id, args.common.quiet)?;
    summarise(&job, args.common.quiet);
    with_progress(|progress| files.write_from(&service, &job, progress))?;
    Ok(exit_code(&job))
}

/// If a manager says so at once.
fn warn_if_too_large(service: &Service, id: JobId) {
    let began = std::time::Instant::now();
    let _ = service.wait(id, |job| match StatusView::new(job) {
        StatusView { reason: Some(Reason::Unsatisfiable), detail: Some(detail), .. } => {
            warn(detail);
            Break(())
        }
        StatusView { reason: Some(Reason::Manager), .. } if began.elapsed().as_millis() < 500 => {
            Continue(())
        }
        // On a first use, the local agent has yet to say what the machine has.
        StatusView { reason: Some(Reason::Nodes), .. }
            if service.is_local() && began.elapsed().as_millis() < 500 =>
        {
            Continue(())
        }
        _ => Break(()),
    });
}

pub(crate) fn spawn(args: SpawnArgs) -> Result<()> {
    let service = service()?;
    let job = named_job(&service, args.job)?;
    let (part, recipe) = service.offshoot(&job, args.one_per_node)?;
    let part = Part {
        count: args.count.unwrap_or(part.count),
        demand: demand(&args.demand, part.demand),
        ..part
    };
    let (part, ingredients) = here(&args.command, part, recipe)?;
    service.spawn(&job, part, ingredients)?;
    // Its job may be holding what they wait for, and waiting for them.
    let began = std::time::Instant::now();
    let job = service.wait(job.id, |job| {
        let is_open = job
            .plan
            .as_ref()
            .is_some_and(|plan| !plan.pending.is_empty() && plan.obstacle.is_none());
        if is_open && began.elapsed().as_millis() < 500 { Continue(()) } else { Break(()) }
    })?;
    let obstacle = job.plan.filter(|plan| !plan.pending.is_empty()).and_then(|plan| plan.obstacle);
    obstacle.into_iter().for_each(|(_, detail)| warn(format_args!("the new units wait: {detail}")));
    Ok(())
}

pub(crate) fn update(args: UpdateArgs) -> Result<()> {
    let DemandArgs { cpus, mem: memory_bytes, time: time_limit, retries } = args.demand;
    let (name, nodes, concurrency, tags) =
        (args.name, args.nodes, args.concurrency, Some(args.tags).filter(|tags| !tags.is_empty()));
    let update = Update {
        name,
        tags,
        nodes,
        cpus,
        memory_bytes,
        time_limit,
        retries,
        concurrency,
        ..Update::default()
    };
    ensure!(update != Update::default(), "say what is to change, such as --cpus 4");
    let service = service()?;
    service.steer(&[named_job(&service, args.job)?], &Ask::Update(update))?.remove(0)
}
