//! `xjob show`

use std::io::Write;

use anyhow::Result;
use xjob_api::{Detail, UnitView};
use xjob_schemas::Metric;

use super::{one_job, print_json, service};
use crate::args::ShowArgs;
use crate::summary;
use crate::table::Table;
use crate::text::{self, bytes, duration, maybe};

pub(crate) fn show(args: ShowArgs, out: &mut dyn Write) -> Result<()> {
    let service = service()?;
    let job = one_job(&service, args.job)?;
    if args.json {
        return print_json(out, &service.view(&job, Detail::Whole { threads: false })?);
    }
    let (job, state) = (service.view(&job, Detail::Live { threads: false })?, job);
    let (outcome, units) = (&job.outcome, job.units.as_deref().unwrap_or_default());
    let mut lines = vec![("command", text::command(&job.command))];
    let node = if let [unit] = units { format!(" on {}", unit.node) } else { String::new() };
    lines.extend(
        units
            .first()
            .and_then(|unit| unit.directory.clone())
            .map(|directory| ("directory", directory)),
    );
    lines.push((
        "started",
        format!("{} by {}{node}", text::moment(outcome.started, "%F %T"), job.owner),
    ));
    lines.extend((!job.tags.is_empty()).then(|| ("tags", job.tags.join(", "))));
    if job.expected_units != Some(1) {
        lines.push((
            "units",
            format!(
                "{}{}",
                units.len(),
                job.expected_units.map(|all| format!(" of {all}")).unwrap_or_default()
            ),
        ));
    }
    lines.extend(summary::costs(outcome, units));
    summary::add_pushed(&mut lines, outcome, &state);
    out.write_all(
        summary::render(
            &format!("{}: {}", summary::job_name(&job), summary::state(outcome)),
            &lines,
        )
        .as_bytes(),
    )?;

    if units.len() > 1 {
        writeln!(out)?;
        unit_table(units).write(out)?;
    }
    let sampled_peaks = !units.iter().all(UnitView::reads_endings);
    let mut programs = Table::new(&[">CPU", ">PROCESSES", ">LARGEST", "PROGRAM"]);
    for program in &outcome.programs {
        programs.row([
            duration(Some(program.cpu)),
            program.processes.to_string(),
            bytes(program.peak_memory_bytes)
                + if sampled_peaks && program.peak_memory_bytes.is_some() { "+" } else { "" },
            program.name.clone(),
        ]);
    }
    writeln!(out)?;
    Ok(programs.write(out)?)
}

fn unit_table(units: &[UnitView]) -> Table {
    let mut table =
        Table::new(&[">UNIT", ">RANK", "NODE", "STATE", ">WALL", ">CPU", ">PEAK", ">PROCESSES"]);
    for UnitView { unit, rank, node, outcome, .. } in units {
        let total = |metric| outcome.usage.totals.get(metric);
        table.row([
            unit.to_string(),
            maybe(*rank),
            node.clone(),
            summary::state(outcome),
            duration(Some(outcome.usage.wall())),
            duration(total(Metric::CPU)),
            bytes(total(Metric::PEAK_MEMORY)),
            maybe(total(Metric::PROCESSES)),
        ]);
    }
    table
}
