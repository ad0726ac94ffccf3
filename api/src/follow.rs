//! Keeps one job's state up with the log, through outages and the death of whatever runs the job.

use std::ops::ControlFlow::{self, Break, Continue};
use std::time::{Duration, Instant};

use anyhow::Result;
use xjob_aggregator::JobState;
use xjob_node::{Outage, now, recover, warn};
use xjob_schemas::{Body, Filter, JobId, Message, Stream};
use xjob_store::{Position, Reader};

use crate::Service;

/// How often a follower looks for supervisors and local managers that have died.
const LOOKOUT: Duration = Duration::from_secs(1);

pub(crate) struct Follower<'a> {
    service: &'a Service,
    pub job: JobState,
    after: Position,
    reader: Box<dyn Reader + 'a>,
    /// `None` if an outage is an error.
    outage: Option<Outage>,
    /// After an outage, silence says nothing until the supervisor has been heard again.
    was_away: bool,
    looked: Instant,
}

impl<'a> Follower<'a> {
    pub(crate) fn new(
        service: &'a Service,
        (job, after): (JobState, Position),
        patient: bool,
    ) -> Result<Self> {
        let reader = service.log().read(Filter::job(Stream::Events, job.id), after)?;
        let outage = patient.then(Outage::default);
        Ok(Self { service, job, after, reader, outage, was_away: false, looked: Instant::now() })
    }

    /// Takes in what there is, and waits a while if there is nothing. Returns once it has caught up.
    pub(crate) fn advance(
        &mut self,
        wait: bool,
        mut each: impl FnMut(&Message, Position, &JobState) -> Result<ControlFlow<()>>,
    ) -> Result<ControlFlow<()>> {
        let mut wait = if wait { LOOKOUT } else { Duration::ZERO };
        loop {
            let entries = match (self.reader.next(std::mem::take(&mut wait)), &mut self.outage) {
                (Err(error), Some(outage)) if error.is_outage() => {
                    outage.wait_out(&error);
                    self.was_away = true;
                    self.reopen()?;
                    continue;
                }
                (entries, _) => entries?,
            };
            if entries.is_empty() {
                return self.look_out().map(Continue);
            }
            self.was_away = false;
            for entry in &entries {
                self.after = entry.position;
                if let Ok(message) = Message::decode(&entry.payload)
                    && self.job.apply(&message, entry.stored)
                    && !matches!(message.body, Body::Unknown(_))
                    && each(&message, self.after, &self.job)?.is_break()
                {
                    // The rest of the page is read again, if more is wanted.
                    self.reopen()?;
                    return Ok(Break(()));
                }
                self.job.compact();
            }
        }
    }

    fn reopen(&mut self) -> Result<()> {
        self.reader =
            self.service.log().read(Filter::job(Stream::Events, self.job.id), self.after)?;
        Ok(())
    }

    /// The same, for a caller that wants only the state.
    pub(crate) fn refresh(&mut self, wait: bool) -> Result<()> {
        self.advance(wait, |_, _, _| Ok(Continue(()))).map(drop)
    }

    pub(crate) fn has_ended(&self) -> bool {
        self.job.status(now()).has_ended()
    }

    fn look_out(&mut self) -> Result<()> {
        if self.looked.elapsed() < LOOKOUT || self.has_ended() {
            return Ok(());
        }
        self.looked = Instant::now();
        if self.job.plan.is_some() {
            return self.service.wake();
        }
        let (spools, log) = (self.service.location().spools(), self.service.log());
        let recovered = !spools.abandoned().is_empty() && recover(&spools, log).is_ok();
        if !recovered
            && !self.was_away
            && let Ok(job) = self.service.current(self.job.clone())
            && job.status(now()).has_ended()
        {
            warn("the job's supervisor has fallen silent, so the job reads as lost");
            self.job = job;
        }
        Ok(())
    }
}

impl Service {
    /// Hands over a job's events, each once, with the job as it then stood. With `follow`, goes on
    /// until the job has ended.
    pub fn events(
        &self,
        job: JobId,
        follow: bool,
        mut each: impl FnMut(&Message, Position, &JobState) -> Result<ControlFlow<()>>,
    ) -> Result<()> {
        let (mut follower, mut wait) =
            (Follower::new(self, (JobState::new(job), Position::START), follow)?, false);
        while follower.advance(std::mem::replace(&mut wait, true), &mut each)?.is_continue()
            && follow
            && !follower.has_ended()
        {}
        Ok(())
    }

    /// Returns the job once it has ended, or once `each`, which sees it as it changes, has had enough.
    pub fn wait(
        &self,
        job: JobId,
        mut each: impl FnMut(&JobState) -> ControlFlow<()>,
    ) -> Result<JobState> {
        let mut follower = Follower::new(self, Outage::ride_any(|| self.brief(job))?, true)?;
        while each(&follower.job).is_continue() && !follower.has_ended() {
            follower.refresh(true)?;
        }
        Ok(follower.job)
    }
}
