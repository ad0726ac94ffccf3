//! What a unit is to run, and the steps that start it.

use std::ffi::OsString;
use std::time::Duration;

use anyhow::{Context, Result};
use nix::unistd::{SysconfVar, User, getuid, sysconf};
use xjob_aggregator::JobState;
use xjob_collectors::{Cgroup, Clock, Collector, Options};
use xjob_schemas::{Body, Exit, JobCreated, Metric, Nanos, UnitStarted};
use xjob_store::{Location, SpoolName};

use crate::child::Child;
use crate::desk::matcher::Matcher;
use crate::desk::{Desk, Unit};
use crate::journal::Journal;
use crate::seat::Seat;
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
        let (clock, name) = (
            Clock::start(),
            SpoolName { job: seat.job, unit: seat.unit, writer: fastrand::u64(..) },
        );
        let mut desk =
            Desk::open(&self, name, seat.units != Some(1), location, *inherited, clock.now())?;
        let (mut matcher, output) =
            Matcher::prepare(!self.patterns.is_empty(), self.pattern_file.as_deref())?;
        let (child, command) = match &self.subject {
            Subject::Command(command) => {
                let place = [
                    ("XJOB_JOB", seat.job.to_string()),
                    ("XJOB_UNIT", seat.unit.to_string()),
                    ("XJOB_NODE", location.node().into()),
                ];
                let child = Child::hold(
                    command,
                    &Vec::from_iter(place.into_iter().chain(desk.variables())),
                    inherited,
                    output,
                )?;
                signals.add_witness();
                (child, command_text(command))
            }
            &Subject::Process(pid) => {
                Child::adopt(pid).map(|(child, command)| (child, command_text(&command)))?
            }
        };
        if let Err(error) = matcher.start(&self.patterns, clock, desk.postman()) {
            let _ = nix::sys::signal::kill(
                child.pid,
                (!child.is_adopted()).then_some(nix::sys::signal::SIGKILL),
            );
            return Err(error).context("cannot match the job's output");
        }

        let mut journal =
            Journal::new(name, Outbox::start(location.clone(), name, self.keep_records));
        let pid = child.pid.as_raw() as u32;
        let cgroup = Cgroup::of(pid);
        let mut warnings = Vec::new();
        let mut collector =
            Collector::attach(pid, command.clone(), self.tracking, clock, &mut warnings);
        warnings.into_iter().for_each(warn);
        let log_answers = journal.outbox.waiter().settle(START_PATIENCE);

        let started = if child.is_adopted() { collector.adopt() } else { collector.begin() };
        let program = || command[0].rsplit('/').next().unwrap_or_default().to_owned();
        let job_name = self.name.clone().or(self.key.clone()).unwrap_or_else(program);
        // An adopted process may be old, but its job is the newest.
        journal.write(
            if child.is_adopted() { clock.now() } else { started },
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
            directory: std::fs::read_link(format!("/proc/{pid}/cwd"))
                .ok()
                .map(|path| path.to_string_lossy().into_owned()),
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
        desk.begin(
            &mut Unit { clock, collector: &mut collector, journal: &mut journal },
            &self,
            cgroup.memory_limit_bytes,
        );
        journal.commit(started);
        if log_answers {
            journal.outbox.waiter().settle(START_PATIENCE);
        }
        child.release();

        let mut supervisor = Supervisor::new(
            &self,
            started,
            Parts { clock, child, signals, collector, journal, desk },
        );
        let exit = supervisor.watch();
        Ok(supervisor.finish(exit, &cgroup, matcher))
    }
}

/// The command as text, cut with an ellipsis if it is very long.
fn command_text(command: &[OsString]) -> Vec<String> {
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
