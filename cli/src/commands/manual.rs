//! `xjob completions`, and the manual pages that packages carry.

use std::io::Write;
use std::path::Path;

use anyhow::{Context, Result};
use clap::CommandFactory;
use clap_complete::{Generator, Shell};

use crate::args::Cli;

/// With the flags of every command, which are otherwise left out until it is named.
fn whole() -> clap::Command {
    let mut command = Cli::command().disable_help_subcommand(true).bin_name("xjob");
    command.build();
    command
}

pub(crate) fn completions(shell: Shell, out: &mut dyn Write) -> Result<()> {
    Ok(shell.try_generate(&whole(), out)?)
}

pub(crate) fn man_pages(folder: &Path) -> Result<()> {
    clap_mangen::generate_to(whole(), folder)
        .with_context(|| format!("cannot write in {}", folder.display()))
}
