//! `xjob param`

use std::io::Write;

use anyhow::Result;

use crate::args::param::ParamCommands;

/// Returns the exit code.
pub(crate) fn run(command: ParamCommands, _out: &mut dyn Write) -> Result<i32> {
    match command {}
}
