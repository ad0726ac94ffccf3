//! The clusters of other batch systems, as administrators change them and users see them. This JSON is public.

mod check;

use anyhow::{Result, bail, ensure};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use xjob_control::{Node, Replica, reports};
use xjob_node::{Outage, now};
use xjob_schemas::{Attribute, Body, Cluster, DirectoryChange, JobId, Nanos, NodeReport, SECOND};
use xjob_store::{Error, Record};

use crate::Service;
use crate::limits::valid;
use crate::nodes::NO_BODY;
use crate::pilots::PilotsView;

const MOST_CLUSTERS: usize = 100;
const PILOT_TIME_S: f64 = 3600.0;
/// A gateway's node outlasts it by far, as its batch jobs do.
const SILENCE: Nanos = 30 * SECOND;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ClusterState {
    Up,
    /// It gets no new work.
    Drained,
    /// On an embedded log: its gateway starts with the next job.
    Idle,
    Down,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct ClusterView {
    pub name: String,
    pub state: ClusterState,
    /// Why it is down.
    pub trouble: Option<String>,
    /// Of the units that were sent there, pilots included.
    pub queued: u32,
    pub running: u32,
    /// By owner.
    pub pilots: Vec<PilotsView>,
    pub settings: Cluster,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct Clusters {
    pub clusters: Vec<ClusterView>,
}

impl ClusterView {
    /// Leaves what one who is no administrator may see.
    pub fn limit_to(&mut self, user: &str) {
        let Cluster { driver, open, cpus, gpus, queue, attributes, pilots, apps, .. } =
            std::mem::take(&mut self.settings);
        let rest = Cluster::default();
        self.settings =
            Cluster { driver, open, cpus, gpus, queue, attributes, pilots, apps, ..rest };
        self.pilots.retain(|pilots| pilots.owner == user);
    }
}

pub(crate) fn unknown(name: &str) -> Error {
    Error::refused(404, format!("no cluster is named {name:?}; see `xjob cluster list`"))
}

/// A setting that differs, of those by which a gateway finds what it has sent.
fn moved(old: &Cluster, new: &Cluster) -> Option<&'static str> {
    let settings = [
        ("driver", old.driver != new.driver),
        ("folder", old.folder != new.folder),
        ("ssh host", old.ssh != new.ssh),
        ("gateway", old.gateway != new.gateway),
    ];
    settings.into_iter().find_map(|(setting, differs)| differs.then_some(setting))
}

impl Service {
    fn cluster_state(
        &self,
        name: &str,
        settings: &Cluster,
        node: Option<&Node>,
        report: Option<(NodeReport, Nanos)>,
    ) -> (ClusterState, Option<String>) {
        let is_there = node.is_some_and(|node| !node.left);
        let report = report.filter(|(_, stored)| is_there && now() - stored < SILENCE);
        let host = settings.gateway.as_deref().unwrap_or_default();
        match report.as_ref().map(|(report, _)| report.attributes.get("Trouble")) {
            Some(Some(Attribute::Text(trouble))) => (ClusterState::Down, Some(trouble.clone())),
            _ if node.is_some_and(|node| node.drained) => (ClusterState::Drained, None),
            Some(_) => (ClusterState::Up, None),
            None if self.is_local() && !is_there && host == self.location().node() => {
                (ClusterState::Idle, None)
            }
            None => (
                ClusterState::Down,
                Some(format!(
                    "its gateway is not running; a manager on {host} starts it, or run `xjob gateway {name}`"
                )),
            ),
        }
    }

    /// In order of their names.
    pub fn clusters(&self) -> Result<Vec<ClusterView>> {
        if let Some(Clusters { clusters }) = self.remotely("GET", "/v1/clusters", NO_BODY)? {
            return Ok(clusters);
        }
        self.with_replica(|Replica { cluster, .. }| {
            let known = || cluster.outposts.clusters.iter().filter(|(_, known)| !known.removed);
            let reports = reports(self.log(), known().map(|(name, _)| name))?;
            let mut views = Vec::new();
            for ((name, known), report) in known().zip(reports) {
                let node = cluster.nodes.get(name);
                let (state, trouble) = self.cluster_state(name, &known.settings, node, report);
                let (mut queued, mut running) = (0, 0);
                for job in
                    node.iter().flat_map(|node| node.holds.keys()).flat_map(|&id| cluster.job(id))
                {
                    let live = job.plan.iter().flat_map(|plan| &plan.live);
                    for (unit, _) in live.filter(|(_, placed)| placed.node == *name) {
                        *if job.units.contains_key(unit) { &mut running } else { &mut queued } += 1;
                    }
                }
                let pilots = self.pilots_of(cluster, name, known)?;
                let (name, settings) = (name.clone(), known.settings.clone());
                views.push(ClusterView { name, state, trouble, queued, running, pilots, settings });
            }
            Ok(views)
        })
    }

    pub(crate) fn cluster_names(&self) -> Result<Vec<String>> {
        if let Some(names) = self.index.as_ref().and_then(|index| index.cluster_names()) {
            return Ok(names);
        }
        Ok(self.clusters()?.into_iter().map(|view| view.name).collect())
    }

    pub fn cluster(&self, name: &str) -> Result<ClusterView> {
        Ok(self
            .clusters()?
            .into_iter()
            .find(|view| view.name == name)
            .ok_or_else(|| unknown(name))?)
    }

    /// Adds it, or replaces its settings.
    pub fn set_cluster(&self, name: &str, mut settings: Cluster) -> Result<ClusterView> {
        valid(check::name(name).and_then(|()| check::settings(&settings)))?;
        if let Some(view) =
            self.remotely("PUT", &format!("/v1/clusters/{name}"), Some(&settings))?
        {
            return Ok(view);
        }
        let host = nix::unistd::gethostname()?.to_string_lossy().into_owned();
        settings.gateway.get_or_insert_with(|| host.clone());
        self.with_replica(|Replica { cluster, .. }| {
            let is_agent =
                cluster.nodes.get(name).map_or(self.is_local() && name == host, |node| {
                    node.spec.offer.outpost.as_ref().is_none_or(|outpost| outpost.cluster != name)
                });
            let taken = format!("a node is named {name}; give the cluster another name");
            ensure!(!is_agent, Error::refused(409, taken));
            let others = cluster.outposts.clusters.iter();
            ensure!(
                others.filter(|(other, known)| *other != name && !known.removed).count()
                    < MOST_CLUSTERS,
                Error::refused(409, "there can be at most 100 clusters")
            );
            let is_busy = cluster.nodes.get(name).is_some_and(|node| !node.holds.is_empty());
            let old = cluster.outposts.clusters.get(name).filter(|_| is_busy);
            if let Some(setting) = old.and_then(|old| moved(&old.settings, &settings)) {
                let busy = format!(
                    "cannot change the {setting} of {name} while units are queued or running there; run `xjob nodes drain {name}`, and wait for them or cancel them"
                );
                bail!(Error::refused(409, busy));
            }
            Ok(())
        })?;
        if let Some(pilots) = &mut settings.pilots {
            pilots.time_limit_s.get_or_insert(PILOT_TIME_S);
            pilots.idle_s = Some(pilots.patience_s());
        }
        self.change_cluster(name, Some(settings.into()))?;
        self.cluster(name)
    }

    /// What was sent there runs to its end.
    pub fn remove_cluster(&self, name: &str) -> Result<()> {
        check::name(name).map_err(|_| unknown(name))?;
        if let Some(()) = self.remotely("DELETE", &format!("/v1/clusters/{name}"), NO_BODY)? {
            return Ok(());
        }
        self.cluster(name)?;
        self.change_cluster(name, None)
    }

    fn change_cluster(&self, name: &str, cluster: Option<Box<Cluster>>) -> Result<()> {
        let body =
            Body::DirectoryChanged(DirectoryChange::ClusterSet { name: name.into(), cluster });
        let message = xjob_node::lone(JobId::DIRECTORY, 0, body);
        Outage::ride(|| self.log().append(&[Record::from(&message)]))?;
        self.wake()
    }
}
