//! Follows the tasks that a batch script starts with `srun`, whose parents are Slurm's daemons.
//!
//! The script finds an `srun` of ours first, which puts a supervisor before the command. Each of those
//! takes a seat in the batch job's folder and spools there, and the script's carrier gathers the spools.

mod gather;
mod kin;
mod options;
mod task;

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;

use anyhow::{Context, Result};
use xjob_collectors::TASK_SUPERVISOR;
use xjob_schemas::Dialect;
use xjob_store::SharedFolder;

pub(super) use gather::Gatherer;
pub(crate) use kin::Kin;
pub use task::run_task;

use super::folder::{self, MANIFEST, Manifest, Paper};
use crate::worker::wire::Start;

const BIN: &str = "bin";

fn seats(folder: &Path) -> SharedFolder {
    SharedFolder(folder.join("steps"))
}

/// What the script was started with. Its batch job has no other unit.
fn starter(folder: &Path) -> Result<Start> {
    let manifest: Manifest = folder::load(&folder.join(MANIFEST))?;
    folder::load(&Paper::Start.of(folder, *manifest.units.first().context("it has no unit")?))
}

/// Puts our `srun` first on the path of a `#SBATCH` script that runs under Slurm.
pub(super) fn prepare(start: &mut Start, manifest: &Manifest, folder: &Path) -> Option<Gatherer> {
    let (recipe, environment) = Arc::make_mut(start.recipe.as_mut()?);
    let is_script = recipe.staging.as_ref()?.dialect == Some(Dialect::Slurm);
    (is_script && manifest.units.len() == 1 && crate::launcher::is_in_slurm()).then_some(())?;
    let (_, path) = environment.iter_mut().find(|(name, _)| name.0 == b"PATH")?;
    let (own, bin) = (crate::local::own_program(), folder.join(BIN));
    let line = shlex::try_join([own.get_program().to_str()?, "step", folder.to_str()?]).ok()?;
    let (srun, first) = (bin.join("srun"), std::env::join_paths([&bin]).ok()?);
    xjob_store::replace_file(&srun, format!("#!/bin/sh\nexec {line} -- \"$@\"\n").as_bytes())
        .ok()?;
    std::fs::set_permissions(&srun, PermissionsExt::from_mode(0o700)).ok()?;
    path.0 = [&first.into_vec()[..], b":", &path.0].concat();
    // A batch job ends with its script.
    (recipe.kill_leftovers, start.steps) = (true, Some(folder.into()));
    Some(Gatherer::new(seats(folder), start.job))
}

/// Becomes the next `srun` on the path. What it cannot be sure of, it passes on as it is.
pub fn start_step(
    folder: PathBuf,
    mut words: Vec<OsString>,
    inherited: &crate::Inherited,
) -> anyhow::Error {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let later = std::env::split_paths(&path).filter(|it| *it != folder.join(BIN));
    let mut programs = later.map(|it| it.join("srun"));
    let Some(srun) =
        programs.find(|it| nix::unistd::access(it, nix::unistd::AccessFlags::X_OK).is_ok())
    else {
        return anyhow::anyhow!("cannot run \"srun\": command not found");
    };
    // Another job may have been given the script's environment.
    let is_ours = |start: &Start| std::env::var("XJOB_JOB") == Ok(start.job.to_string());
    let is_supervised = |at: &usize| Path::new(&words[*at]).ends_with("xjob");
    if let Some(at) = options::command_at(&words).filter(|at| !is_supervised(at))
        && let Some(start) = starter(&folder).ok().filter(is_ours)
    {
        let taken = seats(&folder).units(start.job).count();
        let own = crate::local::own_program().get_program().into();
        let first =
            [own, TASK_SUPERVISOR.into(), folder.into(), taken.to_string().into(), "--".into()];
        let mut name = OsString::from("--job-name=");
        name.push(Path::new(&words[at]).file_name().unwrap_or_default());
        words.splice(at..at, first);
        words.insert(0, name);
    }
    anyhow::Error::from(inherited.exec(Command::new(&srun).arg0("srun").args(words)))
        .context(format!("cannot run {}", srun.display()))
}
