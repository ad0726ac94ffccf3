//! Writes rows to an Arrow IPC file or a Parquet file, a batch at a time.

use std::sync::mpsc::{Receiver, SyncSender, sync_channel};
use std::thread::JoinHandle;

use anyhow::{Context, Result};
use arrow_array::builder::{
    ArrayBuilder, BooleanBuilder, Float64Builder, Int64Builder, ListBuilder, StringBuilder,
    TimestampNanosecondBuilder,
};
use arrow_array::{ArrayRef, RecordBatch};
use arrow_ipc::CompressionType;
use arrow_ipc::writer::{FileWriter, IpcWriteOptions};
use parquet::arrow::ArrowWriter;
use parquet::basic::Compression;
use parquet::file::properties::WriterProperties;
use xjob_schemas::Nanos;

use crate::{Format, Output};

/// Larger ones would no longer fit in the cache of a CPU.
pub(crate) const BATCH_ROWS: usize = 8192;

pub(crate) enum Cell<'a> {
    Time(Option<Nanos>),
    Text(Option<&'a str>),
    Words(Option<&'a [String]>),
    Integer(Option<i64>),
    Float(Option<f64>),
    Flag(bool),
}

pub(crate) enum Column {
    Time(TimestampNanosecondBuilder),
    Text(StringBuilder),
    Words(ListBuilder<StringBuilder>),
    Integer(Int64Builder),
    Float(Float64Builder),
    Flag(BooleanBuilder),
}

impl Column {
    /// An empty column for cells of this kind.
    fn like(cell: &Cell) -> Self {
        match cell {
            Cell::Time(_) => Self::Time(TimestampNanosecondBuilder::new().with_timezone("UTC")),
            Cell::Text(_) => Self::Text(Default::default()),
            Cell::Words(_) => Self::Words(Default::default()),
            Cell::Integer(_) => Self::Integer(Default::default()),
            Cell::Float(_) => Self::Float(Default::default()),
            Cell::Flag(_) => Self::Flag(Default::default()),
        }
    }

    fn push(&mut self, cell: Cell) {
        match (self, cell) {
            (Self::Time(column), Cell::Time(time)) => column.append_option(time),
            (Self::Text(column), Cell::Text(text)) => column.append_option(text),
            (Self::Words(column), Cell::Words(words)) => {
                column.append_option(words.map(|words| words.iter().map(Some)))
            }
            (Self::Integer(column), Cell::Integer(number)) => column.append_option(number),
            (Self::Float(column), Cell::Float(number)) => column.append_option(number),
            (Self::Flag(column), Cell::Flag(flag)) => column.append_value(flag),
            _ => unreachable!("every row of a table comes from one function"),
        }
    }

    fn take(&mut self) -> ArrayRef {
        match self {
            Self::Time(column) => ArrayBuilder::finish(column),
            Self::Text(column) => ArrayBuilder::finish(column),
            Self::Words(column) => ArrayBuilder::finish(column),
            Self::Integer(column) => ArrayBuilder::finish(column),
            Self::Float(column) => ArrayBuilder::finish(column),
            Self::Flag(column) => ArrayBuilder::finish(column),
        }
    }
}

enum File {
    Arrow(Box<FileWriter<Output>>),
    Parquet(Box<ArrowWriter<Output>>),
}

impl File {
    fn create(output: Output, format: Format, first: &RecordBatch) -> Result<Self> {
        Ok(if format == Format::Parquet {
            let properties =
                WriterProperties::builder().set_compression(Compression::SNAPPY).build();
            Self::Parquet(ArrowWriter::try_new(output, first.schema(), Some(properties))?.into())
        } else {
            let options = IpcWriteOptions::default()
                .try_with_compression(Some(CompressionType::LZ4_FRAME))?;
            Self::Arrow(FileWriter::try_new_with_options(output, &first.schema(), options)?.into())
        })
    }

    fn write_all(self, batches: Receiver<Made>) -> Result<Output> {
        match self {
            Self::Arrow(mut file) => {
                while let Some(batch) = batches.recv()? {
                    file.write(&batch).map_err(plain)?;
                }
                file.into_inner().map_err(plain)
            }
            Self::Parquet(mut file) => {
                while let Some(batch) = batches.recv()? {
                    file.write(&batch).map_err(plain)?;
                }
                file.into_inner().map_err(plain)
            }
        }
    }
}

/// A batch, or none after the last. Only then is the footer written, so half a table never reads as a whole one.
type Made = Option<RecordBatch>;

/// A thread writes each batch while the next is made.
pub(crate) struct BatchFile(Option<(SyncSender<Made>, JoinHandle<Result<Output>>)>);

impl BatchFile {
    /// The table gets the names and types of `example`, which is not written.
    pub(crate) fn create(output: Output, format: Format, example: &RecordBatch) -> Result<Self> {
        let (file, (batches, made)) = (File::create(output, format, example)?, sync_channel(2));
        let writer = std::thread::Builder::new().spawn(|| file.write_all(made))?;
        Ok(Self(Some((batches, writer))))
    }

    pub(crate) fn write(&mut self, batch: RecordBatch) -> Result<()> {
        match &self.0 {
            Some((batches, _)) if batches.send(Some(batch)).is_ok() => Ok(()),
            _ => self.close().map(drop),
        }
    }

    fn close(&mut self) -> Result<Output> {
        let (batches, writer) = self.0.take().context("the file is closed")?;
        drop(batches);
        writer.join().expect("the writer does not panic")
    }

    pub(crate) fn finish(mut self) -> Result<()> {
        let _ = self.0.as_ref().map(|(batches, _)| batches.send(None));
        self.close()?.finish()
    }
}

impl Drop for BatchFile {
    /// Removes the draft of a file that was not finished.
    fn drop(&mut self) {
        let _ = self.close();
    }
}

pub(crate) struct TableFile {
    columns: Vec<(&'static str, Column)>,
    rows: usize,
    file: BatchFile,
}

fn take_batch(columns: &mut [(&'static str, Column)]) -> Result<RecordBatch> {
    Ok(RecordBatch::try_from_iter_with_nullable(
        columns.iter_mut().map(|(name, column)| (*name, column.take(), true)),
    )?)
}

impl TableFile {
    /// The table gets the names and types of `example`, which is not written.
    pub(crate) fn create<'a>(
        output: Output,
        format: Format,
        example: impl IntoIterator<Item = (&'static str, Cell<'a>)>,
    ) -> Result<Self> {
        let mut columns: Vec<_> =
            example.into_iter().map(|(name, cell)| (name, Column::like(&cell))).collect();
        let file = BatchFile::create(output, format, &take_batch(&mut columns)?)?;
        Ok(Self { columns, rows: 0, file })
    }

    pub(crate) fn push<'a>(
        &mut self,
        row: impl IntoIterator<Item = (&'static str, Cell<'a>)>,
    ) -> Result<()> {
        self.columns.iter_mut().zip(row).for_each(|((_, column), (_, cell))| column.push(cell));
        self.rows += 1;
        if self.rows == BATCH_ROWS { self.write_batch() } else { Ok(()) }
    }

    fn write_batch(&mut self) -> Result<()> {
        self.rows = 0;
        self.file.write(take_batch(&mut self.columns)?)
    }

    pub(crate) fn finish(mut self) -> Result<()> {
        self.write_batch()?;
        self.file.finish()
    }
}

/// The libraries' errors repeat their causes, and the innermost already names the file.
fn plain(error: impl Into<anyhow::Error>) -> anyhow::Error {
    anyhow::Error::msg(error.into().root_cause().to_string())
}
