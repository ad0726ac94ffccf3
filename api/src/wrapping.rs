//! What `xjob parallel` and `xjob stage` share, as each stands between a supervisor and a command.

use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::process::Command;

use nix::sys::resource::{Resource, setrlimit};
use nix::sys::signal::SigSet;
use xjob_schemas::Exit;

/// It starts with no signal blocked.
pub(crate) fn command(words: &[OsString]) -> Command {
    let mut command = Command::new(&words[0]);
    command.args(&words[1..]);
    // SAFETY: it makes one system call, which is allowed between fork and exec.
    unsafe { command.pre_exec(|| Ok(SigSet::empty().thread_set_mask()?)) };
    command
}

/// Dies of the same signal, if any. Otherwise it returns the code.
pub fn end_as(exit: Exit) -> i32 {
    if let Exit::Signal(signal) = exit {
        let _ = setrlimit(Resource::RLIMIT_CORE, 0, 0);
        let mut others = *SigSet::all().as_ref();
        // SAFETY: the default action is no handler of ours, and the set is a valid one.
        unsafe {
            libc::signal(signal, libc::SIG_DFL);
            libc::sigdelset(&mut others, signal);
            libc::pthread_sigmask(libc::SIG_SETMASK, &others, std::ptr::null_mut());
            libc::raise(signal);
        }
    }
    exit.shell_status()
}
