//! How a process that runs for long sits out a log that cannot be used.

use std::time::{Duration, Instant};

use xjob_store::{Error, Location, Log, Result};

const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LAST_PAUSE: Duration = Duration::from_secs(2);
/// Longer than NATS servers take to choose a new leader.
const BRIEF: Duration = Duration::from_secs(20);

/// When it began, if there is one.
#[derive(Default)]
pub struct Outage(Option<Instant>);

impl Outage {
    /// Warns at the first failure, and pauses before the next try.
    pub fn wait_out(&mut self, error: &dyn std::fmt::Display) {
        let began = self.0.get_or_insert_with(|| {
            crate::warn(format_args!("{error}; still trying"));
            Instant::now()
        });
        std::thread::sleep((began.elapsed() / 10).clamp(FIRST_PAUSE, LAST_PAUSE));
    }

    pub fn is_brief(&self) -> bool {
        self.0.is_none_or(|began| began.elapsed() < BRIEF)
    }

    /// Whether there was one.
    pub fn end(&mut self) -> bool {
        self.0.take().is_some()
    }

    /// For work that can be repeated. It gives up only on a server being away for long, or on any other error.
    pub fn ride<T>(work: impl FnMut() -> Result<T>) -> Result<T> {
        Self::retry(work, |error| Some(error))
    }

    /// The same, for work that has errors of its own too.
    pub fn ride_any<T>(work: impl FnMut() -> anyhow::Result<T>) -> anyhow::Result<T> {
        Self::retry(work, anyhow::Error::downcast_ref)
    }

    fn retry<T, E: std::fmt::Display>(
        mut work: impl FnMut() -> Result<T, E>,
        of_log: fn(&E) -> Option<&Error>,
    ) -> Result<T, E> {
        let mut outage = Self::default();
        loop {
            match work() {
                Err(error) if of_log(&error).is_some_and(Error::may_pass) && outage.is_brief() => {
                    outage.wait_out(&error)
                }
                outcome => return outcome,
            }
        }
    }

    /// For a service, which may be started before its server.
    pub fn open(location: &Location) -> Result<Box<dyn Log>> {
        Self::ride(|| location.open())
    }
}
