//! What can go wrong with a log or a file, and whether it may pass.

use std::path::{Path, PathBuf};

use crate::{MAX_PAYLOAD, jetstream, sqlite};

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Each message is one whole line: causes are part of the text.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("cannot use {}: {cause}", path.display())]
    File { path: PathBuf, cause: String },
    #[error("cannot use {}: {cause}{}", path.display(), remedy(path))]
    Damaged { path: PathBuf, cause: String },
    #[error("cannot use NATS at {address}: {cause}")]
    Nats { address: String, cause: String },
    /// An `xjob server` is away or busy.
    #[error("{0}")]
    Server(String),
    /// With the HTTP status that says why.
    #[error("{cause}")]
    Refused { status: u16, cause: String },
    #[error("a message of {0} bytes is over the log's limit of {MAX_PAYLOAD}")]
    TooLarge(usize),
    #[error("a replica of the log lags behind")]
    Lagging,
    #[error("blob {0} is missing or damaged")]
    Blob(String),
    #[error("{0}")]
    Setting(String),
}

impl Error {
    /// Whether it may be of a server that is away or busy, so that it is worth trying again.
    pub fn may_pass(&self) -> bool {
        match self {
            Self::Nats { cause, .. } => {
                !["authorization", "cert", "not permitted"].iter().any(|word| cause.contains(word))
                    && cause != jetstream::OFF
            }
            other => matches!(other, Self::Lagging | Self::Server(_)),
        }
    }

    pub fn is_outage(&self) -> bool {
        matches!(self, Self::Nats { .. } | Self::Server(_))
    }

    pub fn refused(status: u16, cause: impl ToString) -> Self {
        Self::Refused { status, cause: cause.to_string() }
    }
}

/// Names the file that an error is about.
pub(crate) trait At<T> {
    fn at(self, path: &Path) -> Result<T>;
}

impl<T, E: std::fmt::Display + 'static> At<T> for Result<T, E> {
    fn at(self, path: &Path) -> Result<T> {
        self.map_err(|error| {
            let (path, cause) = (path.to_owned(), error.to_string());
            if (&error as &dyn std::any::Any).downcast_ref().is_some_and(sqlite::is_damage) {
                Error::Damaged { path, cause }
            } else {
                Error::File { path, cause }
            }
        })
    }
}

/// Only xjob's own files have one.
fn remedy(path: &Path) -> &'static str {
    let is_own = std::path::absolute(xjob_client::home()).is_ok_and(|home| path.starts_with(home));
    if is_own { "; `xjob doctor --repair` saves what can be read" } else { "" }
}
