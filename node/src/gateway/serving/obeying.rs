//! What a gateway does about each order.

use std::collections::BTreeSet;

use anyhow::Result;
use xjob_schemas::{Body, Nanos, Request, SECOND, UnitId, placed_unit};

use super::Gateway;
use crate::agent::orders::{Batch, Order};
use crate::agent::request;
use crate::gateway::book::{Consignment, Stage};
use crate::gateway::lock;
use crate::gateway::post::{lone, refusal};
use crate::worker::wire::Key;

/// Managers wait twice as long for a gang to be prepared.
const PREPARING: Nanos = 15 * SECOND;

impl Gateway {
    /// The files have all of a batch before anything comes of it.
    pub(super) fn take_orders(&mut self, Batch { cursor, through, orders }: Batch) -> Result<()> {
        let removed = self.removal();
        let refused = orders.iter().filter_map(|order| match order {
            Order::Unstartable(key, cause) => Some(lone(*key, refusal(cause, false))),
            Order::Start(start) if self.is_removed => {
                Some(lone((start.job, start.attempt.unit), refusal(&removed, false)))
            }
            _ => None,
        });
        self.site.append(refused.collect());
        let (mut all, mut changed, mut is_forfeit) =
            (lock(&self.site.consignments), BTreeSet::new(), false);
        for order in orders {
            let (job, unit, id, request) = match order {
                Order::Start(start) if !self.is_removed => {
                    let key = Consignment::key_of(&start);
                    all.entry(key).or_insert_with(|| Consignment::new(&start)).add(start);
                    changed.insert(key);
                    continue;
                }
                Order::Start(_) | Order::Unstartable(..) | Order::Yield(_) => continue,
                Order::Job(job, verb) => (Some(job), None, None, request(verb)),
                Order::Request((job, unit), id, request) => {
                    (Some(job), Some(unit), Some(id), request)
                }
                Order::Forfeit => {
                    is_forfeit = true;
                    (None, None, None, Request::Cancel {})
                }
            };
            for (&key, it) in all.iter_mut().filter(|(key, _)| job.is_none_or(|job| job == key.0)) {
                let is_meant = |own: UnitId| unit.is_none_or(|unit| placed_unit(unit) == own);
                for (&own, state) in it.units.iter_mut().filter(|(own, _)| is_meant(**own)) {
                    state.tell(unit.unwrap_or(own), id, request.clone());
                    changed.insert(key);
                }
            }
        }
        changed.iter().try_for_each(|key| self.site.shelf.save(*key, &all[key]))?;
        (self.book.cursor, self.book.through) = (cursor, through);
        self.site.shelf.save_book(&self.book)?;
        let is_stirred = |account: &_| changed.iter().any(|key| all[key].account == *account);
        let stirred: Vec<_> =
            self.posts.iter().filter(|(post, _)| is_stirred(&post.account)).collect();
        drop(all);
        stirred.into_iter().for_each(|(post, _)| post.stir());
        if is_forfeit {
            self.join();
        }
        Ok(())
    }

    fn removal(&self) -> String {
        format!("the cluster {} has been removed", self.site.name)
    }

    pub(super) fn give_up_unsent(&self) {
        for (post, _) in &self.posts {
            let refuse = |_, it: &mut Consignment| {
                (it.stage == Stage::Waiting).then(|| it.stage = Stage::Refused(self.removal()))
            };
            if !post.each(refuse).is_empty() {
                post.stir();
            }
        }
    }

    /// A gang is prepared once the batch system has taken it, so that one which is refused can go
    /// elsewhere; or after a while in any case, so that it waits out an outage.
    pub(super) fn say_prepared(&self) -> Result<()> {
        let is_due = |it: &Consignment| match (it.unprepared, &it.stage) {
            (None, _) | (_, Stage::Refused(_)) => false,
            (Some(since), stage) => {
                it.is_whole() && (*stage == Stage::Sent || crate::now() - since > PREPARING)
            }
        };
        let due: Vec<(Key, Vec<_>)> = lock(&self.site.consignments)
            .iter()
            .filter(|(_, it)| is_due(it))
            .map(|(&key, it)| {
                (
                    key,
                    it.units
                        .keys()
                        .map(|&unit| lone((key.0, unit), Body::UnitPrepared {}))
                        .collect(),
                )
            })
            .collect();
        for (key, records) in due {
            self.site.append(records);
            self.site.amend(key, |it| it.unprepared = None)?;
        }
        Ok(())
    }
}
