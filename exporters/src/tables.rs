//! The columns of the samples, processes and events tables.

use std::path::Path;

use anyhow::Result;
use xjob_aggregator::JobState;
use xjob_schemas::{
    Exit, LiveProcess, Measure, Message, Metric, Nanos, ProcessRecord, Row, ThreadRecord,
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
        process: Option<&ProcessRecord>,
        tid: Option<u32>,
        metric: &'a str,
        value: f64,
    ) -> [Named<'a>; 9] {
        let [job, node, unit] = self.cells();
        [
            ("time", Cell::Time(Some(time))),
            job,
            node,
            unit,
            ("process", integer(process.map(|process| process.id))),
            ("pid", integer(process.map(|process| process.pid))),
            ("tid", integer(tid)),
            ("metric", Cell::Text(Some(metric))),
            ("value", Cell::Float(Some(value))),
        ]
    }

    fn process<'a>(
        &'a self,
        LiveProcess { record, latest }: &'a LiveProcess,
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
                TableFile::create(output, format, place.sample(0, None, None, "", 0.0))
            }
            Table::Processes => {
                TableFile::create(output, format, place.process(&LiveProcess::default()))
            }
            Table::Events => TableFile::create(output, format, place.event(0, "", "")),
        }?;
        Ok(Self { table, place, file })
    }

    pub(crate) fn event(&mut self, job: &JobState, message: &Message) -> Result<()> {
        self.file.push(Place::of(job, message.unit).event(
            message.time,
            message.body.kind(),
            &json::details(&message.body).to_string(),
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
        known.try_for_each(|(info, value)| {
            self.file.push(self.place.sample(
                row.time,
                process,
                thread.map(|thread| thread.tid),
                info.name,
                info.scale(value),
            ))
        })
    }

    fn process_over(&mut self, _: Unit, process: &LiveProcess, _: Nanos) -> Result<()> {
        if self.table == Table::Processes {
            self.file.push(self.place.process(process))
        } else {
            Ok(())
        }
    }
}
