//! Connects a front to an interactive job, through the log's output stream.
//!
//! The caller's thread only decides. Others wait for the log and for the screen, so that a user can
//! leave whatever either of them does.

mod couriers;
mod line;

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use xjob_aggregator::{JobState, Reason, State};
use xjob_node::now;
use xjob_schemas::{
    Ask, Body, Filter, JobId, Message, Pipe, Recipe, Stream, TERMINAL_RECENT_BYTES, Terminal,
    TerminalInput, TerminalNotice, TerminalSize, UnitId,
};
use xjob_store::Position;

use crate::{Service, StatusView};
use couriers::Couriers;
use line::Line;

/// How long a new job may wait for a manager's word, and for its start.
const ANSWER: Duration = Duration::from_secs(5);
const START: Duration = Duration::from_secs(20);
/// How often a client whose screen holds the job up says that it is still there.
const PULSE: Duration = Duration::from_secs(2);
const LAST_WORDS: Duration = Duration::from_secs(2);
const CTRL_C: u8 = 3;

/// Where the job's output goes.
pub trait Screen: Send + Sync {
    /// The job has started. It may be said more than once.
    fn begin(&self) -> std::io::Result<()>;
    /// The job waits for as long as this does.
    fn show(&self, pipe: Pipe, bytes: &[u8]) -> std::io::Result<()>;
    /// Some of the output will never be shown.
    fn miss(&self);
    fn size(&self) -> Option<TerminalSize>;
    /// Whether Ctrl-C comes as a key.
    fn is_raw(&self) -> bool;
}

pub enum Gesture {
    Resize,
    Interrupt,
    /// With the front's exit code.
    Leave(i32),
}

pub enum Parting {
    Ended(Box<JobState>),
    /// The job runs on.
    Left(i32),
    /// The user left before it had started, so it was cancelled.
    CalledOff(i32),
}

enum Event {
    Gesture(Gesture),
    /// The answer asks for more.
    Typed(Vec<u8>, Sender<()>),
    EndOfInput,
    Standing(Box<JobState>),
    /// Output is about to be shown, so whatever the user does next is meant for the job.
    Began,
    /// It has ended, and its output ends here.
    Ended(Box<JobState>, Position),
    /// The output has been shown up to here.
    Shown(Position, Vec<(UnitId, u64)>),
    Notice(UnitId, TerminalNotice),
    Failed(anyhow::Error),
}

/// What a front's threads hold.
#[derive(Clone)]
pub struct Keys(Sender<Event>);

impl Keys {
    pub fn send(&self, gesture: Gesture) {
        let _ = self.0.send(Event::Gesture(gesture));
    }

    /// Returns when there is room for more.
    pub fn type_in(&self, bytes: &[u8]) {
        let (answer, answered) = channel();
        let _ = self.0.send(Event::Typed(bytes.into(), answer));
        let _ = answered.recv();
    }

    pub fn end_input(&self) {
        let _ = self.0.send(Event::EndOfInput);
    }
}

pub struct Session {
    keys: Keys,
    events: Receiver<Event>,
}

impl Default for Session {
    fn default() -> Self {
        let (keys, events) = channel();
        Self { keys: Keys(keys), events }
    }
}

/// Which job to attach to, and how.
#[derive(Clone, Copy)]
pub enum Target<'a> {
    /// It has just been submitted, and is cancelled unless it starts now.
    New(JobId),
    /// With a unit, to see only that one.
    Running(&'a JobState, Option<UnitId>),
}

impl Target<'_> {
    pub fn job(self) -> JobId {
        match self {
            Self::New(job) => job,
            Self::Running(job, _) => job.id,
        }
    }

    fn only(self) -> Option<UnitId> {
        if let Self::Running(_, unit) = self { unit } else { None }
    }

    /// The unit that is asked for its recent output, and then gets the input.
    fn rejoins(self) -> Option<UnitId> {
        let Self::Running(job, only) = self else { return None };
        let live = job.plan.iter().flat_map(|plan| &plan.live);
        only.or(live.min_by_key(|(_, placed)| placed.rank).map(|(&unit, _)| unit))
    }
}

impl Service {
    /// How an interactive job's streams are, if the caller may attach to it.
    pub fn terminal_of(&self, job: &JobState) -> Result<Terminal> {
        let id = job.id;
        let plan = job.plan.as_ref().filter(|plan| plan.spec.manner.interactive);
        let other = format!("`xjob logs --follow {id}` shows its output");
        let plan = plan.with_context(|| format!("job {id} is not interactive; {other}"))?;
        ensure!(
            self.log().user().is_none_or(|user| user == plan.spec.owner),
            "only the owner of job {id} may attach to it; {other}"
        );
        let recipe: Recipe = self.log().get(&plan.spec.main.recipe)?;
        recipe.terminal.with_context(|| format!("job {id} has no terminal; {other}"))
    }
}

/// Why a job that was just submitted is given up.
fn overdue(job: Option<&JobState>, waited: Duration) -> Option<&'static str> {
    match job.map_or(Some(Reason::Manager), |job| job.status(now()).reason) {
        Some(Reason::Manager) if waited > ANSWER => Some("no manager answers"),
        // Another batch system takes its time.
        _ if job
            .and_then(|job| job.plan.as_ref())
            .is_some_and(|plan| plan.driven.is_some() || plan.has_awaited_pilot) =>
        {
            None
        }
        _ if waited > START => Some("it has not started in 20 s"),
        _ => None,
    }
}

/// What it waits for in another batch system.
fn delay(job: &JobState) -> Option<String> {
    let StatusView { reason, detail, .. } = StatusView::new(job);
    let late = if job.plan.as_ref()?.overdue { ", longer than expected" } else { "" };
    matches!(reason, Some(Reason::Batch | Reason::Pilot))
        .then(|| format!("job {} waits{late}: {}", job.id, detail.unwrap_or_default()))
}

impl Session {
    pub fn keys(&self) -> Keys {
        self.keys.clone()
    }

    /// Its threads may outlast it, so the process should end soon after.
    pub fn run(
        self,
        service: &Service,
        target: Target,
        screen: Arc<dyn Screen>,
    ) -> Result<Parting> {
        let (job, is_new) = (target.job(), matches!(target, Target::New(_)));
        let past = Vec::from_iter((!is_new).then(|| Filter::job(Stream::Output, job)));
        let after = service
            .log()
            .newest(&past)?
            .pop()
            .flatten()
            .map_or(Position::START, |last| last.position);
        let _ = self.keys.0.send(Event::Shown(after, Vec::new()));
        let couriers = Couriers::start(service, target, after, screen.clone(), &self.keys.0)?;
        let (mut line, mut is_waiting) = (Line::new(target, &couriers), is_new);
        let parting = self.converse(&mut line, &couriers, &*screen, &mut is_waiting);
        let is_unread = |error: &anyhow::Error| {
            error.downcast_ref().map(std::io::Error::kind) == Some(std::io::ErrorKind::BrokenPipe)
        };
        let cancels = match &parting {
            Ok(Parting::Ended(ended)) => {
                // No supervisor was left to ask.
                if !is_new && !line.was_answered() {
                    for chunk in service.output_tail(ended, target.only(), TERMINAL_RECENT_BYTES)? {
                        screen.show(chunk.pipe, &chunk.bytes)?;
                    }
                }
                return parting;
            }
            Err(error) if is_new && is_unread(error) => true,
            _ => is_waiting,
        };
        if cancels {
            let id = fastrand::u64(1..);
            couriers.send(Message::lone(
                job,
                0,
                id,
                now(),
                Body::JobAsked { id, ask: Ask::Cancel {} },
            ));
        }
        line.detach();
        let is_sent = couriers.flush(if cancels { START } else { LAST_WORDS });
        ensure!(
            is_sent || !cancels,
            "job {job} could not be cancelled, as the log does not answer"
        );
        parting
    }

    fn converse(
        &self,
        line: &mut Line,
        couriers: &Couriers,
        screen: &dyn Screen,
        is_waiting: &mut bool,
    ) -> Result<Parting> {
        let (began, mut pulsed) = (Instant::now(), Instant::now());
        let (mut standing, mut ending, mut shown, mut told) = (None, None, Position::START, None);
        loop {
            match self.events.recv_timeout(if *is_waiting { PULSE / 8 } else { PULSE }).ok() {
                Some(Event::Gesture(Gesture::Interrupt)) if *is_waiting => {
                    return Ok(Parting::CalledOff(128 + libc::SIGINT));
                }
                Some(Event::Gesture(Gesture::Leave(code))) if *is_waiting => {
                    return Ok(Parting::CalledOff(code));
                }
                Some(Event::Gesture(Gesture::Leave(code))) => return Ok(Parting::Left(code)),
                Some(Event::Gesture(Gesture::Interrupt)) => line.interrupt(),
                Some(Event::Gesture(Gesture::Resize)) => line.resize(screen.size()),
                // The unit that has the keyboard may end before the others.
                Some(Event::Typed(bytes, _)) if screen.is_raw() && line.is_unheard() => {
                    bytes.contains(&CTRL_C).then(|| line.interrupt());
                }
                Some(Event::Typed(bytes, answer)) => line.type_in(bytes, answer),
                Some(Event::EndOfInput) => line.end_input(),
                Some(Event::Standing(job)) => {
                    if job.status(now()).state != State::Submitted {
                        *is_waiting = false;
                        screen.begin()?;
                    } else if let news @ Some(_) = delay(&job)
                        && news != told
                    {
                        told = news;
                        told.iter().for_each(xjob_node::warn);
                    }
                    line.follow(&job, screen.size())?;
                    standing = Some(job);
                }
                Some(Event::Began) => *is_waiting = false,
                Some(Event::Ended(job, last)) => (ending, *is_waiting) = (Some((job, last)), false),
                Some(Event::Shown(position, seqs)) => {
                    (shown, *is_waiting) = (position, *is_waiting && seqs.is_empty());
                    seqs.into_iter().for_each(|(unit, seq)| line.confirm(unit, seq));
                }
                Some(Event::Notice(unit, notice)) => line.hear(unit, notice)?,
                Some(Event::Failed(error)) => return Err(error),
                None => {}
            }
            if let Some((job, _)) = ending.take_if(|(_, last)| shown >= *last) {
                return Ok(Parting::Ended(job));
            } else if *is_waiting && let Some(cause) = overdue(standing.as_deref(), began.elapsed())
            {
                bail!("job {} was cancelled: {cause}", line.job);
            } else if pulsed.elapsed() >= PULSE && couriers.is_showing.load(Ordering::Relaxed) {
                pulsed = Instant::now();
                line.tell_all(|seq| TerminalInput::Seen { seq });
            }
        }
    }
}
