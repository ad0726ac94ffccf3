//! `xjob logs`

use std::collections::BTreeMap;
use std::io::{self, Write};

use anyhow::{Result, ensure};
use xjob_api::Chunk;
use xjob_node::warn;
use xjob_schemas::{Pipe, UnitId};

use super::{one_job, service};
use crate::args::LogsArgs;
use crate::text;

/// A line that has not ended by then is printed as far as it goes.
const LINE_BYTES: usize = 64 << 10;

fn print(out: &mut dyn Write, pipe: Pipe, label: &str, bytes: &[u8]) -> io::Result<()> {
    let lines = bytes.split_inclusive(|&byte| byte == b'\n');
    let labelled: Vec<_> = lines.flat_map(|line| [label.as_bytes(), line]).collect();
    match pipe {
        Pipe::Stdout => out.write_all(&labelled.concat()).and_then(|()| out.flush()),
        Pipe::Stderr => io::stderr().write_all(&labelled.concat()),
    }
}

pub(crate) fn logs(args: LogsArgs, out: &mut dyn Write) -> Result<()> {
    let service = service()?;
    let job = one_job(&service, args.job)?;
    if let Some(plan) = &job.plan {
        let has_task = |task| {
            plan.spec.array.iter().flat_map(|array| &array.0).any(|&(first, last, step)| {
                (first..=last).contains(&task) && (task - first) % step == 0
            })
        };
        ensure!(args.task.is_none_or(has_task), "job {} has no such task", job.id);
        ensure!(
            args.follow || args.unit.is_none_or(|unit| unit < plan.next_unit),
            "job {} has no such unit",
            job.id
        );
    }
    // Units that write at once are kept apart by lines.
    let is_mixed = args.unit.is_none()
        && args.task.is_none()
        && job.plan.as_ref().is_some_and(|plan| plan.ranks() > 1);
    let mut unfinished = BTreeMap::<(UnitId, Pipe), (String, Vec<u8>)>::new();
    service.output(&job, args.unit, args.follow, |chunk| {
        let json = args.json.then(|| chunk.json());
        let Chunk { unit, task, pipe, dropped, bytes, .. } = chunk;
        let name = task.map_or_else(|| format!("unit {unit}"), |task| format!("task {task}"));
        if args.task.is_some_and(|wanted| task != Some(wanted)) {
            return Ok(());
        } else if let Some(json) = json {
            writeln!(out, "{json}")?;
            return Ok(out.flush()?);
        } else if dropped > 0 {
            // The cut is seldom at the end of a line.
            io::stderr().write_all(b"\n")?;
            warn(format_args!(
                "{} of {name}'s output were left out here; see --log-limit",
                text::bytes(Some(dropped as i64))
            ));
        }
        if !is_mixed && !args.label {
            return Ok(print(out, pipe, "", &bytes)?);
        }
        let (_, mut held) = unfinished.remove(&(unit, pipe)).unwrap_or_default();
        held.extend(bytes);
        let whole = held.iter().rposition(|&byte| byte == b'\n').map_or(0, |end| end + 1);
        let rest = held.split_off(if held.len() - whole > LINE_BYTES { held.len() } else { whole });
        let label = if args.label { format!("{name}: ") } else { String::new() };
        print(out, pipe, &label, &held)?;
        unfinished.extend((!rest.is_empty()).then_some(((unit, pipe), (label, rest))));
        Ok(())
    })?;
    for ((_, pipe), (label, rest)) in unfinished {
        print(out, pipe, &label, &[&rest[..], b"\n"].concat())?;
    }
    Ok(())
}
