//! Answers questions about jobs from the log.

use std::ops::ControlFlow;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use xjob_aggregator::{JobState, UnitFold};
use xjob_exporters::Table;
use xjob_node::{HEARTBEAT, now, recover, replay, warn};
use xjob_schemas::{Body, Filter, JobId, Message, Nanos, Stream, UnitId};
use xjob_store::{Location, Log, Position, Selection, SpoolName};

use crate::JobView;
use crate::catalog::Catalog;

/// A unit whose lock cannot be seen from here reads as lost once it has been silent this long.
/// That is not written to the log, so it is put right if the unit's records still come.
const SILENCE: Nanos = 3 * HEARTBEAT;
/// How often a follower looks for supervisors that have died.
const LOOKOUT: Duration = Duration::from_secs(1);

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
    log: Box<dyn Log>,
}

impl Service {
    pub fn open(location: Location) -> Result<Self> {
        let service = Self { log: location.open()?, location };
        if let Err(error) = recover(&service.location.spools(), &*service.log) {
            warn(format_args!("some records wait in a spool: {error}"));
        }
        Ok(service)
    }

    pub(crate) fn log(&self) -> &dyn Log {
        &*self.log
    }

    pub(crate) fn location(&self) -> &Location {
        &self.location
    }

    fn catalog(&self) -> Result<Catalog> {
        Catalog::open(&self.location, self.log())
    }

    /// Each is an id, a unique prefix of one, a name, or `last`. A job that is named twice comes once.
    pub fn find(&self, names: &[String]) -> Result<Vec<JobState>> {
        let (catalog, mut jobs) = (self.catalog()?, Vec::<JobState>::new());
        for name in names {
            let job = catalog.find(name)?.with_context(|| match name.as_str() {
                "last" => format!("there are no jobs yet in {}", self.location),
                _ => format!("no job has the id or name {name:?} in {}", self.location),
            })?;
            if jobs.iter().all(|known| known.id != job.id) {
                jobs.push(self.current(job)?);
            }
        }
        Ok(jobs)
    }

    pub fn by_id(&self, job: JobId) -> Result<JobState> {
        self.current(replay::job(self.log(), job)?)
    }

    /// Those that have all of the tags, oldest first.
    pub fn list(&self, ended_too: bool, tags: &[String]) -> Result<Vec<JobState>> {
        let mut jobs =
            self.catalog()?.select(if ended_too { Selection::All } else { Selection::Open })?;
        jobs.retain(|job| {
            job.spec.as_ref().is_some_and(|spec| tags.iter().all(|tag| spec.tags.contains(tag)))
        });
        let mut jobs = jobs.into_iter().map(|job| self.current(job)).collect::<Result<Vec<_>>>()?;
        jobs.retain(|job| ended_too || !job.status(now()).has_ended());
        Ok(jobs)
    }

    /// Ends as lost the units that have fallen silent.
    fn current(&self, mut job: JobState) -> Result<JobState> {
        let (spools, now) = (self.location.spools(), now());
        let mut silent = Vec::new();
        for (&unit, state) in job.units.iter().filter(|(_, state)| {
            state.ending.is_none() && !state.suspended && now - state.heard > SILENCE
        }) {
            let alive = spools.is_held(SpoolName { job: job.id, unit, writer: state.writer })
                == Some(true)
                || replay::totals(self.log(), job.id, unit, state.writer)?
                    .is_some_and(|(_, stored)| now - stored <= SILENCE);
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
        let read = |unit: UnitId| -> Result<Option<UnitFold>> {
            let (log, state) = (self.log(), &job.units[&unit]);
            Ok(match detail {
                Detail::Totals if state.ending.is_some() => None,
                Detail::Totals => {
                    replay::totals(log, job.id, unit, state.writer)?.map(|(fold, _)| fold)
                }
                Detail::Live { .. } => Some(replay::live(log, job.id, unit, state.writer)?),
                Detail::Whole { .. } => Some(replay::whole(log, job.id, unit, state.writer)?),
            })
        };
        Ok(JobView::new(
            job,
            job.units.keys().map(|&unit| read(unit)).collect::<Result<_>>()?,
            detail,
            now(),
        ))
    }

    /// Hands over a job's events, each once, with the job as it then stood. With `follow`, goes on
    /// until the job has ended.
    pub fn events(
        &self,
        job: JobId,
        follow: bool,
        mut each: impl FnMut(&Message, Position, &JobState) -> Result<ControlFlow<()>>,
    ) -> Result<()> {
        let filter = Filter::job(Stream::Events, job);
        let (mut state, mut after, mut away) = (JobState::new(job), Position::START, false);
        let (mut reader, mut wait) = (self.log.read(filter, after)?, Duration::ZERO);
        loop {
            let entries = match reader.next(wait) {
                // The job goes on while the server is away, and so does following it.
                Err(error @ xjob_store::Error::Nats { .. }) if follow => {
                    if !std::mem::replace(&mut away, true) {
                        warn(format_args!("{error}; still trying"));
                    }
                    std::thread::sleep(LOOKOUT);
                    reader = self.log.read(filter, after)?;
                    continue;
                }
                entries => entries?,
            };
            for entry in &entries {
                after = entry.position;
                if let Ok(message) = Message::decode(&entry.payload)
                    && state.apply(&message, entry.stored)
                    && !matches!(message.body, Body::Unknown(_))
                    && each(&message, after, &state)?.is_break()
                {
                    return Ok(());
                }
            }
            if !entries.is_empty() {
                (wait, away) = (Duration::ZERO, false);
            } else if !follow || state.status(now()).has_ended() {
                return Ok(());
            } else {
                let spools = self.location.spools();
                let recovered =
                    !spools.abandoned().is_empty() && recover(&spools, self.log()).is_ok();
                // After an outage, silence says nothing until the supervisor has been heard again.
                let lost = !recovered
                    && !away
                    && !wait.is_zero()
                    && self.current(state.clone()).is_ok_and(|job| job.status(now()).has_ended());
                if lost {
                    warn("the job's supervisor has fallen silent, so the job reads as lost");
                    return Ok(());
                }
                wait = LOOKOUT;
            }
        }
    }

    /// Running jobs are written as far as they have come.
    pub fn export(
        &self,
        jobs: &[JobState],
        path: &Path,
        table: Table,
        progress: Progress,
    ) -> Result<()> {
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
        let mut done = 0;
        let mut source = |filter, each: &mut dyn FnMut(Message) -> Result<()>| {
            replay::messages(self.log(), filter, Position::START)?.try_for_each(|found| {
                done += 1;
                progress(done, total.max(done));
                each(found?.0)
            })
        };
        match xjob_exporters::export(jobs, &mut source, path, table)? {
            0 => {}
            unread => warn(format_args!(
                "{path:?} lacks what was in {unread} messages that are missing or cannot be read"
            )),
        }
        Ok(())
    }
}
