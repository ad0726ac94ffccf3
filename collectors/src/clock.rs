//! A unit's timeline, and the CPU clocks of its processes.

use std::sync::LazyLock;

use nix::time::ClockId;
use xjob_schemas::{Nanos, SECOND};

use crate::Pid;

fn read(clock: ClockId) -> Option<Nanos> {
    clock.now().ok().map(|time| std::time::Duration::from(time).as_nanos() as Nanos)
}

fn always(clock: ClockId) -> Nanos {
    read(clock).expect("Linux has this clock")
}

/// Reads the wall clock once and the monotonic clock from then on, so a step cannot show.
#[derive(Clone, Copy, Debug)]
pub struct Clock {
    /// The wall-clock time at which this process's monotonic clock read zero.
    zero: Nanos,
    /// How far a time namespace has moved that clock from the one on the kernel's records.
    shift: Nanos,
}

impl Clock {
    pub fn start() -> Self {
        static SHIFT: LazyLock<Nanos> = LazyLock::new(|| {
            let offsets = std::fs::read_to_string("/proc/self/timens_offsets").unwrap_or_default();
            let numbers: Vec<Nanos> =
                offsets.split_whitespace().skip(1).map_while(|word| word.parse().ok()).collect();
            if let [seconds, nanos] = numbers[..] { seconds * SECOND + nanos } else { 0 }
        });
        let zero = always(ClockId::CLOCK_REALTIME) - always(ClockId::CLOCK_MONOTONIC);
        Self { zero, shift: *SHIFT }
    }

    pub fn now(&self) -> Nanos {
        self.zero + always(ClockId::CLOCK_MONOTONIC)
    }

    pub(crate) fn monotonic(&self, time: Nanos) -> u64 {
        (time - self.zero) as u64
    }

    /// The time of a stamp on a perf or connector record.
    pub(crate) fn of_record(&self, stamp: u64) -> Nanos {
        self.zero + self.shift + stamp as Nanos
    }

    /// The start time in a `stat` file, which counts from boot.
    pub(crate) fn of_start(&self, since_boot: Nanos) -> Nanos {
        self.now() - (always(ClockId::CLOCK_BOOTTIME) - since_boot)
    }
}

/// When the process that now has this id started.
pub fn process_start(pid: Pid) -> Option<Nanos> {
    let stat = crate::proc::Proc::mounted()?.stat(pid)?;
    Some(Clock::start().of_start(crate::proc::ticks(stat.starttime)))
}

/// The CPU time of all threads that a process has had. `None` once it has been reaped.
pub(crate) fn process_cpu(pid: Pid) -> Option<Nanos> {
    // What clock_getcpuclockid computes, without its second system call.
    const SCHEDULER_CLOCK: i32 = 2;
    read(ClockId::from_raw(!(pid as i32) << 3 | SCHEDULER_CLOCK))
}

/// The CPU time of the calling thread.
pub(crate) fn own_cpu() -> Nanos {
    always(ClockId::CLOCK_THREAD_CPUTIME_ID)
}
