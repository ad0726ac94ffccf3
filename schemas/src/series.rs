//! The values of one pushed metric: a list in memory, two packed columns in the log.

use std::borrow::Cow;

use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_bytes::ByteBuf;

use crate::columns::{Packer, Unpacker};
use crate::{Nanos, TaskId, Value};

/// Values of one metric and one process, in time order. A counter's are its sums so far.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Series {
    /// An index in the message's definitions.
    pub metric: usize,
    /// 0, with no pid, above process scope.
    pub process: TaskId,
    pub pid: Option<u32>,
    pub times: Vec<Nanos>,
    pub values: Vec<Value>,
}

/// `metric`, `process`, `pid`, the columns, and the values that fit in no column.
type Stored<'a> = (usize, TaskId, Option<u32>, ByteBuf, Cow<'a, [Value]>);

/// How the integers of a column stand for values. In between are floats of 0 to 6 decimal places.
const INTEGERS: u64 = 0;
const SINGLES: u64 = 8;
const DOUBLES: u64 = 9;
const LISTED: u64 = 10;
const CODING_BITS: u32 = 4;
const POWERS: [f64; 7] = [1.0, 1e1, 1e2, 1e3, 1e4, 1e5, 1e6];

fn value(coding: u64, number: i64) -> Value {
    match coding {
        INTEGERS => Value::Integer(number),
        SINGLES => Value::Float(f32::from_bits(number as u32).into()),
        DOUBLES => Value::Float(f64::from_bits(number as u64)),
        places => Value::Float(number as f64 / POWERS[places as usize - 1]),
    }
}

/// Only if it gives the very same value back.
fn number(coding: u64, wanted: &Value) -> Option<i64> {
    let (float, number) = match (coding, wanted) {
        (INTEGERS, &Value::Integer(number)) => return Some(number),
        (SINGLES, &Value::Float(float)) => (float, (float as f32).to_bits().into()),
        (DOUBLES, &Value::Float(float)) => (float, float.to_bits() as i64),
        (1..SINGLES, &Value::Float(float)) => {
            (float, (float * POWERS[coding as usize - 1] + 0.5_f64.copysign(float)) as i64)
        }
        _ => return None,
    };
    matches!(value(coding, number), Value::Float(back) if back.to_bits() == float.to_bits())
        .then_some(number)
}

impl Serialize for Series {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let (mut packer, count) = (Packer::default(), self.times.len());
        packer.count(count as u32);
        packer.column(&self.times);
        let coded = (0..LISTED).filter(|_| self.values.len() == count).find_map(|coding| {
            let numbers = self.values.iter().map(|value| number(coding, value));
            Some((coding, numbers.collect::<Option<Vec<_>>>()?))
        });
        packer.bits(coded.as_ref().map_or(LISTED, |(coding, _)| *coding), CODING_BITS);
        coded.iter().for_each(|(_, numbers)| packer.column(numbers));
        // A byte for each value bounds what a message can make its reader hold.
        let mut bytes = packer.finish();
        bytes.resize(bytes.len().max(count), 0);
        let listed = if coded.is_some() { &[][..] } else { &self.values };
        let stored: Stored = (self.metric, self.process, self.pid, bytes.into(), listed.into());
        stored.serialize(serializer)
    }
}

fn unpack((metric, process, pid, bytes, listed): Stored) -> Option<Series> {
    let mut bits = Unpacker::new(&bytes);
    let count = Some(bits.count()? as usize).filter(|&count| count <= bytes.len())?;
    let times = bits.column(count)?;
    let values = match bits.bits(CODING_BITS)? {
        LISTED => listed.into_owned(),
        coding @ ..LISTED => {
            bits.column(count)?.into_iter().map(|number| value(coding, number)).collect()
        }
        _ => return None,
    };
    Some(Series { metric, process, pid, times, values })
}

impl<'de> Deserialize<'de> for Series {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        unpack(Stored::deserialize(deserializer)?)
            .ok_or_else(|| D::Error::custom("the columns of a series do not agree"))
    }
}
