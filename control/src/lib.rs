//! Internal to xjob: the manager, which decides what runs where.
//!
//! [`Cluster`] folds the log, and [`Manager`] turns it and the time into the next step. Neither does
//! I/O. [`Replica`] and [`manage`] are the shell that reads and writes the log for them.

mod cluster;
mod decide;
mod manager;
mod nats_server;
mod place;
mod policy;
mod replica;
mod round;
mod shell;

pub use cluster::{Cluster, Node, Use};
pub use manager::{Manager, Options, Policy, Step};
pub use nats_server::NatsServer;
pub use replica::{Replica, reports};
pub use shell::manage;
