//! Why a job waits, node by node. This JSON is public.

use anyhow::{Context, Result};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use xjob_aggregator::{JobState, Reason, State};
use xjob_control::{Cause, Manager, Options, PartExplanation, Policy};
use xjob_exporters::json;
use xjob_node::now;
use xjob_schemas::JobId;

use crate::nodes::NO_BODY;
use crate::{Service, StatusView};

const NODES_NAMED: usize = 100;

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Why {
    pub id: JobId,
    pub state: State,
    pub reason: Option<Reason>,
    pub detail: Option<String>,
    /// If it is the first in line: when it is to start, as far as time limits tell.
    pub expected_start: Option<String>,
    /// Those that wait.
    pub parts: Vec<PartWhy>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct PartWhy {
    pub needs: String,
    /// A node is listed for each cause that holds of it.
    pub ruled_out: Vec<RuledOut>,
    /// Those that nothing rules out.
    pub open: NodeSet,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct RuledOut {
    /// Of the job's expressions, if one is the cause.
    pub clause: Option<String>,
    /// The clause's value, or else the cause in words.
    pub cause: String,
    #[serde(flatten)]
    pub nodes: NodeSet,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct NodeSet {
    pub count: usize,
    /// The first hundred.
    pub nodes: Vec<String>,
}

impl From<Vec<String>> for NodeSet {
    fn from(names: Vec<String>) -> Self {
        Self { count: names.len(), nodes: names.into_iter().take(NODES_NAMED).collect() }
    }
}

impl From<PartExplanation> for PartWhy {
    fn from(PartExplanation { needs, causes, open }: PartExplanation) -> Self {
        let ruled_out =
            |Cause { clause, text, nodes }| RuledOut { clause, cause: text, nodes: nodes.into() };
        Self { needs, ruled_out: causes.into_iter().map(ruled_out).collect(), open: open.into() }
    }
}

impl Service {
    pub fn why(&self, job: &JobState) -> Result<Why> {
        if let Some(why) = self.remotely("GET", &format!("/v1/jobs/{}/why", job.id), NO_BODY)? {
            return Ok(why);
        }
        self.with_replica(|replica| {
            let job = replica.cluster.job(job.id).unwrap_or(job);
            let StatusView { id, state, reason, detail, .. } = StatusView::new(job);
            let mut why =
                Why { id, state, reason, detail, expected_start: None, parts: Vec::new() };
            let Some(plan) = job.plan.as_ref().filter(|plan| !plan.pending.is_empty()) else {
                return Ok(why);
            };
            let mut manager =
                Manager::new(0, Options { policy: Policy::LeastUsed, start_rate: 0.0 }, now());
            replica.brief(self.log(), &mut manager, now())?;
            let found = manager
                .explain(&replica.cluster, job, plan)
                .context("its expressions take too long to work out for every node")?;
            why.expected_start =
                found.first.filter(|&(first, _)| first == id).map(|(_, start)| json::time(start));
            why.parts = found.parts.into_iter().map(PartWhy::from).collect();
            Ok(why)
        })
    }
}
