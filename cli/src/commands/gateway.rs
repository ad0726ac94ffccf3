//! Frame.

use crate::args::gateway::GatewayCommands;

/// Returns the exit code.
pub(crate) fn run(command: GatewayCommands, _out: &mut dyn std::io::Write) -> anyhow::Result<i32> {
    match command {}
}
