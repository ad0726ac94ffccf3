//! Gives a carried unit the environment of its submitter, under that of its batch job.

use std::ffi::OsString;
use std::path::Path;
use std::sync::Arc;

use xjob_schemas::PILOT_COMMAND;

use super::folder::{DEPOT, Manifest, PRISTINE};
use crate::agent::surroundings::Surroundings;
use crate::worker::wire::Start;

pub(super) fn adapt(start: &mut Start, manifest: &Manifest, folder: &Path) {
    if let Some(pass) = start.pass.as_mut().filter(|pass| pass.account.home.0.is_empty()) {
        Arc::make_mut(pass).account.home =
            std::env::home_dir().unwrap_or_default().into_os_string().into();
    }
    let depot = folder.join(DEPOT);
    let _ = xjob_store::make_folder(&depot);
    start.variables.push(("XJOB_DEPOT".into(), depot.to_string_lossy().into()));
    let Some((recipe, environment)) = start.recipe.as_mut().map(Arc::make_mut) else { return };
    let pristine = std::fs::read(folder.join(PRISTINE)).ok();
    let is_of_step = |(name, value): &(OsString, OsString)| {
        let pair = [name.as_encoded_bytes(), b"=", value.as_encoded_bytes()].concat();
        pristine.as_ref().is_some_and(|pairs| pairs.split(|&byte| byte == 0).all(|old| old != pair))
    };
    let of_step =
        std::env::vars_os().filter(is_of_step).map(|(name, _)| name.to_string_lossy().into());
    let surroundings =
        Surroundings { prefixes: manifest.prefixes.clone(), of_step: of_step.collect() };
    surroundings.cover(environment);
    if recipe.command.iter().take(2).map(|word| &word.0).eq(PILOT_COMMAND.map(str::as_bytes)) {
        start.variables.extend(surroundings.for_pilot());
    }
}
