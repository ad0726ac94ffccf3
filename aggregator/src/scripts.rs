//! Folds the versions of administrators' scripts.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use xjob_schemas::{Nanos, SUPPLIED, ScriptChange, ScriptKind};

const MOST_SCRIPTS: usize = 32;
const MOST_VERSIONS: usize = 5;
const NAME_BYTES: usize = 64;
/// A repeat comes from a writer's retry, so not many changes can lie between.
const IDS_KEPT: usize = 1024;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ScriptFailure {
    /// `None` for a manager.
    pub node: Option<String>,
    pub cause: String,
    pub time: Nanos,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ScriptVersion {
    /// Of the change that loaded it.
    pub id: u64,
    pub number: u32,
    pub source: Arc<str>,
    pub by: String,
    pub loaded: Nanos,
    pub failure: Option<ScriptFailure>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Script {
    pub kind: ScriptKind,
    /// Those that are kept, the oldest first.
    pub versions: Vec<ScriptVersion>,
}

impl Script {
    /// Those that have not failed, the oldest first. The last is in use.
    pub fn usable(&self) -> impl DoubleEndedIterator<Item = &ScriptVersion> {
        self.versions.iter().filter(|version| version.failure.is_none())
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Scripts {
    pub by_name: BTreeMap<String, Script>,
    /// Of the latest loads and removals.
    ids: VecDeque<u64>,
}

impl Scripts {
    /// Why a load would come to nothing.
    pub fn refusal(&self, name: &str, kind: ScriptKind) -> Option<String> {
        let is_name = name.len() <= NAME_BYTES
            && name.starts_with(|c: char| c.is_ascii_lowercase())
            && name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_'));
        match self.by_name.get(name) {
            _ if kind != ScriptKind::Policy
                && SUPPLIED.iter().any(|own| own.eq_ignore_ascii_case(name)) =>
            {
                Some(format!("the attribute {name} is one that xjob supplies"))
            }
            _ if !is_name => Some(format!(
                "a script's name has up to {NAME_BYTES} lower-case letters, digits and _, and starts with a letter"
            )),
            Some(script) if script.kind != kind => {
                Some(format!("{name} is a script of another kind; remove it first"))
            }
            None if self.by_name.len() >= MOST_SCRIPTS => {
                Some(format!("there can be at most {MOST_SCRIPTS} scripts"))
            }
            _ => None,
        }
    }

    fn is_new(&mut self, id: u64) -> bool {
        let is_new = !self.ids.contains(&id);
        if is_new {
            self.ids.truncate(IDS_KEPT - 1);
            self.ids.push_front(id);
        }
        is_new
    }

    /// Any change may come twice.
    pub fn apply(&mut self, change: &ScriptChange, stored: Nanos) {
        match change.clone() {
            ScriptChange::Loaded { id, name, kind, source, by } => {
                if !self.is_new(id) || self.refusal(&name, kind).is_some() {
                    return;
                }
                let versions = &mut self
                    .by_name
                    .entry(name)
                    .or_insert(Script { kind, versions: Vec::new() })
                    .versions;
                let number = versions.last().map_or(1, |last| last.number + 1);
                if versions.len() == MOST_VERSIONS {
                    // No run of failures pushes out a version to fall back to.
                    versions
                        .remove(versions.iter().position(|old| old.failure.is_some()).unwrap_or(0));
                }
                versions.push(ScriptVersion {
                    id,
                    number,
                    source,
                    by,
                    loaded: stored,
                    failure: None,
                });
            }
            ScriptChange::Removed { id, name } => {
                if self.is_new(id) {
                    self.by_name.remove(&name);
                }
            }
            ScriptChange::Failed { id, name, node, cause } => {
                let mut versions =
                    self.by_name.get_mut(&name).into_iter().flat_map(|script| &mut script.versions);
                if let Some(version) = versions.find(|version| version.id == id) {
                    version.failure.get_or_insert(ScriptFailure { node, cause, time: stored });
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn load(id: u64, name: &str, kind: ScriptKind) -> ScriptChange {
        ScriptChange::Loaded { id, name: name.into(), kind, source: "".into(), by: "ana".into() }
    }

    fn fold<'a>(changes: impl IntoIterator<Item = &'a ScriptChange>) -> Scripts {
        let mut scripts = Scripts::default();
        changes.into_iter().for_each(|change| scripts.apply(change, 0));
        scripts
    }

    #[test]
    fn repeats_change_nothing_and_failures_push_out_no_good_version() {
        let mut changes = vec![load(1, "p", ScriptKind::Sensor)];
        changes.push(ScriptChange::Removed { id: 2, name: "p".into() });
        changes.extend([load(3, "p", ScriptKind::Policy), load(4, "p", ScriptKind::Metric)]);
        for id in 10..20 {
            changes.push(load(id, "p", ScriptKind::Policy));
            changes.push(ScriptChange::Failed {
                id,
                name: "p".into(),
                node: None,
                cause: "no".into(),
            });
        }
        let scripts = fold(&changes);
        let script = &scripts.by_name["p"];
        assert_eq!(
            Vec::from_iter(script.versions.iter().map(|version| version.number)),
            [1, 8, 9, 10, 11]
        );
        assert_eq!(Vec::from_iter(script.usable().map(|version| version.id)), [3]);
        assert_eq!(fold((1..=changes.len()).flat_map(|sent| &changes[..sent])), scripts);
    }

    #[test]
    fn the_number_of_scripts_is_bounded() {
        let loads =
            Vec::from_iter((0..40).map(|id| load(id, &format!("s{id}"), ScriptKind::Sensor)));
        assert_eq!(fold(&loads).by_name.len(), MOST_SCRIPTS);
    }
}
