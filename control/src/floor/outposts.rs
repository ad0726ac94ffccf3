//! Which jobs go to other batch systems: to a cluster's gateway, or to its pilots.

use xjob_aggregator::Plan;
use xjob_schemas::{ANY_CLUSTER, Nanos, Obstacle, Outpost, Part, Role};

use super::{Floor, Room, Seeker};

fn clusters_of(plan: &Plan) -> &[String] {
    &plan.spec.main.wants.clusters
}

/// Its units are one batch job, so they are all placed on one gateway.
pub(crate) fn is_driven_gang(plan: &Plan) -> bool {
    plan.is_gang() && !clusters_of(plan).is_empty()
}

fn may_go(plan: &Plan, outpost: &Outpost) -> bool {
    match clusters_of(plan) {
        [] => outpost.open && !plan.is_gang() && plan.spec.manner.reservation.is_none(),
        names => names.iter().any(|name| *name == outpost.cluster || name == ANY_CLUSTER),
    }
}

/// Whether that gateway leaves the part to its pilots.
pub(crate) fn awaits_pilot(plan: &Plan, part: &Part, outpost: &Outpost) -> bool {
    let Role::Gateway { pilots: Some(pilots) } = &outpost.role else { return false };
    may_go(plan, outpost) && !plan.is_gang() && pilots.take(part)
}

impl Room<'_> {
    pub(crate) fn outpost(&self) -> Option<&Outpost> {
        self.node.spec.offer.outpost.as_ref()
    }

    pub(crate) fn is_gateway(&self) -> bool {
        matches!(self.outpost(), Some(Outpost { role: Role::Gateway { .. }, .. }))
    }

    fn is_pilot_of(&self, user: &str) -> bool {
        matches!(self.outpost(), Some(Outpost { role: Role::Pilot { owner, .. }, .. }) if owner == user)
    }
}

impl Seeker<'_> {
    /// Why the room is not of a kind that it goes to.
    pub(crate) fn strangeness(&self, room: &Room) -> Option<&'static str> {
        let ((plan, part), outpost) = match (self.work, room.outpost()) {
            (Some(work), Some(outpost)) => (work, outpost),
            (None, Some(_)) => return Some("another batch system runs it"),
            (Some((plan, _)), None) if !clusters_of(plan).is_empty() => {
                return Some("it is in no cluster that the job names");
            }
            (_, None) => return None,
        };
        Some(match &outpost.role {
            _ if !may_go(plan, outpost) => "the job does not name that cluster",
            Role::Gateway { .. } if awaits_pilot(plan, part, outpost) => {
                "the job is left to that cluster's pilots"
            }
            Role::Gateway { .. } => return None,
            _ if !room.is_pilot_of(&plan.spec.owner) => "it is another user's pilot",
            _ if plan.is_gang() || part.wants.own_batch_job => {
                "the job needs a batch job of its own"
            }
            _ if room.is_unsized_pilot && part.demand.memory_bytes.is_some() => {
                "the job asks for memory, and the pilot was started with no --pilot-mem"
            }
            Role::Pilot { until: Some(end), .. } if (*end..Nanos::MAX).contains(&self.until) => {
                "the pilot ends before the job's time limit would be up"
            }
            Role::Pilot { .. } => return None,
        })
    }

    /// Lower is better: our own nodes, then pilots, then clusters in the order that the job names them, unless it ranks them.
    pub(super) fn distance(&self, room: &Room) -> usize {
        let names = self.work.filter(|_| self.taste.wants.rank.is_none());
        let names = names.map_or(&[][..], |(plan, _)| clusters_of(plan));
        match room.outpost() {
            None => 0,
            Some(Outpost { role: Role::Pilot { .. }, .. }) => 1,
            Some(own) => 2 + names.iter().take_while(|name| **name != own.cluster).count(),
        }
    }
}

impl<'a> Floor<'a> {
    /// What it waits for, if that is a cluster or a pilot and not a node that is there.
    pub(crate) fn outside_hindrance(&mut self, seeker: &Seeker<'a>) -> Option<(Obstacle, String)> {
        let (plan, part) = seeker.work.filter(|(plan, _)| plan.misfire().is_none())?;
        let (mut is_known, mut down) = (clusters_of(plan).is_empty(), None);
        for index in (0..self.rooms.len()).filter(|_| self.has_outposts).collect::<Vec<_>>() {
            let room = &self.rooms[index];
            let Some(outpost) = room.outpost().filter(|own| room.is_gateway() && may_go(plan, own))
            else {
                continue;
            };
            let (name, is_usable) = (outpost.cluster.clone(), room.is_usable());
            is_known = true;
            if awaits_pilot(plan, part, outpost)
                && seeker.has_account(room)
                && self.score(seeker, index, false).is_some()
            {
                if is_usable {
                    return Some((Obstacle::Pilot, format!("it is in line for a pilot on {name}")));
                }
                down = Some(name);
            }
        }
        let names = down.filter(|_| !clusters_of(plan).is_empty());
        let names = names.or_else(|| (!is_known).then(|| clusters_of(plan).join(", ")))?;
        Some((Obstacle::Nodes, format!("no cluster that it names is up: {names}")))
    }

    /// A pilot has been charged for its CPUs already. False if the job's owner has none that it can go to.
    pub(crate) fn keep_to_pilots(&self, seeker: &mut Seeker) -> bool {
        let is_own = |index: &usize| {
            let room = &self.rooms[*index];
            room.is_pilot_of(seeker.taste.job.owner) && seeker.strangeness(room).is_none()
        };
        let (own, others): (Vec<_>, Vec<_>) =
            (0..self.rooms.len()).take_while(|_| self.has_outposts).partition(is_own);
        seeker.barred.extend(others.into_iter().filter(|_| !own.is_empty()));
        !own.is_empty()
    }
}
