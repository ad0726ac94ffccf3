//! What is to be done next about each node and job: a function of the events, the reports and the time alone.

use std::collections::BTreeSet;

use xjob_aggregator::{Gang, JobState, Plan, State};
use xjob_schemas::{
    After, Ask, Body, JobId, Nanos, Obstacle, Request, SECOND, UnitEnded, Verb, When, seconds,
};

use crate::cluster::waits_for_nodes;
use crate::evict::{self, Levels};
use crate::floor::{Floor, Tastes};
use crate::manager::Outlook;
use crate::place::Placer;
use crate::round::Round;
use crate::{Cluster, lend, reserve, turns};

/// So that an order always fits in a round, whatever a job's units have written.
const MOST_FIRED: usize = 1000;
/// How long the nodes of a gang have to prepare.
const PREPARING: Nanos = 30 * SECOND;

/// Also tells whether scores were left for the next round to work out.
pub(crate) fn decide(
    cluster: &Cluster,
    outlook: &Outlook,
    tastes: &mut Tastes,
    levels: &mut Levels,
) -> (Round, bool) {
    let mut round = Round::default();
    for node in cluster.nodes.values().filter(|node| !node.silent && outlook.is_overdue(node)) {
        if !round.is_full() {
            round.order(node, Body::NodeSilent {});
        }
    }
    for &(job, unit) in &cluster.lost {
        if let Some(job) = cluster.job(job).filter(|_| !round.is_full()) {
            round.about(job, unit, Body::UnitLost(UnitEnded::default()));
        }
    }
    let mut is_undecided = false;
    if !(cluster.attention.is_empty()
        && cluster.queue.lines.is_empty()
        && cluster.watched.is_empty()
        && cluster.reservations.asks.is_empty())
    {
        tastes.policies.follow(&cluster.scripts);
        let mut placer = Placer::new(Floor::new(cluster, outlook, tastes));
        for (job, plan) in cluster.attention.iter().filter_map(|&arrival| cluster.plan(arrival)) {
            // Each decision changes the plan, so the job is looked at again in the next round.
            // An order to one of its nodes is a tenth as large as a launch.
            if !round.is_full()
                && !round.is_about(job.id)
                && round.makes_room_for(plan.live.len() as u32 / 10)
            {
                attend(&mut placer, job, plan, &mut round);
            }
        }
        levels.watch(&mut placer.floor, &mut round);
        turns::take(&mut placer, &mut round);
        reserve::answer(&mut placer, &mut round);
        is_undecided = placer.is_undecided;
        tastes.end_round();
    }
    reserve::keep_time(cluster, outlook.now, &mut round);
    evict::doomed(cluster, &mut round);
    lend::share_cpus(cluster, &mut round);
    for failure in tastes.policies.failures(&cluster.scripts) {
        round.add(JobId::SCRIPTS, 0, cluster.script_decisions, Body::ScriptChanged(failure));
    }
    (round, is_undecided)
}

/// Whether [`attend`] may have something to do, now or as time passes.
pub(crate) fn needs_attention(cluster: &Cluster, job: &JobState, plan: &Plan) -> bool {
    let is_run = |after: &After| cluster.job(after.job).is_some_and(|other| other.plan.is_none());
    let waits = !plan.released && !plan.pending.is_empty();
    !plan.asks.is_empty()
        || (!plan.is_over()
            && (matches!(plan.gang, Some(Gang::Preparing { .. } | Gang::Breaking { .. }))
                || (plan.spec.manner.interactive && !plan.pending.is_empty())
                || lacks_leader(plan)
                || may_be_late(plan)
                || has_just_moved(plan)
                || (waits
                    && (plan.spec.after.iter().any(is_run)
                        || release(cluster, job, cluster.time).is_some()))))
}

fn attend<'a>(placer: &mut Placer<'a>, job: &'a JobState, plan: &'a Plan, round: &mut Round) {
    let (cluster, now) = (placer.floor.cluster, placer.floor.now);
    if let Some((id, ask)) = plan.asks.first() {
        return answer(&mut placer.floor, job, plan, (*id, ask), round);
    }
    if may_be_late(plan) && mind_lateness(&mut placer.floor, job, plan, round) {
        return;
    }
    let recall = |cause: &str, round: &mut Round| {
        round.about(job, 0, Body::JobRecalled { cause: cause.into() });
        order_all(cluster, job, plan, Verb::Cancel, round);
    };
    match &plan.gang {
        Some(Gang::Preparing { unprepared: 0, .. }) => {
            round.about(job, 0, Body::JobCommitted {});
            order_all(cluster, job, plan, Verb::Commit, round);
        }
        Some(Gang::Preparing { since, .. }) if now - since > PREPARING => {
            recall("its nodes did not prepare it within 30 s", round)
        }
        Some(Gang::Breaking { told: false, cause, .. }) => recall(cause, round),
        Some(Gang::Breaking { moves: true, cause, .. }) => {
            evict::rest_of_gang(cluster, job, plan, cause, round)
        }
        Some(Gang::Preparing { .. } | Gang::Breaking { .. }) => {}
        _ if plan.pending.is_empty() => hand_over(cluster, job, plan, round),
        _ if !plan.released => {
            release(cluster, job, now).into_iter().for_each(|body| round.about(job, 0, body))
        }
        _ if plan.spec.manner.interactive => placer.place_now(job, plan, round),
        _ if has_just_moved(plan) => _ = placer.place(job, plan, round),
        _ => hand_over(cluster, job, plan, round),
    }
}

fn order_all(cluster: &Cluster, job: &JobState, plan: &Plan, verb: Verb, round: &mut Round) {
    let names: BTreeSet<_> = plan.live.values().map(|placed| &placed.node).collect();
    for node in names.into_iter().filter_map(|name| cluster.nodes.get(name)) {
        round.order(node, Body::JobOrdered { job: job.id, verb });
    }
}

fn answer<'a>(
    floor: &mut Floor<'a>,
    job: &'a JobState,
    plan: &'a Plan,
    (id, ask): (u64, &Ask),
    round: &mut Round,
) {
    let is_gone = job.trimmed && matches!(ask, Ask::Rerun { .. });
    let gone = is_gone.then_some("retention has removed its environment and files; submit it anew");
    let mut refusal = plan.refusal(ask).or(gone).map(String::from);
    if let (Ask::Migrate { unit }, None) = (ask, &refusal) {
        return match evict::moving_at_wish(floor, job, plan, *unit) {
            Ok(units) => {
                round.about(job, 0, Body::JobAnswered { id, refusal });
                evict::move_away(floor.cluster, job, plan, &units, "its owner asked for it", round);
            }
            Err(cause) => {
                round.about(job, 0, Body::JobAnswered { id, refusal: Some(cause.into()) })
            }
        };
    }
    let verb = match ask {
        _ if refusal.is_some() => None,
        Ask::Cancel {} => Some(Verb::Cancel),
        Ask::Suspend {} => Some(Verb::Suspend),
        // It would start the units that are only prepared.
        Ask::Resume {} if matches!(plan.gang, Some(Gang::Preparing { .. })) => None,
        Ask::Resume {} => Some(Verb::Resume),
        _ => None,
    };
    round.about(job, 0, Body::JobAnswered { id, refusal: refusal.take() });
    verb.into_iter().for_each(|verb| order_all(floor.cluster, job, plan, verb, round));
}

fn may_be_late(plan: &Plan) -> bool {
    let manner = &plan.spec.manner;
    manner.expected_wait.is_some()
        && !plan.begun
        && !plan.cancelled
        && (manner.interactive || !plan.overdue)
}

/// Says once that a job is overdue, and moves an interactive one as soon as another place has room. True if it did either.
fn mind_lateness<'a>(
    floor: &mut Floor<'a>,
    job: &JobState,
    plan: &'a Plan,
    round: &mut Round,
) -> bool {
    let (wait, now) = (plan.spec.manner.expected_wait.unwrap_or_default(), floor.now);
    let detail =
        || format!("it has waited longer than the {} s that its owner expected", seconds(wait));
    if !plan.overdue && now - plan.queued > wait {
        round.about(job, 0, Body::JobOverdue { detail: detail() });
        return true;
    }
    let is_stuck = plan.spec.manner.interactive
        && plan.is_driven()
        && plan.live.values().all(|placed| now - placed.since > wait);
    let units = is_stuck.then(|| evict::moving_at_wish(floor, job, plan, None).ok()).flatten();
    units
        .map(|units| evict::move_away(floor.cluster, job, plan, &units, &detail(), round))
        .is_some()
}

/// It goes before the queue, to the room that was kept for it.
fn has_just_moved(plan: &Plan) -> bool {
    plan.is_moving && plan.spec.array.is_none() && plan.obstacle.is_none() && waits_for_nodes(plan)
}

fn lacks_leader(plan: &Plan) -> bool {
    !(plan.rules.is_empty()
        || plan.spec.array.is_some()
        || plan.cancelled
        || plan.live.is_empty()
        || plan.live.contains_key(&plan.leader))
}

/// So that rules of job scope outlast the unit that has been judging them.
fn hand_over(cluster: &Cluster, job: &JobState, plan: &Plan, round: &mut Round) {
    let mut started =
        plan.live.iter().filter(|(unit, _)| lacks_leader(plan) && job.units.contains_key(unit));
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
fn release(cluster: &Cluster, job: &JobState, now: Nanos) -> Option<Body> {
    let (plan, mut open) = (job.plan.as_ref()?, None);
    for After { job: other, when } in &plan.spec.after {
        let state = cluster.job(*other).map(|other| other.status(now).state);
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
        return Some(Body::JobReleased { failure: Some(format!("job {other} {failure}")) });
    }
    let Some(other) = open else { return Some(Body::JobReleased { failure: None }) };
    let (obstacle, detail) = (Obstacle::Dependency, format!("job {other} has not ended"));
    (plan.obstacle != Some((obstacle, detail.clone())))
        .then_some(Body::JobWaiting { obstacle, detail })
}
