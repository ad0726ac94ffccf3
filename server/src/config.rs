//! The server's configuration file.

use std::io::Read;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use lettre::message::Mailbox;
use serde::Deserialize;
use xjob_api::limits::check_name;
use xjob_client::is_loopback;

const FILE_BYTES: u64 = 1 << 20;

#[derive(Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    pub(crate) listen: SocketAddr,
    pub(crate) nats_listen: SocketAddr,
    pub(crate) hosts: Vec<String>,
    pub(crate) admin: String,
    pub(crate) tls: bool,
    pub(crate) certificate: Option<PathBuf>,
    pub(crate) key: Option<PathBuf>,
    pub(crate) requests_per_second: u32,
    pub(crate) streams_per_user: u32,
    pub(crate) webhook_hosts: Vec<String>,
    pub(crate) smtp: Option<Smtp>,
}

#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Smtp {
    pub host: String,
    pub port: Option<u16>,
    #[serde(default)]
    pub security: Security,
    pub from: String,
    pub user: Option<String>,
    pub password: Option<String>,
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Security {
    #[default]
    Starttls,
    Tls,
    None,
}

/// From flags, which come before the file.
#[derive(Default)]
pub struct Overrides {
    pub listen: Option<SocketAddr>,
    pub nats_listen: Option<SocketAddr>,
    pub hosts: Vec<String>,
    pub admin: Option<String>,
    pub tls: bool,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            listen: ([127, 0, 0, 1], 7427).into(),
            nats_listen: ([127, 0, 0, 1], 4222).into(),
            hosts: Vec::new(),
            admin: xjob_node::account(),
            tls: false,
            certificate: None,
            key: None,
            requests_per_second: 20_000,
            streams_per_user: 64,
            webhook_hosts: Vec::new(),
            smtp: None,
        }
    }
}

fn is_host(host: &str) -> bool {
    let is_name = !host.is_empty()
        && host.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._".contains(&byte));
    is_name || host.parse::<std::net::Ipv6Addr>().is_ok()
}

impl Config {
    pub fn read(path: &Path) -> Result<Self> {
        let read = || {
            let mut bytes = Vec::new();
            std::fs::File::open(path)?.take(FILE_BYTES + 1).read_to_end(&mut bytes)?;
            ensure!(bytes.len() as u64 <= FILE_BYTES, "it is larger than 1 MiB");
            let text = String::from_utf8(bytes)
                .ok()
                .filter(|text| !text.contains('\0'))
                .context("it is not UTF-8; save it as that")?;
            // Not the line itself, which may hold a password.
            let config: Self = toml::from_str(&text).map_err(|error| {
                let line = text
                    .bytes()
                    .take(error.span().map_or(0, |span| span.start))
                    .filter(|&byte| byte == b'\n')
                    .count();
                anyhow!("line {}: {}", line + 1, error.message())
            })?;
            config.check().map(|()| config)
        };
        read().with_context(|| format!("cannot use {}", path.display()))
    }

    pub(crate) fn with(mut self, flags: &Overrides) -> Result<Self> {
        self.listen = flags.listen.unwrap_or(self.listen);
        self.nats_listen = flags.nats_listen.unwrap_or(self.nats_listen);
        self.hosts.splice(..0, flags.hosts.iter().cloned());
        self.admin = flags.admin.clone().unwrap_or(self.admin);
        self.tls |= flags.tls;
        self.check().map(|()| self)
    }

    fn check(&self) -> Result<()> {
        check_name(&self.admin).map_err(|cause| anyhow!("admin: {cause}"))?;
        for host in &self.hosts {
            ensure!(is_host(host), "hosts: {host:?} is not a host's name or address, with no port");
        }
        for host in &self.webhook_hosts {
            let name = host
                .rsplit_once(':')
                .filter(|(_, port)| port.parse::<u16>().is_ok())
                .map_or(host.as_str(), |(name, _)| name);
            ensure!(
                is_host(name.trim_start_matches("*.").trim_matches(['[', ']'])),
                "webhook_hosts: {host:?} is not such as hooks.example.org, *.example.org or localhost:8080"
            );
        }
        ensure!(
            self.certificate.is_some() == self.key.is_some(),
            "give both certificate and key, or neither"
        );
        ensure!(
            self.requests_per_second > 0 && self.streams_per_user > 0,
            "requests_per_second and streams_per_user must be at least 1"
        );
        let Some(smtp) = &self.smtp else { return Ok(()) };
        ensure!(
            is_host(&smtp.host),
            "smtp.host: {:?} is not a host's name or address, with no port",
            smtp.host
        );
        smtp.from
            .parse::<Mailbox>()
            .with_context(|| format!("smtp.from: {:?} is not an e-mail address", smtp.from))?;
        ensure!(
            smtp.user.is_some() == smtp.password.is_some(),
            "give both smtp.user and smtp.password, or neither"
        );
        ensure!(
            smtp.security != Security::None || is_loopback(&smtp.host),
            "smtp.security can be \"none\" only on loopback"
        );
        Ok(())
    }

    /// Links that leave this host always have it.
    pub(crate) fn has_tls(&self, address: SocketAddr) -> bool {
        self.tls || !address.ip().is_loopback()
    }

    /// As the file is first written.
    pub(crate) fn text(&self) -> String {
        let Self {
            listen,
            nats_listen,
            hosts,
            admin,
            tls,
            requests_per_second,
            streams_per_user,
            ..
        } = self;
        format!(
            r#"# `xjob server check` reads this file. A change takes effect at the server's next start.

# For users and browsers; and for agents, unless XJOB_URL names the NATS servers.
listen = "{listen}"
nats_listen = "{nats_listen}"
# The names that it is reached by, beside this host's own. The first goes in its URLs.
hosts = {hosts:?}
# The user whose token is in the file admin-token.
admin = {admin:?}

# TLS on loopback too. Elsewhere it is always on.
tls = {tls}
# One that browsers trust already, for `listen`, in place of xjob's own.
# certificate = "/etc/xjob/chain.pem"
# key = "/etc/xjob/key.pem"

# For each user.
requests_per_second = {requests_per_second}
streams_per_user = {streams_per_user}

# Where notifications may be sent, such as "hooks.example.org", "*.example.org" or "localhost:8080".
webhook_hosts = []

# [smtp]
# host = "mail.example.org"
# port = 587
# security = "starttls"    # or "tls"; on loopback also "none"
# from = "xjob@example.org"
# user = "xjob"
# password = ""
"#
        )
    }
}
