//! Frame.

use crate::args::batch::BatchCommands;

/// Returns the exit code.
pub(crate) fn run(command: BatchCommands, _out: &mut dyn std::io::Write) -> anyhow::Result<i32> {
    match command {}
}
