//! Asks the batch system about all of an account's jobs at once, and its history about those that have left.

use std::collections::BTreeSet;
use std::path::Path;
use std::time::{Duration, Instant};

use xjob_drivers::{Cause, Request, State, Status, Ticket};
use xjob_schemas::{Driven, Nanos, SECOND};

use super::{Clerk, LEAST_DOUBT, known};
use crate::gateway::book::{Consignment, Stage};
use crate::gateway::folder::SENDING;
use crate::gateway::line::{Fault, Line, Login};
use crate::gateway::survey::Statuses;
use crate::worker::wire::Key;

const POLL_S: f64 = 5.0;
/// While nothing changes, polls grow this many times further apart.
const BACK_OFF: u32 = 12;
/// While the end of a unit waits for its reason.
const URGENT: Duration = Duration::from_secs(1);
/// A unit that was told to end, or has reached its batch job's limit, is overdue so much later.
const LATENESS: Nanos = 60 * SECOND;
const REPORTS_IN_A_POLL: usize = 4;
const REPORT_BYTES: usize = 8 << 10;

#[derive(Default)]
pub(super) struct Polls {
    last: Option<Instant>,
    changed: Option<Instant>,
    cancelled: BTreeSet<Key>,
    answer: Option<(Instant, Statuses)>,
}

impl Polls {
    pub(super) fn quicken(&mut self) {
        self.changed = None;
        self.last.get_or_insert_with(Instant::now);
    }

    pub(super) fn forget(&mut self, key: Key) {
        self.cancelled.remove(&key);
    }
}

/// What was known of a batch job before the poll.
struct Sent {
    key: Key,
    ticket: Ticket,
    request: Request,
    /// The log has the end of each of its units.
    is_closed: bool,
    has_begun: bool,
    is_unwanted: bool,
    is_unexplained: bool,
    has_outlived: bool,
}

impl Sent {
    fn of(key: Key, it: &Consignment) -> Option<Self> {
        let (ticket, request) =
            it.ticket.clone().zip(it.request.clone()).filter(|_| it.stage == Stage::Sent)?;
        let is_late = |time: Nanos| crate::now() > time.saturating_add(LATENESS);
        let limit = it.begun.zip(request.time_limit);
        Some(Self {
            key,
            ticket,
            is_closed: it.units.is_empty(),
            has_begun: it.begun.is_some(),
            is_unwanted: match it.units.is_empty() {
                true => it.begun.is_none(),
                false => it.units.values().all(|unit| unit.due.is_some_and(is_late)),
            },
            is_unexplained: it.units.values().any(|unit| unit.unexplained.is_some()),
            has_outlived: limit.is_some_and(|(begun, limit)| {
                is_late(begun.saturating_add(limit.as_nanos() as Nanos))
            }),
            request,
        })
    }
}

impl Clerk<'_> {
    pub(super) fn poll_if_due(&mut self) -> Result<bool, Fault> {
        let (all, driver) = (self.post.each(|key, it| Sent::of(key, it)), &self.site.driver);
        for sent in all.iter().filter(|sent| sent.is_unwanted) {
            if !self.polls.cancelled.contains(&sent.key) {
                known(driver.cancel(&Login(&*self.post.line()?, None), &sent.ticket).map(Some))?;
                self.polls.cancelled.insert(sent.key);
            }
        }
        let least = Duration::try_from_secs_f64(self.site.cluster.poll_s.unwrap_or(POLL_S))
            .unwrap_or(URGENT);
        let quiet = self.polls.changed.get_or_insert_with(Instant::now).elapsed();
        let pause = match all.iter().any(|sent| sent.is_unexplained) {
            true => least.min(URGENT),
            false if all.iter().any(|sent| sent.is_closed) => least,
            false => (quiet / 4).clamp(least, least.saturating_mul(BACK_OFF)),
        };
        if all.is_empty() || self.polls.last.is_some_and(|last| last.elapsed() < pause) {
            return Ok(false);
        }
        let before = self.polls.last.replace(Instant::now());
        let line = self.post.line()?;
        let tickets: Vec<_> = all.iter().map(|sent| sent.ticket.clone()).collect();
        let Some(mut statuses) =
            self.site.statuses(&line, &tickets, &mut self.polls.answer, pause)?
        else {
            self.polls.last = before;
            return Ok(false);
        };
        let mut reports = REPORTS_IN_A_POLL;
        let each =
            |sent: &Sent| self.judge(&line, sent, statuses.remove(&sent.ticket.id), &mut reports);
        let judged: Vec<_> = all.iter().map(each).collect();
        self.post.stir();
        judged.into_iter().find(Result::is_err).transpose().map(|_| true)
    }

    fn judge(
        &mut self,
        line: &Line,
        sent: &Sent,
        listed: Option<Status>,
        reports: &mut usize,
    ) -> Result<(), Fault> {
        let (driver, login, key) = (&self.site.driver, Login(line, None), sent.key);
        let is_listed = listed.is_some();
        let asks = !sent.is_closed && (!is_listed || sent.has_outlived);
        let past = if asks { known(driver.history(&login, &sent.ticket))? } else { None };
        let past = past.filter(|past| !is_listed || matches!(past.state, State::Ended(_)));
        let Some(mut status) = past.or(listed) else {
            let since = self.missing.entry(key).or_insert_with(Instant::now);
            self.polls.quicken();
            if sent.is_closed || since.elapsed() > driver.history_lag().max(LEAST_DOUBT) {
                self.site.amend(key, |it| {
                    it.stage = Stage::Gone(None);
                    it.standing.detail =
                        "it has left the queue, and the batch system does not say how".into();
                })?;
            }
            return Ok(());
        };
        self.missing.remove(&key);
        let waits = matches!(status.state, State::Queued | State::Held);
        // Its carriers would start nothing.
        let is_requeued = waits && sent.has_begun && (sent.is_closed || sent.is_unexplained);
        let is_amiss =
            matches!(status.state, State::Ended(cause) if cause != Cause::Exit || !sent.has_begun);
        let is_news = self.site.with(key, |it| it.standing.detail != status.detail) == Some(true);
        let mut report = None;
        if is_news && !sent.is_closed && (is_amiss || waits) && *reports > 0 {
            *reports -= 1;
            report = driver.detail(&login, &sent.ticket).ok().flatten();
            report
                .iter_mut()
                .for_each(|text| text.truncate(text.floor_char_boundary(REPORT_BYTES)));
        }
        match status.state {
            State::Ended(Cause::NodeFailure | Cause::Preempted)
                if !sent.has_begun && !sent.is_closed && self.rerun(line, sent)? =>
            {
                return Ok(());
            }
            // Some systems keep such a job in the queue.
            State::Ended(cause) if cause != Cause::Exit && is_listed => {
                _ = known(driver.cancel(&login, &sent.ticket).map(Some))?
            }
            _ if is_requeued => {
                known(driver.cancel(&login, &sent.ticket).map(Some))?;
                (status.state, status.detail) = (State::Ended(Cause::Preempted), "requeued".into());
            }
            _ => {}
        }
        if is_news {
            self.polls.quicken();
            let standing =
                Driven { id: Some(sent.ticket.id.clone()), detail: status.detail.clone(), report };
            self.site.with(key, |it| it.standing = standing);
        }
        if matches!(status.state, State::Ended(_)) {
            self.site.amend(key, |it| it.stage = Stage::Gone(Some(status)))?;
        }
        Ok(())
    }

    /// A batch job that lost its node before any unit started gets one more try, at no cost to its owner.
    fn rerun(&mut self, line: &Line, sent: &Sent) -> Result<bool, Fault> {
        let is_first = |it: &mut Consignment| {
            it.stage = if it.was_rerun { Stage::Sent } else { Stage::Sending };
            !std::mem::replace(&mut it.was_rerun, true)
        };
        if self.site.amend(sent.key, is_first)? != Some(true) {
            return Ok(false);
        }
        let login = Login(line, Some(Path::new(&sent.request.folder).join(SENDING)));
        let ticket = self.site.driver.rerun(&login, &sent.ticket, &sent.request)?;
        self.sent(sent.key, ticket).map(|()| true)
    }
}
