//! `xjob why`

use std::io::Write;

use anyhow::Result;

use super::{one_job, print_json, service};
use crate::table::Table;
use crate::text::{self, safe};

const NODES_SHOWN: usize = 8;

pub(crate) fn why(job: Option<String>, json: bool, out: &mut dyn Write) -> Result<()> {
    let service = service()?;
    let why = service.why(&one_job(&service, job)?)?;
    if json {
        return print_json(out, &why);
    }
    let reason = why.detail.or(why.reason.map(text::word)).map(|detail| format!(": {detail}"));
    let detail = reason.unwrap_or_default().replace("; see `xjob why`", "");
    writeln!(out, "{}", safe(&format!("job {} is {}{detail}", why.id, text::word(why.state))))?;
    if let Some(start) = why.expected_start {
        writeln!(
            out,
            "it is first in line, and by the time limits of others starts at about {}",
            text::local_time(&start)
        )?;
    }
    let is_alone = why.parts.len() == 1;
    for (number, part) in why.parts.into_iter().enumerate() {
        writeln!(out)?;
        if !is_alone {
            writeln!(out, "part {} needs {}", number + 1, safe(&part.needs))?;
        }
        let mut table = Table::new(&["RULED OUT BY", ">COUNT", "NODES"]);
        let causes = part.ruled_out.into_iter().map(|out| match out.clause {
            Some(clause) => (
                format!(
                    "{} is {}",
                    clause.split_whitespace().collect::<Vec<_>>().join(" "),
                    out.cause
                ),
                out.nodes,
            ),
            None => (out.cause, out.nodes),
        });
        for (cause, set) in causes
            .chain([("nothing".into(), part.open)].into_iter().filter(|(_, set)| set.count > 0))
        {
            table.row([
                cause,
                set.count.to_string(),
                text::some_of(set.nodes.iter(), set.count, NODES_SHOWN),
            ]);
        }
        table.write(out)?;
    }
    Ok(())
}
