//! Chooses nodes for the ranks that wait, first come first served, and says why where it cannot.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ops::Range;

use xjob_aggregator::{JobState, Plan};
use xjob_schemas::{
    Attempt, Body, Demand, Launch, MILLISECOND, Nanos, Obstacle, Part, Placement, Rank, SECOND,
    Slot, Terms, UnitId, User,
};

use crate::round::Round;
use crate::{Cluster, Manager, Node, Policy};

/// For this long, smaller jobs may pass one that does not fit. Then nodes are emptied for it.
const PASSING: Nanos = 60 * SECOND;
/// An array's short tasks are sent ahead, about this much work for each slot, so that the next
/// does not wait for a round.
const AHEAD: Nanos = 100 * MILLISECOND;
const MOST_AHEAD: Nanos = 128;
/// For the rules in all the launches of units that start together, which must fit in one round.
const RULES_BYTES: usize = 256 << 10;

struct Room<'a> {
    node: &'a Node,
    /// Also if it is drained: a job that is there may still add units that share its CPUs.
    up: bool,
    /// For a job that has waited long.
    kept: bool,
    cpus: i64,
    memory_bytes: i64,
}

impl Room<'_> {
    fn is_usable(&self) -> bool {
        self.up && !self.node.drained
    }
}

pub(crate) struct Floor<'a> {
    users: &'a HashMap<String, User>,
    manager: &'a Manager,
    /// In order of their names.
    rooms: Vec<Room<'a>>,
    last: usize,
    random: fastrand::Rng,
    allowance: i64,
    /// A job further up the queue waits for resources.
    contended: bool,
    keeping: bool,
}

/// A job while its ranks are placed.
struct Guest<'a> {
    job: &'a JobState,
    plan: &'a Plan,
    /// Its owner, if that is a server's user with mappings. For any other the agent decides.
    user: Option<&'a User>,
    next_unit: UnitId,
    /// How many units it has in each room.
    units: HashMap<usize, u32>,
}

impl Guest<'_> {
    fn has_account(&self, room: &Room) -> bool {
        self.user.is_none_or(|user| user.account_on(&room.node.spec.name).is_some())
    }
}

impl<'a> Floor<'a> {
    pub(crate) fn new(cluster: &'a Cluster, manager: &'a Manager) -> Self {
        let uses = cluster.uses();
        let room = |node: &'a Node| {
            let taken = uses.get(node.spec.name.as_str());
            Room {
                node,
                up: manager.is_up(node),

                kept: false,
                cpus: i64::from(node.spec.cpus) - taken.map_or(0, |taken| taken.cpus.into()),
                memory_bytes: node.spec.memory_bytes - taken.map_or(0, |taken| taken.memory_bytes),
            }
        };
        let mut floor = Self {
            users: &cluster.users,
            manager,
            rooms: cluster.nodes.values().map(room).collect(),
            last: 0,
            random: fastrand::Rng::with_seed(cluster.round),
            allowance: manager.allowance as i64,
            contended: false,
            keeping: false,
        };
        floor.last = floor.index(&cluster.last_node).unwrap_or(floor.rooms.len().saturating_sub(1));
        floor
    }

    fn index(&self, name: &str) -> Option<usize> {
        self.rooms.binary_search_by(|room| room.node.spec.name.as_str().cmp(name)).ok()
    }

    /// Returns what the first ranks that are left are waiting for.
    pub(crate) fn place(
        &mut self,
        job: &JobState,
        plan: &Plan,
        round: &mut Round,
    ) -> Option<(Obstacle, String)> {
        let user = self.users.get(&plan.spec.owner).filter(|user| !user.accounts.is_empty());
        let mut guest = Guest { job, plan, user, next_unit: plan.next_unit, units: HashMap::new() };
        for index in plan.live.values().filter_map(|placed| self.index(&placed.node)) {
            *guest.units.entry(index).or_default() += 1;
        }
        let mut first = None;
        for (ranks, part) in plan.parts() {
            let obstacle = match plan.pending.range_cardinality(ranks.clone()) as usize {
                0 => None,
                _ if round.is_full() => None,
                count if part.one_per_node && part.per_node.is_none() => {
                    self.place_together(&mut guest, part, ranks, count, round)
                }
                count => self.place_each(&mut guest, part, ranks, count, round),
            };
            first = first.or(obstacle);
        }
        self.contended |=
            first.as_ref().is_some_and(|(obstacle, _)| *obstacle == Obstacle::Resources);
        first
    }

    fn place_together(
        &mut self,
        guest: &mut Guest,
        part: &Part,
        ranks: Range<Rank>,
        count: usize,
        round: &mut Round,
    ) -> Option<(Obstacle, String)> {
        let siblings = guest.plan.live.values().filter(|placed| ranks.contains(&placed.rank));
        let mut taken: HashSet<_> =
            siblings.filter_map(|placed| self.index(&placed.node)).collect();
        // Units that share their job's CPUs stay on its nodes, if it has enough of them.
        if part.demand.cpus == 0 && guest.units.len() >= taken.len() + count {
            taken.extend((0..self.rooms.len()).filter(|room| !guest.units.contains_key(room)));
        }
        let rooms = self.choose(guest, part.demand, count, &taken);
        if rooms.len() < count {
            return Some(self.hindrance(guest, part.demand, count));
        } else if self.allowance < 1 {
            return Some(self.too_soon());
        }
        for (room, rank) in rooms.into_iter().zip(guest.plan.pending.range(ranks)) {
            let slot = self.take(guest, room, part.demand);
            self.launch(guest, part, room, slot, [rank], round);
        }
        None
    }

    fn place_each(
        &mut self,
        guest: &mut Guest,
        part: &Part,
        ranks: Range<Rank>,
        count: usize,
        round: &mut Round,
    ) -> Option<(Obstacle, String)> {
        let (plan, mut slots) = (guest.plan, BTreeMap::new());
        for placed in plan.live.values().filter(|_| plan.spec.array.is_some()) {
            slots.entry(placed.slot.id).or_insert((placed.slot, self.index(&placed.node), 0)).2 +=
                1;
        }
        let (mut pending, mut left) = (plan.pending.range(ranks), count);
        let (most, mut obstacle) = (plan.spec.concurrency.unwrap_or(u32::MAX) as usize, None);
        while left > 0 && obstacle.is_none() && !round.is_full() {
            match self.choose(guest, part.demand, 1, &HashSet::new()).pop() {
                _ if slots.len() >= most => {
                    obstacle = Some((
                        Obstacle::Concurrency,
                        format!("at most {most} of its tasks may run at once"),
                    ))
                }
                None => obstacle = Some(self.hindrance(guest, part.demand, 1)),
                Some(_) if self.allowance < 1 => obstacle = Some(self.too_soon()),
                Some(room) => {
                    let slot = self.take(guest, room, part.demand);
                    self.launch(guest, part, room, slot, pending.next(), round);
                    slots.insert(slot.id, (slot, Some(room), 1));
                    left -= 1;
                }
            }
        }
        let pace = plan
            .pace
            .filter(|_| plan.spec.array.is_some() && !self.contended && slots.len() <= most);
        let depth = pace.map_or(0, |pace| (AHEAD / pace.max(1)).min(MOST_AHEAD)) as usize;
        let share = left.div_ceil(slots.len().max(1));
        for &(slot, room, queued) in slots.values().filter(|&&(.., queued)| queued <= depth / 2) {
            let more = (depth - queued).min(share).min(left).min(self.allowance.max(0) as usize);
            let is_as_asked =
                (slot.cpus, slot.memory_bytes) == (part.demand.cpus, part.demand.memory_bytes);
            if let Some(room) = room.filter(|&room| {
                self.rooms[room].is_usable() && guest.has_account(&self.rooms[room])
            }) && more > 0
                && is_as_asked
                && !round.is_full()
            {
                self.launch(guest, part, room, slot, pending.by_ref().take(more), round);
                left -= more;
            }
        }
        obstacle.filter(|_| left > 0)
    }

    /// A unit that shares its job's CPUs needs one where the job has none.
    fn cpus_needed(guest: &Guest, room: usize, demand: Demand) -> i64 {
        demand.cpus.max(u32::from(!guest.units.contains_key(&room))).into()
    }

    /// The best rooms that have space, and at most `count`.
    fn choose(
        &mut self,
        guest: &Guest,
        demand: Demand,
        count: usize,
        taken: &HashSet<usize>,
    ) -> Vec<usize> {
        let mut ranked = Vec::new();
        for (index, room) in self.rooms.iter().enumerate() {
            let cpus = Self::cpus_needed(guest, index, demand);
            let has_space = (cpus == 0 || (cpus <= room.cpus && !room.kept))
                && demand.memory_bytes.is_none_or(|bytes| bytes <= room.memory_bytes);
            if !(room.is_usable() || (room.up && cpus == 0))
                || !has_space
                || taken.contains(&index)
                || !guest.has_account(room)
            {
                continue;
            }
            let used = |free: i64, all: i64| (1e6 * (1.0 - free as f64 / all as f64)) as u64;
            let by_policy = match self.manager.options.policy {
                Policy::LeastUsed => used(room.cpus, room.node.spec.cpus.into())
                    .max(used(room.memory_bytes, room.node.spec.memory_bytes)),
                Policy::RoundRobin => {
                    ((index + self.rooms.len() - self.last - 1) % self.rooms.len()) as u64
                }
                Policy::Random => self.random.u64(..),
            };
            let crowd = guest.units.get(&index).filter(|_| demand.cpus == 0);
            let is_away = demand.cpus > 0 && count > 1 && !guest.units.contains_key(&index);
            ranked.push((cpus, is_away, crowd.copied(), by_policy, index));
        }
        if ranked.len() > count {
            ranked.select_nth_unstable(count);
            ranked.truncate(count);
        }
        ranked.sort_unstable();
        ranked.into_iter().map(|(.., index)| index).collect()
    }

    fn take(&mut self, guest: &mut Guest, room: usize, demand: Demand) -> Slot {
        let cpus = Self::cpus_needed(guest, room, demand);
        self.rooms[room].cpus -= cpus;
        self.rooms[room].memory_bytes -= demand.memory_bytes.unwrap_or(0);
        *guest.units.entry(room).or_default() += 1;
        self.last = room;
        Slot {
            id: guest.next_unit,
            cpus: cpus as u32,
            memory_bytes: demand.memory_bytes,
            ..Slot::default()
        }
    }

    fn launch(
        &mut self,
        guest: &mut Guest,
        part: &Part,
        room: usize,
        slot: Slot,
        ranks: impl IntoIterator<Item = Rank>,
        round: &mut Round,
    ) {
        let (node, plan) = (self.rooms[room].node, guest.plan);
        let attempt = |(rank, unit)| Attempt { unit, rank, number: plan.attempt_number(rank) };
        let first_unit = if plan.live.is_empty() { plan.next_unit } else { plan.first_unit };
        let leads = guest.next_unit == first_unit;
        let mut space = RULES_BYTES / if part.one_per_node { part.count as usize } else { 1 };
        let rules = plan.rules.clone().into_iter().take_while(|(id, text)| {
            space = space.saturating_sub(id.len() + text.as_ref().map_or(0, String::len));
            space > 0
        });
        let attempts: Vec<_> = ranks.into_iter().zip(guest.next_unit..).map(attempt).collect();
        guest.next_unit += attempts.len() as u32;
        self.allowance -= attempts.len() as i64;
        let placement = Placement {
            node: node.spec.name.clone(),
            agent: node.spec.agent,
            order: round.next_order(node),
            slot,
            attempts,
            leads,
            time_limit: None,
        };
        // The job's readers learn of a unit before it can start.
        round.about(guest.job, 0, Body::UnitsPlaced(placement.clone()));
        let launch = Launch {
            job: guest.job.id,
            placement,
            recipe: part.recipe.clone(),
            terms: Terms {
                time_limit: part.demand.time_limit,
                ranks: plan.ranks(),
                memory_limit_bytes: slot.memory_bytes.or(plan.spec.main.demand.memory_bytes),
                first_unit,
                rules: rules.collect(),
                ..Terms::default()
            },
        };
        round.order(node, Body::LaunchOrdered(launch));
    }

    fn too_soon(&self) -> (Obstacle, String) {
        let rate = self.manager.options.start_rate;
        (Obstacle::StartRate, format!("it is in line, and at most {rate} units start each second"))
    }

    /// Why there are not `count` rooms with space.
    fn hindrance(&mut self, guest: &Guest, demand: Demand, count: usize) -> (Obstacle, String) {
        let is_large = |room: &&mut Room| {
            guest.has_account(room)
                && demand.cpus <= room.node.spec.cpus
                && demand.memory_bytes.is_none_or(|bytes| bytes <= room.node.spec.memory_bytes)
        };
        let (known, mut needs) = (self.rooms.len(), needs(demand, count));
        if !self.rooms.iter().all(|room| guest.has_account(room)) {
            needs += &format!(" where {} has an account", guest.plan.spec.owner);
        }
        let mut rooms: Vec<_> = self.rooms.iter_mut().filter(is_large).collect();
        let large = rooms.len();
        rooms.retain(|room| room.is_usable());
        if known == 0 {
            return (Obstacle::Nodes, "no node has joined".into());
        } else if large < count {
            let have =
                if large == 0 { "none has that".into() } else { format!("there are only {large}") };
            return (
                Obstacle::Unsatisfiable,
                format!("it can never run on these nodes: it needs {needs}, and {have}"),
            );
        } else if rooms.len() < count {
            return (Obstacle::Nodes, format!("it needs {needs}, and too few such nodes are up"));
        }
        if !self.keeping && guest.units.is_empty() && self.manager.now - guest.plan.queued > PASSING
        {
            self.keeping = true;
            rooms.sort_by_key(|room| -room.cpus);
            rooms.into_iter().take(count).for_each(|room| room.kept = true);
        }
        (Obstacle::Resources, format!("it is in line for {needs}"))
    }
}

/// Such as `2 nodes with 4 CPUs and 1.0 GiB`.
fn needs(demand: Demand, count: usize) -> String {
    let nodes = if count == 1 { "a node".into() } else { format!("{count} nodes") };
    let cpus = if demand.cpus > 1 { format!("{} CPUs", demand.cpus) } else { "1 CPU".into() };
    let size = |bytes| format!(" and {}", bytesize::ByteSize(bytes as u64).display().iec());
    format!("{nodes} with {cpus}{}", demand.memory_bytes.map(size).unwrap_or_default())
}
