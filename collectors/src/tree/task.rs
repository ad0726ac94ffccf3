//! One process and its threads, and how figures from several sources make up its own.

use std::collections::BTreeMap;

use xjob_schemas::{MILLISECOND, Metric, Nanos, ProcessRecord, TaskId, ThreadRecord, Values};

use super::Series;
use crate::change::{LastWords, Tally};
use crate::perf::Counters;
use crate::sampler::Watch;

/// The longest scheduler tick.
const TICK: Nanos = 10 * MILLISECOND;

#[derive(Default)]
pub(crate) struct Process {
    pub record: ProcessRecord,
    /// The record as it was last written.
    pub(super) written: Option<ProcessRecord>,
    /// Its own figures, without its children's.
    pub series: Series,
    /// Those that are alive, and those that have just ended.
    pub threads: BTreeMap<TaskId, Thread>,
    pub live_threads: usize,
    /// The counters of the threads that are no longer in `threads`.
    pub(super) past_threads: Values,
    /// Its threads have figures that [`Self::add_up`] has not seen.
    pub threads_changed: bool,
    /// Some thread ended without last words.
    pub(super) incomplete: bool,
    /// It was read as a zombie, so its CPU time is final.
    pub reaped: bool,
    /// It was found in `/proc`, and the record of its fork may yet come.
    pub(super) discovered: bool,
    /// The next `exec` is of the command that the record already has.
    pub(super) about_to_exec: bool,
    /// Its `exec` was reported without the new name.
    pub unnamed: bool,
    /// perf reported its exit, and `/proc` then showed it alive.
    pub in_doubt: bool,
    /// It is one of xjob's wrappers.
    pub is_hidden: bool,
    pub(super) hidden_parent: Option<TaskId>,
    pub watch: Watch,
}

#[derive(Default)]
pub(crate) struct Thread {
    pub record: ThreadRecord,
    pub(super) written: Option<ThreadRecord>,
    pub series: Series,
    /// An event source has reported its exit.
    pub(super) reported: bool,
    last_words: Option<Values>,
    /// perf's counts of its whole life, which are kept beyond giving its CPU time only on request.
    pub(super) tallies: BTreeMap<Metric, Tally>,
    keeps_counters: bool,
    /// Its CPU time when `/proc` was last read.
    pub cpu_when_read: Option<Nanos>,
    pub counters: Counters,
}

impl Thread {
    pub(super) fn new(record: ThreadRecord, keeps_counters: bool) -> Self {
        Self { record, keeps_counters, ..Self::default() }
    }

    pub(crate) fn is_alive(&self) -> bool {
        self.record.ended.is_none()
    }

    /// Takes in what was reported as it ended.
    fn conclude(&mut self) {
        let values = &mut self.series.values;
        let counts: Values = self
            .tallies
            .iter()
            .filter_map(|(&metric, tally)| Some((metric, tally.value(metric)?)))
            .collect();
        let task_clock = counts.get(Metric::TASK_CLOCK);
        if self.keeps_counters {
            values.update(&counts);
        }
        let Some(mut last) = self.last_words.clone() else {
            return task_clock.into_iter().for_each(|cpu| values.raise(Metric::CPU, cpu));
        };
        // The scheduler's figure can be a tick behind. perf's is current, but in a virtual
        // machine it includes the time that the host gave to others.
        if let Some(counted) = task_clock {
            let cpu = last.get(Metric::CPU).unwrap_or(counted);
            last.set(Metric::CPU, counted.clamp(cpu, cpu + TICK));
        }
        // User and system time count ticks. As the kernel does, keep only their ratio.
        if let (Some(cpu), Some(user), Some(system)) =
            (last.get(Metric::CPU), last.get(Metric::USER), last.get(Metric::SYSTEM))
        {
            let system = (i128::from(cpu) * i128::from(system))
                .checked_div((user + system).into())
                .unwrap_or(0) as Nanos;
            last.extend([(Metric::USER, cpu - system), (Metric::SYSTEM, system)]);
        }
        values.update(&last);
    }
}

impl Process {
    pub(crate) fn is_alive(&self) -> bool {
        self.record.ended.is_none()
    }

    pub(super) fn rename(&mut self, thread: TaskId, name: String) {
        if let Some(thread) = self.threads.get_mut(&thread) {
            if thread.record.tid == self.record.pid {
                self.record.name.clone_from(&name);
                self.unnamed = false;
            }
            thread.record.name = name;
        }
    }

    pub(super) fn hear(&mut self, id: TaskId, LastWords { name, mut values }: LastWords) {
        self.rename(id, name);
        if let Some(peak) = values.get(Metric::PEAK_MEMORY) {
            self.series.values.raise(Metric::PEAK_MEMORY, peak);
        }
        values.retain(|metric, _| metric != Metric::PEAK_MEMORY);
        self.threads.entry(id).and_modify(|thread| thread.last_words = Some(values));
        self.threads_changed = true;
    }

    /// The process ends with its last thread.
    pub(crate) fn end_thread(&mut self, id: TaskId, time: Nanos) {
        if let Some(thread) = self.threads.get_mut(&id).filter(|thread| thread.is_alive()) {
            thread.record.ended = Some(time.max(thread.record.started));
            self.live_threads -= 1;
            self.threads_changed = true;
            if self.live_threads == 0 {
                self.record.ended =
                    self.threads.values().filter_map(|thread| thread.record.ended).max();
            }
        }
    }

    pub(crate) fn end(&mut self, time: Nanos) {
        for id in self.threads.keys().copied().collect::<Vec<_>>() {
            self.end_thread(id, time);
        }
    }

    /// Raises its counters to the sums of its threads'. Each is a lower bound of the truth.
    pub(crate) fn add_up(&mut self) {
        if !std::mem::take(&mut self.threads_changed) {
            return;
        }
        let mut sums = self.past_threads.clone();
        for thread in self.threads.values_mut() {
            if !thread.is_alive() {
                thread.conclude();
            }
            sums.add_counters(&thread.series.values);
        }
        sums.retain(|metric, _| !(self.reaped && metric == Metric::CPU));
        self.series.values.update(&sums);
    }

    pub(crate) fn sample(&mut self, time: Nanos) {
        self.series.sample(time);
        if self.record.threaded {
            self.threads
                .values_mut()
                .filter(|thread| thread.is_alive())
                .for_each(|thread| thread.series.sample(time));
        }
    }

    /// Whether samples have nothing to do with it until it runs again.
    pub(super) fn is_quiet(&self) -> bool {
        let is_quiet =
            |it: &Thread| it.is_alive() && (!self.record.threaded || it.series.is_quiet());
        self.series.is_quiet()
            && self.threads.values().all(is_quiet)
            && self.watch.cpu.is_some()
            && !(self.is_hidden || self.watch.memory.changed)
            && self.series.values.get(Metric::GPU_MEMORY).is_none_or(|bytes| bytes == 0)
    }

    /// Removes the threads that ended before `time`, and keeps their counters.
    pub(super) fn settle_threads(&mut self, time: Nanos) -> Vec<Thread> {
        self.add_up();
        let over =
            |_: &TaskId, thread: &mut Thread| thread.record.ended.is_some_and(|ended| ended < time);
        let settled: Vec<_> = self.threads.extract_if(.., over).map(|(_, thread)| thread).collect();
        for thread in &settled {
            self.past_threads.add_counters(&thread.series.values);
            self.incomplete |= thread.last_words.is_none();
        }
        settled
    }
}
