//! The columns of the processes, regions and events tables.

use std::path::Path;

use anyhow::Result;
use xjob_aggregator::JobState;
use xjob_schemas::{Exit, LiveProcess, Measure, Message, Metric, Nanos, Region};

use crate::arrow::{Cell, TableFile};
use crate::{Format, Output, Sink, Table, Unit, json};

type Named<'a> = (&'static str, Cell<'a>);

/// The unit that a row is about.
#[derive(Default)]
pub(crate) struct Place {
    pub job: String,
    pub unit: u32,
    rank: Option<u32>,
    pub node: Option<String>,
}

fn integer(number: Option<impl Into<i64>>) -> Cell<'static> {
    Cell::Integer(number.map(Into::into))
}

impl Place {
    pub(crate) fn of(job: &JobState, unit: u32) -> Self {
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
            Table::Samples => unreachable!("that has a writer of its own"),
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
