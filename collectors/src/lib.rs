//! Internal to xjob: what the kernel says about a process tree, one module for each source.
//!
//! No source is enough alone. Event sources report [`change::Change`]s, `sampler` reads `/proc`,
//! `tree` reconciles both, and [`Collector`] drives them. This crate does not know the log.

mod cgroup;
mod change;
mod clock;
mod collector;
mod enclosure;
mod gpu;
mod memory;
mod netlink;
mod node;
mod occupants;
mod perf;
mod platform;
mod probe;
mod proc;
mod ptrace;
mod push;
mod recent;
mod sampler;
mod sources;
mod tree;
mod wait;

pub use cgroup::Cgroup;
pub use clock::{Clock, process_start};
pub use collector::{Collector, Notice, TASK_SUPERVISOR, pidfd};
pub use enclosure::Enclosure;
pub use gpu::{Card as GpuCard, cards as gpu_cards};
pub use node::{pressure as node_pressure, total_memory as node_memory};
pub use occupants::Occupants;
pub use perf::WarmPerf;
pub use platform::Platform;
pub use probe::{Check, Probe};
pub use push::{Harvest, Segment};
pub use sources::{Options, Spares};
pub use tree::WITNESS;

/// A process or thread id, as this process's pid namespace numbers them.
type Pid = u32;
