//! `xjob login`, `logout` and `whoami`

use std::io::{self, BufRead, IsTerminal, Read, Write};

use anyhow::{Context, Result, ensure};
use nix::sys::termios::{LocalFlags, SetArg, tcgetattr, tcsetattr};
use serde_json::Value;
use xjob_client::{Login, Server};

use super::print_json;
use crate::args::LoginArgs;
use crate::complain;

const SECRET_BYTES: u64 = 64 << 10;

fn text(source: impl Read) -> io::Result<String> {
    Ok(io::read_to_string(source.take(SECRET_BYTES))?.trim_start_matches('\u{feff}').trim().into())
}

fn ask_for_token() -> Result<String> {
    let input = io::stdin();
    if !input.is_terminal() {
        return text(input).context("cannot read a token from stdin");
    }
    let (usual, mut line) = (tcgetattr(&input)?, String::new());
    let mut silent = usual.clone();
    silent.local_flags = silent.local_flags.difference(LocalFlags::ECHO) | LocalFlags::ECHONL;
    tcsetattr(&input, SetArg::TCSANOW, &silent)?;
    let read = io::stderr().write_all(b"Token: ").and_then(|()| input.lock().read_line(&mut line));
    tcsetattr(&input, SetArg::TCSANOW, &usual)?;
    Ok(read.map(|_| line.trim().into())?)
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

pub(crate) fn login(args: LoginArgs) -> Result<()> {
    let url = args.url.or_else(|| variable("XJOB_URL")).context("give the server's URL")?;
    Server::new(&Login::with_token(&url, ""))?;
    let login = match args.certificate {
        Some(path) => Login::with_certificate(
            url,
            std::fs::File::open(&path)
                .and_then(text)
                .with_context(|| format!("cannot read {path:?}"))?,
        ),
        None => {
            let token = variable("XJOB_TOKEN").map_or_else(ask_for_token, Ok)?;
            ensure!(
                !token.is_empty(),
                "no token was given; an administrator makes one with `xjob credential create --user NAME`"
            );
            Login::with_token(url, token)
        }
    };
    let server = Server::new(&login)?;
    let me: Value = server.call("GET", "/v1/me", None)?;
    xjob_store::replace_file(&Login::file(), &serde_json::to_vec(&login)?)?;
    complain(&format!(
        "you are {} at {}",
        me["name"].as_str().unwrap_or_default(),
        server.address()
    ));
    if variable("XJOB_URL").is_some_and(|url| !url.starts_with(server.address())) {
        xjob_node::warn("XJOB_URL names another log, and comes first; unset it");
    }
    Ok(())
}

pub(crate) fn logout() -> Result<()> {
    match std::fs::remove_file(Login::file()) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        removed => removed.with_context(|| format!("cannot remove {:?}", Login::file())),
    }
}

pub(crate) fn whoami(json: bool, out: &mut dyn Write) -> Result<()> {
    let me: Value = Server::from_env()?.call("GET", "/v1/me", None)?;
    if json {
        print_json(out, &me)
    } else {
        Ok(writeln!(out, "{}", me["name"].as_str().unwrap_or_default())?)
    }
}
