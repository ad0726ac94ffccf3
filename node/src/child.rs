//! Starts a unit's first process, and holds it before its `exec` while the collectors attach.

use std::env;
use std::ffi::{CString, OsStr, OsString};
use std::io::PipeWriter;
use std::net::Shutdown;
use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixStream;
use std::path::Path;

use anyhow::{Context, Result};
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::socket::{MsgFlags, recv, send};
use nix::unistd::{ForkResult, Pid, execvpe, fork};

use crate::Inherited;

pub(crate) struct Child {
    pub pid: Pid,
    /// Shutting this down lets the child go. If its `exec` fails, the error comes back on it.
    gate: Option<UnixStream>,
    program: OsString,
    /// Of an adopted process: readable once it has ended.
    pub watch: Option<OwnedFd>,
}

impl Child {
    /// This process must have no other threads.
    pub(crate) fn hold(
        command: &[OsString],
        variables: &[(&str, OsString)],
        inherited: &Inherited,
        output: Option<[PipeWriter; 2]>,
        own_session: bool,
    ) -> Result<Self> {
        let arguments = command
            .iter()
            .map(|word| CString::new(word.as_bytes()))
            .collect::<Result<Vec<_>, _>>()?;
        let kept =
            env::vars_os().filter(|(name, _)| variables.iter().all(|(ours, _)| name != ours));
        let environment = kept
            .chain(variables.iter().map(|(name, value)| (name.into(), value.into())))
            .map(|(name, value)| CString::new([name.as_bytes(), value.as_bytes()].join(&b'=')))
            .collect::<Result<Vec<_>, _>>()?;
        let (gate, held) = UnixStream::pair().context("cannot start a process")?;
        // SAFETY: with one thread, the child can do all that the parent can.
        match unsafe { fork() }.context("cannot start a process")? {
            ForkResult::Parent { child } => {
                Ok(Self { pid: child, gate: Some(gate), program: command[0].clone(), watch: None })
            }
            ForkResult::Child => {
                drop(gate);
                while recv(held.as_raw_fd(), &mut [0], MsgFlags::empty()) == Err(Errno::EINTR) {}
                let _ = output.map(|[out, err]| {
                    nix::unistd::dup2_stdout(out).and(nix::unistd::dup2_stderr(err))
                });
                let _ = own_session.then(nix::unistd::setsid);
                inherited.restore();
                let Err(error) = execvpe(&arguments[0], &arguments, &environment);
                let _ =
                    send(held.as_raw_fd(), &(error as i32).to_ne_bytes(), MsgFlags::MSG_NOSIGNAL);
                // SAFETY: it ends this process without running the parent's clean-up.
                unsafe { libc::_exit(if error == Errno::ENOENT { 127 } else { 126 }) }
            }
        }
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
        // SAFETY: pidfd_open takes no pointer, and gives a descriptor that has no other owner.
        let watch = unsafe {
            let fd = libc::syscall(libc::SYS_pidfd_open, pid, 0);
            (fd >= 0).then(|| OwnedFd::from_raw_fd(fd as i32))
        };
        Ok((
            Self { pid: Pid::from_raw(pid as i32), gate: None, program: OsString::new(), watch },
            words.collect(),
        ))
    }

    /// True once, when an adopted process has ended.
    pub(crate) fn has_just_gone(&mut self) -> bool {
        self.watch
            .take_if(|watch| {
                poll(&mut [PollFd::new(watch.as_fd(), PollFlags::POLLIN)], PollTimeout::ZERO)
                    == Ok(1)
            })
            .is_some()
    }

    pub(crate) fn is_adopted(&self) -> bool {
        self.gate.is_none()
    }

    pub(crate) fn release(&self) {
        let _ = self.gate.as_ref().map(|gate| gate.shutdown(Shutdown::Write));
    }

    /// Why the command did not start, once the child has ended.
    pub(crate) fn failure(&self) -> Option<String> {
        let (mut code, program) = ([0; 4], &self.program);
        recv(self.gate.as_ref()?.as_raw_fd(), &mut code, MsgFlags::MSG_DONTWAIT)
            .ok()
            .filter(|&length| length == code.len())?;
        let cause = match Errno::from_raw(i32::from_ne_bytes(code)) {
            Errno::ENOENT if exists(program) => {
                "its interpreter was not found; check its #! line, also for a Windows line ending"
            }
            Errno::ENOENT => "command not found",
            _ if Path::new(program).is_dir() => "it is a folder",
            error => error.desc(),
        };
        Some(format!("cannot run {program:?}: {cause}"))
    }
}

fn exists(program: &OsStr) -> bool {
    if program.as_bytes().contains(&b'/') {
        return Path::new(program).is_file();
    }
    env::split_paths(&env::var_os("PATH").unwrap_or_default())
        .any(|folder| folder.join(program).is_file())
}
