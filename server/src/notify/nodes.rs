//! The administrators' rules on nodes. One acts when it turns true of a node, and again only after it has been false.

use std::collections::HashSet;
use std::str::FromStr;
use std::sync::Arc;

use anyhow::Result;
use xjob_api::NodeView;
use xjob_expr::quantity;
use xjob_schemas::{Body, node_id};
use xjob_store::Record;

use crate::hub::Hub;

const FULL_PERCENT: f64 = 95.0;

#[derive(Debug, PartialEq)]
pub(crate) struct NodeRule {
    /// With none, it is about silence.
    disk_percent: Option<f64>,
    drains: bool,
}

impl FromStr for NodeRule {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let text: String = text.to_lowercase().split_whitespace().collect();
        let (condition, action) = text.split_once("=>").unwrap_or((&text, "notify"));
        let percent = || {
            quantity::number(condition.strip_prefix("disk>")?.strip_suffix('%')?)
                .filter(|percent| (0.0..100.0).contains(percent))
        };
        let disk_percent = match condition {
            "silent" => None,
            "diskfull" => Some(FULL_PERCENT),
            _ => Some(percent().ok_or(
                "a rule on nodes starts with `silent`, `disk full` or such as `disk > 90%`",
            )?),
        };
        let drains = ["notify", "drain"]
            .iter()
            .position(|known| *known == action)
            .ok_or("its action is `notify` or `drain`")?
            == 1;
        Ok(Self { disk_percent, drains })
    }
}

impl std::fmt::Display for NodeRule {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let condition =
            self.disk_percent.map_or("silent".into(), |percent| format!("disk > {percent}%"));
        write!(f, "{condition} => {}", if self.drains { "drain" } else { "notify" })
    }
}

impl NodeRule {
    /// How things are, if it holds. `None` outside if that is not known.
    fn finding(&self, node: &NodeView) -> Option<Option<String>> {
        let Some(limit) = self.disk_percent else {
            return Some(node.given_up.then(|| "it is silent".into()));
        };
        let percent = node.disk_used? * 100.0;
        Some((percent > limit).then(|| format!("a disk is {percent:.0}% full")))
    }
}

pub(super) fn judge(hub: &Arc<Hub>) -> Result<()> {
    let ((_, queue), directory) = (hub.shared()?, hub.directory());
    let nodes = if directory.node_rules.is_empty() { Vec::new() } else { hub.trusted.nodes()? };
    let (before, mut holding) = (queue.alerts()?, HashSet::new());
    for (id, rule) in directory
        .node_rules
        .iter()
        .filter_map(|(id, text)| Some((id, text.parse::<NodeRule>().ok()?)))
    {
        for node in &nodes {
            let (key, finding) = ((id.clone(), node.name.clone()), rule.finding(node));
            if let (Some(Some(detail)), false) = (&finding, before.contains(&key)) {
                let detail =
                    format!("{detail}{}", if rule.drains { ", and it was drained" } else { "" });
                let drain = rule.drains.then_some(Body::NodeDrained { drained: true });
                let bodies = drain.into_iter().chain([Body::NodeAlerted {
                    node: node.name.clone(),
                    rule: rule.to_string(),
                    detail,
                }]);
                let record = |body| Record::from(&xjob_node::lone(node_id(&node.name), 0, body));
                hub.log.append(&bodies.map(record).collect::<Vec<_>>())?;
                queue.set_alert(&key, true)?;
            }
            holding.extend((finding != Some(None)).then_some(key));
        }
    }
    before.difference(&holding).try_for_each(|key| queue.set_alert(key, false))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn rules_on_nodes_read_as_people_type_them() {
        let read = |text: &str| text.parse::<NodeRule>().map(|rule| rule.to_string()).ok();
        assert_eq!(read(" Silent ").unwrap(), "silent => notify");
        assert_eq!(read("disk full=>drain").unwrap(), "disk > 95% => drain");
        assert_eq!(read("disk>80.5 % => notify").unwrap(), "disk > 80.5% => notify");
        assert_eq!(
            ["", "disk > 90", "disk > 100%", "silent => reboot", "load > 3"].map(read),
            [const { None }; 5]
        );
    }
}
