//! Internal to xjob: the supervisor, which runs one unit and writes what it does to the log,
//! and what clears up after a supervisor that could not finish.

mod child;
mod inherited;
mod journal;
mod launcher;
mod outbox;
mod recover;
pub mod replay;
mod run;
mod seat;
mod signals;
mod supervisor;
mod witness;

use std::io::Write;

pub use inherited::Inherited;
pub use outbox::Outbox;
pub use recover::{forward, recover};
pub use run::{Finished, LeftoverPolicy, Run};
pub use supervisor::HEARTBEAT;
pub use xjob_collectors::{Options as TrackingOptions, Tracker};

/// The wall clock.
pub fn now() -> xjob_schemas::Nanos {
    jiff::Timestamp::now().as_nanosecond() as i64
}

/// In one write, so that it does not mix with the job's own output.
pub fn warn(text: impl std::fmt::Display) {
    let _ = std::io::stderr().write_all(format!("xjob: warning: {text}\n").as_bytes());
}
