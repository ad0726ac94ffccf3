//! perf counters: for a whole job, and for each thread in it.

use std::io;

use perf_event::data::Record;
use perf_event::events::{Hardware, Software};
use perf_event::{Builder, Counter};
use xjob_schemas::{Metric, Values};

use super::{Purpose, Ring, SpareRings, carrier};
use crate::change::{Change, Changes, Tally};
use crate::{Clock, Pid};

const METRICS: [Metric; 6] = [
    Metric::TASK_CLOCK,
    Metric::PAGE_FAULTS,
    Metric::CYCLES,
    Metric::INSTRUCTIONS,
    Metric::CACHE_MISSES,
    Metric::BRANCH_MISSES,
];

pub(super) fn counting(metric: Metric, pid: Pid) -> Builder<'static> {
    let mut builder = carrier(pid);
    match metric {
        Metric::TASK_CLOCK => &mut builder,
        Metric::PAGE_FAULTS => builder.event(Software::PAGE_FAULTS),
        Metric::CYCLES => builder.event(Hardware::CPU_CYCLES),
        Metric::INSTRUCTIONS => builder.event(Hardware::INSTRUCTIONS),
        Metric::CACHE_MISSES => builder.event(Hardware::CACHE_MISSES),
        Metric::BRANCH_MISSES => builder.event(Hardware::BRANCH_MISSES),
        _ => unreachable!("{metric:?} is not a perf counter"),
    };
    builder
}

/// Of a counter that is made of one event, or of one for each CPU. The task clock is how long the
/// page-fault counter ran: the event that reports it for each task has no sound total.
fn read<'a>(metric: Metric, events: impl IntoIterator<Item = &'a mut Counter>) -> Values {
    let add = |mut sum: Tally, event: &mut Counter| {
        let data = event.read_full().ok()?;
        sum.add(Tally {
            count: data.count(),
            enabled: data.time_enabled()?.as_nanos() as u64,
            running: data.time_running()?.as_nanos() as u64,
        });
        Some(sum)
    };
    let sum = (metric != Metric::TASK_CLOCK)
        .then(|| events.into_iter().try_fold(Tally::default(), add))
        .flatten();
    let clock = sum
        .filter(|_| metric == Metric::PAGE_FAULTS)
        .map(|sum| (Metric::TASK_CLOCK, sum.running as i64));
    sum.and_then(|sum| Some((metric, sum.value(metric)?))).into_iter().chain(clock).collect()
}

pub(super) fn read_rings(metric: Metric, rings: &mut [Ring]) -> Values {
    read(metric, rings.iter_mut().map(Ring::event))
}

/// Counters of one event each.
#[derive(Default)]
pub(crate) struct Counters(Vec<(Metric, Counter)>);

impl Counters {
    pub(crate) fn read(&mut self) -> Values {
        let mut values = Values::default();
        self.0.iter_mut().for_each(|(metric, counter)| values.update(&read(*metric, [counter])));
        values
    }
}

/// Counters that every task of a job inherits.
pub(crate) struct JobCounters {
    /// One event that is not inherited stops the kernel from swapping the root's events with a
    /// child's, which would credit their values to the wrong counters.
    _anchor: Counter,
    silent: Counters,
    /// These report each task's count as it exits. That takes a ring, and so an event for each CPU;
    /// except for the task clock, which is how long any one event was enabled.
    reporting: Vec<(Metric, Vec<Ring>)>,
}

impl JobCounters {
    /// Opens what the machine has. Only CPU time is reported for each task, unless `per_task`.
    pub(crate) fn open(root: Pid, per_task: bool, spare: &mut SpareRings) -> io::Result<Self> {
        let mut counters = Self {
            _anchor: carrier(root).build()?,
            silent: Counters::default(),
            reporting: Vec::new(),
        };
        for metric in METRICS {
            let (mut builder, purpose) = (counting(metric, root), Purpose::Counts(metric));
            builder.inherit(true);
            if metric == Metric::TASK_CLOCK {
                counters
                    .reporting
                    .push((metric, spare.on_cpus(builder.inherit_stat(true), purpose, 1)?));
            } else if per_task
                && let Ok(rings) = spare.on_every_cpu(builder.clone().inherit_stat(true), purpose)
            {
                counters.reporting.push((metric, rings));
            } else if let Ok(counter) = builder.build() {
                counters.silent.0.push((metric, counter));
            }
        }
        Ok(counters)
    }

    pub(crate) fn close(self, spare: &mut SpareRings) {
        self.reporting.into_iter().for_each(|(_, rings)| spare.keep(rings));
    }

    /// The side band's own events count page faults, and each event less makes a fork cheaper.
    pub(crate) fn leave_faults_to_side_band(&mut self) {
        self.silent.0.retain(|&(metric, _)| metric != Metric::PAGE_FAULTS);
    }

    pub(crate) fn metrics(&self) -> impl Iterator<Item = Metric> {
        self.reporting
            .iter()
            .map(|&(metric, _)| metric)
            .chain(self.silent.0.iter().map(|&(metric, _)| metric))
    }

    /// Of all the job's tasks, living and ended.
    pub(crate) fn totals(&mut self) -> Values {
        let mut totals = self.silent.read();
        self.reporting
            .iter_mut()
            .for_each(|(metric, rings)| totals.update(&read_rings(*metric, rings)));
        totals
    }

    /// Counts one thread from now on. Inherited counters say nothing of it until it exits.
    pub(crate) fn attach(&self, tid: Pid) -> Counters {
        Counters(
            self.metrics()
                .filter(|&metric| metric != Metric::TASK_CLOCK)
                .filter_map(|metric| Some((metric, counting(metric, tid).build().ok()?)))
                .collect(),
        )
    }

    pub(crate) fn drain(&mut self, clock: &Clock, changes: &mut Changes) {
        for (metric, rings) in &mut self.reporting {
            for ring in rings {
                ring.drain(clock, changes, |record, _| {
                    let Record::Read(read) = record else { return None };
                    let tally = Tally {
                        count: read.values.value(),
                        enabled: read.values.time_enabled()?,
                        running: read.values.time_running()?,
                    };
                    Some(Change::Count { tid: read.tid, metric: *metric, tally })
                });
            }
        }
    }
}
