//! HTTP itself: connections, the checks that every request passes, and how routes are declared.

mod front;
mod listen;
mod openapi;
mod reply;
mod route;

pub(crate) use front::Front;
pub(crate) use listen::listen;
pub(crate) use reply::{Created, Download, Events, Json, Output, Response, text};
pub(crate) use route::{Access, Call, Input, NoQuery, Route, refusal};
