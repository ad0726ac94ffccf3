//! The nodes as users see them. This JSON is public, as that of jobs is.

use anyhow::{Result, ensure};
use serde::Serialize;
use xjob_control::{Replica, reports};
use xjob_exporters::json;
use xjob_node::now;
use xjob_schemas::{Body, JobId, Message, node_id};
use xjob_store::Record;

use crate::Service;

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum NodeState {
    Up,
    /// It gets no new work, and still has some.
    Draining,
    Drained,
    /// Its agent was stopped.
    Left,
    Silent,
}

#[derive(Debug, Serialize)]
pub struct NodeView {
    pub name: String,
    pub state: NodeState,
    pub drained: bool,
    pub cpus: u32,
    pub used_cpus: u32,
    pub memory_bytes: i64,
    pub used_memory_bytes: i64,
    pub available_memory_bytes: Option<i64>,
    pub load: Option<f64>,
    pub used_slots: u32,
    /// How many more units of one CPU it has room for.
    pub free_slots: u32,
    pub jobs: Vec<JobId>,
    pub heard: Option<String>,
}

impl Service {
    fn replica(&self) -> Result<Replica> {
        let mut replica = Replica::load(self.location());
        replica.catch_up(self.log())?;
        replica.save();
        Ok(replica)
    }

    /// In order of their names.
    pub fn nodes(&self) -> Result<Vec<NodeView>> {
        let cluster = self.replica()?.cluster;
        let (mut uses, reports) = (cluster.uses(), reports(self.log(), cluster.nodes.keys())?);
        let view =
            |(node, report): (&xjob_control::Node, Option<(xjob_schemas::NodeReport, _)>)| {
                let (spec, taken) =
                    (&node.spec, uses.remove(node.spec.name.as_str()).unwrap_or_default());
                // No manager may have been there to say so.
                let is_overdue =
                    report.as_ref().is_none_or(|(_, stored)| now() - stored > spec.timeout);
                let state = match node.drained {
                    _ if node.left => NodeState::Left,
                    _ if node.silent || is_overdue => NodeState::Silent,
                    true if taken.slots > 0 => NodeState::Draining,
                    true => NodeState::Drained,
                    false => NodeState::Up,
                };
                let current =
                    report.as_ref().map(|(report, _)| report).filter(|_| !is_overdue && !node.left);
                NodeView {
                    name: spec.name.clone(),
                    state,
                    drained: node.drained,
                    cpus: spec.cpus,
                    used_cpus: taken.cpus,
                    memory_bytes: spec.memory_bytes,
                    used_memory_bytes: taken.memory_bytes,
                    available_memory_bytes: current
                        .and_then(|report| report.memory_available_bytes),
                    load: current.and_then(|report| report.load),
                    used_slots: taken.slots,
                    free_slots: if state == NodeState::Up {
                        spec.cpus.saturating_sub(taken.cpus)
                    } else {
                        0
                    },
                    jobs: taken.jobs,
                    heard: report.map(|(_, stored)| json::time(stored)),
                }
            };
        Ok(cluster.nodes.values().zip(reports).map(view).collect())
    }

    pub fn drain_nodes(&self, names: &[String], drained: bool) -> Result<()> {
        let cluster = self.replica()?.cluster;
        let record = |name: &String| {
            ensure!(
                cluster.nodes.contains_key(name),
                "no node is named {name:?}; see `xjob nodes`"
            );
            let body = Body::NodeDrained { drained };
            Ok(Record::from(&Message::lone(node_id(name), 0, fastrand::u64(1..), now(), body)))
        };
        self.log().append(&names.iter().map(record).collect::<Result<Vec<_>>>()?)?;
        if drained { Ok(()) } else { self.wake() }
    }
}
