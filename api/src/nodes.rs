//! The nodes as users see them. This JSON is public, as that of jobs is.

use std::collections::BTreeMap;

use anyhow::{Result, bail};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use xjob_control::{Node, NodeAd, Replica, reports};
use xjob_exporters::json;
use xjob_node::now;
use xjob_schemas::{Attributes, Body, JobId, Nanos, NodeReport, node_id};
use xjob_store::{Error, Record};

use crate::Service;

pub(crate) const NO_BODY: Option<&()> = None;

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
    /// Those of batch jobs.
    pub used_slots: u32,
    /// How many more units of one CPU it has room for.
    pub free_slots: u32,
    /// The CPUs that interactive jobs have, alone or shared with batch jobs; and how many more they can have.
    pub interactive_slots: u32,
    pub free_interactive_slots: u32,
    /// By reservations that have begun.
    pub(crate) reserved_cpus: u32,
    pub gpus: u32,
    pub used_gpus: u32,
    pub resources: BTreeMap<String, i64>,
    pub(crate) used_resources: BTreeMap<String, i64>,
    /// What requirements, ranks and policies read.
    pub attributes: Attributes,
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

impl NodeView {
    fn new(node: &Node, report: Option<(NodeReport, Nanos)>) -> Self {
        let (spec, used, now) = (&node.spec, &node.used, now());
        // No manager may have been there to say so.
        let is_overdue = report.as_ref().is_none_or(|(_, stored)| now - stored > spec.timeout);
        let state = match node.drained {
            _ if node.left => NodeState::Left,
            _ if node.silent || is_overdue => NodeState::Silent,
            true if !node.holds.is_empty() => NodeState::Draining,
            true => NodeState::Drained,
            false => NodeState::Up,
        };
        let current =
            report.as_ref().map(|(report, _)| report).filter(|_| !is_overdue && !node.left);
        let mut free = node.capacity.clone();
        free.add(used, -1);
        let claims = || node.claims.iter().filter(|(_, claim)| claim.is_on_at(now));
        let reserved: i64 = claims().map(|(_, claim)| claim.share.cpus).sum();
        let outside =
            node.holds.values().filter(|hold| claims().all(|(id, _)| *id != hold.reservation));
        let open = |cpus: i64| {
            if state == NodeState::Up {
                (node.capacity.cpus - reserved - cpus).max(0) as u32
            } else {
                0
            }
        };
        Self {
            name: spec.name.clone(),
            state,
            drained: node.drained,
            cpus: spec.cpus,
            used_cpus: (used.cpus - node.shared_cpus()) as u32,
            memory_bytes: spec.memory_bytes,
            used_memory_bytes: used.memory_bytes,
            available_memory_bytes: current.and_then(|report| report.memory_available_bytes),
            load: current.and_then(|report| report.load),
            disk_used: current.and_then(|report| report.disk_used),
            spool_bytes: current.and_then(|report| report.spool_bytes),
            used_slots: node
                .holds
                .values()
                .filter(|hold| !hold.interactive)
                .map(|hold| hold.slots() as u32)
                .sum(),
            free_slots: open(outside.clone().map(|hold| hold.amount.cpus).sum()),
            interactive_slots: node.interactive_cpus as u32,
            free_interactive_slots: open(
                outside.filter(|hold| hold.interactive).map(|hold| hold.amount.cpus).sum(),
            ),
            reserved_cpus: reserved as u32,
            gpus: node.capacity.gpus as u32,
            used_gpus: used.gpus as u32,
            resources: node.capacity.others.clone(),
            used_resources: node
                .capacity
                .others
                .keys()
                .map(|name| (name.clone(), used.other(name)))
                .collect(),
            attributes: NodeAd { node, report: current, free: &free }.attributes(),
            jobs: node.holds.keys().copied().collect(),
            given_up: node.silent && !node.left,
            heard: report.map(|(_, stored)| json::time(stored)),
        }
    }
}

impl Service {
    /// In order of their names.
    pub fn nodes(&self) -> Result<Vec<NodeView>> {
        if let Some(Nodes { nodes }) = self.remotely("GET", "/v1/nodes", NO_BODY)? {
            return Ok(nodes);
        }
        self.with_replica(|Replica { cluster, .. }| {
            let reports = reports(self.log(), cluster.nodes.keys())?;
            Ok(cluster
                .nodes
                .values()
                .zip(reports)
                .map(|(node, report)| NodeView::new(node, report))
                .collect())
        })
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
            Record::from(&xjob_node::lone(node_id(name), 0, body))
        };
        self.log().append(&names.iter().map(record).collect::<Vec<_>>())?;
        if drained { Ok(()) } else { self.wake() }
    }
}
