//! Ends units that are to go elsewhere: for a service level, for a reservation, or at their owner's wish.

use std::collections::{BTreeMap, HashMap};

use xjob_aggregator::{Gang, JobState, Plan};
use xjob_expr::classad::Expression;
use xjob_schemas::{Body, Fate, JobId, Nanos, Otherwise, Request, SECOND, ServiceLevel, UnitId};

use crate::Cluster;
use crate::cluster::Doom;
use crate::floor::{Floor, Seats, Stamps, cool_down, stamps_of};
use crate::round::Round;

/// Of a job that has no service level to say; and of one that holds up a reservation.
const GRACE: Nanos = 10 * SECOND;
const HASTE: Nanos = SECOND;
/// What conditions may take of a round. The others keep their last result.
const STEPS: u64 = 1_000_000;
const CONDITION_BYTES: usize = 200;

fn evict(
    cluster: &Cluster,
    job: &JobState,
    unit: UnitId,
    (cause, fate): (&str, Fate),
    most_grace: Nanos,
    round: &mut Round,
) {
    let Some(plan) = job.plan.as_ref().filter(|_| !round.is_crammed()) else { return };
    let Some(node) = plan.live.get(&unit).and_then(|placed| cluster.nodes.get(&placed.node)) else {
        return;
    };
    let (signal, grace) = plan
        .spec
        .manner
        .level
        .as_ref()
        .map_or((libc::SIGTERM, GRACE), |level| (level.signal, level.grace));
    round.about(job, unit, Body::UnitEvicted { cause: cause.into(), fate });
    let (id, request) = (
        node.id.bits() ^ !round.next_order(node),
        Request::Evict { signal, grace: grace.min(most_grace) },
    );
    round.order(node, Body::UnitRequested { job: job.id, unit, id, request });
}

pub(crate) fn move_away(
    cluster: &Cluster,
    job: &JobState,
    plan: &Plan,
    units: &[UnitId],
    cause: &str,
    round: &mut Round,
) {
    units
        .iter()
        .for_each(|&unit| evict(cluster, job, unit, (cause, Fate::Elsewhere), Nanos::MAX, round));
    if plan.gang == Some(Gang::Running)
        && units.iter().any(|unit| plan.live[unit].rank < plan.first_ranks())
    {
        for &unit in plan.live.keys().filter(|unit| units.binary_search(unit).is_err()) {
            evict(cluster, job, unit, (cause, Fate::Again), Nanos::MAX, round);
        }
    }
}

pub(crate) fn rest_of_gang(
    cluster: &Cluster,
    job: &JobState,
    plan: &Plan,
    cause: &str,
    round: &mut Round,
) {
    for (&unit, _) in plan.live.iter().filter(|(_, placed)| placed.leaving.is_none()) {
        evict(cluster, job, unit, (cause, Fate::Again), Nanos::MAX, round);
    }
}

pub(crate) fn doomed(cluster: &Cluster, round: &mut Round) {
    for (&(job, unit), doom) in &cluster.doomed {
        let (why, most_grace) = match *doom {
            Doom::Dropped(Fate::Timeout) => (("its reservation has ended", Fate::Timeout), HASTE),
            Doom::Dropped(fate) => (("its reservation has given up the node", fate), GRACE),
            Doom::InTheWay => (("a reservation has begun on its node", Fate::Again), HASTE),
        };
        cluster
            .job(job)
            .into_iter()
            .for_each(|job| evict(cluster, job, unit, why, most_grace, round));
    }
}

/// Takes rooms for these units on other nodes, so that no other job of this round does. False if there are none.
fn find_other_rooms<'a>(
    floor: &mut Floor<'a>,
    job: &JobState,
    plan: &'a Plan,
    units: &[UnitId],
) -> bool {
    let moving = || units.iter().map(|unit| &plan.live[unit]);
    let mut parts = Vec::new();
    for (ranks, part) in plan.parts() {
        let count = moving().filter(|placed| ranks.contains(&placed.rank)).count() as u32;
        if count > 0 {
            let group = part.one_per_node.then_some(part.per_node.unwrap_or(1).max(1));
            let (mut seeker, is_apart) =
                (floor.seeker(job, plan, part), group.is_some() && part.count > 1);
            let siblings =
                plan.live.values().filter(|placed| is_apart && ranks.contains(&placed.rank));
            seeker
                .barred
                .extend(moving().chain(siblings).filter_map(|placed| floor.index(&placed.node)));
            parts.push(Seats { seeker, count: count.div_ceil(group.unwrap_or(1)), group });
        }
    }
    floor.undecided = false;
    let Some(rooms) = floor.match_all(&parts) else { return false };
    for (seats, rooms) in parts.iter().zip(rooms) {
        for room in
            rooms.into_iter().flat_map(|room| std::iter::repeat_n(room, seats.units() as usize))
        {
            floor.take(&seats.seeker, room);
        }
    }
    true
}

/// The units that are to move, or why none can.
pub(crate) fn moving_at_wish<'a>(
    floor: &mut Floor<'a>,
    job: &JobState,
    plan: &'a Plan,
    only: Option<UnitId>,
) -> Result<Vec<UnitId>, &'static str> {
    let staying = plan.live.iter().filter(|(unit, placed)| {
        placed.leaving.is_none() && only.is_none_or(|only| only == **unit)
    });
    match Vec::from_iter(staying.map(|(&unit, _)| unit)) {
        units if units.is_empty() => Err("it is moving already"),
        units if units.len() > 1000 => Err("it has more than 1,000 units; name one"),
        units if find_other_rooms(floor, job, plan, &units) => Ok(units),
        _ => Err("no other node that suits it has room"),
    }
}

/// What a manager remembers of the jobs that have a service level.
#[derive(Default)]
pub(crate) struct Levels(HashMap<JobId, Level>);

#[derive(Default)]
struct Level {
    condition: Option<Expression>,
    /// By node: its stamps when the condition was last evaluated, and since when that has failed.
    nodes: HashMap<JobId, (Stamps, Option<Nanos>)>,
}

impl Levels {
    /// Its units by node, where the condition has failed for long enough.
    fn failing(
        &mut self,
        floor: &Floor,
        job: &JobState,
        plan: &Plan,
        level: &ServiceLevel,
        steps: &mut u64,
    ) -> BTreeMap<usize, Vec<UnitId>> {
        let known = self.0.entry(job.id).or_insert_with(|| Level {
            condition: level.condition.parse().ok(),
            ..Level::default()
        });
        let mut rooms = BTreeMap::<usize, Vec<UnitId>>::new();
        for (&unit, placed) in plan
            .live
            .iter()
            .filter(|(unit, placed)| placed.leaving.is_none() && job.units.contains_key(unit))
        {
            floor
                .index(&placed.node)
                .into_iter()
                .for_each(|index| rooms.entry(index).or_default().push(unit));
        }
        let mut before = std::mem::take(&mut known.nodes);
        rooms.retain(|&index, _| {
            let room = &floor.rooms[index];
            let (mut stamps, mut since) = before.remove(&room.node.id).unwrap_or_default();
            if stamps != stamps_of(room) && *steps < STEPS {
                let ad = floor.job_ad(plan, &plan.spec.main).0;
                // What is undefined, as a sensor is for a moment after a restart, has not failed.
                let value = known
                    .condition
                    .as_ref()
                    .and_then(|condition| condition.evaluate(&ad, &room.ad(), steps).number());
                let holds = value != Some(0.0);
                (stamps, since) = (stamps_of(room), (!holds).then(|| since.unwrap_or(floor.now)));
            }
            known.nodes.insert(room.node.id, (stamps, since));
            room.up && since.is_some_and(|since| floor.now - since >= level.patience)
        });
        rooms
    }

    pub(crate) fn watch(&mut self, floor: &mut Floor, round: &mut Round) {
        let (cluster, mut steps) = (floor.cluster, 0);
        self.0.retain(|&job, _| {
            cluster.arrival(job).is_some_and(|arrival| cluster.watched.contains(&arrival))
        });
        for (job, plan) in cluster.watched.iter().filter_map(|&arrival| cluster.plan(arrival)) {
            let leaving = plan
                .live
                .iter()
                .filter(|(_, placed)| matches!(placed.leaving, Some((Fate::Elsewhere, _))));
            let leaving: Vec<_> = leaving.map(|(&unit, _)| unit).collect();
            if !leaving.is_empty() {
                find_other_rooms(floor, job, plan, &leaving);
            }
            let Some(level) = plan.spec.manner.level.as_ref().filter(|_| !plan.cancelled) else {
                continue;
            };
            let failing = self.failing(floor, job, plan, level, &mut steps);
            let is_cooling = plan.left.values().any(|left| floor.now - left < cool_down(plan));
            let may_move = matches!(plan.gang, None | Some(Gang::Running))
                && !round.is_about(job.id)
                && !round.is_full();
            let mut groups: Vec<_> = failing.into_values().filter(|_| may_move).collect();
            if plan.is_bound() && !groups.is_empty() {
                groups = vec![groups.concat()];
            }
            let condition =
                &level.condition[..level.condition.floor_char_boundary(CONDITION_BYTES)];
            for mut units in groups {
                units.sort_unstable();
                if level.otherwise == Otherwise::Vacate
                    || (!is_cooling && find_other_rooms(floor, job, plan, &units))
                {
                    move_away(
                        cluster,
                        job,
                        plan,
                        &units,
                        &format!("its node no longer meets {condition}"),
                        round,
                    );
                }
            }
        }
    }
}
