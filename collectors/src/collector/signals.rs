//! Sends signals to a unit's processes.

use std::os::fd::{AsRawFd, FromRawFd, OwnedFd};

use nix::errno::Errno;
use nix::unistd::{getpgid, getpgrp};
use xjob_schemas::TaskId;

use super::{Collector, follows_tasks};
use crate::Pid;
use crate::tree::{Process, ROOT};

pub fn pidfd(pid: Pid) -> nix::Result<OwnedFd> {
    // SAFETY: pidfd_open takes no pointer, and the descriptor has no other owner.
    unsafe {
        Errno::result(libc::syscall(libc::SYS_pidfd_open, pid, 0))
            .map(|fd| OwnedFd::from_raw_fd(fd as i32))
    }
}

impl Collector {
    /// Signals each process of the last sample. `group_has_it` leaves out those in this process's group.
    pub fn signal_all(&self, signal: i32, group_has_it: bool) {
        let in_group = |process: &Process| {
            getpgid(Some(nix::unistd::Pid::from_raw(process.record.pid as i32))) == Ok(getpgrp())
        };
        // Its tasks have the signal from their own supervisors.
        let is_spared = |process: &Process| {
            follows_tasks(&process.record) == Some(true)
                && ![libc::SIGKILL, libc::SIGSTOP, libc::SIGCONT].contains(&signal)
        };
        self.tree
            .processes
            .alive()
            .into_iter()
            .filter(|process| !(group_has_it && in_group(process) || is_spared(process)))
            .for_each(|process| self.signal(process, signal));
    }

    pub fn signal_first(&self, signal: i32) {
        match self.root {
            // SAFETY: kill takes no pointer. The child is not reaped, so its pid is its own.
            Some(child) => _ = unsafe { libc::kill(child as i32, signal) },
            None => self.signal_process(ROOT, signal),
        }
    }

    pub fn signal_process(&self, id: TaskId, signal: i32) {
        if let Some(process) = self.tree.processes.get(id).filter(|process| process.is_alive()) {
            self.signal(process, signal);
        }
    }

    /// Not another process that has been given the same pid. Where pidfds are refused, as in older containers, that is not quite sure.
    fn signal(&self, process: &Process, signal: i32) {
        let pid = process.record.pid;
        let pidfd = pidfd(pid);
        // With hidepid, /proc hides a process that has made itself undumpable.
        let stat = self.sampler.proc.stat(pid);
        if stat.is_some_and(|stat| Some(stat.starttime) != process.watch.start_ticks) {
            return;
        }
        match pidfd {
            // SAFETY: a null siginfo asks for the one that kill would send.
            Ok(pidfd) => unsafe {
                libc::syscall(libc::SYS_pidfd_send_signal, pidfd.as_raw_fd(), signal, 0_usize, 0);
            },
            Err(Errno::ESRCH) => {}
            // SAFETY: kill takes no pointer.
            Err(_) => _ = unsafe { libc::kill(pid as i32, signal) },
        }
    }
}
