//! What an agent and its supervisors say to each other: MessagePack, each message led by its length.

use std::io::{self, Read, Write};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixStream};
use std::sync::Arc;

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
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Start {
    pub job: JobId,
    pub attempt: Attempt,
    pub slot: Slot,
    pub terms: Terms,
    pub line: Option<Bytes>,
    /// Left out if it is that of the supervisor's unit before.
    pub recipe: Option<Arc<(Recipe, Environment)>>,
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
}

pub(crate) fn write(mut line: &UnixStream, message: &impl Serialize) -> io::Result<()> {
    let mut frame = vec![0; 4];
    rmp_serde::encode::write_named(&mut frame, message).map_err(io::Error::other)?;
    let length = frame.len() as u32 - 4;
    frame[..4].copy_from_slice(&length.to_le_bytes());
    line.write_all(&frame)
}

pub(crate) fn read<T: DeserializeOwned>(mut line: &UnixStream) -> io::Result<T> {
    let mut length = [0; 4];
    line.read_exact(&mut length)?;
    let mut frame = vec![0; u32::from_le_bytes(length) as usize];
    line.read_exact(&mut frame)?;
    rmp_serde::from_slice(&frame).map_err(io::Error::other)
}

/// Anyone on the host can reach an abstract socket, or bind its name.
pub(crate) fn is_own_account(line: &UnixStream) -> bool {
    let peer = nix::sys::socket::getsockopt(line, nix::sys::socket::sockopt::PeerCredentials);
    peer.is_ok_and(|peer| peer.uid() == nix::unistd::geteuid().as_raw())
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
}
