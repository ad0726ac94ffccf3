//! Submits pilots for the jobs that wait for one, and cancels those that are no longer needed.
//!
//! Every manager does so, and none in a round: a submission is a claim to an id that all work out alike.

use std::collections::{BTreeMap, HashMap};
use std::ffi::OsString;

use xjob_aggregator::Plan;
use xjob_schemas::{
    Ask, Body, Bytes, Demand, Environment, JobId, JobSubmitted, Nanos, Obstacle, PILOT_COMMAND,
    PILOT_TAG, Part, PilotTerms, Pilots, Recipe, SECOND, Tracker, Wants, nanos, pilot_node,
};
use xjob_store::{Location, Log, Record, Result};

use crate::floor::awaits_pilot;
use crate::{BatchCluster, Cluster, Fleet};

const OUTPUT_BYTES: u64 = 64 << 10;
/// Its tasks have supervisors of their own, so its own need not look closely.
const INTERVAL: Nanos = 10 * SECOND;

/// One user's work and pilots on one cluster.
#[derive(Clone, Default)]
struct Situation {
    /// What each unit asks for, and how many could start.
    waiting: Vec<(Demand, u64)>,
    /// Those that have not joined yet, the oldest first; and all.
    coming: Vec<JobId>,
    open: usize,
    /// If the last has failed: whether the pause after it is over.
    may_retry: Option<bool>,
    /// For how long more have been coming than are needed.
    surplus_for: Nanos,
}

#[derive(Debug, PartialEq)]
enum Move {
    Submit(usize),
    Cancel(Vec<JobId>),
    /// There are too many, but a place in the queue is worth keeping for a while.
    Linger,
    Rest,
}

fn needed(size: &Pilots, waiting: &[(Demand, u64)]) -> usize {
    let share = |(Demand { cpus, memory_bytes, .. }, units): &(Demand, u64)| {
        let by_memory = size.memory_bytes.zip(*memory_bytes).map(|(has, asked)| has / asked.max(1));
        let each = i64::from(size.cpus / cpus.max(&1)).min(by_memory.unwrap_or(i64::MAX));
        *units as f64 / each.max(1) as f64
    };
    // Thirds must not add up to more than one.
    (waiting.iter().map(share).sum::<f64>() - 1e-9).ceil() as usize
}

/// Those that have joined do not count against the work, or it would not be waiting.
fn decide(size: Option<&Pilots>, situation: &Situation) -> Move {
    let Situation { waiting, coming, open, may_retry, surplus_for } = situation;
    let Some(size) = size else {
        return if coming.is_empty() { Move::Rest } else { Move::Cancel(coming.clone()) };
    };
    let wanted =
        needed(size, waiting).min((size.most as usize).saturating_sub(open - coming.len()));
    match may_retry {
        _ if coming.len() > wanted && *surplus_for < nanos(size.patience_s()) => Move::Linger,
        _ if coming.len() > wanted => Move::Cancel(coming[wanted..].into()),
        _ if coming.len() == wanted => Move::Rest,
        None => Move::Submit(wanted - coming.len()),
        Some(true) if coming.is_empty() => Move::Submit(1),
        Some(_) => Move::Rest,
    }
}

/// Jobs that wait for a pilot, each with how many units it and those like it could start.
fn in_line(cluster: &Cluster) -> Vec<(&Plan, u64)> {
    let is_for_pilot = |note: &Option<_>| matches!(note, Some((Obstacle::Pilot, _)));
    let notes =
        cluster.queue.lines.values().flat_map(BTreeMap::values).flat_map(|line| &line.notes);
    let lines = notes.filter(|(note, _)| is_for_pilot(note));
    let lines =
        lines.filter_map(|(_, turns)| Some((cluster.plan(turns.first()?.1)?.1, turns.len())));
    let others =
        cluster.attention.iter().filter_map(|&arrival| Some((cluster.plan(arrival)?.1, 1)));
    let interactive =
        others.filter(|(plan, _)| plan.spec.manner.interactive && is_for_pilot(&plan.obstacle));
    let units = |plan: &Plan| {
        let room = plan
            .spec
            .concurrency
            .map(|most| u64::from(most).saturating_sub(plan.live.len() as u64));
        plan.pending.len().min(room.unwrap_or(u64::MAX))
    };
    lines.chain(interactive).map(|(plan, jobs)| (plan, units(plan) * jobs as u64)).collect()
}

fn part_of(plan: &Plan) -> &Part {
    plan.part_of(plan.pending.min().unwrap_or(0))
}

fn record(job: JobId, unit: u32, body: Body) -> Record {
    Record::from(&xjob_node::lone(job, unit, body))
}

/// By cluster and owner: since when there have been too many.
#[derive(Default)]
pub(crate) struct Harbour(HashMap<(String, String), Nanos>);

impl Harbour {
    /// To be called when the manager has nothing to place.
    pub(crate) fn tend(
        &mut self,
        cluster: &Cluster,
        location: &Location,
        log: &dyn Log,
        now: Nanos,
    ) -> Result<()> {
        let (mut in_line_now, surplus, no_fleet) =
            (None, std::mem::take(&mut self.0), Fleet::default());
        for (name, known) in &cluster.outposts.clusters {
            let size = known.settings.pilots.as_ref().filter(|_| !known.removed);
            let gateway = cluster.nodes.get(name).and_then(|node| node.spec.offer.outpost.as_ref());
            let fleets = known.fleets.iter().filter(|(_, fleet)| !fleet.open.is_empty());
            let mut owners: BTreeMap<_, _> = fleets.map(|(owner, _)| (owner, Vec::new())).collect();
            if let Some(gateway) = gateway.filter(|_| size.is_some()) {
                for &(plan, units) in &*in_line_now.get_or_insert_with(|| in_line(cluster)) {
                    if awaits_pilot(plan, part_of(plan), gateway) {
                        owners.entry(&plan.spec.owner).or_default().push((plan, units));
                    }
                }
            }
            for (owner, work) in owners {
                let (fleet, key) =
                    (known.fleets.get(owner).unwrap_or(&no_fleet), (name.clone(), owner.clone()));
                let is_coming = |&job: &JobId| {
                    let plan = cluster.job(job).and_then(|job| job.plan.as_ref());
                    !cluster.nodes.contains_key(&pilot_node(name, job))
                        && plan.is_some_and(|plan| !plan.cancelled && plan.asks.is_empty())
                };
                let since = surplus.get(&key).copied().unwrap_or(now);
                let situation = Situation {
                    waiting: work
                        .iter()
                        .map(|&(plan, units)| (part_of(plan).demand, units))
                        .collect(),
                    coming: fleet.open.iter().map(|pilot| pilot.job).filter(is_coming).collect(),
                    open: fleet.open.len(),
                    may_retry: fleet.setback.as_ref().map(|last| last.over() <= now),
                    surplus_for: now - since,
                };
                match (decide(size, &situation), size) {
                    (Move::Submit(count), Some(size)) => {
                        let spec = submission(name, known, size, work[0].0, location, log)?;
                        for number in fleet.submitted..fleet.submitted + count as u64 {
                            let body = Body::JobSubmitted(spec.clone());
                            log.claim(&record(known.pilot_id(owner, number), 0, body))?;
                        }
                    }
                    (Move::Cancel(jobs), _) => {
                        let ask = || Body::JobAsked { id: fastrand::u64(..), ask: Ask::Cancel {} };
                        log.append(&Vec::from_iter(
                            jobs.into_iter().map(|job| record(job, 0, ask())),
                        ))?
                    }
                    (Move::Linger, _) => _ = self.0.insert(key, since),
                    _ => {}
                }
            }
        }
        give_back(cluster, log)
    }
}

/// A pilot that has said that it left never started what is still placed on it.
fn give_back(cluster: &Cluster, log: &dyn Log) -> Result<()> {
    let mut records = Vec::new();
    for node in cluster.nodes.values().filter(|node| node.left && node.is_pilot()) {
        for (&job, hold) in &node.holds {
            let body = Body::UnitRefused {
                cause: "its pilot had left".into(),
                again: true,
                not_found: false,
            };
            records.extend(hold.units.keys().map(|&unit| record(job, unit, body.clone())));
        }
    }
    if records.is_empty() { Ok(()) } else { log.append(&records) }
}

/// It reaches the log in the same way as the job that waits for it.
fn submission(
    name: &str,
    known: &BatchCluster,
    size: &Pilots,
    waiter: &Plan,
    location: &Location,
    log: &dyn Log,
) -> Result<JobSubmitted> {
    let (settings, owner) = (&known.settings, &waiter.spec.owner);
    let user = match log.get::<Recipe>(&waiter.spec.main.recipe) {
        Err(xjob_store::Error::Blob(_)) => None,
        recipe => recipe?.user,
    };
    let terms = PilotTerms {
        cluster: name.into(),
        open: settings.open,
        owner: owner.clone(),
        attributes: settings.published(name),
        size: size.clone(),
        host: location.is_embedded().then(|| location.node().into()),
    };
    let terms = serde_json::to_string(&terms).expect("they can be encoded");
    let recipe = Recipe {
        user,
        command: PILOT_COMMAND
            .into_iter()
            .chain([&*terms])
            .map(|word| Bytes::from(OsString::from(word)))
            .collect(),
        environment: log.put(&Environment::new())?,
        umask: 0o077,
        output_bytes: OUTPUT_BYTES,
        interval: INTERVAL,
        kill_leftovers: true,
        tracker: Tracker::Poll,
        ..Recipe::default()
    };
    let Pilots { cpus, memory_bytes, time_limit_s, .. } = *size;
    let main = Part {
        command: ["xjob", "pilot"].map(String::from).into(),
        recipe: log.put(&recipe)?,
        count: 1,
        one_per_node: true,
        demand: Demand { cpus, memory_bytes, time_limit: time_limit_s.map(nanos), retries: 0 },
        wants: Wants { clusters: vec![name.into()], own_batch_job: true, ..Wants::default() },
        ..Part::default()
    };
    Ok(JobSubmitted {
        name: format!("pilot-{name}"),
        owner: owner.clone(),
        tags: vec![PILOT_TAG.into()],
        main,
        ..JobSubmitted::default()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    const GIB: i64 = 1 << 30;
    const SIZE: Pilots = Pilots {
        most: 4,
        cpus: 6,
        memory_bytes: Some(8 * GIB),
        time_limit_s: None,
        idle_s: Some(10.0),
    };

    fn units(count: u64, cpus: u32, memory_bytes: Option<i64>) -> (Demand, u64) {
        (Demand { cpus, memory_bytes, ..Demand::default() }, count)
    }

    fn with(tasks: u64, coming: u64, joined: usize) -> Situation {
        let coming = Vec::from_iter((0..coming).map(JobId::of_job));
        let waiting = vec![units(tasks, 1, None)];
        Situation { waiting, open: coming.len() + joined, coming, ..Situation::default() }
    }

    #[test]
    fn as_many_are_needed_as_the_work_fills() {
        for (waiting, count) in [
            (vec![], 0),
            (vec![units(1, 1, None); 6], 1),
            (vec![units(7, 1, None)], 2),
            (vec![units(3, 4, None)], 3),
            (vec![units(4, 1, Some(3 * GIB))], 2),
            (vec![units(1, 3, None), units(3, 1, None)], 1),
        ] {
            assert_eq!(needed(&SIZE, &waiting), count, "{waiting:?}");
        }
    }

    #[test]
    fn those_that_are_coming_count_against_the_work_and_all_against_the_limit() {
        for (situation, expected) in [
            (with(0, 0, 2), Move::Rest),
            (with(13, 0, 0), Move::Submit(3)),
            (with(13, 2, 0), Move::Submit(1)),
            (with(13, 3, 0), Move::Rest),
            (with(1, 0, 1), Move::Submit(1)),
            (with(1000, 1, 2), Move::Submit(1)),
            (with(1000, 0, 5), Move::Rest),
        ] {
            assert_eq!(decide(Some(&SIZE), &situation), expected);
        }
    }

    #[test]
    fn the_newest_are_cancelled_after_a_while_or_when_pilots_are_switched_off() {
        let early = with(1, 3, 0);
        let late = Situation { surplus_for: 10 * SECOND, ..early.clone() };
        assert_eq!(decide(Some(&SIZE), &early), Move::Linger);
        assert_eq!(decide(Some(&SIZE), &late), Move::Cancel(early.coming[1..].into()));
        assert_eq!(decide(None, &early), Move::Cancel(early.coming.clone()));
    }

    #[test]
    fn after_a_failure_one_is_tried_at_a_time_after_a_pause() {
        let after = |may_retry, coming| {
            decide(Some(&SIZE), &Situation { may_retry: Some(may_retry), ..with(100, coming, 0) })
        };
        assert_eq!(
            [after(false, 0), after(true, 0), after(true, 1)],
            [Move::Rest, Move::Submit(1), Move::Rest]
        );
    }
}
