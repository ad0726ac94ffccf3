//! What a submitted job asked for, and how its tasks stand.

use std::collections::BTreeMap;

use serde::Serialize;
use xjob_aggregator::{JobState, Reason, State, Status};
use xjob_schemas::{After, Exit, JobId, JobSubmitted, Rank, Wants, seconds};

#[derive(Debug, Serialize, schemars::JsonSchema)]
pub struct RequestView {
    pub nodes: u32,
    pub cpus: u32,
    pub memory_bytes: Option<i64>,
    pub time_limit_s: Option<f64>,
    pub retries: u32,
    pub concurrency: Option<u32>,
    pub after: Vec<After>,
    pub directory: String,
    /// How many units start together, in all its parts.
    pub ranks: u32,
    pub gpus: u32,
    pub resources: BTreeMap<String, u32>,
    pub require: Option<String>,
    pub rank: Option<String>,
    pub inputs: Vec<String>,
    pub clusters: Vec<String>,
    pub(crate) expected_wait_s: Option<f64>,
    pub priority: i32,
    pub reservation: Option<JobId>,
    pub interactive: bool,
    /// Of its service level.
    pub condition: Option<String>,
    /// The fields above are those of the first.
    pub parts: u32,
}

#[derive(Debug, Serialize, schemars::JsonSchema)]
pub struct TasksView {
    pub total: u64,
    pub waiting: u64,
    pub running: u64,
    pub done: u64,
    pub failed: u64,
    pub cancelled: u64,
    /// As `--array` takes them.
    pub failed_tasks: String,
}

/// All that `status` tells.
#[derive(Debug, Serialize, schemars::JsonSchema)]
pub struct StatusView {
    pub id: JobId,
    pub state: State,
    pub reason: Option<Reason>,
    pub detail: Option<String>,
    pub exit_code: Option<i32>,
    pub signal: Option<i32>,
    pub tasks: Option<TasksView>,
    pub batch: Option<BatchView>,
}

/// What another batch system last said of one of its units.
#[derive(Debug, Serialize, schemars::JsonSchema)]
pub struct BatchView {
    pub cluster: String,
    pub unit: u32,
    pub id: Option<String>,
    pub state: String,
}

impl BatchView {
    pub(crate) fn of(job: &JobState) -> Option<Self> {
        let (cluster, unit, driven) = job.plan.as_ref()?.driven.clone()?;
        Some(Self { cluster, unit, id: driven.id, state: driven.detail })
    }
}

impl RequestView {
    pub(crate) fn new(spec: &JobSubmitted) -> Self {
        let (main, demand) = (&spec.main, spec.main.demand);
        let Wants { gpus, resources, require, rank, inputs, clusters, .. } = main.wants.clone();
        Self {
            nodes: if main.one_per_node {
                main.count / main.per_node.unwrap_or(1).max(1)
            } else {
                1
            },
            ranks: if spec.array.is_some() {
                1
            } else {
                spec.parts.iter().fold(main.count, |sum, part| sum + part.count)
            },
            gpus,
            resources,
            require,
            rank,
            inputs,
            clusters,
            expected_wait_s: spec.manner.expected_wait.map(seconds),
            priority: spec.manner.priority,
            reservation: spec.manner.reservation,
            interactive: spec.manner.interactive,
            condition: spec.manner.level.as_ref().map(|level| level.condition.clone()),
            parts: spec.parts.len() as u32 + 1,
            cpus: demand.cpus,
            memory_bytes: demand.memory_bytes,
            time_limit_s: demand.time_limit.map(seconds),
            retries: demand.retries,
            concurrency: spec.concurrency,
            after: spec.after.clone(),
            directory: spec.main.directory.clone(),
        }
    }
}

impl TasksView {
    /// `None` if it is no array.
    pub fn of(job: &JobState) -> Option<Self> {
        let plan = job.plan.as_ref()?;
        let array = plan.spec.array.as_ref()?;
        let running = plan.live.keys().filter(|unit| job.units.contains_key(unit)).count() as u64;
        Some(Self {
            total: plan.ranks().into(),
            waiting: plan.pending.len() + plan.live.len() as u64 - running,
            running,
            done: plan.done(),
            failed: plan.failed.len(),
            cancelled: plan.dropped.len(),
            failed_tasks: runs(plan.failed.iter().filter_map(|rank: Rank| array.of(rank))),
        })
    }
}

/// Such as `1-3,7`.
fn runs(numbers: impl Iterator<Item = u32>) -> String {
    let numbers: Vec<_> = numbers.collect();
    let text = |run: &[u32]| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    };
    numbers.chunk_by(|&a, &b| a.checked_add(1) == Some(b)).map(text).collect::<Vec<_>>().join(",")
}

/// Its reason in words: what it waits for, or why it never started.
pub(super) fn detail(job: &JobState, status: Status) -> Option<String> {
    let plan = job.plan.as_ref()?;
    match status.reason? {
        Reason::Manager => Some("no manager has looked at it yet".into()),
        Reason::Held => Some("it is held, until `xjob release`".into()),
        Reason::Batch => BatchView::of(job).map(|BatchView { cluster, id, state, .. }| match id {
            Some(id) => format!("it is job {id} on {cluster}: {state}"),
            None => format!("it is on its way to {cluster}: {state}"),
        }),
        Reason::Starting => {
            plan.live.values().next().map(|placed| format!("it was placed on {}", placed.node))
        }
        _ if status.has_ended() => plan.error.clone(),
        _ => plan.obstacle.as_ref().map(|(_, detail)| detail.clone()),
    }
}

impl StatusView {
    pub fn new(job: &JobState) -> Self {
        let status = job.status(xjob_node::now());
        Self {
            id: job.id,
            state: status.state,
            reason: status.reason,
            detail: detail(job, status),
            exit_code: status.exit.and_then(Exit::code),
            signal: status.exit.and_then(Exit::signal),
            tasks: TasksView::of(job),
            batch: BatchView::of(job),
        }
    }
}
