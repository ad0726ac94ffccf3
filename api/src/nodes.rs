//! The nodes as users see them. This JSON is public, as that of jobs is.

use std::sync::PoisonError;

use anyhow::{Result, bail};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use xjob_control::{Replica, reports};
use xjob_exporters::json;
use xjob_node::now;
use xjob_schemas::{Body, JobId, Message, node_id};
use xjob_store::{Error, Record};

use crate::Service;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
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

#[derive(Debug, Serialize, Deserialize, JsonSchema)]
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
    /// From 0 to 1, of the fullest disk that its agent watches.
    pub disk_used: Option<f64>,
    pub spool_bytes: Option<u64>,
    pub used_slots: u32,
    /// How many more units of one CPU it has room for.
    pub free_slots: u32,
    pub jobs: Vec<JobId>,
    pub heard: Option<String>,
    /// A manager has called it silent, which an outage of the log does not bring about.
    #[serde(skip)]
    pub given_up: bool,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Nodes {
    pub nodes: Vec<NodeView>,
}

impl Service {
    /// In order of their names.
    pub fn nodes(&self) -> Result<Vec<NodeView>> {
        if let Some(server) = self.location().server() {
            return Ok(server.call::<Nodes>("GET", "/v1/nodes", None).map_err(Error::from)?.nodes);
        }
        let mut kept = self.replica.lock().unwrap_or_else(PoisonError::into_inner);
        let is_first = kept.is_none();
        let replica = kept.get_or_insert_with(|| Replica::load(self.location()));
        replica.catch_up(self.log())?;
        is_first.then(|| replica.save());
        let cluster = &replica.cluster;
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
                    disk_used: current.and_then(|report| report.disk_used),
                    spool_bytes: current.and_then(|report| report.spool_bytes),
                    used_slots: taken.slots,
                    free_slots: if state == NodeState::Up {
                        spec.cpus.saturating_sub(taken.cpus)
                    } else {
                        0
                    },
                    jobs: taken.jobs,
                    given_up: node.silent && !node.left,
                    heard: report.map(|(_, stored)| json::time(stored)),
                }
            };
        Ok(cluster.nodes.values().zip(reports).map(view).collect())
    }

    pub fn drain_nodes(&self, names: &[String], drained: bool) -> Result<()> {
        let nodes = self.nodes()?;
        if let Some(name) = names.iter().find(|&name| nodes.iter().all(|node| node.name != *name)) {
            bail!(Error::refused(404, format!("no node is named {name:?}; see `xjob nodes`")));
        }
        if let Some(server) = self.location().server() {
            let verb = if drained { "drain" } else { "resume" };
            return Ok(names.iter().try_for_each(|name| {
                server.call("POST", &format!("/v1/nodes/{name}/{verb}"), None)
            })?);
        }
        let record = |name: &String| {
            let body = Body::NodeDrained { drained };
            Record::from(&Message::lone(node_id(name), 0, fastrand::u64(1..), now(), body))
        };
        self.log().append(&names.iter().map(record).collect::<Vec<_>>())?;
        if drained { Ok(()) } else { self.wake() }
    }
}
