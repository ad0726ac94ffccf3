//! Watches a unit from its start to its end, as transparently as `time` does.

use std::time::Duration;

use nix::sys::signal::Signal;
use xjob_collectors::{Cgroup, Clock, Collector, Notice};
use xjob_schemas::{Body, Exit, MILLISECOND, Metric, Nanos, SECOND, Tracking, UnitEnded};

use crate::child::Child;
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
const LEFTOVERS_NAMED: usize = 100;

/// The time after the command has ended, while other processes may be left.
struct Afterwards {
    exit: Exit,
    /// When to stop waiting for them.
    until: Nanos,
    /// When to send which signal to all of them.
    signal: Option<(Nanos, Signal)>,
}

pub(crate) struct Supervisor<'a> {
    run: &'a Run,
    clock: Clock,
    started: Nanos,
    child: Child,
    signals: Signals,
    collector: Collector,
    journal: Journal,
    next_sample: Nanos,
    last_flush: Nanos,
    last_totals: Nanos,
    /// The last stop signal that came to the supervisor, and when.
    stop_signal: Option<(Nanos, Signal)>,
    child_stopped: bool,
    afterwards: Option<Afterwards>,
}

impl<'a> Supervisor<'a> {
    pub(crate) fn new(
        run: &'a Run,
        clock: Clock,
        started: Nanos,
        child: Child,
        signals: Signals,
        collector: Collector,
        journal: Journal,
    ) -> Self {
        Self {
            run,
            clock,
            started,
            child,
            signals,
            collector,
            journal,
            next_sample: started + FIRST_SAMPLE.min(run.interval),
            last_flush: started,
            last_totals: started,
            stop_signal: None,
            child_stopped: false,
            afterwards: None,
        }
    }

    pub(crate) fn watch(&mut self) -> Exit {
        loop {
            self.collector.sleep(self.signals.fd(), self.next_deadline());
            while let Some(received) = self.signals.next(self.child.pid) {
                self.on_signal(received);
            }
            let notices = self.collector.follow();
            self.on_notices(notices);
            let now = self.clock.now();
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

    fn next_deadline(&self) -> Nanos {
        let flush = self.collector.has_changes().then_some(self.last_flush + FLUSH);
        let afterwards = self.afterwards.iter().flat_map(|afterwards| {
            [Some(afterwards.until), afterwards.signal.map(|(time, _)| time)]
        });
        afterwards
            .chain([flush])
            .flatten()
            .fold(self.next_sample.min(self.last_totals + HEARTBEAT), Nanos::min)
    }

    fn do_what_is_due(&mut self, now: Nanos) {
        let signal = self
            .afterwards
            .as_mut()
            .and_then(|afterwards| afterwards.signal.take_if(|&mut (time, _)| now >= time));
        if now >= self.next_sample || signal.is_some() {
            self.sample(now, false);
            if let Some(afterwards) = &mut self.afterwards {
                if let Some((_, signal)) = signal {
                    if signal == Signal::SIGTERM
                        && let alive @ 1.. = self.collector.alive().len()
                    {
                        crate::warn(format_args!(
                            "killing what the command left behind: {alive} in all"
                        ));
                    }
                    // A stopped process acts on SIGTERM only once it goes on.
                    [signal, Signal::SIGCONT]
                        .into_iter()
                        .for_each(|signal| self.collector.signal_all(signal as i32, false));
                    let pause = if signal == Signal::SIGKILL { STRAGGLERS } else { KILL_GRACE };
                    afterwards.signal = Some((now + pause, Signal::SIGKILL));
                }
                // With children from before the job, the supervisor is never childless.
                if self.collector.alive().is_empty() {
                    afterwards.until = now;
                }
            }
        } else if self.collector.has_changes() && now >= self.last_flush + FLUSH {
            self.last_flush = now;
            self.journal.write_readings(now, self.collector.flush(false));
        } else if now >= self.last_totals + HEARTBEAT {
            self.last_totals = now;
            self.journal.repeat_totals(now);
        }
        self.journal.commit(now);
    }

    fn sample(&mut self, now: Nanos, last: bool) {
        let totals = self.collector.sample(now);
        self.journal.write_readings(now, self.collector.flush(last));
        self.journal.write_totals(now, totals);
        let notices = self.collector.take_notices();
        self.on_notices(notices);
        let (elapsed, interval) = (self.clock.now() - self.started, self.run.interval);
        self.next_sample =
            self.started + (elapsed * 2).max(FIRST_SAMPLE).min((elapsed / interval + 1) * interval);
        (self.last_flush, self.last_totals) = (now, now);
    }

    fn on_signal(&mut self, Received { signal, pass_on, to_group }: Received) {
        let (now, known) = (self.clock.now(), Signal::try_from(signal));
        match known {
            Ok(stop @ (Signal::SIGTSTP | Signal::SIGTTIN | Signal::SIGTTOU)) => {
                self.stop_signal = Some((now, stop))
            }
            Ok(Signal::SIGCONT) => self.stop_signal = None,
            _ => {}
        }
        match (&mut self.afterwards, known) {
            // SAFETY: kill takes no pointer. The child is not reaped, so its pid is its own.
            (None, _) if pass_on => _ = unsafe { libc::kill(self.child.pid.as_raw(), signal) },
            // While we wait for leftovers, they are the job.
            (Some(afterwards), known) if self.run.leftover == LeftoverPolicy::Wait => {
                if let Ok(Signal::SIGINT | Signal::SIGTERM | Signal::SIGHUP | Signal::SIGQUIT) =
                    known
                {
                    afterwards.until = afterwards.until.min(now + SECOND);
                }
                self.sample(now, false);
                self.collector.signal_all(signal, to_group);
            }
            _ => {}
        }
    }

    fn on_notices(&mut self, notices: Vec<Notice>) {
        let now = self.clock.now();
        for notice in notices {
            match notice {
                Notice::Stopped => self.child_stopped = true,
                Notice::Continued => self.child_stopped = false,
                Notice::Ended(exit) => {
                    let (until, signal) = match self.run.leftover {
                        LeftoverPolicy::Leave => (now + STRAGGLERS, None),
                        LeftoverPolicy::Wait => (Nanos::MAX, None),
                        LeftoverPolicy::Kill => {
                            (now + 2 * KILL_GRACE, Some((now, Signal::SIGTERM)))
                        }
                    };
                    (self.afterwards, self.child_stopped) =
                        (Some(Afterwards { exit, until, signal }), false);
                }
                Notice::Empty => {
                    self.afterwards.iter_mut().for_each(|afterwards| afterwards.until = now)
                }
                Notice::Caveat(reason) => {
                    let sampled = self.collector.tracking() == Tracking::Sampled;
                    self.journal
                        .write(now, Body::TrackingDegraded { reason: reason.into(), sampled });
                }
            }
        }
    }

    fn suspend(&mut self, signal: Signal) {
        let now = self.clock.now();
        self.sample(now, false);
        self.journal.write(now, Body::UnitSuspended {});
        self.journal.commit(now);
        // Stopped in the middle of a commit, it would keep every other writer out of the log.
        self.signals.stop_self(signal, || _ = self.journal.outbox.settle(Duration::from_secs(1)));
        let now = self.clock.now();
        self.child_stopped = false;
        self.journal.write(now, Body::UnitResumed {});
        self.journal.commit(now);
    }

    pub(crate) fn finish(mut self, exit: Exit, cgroup: &Cgroup) -> Finished {
        let now = self.clock.now();
        self.sample(now, true);
        self.journal.write_checkpoint_if_due(now);
        let mut left_behind = self.collector.alive();
        let mut report = UnitEnded {
            exit: Some(exit),
            error: self.child.failure(&self.run.command[0]),
            cgroup: cgroup.since_start(),
            dropped_messages: self.journal.outbox.dropped(),
            ..self.journal.unit.report(self.started)
        };
        report.totals.set(Metric::LIVE_PROCESSES, left_behind.len() as i64);
        left_behind.truncate(LEFTOVERS_NAMED);
        self.journal.write(now, Body::UnitEnded(UnitEnded { left_behind, ..report }));
        self.journal.commit(now);
        drop(self.collector);
        self.journal.outbox.close();
        let interrupted = self.signals.interrupted;
        self.signals.restore();
        Finished { job: self.journal.job, exit, interrupted, outbox: self.journal.outbox }
    }
}
