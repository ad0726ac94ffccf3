//! The flags that say which nodes a job wants, how it is spread over them, and how it takes its turn.

use clap::{Args, Parser, ValueEnum, value_parser};
use xjob_api::limits::{self, MOST_CPUS, MOST_NODES, PRIORITY};
use xjob_schemas::{MOST_GPUS, Nanos, Wants};

use super::submit::memory;

#[derive(Args, Clone)]
pub(crate) struct WantsArgs {
    /// GPUs for each unit, which it finds in CUDA_VISIBLE_DEVICES
    #[arg(long, value_name = "N", value_parser = gpus())]
    pub gpus: Option<u32>,
    /// So many of something that nodes count out; can be repeated
    #[arg(long = "resource", value_name = "NAME[=N]", value_parser = resource)]
    pub resources: Vec<(String, u32)>,
    /// What a node must meet, such as 'Memory >= 8192 && member("ssd", Labels)'
    #[arg(long, value_name = "EXPRESSION", value_parser = expression, allow_hyphen_values = true)]
    pub require: Option<String>,
    /// Prefer the nodes where this is highest, such as -Load
    #[arg(long, value_name = "EXPRESSION", value_parser = expression, allow_hyphen_values = true)]
    pub rank: Option<String>,
}

#[derive(Args, Clone)]
pub(crate) struct SpreadArgs {
    /// Run the command once on each of this many nodes, all at once
    #[arg(long, value_name = "N", value_parser = nodes())]
    pub nodes: Option<u32>,
    /// Run it this many times, all at once: anywhere, or spread evenly over --nodes
    #[arg(long, value_name = "N", value_parser = nodes())]
    pub ranks: Option<u32>,
    /// Prefer the nodes that hold this file: a whole path, or one within their data folders; can be repeated
    #[arg(long = "input", value_name = "FILE")]
    pub inputs: Vec<String>,
    #[command(flatten)]
    pub wants: WantsArgs,
}

#[derive(Parser, Clone)]
#[command(no_binary_name = true, disable_help_flag = true)]
pub(crate) struct PartArgs {
    #[arg(long, short, value_parser = cpus())]
    pub cpus: Option<u32>,
    #[arg(long, value_parser = memory)]
    pub mem: Option<i64>,
    #[command(flatten)]
    pub spread: SpreadArgs,
    #[arg(trailing_var_arg = true)]
    pub command: Vec<std::ffi::OsString>,
}

#[derive(Args)]
pub(crate) struct ParallelArgs {
    /// One of several parts that start together, such as '--nodes 2 --gpus 1 -- ./solve'; what it leaves out is the job's
    #[arg(long = "part", value_name = "FLAGS", value_parser = part, allow_hyphen_values = true)]
    pub parts: Vec<PartArgs>,
    /// Let the other units run on when one fails, and retry each by itself
    #[arg(long, conflicts_with = "mpi")]
    pub keep_going: bool,
    /// Start the units as one MPI program, or with plain only tell each the hosts
    #[arg(long, value_name = "KIND", value_enum)]
    pub mpi: Option<Mpi>,
    /// Your own program that starts the ranks, with its arguments; it runs once, and gets the hosts
    #[arg(long, value_name = "COMMAND", requires = "mpi", value_parser = words)]
    pub launcher: Option<Words>,
}

#[derive(Args)]
pub(crate) struct TurnArgs {
    /// Jobs with a higher one start first: from -1000 to 1000 [default: 0]
    #[arg(long, value_name = "N", value_parser = priority(), allow_negative_numbers = true)]
    pub priority: Option<i32>,
    /// Queue it, but start it only after `xjob release`
    #[arg(long)]
    pub hold: bool,
    /// Run it inside this reservation of yours
    #[arg(long, value_name = "RESERVATION")]
    pub reservation: Option<String>,
    /// Keep it only on nodes that meet this, such as 'OtherLoad < 1'
    #[arg(long = "while", value_name = "EXPRESSION", value_parser = expression, allow_hyphen_values = true)]
    pub condition: Option<String>,
    /// What to do when its node no longer does [default: migrate]
    #[arg(long = "else", value_name = "ACTION", value_enum, requires = "condition")]
    pub otherwise: Option<Action>,
    /// How long the condition must have failed [default: 0s]
    #[arg(long, value_name = "DURATION", value_parser = pause, requires = "condition")]
    pub patience: Option<Nanos>,
    /// The signal that warns it of a move [default: TERM]
    #[arg(long, value_name = "SIGNAL", value_parser = signal, requires = "condition")]
    pub warn_signal: Option<i32>,
    /// How long it then has before it is killed [default: 30s]
    #[arg(long, value_name = "DURATION", value_parser = pause, requires = "condition")]
    pub grace: Option<Nanos>,
    /// How long after a move it neither migrates again nor goes back [default: 60s]
    #[arg(long, value_name = "DURATION", value_parser = pause, requires = "condition")]
    pub cool_down: Option<Nanos>,
}

#[derive(Clone, Copy, ValueEnum)]
pub(crate) enum Action {
    /// Restart it elsewhere, once a node that meets the condition has room
    Migrate,
    /// Leave in any case, and wait for such a node
    Vacate,
}

#[derive(Clone, Copy, ValueEnum)]
pub(crate) enum Mpi {
    Openmpi,
    Mpich,
    Plain,
}

#[derive(Clone)]
pub(crate) struct Words(pub Vec<String>);

impl From<Mpi> for xjob_schemas::Mpi {
    fn from(mpi: Mpi) -> Self {
        match mpi {
            Mpi::Openmpi => Self::Openmpi,
            Mpi::Mpich => Self::Mpich,
            Mpi::Plain => Self::Plain,
        }
    }
}

impl WantsArgs {
    /// What it leaves out comes from `other`.
    pub(crate) fn or(&self, other: Wants) -> Wants {
        Wants {
            gpus: self.gpus.unwrap_or(other.gpus),
            resources: if self.resources.is_empty() {
                other.resources
            } else {
                limits::lower_case(self.resources.clone())
            },
            require: self.require.clone().or(other.require),
            rank: self.rank.clone().or(other.rank),
            ..other
        }
    }
}

impl SpreadArgs {
    pub(crate) fn is_given(&self) -> bool {
        self.nodes.or(self.ranks).is_some()
    }
}

pub(super) fn nodes() -> clap::builder::RangedI64ValueParser<u32> {
    value_parser!(u32).range(1..=MOST_NODES.into())
}

pub(super) fn cpus() -> clap::builder::RangedI64ValueParser<u32> {
    value_parser!(u32).range(1..=MOST_CPUS.into())
}

pub(super) fn gpus() -> clap::builder::RangedI64ValueParser<u32> {
    value_parser!(u32).range(0..=MOST_GPUS.into())
}

pub(super) fn priority() -> clap::builder::RangedI64ValueParser<i32> {
    value_parser!(i32).range(i64::from(*PRIORITY.start())..=i64::from(*PRIORITY.end()))
}

pub(super) fn expression(text: &str) -> Result<String, String> {
    limits::check_expression(text).map(|()| text.into())
}

fn resource(text: &str) -> Result<(String, u32), &'static str> {
    let (name, count) = text.split_once('=').unwrap_or((text, "1"));
    Ok((name.trim().into(), count.trim().parse().map_err(|_| "its count is not a whole number")?))
}

fn pause(text: &str) -> Result<Nanos, &'static str> {
    xjob_expr::quantity::duration(text).ok_or("it is not a duration such as 30s or 5m")
}

fn signal(text: &str) -> Result<i32, &'static str> {
    xjob_expr::signal(text).ok_or("it is not a signal such as USR1")
}

fn words(text: &str) -> Result<Words, &'static str> {
    shlex::split(text)
        .filter(|words| !words.is_empty())
        .map(Words)
        .ok_or("it is empty, or a quote in it is not closed")
}

fn part(text: &str) -> Result<PartArgs, String> {
    PartArgs::try_parse_from(words(text)?.0).map_err(|error| super::one_line(&error))
}
