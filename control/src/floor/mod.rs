//! The nodes during one round, and the search among them for the best that has room.

mod backfill;
mod hindrance;
mod matching;
mod outposts;
mod room;
mod seeker;
mod taste;

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap};
use std::hash::{DefaultHasher, Hash, Hasher};

use xjob_schemas::{Amount, Nanos, Obstacle};

use crate::manager::Outlook;
use crate::{Cluster, Policy};
pub(crate) use hindrance::describe;
pub(crate) use matching::Seats;
pub(crate) use outposts::{awaits_pilot, is_driven_gang};
pub(crate) use room::{Room, Sight, Stay};
pub(crate) use seeker::{Seeker, cool_down};
pub(crate) use taste::{Score, Stamps, Taste, Tastes, stamps_of};

/// What one user's expressions may take of a round: about 20 ms. The next round goes on where this stopped.
const STEPS: u64 = 1_000_000;

/// Lower is better: whether the job is at home there, how far off and how crowded it is, its score, the built-in policy, and the room.
type Key = ((bool, usize, u32), Score, u64, usize);
type Candidates = BinaryHeap<Reverse<Key>>;

pub(crate) struct Floor<'a> {
    pub cluster: &'a Cluster,
    pub outlook: &'a Outlook,
    pub now: Nanos,
    pub tastes: &'a mut Tastes,
    /// In order of their names.
    pub rooms: Vec<Room<'a>>,
    /// Some of them are gateways or pilots.
    pub has_outposts: bool,
    /// Those that had a free CPU when the round began, and the most that any had of each thing.
    open: Vec<usize>,
    most_free: Amount,
    /// By shape. A room only gets worse during a round, so one that has dropped out stays out.
    candidates: HashMap<u64, Candidates>,
    hindrances: HashMap<u64, (Obstacle, String)>,
    /// Round robin's place: that of the last room, plus the number of rooms for each lap.
    cursor: u64,
    steps: HashMap<&'a str, u64>,
    /// A score was needed that there was no time left for. Whoever is about to search clears it.
    pub undecided: bool,
    /// Also when no job could pass the first in line.
    pub always_keeps: bool,
}

impl<'a> Floor<'a> {
    pub(crate) fn new(cluster: &'a Cluster, outlook: &'a Outlook, tastes: &'a mut Tastes) -> Self {
        let room = |node: &'a crate::Node| {
            let heard = outlook.heard.get(&node.id);
            let is_unsized_pilot = cluster.is_unsized_pilot(node);
            Room { is_unsized_pilot, ..Room::new(node, heard, outlook.is_up(node, heard)) }
        };
        let rooms: Vec<_> = cluster.nodes.values().map(room).collect();
        let is_open = |room: &Room| room.is_usable() && room.free.cpus > 0;
        let open: Vec<_> = (0..rooms.len()).filter(|&index| is_open(&rooms[index])).collect();
        let mut most_free = Amount::default();
        open.iter().for_each(|&index| most_free.merge(&rooms[index].free, i64::max));
        let (candidates, hindrances, steps) = Default::default();
        let mut floor = Self {
            cluster,
            outlook,
            now: outlook.now,
            tastes,
            has_outposts: rooms.iter().any(|room| room.outpost().is_some()),
            rooms,
            open,
            most_free,
            candidates,
            hindrances,
            steps,
            cursor: 0,
            undecided: false,
            always_keeps: false,
        };
        floor.cursor =
            floor.index(&cluster.last_node).unwrap_or(floor.rooms.len().saturating_sub(1)) as u64;
        floor
    }

    pub(crate) fn index(&self, name: &str) -> Option<usize> {
        self.rooms.binary_search_by(|room| room.node.spec.name.as_str().cmp(name)).ok()
    }

    /// Whether it is worth working out when the first job in line can start.
    pub(crate) fn may_backfill(&self) -> bool {
        self.always_keeps || self.open.iter().any(|&index| self.rooms[index].free.cpus > 0)
    }

    /// To its job's own reservation, or to the CPUs that its job has. False if it has no such home.
    pub(crate) fn keep_at_home(&self, seeker: &mut Seeker) -> bool {
        seeker.confined = self.cluster.reservations.open.contains_key(&seeker.reservation);
        let shares = !seeker.confined && seeker.need == Amount::default();
        let away = (0..self.rooms.len())
            .take_while(|_| shares)
            .filter(|index| !seeker.present.contains_key(index));
        seeker.barred.extend(away);
        seeker.confined || shares
    }

    pub(crate) fn suits(&mut self, seeker: &Seeker<'a>, index: usize) -> bool {
        self.key(seeker, 1, index, true).is_some()
    }

    /// `None` if it rules the room out. Once its owner's time is up an old score will do, unless it must be `current`.
    pub(crate) fn score(
        &mut self,
        seeker: &Seeker<'a>,
        index: usize,
        current: bool,
    ) -> Option<Score> {
        let (Some(key), room) = (seeker.taste_key, &self.rooms[index]) else {
            return Some(Score::default());
        };
        let known = self.tastes.recall(key, index, room);
        if let Some((score, true)) = known {
            return score;
        }
        let steps = self.steps.entry(seeker.taste.job.owner).or_default();
        if *steps < if current { 2 * STEPS } else { STEPS } {
            return self.tastes.work_out((key, &seeker.taste), index, room, steps);
        }
        let known = known.filter(|_| !current);
        self.undecided |= known.is_none();
        known?.0
    }

    fn lap_place(&self, index: usize) -> u64 {
        let count = self.rooms.len() as u64;
        self.cursor + 1 + (index as u64 + count - (self.cursor + 1) % count) % count
    }

    /// `None` if the room is not one for it, or has not the space for `group` of it.
    fn key(&mut self, seeker: &Seeker<'a>, group: u32, index: usize, current: bool) -> Option<Key> {
        let room = &self.rooms[index];
        let units = seeker.present.get(&index).copied();
        let is_open = match seeker.sight {
            Sight::Empty => true,
            _ => room.is_usable() || (room.up && seeker.need.cpus == 0 && units.is_some()),
        };
        let mut need = seeker.need_in(index, room);
        if group > 1 {
            need.add(&seeker.need, i64::from(group) - 1);
        }
        if !(is_open && seeker.fits(room, &need, self.now) && seeker.is_let_in(room))
            || seeker.barred.contains(&index)
        {
            return None;
        }
        let used = |free: i64, all: i64| (1e6 * (1.0 - free as f64 / all as f64)) as u64;
        let (free, all) = (&room.free, &room.node.capacity);
        let by_policy = match self.outlook.options.policy {
            Policy::LeastUsed => {
                used(free.cpus, all.cpus).max(used(free.memory_bytes, all.memory_bytes))
            }
            Policy::RoundRobin => self.lap_place(index),
            Policy::Random => {
                let seed =
                    self.cluster.round << 32 ^ (index as u64) << 12 ^ room.fresh.len() as u64;
                fastrand::Rng::with_seed(seed).u64(..)
            }
        };
        let is_reserved = room.node.claims.contains_key(&seeker.reservation);
        let crowd = units.filter(|_| seeker.need.cpus == 0).unwrap_or(0);
        let home = (!is_reserved && units.is_none(), seeker.distance(room), crowd);
        Some((home, self.score(seeker, index, current)?, by_policy, index))
    }

    /// Whether it needs a CPU that is free now, and has no reservation.
    fn is_usual(&self, seeker: &Seeker) -> bool {
        let is_reserved =
            seeker.confined || self.cluster.reservations.open.contains_key(&seeker.reservation);
        !is_reserved
            && seeker.sight == Sight::Sure
            && seeker.from == self.now
            && seeker.need.cpus > 0
    }

    /// The rooms that are worth a look.
    fn field(&self, seeker: &Seeker) -> Vec<usize> {
        let own = self
            .cluster
            .reservations
            .open
            .get(&seeker.reservation)
            .into_iter()
            .flat_map(|own| &own.shares);
        match self.is_usual(seeker) {
            true if self.most_free.covers(&seeker.need) => self.open.clone(),
            true => Vec::new(),
            false if seeker.confined => own.filter_map(|(name, _)| self.index(name)).collect(),
            false => (0..self.rooms.len()).collect(),
        }
    }

    fn gather(&mut self, seeker: &Seeker<'a>, group: u32) -> Candidates {
        self.field(seeker)
            .into_iter()
            .filter_map(|index| self.key(seeker, group, index, false).map(Reverse))
            .collect()
    }

    /// The same, but with rooms that may turn out too small or to have become worse. Seekers of all sizes share the work.
    fn gather_roughly(&mut self, seeker: &Seeker<'a>, group: u32) -> Candidates {
        if !self.is_usual(seeker)
            || self.has_outposts
            || !seeker.present.is_empty()
            || !seeker.barred.is_empty()
            || !self.most_free.covers(&seeker.need)
        {
            return self.gather(seeker, group);
        }
        let least = Seeker {
            need: Amount { cpus: 1, ..Amount::default() },
            until: self.now + 1,
            whole: false,
            ..seeker.clone()
        };
        let shape = self.shape(&least);
        let all = self.candidates.remove(&shape).unwrap_or_else(|| self.gather(&least, 1));
        self.candidates.extend((!self.undecided).then(|| (shape, all.clone())));
        all
    }

    /// The same for all that would find the same rooms, in the same order.
    fn shape(&self, seeker: &Seeker) -> u64 {
        let Seeker {
            need, whole, from, until, sight, confined, taste_key, barred, present, ..
        } = seeker;
        let mut hasher = DefaultHasher::new();
        let is_reserved =
            *confined || self.cluster.reservations.open.contains_key(&seeker.reservation);
        (need, whole, from, until, sight, taste_key, barred).hash(&mut hasher);
        (is_reserved.then_some(seeker.reservation), seeker.user.map(|_| seeker.taste.job.owner))
            .hash(&mut hasher);
        (need.cpus == 0).then_some(present).hash(&mut hasher);
        let clusters = seeker.work.map(|(plan, _)| &plan.spec.main.wants.clusters[..]);
        clusters.unwrap_or_default().hash(&mut hasher);
        let work = seeker.work.filter(|_| self.has_outposts);
        work.map(|(plan, part)| {
            (
                &plan.spec.owner,
                plan.is_gang(),
                plan.misfire().is_some(),
                part.demand,
                part.wants.own_batch_job,
            )
        })
        .hash(&mut hasher);
        hasher.finish()
    }

    /// The best room that has space for one unit.
    pub(crate) fn best(&mut self, seeker: &Seeker<'a>) -> Option<usize> {
        let shape = self.shape(seeker);
        let mut candidates =
            self.candidates.remove(&shape).unwrap_or_else(|| self.gather_roughly(seeker, 1));
        while let Some(&Reverse(old)) = candidates.peek()
            && !self.undecided
            && let new = self.key(seeker, 1, old.3, true)
            && new != Some(old)
        {
            candidates.pop();
            candidates.extend(new.map(Reverse));
        }
        let best = candidates.peek().map(|Reverse(key)| key.3).filter(|_| !self.undecided);
        // One that shares its job's CPUs has another shape for each unit.
        if !self.undecided && seeker.need.cpus > 0 {
            self.candidates.insert(shape, candidates);
        }
        best
    }

    /// Returns what it has taken, and the bits of its GPUs.
    pub(crate) fn take(&mut self, seeker: &Seeker, index: usize) -> (Amount, u64) {
        let need = seeker.need_in(index, &self.rooms[index]);
        self.cursor = self.lap_place(index);
        (need.clone(), self.rooms[index].take(seeker.stay(need)))
    }
}
