//! Gives the waiting jobs their turns: by priority, then by their owners' recent use, then as they came.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap};
use std::ops::Bound::{Excluded, Unbounded};

use xjob_schemas::{Body, Obstacle};

use crate::Cluster;
use crate::caps::caps_amounts;
use crate::cluster::{Line, Note, Turn};
use crate::place::{Outcome, Placer};
use crate::round::Round;

/// A CPU that a user has now counts as if it had been used for this many seconds already.
const HEAD_START_S: f64 = 600.0;
/// So many jobs are told in one round why they wait. An urgent decision then never queues behind many.
const NOTES: usize = 100;

struct User<'a> {
    name: &'a str,
    lines: Vec<(&'a u64, &'a Line)>,
    /// Nothing sets their jobs apart from like ones of other such users.
    is_plain: bool,
    /// The first job that has not had its turn, of each line that is not blocked.
    heads: BinaryHeap<Reverse<(Turn, usize)>>,
    /// The negation of the highest priority that counts.
    ceiling: i32,
    used: f64,
}

impl User<'_> {
    fn place_in_order(&self, index: usize) -> Option<Reverse<(i32, u64, u64, usize)>> {
        let &Reverse(((priority, arrival), _)) = self.heads.peek()?;
        Some(Reverse((priority.max(self.ceiling), self.used as u64, arrival, index)))
    }
}

pub(crate) fn take(placer: &mut Placer, round: &mut Round) {
    let (cluster, now) = (placer.floor.cluster, placer.floor.now);
    let mut users = Vec::new();
    for (name, lines) in &cluster.queue.lines {
        let (lines, account) = (Vec::from_iter(lines), cluster.accounts.users.get(name));
        let heads = lines
            .iter()
            .enumerate()
            .filter_map(|(index, (_, line))| Some(Reverse((*line.turns.first()?, index))))
            .collect();
        let used = account
            .map_or(0.0, |account| account.recent_use(now) + account.charged_cpus() * HEAD_START_S);
        let limits = cluster.accounts.limits_of(name);
        let ceiling = limits.priority.map_or(i32::MIN, i32::saturating_neg);
        let is_plain = placer.floor.tastes.policies.stamp() == 0
            && placer.floor.accounts_of(name).is_none()
            && !placer.floor.has_outposts
            && limits == cluster.accounts.defaults
            && !caps_amounts(&limits)
            && (limits.jobs, limits.time) == (None, None);
        users.push(User { name, is_plain, lines, heads, ceiling, used });
    }
    let mut order: BinaryHeap<_> =
        users.iter().enumerate().filter_map(|(index, user)| user.place_in_order(index)).collect();
    let (mut notes, mut blocked) = (NOTES, HashMap::<u64, Note>::new());
    while let Some(Reverse((.., index))) = order.pop().filter(|_| !round.is_full()) {
        let user = &mut users[index];
        let Some(Reverse((turn, number))) = user.heads.pop() else { continue };
        let (&key, line) = user.lines[number];
        let is_common = user.is_plain && !line.is_personal;
        if let Some(note) = blocked.get(&key).filter(|_| is_common) {
            tell(cluster, line, turn, note, &mut notes, round);
        } else if let Some((job, plan)) = cluster.plan(turn.1) {
            let before = placer.taken_by(user.name).cpus;
            match placer.place(job, plan, round) {
                Outcome::Settled => {
                    let next = line.turns.range((Excluded(turn), Unbounded)).next();
                    user.heads.extend(next.map(|&next| Reverse((next, number))));
                }
                Outcome::Blocked(obstacle, detail) => {
                    let note = Some((obstacle, detail));
                    tell(cluster, line, turn, &note, &mut notes, round);
                    blocked.extend(is_common.then_some((key, note)));
                }
                Outcome::Undecided => {}
            }
            user.used += (placer.taken_by(user.name).cpus - before) as f64 * HEAD_START_S;
        }
        order.extend(user.place_in_order(index));
    }
}

/// Those of the line from that turn on.
fn tell(
    cluster: &Cluster,
    line: &Line,
    from: Turn,
    note: &Note,
    left: &mut usize,
    round: &mut Round,
) {
    // These two alternate with every start, for all jobs in the queue.
    let is_turn =
        |note: &Note| matches!(note, Some((Obstacle::Resources | Obstacle::StartRate, _)));
    let Some((obstacle, detail)) = note.as_ref().filter(|_| *left > 0) else { return };
    let misinformed =
        line.notes.iter().filter(|(old, _)| !(is_turn(old) && is_turn(note)) && *old != note);
    for &turn in misinformed.flat_map(|(_, turns)| turns.range(from..)).take(*left) {
        if round.is_crammed() {
            return;
        }
        *left -= 1;
        if let Some((job, _)) =
            cluster.plan(turn.1).filter(|(job, _)| turn == from || !round.is_about(job.id))
        {
            round.about(job, 0, Body::JobWaiting { obstacle: *obstacle, detail: detail.clone() });
        }
    }
}
