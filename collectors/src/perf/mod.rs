//! perf_event_open: a record of every fork, exec and exit, and counters. It needs no privilege
//! while `kernel.perf_event_paranoid` is at most 2.
//!
//! A ring is safe for one writer at a time. Side-band records are written by the CPU that the
//! ring is for, but a task's final counts by whichever CPU it exits on, under the counter's lock.
//! In one ring the two kinds overwrite each other and can stop it for good, with no record of
//! the loss. So the side band and each counter have rings of their own.

mod counters;
mod sideband;

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::sync::LazyLock;

use nix::unistd::{SysconfVar, sysconf};
use perf_event::data::Record;
use perf_event::events::Software;
use perf_event::{Builder, Clock, Counter, SampleFlag, Sampler};
use xjob_schemas::Metric;

pub(crate) use counters::{Counters, JobCounters};
pub(crate) use sideband::SideBand;

use crate::Pid;
use crate::change::{Change, Changes};

/// For the rings of all CPUs together: an eighth of the usual limit on locked memory.
const SET_BYTES: usize = 1 << 20;
const LARGEST_RING: usize = 256 << 10;
const SMALLEST_RING: usize = 32 << 10;
const LARGEST_RECORD: usize = 64;
const MISC_COMM_EXEC: u16 = 1 << 13;
/// A ring that is used again takes a second descriptor.
const MOST_SPARE: usize = 64;

nix::ioctl_write_int_bad!(set_output, nix::request_code_none!(b'$', 5));

/// An event that counts nothing, and whose records end with their monotonic time.
fn carrier(pid: Pid) -> Builder<'static> {
    let mut builder = Builder::new(Software::DUMMY);
    builder.observe_pid(pid as i32).enabled(true).sample(SampleFlag::TIME).sample_id_all(true);
    builder.clockid(Clock::new(libc::CLOCK_MONOTONIC));
    builder
}

/// The kernel rewrites its own code when the first event on a machine is opened and when the last is
/// closed, which takes milliseconds. While this is held, that is not a job's to wait for.
pub struct WarmPerf {
    _event: Option<Counter>,
}

impl WarmPerf {
    pub fn hold() -> Self {
        let mut faults = counters::counting(Metric::PAGE_FAULTS, 0);
        Self { _event: faults.enabled(false).build().ok() }
    }
}

/// Whose records a ring has.
#[derive(Clone, Copy, PartialEq)]
enum Purpose {
    SideBand,
    Counts(Metric),
}

struct Ring {
    sampler: Sampler,
    /// The event that writes here, if the sampler's own was an earlier unit's.
    guest: Option<Counter>,
    purpose: Purpose,
    cpu: usize,
    bytes: usize,
}

/// Rings that nothing writes to any more. Mapping a new one takes a quarter of a millisecond.
#[derive(Default)]
pub(crate) struct SpareRings(Vec<Ring>);

impl SpareRings {
    fn keep(&mut self, rings: Vec<Ring>) {
        self.0.extend(rings.into_iter().map(|ring| Ring { guest: None, ..ring }));
        self.0.truncate(MOST_SPARE);
    }

    /// An empty one, to which `event` now writes.
    fn lend(&mut self, event: &Counter, purpose: Purpose, cpu: usize) -> Option<Ring> {
        let at = self.0.iter().position(|ring| (ring.purpose, ring.cpu) == (purpose, cpu))?;
        let mut ring = self.0.swap_remove(at);
        while ring.sampler.next_record().is_some() {}
        // SAFETY: this request takes a descriptor, and no pointer.
        unsafe { set_output(event.as_raw_fd(), ring.sampler.as_raw_fd()) }.ok().map(|_| ring)
    }

    /// Covers every CPU, since a job can change its affinity.
    fn on_every_cpu(&mut self, builder: &mut Builder, purpose: Purpose) -> io::Result<Vec<Ring>> {
        self.on_cpus(builder, purpose, usize::MAX)
    }

    /// On the first CPUs that are online.
    fn on_cpus(
        &mut self,
        builder: &mut Builder,
        purpose: Purpose,
        most: usize,
    ) -> io::Result<Vec<Ring>> {
        static CPUS: LazyLock<usize> = LazyLock::new(|| {
            sysconf(SysconfVar::_NPROCESSORS_CONF).ok().flatten().unwrap_or(1) as usize
        });
        let mut bytes =
            (SET_BYTES / most.min(*CPUS).next_power_of_two()).clamp(SMALLEST_RING, LARGEST_RING);
        let rings = (0..*CPUS).map(|cpu| self.on_cpu(builder, purpose, cpu, &mut bytes));
        let is_offline = |error: &io::Error| error.raw_os_error() == Some(libc::ENODEV);
        let online = rings.filter(|ring| !ring.as_ref().is_err_and(is_offline));
        let rings = online.take(most).collect::<io::Result<Vec<_>>>()?;
        if rings.is_empty() { Err(io::Error::from_raw_os_error(libc::ENODEV)) } else { Ok(rings) }
    }

    /// A new ring is made if none is spare. Rings count against locked memory, so `bytes` is lowered if need be.
    fn on_cpu(
        &mut self,
        builder: &mut Builder,
        purpose: Purpose,
        cpu: usize,
        bytes: &mut usize,
    ) -> io::Result<Ring> {
        loop {
            let event = builder.one_cpu(cpu).build()?;
            if let Some(ring) = self.lend(&event, purpose, cpu) {
                return Ok(Ring { guest: Some(event), ..ring });
            }
            match event.sampled(*bytes) {
                Err(_) if *bytes > SMALLEST_RING => *bytes /= 2,
                sampler => {
                    return Ok(Ring {
                        sampler: sampler?,
                        guest: None,
                        purpose,
                        cpu,
                        bytes: *bytes,
                    });
                }
            }
        }
    }
}

impl Ring {
    fn event(&mut self) -> &mut Counter {
        self.guest.as_mut().unwrap_or(self.sampler.as_counter_mut())
    }

    fn fd(&self) -> BorrowedFd<'_> {
        let event = self.guest.as_ref().unwrap_or(self.sampler.as_counter());
        // SAFETY: the event owns the descriptor, and outlives the borrow.
        unsafe { BorrowedFd::borrow_raw(event.as_raw_fd()) }
    }

    /// `translate` is also told whether a new name comes from an `exec`.
    fn drain(
        &mut self,
        clock: &crate::Clock,
        changes: &mut Changes,
        translate: impl Fn(Record, bool) -> Option<Change>,
    ) {
        let mut bytes = 0;
        while let Some(record) = self.sampler.next_record() {
            bytes += size_of::<u64>() + record.len();
            let stamp =
                record.to_contiguous().last_chunk().map_or(0, |&stamp| u64::from_ne_bytes(stamp));
            let is_exec = record.misc() & MISC_COMM_EXEC != 0;
            match record.parse_record() {
                Ok(Record::Lost(lost)) => changes.lost += lost.lost,
                Ok(parsed) => changes.timed.extend(
                    translate(parsed, is_exec).map(|change| (clock.of_record(stamp), change)),
                ),
                Err(_) => changes.lost += 1,
            }
        }
        // The kernel reports a loss with the next record that fits, and there may be no next.
        if bytes + LARGEST_RECORD > self.bytes {
            changes.lost += 1;
        }
    }
}
