//! One module for each command, and what they share.

mod doctor;
mod events;
mod ps;
mod run;
mod show;
mod trace;

use std::io::{self, Write};

use anyhow::Result;
use xjob_aggregator::JobState;
use xjob_api::Service;
use xjob_store::Location;

pub(crate) use doctor::doctor;
pub(crate) use events::events;
pub(crate) use ps::ps;
pub(crate) use run::run;
pub(crate) use show::show;
pub(crate) use trace::trace;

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

fn print_json(out: &mut dyn Write, value: &impl serde::Serialize) -> Result<()> {
    serde_json::to_writer_pretty(&mut *out, value).map_err(io::Error::from)?;
    Ok(writeln!(out)?)
}
