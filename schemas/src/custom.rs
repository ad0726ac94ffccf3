//! The metrics and regions that applications push. Unlike built-in metrics, they go by name.

use std::collections::BTreeMap;

use hdrhistogram::Histogram;
use serde::{Deserialize, Serialize};

use crate::{Nanos, Series, TaskId};

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum MetricType {
    Bool,
    Integer,
    #[default]
    Float,
    Timestamp,
    Text,
    Counter,
    Histogram,
}

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum Scope {
    Job,
    #[default]
    Unit,
    Process,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Definition {
    pub name: String,
    #[serde(rename = "type")]
    pub kind: MetricType,
    pub scope: Scope,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub unit: String,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub description: String,
    /// A value is stored only when it has moved by this much.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub step: Option<f64>,
}

/// A bool is 0 or 1, and a timestamp is nanoseconds since the Unix epoch. Floats are finite.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Value {
    Integer(i64),
    Float(f64),
    Text(String),
}

impl Value {
    pub fn number(&self) -> Option<f64> {
        match *self {
            Self::Integer(value) => Some(value as f64),
            Self::Float(value) => Some(value),
            Self::Text(_) => None,
        }
    }
}

/// The body of a `metric_samples` message. It has the definition of each of its series.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Pushed {
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub removed: Vec<String>,
    pub definitions: Vec<Definition>,
    pub series: Vec<Series>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub regions: Vec<Region>,
    /// How many more values were not taken, by cause.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub refused: BTreeMap<String, u64>,
}

/// A named span of one thread's time, written when it is over.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Region {
    pub name: String,
    pub process: TaskId,
    pub pid: u32,
    pub thread: TaskId,
    pub tid: u32,
    /// How many regions are around it.
    pub depth: u32,
    pub started: Nanos,
    pub ended: Nanos,
}

/// What is known of one metric in a unit or a job.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Current {
    pub definition: Definition,
    /// The latest value; of a counter, the sum.
    pub value: Option<Value>,
    pub time: Nanos,
    /// How many values were stored.
    pub count: u64,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub distribution: Option<Distribution>,
}

/// An HDR histogram of millionths, to three significant digits. Stored as pairs of value and count.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(into = "Vec<(u64, u64)>", from = "Vec<(u64, u64)>")]
pub struct Distribution(Histogram<u64>);

impl Default for Distribution {
    fn default() -> Self {
        Self(Histogram::new(3).expect("three digits are allowed"))
    }
}

impl Distribution {
    pub const LARGEST: f64 = 4e12;
    const SCALE: f64 = 1e6;

    /// A value out of range counts as the nearest that is in it.
    pub fn record(&mut self, value: f64) {
        self.add((value.clamp(0.0, Self::LARGEST) * Self::SCALE).round() as u64, 1);
    }

    fn add(&mut self, value: u64, count: u64) {
        if self.0.record_n(value, count).is_err() {
            self.0.saturating_record_n(value, count);
        }
    }

    pub fn merge(&mut self, other: &Self) {
        other
            .0
            .iter_recorded()
            .for_each(|step| self.add(step.value_iterated_to(), step.count_at_value()));
    }

    /// `None` while it is empty.
    pub fn percentile(&self, percent: f64) -> Option<f64> {
        (!self.0.is_empty()).then(|| {
            self.0.median_equivalent(self.0.value_at_percentile(percent)) as f64 / Self::SCALE
        })
    }

    /// With how often each was recorded.
    pub fn values(&self) -> impl Iterator<Item = (f64, u64)> {
        let middle = |value| self.0.median_equivalent(value) as f64 / Self::SCALE;
        self.0
            .iter_recorded()
            .map(move |step| (middle(step.value_iterated_to()), step.count_at_value()))
    }

    /// How many pairs it is stored as.
    pub fn buckets(&self) -> usize {
        self.0.iter_recorded().count()
    }

    pub fn mean(&self) -> f64 {
        self.0.mean() / Self::SCALE
    }
}

impl From<Distribution> for Vec<(u64, u64)> {
    fn from(distribution: Distribution) -> Self {
        distribution
            .0
            .iter_recorded()
            .map(|step| (step.value_iterated_to(), step.count_at_value()))
            .collect()
    }
}

impl From<Vec<(u64, u64)>> for Distribution {
    fn from(pairs: Vec<(u64, u64)>) -> Self {
        let mut distribution = Self::default();
        pairs.into_iter().for_each(|(value, count)| distribution.add(value, count));
        distribution
    }
}
