//! The flags of `xjob fetch`.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::{Args, Subcommand};

#[derive(Subcommand)]
#[command(defer = true)]
pub(crate) enum StagingCommands {
    /// Bring the files that a job has staged out to this machine
    Fetch(FetchArgs),
    /// Stage a unit's files around its command
    #[command(hide = true)]
    Stage {
        folder: PathBuf,
        #[arg(last = true, required = true)]
        command: Vec<OsString>,
    },
}

#[derive(Args)]
pub(crate) struct FetchArgs {
    /// [default: inside a job that one, else the last]
    pub job: Option<String>,
    /// Put them all below this folder [default: where the job's spec said; if it was submitted from elsewhere, a folder named by its id]
    #[arg(long, value_name = "DIR", conflicts_with = "list")]
    pub to: Option<PathBuf>,
    /// Only list them
    #[arg(long)]
    pub list: bool,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}
