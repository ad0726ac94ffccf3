//! Takes the supervisor's signals, so that each reaches the job once and none ends the watching.

use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use anyhow::{Context, Result};
use nix::sys::signal::{SigSet, Signal, raise};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::unistd::{Pid, getpgid, getpgrp};

use crate::witness::{Witness, take_pending};

/// Those that are about the supervisor's own doings, not the job's.
const OWN: [i32; 4] = [libc::SIGCHLD, libc::SIGPIPE, libc::SIGXFSZ, libc::SIGXCPU];
/// Those that a terminal sends to a whole process group.
const TERMINAL: [i32; 6] =
    [libc::SIGINT, libc::SIGQUIT, libc::SIGTSTP, libc::SIGTTIN, libc::SIGTTOU, libc::SIGWINCH];

pub(crate) fn asks_to_end(signal: i32) -> bool {
    [libc::SIGINT, libc::SIGTERM, libc::SIGHUP, libc::SIGQUIT].contains(&signal)
}

pub struct Received {
    pub signal: i32,
    /// The unit's first process has not had it.
    pub pass_on: bool,
    pub(crate) to_group: bool,
}

pub struct Signals {
    queue: SignalFd,
    witness: Option<Witness>,
    /// Ctrl-C was typed.
    pub(crate) interrupted: bool,
}

impl Signals {
    /// Threads and children that start later begin with all signals blocked.
    pub fn block() -> Result<Self> {
        let mut all = SigSet::all();
        [Signal::SIGSEGV, Signal::SIGBUS, Signal::SIGILL, Signal::SIGFPE, Signal::SIGSYS]
            .into_iter()
            .for_each(|fault| all.remove(fault));
        let queue = all.thread_block().and_then(|()| {
            SignalFd::with_flags(&all, SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK)
        });
        Ok(Self {
            queue: queue.context("cannot watch signals")?,
            witness: None,
            interrupted: false,
        })
    }

    /// After the job's first process, so that what the witness gets, that process got too.
    pub fn add_witness(&mut self) {
        self.witness = Witness::start();
    }

    pub fn fd(&self) -> BorrowedFd<'_> {
        self.queue.as_fd()
    }

    pub fn next(&mut self, child: Pid) -> Option<Received> {
        let info = std::iter::from_fn(|| self.queue.read_signal().ok()?)
            .find(|info| !OWN.contains(&(info.ssi_signo as i32)))?;
        let signal = info.ssi_signo as i32;
        let typed = info.ssi_code == libc::SI_KERNEL && TERMINAL.contains(&signal);
        self.interrupted |= typed && signal == libc::SIGINT;
        let witnessed = self.witness.as_mut().and_then(|witness| witness.also_got(signal));
        match witnessed {
            None => self.witness = None,
            // `timeout` signals its child and then the group: that is one signal, not two.
            Some(true) => _ = take_pending(signal, Duration::ZERO),
            Some(false) => {}
        }
        let to_group = typed || witnessed == Some(true);
        let had_it = to_group && getpgid(Some(child)) == Ok(getpgrp());
        let from_child = info.ssi_pid == child.as_raw() as u32;
        Some(Received { signal, pass_on: !from_child && !had_it, to_group })
    }

    /// Drops those that came while there was no job to pass them to.
    pub(crate) fn forget(&mut self) {
        while let Ok(Some(_)) = self.queue.read_signal() {}
    }

    /// Stops this process as the job was stopped, so that the shell gets its terminal back.
    /// A `SIGCONT` that comes while `first` runs cancels the stop.
    pub(crate) fn stop_self(&self, signal: Signal, first: impl FnOnce()) {
        let only = SigSet::from(signal);
        let _ = raise(signal);
        first();
        let _ = only.thread_unblock().and_then(|()| only.thread_block());
    }

    /// Lets the usual signals end or stop this process again, once the job is recorded.
    /// Those that have come already were meant for the job.
    pub(crate) fn restore(self) {
        let usual =
            [Signal::SIGINT, Signal::SIGTERM, Signal::SIGHUP, Signal::SIGQUIT, Signal::SIGTSTP];
        usual.into_iter().for_each(|signal| _ = take_pending(signal as i32, Duration::ZERO));
        let _ = SigSet::from_iter(usual).thread_unblock();
    }
}
