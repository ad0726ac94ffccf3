//! The flags of `xjob attach`.

use clap::{Args, Subcommand};

#[derive(Subcommand)]
#[command(defer = true)]
pub(crate) enum AttachCommands {
    /// Connect this terminal to an interactive job again; Ctrl-] and then d leaves it running
    Attach(AttachArgs),
}

#[derive(Args)]
pub(crate) struct AttachArgs {
    /// [default: last]
    pub job: Option<String>,
    /// Show only this unit's output
    #[arg(long)]
    pub unit: Option<u32>,
}
