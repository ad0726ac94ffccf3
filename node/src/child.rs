//! Starts a unit's first process, and holds it before its `exec` while the collectors attach.

use std::ffi::{OsStr, OsString};
use std::io::PipeWriter;
use std::net::Shutdown;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixStream;

use anyhow::{Context, Result};
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::socket::{MsgFlags, recv};
use nix::unistd::Pid;

use crate::Inherited;
use crate::exec::Exec;
use crate::setting::Limit;

pub(crate) struct Child {
    pub pid: Pid,
    /// Shutting this down lets the child go. If its `exec` fails, the error comes back on it.
    gate: Option<UnixStream>,
    program: OsString,
    /// Of an adopted process: readable once it has ended.
    pub watch: Option<OwnedFd>,
    /// What the child is using of this process's memory.
    lent: Option<Box<Exec>>,
}

/// What the first process has in place of the supervisor's standard streams.
pub(crate) struct Streams {
    pub input: Option<OwnedFd>,
    pub output: [OwnedFd; 2],
    /// Its stdout becomes its controlling terminal.
    pub controls: bool,
}

impl From<[PipeWriter; 2]> for Streams {
    fn from(output: [PipeWriter; 2]) -> Self {
        Self { input: None, output: output.map(OwnedFd::from), controls: false }
    }
}

/// How the first process is made.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Birth {
    /// In the supervisor's session, as under `time`.
    Plain,
    OwnSession,
    /// The same and quicker; but it must be neither traced nor killed for memory before its `exec`.
    SharedMemory,
}

impl Child {
    /// This process must have no other threads.
    pub(crate) fn hold(
        command: &[OsString],
        variables: &[(impl AsRef<OsStr>, OsString)],
        inherited: &Inherited,
        streams: Option<Streams>,
        birth: Birth,
        limits: Vec<Limit>,
    ) -> Result<Self> {
        let (gate, held) = UnixStream::pair().context("cannot start a process")?;
        let mut exec =
            Exec::new(command, variables, *inherited, [gate.as_raw_fd(), held.as_raw_fd()])?;
        if let Some(Streams { input, output: [out, err], controls }) = &streams {
            exec.streams =
                [input.as_ref(), Some(out), Some(err)].map(|fd| fd.map(AsRawFd::as_raw_fd));
            exec.takes_terminal = *controls;
        }
        (exec.own_session, exec.limits) = (birth != Birth::Plain, limits);
        let shares = birth == Birth::SharedMemory;
        // SAFETY: only `release` opens the gate or drops `exec`, and it waits for the gate to close.
        let pid = if shares { unsafe { exec.share_memory() } } else { exec.fork() };
        Ok(Self {
            pid: pid.context("cannot start a process")?,
            gate: Some(gate),
            program: command[0].clone(),
            watch: None,
            lent: shares.then_some(exec),
        })
    }

    /// For a process that is running already. It is no child of ours, so nothing tells how it ends.
    pub(crate) fn adopt(pid: u32) -> Result<(Self, Vec<OsString>)> {
        let read = |file| std::fs::read(format!("/proc/{pid}/{file}")).ok();
        let is_process = read("status").is_some_and(|status| {
            String::from_utf8_lossy(&status).contains(&format!("\nTgid:\t{pid}\n"))
        });
        let words = read("cmdline")
            .filter(|words| is_process && !words.is_empty())
            .with_context(|| format!("there is no running process {pid}"))?;
        let words = words
            .strip_suffix(&[0])
            .unwrap_or(&words)
            .split(|&byte| byte == 0)
            .map(|word| OsStr::from_bytes(word).into());
        let watch = xjob_collectors::pidfd(pid).ok();
        Ok((
            Self {
                pid: Pid::from_raw(pid as i32),
                gate: None,
                program: OsString::new(),
                watch,
                lent: None,
            },
            words.collect(),
        ))
    }

    /// True once, when an adopted process has ended.
    pub(crate) fn has_just_gone(&mut self) -> bool {
        self.watch.take_if(|watch| crate::is_readable(watch.as_fd())).is_some()
    }

    pub(crate) fn is_adopted(&self) -> bool {
        self.gate.is_none()
    }

    /// True if it has been in this process's memory, which it has then left.
    pub(crate) fn release(&mut self) -> bool {
        let Some(gate) = &self.gate else { return false };
        let _ = gate.shutdown(Shutdown::Write);
        // Asked for no event, it tells only that the other end has closed.
        let closed = &mut [PollFd::new(gate.as_fd(), PollFlags::empty())];
        while self.lent.is_some() && poll(closed, PollTimeout::NONE) != Ok(1) {}
        self.lent.take().is_some()
    }

    /// Why the command did not start, once the child has ended.
    pub(crate) fn failure(&self) -> Option<String> {
        let (mut code, program) = ([0; 4], &self.program);
        recv(self.gate.as_ref()?.as_raw_fd(), &mut code, MsgFlags::MSG_DONTWAIT)
            .ok()
            .filter(|&length| length == code.len())?;
        Some(crate::program::failure(program, Errno::from_raw(i32::from_ne_bytes(code))))
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        if self.lent.is_some() {
            self.release();
        }
    }
}
