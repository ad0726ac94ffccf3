//! `xjob stage`, the first process of a unit that has a [`Staging`].

use std::ffi::OsString;
use std::fs::{self, File, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result};
use xjob_node::Outage;
use xjob_schemas::{Cue, Dialect, Exit, JobId, Staging, UnitId};
use xjob_store::Location;

use super::address::{Place, in_home, is_own};
use super::child::{self, Minder, say};
use super::depot::Depot;
use super::dialect;
use crate::{Service, wrapping};

const OWN_FAILURE: Exit = Exit::Code(125);
const SUCCESS: Exit = Exit::Code(0);
const DEPOT: &str = "XJOB_DEPOT";

pub(super) struct Unit {
    pub cue: Cue,
    pub id: (JobId, UnitId),
    pub place: Place,
    /// It is one of several ranks that each run the command.
    pub has_peers: bool,
    /// The job's, with no link in its path.
    pub folder: PathBuf,
    /// It goes when the unit has ended.
    pub private: PathBuf,
    pub filled: std::cell::RefCell<super::spot::Filled>,
}

/// Ends as the command does. If nothing is to be done after that, this process becomes the command.
pub fn perform(private: &Path, command: &[OsString]) -> i32 {
    wrapping::end_as(or_failure(Unit::here(private).and_then(|unit| unit.perform(command))))
}

fn or_failure(outcome: Result<Exit>) -> Exit {
    outcome.unwrap_or_else(|error| {
        say(format_args!("{error:#}"));
        OWN_FAILURE
    })
}

fn variable<T: std::str::FromStr>(name: &str) -> Option<T> {
    std::env::var(name).ok()?.parse().ok()
}

/// What a command gets beside the unit's environment. No value takes a variable away.
type Variables = Vec<(OsString, Option<OsString>)>;

fn command(words: &[impl Into<OsString> + Clone], variables: &Variables) -> Command {
    let mut command = wrapping::command(&Vec::from_iter(words.iter().cloned().map(Into::into)));
    for (name, value) in variables {
        match value {
            Some(value) => command.env(name, value),
            None => command.env_remove(name),
        };
    }
    command
}

fn noting(what: &str, exit: Exit) -> Exit {
    if exit != SUCCESS {
        say(format_args!("the {what} ended with {}", exit.shell_status()));
    }
    exit
}

/// Enters the folder of the job's first unit that is running on this node, if any.
fn join_neighbour((job, unit): (JobId, UnitId), node: &str) -> Result<()> {
    let job = Outage::ride_any(|| Service::open(Location::from_env()?)?.by_id(job))?;
    let earlier = job.units.range(..unit).map(|(_, state)| state);
    let near = earlier.filter(|state| state.ending.is_none() && state.spec.node == node);
    let mut folders = near.filter_map(|state| state.spec.directory.as_ref());
    folders.any(|folder| std::env::set_current_dir(folder).is_ok());
    Ok(())
}

impl Unit {
    fn here(private: &Path) -> Result<Self> {
        let id = variable("XJOB_JOB").zip(variable("XJOB_UNIT"));
        let id: (JobId, _) = id.context("this command works only inside a job")?;
        let cue: Cue = rmp_serde::from_slice(&fs::read(private.join(Cue::FILE))?)?;
        let place = Place {
            job: id.0.to_string(),
            node: variable("XJOB_NODE").unwrap_or_default(),
            task: variable("XJOB_TASK"),
            rank: variable("XJOB_RANK").unwrap_or(0),
            ..Place::of(&cue.staging)
        };
        let has_peers =
            place.task.is_none() && variable("XJOB_RANKS") > Some(1) && !cue.staging.once;
        if cue.staging.beside && std::env::var_os(DEPOT).is_none() {
            join_neighbour(id, &place.node)?;
        }
        let folder = std::env::current_dir().context("cannot tell which folder this is")?;
        Ok(Self {
            cue,
            id,
            place,
            has_peers,
            folder,
            private: private.into(),
            filled: Default::default(),
        })
    }

    /// The log is closed again afterwards, so that this process has one thread.
    pub(super) fn with_depot<T>(&self, work: impl FnOnce(&Depot) -> Result<T>) -> Result<T> {
        match std::env::var_os(DEPOT) {
            Some(folder) => work(&Depot::Folder(folder.as_ref(), Default::default())),
            None => work(&Depot::Log(&*Outage::open(&Location::from_env()?)?)),
        }
    }

    fn perform(&self, words: &[OsString]) -> Result<Exit> {
        let staging = &self.cue.staging;
        self.check_outputs()
            .and_then(|()| self.bring_in())
            .inspect_err(|error| self.give_up(error))?;
        let variables = self.variables()?;
        let mut main = command(&self.with_script(words)?, &variables);
        if staging.once && self.place.rank > 0 {
            let error = main.exec();
            return Ok(child::not_started(&main, &error));
        }
        let mut minder = None;
        let exit = or_failure(self.run(main, &variables, &mut minder));
        let sent = or_failure(self.send_back().map(|()| SUCCESS));
        Ok(if exit == SUCCESS { sent } else { exit })
    }

    /// `minder` outlives it, so that a late signal does not cut the outputs short.
    fn run(
        &self,
        mut main: Command,
        variables: &Variables,
        minder: &mut Option<Minder>,
    ) -> Result<Exit> {
        let staging @ Staging { prologue, epilogue, .. } = &self.cue.staging;
        if !prologue.is_empty() {
            let mut prologue = command(prologue, variables);
            let exit = match child::die_with_parent(prologue.stdin(Stdio::null())).status() {
                Ok(status) => Exit::from_wait_status(status.into_raw()),
                Err(error) => child::not_started(&prologue, &error),
            };
            if noting("prologue", exit) != SUCCESS {
                return Ok(exit);
            }
        }
        if let Some(path) = staging.stdin.as_deref().map(|path| in_home(&self.place.fill(path))) {
            main.stdin(
                File::open(&path).with_context(|| format!("cannot read {path:?} as stdin"))?,
            );
        }
        let paths = [&staging.stdout, &staging.stderr].map(|path| {
            let own = in_home(&self.place.fill(path.as_deref()?));
            let is_apart = is_own(path.as_deref()?) || staging.scratch && own.is_relative();
            Some((own, (self.has_peers || self.place.task.is_some()) && !is_apart))
        });
        let echoes = child::redirect(&mut main, paths)?;
        if echoes.is_empty() && epilogue.is_empty() && staging.outputs.is_empty() {
            let error = main.exec();
            return Ok(child::not_started(&main, &error));
        }
        let minder = minder.insert(Minder::new()?);
        let exit = minder.run(main, echoes)?;
        if epilogue.is_empty() {
            return Ok(exit);
        }
        let mut epilogue = command(epilogue, variables);
        epilogue.env("XJOB_EXIT_CODE", exit.shell_status().to_string()).stdin(Stdio::null());
        let after = noting("epilogue", minder.run(epilogue, Vec::new())?);
        Ok(if exit == SUCCESS { after } else { exit })
    }

    fn with_script(&self, words: &[OsString]) -> Result<Vec<OsString>> {
        let Some(script) = &self.cue.staging.script else { return Ok(words.into()) };
        let path = self.private.join("script");
        fs::write(&path, script)
            .and_then(|()| fs::set_permissions(&path, Permissions::from_mode(0o700)))
            .with_context(|| format!("cannot write {path:?}"))?;
        let each =
            |word: &OsString| if word == "{script}" { path.clone().into() } else { word.clone() };
        Ok(words.iter().map(each).collect())
    }

    fn variables(&self) -> Result<Variables> {
        let staging = &self.cue.staging;
        let mut variables = vec![(DEPOT.into(), None)];
        variables.extend(staging.scratch.then(|| ("PWD".into(), Some(self.folder.clone().into()))));
        let Some(dialect) = staging.dialect else { return Ok(variables) };
        let is_real = self.is_in_batch_job(dialect);
        let inherited = std::env::vars_os().map(|(name, _)| name);
        let stale =
            inherited.filter(|name| !is_real && dialect::is_of_a_job(&name.to_string_lossy()));
        variables.extend(stale.map(|name| (name, None)));
        // Scripts go there to find their files.
        let submitted_in =
            staging.folder.as_ref().map(|folder| PathBuf::from(OsString::from(folder)));
        let submitted_in = submitted_in.filter(|folder| !staging.scratch && folder.is_dir());
        let folders = (submitted_in.as_deref().unwrap_or(&self.folder), &*self.private);
        let of_unit = dialect::of_unit(dialect, &self.place, &self.hosts()?, folders)?;
        let of_job = staging.variables.iter().map(|(name, value)| (name.into(), value.into()));
        let is_wanted = |(name, _): &(OsString, OsString)| {
            !is_real || dialect::is_beyond_system(&name.to_string_lossy())
        };
        let all = of_unit.into_iter().chain(of_job).filter(is_wanted);
        variables.extend(all.map(|(name, value)| (name, Some(value))));
        Ok(variables)
    }

    /// And not just submitted from one, or in a pilot.
    fn is_in_batch_job(&self, dialect: Dialect) -> bool {
        std::env::var_os(DEPOT).is_some()
            && self.cue.node_variables.contains_key(dialect::marks(dialect).0)
    }

    /// Each rank's.
    fn hosts(&self) -> Result<Vec<String>> {
        let is_alone = self.place.task.is_some() || variable("XJOB_RANKS") <= Some(1);
        let is_driven = std::env::var_os(DEPOT).is_some();
        if let Some(hosts) = variable::<String>("XJOB_HOSTS").filter(|_| is_driven) {
            return Ok(hosts.split(',').map(String::from).collect());
        } else if is_alone || is_driven {
            return Ok(vec![nix::unistd::gethostname()?.to_string_lossy().into()]);
        }
        let hosts = Outage::ride_any(|| {
            let service = Service::open(Location::from_env()?)?;
            service.hosts(&service.by_id(self.id.0)?)
        })?;
        Ok(hosts.into_iter().map(|rank| rank.host.unwrap_or(rank.node)).collect())
    }
}
