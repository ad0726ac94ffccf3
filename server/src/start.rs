//! Makes a site's files, and starts its server.

use std::fs::File;
use std::net::{SocketAddr, TcpListener};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use serde::Serialize;
use xjob_api::Service;
use xjob_control::NatsServer;
use xjob_node::{Outage, recover};
use xjob_schemas::{Credential, DirectoryChange, User};
use xjob_store::{Location, make_folder, replace_file, secret};

use crate::authority::Authority;
use crate::config::{Config, Overrides};
use crate::http::{Front, listen};
use crate::hub::{Hub, Mode};
use crate::notify::{self, Queue, every_second};
use crate::routes::new_token;

/// What people need to use a server.
#[derive(Serialize)]
pub struct Addresses {
    pub url: String,
    /// An agent's `XJOB_URL`. Null if the server's own `XJOB_URL` names the log.
    pub join_token: Option<String>,
    pub admin_token_file: PathBuf,
    pub(crate) config_file: PathBuf,
}

/// The folder of a server's configuration, keys and data.
pub struct Site {
    location: Location,
    folder: PathBuf,
    config: Config,
    authority: Authority,
}

fn bind(address: SocketAddr) -> Result<TcpListener> {
    TcpListener::bind(address).with_context(|| format!("cannot listen on {address}"))
}

/// Not in this host's own folder, since a site outlasts the name of its host.
fn folder(location: &Location) -> PathBuf {
    location.home().join("server")
}

impl Site {
    pub fn config_file(location: &Location) -> PathBuf {
        folder(location).join("server.toml")
    }

    /// Makes what is missing. The flags go in the configuration file only if that is made now.
    pub fn open(location: Location, flags: &Overrides) -> Result<Self> {
        let (folder, file) = (folder(&location), Self::config_file(&location));
        ensure!(
            location.is_embedded() || flags.nats_listen.is_none(),
            "--nats-listen is for the nats-server that this starts when XJOB_URL is not set"
        );
        ensure!(
            !location.is_exposed(),
            "XJOB_URL must start with tls://, as the log is on another host and holds all users' data"
        );
        make_folder(&folder)?;
        let config = if file.exists() {
            Config::read(&file)?.with(flags)?
        } else {
            Config::default().with(flags)?
        };
        if !file.exists() {
            replace_file(&file, config.text().as_bytes())?;
        }
        let site = Self { authority: Authority::open(&folder)?, location, folder, config };
        site.secret("admin-token", new_token)?;
        replace_file(
            &site.folder.join("server.pem"),
            site.authority.for_server(&site.hosts())?.as_bytes(),
        )?;
        Ok(site)
    }

    /// What a file holds. It is made if it is missing.
    fn secret(&self, name: &str, make: impl FnOnce() -> String) -> Result<String> {
        let path = self.folder.join(name);
        if !path.exists() {
            replace_file(&path, (make() + "\n").as_bytes())?;
        }
        let text = std::fs::read_to_string(&path)
            .with_context(|| format!("cannot read {}", path.display()))?;
        ensure!(
            text.trim().len() >= 16,
            "{} is damaged; remove it to have a new one made",
            path.display()
        );
        Ok(text.trim().into())
    }

    /// NATS reads a value that starts with a digit as a number.
    fn nats_password(&self) -> Result<String> {
        self.secret("password", || format!("x{}", secret::random::<16>()))
    }

    fn hosts(&self) -> Vec<String> {
        let bound = [self.config.listen, self.config.nats_listen]
            .map(|address| address.ip())
            .into_iter()
            .filter(|ip| !ip.is_unspecified());
        let own = [self.location.node(), "localhost", "127.0.0.1", "::1"].map(String::from);
        self.config.hosts.iter().cloned().chain(own).chain(bound.map(|ip| ip.to_string())).collect()
    }

    /// The host and port by which others reach what listens there.
    fn place(&self, address: SocketAddr) -> String {
        let named = self.config.hosts.first().filter(|_| !address.ip().is_loopback());
        match named
            .map(String::as_str)
            .or(address.ip().is_unspecified().then(|| self.location.node()))
        {
            Some(host) if host.contains(':') => format!("[{host}]:{}", address.port()),
            Some(host) => format!("{host}:{}", address.port()),
            None => address.to_string(),
        }
    }

    fn nats_url(&self, place: impl std::fmt::Display) -> Result<String> {
        let (scheme, trust) = if self.config.has_tls(self.config.nats_listen) {
            ("tls", self.authority.fragment())
        } else {
            ("nats", String::new())
        };
        Ok(format!("{scheme}://xjob:{}@{place}{trust}", self.nats_password()?))
    }

    fn has_tls(&self) -> bool {
        self.config.has_tls(self.config.listen) || self.config.certificate.is_some()
    }

    /// The join token is also put in a file.
    pub fn addresses(&self) -> Result<Addresses> {
        let trust = if self.has_tls() && self.config.certificate.is_none() {
            self.authority.fragment()
        } else {
            String::new()
        };
        let join_token = self
            .location
            .is_embedded()
            .then(|| self.nats_url(self.place(self.config.nats_listen)))
            .transpose()?;
        join_token.iter().try_for_each(|token| {
            replace_file(&self.folder.join("join-token"), format!("{token}\n").as_bytes())
        })?;
        Ok(Addresses {
            url: format!(
                "http{}://{}{trust}",
                if self.has_tls() { "s" } else { "" },
                self.place(self.config.listen)
            ),
            join_token,
            admin_token_file: self.folder.join("admin-token"),
            config_file: Self::config_file(&self.location),
        })
    }

    /// Until this process ends.
    fn occupy(&self) -> Result<()> {
        let serving = File::create(self.folder.join("serving"))?;
        ensure!(
            serving.try_lock().is_ok(),
            "another `xjob server` is using {}",
            self.folder.display()
        );
        std::mem::forget(serving);
        Ok(())
    }

    /// Fills its log from a backup. Its nats-server has another port meanwhile, so that no agent writes first.
    pub fn restore(self, backup: &Path) -> Result<()> {
        self.occupy()?;
        let mut location = self.location.clone();
        if location.is_embedded() {
            let (any, password) = (([127, 0, 0, 1], 0).into(), self.nats_password()?);
            let address = NatsServer::start(self.folder.clone(), any, &password, None)?;
            location = location.on_servers(&format!("nats://xjob:{password}@{address}"))?;
        }
        Service::with(location.open()?.into(), None, location).restore(backup)
    }

    /// Returns once it serves, with where its log is.
    pub fn start(mut self) -> Result<(Addresses, Location)> {
        self.occupy()?;
        let (own, mut location) = (self.folder.join("server.pem"), self.location.clone());
        if location.is_embedded() {
            let tls = self.config.has_tls(self.config.nats_listen).then_some("server.pem");
            let mut address = NatsServer::start(
                self.folder.clone(),
                self.config.nats_listen,
                &self.nats_password()?,
                tls,
            )?;
            self.config.nats_listen = address;
            if address.ip().is_unspecified() {
                address.set_ip([127, 0, 0, 1].into());
            }
            location = location.on_servers(&self.nats_url(address)?)?;
        } else if location.open().is_err_and(|error| error.may_pass()) {
            xjob_node::warn("XJOB_URL is set, so no nats-server is started; unset it to have one");
        }
        let socket = bind(self.config.listen)?;
        self.config.listen = socket.local_addr()?;
        let [chain, key] = [&self.config.certificate, &self.config.key]
            .map(|path| self.folder.join(path.as_ref().unwrap_or(&own)));
        let tls = self.has_tls().then(|| self.authority.tls(&chain, &key)).transpose()?;
        let (addresses, hosts, token) =
            (self.addresses()?, self.hosts(), self.secret("admin-token", new_token)?);
        let (log, apart): (Arc<_>, _) =
            (Outage::open(&location)?.into(), location.clone().apart(self.folder.clone()));
        let mode = Mode::Shared {
            authority: self.authority.into(),
            queue: Queue::open(&self.folder.join("notifications.db"))?,
        };
        let hub = Hub::new(apart, log, self.config, mode)?;
        found(&hub, &addresses.url, &token)?;
        every_second("refresh", &hub, |hub| Ok(hub.refresh()?))?;
        notify::start(&hub)?;
        let scheme = if tls.is_some() { "https" } else { "http" };
        listen(socket, tls, Front::new(hub, hosts, scheme))?;
        Ok((addresses, location))
    }
}

/// Puts in the directory where the server is, and its first administrator. A token that was revoked stays so.
fn found(hub: &Hub, url: &str, token: &str) -> Result<()> {
    let (directory, name, hash) =
        (hub.directory(), &hub.config.admin, secret::hash(token.as_bytes()));
    if directory.site.as_ref().is_none_or(|(known, _)| known != url) {
        let key = directory
            .site
            .as_ref()
            .map_or_else(|| hub.log.put(&secret::random::<32>()), |(_, key)| Ok(key.clone()))?;
        hub.change(|_| Ok(DirectoryChange::Site { url: url.into(), key }))?;
    }
    if directory.hashes.contains(&hash) {
        return Ok(());
    }
    let first = || User { accounts: [("*".into(), name.clone())].into(), ..User::default() };
    let user = User { admin: true, ..directory.users.get(name).cloned().unwrap_or_else(first) };
    hub.change(|_| Ok(DirectoryChange::UserSet { name: name.clone(), user }))?;
    let credential = Credential {
        id: secret::random::<6>(),
        user: name.clone(),
        label: "admin-token".into(),
        hash,
        ..Credential::default()
    };
    hub.change(|_| Ok(DirectoryChange::CredentialAdded(credential)))
}

/// Serves the dashboard and the API to one person, who has the whole log. Returns the address, with its token.
pub fn serve_ui(location: Location, address: SocketAddr) -> Result<String> {
    ensure!(
        address.ip().is_loopback(),
        "`xjob ui` listens only on loopback; reach it with ssh -L, or run `xjob server`"
    );
    let (socket, token, log) = (bind(address)?, new_token(), location.open()?);
    let url = format!("http://{}/#token={token}", socket.local_addr()?);
    let hub = Hub::new(
        location,
        log.into(),
        Config::default(),
        Mode::Alone(secret::hash(token.as_bytes())),
    )?;
    every_second("refresh", &hub, |hub| {
        Ok(recover(&hub.location.spools(), &*hub.log).and_then(|()| hub.refresh())?)
    })?;
    listen(socket, None, Front::new(hub, Vec::new(), "http")).map(|()| url)
}
