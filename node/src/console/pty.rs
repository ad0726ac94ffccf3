//! The pseudo-terminal of an interactive unit.

use std::os::fd::OwnedFd;

use nix::fcntl::{FcntlArg, FdFlag, OFlag, fcntl};
use nix::pty::{OpenptyResult, openpty};
use nix::sys::signal::{Signal, killpg};
use nix::sys::termios::{InputFlags, OutputFlags, SetArg, tcgetattr, tcsetattr};
use rustix::termios::{Winsize, tcsetwinsize};
use xjob_schemas::{Terminal, TerminalSize};

/// The job's side is kept open here too, as the job may close all of it and open `/dev/tty` later.
pub(super) struct Pty {
    pub ours: OwnedFd,
    pub theirs: OwnedFd,
}

impl Pty {
    pub(super) fn open(terminal: &Terminal) -> nix::Result<Self> {
        let OpenptyResult { master: ours, slave: theirs } = openpty(None, None)?;
        for end in [&ours, &theirs] {
            fcntl(end, FcntlArg::F_SETFD(FdFlag::FD_CLOEXEC))?;
        }
        fcntl(&ours, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
        let mut modes = tcgetattr(&theirs)?;
        modes.input_flags |= InputFlags::IUTF8;
        // The user's own terminal still ends the lines, unless it is raw.
        modes.output_flags.set(OutputFlags::OPOST, terminal.keyboard);
        tcsetattr(&theirs, SetArg::TCSANOW, &modes)?;
        let pty = Self { ours, theirs };
        pty.resize(terminal.size);
        Ok(pty)
    }

    pub(super) fn resize(&self, TerminalSize { rows, columns }: TerminalSize) {
        let size = Winsize { ws_row: rows, ws_col: columns, ws_xpixel: 0, ws_ypixel: 0 };
        let _ = tcsetwinsize(&self.ours, size);
    }

    /// Has a program that fills the screen draw it anew.
    pub(super) fn redraw(&self) {
        if let Some(group) = nix::unistd::tcgetpgrp(&self.ours).ok().filter(|it| it.as_raw() > 1) {
            let _ = killpg(group, Signal::SIGWINCH);
        }
    }
}
