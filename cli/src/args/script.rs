//! The flags of `xjob script` and `xjob console`.

use std::path::PathBuf;

use clap::{Args, Subcommand, ValueEnum};
use xjob_schemas::{Nanos, ScriptKind};

#[derive(Subcommand)]
#[command(defer = true)]
pub(crate) enum ScriptCommands {
    /// Load, list and remove sensors, derived metrics and placement policies in Lua
    #[command(subcommand)]
    Script(ScriptCommand),
    /// Open a Lua prompt on the live cluster
    Console(ConsoleArgs),
}

#[derive(Subcommand)]
pub(crate) enum ScriptCommand {
    /// Put a script, or a new version of one, into use
    Load {
        kind: Kind,
        /// - for standard input
        file: PathBuf,
        /// [default: the file's name, without .lua]
        #[arg(long, value_parser = name, required_if_eq("file", "-"))]
        name: Option<String>,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// List the scripts' versions, and why any has failed
    List {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Print a script's source
    Show {
        #[arg(value_parser = name)]
        name: String,
        /// [default: the one in use]
        #[arg(long, value_name = "N")]
        version: Option<u32>,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Remove a script, with all its versions
    Remove {
        #[arg(value_parser = name)]
        name: String,
    },
}

#[derive(Clone, Copy, ValueEnum)]
pub(crate) enum Kind {
    /// Runs on every node, and gives it attributes
    Sensor,
    /// Makes an attribute of another's values over a window of time
    Metric,
    /// Ranks the nodes for each job
    Policy,
}

impl From<Kind> for ScriptKind {
    fn from(kind: Kind) -> Self {
        match kind {
            Kind::Sensor => Self::Sensor,
            Kind::Metric => Self::Metric,
            Kind::Policy => Self::Policy,
        }
    }
}

#[derive(Args)]
pub(crate) struct ConsoleArgs {
    /// Run this file, and exit
    pub file: Option<PathBuf>,
    /// Run this code, and exit; can be repeated
    #[arg(short, long, value_name = "CODE", conflicts_with = "file", allow_hyphen_values = true)]
    pub execute: Vec<String>,
    /// The CPU time that one entry may take
    #[arg(long, value_name = "DURATION", default_value = "10s", value_parser = limit)]
    pub limit: Nanos,
    /// Print each result as a line of JSON
    #[arg(long)]
    pub json: bool,
}

/// As it is stored: attributes go by it, which have no case and no dash.
pub(crate) fn name(text: &str) -> Result<String, std::convert::Infallible> {
    Ok(text.to_ascii_lowercase().replace('-', "_"))
}

fn limit(text: &str) -> Result<Nanos, &'static str> {
    xjob_expr::quantity::duration(text)
        .filter(|&time| time > 0)
        .ok_or("it must be a duration such as 10s")
}
