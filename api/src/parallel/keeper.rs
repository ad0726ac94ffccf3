//! Stands between a unit's supervisor and its rank: passes signals on, ends as the rank did, and
//! takes the launcher's processes and files with it.

use std::os::fd::AsFd;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use anyhow::{Context, Result};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::{Signal, kill, killpg};
use nix::sys::wait::{Id, WaitPidFlag, waitid};
use nix::unistd::{Pid, getpid};
use xjob_node::Signals;
use xjob_schemas::Exit;

use super::NotStarted;
use super::folder::Folder;

/// From `TERM` to `KILL`, as for a cancelled job.
pub(super) const GRACE: Duration = Duration::from_secs(10);
const ENDING: [i32; 4] = [libc::SIGINT, libc::SIGTERM, libc::SIGHUP, libc::SIGQUIT];

pub(super) struct Keeper(Mutex<State>);

#[derive(Default)]
struct State {
    signals: Option<Signals>,
    /// Until it has been reaped.
    rank: Option<Pid>,
    /// How the unit is to end, once that is known.
    verdict: Option<Exit>,
    was_asked_to_end: bool,
    /// It leads the helpers' process group. As it is reaped last, no stranger can get that id.
    anchor: Option<Child>,
    folder: Option<Folder>,
}

pub(super) fn exit_of(child: &mut Child) -> Result<Exit> {
    Ok(Exit::from_wait_status(child.wait()?.into_raw()))
}

fn pid(child: &Child) -> Pid {
    Pid::from_raw(child.id() as i32)
}

fn spawn(command: &mut Command) -> Result<Child> {
    Ok(command.spawn().map_err(|error| NotStarted(command.get_program().into(), error))?)
}

impl Keeper {
    /// This process must have no other threads.
    pub(super) fn new() -> Result<&'static Self> {
        let mut signals = Signals::block()?;
        signals.add_witness();
        let queue = signals.fd().try_clone_to_owned()?;
        let state = State { signals: Some(signals), ..State::default() };
        let keeper: &Self = Box::leak(Box::new(Self(Mutex::new(state))));
        std::thread::spawn(move || {
            loop {
                let _ =
                    poll(&mut [PollFd::new(queue.as_fd(), PollFlags::POLLIN)], PollTimeout::NONE);
                keeper.lock().take_signals();
            }
        });
        Ok(keeper)
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn make_folder(&self, parents: &[&Path]) -> Result<PathBuf> {
        Ok(self.lock().folder.insert(Folder::new(parents)?).path().into())
    }

    pub(super) fn start_rank(&self, mut command: Command) -> Result<Child> {
        let mut state = self.lock();
        spawn(&mut command).inspect(|child| state.rank = Some(pid(child)))
    }

    pub(super) fn await_rank(&self, mut child: Child) -> Result<Exit> {
        let _ = waitid(Id::Pid(pid(&child)), WaitPidFlag::WEXITED | WaitPidFlag::WNOWAIT);
        let mut state = self.lock();
        state.rank = None;
        Ok(*state.verdict.get_or_insert(exit_of(&mut child)?))
    }

    /// Kills the rank, which then counts as having exited with this code.
    pub(super) fn abort(&self, code: i32) {
        let mut state = self.lock();
        state.verdict.get_or_insert(Exit::Code(code));
        state.signal_rank(Signal::SIGKILL);
    }

    /// The same, for a failure of xjob's own. It is too late for that once the rank has ended.
    pub(super) fn fail(&self, error: &anyhow::Error) {
        if self.lock().rank.is_some() {
            self.abort(super::report(error));
        }
    }

    /// For a rank whose program is over. One that has been told to end keeps the time it was given.
    pub(super) fn dismiss(&self) {
        for signal in [Signal::SIGTERM, Signal::SIGKILL] {
            Some(self.lock())
                .filter(|state| !state.was_asked_to_end)
                .inspect(|state| state.signal_rank(signal));
            std::thread::sleep(GRACE);
        }
    }

    /// Out of the terminal's reach, and with no input.
    pub(super) fn start_helper(&self, command: &mut Command) -> Result<Child> {
        let mut state = self.lock();
        if state.anchor.is_none() {
            let anchor = Command::new("/bin/sh").args(["-c", ":"]).process_group(0).spawn();
            state.anchor = Some(anchor.context("cannot start /bin/sh")?);
        }
        let group = state.anchor.as_ref().map_or(0, |anchor| pid(anchor).as_raw());
        spawn(command.stdin(Stdio::null()).process_group(group))
    }

    pub(super) fn signal_helpers(&self, signal: Signal) {
        self.lock().signal_helpers(signal);
    }

    /// From here on, a request to end does not change how the unit ends.
    pub(super) fn settle(&self, exit: Exit) {
        self.lock().verdict = Some(exit);
    }

    pub(super) fn leave(&self, exit: Exit) -> ! {
        self.lock().leave(exit)
    }
}

impl State {
    fn take_signals(&mut self) {
        let rank = self.rank.unwrap_or_else(getpid);
        while let Some(received) = self.signals.as_mut().and_then(|signals| signals.next(rank)) {
            let is_ending = ENDING.contains(&received.signal);
            self.was_asked_to_end |= received.signal == libc::SIGTERM;
            match self.rank {
                Some(rank) if received.pass_on => {
                    // SAFETY: kill takes no pointer.
                    unsafe { libc::kill(rank.as_raw(), received.signal) };
                }
                None if is_ending => {
                    self.leave(self.verdict.unwrap_or(Exit::Signal(received.signal)))
                }
                _ => {}
            }
        }
    }

    fn signal_rank(&self, signal: Signal) {
        self.rank.into_iter().for_each(|rank| _ = kill(rank, signal));
    }

    fn signal_helpers(&self, signal: Signal) {
        self.anchor.iter().for_each(|anchor| _ = killpg(pid(anchor), signal));
    }

    fn leave(&mut self, exit: Exit) -> ! {
        self.signal_helpers(Signal::SIGKILL);
        if let Some(anchor) = self.anchor.take() {
            while waitid(Id::PGid(pid(&anchor)), WaitPidFlag::WEXITED).is_ok() {}
        }
        (self.folder, self.signals) = (None, None);
        std::process::exit(crate::wrapping::end_as(exit))
    }
}
