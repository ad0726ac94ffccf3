//! A unit's processes. Those that have stopped changing rest: their figures are kept in sums, and a
//! sample visits only the others. Whoever takes one to change it wakes it.

use std::collections::BTreeMap;

use xjob_schemas::{Kind, Metric, Nanos, TaskId, Values};

use super::Process;
use crate::Pid;

/// The figures of some processes.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Sums {
    /// Their own counters, and the highest peak of any one.
    pub own: Values,
    /// The counters of the living, and of all that those have waited for.
    pub with_reaped: Values,
    /// These are of the living that are not hidden.
    pub processes: i64,
    pub threads: i64,
    memory: i64,
    measured: i64,
}

impl Sums {
    /// A `sign` of -1 takes it out again.
    fn add(&mut self, process: &Process, sign: i64) {
        let add = |sums: &mut Values, values: &Values| {
            let counters = values.iter().filter(|(it, _)| it.kind() == Some(Kind::Counter));
            counters.for_each(|(metric, value)| sums.add(metric, sign * value));
        };
        add(&mut self.own, &process.series.values);
        if process.is_alive() {
            add(&mut self.with_reaped, &process.watch.with_reaped);
        }
        if process.is_hidden {
            return;
        }
        if let Some(peak) = process.series.values.get(Metric::PEAK_MEMORY) {
            self.own.raise(Metric::PEAK_MEMORY, peak);
        }
        if process.is_alive() {
            self.processes += sign;
            self.threads += sign * process.live_threads as i64;
            if let Some(memory) = process.watch.memory.estimate() {
                self.memory += sign * memory;
                self.measured += sign;
            }
        }
    }

    /// What the living hold. `None` if none of them could be read.
    pub(crate) fn memory(&self) -> Option<i64> {
        (self.measured > 0).then_some(self.memory)
    }
}

/// What shows that it has run is kept here, so that asking does not touch the process's memory.
struct Resting {
    pid: Pid,
    cpu: Nanos,
    process: Box<Process>,
}

/// Ids rise with creation, so a process comes after its ancestors.
#[derive(Default)]
pub(crate) struct Roster {
    awake: BTreeMap<TaskId, Box<Process>>,
    resting: BTreeMap<TaskId, Resting>,
    /// Of the resting and the forgotten.
    sums: Sums,
    sampled_at: Nanos,
}

impl Roster {
    pub(super) fn insert(&mut self, process: Process) {
        self.awake.insert(process.record.id, Box::new(process));
    }

    pub(crate) fn get(&self, id: TaskId) -> Option<&Process> {
        self.awake.get(&id).or_else(|| Some(&self.resting.get(&id)?.process)).map(Box::as_ref)
    }

    pub(crate) fn get_mut(&mut self, id: TaskId) -> Option<&mut Process> {
        self.wake(id);
        self.awake.get_mut(&id).map(Box::as_mut)
    }

    fn wake(&mut self, id: TaskId) {
        if let Some(Resting { mut process, .. }) = self.resting.remove(&id) {
            self.sums.add(&process, -1);
            // Its series learn how long it has been idle.
            process.sample(self.sampled_at);
            self.awake.insert(id, process);
        }
    }

    pub(crate) fn awake(&self) -> impl Iterator<Item = &Process> {
        self.awake.values().map(Box::as_ref)
    }

    pub(crate) fn awake_mut(&mut self) -> impl Iterator<Item = &mut Process> {
        self.awake.values_mut().map(Box::as_mut)
    }

    pub(crate) fn wake_all(&mut self) -> impl Iterator<Item = &mut Process> {
        while let Some((&id, _)) = self.resting.first_key_value() {
            self.wake(id);
        }
        self.awake_mut()
    }

    /// In order of id.
    pub(crate) fn alive(&self) -> Vec<&Process> {
        let resting = self.resting.values().map(|it| it.process.as_ref());
        let mut alive: Vec<_> = self.awake().filter(|it| it.is_alive()).chain(resting).collect();
        alive.sort_by_key(|process| process.record.id);
        alive
    }

    pub(crate) fn count_alive(&self) -> usize {
        self.resting.len() + self.awake().filter(|process| process.is_alive()).count()
    }

    pub(crate) fn count_threads(&self) -> usize {
        self.sums.threads as usize + self.awake().map(|it| it.live_threads).sum::<usize>()
    }

    /// The first living process from this id on, but for the resting whose CPU time is as it was.
    pub(crate) fn next_to_read(
        &mut self,
        from: TaskId,
        cpu_of: impl Fn(Pid) -> Option<Nanos>,
    ) -> Option<&mut Process> {
        let awake = self.awake.range(from..).find(|(_, it)| it.is_alive()).map(|(&id, _)| id);
        let mut earlier = self.resting.range(from..awake.unwrap_or(TaskId::MAX));
        let moved = earlier.find(|(_, it)| cpu_of(it.pid) != Some(it.cpu)).map(|(&id, _)| id);
        self.get_mut(moved.or(awake)?)
    }

    /// Notes the figures of the living in their series, and adds up those of all that there have been.
    pub(crate) fn sample(&mut self, time: Nanos) -> Sums {
        self.sampled_at = time;
        let mut sums = self.sums.clone();
        for process in self.awake_mut() {
            process.add_up();
            sums.add(process, 1);
            if process.is_alive() && !process.is_hidden {
                process.sample(time);
            }
        }
        sums
    }

    /// Gives `write` each that is awake, but for those that ended at `settled` or later. Then the ended are
    /// forgotten, and the quiet that started before `settled` rest.
    pub(super) fn settle(&mut self, settled: Nanos, mut write: impl FnMut(&mut Process)) {
        let leaves = |_: &TaskId, process: &mut Box<Process>| {
            if process.in_doubt || process.record.ended.is_some_and(|ended| ended >= settled) {
                return false;
            }
            write(process);
            !process.is_alive() || process.record.started < settled && process.is_quiet()
        };
        for (id, process) in self.awake.extract_if(.., leaves) {
            self.sums.add(&process, 1);
            if let Some(cpu) = process.watch.cpu.filter(|_| process.is_alive()) {
                self.resting.insert(id, Resting { pid: process.record.pid, cpu, process });
            }
        }
    }
}
