//! Holds a submitted unit to its time and its memory.

use xjob_collectors::Enclosure;
use xjob_schemas::{JobId, Limit, MILLISECOND, Metric, Nanos, UnitId, Values};

use crate::outlet::Outlet;

/// Under a limit on memory, samples are at most this far apart.
const WATCH: Nanos = 250 * MILLISECOND;

#[derive(Default)]
pub(crate) struct Limits {
    pub time: Option<Nanos>,
    pub memory_bytes: Option<i64>,
    pub passed: Option<Limit>,
    enclosure: Option<Enclosure>,
    /// When the time is up, unless the unit is suspended.
    deadline: Option<Nanos>,
}

pub(crate) fn cgroup_name(job: JobId, unit: UnitId) -> String {
    format!("xjob-{job}-{unit}")
}

impl Limits {
    pub(crate) fn new(time: Option<Nanos>, memory_bytes: Option<i64>) -> Self {
        Self { time, memory_bytes, ..Self::default() }
    }

    /// For a first process that is still held. False if it stays in its cgroup.
    pub(crate) fn enclose(&mut self, job: JobId, unit: UnitId, pid: u32, outlet: &Outlet) -> bool {
        self.enclosure = self.memory_bytes.and_then(|bytes| {
            let name = cgroup_name(job, unit);
            let by_agent =
                || outlet.link()?.borrow_mut().enclose(pid).then(|| Enclosure::named(&name))?;
            Enclosure::around(pid, &name, bytes).or_else(by_agent)
        });
        self.enclosure.is_some()
    }

    /// Starts or stops its clock.
    pub(crate) fn set_running(&mut self, running: bool, now: Nanos) {
        self.time = self.time_left(now);
        self.deadline = self.time.filter(|_| running).map(|left| now.saturating_add(left));
    }

    pub(crate) fn time_left(&self, now: Nanos) -> Option<Nanos> {
        self.deadline.map(|deadline| deadline - now).or(self.time)
    }

    pub(crate) fn deadline(&self) -> Option<Nanos> {
        self.deadline.filter(|_| self.passed.is_none())
    }

    pub(crate) fn interval(&self, wanted: Nanos) -> Nanos {
        if self.memory_bytes.is_some() { wanted.min(WATCH) } else { wanted }
    }

    /// A cgroup knows better than a sample does, as it can take back the page cache.
    pub(crate) fn is_over_memory(&self, totals: &Values) -> bool {
        match &self.enclosure {
            Some(enclosure) => enclosure.has_killed(),
            None => self.memory_bytes.is_some_and(|limit| totals.get(Metric::MEMORY) > Some(limit)),
        }
    }
}
