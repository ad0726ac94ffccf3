//! Looks jobs up: in this host's catalog, or in a server's, which shows each user only some.

use anyhow::{Context, Result, bail};
use serde_bytes::ByteBuf;
use xjob_aggregator::{JobState, SNAPSHOT_VERSION};
use xjob_client::Server;
use xjob_schemas::{JobId, PILOT_TAG};
use xjob_store::{Call, Position, Selection};

/// The most that a server gives at once.
pub const PAGE_JOBS: u32 = 500;

pub trait Index {
    /// The newest first, and a position that no state is older than.
    fn select(&self, selection: Selection) -> Result<(Vec<JobState>, Position)>;

    /// Inside a server, whose callers cannot read the directory for themselves.
    fn cluster_names(&self) -> Option<Vec<String>> {
        None
    }

    /// Likewise, those that the caller may see.
    fn reservations(&self) -> Option<Result<Vec<crate::ReservationView>>> {
        None
    }
}

pub(crate) fn decode(state: &[u8]) -> Result<JobState> {
    rmp_serde::from_slice(state).context("a snapshot is damaged")
}

pub fn tag_link(tag: &str) -> String {
    format!("tag {tag}")
}

pub(crate) fn after_link(job: JobId) -> String {
    format!("after {job}")
}

impl Index for Server {
    fn select(&self, mut selection: Selection) -> Result<(Vec<JobState>, Position)> {
        let (mut jobs, mut first) = (Vec::new(), None);
        loop {
            let (page, position): (Vec<ByteBuf>, _) =
                Call::Select(SNAPSHOT_VERSION, selection.clone()).send(self)?;
            jobs.extend(page.iter().map(|state| decode(state)).collect::<Result<Vec<_>>>()?);
            let position = *first.get_or_insert(position);
            if page.len() < PAGE_JOBS as usize || selection.limit.is_some() {
                return Ok((jobs, position));
            }
            selection.before = jobs.last().map(|job| (job.created, job.id));
        }
    }
}

/// Not a pilot, which xjob has submitted for its owner.
fn last(index: &dyn Index, mut selection: Selection) -> Result<Option<JobState>> {
    let is_pilot = |job: &JobState| job.spec.as_ref().is_some_and(|spec| spec.tags == [PILOT_TAG]);
    selection.limit = Some(1);
    loop {
        let (page, _) = index.select(selection.clone())?;
        let Some(oldest) = page.last() else { return Ok(None) };
        (selection.before, selection.limit) = (Some((oldest.created, oldest.id)), Some(PAGE_JOBS));
        if let Some(job) = page.into_iter().find(|job| !is_pilot(job)) {
            return Ok(Some(job));
        }
    }
}

/// `last`, an id, the newest job of a name, or a prefix of one id, tried in that order.
/// Of a `user`, `last` is their own, and their own job of a name comes before anyone else's.
pub(crate) fn find(index: &dyn Index, text: &str, user: Option<&str>) -> Result<Option<JobState>> {
    let newest = |selection| {
        anyhow::Ok(
            index
                .select(Selection { limit: Some(1), ..selection })?
                .0
                .pop()
                .filter(|job| job.spec.is_some()),
        )
    };
    let own = Selection { owner: user.map(String::from), ..Selection::default() };
    if text == "last" {
        return last(index, own);
    }
    let named = Selection { name: Some(text.into()), ..own };
    let tries = [
        text.parse().ok().map(|id| Selection { id: Some(id), ..Selection::default() }),
        Some(named.clone()),
        user.map(|_| Selection { owner: None, ..named }),
    ];
    for selection in tries.into_iter().flatten() {
        if let Some(job) = newest(selection)? {
            return Ok(Some(job));
        }
    }
    let by_prefix =
        Selection { id_prefix: Some(text.into()), limit: Some(2), ..Selection::default() };
    let mut found = if text.is_empty() { Vec::new() } else { index.select(by_prefix)?.0 };
    if let [first, second] = &found[..] {
        bail!("{text:?} is the start of several job ids, such as {} and {}", first.id, second.id);
    }
    Ok(found.pop())
}
