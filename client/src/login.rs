//! Finds the server and the credentials in the environment, or in what `xjob login` has saved.

use std::env;
use std::io::ErrorKind;
use std::io::Read;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::Error;

/// No more is read of a certificate with its key.
const PEM_BYTES: u64 = 1 << 20;

#[derive(Clone, Default, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Login {
    /// It may end in `#ca=` and the certificate to trust, as `xjob server` prints it.
    pub url: String,
    pub token: Option<String>,
    /// A client certificate and its key, in PEM.
    pub certificate: Option<String>,
}

/// An empty variable counts as unset.
fn variable(name: &str) -> Option<std::ffi::OsString> {
    env::var_os(name).filter(|value| !value.is_empty())
}

/// `XJOB_HOME`, or its default.
#[doc(hidden)]
pub fn home() -> PathBuf {
    let state = variable("XDG_STATE_HOME")
        .map(PathBuf::from)
        .or_else(|| Some(env::home_dir()?.join(".local/state")));
    // With no home at all, opening the log fails with this path in its message.
    let state = state.unwrap_or_else(|| "/nonexistent".into());
    variable("XJOB_HOME").map_or_else(|| state.join("xjob"), PathBuf::from)
}

impl Login {
    pub fn with_token(url: impl Into<String>, token: impl Into<String>) -> Self {
        Self { url: url.into(), token: Some(token.into()), certificate: None }
    }

    pub fn with_certificate(url: impl Into<String>, pem: impl Into<String>) -> Self {
        Self { url: url.into(), token: None, certificate: Some(pem.into()) }
    }

    #[doc(hidden)]
    pub fn file() -> PathBuf {
        home().join("login.json")
    }

    /// From `XJOB_URL`, `XJOB_TOKEN` and `XJOB_CERTIFICATE`, and for the rest from `xjob login`.
    /// `None` if they name no server. Saved credentials go only to the server that they were saved for.
    pub fn from_env() -> Result<Option<Self>, Error> {
        let text = |name| variable(name).map(|value| value.to_string_lossy().trim().to_owned());
        let (url, token) = (text("XJOB_URL"), text("XJOB_TOKEN"));
        if url.as_ref().is_some_and(|url| !url.starts_with("http")) {
            return Ok(None);
        }
        let address =
            |url: &str| url.split('#').next().unwrap_or(url).trim_end_matches('/').to_owned();
        let mut login = match (Self::saved()?, url) {
            (None, None) => return Ok(None),
            (Some(saved), None) => saved,
            (Some(saved), Some(url)) if address(&url) == address(&saved.url) => {
                if url.contains('#') { Self { url, ..saved } } else { saved }
            }
            (_, Some(url)) => Self { url, ..Self::default() },
        };
        let certificate = variable("XJOB_CERTIFICATE").map(|path| {
            let mut pem = Vec::new();
            let file = std::fs::File::open(&path);
            file.and_then(|file| file.take(PEM_BYTES + 1).read_to_end(&mut pem)).map_err(
                |error| Error::Setting(format!("cannot read XJOB_CERTIFICATE, {path:?}: {error}")),
            )?;
            if pem.len() as u64 > PEM_BYTES {
                return Err(Error::Setting(format!(
                    "XJOB_CERTIFICATE, {path:?}, is larger than 1 MiB"
                )));
            }
            Ok(String::from_utf8_lossy(&pem).trim_start_matches('\u{feff}').to_owned())
        });
        if token.is_some() || certificate.is_some() {
            (login.token, login.certificate) = (token, certificate.transpose()?);
        }
        Ok(Some(login))
    }

    fn saved() -> Result<Option<Self>, Error> {
        let wrong = |cause: &dyn std::fmt::Display| {
            Error::Setting(format!(
                "cannot read {:?}: {cause}; `xjob logout` removes it",
                Self::file()
            ))
        };
        match std::fs::read(Self::file()) {
            Ok(bytes) => serde_json::from_slice(&bytes).map(Some).map_err(|error| wrong(&error)),
            Err(error)
                if matches!(
                    error.kind(),
                    ErrorKind::NotFound | ErrorKind::NotADirectory | ErrorKind::PermissionDenied
                ) =>
            {
                Ok(None)
            }
            Err(error) => Err(wrong(&error)),
        }
    }
}
