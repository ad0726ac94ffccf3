//! The flags of the commands that the units of a parallel job use.

use clap::Subcommand;

#[derive(Subcommand)]
#[command(defer = true)]
pub(crate) enum ParallelCommands {}
