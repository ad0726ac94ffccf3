//! `xjob hosts`, `xjob barrier`, `xjob rsh`, and the hidden commands that start ranks

use std::io::{self, Write};

use anyhow::{Context, Result};
use xjob_api::parallel::{self, Arrival, Host};
use xjob_schemas::Pipe;

use super::{one_job, print_json, service};
use crate::args::parallel::{BarrierArgs, ParallelCommands, RshArgs};
use crate::table::Table;
use crate::text::{maybe, safe};

/// Returns the exit code.
pub(crate) fn run(command: ParallelCommands, out: &mut dyn Write) -> Result<i32> {
    match command {
        ParallelCommands::Hosts { job, json } => hosts(job, json, out).map(|()| 0),
        ParallelCommands::Barrier(args) => barrier(args, out).map(|()| 0),
        ParallelCommands::Rsh(args) => rsh(args, out),
        ParallelCommands::Parallel { launcher, command } => {
            Ok(parallel::launch(&serde_json::from_str(&launcher)?, &command))
        }
        ParallelCommands::ParallelDaemon { node, script } => {
            let words = shlex::split(&script.join(" ")).context("a quote is not closed")?;
            parallel::ask_for_daemon(&service()?, &node, words).map(|()| 0)
        }
        ParallelCommands::ParallelRank => parallel::stand_in(),
    }
}

fn hosts(job: Option<String>, json: bool, out: &mut dyn Write) -> Result<()> {
    let service = service()?;
    let hosts = service.hosts(&one_job(&service, job)?)?;
    if json {
        return print_json(out, &hosts);
    }
    let mut table = Table::new(&[">RANK", ">UNIT", "NODE", "HOST", "SITE"]);
    for Host { rank, unit, node, host, site } in hosts {
        table.row([rank.to_string(), unit.to_string(), node, maybe(host), maybe(site)]);
    }
    Ok(table.write(out)?)
}

fn barrier(args: BarrierArgs, out: &mut dyn Write) -> Result<()> {
    let arrivals = service()?.barrier(&args.name, args.value, args.timeout)?;
    if args.json {
        return print_json(out, &arrivals);
    }
    for Arrival { rank, node, site, value } in arrivals {
        let cells = [node, maybe(site), value.unwrap_or_default()].map(|cell| safe(&cell));
        writeln!(out, "{rank}\t{}", cells.join("\t"))?;
    }
    Ok(())
}

fn rsh(RshArgs { words, .. }: RshArgs, out: &mut dyn Write) -> Result<i32> {
    let script = words[1..].join(" ".as_ref());
    service()?.rsh(&words[0].to_string_lossy(), script.into(), |pipe, bytes| match pipe {
        Pipe::Stdout => out.write_all(bytes).and_then(|()| out.flush()),
        Pipe::Stderr => io::stderr().write_all(bytes),
    })
}
