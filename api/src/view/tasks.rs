//! The views of processes and threads.

use std::collections::BTreeMap;

use serde::{Serialize, Serializer};
use xjob_aggregator::UnitFold;
use xjob_exporters::json;
use xjob_schemas::{
    Exit, Kind, Latest, LiveProcess, LiveThread, Metric, MetricType, Nanos, TaskId, Value, Values,
};

use super::{maybe_time, time};
use crate::Detail;

#[derive(Debug, Serialize, schemars::JsonSchema)]
pub struct ProcessView {
    pub id: TaskId,
    pub parent: Option<TaskId>,
    pub pid: u32,
    pub(crate) ppid: u32,
    pub command: Option<Vec<String>>,
    pub exit_code: Option<i32>,
    pub signal: Option<i32>,
    pub complete: bool,
    pub(crate) rss_bytes: Option<i64>,
    pub(crate) pss_bytes: Option<i64>,
    pub peak_memory_bytes: Option<i64>,
    pub(crate) live_threads: Option<i64>,
    pub gpu_memory_bytes: Option<i64>,
    /// What it has pushed; of a histogram, how many values.
    #[serde(serialize_with = "own_values")]
    #[schemars(with = "serde_json::Map<String, serde_json::Value>")]
    pub metrics: BTreeMap<String, (MetricType, Value)>,
    #[serde(flatten)]
    pub task: TaskView,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub threads: Option<Vec<ThreadView>>,
}

#[derive(Debug, Serialize, schemars::JsonSchema)]
pub struct ThreadView {
    pub tid: u32,
    #[serde(flatten)]
    pub task: TaskView,
}

/// What processes and threads both have.
#[derive(Clone, Debug, Serialize, schemars::JsonSchema)]
pub struct TaskView {
    pub name: String,
    pub state: Option<TaskState>,
    #[serde(serialize_with = "time")]
    #[schemars(with = "String")]
    pub started: Nanos,
    #[serde(serialize_with = "maybe_time")]
    #[schemars(with = "Option<String>")]
    pub ended: Option<Nanos>,
    /// In use between its last two samples.
    pub cores: Option<f64>,
    #[serde(flatten, serialize_with = "common_metrics")]
    #[schemars(with = "serde_json::Map<String, serde_json::Value>")]
    pub values: Values,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, schemars::JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum TaskState {
    Running,
    Sleeping,
    DiskWait,
    Stopped,
    Zombie,
    Ended,
    /// It was alive when its unit ended, and has not been watched since.
    Left,
}

fn own_values<S: Serializer>(
    values: &BTreeMap<String, (MetricType, Value)>,
    out: S,
) -> Result<S::Ok, S::Error> {
    out.collect_map(values.iter().map(|(name, (kind, value))| (name, json::typed(*kind, value))))
}

fn common_metrics<S: Serializer>(values: &Values, out: S) -> Result<S::Ok, S::Error> {
    json::metrics(values, json::COMMON).serialize(out)
}

/// In order of creation.
pub(super) fn processes(mut fold: UnitFold, detail: Detail, unit_ended: bool) -> Vec<ProcessView> {
    let (mut processes, mut threads) = fold.take_ended();
    processes.extend(fold.living());
    processes.sort_by_key(|process| process.record.id);
    threads.extend(fold.state().threads.values().cloned());
    threads.sort_by_key(|thread| thread.record.id);
    let mut threads_of = BTreeMap::<TaskId, Vec<ThreadView>>::new();
    for LiveThread { record, latest } in threads {
        let task = TaskView::new(record.name, record.started, record.ended, latest, unit_ended);
        threads_of.entry(record.process).or_default().push(ThreadView { tid: record.tid, task });
    }
    let view = |LiveProcess { record, latest, own_values }: LiveProcess| {
        let task = TaskView::new(record.name, record.started, record.ended, latest, unit_ended);
        let threads =
            matches!(detail, Detail::Live { threads: true } | Detail::Whole { threads: true })
                .then(|| match record.threaded {
                    true => threads_of.remove(&record.id).unwrap_or_default(),
                    false => vec![ThreadView { tid: record.pid, task: task.clone() }],
                });
        ProcessView {
            id: record.id,
            parent: record.parent,
            pid: record.pid,
            ppid: record.ppid,
            command: record.command,
            exit_code: record.exit.and_then(Exit::code),
            signal: record.exit.and_then(Exit::signal),
            complete: record.complete,
            rss_bytes: task.values.get(Metric::RSS),
            pss_bytes: task.values.get(Metric::PSS),
            peak_memory_bytes: task.values.get(Metric::PEAK_MEMORY),
            live_threads: task.values.get(Metric::LIVE_THREADS),
            gpu_memory_bytes: task.values.get(Metric::GPU_MEMORY),
            metrics: own_values
                .into_iter()
                .filter_map(|(name, value)| {
                    Some((name.clone(), (fold.state().metrics.get(&name)?.definition.kind, value)))
                })
                .collect(),
            task,
            threads,
        }
    };
    processes.into_iter().map(view).collect()
}

impl TaskView {
    fn new(
        name: String,
        started: Nanos,
        ended: Option<Nanos>,
        Latest { mut values, mut cores, .. }: Latest,
        unit_ended: bool,
    ) -> Self {
        let state = match values.get(Metric::STATE).map(|letter| letter as u8) {
            _ if ended.is_some() => Some(TaskState::Ended),
            _ if unit_ended => {
                values.retain(|metric, _| metric.kind() != Some(Kind::Gauge));
                cores = None;
                Some(TaskState::Left)
            }
            None => None,
            Some(b'R') => Some(TaskState::Running),
            Some(b'D') => Some(TaskState::DiskWait),
            Some(b'T' | b't') => Some(TaskState::Stopped),
            Some(b'Z' | b'X') => Some(TaskState::Zombie),
            Some(_) => Some(TaskState::Sleeping),
        };
        Self { name, state, started, ended, cores, values }
    }
}
