//! The samples table. It has by far the most rows, so its columns are filled a run at a time.

use std::iter::repeat_n;
use std::path::Path;
use std::sync::Arc;

use anyhow::Result;
use arrow_array::builder::{Float64Builder, Int64Builder, StringBuilder};
use arrow_array::{ArrayRef, Int64Array, RecordBatch, StringArray, TimestampNanosecondArray};
use xjob_schemas::{Definition, Nanos, ProcessRecord, Row, Series, ThreadRecord, Value};

use crate::arrow::{BATCH_ROWS, BatchFile};
use crate::tables::Place;
use crate::{Format, Output, Sink, Unit};

/// A batch ends within so many rows of its usual size.
const ROOM: usize = BATCH_ROWS + 128;

/// The process, its pid and the tid. All `None` for the unit.
type Task = [Option<u32>; 3];

/// The rows of one unit.
struct Batch {
    times: Vec<Nanos>,
    tasks: [Int64Builder; 3],
    metrics: StringBuilder,
    values: Float64Builder,
    /// Up to the last row that has one.
    texts: (StringBuilder, usize),
}

impl Batch {
    fn with_room(rows: usize) -> Self {
        Self {
            times: Vec::with_capacity(rows),
            tasks: [(); 3].map(|()| Int64Builder::with_capacity(rows)),
            metrics: StringBuilder::with_capacity(rows, 16 * rows),
            values: Float64Builder::with_capacity(rows),
            texts: (StringBuilder::with_capacity(rows, 0), 0),
        }
    }

    /// Completes the last `count` rows.
    fn add(&mut self, time: Nanos, task: Task, count: usize) {
        self.times.extend(repeat_n(time, count));
        for (column, number) in self.tasks.iter_mut().zip(task) {
            match number {
                Some(number) => column.append_value_n(number.into(), count),
                None => column.append_nulls(count),
            }
        }
    }

    fn pad_texts(&mut self) {
        let (texts, count) = &mut self.texts;
        texts.append_nulls(self.times.len() - std::mem::replace(count, self.times.len()));
    }

    fn finish(mut self, place: &Place) -> Result<RecordBatch> {
        self.pad_texts();
        let rows = self.times.len();
        let repeated = |text: Option<&str>| {
            text.map_or_else(
                || StringArray::new_null(rows),
                |it| StringArray::new_repeated(it, rows),
            )
        };
        let [process, pid, tid] = self.tasks.map(|mut column| Arc::new(column.finish()));
        let columns: [(_, ArrayRef); _] = [
            ("time", Arc::new(TimestampNanosecondArray::from(self.times).with_timezone("UTC"))),
            ("job", Arc::new(repeated(Some(&place.job)))),
            ("node", Arc::new(repeated(place.node.as_deref()))),
            ("unit", Arc::new(Int64Array::from_value(place.unit.into(), rows))),
            ("process", process),
            ("pid", pid),
            ("tid", tid),
            ("metric", Arc::new(self.metrics.finish())),
            ("value", Arc::new(self.values.finish())),
            ("text", Arc::new(self.texts.0.finish())),
        ];
        Ok(RecordBatch::try_from_iter_with_nullable(columns.map(|(name, it)| (name, it, true)))?)
    }
}

pub(crate) struct Writer {
    place: Place,
    batch: Batch,
    file: BatchFile,
}

impl Writer {
    pub(crate) fn create(path: &Path, format: Format) -> Result<Self> {
        let (place, output) = (Place::default(), Output::create(path)?);
        let file = BatchFile::create(output, format, &Batch::with_room(0).finish(&place)?)?;
        Ok(Self { place, batch: Batch::with_room(0), file })
    }

    fn write_from(&mut self, least: usize) -> Result<()> {
        if self.batch.times.len() < least {
            return Ok(());
        }
        let next = Batch::with_room(if least == BATCH_ROWS { ROOM } else { 0 });
        self.file.write(std::mem::replace(&mut self.batch, next).finish(&self.place)?)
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
        let mut count = 0;
        for (info, value) in row.values.iter().filter_map(|(it, value)| Some((it.info()?, value))) {
            self.batch.metrics.append_value(info.name);
            self.batch.values.append_value(info.scale(value));
            count += 1;
        }
        let task = [process.map(|it| it.id), process.map(|it| it.pid), thread.map(|it| it.tid)];
        self.batch.add(row.time, task, count);
        self.write_from(BATCH_ROWS)
    }

    fn series(&mut self, _: Unit, definition: &Definition, series: &Series) -> Result<()> {
        let task = [series.pid.map(|_| series.process), series.pid, None];
        series.times.iter().zip(&series.values).try_for_each(|(&time, value)| {
            if let Value::Text(text) = value {
                self.batch.pad_texts();
                self.batch.texts.0.append_value(text);
                self.batch.texts.1 += 1;
            }
            self.batch.metrics.append_value(&definition.name);
            self.batch.values.append_option(crate::number(definition, value));
            self.batch.add(time, task, 1);
            self.write_from(BATCH_ROWS)
        })
    }

    fn end(&mut self, _: Unit) -> Result<()> {
        self.write_from(1)
    }
}
