//! Jobs, units, processes and threads as users see them. The JSON of these types is public:
//! `docs/commands.md` describes it, and a field once released is never renamed or removed.

mod advice;
mod charts;
mod imbalance;
mod plan;
mod tasks;
mod timeline;

use std::collections::{BTreeMap, BTreeSet};

use serde::{Serialize, Serializer};
use xjob_aggregator::{JobState, Reason, State, Status, UnitFold, UnitState, Usage};
use xjob_exporters::json;
use xjob_schemas::{
    Current, Exit, JobId, Leftover, Metric, Nanos, Program, Tracking, UnitId, Values, seconds,
};

use crate::Detail;
pub use advice::Advice;
pub use charts::Charts;
use imbalance::Imbalance;
pub use plan::{BatchView, RequestView, StatusView, TasksView};
use tasks::processes;
pub use tasks::{ProcessView, TaskState, TaskView};
pub use timeline::Timeline;

/// By names that carry their units. What is unknown is null.
type Figures = BTreeMap<String, Option<f64>>;

#[derive(Debug, Serialize, schemars::JsonSchema)]
pub struct JobView {
    pub id: JobId,
    pub name: String,
    pub owner: String,
    pub tags: Vec<String>,
    pub command: Vec<String>,
    pub expected_units: Option<u32>,
    /// These four are of submitted jobs.
    #[serde(serialize_with = "maybe_time")]
    #[schemars(with = "Option<String>")]
    pub submitted: Option<Nanos>,
    pub request: Option<RequestView>,
    pub batch: Option<BatchView>,
    pub detail: Option<String>,
    pub tasks: Option<TasksView>,
    /// Between its ranks, if it has several.
    pub imbalance: Option<Imbalance>,
    #[serde(flatten)]
    pub outcome: Outcome,
    /// Absent if only the totals were read.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub units: Option<Vec<UnitView>>,
}

/// How a job or a unit stands, and what it has used.
#[derive(Debug, Serialize, schemars::JsonSchema)]
pub struct Outcome {
    pub state: State,
    pub reason: Option<Reason>,
    pub exit_code: Option<i32>,
    pub signal: Option<i32>,
    pub tracking: Tracking,
    pub lost_events: u64,
    pub caveats: Vec<String>,
    /// Retention has removed some or all of its samples.
    pub trimmed: bool,
    #[serde(serialize_with = "maybe_time")]
    #[schemars(with = "Option<String>")]
    pub started: Option<Nanos>,
    #[serde(serialize_with = "maybe_time")]
    #[schemars(with = "Option<String>")]
    pub ended: Option<Nanos>,
    #[serde(rename = "totals", serialize_with = "totals")]
    #[schemars(with = "Figures")]
    pub usage: Usage,
    /// While it runs.
    pub now: Option<Now>,
    #[serde(serialize_with = "programs")]
    #[schemars(with = "Vec<serde_json::Value>")]
    pub programs: Vec<Program>,
    /// Absent, as is `refused`, if only the totals were read.
    #[serde(flatten)]
    pub(crate) pushed: Option<PushedView>,
    /// The rules whose metric never had a value, once it has ended.
    pub idle_rules: Vec<String>,
}

#[derive(Debug, Serialize, schemars::JsonSchema)]
pub(crate) struct PushedView {
    #[serde(serialize_with = "currents")]
    #[schemars(with = "serde_json::Map<String, serde_json::Value>")]
    pub metrics: BTreeMap<String, Current>,
    pub refused: BTreeMap<String, u64>,
}

#[derive(Debug, Serialize, schemars::JsonSchema)]
pub struct Now {
    pub cores: Option<f64>,
    pub memory_bytes: Option<i64>,
    pub live_processes: Option<i64>,
    pub(crate) live_threads: Option<i64>,
    pub gpu_memory_bytes: Option<i64>,
    pub gpu_use: Option<f64>,
    pub gpu_power_watts: Option<f64>,
}

#[derive(Debug, Serialize, schemars::JsonSchema)]
pub struct UnitView {
    pub unit: UnitId,
    pub node: String,
    pub rank: Option<u32>,
    pub task: Option<u32>,
    /// Slurm's number for the `srun` that started it from the job's script.
    pub step: Option<u32>,
    pub attempt: u32,
    pub command: Vec<String>,
    pub directory: Option<String>,
    pub pid: u32,
    pub(crate) supervisor_pid: u32,
    pub(crate) sources: Vec<String>,
    pub error: Option<String>,
    #[serde(flatten)]
    pub outcome: Outcome,
    pub cgroup: CgroupView,
    pub left_behind: Vec<Leftover>,
    #[serde(serialize_with = "node_metrics")]
    #[schemars(with = "Figures")]
    pub node_metrics: Values,
    pub processes: Vec<ProcessView>,
}

#[derive(Debug, Serialize, schemars::JsonSchema)]
pub struct CgroupView {
    pub memory_limit_bytes: Option<i64>,
    pub cpu_limit_cores: Option<f64>,
    pub throttled_s: Option<f64>,
    pub oom_kills: Option<i64>,
}

fn time<S: Serializer>(time: &Nanos, out: S) -> Result<S::Ok, S::Error> {
    json::time(*time).serialize(out)
}

fn maybe_time<S: Serializer>(time: &Option<Nanos>, out: S) -> Result<S::Ok, S::Error> {
    time.map(json::time).serialize(out)
}

fn totals<S: Serializer>(usage: &Usage, out: S) -> Result<S::Ok, S::Error> {
    json::totals(usage.wall(), &usage.totals).serialize(out)
}

fn programs<S: Serializer>(programs: &[Program], out: S) -> Result<S::Ok, S::Error> {
    out.collect_seq(programs.iter().map(json::program))
}

fn currents<S: Serializer>(metrics: &BTreeMap<String, Current>, out: S) -> Result<S::Ok, S::Error> {
    json::currents(metrics).serialize(out)
}

fn node_metrics<S: Serializer>(values: &Values, out: S) -> Result<S::Ok, S::Error> {
    json::metrics(
        values,
        Metric::ALL.iter().map(|info| info.metric).filter(|metric| metric.is_node()),
    )
    .serialize(out)
}

impl JobView {
    /// Units on two nodes can have the same pid.
    pub(crate) fn units_with(&self, pid: u32) -> Vec<UnitId> {
        let has = |unit: &&UnitView| unit.processes.iter().any(|process| process.pid == pid);
        self.units.iter().flatten().filter(has).map(|unit| unit.unit).collect()
    }

    /// `folds` has what was read of the units' samples.
    pub(crate) fn new(
        job: &JobState,
        mut folds: BTreeMap<UnitId, UnitFold>,
        detail: Detail,
        now: Nanos,
    ) -> Self {
        let units: Vec<_> = job
            .units
            .iter()
            .map(|(&id, unit)| UnitView::new(id, unit, folds.remove(&id), detail, now))
            .collect();
        let outcomes = || units.iter().map(|unit| &unit.outcome);
        let (plan, retired, status) = (job.plan.as_ref(), job.retired.as_ref(), job.status(now));
        let usages =
            outcomes().map(|unit| &unit.usage).chain(retired.map(|retired| &retired.usage));
        let sum = if plan.is_some_and(|plan| plan.spec.array.is_some()) {
            Usage::of_tasks
        } else {
            Usage::of_units
        };
        let usage = sum(&usages.cloned().collect::<Vec<_>>());
        let cores = outcomes().filter_map(|unit| unit.now.as_ref()?.cores).reduce(|a, b| a + b);
        let mut outcome = Outcome::new(status, usage, cores);
        if outcomes().any(|unit| unit.tracking == Tracking::Sampled)
            || retired.is_some_and(|retired| retired.sampled)
        {
            outcome.tracking = Tracking::Sampled;
        }
        outcome.lost_events = outcomes().map(|unit| unit.lost_events).sum::<u64>()
            + retired.map_or(0, |retired| retired.lost_events)
            + job.missing_events()
            + job.skipped;
        outcome.caveats = outcomes().flat_map(|unit| unit.caveats.clone()).collect();
        outcome.trimmed = job.trimmed || outcomes().any(|unit| unit.trimmed);
        outcome.caveats.sort();
        outcome.caveats.dedup();
        if detail == Detail::Totals {
            outcome.pushed = None;
        }
        // A metric may be pushed by one rank alone.
        let is_idle = |rule: &String| {
            status.has_ended()
                && job.units.values().zip(outcomes()).all(|(state, unit)| {
                    unit.idle_rules.contains(rule)
                        || state.rules.values().all(|other| other.text != *rule)
                })
        };
        outcome.idle_rules = outcomes()
            .flat_map(|unit| unit.idle_rules.clone())
            .collect::<BTreeSet<_>>()
            .into_iter()
            .filter(is_idle)
            .collect();
        if units.is_empty() {
            outcome.started = plan.is_none().then_some(job.created);
        }
        if let Some(plan) = plan.filter(|_| status.has_ended()) {
            outcome.ended = outcome.ended.max(Some(plan.touched));
        }
        let spec = job.spec.clone().unwrap_or_default();
        Self {
            id: job.id,
            name: spec.name,
            owner: job.owner.clone().unwrap_or_default(),
            tags: spec.tags,
            command: plan
                .map(|plan| &plan.spec.main.command)
                .or(units.first().map(|unit| &unit.command))
                .cloned()
                .unwrap_or_default(),
            submitted: plan.map(|_| job.created),
            request: plan.map(|plan| RequestView::new(&plan.spec)),
            batch: BatchView::of(job),
            detail: plan::detail(job, status),
            tasks: TasksView::of(job),
            imbalance: Imbalance::of(&units),
            expected_units: spec.units,
            outcome,
            units: (detail != Detail::Totals).then_some(units),
        }
    }

    /// From its events alone, with units and no processes.
    pub fn of_events(job: &JobState) -> Self {
        Self::new(job, BTreeMap::new(), Detail::Live { threads: false }, xjob_node::now())
    }
}

impl Outcome {
    fn new(status: Status, usage: Usage, cores: Option<f64>) -> Self {
        let level = |metric| usage.totals.get(metric);
        let scaled = |metric: Metric| Some(metric.info()?.scale(level(metric)?));
        Self {
            state: status.state,
            reason: status.reason,
            exit_code: status.exit.and_then(Exit::code),
            signal: status.exit.and_then(Exit::signal),
            tracking: Tracking::Exact,
            lost_events: 0,
            caveats: Vec::new(),
            trimmed: false,
            started: Some(usage.from),
            ended: status.has_ended().then_some(usage.to),
            now: (!status.has_ended()).then(|| Now {
                cores,
                memory_bytes: level(Metric::MEMORY),
                live_processes: level(Metric::LIVE_PROCESSES),
                live_threads: level(Metric::LIVE_THREADS),
                gpu_memory_bytes: level(Metric::GPU_MEMORY),
                gpu_use: scaled(Metric::GPU_USE),
                gpu_power_watts: scaled(Metric::GPU_POWER),
            }),
            pushed: Some(PushedView {
                metrics: usage.metrics.clone(),
                refused: usage.refused.clone(),
            }),
            idle_rules: Vec::new(),
            programs: usage.programs.clone(),
            usage,
        }
    }
}

impl UnitView {
    /// Whether each process's figures are read as it ends, and not only at samples.
    pub fn reads_endings(&self) -> bool {
        self.sources.iter().any(|source| source == "taskstats" || source == "ptrace")
    }

    fn new(
        id: UnitId,
        unit: &UnitState,
        fold: Option<UnitFold>,
        detail: Detail,
        now: Nanos,
    ) -> Self {
        let (spec, report) = (&unit.spec, unit.ending.as_ref().map(|ending| &ending.report));
        let latest = fold.as_ref().map(|fold| fold.state().unit.clone()).unwrap_or_default();
        let (to, totals, programs) = match (report, &fold) {
            // A manager that gives a unit up knows nothing of what it used.
            (Some(report), Some(fold)) if report.wall == 0 => {
                (fold.time().unwrap_or(unit.started), fold.report(0).totals, fold.programs())
            }
            (Some(report), _) => {
                (unit.started + report.wall, report.totals.clone(), report.programs.clone())
            }
            (None, fold) => {
                let heard = fold.as_ref().and_then(UnitFold::time).unwrap_or(unit.started);
                (
                    now.max(heard),
                    fold.as_ref().map(UnitFold::totals).unwrap_or_default(),
                    fold.as_ref().map(UnitFold::programs).unwrap_or_default(),
                )
            }
        };
        // A closing event has room for only so many metrics, and outlives the samples.
        let (mut metrics, refused) = fold
            .as_ref()
            .map(|fold| (fold.state().metrics.clone(), fold.state().refused.clone()))
            .unwrap_or_default();
        metrics.extend(report.map(|report| report.metrics.clone()).unwrap_or_default());
        let refused = report.map_or(refused, |report| report.refused.clone());
        let mut outcome = Outcome::new(
            unit.status(),
            Usage { from: unit.started, to, totals, programs, metrics, refused },
            latest.cores,
        );
        // A message that the supervisor dropped is also a gap, where the samples were read.
        let unread = fold
            .as_ref()
            .filter(|_| !unit.trimmed)
            .map_or(0, |fold| fold.unread(report.map_or(0, |report| report.last_samples)));
        let in_kernel = outcome.usage.totals.get(Metric::LOST_EVENTS).unwrap_or(0) as u64;
        outcome.lost_events =
            in_kernel + unread.max(report.map_or(0, |report| report.dropped_messages));
        outcome.idle_rules = report.map(|report| report.idle_rules.clone()).unwrap_or_default();
        (outcome.tracking, outcome.caveats) = (unit.tracking, unit.caveats.clone());
        outcome.trimmed = unit.trimmed;
        Self {
            unit: id,
            node: spec.node.clone(),
            rank: spec.rank,
            task: spec.task,
            step: spec.step,
            attempt: spec.attempt,
            command: spec.command.clone(),
            directory: spec.directory.clone(),
            pid: spec.pid,
            supervisor_pid: spec.supervisor_pid,
            sources: spec.sources.clone(),
            error: report.and_then(|report| report.error.clone()),
            outcome,
            cgroup: CgroupView {
                memory_limit_bytes: spec.memory_limit_bytes,
                cpu_limit_cores: spec.cpu_limit_cores,
                throttled_s: report.and_then(|report| report.cgroup.throttled).map(seconds),
                oom_kills: report.and_then(|report| report.cgroup.oom_kills),
            },
            left_behind: report.map(|report| report.left_behind.clone()).unwrap_or_default(),
            node_metrics: latest.values,
            processes: fold
                .map(|fold| processes(fold, detail, report.is_some()))
                .unwrap_or_default(),
        }
    }
}
