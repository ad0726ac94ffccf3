//! The carrier: what a batch job runs on a compute node. It stands in for the agent of an ordinary
//! supervisor, copies its spool to the shared folder, and passes on the requests that it finds there.

use std::fs::File;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::FileExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::{Child, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::unistd::Pid;

use xjob_schemas::{
    Body, Bytes, Exit, Message, Request, SECOND, Stream, Subject, UnitEnded, UnitId,
};
use xjob_store::{Spool, SpoolFolder, SpoolName};

use super::folder::{self, Letterbox, MANIFEST, Manifest, Paper, Trail};
use super::steps::{self, Gatherer};
use super::talk::FRAME_BYTES;
use crate::signals::{Signals, asks_to_end};
use crate::worker::wire::{self, Key, Start, Status, Told};
use crate::{is_readable, recover};

/// A spool is left for the next when it is this large, so that the envoy can remove it.
const SPOOL_BYTES: u64 = 4 << 20;
const FIRST_PAUSE: Duration = Duration::from_millis(50);
const LAST_PAUSE: Duration = Duration::from_secs(1);
/// Most batch systems signal every process, so the unit has this long to end by itself.
const OWN_END: Duration = Duration::from_secs(1);
/// The unit may die of the batch system's signal this long before that reaches the carrier.
const SIGNAL_LAG: Duration = Duration::from_secs(1);
/// Less than Slurm leaves between `SIGTERM` and `SIGKILL`.
const GRACE: i64 = 20 * SECOND;

struct Carrier {
    folder: PathBuf,
    key: Key,
    line: UnixStream,
    /// On this node, so that a slow file server holds up no supervisor.
    local: File,
    status: Status,
    copied: u64,

    spool: (u64, u64),
    letterbox: Letterbox,
    steps: Option<Gatherer>,
    report: Option<UnitEnded>,
    is_signalled: bool,
    /// When to end the unit for the batch system.
    ending: Option<Instant>,
}

/// The unit that is this task's, unless it has started before or is not to.
fn take(folder: &Path, manifest: &Manifest) -> Result<Option<UnitId>> {
    let variable = manifest.task_variable.as_ref().filter(|_| manifest.units.len() > 1);
    let task = variable.and_then(|name| std::env::var(name).ok()?.parse::<usize>().ok());
    let step = format!("{}{}", Trail::HOST, nix::unistd::gethostname()?.to_string_lossy());
    for &unit in manifest.units.iter().skip(task.unwrap_or(0)).take(task.map_or(usize::MAX, |_| 1))
    {
        let path = Paper::Trail.of(folder, unit);
        if Trail::begin(&path, &step).with_context(|| format!("cannot write {}", path.display()))? {
            return Ok(Some(unit));
        }
    }
    Ok(None)
}

/// Whether the unit succeeded. Its own exit code is not passed on, as some mean more to a batch system.
pub fn carry(folder: PathBuf) -> Result<bool> {
    let (mut signals, manifest) =
        (Signals::block()?, folder::load::<Manifest>(&folder.join(MANIFEST))?);
    let ((line, theirs), local) = (UnixStream::pair()?, super::scratch_file()?);
    let Some(unit) = take(&folder, &manifest)? else {
        bail!("this attempt has started before or was called off, so it is not started")
    };
    let mut start: Start = folder::load(&Paper::Start.of(&folder, unit))?;
    super::surroundings::adapt(&mut start, &manifest, &folder);
    let steps = steps::prepare(&mut start, &manifest, &folder);
    let mut command = crate::local::own_program();
    command.args(["supervise", &manifest.cluster, &fastrand::u64(1..).to_string()]);
    command.env_remove("XJOB_URL").envs(manifest.log_variables.iter().cloned());
    command.stdin(OwnedFd::from(theirs)).stdout(local.try_clone()?).stderr(Stdio::inherit());
    let mut supervisor = command.spawn().context("cannot start a supervisor")?;
    drop(command);
    let mut carrier = Carrier {
        letterbox: Letterbox::new(&folder, unit),
        steps,
        folder,
        key: (start.job, unit),
        line,
        local,
        status: Status::default(),
        copied: 0,
        spool: (0, 0),

        report: None,
        is_signalled: false,
        ending: None,
    };
    carrier.tell(&Told::Tethered);
    carrier.tell(&Told::Start(start));
    carrier.attend(&mut signals);
    carrier.finish(&mut supervisor, &mut signals)?;
    Ok(carrier.report.is_some_and(|report| report.exit == Some(Exit::Code(0)))
        || manifest.units.len() > 1)
}

/// `spool` has the number of the last spool in the folder, and its size.
fn store(
    folder: &Path,
    (job, unit): Key,
    spool: &mut (u64, u64),
    bytes: &[u8],
) -> std::io::Result<()> {
    if spool.1 >= SPOOL_BYTES {
        *spool = (spool.0 + 1, 0);
    }
    let name = SpoolName { job, unit, writer: spool.0 };
    folder::append(&SpoolFolder::new(folder.into()).file(name), bytes)?;
    spool.1 += bytes.len() as u64;
    Ok(())
}

impl Carrier {
    /// If that fails, reading finds the end of the line.
    fn tell(&self, told: &Told) {
        let _ = wire::write(&self.line, told);
    }

    fn mark(&self, step: &str) -> std::io::Result<()> {
        folder::append(&Paper::Trail.of(&self.folder, self.key.1), format!("{step}\n").as_bytes())
    }

    /// Until the unit has ended, or its supervisor has gone.
    fn attend(&mut self, signals: &mut Signals) {
        let mut asked = Instant::now();
        while self.status.finished.is_none() {
            let pause = (asked.elapsed() / 10).clamp(FIRST_PAUSE, LAST_PAUSE);
            let mut fds =
                [self.line.as_fd(), signals.fd()].map(|fd| PollFd::new(fd, PollFlags::POLLIN));
            let _ = poll(&mut fds, PollTimeout::from(pause.as_millis() as u16));
            self.take_signals(signals);
            if is_readable(self.line.as_fd()) {
                let Ok(status) = wire::read(&self.line, FRAME_BYTES) else { return };
                self.status = status;
                if status.held.is_some() {
                    self.tell(&Told::Enclosed(false));
                }
            }
            if self.copied < self.status.end && self.copy().is_ok() {
                self.tell(&Told::Forwarded(self.copied));
            }
            if self.steps.as_ref().is_some_and(Gatherer::is_due) {
                let _ = self.gather(false);
            }
            if self.pass_requests() {
                asked = Instant::now();
            }
            if self.ending.take_if(|time| Instant::now() >= *time).is_some() {
                let request = Request::Evict { signal: libc::SIGTERM, grace: GRACE };
                self.tell(&Told::Request(self.key, None, request));
            }
        }
    }

    fn take_signals(&mut self, signals: &mut Signals) {
        while let Some(signal) = signals.next(Pid::this()).map(|received| received.signal) {
            if asks_to_end(signal) && !std::mem::replace(&mut self.is_signalled, true) {
                let _ = self.mark(Trail::SIGNALLED);
                self.ending = Some(Instant::now() + OWN_END);
            } else if [libc::SIGUSR1, libc::SIGUSR2].contains(&signal) {
                let request = Request::Signal { signal, all: false, fired: None };
                self.tell(&Told::Request(self.key, None, request));
            }
        }
    }

    /// Whether there were any.
    fn pass_requests(&mut self) -> bool {
        let letters = self.letterbox.take();
        for (_, id, request) in letters.iter().filter(|(to, ..)| *to == self.key.1) {
            self.tell(&Told::Request(self.key, *id, request.clone()));
        }
        !letters.is_empty()
    }

    /// Copies what the tasks of its steps have written.
    fn gather(&mut self, is_last: bool) -> std::io::Result<()> {
        let Some(steps) = &mut self.steps else { return Ok(()) };
        let cancelled =
            is_last.then(|| self.report.as_ref().is_some_and(|report| report.cancelled));
        steps.gather(cancelled, |records| {
            store(&self.folder, self.key, &mut self.spool, &Spool::encode(records))
        })
    }

    /// A page at a time, each of whole records.
    fn copy(&mut self) -> std::io::Result<()> {
        while self.copied < self.status.end {
            let mut bytes = vec![0; (self.status.end - self.copied).min(SPOOL_BYTES) as usize];
            self.local.read_exact_at(&mut bytes, self.copied - self.status.base)?;
            let (mut rest, mut whole) = (&bytes[..], 0);
            while let Ok((subject, payload)) =
                rmp_serde::from_read::<_, (Subject, Bytes)>(&mut rest)
            {
                whole = bytes.len() - rest.len();
                if subject.stream == Stream::Events
                    && let Ok(Message { body: Body::UnitEnded(report), .. }) =
                        Message::decode(&payload.0)
                {
                    self.report = Some(report);
                }
            }
            if whole == 0 {
                self.status.end = self.copied;
                break;
            }
            store(&self.folder, self.key, &mut self.spool, &bytes[..whole])?;
            self.copied += whole as u64;
        }
        Ok(())
    }

    fn finish(&mut self, supervisor: &mut Child, signals: &mut Signals) -> Result<()> {
        if self.status.finished.is_none() {
            recover::kill_strays(self.key.0, self.key.1, None);
            // It may have emptied the file since its last word.
            let size = self.local.metadata()?.len();
            if self.status.base + size < self.copied {
                self.status.base = self.copied;
            }
            self.status.end = self.status.base + size;
        }
        let ended = Instant::now();
        while !self.is_signalled
            && self.report.as_ref().is_none_or(super::is_by_stranger)
            && ended.elapsed() < SIGNAL_LAG
        {
            std::thread::sleep(FIRST_PAUSE);
            self.take_signals(signals);
        }
        let mut outage = crate::Outage::default();
        loop {
            self.take_signals(signals);
            match self.copy().and_then(|()| self.gather(true)).and_then(|()| self.mark(Trail::DONE))
            {
                Ok(()) => break,
                Err(error) if self.folder.exists() => outage.wait_out(&error),
                Err(error) => return Err(error).context("the job's folder is gone"),
            }
        }
        self.line.shutdown(std::net::Shutdown::Both)?;
        Ok(supervisor.wait().map(drop)?)
    }
}
