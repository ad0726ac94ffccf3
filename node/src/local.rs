//! Starts xjob's own background processes, and tells whether an embedded log has a manager and an agent.

use std::fs::File;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use xjob_store::{Embedded, Error, Location, make_folder};

pub use crate::agent::pilot;
use crate::setting::Bounds;

/// What an agent needs to find its GPUs, and a gateway its batch system.
const KEPT: [&str; 5] = ["XJOB_NVML", "PATH", "HOME", "SSH_AUTH_SOCK", "KRB5CCNAME"];
const BOUNDS: &str = "manager.bounds";
/// Past this, the file of their complaints starts again.
const COMPLAINT_BYTES: u64 = 1 << 20;
/// The longest time between two sweeps.
pub const SWEEP_PERIOD: Duration = Duration::from_secs(3600);
/// Its date is when the next is due.
const SWEEP_DUE: &str = "sweep-due";
/// It is there if a manager or an agent has met damage in the log.
const DAMAGED: &str = "damaged";

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Manager,
    Agent,
}

impl Role {
    fn name(self) -> &'static str {
        match self {
            Self::Manager => "manager",
            Self::Agent => "agent",
        }
    }

    fn lock(self, location: &Location, extension: &str) -> Result<File> {
        make_folder(&location.companions())?;
        let path = location.companions().join(self.name()).with_extension(extension);
        File::options()
            .append(true)
            .create(true)
            .open(&path)
            .with_context(|| format!("cannot use {}", path.display()))
    }

    /// Whether some process on this host has it. Those who ask take turns, or one would see the other.
    pub(crate) fn is_taken(self, location: &Location) -> Result<bool> {
        let turn = self.lock(location, "turn")?;
        turn.lock()?;
        Ok(self.lock(location, "lock")?.try_lock().is_err())
    }
}

/// Held by each manager and agent for life.
pub struct Presence(#[expect(dead_code, reason = "its lock is what counts")] File);

impl Presence {
    /// With `alone`, `None` if another has the role.
    pub fn take(location: &Location, role: Role, alone: bool) -> Result<Option<Self>> {
        let (turn, lock) = (role.lock(location, "turn")?, role.lock(location, "lock")?);
        turn.lock()?;
        if alone && lock.try_lock().is_err() {
            return Ok(None);
        }
        lock.lock_shared()?;
        if role == Role::Manager {
            let bounds = rmp_serde::to_vec(&alone.then(Bounds::own))?;
            let _ = xjob_store::replace_file(&location.companions().join(BOUNDS), &bounds);
        }
        Ok(Some(Self(lock)))
    }
}

/// How a manager that was started on demand, and so every job under it, is more confined than this process.
pub fn confinement(location: &Location) -> Vec<String> {
    let saved = std::fs::read(location.companions().join(BOUNDS)).unwrap_or_default();
    let bounds = rmp_serde::from_slice::<Option<Bounds>>(&saved).ok().flatten();
    let mut tighter = bounds.iter().flat_map(Bounds::tighter_than_own).collect::<Vec<_>>();
    if !tighter.is_empty() && !Role::Manager.is_taken(location).unwrap_or(false) {
        tighter.clear();
    }
    tighter
}

/// If the error is of damage, leaves word for commands that would otherwise wait in vain, and returns true.
pub fn note_damage(location: &Location, error: &Error) -> bool {
    let is_damage = matches!(error, Error::Damaged { .. });
    let _ = is_damage.then(|| File::create(location.companions().join(DAMAGED)));
    is_damage
}

/// An error if there is word of damage, and the log still has it.
pub fn check_damage(location: &Location) -> xjob_store::Result<()> {
    let word = location.companions().join(DAMAGED);
    if location.is_embedded() && word.exists() {
        Embedded::check(&location.companions())?;
        let _ = std::fs::remove_file(word);
    }
    Ok(())
}

/// Starts one in the background if the log is embedded and has none.
pub fn summon(location: &Location, role: Role) -> Result<()> {
    check_damage(location)?;
    if !location.is_embedded() || role.is_taken(location)? {
        return Ok(());
    }
    let complaints = complaints(location)?;
    let mut command = own_program();
    // It serves every later submission, so it keeps next to nothing of this one's.
    command.args([role.name(), "--on-demand"]).env_clear().env("XJOB_HOME", location.home());
    command.envs(KEPT.into_iter().filter_map(|name| Some((name, std::env::var_os(name)?))));
    detach(command.stderr(complaints)).with_context(|| format!("cannot start the {}", role.name()))
}

fn complaints(location: &Location) -> Result<File> {
    let complaints = Role::Manager.lock(location, "log")?;
    if complaints.metadata()?.len() > COMPLAINT_BYTES {
        complaints.set_len(0)?;
    }
    Ok(complaints)
}

pub fn put_off_sweep(location: &Location, time: Duration) -> Result<()> {
    xjob_store::make_folder(&location.companions())?;
    Ok(File::create(location.companions().join(SWEEP_DUE))?
        .set_modified(SystemTime::now() + time)?)
}

/// Has retention applied in the background. Not from inside a job, which would count that as its own work.
pub fn sweep_if_due(location: &Location) {
    let is_whole = location.is_embedded() || location.nats_url().is_some();
    let due = location.companions().join(SWEEP_DUE).metadata().and_then(|file| file.modified());
    let now = SystemTime::now();
    let is_early = due.as_ref().is_ok_and(|due| (now..now + SWEEP_PERIOD).contains(due));
    if is_early || !is_whole || std::env::var_os("XJOB_JOB").is_some() {
        return;
    }
    if put_off_sweep(location, SWEEP_PERIOD).is_ok()
        && due.is_ok()
        && let Ok(complaints) = complaints(location)
    {
        let mut command = own_program();
        command.args(["gc", "--due"]).env("XJOB_HOME", location.home()).stderr(complaints);
        command.args(location.is_for_one_job().then_some("--own-jobs"));
        let _ = detach(command.env("XJOB_URL", location.nats_url().unwrap_or_default()));
    }
}

/// It ends with this thread; or on demand, once it finds no manager.
pub fn start_gateway(
    location: &Location,
    cluster: &str,
    on_demand: bool,
    allows_root: bool,
) -> std::io::Result<Child> {
    let mut command = own_program();
    command.args(["gateway", cluster]).args(on_demand.then_some("--on-demand"));
    command.args(allows_root.then_some("--allow-root")).stderr(Stdio::inherit());
    command
        .env("XJOB_HOME", location.home())
        .envs(location.nats_url().map(|url| ("XJOB_URL", url)));
    let prepare = move || {
        nix::sys::signal::SigSet::empty().thread_set_mask()?;
        Ok(nix::sys::prctl::set_pdeathsig((!on_demand).then_some(nix::sys::signal::SIGTERM))?)
    };
    // SAFETY: it makes only system calls, which is allowed between fork and exec.
    unsafe { command.pre_exec(prepare) }.spawn()
}

/// This very program, even if its file has since been replaced.
pub(crate) fn own_program() -> Command {
    let on_disk = std::env::current_exe().ok().filter(|path| path.exists());
    let mut command = Command::new(on_disk.unwrap_or_else(|| "/proc/self/exe".into()));
    command
        .arg0("xjob")
        .current_dir("/")
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .stderr(Stdio::null());
    command
}

/// Starts it as a process that nothing waits for.
pub(crate) fn detach(command: &mut Command) -> std::io::Result<()> {
    let prepare = || {
        // Whoever reads a pipe that we inherited must not be kept waiting.
        // SAFETY: close_range takes no pointer.
        unsafe { libc::syscall(libc::SYS_close_range, 3, u32::MAX, libc::CLOSE_RANGE_CLOEXEC) };
        nix::sys::signal::SigSet::empty().thread_set_mask()?;
        nix::unistd::setsid()?;
        // SAFETY: both go on with system calls alone. The second is nobody's child to reap.
        if unsafe { nix::unistd::fork() }?.is_parent() {
            // SAFETY: it ends this process without running the parent's clean-up.
            unsafe { libc::_exit(0) }
        }
        Ok(())
    };
    // SAFETY: it makes only system calls, which is allowed between fork and exec.
    unsafe { command.pre_exec(prepare) }.status().map(drop)
}
