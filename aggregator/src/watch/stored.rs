//! One metric's values as the log has them, and what a rule would have made of them.

use std::collections::{HashMap, HashSet};

use xjob_expr::Rule;
use xjob_schemas::{Body, MILLISECOND, Metric, MetricType, Nanos, Row, TaskId, Value};

use super::{Fired, Origin, Rules, for_rules};

/// Rates and percentiles are worked out this late, as a supervisor would, not for every value.
const LAG: Nanos = 4 * MILLISECOND;

/// Picks a metric's values out of one unit's samples. They come as rules see them.
pub struct Stored {
    name: String,
    built_in: Option<Metric>,
    /// Only this process's values, not the unit's.
    pid: Option<u32>,
    processes: HashSet<TaskId>,
    /// Of a counter: each process's sum, and the sum of those.
    sums: (HashMap<TaskId, f64>, f64),
    /// The time and the stored value of the row before.
    before: Option<(Nanos, i64)>,
}

impl Stored {
    pub fn new(name: &str, pid: Option<u32>) -> Self {
        let built_in = match name {
            "cpu" => Some(Metric::CPU),
            "memory" => Some(if pid.is_some() { Metric::PSS } else { Metric::MEMORY }),
            _ => Metric::ALL.iter().find(|info| info.name == name).map(|info| info.metric),
        };
        Self {
            name: name.into(),
            built_in,
            pid,
            processes: HashSet::new(),
            sums: Default::default(),
            before: None,
        }
    }

    /// In time order. Each message must be given once.
    pub fn read(&mut self, body: &Body) -> Vec<(Nanos, Origin, Value)> {
        let pushed = match (body, self.pid) {
            (Body::UnitSamples(samples), None) => {
                return samples.0.iter().filter_map(|row| self.read_row(row)).collect();
            }
            (Body::ProcessSamples(readings), Some(pid)) => {
                self.processes.extend(
                    readings
                        .processes
                        .iter()
                        .filter(|record| record.pid == pid)
                        .map(|record| record.id),
                );
                let rows: Vec<_> = readings
                    .samples
                    .0
                    .iter()
                    .filter(|row| row.thread == 0 && self.processes.contains(&row.process))
                    .collect();
                return rows.into_iter().filter_map(|row| self.read_row(row)).collect();
            }
            (Body::MetricSamples(pushed), _) => pushed,
            _ => return Vec::new(),
        };
        if pushed.removed.contains(&self.name) {
            self.sums = Default::default();
        }
        let Some(index) =
            pushed.definitions.iter().position(|definition| definition.name == self.name)
        else {
            return Vec::new();
        };
        let (kind, mut values) = (pushed.definitions[index].kind, Vec::new());
        for series in pushed.series.iter().filter(|series| {
            series.metric == index && self.pid.is_none_or(|pid| series.pid == Some(pid))
        }) {
            let origin = Origin { process: series.process, pid: series.pid };
            values.extend(
                series
                    .times
                    .iter()
                    .zip(&series.values)
                    .map(|(&time, value)| (time, origin, for_rules(kind, value))),
            );
        }
        values.sort_by_key(|&(time, ..)| time);
        for (_, origin, value) in values.iter_mut().filter(|_| kind == MetricType::Counter) {
            let (sum, (sums, total)) = (value.number().unwrap_or(0.0), &mut self.sums);
            *total += sum - sums.insert(origin.process, sum).unwrap_or(0.0);
            (*origin, *value) = (Origin::default(), Value::Float(*total));
        }
        values
    }

    fn read_row(&mut self, row: &Row) -> Option<(Nanos, Origin, Value)> {
        let metric =
            self.built_in.filter(|_| self.before.is_none_or(|(time, _)| time < row.time))?;
        let (stored, info) = (row.values.get(metric)?, metric.info()?);
        let value = match (self.name.as_str(), self.before.replace((row.time, stored))) {
            ("cpu", before) => {
                before.map(|(time, cpu)| (stored - cpu) as f64 / (row.time - time) as f64)?
            }
            _ => info.scale(stored),
        };
        Some((row.time, Origin::default(), Value::Float(value)))
    }
}

/// Runs a rule over the samples that a unit stored before it had the rule.
pub struct Replay {
    rule: Rule,
    stored: Stored,
    rules: Rules,
    until: Nanos,
}

impl Replay {
    pub fn new(rule: Rule, from: Nanos, until: Nanos) -> Self {
        let mut rules = Rules::default();
        rules.add(rule.clone(), from, 0, None, None).expect("one rule is within the limit");
        Self { stored: Stored::new(&rule.metric, None), rule, rules, until }
    }

    /// Takes in the unit's next message of the samples stream.
    pub fn read(&mut self, body: &Body) {
        // That name is also the scheduler state of a process, which no rule is about.
        if self.rule.metric != "state" {
            for (time, origin, value) in self.stored.read(body) {
                self.observe(origin, time, &value);
            }
        }
        if let (Body::ProcessSamples(readings), until) = (body, self.until) {
            for (process, ended) in readings.processes.iter().filter_map(|record| {
                Some((record.id, record.ended.filter(|&ended| ended < until)?))
            }) {
                self.advance(ended);
                self.rules.forget(process);
            }
        }
    }

    pub fn observe(&mut self, origin: Origin, time: Nanos, value: &Value) {
        if time <= self.until {
            self.advance(time - LAG);
            self.rules.observe(&self.rule.metric, origin, time, value);
        }
    }

    fn advance(&mut self, to: Nanos) {
        while let Some(due) = self.rules.deadline().filter(|&due| due <= to) {
            self.rules.advance(due);
        }
    }

    /// The firings; whether the last one's condition still held; and whether the metric had a value.
    pub fn finish(mut self) -> (Vec<Fired>, bool, bool) {
        self.advance(self.until);
        let holds = self.rules.past_firings(&self.rule.id) < Some(self.rules.fired.len() as u64);
        let seen = self.rules.idle().next().is_none();
        (self.rules.fired, holds, seen)
    }
}
