//! Frame.

use crate::args::app::AppCommands;

/// Returns the exit code.
pub(crate) fn run(command: AppCommands, _out: &mut dyn std::io::Write) -> anyhow::Result<i32> {
    match command {}
}
