//! Times, metrics and events as users see them in JSON: RFC 3339, and names that carry units.

use std::collections::BTreeMap;

use serde_json::{Map, Value, json};
use xjob_schemas::{
    Body, Current, Definition, Exit, Firing, JobId, Measure, Message, Metric, MetricType, Nanos,
    Program, UnitEnded, UnitId, Value as Pushed, Values, seconds,
};

/// What is reported of every thread, process and unit, if only as null.
pub const COMMON: [Metric; 18] = [
    Metric::CPU,
    Metric::USER,
    Metric::SYSTEM,
    Metric::CPU_WAIT,
    Metric::READ,
    Metric::WRITTEN,
    Metric::DISK_READ,
    Metric::DISK_WRITTEN,
    Metric::MINOR_FAULTS,
    Metric::MAJOR_FAULTS,
    Metric::VOLUNTARY_SWITCHES,
    Metric::INVOLUNTARY_SWITCHES,
    Metric::TASK_CLOCK,
    Metric::PAGE_FAULTS,
    Metric::CYCLES,
    Metric::INSTRUCTIONS,
    Metric::CACHE_MISSES,
    Metric::BRANCH_MISSES,
];

pub fn time(time: Nanos) -> String {
    format!(
        "{:.6}",
        jiff::Timestamp::from_nanosecond(time.into()).expect("64 bits of nanoseconds are in range")
    )
}

/// The wanted metrics by name, with null for each that is unknown.
pub fn metrics(values: &Values, wanted: impl IntoIterator<Item = Metric>) -> Map<String, Value> {
    let entry = |metric: Metric| {
        let info = metric.info()?;
        let value = values.get(metric).map(|value| match info.measure {
            Measure::Bytes | Measure::Count => Value::from(value),
            Measure::Time | Measure::Milli => Value::from(info.scale(value)),
        });
        Some((info.name.to_owned(), value.into()))
    };
    wanted.into_iter().filter_map(entry).collect()
}

pub fn totals(wall: Nanos, values: &Values) -> Map<String, Value> {
    let of_units =
        [Metric::PROCESSES, Metric::THREADS, Metric::PEAK_MEMORY, Metric::UNATTRIBUTED_CPU];
    let cores = values.get(Metric::CPU).map(|cpu| cpu as f64 / wall as f64);
    let mut totals =
        Map::from_iter([("wall_s".into(), seconds(wall).into()), ("cores".into(), cores.into())]);
    totals.extend(metrics(values, of_units.into_iter().chain(COMMON)));
    totals
}

pub fn program(program: &Program) -> Value {
    json!({"name": program.name, "processes": program.processes, "cpu_s": seconds(program.cpu), "peak_memory_bytes": program.peak_memory_bytes})
}

/// A pushed value, without regard to its metric's type. A whole number has no fraction.
pub fn plain(value: &Pushed) -> Value {
    match *value {
        Pushed::Integer(whole) => whole.into(),
        Pushed::Float(number) if number.fract() == 0.0 && number.abs() < 1e15 => {
            (number as i64).into()
        }
        Pushed::Float(number) => number.into(),
        Pushed::Text(ref text) => text.as_str().into(),
    }
}

pub fn typed(kind: MetricType, value: &Pushed) -> Value {
    match (kind, value) {
        (MetricType::Bool, &Pushed::Integer(flag)) => (flag != 0).into(),
        (MetricType::Timestamp, &Pushed::Integer(moment)) => time(moment).into(),
        _ => plain(value),
    }
}

pub fn current(Current { definition, value, time: at, count, distribution }: &Current) -> Value {
    let Definition { name, kind, scope, unit, description, step } = definition;
    let (shown, at) =
        (value.as_ref().map(|value| typed(*kind, value)), value.as_ref().map(|_| time(*at)));
    let mut all = json!({"name": name, "type": kind, "scope": scope, "unit": unit, "description": description, "step": step, "value": shown, "time": at, "count": count});
    if let Some(distribution) = distribution {
        all["mean"] = distribution.mean().into();
        for (name, percent) in
            [("min", 0.0), ("p50", 50.0), ("p90", 90.0), ("p99", 99.0), ("max", 100.0)]
        {
            all[name] = distribution.percentile(percent).into();
        }
    }
    all
}

pub fn currents(metrics: &BTreeMap<String, Current>) -> Map<String, Value> {
    metrics.iter().map(|(name, metric)| (name.clone(), current(metric))).collect()
}

pub fn firing(job: JobId, unit: UnitId, at: Nanos, firing: &Firing) -> Value {
    let Firing { rule_id, rule, number, metric, value, pid, suppressed } = firing;
    json!({"time": time(at), "job": job, "unit": unit, "rule": rule, "rule_id": rule_id, "number": number, "metric": metric, "value": plain(value), "pid": pid, "suppressed": suppressed})
}

fn ending(report: &UnitEnded) -> Value {
    json!({
           "exit_code": report.exit.and_then(Exit::code),
           "signal": report.exit.and_then(Exit::signal),
           "error": report.error,
           "totals": totals(report.wall, &report.totals),
           "programs": report.programs.iter().map(program).collect::<Vec<_>>(),
           "left_behind": report.left_behind,
           "throttled_s": report.cgroup.throttled.map(seconds),
           "oom_kills": report.cgroup.oom_kills,
    "cancelled": report.cancelled,
    "limit": report.limit,
    "metrics": currents(&report.metrics),
    "refused": report.refused,
    "idle_rules": report.idle_rules,
       })
}

/// The fields that are particular to an event's kind.
pub(crate) fn details(message: &Message) -> Value {
    match &message.body {
        Body::JobCreated(job) => {
            json!({"name": job.name, "owner": job.owner, "tags": job.tags, "expected_units": job.units})
        }
        Body::UnitStarted(unit) => json!({
            "node": unit.node,
            "rank": unit.rank,
            "task": unit.task,
            "attempt": unit.attempt,
            "command": unit.command,
            "directory": unit.directory,
            "pid": unit.pid,
            "interval_s": seconds(unit.interval),
            "tracking": unit.tracking,
            "sources": unit.sources,
        }),
        Body::TrackingDegraded { reason, sampled } => json!({"reason": reason, "sampled": sampled}),
        Body::UnitEnded(report) | Body::UnitLost(report) => ending(report),
        Body::IntervalChanged { interval } => json!({"interval_s": seconds(*interval)}),
        Body::RuleAdded { rule_id, rule } => json!({"rule_id": rule_id, "rule": rule}),
        Body::RuleRemoved { rule_id } => json!({"rule_id": rule_id}),
        Body::RuleFired(fired) => firing(message.job, message.unit, message.time, fired),
        Body::ActionDone { rule_id, number, ok, detail } => {
            json!({"rule_id": rule_id, "number": number, "ok": ok, "detail": detail})
        }
        Body::BufferAlmostFull { buffer, held, size } => {
            json!({"metric": buffer.metric, "reader": buffer.reader, "held": held, "size": size})
        }
        Body::BufferLeft { buffer, .. } | Body::BufferTaken { buffer } => json!(buffer),
        Body::JobSubmitted(job) => json!({
            "name": job.name,
            "owner": job.owner,
            "tags": job.tags,
            "command": job.main.command,
            "directory": job.main.directory,
            "expected_units": job.parts.iter().fold(job.main.count, |sum, part| sum + part.count),
            "after": job.after,
        }),
        Body::JobAsked { ask, .. } => json!({"ask": ask.name()}),
        Body::JobAnswered { refusal, .. } => json!({"refusal": refusal}),
        Body::JobReleased { failure } => json!({"failure": failure}),
        Body::JobWaiting { obstacle, detail } => json!({"reason": obstacle, "detail": detail}),
        Body::UnitsPlaced(placement) => {
            json!({"node": placement.node, "units": placement.attempts.iter().map(|attempt| attempt.unit).collect::<Vec<_>>()})
        }
        Body::UnitNoted(note) => json!({"note": note.name()}),
        Body::UnitSent { cluster } => json!({"cluster": cluster}),
        Body::UnitDriven(it) => json!({"id": it.id, "detail": it.detail, "report": it.report}),
        Body::UnitStaged(it) => json!({"rank": it.rank, "task": it.task}),
        Body::JobOverdue { detail } => json!({"detail": detail}),
        Body::JobRecalled { cause } => json!({"cause": cause}),
        Body::JobAbandoned { obstacle, detail } => json!({"reason": obstacle, "detail": detail}),
        Body::UnitEvicted { cause, fate } => json!({"cause": cause, "fate": fate}),
        Body::CpusLent { node, cpus } => json!({"node": node, "cpus": cpus}),
        Body::ParamSet { name, value } => json!({"name": name, "value": value}),
        Body::JobGranted { to, right } => json!({"to": to, "right": right}),
        Body::UnitRefused { cause, again, .. } => json!({"cause": cause, "again": again}),
        _ => json!({}),
    }
}

pub fn event(message: &Message) -> Value {
    let mut event = json!({"time": time(message.time), "job": message.job, "unit": message.unit, "kind": message.body.kind()});
    if let (Some(event), Value::Object(details)) = (event.as_object_mut(), details(message)) {
        event.extend(details);
    }
    event
}
