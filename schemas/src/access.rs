//! Who the users of a server are, what they may do, and what they want to be told.

use std::collections::{BTreeMap, BTreeSet};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{BlobId, JobId, Limits};

/// Each includes those before it.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum Right {
    Read,
    Control,
    /// Also to have commands run in the job. It cannot be granted.
    Own,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct User {
    pub admin: bool,
    pub groups: BTreeSet<String>,
    pub email: Option<String>,
    /// The local account by node: a node's name, a prefix such as `gpu-*`, or `*`.
    pub accounts: BTreeMap<String, String>,
}

impl User {
    /// The node's own entry comes first, and then the longest prefix.
    pub fn account_on(&self, node: &str) -> Option<&str> {
        let prefixes = self.accounts.iter().filter_map(|(pattern, account)| {
            Some((pattern.strip_suffix('*').filter(|&start| node.starts_with(start))?, account))
        });
        let longest = prefixes.max_by_key(|(start, _)| start.len()).map(|(_, account)| account);
        self.accounts.get(node).or(longest).map(String::as_str)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum CredentialKind {
    #[default]
    Token,
    Certificate,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Credential {
    pub id: String,
    pub user: String,
    pub kind: CredentialKind,
    pub label: String,
    /// The SHA-256 of the token, or of the certificate's DER, in hexadecimal.
    pub hash: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Subscription {
    pub id: String,
    pub user: String,
    /// With none, the user's own jobs.
    pub job: Option<JobId>,
    pub tag: Option<String>,
    pub states: Vec<String>,
    pub firings: bool,
    pub nodes: bool,
    /// With none, the user's e-mail address.
    pub webhook: Option<Webhook>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Webhook {
    pub host: String,
    /// Its whole address and its signing secret, as a pair of strings.
    pub blob: BlobId,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum DirectoryChange {
    /// Where jobs reach the server, and the key that their tokens are made with.
    Site {
        url: String,
        key: BlobId,
    },
    UserSet {
        name: String,
        user: User,
    },
    UserRemoved {
        name: String,
    },
    CredentialAdded(Credential),
    CredentialRevoked {
        id: String,
    },
    Subscribed(Subscription),
    Unsubscribed {
        id: String,
    },
    NodeRuleAdded {
        id: String,
        rule: String,
    },
    NodeRuleRemoved {
        id: String,
    },
    /// With no user, for all.
    LimitsSet {
        user: Option<String>,
        limits: Limits,
    },
    /// With none, it is removed.
    ClusterSet {
        name: String,
        cluster: Option<Box<crate::Cluster>>,
    },
    /// Of an application's template, which is a blob.
    AppSet {
        name: String,
        template: Option<BlobId>,
    },
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_closest_mapping_names_the_account() {
        let pairs = [("*", "all"), ("g*", "g"), ("gpu-*", "gpu"), ("gpu-7", "seven")];
        let accounts = pairs.map(|(nodes, account)| (nodes.into(), account.into())).into();
        let user = User { accounts, ..User::default() };
        assert_eq!(
            ["n1", "gate", "gpu-70", "gpu-7"].map(|node| user.account_on(node)),
            ["all", "g", "gpu", "seven"].map(Some)
        );
        assert_eq!(User::default().account_on("n1"), None);
    }
}
