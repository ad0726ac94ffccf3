//! Says which batch jobs give way on a node where interactive jobs share their CPUs.

use std::cmp::Reverse;

use xjob_schemas::{Body, JobId};

use crate::round::Round;
use crate::{Cluster, Node};

/// So that the order is small. The others' CPUs are then shared on equal terms.
const MOST_LENDERS: usize = 256;

/// Those that do already go on; then come those outside of reservations, and of these the youngest.
fn lenders(node: &Node) -> Vec<(JobId, u32)> {
    let mut holds: Vec<_> = node.holds.iter().filter(|(_, hold)| !hold.interactive).collect();
    holds.sort_by_key(|&(job, hold)| {
        (
            node.yielding.iter().all(|(lender, _)| lender != job),
            node.claims.contains_key(&hold.reservation),
            Reverse(hold.since),
        )
    });
    let lend = |left: &mut i64, (&job, hold): (&JobId, &crate::Hold)| {
        let cpus = hold.amount.cpus.min(*left);
        *left -= cpus;
        (cpus > 0).then_some((job, cpus as u32))
    };
    let mut lenders: Vec<_> =
        holds.into_iter().scan(node.shared_cpus(), lend).take(MOST_LENDERS).collect();
    lenders.sort_unstable();
    lenders
}

pub(crate) fn share_cpus(cluster: &Cluster, round: &mut Round) {
    for node in cluster.crowded.iter().filter_map(|name| cluster.nodes.get(name)) {
        let jobs = lenders(node);
        if jobs == node.yielding || round.is_crammed() {
            continue;
        }
        let freed = node.yielding.iter().filter(|(job, _)| {
            jobs.iter().all(|(lender, _)| lender != job) && node.holds.contains_key(job)
        });
        for (job, cpus) in freed
            .map(|&(job, _)| (job, 0))
            .chain(jobs.iter().copied().filter(|lent| !node.yielding.contains(lent)))
        {
            let body = Body::CpusLent { node: node.spec.name.clone(), cpus };
            cluster.job(job).into_iter().for_each(|job| round.about(job, 0, body.clone()));
        }
        round.order(node, Body::YieldOrdered { jobs });
    }
}
