//! `xjob submit`

use std::ffi::OsString;
use std::io::{Read, Write};
use std::ops::ControlFlow::{Break, Continue};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use nix::sys::stat::{Mode, umask};
use serde_json::json;
use xjob_aggregator::Reason;
use xjob_api::limits::{self, MOST_TASKS};
use xjob_api::{Ingredients, RequestView, RunFiles, Service, StatusView, new_job_id, output_share};
use xjob_node::{command_text, program_name, warn};
use xjob_schemas::{
    After, Bytes, Demand, Indices, JobId, JobSubmitted, Launcher, Manner, Part, Recipe, Wants, When,
};

use super::trace::with_progress;
use super::wait::{exit_code, follow, summarise};
use super::{print_json, service};
use crate::args::{DemandArgs, Leftover, PartArgs, SpreadArgs, SubmitArgs};
use crate::text::{self, safe};

const LINES_BYTES: u64 = 256 << 20;
const LINE_BYTES: usize = 64 << 10;

pub(super) fn demand(args: &DemandArgs, default: Demand) -> Demand {
    Demand {
        cpus: args.cpus.unwrap_or(default.cpus),
        memory_bytes: args.mem.or(default.memory_bytes),
        time_limit: args.time.or(default.time_limit),
        retries: args.retries.unwrap_or(default.retries),
    }
}

/// With this process's folder, environment and umask.
pub(super) fn here(
    command: &[OsString],
    part: Part,
    recipe: Recipe,
) -> Result<(Part, Ingredients)> {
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

/// All but their commands.
fn shapes(args: &SubmitArgs, array: Option<&Indices>) -> Result<Vec<Part>> {
    let (demand, wants) = (
        demand(&args.demand, Demand { cpus: 1, ..Demand::default() }),
        args.spread.wants_or(Wants::default()),
    );
    let spread =
        |args: &SpreadArgs| limits::spread(args.nodes, args.ranks).map_err(anyhow::Error::msg);
    let part = |own: &PartArgs| {
        let demand = Demand {
            cpus: own.cpus.unwrap_or(demand.cpus),
            memory_bytes: own.mem.or(demand.memory_bytes),
            ..demand
        };
        let shape = spread(if own.spread.is_given() { &own.spread } else { &args.spread })?;
        Ok(Part { demand, wants: own.spread.wants_or(wants.clone()), ..shape })
    };
    match (array, &args.parallel.parts[..]) {
        (Some(array), _) => {
            Ok(vec![Part { count: array.count() as u32, demand, wants, ..Part::default() }])
        }
        (None, []) => Ok(vec![Part { demand, wants, ..spread(&args.spread)? }]),
        (None, parts) => parts.iter().map(part).collect(),
    }
}

/// With the ingredients of each part.
fn prepare(args: &SubmitArgs) -> Result<(JobSubmitted, Vec<Ingredients>)> {
    let (common, lines) = (&args.common, args.each_line.as_deref().map(read_lines).transpose()?);
    let of_lines = lines.as_ref().map(|lines| Indices(vec![(1, lines.len() as u32, 1)]));
    let (array, concurrency) = args.array.clone().unzip();
    let (array, bytes) = (array.or(of_lines), |text: &String| Bytes(text.clone().into()));
    let shapes = shapes(args, array.as_ref())?;
    let launcher = args.parallel.launcher.iter().flat_map(|words| &words.0).map(bytes).collect();
    let recipe = Recipe {
        array: array.clone(),
        output_bytes: output_share(args.log_limit, &shapes),
        interval: common.interval,
        kill_leftovers: matches!(args.leftover, Leftover::Kill),
        tracker: args.tracker.into(),
        process_counters: args.process_counters,
        rules: common.rules.iter().map(|(_, typed)| typed.clone()).collect(),
        patterns: common.patterns.iter().map(ToString::to_string).collect(),
        pattern_file: common.match_file.clone().map(|path| path.into_os_string().into()),
        statsd: common.statsd.map(|address| address.to_string()),
        launcher: args.parallel.mpi.map(|mpi| Launcher { mpi: mpi.into(), command: launcher }),
        terminal: args.interactive.then(super::attach::terminal).transpose()?,
        ..Recipe::default()
    };
    let (mut parts, mut each) = (Vec::new(), Vec::new());
    for (number, shape) in shapes.into_iter().enumerate() {
        let own = args
            .parallel
            .parts
            .get(number)
            .map(|part| &part.command)
            .filter(|command| !command.is_empty());
        let (part, mut ingredients) = here(own.unwrap_or(&args.command), shape, recipe.clone())?;
        ingredients
            .environment
            .extend(args.env.iter().map(|(name, value)| (bytes(name), bytes(value))));
        parts.push(part);
        each.push(ingredients);
    }
    each[0].lines = lines.unwrap_or_default();
    let manner = Manner {
        priority: args.turn.priority.unwrap_or(0),
        held: args.turn.hold,
        reservation: None,
        interactive: args.interactive,
        keep_going: args.parallel.keep_going,
        level: args.turn.level(),
        expected_wait: None,
    };
    let spec = JobSubmitted {
        name: common.name.clone().unwrap_or_else(|| program_name(&parts[0].command)),
        tags: common.tags.clone(),
        main: parts.remove(0),
        parts,
        array,
        concurrency: args.concurrency.or(concurrency.flatten()),
        manner,
        ..JobSubmitted::default()
    };
    limits::check_submission(&spec).map_err(anyhow::Error::msg)?;
    Ok((spec, each))
}

fn describe(args: &SubmitArgs, spec: &JobSubmitted, out: &mut dyn Write) -> Result<()> {
    if !args.json {
        for Part { command, directory, count, .. } in [&spec.main].into_iter().chain(&spec.parts) {
            let units = text::count((*count).into(), "unit", "units");
            writeln!(
                out,
                "{}",
                safe(&format!("{}: {units} in {directory}: {}", spec.name, text::command(command)))
            )?;
        }
        return Ok(());
    }
    let env: serde_json::Map<_, _> =
        args.env.iter().map(|(name, value)| (name.clone(), value.as_str().into())).collect();
    let mut job = serde_json::to_value(RequestView::new(spec))?;
    let tasks = spec.array.is_some().then_some(spec.main.count);
    let own = [
        ("name", json!(spec.name)),
        ("tags", json!(spec.tags)),
        ("command", json!(spec.main.command)),
        ("env", env.into()),
        ("tasks", json!(tasks)),
    ];
    own.into_iter().for_each(|(name, value)| job[name] = value);
    print_json(out, &[job])
}

/// Returns the exit code.
pub(crate) fn submit(args: SubmitArgs, out: &mut dyn Write) -> Result<i32> {
    let files = RunFiles { summary: args.common.summary.clone(), trace: args.common.trace.clone() };
    files.check()?;
    let ((mut spec, mut each), service) = (prepare(&args)?, service()?);
    for (names, when) in [
        (&args.after, When::Success),
        (&args.after_failure, When::Failure),
        (&args.after_any, When::Any),
    ] {
        spec.after.extend(service.find(names)?.into_iter().map(|job| After { job: job.id, when }));
    }
    if let Some(name) = &args.turn.reservation {
        spec.manner.reservation = Some(service.usable(&service.reservation(name)?)?);
    }
    if args.dry_run {
        return describe(&args, &spec, out).map(|()| 0);
    }
    let Part { demand, wants, .. } = &spec.main;
    let is_plain = demand.cpus == 1
        && demand.memory_bytes.is_none()
        && *wants == Wants::default()
        && spec.manner.level.is_none();
    let may_not_fit =
        !spec.manner.held && (!is_plain || args.spread.is_given() || !spec.parts.is_empty());
    let ingredients = each.remove(0);
    for (part, ingredients) in spec.parts.iter_mut().zip(each) {
        part.recipe = service.store(ingredients)?;
    }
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
        StatusView {
            reason: Some(Reason::Unsatisfiable | Reason::Requirements),
            detail: Some(detail),
            ..
        } => {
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
