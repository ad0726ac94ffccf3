//! How much of the server one user, or one address that proves nothing, can take.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use xjob_store::{Error, Result};

use crate::config::Config;
use crate::hub::lock;

const FAILURES_PER_SECOND: f64 = 20.0;
/// Past this many, the buckets that have filled up again are forgotten.
const BUCKETS_KEPT: usize = 10_000;

/// What is held for a while.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Hold {
    Connection,
    Request,
    Stream,
    /// A request that waits for something to happen.
    Wait,
    Export,
}

type Held = Arc<Mutex<HashMap<(Hold, String), u32>>>;

/// Given back when it is dropped.
pub(crate) struct Ticket(Held, (Hold, String));

impl Drop for Ticket {
    fn drop(&mut self) {
        let mut held = lock(&self.0);
        if held.get_mut(&self.1).map(|count| std::mem::replace(count, *count - 1)) == Some(1) {
            held.remove(&self.1);
        }
    }
}

/// Each holds one second's worth.
struct Buckets(f64, Mutex<HashMap<String, (f64, Instant)>>);

impl Buckets {
    fn take(&self, who: &str) -> bool {
        let (rate, mut buckets, now) = (self.0, lock(&self.1), Instant::now());
        if buckets.len() > BUCKETS_KEPT {
            buckets.retain(|_, (_, filled)| filled.elapsed().as_secs() == 0);
        }
        let (level, filled) = buckets.entry(who.into()).or_insert((rate, now));
        *level = rate.min(*level + rate * (now - std::mem::replace(filled, now)).as_secs_f64());
        let is_allowed = *level >= 1.0;
        *level -= f64::from(u8::from(is_allowed));
        is_allowed
    }
}

pub(crate) struct Quotas {
    streams: u32,
    held: Held,
    requests: Buckets,
    failures: Buckets,
}

impl Quotas {
    pub(crate) fn new(config: &Config) -> Self {
        Self {
            streams: config.streams_per_user,
            held: Held::default(),
            requests: Buckets(config.requests_per_second.into(), Mutex::default()),
            failures: Buckets(FAILURES_PER_SECOND, Mutex::default()),
        }
    }

    pub(crate) fn hold(&self, kind: Hold, who: &str) -> Result<Ticket> {
        let (most, what) = match kind {
            Hold::Connection => (2048, "connections"),
            Hold::Request => (512, "requests under way"),
            Hold::Stream => (self.streams, "open streams"),
            Hold::Wait => (384, "requests that wait"),
            Hold::Export => (4, "exports under way"),
        };
        let (mut held, key) = (lock(&self.held), (kind, who.to_owned()));
        let count = held.entry(key.clone()).or_default();
        if *count == most {
            return Err(Error::refused(
                429,
                format!("{who} has {most} {what}, which is the limit"),
            ));
        }
        *count += 1;
        Ok(Ticket(self.held.clone(), key))
    }

    pub(crate) fn held(&self, kind: Hold) -> u32 {
        lock(&self.held)
            .iter()
            .filter(|((other, _), _)| *other == kind)
            .map(|(_, count)| count)
            .sum()
    }

    pub(crate) fn count_request(&self, user: &str) -> Result<()> {
        let over = || {
            Error::refused(
                429,
                format!("{user} is over the limit of {} requests a second", self.requests.0),
            )
        };
        self.requests.take(user).then_some(()).ok_or_else(over)
    }

    pub(crate) fn count_failure(&self, address: &str) -> Result<()> {
        let over = || {
            Error::refused(
                429,
                format!(
                    "{address} is over the limit of {FAILURES_PER_SECOND} unknown credentials a second"
                ),
            )
        };
        self.failures.take(address).then_some(()).ok_or_else(over)
    }
}
