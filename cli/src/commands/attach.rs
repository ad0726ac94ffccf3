//! `xjob attach`, and the terminal of `xjob submit --interactive`

use std::io::Write;

use anyhow::Result;

use crate::args::attach::AttachCommands;

/// Returns the exit code.
pub(crate) fn run(command: AttachCommands, _out: &mut dyn Write) -> Result<i32> {
    match command {}
}

/// Of this process, for the recipe of an interactive job.
pub(super) fn terminal() -> Result<xjob_schemas::Terminal> {
    Ok(xjob_schemas::Terminal {})
}

/// Submits the job, and stays with it. Returns the exit code.
pub(super) fn submit_and_attach(
    _service: &xjob_api::Service,
    _id: xjob_schemas::JobId,
    _spec: xjob_schemas::JobSubmitted,
    _ingredients: xjob_api::Ingredients,
    _quiet: bool,
) -> Result<i32> {
    Ok(0)
}
