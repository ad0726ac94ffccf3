//! `xjob compare`

use std::io::Write;
use std::path::Path;

use anyhow::{Result, ensure};
use xjob_api::{Comparison, Detail, Side};

use super::{one_job, print_json, service};
use crate::args::CompareArgs;
use crate::table::Table;
use crate::text::{self, maybe, safe};

/// The built-in figures that the table has even without a budget.
const MAIN: [&str; 7] =
    ["wall_s", "cpu_s", "peak_memory_bytes", "read_bytes", "written_bytes", "processes", "threads"];

pub(crate) fn compare(args: CompareArgs, out: &mut dyn Write) -> Result<()> {
    let comparison = Comparison::new(side(args.first)?, side(args.second)?, &args.budgets)?;
    if args.json {
        print_json(out, &comparison)?;
    } else {
        for (label, Side { id, name, state, .. }) in
            [("first: ", &comparison.first), ("second:", &comparison.second)]
        {
            writeln!(out, "{}", safe(&format!("{label} job {id} ({name}): {state}")))?;
        }
        let mut table = Table::new(&[
            "FIGURE",
            ">FIRST",
            ">SECOND",
            ">CHANGE",
            if args.budgets.is_empty() { "" } else { "BUDGET" },
        ]);
        let is_minor = |name: &str| {
            name == "cores"
                || (xjob_api::built_in_names().any(|built_in| built_in == name)
                    && !MAIN.contains(&name))
        };
        for figure in comparison
            .figures
            .iter()
            .filter(|figure| !figure.budgets.is_empty() || !is_minor(&figure.name))
        {
            let shown = |value: Option<f64>| {
                if figure.name.ends_with("_bytes") {
                    text::bytes(value.map(|size| size as i64))
                } else {
                    maybe(value.map(text::number))
                }
            };
            let verdict =
                figure.budgets.join(", ") + if figure.over_budget { ": over" } else { "" };
            table.row([
                figure.name.clone(),
                shown(figure.first),
                shown(figure.second),
                maybe(figure.change_percent.map(|change| format!("{change:+.1}%"))),
                verdict,
            ]);
        }
        table.write(out)?;
    }
    let over: Vec<_> = comparison
        .figures
        .iter()
        .filter(|figure| figure.over_budget)
        .map(|figure| figure.name.as_str())
        .collect();
    ensure!(over.is_empty(), "over budget: {}", over.join(", "));
    ensure!(comparison.ok, "the second job failed, so its figures meet no budget");
    Ok(())
}

/// A word is a file if it looks like one's path. A job is often named after a program that is there too.
fn side(word: String) -> Result<Side> {
    let path = Path::new(&word);
    if word.ends_with(".json") || (word.contains('/') && path.exists()) {
        return Side::of_file(path);
    }
    let of_job = service().and_then(|service| {
        Side::of_job(
            &service
                .view(&one_job(&service, Some(word.clone()))?, Detail::Live { threads: false })?,
        )
    });
    if of_job.is_err() && path.is_file() { Side::of_file(path) } else { of_job }
}
