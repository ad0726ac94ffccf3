//! Internal to xjob: the supervisor, which runs one unit and writes what it does to the log; the
//! agent, which runs a node's supervisors; and what clears up after one that could not finish.

mod agent;
mod asking;
mod capture;
mod child;
mod console;
mod desk;
mod directory;
mod exec;
pub mod gateway;
mod inherited;
mod journal;
mod launcher;
mod limits;
pub mod local;
mod outage;
mod outbox;
mod outlet;
mod program;
mod recover;
pub mod replay;
mod run;
mod seat;
mod setting;
mod signals;
mod supervisor;
mod witness;
mod worker;

use std::io::Write;
use std::os::fd::BorrowedFd;

use nix::poll::{PollFd, PollFlags, poll};
use xjob_schemas::{Body, JobId, Message, UnitId};

pub use agent::{AgentOptions, OfferOptions, capacity, serve};
pub use asking::ask_unit;
pub use console::{Handshake, Seal, write_waiting};
pub use desk::ask;
pub use directory::Roster;
pub use inherited::Inherited;
pub use outage::Outage;
pub use outbox::Outbox;
pub use recover::{forward, recover};
pub use run::{Finished, LeftoverPolicy, Run, Subject, account, command_text, program_name};
pub use setting::soft_limits;
pub use signals::Signals;
pub use supervisor::HEARTBEAT;
pub use worker::work;
pub use xjob::wire::SOCKET_VARIABLE;
pub use xjob_collectors::{Options as TrackingOptions, TASK_SUPERVISOR};
pub use xjob_store::now;

/// Why a supervisor refuses a rule or a signal while it waits for its last actions.
pub const HAS_ENDED: &str = "the job has ended";

/// Why it refuses whatever another account asks over its socket.
const IS_ANOTHERS: &str = "the job is another user's";

fn is_readable(fd: BorrowedFd) -> bool {
    is_readable_within(fd, 0)
}

fn is_readable_within(fd: BorrowedFd, milliseconds: u8) -> bool {
    poll(&mut [PollFd::new(fd, PollFlags::POLLIN)], milliseconds) == Ok(1)
}

/// A message of now, from a writer that writes no other.
pub fn lone(job: JobId, unit: UnitId, body: Body) -> Message {
    Message::lone(job, unit, fastrand::u64(1..), now(), body)
}

/// In one write, so that it does not mix with the job's own output.
pub fn warn(text: impl std::fmt::Display) {
    let _ = std::io::stderr().write_all(format!("xjob: warning: {text}\n").as_bytes());
}
