//! `xjob watch`

use std::io::Write;
use std::ops::ControlFlow::{Break, Continue};

use anyhow::{Result, anyhow, ensure};
use xjob_api::{Notice, Start};
use xjob_schemas::{Firing, MetricType};

use super::{one_job, service};
use crate::args::WatchArgs;
use crate::text::{self, safe};

pub(crate) fn watch(args: WatchArgs, out: &mut dyn Write) -> Result<()> {
    let (service, (job, rule)) =
        (service()?, args.job_and_rule().map_err(|problem| anyhow!(problem))?);
    let (job, mut fired) = (one_job(&service, job)?, false);
    let start = args.after.unwrap_or(if args.new { Start::Now } else { Start::BEGINNING });
    service.watch(
        &job,
        rule.as_ref().map(|(rule, text)| (rule, text.as_str())),
        start,
        |notice| {
            let Notice { unit, time, ref firing, resume, .. } = notice;
            if args.json {
                writeln!(out, "{}", notice.json())?;
            } else {
                writeln!(
                    out,
                    "{}  unit {unit}  {}  [position {resume}]",
                    text::moment(time, "%F %T%.3f"),
                    safe(&describe(firing))
                )?;
            }
            out.flush()?;
            fired = true;
            Ok(if args.once { Break(()) } else { Continue(()) })
        },
    )?;
    ensure!(fired || !args.once, "job {} ended without a firing", job.id);
    Ok(())
}

pub(super) fn describe(Firing { rule, value, pid, .. }: &Firing) -> String {
    let value = value.number().map_or_else(|| text::value(MetricType::Text, value), text::number);
    format!("{rule}  (at {value}{})", pid.map(|pid| format!(", pid {pid}")).unwrap_or_default())
}
