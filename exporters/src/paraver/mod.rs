//! Paraver traces: a job is an application, a process a task, and a thread a thread.
//!
//! The header must list every row and the body must be in time order, so records are gathered
//! in a [`Sorter`] under the life of their thread, and get their rows when all lives are known.

mod files;
mod labels;
mod rows;
mod sorter;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::io;
use std::path::Path;

use anyhow::{Result, ensure};
use xjob_schemas::{
    Definition, Kind, LiveProcess, LiveThread, Metric, Nanos, ProcessRecord, Region, Row, Series,
    TaskId, ThreadRecord, Value,
};

use crate::{Output, Sink, Unit, output};
use labels::{CORES, PID, PROGRAM, PUSHED, REGION, Scope, State, TID};
use sorter::{Record, Sorter};

const STATE: u32 = 1;
const EVENT: u32 = 2;
const FORK: u32 = 3;

/// A thread counts as running between two samples if it used this many thousandths of a core.
const RUNNING_MILLICORES: i64 = 100;

/// One thread, from start to end.
#[derive(Default)]
struct Life {
    id: TaskId,
    tid: u32,
    /// An index in the trace's names.
    name: usize,
    start: Nanos,
    /// Its states are written up to here.
    end: Nanos,
    /// Its process's figures go on its row, if it is the main thread, and can come later than `end`.
    last_record: Nanos,
    /// The event types that it has set and not closed.
    open: Vec<u32>,
}

/// What is known of a life while its samples come.
struct Progress {
    cpu: Nanos,
    resting: State,
    /// It has samples of its own, so its process's no longer stand for it.
    own_samples: bool,
    over: bool,
}

#[derive(Default)]
struct UnitLives {
    /// Its job's name and id.
    job: String,
    /// Its node's name and number of CPUs.
    node: (String, u32),
    /// What tells its rows from those of the job's other units.
    prefix: String,
    /// Each one's threads, the main thread first.
    processes: Vec<Vec<u32>>,
}

pub(crate) struct Trace {
    prv: Output,
    pcf: Output,
    row: Output,
    sorter: Sorter,
    units: Vec<UnitLives>,
    lives: Vec<Life>,
    names: HashMap<String, usize>,
    /// The event types in use, each with the names that it has had as values.
    types: BTreeMap<u32, BTreeSet<usize>>,
    pushed: Vec<Definition>,
    /// Of the current unit: each task's life, the lives under way, and the threads that are over.
    life_of: HashMap<TaskId, u32>,
    progress: HashMap<u32, Progress>,
    threads_of: HashMap<TaskId, Vec<u32>>,
    /// Its forks: when, by which task, of which life.
    forks: Vec<(Nanos, TaskId, u32)>,
}

impl Trace {
    pub(crate) fn create(path: &Path) -> Result<Self> {
        Ok(Self {
            prv: Output::create(path)?,
            pcf: Output::create(&path.with_extension("pcf"))?,
            row: Output::create(&path.with_extension("row"))?,
            sorter: Sorter::new(output::folder(path).to_owned()),
            units: Vec::new(),
            lives: Vec::new(),
            names: HashMap::new(),
            types: BTreeMap::new(),
            pushed: Vec::new(),
            life_of: HashMap::new(),
            progress: HashMap::new(),
            threads_of: HashMap::new(),
            forks: Vec::new(),
        })
    }

    /// The life of a task of the current unit, begun if it is new. What a task pushed can come
    /// before its record, so `start` is the earliest time that it is known to have been alive.
    fn life(&mut self, id: TaskId, start: Nanos) -> u32 {
        let index = *self.life_of.entry(id).or_insert_with(|| {
            let index = self.lives.len() as u32;
            self.lives.push(Life { id, start, end: start, last_record: start, ..Life::default() });
            self.progress.insert(
                index,
                Progress { cpu: 0, resting: State::Sleeping, own_samples: false, over: false },
            );
            index
        });
        let life = &mut self.lives[index as usize];
        if life.start == life.end && start < life.start {
            (life.start, life.end) = (start, start);
        }
        index
    }

    /// An event whose value stands for a text.
    fn named_event(&mut self, life: u32, time: Nanos, code: u32, text: &str) -> io::Result<()> {
        let name = self.name(text);
        self.types.entry(code).or_default().insert(name);
        self.event(life, time, code, name as i64 + 1)
    }

    fn event(&mut self, life: u32, time: Nanos, code: u32, value: i64) -> io::Result<()> {
        let Life { start, last_record, open, .. } = &mut self.lives[life as usize];
        let time = time.max(*start);
        *last_record = time.max(*last_record);
        if !open.contains(&code) {
            open.push(code);
            self.types.entry(code).or_default();
        }
        self.sorter.push(Record { time, value, life, kind: EVENT, code: code.into() })
    }

    /// Writes the state of a life from its last sample to this one.
    fn advance(
        &mut self,
        index: u32,
        time: Nanos,
        cpu: Option<Nanos>,
        letter: Option<i64>,
    ) -> io::Result<()> {
        let (life, Some(progress)) = (
            &mut self.lives[index as usize],
            self.progress.get_mut(&index).filter(|progress| !progress.over),
        ) else {
            return Ok(());
        };
        // Without CPU time, a sample is of a thread that has been idle since the last.
        let (from, used) =
            (life.end, cpu.map_or(0, |cpu| cpu - std::mem::replace(&mut progress.cpu, cpu)));
        let resting = progress.resting;
        progress.resting = letter.map_or(resting, State::resting);
        if time <= from {
            return Ok(());
        }
        let millicores = (i128::from(used) * 1000 / i128::from(time - from)) as i64;
        let state = if millicores >= RUNNING_MILLICORES {
            State::Running
        } else if used > 0 {
            progress.resting
        } else {
            resting
        };
        (life.end, life.last_record) = (time, life.last_record.max(time));
        self.sorter.push(Record {
            time: from,
            value: time,
            life: index,
            kind: STATE,
            code: state as u64,
        })?;
        self.event(index, from, CORES, millicores)
    }

    fn name(&mut self, name: &str) -> usize {
        let next = self.names.len();
        self.names
            .get(name)
            .copied()
            .unwrap_or_else(|| *self.names.entry(name.to_owned()).or_insert(next))
    }

    fn end_thread(&mut self, life: u32, tid: u32, name: &str, at: Nanos) -> io::Result<()> {
        if self.progress.get(&life).is_none_or(|progress| progress.over) {
            return Ok(());
        }
        self.advance(life, at, None, None)?;
        self.progress.entry(life).and_modify(|progress| progress.over = true);
        (self.lives[life as usize].tid, self.lives[life as usize].name) = (tid, self.name(name));
        let Life { start, end, .. } = self.lives[life as usize];
        self.event(life, start, TID, tid.into())?;
        self.close(life, end, |code| [TID, CORES].contains(&code))
    }

    /// Sets the chosen event types back to 0, as Paraver holds a value until the next.
    fn close(&mut self, life: u32, time: Nanos, chosen: impl Fn(u32) -> bool) -> io::Result<()> {
        let codes: Vec<_> =
            self.lives[life as usize].open.extract_if(.., |code| chosen(*code)).collect();
        codes.into_iter().try_for_each(|code| {
            self.sorter.push(Record { time, value: 0, life, kind: EVENT, code: code.into() })
        })
    }

    pub(crate) fn finish(mut self) -> Result<()> {
        let tasks = rows::assign(&self.units, &self.lives, rows::MOST_ROWS)?;
        ensure!(!tasks.is_empty(), "the log has no processes of this job");
        let zero = self.lives.iter().map(|life| life.start).min().unwrap_or(0);
        let end = self.lives.iter().map(|life| life.last_record).max().unwrap_or(0).max(zero + 1);
        for row in tasks.iter().flat_map(|task| &task.rows) {
            let (mut from, mut gap, mut before) = (zero, State::NotCreated, None);
            for &life in row {
                let Life { start, end, .. } = self.lives[life as usize];
                self.gap(life, from, start, gap)?;
                before.map_or(Ok(()), |before| self.close(before, start - 1, |_| true))?;
                (from, gap, before) = (end, State::Ended, Some(life));
            }
            self.gap(row[0], from, end, gap)?;
        }
        files::write(self, &tasks, zero, end)
    }

    fn gap(&mut self, life: u32, from: Nanos, to: Nanos, state: State) -> io::Result<()> {
        if from < to {
            self.sorter.push(Record {
                time: from,
                value: to,
                life,
                kind: STATE,
                code: state as u64,
            })
        } else {
            Ok(())
        }
    }
}

impl Sink for Trace {
    fn begin(&mut self, unit @ Unit { job, state, .. }: Unit) {
        let label = format!("{} {}", job.spec.as_ref().map_or("", |spec| &spec.name), job.id);
        let prefix = unit.prefix();
        self.units.push(UnitLives {
            job: label,
            node: (state.spec.node.clone(), state.spec.node_cpus),
            prefix,
            processes: Vec::new(),
        });
        self.life_of.clear();
        self.progress.clear();
        self.threads_of.clear();
    }

    fn sample(
        &mut self,
        unit: Unit,
        process: Option<&ProcessRecord>,
        thread: Option<&ThreadRecord>,
        row: &Row,
    ) -> Result<()> {
        let (scope, life) = match (process, thread) {
            (_, Some(thread)) => (Scope::Thread, self.life(thread.id, thread.started)),
            (Some(process), None) => (Scope::Process, self.life(process.id, process.started)),
            (None, None) => (Scope::Unit, self.life(1, unit.state.started)),
        };
        if let Some(progress) = self.progress.get_mut(&life) {
            progress.own_samples |= scope == Scope::Thread;
            if scope == Scope::Thread || (scope == Scope::Process && !progress.own_samples) {
                self.advance(
                    life,
                    row.time,
                    row.values.get(Metric::CPU),
                    row.values.get(Metric::STATE),
                )?;
            }
        }
        for (code, value) in
            row.values.iter().filter_map(|(metric, value)| labels::event(scope, metric, value))
        {
            self.event(life, row.time, code, value)?;
        }
        Ok(())
    }

    fn series(&mut self, unit: Unit, definition: &Definition, series: &Series) -> Result<()> {
        let known = self
            .pushed
            .iter()
            .position(|known| (&known.name, known.kind) == (&definition.name, definition.kind));
        let code = PUSHED + known.unwrap_or(self.pushed.len()) as u32;
        self.pushed.extend(known.is_none().then(|| definition.clone()));
        for (&time, value) in series.times.iter().zip(&series.values) {
            let life = if series.process == 0 {
                self.life(1, unit.state.started)
            } else {
                self.life(series.process, time)
            };
            match value {
                Value::Text(text) => self.named_event(life, time, code, text),
                number => self.event(
                    life,
                    time,
                    code,
                    labels::pushed_value(definition.kind, number.number().unwrap_or(0.0)),
                ),
            }?;
        }
        Ok(())
    }

    fn region(&mut self, _: Unit, region: &Region) -> Result<()> {
        let (life, code) =
            (self.life(region.thread, region.started), REGION + region.depth.min(999));
        self.named_event(life, region.started, code, &region.name)?;
        Ok(self.event(life, region.ended, code, 0)?)
    }

    fn thread_over(&mut self, LiveThread { record, .. }: &LiveThread, at: Nanos) -> Result<()> {
        let life = self.life(record.id, record.started);
        self.end_thread(life, record.tid, &record.name, at)?;
        if record.id != record.process {
            self.progress.remove(&life);
            self.threads_of.entry(record.process).or_default().push(life);
        }
        Ok(())
    }

    fn process_over(
        &mut self,
        _: Unit,
        LiveProcess { record, .. }: &LiveProcess,
        at: Nanos,
    ) -> Result<()> {
        let main = self.life(record.id, record.started);
        self.end_thread(main, record.pid, &record.name, at)?;
        self.progress.remove(&main);
        let life = &mut self.lives[main as usize];
        life.last_record = life.last_record.max(at);
        let (start, end) = (life.start, life.last_record);
        self.event(main, start, PID, record.pid.into())?;
        self.named_event(main, start, PROGRAM, &record.name)?;
        let is_level = |code| {
            code < PUSHED
                && labels::metric(code)
                    .is_none_or(|(scope, info)| scope != Scope::Unit && info.kind == Kind::Gauge)
        };
        self.close(main, end, is_level)?;
        if let Some(parent) = record.parent_thread.or(record.parent) {
            // The parent may not have had a sample yet, so it is named by its task until the unit is over.
            self.forks.push((start, parent, main));
        }
        let threads =
            [main].into_iter().chain(self.threads_of.remove(&record.id).unwrap_or_default());
        self.units.last_mut().expect("a unit has begun").processes.push(threads.collect());
        Ok(())
    }

    fn end(&mut self, _: Unit) -> Result<()> {
        for (time, parent, child) in std::mem::take(&mut self.forks) {
            if let Some(&life) = self.life_of.get(&parent) {
                self.sorter.push(Record {
                    time,
                    value: 0,
                    life,
                    kind: FORK,
                    code: child.into(),
                })?;
            }
        }
        Ok(())
    }
}
