//! How pushed values combine, from process to unit to job: counters add up, histograms merge, and
//! of every other type the latest value stands.

use std::collections::BTreeMap;

use xjob_schemas::{Checkpoint, Current, MetricType, Pushed, Value};

pub(crate) fn take_in(state: &mut Checkpoint, pushed: &Pushed) {
    for name in &pushed.removed {
        state.metrics.remove(name);
        state.own_values.values_mut().for_each(|values| _ = values.remove(name));
    }
    for definition in &pushed.definitions {
        state.metrics.entry(definition.name.clone()).or_default().definition = definition.clone();
    }
    for (cause, count) in &pushed.refused {
        *state.refused.entry(cause.clone()).or_default() += count;
    }
    for series in &pushed.series {
        let current = pushed
            .definitions
            .get(series.metric)
            .and_then(|definition| state.metrics.get_mut(&definition.name));
        let (Some(current), Some(&time), Some(last)) =
            (current, series.times.last(), series.values.last())
        else {
            continue;
        };
        let (own, name) =
            (state.own_values.entry(series.process).or_default(), &current.definition.name);
        let number = |value: Option<&Value>| value.and_then(Value::number).unwrap_or(0.0);
        let (before, mut after) = (number(own.get(name)), last.clone());
        match current.definition.kind {
            MetricType::Counter => {
                current.value =
                    Some(Value::Float(number(current.value.as_ref()) + number(Some(last)) - before))
            }
            _ if time >= current.time => current.value = Some(last.clone()),
            _ => {}
        }
        if current.definition.kind == MetricType::Histogram {
            let distribution = current.distribution.get_or_insert_default();
            series
                .values
                .iter()
                .filter_map(Value::number)
                .for_each(|value| distribution.record(value));
            after = Value::Integer(before as i64 + series.values.len() as i64);
        }
        own.insert(name.clone(), after);
        (current.time, current.count) =
            (current.time.max(time), current.count + series.values.len() as u64);
    }
}

/// Adds a unit's metric to a job's. If units disagree on its type, the first one's stands.
pub(crate) fn add_metric(metrics: &mut BTreeMap<String, Current>, more: &Current) {
    let Some(sum) = metrics.get_mut(&more.definition.name) else {
        metrics.insert(more.definition.name.clone(), more.clone());
        return;
    };
    if sum.definition.kind != more.definition.kind {
        return;
    }
    if sum.definition.kind == MetricType::Counter {
        sum.value = [&sum.value, &more.value]
            .into_iter()
            .flatten()
            .filter_map(Value::number)
            .reduce(|a, b| a + b)
            .map(Value::Float);
    } else if more.time > sum.time {
        sum.value.clone_from(&more.value);
    }
    more.distribution.iter().for_each(|more| sum.distribution.get_or_insert_default().merge(more));
    (sum.time, sum.count) = (sum.time.max(more.time), sum.count + more.count);
}
