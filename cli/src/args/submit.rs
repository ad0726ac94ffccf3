//! The flags of the commands that queue work: `submit`, `spawn` and `update`.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::anyhow;
use clap::{Args, Parser, value_parser};
use xjob_api::limits::{MEMORY, MOST_AFTER, MOST_RETRIES, TIME, array, check_labels};
use xjob_schemas::Nanos;

use super::files::{DrivenArgs, FilesArgs, Language, Written};
use super::wants::{
    ParallelArgs, SpreadArgs, TurnArgs, WantsArgs, cpus, expression, gpus, nodes, priority,
};
use super::{Cli, Command, JobArgs, Leftover, Tracker, label};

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
    #[command(flatten)]
    pub files: FilesArgs,
    #[command(flatten)]
    pub driven: DrivenArgs,
    /// Start now or fail now, and connect it to this terminal
    #[arg(long, short, conflicts_with_all = ["tasks", "after", "after_failure", "after_any", "json", "summary", "trace"])]
    pub interactive: bool,
    /// Run it once for each number, in XJOB_TASK: 1-100, 0-99:2 or 1,5,7; %N at the end is --concurrency
    #[arg(long, value_name = "NUMBERS", group = "tasks", value_parser = numbers, allow_hyphen_values = true)]
    pub array: Option<String>,
    /// Run it once for each line of this file, or of stdin for -; the line is XJOB_LINE, and any argument {}
    #[arg(long, value_name = "FILE", group = "tasks")]
    pub each_line: Option<PathBuf>,
    /// How many of its tasks may run at once
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..))]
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
    /// How much of the job's output is kept [default: 64MiB]
    #[arg(long, value_name = "SIZE", value_parser = log_limit)]
    pub log_limit: Option<u64>,
    /// What to do about processes that outlive the command [default: wait]
    #[arg(long, value_enum)]
    pub leftover: Option<Leftover>,
    /// How to follow processes [default: auto]
    #[arg(long, value_enum)]
    pub tracker: Option<Tracker>,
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
    /// With --dry-run, print it as a job file
    #[arg(
        long = "as",
        value_name = "LANGUAGE",
        value_enum,
        requires = "dry_run",
        conflicts_with = "json"
    )]
    pub write_as: Option<Written>,
    /// Read the job file as this [default: by its content]
    #[arg(long, value_enum)]
    pub language: Option<Language>,
    /// A job file, or after -- a program; and its arguments
    #[arg(value_name = "FILE|COMMAND", trailing_var_arg = true)]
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
    /// Where its command starts among this process's arguments.
    fn start(&self) -> usize {
        std::env::args_os().len() - self.command.len()
    }

    /// What may be a job file. A word after `--` never is.
    pub(crate) fn file(&self) -> Option<&Path> {
        let is_command = std::env::args_os().nth(self.start() - 1).is_some_and(|word| word == "--");
        self.command.first().filter(|_| !is_command).map(Path::new)
    }

    /// With the flags that follow the job file too. Its command is then the job's further arguments.
    pub(crate) fn without_file(&self) -> anyhow::Result<Self> {
        let mut words: Vec<_> = std::env::args_os().collect();
        words.remove(self.start());
        let parsed =
            Cli::try_parse_from(words).map_err(|error| anyhow!(super::one_line(&error)))?;
        let Command::Submit(args) = parsed.command else { unreachable!("it was that before") };
        args.clash().map_or(Ok(*args), |problem| Err(anyhow!(problem)))
    }

    pub(super) fn problem(&self) -> Option<String> {
        let parts = &self.parallel.parts;
        let has_none = parts.is_empty() || parts.iter().any(|part| part.command.is_empty());
        let is_array = self.array.is_some() || self.each_line.is_some();
        match self.file() {
            _ if self.command.is_empty() && has_none => {
                Some("give a job file, a command after --, or one in each --part".into())
            }
            // More flags may follow it.
            Some(path) if path.is_file() => None,
            _ if self.concurrency.is_some() && !is_array => {
                Some("--concurrency needs --array or --each-line".into())
            }
            _ => self.clash(),
        }
    }

    pub(crate) fn clash(&self) -> Option<String> {
        let wants_files = self.common.summary.is_some() || self.common.trace.is_some();
        let ParallelArgs { parts, mpi, .. } = &self.parallel;
        let is_parallel = self.spread.is_given() || !parts.is_empty() || mpi.is_some();
        let problems = [
            (
                is_parallel && (self.array.is_some() || self.each_line.is_some()),
                "an array cannot be used with --nodes, --ranks, --part or --mpi",
            ),
            (wants_files && !self.wait, "--summary and --trace need --wait"),
            (
                matches!(self.leftover, Some(Leftover::Leave)),
                "a submitted job leaves no process behind: --leftover is wait or kill",
            ),
            (
                self.after.len() + self.after_failure.len() + self.after_any.len() > MOST_AFTER,
                "a job can come after at most 10,000 others",
            ),
            (
                self.concurrency.is_some()
                    && self.array.as_ref().is_some_and(|text| text.contains('%')),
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

fn numbers(text: &str) -> Result<String, String> {
    array(text).map(|_| text.into())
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
