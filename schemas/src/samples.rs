//! Sample batches: rows in memory, delta-coded columns in the log.
//!
//! Each list holds the difference from the entry before it, which MessagePack stores in one byte
//! when it is small. A batch never refers to another, so losing one costs no more than its rows.

use std::collections::BTreeMap;

use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::{Metric, Nanos, TaskId, Values};

/// What was read from one unit, process or thread at one time.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Row {
    pub time: Nanos,
    /// 0 for the unit as a whole.
    pub process: TaskId,
    /// 0 for the process as a whole.
    pub thread: TaskId,
    pub values: Values,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Samples(pub Vec<Row>);

/// Times, processes and threads of the rows, then one column for each metric.
type Stored = (Vec<i64>, Vec<i64>, Vec<i64>, Vec<Column>);

/// A metric, the rows that have it (empty when all do), and its values in those rows.
type Column = (Metric, Vec<i64>, Vec<i64>);

pub(crate) fn differences(values: impl IntoIterator<Item = i64>) -> Vec<i64> {
    let mut last = 0;
    values
        .into_iter()
        .map(|value| value.wrapping_sub(std::mem::replace(&mut last, value)))
        .collect()
}

pub(crate) fn sums(differences: Vec<i64>) -> impl Iterator<Item = i64> {
    differences.into_iter().scan(0_i64, |sum, difference| {
        *sum = sum.wrapping_add(difference);
        Some(*sum)
    })
}

impl Serialize for Samples {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let rows = &self.0;
        let mut columns = BTreeMap::<Metric, (Vec<i64>, Vec<i64>)>::new();
        for (index, row) in rows.iter().enumerate() {
            for (metric, value) in row.values.iter() {
                let (indices, values) = columns.entry(metric).or_default();
                indices.push(index as i64);
                values.push(value);
            }
        }
        let columns = columns.into_iter().map(|(metric, (indices, values))| {
            let indices =
                if indices.len() == rows.len() { Vec::new() } else { differences(indices) };
            (metric, indices, differences(values))
        });
        let stored: Stored = (
            differences(rows.iter().map(|row| row.time)),
            differences(rows.iter().map(|row| row.process.into())),
            differences(rows.iter().map(|row| row.thread.into())),
            columns.collect(),
        );
        stored.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Samples {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        from_columns(Stored::deserialize(deserializer)?)
            .ok_or_else(|| D::Error::custom("the columns of a sample batch do not agree"))
    }
}

fn from_columns((times, processes, threads, columns): Stored) -> Option<Samples> {
    if processes.len() != times.len() || threads.len() != times.len() {
        return None;
    }
    let mut rows = Vec::with_capacity(times.len());
    for ((time, process), thread) in sums(times).zip(sums(processes)).zip(sums(threads)) {
        let (process, thread) = (process.try_into().ok()?, thread.try_into().ok()?);
        rows.push(Row { time, process, thread, values: Values::default() });
    }
    for (metric, indices, values) in columns {
        let indices: Vec<i64> = if indices.is_empty() {
            (0..rows.len() as i64).collect()
        } else {
            sums(indices).collect()
        };
        if indices.len() != values.len() {
            return None;
        }
        for (index, value) in indices.into_iter().zip(sums(values)) {
            rows.get_mut(usize::try_from(index).ok()?)?.values.set(metric, value);
        }
    }
    Some(Samples(rows))
}
