//! Puts the environment of a unit's submitter under that of the batch job in which it runs, be that its own or a pilot.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;

use serde::{Deserialize, Serialize};
use xjob_schemas::{Bytes, Environment};

/// How a carrier tells a pilot.
const TOLD: &str = "XJOB_SURROUNDINGS";
/// Beside the driver's own: those that are about the node, whichever system has set them.
const OF_NODE: [&str; 6] = [
    "CUDA_VISIBLE_DEVICES",
    "ROCR_VISIBLE_DEVICES",
    "GPU_DEVICE_ORDINAL",
    "ZE_AFFINITY_MASK",
    "HOSTNAME",
    "TMPDIR",
];
/// Those of the script and the envoy.
const OF_SCRIPT: [&str; 6] = ["XJOB_", "SSH_", "PWD", "OLDPWD", "SHLVL", "_"];

/// A pattern also stands for the names that have it as their first words.
fn is_among<S: AsRef<str>>(name: &[u8], patterns: &[S]) -> bool {
    patterns.iter().map(|pattern| pattern.as_ref().as_bytes()).any(|pattern| {
        name.strip_prefix(pattern).is_some_and(|rest| {
            rest.first()
                .is_none_or(|&next| next == b'_' || pattern.len() > 1 && pattern.ends_with(b"_"))
        })
    })
}

/// Which of this process's variables prevail.
#[derive(Serialize, Deserialize)]
pub(crate) struct Surroundings {
    /// Of the batch system's.
    pub prefixes: Vec<String>,
    /// Those that the cluster's `before` step has set.
    pub of_step: BTreeSet<String>,
}

impl Surroundings {
    /// None, unless this process is a pilot.
    pub(super) fn of_pilot() -> Option<Self> {
        serde_json::from_str(&std::env::var(TOLD).ok()?).ok()
    }

    /// With the settings that supervisors take from their node.
    pub(crate) fn for_pilot(&self) -> impl Iterator<Item = (String, String)> {
        let text = |(name, value): (OsString, OsString)| {
            name.into_string().ok().zip(value.into_string().ok())
        };
        let told = (TOLD.into(), serde_json::to_string(self).expect("they can be encoded"));
        super::accounts::node_settings().filter_map(text).chain([told])
    }

    pub(crate) fn cover(&self, environment: &mut Environment) {
        let mut all: BTreeMap<_, _> =
            environment.drain(..).map(|(name, value)| (name.0, value.0)).collect();
        let is_of_system = |name: &[u8]| is_among(name, &self.prefixes);
        let is_from_a_batch_job = all.keys().any(|name| {
            is_of_system(name) && (name.ends_with(b"JOB_ID") || name.ends_with(b"JOBID"))
        });
        all.retain(|name, _| {
            !(is_from_a_batch_job && is_of_system(name) && name != b"SLURM_CONF"
                || name.ends_with(b"_VISIBLE_DEVICES"))
        });
        for (name, value) in
            std::env::vars_os().map(|(name, value)| (name.into_vec(), value.into_vec()))
        {
            let wins = is_of_system(&name)
                || is_among(&name, &OF_NODE)
                || self.of_step.contains(&*String::from_utf8_lossy(&name));
            if !is_among(&name, &OF_SCRIPT) && (wins || !all.contains_key(&name)) {
                all.insert(name, value);
            }
        }
        environment.extend(all.into_iter().map(|(name, value)| (Bytes(name), Bytes(value))));
    }
}
