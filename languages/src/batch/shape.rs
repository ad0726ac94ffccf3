//! An allocation for a command that runs once, as units that are all alike.

use super::Slip;
use crate::Spec;

const MOST_UNITS: u64 = 1000;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Per {
    Job,
    Node,
    Task,
    Cpu,
    Gpu,
}

/// No count is 0.
#[derive(Default)]
pub(crate) struct Shape {
    /// Where the file last spoke of it.
    pub at: usize,
    pub nodes: Option<u64>,
    pub tasks: Option<u64>,
    pub tasks_per_node: Option<u64>,
    pub cpus: Option<(u64, Per)>,
    pub memory_bytes: Option<(u64, Per)>,
    pub gpus: Option<(u64, Per)>,
}

impl Shape {
    /// Each task is a unit if that can be. If not, each node's tasks are one; and then this gives
    /// how many tasks there are in all, and in a unit.
    pub(crate) fn apply(
        self,
        spec: &mut Spec,
        warn: &mut dyn FnMut(usize, String),
    ) -> Result<Option<(u64, u64)>, Slip> {
        let tasks =
            self.tasks.unwrap_or(self.nodes.unwrap_or(1) * self.tasks_per_node.unwrap_or(1));
        let is_array = spec.array.is_some();
        let shares_gpus = self
            .gpus
            .is_some_and(|(gpus, per)| per == Per::Node || (per == Per::Job && gpus % tasks != 0));
        let nodes = (self.nodes.or(self.tasks_per_node.map(|each| tasks.div_ceil(each))))
            .or((shares_gpus || is_array).then_some(1))
            .map(|nodes| nodes.min(tasks));
        let fail = |cause: &str| Err((self.at, cause.into()));
        match nodes {
            Some(2..) if is_array => return fail("each task of an array can have only one node"),
            Some(nodes) if nodes > MOST_UNITS => return fail("a job can have at most 1,000 nodes"),
            None if tasks > MOST_UNITS => {
                return fail("with more than 1,000 tasks, give the number of nodes");
            }
            _ => {}
        }
        let hosts = nodes.unwrap_or(1);
        let share = |units: u64, (amount, per): (u64, Per)| match per {
            Per::Job => amount.div_ceil(units),
            Per::Node => amount.div_ceil(units / hosts),
            _ => amount.saturating_mul(tasks.div_ceil(units)),
        };
        let is_even = tasks.is_multiple_of(hosts)
            && self.gpus.is_none_or(|gpus| share(hosts, gpus) % (tasks / hosts) == 0);
        let units = if is_even && tasks <= MOST_UNITS && !is_array { tasks } else { hosts };
        let gpus = self.gpus.map(|gpus| share(units, gpus));
        let cpus = match self.cpus.or((units < tasks).then_some((1, Per::Task))) {
            Some((each, Per::Gpu)) => Some(each.saturating_mul(gpus.unwrap_or(1))),
            cpus => cpus.map(|cpus| share(units, cpus)),
        };
        let memory = self.memory_bytes.map(|(bytes, per)| match per {
            Per::Cpu => bytes.saturating_mul(cpus.unwrap_or(1)),
            Per::Gpu => bytes.saturating_mul(gpus.unwrap_or(1)),
            _ => share(units, (bytes, per)),
        });
        if cpus > Some(1_000_000) || gpus > Some(64) || memory > Some(1 << 50) {
            return fail("a unit can have at most 1,000,000 CPUs, 64 GPUs and 1 PiB of memory");
        }
        let each = tasks.div_ceil(units);
        if each > 1 {
            warn(
                self.at,
                format!(
                    "a node's tasks, up to {each}, are allocated as one unit with all their CPUs"
                ),
            );
        } else if nodes.is_none() && tasks > 1 && matches!(self.memory_bytes, Some((_, Per::Node)))
        {
            warn(
                self.at,
                "with no number of nodes, a node's memory is shared out among all the tasks".into(),
            );
        }
        (spec.cpus, spec.gpus) = (cpus.map(|n| n as u32), gpus.map(|n| n as u32));
        spec.memory_bytes = memory.map(|bytes| bytes.max(1 << 20) as i64);
        if units > 1 {
            spec.nodes = nodes.map(|nodes| nodes as u32);
            spec.ranks = (nodes != Some(units)).then_some(units as u32);
            spec.once = Some(true);
        }
        Ok((each > 1).then_some((tasks, each)))
    }
}
