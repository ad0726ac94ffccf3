//! What one unit, or one node of a reservation, is looking for.

use std::collections::{BTreeMap, BTreeSet};

use xjob_aggregator::{JobState, Plan};
use xjob_schemas::{Amount, JobId, Nanos, Part, SECOND, User};

use super::{Floor, Room, Sight, Stay, Taste};
use crate::ad::JobAd;
use crate::cluster::{end_of, need_of};

/// Of a job that has no service level, and was moved at its owner's wish.
const COOL_DOWN: Nanos = 60 * SECOND;

#[derive(Clone)]
pub(crate) struct Seeker<'a> {
    /// With no CPU, it shares those that its job has on a node.
    pub need: Amount,
    /// It takes the whole node, which must have at least its need.
    pub whole: bool,
    pub from: Nanos,
    pub until: Nanos,
    pub sight: Sight,
    /// Its job's own; or the one that it was submitted to, and then it is `confined` to that.
    pub reservation: JobId,
    pub confined: bool,
    pub interactive: bool,
    /// Its owner, if that is a server's user who has accounts on only some nodes. For any other the agent decides.
    pub user: Option<&'a User>,
    /// What it is a unit of, unless it is for a reservation.
    pub work: Option<(&'a Plan, &'a Part)>,
    pub taste: Taste<'a>,
    pub taste_key: Option<u64>,
    pub barred: BTreeSet<usize>,
    /// How many units its job has in each room, where that matters.
    pub present: BTreeMap<usize, u32>,
}

impl Seeker<'_> {
    pub(crate) fn has_account(&self, room: &Room) -> bool {
        let name = room.outpost().map_or(&room.node.spec.name, |outpost| &outpost.cluster);
        self.user.is_none_or(|user| user.account_on(name).is_some())
    }

    pub(crate) fn is_let_in(&self, room: &Room) -> bool {
        self.has_account(room) && self.strangeness(room).is_none()
    }

    /// A unit that shares its job's CPUs needs one where the job has none.
    pub(crate) fn need_in(&self, index: usize, room: &Room) -> Amount {
        let mut need = self.need.clone();
        need.cpus = need.cpus.max(i64::from(!self.present.contains_key(&index)));
        if self.whole {
            need.merge(&room.node.capacity, i64::max);
        }
        need
    }

    pub(crate) fn stay(&self, amount: Amount) -> Stay {
        Stay {
            amount,
            until: self.until,
            reservation: self.reservation,
            interactive: self.interactive,
        }
    }

    /// Whether the room has that much for as long as it would stay.
    pub(crate) fn fits(&self, room: &Room, need: &Amount, now: Nanos) -> bool {
        let is_plain = room.node.claims.is_empty();
        if !is_plain
            && room
                .spare_inside(self.reservation, now, self.sight)
                .is_some_and(|spare| spare.covers(need))
        {
            return true;
        }
        let has_room = match self.sight {
            _ if self.confined => false,
            Sight::Empty => return room.node.capacity.covers(need),
            Sight::Sure if is_plain && self.from == now => room.free.covers(need),
            sight => room.spare((self.from, self.until), now, sight, None).covers(need),
        };
        has_room
            && room
                .kept
                .as_ref()
                .is_none_or(|(start, beside)| self.until <= *start || beside.covers(need))
    }
}

impl<'a> Floor<'a> {
    /// With its owner's defaults; and what each of its units needs.
    pub(crate) fn job_ad(&self, plan: &'a Plan, part: &Part) -> (JobAd<'a>, Amount) {
        let limits = self.cluster.accounts.limits_of(&plan.spec.owner);
        let time_limit = part.demand.time_limit.or(limits.default_time).or(limits.time);
        let memory_bytes = part
            .demand
            .memory_bytes
            .or(limits.default_memory_bytes.filter(|_| part.demand.cpus > 0));
        let need = need_of(part.demand.cpus, memory_bytes, &part.wants);
        let Amount { cpus, memory_bytes, gpus, .. } = need;
        (
            JobAd {
                owner: &plan.spec.owner,
                cpus,
                memory_bytes,
                gpus,
                time_limit,
                units: part.count,
            },
            need,
        )
    }

    /// For one unit of a part, to start now.
    pub(crate) fn seeker(&self, job: &JobState, plan: &'a Plan, part: &'a Part) -> Seeker<'a> {
        let (manner, (ad, need)) = (&plan.spec.manner, self.job_ad(plan, part));
        let taste = Taste {
            wants: &part.wants,
            condition: manner.level.as_ref().map(|level| level.condition.as_str()),
            job: ad,
        };
        let cool_down = cool_down(plan);
        let cooling = plan
            .left
            .iter()
            .filter(|(_, left)| self.now - **left < cool_down)
            .map(|(name, _)| name);
        let mut seeker = Seeker {
            until: end_of(self.now, ad.time_limit),
            confined: manner.reservation.is_some(),
            interactive: manner.interactive,
            work: Some((plan, part)),
            barred: plan
                .avoided
                .iter()
                .chain(cooling)
                .filter_map(|name| self.index(name))
                .collect(),
            ..self.plain_seeker(need, manner.reservation.unwrap_or(job.id), taste)
        };
        if plan.has_tried_enough() {
            seeker.barred.extend(0..self.rooms.len());
        }
        if plan.spec.array.is_none() {
            let staying = plan.live.values().filter(|placed| placed.leaving.is_none());
            let rooms = staying.filter_map(|placed| self.index(&placed.node));
            rooms.for_each(|room| *seeker.present.entry(room).or_default() += 1);
        }
        seeker
    }

    /// If they are on only some nodes.
    pub(crate) fn accounts_of(&self, user: &str) -> Option<&'a User> {
        self.cluster
            .users
            .get(user)
            .filter(|user| !user.accounts.is_empty() && !user.accounts.contains_key("*"))
    }

    pub(crate) fn plain_seeker(
        &self,
        need: Amount,
        reservation: JobId,
        taste: Taste<'a>,
    ) -> Seeker<'a> {
        Seeker {
            need,
            whole: false,
            from: self.now,
            until: Nanos::MAX,
            sight: Sight::Sure,
            reservation,
            confined: false,
            interactive: false,
            work: None,
            user: self.accounts_of(taste.job.owner),
            taste_key: self.tastes.key(&taste),
            taste,
            barred: BTreeSet::new(),
            present: BTreeMap::new(),
        }
    }
}

pub(crate) fn cool_down(plan: &Plan) -> Nanos {
    plan.spec.manner.level.as_ref().map_or(COOL_DOWN, |level| level.cool_down)
}
