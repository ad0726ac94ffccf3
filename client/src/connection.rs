//! Where a server is, how to prove who is calling, and the one function that makes a request.

use std::net::IpAddr;
use std::sync::LazyLock;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use ureq::config::ConfigBuilder;
use ureq::http::{Request, Response, Uri};
use ureq::tls::{Certificate, ClientCert, PrivateKey, RootCerts, TlsConfig};
use ureq::typestate::AgentScope;

use crate::Login;

const CONNECT: Duration = Duration::from_secs(3);
/// Longer than any request that the server holds open.
const ANSWER: Duration = Duration::from_secs(90);

#[derive(Debug)]
#[non_exhaustive]
pub enum Error {
    /// The address, the token or the certificate cannot be used.
    Setting(String),
    /// No whole answer came. What was asked may have been done.
    Unreachable(String),
    Refused {
        status: u16,
        cause: String,
    },
}

impl std::fmt::Display for Error {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let (Self::Setting(cause) | Self::Unreachable(cause) | Self::Refused { cause, .. }) = self;
        f.write_str(cause)
    }
}

impl std::error::Error for Error {}

impl Error {
    /// Whether it is worth trying again.
    pub fn may_pass(&self) -> bool {
        matches!(self, Self::Unreachable(_) | Self::Refused { status: 429 | 502..=504, .. })
    }
}

/// An `xjob server`, and a user of it. Clones share their connections.
#[derive(Clone)]
pub struct Server {
    address: String,
    token: Option<String>,
    agent: ureq::Agent,
}

impl std::fmt::Debug for Server {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Server").field(&self.address).finish()
    }
}

#[doc(hidden)]
pub fn is_loopback(host: &str) -> bool {
    host == "localhost"
        || host.trim_matches(['[', ']']).parse().is_ok_and(|address: IpAddr| address.is_loopback())
}

/// For a request to a host that is not xjob's. It trusts what this host does, which may include an institution's own authority.
#[doc(hidden)]
pub fn outside_settings(host: &str, may_use_tls: bool) -> ConfigBuilder<AgentScope> {
    let tls = TlsConfig::builder().root_certs(if may_use_tls {
        host_authorities()
    } else {
        RootCerts::WebPki
    });
    let proxy = ureq::Proxy::try_from_env().filter(|_| !is_loopback(host));
    ureq::Agent::config_builder()
        .tls_config(tls.build())
        .proxy(proxy)
        .max_redirects(0)
        .http_status_as_error(false)
}

fn host_authorities() -> RootCerts {
    static ROOTS: LazyLock<RootCerts> = LazyLock::new(|| {
        let found = rustls_native_certs::load_native_certs().certs;
        let own = found.iter().map(|der| Certificate::from_der(der).to_owned());
        if found.is_empty() { RootCerts::WebPki } else { own.into() }
    });
    ROOTS.clone()
}

#[expect(
    deprecated,
    reason = "it has no post-quantum key exchange, but is a fraction of the size of the other"
)]
fn tls(is_used: bool, fragment: &str, identity: Option<&str>) -> Result<TlsConfig, &'static str> {
    let provider = rustls::crypto::ring::default_provider().into();
    let mut config = TlsConfig::builder().unversioned_rustls_crypto_provider(provider);
    if let Some(authority) = fragment.strip_prefix("ca=") {
        let der = URL_SAFE_NO_PAD.decode(authority).map_err(|_| "what follows #ca= is damaged")?;
        config =
            config.root_certs(RootCerts::new_with_certs(&[Certificate::from_der(&der).to_owned()]));
    } else if is_used {
        config = config.root_certs(host_authorities());
    }
    if let Some(pem) = identity.map(str::as_bytes) {
        let pair = Certificate::from_pem(pem)
            .and_then(|certificate| Ok((certificate, PrivateKey::from_pem(pem)?)));
        let (certificate, key) =
            pair.map_err(|_| "the certificate's file must hold it and its key, in PEM")?;
        config = config.client_cert(Some(ClientCert::new_with_certs(&[certificate], key)));
    }
    Ok(config.build())
}

impl Server {
    /// It connects at the first request.
    pub fn new(login: &Login) -> Result<Self, Error> {
        // The text may hold a password, so the error does not repeat it.
        let wrong = |cause: &str| {
            Error::Setting(format!("the server's URL or credentials cannot be used: {cause}"))
        };
        let url = login.url.trim();
        let (address, fragment) = url.split_once('#').unwrap_or((url, ""));
        let uri: Uri = address.parse().map_err(|_| wrong("it is not a URL"))?;
        let (Some(host), false) = (uri.host(), address.contains(['@', '?'])) else {
            return Err(wrong("it must be such as https://HOST:PORT"));
        };
        if uri.scheme_str() != Some("https")
            && !(uri.scheme_str() == Some("http") && is_loopback(host))
        {
            return Err(wrong("it must start with https://, or on loopback with http://"));
        }
        let token = login.token.as_deref().map(|token| token.trim().to_owned());
        if token.iter().any(|token| !token.bytes().all(|byte| byte.is_ascii_graphic())) {
            return Err(wrong("the token has characters that no token has"));
        }
        let config = ureq::Agent::config_builder()
            .tls_config(
                tls(uri.scheme_str() == Some("https"), fragment, login.certificate.as_deref())
                    .map_err(wrong)?,
            )
            .proxy(ureq::Proxy::try_from_env().filter(|_| !is_loopback(host)))
            .http_status_as_error(false)
            .max_redirects(0)
            .max_idle_age(Duration::from_secs(5))
            .timeout_connect(Some(CONNECT))
            .timeout_send_body(Some(ANSWER))
            .timeout_recv_response(Some(ANSWER));
        Ok(Self {
            address: address.trim_end_matches('/').into(),
            token,
            agent: config.build().into(),
        })
    }

    /// With [`Login::from_env`].
    pub fn from_env() -> Result<Self, Error> {
        let none = || {
            Error::Setting(
                "no server is named: run `xjob login`, or set XJOB_URL to its https address".into(),
            )
        };
        Self::new(&Login::from_env()?.ok_or_else(none)?)
    }

    /// The URL, without its certificate.
    pub fn address(&self) -> &str {
        &self.address
    }

    /// For any route that takes and gives JSON, such as `GET /v1/nodes`. No content reads as null.
    pub fn call<T: DeserializeOwned>(
        &self,
        method: &str,
        path: &str,
        body: Option<&serde_json::Value>,
    ) -> Result<T, Error> {
        self.json(method, path, &[], body)
    }

    pub(crate) fn json<T: DeserializeOwned>(
        &self,
        method: &str,
        path: &str,
        headers: &[(&str, &str)],
        body: Option<&impl Serialize>,
    ) -> Result<T, Error> {
        let body = body
            .map(serde_json::to_vec)
            .transpose()
            .map_err(|error| Error::Setting(error.to_string()))?;
        let headers = [headers, &[("content-type", "application/json")]].concat();
        let bytes = self.bytes(method, path, &headers, &body.unwrap_or_default())?;
        serde_json::from_slice(if bytes.is_empty() { b"null" } else { &bytes })
            .map_err(|error| self.unreachable(error))
    }

    /// For any route, such as that of a trace.
    pub fn bytes(
        &self,
        method: &str,
        path: &str,
        headers: &[(&str, &str)],
        body: &[u8],
    ) -> Result<Vec<u8>, Error> {
        let mut response = self.send(method, path, headers, body)?;
        response
            .body_mut()
            .with_config()
            .limit(u64::MAX)
            .read_to_vec()
            .map_err(|error| self.unreachable(error))
    }

    pub(crate) fn send(
        &self,
        method: &str,
        path: &str,
        headers: &[(&str, &str)],
        body: &[u8],
    ) -> Result<Response<ureq::Body>, Error> {
        #[derive(Deserialize)]
        struct Refusal {
            error: String,
        }
        let request = Request::builder().method(method).uri(format!("{}{path}", self.address));
        let request =
            headers.iter().fold(request, |request, &(name, value)| request.header(name, value));
        let request = self.token.iter().fold(request, |request, token| {
            request.header("authorization", format!("Bearer {token}"))
        });
        let request = request.body(body).map_err(|error| Error::Setting(error.to_string()))?;
        let mut response = self.agent.run(request).map_err(|error| self.unreachable(error))?;
        let status = response.status();
        if status.is_success() {
            return Ok(response);
        }
        let refusal =
            serde_json::from_slice(&response.body_mut().read_to_vec().unwrap_or_default());
        let cause = refusal.map_or_else(
            |_| format!("{} answers {status}", self.address),
            |Refusal { error }| error,
        );
        Err(Error::Refused { status: status.as_u16(), cause })
    }

    pub(crate) fn unreachable(&self, cause: impl std::fmt::Display) -> Error {
        let cause = cause.to_string();
        let cause = if cause.contains("close_notify") {
            "it closed the connection"
        } else {
            cause.trim_start_matches("io: ")
        };
        if cause.contains("ertificate") {
            let advice = "use the whole URL that its administrator gave, with any #ca=; another name for the server must be among the hosts in its server.toml";
            Error::Setting(format!(
                "cannot make a safe link to {}: {cause}; {advice}",
                self.address
            ))
        } else {
            Error::Unreachable(format!("cannot use the server at {}: {cause}", self.address))
        }
    }
}
