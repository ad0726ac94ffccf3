//! Folds the samples stream into the latest state of one unit's processes and threads.
//!
//! Tasks that end are handed to the caller, so the fold's size follows what is alive. The
//! supervisor runs this same fold on what it writes, and stores it as checkpoints.

use std::collections::BTreeMap;

use xjob_schemas::{
    Body, Checkpoint, Current, Distribution, Kind, Latest, LiveProcess, LiveThread, Message,
    Metric, Nanos, Program, Readings, Row, SECOND, UnitEnded, Value, Values, WriterId,
};

use crate::Sequence;

const PROGRAMS_KEPT: usize = 1000;
/// How much of a closing event the pushed metrics may take. The samples have them all.
const METRICS_BYTES: isize = 500 << 10;
const PROGRAMS_REPORTED: usize = 10;
/// Stands for the names past the limit. No process has it: names have at most 15 bytes.
const OTHER_PROGRAMS: &str = "(all other programs)";

#[derive(Clone, Debug)]
pub struct UnitFold {
    writer: WriterId,
    sequence: Sequence,
    state: Checkpoint,
    /// The time of the last message.
    time: Option<Nanos>,
    skipped: u64,
    ended_processes: Vec<LiveProcess>,
    ended_threads: Vec<LiveThread>,
}

impl UnitFold {
    /// For the messages of one supervisor, from its first.
    pub fn new(writer: WriterId) -> Self {
        Self {
            writer,
            sequence: Sequence::default(),
            state: Checkpoint::default(),
            time: None,
            skipped: 0,
            ended_processes: Vec::new(),
            ended_threads: Vec::new(),
        }
    }

    /// From a checkpoint on; or from unit samples, if only the unit's totals are wanted.
    pub fn starting_at(writer: WriterId, message: &Message) -> Self {
        let mut fold = Self::new(writer);
        fold.skip_to(message);
        fold
    }

    /// False if the message is a repeat, or another writer's.
    pub fn apply(&mut self, message: &Message) -> bool {
        if message.writer != self.writer || !self.sequence.admit(message) {
            return false;
        }
        self.time = Some(message.time);
        match &message.body {
            Body::UnitSamples(samples) => {
                samples.0.iter().for_each(|row| observe(&mut self.state.unit, row))
            }
            Body::ProcessSamples(readings) => self.take_in(readings),
            Body::MetricSamples(pushed) => crate::custom::take_in(&mut self.state, pushed),
            // It repeats what is known, unless messages before it are missing.
            Body::Checkpoint(checkpoint) => self.state = checkpoint.clone(),
            _ => self.skipped += 1,
        }
        true
    }

    /// The same, for a reader that has left out on purpose the messages before this one.
    pub fn skip_to(&mut self, message: &Message) -> bool {
        self.sequence.skip_to(message);
        self.apply(message)
    }

    fn take_in(&mut self, readings: &Readings) {
        let Checkpoint { processes, threads, programs, own_values, .. } = &mut self.state;
        for record in &readings.processes {
            let process = processes.entry(record.id).or_default();
            process.latest.cpu_read_at.get_or_insert(record.started);
            process.record = record.clone();
        }
        for record in &readings.threads {
            let thread = threads.entry(record.id).or_default();
            thread.latest.cpu_read_at.get_or_insert(record.started);
            thread.record = record.clone();
        }
        for row in &readings.samples.0 {
            let latest = match row.thread {
                0 => processes.get_mut(&row.process).map(|process| &mut process.latest),
                thread => threads.get_mut(&thread).map(|thread| &mut thread.latest),
            };
            latest.into_iter().for_each(|latest| observe(latest, row));
        }
        for record in readings.threads.iter().filter(|record| record.ended.is_some()) {
            self.ended_threads.extend(threads.remove(&record.id).map(|mut thread| {
                close(&mut thread.latest);
                thread
            }));
        }
        for record in readings.processes.iter().filter(|record| record.ended.is_some()) {
            if let Some(mut process) = processes.remove(&record.id) {
                close(&mut process.latest);
                process.own_values = own_values.remove(&record.id).unwrap_or_default();
                add_program(programs, &program(&process));
                self.ended_processes.push(process);
            }
        }
    }

    /// The tasks that have ended since the last call.
    pub fn take_ended(&mut self) -> (Vec<LiveProcess>, Vec<LiveThread>) {
        (std::mem::take(&mut self.ended_processes), std::mem::take(&mut self.ended_threads))
    }

    pub fn state(&self) -> &Checkpoint {
        &self.state
    }

    /// The processes that are alive, each with its pushed values.
    pub fn living(&self) -> impl Iterator<Item = LiveProcess> {
        let own = |id| self.state.own_values.get(id).cloned().unwrap_or_default();
        self.state
            .processes
            .iter()
            .map(move |(id, process)| LiveProcess { own_values: own(id), ..process.clone() })
    }

    pub fn time(&self) -> Option<Nanos> {
        self.time
    }

    /// Messages that were not read: of unknown kinds, or missing, up to number `last` at least.
    pub fn unread(&self, last: u64) -> u64 {
        self.skipped
            + self.sequence.missing()
            + last.saturating_sub(self.sequence.highest(self.writer))
    }

    /// The costliest, with the processes that are still alive.
    pub fn programs(&self) -> Vec<Program> {
        let mut programs = self.state.programs.clone();
        self.state
            .processes
            .values()
            .for_each(|process| add_program(&mut programs, &program(process)));
        costliest(programs)
    }

    /// The unit's latest figures. User and system time are unknown if much of the CPU time is in
    /// neither, as when perf alone saw the processes that used it.
    pub fn totals(&self) -> Values {
        let mut totals = self.state.unit.values.clone();
        let [cpu, user, system] = [Metric::CPU, Metric::USER, Metric::SYSTEM]
            .map(|metric| totals.get(metric).unwrap_or(0));
        if cpu.saturating_sub(user).saturating_sub(system) > (cpu / 10).max(SECOND / 10) {
            totals.retain(|metric, _| ![Metric::USER, Metric::SYSTEM].contains(&metric));
        }
        totals
    }

    /// The part of a closing event that the samples give.
    pub fn report(&self, started: Nanos) -> UnitEnded {
        let mut totals = self.totals();
        totals.retain(|metric, _| {
            !metric.is_node()
                && ![
                    Metric::RSS,
                    Metric::MEMORY,
                    Metric::GPU_MEMORY,
                    Metric::GPU_USE,
                    Metric::GPU_POWER,
                ]
                .contains(&metric)
        });
        let mut room = METRICS_BYTES;
        let fits = |(name, metric): &(&String, &Current)| {
            let text = if let Some(Value::Text(text)) = &metric.value { text.len() } else { 0 };
            room -= (150
                + 2 * name.len()
                + metric.definition.description.len()
                + text
                + 12 * metric.distribution.as_ref().map_or(0, Distribution::buckets))
                as isize;
            room >= 0
        };
        UnitEnded {
            wall: self.time.map_or(0, |time| time - started),
            totals,
            programs: self.programs(),
            metrics: self
                .state
                .metrics
                .iter()
                .take_while(fits)
                .map(|(name, metric)| (name.clone(), metric.clone()))
                .collect(),
            refused: self.state.refused.clone(),
            last_samples: self.sequence.highest(self.writer),
            ..UnitEnded::default()
        }
    }
}

fn observe(latest: &mut Latest, row: &Row) {
    if let Some(cpu) = row.values.get(Metric::CPU) {
        if let Some(then) = latest.cpu_read_at
            && row.time > then
        {
            let before = latest.values.get(Metric::CPU).unwrap_or(0);
            latest.cores = Some(
                cpu.saturating_sub(before).max(0) as f64 / row.time.saturating_sub(then) as f64,
            );
        }
        latest.cpu_read_at = latest.cpu_read_at.max(Some(row.time));
    }
    latest.values.update(&row.values);
}

/// A task that has ended has no levels, only totals and peaks.
fn close(latest: &mut Latest) {
    latest.values.retain(|metric, _| metric.kind() != Some(Kind::Gauge));
    latest.cores = None;
}

fn program(process: &LiveProcess) -> Program {
    let values = &process.latest.values;
    Program {
        name: process.record.name.clone(),
        processes: 1,
        cpu: values.get(Metric::CPU).unwrap_or(0),
        peak_memory_bytes: values.get(Metric::PEAK_MEMORY),
    }
}

pub(crate) fn add_program(programs: &mut BTreeMap<String, Program>, more: &Program) {
    if programs.len() >= PROGRAMS_KEPT && !programs.contains_key(&more.name) {
        // The cheapest name makes room, so that a costly program that comes late is still named.
        let named = programs.values().filter(|program| program.name != OTHER_PROGRAMS);
        let cheapest = named.min_by_key(|program| program.cpu).map(|program| program.name.clone());
        if let Some(cheapest) = cheapest.and_then(|name| programs.remove(&name)) {
            add_to(programs, OTHER_PROGRAMS, &cheapest);
        }
    }
    add_to(programs, &more.name, more);
}

fn add_to(programs: &mut BTreeMap<String, Program>, name: &str, more: &Program) {
    let sum = programs
        .entry(name.into())
        .or_insert_with(|| Program { name: name.into(), ..Program::default() });
    sum.processes += more.processes;
    sum.cpu = sum.cpu.saturating_add(more.cpu);
    sum.peak_memory_bytes = sum.peak_memory_bytes.max(more.peak_memory_bytes);
}

pub(crate) fn costliest(programs: BTreeMap<String, Program>) -> Vec<Program> {
    let mut programs: Vec<_> = programs.into_values().collect();
    programs.sort_by_key(|program| std::cmp::Reverse(program.cpu));
    programs.truncate(PROGRAMS_REPORTED);
    programs
}
