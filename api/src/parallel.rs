//! Starts the units of a parallel job as one program, and lets them wait for each other.
//!
//! They meet in the log, so no node needs a login on another.

mod barrier;
mod folder;
mod gang;
mod hosts;
mod keeper;
mod openmpi;
mod pmi;
mod rsh;

use std::ffi::OsString;
use std::os::unix::process::CommandExt;

use std::sync::mpsc;
use std::time::Duration;

use anyhow::{Result, anyhow};
use xjob_schemas::{Exit, Hello, Launcher, Mpi, Note};
use xjob_store::Location;

use crate::Service;
use crate::wrapping::command;
pub use barrier::{Arrival, NAME_BYTES, VALUE_BYTES};
use gang::{Gang, Voice};
pub use hosts::Host;
use hosts::Roll;
use keeper::Keeper;
pub use openmpi::{ask_for_daemon, stand_in};

const OWN_FAILURE: i32 = 125;
const NO_LOG: &str = "this node cannot reach the job's log, which --mpi and barriers need: use a log \
    that every node reaches (XJOB_URL, or a server), or a script that calls srun or mpirun itself";
/// How long a failed rank's unit waits for the unit of one that failed before it.
const TURN: Duration = Duration::from_secs(10);

/// Is the first process of a rank's unit, and ends as the rank does. It must have no other threads.
pub fn launch(launcher: &Launcher, command: &[OsString]) -> i32 {
    let own_launcher: Vec<_> = launcher.command.iter().map(OsString::from).collect();
    if launcher.mpi == Mpi::Plain && own_launcher.is_empty() {
        return become_rank(command).unwrap_or_else(|error| report(&error));
    }
    let (keeper, voice) = match Keeper::new().and_then(|keeper| Ok((keeper, open()?))) {
        Ok(both) => both,
        Err(error) => return report(&error),
    };
    let outcome = match launcher.mpi {
        Mpi::Openmpi => openmpi::run(keeper, voice, &own_launcher, command),
        Mpi::Mpich if own_launcher.is_empty() => pmi::run(keeper, voice, command),
        mpi => rsh::run(keeper, voice, mpi, &[&own_launcher, command].concat()),
    };
    let exit = outcome.unwrap_or_else(|error| Exit::Code(report(&error)));
    keeper.settle(exit);
    if exit != Exit::Code(0) {
        let (done, waiting) = mpsc::channel();
        std::thread::spawn(move || done.send(await_turn(voice, exit)));
        let _ = waiting.recv_timeout(TURN);
    }
    keeper.leave(exit)
}

/// The service lasts as long as the process, whose threads all use it.
fn open() -> Result<Voice<'static>> {
    let service = Service::open(Location::from_env()?);
    Voice::here(Box::leak(Box::new(service.map_err(|error| anyhow!("{error:#}, so {NO_LOG}"))?)))
}

fn become_rank(words: &[OsString]) -> Result<i32> {
    let roll = Roll::call(&mut Gang::join(open()?, Roll::is_part)?, Hello::default())?;
    let error = command(words).envs(roll.variables()?).envs(roll.rendezvous()).exec();
    Err(NotStarted(words[0].clone(), error).into())
}

/// One rank's failure makes others fail, and the job ends as the first of its units did.
fn await_turn(voice: Voice, exit: Exit) -> Result<()> {
    voice.say(Note::Exited { status: exit.shell_status() })?;
    let mut gang = Gang::join(voice, |note| matches!(note, Note::Exited { status: 1.. }))?;
    let mut first = None;
    while first != Some(voice.unit) && gang.failed().is_none() {
        first = first.or(gang.hear()?.map(|said| said.unit));
    }
    Ok(())
}

#[derive(Debug)]
struct NotStarted(OsString, std::io::Error);

impl NotStarted {
    fn is_missing(&self) -> bool {
        self.1.kind() == std::io::ErrorKind::NotFound
    }

    fn code(&self) -> i32 {
        if self.is_missing() { 127 } else { 126 }
    }
}

impl std::fmt::Display for NotStarted {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let cause = nix::errno::Errno::from_raw(self.1.raw_os_error().unwrap_or(libc::EINVAL));
        let cause = if self.is_missing() { "command not found" } else { cause.desc() };
        write!(f, "cannot run {:?}: {cause}", self.0)
    }
}

impl std::error::Error for NotStarted {}

/// Returns the exit code for it.
fn report(error: &anyhow::Error) -> i32 {
    let line = format!("xjob: {error:#}\n");
    let _ = std::io::Write::write_all(&mut std::io::stderr(), line.as_bytes());
    error.downcast_ref().map_or(OWN_FAILURE, NotStarted::code)
}
