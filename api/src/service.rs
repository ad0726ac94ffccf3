//! Answers questions about jobs from the log.

use std::borrow::Cow;
use std::collections::HashSet;
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;

use anyhow::Result;
use xjob_aggregator::{JobState, Reason};
use xjob_control::Replica;
use xjob_exporters::{Format, Table};
use xjob_node::local::{Role, summon};
use xjob_node::{HEARTBEAT, now, recover, replay, warn};
use xjob_schemas::{Filter, JobId, Message, Nanos, Stream};
use xjob_store::{Error, Location, Log, Position, Selection, SpoolName};

use crate::index::{self, Index, after_link, tag_link};
use crate::{Catalog, JobView, samples};

/// A unit whose lock cannot be seen from here reads as lost once it has been silent this long.
/// That is not written to the log, so it is put right if the unit's records still come.
const SILENCE: Nanos = 3 * HEARTBEAT;
/// A job with up to this many events is read straight from an embedded log, and not from the catalog.
const FEW_EVENTS: usize = 200;

/// How much of a job to read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Detail {
    /// Its totals, from one message for each running unit.
    Totals,
    /// Also the processes that are alive, from the last checkpoint on.
    Live { threads: bool },
    /// Also those that have ended, from all of its samples.
    Whole { threads: bool },
}

/// Messages read so far, and about how many there are.
pub type Progress<'a> = &'a mut dyn FnMut(u64, u64);

pub struct Service {
    location: Location,
    log: Arc<dyn Log>,
    /// With none, this host's catalog.
    pub(crate) index: Option<Arc<dyn Index + Send + Sync>>,
    pub(crate) replica: Mutex<Option<Replica>>,
    /// The job that it has just submitted, which can be followed without being looked up.
    pub(crate) submitted: Mutex<Option<(JobState, Position)>>,
}

impl Service {
    pub fn open(location: Location) -> Result<Self> {
        let index = location.server().map(|server| Arc::new(server.clone()) as _);
        let service = Self::with(location.open()?.into(), index, location);
        if let Err(error) = recover(&service.location.spools(), &*service.log) {
            warn(format_args!("some records wait in a spool: {error}"));
        }
        Ok(service)
    }

    /// For a server, whose log and index know who is asking.
    pub fn with(
        log: Arc<dyn Log>,
        index: Option<Arc<dyn Index + Send + Sync>>,
        location: Location,
    ) -> Self {
        Self { location, log, index, replica: Mutex::default(), submitted: Mutex::default() }
    }

    pub fn log(&self) -> &dyn Log {
        &*self.log
    }

    /// As a server knows them, or else as this machine does.
    pub(crate) fn user(&self) -> String {
        self.log.user().map_or_else(xjob_node::account, String::from)
    }

    pub(crate) fn location(&self) -> &Location {
        &self.location
    }

    /// The cluster as a manager would now see it. It takes the whole log.
    pub(crate) fn with_replica<T>(&self, look: impl FnOnce(&Replica) -> Result<T>) -> Result<T> {
        let mut kept = self.replica.lock().unwrap_or_else(PoisonError::into_inner);
        let is_first = kept.is_none();
        let replica = kept.get_or_insert_with(|| Replica::load(self.location()));
        replica.catch_up(self.log())?;
        is_first.then(|| replica.save());
        look(replica)
    }

    /// What a server answers, if the log is behind one.
    pub(crate) fn remotely<T: serde::de::DeserializeOwned>(
        &self,
        method: &str,
        path: &str,
        body: Option<&impl serde::Serialize>,
    ) -> Result<Option<T>> {
        let Some(server) = self.location().server() else { return Ok(None) };
        let body = body.map(serde_json::to_value).transpose()?;
        Ok(Some(server.call(method, path, body.as_ref()).map_err(Error::from)?))
    }

    fn index(&self) -> Result<Arc<dyn Index>> {
        Ok(match &self.index {
            Some(index) => index.clone(),
            None => {
                Arc::from(Box::new(Catalog::current(&self.location, self.log())?) as Box<dyn Index>)
            }
        })
    }

    /// Whether jobs run on this machine, under a manager that is started when needed.
    pub fn is_local(&self) -> bool {
        self.location.is_embedded()
    }

    pub(crate) fn wake(&self) -> Result<()> {
        summon(&self.location, Role::Manager)
    }

    /// A local queue goes on after a crash or a boot as soon as anyone looks at it.
    fn wake_for(&self, jobs: &[JobState]) {
        let needs_manager = |job: &JobState| {
            let status = job.status(now());
            job.plan.is_some()
                && !status.has_ended()
                && status.reason != Some(Reason::Unsatisfiable)
        };
        let _ = jobs.iter().any(needs_manager).then(|| self.wake());
    }

    fn read_short(&self, id: JobId) -> Result<Option<(JobState, Position)>> {
        let filter = Filter::job(Stream::Events, id);
        let entries = if self.is_local() && self.index.is_none() {
            self.log.read(filter, Position::START)?.next(Duration::ZERO)?
        } else {
            Vec::new()
        };
        let is_whole = entries.len() <= FEW_EVENTS
            && entries.iter().map(|entry| entry.payload.len()).sum::<usize>()
                < xjob_store::MAX_PAYLOAD;
        let Some(last) = entries.last().filter(|_| is_whole) else { return Ok(None) };
        let mut job = JobState::new(id);
        for entry in &entries {
            let _ =
                Message::decode(&entry.payload).map(|message| job.apply(&message, entry.stored));
        }
        Ok(job.spec.is_some().then_some((job, last.position)))
    }

    /// Compact, and with a position from which to follow it.
    pub(crate) fn brief(&self, id: JobId) -> Result<(JobState, Position)> {
        let submitted =
            self.submitted.lock().ok().and_then(|mut last| last.take_if(|(job, _)| job.id == id));
        if let Some(found) =
            submitted.map_or_else(|| self.read_short(id), |found| Ok(Some(found)))?
        {
            return Ok(found);
        }
        let (mut found, position) =
            self.index()?.select(Selection { id: Some(id), ..Selection::default() })?;
        Ok((found.pop().unwrap_or_else(|| JobState::new(id)), position))
    }

    /// The user's newest that ran in the Slurm job or step of this id.
    fn of_slurm(&self, index: &dyn Index, id: &str) -> Result<Option<JobState>> {
        if !id.split(['_', '.']).all(|number| number.parse::<u32>().is_ok()) {
            return Ok(None);
        }
        let (link, owner) =
            (Some(tag_link(&format!("slurm:{id}"))), self.log.user().map(Into::into));
        Ok(index.select(Selection { link, owner, limit: Some(1), ..Selection::default() })?.0.pop())
    }

    /// Each is an id, a unique prefix of one, a name, Slurm's id, or `last`. A job that is named twice comes once.
    pub fn find(&self, names: &[String]) -> Result<Vec<JobState>> {
        let (mut catalog, mut seen, mut jobs) = (None, HashSet::new(), Vec::new());
        for name in names {
            let job = match name.parse().ok().map(|id| self.read_short(id)).transpose()?.flatten() {
                Some((job, _)) => Some(job),
                None => {
                    let open = catalog.take().map_or_else(|| self.index(), Ok)?;
                    let open = &**catalog.insert(open);
                    match self.of_slurm(open, name)? {
                        None => index::find(open, name, self.log.user())?,
                        found => found,
                    }
                }
            };
            let job = job.ok_or_else(|| {
                let place = match self.log.user() {
                    Some(user) => format!("for {user}"),
                    None => format!("in {}", self.location),
                };
                Error::refused(
                    404,
                    match name.as_str() {
                        "last" => format!("there are no jobs yet {place}"),
                        _ => format!("no job has the id or name {name:?} {place}"),
                    },
                )
            })?;
            if seen.insert(job.id) {
                jobs.push(self.current(job)?);
            }
        }
        self.wake_for(&jobs);
        Ok(jobs)
    }

    /// With every unit.
    pub fn by_id(&self, job: JobId) -> Result<JobState> {
        self.current(replay::job(self.log(), job)?)
    }

    /// For a command that needs a job's samples, output or files.
    pub(crate) fn check_untrimmed(job: &JobState) -> Result<()> {
        let cause =
            format!("retention has removed the samples, output and files of job {}", job.id);
        if job.trimmed { Err(Error::refused(409, cause).into()) } else { Ok(()) }
    }

    pub(crate) fn whole<'a>(&self, job: &'a JobState) -> Result<Cow<'a, JobState>> {
        Ok(if job.retired.is_some() { Cow::Owned(self.by_id(job.id)?) } else { Cow::Borrowed(job) })
    }

    /// Those that have all of the tags, oldest first.
    pub fn list(&self, ended_too: bool, tags: &[String]) -> Result<Vec<JobState>> {
        let link = tags.first().map(|tag| tag_link(tag));
        let (mut jobs, _) =
            self.index()?.select(Selection { open: !ended_too, link, ..Selection::default() })?;
        jobs.reverse();
        jobs.retain(|job| {
            job.spec.as_ref().is_some_and(|spec| tags.iter().all(|tag| spec.tags.contains(tag)))
        });
        let mut jobs = jobs.into_iter().map(|job| self.current(job)).collect::<Result<Vec<_>>>()?;
        jobs.retain(|job| ended_too || !job.status(now()).has_ended());
        self.wake_for(&jobs);
        Ok(jobs)
    }

    /// The newest first.
    pub fn search(&self, selection: Selection) -> Result<Vec<JobState>> {
        let jobs = self
            .index()?
            .select(selection)?
            .0
            .into_iter()
            .map(|job| self.current(job))
            .collect::<Result<Vec<_>>>()?;
        self.wake_for(&jobs);
        Ok(jobs)
    }

    /// Adds the jobs that come after these, and after those. Then the oldest is first.
    pub fn add_dependents(&self, jobs: &mut Vec<JobState>) -> Result<()> {
        let (catalog, mut seen, mut next) =
            (self.index()?, HashSet::<_>::from_iter(jobs.iter().map(|job| job.id)), 0);
        while let Some(link) = jobs.get(next).map(|job| after_link(job.id)) {
            jobs.extend(
                catalog
                    .select(Selection { link: Some(link), ..Selection::default() })?
                    .0
                    .into_iter()
                    .filter(|job| seen.insert(job.id)),
            );
            next += 1;
        }
        jobs.sort_by_key(|job| job.created);
        Ok(())
    }

    /// Ends as lost the units that have fallen silent. Of a submitted job, only a manager says that.
    pub(crate) fn current(&self, mut job: JobState) -> Result<JobState> {
        if job.plan.is_some() {
            return Ok(job);
        }
        let (spools, now) = (self.location.spools(), now());
        let (mut silent, shared) = (Vec::new(), self.location.shared());
        let units = job.spec.as_ref().and_then(|spec| spec.units).filter(|_| self.is_local());
        for (unit, state) in job.live_units().filter(|(_, state)| !state.suspended) {
            // What comes from a shared spool is stored when it is read, which may be long after it was written.
            let alive = match units.and_then(|units| shared.heard(job.id, unit, units)) {
                Some(heard) => now - heard <= SILENCE,
                None => {
                    now - state.heard <= SILENCE
                        || spools.is_held(SpoolName { job: job.id, unit, writer: state.writer })
                            == Some(true)
                        || replay::totals(self.log(), job.id, unit, state.writer)?
                            .is_some_and(|(_, stored)| now - stored <= SILENCE)
                }
            };
            if !alive {
                silent.push((
                    unit,
                    replay::live(self.log(), job.id, unit, state.writer)?.report(state.started),
                ));
            }
        }
        silent.into_iter().for_each(|(unit, report)| job.lose(unit, report));
        Ok(job)
    }

    pub fn view(&self, job: &JobState, detail: Detail) -> Result<JobView> {
        let job = if matches!(detail, Detail::Whole { .. }) {
            self.whole(job)?
        } else {
            Cow::Borrowed(job)
        };
        Ok(JobView::new(&job, samples::read(self.log(), &job, detail)?, detail, now()))
    }

    /// Running jobs are written as far as they have come.
    pub fn export(
        &self,
        jobs: &[JobState],
        path: &Path,
        table: Table,
        progress: Progress,
    ) -> Result<()> {
        if Format::of(path)? == Format::Html {
            return self.write_report(jobs, path);
        }
        let jobs = &jobs
            .iter()
            .map(|job| Ok(self.whole(job)?.into_owned()))
            .collect::<Result<Vec<_>>>()?;
        if table != Table::Events && jobs.iter().all(|job| job.trimmed) {
            jobs.iter().try_for_each(Self::check_untrimmed)?;
        }
        let mut total = 0;
        for (job, (&unit, state)) in
            jobs.iter().flat_map(|job| job.units.iter().map(move |unit| (job, unit)))
        {
            total += match &state.ending {
                Some(ending) => ending.report.last_samples,
                None => replay::totals(self.log(), job.id, unit, state.writer)?
                    .map_or(0, |(fold, _)| fold.report(0).last_samples),
            };
        }
        let (mut done, mut unreadable) = (0, 0);
        let mut source = |filter, each: &mut dyn FnMut(Message) -> Result<()>| {
            self.log().replay(filter, Position::START)?.try_for_each(|entry| {
                done += 1;
                progress(done, total.max(done));
                let decoded = Message::decode(&entry?.payload).inspect_err(|_| unreadable += 1);
                decoded.map_or(Ok(()), &mut *each)
            })
        };
        // An unreadable message also leaves a gap, unless it is the last.
        match xjob_exporters::export(jobs, &mut source, path, table)?.max(unreadable) {
            0 => {}
            _ if jobs.iter().flat_map(|job| job.units.values()).any(|unit| unit.trimmed) => {
                warn(format_args!("{path:?} lacks the samples that retention has removed"))
            }
            unread => warn(format_args!(
                "{path:?} lacks what was in {unread} messages that are missing or cannot be read"
            )),
        }
        Ok(())
    }
}
