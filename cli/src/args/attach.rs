//! The flags of `xjob attach`, and the terminal of `xjob submit --interactive`.

use clap::Subcommand;

#[derive(Subcommand)]
#[command(defer = true)]
pub(crate) enum AttachCommands {}
