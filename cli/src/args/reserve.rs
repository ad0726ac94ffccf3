//! The flags of `xjob reserve` and `xjob limits`.

use clap::{Args, Subcommand};
use jiff::{SignedDuration, Timestamp, ZonedDateTime, civil};
use xjob_schemas::Nanos;

use super::label;
use super::submit::{memory, time_limit};
use super::wants::{WantsArgs, cpus, nodes};

#[derive(Subcommand)]
pub(crate) enum ReserveCommand {
    /// Set nodes aside, now or later, and print the reservation's id
    Create(CreateArgs),
    /// Add nodes, CPUs or time, and print the nodes that were added
    Grow(ResizeArgs),
    /// Give some back, and print the nodes that were given up
    Shrink {
        #[command(flatten)]
        by: ResizeArgs,
        /// End its units on those nodes; otherwise they run on outside it
        #[arg(long)]
        evict: bool,
    },
    /// List the reservations, with those that running jobs have for themselves
    List {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// End a reservation; jobs that wait for it fail
    Release {
        /// [default: inside a job, the one that it is in]
        reservation: Option<String>,
        /// End the units that run in it; otherwise they run on outside it
        #[arg(long)]
        evict: bool,
    },
}

#[derive(Args)]
pub(crate) struct CreateArgs {
    /// A name to find it by
    #[arg(long, value_parser = label)]
    pub name: Option<String>,
    /// Whose it is; through a server, for administrators [default: yours]
    #[arg(long)]
    pub user: Option<String>,
    /// How many nodes [default: 1]
    #[arg(long, value_name = "N", value_parser = nodes())]
    pub nodes: Option<u32>,
    /// Take whole nodes, which no other job shares
    #[arg(long)]
    pub exclusive: bool,
    /// CPUs on each node [default: 1]
    #[arg(long, short, value_name = "N", value_parser = cpus())]
    pub cpus: Option<u32>,
    /// Memory on each node, for jobs that ask for some
    #[arg(long, value_name = "SIZE", value_parser = memory)]
    pub mem: Option<i64>,
    #[command(flatten)]
    pub wants: WantsArgs,
    /// When it begins: +2h, 18:30, '2027-01-05 09:00' or RFC 3339 [default: now]
    #[arg(long, value_name = "WHEN", value_parser = start)]
    pub start: Option<Timestamp>,
    /// How long it lasts [default: until it is released]
    #[arg(long, value_name = "DURATION", value_parser = time_limit, allow_hyphen_values = true)]
    pub time: Option<Nanos>,
    /// Print it as JSON
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub(crate) struct ResizeArgs {
    /// Its id or name, or a job that runs in it or has its own [default: inside a job, that]
    pub reservation: Option<String>,
    /// By so many nodes
    #[arg(long, value_name = "N", value_parser = nodes())]
    pub nodes: Option<u32>,
    /// By this node; can be repeated
    #[arg(long = "node", value_name = "NODE")]
    pub node_names: Vec<String>,
    /// By so many CPUs on each of its nodes
    #[arg(long, short, value_name = "N", value_parser = cpus())]
    pub cpus: Option<u32>,
    /// By so much time
    #[arg(long, value_name = "DURATION", value_parser = time_limit)]
    pub time: Option<Nanos>,
    /// Print it as JSON
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
#[command(args_conflicts_with_subcommands = true)]
pub(crate) struct LimitsArgs {
    #[command(subcommand)]
    pub change: Option<LimitsCommand>,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

#[derive(Subcommand)]
pub(crate) enum LimitsCommand {
    /// Change the limits of one user, or of all; `none` takes one away
    Set(SetLimitsArgs),
}

/// A limit, or that there is to be none.
#[derive(Clone, Copy)]
pub(crate) struct Setting<T>(pub Option<T>);

#[derive(Args)]
pub(crate) struct SetLimitsArgs {
    /// [default: all, where they have none of their own]
    pub user: Option<String>,
    /// CPUs at one time, in jobs and reservations together
    #[arg(long, value_name = "N", value_parser = or_none(count::<u32>))]
    pub cpus: Option<Setting<u32>>,
    /// GPUs, likewise
    #[arg(long, value_name = "N", value_parser = or_none(count::<u32>))]
    pub gpus: Option<Setting<u32>>,
    /// Memory, likewise
    #[arg(long, value_name = "SIZE", value_parser = or_none(memory))]
    pub mem: Option<Setting<i64>>,
    /// Jobs that run at one time
    #[arg(long, value_name = "N", value_parser = or_none(count::<u32>))]
    pub jobs: Option<Setting<u32>>,
    /// The longest unit or reservation
    #[arg(long, value_name = "LIMIT", value_parser = or_none(time_limit))]
    pub time: Option<Setting<Nanos>>,
    /// The highest priority that counts against other users' jobs
    #[arg(long, value_name = "N", value_parser = or_none(count::<i32>), allow_negative_numbers = true)]
    pub priority: Option<Setting<i32>>,
    /// The time limit of what is given none
    #[arg(long, value_name = "LIMIT", value_parser = or_none(time_limit))]
    pub default_time: Option<Setting<Nanos>>,
    /// The memory of a unit that is given none
    #[arg(long, value_name = "SIZE", value_parser = or_none(memory))]
    pub default_mem: Option<Setting<i64>>,
}

fn count<T: std::str::FromStr>(text: &str) -> Result<T, &'static str> {
    text.parse().map_err(|_| "it is not a whole number, or `none`")
}

pub(super) fn or_none<T>(
    read: fn(&str) -> Result<T, &'static str>,
) -> impl Fn(&str) -> Result<Setting<T>, &'static str> + Clone {
    move |text| (!text.eq_ignore_ascii_case("none")).then(|| read(text)).transpose().map(Setting)
}

/// A time of day is the next such. Without an offset, times are this machine's.
fn start(text: &str) -> Result<Timestamp, &'static str> {
    let (text, now) = (text.trim(), ZonedDateTime::now());
    let after = |text: &str| {
        now.timestamp()
            .checked_add(SignedDuration::from_nanos(xjob_expr::quantity::duration(text)?))
            .ok()
    };
    let local = |time: civil::DateTime| now.time_zone().to_timestamp(time).ok();
    let next = |time: civil::Time| {
        local(
            if time > now.time() { now.date() } else { now.date().tomorrow().ok()? }
                .to_datetime(time),
        )
    };
    let found = match text.strip_prefix('+') {
        Some(delay) => after(delay),
        None if text.eq_ignore_ascii_case("now") => Some(now.timestamp()),
        None if text.contains('-') => text.parse().ok().or_else(|| local(text.parse().ok()?)),
        None if text.contains(':') => format!("{text:0>5}").parse().ok().and_then(next),
        None => after(text).filter(|_| text.contains(char::is_alphabetic)),
    };
    found.ok_or("it is not a time such as +2h, 18:30 or '2027-01-05 09:00'")
}
