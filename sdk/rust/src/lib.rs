//! Puts an application's own numbers on the timeline of the xjob job that it runs in.
//!
//! ```
//! let loss = xjob::gauge("loss");
//! let steps = xjob::Metric::named("steps").description("Batches done").counter();
//! let _epoch = xjob::region("epoch");
//! loss.set(0.25);
//! steps.add(1);
//! ```
//!
//! A push writes to memory that the job's supervisor reads. It takes no lock, never blocks, and
//! makes a system call only the first time and after a pause. What was pushed outlives a crash of
//! the process. Threads, forked children and spawned children can all push; signal handlers must
//! not. Outside a job, nothing happens.
//!
//! In the other direction, [`param`] and [`changes`] give what `xjob param set` has set.

#[doc(hidden)]
pub mod board;
mod lane;
#[cfg(feature = "tracing")]
mod layer;
mod link;
mod metric;
mod params;
#[doc(hidden)]
pub mod raw;
mod registry;
#[doc(hidden)]
pub mod wire;

use std::marker::PhantomData;

#[cfg(feature = "tracing")]
pub use layer::RegionLayer;
pub use metric::{Counter, Flag, Gauge, Histogram, Integer, Metric, Scope, Text, Timestamp};
pub use params::{Change, Changes, changes, param};

/// Short for `Metric::named(name).gauge()`.
pub fn gauge(name: &str) -> Gauge {
    Metric::named(name).gauge()
}

/// Short for `Metric::named(name).counter()`.
pub fn counter(name: &str) -> Counter {
    Metric::named(name).counter()
}

/// Short for `Metric::named(name).histogram()`.
pub fn histogram(name: &str) -> Histogram {
    Metric::named(name).histogram()
}

/// Begins a named span of this thread's time, which ends when the result is dropped.
pub fn region(name: &str) -> Region {
    Region { depth: raw::begin(raw::region(name)), _on_one_thread: PhantomData }
}

/// Ending a region also ends any that are still open inside it.
#[must_use = "the region ends when this is dropped"]
#[derive(Debug)]
pub struct Region {
    depth: u32,
    _on_one_thread: PhantomData<*const ()>,
}

impl Drop for Region {
    fn drop(&mut self) {
        raw::end(self.depth);
    }
}

/// Whether this process runs in a job whose supervisor it can reach.
pub fn in_job() -> bool {
    link::segment().is_some()
}

/// How many of this process's pushes found no room. Counters still have their full sums, and
/// other numbers their last values.
pub fn dropped() -> u64 {
    link::segment().map_or(0, |segment| segment.dropped.load(std::sync::atomic::Ordering::Relaxed))
}
