//! A tiny process that tells whether a signal was sent to the supervisor alone.
//!
//! The job shares the supervisor's process group, as it does under `time`, so a signal to the
//! group reaches both and must not be passed on again. Nothing in the signal says where it was
//! aimed. The witness sits in the same group with all signals blocked, and says if it got one too.

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use nix::sys::signal::{Signal, kill};
use nix::sys::wait::{WaitPidFlag, waitpid};
use nix::unistd::Pid;

/// systemd and Slurm signal a job's processes one after another.
const GRACE: Duration = Duration::from_millis(25);
const PATIENCE: Duration = Duration::from_secs(1);

unsafe extern "C" {
    /// Where the C library's copy of `argv[0]` points: the start of this process's arguments.
    static program_invocation_name: *mut u8;
}

pub(crate) struct Witness {
    pid: Pid,
    line: UnixStream,
}

/// Takes a blocked signal off the pending ones, if it is there or comes in time.
pub(crate) fn take_pending(signal: i32, wait: Duration) -> bool {
    let wait = nix::sys::time::TimeSpec::from(wait);
    let mut set = *nix::sys::signal::SigSet::empty().as_ref();
    // SAFETY: the set and the timeout are valid, and a null siginfo is allowed.
    unsafe {
        libc::sigaddset(&mut set, signal) == 0
            && libc::sigtimedwait(&set, std::ptr::null_mut(), wait.as_ref()) == signal
    }
}

impl Witness {
    /// This process must have its signals blocked, and no other threads.
    pub(crate) fn start() -> Option<Self> {
        let (line, mut asked) = UnixStream::pair().ok()?;
        line.set_read_timeout(Some(PATIENCE)).ok()?;
        let argument_bytes: usize = std::env::args_os().map(|argument| argument.len() + 1).sum();
        // SAFETY: with no flags this is a fork. Its child sends no signal when it ends, which
        // hides it from the waits that look for the job's processes.
        match unsafe { libc::syscall(libc::SYS_clone, 0, 0, 0, 0, 0) } {
            ..0 => None,
            0 => {
                drop(line);
                // `pkill xjob` must miss the witness, with or without -f, or the job would get nothing.
                let _ = nix::sys::prctl::set_name(xjob_collectors::WITNESS);
                // SAFETY: the kernel laid the arguments end to end, and this process is done with them.
                unsafe { program_invocation_name.write_bytes(0, argument_bytes) };
                let mut signal = [0];
                while asked.read_exact(&mut signal).is_ok()
                    && asked.write_all(&[take_pending(signal[0].into(), GRACE).into()]).is_ok()
                {
                }
                // SAFETY: it ends this process without running the parent's clean-up.
                unsafe { libc::_exit(0) }
            }
            pid => Some(Self { pid: Pid::from_raw(pid as i32), line }),
        }
    }

    /// `None` if the witness is gone or stopped.
    pub(crate) fn also_got(&mut self, signal: i32) -> Option<bool> {
        let mut answer = [0];
        self.line
            .write_all(&[signal as u8])
            .and_then(|()| self.line.read_exact(&mut answer))
            .ok()?;
        Some(answer == [1])
    }
}

impl Drop for Witness {
    fn drop(&mut self) {
        let _ = kill(self.pid, Signal::SIGKILL);
        let _ = waitpid(self.pid, Some(WaitPidFlag::__WCLONE));
    }
}
