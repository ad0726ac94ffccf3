//! Sample batches: rows in memory, packed columns in the log.
//!
//! A batch never refers to another, so losing one costs no more than its rows.

use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_bytes::ByteBuf;

use crate::columns::{Packer, Unpacker};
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

/// A value can take a single bit, so these bound what a message can make its reader hold.
const MOST_ROWS: usize = 1 << 16;
const MOST_VALUES: usize = 1 << 20;

/// A metric, the rows that have it, and its values in those.
type Column = (Metric, Vec<usize>, Vec<i64>);

fn pack(rows: &[Row]) -> Vec<u8> {
    let mut columns = Vec::<Column>::new();
    for (index, row) in rows.iter().enumerate() {
        let mut at = 0;
        for (metric, value) in row.values.iter() {
            at += columns[at..].iter().take_while(|column| column.0 < metric).count();
            if columns.get(at).is_none_or(|column| column.0 != metric) {
                let room = rows.len() - index;
                columns.insert(at, (metric, Vec::with_capacity(room), Vec::with_capacity(room)));
            }
            columns[at].1.push(index);
            columns[at].2.push(value);
        }
    }
    let mut packer = Packer::default();
    packer.count(rows.len() as u32);
    let keys: [fn(&Row) -> i64; 3] =
        [|row| row.time, |row| row.process.into(), |row| row.thread.into()];
    keys.into_iter().for_each(|key| packer.column(&Vec::from_iter(rows.iter().map(key))));
    packer.count(columns.len() as u32);
    let mut next = 0;
    for (Metric(metric), indices, values) in columns {
        packer.count(metric - std::mem::replace(&mut next, metric.wrapping_add(1)));
        let is_full = indices.len() == rows.len();
        packer.bits(is_full.into(), 1);
        if !is_full {
            let mut indices = indices.into_iter().peekable();
            (0..rows.len())
                .for_each(|row| packer.bits(indices.next_if_eq(&row).is_some().into(), 1));
        }
        packer.column(&values);
    }
    packer.finish()
}

fn unpack(bytes: &[u8]) -> Option<Vec<Row>> {
    let mut bits = Unpacker::new(bytes);
    let count = Some(bits.count()? as usize).filter(|&count| count <= MOST_ROWS)?;
    let (times, processes, threads) =
        (bits.column(count)?, bits.column(count)?, bits.column(count)?);
    let mut rows = Vec::with_capacity(count);
    for (index, time) in times.into_iter().enumerate() {
        let (process, thread) =
            (processes[index].try_into().ok()?, threads[index].try_into().ok()?);
        rows.push(Row { time, process, thread, values: Values::default() });
    }
    let (mut indices, mut total, mut next) = (Vec::with_capacity(count), 0, 0_u32);
    for _ in 0..bits.count()? {
        let (metric, is_full) = (next.checked_add(bits.count()?)?, bits.bits(1)? == 1);
        for row in 0..count {
            if is_full || bits.bits(1)? == 1 {
                indices.push(row);
            }
        }
        (next, total) = (metric.saturating_add(1), total + indices.len());
        (!indices.is_empty() && total <= MOST_VALUES).then_some(())?;
        let values = bits.column(indices.len())?;
        indices
            .drain(..)
            .zip(values)
            .for_each(|(row, it)| rows[row].values.set(Metric(metric), it));
    }
    Some(rows)
}

impl Serialize for Samples {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(&pack(&self.0))
    }
}

impl<'de> Deserialize<'de> for Samples {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let rows = unpack(&ByteBuf::deserialize(deserializer)?);
        rows.map(Self).ok_or_else(|| D::Error::custom("the columns of a sample batch do not agree"))
    }
}
