//! What a unit is to run, and the steps that start it.

use std::ffi::OsString;
use std::time::Duration;

use anyhow::{Context, Result};
use nix::unistd::{SysconfVar, User, getuid, sysconf};
use xjob_aggregator::JobState;
use xjob_collectors::{Cgroup, Clock, Collector, Options, Spares};
use xjob_schemas::{Body, Exit, JobCreated, Metric, Nanos, Terminal, Tracker, UnitId, UnitStarted};
use xjob_store::{Location, SharedSpool, SpoolName};

use crate::capture::Capture;
use crate::child::{Birth, Child, Streams};
use crate::console::Console;
use crate::desk::matcher::{Lines, Matcher};
use crate::desk::{Desk, Unit};
use crate::gateway::Kin;
use crate::journal::Journal;
use crate::limits::Limits;
use crate::outlet::Outlet;
use crate::seat::Seat;
use crate::setting::Limit;
use crate::signals::Signals;
use crate::supervisor::{Parts, Supervisor};
use crate::{Inherited, Outbox, warn};

/// How long the command's start waits for the log, so that the job can be found once it runs.
const START_PATIENCE: Duration = Duration::from_millis(250);
const COMMAND_BYTES: usize = 32 << 10;

/// What to do about processes that are alive when the command has ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LeftoverPolicy {
    Leave,
    Wait,
    Kill,
}

pub enum Subject {
    /// Not empty.
    Command(Vec<OsString>),
    /// A process that is running already, with its descendants.
    Process(u32),
}

pub struct Run {
    pub subject: Subject,
    pub name: Option<String>,
    pub tags: Vec<String>,
    pub interval: Nanos,
    pub leftover: LeftoverPolicy,
    pub tracking: Options,
    /// The job to create or join, and how many units it is to have.
    pub key: Option<String>,
    pub units: Option<u32>,
    pub rules: Vec<xjob_expr::Rule>,
    /// Their named groups are metrics, matched in the file or else in the job's output.
    pub patterns: Vec<regex_lite::Regex>,
    pub pattern_file: Option<std::path::PathBuf>,
    pub statsd: Option<std::net::SocketAddr>,
    /// The caller will want the job's records afterwards, even if the log cannot be had.
    pub keep_records: bool,
}

pub struct Finished {
    /// As this supervisor alone has seen it.
    pub job: JobState,
    /// Unknown for a process that was adopted.
    pub exit: Option<Exit>,
    /// Ctrl-C was typed while it ran.
    pub interrupted: bool,
    pub outbox: Outbox,
}

/// A unit's place in its job, and what its agent sets if it has one.
pub(crate) struct Berth {
    pub seat: Seat,
    /// Of a job that this unit creates or joins.
    pub owner: Option<String>,
    pub has_agent: bool,
    /// What is started in place of the command, with that as its last arguments.
    pub wrapper: Vec<OsString>,
    pub node: String,
    pub attempt: u32,
    pub task: Option<u32>,
    /// Slurm's number for the step that it is a task of.
    pub step: Option<u32>,
    /// Of such a task, and of its script.
    pub kin: Option<Kin>,
    /// It shares its rules with any other units of the job; and it runs those of job scope.
    pub shared: bool,
    pub leads: bool,
    /// Those before it belong to an earlier run of the job.
    pub first_unit: UnitId,
    pub soft_limits: Vec<Limit>,
    pub variables: Vec<(String, OsString)>,
    /// How much of its output goes in the log.
    pub output_bytes: Option<u64>,
    pub terminal: Option<Terminal>,
    pub limits: Limits,
    pub spares: Spares,
}

pub(crate) struct Ended {
    pub journal: Journal,
    pub exit: Option<Exit>,
    pub left_behind: bool,
    pub matcher: Matcher,
    pub spares: Spares,
}

/// The name of this process's account.
pub fn account() -> String {
    let uid = getuid();
    User::from_uid(uid).ok().flatten().map_or_else(|| uid.to_string(), |user| user.name)
}

impl Run {
    /// This process must have no other threads. An error means that the command was not started.
    pub fn supervise(self, location: &Location, inherited: &Inherited) -> Result<Finished> {
        let owner = account();
        let seat = match &self.key {
            Some(key) => Seat::join(location, &owner, key, self.units)?,
            None => Seat::alone(),
        };
        let berth = Berth {
            owner: Some(owner),
            has_agent: false,
            step: None,
            kin: None,
            wrapper: Vec::new(),
            node: location.node().into(),
            attempt: 1,
            task: None,
            shared: seat.units != Some(1),
            leads: seat.unit == 0,
            first_unit: 0,
            soft_limits: Vec::new(),
            variables: Vec::new(),
            output_bytes: None,
            terminal: None,
            limits: Limits::default(),
            spares: Spares::default(),
            seat,
        };
        self.stand_alone(berth, seat.shared_spool(location), location, inherited)
    }

    /// With no agent. Its records go to `spool`, if it has one, and else to the log.
    pub(crate) fn stand_alone(
        &self,
        berth: Berth,
        spool: Option<SharedSpool>,
        location: &Location,
        inherited: &Inherited,
    ) -> Result<Finished> {
        let mut signals = Signals::block()?;
        let outlet =
            |name| Outlet::Own(Outbox::start(location.clone(), name, self.keep_records, spool));
        let Ended { journal, exit, left_behind, mut matcher, .. } =
            self.carry_out(berth, location, inherited, &mut signals, outlet)?;
        let Outlet::Own(outbox) = journal.outlet else { unreachable!("it was made above") };
        outbox.close();
        let interrupted = signals.interrupted;
        signals.restore();
        // Whoever reads the job's output may be slow, and must still get all of it.
        matcher.finish(if left_behind { Duration::ZERO } else { Duration::MAX });
        Ok(Finished { job: journal.job, exit, interrupted, outbox })
    }

    /// `outlet` is called after the fork, so it may start threads.
    pub(crate) fn carry_out(
        &self,
        mut berth: Berth,
        location: &Location,
        inherited: &Inherited,
        signals: &mut Signals,
        outlet: impl FnOnce(SpoolName) -> Outlet,
    ) -> Result<Ended> {
        nix::sys::prctl::set_child_subreaper(true).context("cannot adopt the job's orphans")?;
        let (Seat { job, unit, rank, units }, clock) = (berth.seat, Clock::start());
        let name = SpoolName { job, unit, writer: fastrand::u64(1..) };
        let mut desk = Desk::open(self, name, &berth, location, *inherited, clock.now())?;
        let (mut capture, captured) = berth.output_bytes.map(Capture::new).transpose()?.unzip();
        let mut streams = captured.map(Streams::from);
        let mut console = match (&berth.terminal, &mut capture, &mut streams) {
            (Some(terminal), Some(capture), Some(streams)) => {
                Some(Console::open(terminal, rank.unwrap_or(0) == 0, capture, streams)?)
            }
            _ => None,
        };
        let lines = Lines::new(&self.patterns, clock, desk.postman());
        let matches_output = !self.patterns.is_empty() && self.pattern_file.is_none();
        capture
            .iter_mut()
            .filter(|_| matches_output)
            .for_each(|capture| capture.match_with(&lines));
        let is_wanted = !(self.patterns.is_empty() || matches_output && capture.is_some());
        let (mut matcher, matched) = Matcher::prepare(is_wanted, self.pattern_file.as_deref())?;
        let (mut child, command) = match &self.subject {
            Subject::Command(command) => {
                let place = [
                    ("XJOB_JOB", job.to_string()),
                    ("XJOB_UNIT", unit.to_string()),
                    ("XJOB_NODE", berth.node.clone()),
                ];
                berth.variables.extend(
                    place
                        .into_iter()
                        .chain(desk.variables())
                        .map(|(name, value)| (name.into(), value.into())),
                );
                let birth =
                    match (berth.has_agent, self.tracking.tracker, berth.limits.memory_bytes) {
                        (false, ..) => Birth::Plain,
                        (_, Tracker::Ptrace, _) | (.., Some(_)) => Birth::OwnSession,
                        _ => Birth::SharedMemory,
                    };
                let child = Child::hold(
                    &[&berth.wrapper[..], command].concat(),
                    &berth.variables,
                    inherited,
                    streams.or(matched.map(Streams::from)),
                    birth,
                    std::mem::take(&mut berth.soft_limits),
                )?;
                if !berth.has_agent {
                    signals.add_witness();
                }
                (child, command_text(command))
            }
            &Subject::Process(pid) => {
                Child::adopt(pid).map(|(child, command)| (child, command_text(&command)))?
            }
        };
        if let Err(error) = matcher.start(lines) {
            let _ = nix::sys::signal::kill(
                child.pid,
                (!child.is_adopted()).then_some(nix::sys::signal::SIGKILL),
            );
            return Err(error).context("cannot match the job's output");
        }

        let mut journal = Journal::new(name, outlet(name));
        let pid = child.pid.as_raw() as u32;
        let is_elsewhere =
            berth.limits.enclose(job, unit, pid, &journal.outlet) || child.is_adopted();
        let cgroup = if is_elsewhere { Cgroup::of(pid) } else { Cgroup::own() };
        let memory_limit_bytes =
            cgroup.memory_limit_bytes.into_iter().chain(berth.limits.memory_bytes).min();
        let mut warnings = Vec::new();
        let mut collector = Collector::attach(
            pid,
            command.clone(),
            self.tracking,
            clock,
            berth.spares,
            &mut warnings,
        );
        warnings.into_iter().for_each(warn);
        if let Some(wrapper) = berth.wrapper.first() {
            collector.hide_wrapper(&wrapper.to_string_lossy());
        }
        let log_answers = !berth.has_agent && journal.outlet.waiter().settle(START_PATIENCE);

        let started = if child.is_adopted() { collector.adopt() } else { collector.begin() };
        if let Some(owner) = berth.owner.take() {
            let name =
                self.name.clone().or(self.key.clone()).unwrap_or_else(|| program_name(&command));
            // An adopted process may be old, but its job is the newest.
            let created = if child.is_adopted() { clock.now() } else { started };
            journal.write(
                created,
                Body::JobCreated(JobCreated { name, owner, tags: self.tags.clone(), units }),
            );
        }
        let spec = UnitStarted {
            node: berth.node,
            node_cpus: sysconf(SysconfVar::_NPROCESSORS_ONLN).ok().flatten().unwrap_or(1) as u32,
            attempt: berth.attempt,
            rank,
            task: berth.task,
            step: berth.step,
            command,
            directory: std::fs::read_link(format!("/proc/{pid}/cwd"))
                .ok()
                .map(|path| path.to_string_lossy().into_owned()),
            pid,
            supervisor_pid: std::process::id(),
            interval: self.interval,
            tracking: collector.tracking(),
            sources: collector.sources(),
            memory_limit_bytes,
            cpu_limit_cores: cgroup.cpu_limit_cores,
        };
        journal.write(started, Body::UnitStarted(spec));
        // An array's task is often over before its first sample.
        if berth.task.is_none() {
            journal.write_readings(started, collector.flush(false, started));
            journal.write_totals(
                started,
                [(Metric::CPU, 0), (Metric::PROCESSES, 1), (Metric::THREADS, 1)].into(),
            );
        }
        desk.begin(
            &mut Unit { clock, collector: &mut collector, journal: &mut journal },
            self,
            memory_limit_bytes,
        );
        journal.commit(started);
        if log_answers {
            journal.outlet.waiter().settle(START_PATIENCE);
        }
        if child.release() {
            collector.note_own_peak();
        }
        console.iter_mut().for_each(|console| console.listen(location, name));
        berth.kin.into_iter().for_each(|kin| kin.listen(desk.postman()));

        let parts = Parts {
            clock,
            child,
            signals,
            collector,
            journal,
            desk,
            capture,
            console,
            limits: berth.limits,
        };
        let mut supervisor = Supervisor::new(self, started, parts);
        let exit = supervisor.watch();
        Ok(supervisor.finish(exit, &cgroup, matcher))
    }
}

/// What a job is called if it is given no name.
pub fn program_name(command: &[String]) -> String {
    command[0].rsplit('/').next().unwrap_or_default().into()
}

/// The command as text, cut with an ellipsis if it is very long.
pub fn command_text(command: &[OsString]) -> Vec<String> {
    let (mut words, mut room) = (Vec::new(), COMMAND_BYTES);
    for word in command.iter().map(|word| word.to_string_lossy()) {
        if word.len() >= room {
            words.push(format!("{}…", &word[..word.floor_char_boundary(room)]));
            break;
        }
        room -= word.len() + 1;
        words.push(word.into_owned());
    }
    words
}
