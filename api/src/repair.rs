//! Saves what can be read of this host's damaged files, and finds out what that has cost each job.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::Result;
use serde::Serialize;
use xjob_aggregator::{JobState, Reason};
use xjob_node::{now, recover, replay};
use xjob_schemas::{Ask, Body, Filter, JobId, Stream, Topic};
use xjob_store::{Embedded, Error, Location, Log, Position, Salvage, check_database};

use crate::Catalog;
use crate::losses::Losses;
use crate::sweep::announce;

#[derive(Default, Serialize)]
pub struct Repairs {
    pub files: Vec<Repaired>,
    /// Indexes, which are made anew from the log.
    pub removed: Vec<PathBuf>,
    /// Environments, commands or slices of staged files that were damaged, and are removed.
    pub lost_blobs: Vec<PathBuf>,
    /// The jobs that lack something.
    pub jobs: Vec<Loss>,
    /// Submitted jobs that read as unfinished. They may have run, so they are held.
    pub held: Vec<JobId>,
}

#[derive(Serialize)]
pub struct Repaired {
    pub path: PathBuf,
    /// Of the file as it was.
    pub copy: PathBuf,
    pub saved_messages: u64,
}

#[derive(Serialize)]
pub struct Loss {
    pub id: JobId,
    pub name: Option<String>,
    /// Its first event is lost, so no command finds it.
    pub gone: bool,
    /// A lower bound.
    pub lost_messages: u64,
}

fn is_damage(checked: xjob_store::Result<()>) -> Result<bool> {
    match checked {
        Err(Error::Damaged { .. }) => Ok(true),
        other => Ok(other.map(|()| false)?),
    }
}

/// Those that xjob can make anew.
fn indexes(location: &Location) -> impl Iterator<Item = PathBuf> + use<> {
    let is_index = |name: &str| {
        name.ends_with(".db") && ["snapshots-", "intake-"].iter().any(|it| name.starts_with(it))
    };
    let files = std::fs::read_dir(location.companions()).into_iter().flatten().flatten();
    files
        .filter(move |file| file.file_name().to_str().is_some_and(is_index))
        .map(|file| file.path())
}

fn remove_database(path: &Path) -> std::io::Result<()> {
    ["db-wal", "db-shm"]
        .iter()
        .for_each(|part| _ = std::fs::remove_file(path.with_extension(part)));
    std::fs::remove_file(path)
}

/// The messages of its units' samples and output that are missing or cannot be read.
fn gaps(log: &dyn Log, job: &JobState) -> Result<u64> {
    let mut lost = 0;
    for (&id, unit) in job.units.iter().filter(|(_, unit)| !unit.trimmed) {
        let report = unit.ending.as_ref().map(|ending| ending.report.clone()).unwrap_or_default();
        let output = Filter::unit(Stream::Output, job.id, id).about(Topic::Unit);
        let samples = Filter::unit(Stream::Samples, job.id, id);
        for (filter, last) in
            [(samples, report.last_samples), (output, report.last_output.unwrap_or(0))]
        {
            let mut losses = Losses::default();
            for entry in log.replay(filter, Position::START)? {
                losses.admit(&entry?.payload);
            }
            lost += losses.count([(unit.writer, last)]);
        }
    }
    Ok(lost)
}

pub fn repair(location: &Location) -> Result<Repairs> {
    let (mut repairs, mut salvages) = (Repairs::default(), Vec::new());
    for index in indexes(location) {
        if is_damage(check_database(&index))? {
            remove_database(&index)?;
            repairs.removed.push(index);
        }
    }
    // By id: its name, and how many events it had. Only the old index knows of jobs that have left no trace.
    let mut suspects = BTreeMap::new();
    let mut suspect = |job: JobState| {
        suspects.entry(job.id).or_insert((job.spec.map(|spec| spec.name), job.events));
        Ok(())
    };
    let was_damaged = location.is_embedded() && is_damage(Embedded::check(&location.companions()))?;
    if was_damaged {
        Catalog::open(location)?.each(&mut suspect)?;
        salvages.push(Embedded::repair(&location.companions())?);
    }
    if location.is_embedded() {
        repairs.lost_blobs = Embedded::remove_damaged_blobs(&location.companions())?;
    }
    let (spools, mut spooled) = (location.spools(), Vec::new());
    for name in spools.abandoned() {
        if let Some(salvage) = spools.repair(name)? {
            suspect(JobState::new(name.job))?;
            spooled.push(name.job);
            salvages.push(salvage);
        }
    }
    if salvages.is_empty() {
        return Ok(repairs);
    }
    let repaired =
        |Salvage { path, copy, messages }| Repaired { path, copy, saved_messages: messages };
    repairs.files = salvages.into_iter().map(repaired).collect();
    let log = &*location.open()?;
    recover(&spools, log)?;
    if was_damaged {
        Catalog::anew(location, log)?.each(&mut suspect)?;
    }
    for (id, (name, events)) in suspects {
        let job = replay::job(log, id)?;
        // The loss of a spool's last messages leaves no gap.
        let lacks_end = spooled.contains(&id) && job.status(now()).reason == Some(Reason::Lost);
        let lost_events = events.saturating_sub(job.events).max(job.missing_events());
        let lost_messages = (lost_events + gaps(log, &job)?).max(lacks_end.into());
        if job.plan.is_some() && !job.status(now()).has_ended() {
            announce(log, id, Body::JobAsked { id: fastrand::u64(1..), ask: Ask::Hold {} })?;
            repairs.held.push(id);
        }
        if lost_messages > 0 {
            let (gone, name) = (job.spec.is_none(), name.or(job.spec.map(|spec| spec.name)));
            repairs.jobs.push(Loss { id, name, gone, lost_messages });
        }
    }
    Ok(repairs)
}
