//! The routes of the administrators' Lua scripts.

use crate::http::Route;

pub(super) fn table() -> Vec<Route> {
    Vec::new()
}
