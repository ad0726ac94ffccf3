//! Finishes the work of supervisors that are gone: delivers their spools, and records as lost the
//! units that they did not end. Every command that reads the log does this first.

use std::fs::File;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use xjob_schemas::{Body, Message};
use xjob_store::{Location, Log, Record, Result, SpoolFolder, SpoolName};

use crate::{now, replay};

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
    spools.deliver(name, log)?;
    let state = replay::job(log, job)?;
    if let Some(open) =
        state.units.get(&unit).filter(|open| open.writer == writer && open.ending.is_none())
    {
        let body = Body::UnitLost(replay::live(log, job, unit, writer)?.report(open.started));
        log.claim(&Record::from(&Message {
            job,
            unit,
            writer: fastrand::u64(..),
            seq: 1,
            time: now(),
            body,
        }))?;
    }
    spools.remove(name)
}

/// Starts `xjob forward` as a process that nothing waits for.
pub(crate) fn leave_forwarder() {
    let Ok(program) = std::env::current_exe() else { return };
    let mut command = Command::new(program);
    command.arg("forward").stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
    let detach = || {
        // Whoever reads a pipe that we inherited must not be kept waiting by the forwarder.
        // SAFETY: close_range takes no pointer.
        unsafe { libc::syscall(libc::SYS_close_range, 3, u32::MAX, libc::CLOSE_RANGE_CLOEXEC) };
        nix::sys::signal::SigSet::empty().thread_set_mask()?;
        Ok(nix::unistd::setsid().map(drop)?)
    };
    // SAFETY: it makes only system calls, which is allowed between fork and exec.
    let _ = unsafe { command.pre_exec(detach) }.spawn();
}

/// Keeps trying to recover until no spool is left. One forwarder serves a folder.
pub fn forward(location: &Location) {
    // The job's folder must be free to be unmounted.
    let _ = std::env::set_current_dir("/");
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
