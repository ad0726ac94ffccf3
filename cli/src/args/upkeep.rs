//! The flags of the commands that keep a log bounded, and copy from it.

use std::ffi::OsString;
use std::path::PathBuf;

use clap::{Args, Subcommand};
use xjob_expr::quantity;
use xjob_schemas::Nanos;

use super::Selection;

/// What can be done with an archive.
const READERS: [&str; 9] =
    ["show", "ps", "status", "events", "logs", "trace", "compare", "metric", "archive"];

#[derive(Subcommand)]
#[command(defer = true)]
pub(crate) enum UpkeepCommands {
    /// Remove old samples, output and files now, or set how much is kept
    Gc(GcArgs),
    /// Write jobs that have ended to one file, for `xjob open`
    Archive {
        #[command(flatten)]
        jobs: Selection,
        /// The file to write, such as job.xjob
        #[arg(long, short, value_name = "FILE")]
        output: PathBuf,
    },
    /// Read an archive or a backup, as in `xjob open job.xjob trace -o job.prv`
    Open {
        file: PathBuf,
        /// The command that is to read it
        #[arg(default_value = "show", value_parser = READERS)]
        command: String,
        /// That command's own
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        arguments: Vec<OsString>,
    },
    /// Write the whole log to one file, with the jobs' environments and files
    Backup {
        /// The file to write
        #[arg(long, short, value_name = "FILE")]
        output: PathBuf,
    },
    /// Put a backup into an empty log
    Restore { file: PathBuf },
}

/// `None` is no limit.
#[derive(Clone, Copy)]
pub(crate) struct Bound<T>(pub Option<T>);

#[derive(Args)]
#[command(
    after_help = "A flag that is left out is as it was last saved. All but --spare take `none`."
)]
pub(crate) struct GcArgs {
    /// Remove the samples, output and files of jobs that ended so long ago [default: 90d]
    #[arg(long, value_name = "DURATION", value_parser = |text: &str| bound(text, age))]
    pub age: Option<Bound<Nanos>>,
    /// Remove those of the oldest jobs until the log is no larger [default: 10GiB]
    #[arg(long, value_parser = |text: &str| bound(text, size))]
    pub size: Option<Bound<u64>>,
    /// Remove all that is left of jobs that ended so long ago [default: none]
    #[arg(long, value_name = "DURATION", value_parser = |text: &str| bound(text, age))]
    pub summary_age: Option<Bound<Nanos>>,
    /// Remove nothing newer than this for the sake of the size [default: 1h]
    #[arg(long, value_name = "DURATION", value_parser = age)]
    pub spare: Option<Nanos>,
    /// Keep these limits from now on, for all who use the log
    #[arg(long)]
    pub save: bool,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
    /// Do nothing if another host has just done it
    #[arg(long, hide = true)]
    pub due: bool,
    /// Leave the shared spools alone, or each compute node would take in every job
    #[arg(long, hide = true)]
    pub own_jobs: bool,
}

fn bound<T>(
    text: &str,
    parse: fn(&str) -> Result<T, &'static str>,
) -> Result<Bound<T>, &'static str> {
    (!text.trim().eq_ignore_ascii_case("none")).then(|| parse(text)).transpose().map(Bound)
}

/// A bare 30 is more likely to mean days than seconds, and what is removed does not come back.
fn age(text: &str) -> Result<Nanos, &'static str> {
    let has_unit = quantity::number(text).is_none_or(|number| number == 0.0);
    let age = quantity::duration(text).filter(|&age| age >= 0 && has_unit);
    age.ok_or("it is not a duration with a unit, such as 12h or 30d")
}

fn size(text: &str) -> Result<u64, &'static str> {
    let size = quantity::size(text).filter(|&size| size > 0.0 && quantity::number(text).is_none());
    size.map(|size| size as u64).ok_or("it is not a size with a unit, such as 500M or 10GiB")
}
