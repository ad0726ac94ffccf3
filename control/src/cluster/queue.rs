//! The jobs that wait for nodes, in lines of those that a manager cannot tell apart.
//!
//! If the first of a line does not fit, none does. So a round's work grows with the number of lines,
//! and not with the number of jobs.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::hash::{DefaultHasher, Hash, Hasher};

use serde::{Deserialize, Serialize};
use xjob_aggregator::{Gang, JobState, Plan};
use xjob_schemas::Obstacle;

use super::Arrival;

/// The negated priority, and then the arrival.
pub(crate) type Turn = (i32, Arrival);
/// What a job's events say that it waits for.
pub(crate) type Note = Option<(Obstacle, String)>;

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Queue {
    /// By owner.
    pub lines: BTreeMap<String, BTreeMap<u64, Line>>,
    places: HashMap<Arrival, (u64, i32)>,
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Line {
    pub turns: BTreeSet<Turn>,
    /// Its expressions may read who its owner is, so it need not fare as another's line of the same key does.
    pub is_personal: bool,
    /// The same jobs by their notes.
    pub notes: BTreeMap<Note, BTreeSet<Turn>>,
}

/// An interactive job never waits, so it is in no line.
pub(crate) fn waits_for_nodes(plan: &Plan) -> bool {
    !plan.pending.is_empty()
        && plan.released
        && !(plan.suspended || plan.held || plan.spec.manner.interactive)
        && matches!(plan.gang, None | Some(Gang::Running))
}

fn line_of(job: &JobState, plan: &Plan) -> u64 {
    let (mut hasher, manner) = (DefaultHasher::new(), &plan.spec.manner);
    if plan.spec.array.is_some() || plan.next_unit > 0 {
        job.id.hash(&mut hasher);
        return hasher.finish();
    }
    for (_, part) in plan.parts() {
        (part.count, part.one_per_node, part.per_node, part.demand, &part.wants).hash(&mut hasher);
    }
    (manner.reservation, manner.level.as_ref().map(|level| &level.condition)).hash(&mut hasher);
    hasher.finish()
}

impl Queue {
    pub(super) fn update(&mut self, arrival: Arrival, job: &JobState, plan: &Plan) {
        let owner = &plan.spec.owner;
        if let Some((key, priority)) = self.places.remove(&arrival)
            && let Some(lines) = self.lines.get_mut(owner)
            && let Some(line) = lines.get_mut(&key)
        {
            line.turns.remove(&(priority, arrival));
            line.notes.retain(|_, turns| !(turns.remove(&(priority, arrival)) && turns.is_empty()));
            if line.turns.is_empty() && lines.remove(&key).is_some() && lines.is_empty() {
                self.lines.remove(owner);
            }
        }
        if waits_for_nodes(plan) {
            let (key, priority) = (line_of(job, plan), plan.spec.manner.priority.saturating_neg());
            let line = self.lines.entry(owner.clone()).or_default().entry(key).or_default();
            if line.turns.is_empty() {
                let musts = plan
                    .parts()
                    .flat_map(|(_, part)| &part.wants.require)
                    .chain(plan.spec.manner.level.iter().map(|level| &level.condition));
                line.is_personal = plan.spec.manner.reservation.is_some()
                    || musts.into_iter().any(|text| text.to_ascii_lowercase().contains("owner"));
            }
            line.turns.insert((priority, arrival));
            line.notes.entry(plan.obstacle.clone()).or_default().insert((priority, arrival));
            self.places.insert(arrival, (key, priority));
        }
    }

    /// Whether any waits for something that may come about by itself.
    pub(super) fn can_move(&self) -> bool {
        let mut notes =
            self.lines.values().flat_map(BTreeMap::values).flat_map(|line| line.notes.keys());
        notes.any(|note| !matches!(note, Some((Obstacle::Unsatisfiable | Obstacle::Limit, _))))
    }
}
