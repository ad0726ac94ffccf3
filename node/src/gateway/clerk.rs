//! A post's thread that speaks to the batch system: it submits, polls, cancels, and clears up.

mod polling;

use std::collections::BTreeMap;
use std::path::Path;
use std::time::{Duration, Instant};

use xjob_drivers::{Failure, Request, Ticket};
use xjob_schemas::{Body, Driven};
use xjob_store::Claim;

use super::book::{Stage, tag};
use super::folder::SENDING;
use super::line::{Fault, Line, Login};
use super::post::{Patience, Post, Site, lone};
use super::talk::Ask;
use super::{lock, packing};
use crate::worker::wire::Key;

const SUBMISSIONS_PER_S: f64 = 10.0;
const TICK: Duration = Duration::from_millis(250);
/// A submission whose outcome is unknown may take this long to show in the queue.
const LEAST_DOUBT: Duration = Duration::from_secs(3);
/// A job that waits longer for its turn is told why.
const LONG_TURN: Duration = Duration::from_secs(2);
const SEARCH_PAUSE: Duration = Duration::from_secs(1);

struct Clerk<'a> {
    post: &'a Post,
    site: &'a Site,
    /// Of submissions, and of all else.
    sending: Patience,
    asking: Patience,
    searched: Instant,
    /// When it may next submit.
    turn: Option<Instant>,
    /// Since when the batch system has not known each.
    missing: BTreeMap<Key, Instant>,
    polls: polling::Polls,
}

impl From<Failure> for Fault {
    fn from(failure: Failure) -> Self {
        Self::Away(failure.to_string())
    }
}

/// A source that refuses to answer never will, such as accounting that is not installed.
fn known<T>(answer: Result<Option<T>, Failure>) -> Result<Option<T>, Failure> {
    if let Err(Failure::Refused(_)) = answer { Ok(None) } else { answer }
}

fn take_turn(site: &Site) -> Instant {
    let (rate, mut next) =
        (site.cluster.submissions_per_s.unwrap_or(SUBMISSIONS_PER_S), lock(&site.turn));
    let turn = Instant::now().max(*next);
    *next = turn + Duration::try_from_secs_f64(1.0 / rate).unwrap_or_default();
    turn
}

pub(super) fn run(post: &Post) {
    let (sending, asking, missing, polls) = Default::default();
    let mut clerk = Clerk {
        post,
        site: &post.site,
        sending,
        asking,
        searched: Instant::now(),
        turn: None,
        missing,
        polls,
    };
    let (mut changes, mut pause) = (0, Duration::ZERO);
    while post.rest(&mut changes, pause) {
        if clerk.asking.left().is_zero() {
            match clerk.look_after() {
                Ok(false) => {}
                Ok(true) => clerk.asking = Patience::default(),
                Err(fault) => clerk.asking.fail(fault),
            }
        }
        pause = clerk.send_next().min(TICK);
        let trouble = clerk.sending.fault().or(clerk.asking.fault()).map(Fault::to_string);
        let before = std::mem::replace(&mut *lock(&post.trouble), trouble.clone());
        if let (None, Some(trouble)) = (before, trouble) {
            crate::warn(format_args!("{}: {trouble}; still trying", post.site.name));
        }
    }
}

impl Clerk<'_> {
    /// Whether the cluster was asked anything.
    fn look_after(&mut self) -> Result<bool, Fault> {
        let doubtful = self.post.each(|key, it| {
            it.request.clone().filter(|_| it.stage == Stage::Sending).map(|request| (key, request))
        });
        let searches = !doubtful.is_empty() && self.searched.elapsed() > SEARCH_PAUSE;
        if searches {
            self.searched = Instant::now();
            let line = self.post.line()?;
            doubtful.iter().try_for_each(|(key, request)| self.search(&line, *key, request))?;
        }
        Ok(searches | self.poll_if_due()? | self.clear_up()?)
    }

    /// Returns how long there is no more to send.
    fn send_next(&mut self) -> Duration {
        let waiting = self.post.each(|key, it| {
            (it.stage == Stage::Waiting && it.is_whole()).then_some((it.ordered, key))
        });
        let Some(&(_, key)) = waiting.iter().min() else {
            (self.sending, self.turn) = Default::default();
            return TICK;
        };
        if !self.sending.left().is_zero() {
            return TICK;
        }
        let post = self.post;
        let explain = |detail: &str| {
            for &(_, key) in &waiting {
                post.site.with(key, |it| it.standing.detail = format!("not sent yet: {detail}"));
            }
            post.stir();
        };
        if self.turn.is_none() {
            let turn = take_turn(self.site);
            if turn > Instant::now() + LONG_TURN {
                explain("the cluster's rate of submissions is limited");
            }
            self.turn = Some(turn);
        }
        if let Some(left) = self.turn.and_then(|turn| turn.checked_duration_since(Instant::now())) {
            return left;
        }
        self.turn = None;
        match self.send(key) {
            Ok(()) => self.sending = Patience::default(),
            Err(Fault::Refused(cause)) => {
                let cause = format!("{}: {cause}", self.site.name);
                let _ = self.site.amend(key, |it| it.stage = Stage::Refused(cause));
                self.post.stir();
            }
            Err(fault) => {
                explain(&fault.to_string());
                self.sending.fail(fault);
            }
        }
        Duration::ZERO
    }

    /// Returns what to submit, and whether an earlier gateway may have.
    fn pack(&self, line: &Line, key: Key) -> Result<Option<(Request, bool)>, Fault> {
        let Some((packed, mut starts)) =
            self.site.with(key, |it| (it.request.clone(), it.starts.clone()))
        else {
            return Ok(None);
        };
        if let Some(request) = packed {
            return Ok(Some((request, false)));
        }
        starts.sort_by_key(|start| start.attempt.rank);
        let folder = line.root.join(tag(key));
        let request = packing::request(self.site, key, &starts, &folder, &line.program)?;
        self.site.amend(key, |it| it.folder = Some(folder.clone()))?;
        packing::pack(self.site, line, starts, &folder)?;
        let claim = lone(key, Body::UnitSent { cluster: self.site.name.clone() });
        Ok(Some((request, self.site.persist(|log| log.claim(&claim)) != Claim::Won)))
    }

    fn send(&mut self, key: Key) -> Result<(), Fault> {
        let line = self.post.line()?;
        let Some((request, is_doubtful)) = self.pack(&line, key)? else { return Ok(()) };

        let is_wanted = self.site.amend(key, |it| {
            let is_wanted = it.stage == Stage::Waiting && it.is_whole();
            if is_wanted {
                (it.stage, it.request, it.starts) =
                    (Stage::Sending, Some(request.clone()), Vec::new());
            }
            is_wanted
        })?;
        self.post.stir();
        if is_doubtful || is_wanted != Some(true) {
            return Ok(());
        }
        let login = Login(&line, Some(Path::new(&request.folder).join(SENDING)));
        match self.site.driver.submit(&login, &request) {
            Ok(ticket) => self.sent(key, ticket),
            Err(Failure::Refused(cause)) if line.is_open() => Err(Fault::Refused(cause)),
            Err(Failure::Outage(cause)) => {
                self.site.amend(key, |it| it.stage = Stage::Waiting)?;
                Err(Fault::Away(cause))
            }
            Err(unknown) => Err(unknown.into()),
        }
    }

    fn sent(&mut self, key: Key, ticket: Ticket) -> Result<(), Fault> {
        self.missing.remove(&key);
        self.polls.quicken();
        let standing =
            Driven { id: Some(ticket.id.clone()), detail: "submitted".into(), report: None };
        self.site.amend(key, |it| {
            (it.stage, it.ticket, it.standing) = (Stage::Sent, Some(ticket), standing)
        })?;
        self.post.stir();
        Ok(())
    }

    /// It is sent again only when no submission is under way, and it has left no trace for long enough.
    fn search(&mut self, line: &Line, key: Key, request: &Request) -> Result<(), Fault> {
        let since = self.missing.remove(&key).unwrap_or_else(Instant::now);
        let is_sending = line.whether(Ask::IsSending(Path::new(&request.folder).join(SENDING)))?;
        let driver = &self.site.driver;
        if let Some(ticket) = known(driver.find(&Login(line, None), &request.tag, &request.folder))?
        {
            return self.sent(key, ticket);
        } else if is_sending {
            self.site.with(key, |it| it.standing.detail = "it is still being submitted".into());
            self.post.stir();
            return Ok(());
        } else if since.elapsed() < driver.history_lag().max(LEAST_DOUBT) {
            self.missing.insert(key, since);
            return Ok(());
        }
        let has_run = line.tail(request.output().into(), 0)?.is_some();
        self.site.amend(key, |it| {
            it.stage =
                if has_run || it.begun.is_some() { Stage::Gone(None) } else { Stage::Waiting }
        })?;
        self.post.stir();
        Ok(())
    }

    /// Forgets those that neither the log nor the batch system waits for.
    fn clear_up(&mut self) -> Result<bool, Fault> {
        let over = self.post.each(|key, it| {
            let is_there = matches!(it.stage, Stage::Sending | Stage::Sent);
            (it.units.is_empty() && !is_there).then(|| (key, it.folder.clone()))
        });
        for (key, folder) in &over {
            match folder.clone().map(|folder| self.post.line()?.ask(Ask::Remove(folder))) {
                Some(Err(Fault::Refused(cause))) => crate::warn(cause),
                removed => _ = removed.transpose()?,
            }
            self.site.shelf.remove(*key).unwrap_or_else(crate::warn);
            lock(&self.site.consignments).remove(key);
            self.missing.remove(key);
            self.polls.forget(*key);
        }
        Ok(over.iter().any(|(_, folder)| folder.is_some()))
    }
}
