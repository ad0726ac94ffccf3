//! The commands that the units of a parallel job use

use std::io::Write;

use anyhow::Result;

use crate::args::parallel::ParallelCommands;

/// Returns the exit code.
pub(crate) fn run(command: ParallelCommands, _out: &mut dyn Write) -> Result<i32> {
    match command {}
}
