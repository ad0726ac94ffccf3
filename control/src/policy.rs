//! Runs the administrators' placement policies, and falls back when one fails.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use xjob_aggregator::Scripts;
use xjob_expr::Ad;
use xjob_expr::lua::{Failure, Policy};
use xjob_schemas::{ScriptChange, ScriptKind};

struct Running {
    name: String,
    /// The ids and sources of the versions that have not failed. The last is in use.
    versions: Vec<(u64, Arc<str>)>,
    /// With its version's id. None of it runs before a node is to be scored.
    loaded: Option<(u64, Policy)>,
}

impl Running {
    /// `None` if no version is left.
    fn rank(
        &mut self,
        job: &dyn Ad,
        node: &dyn Ad,
        steps: &mut u64,
    ) -> Option<Result<Option<f64>, Failure>> {
        let (id, source) = self.versions.last()?;
        let loaded = self.loaded.take().filter(|(loaded, _)| loaded == id);
        let policy = loaded.map_or_else(|| Policy::new(source, steps), |(_, policy)| Ok(policy));
        Some(policy.and_then(|policy| self.loaded.insert((*id, policy)).1.rank(node, job, steps)))
    }
}

#[derive(Default)]
pub(crate) struct Policies {
    running: Vec<Running>,
    /// Those that it has met, until the log has them.
    failed: Vec<ScriptChange>,
}

fn is_unrecorded(failure: &ScriptChange, scripts: &Scripts) -> bool {
    let ScriptChange::Failed { id, name, .. } = failure else { return false };
    scripts.by_name.get(name).is_some_and(|script| script.usable().any(|version| version.id == *id))
}

impl Policies {
    /// Before each round. It costs next to nothing if no policy has changed.
    pub(crate) fn follow(&mut self, scripts: &Scripts) {
        self.failed.retain(|failure| is_unrecorded(failure, scripts));
        let has_failed = |version: u64| {
            self.failed
                .iter()
                .any(|failure| matches!(failure, ScriptChange::Failed { id, .. } if *id == version))
        };
        let mut before = std::mem::take(&mut self.running);
        for (name, script) in
            scripts.by_name.iter().filter(|(_, script)| script.kind == ScriptKind::Policy)
        {
            let usable = script.usable().filter(|version| !has_failed(version.id));
            self.running.push(Running {
                name: name.clone(),
                versions: usable.map(|version| (version.id, version.source.clone())).collect(),
                loaded: before
                    .iter_mut()
                    .find(|old| old.name == *name)
                    .and_then(|old| old.loaded.take()),
            });
        }
    }

    /// 0 if there is none. It changes whenever scores may, so that they can be kept until then.
    pub(crate) fn stamp(&self) -> u64 {
        let in_use = self.running.iter().filter_map(|running| running.versions.last());
        in_use.fold(0, |stamp, (id, _)| {
            let mut hasher = DefaultHasher::new();
            (stamp, id).hash(&mut hasher);
            hasher.finish() | 1
        })
    }

    /// Higher is better, and `None` rules the node out. `steps` grows by the work that it took, about one for 20 ns.
    pub(crate) fn score(&mut self, job: &dyn Ad, node: &dyn Ad, steps: &mut u64) -> Option<f64> {
        let mut sum = 0.0;
        for running in &mut self.running {
            while let Some(outcome) = running.rank(job, node, steps) {
                let cause = match outcome {
                    Ok(rank) => {
                        sum += rank?;
                        break;
                    }
                    Err(failure) => failure.to_string(),
                };
                let (name, failed) = (running.name.clone(), running.versions.pop());
                running.loaded = None;
                self.failed.extend(failed.map(|(id, _)| ScriptChange::Failed {
                    id,
                    name,
                    node: None,
                    cause,
                }));
            }
        }
        Some(sum)
    }

    /// Those that it has met and that the log does not have yet, for the round to record.
    pub(crate) fn failures(&self, scripts: &Scripts) -> Vec<ScriptChange> {
        self.failed.iter().filter(|failure| is_unrecorded(failure, scripts)).cloned().collect()
    }
}

#[cfg(test)]
mod tests {
    use xjob_schemas::{Attribute, Attributes};

    use super::*;

    #[test]
    fn an_endless_version_costs_one_limit_and_is_recorded_once() {
        let (mut scripts, mut policies) = (Scripts::default(), Policies::default());
        let bodies = [
            ("a", "return node.n ~= 0 and node.n"),
            ("b", "return 0.5"),
            ("a", "while true do end"),
        ];
        for (id, (name, body)) in (1..).zip(bodies) {
            let (name, source) = (name.into(), format!("function rank(node) {body} end").into());
            scripts.apply(
                &ScriptChange::Loaded {
                    id,
                    name,
                    kind: ScriptKind::Policy,
                    source,
                    by: "ana".into(),
                },
                0,
            );
        }
        assert_eq!(policies.stamp(), 0);
        policies.follow(&scripts);
        let (first, mut endless) = (policies.stamp(), 0);
        for n in 0..100 {
            let (node, mut steps) = (Attributes::from([("N".into(), Attribute::Integer(n))]), 0);
            assert_eq!(
                policies.score(&Attributes::new(), &node, &mut steps),
                (n > 0).then_some(n as f64 + 0.5)
            );
            endless += u32::from(steps > 100_000);
            policies.follow(&scripts);
        }
        let (second, failures) = (policies.stamp(), policies.failures(&scripts));
        assert!(
            endless == 1
                && first != second
                && matches!(failures[..], [ScriptChange::Failed { id: 3, .. }])
        );
        scripts.apply(&failures[0], 0);
        policies.follow(&scripts);
        assert_eq!((policies.stamp(), policies.failures(&scripts)), (second, Vec::new()));
    }
}
