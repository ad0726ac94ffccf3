//! Internal to xjob: how to speak to other batch systems.
//!
//! A driver is a TOML file, in the format of `docs/drivers.md`. Nothing here does I/O but through a [`Shell`].

mod driver;
mod format;
mod query;
mod request;
mod template;

use std::time::Duration;
use std::{fmt, io};

pub use driver::Driver;
pub use request::Request;

/// The login host, as the job's account.
pub trait Shell {
    /// An error of kind `NotFound` or `PermissionDenied` says that it never started. After any other, it may have.
    /// It does not get the variables whose names begin with one of `unset`.
    fn run(
        &self,
        command: &[String],
        unset: &[String],
        stdin: &[u8],
        timeout: Duration,
    ) -> io::Result<Output>;

    /// Makes or replaces a file of mode 0700, in a folder that exists.
    fn write(&self, path: &str, text: &str) -> io::Result<()>;
}

#[derive(Clone, Debug, Default)]
pub struct Output {
    /// None after a signal.
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

/// A job that was submitted. Systems use ids again, so it is known by its tag too.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Ticket {
    pub id: String,
    pub tag: String,
    pub folder: String,
}

#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Status {
    pub state: State,
    /// In the system's words, such as `PENDING (Priority)`.
    pub detail: String,
    pub exit_code: Option<i32>,
    pub signal: Option<i32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum State {
    /// Also any state that the driver does not know.
    Queued,
    Held,
    Running,
    Suspended,
    /// With any cause but `Exit`, some systems keep it in the queue until it is cancelled.
    Ended(Cause),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Cause {
    /// Its script ended, well or badly.
    Exit,
    Timeout,
    Oom,
    Cancelled,
    NodeFailure,
    Preempted,
    /// The system could not start it.
    Broken,
}

/// Each has one line, in the system's words where it had any.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Failure {
    /// Nothing was done; try again later.
    Outage(String),
    /// Only of a submission: the system may have the job, so look for its tag before sending it again.
    Unknown(String),
    Refused(String),
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let (Self::Outage(words) | Self::Unknown(words) | Self::Refused(words)) = self;
        f.write_str(words)
    }
}

impl std::error::Error for Failure {}
