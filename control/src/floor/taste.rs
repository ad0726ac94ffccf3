//! How well a job likes each node, by its expressions, its input files and the administrators' policies.
//!
//! Scores are kept from round to round, until the node changes.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};

use xjob_expr::Ad;
use xjob_expr::classad::Expression;
use xjob_schemas::{Wants, file_key};

use super::Room;
use crate::ad::JobAd;
use crate::policy::Policies;

/// In all tastes together.
const MOST_SCORES: usize = 2_000_000;

/// Lower is better: by rank, by the bytes of input that it holds, and by policy.
pub(crate) type Score = [u64; 3];

/// Of a node and of its report.
pub(crate) type Stamps = (u64, u64);

#[derive(Clone, Copy)]
pub(crate) struct Taste<'a> {
    pub wants: &'a Wants,
    /// Of its service level.
    pub condition: Option<&'a str>,
    pub job: JobAd<'a>,
}

#[derive(Default)]
pub(crate) struct Tastes {
    pub policies: Policies,
    memos: BTreeMap<u64, Memo>,
    rounds: u64,
}

struct Memo {
    /// One that cannot be read is `None`, and no node meets it.
    musts: Vec<Option<Expression>>,
    rank: Option<Expression>,
    inputs: Vec<u64>,
    /// By room.
    scores: Vec<Option<(Stamps, Option<Score>)>>,
    used: u64,
}

/// So that a higher number gives a lower key.
fn descending(number: f64) -> u64 {
    let bits = if number.is_nan() { 0.0 } else { number + 0.0 }.to_bits();
    if bits >> 63 == 0 { !bits & (u64::MAX >> 1) } else { bits }
}

impl Taste<'_> {
    fn texts(&self) -> [Option<&str>; 3] {
        [self.wants.require.as_deref(), self.condition, self.wants.rank.as_deref()]
    }
}

impl Tastes {
    /// The same for all that score alike. `None` if it likes every node the same.
    pub(crate) fn key(&self, taste: &Taste) -> Option<u64> {
        let (policy, mut hasher) = (self.policies.stamp(), DefaultHasher::new());
        if policy == 0 && taste.texts() == [None; 3] && taste.wants.inputs.is_empty() {
            return None;
        }
        (policy, taste.texts(), &taste.wants.inputs).hash(&mut hasher);
        let text = taste.texts().into_iter().flatten().collect::<String>().to_ascii_lowercase();
        for name in JobAd::NAMES.into_iter().filter(|name| policy != 0 || text.contains(name)) {
            format!("{:?}", taste.job.get(name)).hash(&mut hasher);
        }
        Some(hasher.finish())
    }

    /// The score as it was last worked out, and whether that still holds.
    pub(super) fn recall(
        &mut self,
        key: u64,
        index: usize,
        room: &Room,
    ) -> Option<(Option<Score>, bool)> {
        let memo = self.memos.get_mut(&key)?;
        memo.used = self.rounds;
        let (stamps, score) = (*memo.scores.get(index)?)?;
        Some((score, room.fresh.is_empty() && stamps == stamps_of(room)))
    }

    /// `None` if the node is ruled out.
    pub(super) fn work_out(
        &mut self,
        (key, taste): (u64, &Taste),
        index: usize,
        room: &Room,
        steps: &mut u64,
    ) -> Option<Score> {
        let memo = self.memos.entry(key).or_insert_with(|| {
            let [require, condition, rank] = taste.texts();
            *steps += taste.texts().into_iter().flatten().map(str::len).sum::<usize>() as u64 * 10;
            Memo {
                musts: [require, condition]
                    .into_iter()
                    .flatten()
                    .map(|text| text.parse().ok())
                    .collect(),
                rank: rank.and_then(|text| text.parse().ok()),
                inputs: taste.wants.inputs.iter().map(|path| file_key(path)).collect(),
                scores: Vec::new(),
                used: self.rounds,
            }
        });
        let (job, node) = (&taste.job, &room.ad());
        let meets = |must: &Option<Expression>| {
            must.as_ref().is_some_and(|must| must.evaluate(job, node, steps).is_true())
        };
        let policy =
            memo.musts.iter().all(meets).then(|| self.policies.score(job, node, steps)).flatten();
        let score = policy.map(|policy| {
            let rank = memo.rank.as_ref().and_then(|rank| rank.evaluate(job, node, steps).number());
            let size = |&key: &u64| Some(room.heard?.files.size_of(key)?.saturating_add(1));
            let held = memo.inputs.iter().filter_map(size).fold(0, u64::saturating_add);
            [descending(rank.unwrap_or(0.0)), !held, descending(policy)]
        });
        if room.fresh.is_empty() {
            *steps += (memo.inputs.len() + (index + 1).saturating_sub(memo.scores.len())) as u64;
            memo.scores.resize(memo.scores.len().max(index + 1), None);
            memo.scores[index] = Some((stamps_of(room), score));
        }
        score
    }

    /// Forgets the tastes that were needed longest ago.
    pub(crate) fn end_round(&mut self) {
        self.rounds += 1;
        let size = |memo: &Memo| memo.scores.len() + 1000;
        let mut held: usize = self.memos.values().map(size).sum();
        if held > MOST_SCORES {
            let mut oldest: Vec<_> =
                self.memos.iter().map(|(&key, memo)| (memo.used, key)).collect();
            oldest.sort_unstable();
            for (_, key) in oldest {
                held -= if held > MOST_SCORES {
                    self.memos.remove(&key).as_ref().map_or(0, size)
                } else {
                    0
                };
            }
        }
    }

    pub(crate) fn forget(&mut self) {
        self.memos.clear();
    }
}

pub(crate) fn stamps_of(room: &Room) -> Stamps {
    (room.node.stamp, room.heard.map_or(0, |heard| heard.stamp))
}

#[cfg(test)]
mod tests {
    #[test]
    fn higher_numbers_come_first() {
        let keys =
            [f64::INFINITY, 2.0, 0.5, 0.0, -0.5, -2.0, f64::NEG_INFINITY].map(super::descending);
        assert!(keys.is_sorted_by(|a, b| a < b));
        assert_eq!([-0.0, f64::NAN].map(super::descending), [keys[3]; 2]);
    }
}
