//! The flags of the commands that show and export jobs.

use std::path::PathBuf;

use clap::{Args, ValueEnum};
use xjob_api::Budget;

use super::Links;

#[derive(Args)]
pub(crate) struct PsArgs {
    /// [default: inside a job that one, else all that are running]
    #[arg(conflicts_with = "tags")]
    pub job: Option<String>,
    /// Include jobs and processes that have ended
    #[arg(long, short)]
    pub all: bool,
    #[command(flatten)]
    pub links: Links,
    /// How much to show [default: process for one job, else job]
    #[arg(long, value_enum)]
    pub level: Option<Level>,
    /// Show these metrics, with commas between [default: cpu, memory and all that were pushed]
    #[arg(long, value_name = "NAMES", num_args = 0..=1, value_delimiter = ',')]
    pub metrics: Option<Vec<String>>,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub(crate) enum Level {
    Job,
    Process,
    Thread,
    Kernel,
}

#[derive(Args)]
pub(crate) struct ShowArgs {
    /// [default: inside a job that one, else last]
    pub job: Option<String>,
    /// Print JSON, with every process
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub(crate) struct CompareArgs {
    /// The baseline: a job, or a file from `run --summary`
    pub first: String,
    /// The job or file to hold against it
    pub second: String,
    /// Such as cpu=+10%, memory=2GiB or accuracy=-2%; can be repeated
    #[arg(long = "budget", value_name = "FIGURE=LIMIT")]
    pub budgets: Vec<Budget>,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub(crate) struct EventsArgs {
    /// [default: inside a job that one, else last]
    pub job: Option<String>,
    /// Go on until the job has ended
    #[arg(long, short)]
    pub follow: bool,
    /// Print JSON Lines
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub(crate) struct TraceArgs {
    /// [default: inside a job that one, else last]
    #[arg(value_name = "JOB")]
    pub jobs: Vec<String>,
    /// The file to write: .prv (with .pcf and .row), .pftrace, .arrow, .parquet, or .html for a report
    #[arg(long, short, value_name = "FILE")]
    pub output: PathBuf,
    #[command(flatten)]
    pub links: Links,
    /// The table of an Arrow or Parquet file [default: samples]
    #[arg(long, value_enum)]
    pub table: Option<Table>,
}

#[derive(Clone, Copy, ValueEnum)]
pub(crate) enum Table {
    Samples,
    Processes,
    Events,
    Regions,
}
