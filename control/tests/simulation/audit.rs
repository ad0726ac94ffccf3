//! What must hold after every event, and once all is quiet.

use std::collections::{BTreeMap, HashMap, HashSet};

use xjob_aggregator::{Gang, JobState, Plan, State};
use xjob_schemas::*;

use crate::actors::Log;

#[derive(Default)]
pub(crate) struct Audit {
    pub jobs: BTreeMap<JobId, JobState>,
    pub seen: usize,
    now: Nanos,
    cpus: HashMap<String, u32>,
    /// A decision has one meaning, whoever writes it and however often.
    decisions: HashMap<(JobId, u64), Message>,
    starts: HashSet<(JobId, UnitId)>,
    /// Since the job was last queued: how each rank's attempts have ended.
    outcomes: HashMap<(JobId, Rank), Vec<bool>>,
    /// With the number of the last decision on them.
    reservations: (u64, HashMap<JobId, Reservation>),
    /// How often each thing that the simulation is meant to provoke has happened.
    pub counts: BTreeMap<&'static str, u32>,
}

impl Audit {
    fn count(&mut self, what: &'static str) {
        *self.counts.entry(what).or_default() += 1;
    }

    pub(crate) fn started(&mut self, log: &Log, job: JobId, attempt: Attempt) {
        assert!(self.starts.insert((job, attempt.unit)), "{job} {attempt:?} starts twice");
        let own = || log.events.iter().filter(|message| message.job == job);
        let is_placed = |message: &&Message| matches!(&message.body, Body::UnitsPlaced(placement) if placement.prepare && placement.attempts.contains(&attempt));
        if let Some(placed) = own().find(is_placed) {
            let commits = own().filter(|message| {
                message.seq > placed.seq && message.body == Body::JobCommitted {}
            });
            assert!(commits.count() > 0, "{job} {attempt:?} starts before its gang is committed");
        }
    }

    pub(crate) fn hopeless(&self) -> Vec<JobId> {
        let is_stuck = |plan: &Plan| {
            !plan.is_over() && matches!(plan.obstacle, Some((Obstacle::Unsatisfiable, _)))
        };
        self.jobs
            .values()
            .filter(|job| job.plan.as_ref().is_some_and(is_stuck))
            .map(|job| job.id)
            .collect()
    }

    /// No CPU is promised to two at one time.
    fn take_reservation(&mut self, decided: &ReservationDecided) {
        let all = &mut self.reservations.1;
        all.remove(&decided.reservation);
        all.extend(decided.state.clone().map(|state| (decided.reservation, state)));
        for (name, time) in all
            .values()
            .flat_map(|one| one.shares.iter().map(|(name, _)| (name, one.from.max(self.now))))
        {
            let on = all
                .values()
                .filter(|other| other.from <= time && other.until.is_none_or(|until| until > time));
            let shares = on.flat_map(|other| &other.shares).filter(|(other, _)| other == name);
            assert!(
                shares.map(|(_, share)| share.cpus).sum::<i64>() <= self.cpus[name].into(),
                "{all:#?}"
            );
        }
        self.count("reservation");
    }

    pub(crate) fn take(&mut self, message: &Message) {
        self.seen += 1;
        if message.writer == MANAGER
            && let Some(before) = self.decisions.insert((message.job, message.seq), message.clone())
        {
            assert_eq!(before, *message);
            self.count("repeated decision");
        }
        match &message.body {
            Body::NodeJoined(node) => _ = self.cpus.insert(node.name.clone(), node.cpus),
            Body::NodeSilent {} => self.count("silent node"),
            Body::UnitLost(_) => self.count("lost unit"),
            Body::JobCommitted {} => self.count("commit"),
            Body::JobRecalled { .. } => self.count("recall"),
            Body::UnitEvicted { .. } => self.count("eviction"),
            Body::CpusLent { .. } => self.count("shared CPU"),
            Body::ReservationDecided(decided) if message.seq > self.reservations.0 => {
                (self.reservations.0, self.now) = (message.seq, self.now.max(message.time));
                decided.refusal.is_none().then(|| self.take_reservation(decided));
            }
            _ => {}
        }
        if message.is_of_cluster() {
            return;
        }
        let job = self.jobs.entry(message.job).or_insert_with(|| JobState::new(message.job));
        let (before, old) = (job.status(0), job.plan.clone());
        let is_new = job.apply(message, 0);
        let (after, Some(old), Some(plan)) = (job.status(0), old, job.plan.clone()) else { return };
        if plan.queued != old.queued {
            assert!(before.has_ended(), "a job that had not ended is rerun");
            self.outcomes
                .retain(|(job, rank), _| *job != message.job || !plan.pending.contains(*rank));
            return self.count("rerun");
        }
        assert!(
            !before.has_ended() || after == before,
            "{before:?} became {after:?} at {message:?}"
        );
        if let Some(placed) =
            old.live.get(&message.unit).filter(|_| !plan.live.contains_key(&message.unit))
        {
            let outcome = match &message.body {
                _ if matches!(
                    old.gang,
                    Some(Gang::Preparing { .. } | Gang::Breaking { committed: false, .. })
                ) =>
                {
                    None
                }
                Body::UnitEnded(end) if end.cancelled && placed.leaving.is_some() => None,
                Body::UnitEnded(end) => Some(end.exit == Some(Exit::Code(0)) && !end.cancelled),
                Body::UnitRefused { .. } => None,
                _ => Some(false),
            };
            self.outcomes.entry((message.job, placed.rank)).or_default().extend(outcome);
        }
        if let (Body::UnitsPlaced(placement), true) = (&message.body, is_new) {
            for Attempt { unit, rank, .. } in &placement.attempts {
                // A gang that is tried again is so whole.
                if plan.is_bound() && self.outcomes.remove(&(message.job, *rank)).is_some() {
                    assert!(placement.prepare);
                }
                let outcomes =
                    self.outcomes.get(&(message.job, *rank)).cloned().unwrap_or_default();
                assert!(*unit >= old.next_unit && old.pending.contains(*rank), "{message:?}");
                assert!(!outcomes.contains(&true), "a rank that is done runs again");
                assert!(outcomes.len() as u32 <= plan.spec.main.demand.retries, "too many tries");
                outcomes.iter().for_each(|_| self.count("retry"));
            }
            assert!(old.released && !old.cancelled && !old.suspended && !old.held);
            let slots: HashSet<_> = plan.live.values().map(|placed| placed.slot.id).collect();
            assert!(slots.len() as u32 <= plan.spec.concurrency.unwrap_or(u32::MAX));
            let main = plan.live.values().filter(|placed| placed.rank < plan.spec.main.count);
            let nodes: HashSet<_> = main.clone().map(|placed| &placed.node).collect();
            assert!(!plan.spec.main.one_per_node || nodes.len() == main.count());
            self.check_room(&placement.node);
        }
        if let (Body::JobReleased { failure: None }, true) = (&message.body, is_new) {
            for After { job, when } in &plan.spec.after {
                let other = &self.jobs[job];
                let state = other.status(0).state;
                let is_met = other.status(0).has_ended()
                    && (*when == When::Any || (*when == When::Success) == (state == State::Done));
                // The same round may have granted a rerun of the other.
                assert!(is_met || other.plan.as_ref().unwrap().queued == message.time);
            }
            self.count("release");
        }
    }

    fn check_room(&self, node: &str) {
        let live = self.jobs.values().flat_map(|job| {
            job.plan.iter().flat_map(|plan| plan.live.values()).map(|placed| (job.id, placed))
        });
        let slots: HashMap<_, _> = live
            .filter(|(_, placed)| placed.node == node)
            .map(|(job, placed)| ((job, placed.slot.id), placed.slot))
            .collect();
        for interactive in [false, true] {
            let of_kind = slots.values().filter(|slot| slot.interactive == interactive);
            assert!(of_kind.map(|slot| slot.cpus).sum::<u32>() <= self.cpus[node]);
        }
        let gpus = slots
            .values()
            .try_fold(0, |taken, slot| (taken & slot.gpus == 0).then_some(taken | slot.gpus));
        assert!(gpus.is_some_and(|taken| taken < 4), "{slots:?}");
        assert!(slots.values().filter_map(|slot| slot.memory_bytes).sum::<i64>() <= 100);
    }

    pub(crate) fn is_settled(&self) -> bool {
        self.jobs
            .values()
            .all(|job| job.status(0).has_ended() && job.plan.as_ref().unwrap().asks.is_empty())
    }

    pub(crate) fn close(&self) {
        for job in self.jobs.values() {
            let succeeded = |rank| {
                self.outcomes.get(&(job.id, rank)).is_some_and(|outcomes| outcomes.contains(&true))
            };
            let (plan, state) = (job.plan.as_ref().unwrap(), job.status(0).state);
            assert!(
                state == State::Cancelled
                    || (state == State::Done) == (0..plan.ranks()).all(succeeded),
                "{job:#?}"
            );
            assert_eq!(job.missing_events(), 0);
        }
    }
}
