//! Which log to use, and where this host keeps the files that go with it.

use std::ffi::OsStr;
use std::fmt;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use xjob_client::{Login, Server};
use xjob_schemas::stable_hash;

use crate::jetstream::Servers;
use crate::remote::Remote;
use crate::spool::intake::Intake;
use crate::spool::shared::SharedFolder;
use crate::{Archive, At, Embedded, Error, JetStream, Log, Result, Snapshots, SpoolFolder};

#[derive(Clone)]
pub struct Location {
    node: String,
    /// Each host has its own folder, because homes are often on NFS, where SQLite cannot be shared.
    folder: PathBuf,
    target: Arc<Target>,
    /// Whether an embedded log takes in every job of the shared folder.
    whole: bool,
}

enum Target {
    Embedded,
    Nats(Servers, String),
    Server(Server),
    Archive(PathBuf),
}

impl Location {
    /// From `XJOB_HOME`, and `XJOB_URL` or else `xjob login`. An empty variable counts as unset.
    pub fn from_env() -> Result<Self> {
        let url = std::env::var_os("XJOB_URL").unwrap_or_default();
        if let Some(path) = url.as_bytes().strip_prefix(b"file:") {
            let target = Target::Archive(OsStr::from_bytes(path).into()).into();
            return Ok(Self { target, ..Self::embedded(&xjob_client::home())? });
        }
        match Login::from_env()? {
            Some(login) => Self::embedded(&xjob_client::home())?.through(&login),
            None => Self::of_whole_log(),
        }
    }

    /// For servers, managers and agents, to which a user's login is of no use.
    pub fn of_whole_log() -> Result<Self> {
        let here = Self::embedded(&xjob_client::home())?;
        match std::env::var_os("XJOB_URL").unwrap_or_default().to_string_lossy().trim() {
            "" => Ok(here),
            url if url.starts_with("http") => Err(Error::Setting(
                "XJOB_URL is a server's address for users, and this needs its join token there"
                    .into(),
            )),
            urls => here.on_servers(urls),
        }
    }

    pub fn embedded(home: &Path) -> Result<Self> {
        let node = nix::unistd::gethostname()
            .map_err(|error| Error::Setting(format!("this host has no name: {error}")))?;
        let node = node.to_string_lossy().into_owned();
        let home = std::path::absolute(home).at(home)?;
        Ok(Self {
            folder: home.join(node.replace('/', "_")),
            node,
            target: Target::Embedded.into(),
            whole: true,
        })
    }

    /// The same host, with the log on these servers.
    pub fn on_servers(self, urls: &str) -> Result<Self> {
        Ok(Self { target: Target::Nats(Servers::parse(urls)?, urls.into()).into(), ..self })
    }

    /// The same host, with the log behind an `xjob server`.
    pub fn through(self, login: &Login) -> Result<Self> {
        Ok(Self { target: Target::Server(Server::new(login)?).into(), ..self })
    }

    /// The same log for a server, which acts for others: it has none of this host's spools or supervisors.
    pub fn apart(self, folder: PathBuf) -> Self {
        Self { node: String::new(), folder, ..self }
    }

    /// For a supervisor, which has no use for the other jobs of other hosts.
    pub fn for_one_job(self) -> Self {
        Self { whole: false, ..self }
    }

    pub fn is_for_one_job(&self) -> bool {
        !self.whole
    }

    pub fn server(&self) -> Option<&Server> {
        if let Target::Server(server) = &*self.target { Some(server) } else { None }
    }

    /// What `XJOB_URL` must be for the whole log. It has the credentials.
    pub fn nats_url(&self) -> Option<&str> {
        if let Target::Nats(_, urls) = &*self.target { Some(urls) } else { None }
    }

    /// This host's name.
    pub fn node(&self) -> &str {
        &self.node
    }

    pub fn is_embedded(&self) -> bool {
        matches!(*self.target, Target::Embedded)
    }

    /// Whether what is sent to the log leaves this host in the clear.
    pub fn is_exposed(&self) -> bool {
        matches!(&*self.target, Target::Nats(servers, _) if servers.is_exposed())
    }

    pub fn open(&self) -> Result<Box<dyn Log>> {
        Ok(match &*self.target {
            Target::Embedded => Box::new(Intake {
                log: Embedded::open(&self.folder)?,
                shared: self.shared(),
                path: self.folder.join("intake-1.db"),
                whole: self.whole,
            }),
            Target::Nats(servers, _) => Box::new(JetStream::connect_to(servers.clone())?),
            Target::Server(server) => Box::new(Remote::connect(server.clone())?),
            Target::Archive(path) => Box::new(Archive::open(path)?),
        })
    }

    pub fn spools(&self) -> SpoolFolder {
        SpoolFolder::new(self.companions().join("spool"))
    }

    /// Where units that have no server write for all hosts that share the home. No host has such a name.
    pub fn shared(&self) -> SharedFolder {
        SharedFolder(self.home().join("_shared-1"))
    }

    pub fn snapshots(&self, version: u32) -> Result<Snapshots> {
        if let Target::Archive(_) = *self.target {
            return Ok(Snapshots::in_memory());
        }
        Snapshots::open(&self.companions().join(format!("snapshots-{version}.db")))
    }

    /// `XJOB_HOME`, which need not have been set.
    pub fn home(&self) -> &Path {
        self.folder.parent().expect("it is a folder in the home")
    }

    /// The folder of this host's files for this log, such as spools and snapshots.
    pub fn companions(&self) -> PathBuf {
        let named = |kind: &str, address: &str| {
            self.folder.join(format!("{kind}-{:016x}", stable_hash(&[address])))
        };
        match &*self.target {
            Target::Embedded => self.folder.clone(),
            Target::Nats(servers, _) => named("nats", &servers.address()),
            Target::Server(server) => named("http", server.address()),
            Target::Archive(_) => self.folder.join("archive"),
        }
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &*self.target {
            Target::Embedded => self.folder.display().fmt(f),
            Target::Nats(servers, _) => write!(f, "NATS at {}", servers.address()),
            Target::Server(server) => f.write_str(server.address()),
            Target::Archive(path) => path.display().fmt(f),
        }
    }
}
