//! The flags that say which files a job has, and which batch system runs it.

use clap::{Args, ValueEnum};
use xjob_languages::Transfer;
use xjob_schemas::Nanos;

use super::submit::time_limit;

#[derive(Args)]
pub(crate) struct FilesArgs {
    /// Run it in this folder of its node [default: this one, or a scratch folder if files are staged]
    #[arg(long, value_name = "FOLDER")]
    pub directory: Option<String>,
    /// Run it in a new folder, which is removed afterwards
    #[arg(long, conflicts_with = "directory")]
    pub scratch: bool,
    /// Copy a file, folder, glob or URL to its folder first; can be repeated
    #[arg(long, value_name = "FROM[=>TO]", value_parser = transfer)]
    pub stage_in: Vec<Transfer>,
    /// Bring a file, folder or glob back, or put it at a URL; can be repeated
    #[arg(long, value_name = "FROM[=>TO]", value_parser = transfer)]
    pub stage_out: Vec<Transfer>,
    /// Give it this file of its folder as stdin
    #[arg(long, value_name = "FILE")]
    pub stdin: Option<String>,
    /// Write its stdout to this file, such as 'out-{task}.txt'
    #[arg(long, value_name = "FILE")]
    pub stdout: Option<String>,
    /// The same for stderr
    #[arg(long, value_name = "FILE")]
    pub stderr: Option<String>,
}

#[derive(Args)]
pub(crate) struct DrivenArgs {
    /// Run it on this cluster of another batch system, or on `any`; can be repeated
    #[arg(long = "cluster", value_name = "NAME", value_delimiter = ',')]
    pub clusters: Vec<String>,
    /// That system's queue or partition
    #[arg(long, value_name = "NAME")]
    pub queue: Option<String>,
    /// The account or project that it charges
    #[arg(long, value_name = "NAME")]
    pub account: Option<String>,
    /// Pass this to its submission command, such as --batch-flag=--qos=high; can be repeated
    #[arg(long = "batch-flag", value_name = "FLAG", allow_hyphen_values = true)]
    pub batch_flags: Vec<String>,
    /// Give it a batch job of its own, even if it would fit in a pilot
    #[arg(long)]
    pub own_batch_job: bool,
    /// If it has not started by then, an event says so, and an interactive job moves elsewhere
    #[arg(long, value_name = "DURATION", value_parser = time_limit)]
    pub expected_wait: Option<Nanos>,
}

#[derive(Clone, Copy, ValueEnum)]
pub(crate) enum Language {
    Toml,
    Jsdl,
    Rsl,
    Jdl,
    Slurm,
    Pbs,
}

#[derive(Clone, Copy, ValueEnum)]
pub(crate) enum Written {
    Toml,
    Jsdl,
}

impl From<Language> for xjob_languages::Language {
    fn from(language: Language) -> Self {
        match language {
            Language::Toml => Self::Toml,
            Language::Jsdl => Self::Jsdl,
            Language::Rsl => Self::Rsl,
            Language::Jdl => Self::Jdl,
            Language::Slurm => Self::Slurm,
            Language::Pbs => Self::Pbs,
        }
    }
}

impl From<Written> for xjob_languages::Language {
    fn from(language: Written) -> Self {
        if matches!(language, Written::Toml) { Self::Toml } else { Self::Jsdl }
    }
}

fn transfer(text: &str) -> Result<Transfer, &'static str> {
    let (from, to) = text.split_once("=>").map_or((text, None), |(from, to)| (from, Some(to)));
    let (from, to) = if to.is_some() { (from.trim(), to.map(str::trim)) } else { (from, to) };
    if from.is_empty() || to == Some("") {
        return Err("a path is empty; quote the =>, or the shell takes it for a redirection");
    }
    Ok(Transfer { from: from.into(), to: to.map(String::from), if_exists: None })
}
