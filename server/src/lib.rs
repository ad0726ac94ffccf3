//! Internal to xjob: the HTTP server through which many users share one log.
//!
//! A request becomes a [`caller::Caller`], and a `Service` whose log is a [`guard::Guard`] for that
//! caller. So the routes share all their work with the command line, and rights are checked in one place.

mod admit;
mod authority;
mod caller;
mod config;
mod guard;
mod http;
mod hub;
mod notify;
mod quota;
mod routes;
mod start;
mod turns;

pub use config::{Config, Overrides};
pub use start::{Addresses, Site, serve_ui};
