//! Places units that need not start together, and sends an array's short tasks ahead.

use std::collections::BTreeMap;

use xjob_schemas::{MILLISECOND, Nanos, Obstacle};

use super::{Batch, Excess, Guest, Outcome, Placer};
use crate::floor::Sight;
use crate::round::Round;

/// About this much work is sent ahead for each slot, so that the next task does not wait for a round.
const AHEAD: Nanos = 100 * MILLISECOND;
const MOST_AHEAD: Nanos = 128;

impl<'a> Placer<'a> {
    fn room_for_one(&mut self, batch: &Batch<'a>) -> Option<usize> {
        let seeker = &batch.seats.seeker;
        let borrowing = || crate::floor::Seeker { sight: Sight::Borrowing, ..seeker.clone() };
        self.floor
            .best(seeker)
            .or_else(|| seeker.interactive.then(|| self.floor.best(&borrowing()))?)
    }

    pub(super) fn place_each(
        &mut self,
        guest: &mut Guest<'a>,
        batch: &mut Batch<'a>,
        round: &mut Round,
    ) -> Outcome {
        let (plan, mut slots) = (guest.plan, BTreeMap::new());
        for placed in plan.live.values().filter(|_| plan.spec.array.is_some()) {
            slots
                .entry(placed.slot.id)
                .or_insert_with(|| (placed.slot, self.floor.index(&placed.node), 0))
                .2 += 1;
        }
        let mut pending = plan.pending.range(batch.ranks.clone());
        let mut left = plan.pending.range_cardinality(batch.ranks.clone()) as usize;
        let (most, mut outcome) = (plan.spec.concurrency.unwrap_or(u32::MAX) as usize, None);
        let was_contended = self.contended;
        while left > 0 && outcome.is_none() && !round.is_full() {
            let excess = self.over_limit(guest, std::slice::from_mut(&mut batch.seats));
            if slots.len() >= most {
                outcome = Some(Outcome::Blocked(
                    Obstacle::Concurrency,
                    format!("at most {most} of its tasks may run at once"),
                ));
            } else if let Some(Excess { detail, may_stay_home: false }) = excess {
                outcome = Some(Outcome::Blocked(Obstacle::Limit, detail));
            } else if let Some(room) = self.room_for_one(batch) {
                outcome = self.too_soon(guest);
                if outcome.is_none() {
                    let slot = self.take(guest, &mut batch.seats.seeker, room);
                    self.launch(guest, batch, room, slot, pending.next(), round);
                    slots.insert(slot.id, (slot, Some(room), 1));
                    left -= 1;
                }
            } else {
                outcome =
                    Some(self.blocked(guest, std::slice::from_ref(&batch.seats), excess, round));
            }
        }
        // At its owner's limit it gives its slots back, so that their other jobs get a turn.
        let may_go_on =
            !was_contended && !matches!(outcome, Some(Outcome::Blocked(Obstacle::Limit, _)));
        let pace =
            plan.pace.filter(|_| plan.spec.array.is_some() && may_go_on && slots.len() <= most);
        let depth = pace.map_or(0, |pace| (AHEAD / pace.max(1)).min(MOST_AHEAD)) as usize;
        let (share, seeker) = (left.div_ceil(slots.len().max(1)), &batch.seats.seeker);
        for &(slot, room, queued) in slots.values().filter(|&&(.., queued)| queued <= depth / 2) {
            let more = (depth - queued).min(share).min(left).min(self.allowance.max(0) as usize);
            let has =
                (slot.cpus.into(), slot.memory_bytes.unwrap_or(0), slot.gpus.count_ones().into());
            let is_as_asked = has == (seeker.need.cpus, seeker.need.memory_bytes, seeker.need.gpus);
            let mut may_stay = |index: usize| {
                let room = &self.floor.rooms[index];
                let is_unclaimed = match seeker.confined {
                    true => room.node.claims.contains_key(&seeker.reservation),
                    false => room.node.claims.values().all(|claim| {
                        claim.from > seeker.until.saturating_add(AHEAD) || claim.from <= seeker.from
                    }),
                };
                // Each attempt on a gateway is a batch job of its own.
                room.is_usable()
                    && !room.is_gateway()
                    && is_unclaimed
                    && seeker.is_let_in(room)
                    && !seeker.barred.contains(&index)
                    && self.floor.score(seeker, index, true).is_some()
            };
            if let Some(room) =
                room.filter(|&room| more > 0 && is_as_asked && !round.is_full() && may_stay(room))
            {
                self.launch(guest, batch, room, slot, pending.by_ref().take(more), round);
                left -= more;
            }
        }
        outcome.filter(|_| left > 0).unwrap_or(Outcome::Settled)
    }
}
