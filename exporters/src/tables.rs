//! The columns of the samples, processes and events tables.

use std::path::Path;

use anyhow::Result;
use xjob_aggregator::JobState;
use xjob_schemas::{
    Definition, Exit, LiveProcess, Measure, Message, Metric, Nanos, ProcessRecord, Region, Row,
    Series, ThreadRecord, Value,
};

use crate::arrow::{Cell, TableFile};
use crate::{Format, Output, Sink, Table, Unit, json};

type Named<'a> = (&'static str, Cell<'a>);

/// The unit that a row is about.
#[derive(Default)]
struct Place {
    job: String,
    unit: u32,
    rank: Option<u32>,
    node: Option<String>,
}

/// The process or thread that a sample is of. All `None` for the unit.
#[derive(Clone, Copy, Default)]
struct Task {
    process: Option<u32>,
    pid: Option<u32>,
    tid: Option<u32>,
}

fn integer(number: Option<impl Into<i64>>) -> Cell<'static> {
    Cell::Integer(number.map(Into::into))
}

impl Place {
    fn of(job: &JobState, unit: u32) -> Self {
        let spec = job.units.get(&unit).map(|unit| &unit.spec);
        Self {
            job: job.id.to_string(),
            unit,
            rank: spec.and_then(|spec| spec.rank),
            node: spec.map(|spec| spec.node.clone()),
        }
    }

    fn cells(&self) -> [Named<'_>; 3] {
        [
            ("job", Cell::Text(Some(&self.job))),
            ("node", Cell::Text(self.node.as_deref())),
            ("unit", integer(Some(self.unit))),
        ]
    }

    fn sample<'a>(
        &'a self,
        time: Nanos,
        task: Task,
        metric: &'a str,
        value: Option<f64>,
        text: Option<&'a str>,
    ) -> [Named<'a>; 10] {
        let [job, node, unit] = self.cells();
        [
            ("time", Cell::Time(Some(time))),
            job,
            node,
            unit,
            ("process", integer(task.process)),
            ("pid", integer(task.pid)),
            ("tid", integer(task.tid)),
            ("metric", Cell::Text(Some(metric))),
            ("value", Cell::Float(value)),
            ("text", Cell::Text(text)),
        ]
    }

    fn region<'a>(&'a self, region: &'a Region) -> impl Iterator<Item = Named<'a>> {
        self.cells().into_iter().chain([
            ("process", integer(Some(region.process))),
            ("pid", integer(Some(region.pid))),
            ("tid", integer(Some(region.tid))),
            ("name", Cell::Text(Some(&region.name))),
            ("depth", integer(Some(region.depth))),
            ("started", Cell::Time(Some(region.started))),
            ("ended", Cell::Time(Some(region.ended))),
        ])
    }

    fn process<'a>(
        &'a self,
        LiveProcess { record, latest, .. }: &'a LiveProcess,
    ) -> impl Iterator<Item = Named<'a>> {
        let identity = [
            ("rank", integer(self.rank)),
            ("process", integer(Some(record.id))),
            ("parent", integer(record.parent)),
            ("pid", integer(Some(record.pid))),
            ("ppid", integer(Some(record.ppid))),
            ("name", Cell::Text(Some(&record.name))),
            ("command", Cell::Words(record.command.as_deref())),
            ("started", Cell::Time(Some(record.started))),
            ("ended", Cell::Time(record.ended)),
            ("exit_code", integer(record.exit.and_then(Exit::code))),
            ("signal", integer(record.exit.and_then(Exit::signal))),
            ("complete", Cell::Flag(record.complete)),
        ];
        let totals =
            [Metric::PEAK_MEMORY].into_iter().chain(json::COMMON).filter_map(Metric::info).map(
                |info| {
                    let value = latest.values.get(info.metric);
                    (
                        info.name,
                        if info.measure == Measure::Time {
                            Cell::Float(value.map(|value| info.scale(value)))
                        } else {
                            Cell::Integer(value)
                        },
                    )
                },
            );
        self.cells().into_iter().chain(identity).chain(totals)
    }

    fn event<'a>(&'a self, time: Nanos, kind: &'a str, details: &'a str) -> [Named<'a>; 6] {
        let [job, node, unit] = self.cells();
        [
            ("time", Cell::Time(Some(time))),
            job,
            node,
            unit,
            ("kind", Cell::Text(Some(kind))),
            ("details", Cell::Text(Some(details))),
        ]
    }
}

pub(crate) struct Writer {
    table: Table,
    place: Place,
    file: TableFile,
}

impl Writer {
    pub(crate) fn create(path: &Path, format: Format, table: Table) -> Result<Self> {
        let (output, place) = (Output::create(path)?, Place::default());
        let file = match table {
            Table::Samples => {
                TableFile::create(output, format, place.sample(0, Task::default(), "", None, None))
            }
            Table::Processes => {
                TableFile::create(output, format, place.process(&LiveProcess::default()))
            }
            Table::Regions => TableFile::create(output, format, place.region(&Region::default())),
            Table::Events => TableFile::create(output, format, place.event(0, "", "")),
        }?;
        Ok(Self { table, place, file })
    }

    pub(crate) fn event(&mut self, job: &JobState, message: &Message) -> Result<()> {
        self.file.push(Place::of(job, message.unit).event(
            message.time,
            message.body.kind(),
            &json::details(message).to_string(),
        ))
    }

    pub(crate) fn finish(self) -> Result<()> {
        self.file.finish()
    }
}

impl Sink for Writer {
    fn begin(&mut self, unit: Unit) {
        self.place = Place::of(unit.job, unit.id);
    }

    fn sample(
        &mut self,
        _: Unit,
        process: Option<&ProcessRecord>,
        thread: Option<&ThreadRecord>,
        row: &Row,
    ) -> Result<()> {
        let mut known = row
            .values
            .iter()
            .filter(|_| self.table == Table::Samples)
            .filter_map(|(metric, value)| Some((metric.info()?, value)));
        let task = Task {
            process: process.map(|process| process.id),
            pid: process.map(|process| process.pid),
            tid: thread.map(|thread| thread.tid),
        };
        known.try_for_each(|(info, value)| {
            self.file.push(self.place.sample(
                row.time,
                task,
                info.name,
                Some(info.scale(value)),
                None,
            ))
        })
    }

    fn series(&mut self, _: Unit, definition: &Definition, series: &Series) -> Result<()> {
        let task = Task { process: series.pid.map(|_| series.process), pid: series.pid, tid: None };
        series
            .times
            .iter()
            .zip(&series.values)
            .filter(|_| self.table == Table::Samples)
            .try_for_each(|(&time, value)| {
                let text = if let Value::Text(text) = value { Some(text.as_str()) } else { None };
                self.file.push(self.place.sample(
                    time,
                    task,
                    &definition.name,
                    crate::number(definition, value),
                    text,
                ))
            })
    }

    fn region(&mut self, _: Unit, region: &Region) -> Result<()> {
        if self.table == Table::Regions {
            self.file.push(self.place.region(region))
        } else {
            Ok(())
        }
    }

    fn process_over(&mut self, _: Unit, process: &LiveProcess, _: Nanos) -> Result<()> {
        if self.table == Table::Processes {
            self.file.push(self.place.process(process))
        } else {
            Ok(())
        }
    }
}
