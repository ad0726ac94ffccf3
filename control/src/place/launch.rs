//! Takes a room for a unit, and writes the placement and the order to its node.

use xjob_aggregator::{JobState, Plan};
use xjob_schemas::{Attempt, Body, Launch, Placement, Rank, Slot, Terms, UnitId};

use super::{Batch, Placer};
use crate::floor::Seeker;
use crate::round::Round;

/// For the rules in all the launches of units that start together, which must fit in one round.
const RULES_BYTES: usize = 128 << 10;

/// A job while its ranks are placed.
pub(super) struct Guest<'a> {
    pub job: &'a JobState,
    pub plan: &'a Plan,
    pub prepares: bool,
    next_unit: UnitId,
}

impl<'a> Guest<'a> {
    pub(super) fn new(job: &'a JobState, plan: &'a Plan) -> Self {
        Self { job, plan, prepares: false, next_unit: plan.next_unit }
    }

    pub(super) fn has_units(&self) -> bool {
        !self.plan.live.is_empty() || self.next_unit > self.plan.next_unit
    }
}

impl<'a> Placer<'a> {
    pub(super) fn take(&mut self, guest: &Guest<'a>, seeker: &mut Seeker, room: usize) -> Slot {
        let (amount, gpus) = self.floor.take(seeker, room);
        let (given, started) = self.given.entry(&guest.plan.spec.owner).or_default();
        given.add(&amount, i64::from(!seeker.confined));
        *started += u32::from(!guest.has_units());
        if seeker.need.cpus == 0 {
            *seeker.present.entry(room).or_default() += 1;
        }
        let memory_bytes = Some(amount.memory_bytes).filter(|&bytes| bytes > 0);
        Slot {
            id: guest.next_unit,
            cpus: amount.cpus as u32,
            memory_bytes,
            gpus,
            interactive: seeker.interactive,
        }
    }

    pub(super) fn launch(
        &mut self,
        guest: &mut Guest,
        Batch { part, seats, .. }: &Batch,
        room: usize,
        slot: Slot,
        ranks: impl IntoIterator<Item = Rank>,
        round: &mut Round,
    ) {
        let (node, plan, time_limit) =
            (self.floor.rooms[room].node, guest.plan, seats.seeker.taste.job.time_limit);
        let attempt = |(rank, unit)| Attempt { unit, rank, number: plan.attempt_number(rank) };
        let first_unit = if plan.live.is_empty() { plan.next_unit } else { plan.first_unit };
        let leads = guest.next_unit == first_unit;
        let mut space =
            RULES_BYTES / if guest.prepares { plan.first_ranks() } else { seats.count } as usize;
        let rules = plan.rules.iter().take_while(|(id, text)| {
            space = space.saturating_sub(id.len() + text.as_ref().map_or(0, String::len));
            space > 0
        });
        let attempts: Vec<_> = ranks.into_iter().zip(guest.next_unit..).map(attempt).collect();
        guest.next_unit += attempts.len() as u32;
        self.allowance -= attempts.len() as i64;
        let (agent, order, prepare) = (node.spec.agent, round.next_order(node), guest.prepares);
        let placement = Placement {
            node: node.spec.name.clone(),
            agent,
            order,
            slot,
            attempts,
            leads,
            time_limit,
            prepare,
        };
        // The job's readers learn of a unit before it can start.
        round.about(guest.job, 0, Body::UnitsPlaced(placement.clone()));
        let shares = part.demand.cpus == 0;
        let of_job = || {
            plan.spec.main.demand.memory_bytes.or(self
                .floor
                .cluster
                .accounts
                .limits_of(&plan.spec.owner)
                .default_memory_bytes)
        };
        let terms = Terms {
            time_limit,
            ranks: plan.ranks(),
            memory_limit_bytes: slot
                .memory_bytes
                .or_else(|| (plan.spec.parts.is_empty() || shares).then(of_job)?),
            first_unit,
            rules: rules.map(|(id, text)| (id.clone(), text.clone())).collect(),
            prepare,
            gpus: node
                .holds
                .get(&guest.job.id)
                .filter(|_| shares && slot.gpus == 0)
                .map_or(slot.gpus, |hold| hold.gpus),
        };
        round.order(
            node,
            Body::LaunchOrdered(Launch {
                job: guest.job.id,
                placement,
                recipe: part.recipe.clone(),
                terms,
            }),
        );
    }
}
