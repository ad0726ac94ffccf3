//! The flags of `xjob cluster`.

use clap::{Args, Subcommand};
use xjob_schemas::{Attribute, Nanos};

use super::Setting;
use super::offer::attribute;
use super::reserve::or_none;
use super::submit::{memory, time_limit};

#[derive(Subcommand)]
#[command(defer = true)]
pub(crate) enum BatchCommands {
    /// Add, list and remove clusters that Slurm or another batch system runs
    #[command(subcommand)]
    Cluster(ClusterCommand),
    /// Take its owner's jobs, inside a batch job
    #[command(hide = true)]
    Pilot { terms: String },
}

#[derive(Subcommand)]
pub(crate) enum ClusterCommand {
    /// Add a cluster; jobs go there with `xjob submit --cluster NAME`
    Add(Box<ClusterArgs>),
    /// Change some of its settings; `none` takes one away, and NAME= one of several
    Set(Box<ClusterArgs>),
    /// List the clusters, and why any is down
    List {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Print a cluster's state, pilots and settings
    Show {
        name: String,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Send nothing more there; what was sent runs to its end
    Remove { name: String },
    /// List the drivers that xjob ships, or print one to copy
    Drivers {
        name: Option<String>,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
}

#[derive(Args)]
pub(crate) struct ClusterArgs {
    pub name: String,
    /// One of `xjob cluster drivers`, or a file of your own
    #[arg(long, value_name = "NAME|FILE.toml")]
    pub driver: Option<String>,
    /// The login host [default: the batch system's commands run where the gateway does]
    #[arg(long, value_name = "HOST", value_parser = or_none(text))]
    pub ssh: Option<Setting<String>>,
    /// One argument for ssh, such as -p2222; can be repeated
    #[arg(long = "ssh-flag", value_name = "FLAG", allow_hyphen_values = true)]
    pub ssh_flags: Vec<String>,
    /// The host whose manager starts its gateway, or `manual` [default: this one, or the server's]
    #[arg(long, value_name = "HOST", value_parser = or_none(text))]
    pub gateway: Option<Setting<String>>,
    /// Let jobs run as root there
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    pub allow_root: Option<bool>,
    /// One that the login host shares with the compute nodes; a relative one is in the account's home
    #[arg(long, value_parser = or_none(text))]
    pub folder: Option<Setting<String>>,
    /// Where xjob is on that cluster
    #[arg(long, value_name = "PATH", value_parser = or_none(text))]
    pub program: Option<Setting<String>>,
    /// For the batch system's commands, such as SLURM_CONF; can be repeated
    #[arg(long, value_name = "NAME=VALUE", value_parser = pair)]
    pub env: Vec<(String, String)>,
    /// Also take jobs that name no cluster, when no node has room
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_missing_value = "true")]
    pub open: Option<bool>,
    /// How many xjob's jobs may have there, queued or running
    #[arg(long, value_name = "N", value_parser = or_none(count))]
    pub cpus: Option<Setting<u32>>,
    /// GPUs, likewise
    #[arg(long, value_name = "N", value_parser = or_none(count))]
    pub gpus: Option<Setting<u32>>,
    /// The queue or partition of jobs that name none
    #[arg(long, value_name = "NAME", value_parser = or_none(text))]
    pub queue: Option<Setting<String>>,
    /// The project that they are charged to
    #[arg(long, value_name = "NAME", value_parser = or_none(text))]
    pub account: Option<Setting<String>>,
    /// One argument for each submission, such as --qos=low; can be repeated
    #[arg(long = "flag", value_name = "FLAG", allow_hyphen_values = true)]
    pub flags: Vec<String>,
    /// How many jobs may be submitted each second
    #[arg(long, value_name = "N", value_parser = or_none(rate))]
    pub submit_rate: Option<Setting<f64>>,
    /// The time between two looks at its queue
    #[arg(long, value_name = "DURATION", value_parser = or_none(time_limit))]
    pub poll: Option<Setting<Nanos>>,
    /// Shell commands for the compute node, before each job
    #[arg(long, value_name = "COMMANDS", value_parser = or_none(text))]
    pub before: Option<Setting<String>>,
    /// And after it
    #[arg(long, value_name = "COMMANDS", value_parser = or_none(text))]
    pub after: Option<Setting<String>>,
    /// For jobs' --require and --rank; can be repeated
    #[arg(long = "attribute", value_name = "NAME=VALUE", value_parser = attribute)]
    pub attributes: Vec<(String, Attribute)>,
    /// A path or version that an application's template asks for; can be repeated
    #[arg(long = "app", value_name = "APP.NAME=VALUE", value_parser = app)]
    pub apps: Vec<(String, String, String)>,
    /// Run small jobs inside pilots, of which each user may have this many
    #[arg(long, value_name = "N", value_parser = or_none(count))]
    pub pilots: Option<Setting<u32>>,
    /// The CPUs of each pilot [default: 1]
    #[arg(long, value_name = "N", value_parser = count)]
    pub pilot_cpus: Option<u32>,
    /// Its memory; without it, a job with --mem is a batch job of its own
    #[arg(long, value_name = "SIZE", value_parser = or_none(memory))]
    pub pilot_mem: Option<Setting<i64>>,
    /// Its time limit [default: 1h]
    #[arg(long, value_name = "LIMIT", value_parser = or_none(time_limit))]
    pub pilot_time: Option<Setting<Nanos>>,
    /// How long it stays with no work [default: 1m]
    #[arg(long, value_name = "DURATION", value_parser = or_none(time_limit))]
    pub pilot_idle: Option<Setting<Nanos>>,
    /// Print the cluster as JSON
    #[arg(long)]
    pub json: bool,
}

fn text(text: &str) -> Result<String, &'static str> {
    Ok(text.into())
}

fn count(text: &str) -> Result<u32, &'static str> {
    text.trim().parse().map_err(|_| "it is not a whole number")
}

fn rate(text: &str) -> Result<f64, &'static str> {
    xjob_expr::quantity::number(text).ok_or("it is not a number")
}

fn pair(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.split_once('=').ok_or("it is not NAME=VALUE")?;
    Ok((name.into(), value.into()))
}

fn app(text: &str) -> Result<(String, String, String), &'static str> {
    let parts = text.split_once('=').and_then(|(key, value)| Some((key.rsplit_once('.')?, value)));
    let ((app, name), value) = parts.ok_or("it is not APP.NAME=VALUE")?;
    Ok((app.into(), name.into(), value.into()))
}
