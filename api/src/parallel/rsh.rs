//! A user's own launcher: it runs in rank 0's unit, and every unit runs commands for it.

use std::ffi::OsString;
use std::fs::{self, File, Permissions};
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::PermissionsExt;
use std::process::Stdio;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use nix::sys::signal::Signal;
use xjob_schemas::{Bytes, Exit, Hello, Mpi, Note, Pipe};

use super::gang::{Gang, Said, Voice};
use super::hosts::Roll;
use super::keeper::{GRACE, Keeper, exit_of};
use crate::Service;

const SCRIPT_BYTES: usize = 96 << 10;
const MOST_COMMANDS: usize = 256;
/// Each command has two threads, and a limit on memory counts their whole stacks.
const STACK_BYTES: usize = 512 << 10;
/// Of each pipe of a command. They go through the events stream, which is for small things.
const RETURNED_BYTES: usize = 256 << 10;
const CHUNK_BYTES: usize = 64 << 10;
/// Between two notes of one pipe, so that lines which come close together share one.
const PAUSE: Duration = Duration::from_millis(50);
/// What ssh exits with when it could not run the command.
const REFUSED: i32 = 255;

static RUNNING: AtomicUsize = AtomicUsize::new(0);

type Variables = Vec<(&'static str, String)>;

pub(super) fn run(
    keeper: &'static Keeper,
    voice: Voice<'static>,
    mpi: Mpi,
    words: &[OsString],
) -> Result<Exit> {
    let roll = Roll::call(
        &mut Gang::join(voice, Roll::is_part)?,
        Hello { serves: true, ..Hello::default() },
    )?;
    let rsh = keeper.make_folder(&[&std::env::temp_dir(), "/tmp".as_ref()])?.join("rsh");
    fs::write(&rsh, "#!/bin/sh\nexec \"${0%/*}/xjob\" rsh \"$@\"\n")?;
    fs::set_permissions(&rsh, Permissions::from_mode(0o700))?;
    let (mut variables, rsh) = (roll.variables()?, rsh.to_string_lossy().into_owned());
    if mpi == Mpi::Mpich {
        let hostfile = variables.iter().find(|(name, _)| *name == "XJOB_HOSTFILE");
        variables.extend(hostfile.map(|(_, path)| ("HYDRA_HOST_FILE", path.clone())));
        variables.extend([("HYDRA_LAUNCHER", "rsh".into()), ("HYDRA_LAUNCHER_EXEC", rsh.clone())]);
    }
    variables.push(("XJOB_RSH", rsh));
    let exit = if roll.own == 0 {
        let mut command = super::command(words);
        command.envs(variables.clone());
        let launcher = keeper.start_rank(command)?;
        std::thread::spawn(move || {
            serve(keeper, voice, variables).map_err(|error| keeper.fail(&error))
        });
        let exit = keeper.await_rank(launcher)?;
        let _ = voice.say(Note::Exited { status: exit.shell_status() });
        exit
    } else {
        serve(keeper, voice, variables).map(|()| Exit::Code(0))?
    };
    keeper.signal_helpers(Signal::SIGTERM);
    let deadline = Instant::now() + GRACE;
    while RUNNING.load(SeqCst) > 0 && Instant::now() < deadline {
        std::thread::sleep(PAUSE);
    }
    Ok(exit)
}

/// Until the launcher has ended.
fn serve(keeper: &'static Keeper, voice: Voice<'static>, variables: Variables) -> Result<()> {
    let mut gang = Gang::join(voice, |note| {
        matches!(note, Note::Exited { .. })
            || matches!(note, Note::Run { unit, .. } if *unit == voice.unit)
    })?;
    let variables = Arc::new(variables);
    loop {
        match gang.hear()? {
            Some(Said { note: Note::Run { id, script, .. }, .. }) => {
                let end = move |outcome: Result<i32>| {
                    let status = outcome.unwrap_or_else(|error| {
                        let bytes = Bytes(format!("xjob: {error:#}\n").into());
                        let _ = voice.say(Note::Wrote { id, pipe: Pipe::Stderr, bytes });
                        REFUSED
                    });
                    let _ = voice.say(Note::Ran { id, status });
                    RUNNING.fetch_sub(1, SeqCst);
                };
                let variables = variables.clone();
                let work = move || end(obey(keeper, voice, id, &script, &variables));
                if RUNNING.fetch_add(1, SeqCst) >= MOST_COMMANDS {
                    end(Err(anyhow!("that unit is running 256 commands already")));
                } else if let Err(error) = thread().spawn(work) {
                    end(Err(error).context("cannot start a thread"));
                }
            }
            Some(Said { unit, .. }) if unit == gang.units[0] => return Ok(()),
            None if gang.has_ended(0) => return Ok(()),
            _ => {}
        }
    }
}

fn thread() -> std::thread::Builder {
    std::thread::Builder::new().stack_size(STACK_BYTES)
}

fn obey(
    keeper: &Keeper,
    voice: Voice,
    id: u64,
    script: &Bytes,
    variables: &Variables,
) -> Result<i32> {
    let mut command = super::command(&["/bin/sh".into(), "-c".into(), script.into()]);
    command.envs(variables.iter().cloned()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut child = keeper.start_helper(&mut command)?;
    let (out, err) = child.stdout.take().zip(child.stderr.take()).context("it has no pipes")?;
    let relayed = std::thread::scope(|scope| {
        let errors = || relay(voice, id, Pipe::Stderr, err, io::stderr().as_fd());
        let errors = thread().spawn_scoped(scope, errors).context("cannot start a thread")?;
        let output = relay(voice, id, Pipe::Stdout, out, io::stdout().as_fd());
        output.and(errors.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
    });
    let status = exit_of(&mut child)?.shell_status();
    relayed.map(|()| status)
}

/// What is over the limit goes to this unit's own output.
fn relay(voice: Voice, id: u64, pipe: Pipe, mut source: impl Read, own: BorrowedFd) -> Result<()> {
    // The main thread holds the lock on `Stdout`.
    let mut own = File::from(own.try_clone_to_owned()?);
    let (mut chunk, mut left, mut is_cut) = (vec![0; CHUNK_BYTES], RETURNED_BYTES, false);
    while let length @ 1.. = source.read(&mut chunk)? {
        let (returned, rest) = chunk[..length].split_at(length.min(left));
        if !returned.is_empty() {
            voice.say(Note::Wrote { id, pipe, bytes: Bytes(returned.into()) })?;
            left -= returned.len();
            std::thread::sleep(PAUSE);
        }
        if !rest.is_empty() && !std::mem::replace(&mut is_cut, true) {
            let text = format!(
                "xjob: warning: past 256 KiB, it goes to the output of unit {}\n",
                voice.unit
            );
            voice.say(Note::Wrote { id, pipe: Pipe::Stderr, bytes: Bytes(text.into()) })?;
        }
        own.write_all(rest)?;
    }
    Ok(())
}

impl Service {
    /// From inside a job that has a launcher: runs a shell's command in the job's first unit on a
    /// node, which can also be named by its host. Returns its exit code.
    pub fn rsh(
        &self,
        node: &str,
        script: Bytes,
        mut output: impl FnMut(Pipe, &[u8]) -> io::Result<()>,
    ) -> Result<i32> {
        ensure!(script.0.len() <= SCRIPT_BYTES, "the command is longer than 96 KiB");
        let (voice, own) = (Voice::here(self)?, fastrand::u64(..));
        let mut gang = Gang::join(voice, |note| match note {
            Note::Hello(hello) => hello.serves,
            Note::Wrote { id, .. } | Note::Ran { id, .. } => *id == own,
            _ => false,
        })?;
        let mut servers = Vec::new();
        while servers.len() < gang.units.len() {
            let Some(Said { unit, note: Note::Hello(hello), .. }) = gang.hear()? else {
                anyhow::bail!("only a job with a --launcher of its own runs commands on its nodes");
            };
            servers.push((gang.place(unit), hello));
        }
        let first = |name: fn(&Hello) -> &str| {
            servers.iter().filter(|(_, hello)| name(hello) == node).map(|(place, _)| *place).min()
        };
        let place = first(|hello| &hello.node).or(first(|hello| &hello.host));
        let place =
            place.with_context(|| format!("the job has no unit on {node:?}; see `xjob hosts`"))?;
        voice.say(Note::Run { id: own, unit: gang.units[place], script })?;
        loop {
            match gang.hear()?.map(|said| said.note) {
                Some(Note::Wrote { pipe, bytes, .. }) => output(pipe, &bytes.0)?,
                Some(Note::Ran { status, .. }) => return Ok(status),
                _ => ensure!(!gang.has_ended(place), "the job's unit on {node} has ended"),
            }
        }
    }
}
