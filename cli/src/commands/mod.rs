//! One module for each command, and what they share.

mod amend;
pub(crate) mod app;
pub(crate) mod attach;
pub(crate) mod batch;
mod cluster;
mod compare;
mod doctor;
mod events;
pub(crate) mod gateway;
mod limits;
mod login;
mod logs;
mod manual;
mod metric;
pub(crate) mod parallel;
pub(crate) mod param;
mod ps;
mod reserve;
mod rule;
mod run;
pub(crate) mod script;
mod server;
mod show;
pub(crate) mod staging;
mod steer;
mod submit;
mod top;
mod trace;
pub(crate) mod upkeep;
mod users;
mod wait;
mod watch;
mod why;

use std::io::{self, Read, Write};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use xjob_aggregator::JobState;
use xjob_api::Service;
use xjob_schemas::{Reply, Request};
use xjob_store::Location;

use crate::args::{Selection, Target};
pub(crate) use amend::{spawn, update};
pub(crate) use cluster::{agent, manager, nodes};
pub(crate) use compare::compare;
pub(crate) use doctor::{doctor, repair};
pub(crate) use events::events;
pub(crate) use limits::limits;
pub(crate) use login::{login, logout, whoami};
pub(crate) use logs::logs;
pub(crate) use manual::{completions, man_pages};
pub(crate) use metric::metric;
pub(crate) use ps::ps;
pub(crate) use reserve::reserve;
pub(crate) use rule::rule;
pub(crate) use run::{monitor, run};
pub(crate) use server::{server, ui};
pub(crate) use show::show;
pub(crate) use steer::{rerun, signal, steer};
pub(crate) use submit::submit;
pub(crate) use top::top;
pub(crate) use trace::trace;
pub(crate) use users::{credential, notify, share, usage, user};
pub(crate) use wait::{status, wait};
pub(crate) use watch::watch;
pub(crate) use why::why;

pub(crate) fn forward() -> Result<()> {
    xjob_node::forward(&Location::from_env()?);
    Ok(())
}

pub(crate) fn supervise(node: String, id: u64) -> Result<()> {
    xjob_node::work(Location::of_whole_log()?, node, id)
}

fn service() -> Result<Service> {
    let location = Location::from_env()?;
    xjob_node::local::sweep_if_due(&location);
    Service::open(location)
}

fn enclosing_job() -> Option<String> {
    std::env::var("XJOB_JOB").ok().filter(|job| !job.is_empty())
}

/// The job that was named, or the one that this command runs in, or the last.
fn one_job(service: &Service, name: Option<String>) -> Result<JobState> {
    Ok(service.find(&[name.or_else(enclosing_job).unwrap_or_else(|| "last".into())])?.remove(0))
}

/// For commands that change a job, where `last` is too easily the wrong one to be the default.
fn named_job(service: &Service, name: Option<String>) -> Result<JobState> {
    one_job(service, Some(name.or_else(enclosing_job).context("name a job, or `last`")?))
}

/// Those that are named, then those that are tagged; with dependents, the oldest first.
fn select(
    service: &Service,
    Selection { jobs: names, links }: &Selection,
) -> Result<Vec<JobState>> {
    let mut jobs = if names.is_empty() && links.tags.is_empty() {
        vec![named_job(service, None)?]
    } else {
        service.find(names)?
    };
    if !links.tags.is_empty() {
        let mut tagged = service.list(true, &links.tags)?;
        ensure!(!tagged.is_empty(), "no job is tagged {}", links.tags.join(" and "));
        tagged.retain(|job| jobs.iter().all(|named| named.id != job.id));
        jobs.extend(tagged);
    }
    if links.dependents {
        service.add_dependents(&mut jobs)?;
    }
    Ok(jobs)
}

/// Inside a job and with no target, a request goes straight to the command's own unit.
fn ask_own_unit(target: &Target, request: &Request) -> Result<Option<Reply>> {
    let socket = std::env::var(xjob_node::SOCKET_VARIABLE)
        .ok()
        .filter(|_| target.job.is_none() && target.unit.is_none() && enclosing_job().is_some());
    socket
        .map(|socket| xjob_node::ask(&socket, request))
        .transpose()?
        .flatten()
        .map(xjob_api::accepted)
        .transpose()
}

fn ask(target: Target, request: &Request) -> Result<Reply> {
    if let Some(reply) = ask_own_unit(&target, request)? {
        return Ok(reply);
    }
    let service = service()?;
    service.ask(&one_job(&service, target.job)?, target.unit, request)
}

/// One byte more than `most` if it has that many. `-` is stdin.
fn read_up_to(path: &Path, most: u64) -> io::Result<Vec<u8>> {
    let file = std::fs::File::open(if path == "-" { Path::new("/dev/stdin") } else { path })?;
    let mut bytes = Vec::with_capacity(file.metadata()?.len().min(most + 1) as usize);
    file.take(most + 1).read_to_end(&mut bytes).map(|_| bytes)
}

fn print_json(out: &mut dyn Write, value: &impl serde::Serialize) -> Result<()> {
    serde_json::to_writer_pretty(&mut *out, value).map_err(io::Error::from)?;
    Ok(writeln!(out)?)
}
