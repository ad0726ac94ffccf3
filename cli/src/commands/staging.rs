//! Frame.

use crate::args::staging::StagingCommands;

/// Returns the exit code.
pub(crate) fn run(command: StagingCommands, _out: &mut dyn std::io::Write) -> anyhow::Result<i32> {
    match command {}
}
