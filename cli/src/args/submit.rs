//! The flags of the commands that queue work: `submit`, `spawn` and `update`.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::{Args, value_parser};
use xjob_schemas::{Indices, MILLISECOND, Nanos, SECOND};

use super::{JobArgs, Leftover, Tracker, label};

pub(crate) const MOST_TASKS: u64 = 1_000_000;
/// Of a job's units that start together.
pub(crate) const MOST_NODES: u32 = 1000;
const MOST_RANGES: usize = 1000;
const MOST_AFTER: usize = 10_000;

#[derive(Args)]
pub(crate) struct DemandArgs {
    /// CPUs for each unit [default: 1; a spawned unit shares its job's]
    #[arg(long, short, value_name = "N", value_parser = value_parser!(u32).range(1..=1_000_000))]
    pub cpus: Option<u32>,
    /// Memory for each unit, such as 2G; one that uses more is killed
    #[arg(long, value_name = "SIZE", value_parser = memory, allow_hyphen_values = true)]
    pub mem: Option<i64>,
    /// How long each unit may run, such as 90s, 1h30m or 01:30:00
    #[arg(long, value_name = "LIMIT", value_parser = time_limit, allow_hyphen_values = true)]
    pub time: Option<Nanos>,
    /// How often a unit that fails or is lost is tried again [default: 0]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(0..=1000))]
    pub retries: Option<u32>,
}

#[derive(Args)]
pub(crate) struct SubmitArgs {
    #[command(flatten)]
    pub common: JobArgs,
    #[command(flatten)]
    pub demand: DemandArgs,
    /// Run the command once on each of this many nodes
    #[arg(long, value_name = "N", conflicts_with = "tasks", value_parser = nodes())]
    pub nodes: Option<u32>,
    /// Run it once for each number, in XJOB_TASK: 1-100, 0-99:2 or 1,5,7; %N at the end is --concurrency
    #[arg(long, value_name = "NUMBERS", group = "tasks", value_parser = array, allow_hyphen_values = true)]
    pub array: Option<(Indices, Option<u32>)>,
    /// Run it once for each line of this file, or of stdin for -; the line is XJOB_LINE, and any argument {}
    #[arg(long, value_name = "FILE", group = "tasks")]
    pub each_line: Option<PathBuf>,
    /// How many of its tasks may run at once
    #[arg(long, value_name = "N", requires = "tasks", value_parser = value_parser!(u32).range(1..))]
    pub concurrency: Option<u32>,
    /// Start only when this job has succeeded; can be repeated
    #[arg(long, value_name = "JOB")]
    pub after: Vec<String>,
    /// Start only when this job has failed or was cancelled
    #[arg(long, value_name = "JOB")]
    pub after_failure: Vec<String>,
    /// Start only when this job has ended
    #[arg(long, value_name = "JOB")]
    pub after_any: Vec<String>,
    /// Add to the environment that the job takes from here; can be repeated
    #[arg(long, value_name = "NAME=VALUE", value_parser = variable)]
    pub env: Vec<(String, String)>,
    /// How much of the job's output is kept
    #[arg(long, value_name = "SIZE", default_value = "64MiB", value_parser = log_limit)]
    pub log_limit: u64,
    /// What to do about processes that outlive the command
    #[arg(long, value_enum, default_value = "wait")]
    pub leftover: Leftover,
    /// How to follow processes
    #[arg(long, value_enum, default_value = "auto")]
    pub tracker: Tracker,
    /// Keep perf counters for each process and thread, not only for the job
    #[arg(long)]
    pub process_counters: bool,
    /// Return when the job has ended, with its exit code
    #[arg(long, short)]
    pub wait: bool,
    /// Print what would be submitted, and submit nothing
    #[arg(long)]
    pub dry_run: bool,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
    /// The program and its arguments
    #[arg(value_name = "COMMAND", required = true, trailing_var_arg = true)]
    pub command: Vec<OsString>,
}

#[derive(Args)]
pub(crate) struct SpawnArgs {
    /// [default: inside a job that one]
    pub job: Option<String>,
    /// How many units to add [default: 1, or with --one-per-node one for each node that the job is on]
    #[arg(long, value_name = "N", value_parser = nodes())]
    pub count: Option<u32>,
    /// Start them together, each on another node
    #[arg(long)]
    pub one_per_node: bool,
    #[command(flatten)]
    pub demand: DemandArgs,
    /// The program and its arguments
    #[arg(value_name = "COMMAND", required = true, last = true)]
    pub command: Vec<OsString>,
}

#[derive(Args)]
pub(crate) struct UpdateArgs {
    /// [default: inside a job that one]
    pub job: Option<String>,
    /// A new name
    #[arg(long, value_parser = label)]
    pub name: Option<String>,
    /// Replace its tags with these; can be repeated
    #[arg(long = "tag", value_name = "TAG", value_parser = label)]
    pub tags: Vec<String>,
    #[command(flatten)]
    pub demand: DemandArgs,
    /// How many nodes it runs on
    #[arg(long, value_name = "N", value_parser = nodes())]
    pub nodes: Option<u32>,
    /// How many of its tasks may run at once
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
    pub concurrency: Option<u32>,
}

impl SubmitArgs {
    pub(super) fn problem(&self) -> Option<String> {
        let wants_files = self.common.summary.is_some() || self.common.trace.is_some();
        let problems = [
            (wants_files && !self.wait, "--summary and --trace need --wait"),
            (
                matches!(self.leftover, Leftover::Leave),
                "a submitted job leaves no process behind: --leftover is wait or kill",
            ),
            (
                self.after.len() + self.after_failure.len() + self.after_any.len() > MOST_AFTER,
                "a job can come after at most 10,000 others",
            ),
            (
                self.concurrency.is_some() && matches!(self.array, Some((_, Some(_)))),
                "give --concurrency or %N, not both",
            ),
        ];
        problems
            .into_iter()
            .find_map(|(holds, problem)| holds.then(|| problem.into()))
            .or_else(|| self.common.problem())
    }
}

impl UpdateArgs {
    pub(super) fn problem(&self) -> Option<String> {
        super::run::label_problem(self.name.as_deref(), &self.tags)
    }
}

fn nodes() -> clap::builder::RangedI64ValueParser<u32> {
    value_parser!(u32).range(1..=MOST_NODES.into())
}

fn size(text: &str, least: f64, range: &'static str) -> Result<f64, &'static str> {
    let bytes = xjob_expr::quantity::size(text).ok_or("it is not a size such as 512M or 2GiB")?;
    if (least..=(1_u64 << 50) as f64).contains(&bytes) { Ok(bytes) } else { Err(range) }
}

pub(super) fn memory(text: &str) -> Result<i64, &'static str> {
    size(text, (1 << 20).into(), "it must be from 1MiB to 1PiB; a bare number is bytes")
        .map(|bytes| bytes as i64)
}

fn log_limit(text: &str) -> Result<u64, &'static str> {
    size(text, 0.0, "it must be from 0 to 1PiB").map(|bytes| bytes as u64)
}

fn time_limit(text: &str) -> Result<Nanos, &'static str> {
    let limit = xjob_expr::quantity::duration(text)
        .ok_or("it is not a duration such as 90s, 1h30m or 01:30:00")?;
    if (MILLISECOND..=10 * 365 * 86_400 * SECOND).contains(&limit) {
        Ok(limit)
    } else {
        Err("it must be from 1ms to ten years")
    }
}

fn variable(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) =
        text.split_once('=').filter(|(name, _)| !name.is_empty()).ok_or("it is not NAME=VALUE")?;
    Ok((name.into(), value.into()))
}

fn array(text: &str) -> Result<(Indices, Option<u32>), String> {
    let number = |text: &str| {
        text.trim().parse::<u32>().map_err(|_| {
            format!("{:?} is not a whole number; write such as 1-100, 0-99:2 or 1,5,7", text.trim())
        })
    };
    let (text, limit) =
        text.split_once('%').map_or((text, None), |(text, limit)| (text, Some(limit)));
    let limit = limit.map(number).transpose()?;
    let range = |part: &str| {
        let (part, step) = part.split_once(':').unwrap_or((part, "1"));
        let (first, last) = part.split_once('-').unwrap_or((part, part));
        match (number(first)?, number(last)?, number(step)?) {
            (first, last, _) if first > last => Err(format!("{first}-{last} runs backwards")),
            (.., 0) => Err("a step must be at least 1".into()),
            range => Ok(range),
        }
    };
    let indices = Indices(text.split(',').map(range).collect::<Result<_, String>>()?);
    if limit == Some(0) {
        return Err("at least 1 task must be allowed to run".into());
    } else if indices.count() > MOST_TASKS || indices.0.len() > MOST_RANGES {
        return Err("an array can have at most 1,000,000 tasks, in 1,000 ranges".into());
    }
    let mut seen = std::collections::HashSet::new();
    let mut numbers =
        indices.0.iter().flat_map(|&(first, last, step)| (first..=last).step_by(step as usize));
    match (indices.0.len() > 1).then(|| numbers.find(|&number| !seen.insert(number))).flatten() {
        Some(twice) => Err(format!("it has {twice} twice")),
        None => Ok((indices, limit)),
    }
}
