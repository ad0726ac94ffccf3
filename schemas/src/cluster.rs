//! Clusters that another batch system runs, as their administrator describes them.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Attribute, Attributes, JobId, Nanos, is_default};

/// Every pilot's job has it.
pub const PILOT_TAG: &str = "xjob-pilot";
/// The first words of a pilot's command. Its supervisor is xjob, wherever the cluster has that, and starts a copy of itself.
pub const PILOT_COMMAND: [&str; 2] = ["/proc/self/exe", "pilot"];

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[schemars(deny_unknown_fields)]
pub struct Cluster {
    /// The name of one that xjob ships, or of `driver_source`.
    pub driver: String,
    /// An administrator's own, in TOML.
    pub driver_source: Option<String>,
    /// The login host. With none, the batch system's commands run where the gateway does.
    pub ssh: Option<String>,
    pub ssh_flags: Vec<String>,
    /// The host on which its gateway runs.
    pub gateway: Option<String>,
    /// Jobs may run as root there.
    pub allow_root: bool,
    /// One that the login host shares with the compute nodes; a relative one is in the account's home.
    pub folder: Option<String>,
    /// `xjob` on that cluster.
    pub program: Option<String>,
    /// For the batch system's commands, such as `SLURM_CONF`.
    pub env: BTreeMap<String, String>,
    /// It also takes jobs that name no cluster, when no node has room.
    pub open: bool,
    /// How many xjob's jobs may have there, queued or running.
    pub cpus: Option<u32>,
    pub gpus: Option<u32>,
    pub queue: Option<String>,
    pub account: Option<String>,
    /// Added to each submission.
    pub flags: Vec<String>,
    pub submissions_per_s: Option<f64>,
    pub poll_s: Option<f64>,
    /// Shell commands that run on the compute node, before and after each job.
    pub before: Option<String>,
    pub after: Option<String>,
    /// For matchmaking.
    pub attributes: Attributes,
    pub pilots: Option<Pilots>,
    /// By application: the paths and versions that its template asks for.
    pub apps: BTreeMap<String, BTreeMap<String, String>>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
#[schemars(deny_unknown_fields)]
pub struct Pilots {
    /// How many one user may have.
    pub most: u32,
    pub cpus: u32,
    pub memory_bytes: Option<i64>,
    pub time_limit_s: Option<f64>,
    /// It leaves when it has had no work for this long.
    pub idle_s: Option<f64>,
}

/// What a node has to do with such a cluster.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Outpost {
    pub cluster: String,
    pub open: bool,
    pub role: Role,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Role {
    /// It stands for the whole cluster, and submits there what is placed on it; but not what fits in its `pilots`.
    Gateway {
        #[serde(default, skip_serializing_if = "is_default")]
        pilots: Option<Pilots>,
    },
    /// An agent inside a batch job, for one user's jobs that will have ended by then.
    Pilot { owner: String, until: Option<Nanos> },
}

/// The argument of `xjob pilot`, in JSON.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PilotTerms {
    pub cluster: String,
    pub open: bool,
    pub owner: String,
    pub attributes: Attributes,
    pub size: Pilots,
    /// The host whose embedded log it is to join.
    pub host: Option<String>,
}

/// The name of the node that a pilot joins as.
pub fn pilot_node(cluster: &str, job: JobId) -> String {
    format!("{cluster}-{job}")
}

impl Cluster {
    /// The attributes of its gateway's node and of its pilots'.
    pub fn published(&self, name: &str) -> Attributes {
        let mut attributes = self.attributes.clone();
        for (attribute, value) in [("Cluster", name), ("BatchSystem", &self.driver)] {
            attributes.retain(|other, _| !other.eq_ignore_ascii_case(attribute));
            attributes.insert(attribute.into(), Attribute::Text(value.into()));
        }
        attributes
    }
}

impl Pilots {
    /// How long it takes work. The rest of its time is for that to end.
    pub fn working_s(&self) -> Option<f64> {
        self.time_limit_s.map(|limit| limit * 0.95)
    }

    pub fn patience_s(&self) -> f64 {
        self.idle_s.unwrap_or(60.0)
    }

    /// Whether a job of single units that ask for this is left to them.
    pub fn take(&self, part: &crate::Part) -> bool {
        let crate::Demand { cpus, memory_bytes, time_limit, .. } = part.demand;
        cpus <= self.cpus
            && part.wants.gpus == 0
            && part.wants.resources.is_empty()
            && !part.wants.own_batch_job
            && memory_bytes.is_none_or(|asked| self.memory_bytes.is_some_and(|has| asked <= has))
            && time_limit
                .zip(self.time_limit_s)
                .is_none_or(|(asked, has)| crate::seconds(asked) <= has * 0.9)
    }
}
