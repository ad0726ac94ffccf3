//! Runs a rank of an Open MPI program.
//!
//! Rank 0's unit runs `mpirun`, whose ssh is a note to the first unit of each node. That unit starts
//! the daemon. What the daemon starts for a rank is a stand-in, which hands its variables to the
//! rank's own unit and then lives as long as the rank does.

use std::collections::HashMap;
use std::ffi::OsString;
use std::io::{Read, Write};
use std::os::fd::AsFd;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command};
use std::time::Duration;
use std::{env, fs};

use anyhow::{Context, Result, bail, ensure};
use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::prctl::set_pdeathsig;
use nix::sys::signal::{SigSet, Signal};
use nix::sys::socket::{getsockopt, sockopt::PeerCredentials};
use xjob_schemas::{Bytes, Environment, Exit, Hello, Note};

use super::gang::{Gang, Said, Voice, own_node};
use super::hosts::Roll;
use super::keeper::Keeper;
use crate::Service;

/// Open MPI knows a node by this and the id of its first unit. It would look a real name up, and
/// would take two agents of one host for one node.
const NODE_PREFIX: &str = "xjobunit";
/// In a daemon's folder: the socket of each rank of its node.
const DOORS: &str = "doors";
/// The setting that names its ssh.
const AGENT: &str = "plm_rsh_agent";
const VARIABLES_BYTES: u64 = 4 << 20;
/// Once Open MPI has given a program up, its ranks have this long to end by themselves.
const LAST_WORDS: Duration = Duration::from_secs(2);
/// How much longer than another a rank may be in `MPI_Finalize`.
const FINALIZE_SECONDS: u32 = 15;
const FLAGS: &str = "--allow-run-as-root --map-by seq --bind-to none --oversubscribe --stdin none \
    --mca plm rsh --mca plm_rsh_no_tree_spawn 1 --mca ras ^slurm,tm,gridengine,lsf,alps \
    --mca orte_leave_session_attached 1 --mca if_base_do_not_resolve 1 --mca odls_base_sigkill_timeout 0";

fn is_of_open_mpi(name: &[u8]) -> bool {
    let prefixes = ["OMPI_", "PMIX_", "OPAL_", "ORTE_"];
    prefixes.iter().any(|prefix| name.starts_with(prefix.as_bytes()))
        || name.ends_with(b"_NO_BACKTRACE")
}

fn agent(folder: &Path) -> String {
    format!("{}/xjob parallel-daemon", folder.display())
}

fn address(door: u64) -> std::io::Result<SocketAddr> {
    SocketAddr::from_abstract_name(format!("xjob-rank-{door:x}"))
}

fn is_own_account(peer: &UnixStream) -> bool {
    getsockopt(peer, PeerCredentials)
        .is_ok_and(|peer| peer.uid() == nix::unistd::geteuid().as_raw())
}

/// The first on the `PATH`. Another MPI's has no `ompi_info` beside it.
fn find_mpirun() -> Result<PathBuf> {
    let within = |folder: PathBuf| {
        // It takes the folder above for its prefix, and refuses the one of /bin.
        let folder = folder.canonicalize().ok()?;
        let plain =
            ["mpirun", "mpiexec"].into_iter().filter(|_| folder.join("ompi_info").is_file());
        let mut paths = ["mpirun.openmpi"].into_iter().chain(plain).map(|name| folder.join(name));
        paths.find(|path| path.is_file())
    };
    env::split_paths(&env::var_os("PATH").unwrap_or_default()).find_map(within).with_context(|| {
        format!(
            "Open MPI's mpirun is not on the job's PATH on {}; --launcher can name it",
            own_node()
        )
    })
}

/// A job that was submitted by a rank has that rank's variables.
fn forget_outer_program(command: &mut Command) {
    let names = env::vars_os()
        .map(|(name, _)| name)
        .filter(|_| env::var_os("OMPI_COMM_WORLD_RANK").is_some());
    names
        .filter(|name| is_of_open_mpi(name.as_encoded_bytes()))
        .for_each(|name| _ = command.env_remove(name));
}

/// It keeps this process's signals blocked, as those to the whole job are meant for the ranks.
fn start_daemon(keeper: &Keeper, command: &mut Command, folder: &Path) -> Result<Child> {
    let prepare = || {
        SigSet::from(Signal::SIGCHLD).thread_unblock()?;
        Ok(set_pdeathsig(Signal::SIGKILL)?)
    };
    // SAFETY: it makes only system calls, which is allowed between fork and exec.
    keeper.start_helper(unsafe { command.env("TMPDIR", folder).pre_exec(prepare) })
}

fn mpirun(gang: &Gang, roll: &Roll, launcher: &[OsString], folder: &Path) -> Result<Command> {
    let (mut first_units, mut hosts) = (HashMap::new(), String::new());
    for (hello, unit) in roll.ranks.iter().zip(&gang.units) {
        hosts += &format!("{NODE_PREFIX}{}\n", first_units.entry(&hello.node).or_insert(unit));
    }
    fs::write(folder.join("hosts"), hosts)?;
    let mut command = match launcher.first() {
        Some(program) => Command::new(program),
        None => Command::new(find_mpirun()?),
    };
    forget_outer_program(&mut command);
    // It warns of an account whose shell it does not know, such as nologin.
    command.env("SHELL", "/bin/sh");
    command.args(launcher.iter().skip(1)).args(FLAGS.split_whitespace());
    command.arg("--hostfile").arg(folder.join("hosts")).args(["-n", &roll.ranks.len().to_string()]);
    command.args(["--mca", AGENT, &agent(folder)]);
    let is_chosen = |(name, _): (OsString, _)| name.to_string_lossy().contains("_tcp_if_");
    let is_free = !env::vars_os()
        .chain(launcher.iter().map(|word| (word.clone(), word.clone())))
        .any(is_chosen);
    if roll.is_on_one_machine() && is_free {
        command
            .envs([("OMPI_MCA_oob_tcp_if_include", "lo"), ("OMPI_MCA_btl_tcp_if_include", "lo")]);
    }
    command.args(["--wdir", "/", "/bin/sh", "-c", r#"exec "$TMPDIR/xjob" parallel-rank"#]);
    Ok(command)
}

/// Fails once it is clear that the rank will not be started.
fn check(gang: &Gang, daemons: &mut [Child]) -> Result<()> {
    if let Some(rank) = gang.failed().or(gang.has_ended(0).then_some(0)) {
        bail!("rank {rank} has ended before this one could start");
    }
    for daemon in daemons {
        ensure!(daemon.try_wait()?.is_none(), "Open MPI has given up before starting this rank");
    }
    Ok(())
}

/// Those of them that this unit has to run.
fn start_daemons(
    keeper: &Keeper,
    gang: &mut Gang,
    roll: &Roll,
    launcher: &[OsString],
) -> Result<Vec<Child>> {
    let mut daemons = Vec::new();
    if roll.neighbours().next() != Some(roll.own) {
        return Ok(daemons);
    }
    let folder = keeper.make_folder(&["/dev/shm".as_ref(), "/tmp".as_ref()])?;
    let doors: HashMap<_, _> =
        roll.neighbours().map(|rank| (rank, roll.ranks[rank].door)).collect();
    fs::write(folder.join(DOORS), rmp_serde::to_vec(&doors)?)?;
    if roll.own == 0 {
        daemons.push(start_daemon(keeper, &mut mpirun(gang, roll, launcher, &folder)?, &folder)?);
    }
    let mut words = loop {
        match gang.hear()? {
            Some(Said { note: Note::Daemon { command, .. }, .. }) => break command,
            _ => check(gang, &mut daemons)?,
        }
    };
    // The daemon fails if this is not on its own host.
    if let Some(path) = words.iter_mut().skip_while(|word| *word != AGENT).nth(1) {
        *path = agent(&folder);
    }
    let mut command = Command::new(words.first().context("Open MPI has named no daemon")?);
    forget_outer_program(command.args(&words[1..]));
    daemons.push(start_daemon(keeper, &mut command, &folder)?);
    Ok(daemons)
}

pub(super) fn run(
    keeper: &'static Keeper,
    voice: Voice<'static>,
    launcher: &[OsString],
    words: &[OsString],
) -> Result<Exit> {
    let door = fastrand::u64(..);
    let listener = UnixListener::bind_addr(&address(door)?)?;
    let mut gang = Gang::join(voice, |note| {
        Roll::is_part(note) || matches!(note, Note::Daemon { unit, .. } if *unit == voice.unit)
    })?;
    let roll = Roll::call(&mut gang, Hello { door, ..Hello::default() })?;
    let mut daemons = start_daemons(keeper, &mut gang, &roll, launcher)?;
    let mut line = loop {
        if poll(&mut [PollFd::new(listener.as_fd(), PollFlags::POLLIN)], 1000_u16) != Ok(1) {
            gang.read(false).and_then(|()| check(&gang, &mut daemons))?;
        } else if let Some((line, _)) =
            listener.accept().ok().filter(|(line, _)| is_own_account(line))
        {
            break line;
        }
    };
    drop((listener, gang));
    let variables: Environment =
        rmp_serde::from_read((&line).take(VARIABLES_BYTES)).context("Open MPI has given up")?;

    let mut command = super::command(words);
    forget_outer_program(&mut command);
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    if roll.on_this_machine() > cores && env::var_os("OMPI_MCA_mpi_yield_when_idle").is_none() {
        command.env("OMPI_MCA_mpi_yield_when_idle", "1");
    }
    command
        .envs(variables.iter().map(|(name, value)| (OsString::from(name), OsString::from(value))));
    command.envs(roll.variables()?);
    let (rank, mut watched) = (keeper.start_rank(command)?, line.try_clone()?);
    std::thread::spawn(move || {
        let _ = watched.read(&mut [0]);
        std::thread::sleep(LAST_WORDS);
        keeper.dismiss();
    });
    if let Some((_, folder)) = variables.iter().find(|(name, _)| name.0 == b"PMIX_SERVER_TMPDIR") {
        let session = PathBuf::from(OsString::from(folder)).join(format!("1/{}", roll.own));
        std::thread::spawn(move || {
            let _ = notice_desertion(voice, &session).map_err(|error| keeper.fail(&error));
        });
    }
    let exit = keeper.await_rank(rank)?;
    // After a failure the stand-in ends with this process, so that no other rank fails sooner.
    if exit == Exit::Code(0) {
        let _ = line.write_all(&[0]);
        let _ = voice.say(Note::Exited { status: 0 });
        daemons.iter_mut().for_each(|daemon| _ = daemon.wait());
    }
    Ok(exit)
}

/// Open MPI waits for ever for a rank that has ended well without `MPI_Init`. A rank has its session
/// folder from `MPI_Init` to `MPI_Finalize`, which no rank leaves before all have entered it.
fn notice_desertion(voice: Voice, session: &Path) -> Result<()> {
    let first_to_end = || -> Result<usize> {
        let mut gang = Gang::join(voice, |note| matches!(note, Note::Exited { status: 0 }))?;
        loop {
            if let Some(said) = gang.hear()? {
                return Ok(gang.place(said.unit));
            }
        }
    };
    // The program does not need the log any more, so trouble with that is no reason to end it.
    let Ok(rank) = first_to_end() else { return Ok(()) };
    let mut seconds = 0;
    while seconds < FINALIZE_SECONDS {
        std::thread::sleep(Duration::from_secs(1));
        seconds = if session.exists() { seconds + 1 } else { 0 };
    }
    bail!("rank {rank} has ended without joining the MPI program")
}

/// Is `mpirun`'s ssh. `words` are those of a shell's command that sets paths and starts the daemon.
pub fn ask_for_daemon(service: &Service, node: &str, words: Vec<String>) -> Result<()> {
    let unit = node.strip_prefix(NODE_PREFIX).and_then(|unit| unit.parse().ok());
    let unit = unit.with_context(|| format!("{node:?} is not a node of this job"))?;
    let is_daemon = |word: &String| Path::new(word).file_name().is_some_and(|name| name == "orted");
    let mut command: Vec<_> = words.into_iter().skip_while(|word| !is_daemon(word)).collect();
    command.pop_if(|word| word == ")");
    ensure!(!command.is_empty(), "--mpi openmpi needs Open MPI 4, whose daemon is orted");
    Voice::here(service)?.say(Note::Daemon { unit, command }).map(drop)
}

/// Is what a daemon takes for a rank. Returns the exit code.
pub fn stand_in() -> Result<i32> {
    let mut signals = SigSet::all();
    signals.remove(Signal::SIGSEGV);
    signals.thread_block().and_then(|()| set_pdeathsig(Signal::SIGKILL))?;
    let rank = env::var("OMPI_COMM_WORLD_RANK").ok().and_then(|rank| rank.parse::<usize>().ok());
    let folder = env::temp_dir();
    let doors: HashMap<usize, u64> = rmp_serde::from_slice(&fs::read(folder.join(DOORS))?)?;
    let door = rank
        .and_then(|rank| doors.get(&rank))
        .context("Open MPI has put a rank on the wrong node")?;
    let mut line = UnixStream::connect_addr(&address(*door)?).context("a rank's unit has ended")?;
    ensure!(is_own_account(&line), "another account has a rank's socket");
    // The names of these files tell hosts apart, but not two agents of one host.
    let shared = ["btl_vader", "osc_sm", "osc_rdma"]
        .map(|part| (format!("OMPI_MCA_{part}_backing_directory").into(), folder.clone().into()));
    let variables =
        env::vars_os().chain(shared).map(|(name, value)| (Bytes::from(name), value.into()));
    let variables: Environment = variables.filter(|(name, _)| is_of_open_mpi(&name.0)).collect();
    line.write_all(&rmp_serde::to_vec(&variables)?)?;
    Ok(line.read_exact(&mut [0]).map_or(1, |()| 0))
}
