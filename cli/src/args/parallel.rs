//! The flags of the commands that the units of a parallel job use.

use std::ffi::OsString;
use std::time::Duration;

use clap::{Args, Subcommand};
use xjob_api::parallel::{NAME_BYTES, VALUE_BYTES};

#[derive(Subcommand)]
#[command(defer = true)]
pub(crate) enum ParallelCommands {
    /// List the node, host and site of each of a job's ranks
    Hosts {
        /// [default: inside a job that one, else the last]
        job: Option<String>,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Inside a job: wait until every rank is here, and print what each has brought
    Barrier(BarrierArgs),
    /// Inside a job that has a --launcher: run a command on one of its nodes, as ssh would
    Rsh(RshArgs),
    /// Start one rank of a parallel job
    #[command(hide = true)]
    Parallel {
        launcher: String,
        #[arg(last = true, required = true)]
        command: Vec<OsString>,
    },
    /// Have Open MPI's daemon started on a node
    #[command(hide = true)]
    ParallelDaemon {
        node: String,
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        script: Vec<String>,
    },
    /// Stand in for a rank under Open MPI's daemon
    #[command(hide = true)]
    ParallelRank,
}

#[derive(Args)]
pub(crate) struct BarrierArgs {
    /// Any name; it can be used again
    #[arg(value_parser = name)]
    pub name: String,
    /// Text for the other ranks, such as an address
    #[arg(long, value_name = "TEXT", value_parser = value, allow_hyphen_values = true)]
    pub value: Option<String>,
    /// Give up after this long
    #[arg(long, value_name = "DURATION", value_parser = timeout)]
    pub timeout: Option<Duration>,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub(crate) struct RshArgs {
    // Launchers give these to ssh.
    #[arg(short = 'x', short_aliases = ['n', 'q', 'T'], hide = true, action = clap::ArgAction::Count)]
    _flags: u8,
    #[arg(short = 'o', hide = true)]
    _options: Vec<String>,
    /// A node of the job, or its host, and then words that are joined for `sh -c`
    #[arg(value_names = ["NODE", "COMMAND"], num_args = 2.., required = true, trailing_var_arg = true)]
    pub words: Vec<OsString>,
}

fn name(text: &str) -> Result<String, &'static str> {
    (1..=NAME_BYTES).contains(&text.len()).then(|| text.into()).ok_or("it must have 1 to 255 bytes")
}

fn value(text: &str) -> Result<String, &'static str> {
    (text.len() <= VALUE_BYTES).then(|| text.into()).ok_or("it must have at most 4,096 bytes")
}

fn timeout(text: &str) -> Result<Duration, &'static str> {
    let nanos = xjob_expr::quantity::duration(text).and_then(|nanos| nanos.try_into().ok());
    nanos.map(Duration::from_nanos).ok_or("it is not a duration such as 30s or 5m")
}
