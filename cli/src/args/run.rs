//! The flags of the commands that make a job: `run` and `monitor`.

use std::ffi::OsString;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;

use clap::{Args, ValueEnum};
use regex_lite::Regex;
use xjob_aggregator::watch::MOST_RULES;
use xjob_api::limits::{check_labels, pattern};
use xjob_expr::Rule;
use xjob_schemas::Nanos;

use super::{interval, label};

#[derive(Args)]
pub(crate) struct JobArgs {
    /// Name the job [default: its key, or the program's name]
    #[arg(long, value_parser = label)]
    pub name: Option<String>,
    /// Tag the job; can be repeated
    #[arg(long = "tag", value_name = "TAG", value_parser = label)]
    pub tags: Vec<String>,
    /// Time between samples, from 10ms to 1h [default: 1s]

    #[arg(long, value_name = "DURATION", value_parser = interval, allow_hyphen_values = true)]
    pub interval: Option<Nanos>,
    /// Print no summary
    #[arg(long, short)]
    pub quiet: bool,
    /// A rule, such as 'memory > 2GiB for 10s => signal USR1'; can be repeated
    #[arg(long = "on", value_name = "RULE", value_parser = rule)]
    pub rules: Vec<(Rule, String)>,
    /// Make a metric of each named group, such as 'loss=(?<loss>\S+)', in the job's output; can be repeated
    #[arg(long = "match", value_name = "REGEX", value_parser = pattern, allow_hyphen_values = true)]
    pub patterns: Vec<Regex>,
    /// Match what is written to this file instead
    #[arg(long, value_name = "FILE", requires = "patterns")]
    pub match_file: Option<PathBuf>,
    /// Take StatsD, unauthenticated, on this UDP port of loopback or this address; 0 picks a port
    #[arg(long, value_name = "[ADDRESS:]PORT", value_parser = address)]
    pub statsd: Option<SocketAddr>,
    /// Write what `show --json` prints to this file at the end
    #[arg(long, value_name = "FILE")]
    pub summary: Option<PathBuf>,
    /// Write the trace to this .prv, .pftrace, .arrow, .parquet or .html file at the end
    #[arg(long, value_name = "FILE")]
    pub trace: Option<PathBuf>,
}

#[derive(Args)]
pub(crate) struct MonitorArgs {
    /// The process to follow
    #[arg(long, value_parser = clap::value_parser!(u32).range(1..=i32::MAX.into()))]
    pub pid: u32,
    #[command(flatten)]
    pub common: JobArgs,
}

#[derive(Args)]
pub(crate) struct RunArgs {
    #[command(flatten)]
    pub common: JobArgs,
    /// What to do about processes that outlive the command
    #[arg(long, value_enum, default_value = "leave")]
    pub leftover: Leftover,
    /// How to follow processes
    #[arg(long, value_enum, default_value = "auto")]
    pub tracker: Tracker,
    /// Keep perf counters for each process and thread, not only for the job
    #[arg(long)]
    pub process_counters: bool,
    /// Create the job of this key, or join it as one more unit
    #[arg(long, value_name = "KEY", value_parser = label)]
    pub job: Option<String>,
    /// How many units that job has [default: from mpirun or srun, else as many as join]
    #[arg(long, value_name = "N", requires = "job", value_parser = clap::value_parser!(u32).range(1..=1_000_000))]
    pub units: Option<u32>,
    /// The program and its arguments
    #[arg(value_name = "COMMAND", required = true, trailing_var_arg = true)]
    pub command: Vec<OsString>,
}

#[derive(Clone, Copy, ValueEnum)]
pub(crate) enum Leftover {
    /// Name them, and return
    Leave,
    /// Return when they have ended
    Wait,
    /// Send TERM, then KILL after 3 s
    Kill,
}

#[derive(Clone, Copy, ValueEnum)]
pub(crate) enum Tracker {
    /// Kernel events where they are allowed, else as `poll`
    Auto,
    /// Exact without perf or root; shuts out debuggers and set-uid programs
    Ptrace,
    /// Only look at each sample; misses short processes
    Poll,
}

impl JobArgs {
    pub(super) fn problem(&self) -> Option<String> {
        let problems = [
            (self.rules.len() > MOST_RULES, format!("a unit can have at most {MOST_RULES} rules")),
            (
                self.patterns.len() > MOST_RULES,
                format!("a job can have at most {MOST_RULES} patterns"),
            ),
            (
                self.summary.is_some() && self.summary == self.trace,
                "--summary and --trace name the same file".into(),
            ),
            (
                self.match_file.as_ref().is_some_and(|file| file.exists() && !file.is_file()),
                "--match-file must name an ordinary file".into(),
            ),
        ];
        problems
            .into_iter()
            .find_map(|(holds, problem)| holds.then_some(problem))
            .or_else(|| check_labels(self.name.as_deref(), &self.tags).err())
    }
}

impl From<Tracker> for xjob_schemas::Tracker {
    fn from(tracker: Tracker) -> Self {
        match tracker {
            Tracker::Auto => Self::Auto,
            Tracker::Ptrace => Self::Ptrace,
            Tracker::Poll => Self::Poll,
        }
    }
}

/// With its text as typed, which has all of a webhook's address.
fn rule(text: &str) -> Result<(Rule, String), String> {
    Ok((text.parse::<Rule>().map_err(|error| error.to_string())?, text.into()))
}

pub(super) fn address(text: &str) -> Result<SocketAddr, &'static str> {
    let port = text.parse().map(|port: u16| (Ipv4Addr::LOCALHOST, port).into());
    port.or(text.parse()).map_err(|_| "it is not a port, or an address such as 127.0.0.1:8125")
}
