//! Keeps what jobs hold of each node up with their units, and charges it to their owners.

use xjob_schemas::{Amount, JobId, Nanos, SECOND, UnitId};

use super::{Arrival, Cluster, Hold, include, need_of};

/// What a unit is allowed beside its time limit, to start and to end.
const SLACK: Nanos = SECOND;

/// When a unit that is placed at this time will be over.
pub(crate) fn end_of(since: Nanos, time_limit: Option<Nanos>) -> Nanos {
    time_limit.map_or(Nanos::MAX, |limit| since.saturating_add(limit).saturating_add(SLACK))
}

impl Cluster {
    pub(super) fn occupy(&mut self, arrival: Arrival, unit: UnitId) {
        let Some(job) = self.jobs.get(&arrival) else { return };
        let (id, Some(plan)) = (job.id, &job.plan) else { return };
        let Some(placed) = plan.live.get(&unit) else { return };
        let Some(node) = self.nodes.get_mut(&placed.node) else {
            self.lost.insert((id, unit));
            return;
        };
        include(&mut self.lost, (id, unit), node.has_lost(id, unit, placed));
        let hold = node.holds.entry(id).or_insert_with(|| Hold {
            owner: plan.spec.owner.clone(),
            reservation: plan.spec.manner.reservation.unwrap_or(id),
            interactive: plan.spec.manner.interactive,
            amount: Amount::default(),
            since: placed.since,
            until: 0,
            units: Default::default(),
            slots: Default::default(),
            cpus: 0,
            gpus: 0,
            charged: Default::default(),
        });
        let (slot, name) = (placed.slot, placed.node.clone());
        hold.until = hold.until.max(end_of(placed.since, placed.time_limit));
        hold.units.insert(unit, slot.id);
        let (amount, _, units) = hold.slots.entry(slot.id).or_insert_with(|| {
            let amount = need_of(slot.cpus, slot.memory_bytes, &plan.part_of(placed.rank).wants);
            (Amount { gpus: slot.gpus.count_ones().into(), ..amount }, slot.gpus, 0)
        });
        *units += 1;
        if *units == 1 {
            let amount = amount.clone();
            hold.gpus |= slot.gpus;
            self.resize_hold(&name, id, &amount, 1);
        }
    }

    pub(super) fn vacate(&mut self, job: JobId, unit: UnitId, name: &str) {
        self.lost.remove(&(job, unit));
        self.doomed.remove(&(job, unit));
        let Some(hold) = self.nodes.get_mut(name).and_then(|node| node.holds.get_mut(&job)) else {
            return;
        };
        let Some(slot) = hold.units.remove(&unit) else { return };
        let Some((.., units)) = hold.slots.get_mut(&slot) else { return };
        *units -= 1;
        if *units == 0
            && let Some((amount, gpus, _)) = hold.slots.remove(&slot)
        {
            hold.gpus &= !gpus;
            self.resize_hold(name, job, &amount, -1);
        }
    }

    fn resize_hold(&mut self, name: &str, job: JobId, by: &Amount, sign: i64) {
        let Some(node) = self.nodes.get_mut(name) else { return };
        let Some(hold) = node.holds.get_mut(&job) else { return };
        let before = hold.amount.clone();
        hold.amount.add(by, sign);
        hold.cpus += sign * by.cpus;
        hold.amount.cpus = hold.cpus.max(i64::from(!hold.slots.is_empty()));
        node.used.add(&before, -1);
        node.used.add(&hold.amount, 1);
        node.interactive_cpus += if hold.interactive { hold.amount.cpus - before.cpus } else { 0 };
        self.charge(name, job);
        self.mark_change(name);
    }

    /// What is inside a reservation is paid for by that. A CPU that is shared costs half.
    fn charge(&mut self, name: &str, job: JobId) {
        let Some(node) = self.nodes.get_mut(name) else { return };
        let Some(hold) = node.holds.get_mut(&job) else { return };
        let lent = node
            .yielding
            .iter()
            .find(|(lender, _)| *lender == job)
            .map_or(0, |&(_, cpus)| cpus.into());
        let mut amount = hold.amount.clone();
        match node.claims.get(&hold.reservation) {
            // A job may have more than its own reservation, where that was free.
            Some(claim) if claim.of_job => {
                amount.merge(&claim.share, |has, share| (has - share).max(0))
            }
            Some(_) => amount = Amount::default(),
            None => {}
        }
        let due = (amount.clone(), 2 * amount.cpus - amount.cpus.min(lent));
        let account = self.accounts.at(&hold.owner, self.time);
        account.taken.add(&hold.charged.0, -1);
        account.taken.add(&due.0, 1);
        account.halves += due.1 - hold.charged.1;
        hold.charged = due;
        if hold.slots.is_empty() {
            node.holds.remove(&job);
        }
    }

    fn mark_change(&mut self, name: &str) {
        let Some(node) = self.nodes.get_mut(name) else { return };
        self.changes += 1;
        node.stamp = self.changes;
        node.soonest = node.holds.values().fold((Nanos::MAX, Nanos::MAX), |(end, oldest), hold| {
            match hold.until {
                Nanos::MAX => (end, oldest.min(hold.since)),
                until => (end.min(until), oldest),
            }
        });
        let is_crowded = node.shared_cpus() > 0 || !node.yielding.is_empty();
        if is_crowded != self.crowded.contains(name) {
            include(&mut self.crowded, name.into(), is_crowded);
        }
    }

    /// After a change to the node itself, or to what is promised of it.
    pub(super) fn review_node(&mut self, name: &str) {
        let Some(node) = self.nodes.get(name) else { return };
        for (&job, hold) in &node.holds {
            let live = self
                .arrivals
                .get(&job)
                .and_then(|arrival| self.jobs.get(arrival)?.plan.as_ref())
                .map(|plan| &plan.live);
            for (&unit, placed) in hold.units.keys().filter_map(|unit| live?.get_key_value(unit)) {
                include(&mut self.lost, (job, unit), node.has_lost(job, unit, placed));
            }
        }
        Vec::from_iter(node.holds.keys().copied())
            .into_iter()
            .for_each(|job| self.charge(name, job));
        self.mark_change(name);
    }
}
