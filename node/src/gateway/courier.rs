//! A post's thread that goes between the folders and the log: requests one way, records the other.

use std::time::Duration;

use xjob_schemas::{Body, Bytes, Driven, Message, Stream, placed_unit};
use xjob_store::Record;

use super::book::{Consignment, Stage, Unit};
use super::endings::{self, Case};
use super::folder::{Paper, TRAIL_BYTES};
use super::line::{Fault, Line, nonsense};
use super::post::{Patience, Post, Site, lone, refusal};
use super::talk::{Answer, Ask, Seen, Watch};
use crate::agent::is_about;
use crate::worker::wire::Key;

const CALLED_OFF: &str = "it was called off";
const IDLE: Duration = Duration::from_secs(3600);
/// So that the records of many units go to the log together.
const GATHER: Duration = Duration::from_millis(10);

pub(super) fn run(post: &Post) {
    let (mut changes, mut pause, mut patience, mut waits) =
        (0, Duration::ZERO, Patience::default(), false);
    while post.rest(&mut changes, pause) {
        announce(post);
        pause = match close_unsent(post).and_then(|()| go_round(post, &mut waits)) {
            Ok(is_needed) => {
                patience = Patience::default();
                if is_needed { GATHER } else { IDLE }
            }
            Err(fault) => {
                patience.fail(fault);
                patience.left()
            }
        };
    }
}

/// What the carrier says is newer than any poll.
fn standing(it: &Consignment, unit: &Unit) -> Driven {
    let id = it.ticket.as_ref().map(|ticket| ticket.id.clone());
    match unit.host().filter(|_| !matches!(it.stage, Stage::Gone(_))) {
        Some(host) => {
            Driven { id, detail: super::one_line(&format!("running on {host}")), report: None }
        }
        None => Driven { id, ..it.standing.clone() },
    }
}

/// Says how each unit stands, if that has changed.
fn announce(post: &Post) {
    post.site.append(post.each(|_, it| {
        let news: Vec<_> = it.units.iter().map(|(&id, unit)| (id, standing(it, unit))).collect();
        let mut records = Vec::new();
        for ((id, driven), unit) in news.into_iter().zip(it.units.values_mut()) {
            if !driven.detail.is_empty()
                && (&driven.id, &driven.detail) != (&unit.said.id, &unit.said.detail)
            {
                records.push(lone((it.job, id), Body::UnitDriven(driven.clone())));
                unit.said = driven;
            }
        }
        records
    }));
}

fn close(post: &Post, key: Key, unit: u32) -> Result<(), Fault> {
    post.site.amend(key, |it| _ = it.units.remove(&unit))?;
    post.stir();
    Ok(())
}

/// This needs no line.
fn close_unsent(post: &Post) -> Result<(), Fault> {
    let unsent = post.each(|key, it| {
        if it.stage == Stage::Waiting && it.units.values().any(|unit| unit.is_recalled) {
            it.stage = Stage::Refused(CALLED_OFF.into());
        }
        let Stage::Refused(cause) = &it.stage else { return Vec::new() };
        it.units.keys().map(|&unit| (key, unit, refusal(cause, cause == CALLED_OFF))).collect()
    });
    post.site.append(
        unsent.iter().map(|(key, unit, body)| lone((key.0, *unit), body.clone())).collect(),
    );
    unsent.into_iter().try_for_each(|(key, unit, _)| close(post, key, unit))
}

/// False if there is no folder to look after.
fn go_round(post: &Post, waits: &mut bool) -> Result<bool, Fault> {
    let is_there = |it: &Consignment| !matches!(it.stage, Stage::Waiting | Stage::Refused(_));
    let mut watched = post.each(|key, it| {
        let Some(folder) = it.folder.as_ref().filter(|_| is_there(it)) else { return Vec::new() };
        let verdict = if let Stage::Gone(status) = &it.stage { Some(status.clone()) } else { None };
        let watch = |(&unit, state): (_, &Unit)| {
            let watch =
                Watch { folder: folder.clone(), job: key.0, unit, seen: state.seen.clone() };
            (key, watch, verdict.clone(), !state.untold.is_empty())
        };
        it.units.iter().map(watch).collect()
    });
    if watched.is_empty() {
        return Ok(false);
    }
    let line = post.line()?;
    for (key, watch, ..) in watched.iter().filter(|(.., has_requests)| *has_requests) {
        match pass_requests(post, &line, *key, watch) {
            Err(Fault::Refused(cause)) => crate::warn(cause),
            passed => passed?,
        }
    }
    // An answer has room for only so much.
    let first = fastrand::usize(..watched.len());
    watched.rotate_left(first);
    let watches = watched.iter().map(|(_, watch, ..)| watch.clone()).collect();
    let is_patient = *waits && watched.iter().all(|(_, _, verdict, _)| verdict.is_none());
    let Answer::News { looked, news } = line.ask(Ask::Collect { watches, waits: is_patient })?
    else {
        return Err(nonsense());
    };
    *waits = news.is_empty();
    let (mut is_drained, mut records, mut seen) =
        (vec![true; looked.min(watched.len())], Vec::new(), Vec::new());
    for (index, now, page) in news {
        if now
            .trail
            .iter()
            .flat_map(|trail| &trail.host)
            .any(|host| host.chars().count() as u64 > TRAIL_BYTES)
        {
            return Err(nonsense());
        }
        *is_drained.get_mut(index).ok_or_else(nonsense)? = page.is_empty();
        let (key, Watch { job, unit, .. }, ..) = watched[index];
        let (page, ending) = sift(page, (job, unit));
        records.extend(page);
        seen.push((key, unit, now, ending));
    }
    post.site.append(records);
    seen.into_iter()
        .try_for_each(|(key, unit, now, ending)| note(&post.site, key, unit, now, ending))?;
    announce(post);
    for ((key, watch, verdict, _), _) in
        watched.into_iter().zip(is_drained).filter(|(_, is_drained)| *is_drained)
    {
        let unit = watch.unit;
        if endings::conclude(post, &line, Case { key, unit, folder: watch.folder, verdict })? {
            close(post, key, unit)?;
        }
    }
    Ok(true)
}

/// The account can make its envoy say anything, so only supervisors' words on this unit and its steps pass. Its last is kept back.
fn sift(mut page: Vec<Record>, unit: Key) -> (Vec<Record>, Option<Message>) {
    let mut ending = None;
    page.retain(|record| {
        let event =
            (record.subject.stream == Stream::Events).then(|| Message::decode(&record.payload));
        match event.and_then(Result::ok) {
            _ if placed_unit(record.subject.unit) != unit.1 => false,
            _ if !is_about(record, &[(unit.0, record.subject.unit)]) => false,
            _ if record.subject.unit != unit.1 => true,
            Some(last @ Message { body: Body::UnitEnded(_) | Body::UnitRefused { .. }, .. }) => {
                ending = Some(last);
                false
            }
            _ => true,
        }
    });
    (page, ending)
}

fn note(
    site: &Site,
    key: Key,
    unit: u32,
    seen: Seen,
    ending: Option<Message>,
) -> Result<(), Fault> {
    let begins = site.with(key, |it| {
        let Some(unit) = it.units.get_mut(&unit) else { return false };
        (unit.seen, unit.ending) = (seen, ending.or(unit.ending.take()));
        unit.host().is_some() && it.begun.is_none()
    });
    if begins == Some(true) {
        site.amend(key, |it| it.begun = Some(crate::now()))?;
    }
    Ok(())
}

fn pass_requests(post: &Post, line: &Line, key: Key, watch: &Watch) -> Result<(), Fault> {
    let Watch { folder, unit, .. } = watch;
    let untold = post
        .site
        .with(key, |it| it.units.get(unit).map(|unit| (unit.untold.clone(), unit.is_recalled)));
    let Some((untold, is_recalled)) = untold.flatten() else { return Ok(()) };
    if is_recalled && line.whether(Ask::Withdraw(Paper::Trail.of(folder, *unit)))? {
        post.site.append(vec![lone((key.0, *unit), refusal(CALLED_OFF, true))]);
        return close(post, key, *unit);
    }
    let bytes = untold.iter().flat_map(rmp_serde::to_vec_named).flatten().collect();
    line.ask(Ask::Append { path: Paper::Told.of(folder, *unit), bytes: Bytes(bytes) })?;
    let forget = |it: &mut Consignment| {
        it.units.get_mut(unit).map(|unit| drop(unit.untold.drain(..untold.len())))
    };
    post.site.amend(key, forget).map(drop)
}
