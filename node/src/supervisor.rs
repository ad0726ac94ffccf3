//! Runs one unit from start to end, as transparently as `time` does.

use std::ffi::OsString;
use std::time::Duration;

use anyhow::{Context, Result};
use nix::sys::signal::Signal;
use nix::unistd::{SysconfVar, User, getuid, sysconf};
use xjob_aggregator::JobState;
use xjob_collectors::{Cgroup, Clock, Collector, Notice, Options};
use xjob_schemas::{
    Body, Exit, JobCreated, MILLISECOND, Metric, Nanos, SECOND, UnitEnded, UnitStarted,
};
use xjob_store::{Location, SpoolName};

use crate::child::Child;
use crate::journal::Journal;
use crate::seat::Seat;
use crate::signals::{Received, Signals};
use crate::{Inherited, Outbox, warn};

/// A supervisor is never silent for longer than this.
pub const HEARTBEAT: Nanos = 10 * SECOND;
/// Samples start this close together and spread out to the interval, for the sake of short jobs.
const FIRST_SAMPLE: Nanos = 100 * MILLISECOND;
/// How soon a start or an end of a process is written, whatever the interval.
const FLUSH: Nanos = 500 * MILLISECOND;
/// How long the command's start waits for the log, so that the job can be found once it runs.
const START_PATIENCE: Duration = Duration::from_millis(250);
/// Processes that end along with the command get this long, and are not called left behind.
const STRAGGLERS: Nanos = 50 * MILLISECOND;
/// From `SIGTERM` to `SIGKILL`; and as long again for that to work.
const KILL_GRACE: Nanos = 3 * SECOND;
/// A stop of the job this soon after a stop signal to the supervisor is job control.
const STOP_WINDOW: Nanos = 5 * SECOND;
const COMMAND_BYTES: usize = 32 << 10;
const LEFTOVERS_NAMED: usize = 100;

/// What to do about processes that are alive when the command has ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LeftoverPolicy {
    Leave,
    Wait,
    Kill,
}

pub struct Run {
    /// Not empty.
    pub command: Vec<OsString>,
    pub name: Option<String>,
    pub tags: Vec<String>,
    pub interval: Nanos,
    pub leftover: LeftoverPolicy,
    pub tracking: Options,
    /// The job to create or join, and how many units it is to have.
    pub key: Option<String>,
    pub units: Option<u32>,
    /// The caller will want the job's records afterwards, even if the log cannot be had.
    pub keep_records: bool,
}

pub struct Finished {
    /// As this supervisor alone has seen it.
    pub job: JobState,
    pub exit: Exit,
    /// Ctrl-C was typed while it ran.
    pub interrupted: bool,
    pub outbox: Outbox,
}

impl Run {
    /// This process must have no other threads. An error means that the command was not started.
    pub fn supervise(self, location: &Location, inherited: &Inherited) -> Result<Finished> {
        let uid = getuid();
        let owner =
            User::from_uid(uid).ok().flatten().map_or_else(|| uid.to_string(), |user| user.name);
        let seat = match &self.key {
            Some(key) => Seat::join(location, &owner, key, self.units)?,
            None => Seat::alone(),
        };
        let mut signals = Signals::block()?;
        nix::sys::prctl::set_child_subreaper(true).context("cannot adopt the job's orphans")?;
        let variables = [
            ("XJOB_JOB", seat.job.to_string()),
            ("XJOB_UNIT", seat.unit.to_string()),
            ("XJOB_NODE", location.node().into()),
        ];
        let child = Child::hold(&self.command, &variables, inherited)?;
        signals.add_witness();

        let name = SpoolName { job: seat.job, unit: seat.unit, writer: fastrand::u64(..) };
        let mut journal =
            Journal::new(name, Outbox::start(location.clone(), name, self.keep_records));
        let (clock, cgroup, command, pid) =
            (Clock::start(), Cgroup::enclosing(), self.command_text(), child.pid.as_raw() as u32);
        let mut warnings = Vec::new();
        let mut collector =
            Collector::attach(pid, command.clone(), self.tracking, clock, &mut warnings);
        warnings.into_iter().for_each(warn);
        let log_answers = journal.outbox.settle(START_PATIENCE);

        let started = collector.begin();
        let program = || command[0].rsplit('/').next().unwrap_or_default().to_owned();
        let job_name = self.name.clone().or(self.key.clone()).unwrap_or_else(program);
        journal.write(
            started,
            Body::JobCreated(JobCreated {
                name: job_name,
                owner,
                tags: self.tags.clone(),
                units: seat.units,
            }),
        );
        let unit = UnitStarted {
            node: location.node().into(),
            node_cpus: sysconf(SysconfVar::_NPROCESSORS_ONLN).ok().flatten().unwrap_or(1) as u32,
            attempt: 1,
            rank: seat.rank,
            command,
            directory: std::env::current_dir().ok().map(|path| path.to_string_lossy().into_owned()),
            pid,
            supervisor_pid: std::process::id(),
            interval: self.interval,
            tracking: collector.tracking(),
            sources: collector.sources(),
            memory_limit_bytes: cgroup.memory_limit_bytes,
            cpu_limit_cores: cgroup.cpu_limit_cores,
        };
        journal.write(started, Body::UnitStarted(unit));
        journal.write_readings(started, collector.flush(false));
        journal.write_totals(
            started,
            [(Metric::CPU, 0), (Metric::PROCESSES, 1), (Metric::THREADS, 1)].into(),
        );
        journal.commit(started);
        if log_answers {
            journal.outbox.settle(START_PATIENCE);
        }
        child.release();

        let mut supervisor =
            Supervisor::new(&self, clock, started, child, signals, collector, journal);
        let exit = supervisor.watch();
        Ok(supervisor.finish(exit, &cgroup))
    }

    /// The command as text, cut with an ellipsis if it is very long.
    fn command_text(&self) -> Vec<String> {
        let (mut words, mut room) = (Vec::new(), COMMAND_BYTES);
        for word in self.command.iter().map(|word| word.to_string_lossy()) {
            if word.len() >= room {
                words.push(format!("{}…", &word[..word.floor_char_boundary(room)]));
                break;
            }
            room -= word.len() + 1;
            words.push(word.into_owned());
        }
        words
    }
}

/// The time after the command has ended, while other processes may be left.
struct Afterwards {
    exit: Exit,
    /// When to stop waiting for them.
    until: Nanos,
    /// When to send which signal to all of them.
    signal: Option<(Nanos, Signal)>,
}

struct Supervisor<'a> {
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
    fn new(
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

    fn watch(&mut self) -> Exit {
        loop {
            self.collector.sleep(self.signals.fd(), self.next_deadline());
            while let Some(received) = self.signals.next(self.child.pid) {
                self.on_signal(received);
            }
            let notices = self.collector.follow();
            self.on_notices(notices);
            let now = self.clock.now();
            if self.child_stopped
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
                    // A stopped process acts on SIGTERM only once it goes on.
                    [signal, Signal::SIGCONT]
                        .into_iter()
                        .for_each(|signal| self.collector.signal_all(signal as i32));
                    let pause = if signal == Signal::SIGKILL { STRAGGLERS } else { KILL_GRACE };
                    afterwards.signal = (self.run.leftover == LeftoverPolicy::Kill)
                        .then_some((now + pause, Signal::SIGKILL));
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

    fn on_signal(&mut self, Received { signal, pass_on }: Received) {
        let now = self.clock.now();
        match (&mut self.afterwards, Signal::try_from(signal)) {
            (None, known) => {
                if pass_on {
                    // SAFETY: kill takes no pointer. The child is not reaped, so its pid is its own.
                    unsafe { libc::kill(self.child.pid.as_raw(), signal) };
                }
                match known {
                    Ok(stop @ (Signal::SIGTSTP | Signal::SIGTTIN | Signal::SIGTTOU)) => {
                        self.stop_signal = Some((now, stop))
                    }
                    Ok(Signal::SIGCONT) => self.stop_signal = None,
                    _ => {}
                }
            }
            // Whoever asks us to end while we wait for leftovers is asking them too.
            (
                Some(afterwards),
                Ok(ending @ (Signal::SIGINT | Signal::SIGTERM | Signal::SIGHUP | Signal::SIGQUIT)),
            ) if self.run.leftover == LeftoverPolicy::Wait => {
                afterwards.until = afterwards.until.min(now + SECOND);
                afterwards.signal = Some((now, ending));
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
                    _ = self.journal.write(now, Body::TrackingDegraded { reason: reason.into() })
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

    fn finish(mut self, exit: Exit, cgroup: &Cgroup) -> Finished {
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
        self.signals.allow_interrupt();
        Finished { job: self.journal.job, exit, interrupted, outbox: self.journal.outbox }
    }
}
