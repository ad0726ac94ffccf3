//! Folds the directory: a server's users, their credentials and subscriptions, and the rules on nodes.

use std::collections::{BTreeMap, HashMap, HashSet};

use xjob_schemas::{BlobId, Credential, DirectoryChange, Nanos, Subscription, User};

#[derive(Clone, Debug, Default)]
pub struct Directory {
    /// The server's URL, and its key.
    pub site: Option<(String, BlobId)>,
    pub users: BTreeMap<String, User>,
    /// By hash, with when each was made.
    pub credentials: HashMap<String, (Credential, Nanos)>,
    /// By id, with when the log stored each.
    pub subscriptions: BTreeMap<String, (Subscription, Nanos)>,
    pub node_rules: BTreeMap<String, String>,
    pub clusters: BTreeMap<String, xjob_schemas::Cluster>,
    /// The templates of applications.
    pub apps: BTreeMap<String, BlobId>,
    /// Of all credentials that there ever were, so that none comes back.
    pub hashes: HashSet<String>,
}

impl Directory {
    pub fn blobs(&self) -> impl Iterator<Item = &BlobId> {
        let webhooks = self.subscriptions.values().filter_map(|(it, _)| it.webhook.as_ref());
        let key = self.site.iter().map(|(_, key)| key);
        key.chain(self.apps.values()).chain(webhooks.map(|webhook| &webhook.blob))
    }

    pub fn apply(&mut self, change: DirectoryChange, stored: Nanos) {
        match change {
            DirectoryChange::Site { url, key } => self.site = Some((url, key)),
            DirectoryChange::UserSet { name, user } => _ = self.users.insert(name, user),
            DirectoryChange::UserRemoved { name } => {
                self.credentials.retain(|_, (credential, _)| credential.user != name);
                self.subscriptions.retain(|_, (subscription, _)| subscription.user != name);
                self.users.remove(&name);
            }
            DirectoryChange::CredentialAdded(credential) => {
                if self.hashes.insert(credential.hash.clone())
                    && self.users.contains_key(&credential.user)
                {
                    self.credentials.insert(credential.hash.clone(), (credential, stored));
                }
            }
            DirectoryChange::CredentialRevoked { id } => {
                self.credentials.retain(|_, (credential, _)| credential.id != id)
            }
            DirectoryChange::Subscribed(subscription) => {
                if self.users.contains_key(&subscription.user) {
                    self.subscriptions.insert(subscription.id.clone(), (subscription, stored));
                }
            }
            DirectoryChange::Unsubscribed { id } => _ = self.subscriptions.remove(&id),
            DirectoryChange::NodeRuleAdded { id, rule } => _ = self.node_rules.insert(id, rule),
            DirectoryChange::NodeRuleRemoved { id } => _ = self.node_rules.remove(&id),
            DirectoryChange::ClusterSet { name, cluster: Some(cluster) } => {
                _ = self.clusters.insert(name, *cluster)
            }
            DirectoryChange::ClusterSet { name, cluster: None } => _ = self.clusters.remove(&name),
            DirectoryChange::AppSet { name, template: Some(blob) } => {
                _ = self.apps.insert(name, blob)
            }
            DirectoryChange::AppSet { name, template: None } => _ = self.apps.remove(&name),
            // Managers fold those.
            DirectoryChange::LimitsSet { .. } => {}
        }
    }
}
