//! Gives the waiting jobs their turns: by priority, then by their owners' recent use, then as they came.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::Bound::{Excluded, Unbounded};

use xjob_schemas::{Body, Obstacle};

use crate::Cluster;
use crate::cluster::{Line, Note, Turn};
use crate::place::{Outcome, Placer};
use crate::round::Round;

/// A CPU that a user has now counts as if it had been used for this many seconds already.
const HEAD_START_S: f64 = 600.0;
/// So many jobs are told in one round why they wait. An urgent decision then never queues behind many.
const NOTES: usize = 100;

struct User<'a> {
    name: &'a str,
    lines: Vec<&'a Line>,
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
        let (lines, account) = (Vec::from_iter(lines.values()), cluster.accounts.users.get(name));
        let heads = lines
            .iter()
            .enumerate()
            .filter_map(|(index, line)| Some(Reverse((*line.turns.first()?, index))))
            .collect();
        let used = account
            .map_or(0.0, |account| account.recent_use(now) + account.charged_cpus() * HEAD_START_S);
        let ceiling =
            cluster.accounts.limits_of(name).priority.map_or(i32::MIN, i32::saturating_neg);
        users.push(User { name, lines, heads, ceiling, used });
    }
    let mut order: BinaryHeap<_> =
        users.iter().enumerate().filter_map(|(index, user)| user.place_in_order(index)).collect();
    let mut notes = NOTES;
    while let Some(Reverse((.., index))) = order.pop().filter(|_| !round.is_full()) {
        let user = &mut users[index];
        let Some(Reverse((turn, number))) = user.heads.pop() else { continue };
        let (line, before) = (user.lines[number], placer.taken_by(user.name).cpus);
        let Some((job, plan)) = cluster.plan(turn.1) else { continue };
        match placer.place(job, plan, round) {
            Outcome::Settled => {
                let next = line.turns.range((Excluded(turn), Unbounded)).next();
                user.heads.extend(next.map(|&next| Reverse((next, number))));
            }
            Outcome::Blocked(obstacle, detail) => {
                tell(cluster, line, turn, Some((obstacle, detail)), &mut notes, round)
            }
            Outcome::Undecided => {}
        }
        user.used += (placer.taken_by(user.name).cpus - before) as f64 * HEAD_START_S;
        order.extend(user.place_in_order(index));
    }
}

/// Those of the line from that turn on.
fn tell(
    cluster: &Cluster,
    line: &Line,
    from: Turn,
    note: Note,
    left: &mut usize,
    round: &mut Round,
) {
    // These two alternate with every start, for all jobs in the queue.
    let is_turn =
        |note: &Note| matches!(note, Some((Obstacle::Resources | Obstacle::StartRate, _)));
    let Some((obstacle, detail)) = &note else { return };
    let misinformed =
        line.notes.iter().filter(|(old, _)| **old != note && !(is_turn(old) && is_turn(&note)));
    for &turn in misinformed.flat_map(|(_, turns)| turns.range(from..)).take(*left) {
        *left -= 1;
        if let Some((job, _)) =
            cluster.plan(turn.1).filter(|(job, _)| turn == from || !round.is_about(job.id))
        {
            round.about(job, 0, Body::JobWaiting { obstacle: *obstacle, detail: detail.clone() });
        }
    }
}
