//! `xjob doctor`

use std::io::Write;

use anyhow::Result;
use xjob_api::{Loss, Repaired};
use xjob_schemas::Tracking;
use xjob_store::Location;

use super::print_json;
use crate::text::{bytes, count, safe};

/// False if jobs cannot be recorded.
pub(crate) fn doctor(json: bool, out: &mut dyn Write) -> Result<bool> {
    let diagnosis = xjob_api::diagnose(&Location::from_env()?);
    if json {
        return print_json(out, &diagnosis).map(|()| diagnosis.ok);
    }
    match diagnosis.tracking {
        Tracking::Exact => writeln!(out, "tracking: exact. Kernel events report every process.\n")?,
        Tracking::Sampled => writeln!(
            out,
            "tracking: sampled. Processes that live between two samples are missed.\n"
        )?,
    }
    for check in &diagnosis.checks {
        writeln!(
            out,
            "{:<3} {}: {}",
            if check.ok { "ok" } else { "no" },
            check.name,
            safe(&check.detail)
        )?;
        check.advice.iter().try_for_each(|advice| writeln!(out, "      {advice}"))?;
    }
    let memory =
        diagnosis.memory_limit_bytes.map(|limit| format!("{} of memory", bytes(Some(limit))));
    let limits: Vec<_> = memory
        .into_iter()
        .chain(diagnosis.cpu_limit_cores.map(|cores| format!("{cores:.2} cores")))
        .collect();
    if !limits.is_empty() {
        writeln!(out, "\nThe enclosing cgroup allows {}.", limits.join(" and "))?;
    }
    Ok(diagnosis.ok)
}

pub(crate) fn repair(json: bool, out: &mut dyn Write) -> Result<()> {
    let repairs = xjob_api::repair(&Location::from_env()?)?;
    if json {
        return print_json(out, &repairs);
    }
    let messages = |number: u64| count(number as i64, "message", "messages");
    let mut lines = Vec::new();
    for index in &repairs.removed {
        lines.push(format!("{}: removed; it is made anew from the log", index.display()));
    }
    for blob in &repairs.lost_blobs {
        let loss = "a job that had it cannot be run or fetched";
        lines.push(format!("{}: damaged, and removed; {loss}", blob.display()));
    }
    for Repaired { path, copy, saved_messages } in &repairs.files {
        lines.push(format!("{}: saved {}", path.display(), messages(*saved_messages)));
        lines.push(format!("  the damaged file is kept as {}", copy.display()));
    }
    for Loss { id, name, gone, lost_messages } in &repairs.jobs {
        let name = name.as_ref().map(|name| format!(" ({name})")).unwrap_or_default();
        let loss = if *gone {
            "is lost".into()
        } else {
            format!("lacks at least {}", messages(*lost_messages))
        };
        lines.push(format!("job {id}{name} {loss}"));
    }
    for id in &repairs.held {
        lines.push(format!("job {id} reads as unfinished and may have run, so it is held: use `xjob release` or `xjob cancel`"));
    }
    if lines.is_empty() {
        lines.push("nothing is damaged".into());
    } else if !repairs.files.is_empty() && repairs.jobs.is_empty() {
        lines.push("no job that is known lacks anything".into());
    }
    Ok(lines.iter().try_for_each(|line| writeln!(out, "{}", safe(line)))?)
}
