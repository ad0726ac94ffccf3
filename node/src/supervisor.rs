//! Watches a unit from its start to its end, as transparently as `time` does.

use std::os::fd::AsFd;
use std::time::Duration;

use nix::sys::signal::Signal;
use xjob_aggregator::State;
use xjob_collectors::{Cgroup, Clock, Collector, Notice};
use xjob_schemas::{Body, Exit, MILLISECOND, Metric, Nanos, SECOND, Tracking, UnitEnded};

use crate::child::Child;
use crate::desk::matcher::Matcher;
use crate::desk::{Desk, Order, Unit};
use crate::journal::Journal;
use crate::signals::{Received, Signals};
use crate::{Finished, LeftoverPolicy, Run};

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
const LEFTOVERS_NAMED: usize = 100;

pub(crate) struct Parts {
    pub clock: Clock,
    pub child: Child,
    pub signals: Signals,
    pub collector: Collector,
    pub journal: Journal,
    pub desk: Desk,
}

impl Parts {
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
    parts: Parts,
    interval: Nanos,
    next_sample: Nanos,
    last_flush: Nanos,
    last_totals: Nanos,
    /// The last stop signal that came to the supervisor, and when.
    stop_signal: Option<(Nanos, Signal)>,
    child_stopped: bool,
    /// When to send which signal to every process.
    killing: Option<(Nanos, Signal)>,
    cancelled: bool,
    afterwards: Option<Afterwards>,
}

fn asks_to_end(signal: i32) -> bool {
    [libc::SIGINT, libc::SIGTERM, libc::SIGHUP, libc::SIGQUIT].contains(&signal)
}

impl<'a> Supervisor<'a> {
    pub(crate) fn new(run: &'a Run, started: Nanos, parts: Parts) -> Self {
        Self {
            run,
            started,
            parts,
            interval: run.interval,
            next_sample: started + FIRST_SAMPLE.min(run.interval),
            last_flush: started,
            last_totals: started,
            stop_signal: None,
            child_stopped: false,
            killing: None,
            cancelled: false,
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
        let Parts { collector, signals, desk, child, .. } = &mut self.parts;
        let watched =
            [signals.fd(), desk.fd()].into_iter().chain(child.watch.as_ref().map(AsFd::as_fd));
        collector.sleep(&watched.collect::<Vec<_>>(), deadline);
        if child.has_just_gone() {
            self.next_sample = 0;
        }
        std::iter::from_fn(|| signals.next(child.pid)).collect()
    }

    /// Takes in what the kernel, the job and its users have to say.
    fn serve(&mut self) {
        let notices = self.parts.collector.follow();
        self.on_notices(notices);
        for order in self.parts.at_desk(Desk::serve) {
            let now = self.parts.clock.now();
            match order {
                Order::Signal { signal, all: false } => self.parts.collector.signal_first(signal),
                Order::Signal { signal, all: true } => self.signal_all(now, signal, false),
                Order::Cancel if !std::mem::replace(&mut self.cancelled, true) => {
                    self.killing = Some((now, Signal::SIGTERM))
                }
                Order::Cancel => {}
                Order::Interval(interval) => (self.interval, self.next_sample) = (interval, now),
            }
        }
    }

    fn signal_all(&mut self, now: Nanos, signal: i32, group_has_it: bool) {
        self.sample(now, false);
        self.parts.collector.signal_all(signal, group_has_it);
    }

    fn next_deadline(&self) -> Nanos {
        let flush = self.parts.collector.has_changes().then_some(self.last_flush + FLUSH);
        let (until, killing) = (
            self.afterwards.as_ref().map(|afterwards| afterwards.until),
            self.killing.map(|(time, _)| time),
        );
        [flush, until, killing, self.parts.desk.deadline()]
            .into_iter()
            .flatten()
            .fold(self.next_sample.min(self.last_totals + HEARTBEAT), Nanos::min)
    }

    fn do_what_is_due(&mut self, now: Nanos) {
        if let Some((_, signal)) = self.killing.take_if(|&mut (time, _)| now >= time) {
            self.signal_all(now, signal as i32, false);
            if signal == Signal::SIGTERM
                && !self.cancelled
                && let alive @ 1.. = self.parts.collector.alive().len()
            {
                crate::warn(format_args!("killing what the command left behind: {alive} in all"));
            }
            // A stopped process acts on SIGTERM only once it goes on.
            self.parts.collector.signal_all(libc::SIGCONT, false);
            let grace = if self.cancelled { CANCEL_GRACE } else { KILL_GRACE };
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
        self.parts.journal.write_readings(now, self.parts.collector.flush(last));
        self.last_flush = now;
    }

    fn sample(&mut self, now: Nanos, last: bool) {
        let totals = self.parts.collector.sample(now);
        self.flush(now, last);
        self.parts.journal.write_totals(now, totals.clone());
        self.parts.at_desk(|desk, unit| desk.sample(unit, now, &totals));
        let notices = self.parts.collector.take_notices();
        self.on_notices(notices);
        // No wait says when an adopted tree is gone, nor a job's beside children from before it.
        let adopted = self.parts.child.is_adopted();
        if (adopted || self.afterwards.is_some()) && self.parts.collector.alive().is_empty() {
            self.afterwards.get_or_insert(Afterwards { exit: None, until: now }).until = now;
        }
        let elapsed = self.parts.clock.now() - self.started;
        self.next_sample = self.started
            + (elapsed * 2).max(FIRST_SAMPLE).min((elapsed / self.interval + 1) * self.interval);
        self.last_totals = now;
    }

    fn on_signal(&mut self, Received { signal, pass_on, to_group }: Received) {
        let now = self.parts.clock.now();
        match Signal::try_from(signal) {
            Ok(stop @ (Signal::SIGTSTP | Signal::SIGTTIN | Signal::SIGTTOU)) => {
                self.stop_signal = Some((now, stop))
            }
            Ok(Signal::SIGCONT) => self.stop_signal = None,
            _ => {}
        }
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
                    let until = match self.run.leftover {
                        _ if self.cancelled => now + CANCEL_GRACE + KILL_GRACE,
                        LeftoverPolicy::Leave => now + STRAGGLERS,
                        LeftoverPolicy::Wait => Nanos::MAX,
                        LeftoverPolicy::Kill => {
                            self.killing = Some((now, Signal::SIGTERM));
                            now + 2 * KILL_GRACE
                        }
                    };
                    (self.afterwards, self.child_stopped) =
                        (Some(Afterwards { exit: Some(exit), until }), false);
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
        let waiter = self.parts.journal.outbox.waiter();
        self.parts.signals.stop_self(signal, || _ = waiter.settle(Duration::from_secs(1)));
        self.child_stopped = false;
        self.announce(Body::UnitResumed {}, State::Running);
    }

    pub(crate) fn finish(
        mut self,
        exit: Option<Exit>,
        cgroup: &Cgroup,
        mut matcher: Matcher,
    ) -> Finished {
        let now = self.parts.clock.now();
        matcher.finish(Duration::from_secs(1));
        self.sample(now, true);
        let mut left_behind = self.parts.collector.alive();
        let (alive, state) = (left_behind.len(), State::after(exit, self.cancelled));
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
        let Parts { child, signals, collector, mut journal, .. } = self.parts;
        journal.write_checkpoint_if_due(now);
        let mut report = UnitEnded {
            exit,
            wall: now - self.started,
            error: child.failure(),
            cgroup: cgroup.since_start(),
            dropped_messages: journal.outbox.dropped(),
            left_behind,
            idle_rules,
            cancelled: self.cancelled,
            ..journal.unit.report(self.started)
        };
        report.totals.set(Metric::LIVE_PROCESSES, alive as i64);
        journal.write(now, Body::UnitEnded(report));
        journal.commit(now);
        drop(collector);
        journal.outbox.close();
        let interrupted = signals.interrupted;
        signals.restore();
        // Whoever reads the job's output may be slow, and must still get all of it.
        matcher.finish(if alive == 0 { Duration::MAX } else { Duration::ZERO });
        Finished { job: journal.job, exit, interrupted, outbox: journal.outbox }
    }
}
