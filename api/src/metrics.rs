//! Looks up a metric by name, built in or pushed, in a job, a unit or a process.

use anyhow::{Context, Result, ensure};
use xjob_aggregator::JobState;
use xjob_schemas::{
    Current, Definition, Kind, Measure, Metric, MetricType, Request, Scope, Value, Values,
};

use crate::{Detail, JobView, Outcome, Place, ProcessView, Service, UnitView};

pub fn built_in_names() -> impl Iterator<Item = &'static str> {
    ["cpu", "memory"]
        .into_iter()
        .chain(Metric::ALL.iter().filter(|info| info.metric != Metric::STATE).map(|info| info.name))
}

/// `memory` stands for that metric of the values.
fn built_in(
    name: &str,
    values: &[&Values],
    memory: Metric,
    cores: Option<f64>,
    time: i64,
) -> Option<Current> {
    let (kind, unit, description, value) = if name == "cpu" {
        (MetricType::Float, "cores", "Cores in use", cores)
    } else {
        let info = if name == "memory" {
            memory.info()
        } else {
            Metric::ALL.iter().find(|info| info.name == name && info.metric != Metric::STATE)
        }?;
        let (kind, unit) = match info.measure {
            Measure::Time => (MetricType::Float, "s"),
            Measure::Bytes => (MetricType::Integer, "bytes"),
            Measure::Count => (MetricType::Integer, ""),
            Measure::Milli => (MetricType::Float, ""),
        };
        let value =
            values.iter().find_map(|values| values.get(info.metric)).map(|value| info.scale(value));
        (
            if info.kind == Kind::Counter { MetricType::Counter } else { kind },
            unit,
            info.meaning,
            value,
        )
    };
    let definition = Definition {
        name: name.into(),
        kind,
        scope: Scope::Unit,
        unit: unit.into(),
        description: description.into(),
        step: None,
    };
    Some(Current {
        definition,
        value: value.map(Value::Float),
        time,
        count: value.is_some().into(),
        distribution: None,
    })
}

impl Outcome {
    fn metric(&self, name: &str, node: Option<&Values>) -> Option<Current> {
        let cores = self.now.as_ref().map_or(self.usage.cores(), |now| now.cores);
        let node = node.filter(|_| name.starts_with("node_"));
        let values: Vec<_> = [&self.usage.totals].into_iter().chain(node).collect();
        built_in(name, &values, Metric::MEMORY, cores, self.usage.to)
            .or_else(|| self.usage.metrics.get(name).cloned())
    }
}

impl JobView {
    /// A node's metrics are of the first unit's node.
    pub fn metric(&self, name: &str) -> Option<Current> {
        self.outcome.metric(name, self.units.iter().flatten().next().map(|unit| &unit.node_metrics))
    }
}

impl UnitView {
    pub fn metric(&self, name: &str) -> Option<Current> {
        self.outcome.metric(name, Some(&self.node_metrics))
    }

    /// Of a histogram, a process has only the count.
    pub fn metric_of(&self, process: &ProcessView, name: &str) -> Option<Current> {
        let time = process.task.ended.unwrap_or(self.outcome.usage.to);
        built_in(name, &[&process.task.values], Metric::PSS, process.task.cores, time).or_else(
            || {
                let (definition, value) = (
                    self.outcome.usage.metrics.get(name)?.definition.clone(),
                    process.metrics.get(name).map(|(_, value)| value.clone()),
                );
                let count = match (definition.kind, &value) {
                    (MetricType::Histogram, Some(Value::Integer(count))) => *count as u64,
                    _ => value.is_some().into(),
                };
                Some(Current {
                    value: value.filter(|_| definition.kind != MetricType::Histogram),
                    definition,
                    time,
                    count,
                    distribution: None,
                })
            },
        )
    }
}

impl Service {
    /// The pushed metrics, and then the built-in ones.
    pub fn metrics(&self, job: &JobState, Place { unit, pid }: Place) -> Result<Vec<Current>> {
        // What was pushed on this host a moment ago is then in the answer.
        for live in job.live_units().filter(|(id, state)| {
            unit.is_none_or(|unit| unit == *id)
                && state.spec.node == self.location().node()
                && !state.suspended
        }) {
            let _ = xjob_node::ask(
                &xjob_schemas::socket_name(job.id, live.0, live.1.writer),
                &Request::Flush {},
            );
        }
        let view = self.view(
            job,
            if pid.is_some() {
                Detail::Whole { threads: false }
            } else {
                Detail::Live { threads: false }
            },
        )?;
        let names = view
            .outcome
            .usage
            .metrics
            .keys()
            .map(String::as_str)
            .chain(built_in_names().map(|name| name as &str));
        let units: Vec<_> = view
            .units
            .iter()
            .flatten()
            .filter(|view| unit.is_none_or(|unit| unit == view.unit))
            .collect();
        ensure!(
            unit.is_none() || !units.is_empty(),
            "job {} has no unit {}",
            job.id,
            unit.unwrap_or(0)
        );
        let Some(pid) = pid else {
            return Ok(names
                .filter_map(
                    |name| if unit.is_some() { units[0].metric(name) } else { view.metric(name) },
                )
                .collect());
        };
        let mut found = units.iter().filter_map(|unit| {
            Some((unit, unit.processes.iter().rfind(|process| process.pid == pid)?))
        });
        let (unit, process) =
            found.next().with_context(|| format!("job {} has no process {pid}", job.id))?;
        ensure!(found.next().is_none(), "several units have a process {pid}: give --unit");
        Ok(names.filter_map(|name| unit.metric_of(process, name)).collect())
    }
}
