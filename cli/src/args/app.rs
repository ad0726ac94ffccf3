//! The flags of `xjob app`.

use std::path::PathBuf;

use clap::{Args, Subcommand};

#[derive(Subcommand)]
#[command(defer = true)]
pub(crate) enum AppCommands {
    /// Run applications from their templates, and manage those
    #[command(subcommand)]
    App(AppCommand),
}

#[derive(Subcommand)]
pub(crate) enum AppCommand {
    /// List the applications
    List {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Print an application's help, parameters and actions
    Show {
        /// Its name, or a template's file
        app: String,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Add an application, or replace the one of its name
    Import {
        /// Its template; - for standard input
        file: PathBuf,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Print an application's template, as it was imported
    Export {
        name: String,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Remove an application; its jobs go on
    Remove { name: String },
    /// Queue an application's jobs, and print their ids
    Run(AppRunArgs),
    /// Do one of its template's actions to a running job
    Action {
        job: String,
        action: String,
        #[arg(value_name = "NAME=VALUE", value_parser = pair)]
        values: Vec<(String, String)>,
        /// The template's file, if the job was run from one
        #[arg(long, value_name = "FILE")]
        template: Option<PathBuf>,
    },
}

#[derive(Args)]
pub(crate) struct AppRunArgs {
    /// Its name, or a template's file
    pub app: String,
    /// A parameter's value; a file's is its path or URL
    #[arg(value_name = "NAME=VALUE", value_parser = pair)]
    pub values: Vec<(String, String)>,
    /// Run it on this cluster of another batch system, with that one's paths and versions
    #[arg(long, value_name = "NAME")]
    pub cluster: Option<String>,
    /// Add a tag to each job; can be repeated
    #[arg(long = "tag", value_name = "TAG")]
    pub tags: Vec<String>,
    /// Return when they have ended, with their output files and the first failure's code
    #[arg(short, long)]
    pub wait: bool,
    /// With --wait, print no summaries
    #[arg(short, long)]
    pub quiet: bool,
    /// Submit nothing, and show the jobs
    #[arg(long, conflicts_with = "wait")]
    pub dry_run: bool,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

fn pair(text: &str) -> Result<(String, String), &'static str> {
    let (name, value) = text.split_once('=').ok_or("write it as NAME=VALUE")?;
    Ok((name.into(), value.into()))
}
