//! The whole terminal, for a view that is drawn again and again. It is given back as it was found.

use std::io::{self, Write};
use std::os::fd::AsFd;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::Result;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::{self, SigHandler, Signal};
use nix::sys::termios::{
    LocalFlags, SetArg, SpecialCharacterIndices, Termios, tcgetattr, tcsetattr,
};

use crate::table::{cut, terminal_size};

/// Switch to the second screen and hide the cursor; and the reverse.
const ENTER: &str = "\x1b[?1049h\x1b[?25l";
const LEAVE: &str = "\x1b[?25h\x1b[?1049l";
const ENDING: [Signal; 4] = [Signal::SIGINT, Signal::SIGTERM, Signal::SIGHUP, Signal::SIGQUIT];

static QUIT: AtomicBool = AtomicBool::new(false);

extern "C" fn on_signal(signal: i32) {
    QUIT.fetch_or(signal != libc::SIGWINCH, Ordering::Relaxed);
}

pub(crate) struct Screen {
    /// None if no keys can be read.
    found: Option<Termios>,
    /// How many lines are scrolled off the top.
    scrolled: usize,
}

impl Screen {
    pub(crate) fn enter() -> Result<Self> {
        for signal in ENDING.into_iter().chain([Signal::SIGWINCH]) {
            // SAFETY: the handler only sets an atomic.
            unsafe { signal::signal(signal, SigHandler::Handler(on_signal)) }?;
        }
        let screen = Self { found: tcgetattr(io::stdin()).ok(), scrolled: 0 };
        if let Some(mut keys) = screen.found.clone() {
            keys.local_flags.remove(LocalFlags::ICANON | LocalFlags::ECHO);
            keys.control_chars[SpecialCharacterIndices::VMIN as usize] = 1;
            // Ctrl-Z would leave the shell on this screen.
            keys.control_chars[SpecialCharacterIndices::VSUSP as usize] = libc::_POSIX_VDISABLE;
            tcsetattr(io::stdin(), SetArg::TCSANOW, &keys)?;
        }
        io::stdout().write_all(ENTER.as_bytes())?;
        Ok(screen)
    }

    pub(crate) fn draw(&mut self, page: &str, out: &mut dyn Write) -> io::Result<()> {
        let (width, height) = terminal_size().filter(|&(_, height)| height > 1).unwrap_or((80, 24));
        let hidden = page.lines().count().saturating_sub(height - 1);
        self.scrolled = self.scrolled.min(hidden);
        write!(out, "\x1b[H")?;
        page.lines()
            .skip(self.scrolled)
            .take(height - 1)
            .try_for_each(|line| writeln!(out, "\x1b[2K{}", cut(line, width)))?;
        let keys = if hidden > 0 {
            format!("q quits; j, k and the arrows scroll ({} more)", hidden - self.scrolled)
        } else {
            "q quits".into()
        };
        write!(out, "\x1b[J\x1b[{height}H\x1b[2m{}\x1b[0m", cut(&keys, width - 1))?;
        out.flush()
    }

    /// Until a key, a signal or the time. False if the user wants to quit.
    pub(crate) fn wait(&mut self, time: Duration) -> Result<bool> {
        let (input, mut keys) = (io::stdin(), [0; 64]);
        let mut watched: Vec<_> =
            self.found.iter().map(|_| PollFd::new(input.as_fd(), PollFlags::POLLIN)).collect();
        if poll(&mut watched, PollTimeout::try_from(time + Duration::from_millis(1))?) == Ok(1) {
            let length = nix::unistd::read(input.as_fd(), &mut keys).unwrap_or(0);
            for key in &keys[..length] {
                // The arrows' sequences end in A and B.
                match key {
                    b'k' | b'A' => self.scrolled = self.scrolled.saturating_sub(1),
                    b'j' | b'B' => self.scrolled += 1,
                    _ => {}
                }
            }
            if length == 0 || keys.contains(&b'q') {
                return Ok(false);
            }
        }
        Ok(!QUIT.load(Ordering::Relaxed))
    }
}

impl Drop for Screen {
    fn drop(&mut self) {
        let _ = io::stdout().write_all(LEAVE.as_bytes()).and_then(|()| io::stdout().flush());
        let _ = self.found.as_ref().map(|found| tcsetattr(io::stdin(), SetArg::TCSANOW, found));
        for signal in ENDING {
            // SAFETY: the default action is always sound.
            let _ = unsafe { signal::signal(signal, SigHandler::SigDfl) };
        }
    }
}
