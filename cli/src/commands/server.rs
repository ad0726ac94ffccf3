//! `xjob server` and `xjob ui`

use std::io::Write;

use anyhow::{Result, ensure};
use xjob_server::{Addresses, Config, Overrides, Site};
use xjob_store::{Location, Login};

use crate::args::{ServerArgs, ServerCommand, SiteArgs, UiArgs};
use crate::complain;

fn quoted(text: &str) -> String {
    shlex::try_quote(text).map_or_else(|_| text.into(), Into::into)
}

fn open(location: Location, args: &SiteArgs) -> Result<Site> {
    let SiteArgs { listen, nats_listen, tls, .. } = *args;
    Site::open(
        location,
        &Overrides {
            listen,
            nats_listen,
            hosts: args.hosts.clone(),
            admin: args.admin.clone(),
            tls,
        },
    )
}

/// What is secret goes to standard output alone.
fn tell(addresses: &Addresses, json: bool, out: &mut dyn Write) -> Result<()> {
    if json {
        writeln!(out, "{}", serde_json::to_string(addresses)?)?;
    } else {
        let (url, token_file) =
            (quoted(&addresses.url), quoted(&addresses.admin_token_file.to_string_lossy()));
        complain(&format!("to log in as its administrator: xjob login {url} <{token_file}"));
        complain("to join a node:");
        writeln!(
            out,
            "export XJOB_URL={}\nxjob agent",
            addresses.join_token.as_deref().map_or("$XJOB_URL".into(), quoted)
        )?;
    }
    Ok(out.flush()?)
}

pub(crate) fn server(args: ServerArgs, out: &mut dyn Write) -> Result<()> {
    let location = Location::of_whole_log()?;
    let file = Site::config_file(&location);
    match args.command {
        Some(ServerCommand::Check { file: other }) => {
            Config::read(&other.unwrap_or(file)).map(drop)
        }
        Some(ServerCommand::Restore { file: backup }) => {
            ensure!(
                file.exists(),
                "there is no {}; put the server's files back, or run `xjob server init`",
                file.display()
            );
            open(location, &args.site)?.restore(&backup)
        }
        Some(ServerCommand::Init(site)) => {
            ensure!(
                !file.exists(),
                "{} exists; edit it, and have `xjob server check` read it",
                file.display()
            );
            let addresses = open(location, &site)?.addresses()?;
            complain(&format!("made {} and its keys; `xjob server` starts it", file.display()));
            tell(&addresses, site.json, out)
        }
        None => {
            let (addresses, location) = open(location, &args.site)?.start()?;
            complain(&format!(
                "serving {}, with its log in {location}",
                addresses.url.split('#').next().unwrap_or_default()
            ));
            tell(&addresses, args.site.json, out)?;
            if args.no_manager {
                stay()
            } else {
                xjob_control::manage(&location, args.policy.into(), false)
            }
        }
    }
}

pub(crate) fn ui(args: UiArgs, out: &mut dyn Write) -> Result<()> {
    let location = Location::from_env()?;
    if let Some(server) = location.server() {
        let token = Login::from_env()?.and_then(|login| login.token);
        return Ok(writeln!(
            out,
            "{}/{}",
            server.address(),
            token.map(|token| format!("#token={token}")).unwrap_or_default()
        )?);
    }
    writeln!(out, "{}", xjob_server::serve_ui(location, args.listen)?)?;
    out.flush()?;
    stay()
}

/// While other threads serve.
fn stay() -> ! {
    loop {
        std::thread::park();
    }
}
