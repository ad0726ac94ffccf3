//! The commands and their flags.

pub(crate) mod app;
pub(crate) mod attach;
pub(crate) mod batch;
mod cluster;
mod files;
pub(crate) mod gateway;
mod inspect;
mod metric;
mod offer;
pub(crate) mod parallel;
pub(crate) mod param;
mod reserve;
mod run;
pub(crate) mod script;
mod spec;
pub(crate) mod staging;
mod steer;
mod submit;
pub(crate) mod upkeep;
mod users;
mod wants;

use std::path::PathBuf;

use clap::error::ErrorKind;
use clap::{Parser, Subcommand};
use xjob_api::limits::{INTERVAL, LABEL_BYTES};
use xjob_exporters::Format;
use xjob_schemas::Nanos;

pub(crate) use cluster::{
    AgentArgs, ManagerArgs, NodesArgs, NodesCommand, Policy, PolicyArgs, ServerArgs, ServerCommand,
    SiteArgs, UiArgs,
};
pub(crate) use inspect::{CompareArgs, EventsArgs, Level, PsArgs, ShowArgs, Table, TraceArgs};
pub(crate) use metric::{MetricCommand, RuleCommand, Target, WatchArgs};
pub(crate) use reserve::{LimitsArgs, LimitsCommand, ReserveCommand, ResizeArgs, Setting};
pub(crate) use run::{JobArgs, Leftover, MonitorArgs, RunArgs, Tracker};
pub(crate) use spec::words;
pub(crate) use steer::{Links, LogsArgs, RerunArgs, Selection, SignalArgs, StatusArgs, WaitArgs};
pub(crate) use submit::{DemandArgs, SpawnArgs, SubmitArgs, UpdateArgs};
pub(crate) use users::{
    CredentialArgs, CredentialCommand, LoginArgs, NodeRuleCommand, NotifyArgs, NotifyCommand,
    Occasion, ShareArgs, UsageArgs, UserCommand,
};

/// What is my job doing? Runs a job, follows every process in it, and keeps its trace.
#[derive(Parser)]
#[command(
    name = "xjob",
    version,
    after_help = "JOB is an id, the start of one, a name, or `last`.
XJOB_HOME holds local state. XJOB_URL names a NATS server, or with XJOB_TOKEN an `xjob server`."
)]
pub(crate) struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
#[command(defer = true)]
pub(crate) enum Command {
    /// Run a command, follow every process that it starts, and print what it cost
    Run(RunArgs),
    /// Follow a process that is running already, with all that it starts
    Monitor(MonitorArgs),
    /// Queue a command or a job file on this machine or a cluster, and print the job's id
    Submit(Box<SubmitArgs>),
    #[command(flatten)]
    Attach(attach::AttachCommands),
    /// Return when jobs have ended, with their exit code
    Wait(WaitArgs),
    /// Print a job's state
    Status(StatusArgs),
    /// Print what a submitted job has written to stdout and stderr
    Logs(LogsArgs),
    /// End jobs: TERM to every process, and KILL after 10 s
    Cancel(Selection),
    /// Send a signal to every process of a job or a unit, or to one
    Signal(SignalArgs),
    /// Stop jobs' processes, and start no more of them
    Suspend(Selection),
    /// Let suspended jobs go on
    Resume(Selection),
    /// Start no more of waiting jobs
    Hold(Selection),
    /// Let jobs that are held take their turn
    Release(Selection),
    /// Warn a job's units, end them, and start them again on other nodes
    Migrate {
        /// [default: inside a job that one]
        job: Option<String>,
        /// Only this one
        #[arg(long)]
        unit: Option<u32>,
    },
    /// Say what keeps a waiting job from each node
    Why {
        /// [default: inside a job that one, else last]
        job: Option<String>,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Set resources aside, and grow and shrink them
    #[command(subcommand)]
    Reserve(ReserveCommand),
    /// Show each user's limits and recent use, or set limits
    Limits(LimitsArgs),
    /// Queue jobs that have ended again, under the same ids
    Rerun(RerunArgs),
    /// Change a job that is still waiting
    Update(UpdateArgs),
    /// Add units to a running job
    Spawn(SpawnArgs),
    #[command(flatten)]
    Parallel(parallel::ParallelCommands),
    /// List jobs, or a job's processes or threads
    Ps(PsArgs),
    /// Show how a job stands and what it has used
    Show(ShowArgs),
    /// Show a job live, with its process tree and small charts
    Top {
        /// [default: inside a job that one, else all that are running]
        job: Option<String>,
    },
    /// Set, read and buffer a job's metrics
    #[command(subcommand)]
    Metric(MetricCommand),
    /// Add, list and remove the rules of a running job
    #[command(subcommand)]
    Rule(RuleCommand),
    #[command(flatten)]
    Param(param::ParamCommands),
    /// Print each firing of a rule, or of all a job's rules, until the job ends
    Watch(WatchArgs),
    /// Set two jobs side by side, and fail if the second is over budget
    Compare(CompareArgs),
    /// Print a job's events
    Events(EventsArgs),
    /// Export jobs to Paraver, Perfetto, Arrow or Parquet, or write a report in HTML
    Trace(TraceArgs),
    /// Print the address of the dashboard; with no server, serve it until interrupted
    Ui(UiArgs),
    /// Use a server from now on
    Login(LoginArgs),
    /// Forget that server and the credentials for it
    Logout,
    /// Print who the server takes you for
    Whoami {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Let other users read or control a job
    Share(ShareArgs),
    /// Be told of jobs by webhook or e-mail
    Notify(NotifyArgs),
    /// Print what each user's jobs have used
    Usage(UsageArgs),
    /// Make, list and revoke tokens and certificates
    Credential(CredentialArgs),
    /// Administer a server's users
    #[command(subcommand)]
    User(UserCommand),
    /// Start a cluster: the HTTP API and dashboard, a manager, and a nats-server unless XJOB_URL names one
    Server(ServerArgs),
    /// Decide what runs where; any number can run
    Manager(ManagerArgs),
    /// Offer this machine as a node
    Agent(AgentArgs),
    /// List the nodes, or drain some
    Nodes(NodesArgs),
    #[command(flatten)]
    Script(script::ScriptCommands),
    #[command(flatten)]
    App(app::AppCommands),
    #[command(flatten)]
    Batch(batch::BatchCommands),
    #[command(flatten)]
    Gateway(gateway::GatewayCommands),
    #[command(flatten)]
    Staging(staging::StagingCommands),
    #[command(flatten)]
    Upkeep(upkeep::UpkeepCommands),
    /// Say what this machine lets xjob see, and how to allow more
    Doctor {
        /// Instead, save what can be read of a damaged log or spool, and say what is lost
        #[arg(long)]
        repair: bool,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Print the script that completes xjob's commands in a shell
    Completions { shell: clap_complete::Shell },
    /// Write a manual page for each command
    #[command(hide = true)]
    ManPages { folder: PathBuf },
    /// Deliver this host's spools once the log can be reached
    #[command(hide = true)]
    Forward,
    /// Run the units that this node's agent hands over
    #[command(hide = true)]
    Supervise { node: String, id: u64 },
}

impl Cli {
    /// Applies the rules that span several values.
    pub(crate) fn checked(self) -> Result<Command, clap::Error> {
        let problem = match &self.command {
            Command::Monitor(MonitorArgs { common, .. })
                if !common.patterns.is_empty() && common.match_file.is_none() =>
            {
                Some("the output of a running process cannot be read: give --match-file".into())
            }
            Command::Run(RunArgs { common, .. }) | Command::Monitor(MonitorArgs { common, .. }) => {
                common.problem()
            }
            Command::Submit(submit) => submit.problem(),
            Command::Update(update) => update.problem(),
            Command::Watch(watch) => watch.job_and_rule().err(),
            Command::Trace(trace) => match Format::of(&trace.output) {
                Ok(Format::Paraver | Format::Perfetto | Format::Html) if trace.table.is_some() => {
                    Some("--table is for .arrow and .parquet files".into())
                }
                format => format.err().map(|error| error.to_string()),
            },
            _ => None,
        };
        problem.map_or(Ok(self.command), |problem| {
            Err(clap::Error::raw(ErrorKind::ValueValidation, problem))
        })
    }
}

/// clap's message without its usage and its pointer to `--help`.
pub(crate) fn one_line(error: &clap::Error) -> String {
    let text = error.to_string();
    let wanted = |part: &&str| {
        !["Usage:", "For more", "tip: to pass"]
            .iter()
            .any(|start| part.trim_start().starts_with(start))
    };
    let parts = text.trim_start_matches("error: ").split("\n\n").filter(wanted);
    parts
        .map(|part| part.split_whitespace().collect::<Vec<_>>().join(" "))
        .collect::<Vec<_>>()
        .join("; ")
}

fn label(text: &str) -> Result<String, String> {
    if (1..=LABEL_BYTES).contains(&text.len()) {
        Ok(text.into())
    } else {
        Err(format!("it must have 1 to {LABEL_BYTES} bytes"))
    }
}

fn interval(text: &str) -> Result<Nanos, &'static str> {
    let interval = xjob_expr::quantity::duration(text)
        .ok_or("it is not a duration such as 500ms, 2s or 1m30s")?;
    if INTERVAL.contains(&interval) { Ok(interval) } else { Err("it must be from 10ms to 1h") }
}
