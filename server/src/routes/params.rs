//! The routes of a job's parameters.

use crate::http::Route;

pub(super) fn table() -> Vec<Route> {
    Vec::new()
}
