//! `xjob script` and `xjob console`

use std::io::Write;

use anyhow::Result;

use crate::args::script::ScriptCommands;

/// Returns the exit code.
pub(crate) fn run(command: ScriptCommands, _out: &mut dyn Write) -> Result<i32> {
    match command {}
}
