//! Runs the unit's commands, with the streams that its spec asked for.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

use nix::sys::signal::Signal;
use nix::unistd::Pid;
use xjob_node::Signals;
use xjob_schemas::Exit;

/// Of each file, so much is also shown as the job's output.
const ECHOED_BYTES: u64 = 64 << 20;
/// Between two looks at the signals.
const TURN_BYTES: u64 = 1 << 20;
const LOOK_MS: u16 = 100;

pub(super) fn say(text: impl std::fmt::Display) {
    let _ = io::stderr().write_all(format!("xjob: {text}\n").as_bytes());
}

/// Says why, and returns what a shell would.
pub(super) fn not_started(command: &Command, error: &io::Error) -> Exit {
    let (program, is_missing) = (command.get_program(), error.kind() == io::ErrorKind::NotFound);
    let cause = match is_missing {
        true if program.as_encoded_bytes().contains(&b'/') && Path::new(program).is_file() => {
            "its interpreter was not found; check its #! line, also for a Windows line ending"
        }
        true if Path::new(program).is_file() => "command not found; start its name with ./",
        true => "command not found",
        false => nix::errno::Errno::from_raw(error.raw_os_error().unwrap_or(libc::EINVAL)).desc(),
    };
    say(format_args!("cannot run {program:?}: {cause}"));
    Exit::Code(if is_missing { 127 } else { 126 })
}

/// Copies what the command writes in a file to one of the unit's own streams. The command has the
/// file itself, and not a pipe, so it sees what it would under a shell.
pub(super) struct Echo {
    file: io::Take<File>,
    own: File,
}

impl Echo {
    /// Whether there may be more.
    fn advance(&mut self) -> bool {
        let copied = io::copy(&mut self.file.by_ref().take(TURN_BYTES), &mut self.own);
        if self.file.limit() == 0 && copied.as_ref().is_ok_and(|&bytes| bytes > 0) {
            let _ = writeln!(self.own, "\nxjob: warning: past 64 MiB, it is only in the file");
        }
        copied.is_ok_and(|bytes| bytes == TURN_BYTES)
    }
}

/// Paths for stdout and stderr, each with whether other units write to it too.
pub(super) fn redirect(
    command: &mut Command,
    paths: [Option<(std::path::PathBuf, bool)>; 2],
) -> Result<Vec<Echo>> {
    let (stdout, stderr) = (io::stdout(), io::stderr());
    let (mut echoes, mut first) = (Vec::new(), None::<File>);
    for (number, (path, own)) in paths.into_iter().zip([stdout.as_fd(), stderr.as_fd()]).enumerate()
    {
        let Some((path, is_shared)) = path else { continue };
        let mut open = |own: BorrowedFd| -> io::Result<File> {
            let identity = |about: fs::Metadata| (about.dev(), about.ino());
            if let Some(first) = &first
                && path.metadata().map(identity).ok() == Some(identity(first.metadata()?))
            {
                return first.try_clone();
            }
            let _ = path.parent().map(fs::create_dir_all);
            let mut options = File::options();
            let file = options
                .write(true)
                .create(true)
                .append(is_shared)
                .truncate(!is_shared)
                .open(&path)?;
            if !is_shared
                && file.metadata()?.is_file()
                && let Ok(again) = File::open(&path)
            {
                echoes.push(Echo {
                    file: again.take(ECHOED_BYTES),
                    own: own.try_clone_to_owned()?.into(),
                });
            }
            first = Some(file.try_clone()?);
            Ok(file)
        };
        let file = open(own).with_context(|| format!("cannot write {path:?}"))?;
        if number == 0 {
            command.stdout(file)
        } else {
            command.stderr(file)
        };
    }
    Ok(echoes)
}

/// Stands between the supervisor and a command: each signal reaches that once, and none ends this process.
pub(super) struct Minder(Signals);

impl Minder {
    /// This process must have no other threads.
    pub(super) fn new() -> Result<Self> {
        let mut signals = Signals::block()?;
        signals.add_witness();
        Ok(Self(signals))
    }

    pub(super) fn run(&mut self, mut command: Command, mut echoes: Vec<Echo>) -> Result<Exit> {
        let mut child = match die_with_parent(&mut command).spawn() {
            Ok(child) => child,
            Err(error) => return Ok(not_started(&command, &error)),
        };
        drop(command);
        let pid = Pid::from_raw(child.id() as i32);
        loop {
            while let Some(received) = self.0.next(pid) {
                if received.pass_on {
                    // SAFETY: kill takes no pointer.
                    unsafe { libc::kill(pid.as_raw(), received.signal) };
                }
            }
            let status = child.try_wait()?;
            let is_behind = echoes.iter_mut().map(Echo::advance).filter(|&more| more).count() > 0;
            let wait = match status {
                Some(status) => {
                    echoes.iter_mut().for_each(|echo| while echo.advance() {});
                    return Ok(Exit::from_wait_status(status.into_raw()));
                }
                None if is_behind => PollTimeout::ZERO,
                None if echoes.is_empty() => PollTimeout::NONE,
                None => LOOK_MS.into(),
            };
            // The child's end is a signal too.
            let _ = poll(&mut [PollFd::new(self.0.fd(), PollFlags::POLLIN)], wait);
        }
    }
}

/// A KILL for the unit's first process is meant for the command.
pub(super) fn die_with_parent(command: &mut Command) -> &mut Command {
    // SAFETY: it makes one system call, which is allowed between fork and exec.
    unsafe { command.pre_exec(|| Ok(nix::sys::prctl::set_pdeathsig(Signal::SIGKILL)?)) }
}
