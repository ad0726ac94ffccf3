//! Times, metrics and events as users see them in JSON: RFC 3339, and names that carry units.

use serde_json::{Map, Value, json};
use xjob_schemas::{
    Body, Exit, Measure, Message, Metric, Nanos, Program, UnitEnded, Values, seconds,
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
    })
}

/// The fields that are particular to an event's kind.
pub(crate) fn details(body: &Body) -> Value {
    match body {
        Body::JobCreated(job) => {
            json!({"name": job.name, "owner": job.owner, "tags": job.tags, "expected_units": job.units})
        }
        Body::UnitStarted(unit) => json!({
            "node": unit.node,
            "rank": unit.rank,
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
        _ => json!({}),
    }
}

pub fn event(message: &Message) -> Value {
    let mut event = json!({"time": time(message.time), "job": message.job, "unit": message.unit, "kind": message.body.kind()});
    if let (Some(event), Value::Object(details)) = (event.as_object_mut(), details(&message.body)) {
        event.extend(details);
    }
    event
}
