//! Which log to use, and where this host keeps the files that go with it.

use std::env;
use std::fmt;
use std::path::{Path, PathBuf};

use xjob_schemas::stable_hash;

use crate::jetstream::Servers;
use crate::{At, Embedded, Error, JetStream, Log, Result, Snapshots, SpoolFolder};

#[derive(Clone)]
pub struct Location {
    node: String,
    /// Each host has its own folder, because homes are often on NFS, where SQLite cannot be shared.
    folder: PathBuf,
    servers: Option<Servers>,
}

impl Location {
    /// From `XJOB_HOME` and `XJOB_URL`. An empty variable counts as unset.
    pub fn from_env() -> Result<Self> {
        let set = |name| env::var_os(name).filter(|value| !value.is_empty());
        let state = set("XDG_STATE_HOME")
            .map(PathBuf::from)
            .or_else(|| Some(env::home_dir()?.join(".local/state")));
        // With no home at all, opening the log fails with this path in its message.
        let state = state.unwrap_or_else(|| "/nonexistent".into());
        let home = set("XJOB_HOME").map_or_else(|| state.join("xjob"), PathBuf::from);
        let servers =
            set("XJOB_URL").map(|urls| Servers::parse(&urls.to_string_lossy())).transpose()?;
        Ok(Self { servers, ..Self::embedded(&home)? })
    }

    pub fn embedded(home: &Path) -> Result<Self> {
        let node = nix::unistd::gethostname()
            .map_err(|error| Error::Setting(format!("this host has no name: {error}")))?;
        let node = node.to_string_lossy().into_owned();
        let home = std::path::absolute(home).at(home)?;
        Ok(Self { folder: home.join(node.replace('/', "_")), node, servers: None })
    }

    /// The same host, with the log on these servers.
    pub fn on_servers(self, urls: &str) -> Result<Self> {
        Ok(Self { servers: Some(Servers::parse(urls)?), ..self })
    }

    /// This host's name.
    pub fn node(&self) -> &str {
        &self.node
    }

    pub fn is_embedded(&self) -> bool {
        self.servers.is_none()
    }

    pub fn open(&self) -> Result<Box<dyn Log>> {
        Ok(match &self.servers {
            None => Box::new(Embedded::open(&self.folder)?),
            Some(servers) => Box::new(JetStream::connect_to(servers.clone())?),
        })
    }

    pub fn spools(&self) -> SpoolFolder {
        SpoolFolder::new(self.companions().join("spool"))
    }

    /// Snapshots only save time, so where their file cannot be used they are kept in memory.
    pub fn snapshots(&self, version: u32) -> Snapshots {
        Snapshots::open(&self.companions().join(format!("snapshots-{version}.db")))
            .unwrap_or_else(|_| Snapshots::in_memory())
    }

    /// `XJOB_HOME`, which need not have been set.
    pub fn home(&self) -> &Path {
        self.folder.parent().expect("it is a folder in the home")
    }

    /// The folder of this host's files for this log, such as spools and snapshots.
    pub fn companions(&self) -> PathBuf {
        match &self.servers {
            None => self.folder.clone(),
            Some(servers) => {
                self.folder.join(format!("nats-{:016x}", stable_hash(&[&servers.address()])))
            }
        }
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.servers {
            None => self.folder.display().fmt(f),
            Some(servers) => write!(f, "NATS at {}", servers.address()),
        }
    }
}
