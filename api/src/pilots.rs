//! Each user's pilots on a cluster. This JSON is public.

use anyhow::Result;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use xjob_control::{BatchCluster, Cluster, Replica, Setback};
use xjob_exporters::json::time;
use xjob_schemas::{Body, Filter, JobId, Message, Pipe, Stream, pilot_node};

use crate::Service;

const SAID_BYTES: usize = 500;

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct PilotsView {
    pub owner: String,
    pub queued: Vec<JobId>,
    pub running: Vec<JobId>,
    /// Since one last did any work.
    pub failures: Option<PilotFailures>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct PilotFailures {
    pub count: u32,
    /// The last, and why it failed.
    pub job: JobId,
    pub cause: String,
    /// No other is submitted before.
    pub next_try: String,
}

impl Service {
    pub(crate) fn pilots_of(
        &self,
        cluster: &Cluster,
        name: &str,
        known: &BatchCluster,
    ) -> Result<Vec<PilotsView>> {
        let mut views = Vec::new();
        for (owner, fleet) in &known.fleets {
            let has_joined = |&job: &JobId| cluster.nodes.contains_key(&pilot_node(name, job));
            let (running, queued) = fleet.open.iter().map(|pilot| pilot.job).partition(has_joined);
            let failures = fleet.setback.as_ref().map(|last| self.failures(last)).transpose()?;
            if !fleet.open.is_empty() || failures.is_some() {
                views.push(PilotsView { owner: owner.clone(), queued, running, failures });
            }
        }
        Ok(views)
    }

    /// A pilot that cannot join can say why only in its output.
    fn failures(&self, setback: &Setback) -> Result<PilotFailures> {
        let last = self.log().newest(&[Filter::job(Stream::Output, setback.job)])?.pop().flatten();
        let said = match last.and_then(|entry| Message::decode(&entry.payload).ok()) {
            Some(Message { body: Body::Output { pipe: Pipe::Stderr, bytes, .. }, .. }) => bytes.0,
            _ => Vec::new(),
        };
        let said = String::from_utf8_lossy(&said);
        let cause = match said.trim().lines().next_back() {
            Some(line) => {
                let line = line.trim_start_matches("xjob: ");
                format!("{}: {}", setback.cause, &line[..line.floor_char_boundary(SAID_BYTES)])
            }
            None => setback.cause.clone(),
        };
        Ok(PilotFailures {
            count: setback.count,
            job: setback.job,
            cause,
            next_try: time(setback.over()),
        })
    }

    /// The cluster that a manager has submitted this job to as a pilot, while it is open.
    pub fn cluster_of_pilot(&self, job: JobId) -> Result<Option<String>> {
        self.with_replica(|Replica { cluster, .. }| {
            Ok(cluster.outposts.pilots.get(&job).map(|(name, _)| name.clone()))
        })
    }
}
