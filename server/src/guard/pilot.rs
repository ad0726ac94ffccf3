//! What a pilot's token may do beyond any job's: be one node, and run its owner's units there.

use std::collections::HashMap;

use xjob_aggregator::JobState;
use xjob_api::limits::{require, valid};
use xjob_schemas::{
    Body, Bytes, Environment, JobId, Message, NodeJoined, Right, Role, node_id, pilot_node,
};
use xjob_store::Result;

use crate::admit::forbidden;
use crate::caller::Proof;
use crate::guard::Guard;

const NODE_MESSAGE_BYTES: usize = 64 << 10;

pub(crate) struct Pilot {
    job: JobId,
    cluster: String,
    name: String,
    pub node: JobId,
}

/// Whether it is what a recipe names. Only a recipe's owner learns those ids.
pub(crate) fn is_ingredient(bytes: &[u8]) -> bool {
    rmp_serde::from_slice::<Environment>(bytes).is_ok()
        || rmp_serde::from_slice::<Vec<Bytes>>(bytes).is_ok()
}

impl Guard {
    pub(crate) fn pilot(&self) -> Result<Option<Pilot>> {
        let Proof::Job(job, _) = self.caller.proof else { return Ok(None) };
        Ok(self.hub.cluster_of_pilot(job)?.map(|cluster| {
            let name = pilot_node(&cluster, job);
            Pilot { job, cluster, node: node_id(&name), name }
        }))
    }

    /// For a message that [`Message::is_of_cluster`].
    pub(crate) fn admit_node(&self, message: &Message, bytes: usize) -> Result<()> {
        let is_own = |pilot: &Pilot| (message.job, message.unit) == (pilot.node, 0);
        let Some(pilot) = self.pilot()?.filter(is_own) else {
            return forbidden("that is not a message which users write");
        };
        valid(require(bytes <= NODE_MESSAGE_BYTES, "a pilot's message can have at most 64 KiB"))?;
        match &message.body {
            Body::NodeJoined(joined) => self.admit_joining(&pilot, joined),
            Body::NodeReport(_)
            | Body::NodeFiles(_)
            | Body::NodeLeft { .. }
            | Body::NodeDrained { drained: true } => Ok(()),
            _ => forbidden("that is not a message which pilots write"),
        }
    }

    fn admit_joining(&self, pilot: &Pilot, joined: &NodeJoined) -> Result<()> {
        let job = self.job(pilot.job, Right::Own)?;
        let cpus = job.plan.map_or(0, |plan| plan.spec.main.demand.cpus);
        let is_own = joined.offer.outpost.as_ref().is_some_and(|outpost| {
            outpost.cluster == pilot.cluster
                && matches!(&outpost.role, Role::Pilot { owner, .. } if *owner == self.caller.name)
        });
        let is_modest = joined.cpus <= cpus
            && (joined.offer.gpus, joined.offer.resources.len()) == (0, 0)
            && (0..=*xjob_api::limits::MEMORY.end()).contains(&joined.memory_bytes)
            && (0..=3600 * xjob_schemas::SECOND).contains(&joined.timeout)
            && joined.through <= u32::MAX.into();
        if is_own && is_modest && joined.name == pilot.name {
            return Ok(());
        }
        forbidden("a pilot joins only as its own node, of its own size, for its owner's jobs")
    }

    /// For what a supervisor writes of a unit. False if that has long ended, so that it can only be a repeat.
    pub(crate) fn admit_task(
        &self,
        pilot: &Pilot,
        message: &Message,
        jobs: &mut HashMap<JobId, JobState>,
    ) -> Result<bool> {
        let unit = message.unit;
        let has_it = |job: &JobState| job.plan.as_ref().is_some_and(|plan| unit < plan.next_unit);
        if !jobs.get(&message.job).is_some_and(has_it) {
            self.hub.job(message.job, has_it)?;
            jobs.insert(message.job, self.job(message.job, Right::Own)?);
        }
        let job = &jobs[&message.job];
        let placed = job.plan.as_ref().and_then(|plan| plan.live.get(&unit));
        match placed.map(|placed| &placed.node).or(job.units.get(&unit).map(|unit| &unit.spec.node))
        {
            Some(node) if *node == pilot.name => Ok(true),
            None if has_it(job) => Ok(false),
            _ => forbidden("a pilot writes only for the units that were placed on it"),
        }
    }
}
