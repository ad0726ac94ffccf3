//! Finishes the work of supervisors that are gone: delivers their spools, and records as lost the
//! units that they did not end. Every command that reads the log does this first.

use std::fs::File;
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use xjob_aggregator::UnitFold;
use xjob_collectors::process_start;
use xjob_schemas::{
    Body, Filter, JobId, LiveProcess, MILLISECOND, Nanos, Stream, Topic, UnitEnded, UnitId,
    socket_name,
};
use xjob_store::{Location, Log, MAX_PAYLOAD, Record, Result, SpoolFolder, SpoolName};

use crate::{limits, local, replay};

const STRAY_SWEEPS: usize = 20;
/// The kernel gives a start in ticks, and a first process is dated from when it was let go.
const SAME_START: Nanos = 100 * MILLISECOND;
const RETRY: Duration = Duration::from_millis(500);
/// After this the spools wait for the next command.
const GIVE_UP: Duration = Duration::from_secs(24 * 3600);

/// Goes through every abandoned spool, and returns the first error.
pub fn recover(spools: &SpoolFolder, log: &dyn Log) -> Result<()> {
    spools
        .abandoned()
        .into_iter()
        .map(|name| recover_one(spools, name, log))
        .fold(Ok(()), Result::and)
}

fn recover_one(spools: &SpoolFolder, name: SpoolName, log: &dyn Log) -> Result<()> {
    let SpoolName { job, unit, writer } = name;
    let ((is_whole, unreadable), path) = (spools.deliver(name, log)?, spools.file(name));
    if !is_whole {
        crate::warn(format_args!("{} is cut short, so job {job} lacks its end", path.display()));
    }
    if unreadable > 0 {
        let path = path.display();
        crate::warn(format_args!(
            "{path} is damaged, so job {job} lacks {unreadable} of its messages"
        ));
    }
    let state = replay::job(log, job)?;
    if let Some(open) =
        state.units.get(&unit).filter(|open| open.writer == writer && open.ending.is_none())
    {
        claim_lost(log, job, unit, replay::live(log, job, unit, writer)?.report(open.started))?;
    }
    spools.remove(name)
}

pub(crate) fn claim_lost(log: &dyn Log, job: JobId, unit: UnitId, report: UnitEnded) -> Result<()> {
    let record = |report| Record::from(&crate::lone(job, unit, Body::UnitLost(report)));
    // The report is made of what the job's account could write, and the loss must be recorded whatever that was.
    let record = Some(record(report))
        .filter(|whole| whole.payload.len() <= MAX_PAYLOAD)
        .unwrap_or_else(|| record(UnitEnded::default()));
    log.claim(&record).map(drop)
}

/// For a submitted unit whose supervisor has exited, and whose spool is in the log. If it has not
/// ended, its processes are killed, since its place and its work may now go to others. If it
/// ran as another `account`, its records may name anyone's processes, so only that account's are.
pub(crate) fn abandon(log: &dyn Log, job: JobId, unit: UnitId, account: Option<u32>) -> Result<()> {
    let filter = Filter::unit(Stream::Events, job, unit).about(Topic::Unit);
    let (mut started, mut has_ended) = (None, false);
    replay::surely(log, filter, None, |message, _| match message.body {
        Body::UnitStarted(_) => started = Some((message.writer, message.time)),
        Body::UnitEnded(_) | Body::UnitRefused { .. } => has_ended = true,
        _ => {}
    })?;
    if has_ended {
        return Ok(());
    }
    let fold = started.map(|(writer, _)| replay::live(log, job, unit, writer)).transpose()?;
    for LiveProcess { record, .. } in fold.iter().flat_map(UnitFold::living) {
        if process_start(record.pid)
            .is_some_and(|start| start.abs_diff(record.started) < SAME_START as u64)
        {
            kill_own(record.pid, account);
        }
    }
    kill_strays(job, unit, account);
    let report = fold.zip(started).map(|(fold, (_, time))| fold.report(time));
    claim_lost(log, job, unit, report.unwrap_or_default())
}

fn kill_own(pid: u32, account: Option<u32>) -> bool {
    account.is_none_or(|account| real_uid(pid) == Some(account))
        && kill(nix::unistd::Pid::from_raw(pid as i32), Signal::SIGKILL).is_ok()
}

pub(crate) fn real_uid(pid: u32) -> Option<u32> {
    let status = std::fs::read(format!("/proc/{pid}/status")).ok()?;
    String::from_utf8_lossy(&status)
        .lines()
        .find_map(|line| line.strip_prefix("Uid:"))?
        .split_whitespace()
        .next()?
        .parse()
        .ok()
}

/// Those that the log has not heard of are known by the socket in their environment.
pub(crate) fn kill_strays(job: JobId, unit: UnitId, account: Option<u32>) {
    let socket = socket_name(job, unit, 0);
    let mark = format!("{}={}", crate::SOCKET_VARIABLE, socket.trim_end_matches('0'));
    let is_stray = |pid: &u32| {
        let environment = std::fs::read(format!("/proc/{pid}/environ")).unwrap_or_default();
        environment.split(|&byte| byte == 0).any(|variable| variable.starts_with(mark.as_bytes()))
    };
    for _ in 0..STRAY_SWEEPS {
        let names = std::fs::read_dir("/proc").into_iter().flatten().flatten();
        let strays =
            names.filter_map(|entry| entry.file_name().to_str()?.parse().ok()).filter(is_stray);
        if strays.filter(|&pid| kill_own(pid, account)).count() == 0 {
            break;
        }
        std::thread::sleep(Duration::from_millis(20));
    }
    drop(xjob_collectors::Enclosure::named(&limits::cgroup_name(job, unit)));
}

pub(crate) fn leave_forwarder(location: &Location) {
    let _ = local::detach(local::own_program().arg("forward").env("XJOB_HOME", location.home()));
}

/// Keeps trying to recover until no spool is left. One forwarder serves a folder.
pub fn forward(location: &Location) {
    let (spools, began) = (location.spools(), Instant::now());
    let has_work = || !spools.abandoned().is_empty() && began.elapsed() < GIVE_UP;
    // The outer check comes after the lock is let go, for a spool whose own forwarder found it held.
    while has_work() {
        let Some(_turn) = File::create(spools.path().join("forwarder.lock"))
            .ok()
            .filter(|lock| lock.try_lock().is_ok())
        else {
            return;
        };
        while has_work() {
            if location.open().and_then(|log| recover(&spools, &*log)).is_err() {
                // Never more than a twentieth of the outage late, nor more than half a minute.
                std::thread::sleep((began.elapsed() / 20).clamp(RETRY, Duration::from_secs(30)));
            }
        }
    }
}
