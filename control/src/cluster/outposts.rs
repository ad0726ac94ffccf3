//! The clusters of other batch systems, and each user's pilots there.
//!
//! Unlike an agent's, the node of a pilot or of a removed cluster is forgotten once it is gone.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use serde::{Deserialize, Serialize};
use xjob_aggregator::{JobState, Plan, Reason, State};
use xjob_schemas::{
    Body, DirectoryChange, JobId, JobSubmitted, Message, Nanos, Obstacle, PILOT_TAG, Placement,
    Role, SECOND, WriterId, pilot_node, stable_hash,
};

use super::{Cluster, Node};

const FIRST_PAUSE: Nanos = 2 * SECOND;
const LAST_PAUSE: Nanos = 600 * SECOND;

#[derive(Default, Serialize, Deserialize)]
pub struct Outposts {
    pub clusters: BTreeMap<String, BatchCluster>,
    /// Those that are open, each with its cluster and its owner.
    pub pilots: HashMap<JobId, (String, String)>,
    /// The nodes to forget.
    leaving: BTreeSet<String>,
    /// Forgotten since the last round. The next may have been decided before they left.
    departed: Vec<Node>,
}

#[derive(Default, Serialize, Deserialize)]
pub struct BatchCluster {
    pub settings: xjob_schemas::Cluster,
    /// It is kept for what it still runs.
    pub removed: bool,
    /// By owner.
    pub fleets: BTreeMap<String, Fleet>,
    /// Users cannot read it, so none can take the id of another's pilot.
    salt: WriterId,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Fleet {
    pub(crate) submitted: u64,
    /// The oldest first.
    pub open: Vec<Pilot>,
    pub setback: Option<Setback>,
}

#[derive(Serialize, Deserialize)]
pub struct Pilot {
    pub job: JobId,
    pub(crate) has_worked: bool,
}

/// The last of the pilots that have failed in a row.
#[derive(Serialize, Deserialize)]
pub struct Setback {
    pub count: u32,
    pub job: JobId,
    pub cause: String,
    pub(crate) time: Nanos,
}

impl Setback {
    /// When the next may be submitted.
    pub fn over(&self) -> Nanos {
        self.time + (FIRST_PAUSE << self.count.saturating_sub(1).min(16)).min(LAST_PAUSE)
    }
}

impl BatchCluster {
    /// Every manager gives a user's nth pilot the same id, and only one submission can have that.
    pub(crate) fn pilot_id(&self, owner: &str, number: u64) -> JobId {
        JobId::of_job(stable_hash(&[&self.salt.to_string(), owner, &number.to_string()]))
    }
}

impl Node {
    pub(crate) fn is_pilot(&self) -> bool {
        matches!(&self.spec.offer.outpost, Some(outpost) if matches!(outpost.role, Role::Pilot { .. }))
    }
}

impl Outposts {
    fn fleet_of(&mut self, pilot: JobId) -> Option<&mut Fleet> {
        let (name, owner) = self.pilots.get(&pilot)?;
        self.clusters.get_mut(name)?.fleets.get_mut(owner)
    }

    fn enlist(&mut self, job: JobId, spec: &JobSubmitted) -> Option<()> {
        let name = spec.main.wants.clusters.first()?;
        let cluster = self.clusters.get_mut(name)?;
        let number = cluster.fleets.get(&spec.owner).map_or(0, |fleet| fleet.submitted);
        (cluster.pilot_id(&spec.owner, number) == job).then_some(())?;
        let fleet = cluster.fleets.entry(spec.owner.clone()).or_default();
        fleet.submitted += 1;
        fleet.open.push(Pilot { job, has_worked: false });
        self.pilots.insert(job, (name.clone(), spec.owner.clone()));
        Some(())
    }

    fn credit(&mut self, node: &str) -> Option<()> {
        let job = job_of(node)?;
        let fleet = self.fleet_of(job)?;
        let pilot = fleet.open.iter_mut().find(|pilot| pilot.job == job)?;
        if !std::mem::replace(&mut pilot.has_worked, true) {
            fleet.setback = None;
        }
        Some(())
    }
}

fn job_of(node: &str) -> Option<JobId> {
    node.rsplit_once('-')?.1.parse().ok()
}

fn failure(job: &JobState, plan: &Plan, time: Nanos) -> Option<String> {
    let status = job.status(time);
    // At its limit it has done all that it could.
    (status.state == State::Failed && status.reason != Some(Reason::Timeout)).then(|| {
        match (&plan.error, status.exit) {
            (Some(error), _) => error.clone(),
            (_, Some(xjob_schemas::Exit::Code(code))) => format!("it exited with code {code}"),
            (_, Some(_)) => "it was killed".into(),
            (_, None) => "it was lost".into(),
        }
    })
}

impl Cluster {
    /// Whether it is a pilot whose batch job has asked for no memory, so that it has none to promise.
    pub(crate) fn is_unsized_pilot(&self, node: &Node) -> bool {
        let plan = || self.job(job_of(&node.spec.name)?)?.plan.as_ref();
        node.is_pilot() && plan().is_none_or(|plan| plan.spec.main.demand.memory_bytes.is_none())
    }

    pub(super) fn apply_to_outposts(&mut self, message: &Message) {
        let outposts = &mut self.outposts;
        match &message.body {
            Body::DirectoryChanged(DirectoryChange::ClusterSet { name, cluster }) => {
                self.set_cluster(name, cluster.as_deref(), message.writer)
            }
            Body::JobSubmitted(spec) if spec.tags == [PILOT_TAG] => {
                _ = outposts.enlist(message.job, spec)
            }
            Body::UnitStarted(started) => _ = outposts.credit(&started.node),
            Body::NodeJoined(joined) if self.nodes[&joined.name].is_pilot() => {
                match job_of(&joined.name).filter(|job| outposts.pilots.contains_key(job)) {
                    Some(job) => self.follow_pilot(job),
                    None => _ = outposts.leaving.insert(joined.name.clone()),
                }
            }
            Body::NodeJoined(joined)
                if joined.offer.outpost.is_some()
                    && !outposts.clusters.contains_key(&joined.name) =>
            {
                outposts.leaving.insert(joined.name.clone());
            }
            Body::RoundDecided { decisions, .. } => {
                for node in std::mem::take(&mut outposts.departed) {
                    let name = node.spec.name.clone();
                    let is_used = decisions.iter().any(|decision| {
                        matches!(&decision.body, Body::UnitsPlaced(Placement { node, .. }) if *node == name)
                    });
                    if is_used && !self.nodes.contains_key(&name) {
                        outposts.leaving.insert(name.clone());
                        self.names.insert(node.id, name.clone());
                        self.nodes.insert(name, node);
                    }
                }
            }
            _ => {}
        }
        self.follow_pilot(message.job);
        if self.unwritten.is_none() {
            self.forget_nodes();
        }
    }

    fn set_cluster(
        &mut self,
        name: &str,
        settings: Option<&xjob_schemas::Cluster>,
        salt: WriterId,
    ) {
        let Outposts { clusters, leaving, .. } = &mut self.outposts;
        let cluster = clusters
            .entry(name.into())
            .or_insert_with(|| BatchCluster { salt, ..Default::default() });
        cluster.removed = settings.is_none();
        cluster.fleets.values_mut().for_each(|fleet| fleet.setback = None);
        super::include(leaving, name.into(), cluster.removed);
        match settings {
            Some(settings) => cluster.settings = settings.clone(),
            None => {
                let pilots = cluster.fleets.values().flat_map(|fleet| &fleet.open);
                Vec::from_iter(pilots.map(|pilot| pilot.job))
                    .into_iter()
                    .for_each(|job| self.follow_pilot(job));
            }
        }
    }

    /// Its node gets no work once it is to end, and has lost what it holds once it has.
    fn follow_pilot(&mut self, id: JobId) {
        let Some((name, owner)) = self.outposts.pilots.get(&id) else { return };
        let Some((job, plan)) = self.arrival(id).and_then(|arrival| self.plan(arrival)) else {
            return;
        };
        let is_removed = self.outposts.clusters.get(name).is_none_or(|cluster| cluster.removed);
        let is_over = plan.is_over();
        if !(is_over || is_removed || plan.cancelled) {
            return;
        }
        let (node, failure) = (pilot_node(name, id), failure(job, plan, self.time));
        let lines = self.queue.lines.get(owner).into_iter().flat_map(BTreeMap::values);
        let mut notes = lines.flat_map(|line| line.notes.keys().flatten());
        let was_needed = !plan.cancelled && notes.any(|(obstacle, _)| *obstacle == Obstacle::Pilot);
        if let Some(known) = self.nodes.get_mut(&node) {
            known.drained = true;
            if is_over && !known.left {
                (known.silent, known.silent_at) = (true, u64::MAX);
            }
            self.review_node(&node);
        }
        let Some(fleet) = self.outposts.fleet_of(id).filter(|_| is_over) else { return };
        let has_worked = fleet.open.iter().any(|pilot| pilot.job == id && pilot.has_worked);
        fleet.open.retain(|pilot| pilot.job != id);
        let in_vain = "no job that waits could be placed on it; see `xjob why`";
        if let Some(cause) = failure.or((was_needed && !has_worked).then(|| in_vain.into())) {
            let count = fleet.setback.as_ref().map_or(0, |last| last.count) + 1;
            fleet.setback = Some(Setback { count, job: id, cause, time: self.time });
        }
        self.outposts.pilots.remove(&id);
        self.outposts.leaving.insert(node);
    }

    fn forget_nodes(&mut self) {
        let Self { nodes, names, crowded, outposts, .. } = self;
        let Outposts { clusters, leaving, departed, .. } = outposts;
        leaving.retain(|name| {
            // It has been added again.
            if clusters.get(name).is_some_and(|cluster| !cluster.removed) {
                return false;
            }
            let is_gone = |node: &Node| {
                (node.left || node.silent) && node.holds.is_empty() && node.claims.is_empty()
            };
            let has_pilots = |cluster: &BatchCluster| {
                cluster.fleets.values().any(|fleet| !fleet.open.is_empty())
            };
            if !nodes.get(name).is_none_or(is_gone) || clusters.get(name).is_some_and(has_pilots) {
                return true;
            }
            clusters.remove(name);
            crowded.remove(name);
            departed.extend(nodes.remove(name).inspect(|node| _ = names.remove(&node.id)));
            false
        });
    }
}
