//! `xjob param`

use std::io::Write;

use anyhow::{Context, Result};
use serde_json::json;
use xjob_node::{now, warn};

use super::{named_job, one_job, print_json, service};
use crate::args::param::{ParamCommand, ParamCommands};
use crate::table::Table;

/// Returns the exit code.
pub(crate) fn run(
    ParamCommands::Param(command): ParamCommands,
    out: &mut dyn Write,
) -> Result<i32> {
    let service = service()?;
    match command {
        ParamCommand::Set { first, second, third, job } => {
            let (job, name, value) = match third {
                Some(value) => (Some(first), second, value),
                None => (job, first, second),
            };
            let job = named_job(&service, job)?;
            (service.set_param(job.id, &name, Some(&value))).with_context(|| {
                format!("cannot set {}", crate::table::cut(&crate::text::safe(&name), 40))
            })?;
            if job.status(now()).has_ended() {
                warn(format_args!("job {} has ended, so only a rerun will read {name}", job.id));
            }
        }
        ParamCommand::Unset(named) => {
            let (job, name) = named.job_and_name();
            service.set_param(named_job(&service, job)?.id, &name, None)?;
        }
        ParamCommand::Get { named, json } => {
            let (job, name) = named.job_and_name();
            let value = service.param(one_job(&service, job)?.id, &name)?;
            match json {
                true => print_json(out, &json!({"name": name, "value": value}))?,
                false => writeln!(out, "{value}")?,
            }
        }
        ParamCommand::List { first, job, json } => {
            let params = service.params(one_job(&service, first.or(job))?.id)?;
            if json {
                print_json(out, &params)?;
            } else {
                let mut table = Table::new(&["NAME", "VALUE"]);
                params.into_iter().for_each(|(name, value)| table.row([name, value]));
                table.write(out)?;
            }
        }
    }
    Ok(0)
}
