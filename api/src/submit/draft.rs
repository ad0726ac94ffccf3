//! Makes a job of a spec, or says what is wrong with it. Nothing is read or stored.

use std::ffi::OsString;

use anyhow::Result;
use xjob_aggregator::watch::MOST_RULES;
use xjob_expr::Rule;
use xjob_languages::{LevelSpec, PartSpec, Spec};
use xjob_node::program_name;
use xjob_schemas::{
    BatchRequest, Demand, Indices, JobSubmitted, Launcher, Manner, Mpi, Part, Recipe, SECOND,
    ServiceLevel, Wants, nanos,
};
use xjob_store::Error;

use super::origin::bytes;
use super::{Ingredients, Origin};
use crate::limits::{self, require, valid};
use crate::staging;

const LOG_BYTES: u64 = 64 << 20;
/// However many units a job has, each may keep this much output.
const LEAST_OUTPUT_BYTES: u64 = 4 << 10;
const ULIMITS: [&str; 7] = ["as", "core", "cpu", "data", "fsize", "nofile", "stack"];

pub struct Draft {
    pub job: JobSubmitted,
    /// For each part.
    pub(super) each: Vec<Ingredients>,
}

fn refused(cause: String) -> Error {
    Error::refused(400, cause)
}

/// Each attempt's part of the output that a job may keep.
fn output_share(log_limit: u64, parts: &[Part]) -> u64 {
    let attempts =
        parts.iter().map(|part| u64::from(part.count) * (u64::from(part.demand.retries) + 1));
    let share = log_limit / attempts.sum::<u64>().max(1);
    share.max(LEAST_OUTPUT_BYTES).min(log_limit)
}

fn level(level: &LevelSpec) -> ServiceLevel {
    let usual = limits::service_level(level.condition.clone());
    let signal = |name: &str| xjob_expr::signal(name).unwrap_or(0);
    ServiceLevel {
        otherwise: level.otherwise.unwrap_or(usual.otherwise),
        patience: level.patience_s.map_or(usual.patience, nanos),
        signal: level.signal.as_deref().map_or(usual.signal, signal),
        grace: level.grace_s.map_or(usual.grace, nanos),
        cool_down: level.cool_down_s.map_or(usual.cool_down, nanos),
        ..usual
    }
}

/// Another batch system allocates its nodes, and it is one unit there.
fn is_allocated(spec: &Spec) -> bool {
    spec.once == Some(true) && spec.clusters.as_ref().is_some_and(|names| !names.is_empty())
}

/// All but its command.
fn shape(spec: &Spec, own: &PartSpec) -> Result<Part> {
    let (nodes, ranks) = match own.nodes.or(own.ranks) {
        _ if is_allocated(spec) => (None, None),
        Some(_) => (own.nodes, own.ranks),
        None => (spec.nodes, spec.ranks),
    };
    let demand = Demand {
        cpus: own.cpus.or(spec.cpus).unwrap_or(1),
        memory_bytes: own.memory_bytes.or(spec.memory_bytes),
        time_limit: spec.time_limit_s.map(nanos),
        retries: spec.retries.unwrap_or(0),
    };
    let (resources, inputs) =
        (own.resources.as_ref().or(spec.resources.as_ref()), own.inputs.as_ref());
    let inputs = inputs.or(spec.inputs.as_ref()).into_iter().flatten();
    // No pilot can stand in for what only the batch system understands.
    let is_native = spec.dialect.is_some()
        || is_allocated(spec)
        || spec.queue.is_some()
        || spec.account.is_some()
        || spec.batch_flags.as_ref().is_some_and(|flags| !flags.is_empty());
    let wants = Wants {
        gpus: own.gpus.or(spec.gpus).unwrap_or(0),
        resources: limits::lower_case(resources.cloned().unwrap_or_default()),
        require: own.require.clone().or(spec.require.clone()),
        rank: own.rank.clone().or(spec.rank.clone()),
        inputs: inputs.map(|path| limits::input_path(path)).collect(),
        clusters: spec.clusters.clone().unwrap_or_default(),
        own_batch_job: spec.own_batch_job.unwrap_or(is_native),
    };
    Ok(Part { demand, wants, ..limits::spread(nodes, ranks).map_err(refused)? })
}

/// How it is to be watched.
fn watching(spec: &Spec, origin: &Origin) -> Result<Recipe> {
    let (rules, patterns) =
        (spec.rules.clone().unwrap_or_default(), spec.patterns.clone().unwrap_or_default());
    let interval = spec.interval_s.map_or(SECOND, nanos);
    valid(require(limits::INTERVAL.contains(&interval), "the interval must be from 10ms to 1h"))?;
    valid(require(
        rules.len() <= MOST_RULES && patterns.len() <= MOST_RULES,
        &format!("a job can have at most {MOST_RULES} rules, and as many patterns"),
    ))?;
    for rule in &rules {
        rule.parse::<Rule>().map_err(|error| refused(error.to_string()))?;
    }
    valid(patterns.iter().try_for_each(|text| limits::pattern(text).map(drop)))?;
    if let Some(address) = &spec.statsd {
        valid(require(origin.folder.is_some(), "statsd cannot be given over HTTP"))?;
        let is_address = address.parse::<std::net::SocketAddr>().is_ok();
        valid(require(is_address, "statsd is not an address such as 127.0.0.1:8125"))?;
    }
    Ok(Recipe {
        interval,
        kill_leftovers: spec.kill_leftovers == Some(true),
        tracker: spec.tracker.unwrap_or_default(),
        process_counters: spec.process_counters == Some(true),
        rules,
        patterns,
        pattern_file: spec.pattern_file.as_deref().map(bytes).transpose()?,
        statsd: spec.statsd.clone(),
        ..Recipe::default()
    })
}

fn launcher(spec: &Spec, parts: &[Part]) -> Result<Option<Launcher>> {
    valid(require(spec.launcher.is_none() || spec.mpi.is_some(), "launcher needs mpi"))?;
    let command = spec.launcher.iter().flatten().map(|word| bytes(word)).collect::<Result<_>>()?;
    if spec.once != Some(true) {
        return Ok(spec.mpi.map(|mpi| Launcher { mpi, command }));
    }
    valid(require(spec.mpi.is_none() && parts.len() == 1, "once excludes mpi and parts"))?;
    // A user's own launcher runs once and gets the hosts, and this one only runs the command.
    let command = vec![bytes("env")?];
    Ok((spec.array.is_none() && parts[0].count > 1)
        .then_some(Launcher { mpi: Mpi::Plain, command }))
}

fn batch(spec: &Spec) -> Result<BatchRequest> {
    let request = BatchRequest {
        queue: spec.queue.clone(),
        account: spec.account.clone(),
        flags: spec.batch_flags.clone().unwrap_or_default(),
        dialect: spec.dialect,
        nodes: spec.nodes.filter(|_| is_allocated(spec)),
        tasks: spec.ranks.filter(|_| is_allocated(spec)),
    };
    valid(limits::check_batch(&request))?;
    Ok(request)
}

/// With how many may run at once, if the array's text says so.
fn tasks(spec: &Spec, origin: &Origin) -> Result<(Option<Indices>, Option<u32>)> {
    let is_parallel = (spec.nodes.or(spec.ranks).is_some() && !is_allocated(spec))
        || spec.parts.as_ref().is_some_and(|parts| !parts.is_empty())
        || spec.mpi.is_some();
    let lines = origin.lines.as_ref().map(Vec::len).or(spec.lines.as_ref().map(Vec::len));
    let shapes = [is_parallel, spec.array.is_some(), lines.is_some()];
    valid(require(
        shapes.into_iter().filter(|&given| given).count() < 2,
        "array, lines, and the fields of a parallel job exclude each other",
    ))?;
    valid(require(lines != Some(0), "lines is empty"))?;
    let is_short = |line: &String| line.len() <= limits::LINE_BYTES;
    valid(require(
        spec.lines.iter().flatten().all(is_short),
        "lines has a line longer than 64 KiB",
    ))?;
    let array = spec.array.as_deref().map(limits::array).transpose();
    let (array, concurrency) = array.map_err(|cause| refused(format!("array: {cause}")))?.unzip();
    let of_lines = lines.map(|lines| Indices(vec![(1, lines as u32, 1)]));
    Ok((array.or(of_lines), concurrency.flatten()))
}

impl Draft {
    /// It comes after nothing, is in no reservation and has nothing staged.
    pub fn new(spec: &Spec, origin: &Origin) -> Result<Self> {
        let (array, concurrency) = tasks(spec, origin)?;
        let whole = [PartSpec::default()];
        let forms = spec.parts.as_deref().filter(|parts| !parts.is_empty()).unwrap_or(&whole);
        valid(require(forms.len() <= xjob_schemas::MOST_PARTS, "a job can have at most 16 parts"))?;
        let mut parts = forms.iter().map(|own| shape(spec, own)).collect::<Result<Vec<_>>>()?;
        let (launcher, interactive) = (launcher(spec, &parts)?, spec.interactive == Some(true));
        if let Some(array) = &array {
            (parts[0].count, parts[0].one_per_node) = (array.count() as u32, false);
        }
        valid(require(
            !interactive || origin.folder.is_some(),
            "an interactive job cannot be submitted over HTTP",
        ))?;
        let limits = spec.ulimits.clone().unwrap_or_default();
        valid(require(
            limits.keys().all(|name| ULIMITS.contains(&name.as_str())),
            &format!("the names of ulimits are {}", ULIMITS.join(", ")),
        ))?;
        let recipe = Recipe {
            array: array.clone(),
            output_bytes: output_share(spec.log_limit_bytes.unwrap_or(LOG_BYTES), &parts),
            launcher,
            limits,
            terminal: origin.terminal.clone().filter(|_| interactive),
            batch: batch(spec)?,
            ..watching(spec, origin)?
        };
        let words = |command: &Vec<String>| command.iter().map(OsString::from).collect::<Vec<_>>();
        let (command, mut each) =
            (origin.command.clone().unwrap_or_else(|| words(&spec.command)), Vec::new());
        for (part, own) in parts.iter_mut().zip(forms) {
            let command = own.command.as_ref().map_or_else(|| command.clone(), words);
            let directory = own.directory.as_deref().or(spec.directory.as_deref());
            let variables = spec.env.iter().chain(&own.env).flatten();
            let mut ingredients =
                origin.fill(&command, directory, variables, part, recipe.clone())?;
            if directory.is_none() && staging::has_scratch(spec) {
                (part.directory, ingredients.recipe.directory) = Default::default();
            }
            each.push(ingredients);
        }
        each[0].lines = match &origin.lines {
            Some(lines) => lines.clone(),
            None => spec.lines.iter().flatten().map(|line| bytes(line)).collect::<Result<_>>()?,
        };
        let manner = Manner {
            priority: spec.priority.unwrap_or(0),
            held: spec.hold == Some(true),
            reservation: None,
            interactive,
            keep_going: spec.keep_going == Some(true),
            level: spec.service_level.as_ref().map(level),
            expected_wait: spec.expected_wait_s.map(nanos),
        };
        let main = parts.remove(0);
        let job = JobSubmitted {
            name: spec.name.clone().unwrap_or_else(|| program_name(&main.command)),
            tags: spec.tags.clone().unwrap_or_default(),
            concurrency: spec.concurrency.or(concurrency),
            array,
            main,
            parts,
            manner,
            ..JobSubmitted::default()
        };
        valid(limits::check_submission(&job))?;
        Ok(Self { job, each })
    }
}
