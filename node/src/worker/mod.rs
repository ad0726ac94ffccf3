//! The supervisor that an agent starts. It runs one unit at a time, and is used again while it has
//! one thread and no children. It outlives its agent for as long as it has a unit.

mod link;
mod prepared;
mod staging;
pub(crate) mod wire;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;

use std::rc::Rc;
use std::sync::Arc;

use anyhow::{Context, Result};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::stat::{Mode, umask};
use nix::unistd::{AccessFlags, access};
use xjob_collectors::{Options, Spares};
use xjob_expr::{Action, Rule};
use xjob_schemas::{Body, Bytes, Environment, Recipe, Staging, Terms, WriterId};
use xjob_store::{Location, Login, Mask, Spool};

use crate::gateway::Kin;
use crate::limits::Limits;
use crate::outlet::Outlet;
use crate::program::Unrunnable;
use crate::run::Berth;
use crate::seat::Seat;
use crate::signals::Signals;
use crate::{Inherited, LeftoverPolicy, Run, Subject, setting};
pub(crate) use link::Link;
use wire::{Pass, Start};

/// The C library never frees a variable's old value.
const MOST_ENVIRONMENTS: u32 = 1000;
/// A job that submits another must not pass on its own place.
const OWN_VARIABLES: [&str; 4] = ["XJOB_DEPOT", "XJOB_TASK", "XJOB_LINE", "XJOB_STATSD"];

struct Worker {
    location: Location,
    node: String,
    /// The agent's, which name the log for a job that has no pass.
    log_variables: Vec<(&'static str, OsString)>,
    link: Rc<RefCell<Link>>,
    signals: Signals,
    recipe: Option<Arc<(Recipe, Environment)>>,
    environments: u32,
    /// The last job's token, and the log as that reaches it.
    pass: Option<(String, Location)>,
    spares: Spares,
}

/// Standard input is the line to the agent of this node, and standard output the spool.
pub fn work(location: Location, node: String, id: WriterId) -> Result<()> {
    // SAFETY: close_range takes no pointer, and nothing here has opened a file yet.
    unsafe { libc::syscall(libc::SYS_close_range, 3, u32::MAX, 0) };
    let _ = nix::unistd::setsid();
    // Each unit would otherwise fault in again the pages that the last one gave back.
    #[cfg(target_env = "gnu")]
    // SAFETY: it only sets a number.
    unsafe {
        libc::mallopt(libc::M_TRIM_THRESHOLD, 2 << 20)
    };
    let line = std::io::stdin().as_fd().try_clone_to_owned()?.into();
    let spool = Spool::inherit(std::io::stdout().as_fd().try_clone_to_owned()?.into());
    let null = std::fs::File::options().read(true).write(true).open("/dev/null")?;
    nix::unistd::dup2_stdin(&null).and_then(|()| nix::unistd::dup2_stdout(null))?;
    let signals = Signals::block()?;
    let link = Rc::new(RefCell::new(Link::open(id, line, spool)?));
    let url = std::env::var_os("XJOB_URL").map(|url| ("XJOB_URL", url));
    let log_variables = url.into_iter().chain([("XJOB_HOME", location.home().into())]).collect();
    let mut worker = Worker {
        location,
        node,
        log_variables,
        link: link.clone(),
        signals,
        recipe: None,
        environments: 0,
        pass: None,
        spares: Spares::default(),
    };
    let (inherited, (files, most_files)) =
        (Inherited::afresh(), getrlimit(Resource::RLIMIT_NOFILE)?);
    loop {
        let in_a_lull = || worker.spares.stop_listening();
        let Some(start) = link.borrow_mut().next_start(in_a_lull) else { break };
        let (job, unit) = (start.job, start.attempt.unit);
        let left_behind = worker.run(start, &inherited).unwrap_or_else(|error| {
            let body = Body::UnitRefused {
                cause: format!("{error:#}"),
                again: false,
                not_found: error.downcast_ref().is_some_and(Unrunnable::is_not_found),
            };
            link.borrow_mut().say((job, unit), body);
            true
        });
        let _ = std::env::set_current_dir("/");
        let _ = setrlimit(Resource::RLIMIT_NOFILE, files, most_files);
        // The folder has a link for each thread, and two of its own.
        let is_alone = std::fs::metadata("/proc/self/task").is_ok_and(|tasks| tasks.nlink() == 3);
        link.borrow_mut().end(left_behind || !is_alone || worker.environments >= MOST_ENVIRONMENTS);
    }
    link.borrow_mut().close();
    Ok(())
}

fn set(name: impl AsRef<OsStr>, value: impl AsRef<OsStr>) {
    // SAFETY: it is called between units, and a supervisor that has had a second thread gets no other.
    unsafe { std::env::set_var(name, value) }
}

impl Worker {
    /// Takes on the job's environment itself, so that programs and rules' actions are found as it would.
    fn adopt(&mut self, new: Arc<(Recipe, Environment)>, pass: Option<&Pass>) {
        if self.recipe.as_ref().is_none_or(|old| old.0.environment != new.0.environment) {
            let is_set = |(name, value): &&(Bytes, Bytes)| {
                !(name.0.is_empty()
                    || name.0.contains(&b'=')
                    || name.0.contains(&0)
                    || value.0.contains(&0)
                    || OWN_VARIABLES.iter().any(|own| name.0 == own.as_bytes()))
            };
            self.environments += 1;
            // SAFETY: a supervisor that has had a second thread gets no other unit.
            unsafe { libc::clearenv() };
            new.1
                .iter()
                .filter(is_set)
                .for_each(|(name, value)| set(OsString::from(name), OsString::from(value)));
            match pass {
                None => self.log_variables.iter().for_each(|(name, value)| set(name, value)),
                Some(Pass { account, .. }) => {
                    ["USER", "LOGNAME"].into_iter().for_each(|name| set(name, &account.name));
                    // It may have been submitted from a machine with other homes.
                    if std::env::var_os("HOME")
                        .is_none_or(|home| access(&*home, AccessFlags::W_OK).is_err())
                    {
                        set("HOME", OsString::from(&account.home));
                    }
                }
            }
        }
        umask(Mode::from_bits_truncate(new.0.umask));
        self.recipe = Some(new);
    }

    /// Whether processes were left behind. An error means that the command was not started.
    fn run(&mut self, start: Start, inherited: &Inherited) -> Result<bool> {
        let Start { job, attempt, slot, terms, line, recipe, pass, variables, steps } = start;
        let Terms { time_limit, ranks, memory_limit_bytes, first_unit, rules, prepare, .. } = terms;
        recipe.into_iter().for_each(|recipe| self.adopt(recipe, pass.as_deref()));
        let blobs = self.recipe.clone();
        let task = blobs.as_ref().and_then(|blobs| blobs.0.array.as_ref()?.of(attempt.rank));
        self.link.borrow_mut().begin((job, attempt.unit), slot, task.is_some() && !prepare);
        let (recipe, _) = &*blobs.context("its agent sent no recipe")?;
        let mut location = self.location.clone();
        if let Some(Pass { url, token, .. }) = pass.as_deref() {
            if self.pass.as_ref().is_none_or(|(known, _)| known != token) {
                self.pass = Some((
                    token.clone(),
                    location.clone().through(&Login::with_token(url, token))?,
                ));
                self.link.borrow_mut().mask = Mask::of(token);
                self.environments += 1;
            }
            location = self.pass.as_ref().map_or(location, |(_, known)| known.clone());
            [("XJOB_URL", url), ("XJOB_TOKEN", token)]
                .into_iter()
                .for_each(|(name, value)| set(name, value));
        }
        let directory =
            std::env::home_dir().unwrap_or_default().join(OsString::from(&recipe.directory));
        let stage = staging::Stage::set(recipe, attempt.rank)?;
        let directory = stage.as_ref().and_then(staging::Stage::scratch).unwrap_or(directory);
        std::env::set_current_dir(&directory)
            .with_context(|| format!("cannot enter {directory:?} on {}", self.node))?;
        let argument = |word: &Bytes| {
            OsString::from(line.as_ref().filter(|_| word.0 == b"{}").unwrap_or(word))
        };
        let command: Vec<_> = recipe.command.iter().map(argument).collect();
        // A user's launcher may make anything of the command.
        let is_argument = recipe
            .launcher
            .as_ref()
            .is_some_and(|own| !own.command.is_empty() && own.mpi != xjob_schemas::Mpi::Openmpi);
        let is_made = recipe.staging.as_ref().is_some_and(Staging::makes_files);
        command
            .first()
            .filter(|_| prepare && !is_argument && !is_made)
            .map_or(Ok(()), |program| crate::program::check(program))?;
        let run = plan(recipe, command, &rules)?;
        let numbers = [
            ("XJOB_ATTEMPT", Some(attempt.number)),
            ("XJOB_CPUS", Some(slot.cpus.max(1))),
            ("XJOB_RANK", Some(attempt.rank)),
            ("XJOB_RANKS", Some(ranks)),
            ("XJOB_TASK", task),
        ];
        let numbers = numbers
            .into_iter()
            .filter_map(|(name, number)| Some((name.into(), number?.to_string().into())));
        let berth = Berth {
            seat: Seat {
                job,
                unit: attempt.unit,
                rank: (task.is_none() && ranks > 1).then_some(attempt.rank),
                units: None,
            },
            owner: None,
            has_agent: true,
            step: None,
            kin: steps.map(|folder| Kin { folder, unit: attempt.unit }),
            wrapper: stage
                .iter()
                .flat_map(staging::Stage::wrapper)
                .chain(wrapper(recipe)?)
                .collect(),
            node: self.node.clone(),
            attempt: attempt.number,
            task,
            shared: task.is_none(),
            leads: task.is_some() || attempt.unit == first_unit,
            first_unit,
            soft_limits: setting::soft_limits_from(&recipe.limits),
            variables: numbers
                .chain(line.as_ref().map(|line| ("XJOB_LINE".into(), line.into())))
                .chain(variables.into_iter().map(|(name, value)| (name, value.into())))
                .collect(),
            output_bytes: Some(recipe.output_bytes),
            terminal: recipe.terminal.clone(),
            limits: Limits::new(time_limit, memory_limit_bytes),
            spares: std::mem::take(&mut self.spares),
        };
        self.signals.forget();
        if prepare {
            if let Some(address) = run.statsd {
                std::net::UdpSocket::bind(address)
                    .with_context(|| format!("cannot listen for StatsD on {address}"))?;
            }
            let (mut link, key) = (self.link.borrow_mut(), (job, attempt.unit));
            link.say(key, Body::UnitPrepared {});
            if let Err(cause) = prepared::await_commit(&mut link, &mut self.signals) {
                link.say(
                    key,
                    Body::UnitRefused { cause: cause.into(), again: true, not_found: false },
                );
                return Ok(false);
            }
        }
        let link = self.link.clone();
        let ended =
            run.carry_out(berth, &location, inherited, &mut self.signals, |_| Outlet::Agent(link))?;
        self.spares = ended.spares;
        Ok(ended.left_behind)
    }
}

/// A unit of a parallel program is started by `xjob parallel`.
fn wrapper(recipe: &Recipe) -> Result<Vec<OsString>> {
    let Some(launcher) = &recipe.launcher else { return Ok(Vec::new()) };
    let own = crate::local::own_program().get_program().into();
    Ok(vec![own, "parallel".into(), serde_json::to_string(launcher)?.into(), "--".into()])
}

/// Those that it was submitted with and that were added since, less those that were removed.
fn rules(recipe: &Recipe, since: &BTreeMap<String, Option<String>>) -> Result<Vec<Rule>> {
    let mut rules =
        recipe.rules.iter().map(|rule| rule.parse()).collect::<Result<Vec<Rule>, _>>()?;
    rules.retain(|rule| since.get(&rule.id) != Some(&None));
    // The log has only a part of a webhook's address.
    let added = since.values().flatten().filter_map(|text| text.parse::<Rule>().ok());
    rules.extend(added.filter(|rule| !matches!(rule.action, Some(Action::Webhook(_)))));
    Ok(rules)
}

pub(crate) fn plan(
    recipe: &Recipe,
    command: Vec<OsString>,
    since: &BTreeMap<String, Option<String>>,
) -> Result<Run> {
    anyhow::ensure!(!command.is_empty(), "it has no command");
    Ok(Run {
        subject: Subject::Command(command),
        name: None,
        tags: Vec::new(),
        interval: recipe.interval,
        // What a launcher has had started on other nodes would hold them for ever.
        leftover: if recipe.kill_leftovers
            || recipe.launcher.as_ref().is_some_and(|own| !own.command.is_empty())
        {
            LeftoverPolicy::Kill
        } else {
            LeftoverPolicy::Wait
        },
        tracking: Options { tracker: recipe.tracker, process_counters: recipe.process_counters },
        key: None,
        units: None,
        rules: rules(recipe, since)?,
        patterns: recipe
            .patterns
            .iter()
            .map(|pattern| pattern.parse())
            .collect::<Result<_, _>>()?,
        pattern_file: recipe.pattern_file.as_ref().map(|path| OsString::from(path).into()),
        statsd: recipe.statsd.as_deref().map(str::parse).transpose()?,
        keep_records: false,
    })
}
