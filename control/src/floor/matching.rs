//! Finds rooms for all the units that start together, or for none.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use xjob_schemas::Amount;

use super::{Candidates, Floor, Seeker, Sight};

/// One part of a job.
#[derive(Clone)]
pub(crate) struct Seats<'a> {
    pub seeker: Seeker<'a>,
    pub count: u32,
    /// How many units each seat is for, if no two are to be in one room.
    pub group: Option<u32>,
}

impl Seats<'_> {
    pub(crate) fn units(&self) -> u32 {
        self.group.unwrap_or(1)
    }

    pub(crate) fn need_in(&self, index: usize, room: &super::Room) -> Amount {
        let mut need = self.seeker.need_in(index, room);
        need.add(&self.seeker.need, i64::from(self.units()) - 1);
        need
    }
}

struct Attempt<'f, 'a> {
    floor: &'f mut Floor<'a>,
    parts: &'f [Seats<'a>],
    candidates: Vec<Candidates>,
    /// For each part: the rooms that were its candidates, and how many seats it has in each room.
    eligible: Vec<HashSet<usize>>,
    seated: Vec<BTreeMap<usize, u32>>,
    taken: HashMap<usize, Amount>,
    /// So that ranks follow the order in which their rooms were chosen.
    order: HashMap<usize, usize>,
}

impl Attempt<'_, '_> {
    fn fits(&self, part: usize, index: usize) -> bool {
        let (seats, room) = (&self.parts[part], &self.floor.rooms[index]);
        let mut need = seats.need_in(index, room);
        self.taken.get(&index).into_iter().for_each(|taken| need.add(taken, 1));
        !(seats.group.is_some() && self.seated[part].contains_key(&index))
            && seats.seeker.fits(room, &need, self.floor.now)
    }

    fn shift(&mut self, part: usize, index: usize, by: i32) {
        self.taken
            .entry(index)
            .or_default()
            .add(&self.parts[part].need_in(index, &self.floor.rooms[index]), by.into());
        let (count, next) = (self.seated[part].entry(index).or_default(), self.order.len());
        *count = count.saturating_add_signed(by);
        if *count == 0 {
            self.seated[part].remove(&index);
        }
        self.order.entry(index).or_insert(next);
    }

    /// With no room left, it takes that of another part's seat which can go elsewhere.
    fn seat(&mut self, part: usize, visited: &mut [bool]) -> bool {
        while let Some(&Reverse(old @ (.., index))) = self.candidates[part].peek() {
            let seats = &self.parts[part];
            if seats.seeker.sight == Sight::Sure
                && !self.floor.rooms[index].fresh.is_empty()
                && let new = self.floor.key(&seats.seeker, seats.units(), index, true)
                && new != Some(old)
            {
                self.candidates[part].pop();
                self.candidates[part].extend(new.map(Reverse));
                continue;
            }
            if self.fits(part, index)
                && self.floor.score(&self.parts[part].seeker, index, true).is_some()
            {
                self.shift(part, index, 1);
                return true;
            }
            self.candidates[part].pop();
        }
        visited[part] = true;
        for other in 0..self.parts.len() {
            let wanted = self.seated[other]
                .keys()
                .copied()
                .filter(|index| !visited[other] && self.eligible[part].contains(index));
            for index in wanted.collect::<Vec<_>>() {
                self.shift(other, index, -1);
                let fits = !visited[other] && self.fits(part, index);
                if fits {
                    self.shift(part, index, 1);
                    if self.seat(other, visited) {
                        return true;
                    }
                    self.shift(part, index, -1);
                }
                self.shift(other, index, 1);
            }
        }
        false
    }
}

impl<'a> Floor<'a> {
    fn attempt(
        &mut self,
        parts: &[Seats<'a>],
        candidates: Vec<Candidates>,
    ) -> Option<Vec<Vec<usize>>> {
        let is_enough = |(seats, rooms): (&Seats, &Candidates)| {
            rooms.len() >= if seats.group.is_some() { seats.count as usize } else { 1 }
        };
        if !parts.iter().zip(&candidates).all(is_enough) {
            return None;
        }
        let mut scarcest: Vec<_> = (0..parts.len()).collect();
        scarcest.sort_by_key(|&part| {
            (
                candidates[part].len() / parts[part].count.max(1) as usize,
                -parts[part].seeker.need.cpus,
            )
        });
        let rooms = |rooms: &Candidates| {
            rooms.iter().take_while(|_| parts.len() > 1).map(|Reverse(key)| key.3).collect()
        };
        let (eligible, seated) =
            (candidates.iter().map(rooms).collect(), vec![BTreeMap::new(); parts.len()]);
        let mut attempt = Attempt {
            floor: self,
            parts,
            candidates,
            eligible,
            seated,
            taken: HashMap::new(),
            order: HashMap::new(),
        };
        for part in scarcest {
            (0..parts[part].count)
                .all(|_| attempt.seat(part, &mut vec![false; parts.len()]))
                .then_some(())?;
        }
        let in_order = |seated: &BTreeMap<usize, u32>| {
            let mut rooms: Vec<_> = seated
                .iter()
                .flat_map(|(&index, &count)| std::iter::repeat_n(index, count as usize))
                .collect();
            rooms.sort_by_key(|index| attempt.order[index]);
            rooms
        };
        Some(attempt.seated.iter().map(in_order).collect())
    }

    /// For each part, the room of each seat: all at one site if any has the room. Nothing is taken yet.
    pub(crate) fn match_all(&mut self, parts: &[Seats<'a>]) -> Option<Vec<Vec<usize>>> {
        let all = match parts {
            [only] => vec![self.gather_roughly(&only.seeker, only.units())],
            _ => parts.iter().map(|seats| self.gather(&seats.seeker, seats.units())).collect(),
        };
        self.match_among(parts, all).filter(|_| !self.undecided)
    }

    pub(super) fn match_among(
        &mut self,
        parts: &[Seats<'a>],
        all: Vec<Candidates>,
    ) -> Option<Vec<Vec<usize>>> {
        let mut sites = BTreeMap::<u64, Vec<Candidates>>::new();
        for (part, rooms) in all.iter().enumerate().filter(|_| !self.undecided) {
            for &key in rooms {
                sites
                    .entry(self.rooms[key.0.3].site)
                    .or_insert_with(|| vec![Candidates::new(); parts.len()])[part]
                    .push(key);
            }
        }
        let is_driven = parts[0].seeker.work.is_some_and(|(plan, _)| super::is_driven_gang(plan));
        if sites.len() > 1 {
            let best_first: BTreeSet<_> = sites
                .iter()
                .filter_map(|(&site, rooms)| Some((rooms[0].peek()?.0, site)))
                .collect();
            let found = best_first
                .into_iter()
                .find_map(|(_, site)| self.attempt(parts, sites.remove(&site)?));
            if found.is_some() || is_driven {
                return found;
            }
        }
        self.attempt(parts, all)
    }
}
