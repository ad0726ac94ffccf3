//! One module for each command, and what they share.

mod compare;
mod doctor;
mod events;
mod metric;
mod ps;
mod rule;
mod run;
mod show;
mod top;
mod trace;
mod watch;

use std::io::{self, Write};

use anyhow::Result;
use xjob_aggregator::JobState;
use xjob_api::Service;
use xjob_schemas::{Reply, Request};
use xjob_store::Location;

use crate::args::Target;
pub(crate) use compare::compare;
pub(crate) use doctor::doctor;
pub(crate) use events::events;
pub(crate) use metric::metric;
pub(crate) use ps::ps;
pub(crate) use rule::rule;
pub(crate) use run::{monitor, run};
pub(crate) use show::show;
pub(crate) use top::top;
pub(crate) use trace::trace;
pub(crate) use watch::watch;

pub(crate) fn forward() -> Result<()> {
    xjob_node::forward(&Location::from_env()?);
    Ok(())
}

fn service() -> Result<Service> {
    Service::open(Location::from_env()?)
}

fn enclosing_job() -> Option<String> {
    std::env::var("XJOB_JOB").ok().filter(|job| !job.is_empty())
}

/// The job that was named, or the one that this command runs in, or the last.
fn one_job(service: &Service, name: Option<String>) -> Result<JobState> {
    Ok(service.find(&[name.or_else(enclosing_job).unwrap_or_else(|| "last".into())])?.remove(0))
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

fn print_json(out: &mut dyn Write, value: &impl serde::Serialize) -> Result<()> {
    serde_json::to_writer_pretty(&mut *out, value).map_err(io::Error::from)?;
    Ok(writeln!(out)?)
}
