//! How long a log keeps what it has, and how much.

use serde::{Deserialize, Serialize};

use crate::{DAY, Nanos, SECOND};

/// `None` is no limit. Ages count from a job's last event.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Retention {
    /// Of a job's samples, output and files.
    pub age: Option<Nanos>,
    /// Of its events, which are its summary.
    pub summary_age: Option<Nanos>,
    /// Of the whole log.
    pub bytes: Option<u64>,
    /// Nothing newer is removed for the sake of `bytes`.
    pub spare: Nanos,
}

impl Default for Retention {
    fn default() -> Self {
        Self { age: Some(90 * DAY), summary_age: None, bytes: Some(10 << 30), spare: 3600 * SECOND }
    }
}
