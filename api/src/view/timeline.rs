//! Every process of a job in a few columns, small enough to send for tens of thousands.

use anyhow::Result;
use schemars::JsonSchema;
use serde::Serialize;
use xjob_aggregator::JobState;
use xjob_exporters::json;
use xjob_schemas::{Metric, TaskId, UnitId, seconds};

use crate::{Detail, JobView, Service, samples};

const MOST_PROCESSES: usize = 50_000;
const COMMAND_BYTES: usize = 200;

#[derive(Serialize, JsonSchema)]
pub struct Timeline {
    from: Option<String>,
    to: Option<String>,
    /// How many processes there are. The first 50,000 are given.
    total: usize,
    units: Vec<Lane>,
    processes: Columns,
}

#[derive(Serialize, JsonSchema)]
struct Lane {
    unit: UnitId,
    node: String,
    rank: Option<u32>,
    task: Option<u32>,
}

/// By unit, and then in order of creation.
#[derive(Default, Serialize, JsonSchema)]
struct Columns {
    unit: Vec<UnitId>,
    id: Vec<TaskId>,
    parent: Vec<Option<TaskId>>,
    pid: Vec<u32>,
    name: Vec<String>,
    /// The first 200 bytes.
    command: Vec<Option<String>>,
    /// Since `from`.
    start_s: Vec<f64>,
    end_s: Vec<Option<f64>>,
    cpu_s: Vec<Option<f64>>,
    peak_memory_bytes: Vec<Option<i64>>,
    exit_code: Vec<Option<i32>>,
    signal: Vec<Option<i32>>,
}

impl Service {
    pub fn timeline(&self, job: &JobState) -> Result<Timeline> {
        let job = self.whole(job)?;
        let view = JobView::new(
            &job,
            samples::processes(self.log(), &job)?,
            Detail::Whole { threads: false },
            xjob_node::now(),
        );
        let (units, usage) = (view.units.unwrap_or_default(), view.outcome.usage);
        let since = |time: i64| seconds(time.saturating_sub(usage.from));
        let [from, to] =
            [usage.from, usage.to].map(|time| (!units.is_empty()).then(|| json::time(time)));
        let total = units.iter().map(|unit| unit.processes.len()).sum();
        let (mut lanes, mut columns) = (Vec::new(), Columns::default());
        for unit in units {
            for process in unit.processes.into_iter().take(MOST_PROCESSES - columns.id.len()) {
                let cut = |text: String| text[..text.floor_char_boundary(COMMAND_BYTES)].to_owned();
                columns.unit.push(unit.unit);
                columns.id.push(process.id);
                columns.parent.push(process.parent);
                columns.pid.push(process.pid);
                columns.name.push(process.task.name);
                columns.command.push(process.command.map(|words| cut(words.join(" "))));
                columns.start_s.push(since(process.task.started));
                columns.end_s.push(process.task.ended.or(unit.outcome.ended).map(since));
                columns.cpu_s.push(process.task.values.get(Metric::CPU).map(seconds));
                columns.peak_memory_bytes.push(process.peak_memory_bytes);
                columns.exit_code.push(process.exit_code);
                columns.signal.push(process.signal);
            }
            if columns.unit.last() == Some(&unit.unit) {
                lanes.push(Lane {
                    unit: unit.unit,
                    node: unit.node,
                    rank: unit.rank,
                    task: unit.task,
                });
            }
        }
        Ok(Timeline { from, to, total, units: lanes, processes: columns })
    }
}
