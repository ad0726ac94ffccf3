//! The flags of the commands that wait for jobs, read their output, or act on them.

use clap::Args;

#[derive(Args, Default)]
pub(crate) struct Selection {
    /// [default: inside a job that one]
    #[arg(value_name = "JOB")]
    pub jobs: Vec<String>,
    #[command(flatten)]
    pub links: Links,
}

#[derive(Args, Default)]
pub(crate) struct Links {
    /// Every job with this tag; can be repeated, for jobs that have all
    #[arg(long = "tag", value_name = "TAG")]
    pub tags: Vec<String>,
    /// Also the jobs that come after them, and after those
    #[arg(long)]
    pub dependents: bool,
}

#[derive(Args)]
pub(crate) struct WaitArgs {
    #[command(flatten)]
    pub selection: Selection,
    /// Show no progress, and do not say which jobs ended badly
    #[arg(long, short)]
    pub quiet: bool,
    /// Print how each job ended, as JSON Lines
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub(crate) struct StatusArgs {
    /// [default: inside a job that one, else last]
    #[arg(value_name = "JOB")]
    pub jobs: Vec<String>,
    /// Print a line of JSON for each, with the reason and an array's counts
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub(crate) struct LogsArgs {
    /// [default: inside a job that one, else last]
    pub job: Option<String>,
    /// Go on until the job has ended
    #[arg(long, short)]
    pub follow: bool,
    /// Only this unit's
    #[arg(long)]
    pub unit: Option<u32>,
    /// Only this task's, of an array
    #[arg(long, conflicts_with = "unit")]
    pub task: Option<u32>,
    /// Start each line with its unit or task
    #[arg(long)]
    pub label: bool,
    /// Print JSON Lines
    #[arg(long, conflicts_with = "label")]
    pub json: bool,
}

#[derive(Args)]
pub(crate) struct RerunArgs {
    #[command(flatten)]
    pub selection: Selection,
    /// Only the tasks and units that did not succeed
    #[arg(long)]
    pub failed: bool,
    /// Return when they have ended, with their exit code
    #[arg(long, short)]
    pub wait: bool,
}

#[derive(Args)]
#[command(allow_missing_positional = true)]
pub(crate) struct SignalArgs {
    /// [default: inside a job that one]
    pub job: Option<String>,
    /// Such as TERM, SIGUSR1 or 10
    #[arg(value_parser = signal)]
    pub signal: i32,
    #[command(flatten)]
    pub links: Links,
    /// Only to this unit
    #[arg(long, conflicts_with_all = ["tags", "dependents"])]
    pub unit: Option<u32>,
    /// Only to this process
    #[arg(long, conflicts_with_all = ["tags", "dependents"])]
    pub pid: Option<u32>,
    /// Only to each unit's first process
    #[arg(long, conflicts_with = "pid")]
    pub first: bool,
}

fn signal(text: &str) -> Result<i32, &'static str> {
    xjob_expr::signal(text).ok_or("it is not a signal such as TERM, SIGUSR1 or 10")
}
