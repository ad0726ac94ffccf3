//! Internal to xjob: the supervisor, which runs one unit and writes what it does to the log,
//! and what clears up after a supervisor that could not finish.

mod asking;
mod child;
mod desk;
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

pub use asking::ask_unit;
pub use desk::ask;
pub use inherited::Inherited;
pub use outbox::Outbox;
pub use recover::{forward, recover};
pub use run::{Finished, LeftoverPolicy, Run, Subject};
pub use supervisor::HEARTBEAT;
pub use xjob::wire::SOCKET_VARIABLE;
pub use xjob_collectors::{Options as TrackingOptions, Tracker};

/// Why a supervisor refuses a rule or a signal while it waits for its last actions.
pub const HAS_ENDED: &str = "the job has ended";

/// The wall clock.
pub fn now() -> xjob_schemas::Nanos {
    jiff::Timestamp::now().as_nanosecond() as i64
}

/// In one write, so that it does not mix with the job's own output.
pub fn warn(text: impl std::fmt::Display) {
    let _ = std::io::stderr().write_all(format!("xjob: warning: {text}\n").as_bytes());
}
