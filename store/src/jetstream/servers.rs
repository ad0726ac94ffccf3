//! The address of a log on NATS, and how to connect to it.

use std::fmt::Display;
use std::sync::Arc;

use async_nats::rustls::{ClientConfig, RootCertStore};
use async_nats::{ConnectOptions, ServerAddr};
use base64::Engine as _;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use percent_encoding::percent_decode_str;

use crate::{Error, Result};

/// The servers in a URL or a comma-separated list of them, and the certificate after any `#ca=`.
#[derive(Clone)]
pub(crate) struct Servers(pub(super) Vec<ServerAddr>, Option<Arc<RootCertStore>>);

fn authority(text: &str) -> Result<Arc<RootCertStore>, String> {
    let mut roots = RootCertStore::empty();
    let added = URL_SAFE_NO_PAD.decode(text.trim()).ok().and_then(|der| roots.add(der.into()).ok());
    added.map(|()| roots.into()).ok_or_else(|| "what follows #ca= is damaged".into())
}

impl Servers {
    pub(crate) fn parse(urls: &str) -> Result<Self> {
        let parse = |url: &str| {
            if !url.starts_with("nats://") && !url.starts_with("tls://") {
                return Err("it must start with nats://, tls:// or https://".to_owned());
            }
            let server = url.parse::<ServerAddr>().map_err(|error| error.to_string())?;
            if server.clone().into_inner().has_host() {
                Ok(server)
            } else {
                Err("it names no host".to_owned())
            }
        };
        // The text may hold a password, so the error does not repeat it.
        let (urls, trusted) =
            urls.split_once("#ca=").map_or((urls, None), |(urls, ca)| (urls, Some(ca)));
        let servers: Result<_, String> = urls.split(',').map(str::trim).map(parse).collect();
        servers.and_then(|servers| Ok(Self(servers, trusted.map(authority).transpose()?))).map_err(
            |cause| Error::Setting(format!("XJOB_URL is not the address of a log: {cause}")),
        )
    }

    /// Without credentials.
    pub(crate) fn address(&self) -> String {
        let address = |server: &ServerAddr| format!("{}:{}", server.host(), server.port());
        self.0.iter().map(address).collect::<Vec<_>>().join(",")
    }

    pub(crate) fn is_exposed(&self) -> bool {
        !self.0.iter().any(ServerAddr::tls_required)
            && !self.0.iter().all(|server| xjob_client::is_loopback(server.host()))
    }

    /// The client ignores credentials in a URL, so they are passed on here.
    pub(super) fn options(&self) -> ConnectOptions {
        let text = |part| percent_decode_str(part).decode_utf8_lossy().into_owned();
        let options = match (self.0[0].username(), self.0[0].password()) {
            (Some(user), Some(password)) => {
                ConnectOptions::with_user_and_password(text(user), text(password))
            }
            (Some(token), None) => ConnectOptions::with_token(text(token)),
            _ => ConnectOptions::new(),
        };
        let options = self.1.iter().fold(options, |options, roots| {
            let config = ClientConfig::builder_with_provider(crate::secret::tls_provider())
                .with_safe_default_protocol_versions()
                .expect("ring has them");
            options.tls_client_config(
                config.with_root_certificates(roots.clone()).with_no_client_auth(),
            )
        });
        // For the client's own configuration, which trusts the host's authorities.
        let _ = Arc::unwrap_or_clone(crate::secret::tls_provider()).install_default();
        options.name("xjob").require_tls(self.0.iter().any(ServerAddr::tls_required))
    }

    pub(super) fn error(&self, cause: impl Display) -> Error {
        Error::Nats { address: self.address(), cause: cause.to_string() }
    }
}
