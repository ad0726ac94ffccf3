//! `xjob rule`

use std::io::Write;

use anyhow::Result;
use serde_json::json;
use xjob_expr::Rule;
use xjob_schemas::Request;

use super::{ask, one_job, print_json, service};
use crate::args::{RuleCommand, Target};
use crate::table::Table;

pub(crate) fn rule(command: RuleCommand, out: &mut dyn Write) -> Result<()> {
    match command {
        RuleCommand::Add { job, rule: text, unit, json } => {
            let rule: Rule = text.parse()?;
            ask(Target { job, unit }, &Request::AddRule { text })?;
            if json {
                print_json(out, &json!({"rule_id": rule.id, "rule": rule.text}))
            } else {
                Ok(writeln!(out, "{}", rule.id)?)
            }
        }
        RuleCommand::Remove { job, rule, unit } => ask(
            Target { job, unit },
            &Request::RemoveRule { rule: rule.parse().map_or(rule, |rule: Rule| rule.id) },
        )
        .map(drop),
        RuleCommand::List { job, json } => {
            let job = one_job(&service()?, job)?;
            let rules = job.rules().into_iter().filter(|(_, rule)| !rule.removed);
            if json {
                return print_json(out, &rules.map(|(id, rule)| json!({"rule_id": id, "rule": rule.text, "firings": rule.firings})).collect::<Vec<_>>());
            }
            let mut table = Table::new(&["ID", ">FIRINGS", "RULE"]);
            rules
                .for_each(|(id, rule)| table.row([id.into(), rule.firings.to_string(), rule.text]));
            Ok(table.write(out)?)
        }
    }
}
