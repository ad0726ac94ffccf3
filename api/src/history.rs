//! A metric over a job's life, boiled down to as many columns as a chart has.

use anyhow::Result;
use xjob_aggregator::watch::{Stored, is_built_in};
use xjob_aggregator::{JobState, Sequence};
use xjob_node::replay;
use xjob_schemas::{Definition, Filter, MetricType, Nanos, Stream, UnitId};
use xjob_store::Position;

use crate::Service;

/// A part of a job. With neither, all of it.
#[derive(Clone, Copy, Debug, Default)]
pub struct Place {
    pub unit: Option<UnitId>,
    pub pid: Option<u32>,
}

pub struct Chart {
    pub from: Nanos,
    pub to: Nanos,
    /// The lowest and highest value in each equal part of that time; none before the first value.
    pub columns: Vec<Option<(f64, f64)>>,
}

/// What was seen in one column: the range, the newest value, and by how much the units' sum moved.
#[derive(Clone, Copy, Default)]
struct Column {
    range: Option<(f64, f64)>,
    newest: Option<(Nanos, f64)>,
    moved: f64,
}

impl Service {
    /// One pass over the samples serves all the metrics. With no window, it is the whole life.
    pub fn history(
        &self,
        job: &JobState,
        place: Place,
        metrics: &[Definition],
        width: usize,
        window: Option<(Nanos, Nanos)>,
    ) -> Result<Vec<Chart>> {
        let job = &*self.whole(job)?;
        let units: Vec<_> =
            job.units.iter().filter(|(id, _)| place.unit.is_none_or(|unit| unit == **id)).collect();
        let from = units.iter().map(|(_, unit)| unit.started).min().unwrap_or(0);
        let to = units
            .iter()
            .map(|(_, unit)| unit.ended().unwrap_or_else(xjob_node::now))
            .fold(from + 1, Nanos::max);
        let (from, to, first) = window.map_or((from, to, 1), |(from, to)| (from, to, 0));
        // The first and last columns are for what lies outside the window, and are not shown.
        let index = |time: Nanos| match (time as f64 - from as f64) / (to as f64 - from as f64) {
            ..0.0 => first,
            part if part > 1.0 && window.is_some() => width + 1,
            part => ((part * width as f64) as usize).min(width - 1) + 1,
        };
        let mut all = vec![vec![Column::default(); width + 2]; metrics.len()];
        for &(&id, unit) in &units {
            let mut readers: Vec<_> =
                metrics.iter().map(|metric| (Stored::new(&metric.name, place.pid), 0.0)).collect();
            let (mut sequence, mut sampled) = (Sequence::default(), unit.started);
            for found in replay::messages(
                self.log(),
                Filter::unit(Stream::Samples, job.id, id),
                Position::START,
            )? {
                let (message, _) = found?;
                if message.writer != unit.writer || !sequence.admit(&message) {
                    continue;
                }
                for (((stored, level), columns), metric) in
                    readers.iter_mut().zip(&mut all).zip(metrics)
                {
                    for (time, value) in stored
                        .read(&message.body)
                        .into_iter()
                        .filter_map(|(time, _, value)| Some((time, value.number()?)))
                    {
                        // A rate is of the time since the sample before.
                        let is_rate = metric.name == "cpu" && place.pid.is_none();
                        let time =
                            if is_rate { std::mem::replace(&mut sampled, time) } else { time };
                        let column = &mut columns[index(time)];
                        column.range = Some(column.range.map_or((value, value), |(low, high)| {
                            (low.min(value), high.max(value))
                        }));
                        column.newest = column
                            .newest
                            .filter(|&(newest, _)| newest > time)
                            .or(Some((time, value)));
                        column.moved += value - std::mem::replace(level, value);
                    }
                }
            }
            // A unit that has ended has no level.
            for (((_, level), columns), _) in readers
                .iter()
                .zip(&mut all)
                .zip(metrics)
                .filter(|(_, metric)| metric.kind != MetricType::Counter)
            {
                unit.ended()
                    .and_then(|ended| columns.get_mut(index(ended) + 1))
                    .into_iter()
                    .for_each(|column| column.moved -= level);
            }
        }
        let chart = |(columns, metric): (Vec<Column>, &Definition)| {
            let adds_up = units.len() > 1
                && !metric.name.starts_with("node_")
                && (metric.kind == MetricType::Counter || is_built_in(&metric.name));
            let (mut sum, mut last) = (0.0, None);
            let shown = |column: Column| {
                (sum, last) = (sum + column.moved, column.newest.map(|(_, value)| value).or(last));
                if adds_up {
                    last.map(|_| (sum, sum))
                } else {
                    column.range.or(last.map(|last| (last, last)))
                }
            };
            Chart {
                from,
                to,
                columns: columns.into_iter().map(shown).collect::<Vec<_>>()[1..=width].into(),
            }
        };
        Ok(all.into_iter().zip(metrics).map(chart).collect())
    }
}
