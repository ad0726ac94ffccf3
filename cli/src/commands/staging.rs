//! `xjob fetch`, and the hidden command that stages a unit's files

use std::io::Write;

use anyhow::Result;
use xjob_aggregator::JobState;
use xjob_api::Service;
use xjob_api::staging::{self, OutputFile};
use xjob_node::warn;

use super::trace::with_bar;
use super::{one_job, print_json, service};
use crate::args::staging::{FetchArgs, StagingCommands};
use crate::table::Table;
use crate::text::{bytes, maybe, safe};

/// Returns the exit code.
pub(crate) fn run(command: StagingCommands, out: &mut dyn Write) -> Result<i32> {
    match command {
        StagingCommands::Fetch(args) => fetch(args, out),
        StagingCommands::Stage { folder, command } => Ok(staging::perform(&folder, &command)),
    }
}

fn fetch(FetchArgs { job, to, list, json }: FetchArgs, out: &mut dyn Write) -> Result<i32> {
    let service = service()?;
    let job = one_job(&service, job)?;
    let outputs = match list {
        true => service.outputs(&job)?,
        false => with_bar("fetching", |progress| service.fetch(&job, to.as_deref(), progress))?,
    };
    if json {
        print_json(out, &outputs)?;
    } else if list && !outputs.files.is_empty() {
        let mut table = Table::new(&[">SIZE", ">TASK", ">RANK", "PATH"]);
        for OutputFile { path, bytes: size, task, rank, .. } in &outputs.files {
            let rank = maybe(task.is_none().then_some(rank));
            table.row([bytes(Some(*size as i64)), maybe(*task), rank, safe(path)]);
        }
        table.write(out)?;
    } else {
        outputs.files.iter().try_for_each(|file| writeln!(out, "{}", safe(&file.path)))?;
    }
    out.flush()?;
    outputs.problems.iter().for_each(|problem| warn(safe(problem)));
    if outputs.files.is_empty() && outputs.problems.is_empty() && !json {
        warn(format_args!("job {} has no files to fetch", job.id));
    }
    Ok((!list && !outputs.problems.is_empty()).into())
}

/// For a job that has ended while its submitter waited.
pub(crate) fn bring_back(service: &Service, job: &JobState) -> Result<()> {
    let problems = with_bar("fetching", |progress| service.bring_back(job, progress))?;
    problems.iter().for_each(|problem| warn(safe(problem)));
    Ok(())
}
