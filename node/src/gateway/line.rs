//! A gateway's line to one envoy, which it starts here or over ssh.

use std::collections::HashMap;
use std::io::{self, BufRead, BufReader, Read};
use std::net::Shutdown;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::mpsc::{SyncSender, sync_channel};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use xjob_drivers::{Output, Shell};
use xjob_schemas::{Bytes, Cluster};

use super::lock;
use super::talk::{Answer, Ask, FRAME_BYTES, GREETING, LONGEST_RUN, Reply};
use crate::worker::wire::{self, Account};

const GREETING_PATIENCE: Duration = Duration::from_secs(60);
const PATIENCE: Duration = LONGEST_RUN.saturating_add(Duration::from_secs(60));
const MOST_UNSENT: usize = 8;
const CHATTER_BYTES: u64 = 64 << 10;
const COMPLAINT_BYTES: u64 = 4 << 10;
/// The administrator's flags come first, and for ssh the first value counts.
const SSH_OPTIONS: [&str; 3] = ["ConnectTimeout=15", "ServerAliveInterval=15", "LogLevel=ERROR"];
/// What ssh says when trying again would not help.
const DENIALS: [&str; 3] = ["Permission denied", "Host key verification failed", "Bad "];

#[derive(Clone, Debug, thiserror::Error)]
pub(super) enum Fault {
    /// It may pass. What was asked may have been done.
    #[error("{0}")]
    Away(String),
    #[error("{0}")]
    Refused(String),
}

impl From<xjob_store::Error> for Fault {
    fn from(error: xjob_store::Error) -> Self {
        match error {
            xjob_store::Error::Blob(_) | xjob_store::Error::Refused { .. } => {
                Self::Refused(error.to_string())
            }
            _ => Self::Away(error.to_string()),
        }
    }
}

/// `None` once the line has closed.
type Waiting = Mutex<Option<HashMap<u64, SyncSender<Reply>>>>;

pub(super) struct Line {
    stream: UnixStream,
    /// For the thread that writes, so that an envoy which does not read holds up only its own account.
    asks: SyncSender<(u64, Ask)>,
    waiting: Arc<Waiting>,
    /// The account's part of the shared folder.
    pub root: PathBuf,
    /// `xjob` on the compute nodes.
    pub program: String,
}

fn command(cluster: &Cluster, account: Option<&Account>) -> Command {
    let Some(host) = &cluster.ssh else {
        let mut command = crate::local::own_program();
        let own =
            std::env::vars_os().filter(|(name, _)| name.as_encoded_bytes().starts_with(b"XJOB_"));
        own.for_each(|(name, _)| _ = command.env_remove(name));
        if let Some(account) = account {
            account.assume(&mut command);
            command.envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
            command.envs(["USER", "LOGNAME"].map(|name| (name, &account.name)));
            command.env("HOME", std::ffi::OsString::from(&account.home));
        }
        command.arg("envoy");
        return command;
    };
    let mut command = Command::new("ssh");
    command.args(["-T", "-o", "BatchMode=yes"]);
    command.args(account.into_iter().flat_map(|account| ["-l", &account.name]));
    command
        .args(&cluster.ssh_flags)
        .args(SSH_OPTIONS.into_iter().flat_map(|option| ["-o", option]));
    let program = cluster.program.as_deref().unwrap_or("xjob");
    let program =
        shlex::try_quote(program.strip_prefix("~/").unwrap_or(program)).unwrap_or_default();
    command.args(["--", host, &format!("{program} envoy")]);
    command
}

impl Line {
    pub(super) fn open(cluster: &Cluster, account: Option<&Account>) -> Result<Self, Fault> {
        let whom =
            cluster.ssh.as_ref().map_or("its envoy".into(), |host| format!("{host} over ssh"));
        let away = |error: io::Error| Fault::Away(format!("cannot reach {whom}: {error}"));
        let (ours, theirs) = UnixStream::pair().map_err(away)?;
        let mut command = command(cluster, account);
        command
            .stdin(OwnedFd::from(theirs.try_clone().map_err(away)?))
            .stdout(OwnedFd::from(theirs));
        let mut child = super::set_apart(command.stderr(Stdio::piped()))
            .spawn()
            .map_err(|error| Fault::Refused(away(error).to_string()))?;
        drop(command);
        let (complaints, complaint) = sync_channel(1);
        let mut stderr = child.stderr.take().expect("it is piped");
        std::thread::spawn(move || {
            let mut bytes = Vec::new();
            let _ = (&mut stderr).take(COMPLAINT_BYTES).read_to_end(&mut bytes);
            let _ = complaints.send(super::one_line(&String::from_utf8_lossy(&bytes)));
            io::copy(&mut stderr, &mut io::sink())
        });
        let mut reader = BufReader::new(ours.try_clone().map_err(away)?);
        let _ = ours.set_read_timeout(Some(GREETING_PATIENCE));
        let mut lines = (&mut reader).take(CHATTER_BYTES).split(b'\n').map_while(Result::ok);
        if !lines.any(|line| line == GREETING.trim_end().as_bytes()) {
            let said = complaint.recv_timeout(Duration::from_secs(1)).unwrap_or_default();
            let code = child.kill().and_then(|()| child.wait()).ok().and_then(|end| end.code());
            let is_final = DENIALS.iter().any(|denial| said.contains(denial))
                || code.is_some_and(|code| code != 255);
            let said = if said.is_empty() { "no envoy of this version answers" } else { &said };
            let cause = format!("cannot reach {whom}: {said}");
            return Err(if is_final { Fault::Refused(cause) } else { Fault::Away(cause) });
        }
        let _ = ours.set_read_timeout(None).and_then(|()| ours.set_write_timeout(Some(PATIENCE)));
        let writer = ours.try_clone().map_err(away)?;
        let (asks, unsent) = sync_channel(MOST_UNSENT);
        std::thread::spawn(move || {
            let _ = unsent.iter().try_for_each(|ask: (u64, Ask)| wire::write(&writer, &ask));
            writer.shutdown(Shutdown::Both)
        });
        let waiting = Arc::new(Waiting::new(Some(HashMap::new())));
        let callers = waiting.clone();
        std::thread::spawn(move || {
            while let Ok((number, reply)) =
                wire::read_from::<(u64, Reply)>(&mut reader, FRAME_BYTES)
            {
                let caller = lock(&callers).as_mut().and_then(|callers| callers.remove(&number));
                let _ = caller.map(|caller| caller.send(reply));
            }
            *lock(&callers) = None;
            let _ = reader.get_ref().shutdown(Shutdown::Both);
            child.wait()
        });
        let mut line =
            Self { stream: ours, asks, waiting, root: PathBuf::new(), program: String::new() };
        let open = Ask::Open { folder: cluster.folder.clone(), env: cluster.env.clone() };
        let Answer::Opened { root, program } = line.ask(open)? else { return Err(nonsense()) };
        if root.as_os_str().len().max(program.len()) > libc::PATH_MAX as usize {
            return Err(nonsense());
        }
        let given =
            cluster.program.clone().filter(|given| cluster.ssh.is_none() || given.starts_with('/'));
        (line.root, line.program) = (root, given.unwrap_or(program));
        Ok(line)
    }

    pub(super) fn is_open(&self) -> bool {
        lock(&self.waiting).is_some()
    }

    pub(super) fn ask(&self, ask: Ask) -> Result<Answer, Fault> {
        let ((caller, reply), number) = (sync_channel(1), fastrand::u64(1..));
        let _ = lock(&self.waiting).as_mut().map(|waiting| waiting.insert(number, caller));
        let _ = self.asks.send((number, ask));
        let reply = reply.recv_timeout(PATIENCE).map_err(|_| {
            self.close();
            Fault::Away("the line to the cluster has closed".into())
        })?;
        reply.map_err(|cause| Fault::Refused(super::one_line(&cause)))
    }

    pub(super) fn whether(&self, ask: Ask) -> Result<bool, Fault> {
        if let Answer::Whether(is) = self.ask(ask)? { Ok(is) } else { Err(nonsense()) }
    }

    pub(super) fn put(&self, path: PathBuf, bytes: Vec<u8>, mode: u32) -> Result<(), Fault> {
        self.ask(Ask::Put { path, bytes: Bytes(bytes), mode }).map(drop)
    }

    pub(super) fn tail(&self, path: PathBuf, most: u64) -> Result<Option<Vec<u8>>, Fault> {
        let Answer::Bytes(bytes) = self.ask(Ask::Tail { path, most })? else {
            return Err(nonsense());
        };
        Ok(bytes.map(|bytes| bytes.0))
    }

    /// Has a `Collect` that waits answered now.
    pub(super) fn stir(&self) {
        let _ = self.asks.try_send((0, Ask::Stir));
    }

    fn close(&self) {
        let _ = self.stream.shutdown(Shutdown::Both);
    }
}

impl Drop for Line {
    fn drop(&mut self) {
        self.close();
    }
}

/// The login host, for a driver. With a file, it is for a submission.
pub(super) struct Login<'a>(pub &'a Line, pub Option<PathBuf>);

impl Shell for Login<'_> {
    fn run(
        &self,
        command: &[String],
        unset: &[String],
        stdin: &[u8],
        timeout: Duration,
    ) -> io::Result<Output> {
        let (command, input, sending) = (command.into(), Bytes(stdin.into()), self.1.clone());
        let run = Ask::Run { command, unset: unset.into(), input, timeout, sending };
        match self.0.ask(run).map_err(io::Error::other)? {
            Answer::Ran { code, stdout, stderr } => Ok(Output { code, stdout, stderr }),
            Answer::Unstartable(cause) => {
                Err(io::Error::new(io::ErrorKind::NotFound, super::one_line(&cause)))
            }
            _ => Err(io::Error::other(nonsense())),
        }
    }

    fn write(&self, path: &str, text: &str) -> io::Result<()> {
        self.0.put(path.into(), text.into(), 0o700).map_err(io::Error::other)
    }
}

pub(super) fn nonsense() -> Fault {
    Fault::Away("the envoy's answer makes no sense".into())
}
