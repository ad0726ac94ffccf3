//! Internal to xjob: the manager, which decides what runs where.
//!
//! [`Cluster`] folds the log, and [`Manager`] turns it and the time into the next step. Neither does
//! I/O. [`Replica`] and [`manage`] are the shell that reads and writes the log for them.

mod ad;
mod caps;
mod cluster;
mod decide;
mod evict;
mod floor;
mod gateways;
mod lend;
mod manager;
mod nats_server;
mod pilots;
mod place;
mod policy;
mod replica;
mod reserve;
mod round;
mod shell;
mod turns;
mod why;

pub use ad::NodeAd;
pub use cluster::{
    Account, Accounts, BatchCluster, Claim, Cluster, Fleet, Hold, Node, Outposts, Pilot,
    Reservations, Setback,
};
pub use manager::{Manager, Options, Policy, Step};
pub use nats_server::NatsServer;
pub use replica::{Replica, reports};
pub use reserve::MOST_RESERVED_NODES;
pub use shell::manage;
pub use why::{Cause, Explanation, PartExplanation};

/// To the second, for people.
fn moment(time: xjob_schemas::Nanos) -> String {
    jiff::Timestamp::from_second(time / xjob_schemas::SECOND)
        .map(|time| time.to_string())
        .unwrap_or_default()
}

fn size(bytes: i64) -> String {
    bytesize::ByteSize(bytes as u64).display().iec().to_string()
}

fn count(count: i64, name: &str) -> String {
    format!("{count} {name}{}", if count == 1 { "" } else { "s" })
}
