//! Reads and writes URLs: http(s) itself, and others through a command. Secrets stay out of errors.

use std::ffi::{OsStr, OsString};
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use ureq::http::Response;
use ureq::{Agent, Body, SendBody};
use xjob_schemas::{Clash, Cue};

use super::address::Url;
use super::depot::Summed;

const CONNECT: Duration = Duration::from_secs(30);
const ANSWER: Duration = Duration::from_secs(300);
/// Before the second try and the third.
const PAUSES: [Duration; 2] = [Duration::from_millis(200), Duration::from_secs(2)];
const EXISTS: u16 = 412;

fn agent(url: &Url, redirects: u32) -> Agent {
    let host = url.host().parse::<ureq::http::uri::Authority>();
    let may_use_tls = url.scheme == "https" || redirects > 0;
    let config =
        xjob_client::outside_settings(host.as_ref().map_or("", |it| it.host()), may_use_tls)
            .timeout_connect(Some(CONNECT))
            .timeout_recv_response(Some(ANSWER))
            .max_redirects(redirects);
    config.build().into()
}

/// Tries again if the server is away or busy.
fn ask(mut send: impl FnMut() -> Result<Response<Body>, ureq::Error>) -> Result<Response<Body>> {
    let mut answer = send();
    for pause in PAUSES {
        let may_pass = match &answer {
            Ok(response) => response.status().is_server_error() || response.status() == 429,
            Err(error) => matches!(error, ureq::Error::Io(_) | ureq::Error::ConnectionFailed),
        };
        if may_pass {
            std::thread::sleep(pause);
            answer = send();
        }
    }
    answer.map_err(|error| match error {
        ureq::Error::Io(error) => error.into(),
        ureq::Error::BadUri(_) | ureq::Error::Http(_) => anyhow!("it is not a valid URL"),
        other => anyhow!("{other}"),
    })
}

pub(super) fn get(url: &Url) -> Result<impl Read> {
    let agent = agent(url, 10);
    let response = ask(|| agent.get(url.below("".as_ref())).call())?;
    ensure!(response.status() == 200, "the server answered {}", response.status());
    Ok(Summed::new(response.into_body().into_reader()).expecting(url.sha256(), None))
}

pub(super) fn put(url: &Url, below: &Path, file: &Path, clash: Clash) -> Result<()> {
    let mut whole = Summed::new(File::open(file)?);
    let bytes = io::copy(&mut whole, &mut io::sink())?;
    let digest = format!("sha-256=:{}:", BASE64_STANDARD.encode(whole.digest()));
    let agent = agent(url, 0);
    let response = ask(|| {
        let mut request = agent.put(url.below(below)).header("content-digest", &digest);
        if clash == Clash::Keep {
            request = request.header("if-none-match", "*");
        }
        let mut body = File::open(file)?.take(bytes);
        request.header("content-length", bytes).send(SendBody::from_reader(&mut body))
    })?;
    let is_kept = clash == Clash::Keep && response.status() == EXISTS;
    ensure!(response.status().is_success() || is_kept, "the server answered {}", response.status());
    Ok(())
}

/// The shell command for a scheme that xjob does not speak.
pub(super) struct Helper {
    variable: String,
    script: OsString,
}

impl Helper {
    pub(super) fn of(url: &Url, cue: &Cue) -> Result<Self> {
        let name = url.scheme.to_ascii_uppercase().replace(['+', '-', '.'], "_");
        let variable = format!("XJOB_STAGE_{name}");
        let script = std::env::var_os(&variable)
            .or_else(|| cue.node_variables.get(&variable).map(OsString::from))
            .filter(|script| !script.is_empty());
        let script = script.with_context(|| {
            format!("{} URLs need a command in {variable}, of the job or its node", url.scheme)
        })?;
        Ok(Self { variable, script })
    }

    /// They go in variables, which other accounts cannot read.
    pub(super) fn copy(&self, from: impl AsRef<OsStr>, to: impl AsRef<OsStr>) -> Result<()> {
        let mut shell: Command =
            crate::wrapping::command(&["/bin/sh".into(), "-c".into(), self.script.clone()]);
        shell.env("XJOB_FROM", from).env("XJOB_TO", to).stdin(Stdio::null());
        let status = shell.status().context("cannot start /bin/sh")?;
        ensure!(status.success(), "the command in {} ended with {status}", self.variable);
        Ok(())
    }
}
