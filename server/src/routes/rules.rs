//! The routes of a job's rules.

use anyhow::{Result, ensure};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use xjob_expr::Rule;
use xjob_schemas::Request;

use super::metrics::InUnit;
use crate::admit::right_for;
use crate::http::{Call, Created, Json, NoQuery, refusal};

#[derive(Serialize, JsonSchema)]
pub(super) struct Rules {
    rules: Vec<JobRule>,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct JobRule {
    rule_id: String,
    rule: String,
    firings: u64,
}

pub(super) fn list_rules(call: &Call, _: NoQuery, (): ()) -> Result<Json<Rules>> {
    let rules = call.job().rules().into_iter().filter(|(_, rule)| !rule.removed);
    Ok(Json(Rules {
        rules: rules
            .map(|(id, rule)| JobRule {
                rule_id: id.into(),
                rule: rule.text,
                firings: rule.firings,
            })
            .collect(),
    }))
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct NewRule {
    pub rule: String,
}

fn ask(call: &Call, InUnit { unit }: InUnit, request: Request) -> Result<()> {
    call.require(right_for(call.job(), &request))?;
    call.service.ask(call.job(), unit, &request).map(drop)
}

pub(super) fn add_rule(
    call: &Call,
    place: InUnit,
    Json(NewRule { rule: text }): Json<NewRule>,
) -> Result<Created<JobRule>> {
    let rule: Rule = text.parse().map_err(|error| refusal(400, error))?;
    ask(call, place, Request::AddRule { text })?;
    let firings = call.job().rules().get(rule.id.as_str()).map_or(0, |known| known.firings);
    Ok(Created(JobRule { rule_id: rule.id, rule: rule.text, firings }))
}

pub(super) fn remove_rule(call: &Call, place: InUnit, (): ()) -> Result<()> {
    let id = call.part("rule");
    ensure!(
        call.job().rules().get(id).is_some_and(|rule| !rule.removed),
        refusal(404, "the job has no rule with that id")
    );
    ask(call, place, Request::RemoveRule { rule: id.into() })
}
