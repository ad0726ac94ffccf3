//! The series that a job's page draws.

use anyhow::Result;
use schemars::JsonSchema;
use serde::Serialize;
use xjob_aggregator::JobState;
use xjob_exporters::json;
use xjob_schemas::{Definition, MetricType, nanos, seconds};

use crate::{Chart, Detail, Place, Service};

const BUILT_IN: [&str; 4] = ["cpu", "memory", "read_bytes", "written_bytes"];
const MOST_SERIES: usize = 64;

#[derive(Default, Serialize, JsonSchema)]
pub struct Charts {
    /// When the job started, if it has.
    start: Option<String>,
    /// Since `start`. The columns divide this time equally.
    from_s: f64,
    to_s: f64,
    series: Vec<Series>,
}

#[derive(Serialize, JsonSchema)]
struct Series {
    name: String,
    #[serde(rename = "type")]
    kind: MetricType,
    unit: String,
    /// The lowest value in each column; null before the first.
    low: Vec<Option<f64>>,
    high: Vec<Option<f64>>,
}

impl Service {
    /// CPU, memory and I/O, and then the job's own metrics that are numbers. The window is in seconds since its start.
    pub fn charts(
        &self,
        job: &JobState,
        width: usize,
        from_s: Option<f64>,
        to_s: Option<f64>,
    ) -> Result<Charts> {
        if job.units.is_empty() {
            return Ok(Charts::default());
        }
        let view = self.view(job, Detail::Live { threads: false })?;
        let usage = &view.outcome.usage;
        let own = usage.metrics.values().map(|metric| metric.definition.clone());
        let drawn =
            BUILT_IN.iter().filter_map(|name| Some(view.metric(name)?.definition)).chain(own);
        let drawn: Vec<_> =
            drawn.filter(|metric| metric.kind != MetricType::Text).take(MOST_SERIES).collect();
        let at = |since: f64| usage.from.saturating_add(nanos(since));
        let from = from_s.map_or(usage.from, at);
        let to = to_s.map_or(usage.to, at).max(from.saturating_add(1));
        let charts = self.history(
            job,
            Place::default(),
            &drawn,
            width,
            from_s.or(to_s).map(|_| (from, to)),
        )?;
        let (from, to) = charts.first().map_or((from, to), |chart| (chart.from, chart.to));
        let series = |(Definition { name, kind, unit, .. }, chart): (_, Chart)| {
            let (low, high) = chart.columns.into_iter().map(Option::unzip).unzip();
            Series { name, kind, unit, low, high }
        };
        let [from_s, to_s] = [from, to].map(|time| seconds(time.saturating_sub(usage.from)));
        Ok(Charts {
            start: Some(json::time(usage.from)),
            from_s,
            to_s,
            series: drawn.into_iter().zip(charts).map(series).collect(),
        })
    }
}
