//! The routes of nodes, and of the rules on them.

use anyhow::{Result, ensure};
use schemars::JsonSchema;
use serde::Serialize;
use xjob_api::Nodes;
use xjob_schemas::DirectoryChange;
use xjob_store::secret;

use super::rules::NewRule;
use crate::http::{Call, Created, Json, NoQuery, refusal};
use crate::notify::NodeRule;

const MOST_RULES: usize = 100;

/// Of their jobs, only those that the caller may read are named.
pub(super) fn list_nodes(call: &Call, _: NoQuery, (): ()) -> Result<Json<Nodes>> {
    let mut nodes = call.hub().trusted.nodes()?;
    if !call.caller().user.admin {
        call.hub().sync()?;
        let is_shown = |&id: &_| {
            call.hub()
                .job(id, |_| true)
                .is_ok_and(|job| job.is_some_and(|job| call.caller().right_to(&job).is_some()))
        };
        nodes.iter_mut().for_each(|node| node.jobs.retain(is_shown));
    }
    Ok(Json(Nodes { nodes }))
}

pub(super) fn drain_node(call: &Call, _: NoQuery, (): ()) -> Result<()> {
    call.hub().trusted.drain_nodes(&[call.part("node").into()], true)
}

pub(super) fn resume_node(call: &Call, _: NoQuery, (): ()) -> Result<()> {
    call.hub().trusted.drain_nodes(&[call.part("node").into()], false)
}

#[derive(Serialize, JsonSchema)]
pub(super) struct NodeRules {
    rules: Vec<RuleOnNodes>,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct RuleOnNodes {
    id: String,
    rule: String,
}

pub(super) fn list_node_rules(call: &Call, _: NoQuery, (): ()) -> Result<Json<NodeRules>> {
    let rules = call.hub().directory().node_rules.clone();
    Ok(Json(NodeRules {
        rules: rules.into_iter().map(|(id, rule)| RuleOnNodes { id, rule }).collect(),
    }))
}

/// The same rule always has the same id.
pub(super) fn add_node_rule(
    call: &Call,
    _: NoQuery,
    Json(NewRule { rule }): Json<NewRule>,
) -> Result<Created<RuleOnNodes>> {
    let rule = rule.parse::<NodeRule>().map_err(|cause| refusal(400, cause))?.to_string();
    let id = secret::hash(rule.as_bytes())[..8].to_owned();
    call.hub().change(|directory| {
        ensure!(directory.node_rules.len() < MOST_RULES, "there can be at most 100 rules on nodes");
        Ok(DirectoryChange::NodeRuleAdded { id: id.clone(), rule: rule.clone() })
    })?;
    Ok(Created(RuleOnNodes { id, rule }))
}

pub(super) fn remove_node_rule(call: &Call, _: NoQuery, (): ()) -> Result<()> {
    call.hub().change(|directory| {
        let id = call.part("rule");
        ensure!(
            directory.node_rules.contains_key(id),
            refusal(404, "no rule on nodes has that id")
        );
        Ok(DirectoryChange::NodeRuleRemoved { id: id.into() })
    })
}
