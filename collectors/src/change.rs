//! What event sources report, in one vocabulary.

use xjob_schemas::{Exit, Metric, Nanos, Values};

use crate::Pid;

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Change {
    /// A new process if `tid` is `pid`, and otherwise a new thread of `pid`.
    Fork {
        pid: Pid,
        tid: Pid,
        ppid: Pid,
        ptid: Pid,
    },
    Exec {
        pid: Pid,
        name: Option<String>,
        command: Option<Vec<String>>,
    },
    Rename {
        tid: Pid,
        name: String,
    },
    Exit {
        tid: Pid,
        exit: Option<Exit>,
        last: Option<LastWords>,
    },
    /// One CPU's part of a thread's perf count. It comes just before or after the thread's exit.
    Count {
        tid: Pid,
        metric: Metric,
        tally: Tally,
    },
}

/// A thread's own figures as it exits.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct LastWords {
    pub name: String,
    pub values: Values,
}

/// A perf count, with how long its task ran and for how much of that time it was counted.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Tally {
    pub count: u64,
    pub enabled: u64,
    pub running: u64,
}

impl Tally {
    /// Adds another CPU's part. Each part was enabled all along, and ran while the task was there.
    pub(crate) fn add(&mut self, part: Self) {
        *self = Self {
            count: self.count + part.count,
            enabled: self.enabled.max(part.enabled),
            running: self.running + part.running,
        };
    }

    /// Hardware counters take turns when there are too few, so theirs is scaled to the whole time.
    /// One that never got a turn is unknown.
    pub(crate) fn value(&self, metric: Metric) -> Option<i64> {
        if metric == Metric::TASK_CLOCK {
            return self.enabled.try_into().ok();
        }
        if metric == Metric::PAGE_FAULTS || self.running >= self.enabled {
            return self.count.try_into().ok();
        }
        (u128::from(self.count) * u128::from(self.enabled))
            .checked_div(self.running.into())?
            .try_into()
            .ok()
    }
}

/// What one look at the sources found.
#[derive(Default)]
pub(crate) struct Changes {
    pub timed: Vec<(Nanos, Change)>,
    /// Records that the kernel had no room for, or a lower bound of them.
    pub lost: u64,
}

/// A name from a fixed-size field of a kernel record.
pub(crate) fn name(field: &[u8]) -> String {
    String::from_utf8_lossy(field.split(|&byte| byte == 0).next().unwrap_or_default()).into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hardware_counts_are_scaled_for_multiplexing_and_not_for_migration() {
        let cycles = |parts: &[(u64, u64)]| {
            let mut sum = Tally::default();
            parts
                .iter()
                .for_each(|&(count, running)| sum.add(Tally { count, enabled: 40, running }));
            sum.value(Metric::CYCLES)
        };
        assert_eq!(cycles(&[(100, 40)]), Some(100));
        assert_eq!(cycles(&[(75, 30), (25, 10)]), Some(100));
        assert_eq!(cycles(&[(75, 6), (25, 4)]), Some(400));
        assert_eq!(cycles(&[(1 << 60, 20)]), Some(1 << 61));
        assert_eq!(cycles(&[(0, 0)]), None);
    }
}
