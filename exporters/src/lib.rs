//! Internal to xjob: messages in, one file format out for each module.
//!
//! An export reads each unit once, in order, and holds no more than its live tasks and a bounded
//! buffer. (Paraver also keeps a few words for each task, since its header lists them all.)

mod arrow;
pub mod json;
mod output;
mod paraver;
mod perfetto;
mod samples;
mod tables;

use std::collections::HashMap;
use std::path::Path;

use anyhow::{Result, bail};
use xjob_aggregator::{JobState, Sequence, UnitFold, UnitState};
use xjob_schemas::{
    Body, Definition, Filter, LiveProcess, LiveThread, Message, Nanos, ProcessRecord, Region, Row,
    Series, Stream, ThreadRecord, UnitId,
};

pub use output::Output;

/// Where messages come from: it hands over those that match, in log order, repeats and all.
pub type Source<'a> = dyn FnMut(Filter, &mut dyn FnMut(Message) -> Result<()>) -> Result<()> + 'a;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Paraver,
    Arrow,
    Parquet,
    Perfetto,
    /// The service writes it, from its views.
    Html,
}

impl Format {
    pub fn of(path: &Path) -> Result<Self> {
        Ok(match path.extension().unwrap_or_default().to_ascii_lowercase().to_str() {
            Some("prv") => Self::Paraver,
            Some("arrow") => Self::Arrow,
            Some("parquet") => Self::Parquet,
            Some("pftrace") => Self::Perfetto,
            Some("html") => Self::Html,
            _ => bail!(
                "cannot tell the format of {path:?}: its name must end in .prv, .arrow, .parquet, .pftrace or .html"
            ),
        })
    }
}

/// Which table an Arrow or Parquet file holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Table {
    Samples,
    Processes,
    Events,
    Regions,
}

#[derive(Clone, Copy)]
struct Unit<'a> {
    job: &'a JobState,
    id: UnitId,
    state: &'a UnitState,
}

impl Unit<'_> {
    /// What tells its rows from those of the job's other units.
    fn prefix(&self) -> String {
        let spec = &self.state.spec;
        let numbers = [("task", spec.task), ("step", spec.step), ("rank", spec.rank)].into_iter();
        let names = numbers.filter_map(|(word, number)| Some(format!("{word} {}", number?)));
        match names.reduce(|a, b| format!("{a}, {b}")) {
            Some(name) => name + ": ",
            None if self.job.units.len() > 1 => format!("unit {}: ", self.id),
            None => String::new(),
        }
    }
}

/// A pushed value where there are only numbers. A timestamp is in seconds since the epoch.
fn number(definition: &Definition, value: &xjob_schemas::Value) -> Option<f64> {
    Some(
        value.number()?
            / if definition.kind == xjob_schemas::MetricType::Timestamp { 1e9 } else { 1.0 },
    )
}

/// Is told of one unit after another. A task is over when it ends, or when its unit's samples do.
trait Sink {
    fn begin(&mut self, _unit: Unit) {}

    fn sample(
        &mut self,
        _unit: Unit,
        _process: Option<&ProcessRecord>,
        _thread: Option<&ThreadRecord>,
        _row: &Row,
    ) -> Result<()> {
        Ok(())
    }

    fn series(&mut self, _unit: Unit, _definition: &Definition, _series: &Series) -> Result<()> {
        Ok(())
    }

    fn region(&mut self, _unit: Unit, _region: &Region) -> Result<()> {
        Ok(())
    }

    fn thread_over(&mut self, _thread: &LiveThread, _at: Nanos) -> Result<()> {
        Ok(())
    }

    fn process_over(&mut self, _unit: Unit, _process: &LiveProcess, _at: Nanos) -> Result<()> {
        Ok(())
    }

    fn end(&mut self, _unit: Unit) -> Result<()> {
        Ok(())
    }
}

/// Finds out now what would keep a trace from being written to `path`.
pub fn check(path: &Path) -> Result<()> {
    let companions = if Format::of(path)? == Format::Paraver { &["pcf", "row"][..] } else { &[] };
    Output::check(path)?;
    companions.iter().try_for_each(|extension| Output::check(&path.with_extension(extension)))
}

/// Writes the jobs to `path`, in the format that its extension names. The file appears only when
/// it is whole. Returns how many of the jobs' messages were missing or could not be read.
pub fn export(jobs: &[JobState], source: &mut Source, path: &Path, table: Table) -> Result<u64> {
    let format = Format::of(path)?;
    if format == Format::Paraver {
        let mut trace = paraver::Trace::create(path)?;
        let unread = feed(jobs, source, &mut trace)?;
        return trace.finish().map(|()| unread);
    }
    if format == Format::Perfetto {
        let mut trace = perfetto::Trace::create(path)?;
        let unread = feed(jobs, source, &mut trace)?;
        return trace.finish().map(|()| unread);
    }
    if table == Table::Samples {
        let mut writer = samples::Writer::create(path, format)?;
        let unread = feed(jobs, source, &mut writer)?;
        return writer.finish().map(|()| unread);
    }
    let mut writer = tables::Writer::create(path, format, table)?;
    let unread = if table == Table::Events {
        feed_events(jobs, source, &mut writer)?
    } else {
        feed(jobs, source, &mut writer)?
    };
    writer.finish().map(|()| unread)
}

fn feed_events(jobs: &[JobState], source: &mut Source, writer: &mut tables::Writer) -> Result<u64> {
    let mut missing = 0;
    for job in jobs {
        let mut sequence = Sequence::default();
        source(Filter::job(Stream::Events, job.id), &mut |message| {
            let is_shown =
                sequence.admit(&message) && !matches!(message.body, Body::JobOwned { .. });
            if is_shown { writer.event(job, &message) } else { Ok(()) }
        })?;
        missing += sequence.missing();
    }
    Ok(missing)
}

fn feed(jobs: &[JobState], source: &mut Source, sink: &mut dyn Sink) -> Result<u64> {
    let units = jobs
        .iter()
        .flat_map(|job| job.units.iter().map(move |(&id, state)| Unit { job, id, state }));
    units.map(|unit| feed_unit(unit, source, sink)).sum()
}

fn feed_unit(unit: Unit, source: &mut Source, sink: &mut dyn Sink) -> Result<u64> {
    sink.begin(unit);
    let (mut fold, mut totals_at) = (UnitFold::new(unit.state.writer), None);
    source(Filter::unit(Stream::Samples, unit.job.id, unit.id), &mut |message| {
        if !fold.apply(&message) {
            return Ok(());
        }
        let (processes, threads) = fold.take_ended();
        match &message.body {
            // These repeat the sample before, for readers that see only one message.
            Body::UnitSamples(samples) => {
                for row in &samples.0 {
                    if Some(row.time) > totals_at {
                        totals_at = Some(row.time);
                        sink.sample(unit, None, None, row)?;
                    }
                }
            }
            Body::ProcessSamples(readings) => {
                let ended_processes: HashMap<_, _> =
                    processes.iter().map(|process| (process.record.id, process)).collect();
                let ended_threads: HashMap<_, _> =
                    threads.iter().map(|thread| (thread.record.id, thread)).collect();
                for row in &readings.samples.0 {
                    let process = fold
                        .state()
                        .processes
                        .get(&row.process)
                        .or_else(|| ended_processes.get(&row.process).copied());
                    let thread = fold
                        .state()
                        .threads
                        .get(&row.thread)
                        .or_else(|| ended_threads.get(&row.thread).copied());
                    // A task is unknown only if the message with its record is missing.
                    if let Some(process) = process
                        && (row.thread == 0 || thread.is_some())
                    {
                        sink.sample(
                            unit,
                            Some(&process.record),
                            thread.map(|thread| &thread.record),
                            row,
                        )?;
                    }
                }
            }
            Body::MetricSamples(pushed) => {
                for (definition, series) in pushed
                    .series
                    .iter()
                    .filter_map(|series| Some((pushed.definitions.get(series.metric)?, series)))
                {
                    sink.series(unit, definition, series)?;
                }
                pushed.regions.iter().try_for_each(|region| sink.region(unit, region))?;
            }
            _ => {}
        }
        threads.iter().try_for_each(|thread| {
            sink.thread_over(thread, thread.record.ended.unwrap_or(message.time))
        })?;
        processes.iter().try_for_each(|process| {
            sink.process_over(unit, process, process.record.ended.unwrap_or(message.time))
        })
    })?;
    let end = fold.time().unwrap_or(unit.state.started);
    fold.state().threads.values().try_for_each(|thread| sink.thread_over(thread, end))?;
    fold.state()
        .processes
        .values()
        .try_for_each(|process| sink.process_over(unit, process, end))?;
    sink.end(unit)?;
    Ok(fold.unread(unit.state.ending.as_ref().map_or(0, |ending| ending.report.last_samples)))
}
