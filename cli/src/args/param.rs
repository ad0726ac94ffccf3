//! The flags of `xjob param`.

use clap::{Args, Subcommand};

#[derive(Subcommand)]
#[command(defer = true)]
pub(crate) enum ParamCommands {
    /// Set and read the named values that a job's applications read
    #[command(subcommand)]
    Param(ParamCommand),
}

#[derive(Subcommand)]
pub(crate) enum ParamCommand {
    /// Give a parameter a value, also for units that have yet to start
    #[command(override_usage = "xjob param set [JOB] <NAME> <VALUE>")]
    Set {
        #[arg(value_name = "NAME", hide = true)]
        first: String,
        #[arg(value_name = "VALUE", hide = true, allow_hyphen_values = true)]
        second: String,
        #[arg(value_name = "JOB", hide = true, allow_hyphen_values = true, conflicts_with = "job")]
        third: Option<String>,
        /// In place of JOB [default: inside a job that one]
        #[arg(long)]
        job: Option<String>,
    },
    /// Print a parameter's value
    #[command(override_usage = "xjob param get [--json] [JOB] <NAME>")]
    Get {
        #[command(flatten)]
        named: Named,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// List the parameters with their values
    List {
        /// [default: inside a job that one, else last]
        #[arg(value_name = "JOB", conflicts_with = "job")]
        first: Option<String>,
        /// In place of JOB
        #[arg(long)]
        job: Option<String>,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Take a parameter away, so that applications use their default
    #[command(override_usage = "xjob param unset [JOB] <NAME>")]
    Unset(Named),
}

#[derive(Args)]
pub(crate) struct Named {
    #[arg(value_name = "NAME", hide = true)]
    first: String,
    #[arg(value_name = "JOB", hide = true, conflicts_with = "job")]
    second: Option<String>,
    /// In place of JOB [default: inside a job that one]
    #[arg(long)]
    job: Option<String>,
}

impl Named {
    pub(crate) fn job_and_name(self) -> (Option<String>, String) {
        match self.second {
            Some(name) => (Some(self.first), name),
            None => (self.job, self.first),
        }
    }
}
