//! The process state that xjob was started with, kept so that a job can be started with it too.

use std::os::fd::{AsRawFd, IntoRawFd};
use std::os::unix::process::CommandExt;
use std::process::Command;

use nix::sys::signal::{SigHandler, SigSet, SigmaskHow, Signal, signal};

#[derive(Clone, Copy)]
pub struct Inherited {
    mask: SigSet,
    ignores_sigchld: bool,
}

impl Inherited {
    /// Must come first in a `main` that Rust's runtime has not prepared, since that runtime
    /// ignores `SIGPIPE` and fills closed standard descriptors, and a child would inherit both.
    pub fn take_over() -> Self {
        // Our own files must not land on a closed 0, 1 or 2. These stand-ins close again at exec.
        while let Ok(null) = std::fs::File::options().read(true).write(true).open("/dev/null")
            && null.as_raw_fd() <= 2
        {
            let _ = null.into_raw_fd();
        }
        // Blocked, these two turn into errors from the write that raised them.
        let ours = SigSet::from_iter([Signal::SIGPIPE, Signal::SIGXFSZ]);
        let mask = ours.thread_swap_mask(SigmaskHow::SIG_BLOCK).expect("the arguments are valid");
        // SAFETY: the default action is no handler of ours.
        let sigchld = unsafe { signal(Signal::SIGCHLD, SigHandler::SigDfl) };
        Self { mask, ignores_sigchld: matches!(sigchld, Ok(SigHandler::SigIgn)) }
    }

    /// For submitted jobs, which must not depend on how their agent was started.
    pub(crate) fn afresh() -> Self {
        for number in 1..=libc::SIGRTMAX() {
            // SAFETY: the default action is no handler of ours.
            unsafe { libc::signal(number, libc::SIG_DFL) };
        }
        Self { mask: SigSet::empty(), ignores_sigchld: false }
    }

    /// Becomes the command, or says why not.
    pub(crate) fn exec(self, command: &mut Command) -> std::io::Error {
        // SAFETY: there is no fork before it.
        unsafe {
            command.pre_exec(move || {
                self.restore();
                Ok(())
            })
        }
        .exec()
    }

    /// For a child, just before its exec.
    pub(crate) fn restore(&self) {
        if self.ignores_sigchld {
            // SAFETY: ignoring a signal is no handler of ours.
            let _ = unsafe { signal(Signal::SIGCHLD, SigHandler::SigIgn) };
        }
        let _ = self.mask.thread_set_mask();
    }
}
