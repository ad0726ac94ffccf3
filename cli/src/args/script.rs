//! The flags of `xjob script` and `xjob console`.

use clap::Subcommand;

#[derive(Subcommand)]
#[command(defer = true)]
pub(crate) enum ScriptCommands {}
