//! The flags of `xjob param`.

use clap::Subcommand;

#[derive(Subcommand)]
#[command(defer = true)]
pub(crate) enum ParamCommands {}
