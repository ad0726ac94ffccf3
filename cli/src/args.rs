//! The commands and their flags.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::error::ErrorKind;
use clap::{Args, Parser, Subcommand, ValueEnum};
use jiff::SignedDuration;
use xjob_exporters::Format;
use xjob_schemas::{MILLISECOND, Nanos, SECOND};

const LABEL_BYTES: usize = 255;
const MOST_TAGS: usize = 64;

/// What is my job doing? Runs a job, follows every process in it, and keeps its trace.
#[derive(Parser)]
#[command(
    name = "xjob",
    version,
    after_help = "JOB is an id, the start of one, a name, or `last`.
XJOB_HOME holds local state. XJOB_URL=nats://HOST puts the log on a NATS server."
)]
pub(crate) struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
pub(crate) enum Command {
    /// Run a command, follow every process that it starts, and print what it cost
    Run(RunArgs),
    /// List jobs, or a job's processes or threads
    Ps(PsArgs),
    /// Show how a job stands and what it has used
    Show(ShowArgs),
    /// Print a job's events
    Events(EventsArgs),
    /// Export jobs to Paraver, Arrow or Parquet
    Trace(TraceArgs),
    /// Say what this machine lets xjob see, and how to allow more
    Doctor {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Deliver this host's spools once the log can be reached
    #[command(hide = true)]
    Forward,
}

#[derive(Args)]
pub(crate) struct RunArgs {
    /// Name the job [default: its key, or the program's name]
    #[arg(long, value_parser = label)]
    pub name: Option<String>,
    /// Tag the job; can be repeated
    #[arg(long = "tag", value_name = "TAG", value_parser = label)]
    pub tags: Vec<String>,
    /// Time between samples, from 10ms to 1h
    #[arg(long, value_name = "DURATION", default_value = "1s", value_parser = interval, allow_hyphen_values = true)]
    pub interval: Nanos,
    /// Print no summary
    #[arg(long, short)]
    pub quiet: bool,
    /// What to do about processes that outlive the command
    #[arg(long, value_enum, default_value = "leave")]
    pub leftover: Leftover,
    /// How to follow processes
    #[arg(long, value_enum, default_value = "auto")]
    pub tracker: Tracker,
    /// Keep perf counters for each process and thread, not only for the job
    #[arg(long)]
    pub process_counters: bool,
    /// Create the job of this key, or join it as one more unit
    #[arg(long, value_name = "KEY", value_parser = label)]
    pub job: Option<String>,
    /// How many units that job has [default: from mpirun or srun, else as many as join]
    #[arg(long, value_name = "N", requires = "job", value_parser = clap::value_parser!(u32).range(1..=1_000_000))]
    pub units: Option<u32>,
    /// Write what `show --json` prints to this file at the end
    #[arg(long, value_name = "FILE")]
    pub summary: Option<PathBuf>,
    /// Write the trace to this .prv, .arrow or .parquet file at the end
    #[arg(long, value_name = "FILE")]
    pub trace: Option<PathBuf>,
    /// The program and its arguments
    #[arg(value_name = "COMMAND", required = true, trailing_var_arg = true)]
    pub command: Vec<OsString>,
}

#[derive(Clone, Copy, ValueEnum)]
pub(crate) enum Leftover {
    /// Name them, and return
    Leave,
    /// Return when they have ended
    Wait,
    /// Send TERM, then KILL after 3 s
    Kill,
}

#[derive(Clone, Copy, ValueEnum)]
pub(crate) enum Tracker {
    /// Kernel events where they are allowed, else as `poll`
    Auto,
    /// Exact without perf or root; shuts out debuggers and set-uid programs
    Ptrace,
    /// Only look at each sample; misses short processes
    Poll,
}

#[derive(Args)]
pub(crate) struct PsArgs {
    /// [default: inside a job that one, else all that are running]
    #[arg(conflicts_with = "tags")]
    pub job: Option<String>,
    /// Include jobs and processes that have ended
    #[arg(long, short)]
    pub all: bool,
    /// Only jobs with this tag; can be repeated
    #[arg(long = "tag", value_name = "TAG")]
    pub tags: Vec<String>,
    /// How much to show [default: process for one job, else job]
    #[arg(long, value_enum)]
    pub level: Option<Level>,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub(crate) enum Level {
    Job,
    Process,
    Thread,
    Kernel,
}

#[derive(Args)]
pub(crate) struct ShowArgs {
    /// [default: inside a job that one, else last]
    pub job: Option<String>,
    /// Print JSON, with every process
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub(crate) struct EventsArgs {
    /// [default: inside a job that one, else last]
    pub job: Option<String>,
    /// Go on until the job has ended
    #[arg(long, short)]
    pub follow: bool,
    /// Print JSON Lines
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub(crate) struct TraceArgs {
    /// [default: inside a job that one, else last]
    #[arg(value_name = "JOB")]
    pub jobs: Vec<String>,
    /// The file to write: .prv (with .pcf and .row), .arrow or .parquet
    #[arg(long, short, value_name = "FILE")]
    pub output: PathBuf,
    /// Also every job with this tag; can be repeated, for jobs that have all
    #[arg(long = "tag", value_name = "TAG")]
    pub tags: Vec<String>,
    /// The table of an Arrow or Parquet file [default: samples]
    #[arg(long, value_enum)]
    pub table: Option<Table>,
}

#[derive(Clone, Copy, ValueEnum)]
pub(crate) enum Table {
    Samples,
    Processes,
    Events,
}

impl Cli {
    /// Applies the rules that span several values.
    pub(crate) fn checked(self) -> Result<Command, clap::Error> {
        let problem = match &self.command {
            Command::Run(run) if run.tags.len() > MOST_TAGS => {
                Some(format!("a job can have at most {MOST_TAGS} tags"))
            }
            Command::Run(run) if run.name.as_deref() == Some("last") => {
                Some("a job cannot be named `last`, which means the newest job".into())
            }
            Command::Run(run) if run.summary.is_some() && run.summary == run.trace => {
                Some("--summary and --trace name the same file".into())
            }
            Command::Trace(trace) => match Format::of(&trace.output) {
                Ok(Format::Paraver) if trace.table.is_some() => {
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

/// `90s`, `1h30m`, `0.5 s`, `01:30:00`, or a number of seconds.
fn duration(text: &str) -> Option<Nanos> {
    let text = text.trim().to_lowercase();
    let duration = text
        .parse()
        .map_or_else(|_| text.parse::<SignedDuration>(), SignedDuration::try_from_secs_f64);
    duration.ok()?.as_nanos().try_into().ok()
}

fn interval(text: &str) -> Result<Nanos, &'static str> {
    let interval = duration(text).ok_or("it is not a duration such as 500ms, 2s or 1m30s")?;
    if (10 * MILLISECOND..=3600 * SECOND).contains(&interval) {
        Ok(interval)
    } else {
        Err("it must be from 10ms to 1h")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_read_as_people_type_them() {
        for text in
            ["90s", "90", "1m30s", "1m 30s", "1.5m", "1.5 min", "00:01:30", "90000ms", " 90 S "]
        {
            assert_eq!(duration(text), Some(90 * SECOND), "{text}");
        }
        assert_eq!(duration("0.25"), Some(250 * MILLISECOND));
        for text in ["", "soon", "nan", "inf", "1e30", "5 parsecs"] {
            assert_eq!(duration(text), None, "{text}");
        }
    }
}
