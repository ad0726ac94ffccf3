//! Gives a carried unit the environment of its submitter, under that of its batch job.

use std::collections::BTreeMap;
use std::os::unix::ffi::OsStringExt;
use std::path::Path;
use std::sync::Arc;

use xjob_schemas::Bytes;

use super::folder::{DEPOT, Manifest, PRISTINE};
use crate::worker::wire::Start;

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

pub(super) fn adapt(start: &mut Start, manifest: &Manifest, folder: &Path) {
    if let Some(pass) = start.pass.as_mut().filter(|pass| pass.account.home.0.is_empty()) {
        Arc::make_mut(pass).account.home =
            std::env::home_dir().unwrap_or_default().into_os_string().into();
    }
    let depot = folder.join(DEPOT);
    let _ = xjob_store::make_folder(&depot);
    start.variables.push(("XJOB_DEPOT".into(), depot.to_string_lossy().into()));
    let Some((_, environment)) = start.recipe.as_mut().map(Arc::make_mut) else { return };
    let mut all: BTreeMap<_, _> =
        environment.drain(..).map(|(name, value)| (name.0, value.0)).collect();
    let is_of_system = |name: &[u8]| is_among(name, &manifest.prefixes);
    let is_from_a_batch_job = all
        .keys()
        .any(|name| is_of_system(name) && (name.ends_with(b"JOB_ID") || name.ends_with(b"JOBID")));
    all.retain(|name, _| {
        !(is_from_a_batch_job && is_of_system(name) && name != b"SLURM_CONF"
            || name.ends_with(b"_VISIBLE_DEVICES"))
    });
    let pristine = std::fs::read(folder.join(PRISTINE)).ok();
    let is_of_step = |name: &[u8], value: &[u8]| {
        let pair = [name, b"=", value].concat();
        pristine.as_ref().is_some_and(|pairs| pairs.split(|&byte| byte == 0).all(|old| old != pair))
    };
    for (name, value) in
        std::env::vars_os().map(|(name, value)| (name.into_vec(), value.into_vec()))
    {
        let wins = is_of_system(&name) || is_among(&name, &OF_NODE) || is_of_step(&name, &value);
        if !is_among(&name, &OF_SCRIPT) && (wins || !all.contains_key(&name)) {
            all.insert(name, value);
        }
    }
    environment.extend(all.into_iter().map(|(name, value)| (Bytes(name), Bytes(value))));
}
