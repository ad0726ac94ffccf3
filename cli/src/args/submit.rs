//! The flags of the commands that queue work: `submit`, `spawn` and `update`.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::{Args, value_parser};
use xjob_api::limits::{MEMORY, MOST_AFTER, MOST_RETRIES, TIME, array, check_labels};
use xjob_schemas::{Indices, Nanos};

use super::wants::{
    ParallelArgs, SpreadArgs, TurnArgs, WantsArgs, cpus, expression, gpus, nodes, priority,
};
use super::{JobArgs, Leftover, Tracker, label};

#[derive(Args)]
pub(crate) struct DemandArgs {
    /// CPUs for each unit [default: 1; a spawned unit shares its job's]
    #[arg(long, short, value_name = "N", value_parser = cpus())]
    pub cpus: Option<u32>,
    /// Memory for each unit, such as 2G; one that uses more is killed
    #[arg(long, value_name = "SIZE", value_parser = memory, allow_hyphen_values = true)]
    pub mem: Option<i64>,
    /// How long each unit may run, such as 90s, 1h30m or 01:30:00
    #[arg(long, value_name = "LIMIT", value_parser = time_limit, allow_hyphen_values = true)]
    pub time: Option<Nanos>,
    /// How often a unit that fails or is lost is tried again [default: 0]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(0..=MOST_RETRIES.into()))]
    pub retries: Option<u32>,
}

#[derive(Args)]
pub(crate) struct SubmitArgs {
    #[command(flatten)]
    pub common: JobArgs,
    #[command(flatten)]
    pub demand: DemandArgs,
    #[command(flatten)]
    pub spread: SpreadArgs,
    #[command(flatten)]
    pub parallel: ParallelArgs,
    #[command(flatten)]
    pub turn: TurnArgs,
    /// Start now or fail now, and connect it to this terminal
    #[arg(long, short, conflicts_with_all = ["tasks", "after", "after_failure", "after_any", "json", "summary", "trace"])]
    pub interactive: bool,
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
    #[arg(value_name = "COMMAND", required_unless_present = "parts", trailing_var_arg = true)]
    pub command: Vec<OsString>,
}

#[derive(Args)]
pub(crate) struct SpawnArgs {
    /// [default: inside a job that one]
    pub job: Option<String>,
    /// How many units to add [default: 1, or with --one-per-node one for each node that the job has]
    #[arg(long, value_name = "N", value_parser = nodes())]
    pub count: Option<u32>,
    /// Start them together, each on another node
    #[arg(long)]
    pub one_per_node: bool,
    #[command(flatten)]
    pub wants: WantsArgs,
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
    /// Jobs with a higher one start first
    #[arg(long, value_name = "N", value_parser = priority(), allow_negative_numbers = true)]
    pub priority: Option<i32>,
    /// GPUs for each unit
    #[arg(long, value_name = "N", value_parser = gpus())]
    pub gpus: Option<u32>,
    /// What a node must meet
    #[arg(long, value_name = "EXPRESSION", value_parser = expression, allow_hyphen_values = true)]
    pub require: Option<String>,
    /// Prefer the nodes where this is highest
    #[arg(long, value_name = "EXPRESSION", value_parser = expression, allow_hyphen_values = true)]
    pub rank: Option<String>,
}

impl SubmitArgs {
    pub(super) fn problem(&self) -> Option<String> {
        let wants_files = self.common.summary.is_some() || self.common.trace.is_some();
        let ParallelArgs { parts, mpi, .. } = &self.parallel;
        let is_parallel = self.spread.is_given() || !parts.is_empty() || mpi.is_some();
        let problems = [
            (
                is_parallel && (self.array.is_some() || self.each_line.is_some()),
                "an array cannot be used with --nodes, --ranks, --part or --mpi",
            ),
            (
                self.command.is_empty() && parts.iter().any(|part| part.command.is_empty()),
                "give a command for the job, or one in each --part",
            ),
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
        check_labels(self.name.as_deref(), &self.tags).err()
    }
}

fn size(text: &str, least: f64, range: &'static str) -> Result<f64, &'static str> {
    let bytes = xjob_expr::quantity::size(text).ok_or("it is not a size such as 512M or 2GiB")?;
    if (least..=*MEMORY.end() as f64).contains(&bytes) { Ok(bytes) } else { Err(range) }
}

pub(super) fn memory(text: &str) -> Result<i64, &'static str> {
    size(text, *MEMORY.start() as f64, "it must be from 1MiB to 1PiB; a bare number is bytes")
        .map(|bytes| bytes as i64)
}

fn log_limit(text: &str) -> Result<u64, &'static str> {
    size(text, 0.0, "it must be from 0 to 1PiB").map(|bytes| bytes as u64)
}

pub(super) fn time_limit(text: &str) -> Result<Nanos, &'static str> {
    let limit = xjob_expr::quantity::duration(text)
        .ok_or("it is not a duration such as 90s, 1h30m or 01:30:00")?;
    if TIME.contains(&limit) { Ok(limit) } else { Err("it must be from 1ms to ten years") }
}

fn variable(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) =
        text.split_once('=').filter(|(name, _)| !name.is_empty()).ok_or("it is not NAME=VALUE")?;
    Ok((name.into(), value.into()))
}
