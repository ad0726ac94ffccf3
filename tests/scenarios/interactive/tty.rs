//! A user at a pseudo-terminal.

use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::process::CommandExt;
use std::process::Child;

use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::sys::signal::{Signal, kill};
use nix::sys::termios::{Termios, tcgetattr};
use nix::unistd::Pid;

use crate::world::{World, wait_for};

pub(super) struct Tty {
    master: File,
    before: Termios,
    child: Child,
    /// What has been shown and not been looked for.
    screen: String,
}

impl Tty {
    /// With 24 rows of 80 columns.
    pub(super) fn start(world: &World, command: &str) -> Self {
        let pty = nix::pty::openpty(None, None).unwrap();
        let (master, end) = (File::from(pty.master), || pty.slave.try_clone().unwrap());
        fcntl(&master, FcntlArg::F_SETFL(OFlag::O_NONBLOCK)).unwrap();
        let mut shell = world.shell(&format!("stty rows 24 columns 80; exec {command}"));
        shell.stdin(end()).stdout(end()).stderr(end()).env("TERM", "dumb");
        // SAFETY: both calls are safe between fork and exec.
        unsafe {
            shell.pre_exec(|| {
                libc::setsid();
                libc::ioctl(0, libc::TIOCSCTTY, 0);
                Ok(())
            })
        };
        let before = tcgetattr(&master).unwrap();
        Self { master, before, child: shell.spawn().unwrap(), screen: String::new() }
    }

    /// Waits for the words, and returns what came before them.
    pub(super) fn sees(&mut self, words: &str) -> String {
        let at = wait_for(words, || {
            let mut shown = Vec::new();
            let _ = self.master.read_to_end(&mut shown);
            self.screen += &String::from_utf8_lossy(&shown);
            self.screen.find(words)
        });
        let rest = self.screen.split_off(at);
        std::mem::replace(&mut self.screen, rest[words.len()..].into())
    }

    pub(super) fn types(&mut self, keys: &str) -> &mut Self {
        self.master.write_all(keys.as_bytes()).unwrap();
        self
    }

    pub(super) fn resize(&self, ws_row: u16, ws_col: u16) {
        let size = libc::winsize { ws_row, ws_col, ws_xpixel: 0, ws_ypixel: 0 };
        // SAFETY: the request takes a pointer to just that.
        assert_eq!(unsafe { libc::ioctl(self.master.as_raw_fd(), libc::TIOCSWINSZ, &size) }, 0);
    }

    pub(super) fn signal(&self, signal: Signal) {
        kill(Pid::from_raw(self.child.id() as i32), signal).unwrap();
    }

    /// It must leave the terminal as it found it.
    #[track_caller]
    pub(super) fn exits(&mut self, code: i32) {
        assert_eq!(
            wait_for("the client's end", || self.child.try_wait().unwrap()).code(),
            Some(code)
        );
        assert_eq!(tcgetattr(&self.master).unwrap(), self.before);
    }
}

impl Drop for Tty {
    fn drop(&mut self) {
        let _ = self.child.kill().and_then(|()| self.child.wait());
        if std::thread::panicking() {
            eprintln!("on the screen: {:?}", self.screen);
        }
    }
}
