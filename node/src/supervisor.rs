//! Watches a unit from its start to its end, as transparently as `time` does.

use std::io::Write;
use std::os::fd::AsFd;
use std::time::Duration;

use nix::sys::signal::Signal;
use xjob_aggregator::State;
use xjob_collectors::{Cgroup, Clock, Collector, Notice};
use xjob_schemas::{Body, Exit, Limit, MILLISECOND, Metric, Nanos, SECOND, Tracking, UnitEnded};

use crate::capture::Capture;
use crate::child::Child;
use crate::console::Console;
use crate::desk::matcher::Matcher;
use crate::desk::{Desk, Order, Unit};
use crate::journal::Journal;
use crate::limits::Limits;
use crate::run::Ended;
use crate::signals::{Received, Signals, asks_to_end};
use crate::worker::wire::Told;
use crate::{LeftoverPolicy, Run};

/// A supervisor is never silent for longer than this.
pub const HEARTBEAT: Nanos = 10 * SECOND;
/// Samples start this close together and spread out to the interval, for the sake of short jobs.
const FIRST_SAMPLE: Nanos = 100 * MILLISECOND;
/// How soon a start or an end of a process is written, whatever the interval.
const FLUSH: Nanos = 500 * MILLISECOND;
/// Processes that end along with the command get this long, and are not called left behind.
const STRAGGLERS: Nanos = 50 * MILLISECOND;
/// From `SIGTERM` to `SIGKILL`; and as long again for that to work.
const KILL_GRACE: Nanos = 3 * SECOND;
/// A stop of the job this soon after a stop signal to the supervisor is job control.
const STOP_WINDOW: Nanos = 5 * SECOND;
/// The same for a cancelled job, which may want to save its work.
const CANCEL_GRACE: Nanos = 10 * SECOND;
/// An array's task that is over by then is announced to the agent only once.
const HUSH: Nanos = 20 * MILLISECOND;
const LEFTOVERS_NAMED: usize = 100;

pub(crate) struct Parts<'a> {
    pub clock: Clock,
    pub child: Child,
    pub signals: &'a mut Signals,
    pub collector: Collector,
    pub journal: Journal,
    pub desk: Desk,
    pub capture: Option<Capture>,
    pub console: Option<Console>,
    pub limits: Limits,
}

impl Parts<'_> {
    fn at_desk<T>(&mut self, work: impl FnOnce(&mut Desk, &mut Unit) -> T) -> T {
        work(
            &mut self.desk,
            &mut Unit {
                clock: self.clock,
                collector: &mut self.collector,
                journal: &mut self.journal,
            },
        )
    }
}

/// The time after the command has ended, while other processes may be left.
struct Afterwards {
    exit: Option<Exit>,
    /// When to stop waiting for them.
    until: Nanos,
}

pub(crate) struct Supervisor<'a> {
    run: &'a Run,
    started: Nanos,
    parts: Parts<'a>,
    interval: Nanos,
    next_sample: Nanos,
    last_served: Nanos,
    last_flush: Nanos,
    last_totals: Nanos,
    /// The last stop signal that came to the supervisor, and when.
    stop_signal: Option<(Nanos, Signal)>,
    child_stopped: bool,
    /// When to send which signal to every process.
    killing: Option<(Nanos, Signal)>,
    cancelled: bool,
    /// Only the first process knows that the unit is to move. The others are ended when it has.
    warned_first: bool,
    /// On request, not by job control.
    suspended: bool,
    afterwards: Option<Afterwards>,
}

impl<'a> Supervisor<'a> {
    pub(crate) fn new(run: &'a Run, started: Nanos, mut parts: Parts<'a>) -> Self {
        parts.limits.set_running(true, started);
        Self {
            run,
            started,
            parts,
            interval: run.interval,
            next_sample: started + FIRST_SAMPLE.min(run.interval),
            last_served: started,
            last_flush: started,
            last_totals: started,
            stop_signal: None,
            child_stopped: false,
            killing: None,
            cancelled: false,
            warned_first: false,
            suspended: false,
            afterwards: None,
        }
    }

    pub(crate) fn watch(&mut self) -> Option<Exit> {
        loop {
            let deadline = self.next_deadline();
            for received in self.wait(deadline) {
                self.on_signal(received);
            }
            self.serve();
            let now = self.parts.clock.now();
            if (self.child_stopped || self.afterwards.is_some())
                && let Some((_, signal)) =
                    self.stop_signal.take().filter(|&(time, _)| now - time < STOP_WINDOW)
            {
                self.suspend(signal);
                continue;
            }
            if let Some(afterwards) =
                self.afterwards.as_ref().filter(|afterwards| now >= afterwards.until)
            {
                return afterwards.exit;
            }
            self.do_what_is_due(now);
        }
    }

    /// Sleeps until there is something to do, and returns the signals that came.
    fn wait(&mut self, deadline: Nanos) -> Vec<Received> {
        let Parts { collector, signals, desk, child, capture, console, journal, .. } =
            &mut self.parts;
        let link = journal.outlet.link();
        let link = link.as_ref().map(|link| link.borrow());
        let mut watched = vec![signals.fd(), desk.fd()];
        watched.extend(child.watch.as_ref().map(AsFd::as_fd));
        watched.extend(link.as_ref().map(|link| link.fd()));
        watched.extend(console.as_ref().map(Console::fd));
        let is_stalled = console.as_ref().is_some_and(Console::is_stalled);
        watched.extend(capture.iter().filter(|_| !is_stalled).flat_map(Capture::fds));
        let hush = link.as_ref().is_some_and(|link| link.hushed).then_some(self.started + HUSH);
        collector.sleep(&watched, hush.map_or(deadline, |hush| hush.min(deadline)));
        if child.has_just_gone() {
            self.next_sample = 0;
        }
        std::iter::from_fn(|| signals.next(child.pid)).collect()
    }

    /// Takes in what the kernel, the job and its users have to say.
    fn serve(&mut self) {
        self.last_served = self.parts.clock.now();
        let notices = self.parts.collector.follow();
        self.on_notices(notices);
        let now = self.parts.clock.now();
        let Parts { capture, console, journal, .. } = &mut self.parts;
        if let Some((capture, console)) = capture.as_mut().zip(console.as_mut()) {
            if console.serve(capture, journal, now) {
                self.signal_all(now, libc::SIGINT, false);
            }
        } else if let Some(capture) = capture {
            capture.read(None, journal, now);
        }
        self.serve_agent(now);
        for order in self.parts.at_desk(Desk::serve) {
            let now = self.parts.clock.now();
            match order {
                Order::Signal { signal, all: false } => self.parts.collector.signal_first(signal),
                Order::Signal { signal, all: true } => self.signal_all(now, signal, false),
                Order::SignalProcess { signal, process } => {
                    self.sample(now, false);
                    self.parts.collector.signal_process(process, signal);
                }
                Order::Cancel => {
                    self.begin_to_end(now, Signal::SIGTERM);
                    self.cancelled = true;
                }
                Order::Evict { signal, grace } => self.evict(now, signal, grace),
                Order::Suspend(suspended) => self.set_suspended(now, suspended),
                Order::Interval(interval) => (self.interval, self.next_sample) = (interval, now),
            }
        }
    }

    fn serve_agent(&mut self, now: Nanos) {
        let Some(link) = self.parts.journal.outlet.link() else { return };
        if now >= self.started + HUSH && std::mem::take(&mut link.borrow_mut().hushed) {
            link.borrow_mut().announce();
        }
        let next = || link.borrow_mut().receive();
        while let Some(Told::Request(_, id, request)) = next() {
            self.parts.at_desk(|desk, unit| desk.answer_in_log(unit, id, request));
        }
    }

    /// It was cancelled, or has passed a limit.
    fn is_ending(&self) -> bool {
        self.cancelled || self.parts.limits.passed.is_some()
    }

    fn begin_to_end(&mut self, now: Nanos, signal: Signal) {
        let is_far = self.killing.is_some_and(|(time, _)| time > now + CANCEL_GRACE);
        if !self.is_ending() || is_far || signal == Signal::SIGKILL {
            self.killing = Some((now, signal));
        }
    }

    fn evict(&mut self, now: Nanos, signal: i32, grace: Nanos) {
        if self.is_ending() {
            return;
        }
        self.set_suspended(now, false);
        self.parts.desk.evict_steps(signal, grace);
        let ends = [libc::SIGTERM, libc::SIGINT, libc::SIGHUP].contains(&signal);
        if ends || self.afterwards.is_some() {
            self.parts.collector.signal_all(signal, false);
        } else {
            self.parts.collector.signal_first(signal);
            self.warned_first = true;
        }
        self.cancelled = true;
        self.killing.get_or_insert((now.saturating_add(grace), Signal::SIGKILL));
    }

    fn pass_limit(&mut self, now: Nanos, limit: Limit) {
        let was_ending = self.is_ending();
        self.begin_to_end(
            now,
            if limit == Limit::Memory { Signal::SIGKILL } else { Signal::SIGTERM },
        );
        if !was_ending {
            self.parts.limits.passed = Some(limit);
        }
        self.parts.limits.set_running(false, now);
    }

    fn set_suspended(&mut self, now: Nanos, suspended: bool) {
        if !suspended {
            // Also if a signal stopped them.
            self.signal_all(now, libc::SIGCONT, false);
        }
        if self.is_ending() || std::mem::replace(&mut self.suspended, suspended) == suspended {
            return;
        }
        self.parts.limits.set_running(!suspended, now);
        if suspended {
            // The second time finds what was forked during the first.
            (0..2).for_each(|_| self.signal_all(self.parts.clock.now(), libc::SIGSTOP, false));
            self.announce(Body::UnitSuspended {}, State::Suspended);
        } else {
            self.announce(Body::UnitResumed {}, State::Running);
        }
    }

    fn signal_all(&mut self, now: Nanos, signal: i32, group_has_it: bool) {
        self.sample(now, false);
        self.parts.collector.signal_all(signal, group_has_it);
    }

    /// As when a terminal is closed, which a shell does not ignore.
    fn hang_up(&mut self, now: Nanos) {
        if self.parts.console.as_ref().is_some_and(|console| console.keyboard) {
            self.signal_all(now, libc::SIGHUP, false);
            self.parts.collector.signal_all(libc::SIGCONT, false);
        }
    }

    fn next_deadline(&self) -> Nanos {
        let flush = self.parts.collector.has_changes().then_some(self.last_flush + FLUSH);
        let (until, killing) = (
            self.afterwards.as_ref().map(|afterwards| afterwards.until),
            self.killing.map(|(time, _)| time),
        );
        let output = self.parts.capture.as_ref().and_then(Capture::deadline);
        let console = self.parts.console.as_ref().and_then(Console::deadline);
        [
            flush,
            until,
            killing,
            output,
            console,
            self.parts.limits.deadline(),
            self.parts.desk.deadline(),
        ]
        .into_iter()
        .flatten()
        .fold(self.next_sample.min(self.last_totals + HEARTBEAT), Nanos::min)
    }

    fn do_what_is_due(&mut self, now: Nanos) {
        if self.parts.limits.deadline().is_some_and(|deadline| now >= deadline) {
            self.pass_limit(now, Limit::Time);
        }
        if let Some((_, signal)) = self.killing.take_if(|&mut (time, _)| now >= time) {
            self.signal_all(now, signal as i32, false);
            if signal == Signal::SIGTERM
                && !self.is_ending()
                && let alive @ 1.. = self.parts.collector.alive().len()
            {
                crate::warn(format_args!("killing what the command left behind: {alive} in all"));
            }
            if signal == Signal::SIGTERM {
                self.parts.desk.evict_steps(libc::SIGTERM, CANCEL_GRACE);
                self.hang_up(now);
            }
            // A stopped process acts on SIGTERM only once it goes on.
            self.parts.collector.signal_all(libc::SIGCONT, false);
            let grace = if self.is_ending() { CANCEL_GRACE } else { KILL_GRACE };
            self.killing = Some((
                now + if signal == Signal::SIGKILL { STRAGGLERS } else { grace },
                Signal::SIGKILL,
            ));
        } else if now >= self.next_sample {
            self.sample(now, false);
        } else if self.parts.collector.has_changes() && now >= self.last_flush + FLUSH {
            self.flush(now, false);
        } else if now >= self.last_totals + HEARTBEAT {
            self.last_totals = now;
            self.parts.journal.repeat_totals(now);
        }
        self.parts.journal.commit(now);
    }

    fn flush(&mut self, now: Nanos, last: bool) {
        self.parts.at_desk(|desk, unit| desk.flush(unit, last));
        self.parts.journal.write_readings(now, self.parts.collector.flush(last, self.last_served));
        self.last_flush = now;
    }

    fn sample(&mut self, now: Nanos, last: bool) {
        let totals = self.parts.collector.sample(now);
        self.flush(now, last);
        self.parts.journal.write_totals(now, totals.clone());
        let time_left = self.parts.limits.time_left(now);
        self.parts.at_desk(|desk, unit| desk.sample(unit, now, &totals, time_left));
        if self.parts.limits.is_over_memory(&totals) {
            self.pass_limit(now, Limit::Memory);
        }
        let notices = self.parts.collector.take_notices();
        self.on_notices(notices);
        // No wait says when an adopted tree is gone, nor a job's beside children from before it.
        let adopted = self.parts.child.is_adopted();
        if (adopted || self.afterwards.is_some()) && self.parts.collector.alive().is_empty() {
            self.afterwards.get_or_insert(Afterwards { exit: None, until: now }).until = now;
        }
        let (elapsed, interval) =
            (self.parts.clock.now() - self.started, self.parts.limits.interval(self.interval));
        self.next_sample =
            self.started + (elapsed * 2).max(FIRST_SAMPLE).min((elapsed / interval + 1) * interval);
        self.last_totals = now;
    }

    fn on_signal(&mut self, Received { signal, pass_on, to_group }: Received) {
        let now = self.parts.clock.now();
        match Signal::try_from(signal) {
            Ok(stop @ (Signal::SIGTSTP | Signal::SIGTTIN | Signal::SIGTTOU))
                if self.parts.capture.is_none() =>
            {
                self.stop_signal = Some((now, stop))
            }
            Ok(Signal::SIGCONT) => self.stop_signal = None,
            _ => {}
        }
        // Slurm is ending the step, so its script need not.
        self.cancelled |=
            asks_to_end(signal) && self.parts.desk.kin.as_ref().is_some_and(|kin| !kin.is_script());
        match &mut self.afterwards {
            // An adopted process is someone else's: our signals are only about the watching.
            _ if self.parts.child.is_adopted() => {
                self.child_stopped = self.stop_signal.is_some();
                if asks_to_end(signal) {
                    self.afterwards = Some(Afterwards { exit: None, until: now });
                }
            }
            None if pass_on => self.parts.collector.signal_first(signal),
            // While we wait for leftovers, they are the job.
            Some(afterwards) if self.run.leftover == LeftoverPolicy::Wait => {
                if asks_to_end(signal) {
                    afterwards.until = afterwards.until.min(now + SECOND);
                }
                self.signal_all(now, signal, to_group);
            }
            _ => {}
        }
    }

    fn on_notices(&mut self, notices: Vec<Notice>) {
        let now = self.parts.clock.now();
        for notice in notices {
            match notice {
                Notice::Stopped => self.child_stopped = true,
                Notice::Continued => self.child_stopped = false,
                Notice::Ended(exit) => {
                    if self.warned_first {
                        self.begin_to_end(now, Signal::SIGTERM);
                    }
                    let until = match self.run.leftover {
                        _ if self.is_ending() => {
                            let kill = self.killing.map_or(now, |(time, _)| time);
                            kill.max(now + CANCEL_GRACE).saturating_add(KILL_GRACE)
                        }
                        LeftoverPolicy::Leave => now + STRAGGLERS,
                        LeftoverPolicy::Wait => Nanos::MAX,
                        LeftoverPolicy::Kill => {
                            self.killing = Some((now, Signal::SIGTERM));
                            now + 2 * KILL_GRACE
                        }
                    };
                    (self.afterwards, self.child_stopped) =
                        (Some(Afterwards { exit: Some(exit), until }), false);
                    if !self.is_ending() {
                        self.hang_up(now);
                    }
                }
                Notice::Stranger(pid, exit) => self.parts.desk.child_ended(pid, exit),
                Notice::Empty => {
                    self.afterwards.iter_mut().for_each(|afterwards| afterwards.until = now)
                }
                Notice::Caveat(reason) => {
                    let sampled = self.parts.collector.tracking() == Tracking::Sampled;
                    self.parts
                        .journal
                        .write(now, Body::TrackingDegraded { reason: reason.into(), sampled });
                }
            }
        }
    }

    fn announce(&mut self, event: Body, state: State) {
        let now = self.parts.clock.now();
        self.parts.journal.write(now, event);
        self.parts.at_desk(|desk, unit| desk.set_state(unit, state));
        self.parts.journal.commit(now);
    }

    fn suspend(&mut self, signal: Signal) {
        self.sample(self.parts.clock.now(), false);
        self.announce(Body::UnitSuspended {}, State::Suspended);
        // Stopped in the middle of a commit, it would keep every other writer out of the log.
        let waiter = self.parts.journal.outlet.waiter();
        self.parts.signals.stop_self(signal, || _ = waiter.settle(Duration::from_secs(1)));
        self.child_stopped = false;
        self.announce(Body::UnitResumed {}, State::Running);
    }

    pub(crate) fn finish(
        mut self,
        exit: Option<Exit>,
        cgroup: &Cgroup,
        mut matcher: Matcher,
    ) -> Ended {
        let now = self.parts.clock.now();
        matcher.finish(Duration::from_secs(1));
        if let Parts { capture: Some(capture), console, journal, .. } = &mut self.parts {
            capture.drain(console.as_mut(), journal, now);
        }
        self.sample(now, true);
        let mut left_behind = self.parts.collector.alive();
        let (alive, state) =
            (left_behind.len(), State::after(exit, self.cancelled, self.parts.limits.passed));
        left_behind.truncate(LEFTOVERS_NAMED);
        self.parts.at_desk(|desk, unit| desk.set_state(unit, state));
        // The results of actions belong in the job's events, before its end.
        while self.parts.desk.is_acting() {
            self.parts.journal.commit(now);
            if self
                .wait(self.parts.clock.now() + SECOND)
                .iter()
                .any(|received| asks_to_end(received.signal))
            {
                break;
            }
            self.serve();
        }
        let idle_rules = self.parts.at_desk(Desk::close);
        let Parts { child, collector, mut journal, capture, mut console, limits, .. } = self.parts;
        let error = child.failure();
        if let Some(mut capture) = capture {
            error.iter().for_each(|error| _ = writeln!(std::io::stderr(), "xjob: {error}"));
            capture.drain(console.as_mut(), &mut journal, now);
        }
        journal.write_checkpoint_if_due(now);
        let mut report = UnitEnded {
            exit,
            wall: now - self.started,
            error,
            limit: limits.passed,
            last_output: journal.last_output(),
            cgroup: cgroup.since_start(),
            dropped_messages: journal.outlet.dropped(),
            left_behind,
            idle_rules,
            cancelled: self.cancelled,
            ..journal.unit.report(self.started)
        };
        report.totals.set(Metric::LIVE_PROCESSES, alive as i64);
        journal.write(now, Body::UnitEnded(report));
        // The agent is told once, when the unit is over.
        journal.outlet.link().iter().for_each(|link| link.borrow_mut().hushed = true);
        journal.commit(now);
        Ended { journal, exit, left_behind: alive > 0, matcher, spares: collector.into_spares() }
    }
}
