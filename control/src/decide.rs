//! What is to be done next about each node and job: a function of the events and the time alone.

use std::collections::BTreeSet;

use xjob_aggregator::{JobState, Plan, State};
use xjob_schemas::{After, Ask, Body, Obstacle, Request, UnitEnded, Verb, When};

use crate::place::Floor;
use crate::round::Round;
use crate::{Cluster, Manager};

/// So that an order always fits in a round, whatever a job's units have written.
const MOST_FIRED: usize = 1000;

pub(crate) fn decide(cluster: &Cluster, manager: &Manager) -> Round {
    let mut round = Round::default();
    for node in cluster.nodes.values().filter(|node| !node.silent && manager.is_overdue(node)) {
        if !round.is_full() {
            round.order(node, Body::NodeSilent {});
        }
    }
    let mut floor = Floor::new(cluster, manager);
    for (job, plan) in cluster.plans() {
        if round.is_full() {
            break;
        }
        // Each of these changes the plan, so the job is looked at again in the next round.
        if answer(cluster, job, plan, &mut round) || report_losses(cluster, job, plan, &mut round) {
            continue;
        }
        hand_over(cluster, job, plan, &mut round);
        let obstacle = match plan {
            _ if plan.pending.is_empty() => None,
            Plan { released: false, .. } => release(cluster, job, plan, manager, &mut round),
            Plan { suspended: true, .. } => None,
            _ => floor.place(job, plan, &mut round),
        };
        // These two alternate with every start, for all jobs in the queue.
        let is_turn = |obstacle| matches!(obstacle, Obstacle::Resources | Obstacle::StartRate);
        if let Some(new) = obstacle
            && plan
                .obstacle
                .as_ref()
                .is_none_or(|old| *old != new && !(is_turn(old.0) && is_turn(new.0)))
        {
            round.about(job, 0, Body::JobWaiting { obstacle: new.0, detail: new.1 });
        }
    }
    round
}

fn answer(cluster: &Cluster, job: &JobState, plan: &Plan, round: &mut Round) -> bool {
    let Some((id, ask)) = plan.asks.first() else { return false };
    let refusal = plan.refusal(ask).map(String::from);
    let verb = match ask {
        _ if refusal.is_some() => None,
        Ask::Cancel {} => Some(Verb::Cancel),
        Ask::Suspend {} => Some(Verb::Suspend),
        Ask::Resume {} => Some(Verb::Resume),
        _ => None,
    };
    round.about(job, 0, Body::JobAnswered { id: *id, refusal });
    if let Some(verb) = verb {
        let names: BTreeSet<_> = plan.live.values().map(|placed| &placed.node).collect();
        for node in names.into_iter().filter_map(|name| cluster.nodes.get(name)) {
            round.order(node, Body::JobOrdered { job: job.id, verb });
        }
    }
    true
}

fn report_losses(cluster: &Cluster, job: &JobState, plan: &Plan, round: &mut Round) -> bool {
    let before = round.decisions.len();
    for (&unit, placed) in &plan.live {
        let node = cluster.nodes.get(&placed.node);
        if !round.is_full() && node.is_none_or(|node| node.has_lost(job.id, unit, placed)) {
            round.about(job, unit, Body::UnitLost(UnitEnded::default()));
        }
    }
    round.decisions.len() > before
}

/// So that rules of job scope outlast the unit that has been judging them.
fn hand_over(cluster: &Cluster, job: &JobState, plan: &Plan, round: &mut Round) {
    if plan.rules.is_empty()
        || plan.spec.array.is_some()
        || plan.cancelled
        || plan.live.contains_key(&plan.leader)
    {
        return;
    }
    let mut started = plan.live.iter().filter(|(unit, _)| job.units.contains_key(unit));
    let Some((&unit, node)) =
        started.find_map(|(unit, placed)| Some((unit, cluster.nodes.get(&placed.node)?)))
    else {
        return;
    };
    let rules = job.units.range(plan.first_unit..).flat_map(|(_, unit)| &unit.rules);
    let fired: BTreeSet<_> =
        rules.filter(|(_, rule)| rule.firings > 0).map(|(id, _)| id.clone()).collect();
    let request = Request::Lead {
        since: plan.led_until,
        fired: fired.into_iter().take(MOST_FIRED).collect(),
    };
    round.about(job, unit, Body::UnitLeads {});
    round.order(
        node,
        Body::UnitRequested { job: job.id, unit, id: job.id.bits() ^ u64::from(unit), request },
    );
}

/// A job is given up as soon as one of those that it comes after has ended in the wrong way.
fn release(
    cluster: &Cluster,
    job: &JobState,
    plan: &Plan,
    manager: &Manager,
    round: &mut Round,
) -> Option<(Obstacle, String)> {
    let mut open = None;
    for After { job: other, when } in &plan.spec.after {
        let state = cluster.job(*other).map(|other| other.status(manager.now).state);
        let failure = match (state, when) {
            (Some(State::Done), When::Failure) => "succeeded",
            (Some(State::Failed), When::Success) => "failed",
            (Some(State::Cancelled), When::Success) => "was cancelled",
            (Some(State::Done | State::Failed | State::Cancelled), _) => continue,
            _ => {
                open.get_or_insert(other);
                continue;
            }
        };
        round.about(job, 0, Body::JobReleased { failure: Some(format!("job {other} {failure}")) });
        return None;
    }
    if open.is_none() {
        round.about(job, 0, Body::JobReleased { failure: None });
    }
    open.map(|other| (Obstacle::Dependency, format!("job {other} has not ended")))
}
