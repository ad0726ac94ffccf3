//! Works out when and where the first job in line can start, and keeps that for it.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};

use xjob_schemas::{Amount, Nanos};

use super::{Candidates, Floor, Room, Seats, Seeker, Sight};

impl<'a> Floor<'a> {
    /// When something in the room ends, from now on and in order.
    fn changes(&self, index: usize) -> Vec<Nanos> {
        let room = &self.rooms[index];
        let ends = room.stays(self.now, Sight::Hopeful).map(|stay| stay.1);
        let ends = ends.chain(room.node.claims.values().map(|claim| claim.until)).chain([self.now]);
        let mut times: Vec<_> = ends.filter(|time| (self.now..Nanos::MAX).contains(time)).collect();
        times.sort_unstable();
        times.dedup();
        times
    }

    fn move_to(&self, seeker: &mut Seeker, time: Nanos) {
        let lasting = seeker.until - seeker.from;
        seeker.until =
            if seeker.until == Nanos::MAX { Nanos::MAX } else { time.saturating_add(lasting) };
        (seeker.from, seeker.sight) = (time, Sight::Hopeful);
    }

    /// For the rooms that will ever have one of the seats: from when on. It stops once it has the `most` earliest.
    fn openings(&mut self, seats: &Seats<'a>, most: usize) -> Vec<(Nanos, usize)> {
        let (mut seeker, mut openings, mut earliest) =
            (seats.seeker.clone(), Vec::new(), BinaryHeap::new());
        let bound = |(index, room): (usize, &Room)| {
            Reverse((room.not_before(&seats.need_in(index, room), self.now), index))
        };
        let mut rooms: BinaryHeap<_> = self.rooms.iter().enumerate().map(bound).collect();
        while let Some(Reverse((bound, index))) = rooms.pop()
            && (earliest.len() < most || earliest.peek() >= Some(&bound))
        {
            let room = &self.rooms[index];
            let need = seats.need_in(index, room);
            let is_open = room.is_usable()
                && room.node.capacity.covers(&need)
                && seeker.is_let_in(room)
                && !seeker.barred.contains(&index);
            if !is_open || self.score(&seeker, index, false).is_none() {
                continue;
            }
            let (room, times) = (&self.rooms[index], self.changes(index));
            let mut fits_at = |&time: &Nanos| {
                self.move_to(&mut seeker, time);
                seeker.fits(room, &need, self.now)
            };
            // Without reservations a room only empties.
            let first = match room.node.claims.is_empty() {
                true => times.get(times.partition_point(|time| !fits_at(time))).copied(),
                false => times.into_iter().find(fits_at),
            };
            openings.extend(first.map(|time| (time, index)));
            earliest.extend(first);
            if earliest.len() > most {
                earliest.pop();
            }
        }
        openings.sort_unstable();
        openings
    }

    fn match_at(
        &mut self,
        parts: &mut [Seats<'a>],
        openings: &[Vec<(Nanos, usize)>],
        time: Nanos,
    ) -> Option<Vec<Vec<usize>>> {
        parts.iter_mut().for_each(|seats| self.move_to(&mut seats.seeker, time));
        let gather = |(seats, openings): (&Seats<'a>, &Vec<(Nanos, usize)>)| {
            let open = openings.iter().take_while(|(from, _)| *from <= time);
            // Of rooms that are as good, those that open last: the others are of more use meanwhile.
            let keys = open.filter_map(|&(from, index)| {
                let (home, score, ..) = self.key(&seats.seeker, seats.units(), index, false)?;
                Some(Reverse((home, score, (time - from) as u64, index)))
            });
            keys.collect::<Candidates>()
        };
        let all = parts.iter().zip(openings).map(gather).collect();
        self.match_among(parts, all)
    }

    /// Returns when it is to start, if it ever can. From here on, others get only what it can spare.
    pub(crate) fn keep_for(&mut self, parts: &[Seats<'a>]) -> Option<Nanos> {
        // Only where parts compete for rooms may later ones be needed.
        let most = if let [only] = parts { only.count as usize } else { usize::MAX };
        let (mut parts, openings) =
            (parts.to_vec(), Vec::from_iter(parts.iter().map(|seats| self.openings(seats, most))));
        let mut start = self.now;
        for (seats, openings) in parts.iter().zip(&openings) {
            start = start.max(
                openings.get(if seats.group.is_some() { seats.count as usize - 1 } else { 0 })?.0,
            );
        }
        let mut rooms = self.match_at(&mut parts, &openings, start);
        if rooms.is_none() {
            let mut times: Vec<_> = openings
                .iter()
                .flatten()
                .flat_map(|&(_, index)| self.changes(index))
                .filter(|&time| time > start)
                .collect();
            times.sort_unstable();
            times.dedup();
            // The search doubles its stride, as the answer is mostly early and early times have few rooms.
            let mut fails = |time: &Nanos| self.match_at(&mut parts, &openings, *time).is_none();
            let mut end = 1;
            while end < times.len() && fails(&times[end - 1]) {
                end *= 2;
            }
            let stretch = &times[end / 2..end.min(times.len())];
            start = *stretch.get(stretch.partition_point(fails))?;
            rooms = self.match_at(&mut parts, &openings, start);
        }
        let mut kept = BTreeMap::<usize, Amount>::new();
        for (seats, rooms) in parts.iter().zip(rooms?) {
            rooms.into_iter().for_each(|index| {
                kept.entry(index).or_default().add(&seats.need_in(index, &self.rooms[index]), 1)
            });
        }
        let until = parts.iter().map(|seats| seats.seeker.until).max()?;
        for (index, need) in kept {
            let mut beside =
                self.rooms[index].spare((start, until), self.now, Sight::Hopeful, None);
            beside.add(&need, -1);
            self.rooms[index].kept = Some((start, beside));
        }
        Some(start)
    }
}
