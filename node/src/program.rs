//! Finds a command's program as `execvp` does, to say why it cannot run.

use std::env;
use std::ffi::OsStr;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::unistd::{AccessFlags, access};

/// As much of a `#!` line as the kernel reads.
const FIRST_BYTES: u64 = 256;

fn candidates(program: &OsStr) -> Vec<PathBuf> {
    if program.is_empty() || program.as_bytes().contains(&b'/') {
        return vec![program.into()];
    }
    let folders = env::var_os("PATH").unwrap_or_else(|| "/bin:/usr/bin".into());
    env::split_paths(&folders).map(|folder| folder.join(program)).collect()
}

pub(crate) fn failure(program: &OsStr, error: Errno) -> String {
    let is_there = || candidates(program).iter().any(|path| path.is_file());
    let cause = match error {
        Errno::ENOENT if is_there() => {
            "its interpreter was not found; check its #! line, also for a Windows line ending"
        }
        Errno::ENOENT => "command not found",
        Errno::EACCES if !program.as_bytes().contains(&b'/') && !is_there() => {
            "command not found, or in a folder of PATH that is closed to this account"
        }
        _ if Path::new(program).is_dir() => "it is a folder",
        error => error.desc(),
    };
    format!("cannot run {program:?}: {cause}")
}

fn interpreter(script: &Path) -> Option<PathBuf> {
    let mut start = Vec::new();
    std::fs::File::open(script).ok()?.take(FIRST_BYTES).read_to_end(&mut start).ok()?;
    let line = start.strip_prefix(b"#!")?.split(|&byte| byte == b'\n').next()?;
    let word = line.split(|byte| b" \t".contains(byte)).find(|word| !word.is_empty())?;
    Some(OsStr::from_bytes(word).into())
}

fn is_executable(path: &Path) -> nix::Result<()> {
    access(path, AccessFlags::X_OK)?;
    path.is_file().then_some(()).ok_or(Errno::EACCES)
}

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub(crate) struct Unrunnable(String, Errno);

impl Unrunnable {
    pub(crate) fn is_not_found(&self) -> bool {
        self.1 == Errno::ENOENT
    }
}

/// Fails as starting it would, as far as that can be told beforehand.
pub(crate) fn check(program: &OsStr) -> anyhow::Result<()> {
    let mut error = Errno::ENOENT;
    for path in candidates(program) {
        let outcome = is_executable(&path)
            .and_then(|()| interpreter(&path).map_or(Ok(()), |path| is_executable(&path)));
        match outcome {
            Ok(()) => return Ok(()),
            Err(Errno::EACCES) => error = Errno::EACCES,
            Err(_) => {}
        }
    }
    Err(Unrunnable(failure(program, error), error).into())
}
