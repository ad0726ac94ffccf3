//! This process's standard streams, as the screen and the keyboard of an interactive job.

use std::fs::File;
use std::io::{self, ErrorKind, IsTerminal, Read};
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::{channel, sync_channel};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::termios::{SetArg, Termios, cfmakeraw, tcgetattr, tcsetattr};
use nix::unistd::{getpgrp, tcgetpgrp};
use rustix::termios::tcgetwinsize;
use xjob_api::terminal::{Gesture, Keys, Screen};
use xjob_node::write_waiting;
use xjob_schemas::{Pipe, TerminalSize};

/// Ctrl-], and the key after it that detaches.
const ESCAPE: u8 = 0x1d;
const DETACH: u8 = b'd';
/// So many reads of a terminal wait for a job that takes no input, and the keys that detach are still seen.
const TYPED_AHEAD: usize = 4096;
const LAST_KEYS: Duration = Duration::from_millis(500);
const READ_BYTES: usize = 64 << 10;

#[derive(Default)]
struct State {
    /// Until the job has started, no input is read.
    input: Option<(File, Keys)>,
    /// The terminal's modes before it was made raw.
    saved: Option<Termios>,
}

pub(super) struct Console {
    out: File,
    err: File,
    keyboard: bool,
    pub has_missed: AtomicBool,
    state: Mutex<State>,
}

/// Puts the terminal back as it was, for good.
pub(super) struct Restorer(Arc<Console>);

/// Whether keys can be taken one by one: no pager shares the terminal, and no other job has it.
pub(super) fn has_keyboard() -> bool {
    io::stdin().is_terminal()
        && io::stdout().is_terminal()
        && !tcgetpgrp(io::stdin()).is_ok_and(|group| group != getpgrp())
}

pub(super) fn size() -> Option<TerminalSize> {
    let size = tcgetwinsize(io::stdout()).or_else(|_| tcgetwinsize(io::stderr())).ok()?;
    Some(TerminalSize { rows: size.ws_row, columns: size.ws_col })
}

/// Takes the escapes out of what was typed. True if they say to detach.
fn unescape(typed: &[u8], is_escaped: &mut bool, plain: &mut Vec<u8>) -> bool {
    for &key in typed {
        match (std::mem::take(is_escaped), key) {
            (false, ESCAPE) => *is_escaped = true,
            (true, DETACH) => return true,
            (true, ESCAPE) | (false, _) => plain.push(key),
            (true, _) => plain.extend([ESCAPE, key]),
        }
    }
    false
}

fn read_input(mut input: File, keys: &Keys, is_raw: bool) {
    let (mut buffer, mut is_escaped) = (vec![0; READ_BYTES], false);
    let ((ahead, typed), (is_typing, has_typed), own) =
        (sync_channel::<Vec<u8>>(TYPED_AHEAD), channel::<()>(), keys.clone());
    std::thread::spawn(move || {
        typed.iter().for_each(|bytes| own.type_in(&bytes));
        drop(is_typing);
    });
    loop {
        let _ = poll(&mut [PollFd::new(input.as_fd(), PollFlags::POLLIN)], PollTimeout::NONE);
        match input.read(&mut buffer) {
            Ok(length @ 1..) if is_raw => {
                let mut plain = Vec::new();
                let detaches = unescape(&buffer[..length], &mut is_escaped, &mut plain);
                let _ = ahead.send(plain);
                if detaches {
                    drop(ahead);
                    let _ = has_typed.recv_timeout(LAST_KEYS);
                    return keys.send(Gesture::Leave(0));
                }
            }
            Ok(length @ 1..) => keys.type_in(&buffer[..length]),
            Err(error)
                if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) => {}
            _ if is_raw => return keys.send(Gesture::Leave(128 + libc::SIGHUP)),
            _ => return keys.end_input(),
        }
    }
}

impl Console {
    /// With `keyboard`, the job has a terminal that wants each key.
    pub(super) fn open(keys: Keys, keyboard: bool) -> io::Result<(Arc<Self>, Restorer)> {
        let copy = |fd: BorrowedFd| fd.try_clone_to_owned().map(File::from);
        let console = Arc::new(Self {
            out: copy(io::stdout().as_fd())?,
            err: copy(io::stderr().as_fd())?,
            keyboard: keyboard && has_keyboard(),
            has_missed: false.into(),
            state: State { input: Some((copy(io::stdin().as_fd())?, keys)), saved: None }.into(),
        });
        Ok((console.clone(), Restorer(console)))
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Screen for Console {
    fn begin(&self) -> io::Result<()> {
        let mut state = self.state();
        let Some((input, keys)) = state.input.take() else { return Ok(()) };
        let is_raw = self.keyboard;
        if is_raw {
            let mut modes = state.saved.insert(tcgetattr(&input)?).clone();
            cfmakeraw(&mut modes);
            tcsetattr(&input, SetArg::TCSANOW, &modes)?;
        }
        let reader = std::thread::Builder::new().name("input".into());
        reader.spawn(move || read_input(input, &keys, is_raw)).map(drop)
    }

    fn show(&self, pipe: Pipe, bytes: &[u8]) -> io::Result<()> {
        self.begin()?;
        match pipe {
            Pipe::Stdout => write_waiting(&self.out, bytes),
            // It has not been through the job's terminal.
            Pipe::Stderr if self.keyboard && self.err.is_terminal() => {
                let lines: Vec<_> = bytes.split(|&byte| byte == b'\n').collect();
                write_waiting(&self.err, &lines.join(&b"\r\n"[..]))
            }
            Pipe::Stderr => write_waiting(&self.err, bytes),
        }
    }

    fn miss(&self) {
        self.has_missed.store(true, Relaxed);
    }

    fn size(&self) -> Option<TerminalSize> {
        size()
    }

    fn is_raw(&self) -> bool {
        self.keyboard
    }
}

impl Drop for Restorer {
    fn drop(&mut self) {
        if let Some(modes) = std::mem::take(&mut *self.0.state()).saved {
            let _ = tcsetattr(io::stdin(), SetArg::TCSANOW, &modes);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_escape_and_d_detach_wherever_the_keys_are_cut() {
        let typed = b"ad\x1d\x1dd\x1dx\x1ddrest";
        for cut in 0..typed.len() {
            let (mut is_escaped, mut plain) = (false, Vec::new());
            let parts = [&typed[..cut], &typed[cut..]];
            assert!(parts.iter().any(|part| unescape(part, &mut is_escaped, &mut plain)));
            assert_eq!(plain, b"ad\x1dd\x1dx");
        }
    }
}
