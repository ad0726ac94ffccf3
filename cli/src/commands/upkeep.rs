//! `xjob gc`, `archive`, `open`, `backup` and `restore`

use std::ffi::OsString;
use std::io::Write;
use std::os::unix::process::CommandExt;
use std::time::Duration;

use anyhow::{Context, Result};
use serde_json::json;
use xjob_api::{Service, Swept};
use xjob_node::local::{SWEEP_PERIOD, put_off_sweep};
use xjob_schemas::{DAY, Nanos, Retention, seconds};
use xjob_store::Location;

use super::{print_json, select, service};
use crate::args::upkeep::{GcArgs, UpkeepCommands};
use crate::text::{bytes, count, duration};

const SHORTEST_PERIOD: Duration = Duration::from_secs(10);

pub(crate) fn run(command: UpkeepCommands, out: &mut dyn Write) -> Result<()> {
    // With no sweep beside it.
    let alone = || Service::open(Location::from_env()?);
    match command {
        UpkeepCommands::Gc(args) => gc(&args, out),
        UpkeepCommands::Archive { jobs, output } => {
            let service = service()?;
            service.archive(&select(&service, &jobs)?, &output)
        }
        UpkeepCommands::Open { file, command, arguments } => {
            let url = OsString::from_iter(["file:".as_ref(), file.as_os_str()]);
            let mut reader = std::process::Command::new("/proc/self/exe");
            reader.arg0("xjob").arg(command).args(arguments).env("XJOB_URL", url);
            Err(reader.env_remove("XJOB_JOB").exec()).context("cannot start itself")
        }
        UpkeepCommands::Backup { output } => alone()?.back_up(&output),
        UpkeepCommands::Restore { file } => alone()?.restore(&file),
    }
}

fn gc(args: &GcArgs, out: &mut dyn Write) -> Result<()> {
    let location = Location::from_env()?;
    let location = if args.own_jobs { location.for_one_job() } else { location };
    let service = Service::open(location.clone())?;
    let saved = service.retention()?;
    let policy = Retention {
        age: args.age.map_or(saved.age, |it| it.0),
        summary_age: args.summary_age.map_or(saved.summary_age, |it| it.0),
        bytes: args.size.map_or(saved.bytes, |it| it.0),
        spare: args.spare.unwrap_or(saved.spare),
    };
    if args.save {
        service.save_retention(policy)?;
    }
    let spare = if args.save { policy.spare } else { saved.spare };
    let period = Duration::from_nanos(spare as u64).clamp(SHORTEST_PERIOD, SWEEP_PERIOD);
    let _ = put_off_sweep(&location, period);
    let is_recent = |last| xjob_node::now() - last < period.as_nanos() as Nanos / 2;
    if args.due && service.last_sweep()?.is_some_and(is_recent) {
        return Ok(());
    }
    let swept = service.sweep(policy)?;
    if !args.json {
        return describe(&swept, policy, out);
    }
    let mut all = json!(swept);
    all["limits"] = json!({
        "age_s": policy.age.map(seconds),
        "summary_age_s": policy.summary_age.map(seconds),
        "size_bytes": policy.bytes,
        "spare_s": seconds(policy.spare),
    });
    print_json(out, &all)
}

fn describe(swept: &Swept, policy: Retention, out: &mut dyn Write) -> Result<()> {
    let size = |size: u64| bytes(Some(size as i64));
    let span = |time: Nanos| match time {
        DAY.. if time % DAY == 0 => count(time / DAY, "day", "days"),
        _ => duration(Some(time)),
    };
    let age =
        |age: Option<Nanos>| age.map_or("at any age".into(), |age| format!("for {}", span(age)));
    let most = policy.bytes.map_or("any size".into(), |most| format!("at most {}", size(most)));
    writeln!(
        out,
        "Keeping samples, output and files {} and summaries {}, in {most}.",
        age(policy.age),
        age(policy.summary_age)
    )?;
    for (jobs, what) in [
        (swept.trimmed_jobs, "the samples, output and files of"),
        (swept.thinned_jobs, "the older samples of"),
        (swept.forgotten_jobs, "all of"),
    ] {
        if jobs > 0 {
            writeln!(out, "Removed {what} {}.", count(jobs as i64, "job", "jobs"))?;
        }
    }
    writeln!(
        out,
        "The log had {}, and has {}.",
        size(swept.before_bytes),
        size(swept.after_bytes)
    )?;
    if policy.bytes.is_some_and(|most| swept.after_bytes > most) {
        writeln!(out, "The rest is newer than {}, or still needed.", span(policy.spare))?;
    }
    Ok(())
}
