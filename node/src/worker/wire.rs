//! What an agent and its supervisors say to each other: MessagePack, each message led by its length.

use std::io::{self, Read, Write};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixStream};
use std::sync::Arc;

use nix::sys::socket::{UnixCredentials, getsockopt, sockopt};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use xjob_schemas::{
    Attempt, Bytes, Environment, JobId, Recipe, Request, Slot, Terms, UnitId, WriterId, node_id,
};
use xjob_store::{Location, SpoolFolder, SpoolName};

pub(crate) type Key = (JobId, UnitId);

#[derive(Serialize, Deserialize)]
pub(crate) enum Told {
    Start(Start),
    /// With an id, the answer goes in the log.
    Request(Key, Option<u64>, Request),
    /// The log has the spool up to here.
    Forwarded(u64),
    /// Whether the process that is held is now in a cgroup of its unit's.
    Enclosed(bool),
    /// No other agent will come, so its unit is to be killed if the line closes.
    Tethered,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Start {
    pub job: JobId,
    pub attempt: Attempt,
    pub slot: Slot,
    pub terms: Terms,
    pub line: Option<Bytes>,
    /// Left out if it is that of the supervisor's unit before.
    pub recipe: Option<Arc<(Recipe, Environment)>>,
    /// Of a job that came through a server.
    pub pass: Option<Arc<Pass>>,
    /// What the node adds to its environment.
    #[serde(default)]
    pub variables: Vec<(String, String)>,
    /// The batch job's folder, if it is a script whose steps are followed.
    #[serde(default)]
    pub steps: Option<std::path::PathBuf>,
}

/// Who a job runs as, and how it and its supervisor reach the log.
#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Pass {
    pub account: Account,
    pub url: String,
    pub token: String,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Account {
    pub name: String,
    pub uid: u32,
    pub gid: u32,
    pub groups: Vec<u32>,
    pub home: Bytes,
}

impl Start {
    pub(crate) fn account(&self) -> Option<&Account> {
        self.pass.as_ref().map(|pass| &pass.account)
    }
}

/// Offsets count all that the spool ever held. The file starts at `base`.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub(crate) struct Status {
    pub base: u64,
    pub forwarded: u64,
    pub end: u64,
    pub running: Option<(Key, Slot)>,
    /// The last unit whose end is in the spool.
    pub finished: Option<Key>,
    /// It has threads or children left, so it can take no other unit.
    pub spent: bool,
    /// The unit's first process, which waits for the agent to give it a cgroup.
    pub held: Option<u32>,
}

pub(crate) fn write(line: &UnixStream, message: &impl Serialize) -> io::Result<()> {
    write_to(line, message)
}

pub(crate) fn read<T: DeserializeOwned>(line: &UnixStream, most_bytes: u32) -> io::Result<T> {
    read_from(line, most_bytes)
}

pub(crate) fn write_to(mut line: impl Write, message: &impl Serialize) -> io::Result<()> {
    let mut frame = vec![0; 4];
    rmp_serde::encode::write_named(&mut frame, message).map_err(io::Error::other)?;
    let length = frame.len() as u32 - 4;
    frame[..4].copy_from_slice(&length.to_le_bytes());
    line.write_all(&frame)
}

pub(crate) fn read_from<T: DeserializeOwned>(
    mut line: impl Read,
    most_bytes: u32,
) -> io::Result<T> {
    let mut length = [0; 4];
    line.read_exact(&mut length)?;
    let length = Some(u32::from_le_bytes(length)).filter(|&length| length <= most_bytes);
    let mut frame = vec![0; length.ok_or(io::ErrorKind::InvalidData)? as usize];
    line.read_exact(&mut frame)?;
    rmp_serde::from_slice(&frame).map_err(io::Error::other)
}

/// Anyone on the host can reach an abstract socket, or bind its name.
pub(crate) fn peer(line: &UnixStream) -> Option<u32> {
    credentials(line).map(|peer| peer.uid())
}

pub(crate) fn credentials(line: &UnixStream) -> Option<UnixCredentials> {
    getsockopt(line, sockopt::PeerCredentials).ok()
}

/// Where a new agent finds a supervisor.
pub(crate) fn address(worker: WriterId) -> io::Result<SocketAddr> {
    SocketAddr::from_abstract_name(format!("xjob-supervisor-{worker:x}"))
}

/// An agent's files.
#[derive(Clone)]
pub(crate) struct Premises {
    pub name: String,
    pub node: JobId,
    pub folder: std::path::PathBuf,
}

impl Premises {
    pub(crate) fn new(location: &Location, name: &str) -> Self {
        Self {
            name: name.into(),
            node: node_id(name),
            folder: location.companions().join("agents").join(name),
        }
    }

    pub(crate) fn spools(&self) -> SpoolFolder {
        SpoolFolder::new(self.folder.join("spool"))
    }

    pub(crate) fn spool(&self, worker: WriterId) -> SpoolName {
        SpoolName { job: self.node, unit: 0, writer: worker }
    }

    /// A supervisor's account, unless that is the agent's. Its user can make it say anything.
    pub(crate) fn foreign_account(&self, worker: WriterId) -> Option<u32> {
        self.spools()
            .owner(self.spool(worker))
            .filter(|&uid| uid != nix::unistd::geteuid().as_raw())
    }
}
