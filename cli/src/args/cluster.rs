//! The flags of the commands that make a cluster, and show it.

use std::net::SocketAddr;
use std::path::PathBuf;

use clap::{Args, Subcommand, ValueEnum, value_parser};
use xjob_schemas::{DAY, Nanos, SECOND};

use super::NodeRuleCommand;
use super::run::address;
use super::submit::memory;

const NAME_BYTES: usize = 64;

#[derive(Args)]
pub(crate) struct PolicyArgs {
    /// Which of the nodes that have room gets a unit
    #[arg(long, value_enum, default_value = "least-used")]
    pub policy: Policy,
    /// How many units may start each second
    #[arg(long, value_name = "N", default_value = "5000", value_parser = rate)]
    pub start_rate: f64,
}

#[derive(Clone, Copy, ValueEnum)]
pub(crate) enum Policy {
    /// The one with the smallest part of its CPUs and memory taken
    LeastUsed,
    /// The next by name
    RoundRobin,
    Random,
}

#[derive(Args)]
#[command(args_conflicts_with_subcommands = true)]
pub(crate) struct ServerArgs {
    #[command(subcommand)]
    pub command: Option<ServerCommand>,
    #[command(flatten)]
    pub site: SiteArgs,
    /// Leave the decisions to `xjob manager`
    #[arg(long)]
    pub no_manager: bool,
    #[command(flatten)]
    pub policy: PolicyArgs,
}

#[derive(Subcommand)]
pub(crate) enum ServerCommand {
    /// Make the certificates, the configuration file and the tokens, and start nothing
    Init(SiteArgs),
    /// Say what is wrong with the configuration file, if anything
    Check {
        /// [default: the server's own]
        file: Option<PathBuf>,
    },
    /// Fill its empty log from a file of `xjob backup`, before it is started
    Restore { file: PathBuf },
}

#[derive(Args)]
pub(crate) struct SiteArgs {
    /// For users and browsers [default: from the configuration file, else 127.0.0.1:7427]
    #[arg(long, value_name = "[ADDRESS:]PORT", value_parser = address)]
    pub listen: Option<SocketAddr>,
    /// For agents: the nats-server that it starts [default: likewise, else 127.0.0.1:4222]
    #[arg(long, value_name = "[ADDRESS:]PORT", value_parser = address)]
    pub nats_listen: Option<SocketAddr>,
    /// A name that it is reached by, beside this host's own; can be repeated
    #[arg(long = "host", value_name = "NAME")]
    pub hosts: Vec<String>,
    /// The first administrator [default: this account's name]
    #[arg(long, value_name = "NAME")]
    pub admin: Option<String>,
    /// Use TLS on loopback too
    #[arg(long)]
    pub tls: bool,
    /// Print its addresses as a line of JSON
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub(crate) struct UiArgs {
    /// On loopback; port 0 picks one
    #[arg(long, value_name = "[ADDRESS:]PORT", default_value = "127.0.0.1:0", value_parser = address)]
    pub listen: SocketAddr,
}

#[derive(Args)]
pub(crate) struct ManagerArgs {
    #[command(flatten)]
    pub policy: PolicyArgs,
    #[arg(long, hide = true)]
    pub on_demand: bool,
}

#[derive(Args)]
pub(crate) struct AgentArgs {
    /// The node's name [default: the host's]
    #[arg(long, value_name = "NODE", value_parser = node_name)]
    pub name: Option<String>,
    /// How many CPUs it offers [default: all that it may use]
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=1_000_000))]
    pub cpus: Option<u32>,
    /// How much memory it offers [default: all that it may use]
    #[arg(long, value_name = "SIZE", value_parser = memory)]
    pub mem: Option<i64>,
    /// How long the node may be silent before its units are reported lost
    #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = timeout)]
    pub timeout: Nanos,
    #[command(flatten)]
    pub offer: super::offer::OfferArgs,
    /// Let jobs run as root
    #[arg(long)]
    pub allow_root: bool,
    /// Report how full the file system of this folder is; can be repeated [default: XJOB_HOME and the temporary folder]
    #[arg(long = "disk", value_name = "FOLDER", value_parser = folder)]
    pub disks: Vec<PathBuf>,
    #[arg(long, hide = true)]
    pub on_demand: bool,
}

#[derive(Args)]
#[command(args_conflicts_with_subcommands = true)]
pub(crate) struct NodesArgs {
    #[command(subcommand)]
    pub change: Option<NodesCommand>,
    /// First wait until this many are up
    #[arg(long, value_name = "N")]
    pub wait: Option<usize>,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

#[derive(Subcommand)]
pub(crate) enum NodesCommand {
    /// Print a node's attributes, which --require and --rank read
    Show {
        #[arg(value_name = "NODE")]
        name: String,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Give nodes no new work; what runs there goes on
    Drain {
        #[arg(value_name = "NODE", required = true)]
        names: Vec<String>,
    },
    /// Give them work again
    Resume {
        #[arg(value_name = "NODE", required = true)]
        names: Vec<String>,
    },
    /// Have a server notify of nodes that are silent or full, or drain them
    #[command(subcommand)]
    Rule(NodeRuleCommand),
}

fn folder(text: &str) -> Result<PathBuf, String> {
    std::fs::canonicalize(text).map_err(|error| error.to_string())
}

fn rate(text: &str) -> Result<f64, &'static str> {
    xjob_expr::quantity::number(text)
        .filter(|rate| (0.01..=1e9).contains(rate))
        .ok_or("it must be a number, and at least 0.01")
}

fn timeout(text: &str) -> Result<Nanos, &'static str> {
    let timeout =
        xjob_expr::quantity::duration(text).filter(|timeout| (SECOND..=DAY).contains(timeout));
    timeout.ok_or("it must be a duration from 1s to 24h")
}

fn node_name(text: &str) -> Result<String, &'static str> {
    let is_name = text.len() <= NAME_BYTES
        && text.starts_with(|c: char| c.is_ascii_alphanumeric())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c));
    is_name.then(|| text.into()).ok_or(
        "it must be up to 64 letters, digits, dots, - and _, and start with a letter or digit",
    )
}
