//! `xjob doctor`

use std::io::Write;

use anyhow::Result;
use xjob_schemas::Tracking;
use xjob_store::Location;

use super::print_json;
use crate::text::{bytes, safe};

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
