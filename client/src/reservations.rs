//! Makes, resizes, lists and releases reservations.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{Error, Server, escaped};

/// A reservation to make. What is not set has the default of `xjob reserve create`.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Booking {
    pub name: Option<String>,
    pub nodes: Option<u32>,
    /// Whole nodes, which have at least what is asked of each.
    pub exclusive: bool,
    /// Of each node.
    pub cpus: Option<u32>,
    pub memory_bytes: Option<u64>,
    pub gpus: Option<u32>,
    pub require: Option<String>,
    pub rank: Option<String>,
    /// RFC 3339.
    pub start: Option<String>,
    pub duration_s: Option<f64>,
    /// Any other fields of `POST /v1/reservations`, such as `resources`.
    #[serde(flatten)]
    pub rest: BTreeMap<String, Value>,
}

/// By how much a reservation grows or shrinks.
#[derive(Clone, Debug, Default, Serialize)]
#[non_exhaustive]
pub struct Resizing {
    pub nodes: Option<u32>,
    pub node_names: Vec<String>,
    /// On each of its nodes.
    pub cpus: Option<u32>,
    pub duration_s: Option<f64>,
    /// When it shrinks: end its units on the nodes that it gives up.
    pub evict: bool,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[non_exhaustive]
pub struct Reservation {
    pub id: String,
    pub name: Option<String>,
    pub owner: String,
    pub start: String,
    pub end: Option<String>,
    pub nodes: Vec<Share>,
    /// Those that run in it.
    pub jobs: Vec<String>,
    /// The other fields of `xjob reserve list --json`.
    #[serde(flatten)]
    pub rest: BTreeMap<String, Value>,
}

/// What a reservation has of the node of that name.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[non_exhaustive]
pub struct Share {
    pub name: String,
    pub cpus: i64,
    pub used_cpus: i64,
    pub memory_bytes: i64,
    pub gpus: i64,
    pub resources: BTreeMap<String, i64>,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[non_exhaustive]
pub struct Resized {
    #[serde(flatten)]
    pub reservation: Reservation,
    /// The names of nodes.
    pub added: Vec<String>,
    pub removed: Vec<String>,
}

fn path(reservation: &str, rest: &str) -> String {
    format!("/v1/reservations/{}{rest}", escaped(reservation))
}

/// A reservation is named by its id, the start of one, its name, or a job that is in it.
impl Server {
    /// It is granted or refused at once.
    pub fn reserve(&self, booking: &Booking) -> Result<Reservation, Error> {
        self.json("POST", "/v1/reservations", &[], Some(booking))
    }

    /// By their starts, with those that the caller's running jobs have for themselves.
    pub fn reservations(&self) -> Result<Vec<Reservation>, Error> {
        #[derive(Deserialize)]
        struct All {
            reservations: Vec<Reservation>,
        }
        self.call("GET", "/v1/reservations", None).map(|All { reservations }| reservations)
    }

    pub fn grow_reservation(&self, reservation: &str, by: &Resizing) -> Result<Resized, Error> {
        self.json("POST", &path(reservation, "/grow"), &[], Some(by))
    }

    pub fn shrink_reservation(&self, reservation: &str, by: &Resizing) -> Result<Resized, Error> {
        self.json("POST", &path(reservation, "/shrink"), &[], Some(by))
    }

    /// With `evict`, the units that run in it are ended.
    pub fn release_reservation(&self, reservation: &str, evict: bool) -> Result<(), Error> {
        self.call("DELETE", &path(reservation, &format!("?evict={evict}")), None)
    }
}
